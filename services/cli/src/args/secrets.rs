//! The subcommands of `tolvo secret`.
//!
//! A secret's name is parsed later, because clap's error would print a value that was given by mistake.

use clap::{Args, Subcommand};
use tolvo_model::UserId;

use super::client::ClientArgs;

#[derive(Subcommand)]
pub(crate) enum SecretCommand {
    /// Read a value from standard input and store it, for jobs to use with --secret
    #[command(after_help = "Example:\n  tolvo secret set hf < token.txt")]
    Set(SetSecretArgs),
    /// List your secrets and the shared ones, without their values
    #[command(after_help = "Example:\n  tolvo secret ls")]
    Ls {
        /// Continue an earlier listing, from the cursor that it printed
        #[arg(long)]
        cursor: Option<String>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Remove your private secret of this name, or with --shared the shared one
    #[command(after_help = "Example:\n  tolvo secret rm hf")]
    Rm {
        /// The secret's name, as `tolvo secret ls` shows it
        name: String,
        /// Remove this user's secret instead of yours (project admins only)
        #[arg(long)]
        user: Option<UserId>,
        /// Remove the shared secret of this name instead of a private one
        #[arg(long)]
        shared: bool,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(Args)]
pub(crate) struct SetSecretArgs {
    /// The name that jobs give to --secret
    pub(crate) name: String,
    // A value on the command line is accepted here only so that it can be refused without being printed.
    #[arg(hide = true)]
    pub(crate) value: Vec<String>,
    /// Share the secret with every member's jobs, which also lets every member read it
    #[arg(long)]
    pub(crate) shared: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
