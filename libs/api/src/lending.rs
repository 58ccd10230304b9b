//! The lending protocol, between a gateway that borrows pools and the gateway that lends them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned};
use tolvo_model::{
    AttemptName, ClusterName, Cpus, Failure, GatewayId, JobId, JobSpec, State, Timestamp, VolumeName,
    Waiting,
    measurement::AttemptUsage,
    wire::{Allocation, Origin, Rate, Run, SchedulerDefaults, Software},
};
use utoipa::ToSchema;

use crate::clusters::Pool;

/// The maximum number of jobs or logs in one request.
pub const MAX_LOANS: usize = 1000;

/// Deserializes a list, and skips the items that cannot be read. A lender with a later release may offer a scheduler or
/// a device that this release does not know, and the rest of its offer must remain usable.
fn skip_unknown_items<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let items = Vec::<serde_json::Value>::deserialize(deserializer)?;
    Ok(items.into_iter().filter_map(|item| serde_json::from_value(item).ok()).collect())
}

/// The pools that a project lends to a peer gateway.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Offer {
    /// The spec fields that the lender's release understands, such as `resources.memory`.
    pub spec_keys: BTreeSet<String>,
    /// The maximum number of accelerators that the project's quotas allow one job, by kind.
    pub max_accelerators: BTreeMap<String, u32>,
    /// The clusters whose inventory the lender has read.
    pub clusters: Vec<OfferedCluster>,
    /// Whether the project has further clusters that have never answered.
    pub is_incomplete: bool,
}

/// One of a lender's clusters.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OfferedCluster {
    pub name: ClusterName,
    /// Whether the cluster is reachable and not drained.
    pub takes_work: bool,
    pub labels: BTreeMap<String, String>,
    /// The `native` settings that jobs may use.
    pub allowed: Vec<String>,
    pub software: Software,
    pub volumes: Vec<VolumeName>,
    /// The spec fields that cannot be used on this cluster, each with the reason.
    pub refused_keys: BTreeMap<String, String>,
    #[serde(deserialize_with = "skip_unknown_items")]
    pub pools: Vec<OfferedPool>,
}

/// A lent pool, with the details that a borrower needs to compute a job's allocation in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OfferedPool {
    pub pool: Pool,
    /// The gateways from which the lender has itself borrowed the pool.
    pub beyond: Vec<GatewayId>,
    /// The scheduler allocates CPUs in multiples of this amount.
    pub cpu_step: Cpus,
    pub threads_per_core: u32,
    /// The share of a node's CPUs and memory that goes with its accelerators, in thousandths.
    pub accelerated_permille: u32,
    pub scheduler_defaults: SchedulerDefaults,
    /// Whether the scheduler uses this pool for a job that names no queue.
    pub is_default: bool,
    /// Whether the pool's queue has other types of device too, which a request without a type could get.
    #[serde(default)]
    pub has_mixed_devices: bool,
    /// The number of accelerators that the jobs in the pool's queue request.
    pub waiting_devices: u32,
    pub rate: Option<Rate>,
}

/// A request to run one attempt of a borrower's job.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct LoanRequest {
    /// The spec of a single task, with no dependencies and no retries.
    pub spec: JobSpec,
    pub origin: Origin,
    /// The values of the spec's `secrets` by variable name, and of `TOLVO_ACCESS_TOKEN` if the spec has ports.
    #[serde(default)]
    pub secrets: BTreeMap<String, String>,
    /// The lender refuses the request from this time on.
    pub expires_at: Timestamp,
}

/// Identifies jobs that the caller has sent, by their idempotency keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoanKeys {
    /// At most 1000 keys.
    pub keys: Vec<AttemptName>,
}

/// The status of jobs that the caller has sent. If a key is in neither list, its status cannot be read at present.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Loans {
    pub items: Vec<Loan>,
    /// The keys for which the lender has no job.
    pub unknown: Vec<AttemptName>,
}

/// The status of a job that a peer gateway has sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Loan {
    /// The idempotency key that the job was sent with.
    pub key: AttemptName,
    /// The job's id at the lender.
    pub job_id: JobId,
    pub state: State,
    pub waiting: Option<Waiting>,
    /// Why this status may be out of date. Set while the lender cannot poll its cluster.
    pub poll_error: Option<String>,
    /// True if the job has ended and its command certainly did not run. False if it is too late to withdraw the job.
    /// Null while neither is known.
    pub never_started: Option<bool>,
    /// How many times the scheduler has requeued the job.
    pub restarts: u32,
    /// The runs that ended because the scheduler requeued the job.
    pub earlier_runs: Vec<Run>,
    /// The resources that the job is charged for.
    pub allocated: Option<Allocation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<AttemptUsage>,
    /// When the latest run started.
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub failure: Option<Failure>,
}

/// A request for the next part of several logs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoanLogsRequest {
    /// At most 1000 logs.
    pub logs: Vec<LoanLogPosition>,
}

/// A position in the log of one node of a lent job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoanLogPosition {
    pub key: AttemptName,
    pub node: u32,
    /// The offset of the first byte to read.
    pub offset: u64,
}

/// One chunk for each requested log, in the order of the request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoanLogs {
    pub items: Vec<LoanLog>,
}

/// A chunk of the log of a lent job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LoanLog {
    /// The offset of the chunk's first byte. It is greater than the requested offset if the bytes in between were
    /// dropped.
    pub offset: u64,
    /// The chunk's bytes, in Base64.
    pub base64: String,
    /// Whether this is the end of the log.
    pub complete: bool,
}
