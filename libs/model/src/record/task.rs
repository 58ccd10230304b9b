//! A task: the unit that Tolvo queues, places and retries.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    assignment::Assignment,
    attempt::{Attempt, AttemptPhase, Withdrawal},
    checkpoint::Checkpoint,
};
use crate::{
    names::{ClusterName, PoolName},
    status::{Ending, State, WaitReason, Waiting},
    workers::TaskRole,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// The task's index in its array, or 0 if the job is not an array.
    pub index: u32,
    /// Increases with every change to this task. A decision that is based on an older version is dropped.
    pub version: u64,
    #[serde(default, skip_serializing_if = "TaskRole::is_ordinary")]
    pub role: TaskRole,
    pub stage: TaskStage,
    /// The time from which the task could have started, if that is later than its job's submission.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_at: Option<Timestamp>,
    pub cancel_requested: bool,
    /// Whether the task was restored from a backup, and no cluster has shown it since. Such a task may have run after
    /// the backup was taken, so it is not submitted again until an operator releases it.
    #[serde(rename = "in_doubt", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unverified: bool,
    /// How many retries of the job's retry policy the task has used.
    pub retries: u32,
    /// The clusters that could not take the task for the moment, most recent first. Only the last few are kept.
    #[serde(rename = "setbacks", default, skip_serializing_if = "Vec::is_empty")]
    pub unready_clusters: Vec<ClusterName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<PoolRefusal>,
    /// How far the task's files have been copied to the cluster that it is assigned to, if that is taking a while.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staging: Option<String>,
    /// All attempts, oldest first. Only the last can be live.
    pub attempts: Vec<Attempt>,
}

/// A pool that has refused a task, and is not tried again for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolRefusal {
    pub cluster: ClusterName,
    pub pool: PoolName,
    pub message: String,
}

/// Where a task is in Tolvo. While the task is in a cluster, the [`AttemptPhase`] of its last attempt has the details.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskStage {
    /// The task waits for other jobs to end.
    Blocked(Waiting),
    /// The task waits for the dispatcher to choose a pool.
    Queued {
        /// Why the dispatcher has not placed it yet.
        waiting: Option<Waiting>,
        /// The end of a back-off or of the pause before a retry.
        not_before: Option<Timestamp>,
    },
    /// The task has a pool, and waits for that cluster's leader to submit it. The cluster does not know of it yet.
    Assigned(Box<Assignment>),
    /// The task's last attempt is live.
    Attempted,
    /// The last attempt has ended, and its files are being collected. Users still see the task as running, so that no
    /// dependent job or retry can overwrite the files, and nobody is told of a result that cannot be downloaded yet.
    Collecting,
    /// The task will not run again. Its ending can differ from that of its last attempt, for example if files were
    /// lost.
    Ended(Ending),
}

impl TaskStage {
    /// Queued, with no reason to wait.
    pub(crate) const QUEUED: Self = Self::Queued { waiting: None, not_before: None };

    /// Returns the state of a task that is at this stage and has no live attempt.
    pub fn state_without_attempt(&self) -> State {
        match self {
            Self::Blocked(_) | Self::Queued { .. } | Self::Assigned(_) | Self::Attempted => State::Queued,
            Self::Collecting => State::Running,
            Self::Ended(ending) => ending.state(),
        }
    }

    /// Returns whether a task at this stage is waiting in Tolvo and has no pool.
    pub(crate) fn is_unplaced(&self) -> bool {
        matches!(self, Self::Blocked(_) | Self::Queued { .. })
    }
}

impl Task {
    /// Returns the newest checkpoint, with the attempt that has left it.
    pub fn last_checkpoint(&self) -> Option<(&Attempt, &Checkpoint)> {
        self.attempts.iter().rev().find_map(|attempt| Some((attempt, attempt.checkpoint.as_ref()?)))
    }

    /// Returns how many of the last attempts in a row have run without changing the checkpoint.
    pub fn attempts_without_progress(&self) -> u32 {
        let mut latest = None;
        let mut count = 0;
        for attempt in self.attempts.iter().filter(|attempt| attempt.started_at.is_some()) {
            let digest = attempt.checkpoint.as_ref().map(|checkpoint| &checkpoint.digest).or(latest);
            count = if digest == latest { count + 1 } else { 0 };
            latest = digest;
        }
        count
    }

    pub(crate) fn new(index: u32, stage: TaskStage) -> Self {
        Self {
            index,
            version: 0,
            role: TaskRole::Ordinary,
            stage,
            ready_at: None,
            cancel_requested: false,
            is_unverified: false,
            retries: 0,
            unready_clusters: Vec::new(),
            refusals: Vec::new(),
            staging: None,
            attempts: Vec::new(),
        }
    }

    /// Returns the earliest start of any attempt.
    pub fn started_at(&self) -> Option<Timestamp> {
        self.attempts.iter().filter_map(|attempt| attempt.started_at).min()
    }

    pub fn state(&self) -> State {
        self.live_attempt().map_or_else(|| self.stage.state_without_attempt(), Attempt::state)
    }

    /// Returns the attempt that has not ended, if there is one.
    pub fn live_attempt(&self) -> Option<&Attempt> {
        self.attempts.last().filter(|_| matches!(self.stage, TaskStage::Attempted))
    }

    pub fn next_attempt_number(&self) -> u32 {
        self.attempts.last().map_or(1, |attempt| attempt.number + 1)
    }

    /// Returns the pool to which the task is going, in which it is, or in which it ended.
    pub fn assignment(&self) -> Option<&Assignment> {
        match &self.stage {
            TaskStage::Blocked(_) | TaskStage::Queued { .. } => None,
            TaskStage::Assigned(assignment) => Some(assignment),
            TaskStage::Attempted | TaskStage::Collecting | TaskStage::Ended(_) => {
                self.attempts.last().map(|attempt| &attempt.assignment)
            }
        }
    }

    pub fn ending(&self) -> Option<&Ending> {
        match &self.stage {
            TaskStage::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    /// Returns whether the task is held after a restore, until an operator releases it or fails it.
    pub(crate) fn awaits_an_operator(&self) -> bool {
        self.is_unverified && self.stage.is_unplaced()
    }

    /// Returns why the task is not running yet, or `None` if it is running or has ended.
    pub fn waiting(&self) -> Option<Waiting> {
        if self.awaits_an_operator() {
            let message = "held after a restore, since it may have run after the backup was made";
            return Some(Waiting::new(WaitReason::HeldAfterRestore, message));
        }
        if let Some(withdrawal) = self.live_attempt().and_then(Attempt::active_withdrawal) {
            return Some(waiting_for_withdrawal(withdrawal));
        }

        let phase = self.live_attempt().map(|attempt| &attempt.phase);
        match (&self.stage, phase) {
            (TaskStage::Queued { waiting, .. }, _)
            | (_, Some(AttemptPhase::Sent(waiting) | AttemptPhase::Missed(waiting))) => {
                Some(waiting.clone().unwrap_or_else(|| self.waiting_for_submission()))
            }
            (TaskStage::Assigned(_), _) => Some(match &self.staging {
                Some(progress) => Waiting::new(WaitReason::Staging, progress),
                None => self.waiting_for_submission(),
            }),
            (TaskStage::Blocked(waiting), _) | (_, Some(AttemptPhase::Pending(waiting))) => {
                Some(waiting.clone())
            }
            _ => None,
        }
    }

    fn waiting_for_submission(&self) -> Waiting {
        if self.role == TaskRole::RunsInWorker {
            return Waiting::new(WaitReason::HeldForArray, "waiting for a worker");
        }
        let message = match self.assignment() {
            Some(assignment) => format!("being handed to {}", assignment.cluster),
            None => "a pool is being chosen".to_owned(),
        };
        Waiting::new(WaitReason::Submitting, message)
    }
}

fn waiting_for_withdrawal(withdrawal: &Withdrawal) -> Waiting {
    let purpose = match &withdrawal.destination {
        Some(destination) => format!("since {}/{} can start it now", destination.cluster, destination.pool),
        None if withdrawal.is_recall => "for the peer that sent it".to_owned(),
        None => "to be placed as it was updated".to_owned(),
    };
    Waiting::new(WaitReason::Moving, format!("being taken back, {purpose}"))
}
