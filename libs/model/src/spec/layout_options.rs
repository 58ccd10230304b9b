//! The names of the native options that describe how a script's tasks may spread over nodes.

/// The numbers of nodes that a Slurm script accepts, such as `2-4`.
pub const NODES: &str = "nodes";
/// The total of a Slurm script's tasks.
pub const TASKS: &str = "ntasks";
/// The total of a Slurm script's GPUs. The value `true` means that every node has the same number.
pub const GPUS: &str = "gpus";
/// The total of a Torque script's processors, which may be on any number of nodes.
pub const PROCESSORS: &str = "procs";
