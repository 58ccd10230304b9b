//! Dispatches each command to its module. The modules here are the client's commands.

mod admin;
mod audit;
mod cancel;
mod clean;
mod clusters;
mod convert;
mod copy;
mod data;
mod download;
mod exec;
mod forward;
mod generate;
mod logs;
mod ls;
mod notebook;
mod plan;
mod profiles;
mod rerun;
mod secrets;
mod show;
mod ssh;
mod storage;
mod submit;
mod tasks;
mod tokens;
mod top;
mod update;
mod usage;
mod wait;
mod why;

use anyhow::Result;
use tolvo_model::Resolution;

#[cfg(feature = "server")]
use crate::server;
use crate::{
    args::{AdminCommand, Command},
    login,
};

/// Runs a command and returns the program's exit code.
pub(crate) async fn run(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => return submit::run(args).await,
        Command::Rerun(args) => return rerun::rerun(args).await,
        Command::Wait(args) => return wait::wait(args).await,
        Command::Exec(args) => return exec::exec(args).await,
        Command::Shell(args) => return exec::shell(args).await,
        Command::Notebook(args) => return notebook::notebook(args).await,
        Command::Forward(args) => return forward::forward(args).await,
        Command::Server(command) => return server::run(command).await,
        Command::Submit(args) => submit::submit(args).await?,
        Command::Plan(args) => plan::plan(args).await?,
        Command::Convert(args) => convert::convert(args)?,
        Command::Ls(args) => ls::list_project(args).await?,
        Command::Show(args) => show::show(args).await?,
        Command::Tasks(args) => tasks::list(args).await?,
        Command::Logs(args) => logs::logs(args).await?,
        Command::Download(args) => download::download(args).await?,
        Command::Top(args) => top::top(args).await?,
        Command::Cp(args) => copy::copy(args).await?,
        Command::SshConfig(args) => ssh::config(&args)?,
        Command::SshProxy(args) => ssh::proxy(args).await?,
        Command::Clean(args) => clean::clean(args).await?,
        Command::Data(command) => data::run(command).await?,
        Command::Storage(command) => storage::run(command).await?,
        Command::Why(args) => why::why(args).await?,
        Command::Update(args) => update::update(args).await?,
        Command::Cancel(args) => cancel::cancel(args).await?,
        Command::Clusters(args) => clusters::list(args).await?,
        Command::Profiles(args) => profiles::list(args).await?,
        Command::Secret(command) => secrets::run(command).await?,
        Command::Usage(args) => usage::usage(args).await?,
        Command::Audit(args) => audit::project_audit(args).await?,
        Command::Login(args) => login::login(args).await?,
        Command::Switch(args) => login::switch(args).await?,
        Command::Logout { url } => login::logout(url).await?,
        Command::Token(command) => tokens::run(command).await?,
        Command::Admin(command) => run_admin(command).await?,
        Command::Completions { shell } => generate::completions(shell)?,
        Command::Manuals { directory } => generate::manuals(&directory)?,
    }
    Ok(0)
}

async fn run_admin(command: AdminCommand) -> Result<()> {
    match command {
        AdminCommand::Server(command) => server::run_admin(command).await,
        AdminCommand::Release(args) => admin::resolve(args, Resolution::Release).await,
        AdminCommand::Fail(args) => admin::resolve(args, Resolution::Fail).await,
        AdminCommand::Abandon(args) => admin::resolve(args, Resolution::Abandon).await,
        AdminCommand::Ls(args) => ls::list_all_projects(args).await,
        AdminCommand::Cancel(args) => cancel::cancel_in_any_project(args).await,
        AdminCommand::Drain { cluster, reason, client } => admin::drain(cluster, reason, client).await,
        AdminCommand::Resume { cluster, client } => admin::resume(cluster, client).await,
        AdminCommand::Audit(args) => audit::gateway_audit(args).await,
    }
}

/// In a build of the client alone, the server's commands only say how to get the whole program.
#[cfg(not(feature = "server"))]
mod server {
    use anyhow::{Result, bail};

    use crate::args::{ServerAdminCommand, ServerCommand};

    const CLIENT_ONLY: &str = "this command needs the gateway, and this build of tolvo has only the client. To get the \
                               whole program, install it on Linux without --no-default-features:\n  \
                               cargo install --locked --path services/cli";

    pub(super) async fn run(_: ServerCommand) -> Result<u8> {
        bail!(CLIENT_ONLY)
    }

    pub(super) async fn run_admin(_: ServerAdminCommand) -> Result<()> {
        bail!(CLIENT_ONLY)
    }
}
