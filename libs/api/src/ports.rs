//! Tunnels to the ports of running jobs.

use serde::{Deserialize, Serialize};
use tolvo_model::PortName;
use utoipa::{IntoParams, ToSchema};

/// The maximum size of one WebSocket frame of a tunnel, in bytes.
pub const MAX_FRAME: usize = 64 << 10;

/// A port that a job has declared in its spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Port {
    pub name: PortName,
    /// The value of the job's `TOLVO_ACCESS_TOKEN` variable. The job's server should require it from its clients.
    pub access_token: String,
}

/// Selects the task that a tunnel leads to.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TunnelQuery {
    /// The index of a task of an array. The default is the first task.
    pub task: Option<u32>,
}

/// Chooses where in a job a further command runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ExecQuery {
    /// The index of a task of an array. The default is the first task.
    pub task: Option<u32>,
    /// The rank of a node of a job that has several. The default is 0.
    pub node: Option<u32>,
    /// Starts the own command of an `interactive` job, which is cancelled if the connection closes before that has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub attach: bool,
}
