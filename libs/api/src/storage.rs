//! A project's storage quota, and the uploads and outputs that count against it.

use serde::{Deserialize, Serialize};
use tolvo_model::{BundleId, ByteSize, JobId, Timestamp, UserId};
use utoipa::{IntoParams, ToSchema};

/// A project's storage quota, and how much of it is in use. Each archive counts as a whole number of 4 KiB blocks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Storage {
    /// Unless the site has set the quota, it depends on the gateway's free space.
    pub quota: ByteSize,
    /// The sum of `uploads` and `outputs`.
    pub used: ByteSize,
    /// Uploads and data sets. Content that several of them share counts once.
    pub uploads: ByteSize,
    pub outputs: ByteSize,
}

/// An upload in the gateway's file store.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StoredBundle {
    pub id: BundleId,
    /// The size of its files or, if it was sent as an archive, of that archive.
    pub size: ByteSize,
    /// The user who first sent it. Null if that is not known.
    pub user: Option<UserId>,
    /// When it was last sent, or a job was last about to use it.
    pub used_at: Timestamp,
}

/// The files of one job in the gateway's file store: its named outputs, and any other files from its pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StoredOutputs {
    pub job_id: JobId,
    /// The job's owner. Null if the job's record has expired.
    pub user: Option<UserId>,
    /// The size of the compressed archives of all the job's tasks and attempts.
    pub size: ByteSize,
    /// When the newest of those archives was stored.
    pub stored_at: Timestamp,
    /// Whether some of the files may exist nowhere else, because no cluster keeps them for good and their owner has
    /// not downloaded them.
    pub only_copy: bool,
}

/// What has been removed from the gateway's file store.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Removed {
    /// The number of uploads, of versions of a data set, or of archives of outputs.
    pub archives: u64,
    /// Their total size, as it was listed.
    pub size: ByteSize,
}

/// Selects whose unused uploads are removed.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct UnusedBundlesQuery {
    /// Removes the unused uploads of every user, and not only the caller's. Only an admin may set this.
    #[serde(default)]
    pub all_users: bool,
}
