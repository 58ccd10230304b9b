//! Access to the files in the working directories of attempts that have ended.

use async_trait::async_trait;
use tolvo_files::{ByteStream, FileScript, Listing, RemoteArchive, download::Source};
use tolvo_model::{
    JobSpec,
    kept_files::WorkingFiles,
    record::{Attempt, Checkpoint, Collected},
};

use crate::ClusterError;

/// The part of an adapter that reaches working directories. Only the directory that Tolvo made for an attempt is ever
/// measured, listed or removed. A home directory, a volume and a `workdir` outside an upload never are.
#[async_trait]
pub trait JobFiles: Send + Sync {
    /// Runs the output collector's `script` on one of an attempt's nodes. On a persistent disk the script runs in the
    /// directory where the job started. In a pod it runs at the top of the working directory.
    async fn collect(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeFiles, ClusterError>;

    /// Like [`JobFiles::collect`], for a script that selects the job's checkpoint.
    async fn collect_checkpoint(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeCheckpoint, ClusterError> {
        Ok(match self.collect(attempt, spec, node, script).await? {
            NodeFiles::ScriptReply(reply) => NodeCheckpoint::ScriptReply(reply),
            NodeFiles::Gone(_) => NodeCheckpoint::Gone,
            NodeFiles::Collected(..) | NodeFiles::SharedWithFirstNode => NodeCheckpoint::Nothing,
        })
    }

    /// Counts the files that the attempt created or changed. Returns `None` if it has no persistent working directory.
    async fn measure(&self, attempt: &Attempt) -> Result<Option<WorkingFiles>, ClusterError>;

    /// Lists the files at `paths`. If `paths` is empty, lists the files that the attempt created or changed. Returns
    /// `None` if the working directory is gone, or never existed.
    async fn list(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Listing>, ClusterError>;

    /// Opens the files that [`JobFiles::list`] lists, for a download.
    async fn read(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Vec<Source>>, ClusterError>;

    /// Removes the attempts' working directories with all their contents. Returns one result for each attempt, in order.
    async fn remove(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>>;
}

/// The result of asking one of an attempt's nodes for its files.
pub enum NodeFiles {
    /// The output of the collector's script.
    ScriptReply(ByteStream),
    /// Another gateway has already collected the files. It has an archive if there were any.
    Collected(Option<RemoteArchive>, Box<Collected>),
    /// The node shares its working directory with the first node, so it has no files of its own.
    SharedWithFirstNode,
    /// The files are lost for good. The string tells the user why.
    Gone(String),
}

/// The result of asking one of an attempt's nodes for its checkpoint.
pub enum NodeCheckpoint {
    ScriptReply(ByteStream),
    /// Another gateway has stored the checkpoint, as this `.tar.gz` archive.
    Archive(RemoteArchive),
    /// Another gateway has examined a checkpoint that stays in the job's lasting `workdir`.
    Examined(Checkpoint),
    /// Another gateway could not store the checkpoint, for this reason.
    NotStored(String),
    /// The node has no checkpoint of its own.
    Nothing,
    /// The node's disk has been deleted.
    Gone,
}
