//! An attempt: one placement of a task on a cluster.

use std::{fmt::Display, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    assignment::{Allocation, Assignment},
    checkpoint::Checkpoint,
    collected::{Collected, SavedFiles},
};
use crate::{
    measurement::AttemptUsage,
    names::AttemptName,
    status::{Cause, Ending, Failure, Outcome, State, Waiting, Warning, WarningCode},
    usage::Run,
};

/// One placement of a task. If the scheduler requeues the job, that is still the same attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// The attempt's position among those of its task, counted from 1.
    pub number: u32,
    /// The unique name under which the cluster knows the attempt.
    pub name: AttemptName,
    pub assignment: Assignment,
    pub phase: AttemptPhase,
    pub created_at: Timestamp,
    /// How often the attempt was submitted. Every copy has the same name, and the cluster lets only one of them run.
    pub sends: u32,
    /// How many of the latest submissions in a row the cluster has neither accepted nor refused.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unanswered_sends: u32,
    /// From this time on, the cluster accepts none of the copies that were submitted.
    pub sends_expire_at: Timestamp,
    /// When the cluster was first known to have the attempt.
    pub delivered_at: Option<Timestamp>,
    /// The scheduler's id for the job.
    pub native_id: Option<String>,
    /// The scheduler's own word for the job's state.
    pub native_state: Option<String>,
    /// How often the scheduler has requeued the job.
    pub restarts: u32,
    /// The runs that ended in a requeue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_runs: Vec<Run>,
    /// What the scheduler reports that it has allocated.
    pub allocated: Option<Allocation>,
    /// The names of the attempt's nodes, in the scheduler's notation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<String>,
    /// What the last run has used, as of its last measurement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<AttemptUsage>>,
    pub started_at: Option<Timestamp>,
    /// When a reply from the cluster last changed this attempt.
    pub observed_at: Option<Timestamp>,
    /// Set while polls fail, because the record may then be out of date.
    pub stale: Option<OngoingFailure>,
    /// The time since which every poll has succeeded without finding the attempt.
    pub absent_since: Option<Timestamp>,
    /// The time since which polls have reported the attempt as stuck, or its success as unconfirmed.
    pub stuck_since: Option<Timestamp>,
    pub stop: Option<StopRequest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withdrawal: Option<Withdrawal>,
    /// Whether a withdrawal found that the attempt already had a node. No other withdrawal is tried then.
    #[serde(rename = "has_a_node")]
    pub withdrawal_came_too_late: bool,
    /// Whether the cluster accepted the attempt at first, and refused it before it started.
    #[serde(rename = "was_turned_away", default, skip_serializing_if = "std::ops::Not::not")]
    pub was_refused_after_submit: bool,
    /// Whether the attempt has ended and keeps its resources until it is cleaned up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_resources: bool,
    /// Whether the logs of all nodes are fully copied. This is set after the attempt ends.
    pub log_is_copied: bool,
    /// Whether the last poll found a pod that is being deleted or has finished early, and that waits for its files to be saved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_files_to_save: bool,
    /// What was last saved from each node. The next run starts with these files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub saved_files: Vec<SavedFiles>,
    /// Whether the attempt is a worker that may still have tasks. Its directory is needed for as long.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub serves_tasks: bool,
    /// The last checkpoint that was saved from this attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// The result of collecting the attempt's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outputs: Option<Collected>,
    /// Since when, and why, copying the log or the files has been failing. This is set only after the attempt ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy_error: Option<OngoingFailure>,
    /// Whether an operator has abandoned the attempt, so that nothing more is copied from its cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abandoned: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// What Tolvo has concluded about an attempt from the replies to its submissions and from all polls so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AttemptPhase {
    /// The attempt was submitted, and the cluster may or may not have it.
    Sent(Option<Waiting>),
    /// Polls have shown that the submission did not arrive, so the attempt is to be submitted again.
    Missed(Option<Waiting>),
    /// The attempt waits in the cluster's queue.
    Pending(Waiting),
    Running,
    Ended(Ending),
}

impl Attempt {
    pub fn state(&self) -> State {
        match &self.phase {
            AttemptPhase::Sent(_) | AttemptPhase::Missed(_) => State::Queued,
            AttemptPhase::Pending(_) => State::Pending,
            AttemptPhase::Running => State::Running,
            AttemptPhase::Ended(ending) => ending.state(),
        }
    }

    /// Returns what the scheduler has allocated, or else what it was asked for.
    pub fn allocation(&self) -> &Allocation {
        self.allocated.as_ref().unwrap_or(&self.assignment.granted)
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.phase {
            AttemptPhase::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    /// Returns whether only a change in the cluster can change the attempt, because no timeout is running for it.
    pub fn is_steady(&self) -> bool {
        matches!(self.phase, AttemptPhase::Running | AttemptPhase::Pending(_))
            && self.stop.is_none()
            && self.stale.is_none()
            && self.absent_since.is_none()
            && self.stuck_since.is_none()
    }

    /// Returns whether the cluster has not confirmed yet that it has the attempt.
    pub(crate) fn is_unconfirmed(&self) -> bool {
        matches!(self.phase, AttemptPhase::Sent(_) | AttemptPhase::Missed(_))
    }

    /// Returns the request to withdraw the attempt, unless a request to stop it has overridden that.
    pub(crate) fn active_withdrawal(&self) -> Option<&Withdrawal> {
        self.withdrawal.as_ref().filter(|_| self.stop.is_none())
    }

    /// Returns whether the attempt was taken back before it started, so that it does not count as the task's result.
    pub fn is_withdrawn(&self) -> bool {
        self.ending().is_some() && self.active_withdrawal().is_some()
    }

    /// Returns whether the attempt has started, and has files that are not collected yet.
    pub fn has_files_to_collect(&self) -> bool {
        self.assignment.has_files && self.started_at.is_some() && self.outputs.is_none()
    }

    /// Returns what was last saved from the evicted pod of `node`.
    pub fn saved_files_of(&self, node: u32) -> Option<&SavedFiles> {
        self.saved_files.iter().find(|saved| saved.node == node)
    }

    /// Returns whether the files of an evicted pod are whole, and newer than the attempt's last checkpoint.
    pub fn is_newest_copy(&self, saved: &SavedFiles) -> bool {
        saved.not_stored.is_none()
            && self.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.saved_at < saved.saved_at)
    }

    /// Returns whether the last run began without some of the files that the run before it had written.
    pub fn lost_files_in_a_restart(&self) -> bool {
        let last_start = self.started_at.unwrap_or(Timestamp::MIN);
        let Some(earlier) = self.earlier_runs.iter().rfind(|run| run.to <= last_start) else { return false };
        let was_saved = |node| {
            self.saved_files_of(node).is_some_and(|saved| saved.missing_from_run(earlier.from).is_none())
        };
        !self.assignment.has_lasting_disk() && !(0..self.assignment.ranks).all(was_saved)
    }

    /// Returns whether the files can be collected now. They are collected after the log is complete, because that shows
    /// that the job's last writes have arrived.
    pub(crate) fn awaits_collection(&self) -> bool {
        self.log_is_copied && !self.serves_tasks && self.assignment.has_files && self.outputs.is_none()
    }

    /// Returns whether the attempt has ended, and its log and files have been copied or given up.
    pub fn is_closed(&self) -> bool {
        self.log_is_copied && !self.serves_tasks && !self.awaits_collection()
    }

    /// Returns the ending that the attempt gives its task. A command that succeeded counts as failed if its files are
    /// lost.
    pub(crate) fn task_ending(&self) -> Option<Ending> {
        let ending = self.ending()?.clone();
        let collected = self.outputs.as_ref();
        match collected
            .and_then(|collected| collected.not_stored.as_ref().or(collected.not_exported.as_ref()))
        {
            Some(reason) if ending.outcome == Outcome::Succeeded => {
                let message =
                    format!("the command succeeded, but not all of its files could be stored: {reason}");
                Some(Ending { outcome: Outcome::Failed(Failure::new(Cause::Outputs, message)), ..ending })
            }
            _ => Some(ending),
        }
    }

    /// Returns why copying the log or the files fails, if it has been failing for longer than `age`.
    pub fn copy_error_older_than(&self, age: Duration, now: Timestamp) -> Option<&str> {
        let error = self.copy_error.as_ref()?;
        let deadline = error.since.checked_add(age).ok()?;
        (deadline < now).then_some(error.message.as_str())
    }
}

impl Collected {
    /// Returns the result of giving up on the files of `attempt`.
    pub fn nothing(attempt: &Attempt, reason: impl Display) -> Self {
        let message = format!("the job's files were not collected: {reason}");
        Self {
            warnings: vec![Warning::new(WarningCode::OutputMissing, message)],
            is_partial: true,
            not_stored: (!attempt.assignment.has_lasting_disk()).then(|| reason.to_string()),
            ..Self::default()
        }
    }
}

/// A failure that keeps recurring, so that part of the record may be out of date.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OngoingFailure {
    /// The last time at which the record was known to be right.
    pub since: Timestamp,
    pub message: String,
}

/// A request to stop an attempt. It stays in force until the cluster confirms the attempt's end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StopRequest {
    /// The outcome that the attempt gets if the stop is what ends it.
    pub outcome: Outcome,
    /// When the cluster was last told to cancel the attempt.
    pub sent_at: Option<Timestamp>,
}

/// A request to take an attempt back from its cluster, unless it has started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Withdrawal {
    /// Where the task goes next. With `None`, the dispatcher chooses again.
    #[serde(rename = "then")]
    pub destination: Option<Box<Assignment>>,
    /// If updates are the reason, the position of the first of the job's updates that this attempt lacks.
    pub for_update: Option<usize>,
    /// Whether the peer that sent the job wants it back. If so, the task ends with the attempt.
    #[serde(rename = "is_a_recall", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_recall: bool,
}
