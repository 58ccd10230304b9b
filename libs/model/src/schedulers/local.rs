//! The description of a `local` cluster, which runs jobs as processes on the gateway's own machine.

use super::descriptor::{ClusterConnection, JobIdentity, PolicyDefaults, SchedulerDescriptor};

pub(super) const DESCRIPTOR: SchedulerDescriptor = SchedulerDescriptor {
    display_name: "local",
    queue_noun: "queue",
    connection: ClusterConnection::LocalProcess,
    identity: JobIdentity::GatewayUser,
    defaults: PolicyDefaults::STANDARD,

    runs_pods: false,
    supports_multi_node_jobs: false,
    has_native_arrays: false,
    reserves_whole_nodes: false,
    untyped_gpu_matches_slices: false,
    tasks_share_node_cpus: false,
    rounds_up_cpus: true,
    imitates_other_schedulers: false,

    batch_script: None,
    array_variables: &[],
    requeue_option: None,
    export_environment_option: None,
    single_node_option: None,
    per_unit_options: &[],

    inventory_failure_advice: "check `kind` and `pools`, and that the scheduler's commands work in the \
                               polling account's login shell",
};
