//! The description of Slurm.

use super::descriptor::{
    ArrayVariable, BatchScriptSyntax, ClusterConnection, DirectiveQuoting, JobIdentity, PolicyDefaults,
    SchedulerDescriptor,
};

pub(super) const DESCRIPTOR: SchedulerDescriptor = SchedulerDescriptor {
    display_name: "Slurm",
    queue_noun: "partition",
    connection: ClusterConnection::Ssh,
    identity: JobIdentity::UnixUser,
    defaults: PolicyDefaults::STANDARD,

    runs_pods: false,
    supports_multi_node_jobs: true,
    has_native_arrays: true,
    reserves_whole_nodes: true,
    // To Slurm, `gpu:1` means any GPU of the partition.
    untyped_gpu_matches_slices: true,
    tasks_share_node_cpus: false,
    rounds_up_cpus: true,
    imitates_other_schedulers: true,

    batch_script: Some(BatchScriptSyntax {
        directive_prefix: "#SBATCH",
        allows_indented_directives: false,
        allows_line_continuation: false,
        quoting: DirectiveQuoting::EscapeAnywhere,
        variable_prefix: "SLURM_",
        commands: &["srun", "sbatch", "sbcast", "scancel", "scontrol", "squeue"],
    }),
    array_variables: &[
        ("SLURM_ARRAY_JOB_ID", ArrayVariable::ArrayId),
        ("SLURM_ARRAY_TASK_ID", ArrayVariable::TaskIndex),
        ("SLURM_ARRAY_TASK_COUNT", ArrayVariable::TaskCount),
        ("SLURM_ARRAY_TASK_MIN", ArrayVariable::FirstIndex),
        ("SLURM_ARRAY_TASK_MAX", ArrayVariable::LastIndex),
        ("SLURM_ARRAY_TASK_STEP", ArrayVariable::IndexStep),
    ],
    requeue_option: Some("requeue"),
    export_environment_option: None,
    single_node_option: None,
    per_unit_options: &["gpus-per-task", "cpus-per-gpu", "mem-per-cpu", "mem-per-gpu"],

    inventory_failure_advice: "check `kind` and `pools`, and that the scheduler's commands work in the \
                               polling account's login shell",
};
