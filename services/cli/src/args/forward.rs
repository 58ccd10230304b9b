//! The flags of `tolvo forward` and `tolvo notebook`.

use clap::Args;
use tolvo_model::PortName;

use super::{client::ClientArgs, spec_flags::SpecFlags};
use crate::{completion, job_reference::JobReference};

#[derive(Args)]
pub(crate) struct ForwardArgs {
    /// The job: its id, the start or the end of its id, its name, or `last` for your newest
    #[arg(add = completion::jobs())]
    pub(crate) job: JobReference,
    /// The name of a port that the job declared with --port
    pub(crate) name: PortName,
    /// The task of an array [default: the first]
    #[arg(long, value_name = "INDEX")]
    pub(crate) task: Option<u32>,
    /// The port on this machine [default: a free one]
    #[arg(long, value_name = "NUMBER")]
    pub(crate) local_port: Option<u16>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

#[derive(Args)]
pub(crate) struct NotebookArgs {
    /// A notebook to attach to [default: your newest one with the same flags, or else a new one]
    #[arg(add = completion::jobs())]
    pub(crate) job: Option<JobReference>,
    /// Start a new notebook even if one with the same flags is running
    #[arg(long, conflicts_with = "job")]
    pub(crate) new: bool,
    /// The port on this machine [default: 8888, or a free one if that is taken]
    #[arg(long, value_name = "NUMBER")]
    pub(crate) local_port: Option<u16>,
    /// Extra options for JupyterLab
    #[arg(last = true)]
    pub(crate) options: Vec<String>,
    #[command(flatten)]
    pub(crate) spec: Box<SpecFlags>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
