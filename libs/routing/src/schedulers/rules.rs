//! The questions that routing asks about a scheduler, and that only code can answer.

use tolvo_model::{ByteSize, Cpus, JobSpec, pool::Pool, record::Allocation};

use crate::evaluation::TargetPool;

/// How one scheduler treats a request. No method has a default, so that a new scheduler answers them all.
pub(crate) trait SchedulerRules {
    /// Changes `granted` to what the scheduler would really allocate, given the pool's discovered layout.
    fn adjust_allocation(&self, spec: &JobSpec, pool: &Pool, cpus_per_task: Cpus, granted: &mut Allocation);

    /// Whether the job's own options give it whole nodes.
    fn takes_whole_nodes(&self, spec: &JobSpec) -> bool;

    /// Whether the scheduler may put several of the nodes that the job asks for on one real node.
    fn may_share_nodes(&self, spec: &JobSpec, pool: &Pool) -> bool;

    /// Says why `setting` cannot be used in the pool even if its cluster allows it.
    fn why_unusable(&self, setting: &str, target: &TargetPool) -> Option<String>;

    /// Returns the job's native option that gives it every device of its node, if it has one.
    fn option_taking_all_devices(&self, spec: &JobSpec) -> Option<&'static str>;

    /// Returns the job's native option that keeps its tasks from sharing a core, if it has one.
    fn option_dedicating_cores(&self, spec: &JobSpec) -> Option<&'static str>;
}

/// The rules of a cluster that allocates exactly what is requested and has no native options.
pub(super) struct NoSpecialRules;

impl SchedulerRules for NoSpecialRules {
    fn adjust_allocation(&self, _: &JobSpec, _: &Pool, _: Cpus, _: &mut Allocation) {}

    fn takes_whole_nodes(&self, _: &JobSpec) -> bool {
        false
    }

    fn may_share_nodes(&self, _: &JobSpec, _: &Pool) -> bool {
        false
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

/// Grants a job that has its nodes to itself all the pool's devices on them, whether or not it asks for any.
pub(super) fn grant_all_devices(pool: &Pool, granted: &mut Allocation) {
    let Some(on_node) = &pool.accelerator else { return };
    let accelerator = granted.accelerator.get_or_insert_with(|| on_node.clone());
    accelerator.count = accelerator.count.max(on_node.count);
}

/// Rounds memory up to whole mebibytes, which is the unit that batch schedulers are given.
pub(super) fn round_up_to_mib(memory: ByteSize) -> ByteSize {
    ByteSize::from_mib(memory.whole_mib())
}
