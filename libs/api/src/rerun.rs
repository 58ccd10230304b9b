//! The request to submit a copy of a job.

use serde::{Deserialize, Serialize};
use tolvo_model::{JobSpec, string_enum};
use utoipa::ToSchema;

/// Says how the copy of a job differs from the original.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RerunRequest {
    #[serde(default)]
    pub tasks: RerunTasks,
    /// Drops the job's dependencies, so that the copy does not wait for them.
    #[serde(default)]
    pub no_after: bool,
    /// Starts each task of the copy with the last checkpoint of the original. Only the job's owner may ask for this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resume: bool,
    /// Part of a spec, which replaces what the original says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<JobSpec>,
}

string_enum! {
    /// Which tasks of a job run again. The tasks keep their indices.
    pub enum RerunTasks {
        /// Every task.
        All = "all",
        /// The tasks that failed.
        Failed = "failed",
        /// The tasks that failed or were cancelled.
        Unfinished = "unfinished",
    }
}

#[allow(clippy::derivable_impls, reason = "`string_enum!` takes no derives")]
impl Default for RerunTasks {
    fn default() -> Self {
        Self::All
    }
}
