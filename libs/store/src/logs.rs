//! Job logs, stored as compressed chunks in Redis and in the file store.
//!
//! In Redis, a log has two streams. The *head* holds the beginning of the log, up to half of the size limit. The *tail*
//! holds the rest, and drops its oldest chunks to stay within the other half. A chunk's id is the offset at which the
//! chunk ends.
//!
//! The chunks of all logs share a memory budget. Beyond it, runs of chunks are kept as *log files* in the file store,
//! and Redis has only each log's list of files. A file is stored first. One script then adds it to the list and removes
//! the chunks that it replaces, so every byte is in exactly one place, whenever a writer stops.

mod append;
pub(crate) mod budget;
pub(crate) mod chunks;
mod cleanup;
mod file_writer;
pub(crate) mod mover;
mod read;
#[cfg(test)]
mod tests;
mod usage;

use redis::{Script, ScriptInvocation};
use tolvo_model::{
    ProjectName, Timestamp,
    names::JobKey,
    record::{Attempt, Task},
};

use crate::{Error, LogReaderSeen, Store, keys};

/// Names the log of one node of one attempt.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogKey {
    pub job: JobKey,
    pub task: u32,
    pub attempt: u32,
    pub node: u32,
}

impl LogKey {
    /// Returns the keys of an attempt's logs, one for each node. `task` is the index of the attempt's task.
    pub fn all_of_attempt(job: &JobKey, task: u32, attempt: &Attempt) -> impl Iterator<Item = Self> {
        (0..attempt.assignment.ranks).map(move |node| Self {
            job: job.clone(),
            task,
            attempt: attempt.number,
            node,
        })
    }

    pub(crate) fn all_of_task(job: &JobKey, task: &Task) -> impl Iterator<Item = Self> {
        task.attempts.iter().flat_map(move |attempt| Self::all_of_attempt(job, task.index, attempt))
    }

    pub(crate) fn redis_keys(&self) -> keys::LogKeys {
        keys::log(&self.job, self.task, self.attempt, self.node)
    }

    /// Returns the text that names this log within its project.
    fn id(&self) -> String {
        format!("{}:{}:{}:{}", self.job.id, self.task, self.attempt, self.node)
    }

    /// Reverses [`Self::id`]. Any fields after the fourth are ignored.
    fn from_id(project: &ProjectName, id: &str) -> Option<Self> {
        let mut fields = id.split(':');
        let job = JobKey { project: project.clone(), id: fields.next()?.parse().ok()? };
        let mut next_number = || fields.next()?.parse().ok();
        Some(Self { job, task: next_number()?, attempt: next_number()?, node: next_number()? })
    }

    /// Returns the name in the file store of the log file `name`.
    fn path_of(&self, name: &str) -> String {
        format!("{}-{}-{}.{name}", self.task, self.attempt, self.node)
    }

    /// Starts a call of a script that ends with `update_log.lua`. If this gives the log its first chunks in Redis, it
    /// joins its project's queue at the time `queued_at`.
    fn invoke(&self, script: &'static Script, queued_at: Timestamp) -> ScriptInvocation<'static> {
        let keys::LogKeys { position, head, tail, files } = self.redis_keys();
        let project = &self.job.project;
        let mut invocation = script.key((position, head, tail, files));
        invocation.key(keys::log_usage(project)).key(keys::logs_in_memory(project));
        invocation.arg(self.id()).arg(queued_at.as_millisecond());
        invocation
    }
}

/// How far a log has been copied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogPosition {
    /// Where the backend continues reading. Only the backend understands this value.
    pub cursor: String,
    /// How many bytes were ever appended, including those that have been dropped.
    pub size: u64,
    /// Whether the log has ended, so that nothing more will be appended.
    pub complete: bool,
    /// How many appends there have been. An append compares this to detect another writer.
    writes: u64,
}

impl LogPosition {
    pub fn empty(complete: bool) -> Self {
        Self { complete, ..Self::default() }
    }

    /// Returns the position that follows this one after one append.
    pub(crate) fn next(&self, cursor: &str, size: u64, complete: bool) -> Self {
        Self { cursor: cursor.to_owned(), size, complete, writes: self.writes + 1 }
    }
}

/// A contiguous part of a job's output.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogChunk {
    /// Where the bytes begin. This is beyond the requested offset if the bytes in between have been dropped.
    pub offset: u64,
    pub bytes: Vec<u8>,
}

impl LogChunk {
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }
}

impl Store {
    /// Tells the leader of the log's cluster that the log is being read. Call this on every read of a log that grows.
    pub async fn announce_log_reader(&self, log: &LogKey) -> Result<(), Error> {
        let reader = LogReaderSeen { job: log.job.id.clone(), task: log.task };
        match self.wakeups.log_readers.announcement(reader) {
            Some(message) => self.publish(message).await,
            None => Ok(()),
        }
    }

    /// Returns the position of each log. A log that does not exist yet has the default position.
    pub async fn log_positions(&self, logs: &[LogKey]) -> Result<Vec<LogPosition>, Error> {
        type Fields = (Option<String>, Option<u64>, Option<bool>, Option<u64>);
        let mut reads = redis::pipe();
        for log in logs {
            reads.hmget(log.redis_keys().position, &["cursor", "size", "complete", "writes"]);
        }
        let position = |(cursor, size, complete, writes): Fields| LogPosition {
            cursor: cursor.unwrap_or_default(),
            size: size.unwrap_or_default(),
            complete: complete.unwrap_or_default(),
            writes: writes.unwrap_or_default(),
        };
        Ok(self.run_pipeline(&reads).await?.into_iter().map(position).collect())
    }

    /// Runs a script that [`LogKey::invoke`] has started, and then deletes the files that it took off the log's list.
    async fn run_log_script(
        &self,
        log: &LogKey,
        script: &ScriptInvocation<'_>,
    ) -> Result<ScriptOutcome, Error> {
        let (outcome, removed_files): (String, Vec<String>) = script.invoke_async(&mut self.redis()).await?;
        self.delete_unlisted_files(log, &removed_files).await;
        Ok(match outcome.as_str() {
            "stored" => ScriptOutcome::Stored,
            "no_room" => ScriptOutcome::NoRoom,
            "replaced" => ScriptOutcome::FileReplaced,
            _ => ScriptOutcome::Conflict,
        })
    }
}

/// What a script that changes a log has done. It has written nothing unless this is `Stored`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ScriptOutcome {
    Stored,
    /// The log is no longer as the caller read it.
    Conflict,
    /// The project's logs have used up their share of the memory budget.
    NoRoom,
    /// Another writer has replaced the file that the caller meant to replace.
    FileReplaced,
}
