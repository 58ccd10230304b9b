//! The API's forms of values that are also stored.
//!
//! Clients and other gateways depend on these types, so they can only gain fields. Each has a stored counterpart in
//! another module, which is free to change. The private `conversions` module converts between the two.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    hardware::Accelerator,
    identity::OnBehalfOf,
    names::{GatewayId, JobId},
    status::State,
    units::{ByteSize, Cpus, Quantity, Timespan},
};

/// The resources that a job has on each of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Allocation {
    /// The number of nodes. The other amounts are per node.
    pub nodes: u32,
    /// Logical CPUs, as they are billed. Absent only for a Kubernetes manifest that requests no CPUs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    /// Absent only for an imported job file that requests no memory, if the scheduler sets no default either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<Accelerator>,
    /// Other resources, such as huge pages, by the cluster's names for them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Quantity>,
    /// The time limit, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timespan>,
}

/// Prints a summary such as `a100:2, 8 CPUs, 64Gi, for up to 1h`.
impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        parts.extend(self.accelerator.as_ref().map(Accelerator::to_string));
        if let Some(cpus) = self.cpus {
            let noun = if cpus == Cpus::ONE { "CPU" } else { "CPUs" };
            parts.push(format!("{cpus} {noun}"));
        }
        parts.extend(self.memory.map(ByteSize::roughly));
        parts.extend(self.extra.iter().map(|(name, amount)| format!("{amount} {name}")));
        if self.nodes > 1 {
            parts.push(format!("on each of {} nodes", self.nodes));
        }
        parts.extend(self.time.map(|time| format!("for up to {time}")));

        f.write_str(&parts.join(", "))
    }
}

/// How many of a job's tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TaskCounts {
    pub total: u64,
    pub queued: u64,
    pub pending: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl TaskCounts {
    /// The number of tasks in `state`.
    pub fn of(mut self, state: State) -> u64 {
        *self.counter_for(state)
    }

    /// The number of tasks in a final state.
    pub fn ended(self) -> u64 {
        self.succeeded + self.failed + self.cancelled
    }

    pub(crate) fn add(&mut self, state: State, count: u64) {
        *self.counter_for(state) += count;
        self.total += count;
    }

    fn counter_for(&mut self, state: State) -> &mut u64 {
        match state {
            State::Queued => &mut self.queued,
            State::Pending => &mut self.pending,
            State::Running => &mut self.running,
            State::Succeeded => &mut self.succeeded,
            State::Failed => &mut self.failed,
            State::Cancelled => &mut self.cancelled,
        }
    }
}

/// Prints a summary such as `2 failed, 8 running, 40 queued`. The most important states come first, because a narrow
/// table may truncate the text.
impl fmt::Display for TaskCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use State::{Cancelled, Failed, Pending, Queued, Running, Succeeded};

        let parts: Vec<String> = [Failed, Running, Succeeded, Pending, Queued, Cancelled]
            .into_iter()
            .filter(|state| self.of(*state) > 0)
            .map(|state| format!("{} {state}", self.of(state)))
            .collect();
        f.write_str(&parts.join(", "))
    }
}

/// The period from the start of an attempt until it ended or the scheduler requeued it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub from: Timestamp,
    pub to: Timestamp,
}

/// The hourly prices in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Rate {
    /// The price of one logical CPU for an hour.
    pub cpu_hour: f64,
    /// The price of one of the pool's accelerators or MIG slices for an hour.
    pub accelerator_hour: f64,
}

/// An operator has drained a cluster, so no new jobs are placed on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Drain {
    /// The operator's explanation.
    pub reason: String,
    pub since: Timestamp,
}

/// The software that Tolvo found on a batch cluster, in a login shell of the account that it polls with. Other accounts
/// may have more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Software {
    /// The environment modules. Null if the cluster has no `module` command.
    pub modules: Option<BTreeSet<String>>,
    /// The named conda environments. Null if the cluster has no conda, mamba or micromamba.
    pub conda: Option<BTreeSet<String>>,
    /// Whether Apptainer or Singularity is available, directly or as a module.
    pub apptainer: bool,
    /// Whether Slurm has the Pyxis plugin, which runs images with Enroot.
    #[serde(default)]
    pub pyxis: bool,
}

/// The amounts that a pool's scheduler gives to a job that does not request them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SchedulerDefaults {
    pub memory_per_cpu: Option<ByteSize>,
    pub memory_per_device: Option<ByteSize>,
    pub memory_per_node: Option<ByteSize>,
    pub cpus_per_device: Option<u32>,
    /// Whether the scheduler never lets two tasks share a core.
    pub one_task_per_core: bool,
}

/// Where a job that another gateway has sent was first submitted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Origin {
    pub on_behalf_of: OnBehalfOf,
    /// The gateways that have passed the job on since it was submitted, in order.
    #[serde(default)]
    pub via: Vec<GatewayId>,
    /// The job's id at the first gateway. The owner knows the job by this id, and the command sees it in `TOLVO_JOB_ID`.
    pub job_id: JobId,
    /// The task's index at the first gateway, which the command sees in `TOLVO_TASK_INDEX`.
    pub task: u32,
    /// The attempt's number at the first gateway, which the command sees in `TOLVO_ATTEMPT`.
    pub attempt: u32,
}
