//! What `array.workers` means for a job's time limits, and which jobs can have workers.

use super::{job::JobSpec, program::Program, shell_variables::is_special_to_bash};
use crate::{
    FieldError,
    units::Timespan,
    workers::{FIRST_WORKER_INDEX, MAX_WORKERS},
};

/// Unless its job says otherwise, a worker asks for time for this many tasks that each reach their limit.
const DEFAULT_TASKS_PER_WORKER: u64 = 4;
const MIN_DEFAULT_WORKER_SECONDS: u64 = 3600;

impl JobSpec {
    pub fn workers(&self) -> Option<u32> {
        self.array.as_ref()?.workers
    }

    pub fn has_workers(&self) -> bool {
        self.workers().is_some()
    }

    /// Returns the time limit that the job names for each of its allocations, or the least that a worker needs.
    pub fn requested_time(&self) -> Option<Timespan> {
        self.array.as_ref().and_then(|array| array.worker_time).or(self.resources.time)
    }

    /// Returns the time limit of one allocation, in a pool that gives other jobs `default` and allows at most `max`.
    pub fn allocation_time(&self, default: Option<Timespan>, max: Option<Timespan>) -> Option<Timespan> {
        if self.array.as_ref().is_none_or(|array| array.workers.is_none() || array.worker_time.is_some()) {
            return self.requested_time().or(default);
        }
        let seconds = match self.resources.time {
            Some(limit) => {
                limit.whole_secs().saturating_mul(DEFAULT_TASKS_PER_WORKER).max(MIN_DEFAULT_WORKER_SECONDS)
            }
            None => default?.whole_secs().saturating_mul(2),
        };
        [Some(Timespan::from_secs(seconds)), max].into_iter().flatten().min().max(self.resources.time)
    }

    /// Returns the time limit of one task in a worker that has `allocation_time`.
    pub fn task_time(&self, allocation_time: Option<Timespan>) -> Option<Timespan> {
        self.resources.time.or(allocation_time.map(|time| Timespan::from_secs(time.whole_secs().div_ceil(2))))
    }

    /// Turns the spec into that of its workers, which get each task's command and variables with the task.
    pub fn reduce_to_worker(&mut self) {
        self.substitute = false;
        self.outputs_to = None;
        self.matrix.clear();
        for words in [&mut self.command, &mut self.args, &mut self.outputs] {
            words.clear();
        }
    }

    /// Says why workers cannot run the job's tasks, as the rest of a sentence that begins with "cannot run".
    pub fn obstacle_to_workers(&self) -> Option<&'static str> {
        let mut variables = self.env.keys().chain(self.matrix.keys()).chain(self.secrets.keys());
        let obstacles = [
            (self.imported_from.is_some(), "a scheduler's own job file, which expects a job for each task"),
            (matches!(self.program(), Program::Entrypoint { .. }), "an image's entrypoint; give the command"),
            (self.resources.nodes() > 1, "tasks on several nodes"),
            (!self.checkpoint.is_empty() || self.resume.is_some(), "tasks with a checkpoint"),
            (!self.ports.is_empty(), "tasks with ports"),
            (
                variables.any(|name| is_special_to_bash(name) || name == "IFS"),
                "tasks with a variable that a shell would change, such as UID, RANDOM or IFS",
            ),
            (
                self.indices().and_then(|indices| indices.last()) >= Some(FIRST_WORKER_INDEX),
                "tasks with indices of a billion or more",
            ),
        ];
        obstacles.into_iter().find_map(|(applies, obstacle)| applies.then_some(obstacle))
    }

    /// Refuses workers that could not run the job's tasks.
    pub fn check_workers(&self) -> Result<(), FieldError> {
        let worker_time = self.array.as_ref().and_then(|array| array.worker_time);
        let (field, problem) = match (self.workers(), self.obstacle_to_workers()) {
            (None, _) if worker_time.is_some() => {
                ("array.worker_time", "needs the `array.workers` field".to_owned())
            }
            (None, _) => return Ok(()),
            (Some(count), _) if !(1..=MAX_WORKERS).contains(&count) => {
                ("array.workers", format!("must be from 1 to {MAX_WORKERS}"))
            }
            (_, Some(obstacle)) => ("array.workers", format!("workers cannot run {obstacle}")),
            _ if worker_time.is_some() && worker_time < self.resources.time => {
                ("array.worker_time", "is shorter than the time limit of one task".to_owned())
            }
            _ => return Ok(()),
        };
        Err(FieldError::new(field, problem))
    }
}
