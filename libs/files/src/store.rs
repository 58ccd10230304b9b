//! The file store, which keeps uploads, data sets, output archives and older logs in a directory or in S3.

mod activity;
mod archive_index;
mod archives;
mod blob_buffers;
mod blobs;
mod blocks;
mod bucket_connections;
mod buckets;
mod bundles;
mod data_sets;
mod logs;
mod objects;
mod settings;
mod space;
mod sweep;
mod trees;
mod upload;

pub use archive_index::{ArchiveIndex, IndexedFile};
pub use archives::{ArchiveId, ArchiveKind, Retention, StoredArchive};
pub use blobs::NewBlobs;
pub use blocks::size_on_disk;
pub use buckets::{BucketAccess, BucketDirectory};
pub use bundles::{Bundle, StoredBundle};
pub use data_sets::DataSetVersion;
pub use objects::{Download, FileStore};
pub use settings::{BucketSettings, S3Settings, Settings};
pub use space::StoredSize;
pub use trees::{MissingBlobs, TreeRoot, TreeState};
pub use upload::ReceivedBundle;
