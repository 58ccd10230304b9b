//! The inputs of the transition function.

use crate::{
    kept_files::FilesChange,
    measurement::AttemptUsage,
    names::{AttemptName, JobId},
    observation::{Poll, SubmitError, SubmitOutcome, WithdrawOutcome},
    record::{Assignment, Attempt, Checkpoint, Collected, SavedFiles, Task, Update},
    spec::{Indices, Occasion},
    status::{State, Waiting},
    units::Timespan,
    workers::WorkerChange,
};

/// Something that has happened to a job, or that somebody wants to happen.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// A user cancels the whole job.
    Cancel,
    /// A user cancels some tasks of an array.
    CancelTasks(Indices),
    /// The peer that sent the job wants to end it, but only if it has not started.
    Recall,
    /// A job that this job depends on has been found in `state`.
    DependencyState { job: JobId, state: State },
    /// A user changes the spec. The update affects only the tasks that have not started.
    Update(Box<Update>),
    /// The record has been restored from a backup.
    Restored,
    /// An operator decides about tasks whose fate Tolvo cannot know.
    Resolve(Resolution),
    /// The email for this occasion has been sent, or can never be sent.
    MailHandled(Occasion),
    /// Something has happened to the files that the job has left.
    Files(FilesChange),
    /// A decision about a task. It takes effect only if the task is still at the `version` on which it was based.
    Decided { task: u32, version: u64, decision: Decision },
    /// A fact about an attempt. It stays true, so it takes effect even if the task has changed meanwhile.
    Learned { attempt: AttemptName, fact: Fact },
    /// The leader of a worker has learned or decided something about its tasks.
    Worker { worker: AttemptName, change: WorkerChange },
}

/// A change that is valid only for the version of the task from which it was worked out.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// The task stays in Tolvo's queue, for this reason.
    Hold(Waiting),
    /// The task fails, because no pool can run it any more.
    Reject(String),
    /// The task goes to this pool.
    Assign(Box<Assignment>),
    /// The live attempt is to be withdrawn. If it has not started, the task then goes to this pool.
    Move(Box<Assignment>),
    /// The task's files are being copied to its cluster. The text says how far that has got.
    Stage(String),
    /// The task returns to the queue, because its cluster could not be prepared for it.
    Unassign(SubmitError),
    /// A new attempt is recorded under this name. The cluster may be called only after this has been stored.
    BeginAttempt(AttemptName),
    /// The live attempt is about to be submitted again. The cluster may be called only after this has been stored.
    Resubmit,
    /// The live attempt cannot be submitted again, for example because one of its secrets has been removed.
    CannotResubmit(SubmitError),
    /// A poll has returned this result for the live attempt.
    Observe(Poll),
}

/// The result of a step that was taken for an attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    /// A submission has had this result.
    Submitted(SubmitOutcome),
    /// The cluster has been told to cancel the attempt.
    StopSent,
    /// A withdrawal has had this result.
    Withdrawn(WithdrawOutcome),
    /// The running attempt has used this much.
    Measured(AttemptUsage),
    /// The attempt has been idle for this long, which its project does not allow.
    Idle(Timespan),
    /// The logs of all nodes are complete.
    LogCopied,
    /// The files of a pod that is being evicted have been stored.
    FilesSaved(SavedFiles),
    /// The attempt's checkpoint has been stored, or has been examined where it stays.
    CheckpointSaved(Checkpoint),
    /// The attempt's files have been collected, or given up.
    Collected(Collected),
    /// The log or the files could not be copied, for this reason. It is ignored until the attempt has ended.
    CopyFailed(String),
}

/// What an operator decides about tasks whose fate Tolvo cannot know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resolution {
    /// The tasks that are held after a restore may run, possibly for the second time.
    Release,
    /// The tasks that are held after a restore end as lost.
    Fail,
    /// The tasks whose cluster cannot be polled end as lost, although they may still be running there. Logs and files
    /// that cannot be copied are given up.
    Abandon,
}

impl Resolution {
    pub const fn verb(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Fail => "fail",
            Self::Abandon => "abandon",
        }
    }
}

impl Change {
    /// Returns whether a failover of the store must not undo this change. That is so if a user is told that the change
    /// was made, or if a cluster is called because of it.
    pub fn must_survive_failover(&self) -> bool {
        match self {
            Self::Cancel | Self::CancelTasks(_) | Self::Recall | Self::Update(_) | Self::Resolve(_) => true,
            Self::Decided { decision, .. } => {
                matches!(decision, Decision::BeginAttempt(_) | Decision::Resubmit)
            }
            Self::Worker { change, .. } => matches!(change, WorkerChange::HandOut(_)),
            Self::Files(change) => matches!(change, FilesChange::RequestRemoval(_)),
            Self::DependencyState { .. } | Self::Restored | Self::MailHandled(_) | Self::Learned { .. } => {
                false
            }
        }
    }
}

impl Task {
    /// Returns the change that applies `decision`, provided that the task is then still at its current version.
    pub fn change(&self, decision: Decision) -> Change {
        Change::Decided { task: self.index, version: self.version, decision }
    }
}

impl Attempt {
    /// Returns the change that records `fact` about this attempt.
    pub fn change(&self, fact: Fact) -> Change {
        Change::Learned { attempt: self.name.clone(), fact }
    }
}
