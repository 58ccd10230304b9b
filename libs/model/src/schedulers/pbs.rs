//! The description of PBS, which covers Torque, OpenPBS and PBS Professional.

use super::descriptor::{
    ArrayVariable, BatchScriptSyntax, ClusterConnection, DirectiveQuoting, JobIdentity, PolicyDefaults,
    SchedulerDescriptor,
};

pub(super) const DESCRIPTOR: SchedulerDescriptor = SchedulerDescriptor {
    display_name: "PBS",
    queue_noun: "queue",
    connection: ClusterConnection::Ssh,
    identity: JobIdentity::UnixUser,
    defaults: PolicyDefaults::STANDARD,

    runs_pods: false,
    supports_multi_node_jobs: true,
    has_native_arrays: true,
    reserves_whole_nodes: false,
    untyped_gpu_matches_slices: false,
    tasks_share_node_cpus: true,
    rounds_up_cpus: true,
    imitates_other_schedulers: false,

    batch_script: Some(BatchScriptSyntax {
        directive_prefix: "#PBS",
        allows_indented_directives: true,
        allows_line_continuation: true,
        quoting: DirectiveQuoting::Shell,
        variable_prefix: "PBS_",
        commands: &["pbsdsh", "qsub", "qstat", "qdel"],
    }),
    array_variables: &[
        ("PBS_ARRAY_ID", ArrayVariable::ArrayId),
        ("PBS_ARRAYID", ArrayVariable::TaskIndex),
        ("PBS_ARRAY_INDEX", ArrayVariable::TaskIndex),
    ],
    requeue_option: Some("rerunnable"),
    export_environment_option: Some("export_all"),
    single_node_option: Some("host"),
    per_unit_options: &[],

    inventory_failure_advice: "check `kind` and `pools`, and that the scheduler's commands work in the \
                               polling account's login shell",
};
