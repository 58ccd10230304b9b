//! What differs between schedulers. All of it is pure.

use std::time::Duration;

use tolvo_backend::{ClusterError, Launch};
use tolvo_model::{ByteSize, Cause, Cpus, Delivery, Failure, Inventory, Timestamp, Waiting};

use crate::call::Reply;

pub(crate) type Words = Vec<String>;

pub(crate) trait Scheduler: Send + Sync {
    /// Shell code that defines `scheduler_submit` and `scheduler_cancel`.
    fn library(&self) -> &'static str;

    fn survey_commands(&self) -> Vec<Words>;

    /// Reads the replies to the survey's commands.
    fn read_survey(&self, replies: &[Reply]) -> Result<Survey, ClusterError>;

    /// The arguments of `scheduler_submit` after the attempt's name.
    fn submit_options(&self, launch: &Launch) -> Words;

    fn read_submit(&self, reply: &Reply) -> Delivery;

    /// A command that lists the native jobs with these names, ended ones too.
    fn list_command(&self, names: &[&str]) -> Words;

    fn read_list(&self, reply: &Reply) -> Result<Listing, ClusterError>;
}

pub(crate) struct Survey {
    pub(crate) inventory: Inventory,
    /// Whether each account sees only its own jobs.
    pub(crate) hides_jobs: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Listing {
    pub(crate) rows: Vec<Row>,
    /// Why a job that is missing from `rows` may exist all the same.
    pub(crate) doubt: Option<String>,
}

/// One native job.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) id: String,
    /// `None` where the scheduler has only one user.
    pub(crate) user: Option<String>,
    pub(crate) state: String,
    pub(crate) standing: Standing,
    pub(crate) restarts: u32,
    /// Whether the scheduler may put it back in the queue after a failure that is not its own.
    pub(crate) requeues: bool,
    pub(crate) exit_code: Option<i32>,
    pub(crate) started_at: Option<Timestamp>,
    pub(crate) ended_at: Option<Timestamp>,
    pub(crate) cpus: Option<Cpus>,
    pub(crate) memory: Option<ByteSize>,
}

impl Row {
    pub(crate) fn new(name: &str, id: &str, state: &str, standing: Standing) -> Self {
        Self {
            name: name.to_owned(),
            id: id.to_owned(),
            user: None,
            state: state.to_owned(),
            standing,
            restarts: 0,
            requeues: false,
            exit_code: None,
            started_at: None,
            ended_at: None,
            cpus: None,
            memory: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Standing {
    Pending(Waiting),
    /// Accepted, but it cannot start as it is.
    Stuck(Waiting),
    Running,
    Undecided,
    Ended(Verdict),
}

/// How the scheduler says that a job ended.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Completed,
    /// The job's own exit code says the rest.
    Exited,
    Cancelled,
    Failed(Failure),
}

impl Verdict {
    pub(crate) fn not_launched() -> Self {
        let message = "the job could not be launched; can its node write to `job_dir` in the account's home?";
        Self::Failed(Failure::new(Cause::NodeFailure, message))
    }
}

/// How long a cluster's files and queue take to settle.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience {
    /// For a file written on a node to show on the login host.
    pub(crate) files: Duration,
    /// For somebody to mend what keeps a job from ever starting.
    pub(crate) stuck: Duration,
}
