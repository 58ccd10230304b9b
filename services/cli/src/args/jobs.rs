//! The flags of the commands that submit, list, follow and change jobs.

use clap::{ArgGroup, Args};
use jiff::{civil::DateTime, tz::TimeZone};
use tolvo_api::LabelFilter;
use tolvo_model::{ClusterName, Indices, State, Timespan, Timestamp, UserId};

use super::{
    client::ClientArgs,
    common::JobArgs,
    job_flags::JobFlags,
    spec_flags::{SchedulingFlags, SpecFlags},
};
use crate::{completion, job_reference::JobReference};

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
    /// Pass standard input to the command. Its output then comes here instead of going to the job's log, and the job ends
    /// if this program does
    #[arg(short, long, conflicts_with = "file")]
    pub(crate) interactive: bool,
    /// Like -i, and give the command a terminal, as in: tolvo run -it -- bash
    #[arg(short, long, conflicts_with = "file")]
    pub(crate) tty: bool,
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
    /// Stream the copy's output and exit with its exit code, as `tolvo run` does
    #[arg(short, long)]
    pub(crate) follow: bool,
    #[command(flatten)]
    pub(crate) spec: Box<SpecFlags>,
    #[command(flatten)]
    pub(crate) target: JobArgs,
    /// A program and its arguments to run instead of the original's. For a script, these replace its arguments
    #[arg(last = true, help_heading = "Arguments")]
    pub(crate) command: Vec<String>,
}

#[derive(Args)]
pub(crate) struct WaitArgs {
    /// The jobs, each by its id, a part of its id, its name, or as `last`
    #[arg(required = true, value_name = "JOB", add = completion::jobs())]
    pub(crate) jobs: Vec<JobReference>,
    /// Cancel the jobs if this command is interrupted, instead of detaching
    #[arg(long)]
    pub(crate) cancel_on_exit: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
#[command(group(ArgGroup::new("filter").multiple(true).args(["label", "name", "all"])))]
pub(crate) struct CancelArgs {
    /// The jobs, each by its id, a part of its id, its name, or as `last`
    #[arg(required_unless_present = "filter", conflicts_with_all = ["filter", "user"], value_name = "JOB", add = completion::jobs())]
    pub(crate) jobs: Vec<JobReference>,
    /// Cancel all your unfinished jobs that have this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) label: Vec<LabelFilter>,
    /// Cancel all your unfinished jobs that have this name, after asking
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// Cancel all your unfinished jobs, after asking
    #[arg(long, conflicts_with_all = ["label", "name"])]
    pub(crate) all: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub(crate) yes: bool,
    /// With --label, --name or --all, cancel this user's jobs instead of yours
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
    /// Print the logs of all tasks, with the task at the start of each line
    #[arg(long, conflicts_with_all = ["task", "attempt"])]
    pub(crate) all_tasks: bool,
    /// Print the logs of all nodes, with the node at the start of each line
    #[arg(long, conflicts_with = "node")]
    pub(crate) all_nodes: bool,
    #[command(flatten)]
    pub(crate) target: JobArgs,
}

#[derive(Args)]
pub(crate) struct TopArgs {
    /// The task of an array [default: the first]
    #[arg(long, value_name = "INDEX")]
    pub(crate) task: Option<u32>,
    /// Print once, even on a terminal
    #[arg(long)]
    pub(crate) once: bool,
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
    /// List only your own jobs, as --user me does
    #[arg(long, conflicts_with = "user")]
    pub(crate) mine: bool,
    /// List only jobs that have exactly this name
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// List only jobs submitted within this time, such as 2h, or since this date or time, such as 2026-03-01
    #[arg(long, value_name = "TIME", value_parser = parse_past_time)]
    pub(crate) since: Option<Timestamp>,
    /// List only jobs on this cluster
    #[arg(long, add = completion::clusters())]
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

/// A date or time without an offset is in this machine's time zone.
fn parse_past_time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(text.parse::<Timespan>().ok()?.duration()).ok();
    let local = || Some(text.parse::<DateTime>().ok()?.to_zoned(TimeZone::system()).ok()?.timestamp());
    let time = text.parse().ok().or_else(local).or_else(ago);
    time.ok_or(
        "expected a duration such as 2h or 3d, a date such as 2026-03-01, or a time such as 2026-03-01T14:00",
    )
}
