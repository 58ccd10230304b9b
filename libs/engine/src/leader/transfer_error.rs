//! The errors of moving files between the gateway and a cluster.

use tolvo_backend::ClusterError;

/// Why files could not be moved between the gateway and a cluster.
#[derive(Debug, thiserror::Error)]
pub(super) enum TransferError {
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(transparent)]
    Files(#[from] tolvo_files::Error),
    #[error(transparent)]
    Store(#[from] tolvo_store::Error),
}

impl From<tolvo_storage_quota::Error> for TransferError {
    fn from(error: tolvo_storage_quota::Error) -> Self {
        match error {
            tolvo_storage_quota::Error::Files(error) => Self::Files(error),
            tolvo_storage_quota::Error::Store(error) => Self::Store(error),
        }
    }
}

impl TransferError {
    /// Returns a message that is safe to show to users. The error's own text may name paths on the gateway, or files
    /// that only the job's owner may know about.
    pub(super) fn user_message(&self) -> String {
        match self {
            Self::Cluster(error) => error.to_string(),
            Self::Files(tolvo_files::Error::Transfer(_) | tolvo_files::Error::InvalidArchive(_)) => {
                "the transfer from the cluster broke off".to_owned()
            }
            Self::Files(error @ tolvo_files::Error::BucketUnavailable { source, .. }) => {
                tracing::warn!(error = %source, "the gateway cannot use a project's bucket");
                error.to_string()
            }
            Self::Files(_) | Self::Store(_) => {
                "the gateway cannot store files; its log has the cause".to_owned()
            }
        }
    }
}
