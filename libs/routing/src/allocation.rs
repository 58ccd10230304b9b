//! Works out what a job would be allocated in a pool, with defaults for all that its spec leaves out.
//!
//! A job with accelerators gets by default the same fraction of a node's CPUs, memory and other resources
//! as it takes of the node's devices. A file that runs under the scheduler that it was written for keeps
//! that scheduler's defaults instead. No default exceeds what the site's limits allow.

use std::collections::BTreeMap;

use tolvo_model::{
    Accelerator, ByteSize, ClusterKind, Cpus, JobSpec, Quantity, access::JobLimits, pool::Pool,
    record::Allocation,
};

use crate::schedulers;

const DEFAULT_MEMORY: ByteSize = ByteSize::from_gib(2);
/// The default memory for each accelerator, where the size of a node is not known.
const DEFAULT_MEMORY_PER_DEVICE: ByteSize = ByteSize::from_gib(4);

/// The fraction of a node that goes with a job's accelerators.
#[derive(Clone, Copy)]
struct NodeShare {
    numerator: u128,
    denominator: u128,
}

impl NodeShare {
    /// Returns `None` unless the job requests accelerators and the pool has some.
    fn new(spec: &JobSpec, pool: &Pool) -> Option<Self> {
        let requested = spec.resources.accelerator.as_ref()?.count();
        let per_node = pool.accelerator.as_ref()?.count;
        Some(Self {
            numerator: u128::from(requested.min(per_node)) * u128::from(pool.accelerated_permille),
            denominator: u128::from(per_node.max(1)) * 1000,
        })
    }

    /// Returns this fraction of `amount`, rounded down to a multiple of `step`.
    fn of(self, amount: u64, step: u64) -> u64 {
        let share = u64::try_from(u128::from(amount) * self.numerator / self.denominator).unwrap_or(amount);
        share - share % step.max(1)
    }
}

/// Returns the CPUs to request for each task, and everything that the job would be allocated in `pool`.
pub(crate) fn allocate(
    spec: &JobSpec,
    pool: &Pool,
    scheduler: ClusterKind,
    limits: &JobLimits,
) -> (Cpus, Allocation) {
    let resources = &spec.resources;
    let keeps_scheduler_defaults = spec.imported_from == Some(scheduler);
    let share = if keeps_scheduler_defaults { None } else { NodeShare::new(spec, pool) };

    let accelerator = match (&resources.accelerator, &pool.accelerator) {
        (Some(request), Some(offered)) => {
            Some(Accelerator { device: offered.device.clone(), count: request.count() })
        }
        _ => None,
    };
    let cpus_per_task = match resources.cpus_per_task {
        // Tasks that share the CPUs of their node need no whole CPUs each. Only their total is rounded.
        Some(requested) if keeps_scheduler_defaults && scheduler.descriptor().tasks_share_node_cpus => {
            requested
        }
        Some(requested) => Cpus::from_millis(requested.millis().next_multiple_of(task_step_millis(pool))),
        None => default_cpus_per_task(spec, pool, share, limits),
    };
    let memory = match resources.memory {
        None if gets_all_memory(spec, pool, scheduler) => pool.memory_per_node.map(round_down_to_mib),
        None if !keeps_scheduler_defaults => Some(default_memory(pool, share, accelerator.as_ref())),
        requested => requested,
    };
    let max_time = [pool.max_time, limits.time].into_iter().flatten().min();
    let default_time = [pool.default_time, max_time].into_iter().flatten().min();

    let mut granted = Allocation {
        nodes: resources.nodes(),
        cpus: Some(cpus_per_node(spec, pool, cpus_per_task)),
        memory,
        accelerator,
        extra: extra_resources(spec, pool, share),
        time: spec.allocation_time(default_time, max_time),
    };
    schedulers::rules_for(scheduler).adjust_allocation(spec, pool, cpus_per_task, &mut granted);
    fit_memory_to_site(spec, pool, limits, &mut granted);
    (cpus_per_task, granted)
}

/// Whether the job's default is all the memory of a node, because no other job can use the node.
pub(crate) fn gets_all_memory(spec: &JobSpec, pool: &Pool, scheduler: ClusterKind) -> bool {
    let has_whole_nodes = pool.is_exclusive || schedulers::rules_for(scheduler).takes_whole_nodes(spec);
    let leaves_memory_to_tolvo = spec.resources.memory.is_none() && spec.imported_from != Some(scheduler);
    has_whole_nodes && leaves_memory_to_tolvo && pool.memory_per_node.is_some()
}

fn round_down_to_mib(memory: ByteSize) -> ByteSize {
    ByteSize::from_mib(memory.bytes() / ByteSize::from_mib(1).bytes())
}

fn fit_memory_to_site(spec: &JobSpec, pool: &Pool, limits: &JobLimits, granted: &mut Allocation) {
    // Without tracking, a request still selects the nodes that are large enough, if their size is known.
    let is_requested = spec.resources.memory.is_some();
    if pool.has_untracked_memory && !(is_requested && pool.memory_per_node.is_some()) {
        granted.memory = None;
    }
    let Some(memory) = granted.memory else { return };

    if !is_requested {
        granted.memory = Some(limits.memory_for(granted).map_or(memory, |limit| limit.min(memory)));
    } else if let Some(per_cpu) = limits.memory_per_cpu {
        // The scheduler adds CPUs until the job is within the limit for each.
        let cpus = memory.bytes().div_ceil(per_cpu.bytes().max(1));
        let step = node_step_millis(pool);
        let millis = cpus.saturating_mul(1000).div_ceil(step).saturating_mul(step);
        granted.cpus = granted.cpus.max(Some(Cpus::from_millis(millis)));
    }
}

/// Returns the step, in thousandths of a CPU, in which the scheduler allocates the CPUs of a node.
fn node_step_millis(pool: &Pool) -> u64 {
    pool.cpu_step.millis().max(1)
}

/// Returns the step, in thousandths of a CPU, in which one task can request CPUs.
fn task_step_millis(pool: &Pool) -> u64 {
    node_step_millis(pool).min(Cpus::ONE.millis())
}

/// Returns how many hardware threads each of the job's requested CPUs stands for.
fn threads_per_cpu(spec: &JobSpec, pool: &Pool) -> u32 {
    if spec.resources.whole_cores { pool.threads_per_core.max(1) } else { 1 }
}

/// Divides the job's share of a node among its tasks. A job without a share divides one CPU.
fn default_cpus_per_task(spec: &JobSpec, pool: &Pool, share: Option<NodeShare>, limits: &JobLimits) -> Cpus {
    let node_millis = match (share, pool.cpus_per_node) {
        (Some(share), Some(node_cpus)) => share.of(node_cpus.millis(), node_step_millis(pool)),
        (None, Some(node_cpus)) => node_cpus.min(Cpus::ONE).millis(),
        (_, None) => Cpus::ONE.millis(),
    };
    let max_millis = limits.cpus_on_each(spec.resources.nodes()).map_or(u64::MAX, Cpus::millis);
    let node_millis = node_millis.min(max_millis - max_millis % node_step_millis(pool));

    let tasks = u64::from(spec.resources.tasks_per_node().max(1));
    let task_millis = node_millis / (tasks * u64::from(threads_per_cpu(spec, pool)));

    let step = task_step_millis(pool);
    Cpus::from_millis((task_millis - task_millis % step).max(step))
}

/// Returns the CPUs of all the job's tasks on one node, rounded up to the scheduler's step.
fn cpus_per_node(spec: &JobSpec, pool: &Pool, cpus_per_task: Cpus) -> Cpus {
    let tasks = spec.resources.tasks_per_node().max(1);
    let millis = cpus_per_task.times(tasks).times(threads_per_cpu(spec, pool)).millis();
    Cpus::from_millis(millis.checked_next_multiple_of(node_step_millis(pool)).unwrap_or(millis))
}

fn default_memory(pool: &Pool, share: Option<NodeShare>, accelerator: Option<&Accelerator>) -> ByteSize {
    let mebibyte = ByteSize::from_mib(1).bytes();
    match (pool.memory_per_node, share, accelerator) {
        (Some(node_memory), Some(share), _) => {
            ByteSize::from_bytes(share.of(node_memory.bytes(), mebibyte).max(mebibyte))
        }
        (Some(node_memory), None, _) => node_memory.min(DEFAULT_MEMORY),
        (None, _, Some(accelerator)) => DEFAULT_MEMORY_PER_DEVICE.times(accelerator.count.into()),
        (None, _, None) => DEFAULT_MEMORY,
    }
}

/// Returns the job's share of each of the pool's other resources, unless its pod names its own amount.
fn extra_resources(spec: &JobSpec, pool: &Pool, share: Option<NodeShare>) -> BTreeMap<String, Quantity> {
    let mut extra = BTreeMap::new();
    for (name, per_node) in &pool.extra_per_node {
        // Huge pages can be requested only in whole pages.
        let page_size = name.strip_prefix("hugepages-").and_then(|size| size.parse::<ByteSize>().ok());
        let step = page_size.map_or(1, ByteSize::bytes);
        let amount = share.map_or(0, |share| share.of(per_node.amount(), step));
        extra.insert(name.clone(), per_node.with_amount(amount));
    }

    if let Some(options) = &spec.native.kubernetes
        && pool.runs_pods()
    {
        extra.extend(options.extra.clone());
    }
    extra.retain(|_, quantity| quantity.amount() > 0);
    extra
}
