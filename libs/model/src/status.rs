//! A job's status as users see it: its state, why it waits, and how it ended.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{finding::FindingCode, size_limits::limit_message, string_enum, validation::ParseError};

/// The state of a job or a task. The states `succeeded`, `failed` and `cancelled` are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The job waits in Tolvo.
    Queued,
    /// The job waits in a cluster's queue.
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Pending, Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled];

    pub const fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed | Self::Cancelled)
    }

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for State {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let known = Self::ALL.into_iter().find(|state| state.as_str() == text);
        known.ok_or_else(|| ParseError::unknown_value(text, &Self::ALL.map(Self::as_str)))
    }
}

string_enum! {
    /// Why a job failed.
    pub enum Cause else Other {
        /// The command ended with a code other than 0, or could not be started.
        ExitCode = "exit_code",
        /// The job was killed for using more memory than it was given.
        OutOfMemory = "out_of_memory",
        /// The job reached its time limit, or missed its deadline.
        TimeLimit = "time_limit",
        /// The cluster stopped the job to make room for other work.
        Preempted = "preempted",
        /// The job's node failed, or could not launch it.
        NodeFailure = "node_failure",
        /// The job's image could not be pulled.
        Image = "image",
        /// The job's login scripts, modules, conda environment or upload could not be set up, so the command did not run.
        Environment = "environment",
        /// The cluster refused the job, or would never have started it.
        Rejected = "rejected",
        /// A job that this job depends on did not end as required.
        Dependency = "dependency",
        /// The command succeeded in a pod, but the files that it wrote could not all be stored.
        Outputs = "outputs",
        /// The job left the cluster with no sign of how it ended.
        Lost = "lost",
        /// Any other cause, including those that a newer release may add.
        Other = "other",
    }
}

string_enum! {
    /// Why a job has not started.
    pub enum WaitReason else Other {
        /// Tolvo is choosing a pool or submitting the job.
        Submitting = "submitting",
        /// The job was submitted, and the cluster has not confirmed that it has the job.
        Unconfirmed = "unconfirmed",
        /// The cluster cannot be reached.
        ClusterUnreachable = "cluster_unreachable",
        /// The scheduler has the job, and has not said why it waits.
        Scheduling = "scheduling",
        /// The hardware is busy.
        Busy = "busy",
        /// Other jobs are ahead in the cluster's queue.
        Priority = "priority",
        /// The nodes that the job needs are down, drained or reserved, or the cluster has no such nodes at present.
        NodesUnavailable = "nodes_unavailable",
        /// A quota or limit of the cluster holds the job back.
        Quota = "quota",
        /// Somebody has put the job on hold.
        OnHold = "on_hold",
        /// The scheduler stopped the job and will run it again.
        Requeued = "requeued",
        /// The job has a node and is being set up.
        Starting = "starting",
        /// The job's files are being copied to its cluster or its node, or its environment is being built.
        Staging = "staging",
        /// An operator has drained the job's cluster.
        ClusterDrained = "cluster_drained",
        /// The job is being withdrawn from a cluster's queue, to be placed again.
        Moving = "moving",
        /// A job that this job depends on has not ended.
        AwaitsDependency = "awaits_dependency",
        /// Other tasks of the same array come first.
        HeldForArray = "held_for_array",
        /// An attempt has failed, and the next follows after a pause.
        Retry = "retry",
        /// The job was restored from a backup and may have run, so an operator must release it or fail it.
        HeldAfterRestore = "held_after_restore",
        /// No pool fits the job any more, because the configuration or a cluster's inventory has changed.
        NoPool = "no_pool",
        /// The job's image cannot be pulled.
        ImagePull = "image_pull",
        /// The cluster has the job, but will not start it as it is.
        CannotStart = "cannot_start",
        /// Any other reason. The message quotes the scheduler.
        Other = "other",
    }
}

string_enum! {
    /// What a warning is about.
    pub enum WarningCode else Other {
        /// The job gets more of something than it asked for.
        RoundedUp = "rounded_up",
        /// Part of a job file has no effect.
        Ignored = "ignored",
        /// Part of a job file is interpreted differently from how its scheduler would interpret it.
        Changed = "changed",
        /// Part of a job file works only on the scheduler that it was written for.
        NotPortable = "not_portable",
        /// The job has no upload and no absolute `workdir`, so it starts in or under the remote home.
        NoWorkdir = "no_workdir",
        /// A module or conda environment is not among those that its cluster is known to have.
        UnlistedSoftware = "unlisted_software",
        /// No pool is known to take the job under the user's account, so the cluster may still reject it.
        UnconfirmedAccess = "unconfirmed_access",
        /// The job asks for mail, and none can be sent.
        NoMail = "no_mail",
        /// The command has text that only a shell, or `substitute`, would interpret.
        NoShell = "no_shell",
        /// An output does not exist, or could not be collected.
        OutputMissing = "output_missing",
        /// An output was left out, because the job's outputs exceed the size limit.
        OutputTooLarge = "output_too_large",
        /// Any other warning, including those that a newer release may add.
        Other = "other",
    }
}

/// Why a job waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Waiting {
    pub reason: WaitReason,
    pub message: String,
    /// The finding that explains the wait, if it is more specific than `reason`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<FindingCode>,
    /// The job's position in the cluster's queue, counted from 1, if the cluster reports it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<u32>,
    /// When the scheduler expects to start the job if every job ahead of it runs until its time limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub planned_start: Option<Timestamp>,
}

impl Waiting {
    pub fn new(reason: WaitReason, message: impl Into<String>) -> Self {
        Self { reason, message: limit_message(message), finding: None, position: None, planned_start: None }
    }

    pub fn explained_by(self, finding: FindingCode) -> Self {
        Self { finding: Some(finding), ..self }
    }
}

/// Why a job failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
    /// The finding that explains the failure, if it is more specific than `cause`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finding: Option<FindingCode>,
    /// The rank of the node on which the command failed first, in a job with several.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<u32>,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: limit_message(message), finding: None, node: None }
    }
}

/// Something about a request that its author may not expect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Warning {
    pub code: WarningCode,
    pub message: String,
    /// The line of the job file that the warning is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The field of the spec that the warning is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
}

impl Warning {
    pub fn new(code: WarningCode, message: impl fmt::Display) -> Self {
        Self { code, message: limit_message(message.to_string()), line: None, field: None }
    }

    /// Names the field of the spec that the warning is about.
    pub fn about(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}

/// How a task or an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    Failed(Failure),
    Cancelled,
}

impl Outcome {
    pub(crate) fn rejected(message: &str) -> Self {
        Self::Failed(Failure::new(Cause::Rejected, message))
    }
}

/// How and when a task or an attempt ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    pub at: Timestamp,
}

impl Ending {
    pub fn new(outcome: Outcome, at: Timestamp) -> Self {
        Self { outcome, exit_code: None, at }
    }

    /// Names the node on which the command failed first, unless the failure is one of the whole job.
    pub fn on_node(mut self, node: Option<u32>) -> Self {
        if let Outcome::Failed(failure) = &mut self.outcome
            && matches!(failure.cause, Cause::ExitCode | Cause::OutOfMemory | Cause::Environment)
        {
            failure.node = node;
        }
        self
    }

    /// Returns the ending of a command about which only the exit code is known.
    pub fn by_exit_code(code: i32, at: Timestamp) -> Self {
        let failed = |message: String| Outcome::Failed(Failure::new(Cause::ExitCode, message));
        let outcome = match code {
            0 => Outcome::Succeeded,
            // A shell reports a command that a signal has killed as 128 plus the signal's number.
            129..=192 => {
                failed(format!("the command exited with code {code}, as after signal {}", code - 128))
            }
            _ => failed(format!("the command exited with code {code}")),
        };
        Self { outcome, exit_code: Some(code), at }
    }

    pub fn state(&self) -> State {
        match self.outcome {
            Outcome::Succeeded => State::Succeeded,
            Outcome::Failed(_) => State::Failed,
            Outcome::Cancelled => State::Cancelled,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match &self.outcome {
            Outcome::Failed(failure) => Some(failure),
            Outcome::Succeeded | Outcome::Cancelled => None,
        }
    }
}

impl Waiting {
    /// Returns the code of the finding that explains the wait.
    pub fn code(&self) -> FindingCode {
        use FindingCode as Code;
        self.finding.unwrap_or(match self.reason {
            WaitReason::Submitting | WaitReason::Unconfirmed | WaitReason::Scheduling => Code::Submitting,
            WaitReason::ClusterUnreachable => Code::ClusterUnreachable,
            WaitReason::ClusterDrained => Code::ClusterDrained,
            WaitReason::Busy => Code::Busy,
            WaitReason::Priority => Code::Priority,
            WaitReason::NodesUnavailable => Code::NodesUnavailable,
            WaitReason::Quota => Code::SchedulerLimit,
            WaitReason::OnHold => Code::OnHold,
            WaitReason::Requeued => Code::Requeued,
            WaitReason::Starting | WaitReason::Staging => Code::Starting,
            WaitReason::Moving => Code::Moved,
            WaitReason::AwaitsDependency => Code::AwaitsDependency,
            WaitReason::HeldForArray => Code::HeldForArray,
            WaitReason::HeldAfterRestore => Code::HeldAfterRestore,
            WaitReason::Retry => Code::Retried,
            WaitReason::ImagePull => Code::ImagePull,
            WaitReason::CannotStart => Code::CannotStart,
            WaitReason::NoPool => Code::NoPool,
            WaitReason::Other => Code::Other,
        })
    }
}
