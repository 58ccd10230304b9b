//! Restoring a backup. Only what the store lacks is added, because whatever the store already has is newer.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::{self, BufRead, BufReader, Read, Seek},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::read::GzDecoder;
use redis::AsyncCommands;
use tolvo_model::{
    GatewayId, ProjectName, Timestamp,
    names::JobKey,
    record::{Progress, Submission},
    transition::Change,
};

use super::{file_format::Line, restore_logs::PendingLogs};
use crate::{
    Error, LogKey, Store,
    format::FORMAT,
    indexes::Index,
    keys,
    logs::chunks::StoredChunk,
    records::{progress::assign_write_id, size, submission::NewRecord},
    scripts, usage,
    writes::WriteBatch,
};

/// A write ends after this many lines, or once it has [`MAX_WRITE_BYTES`].
const LINES_PER_WRITE: usize = 100;
const MAX_WRITE_BYTES: usize = 4 << 20;

/// A summary of what a restore has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Restored {
    /// When the backup was started.
    pub begun_at: Timestamp,
    /// How many jobs were added.
    pub jobs: u64,
    /// How many of the added jobs had not ended.
    pub unfinished: u64,
    /// How many jobs were skipped because the store already had them.
    pub skipped: u64,
    /// Whether the backup was taken from a different store. If so, this store has also been given the other store's
    /// identity, tokens, secrets and drains.
    pub is_another_store: bool,
}

impl Store {
    /// Restores a backup. Gateways may be running meanwhile, and an interrupted restore can be run again.
    pub async fn restore(&self, mut file: impl Read + Seek) -> Result<Restored, Error> {
        let (identity, begun_at) = validate(&mut file)?;
        file.rewind().map_err(Error::Backup)?;

        let mut restorer = Restorer {
            store: self,
            summary: Restored {
                begun_at,
                is_another_store: identity != *self.identity(),
                ..Restored::default()
            },
            project: None,
            first_audit_id: None,
            job: None,
            logs: PendingLogs::default(),
            writes: None,
            buffered_lines: 0,
        };
        restorer.begin_section().await?;
        for line in read_lines(file) {
            restorer.restore_line(line?).await?;
        }

        self.redis().hset::<_, _, _, ()>(keys::ABOUT, "identity", identity.as_str()).await?;
        Ok(restorer.summary)
    }
}

fn invalid_backup(reason: impl Display) -> Error {
    Error::Backup(io::Error::other(format!("the file is not a complete Tolvo backup: {reason}")))
}

fn read_lines(file: impl Read) -> impl Iterator<Item = Result<Line, Error>> {
    let lines = BufReader::new(GzDecoder::new(file)).lines();
    lines.map(|line| serde_json::from_str(&line.map_err(invalid_backup)?).map_err(invalid_backup))
}

/// Reads the whole file, so that nothing is restored from a file that turns out to be damaged. Returns the identity
/// of the store that was backed up, and the time at which the backup was started.
fn validate(file: impl Read) -> Result<(GatewayId, Timestamp), Error> {
    let mut lines = read_lines(file);
    let Some(Line::Header { format, identity, begun_at }) = lines.next().transpose()? else {
        return Err(invalid_backup("its header is missing"));
    };
    // A backup holds records and not their layout in Redis, so the lines of an earlier format need no migration.
    if !(1..=FORMAT).contains(&format) {
        return Err(Error::Format { found: format, supported: FORMAT });
    }

    let last_line = lines.try_fold(None, |_, line| line.map(Some))?;
    match last_line {
        Some(Line::End) => Ok((identity, begun_at)),
        _ => Err(invalid_backup("its end is missing")),
    }
}

/// Parses a stream id into the two numbers by which it sorts.
fn parse_stream_id(id: &str) -> Option<(u64, u64)> {
    let (time, sequence) = id.split_once('-')?;
    time.parse().ok().zip(sequence.parse().ok())
}

/// The state of a restore. A backup has one section for the gateway itself, followed by one for each project.
struct Restorer<'a> {
    store: &'a Store,
    summary: Restored,
    /// The project of the current section, or `None` in the gateway's section.
    project: Option<ProjectName>,
    /// The id of the oldest entry that the section's audit log already has in the store.
    first_audit_id: Option<(u64, u64)>,
    /// The job whose tasks and logs are being read. It is stored after them, so that nobody sees it without them.
    job: Option<PendingJob>,
    logs: PendingLogs,
    writes: Option<WriteBatch>,
    /// How many lines have been read since `writes` was last committed.
    buffered_lines: usize,
}

struct PendingJob {
    submission: Box<Submission>,
    progress: Progress,
    idempotency: Option<(String, String)>,
    /// The indexes that the job is in because of its settled tasks.
    settled_task_indexes: BTreeSet<Index>,
    /// What its settled tasks count towards the limits on records.
    settled_bytes: i64,
}

impl Restorer<'_> {
    fn writes(&mut self) -> &mut WriteBatch {
        self.writes.get_or_insert_with(|| WriteBatch::unconditional([]))
    }

    async fn flush(&mut self) -> Result<(), Error> {
        self.buffered_lines = 0;
        self.logs.flush(self.store).await?;
        match self.writes.take() {
            Some(writes) => writes.commit(self.store).await,
            None => Ok(()),
        }
    }

    fn audit_key(&self) -> String {
        keys::audit(self.project.as_ref())
    }

    /// Returns the temporary stream that collects older audit entries. Redis cannot insert entries at the front of a
    /// stream, so the two streams are joined at the end of the section.
    fn older_audit_key(&self) -> String {
        format!("{}:restoring", self.audit_key())
    }

    async fn begin_section(&mut self) -> Result<(), Error> {
        let oldest = self.store.read_stream("XRANGE", &self.audit_key(), "-", "+", 1).await?;
        self.first_audit_id = oldest.first().and_then(|(id, _)| parse_stream_id(id));
        Ok(self.store.redis().del(self.older_audit_key()).await?)
    }

    async fn end_section(&mut self) -> Result<(), Error> {
        self.flush().await?;
        let mut script = scripts::PREPEND.key(self.older_audit_key());
        Ok(script.key(self.audit_key()).invoke_async(&mut self.store.redis()).await?)
    }

    async fn restore_line(&mut self, line: Line) -> Result<(), Error> {
        let belongs_to_job = matches!(line, Line::Task(_) | Line::Log { .. } | Line::Chunk { .. });
        if !belongs_to_job {
            self.finish_job()?;
        }

        match (line, self.project.clone()) {
            (Line::End, _) => self.end_section().await?,
            (Line::Project(next), _) => {
                self.end_section().await?;
                self.store.register_projects(&[&next]).await?;
                self.project = Some(next);
                self.begin_section().await?;
            }
            (Line::Audit(id, entry), _) => {
                if self.first_audit_id.is_none_or(|first| parse_stream_id(&id) < Some(first)) {
                    let stream = self.older_audit_key();
                    self.writes().add("XADD", stream, (id, "entry", serde_json::to_vec(&entry)?));
                }
            }
            // If the backed-up store itself lacks one of these, somebody has removed it on purpose.
            (Line::Drain(..) | Line::Token(_) | Line::Secret(_), _) if !self.summary.is_another_store => {}
            (Line::Drain(cluster, drain), None) => {
                self.writes().add(
                    "HSETNX",
                    keys::DRAINS.into(),
                    (cluster.as_str(), serde_json::to_vec(&drain)?),
                );
            }
            (line, Some(project)) => self.restore_project_line(&project, line).await?,
            (_, None) => {}
        }

        self.buffered_lines += 1;
        let buffered_bytes = self.writes.as_ref().map_or(0, WriteBatch::bytes);
        if self.buffered_lines >= LINES_PER_WRITE || buffered_bytes >= MAX_WRITE_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn restore_project_line(&mut self, project: &ProjectName, line: Line) -> Result<(), Error> {
        let mut redis = self.store.redis();
        match line {
            Line::Token(token) => {
                let field = (token.name.as_str(), serde_json::to_vec(&token)?);
                self.writes().add("HSETNX", keys::tokens(project), field);
            }
            Line::Secret(secret) => {
                let field = (secret.key(), serde_json::to_vec(&secret)?);
                self.writes().add("HSETNX", keys::secrets(project), field);
            }
            Line::PendingCleanup(cleanup) => self.writes().add_cleanups(project, &[cleanup])?,
            Line::Charge(charge) => {
                let score: Option<f64> =
                    redis.zscore(keys::charges(project), usage::charge_member(&charge)?).await?;
                if score.is_none() {
                    self.writes().add_charges(project, &[charge])?;
                }
            }
            Line::Job { submission, progress, idempotency } => {
                if redis.hexists(keys::job(&submission.key()), "submission").await? {
                    self.summary.skipped += 1;
                } else {
                    let settled_task_indexes = BTreeSet::new();
                    self.job = Some(PendingJob {
                        submission,
                        progress,
                        idempotency,
                        settled_task_indexes,
                        settled_bytes: 0,
                    });
                }
            }
            line => self.restore_job_line(line)?,
        }
        Ok(())
    }

    /// Restores a task, a log or a chunk, unless its job is being skipped.
    fn restore_job_line(&mut self, line: Line) -> Result<(), Error> {
        let Some(job) = &mut self.job else { return Ok(()) };
        let key: JobKey = job.submission.key();
        match line {
            Line::Task(task) => {
                job.settled_task_indexes.extend(Index::for_task(&task));
                job.settled_bytes += size::of_task(&task);
                self.writes().add_settled_tasks(&key, &[task])?;
            }
            Line::Log { task, attempt, node, cursor, size, complete } => {
                self.logs.begin(LogKey { job: key, task, attempt, node }, &cursor, size, complete);
            }
            Line::Chunk { in_tail, end, lz4 } => {
                let log = self.logs.current().ok_or_else(|| invalid_backup("a chunk belongs to no log"))?;
                let chunks = if in_tail { &mut log.tail } else { &mut log.head };
                chunks.push(StoredChunk { end, lz4: BASE64_STANDARD.decode(lz4).map_err(invalid_backup)? });
            }
            _ => {}
        }
        Ok(())
    }

    /// Stores the pending job, if there is one, and rebuilds its indexes.
    fn finish_job(&mut self) -> Result<(), Error> {
        let Some(PendingJob { submission, progress, idempotency, settled_task_indexes, settled_bytes }) =
            self.job.take()
        else {
            return Ok(());
        };
        let key = submission.key();
        let now = Timestamp::now();

        // This change affects only a job that has not ended.
        let unfinished = progress.apply(&Change::Restored, now);
        self.summary.jobs += 1;
        self.summary.unfinished += u64::from(unfinished.is_some());
        let mut progress = unfinished.unwrap_or(progress);
        assign_write_id(&mut progress);

        let writes = self.writes();
        writes.add_record(NewRecord::new(&submission, &progress, settled_bytes)?);
        writes.set_progress(&key, &progress)?;
        writes.add_event(&key, &progress, now)?;
        if let Some((receipt_key, receipt)) = idempotency {
            writes.add("HSET", keys::job(&key), ("idempotency", &receipt_key));
            writes.add("SET", receipt_key, (receipt, "NX"));
        }

        let mut indexes = Index::for_progress(&progress);
        if let Some(finished_at) = progress.finished_at().filter(|_| Index::job_is_done(&indexes)) {
            writes.add("ZADD", keys::ended(&key.project), (finished_at.as_millisecond(), key.id.as_str()));
        }
        let task_indexes = progress.tasks.iter().flat_map(Index::for_task);
        indexes.extend(task_indexes.filter(|index| index.outlives_task(&progress)));
        indexes.extend(settled_task_indexes);
        indexes.extend(Index::for_submission(&submission));
        for index in indexes {
            writes.add("ZADD", index.key(&key.project), (0, index.member(key.id.as_str())));
        }
        Ok(())
    }
}
