//! Dependencies and retries, which decide when a job may start and when it starts again.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    status::{Cause, State},
    string_enum,
};

string_enum! {
    /// How a job must end for a job that depends on it to start.
    pub enum Condition {
        /// All of its tasks succeeded.
        Succeeded = "succeeded",
        /// The job ended with any result, including cancellation.
        Finished = "finished",
        /// The job failed. A cancelled job has not failed.
        Failed = "failed",
    }
}

impl Condition {
    pub fn is_met_by(self, state: State) -> bool {
        match self {
            Self::Succeeded => state == State::Succeeded,
            Self::Finished => state.is_final(),
            Self::Failed => state == State::Failed,
        }
    }

    /// The condition as a verb, for messages such as "waits for the job to succeed".
    pub fn verb(self) -> &'static str {
        match self {
            Self::Succeeded => "succeed",
            Self::Finished => "finish",
            Self::Failed => "fail",
        }
    }
}

/// Another job that must end before this one starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dependency {
    /// The id of a job in the same project. In a workflow, this may also be the name of another of its jobs.
    pub job: String,
    /// How that job must end. The default is `succeeded`.
    #[serde(default = "default_condition")]
    pub when: Condition,
}

fn default_condition() -> Condition {
    Condition::Succeeded
}

impl Dependency {
    pub(super) fn on_success_of(job: &str) -> Self {
        Self { job: job.to_owned(), when: Condition::Succeeded }
    }
}

impl From<&str> for Dependency {
    /// Parses `JOB` or `JOB:WHEN`.
    fn from(text: &str) -> Self {
        let with_condition = text.rsplit_once(':').and_then(|(job, when)| Some((job, when.parse().ok()?)));
        let (job, when) = with_condition.unwrap_or((text, default_condition()));
        Self { job: job.to_owned(), when }
    }
}

/// Makes Tolvo run a task again after it fails. The scheduler's own requeueing is then turned off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Retry {
    /// The maximum number of retries for each task. It is required, except in overrides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<u32>,
    /// The causes of failure that are retried. The default is `preempted` and `node_failure`, and with a `checkpoint`
    /// also `time_limit`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub when: Vec<Cause>,
}

impl Retry {
    /// The highest value that `max` may have.
    pub(crate) const MAX: u32 = 20;
    /// The causes that `when` may list.
    pub(crate) const CAUSES: [Cause; 8] = {
        use Cause::{Environment, ExitCode, Image, Lost, NodeFailure, OutOfMemory, Preempted, TimeLimit};
        [Preempted, NodeFailure, ExitCode, OutOfMemory, TimeLimit, Image, Environment, Lost]
    };

    pub fn max(&self) -> u32 {
        self.max.unwrap_or(0)
    }

    /// Whether a failure with this cause is retried.
    pub(crate) fn covers(&self, cause: Cause) -> bool {
        match self.when[..] {
            [] => matches!(cause, Cause::Preempted | Cause::NodeFailure),
            _ => self.when.contains(&cause),
        }
    }
}
