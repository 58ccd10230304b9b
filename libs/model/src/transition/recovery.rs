//! What happens to a record that may be behind reality, because it was restored from a backup or because its cluster
//! cannot be reached.

use std::mem;

use jiff::Timestamp;

use super::{attempt::pending_in_scheduler, change::Resolution};
use crate::{
    observation::{NativePhase, Observation},
    record::{AttemptPhase, Progress, Task, TaskStage},
    status::{Cause, Ending, Failure, Outcome},
};

fn lost(message: &str, now: Timestamp) -> Ending {
    Ending::new(Outcome::Failed(Failure::new(Cause::Lost, message)), now)
}

impl Progress {
    /// Returns whether some task is held after a restore, until an operator releases it or fails it.
    pub fn awaits_an_operator(&self) -> bool {
        self.tasks.iter().any(Task::awaits_an_operator)
            || self.array.as_ref().is_some_and(|array| array.is_unverified && !array.unopened.is_empty())
    }

    /// Marks every unfinished task as unverified.
    pub(super) fn mark_restored(&mut self, now: Timestamp) -> bool {
        if let Some(array) = &mut self.array {
            array.is_unverified = true;
        }
        // A worker may have run tasks since the backup, so its sequence numbers cannot be used any further.
        self.close_started_workers();
        for position in 0..self.tasks.len() {
            let task = &self.tasks[position];
            if !task.is_worker() {
                self.modify_task(position, now, Task::mark_restored);
            } else if !self.has_started(task) {
                self.modify_task(position, now, |worker| worker.cancel(now));
            }
        }
        !self.state().is_final()
    }

    pub(super) fn resolve(&mut self, resolution: Resolution, now: Timestamp) -> bool {
        match resolution {
            Resolution::Release => self.end_restore_hold(None),
            Resolution::Fail => self.end_restore_hold(Some(&lost(
                "an operator failed it after a restore, since it may have run",
                now,
            ))),
            Resolution::Abandon => {
                let mut has_changed = false;
                for position in 0..self.tasks.len() {
                    has_changed |= self.modify_task(position, now, |task| task.abandon(now));
                }
                has_changed
            }
        }
    }

    /// Ends the held tasks with `ending`, or with `None` lets them run.
    fn end_restore_hold(&mut self, ending: Option<&Ending>) -> bool {
        if !self.awaits_an_operator() {
            return false;
        }
        let unopened_were_held = self.array.as_mut().is_some_and(|array| mem::take(&mut array.is_unverified));
        if unopened_were_held && let Some(ending) = ending {
            self.end_unopened_tasks(None, ending);
        }

        for task in self.tasks.select_mut(Task::awaits_an_operator) {
            task.is_unverified = false;
            task.version += 1;
            if let Some(ending) = ending {
                task.stage = TaskStage::Ended(ending.clone());
            }
        }
        true
    }
}

impl Task {
    /// Marks the task as unverified. Until a poll finds its live attempt, that attempt is neither resubmitted nor
    /// moved.
    fn mark_restored(&mut self) {
        match (&self.stage, self.attempts.last_mut()) {
            (TaskStage::Ended(_), _) => return,
            (TaskStage::Assigned(_), _) => self.stage = TaskStage::QUEUED,
            (TaskStage::Attempted, Some(attempt)) => {
                if attempt.is_unconfirmed() {
                    attempt.phase = pending_in_scheduler();
                }
                attempt.withdrawal = None;
                attempt.absent_since = None;
                attempt.stuck_since = None;
            }
            _ => {}
        }
        self.is_unverified = true;
    }

    /// Gives up the attempts whose copying fails, and ends the task if its live attempt cannot be polled.
    fn abandon(&mut self, now: Timestamp) {
        for attempt in self.attempts.iter_mut().filter(|attempt| attempt.copy_error.is_some()) {
            attempt.is_abandoned = true;
        }
        if self.stage == TaskStage::Attempted
            && let Some(attempt) = self.attempts.last_mut().filter(|attempt| attempt.stale.is_some())
        {
            let ending = lost("an operator gave it up, since there was no news of it", now);
            attempt.phase = AttemptPhase::Ended(ending.clone());
            attempt.withdrawal = None;
            attempt.stale = None;
            attempt.is_abandoned = true;
            self.stage = TaskStage::Ended(ending);
        }
    }

    /// Marks the task as verified if a poll has found its attempt. An attempt that ended without starting proves
    /// nothing, because it may have been withdrawn so that the task could run elsewhere.
    pub(super) fn verify_if_found(&mut self, observation: &Observation) {
        let Observation::Seen(status) = observation else { return };
        let ended_without_starting = status.started_at.is_none()
            && matches!(status.phase, NativePhase::Ended(_) | NativePhase::Refused(_));
        if !ended_without_starting {
            self.is_unverified = false;
        }
    }
}
