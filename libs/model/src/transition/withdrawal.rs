//! How a task that has not started is taken back from a cluster: for a move, for an update, or for a peer's recall.

use jiff::Timestamp;

use crate::{
    observation::WithdrawOutcome,
    record::{Assignment, Attempt, Progress, Task, TaskStage, Update, Withdrawal},
    status::{Ending, Outcome, State},
    workers::TaskRole,
};

impl Progress {
    /// Returns whether an update of the spec could still affect some task.
    pub fn is_open_to_updates(&self) -> bool {
        let has_unopened = self.array.as_ref().is_some_and(|array| !array.unopened.is_empty());
        let has_unstarted = has_unopened || (self.workers().is_some() && self.has_work_for_workers());
        !self.cancel_requested && (has_unstarted || self.tasks.iter().any(Task::may_be_placed_again))
    }

    pub(super) fn apply_update(&mut self, update: &Update) -> bool {
        if !self.is_open_to_updates() || !self.has_room_for(update) {
            return false;
        }
        for task in self.tasks.select_mut(|_| true) {
            // This invalidates every decision that was made for the old spec.
            task.version += 1;
            if update.changes_placement() {
                task.refusals.clear();
                task.requeue_for_update(self.updates.len());
            }
        }
        if update.changes_placement() {
            self.close_started_workers();
        }
        if let Some((array, overrides)) = self.array.as_mut().zip(update.overrides.array.as_ref()) {
            array.max_parallel = overrides.max_parallel.or(array.max_parallel);
        }
        self.updates.push(update.clone());
        true
    }

    /// Marks the updates whose withdrawal has failed since `before`. The attempt runs as it was submitted, so those
    /// updates must not be shown as applied. In an array they are not marked, because they do apply to the other tasks.
    pub(super) fn mark_late_updates(&mut self, before: &Self) {
        if self.array.is_some() {
            return;
        }
        let first_missed = self
            .attempts_since(before)
            .filter(|(_, attempt, _)| attempt.withdrawal_came_too_late)
            .filter_map(|(_, _, earlier)| earlier?.withdrawal.as_ref()?.for_update)
            .min();
        let Some(first_missed) = first_missed else { return };
        for update in self.updates.iter_mut().skip(first_missed) {
            update.came_too_late = true;
        }
    }
}

impl Task {
    /// Returns whether the task can still be given another pool, because it is not known to have started.
    pub fn may_be_placed_again(&self) -> bool {
        let may_withdraw = |attempt: &Attempt| {
            !self.is_unverified
                && attempt.started_at.is_none()
                && !attempt.withdrawal_came_too_late
                && attempt.stop.is_none()
        };
        self.role != TaskRole::RunsInWorker
            && self.state() <= State::Pending
            && self.live_attempt().is_none_or(may_withdraw)
    }

    /// Returns the attempts that were withdrawn for a better pool, as opposed to an update or a recall.
    pub fn moves(&self) -> impl Iterator<Item = &Attempt> {
        let is_move = |withdrawal: &Withdrawal| withdrawal.for_update.is_none() && !withdrawal.is_recall;
        self.attempts
            .iter()
            .filter(move |attempt| attempt.is_withdrawn() && attempt.withdrawal.as_ref().is_some_and(is_move))
    }

    /// Returns the result of a recall, or `None` while the cluster has not answered. An end that no withdrawal has
    /// confirmed counts as too late, because the command may have run without any poll seeing it.
    pub fn recalled(&self) -> Option<WithdrawOutcome> {
        let may_have_run = |attempt: &Attempt| {
            let ended_in_cluster =
                attempt.ending().is_some() && !attempt.was_never_accepted() && !attempt.is_withdrawn();
            attempt.started_at.is_some()
                || attempt.withdrawal_came_too_late
                || attempt.stop.is_some()
                || ended_in_cluster
        };
        if self.is_unverified || self.attempts.iter().any(may_have_run) {
            return Some(WithdrawOutcome::Started);
        }
        self.ending().map(|_| WithdrawOutcome::NeverStarted)
    }

    /// Has the task placed again because of the update at `position` in the job's list of updates.
    fn requeue_for_update(&mut self, position: usize) {
        if !self.may_be_placed_again() {
            return;
        }
        match (&self.stage, self.attempts.last_mut()) {
            (TaskStage::Blocked(_), _) => {}
            (TaskStage::Attempted, Some(attempt)) => {
                let earlier_update = attempt.withdrawal.take().and_then(|withdrawal| withdrawal.for_update);
                let for_update = earlier_update.or(Some(position));
                attempt.withdrawal = Some(Withdrawal { for_update, ..Withdrawal::default() });
            }
            _ => self.stage = TaskStage::QUEUED,
        }
    }

    pub(super) fn recall(&mut self, now: Timestamp) {
        if !self.may_be_placed_again() || self.started_at().is_some() || self.is_unverified {
            return;
        }
        match (&self.stage, self.attempts.last_mut()) {
            (TaskStage::Attempted, Some(attempt)) => {
                attempt.withdrawal = Some(Withdrawal { is_recall: true, ..Withdrawal::default() });
            }
            _ => self.stage = TaskStage::Ended(Ending::new(Outcome::Cancelled, now)),
        }
    }

    /// Requests the withdrawal of the live attempt for a move, unless a withdrawal is already under way.
    pub(super) fn request_move(&mut self, destination: &Assignment) {
        if self.may_be_placed_again()
            && let Some(attempt) = self.attempts.last_mut()
        {
            let destination = Some(Box::new(destination.clone()));
            attempt.withdrawal.get_or_insert(Withdrawal { destination, ..Withdrawal::default() });
        }
    }
}
