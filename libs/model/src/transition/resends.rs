//! How often, and for how long, an attempt that its cluster has not taken is submitted again.

use std::time::Duration;

use jiff::Timestamp;

use super::retry::{saturating_add, submit_backoff};
use crate::{
    record::{Attempt, AttemptPhase},
    status::Waiting,
    units::Timespan,
};

/// How long a cluster may refuse an attempt for a passing reason. A limit on submitted jobs passes only when other jobs
/// end, so this is longer than the time limits of most sites.
const MAX_RESEND_PERIOD: Timespan = Timespan::from_secs(7 * 24 * 3600);
/// How many submissions in a row may end with neither an id nor a refusal, while polls show that none has arrived.
const MAX_UNANSWERED_SENDS: u32 = 20;
/// After the first doublings, the pause between two submissions grows by this much each time.
const RESEND_DELAY_STEP: Duration = Duration::from_secs(2);
const MAX_RESEND_DELAY: Duration = Duration::from_secs(300);

impl Attempt {
    /// Returns how long polls must miss the attempt before it is submitted again.
    pub(super) fn resend_delay(&self) -> Duration {
        submit_backoff(self.sends).max(RESEND_DELAY_STEP.saturating_mul(self.sends)).min(MAX_RESEND_DELAY)
    }

    /// Returns the message with which the attempt fails, if it has been submitted often or long enough. `last_reply` is
    /// what the cluster said to the latest submission.
    pub(super) fn why_not_to_resend(&self, last_reply: Option<&Waiting>, now: Timestamp) -> Option<String> {
        // A withdrawal ends the attempt by itself, and its task may still run elsewhere.
        if self.withdrawal.is_some() {
            return None;
        }
        let cluster = &self.assignment.cluster;
        let last_reply = &last_reply?.message;

        if self.unanswered_sends >= MAX_UNANSWERED_SENDS {
            let count = self.unanswered_sends;
            Some(format!("{cluster} confirmed none of the last {count} submissions ({last_reply})"))
        } else if self.unanswered_sends == 0
            && saturating_add(self.created_at, MAX_RESEND_PERIOD.duration()) <= now
        {
            Some(format!("{cluster} has not taken the job in {MAX_RESEND_PERIOD} ({last_reply})"))
        } else {
            None
        }
    }

    /// Says when Tolvo will stop submitting the attempt, if the cluster has answered a submission without taking it.
    pub fn describe_resend_limit(&self) -> Option<String> {
        if !matches!(self.phase, AttemptPhase::Sent(Some(_)) | AttemptPhase::Missed(Some(_))) {
            return None;
        }
        let limit = if self.unanswered_sends > 0 {
            format!("{MAX_UNANSWERED_SENDS} submissions in a row stay unconfirmed")
        } else {
            format!("the cluster has not taken it {MAX_RESEND_PERIOD} after the first")
        };
        Some(format!(
            "That was submission {}. Tolvo submits the job again, and fails it if {limit}.",
            self.sends
        ))
    }
}
