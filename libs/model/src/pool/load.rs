//! How busy pools and their nodes are.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{names::PoolName, string_enum};

string_enum! {
    /// How a cluster's free capacity is determined.
    pub enum Basis else Declared {
        /// The cluster reports what is in use on each node.
        Nodes = "nodes",
        /// Tolvo subtracts its own jobs from the configured size and any quota. It cannot see other jobs.
        Declared = "declared",
    }
}

/// The free resources on a node that accepts jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeCapacity {
    /// The pools that the node belongs to.
    pub pools: Vec<PoolName>,
    /// Free CPUs in thousandths, or `None` if the node's size is not known.
    pub cpus: Option<u64>,
    /// Free memory in bytes, or `None` if the node's size is not known.
    pub memory: Option<u64>,
    /// Free devices, by [`Pool::device_key`](super::Pool::device_key).
    pub devices: BTreeMap<String, u32>,
    pub reservation: Option<Reservation>,
}

/// A whole node that the scheduler has reserved for a waiting job. Another job can use the node only if it will end
/// before the waiting job starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// The waiting job's partition.
    pub queue: String,
    /// The priority tier of that partition. The reservation does not block jobs of a higher tier.
    pub tier: u32,
    /// When the waiting job is expected to start. It is known only if a job ahead of it has a time limit.
    pub starts_at: Option<Timestamp>,
}

/// The jobs that use a pool's hardware or wait for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolLoad {
    /// The number of devices on all of the pool's nodes, including those that are down.
    pub devices: u32,
    /// The number of CPUs on all the nodes that the pool's jobs can get, where those may be more than its own nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reachable_cpus: Option<u64>,
    /// The number of jobs that could start if hardware were free, or `None` if the queue cannot be seen.
    pub waiting_jobs: Option<u32>,
    /// The number of devices that those jobs request.
    pub waiting_devices: u32,
    /// The sum of each waiting job's time limit multiplied by its devices or, in a pool without devices, by its CPUs.
    pub waiting_seconds: u64,
    /// The earliest few times at which a busy device, or in a pool without devices a running job, reaches its time
    /// limit.
    pub releases: Vec<Timestamp>,
    /// Whether the pool's nodes also have other types of device, which a job that waits for this pool would block.
    pub shares_nodes: bool,
    /// The priority tier of the pool's partition.
    pub tier: u32,
}

/// The unused quota of a namespace, in thousandths, by Kubernetes resource name.
pub type RemainingQuota = BTreeMap<String, u64>;
