//! The subcommands of `tolvo admin`.

use clap::{Args, Subcommand};
use tolvo_model::ClusterName;

use super::{
    accounts::AuditArgs, client::ClientArgs, common::JobArgs, jobs::ListArgs, server::ServerAdminCommand,
};
use crate::{completion, job_reference::JobReference};

#[derive(Subcommand)]
pub(crate) enum AdminCommand {
    #[command(flatten)]
    Server(ServerAdminCommand),
    /// Release jobs that are held after a restore, although they may already have run (operators only)
    #[command(after_help = "Example:\n  tolvo admin release \"$job\"")]
    Release(ResolveArgs),
    /// Mark jobs that are held after a restore as lost (operators only)
    #[command(after_help = "Example:\n  tolvo admin fail --all")]
    Fail(ResolveArgs),
    /// Mark jobs on a permanently unreachable cluster as lost (operators only)
    #[command(after_help = "Example:\n  tolvo admin abandon \"$job\"")]
    Abandon(ResolveArgs),
    /// List the jobs of every project (operators only)
    #[command(after_help = "Example:\n  tolvo admin ls --cluster dgx --native-id 48151")]
    Ls(ListArgs),
    /// Cancel a job of any project (operators only)
    #[command(after_help = "Example:\n  tolvo admin cancel \"$job\"")]
    Cancel(JobArgs),
    /// Stop placing new jobs on a cluster (operators only)
    #[command(after_help = "Example:\n  tolvo admin drain dgx --reason 'new drivers, until 14:00'")]
    Drain {
        /// The cluster's name
        cluster: ClusterName,
        /// The explanation that users with waiting jobs see
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Place jobs on a drained cluster again (operators only)
    #[command(after_help = "Example:\n  tolvo admin resume dgx")]
    Resume {
        /// The cluster's name
        cluster: ClusterName,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Show the audit log of actions outside any project (operators only)
    #[command(after_help = "Example:\n  tolvo admin audit")]
    Audit(AuditArgs),
}

#[derive(Args)]
pub(crate) struct ResolveArgs {
    /// The jobs, each by its id, a part of its id, its name, or as `last`
    #[arg(required_unless_present = "all", add = completion::jobs())]
    pub(crate) jobs: Vec<JobReference>,
    /// Choose every job that the command applies to, in every project
    #[arg(long, conflicts_with = "jobs")]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
