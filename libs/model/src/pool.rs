//! Pools: groups of nodes with the same kind of hardware, which are the places that a job can be sent to.

mod address;
mod load;
mod shape;
mod toleration;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::{
    address::{PbsAddress, PbsDialect, PoolAddress},
    load::{Basis, NodeCapacity, PoolLoad, RemainingQuota, Reservation},
    shape::{NodeShape, NodeSize},
    toleration::Toleration,
};
use crate::{
    hardware::Accelerator,
    names::PoolName,
    schedulers::ClusterKind,
    units::{ByteSize, Cpus, Quantity, Timespan},
    usage::Rate,
};

/// A group of nodes in a cluster that have the same kind of hardware, as it is stored in the cluster's inventory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: PoolName,
    pub address: PoolAddress,
    /// The devices on the pool's largest node.
    pub accelerator: Option<Accelerator>,
    /// The share of a node, in thousandths, that goes with the pool's accelerators or, if it has none, with those of
    /// other pools. It is less than 1000 if a node has several types of device.
    pub accelerated_permille: u32,
    pub nodes: u32,
    /// The number of nodes that accept jobs.
    pub nodes_up: u32,
    pub load: PoolLoad,
    pub cpus_per_node: Option<Cpus>,
    /// The scheduler allocates CPUs in multiples of this amount.
    pub cpu_step: Cpus,
    pub threads_per_core: u32,
    pub memory_per_node: Option<ByteSize>,
    /// Every distinct shape of node, the largest first. The pool's own sizes are those of the first. If the list is
    /// empty, all nodes have the pool's own sizes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shapes: Vec<NodeShape>,
    /// Whether every job is given whole nodes.
    #[serde(default)]
    pub is_exclusive: bool,
    /// Whether the scheduler allocates no memory, so that the jobs on a node share all of it.
    #[serde(default)]
    pub has_untracked_memory: bool,
    pub extra_per_node: BTreeMap<String, Quantity>,
    pub max_time: Option<Timespan>,
    pub default_time: Option<Timespan>,
    pub scheduler_defaults: SchedulerDefaults,
    pub images: ImageSupport,
    pub labels: BTreeMap<String, String>,
    /// Whether the scheduler uses this pool for a job that names no queue.
    pub is_default: bool,
    /// Whether the pool is left out of listings, and used only for jobs that name it or its queue. Listing it in a grant
    /// counts as naming it.
    pub by_name_only: bool,
    /// Whether the pool takes only jobs that name it or its queue, although it is listed. If this is not configured,
    /// it depends on whether the pool's jobs can be preempted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opt_in: Option<bool>,
    /// Since when a discovered pool has had no nodes, which happens under an autoscaler.
    pub empty_since: Option<Timestamp>,
    /// The lender's prices, for a borrowed pool.
    pub rate: Option<Rate>,
}

impl Pool {
    /// A pool with one node of unknown size and no accelerator.
    pub fn new(name: PoolName) -> Self {
        Self {
            name,
            address: PoolAddress::default(),
            accelerator: None,
            accelerated_permille: 0,
            nodes: 1,
            nodes_up: 1,
            load: PoolLoad::default(),
            cpus_per_node: None,
            cpu_step: Cpus::ONE,
            threads_per_core: 1,
            memory_per_node: None,
            shapes: Vec::new(),
            is_exclusive: false,
            has_untracked_memory: false,
            extra_per_node: BTreeMap::new(),
            max_time: None,
            default_time: None,
            scheduler_defaults: SchedulerDefaults::default(),
            images: ImageSupport::Unsupported,
            labels: BTreeMap::new(),
            is_default: false,
            by_name_only: false,
            opt_in: None,
            empty_since: None,
            rate: None,
        }
    }

    /// The scheduler that runs the pool's jobs, given the `kind` of its cluster. For a borrowed pool, this is the
    /// lender's scheduler.
    pub fn scheduler(&self, kind: ClusterKind) -> ClusterKind {
        self.address.peer.as_ref().map_or(kind, |peer| peer.scheduler)
    }

    /// Returns the pool as it would be if all its nodes had this size.
    pub fn with_node_size(&self, size: NodeSize) -> Self {
        let mut pool = Self { cpus_per_node: Some(size.cpus), memory_per_node: size.memory, ..self.clone() };
        pool.shapes.clear();
        if let Some(accelerator) = &mut pool.accelerator {
            accelerator.count = size.devices;
        }
        if pool.is_exclusive {
            pool.cpu_step = size.cpus;
        }
        pool
    }

    /// The number of CPUs on all the nodes that the pool's jobs can get, or `None` if their size is not known.
    pub fn total_cpus(&self) -> Option<u64> {
        let count = |cpus: Cpus, nodes: u32| cpus.rounded_up().saturating_mul(nodes.into());
        let of_shapes = self.shapes.iter().map(|shape| count(shape.size.cpus, shape.nodes));
        let of_own_nodes =
            of_shapes.reduce(u64::saturating_add).or(self.cpus_per_node.map(|cpus| count(cpus, self.nodes)));
        self.load.reachable_cpus.max(of_own_nodes)
    }

    /// The key under which nodes count this pool's devices. Pools that share devices have the same key.
    pub fn device_key(&self) -> &str {
        self.address.resource.as_deref().unwrap_or_default()
    }

    /// Whether jobs run as pods. A pod cannot see the site's files, and two ranks of one job may share a node.
    pub fn runs_pods(&self) -> bool {
        self.images != ImageSupport::Unsupported
    }
}

/// The amounts that a pool's scheduler gives to a job that does not request them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchedulerDefaults {
    pub memory_per_cpu: Option<ByteSize>,
    pub memory_per_device: Option<ByteSize>,
    pub memory_per_node: Option<ByteSize>,
    pub cpus_per_device: Option<u32>,
    /// Whether the scheduler never lets two tasks share a core.
    pub one_task_per_core: bool,
}

/// Whether a pool runs its jobs as pods, which need a container image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImageSupport {
    /// Jobs do not run as pods.
    Unsupported,
    /// Jobs run as pods, and each must name an image.
    Required,
    /// Jobs run as pods. A job that names no image runs in this one.
    Default(String),
}
