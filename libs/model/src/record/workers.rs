//! Questions about the workers of a job, and about the tasks that run in them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Attempt, AttemptPhase, Progress, Task, TaskStage};
use crate::{
    names::AttemptName,
    units::Timespan,
    workers::{TaskRole, Workers},
};

impl Task {
    pub fn is_worker(&self) -> bool {
        self.role == TaskRole::Worker
    }

    /// Whether the task may be handed out, now or after the pause before its retry.
    pub(crate) fn awaits_a_worker(&self) -> bool {
        self.role == TaskRole::RunsInWorker
            && matches!(self.stage, TaskStage::Queued { .. })
            && !self.is_unverified
    }
}

impl Attempt {
    /// Whether the attempt has been handed to a worker, which has not started it.
    pub fn waits_in_a_worker(&self) -> bool {
        self.assignment.in_worker.is_some() && matches!(self.phase, AttemptPhase::Pending(_))
    }

    /// Whether the process of a worker is over. A scheduler may start it again, but it then exits at once.
    pub fn has_lost_its_process(&self) -> bool {
        self.ending().is_some() || (self.was_requeued() && !self.has_files_to_save)
    }

    /// Returns when the attempt's allocation reaches its time limit.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.started_at?.checked_add(self.allocated_time()?.duration()).ok()
    }

    /// Returns the time limit that the scheduler reports, or else the one that it was asked for.
    pub fn allocated_time(&self) -> Option<Timespan> {
        self.allocation().time.or(self.assignment.granted.time)
    }

    pub(crate) fn was_requeued(&self) -> bool {
        self.restarts > 0 || !self.earlier_runs.is_empty()
    }
}

impl Progress {
    pub fn workers(&self) -> Option<&Workers> {
        self.array.as_ref()?.workers.as_deref()
    }

    /// Lists the tasks in the record that are the job's own, and not its workers.
    pub fn own_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| !task.is_worker())
    }

    /// Returns the attempts that `worker` has been handed and that are not closed, by their sequence numbers.
    pub fn open_attempts_in(&self, worker: &AttemptName) -> BTreeMap<u32, (&Task, &Attempt)> {
        let open = self.attempts().filter(|(_, attempt)| !attempt.is_closed());
        open.filter_map(|(task, attempt)| {
            let place = attempt.assignment.in_worker.as_ref().filter(|place| place.worker == *worker)?;
            Some((place.sequence, (task, attempt)))
        })
        .collect()
    }

    /// Counts the tasks that no worker has been handed.
    pub fn tasks_to_hand_out(&self) -> u64 {
        let unopened = self.array.as_ref().map_or(0, |array| array.unopened.count());
        unopened + self.tasks.iter().filter(|task| task.awaits_a_worker()).count() as u64
    }

    /// Whether the job has a task that no worker has started.
    pub(crate) fn has_work_for_workers(&self) -> bool {
        self.tasks_to_hand_out() > 0 || self.attempts().any(|(_, attempt)| attempt.waits_in_a_worker())
    }

    /// Lists the workers that could start a task at once.
    pub fn idle_workers(&self) -> BTreeSet<&AttemptName> {
        let started = self.workers().into_iter().flat_map(|workers| &workers.started);
        let mut idle: BTreeSet<_> =
            started.filter(|(_, worker)| !worker.is_closing).map(|(name, _)| name).collect();
        for place in self.tasks.iter().filter_map(|task| task.live_attempt()?.assignment.in_worker.as_ref()) {
            idle.remove(&place.worker);
        }
        idle
    }
}
