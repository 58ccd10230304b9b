//! The requests and responses of Tolvo's REST API. This crate does no I/O.
//!
//! These types are separate from the stored records, so that either can change without the other. They use only the
//! types at the root of `tolvo_model` and in its `wire` module. Their doc comments become the descriptions in the OpenAPI
//! document, so they are written for users of the API.

mod audit;
mod clusters;
mod data;
pub mod display;
mod files;
mod health;
mod jobs;
mod lending;
mod logs;
mod me;
mod pages;
mod plans;
mod ports;
mod problem;
mod projects;
mod rerun;
mod samples;
mod secrets;
mod storage;
mod tasks;
mod tokens;
mod usage;

pub use audit::{AuditQuery, AuditRecord};
pub use clusters::{Cluster, ClusterDrain, DrainRequest, Health, Pool, UnresponsiveAccount};
pub use data::{DataSet, DataSetQuery, TreeRequest, TreeUpload};
pub use files::{
    ARCHIVE_TYPE, Bundle, BundleFile, BundleFiles, Checkpoint, CheckpointQuery, FileEntry, FileList,
    FilesQuery, KeptFiles, Limits, OutputFileQuery, Outputs, OutputsQuery,
};
pub use health::Alive;
pub use jobs::{
    Attempt, Diagnosis, Event, EventsQuery, Job, JobQuery, JobUpdate, JobsQuery, LabelFilter, Worker,
    Workflow,
};
pub use lending::{
    Loan, LoanKeys, LoanLog, LoanLogPosition, LoanLogs, LoanLogsRequest, LoanRequest, Loans, MAX_LOANS,
    Offer, OfferedCluster, OfferedPool,
};
pub use logs::{ChunkQuery, LOG_OFFSET_HEADER, LOG_SIZE_HEADER, LogChunk, LogQuery};
pub use me::{Me, Membership};
pub use pages::{
    AuditPage, ClusterPage, DataSetPage, JobPage, PageQuery, ProfilePage, SecretPage, StoredBundlePage,
    StoredOutputsPage, TokenPage,
};
pub use plans::{Conversion, IMPORT_TYPE, ImportRequest, Plan, WorkflowPlan};
pub use ports::{ExecQuery, MAX_FRAME, Port, TunnelQuery};
pub use problem::{LoginIssuer, Problem, ProblemCode};
pub use projects::{Member, Project};
pub use rerun::{RerunRequest, RerunTasks};
pub use samples::{Samples, SamplesQuery};
pub use secrets::{Secret, SecretQuery, SecretRequest};
pub use storage::{Removed, Storage, StoredBundle, StoredOutputs, UnusedBundlesQuery};
pub use tasks::{CancelQuery, NativeJob, NativeJobQuery, Task, TaskPage, TasksQuery};
pub use tokens::{NewToken, Token, TokenRequest};
pub use usage::{Consumption, Efficiency, Usage, UsageFormat, UsageKey, UsageQuery, UsageRow};

/// The request header that makes a submit safe to repeat: requests with the same key create one job.
pub const IDEMPOTENCY_HEADER: &str = "idempotency-key";
