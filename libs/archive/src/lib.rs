//! The two forms in which files travel: `.tar.gz` archives, and [trees](tree), of which only the new parts are sent.
//!
//! An archive is read and written as a stream, so it is never whole in memory. Every entry passes the rules
//! of [`Layout`], whichever way the archive travels, so that no entry can write outside its directory.
//!
//! The command-line client uses this crate, so it must also build on Windows and macOS.

mod blob_batch;
mod digest;
mod error;
mod gzip;
mod layout;
mod local_tree;
mod omissions;
mod parallel;
mod platform;
mod read;
mod scan;
#[cfg(test)]
#[cfg(unix)]
mod tests;
pub mod tree;
mod tree_download;
mod unpack;
mod validate;
mod write;

pub use blob_batch::{BlobContent, MAX_BLOBS_IN_BATCH, MAX_PACKED_BATCH_BYTES, pack_blobs, unpack_blobs};
pub use digest::{bundle_id, sha256};
pub use error::Error;
pub use gzip::{SEEK_INTERVAL, read_from_seek_point};
pub use layout::{EntryError, EntryKind, Layout, OMISSIONS_FILE};
pub use local_tree::{DigestCache, LocalTree};
pub use omissions::{Omissions, read_report};
pub use read::{Entry, for_each_entry};
pub use scan::Scan;
pub use tree_download::TreeDownload;
pub use unpack::{ExistingFiles, Unpacked, unpack};
pub use validate::validate;
pub use write::{ArchiveWriter, Attributes, Modes, TarWriter};

/// The maximum number of files in an upload, of directories in an upload, and of files among a task's named outputs.
pub const MAX_ENTRIES: u64 = 100_000;
/// The maximum number of files, directories and links in a tree.
pub const MAX_TREE_ENTRIES: u64 = 1_000_000;
/// The maximum number of paths in an upload, apart from its top directory.
const MAX_FILES_AND_DIRECTORIES: u64 = 2 * MAX_ENTRIES;
