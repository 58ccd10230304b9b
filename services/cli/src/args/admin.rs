//! The commands of those who run a gateway.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use tolvo_model::{ClusterName, JobId, Timespan, UserId};

use super::{AddClusterArgs, AuditArgs, CheckArgs, ClientArgs, InitArgs, JobArgs, ListArgs};

#[derive(Subcommand)]
pub(crate) enum Admin {
    /// Write a first configuration; on the gateway's machine
    #[command(after_help = "Example:\n  tolvo admin init --project vision --user ada")]
    Init(InitArgs),
    /// Find out what a cluster has, and add it to the configuration; on the gateway's machine
    #[command(
        after_help = "Examples:\n  tolvo admin add-cluster dgx --ssh gateway@dgx.example.org \\\n    --key-file id_ed25519 --project vision --unix-user ada=alovelace\n  tolvo admin add-cluster eks --kubeconfig eks.kubeconfig \\\n    --project vision --accelerator gaudi:8"
    )]
    AddCluster(Box<AddClusterArgs>),
    /// Print a token for a user; on the gateway's machine
    #[command(after_help = "Example:\n  tolvo admin token --config tolvo.toml --user ada --expires-in 7d")]
    Token(TokenArgs),
    /// Sign new tokens with a new key; on the gateway's machine
    #[command(
        after_help = "Example:\n  tolvo admin rotate-key --config tolvo.toml && systemctl reload tolvo"
    )]
    RotateKey {
        /// Void every token that the earlier keys signed, as after a theft
        #[arg(long)]
        drop_old: bool,
        #[command(flatten)]
        config: ConfigArgs,
    },
    /// Test all that the configuration relies on, and say how to mend it; on the gateway's machine
    #[command(after_help = "Example:\n  tolvo admin check --config tolvo.toml --run")]
    Check(CheckArgs),
    /// Write the store to a file, also while gateways use it; on the gateway's machine
    #[command(after_help = "Example:\n  tolvo admin backup --config tolvo.toml tolvo-backup.gz")]
    Backup(BackupArgs),
    /// Add to the store what a backup has and it lacks; on the gateway's machine
    #[command(after_help = "Example:\n  tolvo admin restore --config tolvo.toml tolvo-backup.gz")]
    Restore(BackupArgs),
    /// Let jobs run that are held after a restore, although they may have run; as an operator
    #[command(after_help = "Example:\n  tolvo admin release \"$job\"")]
    Release(ResolveArgs),
    /// End jobs as lost that are held after a restore; as an operator
    #[command(after_help = "Example:\n  tolvo admin fail --all")]
    Fail(ResolveArgs),
    /// End jobs as lost whose cluster will not answer again; as an operator
    #[command(after_help = "Example:\n  tolvo admin abandon \"$job\"")]
    Abandon(ResolveArgs),
    /// List the jobs of every project; as an operator
    #[command(after_help = "Example:\n  tolvo admin ls --cluster dgx --native-id 48151")]
    Ls(ListArgs),
    /// Cancel a job of any project; as an operator
    #[command(after_help = "Example:\n  tolvo admin cancel \"$job\"")]
    Cancel(JobArgs),
    /// Stop placing jobs on a cluster; as an operator
    #[command(after_help = "Example:\n  tolvo admin drain dgx --reason 'new drivers, until 14:00'")]
    Drain {
        /// The cluster's name
        cluster: ClusterName,
        /// What waiting users are told
        #[arg(long, value_name = "TEXT")]
        reason: String,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Place jobs on a drained cluster again; as an operator
    #[command(after_help = "Example:\n  tolvo admin resume dgx")]
    Resume {
        /// The cluster's name
        cluster: ClusterName,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Show who did what outside any project; as an operator
    #[command(after_help = "Example:\n  tolvo admin audit")]
    Audit(AuditArgs),
}

#[derive(Args)]
pub(crate) struct ConfigArgs {
    /// The gateway's configuration
    #[arg(long, env = "TOLVO_CONFIG", value_name = "FILE", default_value = "tolvo.toml")]
    pub(crate) config: PathBuf,
}

#[derive(Args)]
pub(crate) struct TokenArgs {
    /// The name under which projects list the user
    #[arg(long, value_name = "NAME")]
    pub(crate) user: UserId,
    /// How long the token holds
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    pub(crate) expires_in: Timespan,
    #[command(flatten)]
    pub(crate) config: ConfigArgs,
}

#[derive(Args)]
pub(crate) struct BackupArgs {
    /// The backup
    pub(crate) file: PathBuf,
    #[command(flatten)]
    pub(crate) config: ConfigArgs,
}

#[derive(Args)]
pub(crate) struct ResolveArgs {
    /// The jobs' ids
    #[arg(required_unless_present = "all")]
    pub(crate) jobs: Vec<JobId>,
    /// Every job that it applies to, in every project
    #[arg(long, conflicts_with = "jobs")]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
