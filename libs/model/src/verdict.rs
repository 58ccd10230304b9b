//! The result of matching a job against a pool: whether the pool can run the job, and if not, why.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    names::{ClusterName, PoolName},
    string_enum,
    units::Timespan,
    waits::WaitEstimate,
    wire::Allocation,
};

/// Whether a pool can run a job now, later or never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Now,
    Later,
    Never,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Now => "now",
            Self::Later => "later",
            Self::Never => "never",
        })
    }
}

string_enum! {
    /// Why a pool cannot run a job now.
    pub enum ReasonCode else Other {
        /// The cluster cannot be reached at present.
        ClusterUnreachable = "cluster_unreachable",
        /// An operator has drained the cluster.
        ClusterDrained = "cluster_drained",
        /// None of the pool's nodes is up.
        NodesUnavailable = "nodes_unavailable",
        /// Too little of the pool's hardware is free, or other jobs are waiting for it.
        Busy = "busy",
        /// The pool's free hardware is on nodes that are reserved for a waiting job.
        SetAside = "set_aside",
        /// A quota in the cluster has no room for the job.
        Quota = "quota",
        /// The project's grant maps the user to no account on the cluster.
        Account = "account",
        /// The scheduler does not let the user, their account or their QOS use the pool, or is not known to.
        Access = "access",
        /// The pool takes only jobs that name it or its queue.
        OptIn = "opt_in",
        /// The job's `placement` excludes the pool.
        Placement = "placement",
        /// No node of the pool has the features that the job's constraint asks for.
        Constraint = "constraint",
        /// The job has native settings that the cluster does not allow.
        NotAllowed = "not_allowed",
        /// The job has an image and the pool cannot run one, or the pool requires an image and the job has none.
        Image = "image",
        /// The cluster lacks the job's modules or conda environment.
        Software = "software",
        /// The project has no such volume on the cluster.
        Volume = "volume",
        /// The cluster cannot provide the job's files, secrets or ports.
        Unsupported = "unsupported",
        /// The pool has another kind of accelerator, or none.
        Kind = "kind",
        /// The pool's accelerators are from another vendor.
        Vendor = "vendor",
        /// The pool's accelerators are another model.
        Model = "model",
        /// The pool's accelerators do not have the requested MIG profile.
        Mig = "mig",
        /// The pool's accelerators have too little memory.
        MinMemory = "min_memory",
        /// The pool has too few nodes.
        Nodes = "nodes",
        /// A node has too few accelerators.
        Count = "count",
        /// A node has too few CPUs.
        Cpus = "cpus",
        /// A node has too little memory.
        Memory = "memory",
        /// A node has too little of another resource.
        Extra = "extra",
        /// The pool's maximum time limit is too short.
        Time = "time",
        /// Another reason. Clients should treat any code that they do not know as this one.
        Other = "other",
    }
}

impl ReasonCode {
    /// The field of the spec that reasons with this code are about, if it is always the same one.
    const fn field(self) -> Option<&'static str> {
        Some(match self {
            Self::Image => "image",
            Self::Kind | Self::Vendor | Self::Model | Self::Mig | Self::MinMemory | Self::Count => {
                "resources.accelerator"
            }
            Self::Nodes => "resources.nodes",
            Self::Cpus => "resources.cpus_per_task",
            Self::Memory => "resources.memory",
            Self::Time => "resources.time",
            _ => return None,
        })
    }

    /// The best verdict that a pool with this reason can get.
    pub const fn verdict(self) -> Verdict {
        match self {
            Self::ClusterUnreachable
            | Self::ClusterDrained
            | Self::NodesUnavailable
            | Self::Busy
            | Self::SetAside
            | Self::Quota => Verdict::Later,
            _ => Verdict::Never,
        }
    }
}

/// One reason why a pool cannot run a job now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reason {
    pub code: ReasonCode,
    pub message: String,
    /// The path of the spec's field that the reason is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Reason {
    pub fn new(code: ReasonCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), field: code.field().map(String::from) }
    }

    /// Sets the field of the spec that the reason is about.
    pub fn about(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }
}

/// One pool that was considered for a job, and whether it can run the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Candidate {
    pub cluster: ClusterName,
    pub pool: PoolName,
    pub verdict: Verdict,
    /// Why the pool cannot run the job now. Empty if the verdict is `now`.
    pub reasons: Vec<Reason>,
    /// For a busy pool, an estimate of the wait, based on the time limits of the jobs ahead. Most jobs end before their
    /// limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_wait: Option<Timespan>,
    /// That wait, corrected by how long the last jobs in the pool have really waited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_estimate: Option<WaitEstimate>,
    /// When the cluster reported the load on which the verdict rests. A Slurm or PBS cluster is asked for its load only
    /// while a job waits or is being placed, so this can be up to an hour ago.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_at: Option<Timestamp>,
    /// The resources that the job would get, with all defaults filled in. Absent if the verdict is `never`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub granted: Option<Allocation>,
    /// The cost of one task for an hour, on all its nodes. Absent if the cluster has no rates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hourly_cost: Option<f64>,
    /// In a plan, the script or manifest that would be sent to the scheduler. Absent if the verdict is `never`. If it
    /// exceeds 64 KiB, it is given only for the best pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native_job: Option<String>,
}
