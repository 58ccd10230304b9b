//! What backends report about attempts, in terms that are the same for every scheduler. None of it is stored as it is.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    measurement::AttemptUsage,
    record::Allocation,
    status::{Cause, Ending, Failure, WaitReason, Waiting},
    usage::Run,
};

/// The result of submitting an attempt to its cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum SubmitOutcome {
    Accepted {
        native_id: String,
    },
    /// The cluster definitely does not have this submission.
    NotTaken(SubmitError),
    /// The call failed for this reason, and the cluster may or may not have the attempt.
    Unknown(String),
    /// The attempt has failed before it reached the scheduler, and no copy of it can start. It may have a log.
    Failed(Failure),
}

/// Why a cluster has definitely not taken a job.
#[derive(Clone, Debug, PartialEq)]
pub enum SubmitError {
    /// The cluster will never take the job.
    Refused(String),
    /// The cluster may take the job later.
    Later(Waiting),
}

impl SubmitError {
    pub fn later(reason: WaitReason, message: impl ToString) -> Self {
        Self::Later(Waiting::new(reason, message.to_string()))
    }
}

/// The result of withdrawing an attempt from its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WithdrawOutcome {
    /// The attempt's command has not run, and never will.
    NeverStarted,
    /// The withdrawal came too late, and the attempt continues.
    Started,
}

/// An observation, with the times that are needed to interpret it.
#[derive(Clone, Debug, PartialEq)]
pub struct Poll {
    pub observation: Observation,
    /// When the poll began. Grace periods are measured up to this time, because a stalled replica may store the result
    /// much later.
    pub asked_at: Timestamp,
    /// When the cluster last answered a poll before this one.
    pub last_successful_poll: Option<Timestamp>,
}

/// What one poll says about one attempt.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// The cluster has the attempt.
    Seen(Box<NativeStatus>),
    /// The cluster answered, and definitely does not have the attempt.
    Absent {
        /// The attempt's native id, if it left evidence of having been in the cluster.
        trace: Option<String>,
        /// How long evidence of the attempt's end could still take to appear.
        grace: Duration,
    },
    /// The cluster could not be asked, for this reason.
    PollFailed(String),
    /// The adapter has not asked the cluster, because it did so recently or must spare the scheduler.
    Skipped,
}

/// An attempt's status as its cluster reports it.
#[derive(Clone, Debug, PartialEq)]
pub struct NativeStatus {
    pub native_id: String,
    /// The scheduler's own word for the state.
    pub native_state: String,
    pub phase: NativePhase,
    /// How often the scheduler has requeued the job, if the scheduler counts that.
    pub restarts: Option<u32>,
    /// The runs that ended in a requeue, if the cluster remembers them.
    pub earlier_runs: Option<Vec<Run>>,
    /// Whether the cluster always reports a job that a cancel has ended as cancelled. If so, a failure is the job's
    /// own.
    pub accounts_for_stops: bool,
    /// Whether the attempt has ended and keeps its resources until it is cleaned up, as a pod with a sidecar does.
    pub holds_resources: bool,
    /// Whether a disk is about to be deleted, and waits a short time for its files to be saved.
    pub has_files_to_save: bool,
    pub started_at: Option<Timestamp>,
    pub allocated: Option<Allocation>,
    pub nodes: Option<String>,
    /// What the attempt has used, if the poll has learned that.
    pub usage: Option<AttemptUsage>,
}

impl NativeStatus {
    pub fn new(native_id: impl Into<String>, native_state: impl Into<String>, phase: NativePhase) -> Self {
        Self {
            native_id: native_id.into(),
            native_state: native_state.into(),
            phase,
            restarts: None,
            earlier_runs: None,
            accounts_for_stops: false,
            holds_resources: false,
            has_files_to_save: false,
            started_at: None,
            allocated: None,
            nodes: None,
            usage: None,
        }
    }
}

impl From<NativeStatus> for Observation {
    fn from(status: NativeStatus) -> Self {
        Self::Seen(Box::new(status))
    }
}

/// What a single poll says that an attempt is doing. The transition function combines this with the attempt's history
/// to get the stored [`AttemptPhase`](crate::record::AttemptPhase). That is why it has inconclusive variants, which the
/// stored phase lacks.
#[derive(Clone, Debug, PartialEq)]
pub enum NativePhase {
    /// The job waits in the cluster's queue.
    Pending(Waiting),
    /// The job waits, and will not start unless somebody fixes something.
    Stuck(Waiting, StuckDeadline),
    Running,
    /// The job is between states, or in a state that Tolvo does not know. This only shows that the cluster has the job.
    Undecided,
    /// The scheduler says that the job succeeded, but nothing shows yet that its command ran. The attempt fails with
    /// `otherwise` if no proof comes `within` this time.
    Unconfirmed {
        otherwise: Failure,
        within: Duration,
    },
    /// The cluster accepted the job and then refused it. It certainly never started, so another pool may still run it.
    Refused(String),
    Ended(Ending),
}

/// An attempt that stays stuck for as long as `after` is stopped, and fails with `cause`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StuckDeadline {
    pub cause: Cause,
    pub after: Duration,
}
