//! The error of a request to the Kubernetes API server.

use std::{error::Error, fmt};

use kube::runtime::watcher;
use tolvo_backend::{ClusterError, ClusterErrorKind};

/// A request to the API server failed.
///
/// `Display` gives the text for users. The causes may name hosts and paths, so only [`ClusterError::detail`] shows them.
#[derive(Clone, Debug)]
pub(crate) enum ApiError {
    /// The API server answered with an error.
    Status { code: u16, message: String },
    /// The connection failed. The API server may or may not have received the request.
    Transport(String),
    /// The API server did not answer in time. It may or may not have received the request.
    Timeout,
    /// The gateway could not load its kubeconfig or its credentials, so no request was sent.
    Credentials(String),
}

impl ApiError {
    pub(crate) fn status_code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Transport(_) | Self::Timeout | Self::Credentials(_) => None,
        }
    }

    /// Creates a transport error from the innermost cause of `error`, which is the most specific one.
    pub(crate) fn transport(error: &dyn Error) -> Self {
        error.source().map_or_else(|| Self::Transport(error.to_string()), Self::transport)
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status { code: 401, .. } => {
                f.write_str("Kubernetes does not accept the gateway's credentials")
            }
            Self::Status { message, .. } => f.write_str(message),
            Self::Transport(_) => f.write_str("no answer from Kubernetes: the connection failed"),
            Self::Timeout => f.write_str("no answer from Kubernetes: the request timed out"),
            Self::Credentials(_) => f.write_str("the gateway cannot load its credentials for Kubernetes"),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status { code: status.code, message: status.message },
            other => Self::transport(&other),
        }
    }
}

impl From<watcher::Error> for ApiError {
    fn from(error: watcher::Error) -> Self {
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => error.into(),
            watcher::Error::WatchError(status) => Self::Status { code: status.code, message: status.message },
            watcher::Error::NoResourceVersion => Self::transport(&error),
        }
    }
}

impl From<ApiError> for ClusterError {
    fn from(error: ApiError) -> Self {
        let message = error.to_string();
        match error {
            ApiError::Status { code: 401, .. } => Self::new(ClusterErrorKind::Authentication, message),
            ApiError::Status { .. } => Self::new(ClusterErrorKind::Rejected, message),
            ApiError::Transport(cause) => {
                Self::new(ClusterErrorKind::Unreachable, message).with_source(cause)
            }
            ApiError::Timeout => Self::new(ClusterErrorKind::Timeout, message),
            ApiError::Credentials(cause) => {
                Self::new(ClusterErrorKind::Configuration, message).with_source(cause)
            }
        }
    }
}
