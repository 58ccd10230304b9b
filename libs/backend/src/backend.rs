//! The calls that every adapter must implement.

use async_trait::async_trait;
use tolvo_model::{
    Timestamp,
    cleanup::PendingCleanup,
    cluster::Inventory,
    identity::RunAs,
    observation::{Observation, SubmitError, SubmitOutcome, WithdrawOutcome},
    record::Attempt,
};

use crate::{Capabilities, ClusterError, JobFiles, Launch, LogRead, LogRequest, PollSchedule};

/// The adapter for one cluster. A call that takes a slice returns one result for each item, in the same order.
///
/// The engine calls an adapter for one account or namespace at a time, and for different ones concurrently. A call may
/// name only some of an account's attempts. An account that hangs must not delay the calls for another.
///
/// No method has a default, so an adapter or a wrapper cannot leave one out by accident.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Discovers the cluster's pools and their load, and the quotas that apply to `grants`. The `previous` inventory
    /// lets an adapter remember pools that have scaled to zero.
    async fn inventory(
        &self,
        grants: &[RunAs],
        previous: Option<&Inventory>,
    ) -> Result<Inventory, ClusterError>;

    /// Shows the native job that [`Backend::submit`] would send, for people to read. This method does no I/O.
    fn render(&self, launch: &Launch) -> String;

    /// Does the work that must come before the attempt is recorded. No job can start because of this call.
    async fn prepare(&self, launch: &Launch) -> Result<(), SubmitError>;

    /// Submits attempts that are already recorded. However often an attempt is submitted, its command runs at most
    /// once, and no copy of it enters the cluster after `expires_at`.
    async fn submit(&self, launches: &[Launch], expires_at: Timestamp) -> Vec<SubmitOutcome>;

    /// Looks up the status of attempts by their names. The attempts are looked up together, to spare the scheduler.
    /// An adapter that signals changes may skip an attempt, and must then have the engine ask again when it is time.
    async fn observe(&self, attempts: &[&Attempt]) -> Vec<Observation>;

    /// Reads the output that follows each request's cursor.
    async fn read_logs(&self, requests: &[LogRequest<'_>]) -> Vec<Result<LogRead, ClusterError>>;

    /// Stops each attempt if it is running, and prevents every other copy of it from starting.
    async fn cancel(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>>;

    /// Takes back the attempts that have not started, and leaves the others running. An error means that the adapter
    /// cannot tell yet whether the attempt has started.
    async fn withdraw(&self, attempts: &[&Attempt]) -> Vec<Result<WithdrawOutcome, ClusterError>>;

    /// Removes Tolvo's own files and objects for attempts that have ended, and the uploaded files that are unchanged.
    /// Files that a job created or changed on a persistent disk are kept.
    async fn clean(&self, cleanups: &[&PendingCleanup]) -> Vec<Result<CleanupOutcome, ClusterError>>;

    /// Gives access to the working directories of attempts that have ended.
    fn files(&self) -> &dyn JobFiles;

    fn poll_schedule(&self) -> &PollSchedule;

    /// Declares which of the optional features this adapter has.
    fn capabilities(&self) -> Capabilities<'_>;
}

/// What is left of an attempt in its cluster after cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CleanupOutcome {
    NothingRemains,
    /// The working directory holds files that the job created or changed.
    FilesRemain,
}
