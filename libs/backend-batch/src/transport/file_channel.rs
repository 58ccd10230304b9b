//! The long-lived channel through which the adapter follows the files of one account's attempts.

use std::collections::BTreeSet;

use tolvo_backend::{ClusterError, async_trait};
use tolvo_model::AttemptName;

use super::reply::Reply;

/// Reports changes to attempts' files, and reads those files. It never calls the scheduler.
///
/// The channel connects when it is first used, and again after a call has failed or was cancelled. The first scan on
/// each connection reports every file that exists as changed.
#[async_trait]
pub(crate) trait FileChannel: Send {
    /// Replaces the set of attempts that scans cover. The next scan of any kind examines the new ones.
    fn watch(&mut self, attempts: BTreeSet<AttemptName>);

    /// Returns what has changed since the files were last scanned.
    async fn scan(&mut self, scans: &[Scan]) -> Result<Vec<FileChange>, ClusterError>;

    /// Replies with the claim, the wrapper's records and the scheduler's notices in each attempt's directory.
    async fn read_attempt_files(&mut self, attempts: &[&AttemptName]) -> Result<Reply, ClusterError>;

    /// Reads from each position, about `max_bytes` in all. Returns one reply for each log that has something to read, in
    /// any order. The reply's first line names its log; `read_log` in `shell/log_reader.sh` describes the format.
    async fn read_logs(
        &mut self,
        positions: &[LogPosition],
        max_bytes: u64,
    ) -> Result<Vec<Reply>, ClusterError>;

    /// Runs the commands of an exchange with a worker. The reply is empty if the worker has no directory.
    async fn run_in_worker_directory(
        &mut self,
        worker: &AttemptName,
        commands: &str,
    ) -> Result<Reply, ClusterError>;

    /// Ends whatever the channel keeps running on the login host.
    fn disconnect(&mut self);
}

/// The files that a scan examines.
#[derive(Debug, PartialEq)]
pub(crate) enum Scan {
    /// The directories of the attempts whose jobs have left no file yet.
    Starts,
    /// The wrapper's records of the other attempts.
    Statuses,
    /// The sizes of those attempts' logs, and of the scheduler's output.
    AllSizes,
    /// The same sizes, for the named attempts only.
    Sizes(Vec<AttemptName>),
}

#[derive(Debug, PartialEq)]
pub(crate) struct FileChange {
    pub(crate) attempt: AttemptName,
    pub(crate) kind: FileChangeKind,
}

#[derive(Debug, PartialEq)]
pub(crate) enum FileChangeKind {
    Status(StatusSummary),
    /// The file in which the scheduler explains a kill now has this size.
    Notices {
        size: u64,
    },
    /// One of the attempt's logs has changed.
    Output,
}

/// What a scan says about the wrapper's records.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StatusSummary {
    /// A text that changes whenever the wrapper adds a record, and when the scheduler's output appears.
    pub(crate) version: String,
    pub(crate) last_record: LastRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LastRecord {
    None,
    Start,
    /// The command has exited, or was told to stop.
    End,
}

/// The point from which to read one log.
pub(crate) struct LogPosition {
    pub(crate) attempt: AttemptName,
    pub(crate) node: u32,
    pub(crate) offset: u64,
    /// Whether the attempt has ended. Its log is then reported on even if the log has not grown.
    pub(crate) has_ended: bool,
}

impl LogPosition {
    /// The log's path under the job directory, which is also its name in a reply.
    pub(crate) fn path(&self) -> String {
        match self.node {
            0 => format!("{}/log", self.attempt),
            node => format!("{}/log.{node}", self.attempt),
        }
    }
}
