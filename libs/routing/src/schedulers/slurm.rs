//! Predicts what Slurm allocates for a request.

use tolvo_formats::slurm;
use tolvo_model::{
    ByteSize, ClusterKind, Cpus, JobSpec, OptionValue, Timespan, pool::Pool, record::Allocation,
};

use super::rules::{SchedulerRules, grant_all_devices, round_up_to_mib};
use crate::evaluation::TargetPool;

const EXCLUSIVE: &str = "exclusive";
const TASKS_PER_CORE: &str = "ntasks-per-core";

pub(super) struct SlurmRules;

impl SchedulerRules for SlurmRules {
    fn adjust_allocation(&self, spec: &JobSpec, pool: &Pool, cpus_per_task: Cpus, granted: &mut Allocation) {
        let requested_devices = granted.accelerator.as_ref().map(|accelerator| u64::from(accelerator.count));
        let request = Request { spec, pool, cpus_per_task, devices: requested_devices };

        let mut threads = request.allocated_threads();
        if takes_whole_node(spec) || pool.is_exclusive {
            threads = threads.max(pool.cpus_per_node.map_or(0, Cpus::rounded_up));
            grant_all_devices(pool, granted);
        }

        granted.cpus = Some(Cpus::from_millis(threads.saturating_mul(1000)));
        granted.memory = request.allocated_memory(threads, granted.memory);
        // Slurm keeps time limits in whole minutes.
        granted.time = granted.time.map(|time| Timespan::from_secs(time.whole_secs().next_multiple_of(60)));
    }

    fn takes_whole_nodes(&self, spec: &JobSpec) -> bool {
        takes_whole_node(spec)
    }

    fn may_share_nodes(&self, _: &JobSpec, _: &Pool) -> bool {
        false
    }

    fn why_unusable(&self, _: &str, _: &TargetPool) -> Option<String> {
        None
    }

    fn option_taking_all_devices(&self, spec: &JobSpec) -> Option<&'static str> {
        takes_whole_node(spec).then_some(EXCLUSIVE)
    }

    fn option_dedicating_cores(&self, spec: &JobSpec) -> Option<&'static str> {
        option(spec, TASKS_PER_CORE).map(|_| TASKS_PER_CORE)
    }
}

fn option(spec: &JobSpec, name: &str) -> Option<String> {
    spec.native.option(ClusterKind::Slurm, name).map(OptionValue::to_string)
}

/// Whether the job is exclusive. `--exclusive=user` and `--exclusive=mcs` only limit who shares the node.
fn takes_whole_node(spec: &JobSpec) -> bool {
    option(spec, EXCLUSIVE).is_some_and(|scope| scope != "user" && scope != "mcs")
}

/// What a job requests on each node of a pool.
struct Request<'a> {
    spec: &'a JobSpec,
    pool: &'a Pool,
    cpus_per_task: Cpus,
    devices: Option<u64>,
}

impl Request<'_> {
    fn tasks(&self) -> u64 {
        self.spec.resources.tasks_per_node().into()
    }

    fn threads_per_core(&self) -> u64 {
        self.pool.threads_per_core.max(1).into()
    }

    /// Returns how many hardware threads each requested CPU stands for.
    fn threads_per_cpu(&self) -> u64 {
        if self.spec.resources.whole_cores { self.threads_per_core() } else { 1 }
    }

    /// Returns the CPUs that Slurm allocates on a shared node. It counts threads but allocates whole cores.
    fn allocated_threads(&self) -> u64 {
        let resources = &self.spec.resources;
        let defaults = &self.pool.scheduler_defaults;

        let one_task_per_core =
            option(self.spec, TASKS_PER_CORE).map_or(defaults.one_task_per_core, |tasks| tasks == "1");
        let mut per_task = self.cpus_per_task.rounded_up();
        if one_task_per_core && !resources.whole_cores {
            per_task = per_task.next_multiple_of(self.threads_per_core());
        }
        let for_tasks = per_task.saturating_mul(self.tasks());

        let uses_slurm_default =
            self.spec.imported_from == Some(ClusterKind::Slurm) && resources.cpus_per_task.is_none();
        let for_devices = match (self.devices, defaults.cpus_per_device) {
            (Some(devices), Some(cpus_per_device)) if uses_slurm_default => {
                devices * u64::from(cpus_per_device)
            }
            _ => 0,
        };
        let minimum =
            option(self.spec, "mincpus").and_then(|cpus| cpus.parse::<u32>().ok()).map_or(0, u64::from);

        let threads = for_tasks.max(for_devices).max(minimum).saturating_mul(self.threads_per_cpu());
        let step = self.pool.cpu_step.rounded_up().max(1);
        threads.div_ceil(step).saturating_mul(step)
    }

    /// Returns the memory that goes with `threads`. `memory` is the job's own request or Tolvo's default.
    fn allocated_memory(&self, threads: u64, memory: Option<ByteSize>) -> Option<ByteSize> {
        // Memory per CPU grows when CPUs are rounded up, but not with the threads that a job leaves idle.
        let usable_cpus = threads / self.threads_per_cpu();

        // `mem` is kept as a native option only for `--mem=0`, which means all of the node's memory.
        if self.spec.resources.memory.is_none() && option(self.spec, "mem").is_some() {
            return self.pool.memory_per_node;
        }
        match self.memory_per_cpu() {
            Some(per_cpu) if per_cpu.bytes() == 0 => self.pool.memory_per_node,
            Some(per_cpu) => Some(per_cpu.times(usable_cpus)),
            None => memory.or_else(|| self.default_memory(usable_cpus)).map(round_up_to_mib),
        }
    }

    /// Returns the value of `--mem-per-cpu`, if the job requests its memory that way.
    fn memory_per_cpu(&self) -> Option<ByteSize> {
        let Some(total) = self.spec.resources.memory else { return slurm::memory_per_cpu(self.spec) };

        let requested_cpus = self.cpus_per_task.rounded_up().saturating_mul(self.tasks()).max(1);
        option(self.spec, "mem-per-cpu")
            .map(|_| ByteSize::from_mib(total.whole_mib().div_ceil(requested_cpus)))
    }

    /// Returns the memory that the partition gives a job that requests none.
    fn default_memory(&self, usable_cpus: u64) -> Option<ByteSize> {
        let defaults = &self.pool.scheduler_defaults;
        let for_devices = self.devices.zip(defaults.memory_per_device).map(|(count, each)| each.times(count));
        let for_cpus = defaults.memory_per_cpu.map(|each| each.times(usable_cpus));
        for_devices.or(for_cpus).or(defaults.memory_per_node).or(self.pool.memory_per_node)
    }
}
