//! The flags of the commands that submit, list, follow and change jobs.

use clap::Args;
use tolvo_api::LabelFilter;
use tolvo_model::{ClusterName, Indices, JobId, State, UserId};

use super::{
    common::{ClientArgs, JobArgs},
    job_flags::JobFlags,
    spec_flags::{SchedulingFlags, SpecFlags},
};

#[derive(Args)]
pub(crate) struct SubmitArgs {
    /// Make this command safe to repeat: with the same key, it returns the same job
    #[arg(long, value_name = "KEY")]
    pub(crate) idempotency_key: Option<String>,
    #[command(flatten)]
    pub(crate) job: Box<JobFlags>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct PlanArgs {
    #[command(flatten)]
    pub(crate) job: Box<JobFlags>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct ConvertArgs {
    /// Print the spec and the warnings as JSON
    #[arg(long)]
    pub(crate) json: bool,
    #[command(flatten)]
    pub(crate) job: Box<JobFlags>,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    /// Cancel the job if this command is interrupted, instead of detaching
    #[arg(long)]
    pub(crate) cancel_on_exit: bool,
    #[command(flatten)]
    pub(crate) submit: SubmitArgs,
}

#[derive(Args)]
pub(crate) struct UpdateArgs {
    #[command(flatten)]
    pub(crate) scheduling: Box<SchedulingFlags>,
    #[command(flatten)]
    pub(crate) target: JobArgs,
}

#[derive(Args)]
pub(crate) struct RerunArgs {
    /// Make this command safe to repeat: with the same key, it returns the same job
    #[arg(long, value_name = "KEY")]
    pub(crate) idempotency_key: Option<String>,
    /// Rerun only the tasks that have failed
    #[arg(long, conflicts_with = "array")]
    pub(crate) failed: bool,
    /// Rerun only the tasks that have failed or were cancelled
    #[arg(long, conflicts_with_all = ["array", "failed"])]
    pub(crate) unfinished: bool,
    /// Do not wait for the jobs that the original depended on
    #[arg(long, conflicts_with = "after")]
    pub(crate) no_after: bool,
    /// Start from the last checkpoint of the original
    #[arg(long)]
    pub(crate) resume: bool,
    #[command(flatten)]
    pub(crate) spec: Box<SpecFlags>,
    #[command(flatten)]
    pub(crate) target: JobArgs,
}

#[derive(Args)]
pub(crate) struct WaitArgs {
    /// The jobs' ids
    #[arg(required = true, value_name = "JOB")]
    pub(crate) jobs: Vec<JobId>,
    /// Cancel the jobs if this command is interrupted, instead of detaching
    #[arg(long)]
    pub(crate) cancel_on_exit: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct CancelArgs {
    /// The jobs' ids
    #[arg(required_unless_present = "label", conflicts_with_all = ["label", "user"], value_name = "JOB")]
    pub(crate) jobs: Vec<JobId>,
    /// Cancel all your unfinished jobs that have this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) label: Vec<LabelFilter>,
    /// With --label, cancel this user's jobs instead of yours
    #[arg(long)]
    pub(crate) user: Option<UserId>,
    /// Cancel only these tasks of an array, such as 5,10-20
    #[arg(long, value_name = "INDICES")]
    pub(crate) tasks: Option<Indices>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct TasksArgs {
    /// List only tasks in any of these states
    #[arg(long, value_delimiter = ',')]
    pub(crate) state: Vec<State>,
    /// The maximum number of rows, up to 1000
    #[arg(long, default_value_t = 100)]
    pub(crate) limit: u32,
    /// Continue an earlier listing, from the cursor that it printed
    #[arg(long)]
    pub(crate) cursor: Option<String>,
    #[command(flatten)]
    pub(crate) target: JobArgs,
}

#[derive(Args)]
pub(crate) struct LogsArgs {
    /// Keep printing new output until the log is complete
    #[arg(short, long)]
    pub(crate) follow: bool,
    /// Start this many lines before the end
    #[arg(long, visible_alias = "tail", value_name = "COUNT")]
    pub(crate) tail_lines: Option<u64>,
    /// The task of an array [default: the first]
    #[arg(long, value_name = "INDEX")]
    pub(crate) task: Option<u32>,
    /// The attempt [default: the latest, and with --follow also any retries]
    #[arg(long, value_name = "NUMBER")]
    pub(crate) attempt: Option<u32>,
    /// The node of a job that has several [default: 0]
    #[arg(long, value_name = "RANK")]
    pub(crate) node: Option<u32>,
    #[command(flatten)]
    pub(crate) target: JobArgs,
}

#[derive(Args)]
pub(crate) struct ListArgs {
    /// List only jobs in any of these states
    #[arg(long, value_delimiter = ',')]
    pub(crate) state: Vec<State>,
    /// List only this user's jobs
    #[arg(long)]
    pub(crate) user: Option<UserId>,
    /// List only jobs on this cluster
    #[arg(long)]
    pub(crate) cluster: Option<ClusterName>,
    /// List only the job that has, or had, this id in the cluster's scheduler
    #[arg(long, value_name = "ID", requires = "cluster")]
    pub(crate) native_id: Option<String>,
    /// List only jobs with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) label: Vec<LabelFilter>,
    /// The maximum number of rows, up to 1000
    #[arg(long, default_value_t = 50)]
    pub(crate) limit: u32,
    /// Continue an earlier listing, from the cursor that it printed
    #[arg(long)]
    pub(crate) cursor: Option<String>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
