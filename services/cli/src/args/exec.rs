//! The flags of the commands that reach into a running job.

use std::{path::PathBuf, str::FromStr};

use clap::Args;
use tolvo_api::ExecQuery;

use super::{client::ClientArgs, common::JobArgs};
use crate::job_reference::JobReference;

#[derive(Args)]
pub(crate) struct PlaceFlags {
    /// The task of an array [default: the first]
    #[arg(long, value_name = "INDEX")]
    task: Option<u32>,
    /// The node of a job that has several [default: 0]
    #[arg(long, value_name = "RANK")]
    node: Option<u32>,
}

impl PlaceFlags {
    pub(crate) fn query(&self) -> ExecQuery {
        ExecQuery { task: self.task, node: self.node, attach: false }
    }
}

#[derive(Args)]
pub(crate) struct ShellArgs {
    #[command(flatten)]
    pub(crate) place: PlaceFlags,
    #[command(flatten)]
    pub(crate) target: JobArgs,
}

#[derive(Args)]
pub(crate) struct ExecArgs {
    /// Give the command a terminal, as a full-screen program needs
    #[arg(short, long)]
    pub(crate) tty: bool,
    /// Accepted out of habit; standard input is always passed
    #[arg(short, long, hide = true)]
    interactive: bool,
    #[command(flatten)]
    pub(crate) shell: ShellArgs,
    /// The program and its arguments. They do not pass through a shell
    #[arg(last = true, required = true, help_heading = "Arguments")]
    pub(crate) command: Vec<String>,
}

#[derive(Args)]
pub(crate) struct CopyArgs {
    /// The file or directory to copy: a path on this machine, or JOB:PATH
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    pub(crate) source: Location,
    /// Its new path, or an existing directory to put it in: a path on this machine, or JOB:PATH
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    pub(crate) destination: Location,
    #[command(flatten)]
    pub(crate) place: PlaceFlags,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Clone)]
pub(crate) enum Location {
    Here(PathBuf),
    /// The path starts with `/`, `./` or `~/`, so no program takes it for an option.
    InJob(JobReference, String),
}

impl FromStr for Location {
    type Err = &'static str;

    /// As for `scp`, a colon names a job unless a slash comes before it.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_drive = |name: &str| cfg!(windows) && name.len() == 1;
        match text.split_once(':').filter(|(job, _)| !job.contains(['/', '\\']) && !is_drive(job)) {
            None => Ok(Self::Here(text.into())),
            Some((job, "~")) => Ok(Self::InJob(job.parse()?, "~/".to_owned())),
            Some((job, path)) if path.starts_with('/') || path.starts_with("~/") => {
                Ok(Self::InJob(job.parse()?, path.to_owned()))
            }
            Some((job, path)) => Ok(Self::InJob(job.parse()?, format!("./{path}"))),
        }
    }
}

#[derive(Args)]
pub(crate) struct SshProxyArgs {
    /// The name that was given to ssh, such as JOB.tolvo or task-3.node-1.JOB.tolvo
    pub(crate) host: String,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
