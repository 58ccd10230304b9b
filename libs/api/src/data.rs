//! Data sets, and the requests that send a directory as a tree.

use serde::{Deserialize, Serialize};
use tolvo_model::{ByteSize, DataSetName, DataVersion, Digest, Timestamp, UserId};
use utoipa::{IntoParams, ToSchema};

use crate::files::Bundle;

/// A directory as a tree of blobs, which are named by their SHA-256 digests. `docs/api.md` describes the format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TreeRequest {
    /// The blobs that list the directory's entries, and the blobs with their content.
    pub index: Vec<Digest>,
}

/// How far the upload of a tree has got. It is complete when `missing` is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TreeUpload {
    /// The first 50,000 blobs that the project lacks. Send them, and repeat the request.
    pub missing: Vec<Digest>,
    /// The size of all missing blobs. It is 0 while the index is incomplete.
    pub missing_size: ByteSize,
    /// The upload, once a job's directory is complete.
    pub bundle: Option<Bundle>,
    /// The version, once a data set is complete.
    pub data_set: Option<DataSet>,
}

/// One version of a data set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DataSet {
    pub name: DataSetName,
    pub version: DataVersion,
    pub files: u64,
    /// The total size of the files. Content that several versions share counts only once against the quota.
    pub size: ByteSize,
    /// The user who put this version.
    pub user: UserId,
    pub created_at: Timestamp,
    /// The blobs of the tree's index. Only the request for one data set returns them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub index: Vec<Digest>,
}

/// Selects a version of a data set.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DataSetQuery {
    /// By default, the newest version is read, and all versions are removed.
    pub version: Option<DataVersion>,
}
