//! Decides when the scheduler is asked about one attempt.
//!
//! The scheduler is asked at once when the attempt's files have changed, or when the gateway has acted on the job. While
//! the answer may still change without touching a file, it is asked again after delays that double. After that, only
//! the engine's resync asks.

use std::time::Duration;

use tokio::time::Instant;
use tolvo_model::{
    Timestamp, WaitReason,
    observation::{NativePhase, Observation},
    record::{Attempt, AttemptPhase},
};

use crate::settings::PollIntervals;

/// How much an attempt needs a poll, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Need {
    None,
    /// A poll is due so soon that the attempt may as well join one that is made for others.
    Soon,
    Routine,
    Prompt,
}

#[derive(Default)]
pub(super) struct PollState {
    last_poll: Option<LastPoll>,
    /// Whether a file has changed since the last poll began.
    has_changed: bool,
}

struct LastPoll {
    at: Instant,
    actions: Actions,
    answer: Answer,
    /// The time from this poll until the next.
    delay: Duration,
    is_follow_up_signalled: bool,
}

/// What the gateway has done to an attempt's job. The scheduler's answer is likely to change with any of it.
#[derive(Clone, Copy, PartialEq)]
struct Actions {
    sends: u32,
    is_confirmed: bool,
    stop_sent_at: Option<Timestamp>,
    is_being_withdrawn: bool,
}

/// The part of an observation that decides when to ask again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Answer {
    /// The job runs, and its files will show when that changes.
    Running,
    Waiting(WaitReason),
    /// The job has ended, is about to, or is between two states.
    Changing,
    Absent,
    Failed,
}

impl Actions {
    fn on(attempt: &Attempt) -> Self {
        Self {
            sends: attempt.sends,
            is_confirmed: attempt.native_id.is_some(),
            stop_sent_at: attempt.stop.as_ref().and_then(|stop| stop.sent_at),
            is_being_withdrawn: attempt.withdrawal.is_some(),
        }
    }
}

impl Answer {
    pub(super) fn of(observation: &Observation) -> Self {
        match observation {
            Observation::Seen(status) => match &status.phase {
                NativePhase::Running => Self::Running,
                NativePhase::Pending(waiting) | NativePhase::Stuck(waiting, _) => {
                    Self::Waiting(waiting.reason)
                }
                NativePhase::Undecided
                | NativePhase::Unconfirmed { .. }
                | NativePhase::Refused(_)
                | NativePhase::Ended(_) => Self::Changing,
            },
            Observation::Absent { .. } => Self::Absent,
            Observation::PollFailed(_) | Observation::Skipped => Self::Failed,
        }
    }
}

impl PollState {
    pub(super) fn need(&self, attempt: &Attempt, intervals: PollIntervals, now: Instant) -> Need {
        if self.has_changed {
            return Need::Prompt;
        }
        let Some(last) = &self.last_poll else {
            // An attempt that an earlier leader has polled is no news.
            return if attempt.is_steady() && attempt.native_state.is_some() {
                Need::Routine
            } else {
                Need::Prompt
            };
        };

        // The engine drops an observation if the record has changed during the poll.
        let is_start_unrecorded = last.answer == Answer::Running
            && attempt.phase != AttemptPhase::Running
            && attempt.withdrawal.is_none();
        if last.actions != Actions::on(attempt) || is_start_unrecorded {
            return Need::Prompt;
        }

        // The engine's resync comes at any time after a poll. If it is skipped, the next one must not be much too late.
        let wait = last.delay.min(intervals.max / 4);
        let elapsed = now.saturating_duration_since(last.at);
        if elapsed < wait / 2 {
            Need::None
        } else if elapsed < wait {
            Need::Soon
        } else if last.answer == Answer::Changing && last.delay <= intervals.min * 4 {
            Need::Prompt
        } else {
            Need::Routine
        }
    }

    pub(super) fn record_change(&mut self) {
        self.has_changed = true;
    }

    /// Call this before the scheduler is asked, so that a change during the poll leads to another.
    pub(super) fn begin_poll(&mut self) {
        if self.has_changed {
            self.last_poll = None;
        }
        self.has_changed = false;
    }

    pub(super) fn record_poll(
        &mut self,
        attempt: &Attempt,
        answer: Answer,
        intervals: PollIntervals,
        at: Instant,
    ) {
        let actions = Actions::on(attempt);
        let delay = match &self.last_poll {
            _ if answer == Answer::Running => intervals.max,
            Some(last) if last.answer == answer && last.actions == actions => last.delay.saturating_mul(2),
            _ => intervals.min,
        };
        let delay = delay.min(intervals.max);
        self.last_poll = Some(LastPoll { at, actions, answer, delay, is_follow_up_signalled: false });
    }

    pub(super) fn last_answer(&self) -> Option<Answer> {
        self.last_poll.as_ref().map(|last| last.answer)
    }

    /// Starts the delays again from the shortest, because something has happened that may affect the job.
    pub(super) fn restart_follow_ups(&mut self, intervals: PollIntervals) {
        if let Some(last) = &mut self.last_poll {
            last.delay = intervals.min;
            last.is_follow_up_signalled = false;
        }
    }

    /// Returns `true` once after each poll, when the next is due, unless the next is left to the engine's resync.
    pub(super) fn take_follow_up(&mut self, intervals: PollIntervals, now: Instant) -> bool {
        let Some(last) = &mut self.last_poll else { return false };
        let is_due =
            !last.is_follow_up_signalled && last.delay < intervals.max && last.at + last.delay <= now;
        last.is_follow_up_signalled |= is_due;
        is_due
    }
}

#[cfg(test)]
mod tests {
    use tolvo_model::Waiting;

    use super::*;
    use crate::testing::attempt_in_phase;

    const INTERVALS: PollIntervals =
        PollIntervals { min: Duration::from_secs(1), max: Duration::from_secs(45) };

    fn polled(attempt: &Attempt, answer: Answer, at: Instant) -> PollState {
        let mut state = PollState::default();
        state.record_poll(attempt, answer, INTERVALS, at);
        state
    }

    /// Returns the seconds, within ten minutes of a first poll, at which the attempt asks for another.
    fn follow_ups(attempt: &Attempt, answer: Answer) -> Vec<u64> {
        let start = Instant::now();
        let mut state = polled(attempt, answer, start);
        let mut seconds = Vec::new();
        for second in 0..600 {
            let now = start + Duration::from_secs(second);
            if state.take_follow_up(INTERVALS, now) {
                assert!(state.need(attempt, INTERVALS, now) >= Need::Routine);
                state.record_poll(attempt, answer, INTERVALS, now);
                seconds.push(second);
            }
        }
        seconds
    }

    #[test]
    fn polls_back_off_while_the_answer_stays_the_same_and_a_running_job_needs_none() {
        let pending = attempt_in_phase(AttemptPhase::Pending(Waiting::new(WaitReason::Busy, "busy")));
        assert_eq!(follow_ups(&pending, Answer::Waiting(WaitReason::Busy)), [1, 3, 7, 15, 31, 63]);
        assert!(follow_ups(&attempt_in_phase(AttemptPhase::Running), Answer::Running).is_empty());
    }

    #[test]
    fn a_resync_is_skipped_only_if_the_next_one_comes_within_a_minute_of_the_last_poll() {
        let attempt = attempt_in_phase(AttemptPhase::Running);
        let start = Instant::now();
        let state = polled(&attempt, Answer::Running, start);

        let need_after = |seconds| state.need(&attempt, INTERVALS, start + Duration::from_secs(seconds));
        assert_eq!([1, 8, 60 - 45].map(need_after), [Need::None, Need::Soon, Need::Routine]);
    }

    #[test]
    fn a_changed_file_a_resend_and_a_dropped_observation_each_need_a_prompt_poll() {
        let attempt = attempt_in_phase(AttemptPhase::Running);
        let now = Instant::now();
        let mut state = polled(&attempt, Answer::Running, now);

        let resent = Attempt { sends: 2, ..attempt.clone() };
        let still_pending = attempt_in_phase(AttemptPhase::Pending(Waiting::new(WaitReason::Busy, "busy")));
        assert_eq!(state.need(&resent, INTERVALS, now), Need::Prompt);
        assert_eq!(state.need(&still_pending, INTERVALS, now), Need::Prompt);

        state.begin_poll();
        state.record_change();
        state.record_poll(&attempt, Answer::Running, INTERVALS, now);
        assert_eq!(state.need(&attempt, INTERVALS, now), Need::Prompt, "the file changed during the poll");
    }
}
