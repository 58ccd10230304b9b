//! The error of every call to a cluster, with one text for users and a fuller one for operators.

use std::{error::Error, fmt, sync::Arc};

use tolvo_model::{WaitReason, observation::SubmitError};

/// The class of a [`ClusterError`]. Code that treats errors differently must match on this, and never on their text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterErrorKind {
    /// The gateway could not connect to the cluster, or the connection broke.
    Unreachable,
    /// The cluster did not answer in time.
    Timeout,
    /// The login host's SSH key is unknown or has changed.
    HostKey,
    /// The cluster does not accept the gateway's credentials.
    Authentication,
    /// The gateway's configuration is unusable, or does not match the cluster.
    Configuration,
    /// The cluster received the request, and answered with an error.
    Rejected,
    /// The cluster's reply was incomplete, or could not be parsed.
    InvalidReply,
    /// The request cannot be completed yet, and should be repeated later.
    NotReady,
    /// The gateway could not read a job's files from its own file store, or from a bucket.
    FileStore,
    /// Files that a job needs no longer exist, or may no longer be read.
    FilesGone,
}

/// A cluster could not do what was asked.
///
/// The error has two readers. Its message, which `{}` prints, is stored in records and shown to every viewer of a
/// project. The message must therefore hold no output of `ssh`, no address of a host and no path on the gateway. Such
/// facts go in the source, which only `{:#}` and [`ClusterError::detail`] print. Use those two for the gateway's log
/// and for operators' commands.
#[derive(Clone, Debug)]
pub struct ClusterError {
    kind: ClusterErrorKind,
    message: String,
    /// The source is shared, because one failed call is reported for every item of its batch.
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl ClusterError {
    /// Creates an error whose `message` any user may see.
    pub fn new(kind: ClusterErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// Adds the underlying cause, which only operators see. The cause may be an error or a string.
    #[must_use]
    pub fn with_source(self, source: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { source: Some(Arc::from(source.into())), ..self }
    }

    pub fn kind(&self) -> ClusterErrorKind {
        self.kind
    }

    /// Returns the text for the log and for operators: the message, followed by the source.
    pub fn detail(&self) -> String {
        format!("{self:#}")
    }

    /// Returns the message, for a result that carries only text. The source would be lost, so it is logged.
    ///
    /// The log level is debug, because a poll that fails is repeated for as long as the outage lasts.
    pub fn into_message(self) -> String {
        if self.source.is_some() {
            tracing::debug!(error = self.detail(), "a call to the cluster failed");
        }
        self.message
    }

    /// Converts the error of copying the files that users call `label` to a cluster.
    pub fn into_staging_error(self, label: &str) -> SubmitError {
        let message = format!("{label} could not be copied: {}", self.message);
        match self.kind {
            ClusterErrorKind::FilesGone => SubmitError::Refused(message),
            ClusterErrorKind::FileStore | ClusterErrorKind::NotReady => {
                SubmitError::later(WaitReason::Submitting, message)
            }
            ClusterErrorKind::Rejected => {
                tracing::warn!(error = self.detail(), "a job's files could not be copied to a cluster");
                SubmitError::later(WaitReason::Staging, message)
            }
            _ => self.into_submit_error(),
        }
    }

    /// Converts the error for an attempt that was not submitted, and that the engine should try again.
    pub fn into_submit_error(self) -> SubmitError {
        if self.source.is_some() {
            tracing::warn!(error = self.detail(), "an attempt could not be submitted");
        }
        SubmitError::later(WaitReason::ClusterUnreachable, self.message)
    }
}

impl fmt::Display for ClusterError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(source) if formatter.alternate() => write!(formatter, "{} ({source:#})", self.message),
            _ => formatter.write_str(&self.message),
        }
    }
}

impl Error for ClusterError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

impl From<tolvo_files::Error> for ClusterError {
    fn from(error: tolvo_files::Error) -> Self {
        use tolvo_files::Error::{Bucket, BucketUnavailable, Expired};

        match error {
            Expired | Bucket(_) => Self::new(ClusterErrorKind::FilesGone, error.to_string()),
            BucketUnavailable { ref source, .. } => {
                tracing::warn!(error = %source, "the gateway cannot use a project's bucket");
                Self::new(ClusterErrorKind::FileStore, error.to_string())
            }
            _ => {
                tracing::warn!(%error, "the gateway cannot read a job's files from its file store");
                Self::new(ClusterErrorKind::FileStore, "the gateway cannot read its stored files")
                    .with_source(error)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MESSAGE: &str = "the login host refused the connection";
    const CAUSE: &str = "ssh gateway@login.example.org: Connection refused";

    fn error_with_source() -> ClusterError {
        ClusterError::new(ClusterErrorKind::Unreachable, MESSAGE).with_source(CAUSE)
    }

    #[test]
    fn users_never_see_the_source() {
        assert_eq!(error_with_source().to_string(), MESSAGE);
        assert_eq!(error_with_source().into_message(), MESSAGE);
        assert_eq!(
            error_with_source().into_submit_error(),
            SubmitError::later(WaitReason::ClusterUnreachable, MESSAGE)
        );
    }

    #[test]
    fn operators_see_the_message_and_the_source() {
        let error = error_with_source();
        assert_eq!(error.detail(), format!("{MESSAGE} ({CAUSE})"));
        assert_eq!(error.source().unwrap().to_string(), CAUSE);

        let boxed: Box<dyn Error> = error.into();
        assert!(format!("{boxed:#}").contains(CAUSE));
    }
}
