//! Predicts what Kubernetes reserves for a job's pod.

use tolvo_formats::kubernetes;
use tolvo_model::{ByteSize, ClusterKind, Cpus, JobSpec, KubernetesOptions, pool::Pool, record::Allocation};

use super::rules::SchedulerRules;
use crate::evaluation::TargetPool;

pub(super) struct KubernetesRules;

impl SchedulerRules for KubernetesRules {
    fn adjust_allocation(&self, spec: &JobSpec, _: &Pool, _: Cpus, granted: &mut Allocation) {
        // A manifest that requests no CPUs is sent without a request, as `kubectl` would send it.
        if spec.imported_from == Some(ClusterKind::Kubernetes) && spec.resources.cpus_per_task.is_none() {
            granted.cpus = None;
        }
        if let Some(options) = &spec.native.kubernetes
            && options.pod.contains_key("initContainers")
        {
            add_init_containers(options, granted);
        }
    }

    fn takes_whole_nodes(&self, _: &JobSpec) -> bool {
        false
    }

    fn may_share_nodes(&self, _: &JobSpec, _: &Pool) -> bool {
        true
    }

    fn why_unusable(&self, _: &str, _: &TargetPool) -> Option<String> {
        None
    }

    fn option_taking_all_devices(&self, _: &JobSpec) -> Option<&'static str> {
        None
    }

    fn option_dedicating_cores(&self, _: &JobSpec) -> Option<&'static str> {
        None
    }
}

/// Raises the main container's CPUs and memory to those of the whole pod.
fn add_init_containers(options: &KubernetesOptions, granted: &mut Allocation) {
    // Both amounts are in thousandths: of a CPU, or of a byte.
    let pod_total = |resource, main_container: Option<u64>| {
        let total = kubernetes::with_init_containers(options, resource, main_container.unwrap_or(0));
        (total > 0).then_some(total)
    };

    granted.cpus = pod_total("cpu", granted.cpus.map(Cpus::millis)).map(Cpus::from_millis);

    let main_memory = granted.memory.map(|memory| memory.times(1000).bytes());
    let pod_memory = pod_total("memory", main_memory).map(|millis| ByteSize::from_bytes(millis / 1000));
    granted.memory = granted.memory.max(pod_memory);
}
