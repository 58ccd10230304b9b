//! The flags that many commands share.

use std::path::PathBuf;

use clap::Args;

use super::client::ClientArgs;
use crate::{completion, job_reference::JobReference};

#[derive(Args)]
pub(crate) struct JobArgs {
    /// The job: its id, the start or the end of its id, its name, or `last` for your newest
    #[arg(help_heading = "Arguments", add = completion::jobs())]
    pub(crate) job: JobReference,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct ConfigArgs {
    /// The gateway's configuration file
    #[arg(long, env = "TOLVO_CONFIG", value_name = "FILE", default_value = "tolvo.toml")]
    pub(crate) config: PathBuf,
}
