//! How an array opens, replaces and ends its workers.

use jiff::Timestamp;

use crate::{
    record::{Progress, Task, TaskStage},
    status::{Cause, Ending, Failure, Outcome},
    workers::{FIRST_WORKER_INDEX, TaskRole, Workers},
};

/// After this many rounds of workers that start no task, the tasks fail.
const MAX_FAILED_ROUNDS: u32 = 3;

impl Progress {
    pub(super) fn workers_mut(&mut self) -> Option<&mut Workers> {
        self.array.as_mut()?.workers.as_deref_mut()
    }

    /// Brings the workers in line with the work that is left. `ready_at` is `None` when the job is first accepted.
    pub(super) fn adjust_workers(&mut self, ready_at: Option<Timestamp>) {
        if let Some(now) = ready_at {
            self.follow_worker_attempts(now);
            self.count_failed_workers();
            self.end_surplus_workers(now);
            self.fail_tasks_if_no_worker_starts(now);
        }
        self.open_workers(ready_at);
    }

    /// Has every worker that has started end after its current task.
    pub(super) fn close_started_workers(&mut self) {
        for worker in self.workers_mut().into_iter().flat_map(|workers| workers.started.values_mut()) {
            worker.is_closing = true;
        }
    }

    pub(super) fn has_started(&self, worker: &Task) -> bool {
        let started = self.workers().zip(worker.attempts.last());
        let is_closed = worker.live_attempt().is_some_and(|attempt| !attempt.serves_tasks);
        is_closed || started.is_some_and(|(workers, attempt)| workers.started.contains_key(&attempt.name))
    }

    fn worker_positions(&self) -> Vec<usize> {
        (0..self.tasks.len()).filter(|position| self.tasks[*position].is_worker()).collect()
    }

    /// The most workers that the job may have at a time.
    fn worker_limit(&self) -> usize {
        let max_parallel = self.array.as_ref().and_then(|array| array.max_parallel).unwrap_or(u32::MAX);
        self.workers().map_or(0, |workers| workers.limit.min(max_parallel)) as usize
    }

    /// Lists the workers that have or await an allocation, or whose end is not accounted for yet.
    fn active_workers(&self) -> impl Iterator<Item = &Task> {
        let is_unproven =
            |task: &Task| self.workers().is_some_and(|workers| workers.unproven.contains_key(&task.index));
        self.tasks.iter().filter(move |task| {
            task.is_worker()
                && task.ending().is_none()
                && (task.stage != TaskStage::Collecting || is_unproven(task))
        })
    }

    /// Acts on what polls have shown about the workers.
    fn follow_worker_attempts(&mut self, now: Timestamp) {
        for position in self.worker_positions() {
            let has_started = self.has_started(&self.tasks[position]);
            self.modify_task(position, now, |task| {
                let last = task.attempts.len().saturating_sub(1);
                for (number, attempt) in task.attempts.iter_mut().enumerate() {
                    // A worker that has never reported was given no task.
                    attempt.serves_tasks &= attempt.ending().is_none() || (number == last && has_started);
                    if attempt.ending().is_none() && attempt.was_requeued() {
                        attempt
                            .request_stop(Outcome::Failed(Failure::new(Cause::Preempted, "it was requeued")));
                    }
                }
            });

            let Some(attempt) = self.tasks[position].attempts.last() else { continue };
            let is_ending = attempt.stop.is_some() || attempt.has_files_to_save || attempt.ending().is_some();
            let name = attempt.name.clone();
            if let Some(worker) = self.workers_mut().and_then(|workers| workers.started.get_mut(&name)) {
                worker.is_closing |= is_ending;
            }
        }
    }

    fn count_failed_workers(&mut self) {
        let has_work = self.tasks_to_hand_out() > 0;
        let Some(workers) = self.array.as_mut().and_then(|array| array.workers.as_deref_mut()) else {
            return;
        };
        for task in self.tasks.iter().filter(|task| task.is_worker()) {
            let Some(ending) = task.ending() else { continue };
            let Some(round) = workers.unproven.remove(&task.index) else { continue };
            if task.cancel_requested || !has_work {
                continue;
            }

            let failure = failure_without_a_task(task, ending);
            workers.failed_rounds = match failure.cause {
                Cause::Rejected | Cause::Environment | Cause::Image => MAX_FAILED_ROUNDS,
                // A busy cluster may preempt any number of workers, and none of them is at fault.
                Cause::Preempted => workers.failed_rounds,
                _ => workers.failed_rounds.max(round + 1),
            };
            workers.last_failure = Some(failure);
        }
    }

    /// Ends the workers for which there is no work, and those that a lowered limit has no room for.
    fn end_surplus_workers(&mut self, now: Timestamp) {
        let mut room = if self.has_work_for_workers() { self.worker_limit() } else { 0 };
        let mut active: Vec<(bool, u32)> =
            self.active_workers().map(|task| (!self.has_started(task), task.index)).collect();
        active.sort_unstable();

        let idle: Vec<_> = self.idle_workers().into_iter().cloned().collect();
        let is_out_of_work = room == 0;
        for (is_waiting, index) in active {
            let Some(position) = self.tasks.position(index) else { continue };
            if room > 0 {
                room -= 1;
            } else if is_waiting {
                self.modify_task(position, now, |task| task.cancel(now));
            } else if let Some(name) = self.tasks[position].attempts.last().map(|attempt| attempt.name.clone())
                // A worker whose last task fails is the one that can retry it soonest.
                && (!is_out_of_work || idle.contains(&name))
                && let Some(worker) = self.workers_mut().and_then(|workers| workers.started.get_mut(&name))
            {
                worker.is_closing = true;
            }
        }
    }

    fn fail_tasks_if_no_worker_starts(&mut self, now: Timestamp) {
        let given_up = self.workers().filter(|workers| workers.failed_rounds >= MAX_FAILED_ROUNDS);
        let Some(failure) = given_up.and_then(|workers| workers.last_failure.clone()) else { return };
        if self.active_workers().next().is_some() {
            return;
        }
        let ending = Ending::new(Outcome::Failed(failure), now);
        self.end_unopened_tasks(None, &ending);
        for task in self.tasks.select_mut(Task::awaits_a_worker) {
            task.stage = TaskStage::Ended(ending.clone());
            task.version += 1;
        }
    }

    fn open_workers(&mut self, ready_at: Option<Timestamp>) {
        let Some(array) = &self.array else { return };
        let is_unverified = array.is_unverified && !array.unopened.is_empty();
        let starting = self.active_workers().filter(|task| !self.has_started(task) && !task.cancel_requested);
        let about_to_take_tasks = (starting.count() + self.idle_workers().len()) as u64;
        let wanted = self.tasks_to_hand_out().saturating_sub(about_to_take_tasks);
        let room = self.worker_limit().saturating_sub(self.active_workers().count());

        let stage = match self.initial_stage() {
            TaskStage::Queued { waiting, .. } if array.unopened.is_empty() => {
                TaskStage::Queued { waiting, not_before: self.first_retry_due() }
            }
            stage => stage,
        };
        let Some(workers) = self.array.as_mut().and_then(|array| array.workers.as_deref_mut()) else {
            return;
        };
        if workers.failed_rounds >= MAX_FAILED_ROUNDS {
            return;
        }
        for _ in 0..wanted.min(room as u64) {
            let index = FIRST_WORKER_INDEX + workers.opened;
            workers.opened += 1;
            workers.unproven.insert(index, workers.failed_rounds);
            self.tasks.insert(Task {
                role: TaskRole::Worker,
                ready_at,
                is_unverified,
                ..Task::new(index, stage.clone())
            });
        }
    }

    /// Returns when the first queued task may start, unless one may start now.
    fn first_retry_due(&self) -> Option<Timestamp> {
        let due = |task: &Task| match task.stage {
            TaskStage::Queued { not_before, .. } => not_before,
            _ => None,
        };
        self.tasks.iter().filter(|task| task.awaits_a_worker()).map(due).min().flatten()
    }
}

/// Returns the failure that the job's tasks get if no worker does better than this one.
fn failure_without_a_task(worker: &Task, ending: &Ending) -> Failure {
    let (cause, reason) = match ending.failure() {
        Some(failure) if failure.cause == Cause::Rejected => return failure.clone(),
        // The exit code is not that of any task.
        Some(failure) if failure.cause == Cause::ExitCode => (Cause::Other, failure.message.as_str()),
        Some(failure) => (failure.cause, failure.message.as_str()),
        None => (Cause::Other, "it ended before it was given one"),
    };
    let log = worker.index;
    Failure::new(
        cause,
        format!("no worker could start a task: {reason}. The last worker's log is that of task {log}"),
    )
}
