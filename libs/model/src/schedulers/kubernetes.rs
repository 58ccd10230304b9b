//! The description of Kubernetes, with or without Kueue.

use super::descriptor::{ArrayVariable, ClusterConnection, JobIdentity, PolicyDefaults, SchedulerDescriptor};

pub(super) const DESCRIPTOR: SchedulerDescriptor = SchedulerDescriptor {
    display_name: "Kubernetes",
    queue_noun: "queue",
    connection: ClusterConnection::KubernetesApi,
    identity: JobIdentity::Namespace,
    defaults: PolicyDefaults::STANDARD,

    runs_pods: true,
    supports_multi_node_jobs: true,
    has_native_arrays: false,
    reserves_whole_nodes: false,
    untyped_gpu_matches_slices: false,
    tasks_share_node_cpus: false,
    rounds_up_cpus: false,
    imitates_other_schedulers: false,

    batch_script: None,
    array_variables: &[("JOB_COMPLETION_INDEX", ArrayVariable::TaskIndex)],
    requeue_option: None,
    export_environment_option: None,
    single_node_option: None,
    per_unit_options: &[],

    inventory_failure_advice: "check `kubeconfig` and `pools`",
};
