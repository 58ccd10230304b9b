//! One function for each thing that a user can do. The REST API and the console both call these.
//!
//! Operations take typed requests and know nothing of HTTP. They read and write the store, and never
//! ask a scheduler anything; the engine does that.
//!
//! A request starts at [`Operations`], which authenticates a [`Caller`]. The caller then gets one of
//! three handles, each of which proves that an access check has passed:
//!
//! - A [`Scope`] is a member in one project. Everything about a project goes through it.
//! - A [`Peer`] is another gateway that borrows a project's pools.
//! - An [`Operator`] runs the gateway, and acts across projects.

mod adapters;
mod admission;
mod audit;
mod authentication;
mod budget;
mod bundles;
mod cache;
mod caller;
mod checkpoint;
mod clusters;
mod data_sets;
mod diagnosis;
mod download;
mod error;
mod events;
mod exec;
mod files;
mod inputs;
mod jobs;
mod lending;
mod list_throttle;
mod live_run;
mod log_segment;
mod log_tails;
mod logs;
mod long_poll;
mod metrics;
mod operations;
mod operator;
mod output_files;
mod outputs;
mod paging;
mod parser_pool;
mod permission;
mod placed_jobs;
mod plan;
mod profiles;
mod project;
mod rate_limit;
mod record_limits;
mod redaction;
mod request;
mod rerun;
mod samples;
mod scope;
mod secrets;
mod sessions;
mod storage;
mod submit;
mod tasks;
mod tokens;
mod trees;
mod tunnels;
mod update;
mod usage;
mod usage_csv;
mod views;

pub use adapters::Adapters;
pub use caller::Caller;
pub use download::{ArchiveDownload, StoredPart};
pub use error::Error;
pub use events::{EventReader, StreamItem};
pub use exec::ExecTarget;
pub use lending::{LoanSubmission, Peer};
pub use live_run::LiveRun;
pub use log_segment::LogSegment;
pub use logs::LogReader;
pub use operations::Operations;
pub use operator::Operator;
pub use output_files::OutputFile;
pub use parser_pool::{InputSize, ParserPool};
pub use permission::Permission;
pub use request::{JobRequest, WorkflowRequest, check_file_size};
pub use scope::Scope;
pub use sessions::{NotebookPass, PendingLogin, SESSION_LIFETIME, SessionId};
pub use submit::{IdempotencyKey, Submitted};
pub use tolvo_files::ResumeAt;
pub use tunnels::Tunnel;
pub use update::{check_update, not_updatable};
