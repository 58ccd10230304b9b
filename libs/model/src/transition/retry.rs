//! When to try again: the user's retry policy for failed attempts, and the back-off for failed submissions.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    record::{Task, TaskStage},
    spec::Retry,
    status::{Failure, WaitReason, Waiting},
    units::Timespan,
};

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(600);
pub(super) const MAX_BACKOFF_DOUBLINGS: u32 = 5;

/// A job whose retries are only implied by its checkpoint stops after this many attempts that leave it unchanged.
const MAX_ATTEMPTS_WITHOUT_PROGRESS: u32 = 2;

/// When a job's tasks are retried.
#[derive(Clone, Copy)]
pub(super) struct RetryPolicy<'a> {
    pub(super) retry: &'a Retry,
    pub(super) needs_progress: bool,
}

/// Returns how long to wait after this many failed submissions: 2 seconds after the first, doubling up to 32.
pub(super) fn submit_backoff(failures: u32) -> Duration {
    Duration::from_secs(1 << failures.min(MAX_BACKOFF_DOUBLINGS))
}

pub(super) fn saturating_add(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

impl Task {
    pub(super) fn should_retry(&self, retry: &Retry, failure: &Failure) -> bool {
        !self.cancel_requested && self.retries < retry.max() && retry.covers(failure.cause)
    }

    /// Whether `retry` allows another attempt after the last one, which has ended.
    pub fn may_be_retried(&self, retry: &Retry) -> bool {
        let failure = self.attempts.last().and_then(|attempt| attempt.ending()?.failure());
        failure.is_some_and(|failure| self.should_retry(retry, failure))
    }

    /// Says why a retry that the policy allows would be of no use, if that is so.
    pub(super) fn reason_not_to_resume(&self, policy: RetryPolicy) -> Option<String> {
        let collected = self.attempts.last().and_then(|attempt| attempt.outputs.as_ref());
        if let Some(error) = collected.and_then(|collected| collected.checkpoint_error.as_ref()) {
            return Some(format!("its checkpoint could not be stored: {error}"));
        }
        let is_stuck =
            policy.needs_progress && self.attempts_without_progress() >= MAX_ATTEMPTS_WITHOUT_PROGRESS;
        is_stuck.then(|| match self.last_checkpoint() {
            Some(_) => "two attempts in a row have left its checkpoint unchanged".to_owned(),
            None => "two attempts have written no file that its `checkpoint` names".to_owned(),
        })
    }

    /// Returns the task to the queue, with a delay that doubles with each retry. A task whose checkpoint advances is
    /// healthy, so its delay stays short.
    pub(super) fn schedule_retry(&mut self, retry: &Retry, failure: &Failure, now: Timestamp) {
        let is_advancing = self.last_checkpoint().is_some() && self.attempts_without_progress() == 0;
        let doublings = if is_advancing { 0 } else { self.retries };
        let delay = FIRST_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(doublings)).min(MAX_RETRY_DELAY);
        self.retries += 1;
        self.ready_at = Some(saturating_add(now, delay));

        let message = format!(
            "retry {} of {} follows after {}, since {}",
            self.retries,
            retry.max(),
            Timespan::from_secs(delay.as_secs()),
            failure.message
        );
        self.stage = TaskStage::Queued {
            waiting: Some(Waiting::new(WaitReason::Retry, message)),
            not_before: self.ready_at,
        };
    }
}
