//! Clusters and their pools, as a project sees them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tolvo_model::{
    Accelerator, Basis, ByteSize, ClusterKind, ClusterName, Cpus, PoolName, Quantity, Timespan, Timestamp,
    VolumeName, string_enum,
    wire::{Drain, Software},
};
use utoipa::ToSchema;

string_enum! {
    /// Whether the gateway can reach a cluster.
    pub enum Health else Unknown {
        /// The cluster answered the latest request for its inventory.
        Healthy = "healthy",
        /// The cluster answers, but one of the project's Unix accounts there hangs.
        Degraded = "degraded",
        /// The cluster did not answer. Its pools are shown as they were last seen.
        Unreachable = "unreachable",
        /// The gateway has not contacted the cluster yet.
        Unknown = "unknown",
    }
}

/// A cluster that the project has a grant for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub name: ClusterName,
    pub kind: ClusterKind,
    pub description: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub health: Health,
    /// Why the cluster is unreachable.
    pub error: Option<String>,
    /// The project's Unix accounts that hang on the cluster's login host. An operator sees those of every project.
    #[serde(default)]
    pub unresponsive_accounts: Vec<UnresponsiveAccount>,
    /// Set while an operator has stopped new jobs from being placed on the cluster.
    pub drain: Option<Drain>,
    /// When the pools were last seen.
    pub observed_at: Option<Timestamp>,
    /// How the free capacity of the pools is determined.
    pub basis: Option<Basis>,
    /// The `native` settings that jobs may use.
    pub allowed: Vec<String>,
    pub software: Software,
    /// The project's volumes on this cluster.
    pub volumes: Vec<VolumeName>,
    pub pools: Vec<Pool>,
}

/// A Unix account whose calls time out. Its jobs cannot be submitted or cancelled, and their logs cannot be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UnresponsiveAccount {
    /// The account's name on the login host.
    pub name: String,
    /// When the first call timed out.
    pub since: Timestamp,
    /// What has timed out.
    pub cause: String,
}

/// A request to stop placing new jobs on a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DrainRequest {
    /// An explanation that is shown to users. The limit is 500 bytes.
    pub reason: String,
}

/// Whether a cluster is drained.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterDrain {
    pub name: ClusterName,
    /// Null if the cluster accepts new jobs.
    pub drain: Option<Drain>,
}

/// A group of nodes in a cluster that have the same kind of hardware. Per-node amounts are those of its largest node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: PoolName,
    /// The scheduler that runs the pool's jobs. This is the cluster's kind or, for a pool borrowed from a peer, the
    /// kind of the lender's cluster.
    pub scheduler: ClusterKind,
    /// The scheduler's name for the partition or queue.
    pub queue: Option<String>,
    /// The accelerators on each node.
    pub accelerator: Option<Accelerator>,
    /// The free accelerators in the whole pool, minus those needed by jobs that Tolvo is sending there.
    pub free_devices: Option<u32>,
    /// The accelerators in the whole pool.
    pub total_devices: Option<u32>,
    /// How many of the free accelerators are on nodes that the scheduler has reserved for a waiting job.
    pub set_aside_devices: Option<u32>,
    /// The free CPUs in the whole pool. Null if the size of its nodes is not known.
    pub free_cpus: Option<u64>,
    /// The CPUs of all the nodes that the pool's jobs can get. Null if the size of its nodes is not known.
    pub total_cpus: Option<u64>,
    /// The number of jobs in the cluster's queue that wait for this hardware. Null if Tolvo cannot see the queue.
    pub waiting_jobs: Option<u32>,
    pub nodes: u32,
    /// The number of nodes that accept jobs. The others are drained or down.
    pub nodes_up: u32,
    pub cpus_per_node: Option<Cpus>,
    pub memory_per_node: Option<ByteSize>,
    /// Other resources on each node, such as huge pages, by the cluster's names for them.
    pub extra_per_node: BTreeMap<String, Quantity>,
    /// The longest time limit that a job may have.
    pub max_time: Option<Timespan>,
    /// The time limit of a job that sets none.
    pub default_time: Option<Timespan>,
    /// Whether a job may set `image`.
    pub runs_images: bool,
    /// Whether a job must set `image`.
    pub needs_image: bool,
    /// The image for a job that sets none.
    pub default_image: Option<String>,
    /// Whether the pool takes only those of the caller's jobs that name it or its queue.
    #[serde(default)]
    pub opt_in: bool,
    pub labels: BTreeMap<String, String>,
}
