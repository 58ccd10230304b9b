//! The description of a peer, which is another Tolvo gateway that lends some of its pools.
//!
//! Routing checks a job against the description of the scheduler behind each lent pool, and not against
//! this one.

use super::descriptor::{ClusterConnection, JobIdentity, PolicyDefaults, SchedulerDescriptor};

pub(super) const DESCRIPTOR: SchedulerDescriptor = SchedulerDescriptor {
    display_name: "peer",
    queue_noun: "queue",
    connection: ClusterConnection::GatewayApi,
    identity: JobIdentity::LenderProject,
    defaults: PolicyDefaults::STANDARD,

    runs_pods: false,
    supports_multi_node_jobs: true,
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

    inventory_failure_advice: "check `url` and the grant's `project`, and ask the lender for a new token \
                               if this one is refused",
};
