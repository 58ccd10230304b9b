//! The flags of the commands for logins, API tokens, usage and the audit log.

use clap::{Args, Subcommand};
use tolvo_api::UsageKey;
use tolvo_model::{ClusterName, Date, IssuerName, ProjectName, Role, Timespan, TokenName, UserId};

use super::client::ClientArgs;

#[derive(Args)]
pub(crate) struct LoginArgs {
    /// The gateway's URL
    #[arg(env = "TOLVO_URL")]
    pub(crate) url: String,
    /// A token to save instead of using a browser, or - to read one from standard input
    #[arg(long, env = "TOLVO_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// The identity provider to log in with, if the gateway offers several
    #[arg(long, value_name = "NAME")]
    pub(crate) issuer: Option<IssuerName>,
    /// The project that commands use by default
    #[arg(long, env = "TOLVO_PROJECT")]
    pub(crate) project: Option<ProjectName>,
    /// Print the API's reply as JSON
    #[arg(long)]
    pub(crate) json: bool,
}

#[derive(Args)]
pub(crate) struct SwitchArgs {
    /// The URL of a gateway that you have logged in to
    pub(crate) url: Option<String>,
    /// The project that commands use by default on that gateway
    #[arg(long)]
    pub(crate) project: Option<ProjectName>,
}

#[derive(Subcommand)]
pub(crate) enum TokenCommand {
    /// Create an API token that acts as you in this project, and print it
    #[command(after_help = "Example:\n  tolvo token create nightly --expires-in 30d")]
    Create {
        /// A name by which to list and revoke the token
        name: TokenName,
        /// The token's role: viewer, member or admin, and no higher than yours [default: member]
        #[arg(long)]
        role: Option<Role>,
        /// How long the token is valid, up to 366d [default: 90d]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Timespan>,
        /// Create a peer token, with which another gateway can borrow the project's pools (operators only)
        #[arg(long, conflicts_with = "role")]
        peer: bool,
        /// Let the token run commands and shells inside your running jobs
        #[arg(long, conflicts_with = "peer")]
        exec: bool,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// List your API tokens; a project admin sees everybody's
    #[command(after_help = "Example:\n  tolvo token ls")]
    Ls {
        /// Continue an earlier listing, from the cursor that it printed
        #[arg(long)]
        cursor: Option<String>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Revoke an API token, so that it stops working
    #[command(after_help = "Example:\n  tolvo token revoke nightly")]
    Revoke {
        /// The token's name, as `tolvo token ls` shows it
        // The name is parsed later, because clap's error would print a token that was given by mistake.
        name: String,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(Args)]
pub(crate) struct UsageArgs {
    /// The first day, in UTC [default: the first of the month]
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub(crate) from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub(crate) to: Option<Date>,
    /// Group the rows by any of day, user, on_behalf_of, cluster, hardware, job and label. `label:KEY` uses only that
    /// label [default: all but job and label]
    #[arg(long, value_delimiter = ',', value_name = "KEY", value_parser = parse_usage_group)]
    pub(crate) by: Vec<UsageGroup>,
    /// Count only this user's jobs
    #[arg(long)]
    pub(crate) user: Option<UserId>,
    /// Count only jobs on this cluster
    #[arg(long)]
    pub(crate) cluster: Option<ClusterName>,
    /// Print every row as CSV
    #[arg(long, conflicts_with_all = ["json", "cursor"])]
    pub(crate) csv: bool,
    /// Continue an earlier listing, from the cursor that it printed
    #[arg(long)]
    pub(crate) cursor: Option<String>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}

/// One item of `--by`.
#[derive(Clone)]
pub(crate) struct UsageGroup {
    pub(crate) key: UsageKey,
    pub(crate) label_key: Option<String>,
}

fn parse_usage_group(text: &str) -> Result<UsageGroup, tolvo_model::ParseError> {
    Ok(match text.strip_prefix("label:") {
        Some(label_key) => UsageGroup { key: UsageKey::Label, label_key: Some(label_key.to_owned()) },
        None => UsageGroup { key: text.parse()?, label_key: None },
    })
}

#[derive(Args)]
pub(crate) struct AuditArgs {
    /// Show only this user's actions
    #[arg(long)]
    pub(crate) user: Option<UserId>,
    /// The maximum number of records to search, up to 1000
    #[arg(long, default_value_t = 100)]
    pub(crate) limit: u32,
    /// Continue an earlier listing, from the cursor that it printed
    #[arg(long)]
    pub(crate) cursor: Option<String>,
    #[command(flatten)]
    pub(crate) client: ClientArgs,
}
