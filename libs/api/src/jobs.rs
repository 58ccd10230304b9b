//! Jobs, their attempts and events, and the queries that select them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use tolvo_model::{
    ArraySpec, ClusterName, Failure, Finding, JobId, JobSpec, OnBehalfOf, ParseError, Placement, PoolName,
    ProjectName, Resources, State, TaskCounts, Timespan, Timestamp, UserId, WaitEstimate, Waiting, Warning,
    measurement::AttemptUsage, text_type, wire::Allocation,
};
use utoipa::{IntoParams, ToSchema};

use crate::files::{Checkpoint, KeptFiles};

/// A job and its current status. For an array, `attempts` and the fields from `cluster` to `failure` describe one
/// representative task: the most active one or, once all have ended, the one with the worst result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Job {
    pub id: JobId,
    /// An end of the id that no other job of the project has. Only a list of summaries gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub short_id: Option<String>,
    /// A number that increases with every change to the job.
    pub revision: u64,
    pub project: ProjectName,
    /// The job's owner. For a job that a peer gateway has sent, this is `peer:` followed by the name of the peer's
    /// token.
    pub user: UserId,
    pub on_behalf_of: Option<OnBehalfOf>,
    pub name: Option<String>,
    pub state: State,
    pub task_counts: TaskCounts,
    /// The job's spec in canonical form, which can be submitted again. Viewers do not see arguments, `script`, or the
    /// values of `env`, `matrix` and `native`.
    pub spec: JobSpec,
    /// Whether the job comes from a list of summaries, so that `spec` is incomplete and must not be submitted again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_summary: bool,
    pub warnings: Vec<Warning>,
    pub cluster: Option<ClusterName>,
    pub pool: Option<PoolName>,
    /// The id that the cluster's scheduler gave the job.
    pub native_id: Option<String>,
    /// Why the job has not started. Set while it is `queued` or `pending`.
    pub waiting: Option<Waiting>,
    /// The resources that the cluster gave the job. Set once it has started.
    pub allocated: Option<Allocation>,
    pub exit_code: Option<i32>,
    pub failure: Option<Failure>,
    /// Whether somebody has asked to cancel the job. The state becomes `cancelled` only when the cluster confirms.
    pub cancel_requested: bool,
    /// Whether a task is held after a restore from backup, until an operator releases it or fails it.
    pub awaits_operator: bool,
    pub attempts: Vec<Attempt>,
    /// The workers of an array that have not ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<Worker>,
    /// The files that the job wrote and that are still kept, with one entry for each cluster.
    #[serde(default)]
    pub files: Vec<KeptFiles>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// When the cluster last confirmed this state.
    pub observed_at: Option<Timestamp>,
    /// Why the state has not been confirmed since `observed_at`. Set while polling the cluster fails.
    pub poll_error: Option<String>,
}

/// An allocation that runs one task of an array after another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Worker {
    /// The task index under which the worker's own log and attempts can be read. It is a billion or more.
    pub task: u32,
    pub state: State,
    pub cluster: Option<ClusterName>,
    pub pool: Option<PoolName>,
    /// The id that the cluster's scheduler gave the worker.
    pub native_id: Option<String>,
}

/// One submission of a task to a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    /// The index of the task.
    pub task: u32,
    /// The attempt's number within its task, counting from 1.
    pub number: u32,
    /// The `task` of the worker that the attempt runs in. The native name and id are then that worker's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<u32>,
    pub state: State,
    pub cluster: ClusterName,
    pub pool: PoolName,
    /// The job name that the cluster's scheduler shows for the attempt.
    pub native_name: String,
    /// The id that the scheduler gave the attempt.
    pub native_id: Option<String>,
    /// The scheduler's own name for the attempt's state.
    pub native_state: Option<String>,
    /// How many times the scheduler has requeued the attempt.
    pub restarts: u32,
    /// Whether Tolvo withdrew the attempt before it started, to move or update the job. Its state is then `cancelled`.
    pub withdrawn: bool,
    pub exit_code: Option<i32>,
    pub failure: Option<Failure>,
    /// Whether the attempt's log is fully copied to the gateway. This becomes true after the attempt ends.
    pub log_complete: bool,
    /// Why the attempt's log or files cannot be copied at present. Set only after the attempt ends.
    #[serde(default)]
    pub copy_error: Option<String>,
    /// The working directory that Tolvo created for the attempt in the cluster. Set after the attempt ends.
    #[serde(default)]
    pub directory: Option<String>,
    /// The names of the attempt's nodes, in the scheduler's notation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<String>,
    /// What the attempt has really used. While it runs, this is up to five minutes old.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<AttemptUsage>,
    /// The last checkpoint that the attempt has saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// Why the attempt's last checkpoint could not be stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_error: Option<String>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

/// An explanation of why a job is waiting or has failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    pub job_id: JobId,
    pub state: State,
    /// The findings, most important first. The list is empty if nothing is wrong.
    pub findings: Vec<Finding>,
    /// How much longer the job is expected to wait, if it waits for hardware that other jobs use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_estimate: Option<WaitEstimate>,
}

/// Jobs that are accepted together or not at all. In `after` and `inputs`, they may refer to one another by `name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Workflow {
    pub jobs: Vec<JobSpec>,
}

/// Changes to a job that has not started. A field that is omitted keeps its value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobUpdate {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Only `max_parallel` can be changed. Lowering it does not stop tasks that are already in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub array: Option<ArraySpec>,
}

/// A notification that a job has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub job_id: JobId,
    /// The job's revision after the change.
    pub revision: u64,
    pub state: State,
    pub at: Timestamp,
}

/// Filters for a list of jobs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct JobsQuery {
    /// Lists only jobs in one of these states.
    #[serde(default)]
    pub state: Vec<State>,
    /// Lists only this user's jobs.
    pub user: Option<UserId>,
    /// Lists only the caller's own jobs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub mine: bool,
    /// Lists only jobs that have exactly this name.
    pub name: Option<String>,
    /// Lists only jobs that were submitted at this time or later.
    pub since: Option<Timestamp>,
    /// Lists only jobs whose id begins or ends with this text. It allows no other filter, and gives only one page.
    pub id_part: Option<String>,
    /// Lists only jobs on this cluster.
    pub cluster: Option<ClusterName>,
    /// Lists only the job that has an attempt with this scheduler id. Requires `cluster`.
    pub native_id: Option<String>,
    /// Lists only jobs that have all of these labels, each written as `KEY=VALUE`.
    #[serde(default)]
    #[param(value_type = Vec<String>)]
    pub label: Vec<LabelFilter>,
    /// Lists only jobs whose files are still kept.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub with_files: bool,
    /// Returns a summary of each job, which is small however large the job is. Its `spec` has only the beginning of
    /// `command`. It lacks the text of `script`, and `args`, `env`, `matrix`, the array's indices and the data in a
    /// manifest. The warnings about the spec are left out too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub summary: bool,
    /// The maximum number of items in the page. The default is 100. A page also ends once it reaches 4 MiB.
    #[param(minimum = 1, maximum = 1000)]
    pub limit: Option<u32>,
    /// The `next_cursor` of the previous page. Omit it for the first page.
    pub cursor: Option<String>,
}

/// Options for reading one job, which can wait for it to change.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct JobQuery {
    /// Makes the request wait for at most this long, up to `5m`. A job in a final state is returned at once.
    pub wait: Option<Timespan>,
    /// Ends the wait when the job's revision is greater than this. By default, the request waits for the job to end.
    pub after_revision: Option<u64>,
}

/// Where a stream of events starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// Resumes the stream after the event with this id. The `Last-Event-ID` header takes precedence. With neither, the
    /// stream has only new events.
    pub after: Option<u64>,
}

/// A label that a job must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LabelFilter {
    pub key: String,
    pub value: String,
}

impl FromStr for LabelFilter {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let (key, value) =
            text.split_once('=').ok_or_else(|| ParseError::new(format!("write `{text}=VALUE`")))?;
        Ok(Self { key: key.to_owned(), value: value.to_owned() })
    }
}

impl fmt::Display for LabelFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

text_type!(LabelFilter, "A label, as `KEY=VALUE`.");
