//! The features that only some clusters have. Each feature is a trait.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tolvo_files::{Bundle, ByteStream, FileScript, TransferProgress};
use tolvo_model::{
    AttemptName, BundleId, JobSpec, PortName, Timestamp,
    cluster::Inventory,
    exec::ExecRequest,
    identity::RunAs,
    measurement::NodeSamples,
    observation::SubmitError,
    record::{Assignment, Attempt, SavedFiles},
};

use crate::{Check, ClusterError, JobTrials, Launch, Layer, Process, Tunnel, workers::WorkerAccess};

/// The optional features of one adapter. A field is `None` if the adapter does not have that feature.
///
/// This type has no `Default`, so a new feature does not compile until every adapter has said whether it has it.
#[derive(Clone, Copy)]
pub struct Capabilities<'a> {
    pub access_check: Option<&'a dyn AccessCheck>,
    pub directory_holds: Option<&'a dyn DirectoryHolds>,
    pub early_staging: Option<&'a dyn EarlyStaging>,
    pub exec: Option<&'a dyn Exec>,
    pub job_trials: Option<&'a dyn JobTrials>,
    pub metered_scheduler: Option<&'a dyn MeteredScheduler>,
    pub orphan_sweep: Option<&'a dyn OrphanSweep>,
    pub port_forwarding: Option<&'a dyn PortForwarding>,
    pub ssh_metrics: Option<&'a dyn SshMetrics>,
    pub upload_staging: Option<&'a dyn UploadStaging>,
    pub usage_sampling: Option<&'a dyn UsageSampling>,
    pub workers: Option<&'a dyn WorkerAccess>,
}

/// The tests that `tolvo admin check` runs in addition to taking an inventory.
#[async_trait]
pub trait AccessCheck: Send + Sync {
    /// Tests that each of `identities` has what jobs need, without running a job. The results are for operators, so
    /// they may include [`ClusterError::detail`].
    async fn check_access(&self, identities: &[RunAs]) -> Vec<Check>;
}

/// Keeps a pod, and therefore its disk, after its command has ended. A hold times out unless it is extended.
#[async_trait]
pub trait DirectoryHolds: Send + Sync {
    /// How often a hold must be extended.
    fn extension_interval(&self) -> Duration;

    async fn extend(&self, attempt: &Attempt) -> Result<(), ClusterError>;

    /// Lets the pod end. The engine calls this once the pod's files are stored.
    async fn release(&self, attempt: &Attempt) -> Result<(), ClusterError>;

    /// Runs `script` in the pod of `node` that is being evicted or has finished before the others, once its command has
    /// stopped. After an eviction, the node's next pod will wait for [`UploadStaging::stage`]. Returns `None` if the node
    /// has no such pod. A pod in which the command never ran is released instead.
    async fn read_for_saving(
        &self,
        attempt: &Attempt,
        node: u32,
        script: &FileScript,
    ) -> Result<Option<ByteStream>, ClusterError>;

    /// Lets the pod end whose files were saved. A pod that could stay does so if some of its files were left out.
    async fn release_saved(&self, attempt: &Attempt, saved: &SavedFiles) -> Result<(), ClusterError>;

    /// How often the checkpoint of a running pod is saved, if the pod has no lasting disk.
    fn checkpoint_interval(&self) -> Duration;

    /// Runs `script` in the pod of `node` without stopping its command. Returns `None` unless that command is running.
    async fn read_running(
        &self,
        attempt: &Attempt,
        node: u32,
        script: &FileScript,
    ) -> Result<Option<ByteStream>, ClusterError>;
}

/// Copies a job's files to the cluster before the job is submitted, so that it holds no hardware meanwhile.
#[async_trait]
pub trait EarlyStaging: Send + Sync {
    /// Whether the cluster has a place for the files of a job with this assignment.
    fn has_cache(&self, assignment: &Assignment) -> bool;

    /// Makes sure that the cluster has the layer's files for the next two minutes. A transfer that was interrupted is
    /// resumed. An error whose reason is `staging` means that the cluster has answered, and could not take the files.
    async fn stage_layer(
        &self,
        launch: &Launch,
        layer: &Layer,
        progress: &Arc<TransferProgress>,
    ) -> Result<StagedLayer, SubmitError>;

    /// Builds the job's environment, if the site wants that done before a job is submitted. Returns the log of a build
    /// that has failed.
    async fn build_environment(&self, launch: &Launch) -> Result<Option<String>, SubmitError>;
}

/// What a cluster has said about a layer that it now has.
#[derive(Clone, Debug)]
pub enum StagedLayer {
    /// The layer is in the account's cache, which had these entries before.
    Cached { entries: BTreeSet<String> },
    /// Another gateway has the layer as this upload.
    Uploaded(BundleId),
}

/// Runs further commands inside running jobs.
#[async_trait]
pub trait Exec: Send + Sync {
    /// Starts the request on one node, with the job's environment, container, devices and working directory. It fails
    /// with [`ClusterErrorKind::NotReady`](crate::ClusterErrorKind::NotReady) until the job's own command has started.
    async fn exec(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        node: u32,
        request: &ExecRequest,
    ) -> Result<Process, ClusterError>;
}

/// A scheduler that Tolvo shares with a whole site, and must therefore call sparingly. The engine takes its inventory
/// only while a job waits or is being placed, and otherwise checks its health.
#[async_trait]
pub trait MeteredScheduler: Send + Sync {
    /// Waits until the account may submit a job, and returns how many of `wanted` it may submit now. The engine calls
    /// this before it records the attempts, so that no submission expires while it waits.
    async fn reserve_submissions(&self, run_as: &RunAs, wanted: usize) -> usize;

    /// The least time from the last inventory until the next, judging by what the last one has cost.
    fn pause_after_inventory(&self) -> Duration;

    /// Whether a health check has found the scheduler configured differently than the last inventory did.
    fn has_configuration_changed(&self) -> bool;

    /// Tests that the scheduler answers, unless it has done so within `max_age`. Returns `previous` with its load as it
    /// was, and with whatever is cheap to learn brought up to date.
    async fn check_health(
        &self,
        grants: &[RunAs],
        previous: &Inventory,
        max_age: Duration,
    ) -> Result<Inventory, ClusterError>;
}

/// Removes objects that were left in the cluster by a replica that stopped before it recorded an attempt.
#[async_trait]
pub trait OrphanSweep: Send + Sync {
    /// Removes what `prepare` and `submit` created before `cutoff`, unless it belongs to an attempt in `known`.
    async fn sweep(
        &self,
        run_as: &RunAs,
        known: &BTreeSet<AttemptName>,
        cutoff: Timestamp,
    ) -> Result<(), ClusterError>;
}

/// Opens TCP connections to running jobs.
#[async_trait]
pub trait PortForwarding: Send + Sync {
    /// Connects to one of the ports that `spec` declares, on the attempt's first node.
    async fn connect(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        port: &PortName,
    ) -> Result<Tunnel, ClusterError>;
}

/// Reports on the SSH connections of an adapter, for the gateway's metrics.
pub trait SshMetrics: Send + Sync {
    fn open_connections(&self) -> u32;
}

/// Sends its files to an attempt after it was submitted. A cluster needs this if it has no disk until the job has a node.
#[async_trait]
pub trait UploadStaging: Send + Sync {
    /// Sends `files` to an attempt that a poll has found waiting with the reason `staging`.
    async fn stage(&self, attempt: &Attempt, files: &StagedFiles) -> Result<(), ClusterError>;

    /// Fails such an attempt, because its files will never come. `reason` is for users.
    async fn fail_staging(&self, attempt: &Attempt, reason: &str) -> Result<(), ClusterError>;
}

/// What a working directory holds when a run starts.
pub struct StagedFiles {
    /// The layers of each node, in order.
    pub layers: BTreeMap<u32, Vec<Layer>>,
    /// The job's upload, for a pod that an earlier release has created. Such a pod takes only an archive.
    pub bundle: Option<Bundle>,
}

/// Measures what running jobs use. It asks no scheduler.
#[async_trait]
pub trait UsageSampling: Send + Sync {
    /// Whether a sample is taken by running a command inside the job, which a cluster's `exec` setting may forbid.
    fn uses_exec(&self) -> bool;

    /// Returns the samples of each attempt's nodes, in the order of `attempts`, which all run under one account.
    async fn read_samples(
        &self,
        attempts: &[&Attempt],
        wanted: WantedSamples,
    ) -> Vec<Result<Vec<NodeSamples>, ClusterError>>;
}

/// How many of a node's samples the caller needs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WantedSamples {
    Last,
    All,
}
