//! What a task needs next, from its placement to its cleanup.
//!
//! [`Task::next_steps`] is the only place that reads a record's flags to decide on work. The store derives its
//! worklists from the steps, and each loop of the engine collects one kind of step and performs it in batches. A loop
//! reports its result as a [`Change`](crate::transition::Change), and the changed record then asks for the following steps.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    names::ClusterName,
    record::{Assignment, Attempt, AttemptPhase, Task, TaskStage},
    status::WaitReason,
    workers::TaskRole,
};

/// How long a cluster gets to act on a cancel before the cancel is sent again.
const CANCEL_RETRY_INTERVAL: Duration = Duration::from_secs(15);

/// Something that has to happen for a task to make progress.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<'a> {
    /// The dispatcher must watch the jobs that the task depends on, and report when they end.
    AwaitDependencies,
    /// An operator must release or fail the task, because it was restored from a backup and may have run already.
    AwaitOperator,
    /// The dispatcher must choose a pool.
    Place { not_before: Option<Timestamp> },
    /// The cluster's leader must record a new attempt, and then submit it.
    Submit(&'a Assignment),
    /// The leader of the attempt's cluster must act on an attempt that is already recorded.
    Attempt(&'a Attempt, AttemptStep),
}

/// Something that a cluster's leader does for a recorded attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AttemptStep {
    /// Ask the cluster for the attempt's status.
    Poll,
    /// Submit the attempt again under the same name, because polls have shown that it did not arrive.
    Resubmit,
    /// Tell the cluster to stop the attempt.
    Cancel,
    /// Take the attempt out of the cluster's queue, unless it has started.
    Withdraw,
    /// Copy the job's upload, and the files that were saved from its last run, to the node that is waiting for them.
    StageUpload,
    /// Hand tasks to a worker, and copy their results and logs.
    ServeWorker,
    /// Copy new output into the store.
    CopyLog,
    /// Keep a disk that does not outlive the job available until its files are collected.
    ExtendFileHold,
    /// Store the files of a pod that ends before its attempt does, because it is evicted or has finished early.
    SaveFiles,
    /// Store the attempt's outputs and measure its working directory.
    CollectFiles,
    /// Give up on the log and the files once copying has failed for longer than the cluster's `copy_timeout`.
    EnforceCopyTimeout,
    /// Give up on the log and the files at once, because an operator has abandoned the job.
    AbandonCopy,
    /// Remove what Tolvo created in the cluster. This is the last step. The store copies it to the cleanup queue when
    /// it first appears, and the record is not told when it is done.
    CleanUp,
}

impl Task {
    /// Returns every step that the task needs. Several can apply at once: a running attempt is polled while its log is
    /// copied, and a retry is placed while the log of the failed attempt is still being copied.
    ///
    /// The result depends on the record alone, so it can be indexed. [`Step::is_due`] adds the clock. Moving a waiting
    /// task to a better pool is never needed for progress, so it is not a step; routing decides when to try that.
    pub fn next_steps(&self) -> impl Iterator<Item = Step<'_>> {
        let stage_step = match &self.stage {
            TaskStage::Blocked(_) => Some(Step::AwaitDependencies),
            TaskStage::Queued { .. } if self.is_unverified || self.role == TaskRole::RunsInWorker => None,
            TaskStage::Queued { not_before, .. } => Some(Step::Place { not_before: *not_before }),
            TaskStage::Assigned(assignment) => Some(Step::Submit(assignment)),
            TaskStage::Attempted | TaskStage::Collecting | TaskStage::Ended(_) => None,
        };
        let operator_step = self.awaits_an_operator().then_some(Step::AwaitOperator);
        let attempt_steps = self
            .attempts
            .iter()
            .flat_map(|attempt| attempt.next_steps().map(move |step| Step::Attempt(attempt, step)));

        stage_step.into_iter().chain(operator_step).chain(attempt_steps)
    }

    /// Returns the steps that may be taken at `now`.
    pub fn due_steps(&self, now: Timestamp) -> impl Iterator<Item = Step<'_>> {
        self.next_steps().filter(move |step| step.is_due(now))
    }

    /// Returns whether the task will never change again, because it has ended and only cleanup is left.
    pub fn is_settled(&self) -> bool {
        self.ending().is_some()
            && self.next_steps().all(|step| matches!(step, Step::Attempt(_, AttemptStep::CleanUp)))
    }

    /// Returns the time from which the dispatcher may place the task, or `None` if the task needs no placement.
    pub fn dispatch_due(&self) -> Option<Timestamp> {
        self.next_steps().find(|step| matches!(step, Step::Place { .. })).map(Step::due_at)
    }
}

impl Attempt {
    /// Returns this attempt's part of [`Task::next_steps`].
    fn next_steps(&self) -> impl Iterator<Item = AttemptStep> {
        let has_ended = self.ending().is_some();

        // At most one request goes to the scheduler. A cancel overrides a withdrawal, and both prevent a resubmit.
        let scheduler_request = match &self.phase {
            AttemptPhase::Ended(_) => None,
            _ if self.stop.is_some() => Some(AttemptStep::Cancel),
            _ if self.withdrawal.is_some() => Some(AttemptStep::Withdraw),
            AttemptPhase::Missed(_) => Some(AttemptStep::Resubmit),
            AttemptPhase::Sent(_) | AttemptPhase::Pending(_) | AttemptPhase::Running => None,
        };
        let awaits_upload =
            matches!(&self.phase, AttemptPhase::Pending(waiting) if waiting.reason == WaitReason::Staging);
        // A requeued attempt is pending and has output. An attempt can also end before any poll has seen it start.
        let may_have_output = self.started_at.is_some() || self.phase == AttemptPhase::Running || has_ended;
        // In a job with several nodes, one node can finish long before the others.
        let some_node_may_have_ended = has_ended || self.assignment.ranks > 1;

        let give_up =
            if self.is_abandoned { AttemptStep::AbandonCopy } else { AttemptStep::EnforceCopyTimeout };

        let steps = [
            (!has_ended).then_some(AttemptStep::Poll),
            scheduler_request,
            awaits_upload.then_some(AttemptStep::StageUpload),
            (may_have_output && !self.log_is_copied).then_some(AttemptStep::CopyLog),
            (some_node_may_have_ended && self.has_files_to_collect()).then_some(AttemptStep::ExtendFileHold),
            (self.serves_tasks && may_have_output).then_some(AttemptStep::ServeWorker),
            (self.has_files_to_save && !has_ended && !self.serves_tasks).then_some(AttemptStep::SaveFiles),
            self.awaits_collection().then_some(AttemptStep::CollectFiles),
            (has_ended && !self.is_closed()).then_some(give_up),
            self.is_closed().then_some(AttemptStep::CleanUp),
        ];
        // For a task in a worker, the worker's step `ServeWorker` does all that concerns its cluster.
        let is_in_worker = self.assignment.in_worker.is_some();
        steps
            .into_iter()
            .flatten()
            .filter(move |step| !is_in_worker || [AttemptStep::CollectFiles, give_up].contains(step))
    }

    /// Returns whether `step` is among this attempt's next steps.
    pub fn needs(&self, step: AttemptStep) -> bool {
        self.next_steps().any(|needed| needed == step)
    }
}

impl<'a> Step<'a> {
    /// Returns the earliest time at which the step may be taken.
    pub fn due_at(self) -> Timestamp {
        let not_before = match self {
            Self::Place { not_before } => not_before,
            Self::Attempt(attempt, AttemptStep::Cancel) => {
                let last_sent = attempt.stop.as_ref().and_then(|stop| stop.sent_at);
                last_sent.map(|sent| sent.checked_add(CANCEL_RETRY_INTERVAL).unwrap_or(Timestamp::MAX))
            }
            _ => None,
        };
        not_before.unwrap_or(Timestamp::MIN)
    }

    pub fn is_due(self, now: Timestamp) -> bool {
        self.due_at() <= now
    }

    /// Returns the placement that the step belongs to, or `None` for the steps that come before placement.
    pub fn assignment(self) -> Option<&'a Assignment> {
        match self {
            Self::AwaitDependencies | Self::AwaitOperator | Self::Place { .. } => None,
            Self::Submit(assignment) => Some(assignment),
            Self::Attempt(attempt, _) => Some(&attempt.assignment),
        }
    }

    /// Returns the cluster whose leader takes the step.
    pub fn cluster(self) -> Option<&'a ClusterName> {
        self.assignment().map(|assignment| &assignment.cluster)
    }
}
