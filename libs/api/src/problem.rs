//! Error responses.

use std::fmt;

use serde::{Deserialize, Serialize};
use tolvo_model::{Candidate, FieldError, IssuerName, string_enum};
use utoipa::ToSchema;

string_enum! {
    /// The kind of error, for programs to act on.
    pub enum ProblemCode else Other {
        /// 400. A parameter, a header or the body's syntax is wrong; see `errors`.
        InvalidRequest = "invalid_request",
        /// 401. The token is missing, expired, revoked or not for this gateway; see `issuers`.
        Unauthenticated = "unauthenticated",
        /// 403. The caller's role in the project is too low.
        Forbidden = "forbidden",
        /// 403. The request is over a budget, the limit of queued jobs, or the storage quota.
        QuotaExceeded = "quota_exceeded",
        /// 404. The resource does not exist, or belongs to a project that the caller is not a member of.
        NotFound = "not_found",
        /// 405. The route does not support this method.
        MethodNotAllowed = "method_not_allowed",
        /// 408. The request body arrived too slowly.
        TooSlow = "too_slow",
        /// 409. The idempotency key was already used for a different request.
        IdempotencyConflict = "idempotency_conflict",
        /// 409. The job has started or ended, so it cannot be updated.
        AlreadyStarted = "already_started",
        /// 409. The job is not running yet, nothing listens on its port, or its outputs are not collected yet. Try
        /// again.
        NotReady = "not_ready",
        /// 409. The job has ended, so no tunnel can be opened.
        AlreadyEnded = "already_ended",
        /// 409. An unfinished job needs the upload, the data set or the outputs, so they cannot be removed.
        InUse = "in_use",
        /// 409. The name is in use.
        NameTaken = "name_taken",
        /// 413. The request body exceeds the size limit.
        TooLarge = "too_large",
        /// 416. The `Range` header names no part of the file.
        InvalidRange = "invalid_range",
        /// 422. The job spec is invalid; see `errors`.
        InvalidSpec = "invalid_spec",
        /// 422. No pool can ever run the job; see `candidates`.
        CannotRun = "cannot_run",
        /// 429. The caller has sent too many requests; see `Retry-After`.
        RateLimited = "rate_limited",
        /// 429. The caller has too many waiting reads, streams, transfers and tunnels open.
        TooManyStreams = "too_many_streams",
        /// 503. The gateway does not know the token's signing key, and cannot reach the token's issuer.
        IssuerUnavailable = "issuer_unavailable",
        /// 503. The job might fit a cluster that has never answered.
        ClusterUnseen = "cluster_unseen",
        /// 503. The job's cluster did not open the tunnel.
        ClusterUnreachable = "cluster_unreachable",
        /// 503. Uploads and outputs cannot be stored or read at present.
        FilesUnavailable = "files_unavailable",
        /// 503. The store did not answer, is full, or lacks replicas. Try again, with the same idempotency key.
        StoreUnavailable = "store_unavailable",
        /// 500. An internal error in the gateway. Clients should treat any code that they do not know as this one.
        Other = "other",
    }
}

impl ProblemCode {
    /// The HTTP status of a response with this code.
    pub const fn status(self) -> u16 {
        match self {
            Self::InvalidRequest => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden | Self::QuotaExceeded => 403,
            Self::NotFound => 404,
            Self::MethodNotAllowed => 405,
            Self::TooSlow => 408,
            Self::IdempotencyConflict
            | Self::AlreadyStarted
            | Self::InUse
            | Self::NameTaken
            | Self::NotReady
            | Self::AlreadyEnded => 409,
            Self::TooLarge => 413,
            Self::InvalidRange => 416,
            Self::InvalidSpec | Self::CannotRun => 422,
            Self::RateLimited | Self::TooManyStreams => 429,
            Self::Other => 500,
            Self::ClusterUnseen
            | Self::IssuerUnavailable
            | Self::StoreUnavailable
            | Self::ClusterUnreachable
            | Self::FilesUnavailable => 503,
        }
    }
}

/// An error, as an RFC 9457 problem document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Problem {
    pub r#type: String,
    pub title: String,
    pub status: u16,
    pub code: ProblemCode,
    /// What happened and what to do about it, for people to read.
    pub detail: String,
    /// Every invalid field. A field that came from a job file has its line number.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<FieldError>,
    /// Every pool that was considered, starting with the closest fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub candidates: Vec<Candidate>,
    /// The issuers where a user can log in. Set in a 401 response.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub issuers: Vec<LoginIssuer>,
}

/// An OpenID Connect issuer that supports the device authorization flow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoginIssuer {
    pub name: IssuerName,
    pub url: String,
    pub client_id: String,
    /// If this equals `client_id`, send the ID token to the gateway. Otherwise, send the access token.
    pub audience: String,
    pub scopes: Vec<String>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)?;
        self.errors.iter().try_for_each(|error| write!(f, "\n  {error}"))
    }
}
