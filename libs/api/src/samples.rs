//! What a job uses over time.

use serde::{Deserialize, Serialize};
use tolvo_model::{measurement::NodeSamples, wire::Allocation};
use utoipa::{IntoParams, ToSchema};

/// Chooses the task whose samples are read.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SamplesQuery {
    /// The index of a task of an array. The default is the first task.
    pub task: Option<u32>,
}

/// The latest samples of a running task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Samples {
    /// What the task has on each of its nodes.
    pub allocated: Allocation,
    /// The nodes that have been sampled so far.
    pub nodes: Vec<NodeSamples>,
}
