//! How a task moves from one stage to the next.

use jiff::Timestamp;

use super::{
    change::Decision,
    retry::{MAX_BACKOFF_DOUBLINGS, RetryPolicy, saturating_add, submit_backoff},
};
use crate::{
    observation::SubmitError,
    record::{Assignment, Attempt, AttemptPhase, PoolRefusal, Task, TaskStage},
    size_limits::limit_message,
    status::{Cause, Ending, Failure, Outcome},
};

impl Task {
    /// Returns whether a decision would change the task. This costs less than applying it to the job's whole record.
    pub fn is_changed_by(&self, decision: &Decision, now: Timestamp) -> bool {
        let mut after = self.clone();
        after.apply_decision(decision, now);
        after != *self
    }

    /// Applies a decision. A decision that does not fit the task's stage is ignored.
    pub(super) fn apply_decision(&mut self, decision: &Decision, now: Timestamp) {
        match (&self.stage, decision, self.attempts.last_mut()) {
            (TaskStage::Queued { not_before, .. }, Decision::Hold(waiting), _) => {
                self.stage = TaskStage::Queued { waiting: Some(waiting.clone()), not_before: *not_before };
            }
            (TaskStage::Queued { .. }, Decision::Reject(message), _) => {
                self.stage = TaskStage::Ended(Ending::new(Outcome::rejected(message), now));
            }
            (TaskStage::Queued { .. }, Decision::Assign(assignment), _) => {
                self.stage = TaskStage::Assigned(assignment.clone());
            }

            (TaskStage::Assigned(_), Decision::Stage(progress), _) => {
                self.staging = Some(limit_message(progress))
            }
            (TaskStage::Assigned(assignment), Decision::Unassign(SubmitError::Refused(message)), _) => {
                self.requeue_after_refusal(&assignment.clone(), message);
            }
            (TaskStage::Assigned(assignment), Decision::Unassign(SubmitError::Later(waiting)), _) => {
                self.unready_clusters.insert(0, assignment.cluster.clone());
                self.unready_clusters.truncate(MAX_BACKOFF_DOUBLINGS as usize);
                let not_before = saturating_add(now, submit_backoff(self.unready_clusters.len() as u32));
                self.stage =
                    TaskStage::Queued { waiting: Some(waiting.clone()), not_before: Some(not_before) };
            }
            (TaskStage::Assigned(assignment), Decision::BeginAttempt(name), _) => {
                let number = self.next_attempt_number();
                let attempt = Attempt::new(number, name.clone(), (**assignment).clone(), now);
                self.attempts.push(Attempt { serves_tasks: self.is_worker(), ..attempt });
                self.stage = TaskStage::Attempted;
            }

            (TaskStage::Attempted, Decision::Move(destination), _) => self.request_move(destination),
            (TaskStage::Attempted, Decision::Resubmit, Some(attempt)) => attempt.record_resubmit(now),
            // An earlier copy may still arrive, so the attempt is cancelled in the cluster before it counts as failed.
            (
                TaskStage::Attempted,
                Decision::CannotResubmit(SubmitError::Refused(message)),
                Some(attempt),
            ) => {
                attempt.request_stop(Outcome::rejected(message));
            }
            (TaskStage::Attempted, Decision::CannotResubmit(SubmitError::Later(waiting)), Some(attempt)) => {
                attempt.phase = AttemptPhase::Missed(Some(waiting.clone()));
            }
            (TaskStage::Attempted, Decision::Observe(poll), Some(attempt)) => {
                attempt.apply_poll(poll, now);
                self.verify_if_found(&poll.observation);
            }
            _ => {}
        }
    }

    pub(super) fn cancel(&mut self, now: Timestamp) {
        match (&self.stage, self.attempts.last_mut()) {
            (TaskStage::Ended(_), _) => return,
            (TaskStage::Attempted, Some(attempt)) => attempt.request_stop(Outcome::Cancelled),
            // The command has already ended, so the cancel only prevents a retry.
            (TaskStage::Collecting, _) => {}
            _ => self.stage = TaskStage::Ended(Ending::new(Outcome::Cancelled, now)),
        }
        self.cancel_requested = true;
    }

    /// Moves the task on if its last attempt has ended. The task is placed again if the attempt was withdrawn or
    /// refused. Otherwise it waits until the attempt's files are collected, and is then retried or ends.
    pub(super) fn advance_after_attempt(&mut self, retry: Option<RetryPolicy>, now: Timestamp) {
        if !matches!(self.stage, TaskStage::Assigned(_)) {
            self.staging = None;
        }
        if !matches!(self.stage, TaskStage::Attempted | TaskStage::Collecting) {
            return;
        }
        // A worker is not retried, but replaced while its job has work for it.
        let retry = retry.filter(|_| !self.is_worker());
        let Some(attempt) = self.attempts.last() else { return };
        let Some(ending) = attempt.task_ending() else { return };
        let was_stopped = attempt.stop.is_some();

        if self.is_unverified && self.stage == TaskStage::Attempted && !was_stopped {
            // The task may have moved and run elsewhere after the backup, so it is held for an operator.
            self.stage = TaskStage::QUEUED;
        } else if let Some(withdrawal) =
            attempt.active_withdrawal().filter(|withdrawal| !withdrawal.is_recall)
        {
            self.stage = withdrawal.destination.clone().map_or(TaskStage::QUEUED, TaskStage::Assigned);
        } else if let Some(failure) = ending.failure()
            && attempt.was_never_accepted()
            && attempt.assignment.in_worker.is_none()
            && failure.cause != Cause::Environment
            && attempt.withdrawal.is_none()
            && !was_stopped
        {
            self.requeue_after_refusal(&attempt.assignment.clone(), &failure.message);
        } else if attempt.has_files_to_collect() {
            self.stage = TaskStage::Collecting;
        } else if let Some(failure) = ending.failure()
            && let Some(policy) = retry.filter(|policy| self.should_retry(policy.retry, failure))
        {
            match self.reason_not_to_resume(policy) {
                None => self.schedule_retry(policy.retry, failure, now),
                Some(reason) => {
                    let message = format!("{}, and it is not retried, since {reason}", failure.message);
                    let outcome = Outcome::Failed(Failure::new(failure.cause, message));
                    self.stage = TaskStage::Ended(Ending { outcome, ..ending });
                }
            }
        } else {
            self.stage = TaskStage::Ended(ending);
        }
    }

    /// Returns the task to the queue, and remembers not to try the pool of `assignment` again.
    fn requeue_after_refusal(&mut self, assignment: &Assignment, message: &str) {
        self.refusals.push(PoolRefusal {
            cluster: assignment.cluster.clone(),
            pool: assignment.pool.clone(),
            message: limit_message(message),
        });
        self.stage = TaskStage::QUEUED;
    }
}
