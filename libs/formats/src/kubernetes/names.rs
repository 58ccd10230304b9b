//! Names that the reader, the validation and the Kubernetes backend must agree on.

use tolvo_model::Operator;

use crate::strict::join;

/// The label that names a Job's Kueue queue.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// The name of the container that runs the job's command.
pub const CONTAINER: &str = "job";
/// The variable with the host name of rank 0, in a job that was written for an operator.
pub const FIRST_NODE_VARIABLE: &str = "TOLVO_FIRST_NODE";
/// The variable in which torchrun finds the number of processes to start on each node.
pub const PROCESSES_PER_NODE_VARIABLE: &str = "PET_NPROC_PER_NODE";
/// A reference to the pod's rank, which Kubernetes expands.
pub(super) const RANK_REFERENCE: &str = "$(TOLVO_NODE_RANK)";
/// The variables that Kubeflow's operator gives the pods of a PyTorchJob with a master, and that the backend sets.
pub(super) const PYTORCH_VARIABLES: [&str; 8] = [
    "MASTER_ADDR",
    "MASTER_PORT",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
    "PET_NNODES",
    "PET_NODE_RANK",
    "RANK",
    "WORLD_SIZE",
];

/// Whether the backend sets the variable before the job's own, so that those and the command can refer to it.
pub(super) fn is_set_for_operator(operator: Operator, variable: &str) -> bool {
    [FIRST_NODE_VARIABLE, "TOLVO_NODE_RANK"].contains(&variable)
        || (operator == Operator::PyTorchJob && PYTORCH_VARIABLES.contains(&variable))
}

/// Returns the field of the spec that `path` names inside `native.kubernetes`.
pub(super) fn native_field(path: &str) -> String {
    join("native.kubernetes", path)
}
