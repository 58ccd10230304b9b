//! The errors of the client.

use reqwest::Url;
use tolvo_api::{Problem, ProblemCode};

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The gateway refused the request.
    #[error("{0}")]
    Problem(Box<Problem>),
    /// The connection failed or timed out. `cause` says why, and for the usual mistakes what to do.
    #[error("cannot reach the gateway at {url}: {cause}")]
    Unreachable { url: Url, cause: String },
    /// The reply is not one that the API describes.
    #[error("{url} did not answer as a Tolvo gateway does: {what}")]
    Unexpected { url: Url, what: String },
    /// The token has expired, and its issuer is unavailable.
    #[error("cannot renew the login: {0}")]
    Renewal(String),
    /// The files that are being sent cannot be read.
    #[error("{0}")]
    Read(std::io::Error),
    /// An argument is invalid, or a local file cannot be written.
    #[error("{0}")]
    Setup(String),
}

impl Error {
    /// Returns the problem's code if the gateway refused the request.
    pub fn code(&self) -> Option<ProblemCode> {
        if let Self::Problem(problem) = self { Some(problem.code) } else { None }
    }

    /// Whether the same request may succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Problem(problem) => matches!(
                problem.code,
                ProblemCode::StoreUnavailable
                    | ProblemCode::FilesUnavailable
                    | ProblemCode::IssuerUnavailable
                    | ProblemCode::RateLimited
                    | ProblemCode::TooManyStreams
            ),
            Self::Unreachable { .. } | Self::Renewal(_) => true,
            Self::Unexpected { .. } | Self::Read(_) | Self::Setup(_) => false,
        }
    }
}
