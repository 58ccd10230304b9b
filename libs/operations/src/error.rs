//! Why an operation was refused or has failed. The gateway maps each variant to a problem code.

use std::{fmt::Display, num::NonZeroU32, time::Duration};

use tolvo_auth::{SealError, TokenError};
use tolvo_backend::ClusterError;
use tolvo_model::{ClusterName, FieldError, JobId};
use tolvo_oidc::LoginError;
use tolvo_routing::{NoPoolFits, UnseenClusters};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Unauthenticated(#[from] TokenError),
    #[error("{0}")]
    Login(#[from] LoginError),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    QuotaExceeded(String),
    /// Too many jobs are queued. Unlike other quotas, this one has room again once some have left the queue.
    #[error("{0}")]
    QueueFull(String),
    /// `subject` names the user or the project whose limit was reached.
    #[error("{subject} may make {limit} requests a minute; try again in {} s", retry_after.as_secs())]
    RateLimited { subject: String, limit: NonZeroU32, retry_after: Duration },
    /// `what` names the files, as in "this upload".
    #[error("job {job} has not ended and needs {what}; wait for it, or stop it with `tolvo cancel {job}`")]
    InUse { job: JobId, what: &'static str },
    #[error("{0}")]
    NameTaken(String),
    #[error("{0}")]
    NotFound(String),
    /// Something other than a job's spec is invalid, such as a query parameter.
    #[error("the request is invalid")]
    InvalidRequest(Vec<FieldError>),
    #[error("the job is invalid")]
    InvalidSpec(Vec<FieldError>),
    /// The job is valid, but no pool can ever run it. The errors point to the lines of its job file.
    #[error("{}", .0.message)]
    CannotRun(NoPoolFits, Vec<FieldError>),
    #[error("the job file is over the limit of 1 MiB")]
    FileTooLarge,
    /// Whether the job can run depends on a cluster that has not answered yet.
    #[error("{0}")]
    ClusterUnseen(UnseenClusters),
    #[error("this idempotency key made job {0} from another request; use a new key")]
    IdempotencyConflict(JobId),
    /// A peer has taken back the idempotency key, so it creates no job.
    #[error("this idempotency key has been cancelled, withdrawn or released")]
    KeyClosed,
    #[error(
        "job {0} has started or is ending, so it cannot be changed; `tolvo rerun {0}` submits a changed copy"
    )]
    AlreadyStarted(JobId),
    /// The same request may succeed later.
    #[error("{0}")]
    NotReady(String),
    #[error("job {0} has ended")]
    AlreadyEnded(JobId),
    #[error("cannot reach the job on {0}: {1}")]
    ClusterUnreachable(ClusterName, ClusterError),
    #[error("part of the job is sealed, and {0}")]
    Sealed(#[from] SealError),
    #[error(transparent)]
    Files(#[from] tolvo_files::Error),
    #[error(transparent)]
    Store(#[from] tolvo_store::Error),
}

impl From<tolvo_storage_quota::Error> for Error {
    fn from(error: tolvo_storage_quota::Error) -> Self {
        match error {
            tolvo_storage_quota::Error::Files(error) => Self::Files(error),
            tolvo_storage_quota::Error::Store(error) => Self::Store(error),
        }
    }
}

impl Error {
    /// Reports one invalid field of a request. An empty `field` means the request as a whole.
    pub fn invalid(field: &str, message: impl Display) -> Self {
        Self::InvalidRequest(vec![FieldError::new(field, message)])
    }

    /// Reports one invalid field of a job's spec.
    pub(crate) fn invalid_spec(field: &str, message: impl Display) -> Self {
        Self::InvalidSpec(vec![FieldError::new(field, message)])
    }

    /// Refuses a job for a reason that concerns no pool in particular.
    pub(crate) fn cannot_run(message: impl Into<String>) -> Self {
        Self::CannotRun(NoPoolFits { message: message.into(), candidates: Vec::new() }, Vec::new())
    }

    pub(crate) fn invalid_cursor() -> Self {
        Self::invalid("cursor", "is not the `next_cursor` of a page")
    }
}

/// Makes text that was given as a name or an id safe to quote in a message or in the audit.
///
/// The text is replaced if it could be a token pasted in the wrong place. Every token has a dot, and no name has.
pub(crate) fn safe_to_quote(text: &str) -> &str {
    if text.contains('.') { "…" } else { text }
}
