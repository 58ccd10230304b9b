//! Where a task is placed, and with which resources.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    hardware::Accelerator,
    identity::{OnBehalfOf, RunAs},
    names::{ClusterName, PoolName, UserId, VolumeName},
    pod_defaults::PodDefaults,
    pool::PoolAddress,
    site_options::SiteOptions,
    units::{ByteSize, Cpus, Quantity, Timespan},
    usage::Rate,
    volume::Volume,
    workers::InWorker,
};

/// The resources that a job has on each of its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    /// The number of nodes. All amounts below are for one node.
    pub nodes: u32,
    /// Logical CPUs, as they are billed. This is missing only for a manifest that asks for none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    /// This is missing only for an imported file that asks for no memory, on a scheduler that has no default either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<Accelerator>,
    /// Other resources, such as huge pages, under the cluster's names for them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Quantity>,
    /// The time limit, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Timespan>,
}

/// The pool that was chosen for a task, together with a value for everything that the spec left open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub cluster: ClusterName,
    pub pool: PoolName,
    /// How the scheduler names the pool.
    pub address: PoolAddress,
    /// The account or namespace in which the task runs.
    pub access: RunAs,
    /// The user whose quota and usage the task counts towards.
    pub user: UserId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<OnBehalfOf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate: Option<Rate>,
    pub image: Option<String>,
    /// What the project's grant adds to the task's pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_defaults: Option<Box<PodDefaults>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pull_secrets: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<VolumeName, Volume>,
    /// Whether files move between the job and the gateway. If so, its files are collected before its task ends.
    #[serde(rename = "has_outputs", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_files: bool,
    /// Whether the job has a `checkpoint`. If so, its command is told to stop before its time limit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_checkpoint: bool,
    /// The wait that the time limits of the jobs ahead suggested when the task was placed, unless it could start at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_by_limits: Option<Timespan>,
    /// Whether the task may be submitted in a native array, together with other tasks of its job.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_join_array: bool,
    /// Whether the job has ports, on a cluster that allows no further commands inside jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_ports_without_exec: bool,
    /// Where a pod with files has its working directory, if the grant names a claim for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work_claim: Option<WorkClaim>,
    /// Set for a task that runs in a worker. No scheduler knows of such a task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_worker: Option<Box<InWorker>>,
    /// The CPUs to ask the scheduler for. `granted` says what the scheduler will actually allocate.
    pub cpus_per_task: Cpus,
    pub granted: Allocation,
    /// The number of nodes on which Tolvo starts the command. Each has its own log.
    pub ranks: u32,
    /// The fields of `native` that are not sent to the scheduler. The job has a warning for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// The `options` and `omit` of the cluster, the pool and the grant, as they were when the task was placed.
    #[serde(default, skip_serializing_if = "SiteOptions::is_empty")]
    pub site_options: SiteOptions,
    /// Whether the job also fits another pool, and is not pinned to a site.
    pub may_move: bool,
}

/// A PersistentVolumeClaim that holds the working directories of pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkClaim {
    pub name: String,
    /// The user id that the job has chosen to run as. Its files are later read and removed as the same user.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_as_user: Option<u64>,
}

impl Assignment {
    /// Returns whether the working directory outlives the job. A pod's does only on a claim, and one that a worker
    /// makes for a task never does.
    pub fn has_lasting_disk(&self) -> bool {
        let is_in_pod = matches!(self.access, RunAs::Namespace { .. });
        self.directory_in_worker().is_none() && (self.work_claim.is_some() || !is_in_pod)
    }

    /// Returns the task's place in its worker, if the worker makes a directory for it.
    pub fn directory_in_worker(&self) -> Option<&InWorker> {
        self.in_worker.as_deref().filter(|place| place.has_own_directory)
    }

    /// Returns how long the command may run before it gets TERM. A job with a checkpoint gets a tenth of its time limit
    /// to save in, but at least 10 seconds and at most 5 minutes, and never more than half.
    pub fn stop_time(&self) -> Option<Timespan> {
        let limit = self.granted.time?.whole_secs();
        let time_to_save = if self.has_checkpoint { (limit / 10).clamp(10, 300).min(limit / 2) } else { 0 };
        Some(Timespan::from_secs(limit - time_to_save))
    }

    /// Returns whether this field of `native` is sent to the scheduler.
    pub fn sends(&self, field: &str) -> bool {
        self.left_out.iter().all(|left_out| left_out != field)
    }
}
