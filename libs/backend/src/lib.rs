//! The interface between the engine and a cluster, whatever its scheduler.
//!
//! Every adapter implements [`Backend`]. Features that only some clusters have are separate traits, which an adapter
//! declares in its [`Capabilities`].
//!
//! An adapter never sees the store. Every call has its own timeout, and every call except [`Backend::prepare`] is safe
//! to repeat.

mod backend;
mod build_files;
mod cache;
mod capabilities;
mod check;
mod environment;
mod error;
mod files;
mod launch;
mod layer;
mod logs;
mod pool_settings;
mod process;
mod sampling;
mod schedule;
mod trial;
mod tunnel;
pub mod workers;

pub use async_trait::async_trait;
pub use backend::{Backend, CleanupOutcome};
pub use build_files::BuildFiles;
pub use cache::{CACHE_FUNCTIONS, Cache, CacheHost, DEFAULT_CACHE_SIZE, Protection};
pub use capabilities::{
    AccessCheck, Capabilities, DirectoryHolds, EarlyStaging, Exec, MeteredScheduler, OrphanSweep,
    PortForwarding, SshMetrics, StagedFiles, StagedLayer, UploadStaging, UsageSampling, WantedSamples,
};
pub use check::{Check, CheckResult};
pub use environment::{
    ENVIRONMENT_FAILURE_PREFIX, ENVIRONMENT_LAUNCHER, ENVIRONMENT_SCRIPT, RUN_ONCE_FUNCTIONS, affects_build,
};
pub use error::{ClusterError, ClusterErrorKind};
pub use files::{JobFiles, NodeCheckpoint, NodeFiles};
pub use launch::Launch;
pub use layer::{CacheEntry, CacheScope, Layer, LayerKind};
pub use logs::{LogRead, LogRequest};
pub use pool_settings::{AcceleratorSettings, PoolSettings};
pub use process::{OutputSink, Process};
pub use sampling::{SAMPLE_FUNCTIONS, sampled_devices};
pub use schedule::{ChangeSignal, FollowedLogs, PollSchedule, Signalled};
pub use trial::{JobTrials, ScratchSpace, TrialOutcome};
pub use tunnel::{Connection, GuardedConnection, Tunnel};
