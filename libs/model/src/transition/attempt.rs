//! How an attempt moves from one phase to the next, in response to submit replies, polls and other facts.

use std::time::Duration;

use jiff::Timestamp;

use super::{change::Fact, retry::saturating_add};
use crate::{
    finding::FindingCode,
    names::AttemptName,
    observation::{
        NativePhase, NativeStatus, Observation, Poll, SubmitError, SubmitOutcome, WithdrawOutcome,
    },
    record::{Assignment, Attempt, AttemptPhase, Collected, OngoingFailure, StopRequest},
    size_limits::limit_message,
    status::{Cause, Ending, Failure, Outcome, WaitReason, Waiting},
    usage::{MAX_CLOCK_SKEW, Run},
};

/// How long a submission may take to reach its cluster before it expires. This also allows for clock skew.
pub(super) const SUBMISSION_VALIDITY: Duration = Duration::from_secs(240);

/// Returns the phase of an attempt that the cluster has, when nothing more is known about it.
pub(super) fn pending_in_scheduler() -> AttemptPhase {
    AttemptPhase::Pending(Waiting::new(WaitReason::Scheduling, "waiting for the scheduler"))
}

/// Returns whether a reported time can be believed. Such times come from other machines' clocks, and from files that
/// the job itself can write.
pub(super) fn is_plausible(time: Timestamp, now: Timestamp) -> bool {
    time.duration_since(now) <= MAX_CLOCK_SKEW
}

impl Attempt {
    /// Returns an attempt that is about to be submitted for the first time.
    pub(super) fn new(number: u32, name: AttemptName, assignment: Assignment, now: Timestamp) -> Self {
        Self {
            number,
            name,
            assignment,
            phase: AttemptPhase::Sent(None),
            created_at: now,
            sends: 1,
            unanswered_sends: 0,
            sends_expire_at: saturating_add(now, SUBMISSION_VALIDITY),
            delivered_at: None,
            native_id: None,
            native_state: None,
            restarts: 0,
            earlier_runs: Vec::new(),
            allocated: None,
            nodes: None,
            usage: None,
            started_at: None,
            observed_at: None,
            stale: None,
            absent_since: None,
            stuck_since: None,
            stop: None,
            withdrawal: None,
            withdrawal_came_too_late: false,
            was_refused_after_submit: false,
            holds_resources: false,
            log_is_copied: false,
            has_files_to_save: false,
            saved_files: Vec::new(),
            serves_tasks: false,
            checkpoint: None,
            outputs: None,
            copy_error: None,
            is_abandoned: false,
        }
    }

    /// Returns whether the cluster never had the attempt, or refused it before it could start.
    pub(super) fn was_never_accepted(&self) -> bool {
        self.native_id.is_none() || self.was_refused_after_submit
    }

    pub(super) fn record_resubmit(&mut self, now: Timestamp) {
        if let (AttemptPhase::Missed(waiting), None, None) = (&self.phase, &self.stop, &self.withdrawal) {
            self.phase = AttemptPhase::Sent(waiting.clone());
            self.sends += 1;
            self.sends_expire_at = self.sends_expire_at.max(saturating_add(now, SUBMISSION_VALIDITY));
            self.absent_since = None;
        }
    }

    /// Requests that the attempt be stopped and end with `outcome`. An earlier request takes precedence.
    pub(super) fn request_stop(&mut self, outcome: Outcome) {
        self.stop.get_or_insert(StopRequest { outcome, sent_at: None });
    }

    /// Applies a fact. A fact that comes too early or too late is ignored.
    pub(super) fn apply_fact(&mut self, fact: &Fact, now: Timestamp) {
        let has_ended = self.ending().is_some();
        match fact {
            Fact::Submitted(reply) if self.is_unconfirmed() => self.apply_submit_reply(reply, now),
            Fact::StopSent if !has_ended => {
                if let Some(stop) = &mut self.stop {
                    stop.sent_at = Some(now);
                }
            }
            Fact::Withdrawn(result) if !has_ended && self.withdrawal.is_some() => match result {
                WithdrawOutcome::NeverStarted => {
                    self.phase = AttemptPhase::Ended(Ending::new(Outcome::Cancelled, now))
                }
                WithdrawOutcome::Started => {
                    self.withdrawal = None;
                    self.withdrawal_came_too_late = true;
                }
            },
            Fact::Measured(usage) if self.phase == AttemptPhase::Running => {
                self.usage = Some(Box::new(usage.clone()))
            }
            Fact::Idle(time) if self.phase == AttemptPhase::Running => {
                let message = format!("the job was idle for {time}, after which its project ends a job");
                self.request_stop(Outcome::Failed(Failure {
                    finding: Some(FindingCode::Idle),
                    ..Failure::new(Cause::Other, message)
                }));
            }
            Fact::LogCopied if has_ended && !self.log_is_copied => {
                self.log_is_copied = true;
                self.copy_error = None;
                // An attempt that never started has written no files, so there is nothing to collect.
                if self.assignment.has_files && self.started_at.is_none() {
                    self.outputs = Some(Collected::default());
                }
            }
            Fact::FilesSaved(saved) if self.outputs.is_none() => {
                self.saved_files.retain(|earlier| earlier.node != saved.node);
                self.saved_files.push(saved.clone());
            }
            Fact::CheckpointSaved(checkpoint) if self.outputs.is_none() => {
                self.checkpoint = Some(checkpoint.clone());
            }
            Fact::Collected(outputs) if self.awaits_collection() => {
                self.outputs = Some(outputs.clone());
                self.copy_error = None;
            }
            Fact::CopyFailed(message) if has_ended && !self.is_closed() => {
                self.copy_error
                    .get_or_insert_with(|| OngoingFailure { since: now, message: limit_message(message) });
            }
            _ => {}
        }
    }

    fn apply_submit_reply(&mut self, reply: &SubmitOutcome, now: Timestamp) {
        self.unanswered_sends = match reply {
            SubmitOutcome::Unknown(_) => self.unanswered_sends.saturating_add(1),
            SubmitOutcome::Accepted { .. } | SubmitOutcome::NotTaken(_) | SubmitOutcome::Failed(_) => 0,
        };
        match reply {
            SubmitOutcome::Accepted { native_id } => {
                self.native_id = Some(native_id.clone());
                self.delivered_at = Some(now);
                self.phase = pending_in_scheduler();
                self.observed_at = Some(now);
                self.absent_since = None;
                // A cancel that was sent before the job arrived cannot have removed it, so it must be sent again.
                if let Some(stop) = &mut self.stop {
                    stop.sent_at = None;
                }
            }
            SubmitOutcome::Failed(failure) => {
                self.phase = AttemptPhase::Ended(Ending::new(Outcome::Failed(failure.clone()), now));
            }
            // The withdrawal may have caused the refusal, and its own result will end the attempt.
            SubmitOutcome::NotTaken(SubmitError::Refused(_)) if self.active_withdrawal().is_some() => {}
            SubmitOutcome::NotTaken(SubmitError::Refused(message)) if self.sends == 1 => {
                self.phase = AttemptPhase::Ended(Ending::new(Outcome::rejected(message), now));
            }
            // Another copy may still arrive, so the attempt is cancelled in the cluster before it counts as failed.
            SubmitOutcome::NotTaken(SubmitError::Refused(message)) => {
                self.request_stop(Outcome::rejected(message))
            }
            SubmitOutcome::NotTaken(SubmitError::Later(waiting)) => {
                self.phase = AttemptPhase::Sent(Some(waiting.clone()))
            }
            SubmitOutcome::Unknown(reason) => {
                let message = format!("looking for the job, since the cluster did not confirm it: {reason}");
                self.phase = AttemptPhase::Sent(Some(Waiting::new(WaitReason::Unconfirmed, message)));
            }
        }
    }

    pub(super) fn apply_poll(&mut self, poll: &Poll, now: Timestamp) {
        let before = self.clone();
        match &poll.observation {
            Observation::Skipped => return,
            Observation::PollFailed(message) => {
                let last_known = self.observed_at.max(poll.last_successful_poll).unwrap_or(self.created_at);
                let since = self.stale.as_ref().map_or(last_known, |stale| stale.since);
                self.stale = Some(OngoingFailure { since, message: limit_message(message) });
                self.absent_since = None;
                return;
            }
            // Until a withdrawal has its answer, a poll cannot tell the withdrawal's effect from the job's own end.
            _ if self.active_withdrawal().is_some() => return,
            Observation::Absent { trace, grace } => {
                self.apply_absence(trace.as_ref(), *grace, poll.asked_at, now)
            }
            Observation::Seen(status) => self.apply_status(status, poll.asked_at, now),
        }

        self.stale = None;
        if *self != before {
            self.observed_at = Some(now);
        }
    }

    /// Applies a poll that did not find the attempt. `traced_id` is the native id that the attempt left behind, if any.
    fn apply_absence(
        &mut self,
        traced_id: Option<&String>,
        grace: Duration,
        asked_at: Timestamp,
        now: Timestamp,
    ) {
        self.has_files_to_save = false;
        if let Some(StopRequest { outcome, sent_at: Some(_) }) = &self.stop {
            self.phase = AttemptPhase::Ended(Ending::new(outcome.clone(), now));
            return;
        }

        // A copy has entered and left the cluster between polls, possibly just now, so its grace period starts here.
        if traced_id.is_some() && (self.is_unconfirmed() || traced_id != self.native_id.as_ref()) {
            self.native_id = traced_id.cloned();
            self.absent_since = None;
            if self.is_unconfirmed() {
                self.phase = pending_in_scheduler();
            }
        }

        let absent_since = *self.absent_since.get_or_insert(now);
        let is_absent_for = |duration| saturating_add(absent_since, duration) <= asked_at;
        match &self.phase {
            AttemptPhase::Sent(waiting) if is_absent_for(self.resend_delay()) => {
                let waiting = waiting.clone();
                // An earlier copy may still arrive, so the attempt is cancelled in the cluster before it counts as failed.
                if let Some(reason) = self.why_not_to_resend(waiting.as_ref(), now) {
                    self.request_stop(Outcome::rejected(&reason));
                }
                self.phase = AttemptPhase::Missed(waiting);
            }
            // An attempt that is being stopped is not lost, because the cancel may be what removed it.
            AttemptPhase::Pending(_) | AttemptPhase::Running
                if self.stop.is_none() && is_absent_for(grace) =>
            {
                let message = "the cluster no longer has the job, and it left no sign of how it ended";
                self.phase = AttemptPhase::Ended(Ending::new(
                    Outcome::Failed(Failure::new(Cause::Lost, message)),
                    now,
                ));
            }
            _ => {}
        }
    }

    /// Applies a poll that found the attempt.
    fn apply_status(&mut self, status: &NativeStatus, asked_at: Timestamp, now: Timestamp) {
        self.native_id = Some(status.native_id.clone());
        self.delivered_at.get_or_insert(now);
        self.native_state = Some(status.native_state.clone());
        self.allocated = status.allocated.clone().or(self.allocated.take());
        self.nodes = status.nodes.as_ref().map(limit_message).or(self.nodes.take());
        self.usage = status.usage.clone().map(Box::new).or(self.usage.take());
        self.holds_resources = status.holds_resources;
        self.absent_since = None;
        self.has_files_to_save = status.has_files_to_save;
        self.update_runs(status, asked_at, now);

        let was_running = self.phase == AttemptPhase::Running;
        self.update_phase(status, asked_at, now);

        let was_requeued = was_running && matches!(self.phase, AttemptPhase::Pending(_));
        self.restarts = status.restarts.unwrap_or(self.restarts + u32::from(was_requeued));
    }

    /// Updates the start time, and records the runs that a requeue has ended.
    fn update_runs(&mut self, status: &NativeStatus, asked_at: Timestamp, now: Timestamp) {
        let started_at = status.started_at.filter(|time| is_plausible(*time, now));

        if let Some(runs) = &status.earlier_runs {
            self.earlier_runs = runs.iter().filter(|run| is_plausible(run.to, now)).cloned().collect();
        } else if let Some(from) = self.running_since().filter(|_| self.phase == AttemptPhase::Running) {
            // The cluster does not report earlier runs, so the end of this one is inferred from the difference.
            let restarted_at =
                started_at.filter(|time| *time > from && status.restarts > Some(self.restarts));
            let is_back_in_queue = matches!(status.phase, NativePhase::Pending(_) | NativePhase::Stuck(..));
            if let Some(to) = restarted_at.or(is_back_in_queue.then_some(asked_at)) {
                self.earlier_runs.push(Run { from, to });
            }
        }
        self.started_at = started_at.or(self.started_at);
    }

    fn update_phase(&mut self, status: &NativeStatus, asked_at: Timestamp, now: Timestamp) {
        let stuck_since = self.stuck_since.take();
        match &status.phase {
            NativePhase::Pending(waiting) => self.phase = AttemptPhase::Pending(waiting.clone()),
            NativePhase::Stuck(waiting, deadline) => {
                self.phase = AttemptPhase::Pending(waiting.clone());
                let since = *self.stuck_since.insert(stuck_since.unwrap_or(now));
                if saturating_add(since, deadline.after) <= asked_at {
                    let failure = Failure::new(deadline.cause, &waiting.message);
                    self.request_stop(Outcome::Failed(Failure { finding: waiting.finding, ..failure }));
                }
            }
            NativePhase::Running => {
                self.phase = AttemptPhase::Running;
                self.started_at.get_or_insert(now);
            }
            NativePhase::Undecided if self.is_unconfirmed() => self.phase = pending_in_scheduler(),
            NativePhase::Undecided => self.stuck_since = stuck_since,
            NativePhase::Unconfirmed { otherwise, within } => {
                let since = *self.stuck_since.insert(stuck_since.unwrap_or(now));
                if saturating_add(since, *within) <= asked_at {
                    self.phase = AttemptPhase::Ended(Ending::new(Outcome::Failed(otherwise.clone()), since));
                } else if self.is_unconfirmed() {
                    self.phase = pending_in_scheduler();
                }
            }
            NativePhase::Refused(message) => {
                let outcome =
                    self.stop.as_ref().map_or(Outcome::rejected(message), |stop| stop.outcome.clone());
                self.phase = AttemptPhase::Ended(Ending::new(outcome, now));
                self.was_refused_after_submit = true;
            }
            NativePhase::Ended(reported) => {
                self.phase = AttemptPhase::Ended(Ending {
                    outcome: self.outcome_given_stop(reported, status).clone(),
                    exit_code: reported.exit_code,
                    at: if is_plausible(reported.at, now) { reported.at } else { now },
                });
            }
        }
    }

    /// Returns the outcome of the stop request if the stop is what ended the attempt, and otherwise the reported
    /// outcome. A command that is told to stop usually fails, and that failure is not its own.
    fn outcome_given_stop<'a>(&'a self, reported: &'a Ending, status: &NativeStatus) -> &'a Outcome {
        let ended_by_itself = match reported.outcome {
            Outcome::Succeeded => true,
            Outcome::Failed(_) => status.accounts_for_stops,
            Outcome::Cancelled => false,
        };
        // A poll can see the effect of a cancel before the record knows that the cancel was sent.
        let looks_killed = reported.outcome == Outcome::Cancelled || reported.exit_code > Some(128);
        match &self.stop {
            Some(stop) if !ended_by_itself && (stop.sent_at.is_some() || looks_killed) => &stop.outcome,
            _ => &reported.outcome,
        }
    }
}
