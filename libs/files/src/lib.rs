//! Stores the uploads and outputs of jobs, and collects files from their working directories.
//!
//! - [`FileStore`] keeps uploads, data sets and output archives in a directory or in S3.
//! - [`FileSet`] is any of those, or a directory in a bucket, on its way to a cluster.
//! - [`FileScript`] is the shell script that selects a job's files on any kind of cluster.
//! - [`OutputCollector`] turns the script's replies into stored archives when an attempt ends, and
//!   [`CheckpointWriter`] does so for its checkpoint.
//! - [`download`] turns those replies, or stored archives, into what a user downloads.
//!
//! The archive format and its safety rules are in `tolvo-archive`. Archives pass through here as streams or
//! temporary files, and are never whole in memory.

mod checkpoint;
mod collector;
pub mod download;
mod error;
mod file_set;
mod inline_bundle;
mod partial_archives;
mod partial_download;
mod pending_archive;
mod resume_at;
mod script;
mod script_reply;
mod store;
mod stream;
mod temp_file;
#[cfg(test)]
mod tests;

pub use checkpoint::{CheckpointOutcome, CheckpointWriter};
pub use collector::{Disk, OutputCollector, QuotaRoom, StoredOutputs};
pub use error::{Error, HOW_TO_FREE_STORAGE};
pub use file_set::{Difference, FileSet, OutgoingTree, TarOptions, TransferProgress};
pub use inline_bundle::pack_files;
pub use partial_download::RemoteArchive;
pub use resume_at::ResumeAt;
pub use script::{FileScript, MAX_LISTED_FILES, UPLOAD_MANIFEST_FUNCTIONS};
pub use script_reply::{ListedFile, Listing};
pub use store::{
    ArchiveId, ArchiveIndex, ArchiveKind, BucketAccess, BucketDirectory, BucketSettings, Bundle,
    DataSetVersion, Download, FileStore, IndexedFile, MissingBlobs, NewBlobs, ReceivedBundle, Retention,
    S3Settings, Settings, StoredArchive, StoredBundle, StoredSize, TreeRoot, TreeState, size_on_disk,
};
pub use stream::{ByteStream, CHUNK_SIZE};
pub use tolvo_archive::{
    EntryKind, Modes,
    tree::{digest_of, tree_digest},
};
