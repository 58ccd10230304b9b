//! The transition function. [`Progress::apply`] is the only way in which a record changes.
//!
//! The function is pure: it gets a record, a [`Change`] and the time, and returns the next record. The submodules hold
//! its rules by subject.

mod arrays;
mod attempt;
mod change;
mod dependencies;
mod kept_files;
mod recovery;
mod resends;
mod retry;
mod task;
#[cfg(test)]
mod tests;
mod withdrawal;
mod worker_tasks;
mod workers;

use std::slice;

use jiff::Timestamp;

pub use self::change::{Change, Decision, Fact, Resolution};
use self::retry::RetryPolicy;
use crate::{
    names::AttemptName,
    record::{Progress, StoredAs, Task, Tasks},
    spec::{Indices, JobSpec, Notify},
    status::{Ending, Outcome},
};

impl Progress {
    /// Returns the first record of a job with this spec. Its size does not depend on the number of tasks.
    pub fn of(spec: &JobSpec) -> Self {
        let array = spec.indices().map(|indices| Box::new(arrays::new_array(spec, indices)));
        let awaits =
            spec.after.iter().filter_map(|dependency| Some((dependency.job.parse().ok()?, dependency.when)));
        let mut progress = Self {
            revision: 1,
            stored: StoredAs::default(),
            cancel_requested: false,
            tasks: Tasks::default(),
            array,
            awaits: awaits.collect(),
            retry: spec.effective_retry(),
            retry_needs_progress: spec.retry.is_none() && !spec.checkpoint.is_empty(),
            unsent_mail: spec.notify.as_ref().map(Notify::occasions).unwrap_or_default(),
            updates: Vec::new(),
            kept_files: Vec::new(),
        };

        match progress.array {
            Some(_) => progress.open_tasks(None),
            None => progress.tasks = Tasks::from_iter([Task::new(0, progress.initial_stage())]),
        }
        progress
    }

    /// Returns the first record of a job with one task, and with no dependencies, retries or mail.
    pub fn accepted() -> Self {
        Self::of(&JobSpec::default())
    }

    /// Returns the record after `change`, or `None` if the change is out of date or has no effect.
    pub fn apply(&self, change: &Change, now: Timestamp) -> Option<Self> {
        self.apply_all(slice::from_ref(change), now).map(|(next, _)| next)
    }

    /// Applies `changes` as one revision. Returns the next record and, for each change, whether it took effect. Returns
    /// `None` if no change did.
    pub fn apply_all(&self, changes: &[Change], now: Timestamp) -> Option<(Self, Vec<bool>)> {
        let mut next = Self { revision: self.revision + 1, ..self.clone() };
        let took_effect: Vec<bool> = changes.iter().map(|change| next.apply_in_place(change, now)).collect();

        next.mark_late_updates(self);
        next.add_collected_files(self, now);
        next.record_unstored_files(self);
        next.record_native_array_id();
        next.open_tasks(Some(now));
        took_effect.contains(&true).then_some((next, took_effect))
    }

    /// Returns whether the change took effect, as does each of the methods that handle one kind of change.
    fn apply_in_place(&mut self, change: &Change, now: Timestamp) -> bool {
        match change {
            Change::Cancel => self.cancel_job(now),
            Change::CancelTasks(indices) => self.cancel_tasks(Some(indices), now),
            Change::Recall => self.array.is_none() && self.modify_task(0, now, |task| task.recall(now)),
            Change::DependencyState { job, state } => self.apply_dependency_state(job, *state, now),
            Change::Update(update) => self.apply_update(update),
            Change::Restored => self.mark_restored(now),
            Change::Resolve(resolution) => self.resolve(*resolution, now),
            Change::MailHandled(occasion) => self.unsent_mail.remove(occasion),
            Change::Files(change) => self.change_files(change, now),
            Change::Decided { task, version, decision } => {
                self.apply_decision(*task, *version, decision, now)
            }
            Change::Worker { worker, change } => self.apply_worker_change(worker, change, now),
            Change::Learned { attempt, fact } => self.apply_fact(attempt, fact, now),
        }
    }

    fn apply_decision(&mut self, index: u32, version: u64, decision: &Decision, now: Timestamp) -> bool {
        let Some(position) =
            self.tasks.position(index).filter(|position| self.tasks[*position].version == version)
        else {
            return false;
        };
        let took_effect = self.modify_task(position, now, |task| task.apply_decision(decision, now));

        // All tasks of an array ask for the same, so a rejection also applies to those that are not open yet.
        if took_effect
            && self.workers().is_none()
            && let Decision::Reject(message) = decision
        {
            self.end_unopened_tasks(None, &Ending::new(Outcome::rejected(message), now));
        }
        took_effect
    }

    fn apply_fact(&mut self, name: &AttemptName, fact: &Fact, now: Timestamp) -> bool {
        let has_attempt = |task: &Task| task.attempts.iter().any(|attempt| attempt.name == *name);
        let Some(position) = self.tasks.iter().position(has_attempt) else { return false };
        self.modify_task(position, now, |task| {
            for attempt in task.attempts.iter_mut().filter(|attempt| attempt.name == *name) {
                attempt.apply_fact(fact, now);
            }
        })
    }

    fn cancel_job(&mut self, now: Timestamp) -> bool {
        let is_new_request = !self.cancel_requested && !self.state().is_final();
        self.cancel_requested |= is_new_request;
        self.cancel_tasks(None, now) || is_new_request
    }

    /// Cancels the tasks with these indices, or with `None` all tasks.
    fn cancel_tasks(&mut self, indices: Option<&Indices>, now: Timestamp) -> bool {
        let mut has_changed = self.end_unopened_tasks(indices, &Ending::new(Outcome::Cancelled, now));
        for position in 0..self.tasks.len() {
            if indices.is_none_or(|indices| indices.contains(self.tasks[position].index)) {
                has_changed |= self.modify_task(position, now, |task| task.cancel(now));
            }
        }
        has_changed
    }

    /// Runs `modify` on a task, and advances the task if its attempt has ended. If the task has changed, its version is
    /// increased and `true` is returned.
    fn modify_task(&mut self, position: usize, now: Timestamp, modify: impl FnOnce(&mut Task)) -> bool {
        let mut task = self.tasks[position].clone();
        modify(&mut task);
        let needs_progress = self.retry_needs_progress;
        task.advance_after_attempt(
            self.retry.as_ref().map(|retry| RetryPolicy { retry, needs_progress }),
            now,
        );

        // An unchanged task stays shared with the earlier revision, so that the store does not write it.
        if task == self.tasks[position] {
            return false;
        }
        task.version += 1;
        self.tasks.replace(position, task);
        true
    }
}
