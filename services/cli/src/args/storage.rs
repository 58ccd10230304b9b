//! The subcommands of `tolvo storage`.

use clap::{Args, Subcommand};
use tolvo_model::{BundleId, JobId};

use super::client::ClientArgs;

#[derive(Subcommand)]
pub(crate) enum StorageCommand {
    /// List the project's uploads, data sets and stored outputs, largest first
    #[command(after_help = "Example:\n  tolvo storage ls")]
    Ls(ClientArgs),
    /// Remove uploads, or the gateway's copy of a job's outputs
    #[command(after_help = "Examples:\n  tolvo storage rm \"$job\"\n  tolvo storage rm --unused-uploads")]
    Rm(RemoveStoredArgs),
}

#[derive(Args)]
pub(crate) struct RemoveStoredArgs {
    /// The ids of uploads or jobs, as `tolvo storage ls` shows them
    #[arg(value_name = "ID", value_parser = parse_item, required_unless_present = "unused_uploads")]
    pub(crate) items: Vec<StoredItem>,
    /// Remove all your uploads that no unfinished job needs
    #[arg(long)]
    pub(crate) unused_uploads: bool,
    /// Remove the unused uploads of every user (project admins only)
    #[arg(long, requires = "unused_uploads", conflicts_with = "items")]
    pub(crate) all_users: bool,
    /// Do not ask before removing outputs. The question is asked only on a terminal
    #[arg(long, short)]
    pub(crate) yes: bool,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

/// Something that `tolvo storage ls` lists.
#[derive(Clone)]
pub(crate) enum StoredItem {
    Upload(BundleId),
    Outputs(JobId),
}

fn parse_item(text: &str) -> Result<StoredItem, &'static str> {
    let item = text.parse().map(StoredItem::Upload).or_else(|_| text.parse().map(StoredItem::Outputs));
    item.map_err(|_| "expected the id of an upload or of a job, as `tolvo storage ls` shows it; `tolvo data rm` removes a data set")
}
