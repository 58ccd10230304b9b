//! The flags of `tolvo download` and `tolvo clean`.

use std::path::PathBuf;

use clap::Args;
use tolvo_model::Timespan;

use super::{client::ClientArgs, common::JobArgs};
use crate::{completion, job_reference::JobReference};

#[derive(Args)]
pub(crate) struct DownloadArgs {
    /// The directory to download to. Older files of the same name are replaced, and each task of an array gets a
    /// subdirectory, which tasks.json describes [default: the job's id]
    #[arg(long, value_name = "DIRECTORY")]
    pub(crate) to: Option<PathBuf>,
    /// Also replace local files that are newer than the job's
    #[arg(long)]
    pub(crate) overwrite: bool,
    /// Download only this task of an array
    #[arg(long, value_name = "INDEX")]
    pub(crate) task: Option<u32>,
    /// The attempt [default: the latest]
    #[arg(long, value_name = "NUMBER")]
    pub(crate) attempt: Option<u32>,
    #[command(flatten)]
    pub(crate) target: JobArgs,
    /// Files, directories or patterns in the job's working directory or, unless you own the job, among its
    /// outputs [default: the job's outputs, or if it names none, everything that it created or changed]
    #[arg(value_name = "PATH")]
    pub(crate) paths: Vec<String>,
    /// List the files in the working directory instead of downloading them
    #[arg(long, conflicts_with_all = ["to", "overwrite"])]
    pub(crate) list: bool,
}

#[derive(Args)]
pub(crate) struct CleanArgs {
    /// The jobs, each by its id, a part of its id, its name, or as `last`
    #[arg(required_unless_present = "older_than", conflicts_with = "older_than", add = completion::jobs())]
    pub(crate) jobs: Vec<JobReference>,
    /// Clean all your jobs that ended at least this long ago, such as 30d
    #[arg(long, value_name = "TIME")]
    pub(crate) older_than: Option<Timespan>,
    /// Show what would be removed, and remove nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Do not ask for confirmation. The question is asked only on a terminal
    #[arg(long, short)]
    pub(crate) yes: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
