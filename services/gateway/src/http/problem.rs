//! Converts errors to responses, as RFC 9457 problem documents. No other module chooses a status for an error.

use std::{fmt, io, time::Duration};

use actix_web::{
    HttpResponse, ResponseError,
    http::{StatusCode, header},
};
use tolvo_api::{LoginIssuer, Problem, ProblemCode as Code};
use tolvo_auth::{LoginError, TokenError};
use tolvo_files::Error as FileError;
use tolvo_operations::Error;
use tolvo_store::Error as StoreError;

pub(crate) const PROBLEM_CONTENT_TYPE: &str = "application/problem+json";
/// The `Retry-After` header of a 429 or 503 response, unless the error gives its own.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(2);

/// The error of every handler.
#[derive(Debug)]
pub(crate) struct ApiError {
    problem: Box<Problem>,
    retry_after: Option<Duration>,
}

impl ApiError {
    pub(crate) fn new(code: Code, detail: impl Into<String>) -> Self {
        let status = code.status();
        let title = StatusCode::from_u16(status)
            .ok()
            .and_then(|status| status.canonical_reason())
            .unwrap_or_default();
        let problem = Box::new(Problem {
            r#type: "about:blank".to_owned(),
            title: title.to_owned(),
            status,
            code,
            detail: detail.into(),
            errors: Vec::new(),
            candidates: Vec::new(),
            issuers: Vec::new(),
        });
        Self { problem, retry_after: matches!(status, 429 | 503).then_some(DEFAULT_RETRY_AFTER) }
    }

    pub(crate) fn code(&self) -> Code {
        self.problem.code
    }

    pub(crate) fn problem(&self) -> &Problem {
        &self.problem
    }

    /// If the caller has no valid token, adds the issuers at which they can log in.
    pub(crate) fn with_login_issuers(mut self, issuers: Vec<LoginIssuer>) -> Self {
        if self.code() == Code::Unauthenticated {
            self.problem.issuers = issuers;
        }
        self
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let code = match &error {
            Error::Unauthenticated(TokenError::IssuerUnavailable(_)) => Code::IssuerUnavailable,
            Error::Login(LoginError::Unreachable(_)) => Code::IssuerUnavailable,
            Error::Login(_) => Code::InvalidRequest,
            Error::QuotaExceeded(_) | Error::QueueFull(_) => Code::QuotaExceeded,
            Error::RateLimited { .. } => Code::RateLimited,
            Error::InUse { .. } => Code::InUse,
            Error::NameTaken(_) => Code::NameTaken,
            Error::Unauthenticated(_) => Code::Unauthenticated,
            Error::Forbidden(_) => Code::Forbidden,
            Error::NotFound(_) => Code::NotFound,
            Error::InvalidRequest(_) => Code::InvalidRequest,
            Error::InvalidSpec(_) => Code::InvalidSpec,
            Error::CannotRun(..) => Code::CannotRun,
            Error::AlreadyStarted(_) => Code::AlreadyStarted,
            Error::FileTooLarge => Code::TooLarge,
            Error::ClusterUnseen(_) => Code::ClusterUnseen,
            Error::IdempotencyConflict(_) | Error::KeyClosed => Code::IdempotencyConflict,
            Error::NotReady(_) => Code::NotReady,
            Error::AlreadyEnded(_) => Code::AlreadyEnded,
            Error::ClusterUnreachable(..) => Code::ClusterUnreachable,
            Error::Sealed(_) => Code::Other,
            Error::Files(FileError::TooLarge { .. }) => Code::TooLarge,
            Error::Files(FileError::OverQuota { .. } | FileError::DiskFull) => Code::QuotaExceeded,
            Error::Files(FileError::Expired) => Code::NotFound,
            Error::Files(FileError::Busy) => Code::FilesUnavailable,
            Error::Files(FileError::TooManyUploads(_)) => Code::TooManyStreams,
            Error::Files(FileError::Transfer(cause)) if cause.kind() == io::ErrorKind::TimedOut => {
                return Self::new(Code::TooSlow, cause.to_string());
            }
            Error::Files(cause @ (FileError::InvalidArchive(_) | FileError::Transfer(_))) => {
                return Self::new(Code::InvalidRequest, format!("the upload is refused: {cause}"));
            }
            Error::Files(cause) | Error::Store(StoreError::Files(cause)) => {
                tracing::error!(%cause, "a request failed because of the file storage");
                return Self::new(
                    Code::FilesUnavailable,
                    "the gateway cannot store or read files; its log has the cause",
                );
            }
            // The cause goes only to the log, because it may contain the store's address.
            Error::Store(cause) => {
                tracing::error!(%cause, "a request failed because of the store");
                return match cause {
                    StoreError::Redis(_) => {
                        Self::new(Code::StoreUnavailable, "the gateway's store is unavailable")
                    }
                    StoreError::MemoryFull | StoreError::DiskFull | StoreError::NotReplicated(_) => {
                        Self::new(Code::StoreUnavailable, cause.to_string())
                    }
                    StoreError::LogFileMissing { .. } => Self::new(Code::NotFound, cause.to_string()),
                    _ => Self::new(Code::Other, "the gateway cannot read its store; its log has the cause"),
                };
            }
        };

        let mut api_error = Self::new(code, error.to_string());
        match error {
            Error::InvalidRequest(errors) | Error::InvalidSpec(errors) => api_error.problem.errors = errors,
            Error::CannotRun(refusal, errors) => {
                api_error.problem.candidates = refusal.candidates;
                api_error.problem.errors = errors;
            }
            Error::RateLimited { retry_after, .. } => api_error.retry_after = Some(retry_after),
            _ => {}
        }
        api_error
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.code.fmt(f)
    }
}

impl std::error::Error for ApiError {}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status_code());
        if self.status_code() == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        // The caller has too many connections already, so this one is not kept for another request.
        if self.code() == Code::TooManyStreams {
            response.force_close();
        }
        if let Some(wait) = self.retry_after {
            response.insert_header((header::RETRY_AFTER, wait.as_secs()));
        }
        response.content_type(PROBLEM_CONTENT_TYPE).json(&self.problem)
    }
}
