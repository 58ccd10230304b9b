//! Uploads, collected outputs, and the files in a job's working directories.

use serde::{Deserialize, Serialize};
use tolvo_model::{BundleId, ByteSize, ClusterName, Digest, FileLocation, Timespan, Timestamp, Warning};
use utoipa::{IntoParams, ToSchema};

/// The content type of uploads and downloads, which are gzipped tar archives.
pub const ARCHIVE_TYPE: &str = "application/gzip";

/// An uploaded directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Bundle {
    /// The value to put in a spec's `bundle` field.
    pub id: BundleId,
    /// The size of its files or, if it was sent as an archive, of that archive.
    pub size: ByteSize,
}

/// A small directory to upload, for clients that can send only JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BundleFiles {
    pub files: Vec<BundleFile>,
}

/// One file of a directory that is uploaded as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BundleFile {
    /// A relative path, with `/` between directories.
    pub path: String,
    /// The file's content as text. Give either this or `base64`.
    pub text: Option<String>,
    /// The file's content in Base64. Give either this or `text`.
    pub base64: Option<String>,
    #[serde(default)]
    pub executable: bool,
}

/// A summary of the outputs that were collected when a task ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Outputs {
    pub task: u32,
    /// The number of the attempt. Null if the task has had no attempt yet.
    pub attempt: Option<u32>,
    /// Whether collection has finished.
    pub complete: bool,
    /// The number of collected files.
    pub files: u64,
    /// The total size of the files, uncompressed.
    pub size: ByteSize,
    /// Names each output that is missing or was left out.
    pub warnings: Vec<Warning>,
    /// Whether outputs that the job wrote were left out. A pattern that matches no file does not count.
    #[serde(default)]
    pub partial: bool,
    /// The outputs are kept at least until this time.
    pub expires_at: Option<Timestamp>,
}

/// Selects the outputs to describe or download.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutputsQuery {
    /// The index of a task of an array. By default, the archive has the outputs of every task, and the summary
    /// describes the first task.
    pub task: Option<u32>,
    /// The number of the attempt. The default is the latest.
    pub attempt: Option<u32>,
    /// Makes the request wait until collection has finished, for at most this long, up to `5m`.
    pub wait: Option<Timespan>,
}

/// Selects one file among a task's outputs.
#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutputFileQuery {
    /// The file's path, as the list of the outputs gives it.
    pub path: String,
    /// The index of the task. Required for an array.
    pub task: Option<u32>,
    /// The number of the attempt. The default is the latest.
    pub attempt: Option<u32>,
}

/// The files that matched a job's `checkpoint` when an attempt last saved them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    /// A digest of the files' paths and contents. It is the same for two attempts if the second has changed nothing.
    pub digest: Digest,
    pub files: u64,
    pub size: ByteSize,
    pub saved_at: Timestamp,
    /// Whether the files were copied to the gateway. Those in a lasting `workdir` stay there instead.
    pub stored: bool,
}

/// Selects the task whose checkpoint is downloaded.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct CheckpointQuery {
    /// The index of a task of an array. The default is the first task.
    pub task: Option<u32>,
}

/// The files that a job's attempts on one cluster created or changed in the working directories that Tolvo made for
/// them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KeptFiles {
    pub cluster: ClusterName,
    pub location: FileLocation,
    /// The working directory's path in the cluster. If there are several, this is one of them.
    pub directory: Option<String>,
    /// The number of attempts that left files. Each has its own directory.
    pub attempts: u64,
    /// The number of files, as counted when each attempt ended.
    pub files: u64,
    pub size: ByteSize,
    /// When the files will be removed from the cluster. Null if the site has set no expiry.
    pub expires_at: Option<Timestamp>,
    /// Whether removal of the files has been requested and has not finished yet.
    pub removing: bool,
}

/// The files in an attempt's working directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileList {
    pub task: u32,
    /// The number of the attempt. Null if the task has had no attempt.
    pub attempt: Option<u32>,
    /// The directory's path in the cluster. Null if the files are in the gateway's file store.
    pub directory: Option<String>,
    /// The number of files, which may be more than `items` lists.
    pub files: u64,
    pub size: ByteSize,
    /// At most 100,000 files, sorted by path.
    pub items: Vec<FileEntry>,
    /// The requested paths that match no file.
    pub unmatched: Vec<String>,
    /// Messages about files that could not be read or were not stored.
    pub errors: Vec<String>,
}

/// One file in a working directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// The path, relative to the working directory.
    pub path: String,
    pub bytes: u64,
}

/// Selects files in an attempt's working directory.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FilesQuery {
    /// The index of the task. Required for an array.
    pub task: Option<u32>,
    /// The number of the attempt. The default is the latest.
    pub attempt: Option<u32>,
    /// Files, directories or patterns, relative to the working directory. The default is every file that the job
    /// created or changed.
    #[serde(default)]
    pub path: Vec<String>,
}

/// The size limits that the site has set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Limits {
    /// The maximum size of one upload. Unless the site has set it, it is the gateway's free space. The project's storage
    /// quota applies too.
    pub bundle: ByteSize,
    /// The maximum size of one task's outputs, uncompressed. It depends on the gateway's free space.
    pub outputs: ByteSize,
}
