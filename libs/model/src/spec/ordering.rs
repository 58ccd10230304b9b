//! When a job may start, and when it starts again.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Cause, State, string_enum};

string_enum! {
    /// How a job must have ended.
    pub enum Condition {
        /// With all its tasks successful.
        Succeeded = "succeeded",
        /// In any way, also by a cancel.
        Finished = "finished",
        /// With a failure, which a cancel is not.
        Failed = "failed",
    }
}

impl Condition {
    pub(crate) fn is_met_by(self, state: State) -> bool {
        match self {
            Self::Succeeded => state == State::Succeeded,
            Self::Finished => state.is_final(),
            Self::Failed => state == State::Failed,
        }
    }

    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Succeeded => "succeed",
            Self::Finished => "finish",
            Self::Failed => "fail",
        }
    }
}

/// A job that must end first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Dependency {
    /// The id of a job of the same project. In a workflow, also the name of one of its jobs.
    pub job: String,
    /// `succeeded` unless given.
    #[serde(default = "succeeded")]
    pub when: Condition,
}

fn succeeded() -> Condition {
    Condition::Succeeded
}

impl From<&str> for Dependency {
    /// Reads `JOB` or `JOB:WHEN`.
    fn from(text: &str) -> Self {
        let stated = text.rsplit_once(':').and_then(|(job, when)| Some((job, when.parse().ok()?)));
        let (job, when) = stated.unwrap_or((text, succeeded()));
        Self { job: job.to_owned(), when }
    }
}

/// Has Tolvo run a task again after a failure. The scheduler's own requeue is then turned off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Retry {
    /// How many more attempts each task may have. Only overrides may leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<u32>,
    /// `preempted` and `node_failure` unless given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub when: Vec<Cause>,
}

impl Retry {
    pub(crate) const CAUSES: [Cause; 8] = {
        use Cause::{Environment, ExitCode, Image, Lost, NodeFailure, OutOfMemory, Preempted, TimeLimit};
        [Preempted, NodeFailure, ExitCode, OutOfMemory, TimeLimit, Image, Environment, Lost]
    };

    pub fn max(&self) -> u32 {
        self.max.unwrap_or(0)
    }

    pub(crate) fn covers(&self, cause: Cause) -> bool {
        match self.when[..] {
            [] => matches!(cause, Cause::Preempted | Cause::NodeFailure),
            _ => self.when.contains(&cause),
        }
    }
}
