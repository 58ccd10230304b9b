//! The interface between the engine and a cluster, whatever its scheduler.
//!
//! Every adapter implements [`Backend`]. Features that only some clusters have are separate traits, which an adapter
//! declares in its [`Capabilities`].
//!
//! An adapter never sees the store. Every call has its own timeout, and every call except [`Backend::prepare`] is safe
//! to repeat.

mod backend;
mod bundle;
mod capabilities;
mod check;
mod error;
mod files;
mod launch;
mod logs;
mod pool_settings;
mod schedule;
mod trial;
mod tunnel;

pub use async_trait::async_trait;
pub use backend::{Backend, CleanupOutcome};
pub use bundle::{BUNDLE_EXPIRED, open_bundle};
pub use capabilities::{
    AccessCheck, Capabilities, DirectoryHolds, MeteredScheduler, OrphanSweep, PortForwarding, SshMetrics,
    StagedFiles, UploadStaging,
};
pub use check::{Check, CheckResult};
pub use error::{ClusterError, ClusterErrorKind};
pub use files::{JobFiles, NodeFiles};
pub use launch::Launch;
pub use logs::{LogRead, LogRequest};
pub use pool_settings::{AcceleratorSettings, PoolSettings};
pub use schedule::{ChangeSignal, FollowedLogs, PollSchedule, Signalled};
pub use trial::{JobTrials, ScratchSpace, TrialOutcome};
pub use tunnel::{Connection, GuardedConnection, Tunnel};
