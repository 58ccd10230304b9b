//! The flags that choose the gateway and the project.

use clap::Args;

#[derive(Args)]
#[command(next_help_heading = "Gateway")]
pub(crate) struct ClientArgs {
    /// The gateway's URL [default: from the saved login]
    #[arg(long, env = "TOLVO_URL")]
    pub(crate) url: Option<String>,
    /// The token to authenticate with [default: from the saved login]
    #[arg(long, env = "TOLVO_TOKEN", hide_env_values = true)]
    pub(crate) token: Option<String>,
    /// The project to work in [default: from the saved login, or your only project]
    #[arg(long, env = "TOLVO_PROJECT")]
    pub(crate) project: Option<String>,
    /// Print the API's reply as JSON
    #[arg(long)]
    pub(crate) json: bool,
}
