//! `tolvo exec` and `tolvo shell`.

use anyhow::Result;
use tolvo_model::exec::ExecRequest;

use crate::{
    args::{ExecArgs, ShellArgs},
    login::connect_to_job,
    session::JobNode,
    signals::Interrupts,
    terminal,
};

pub(super) async fn exec(args: ExecArgs) -> Result<u8> {
    let terminal = terminal::describe().filter(|_| args.tty);
    run(&args.shell, &ExecRequest { terminal, ..ExecRequest::of_command(args.command) }).await
}

/// Without a terminal, the shell reads its commands from standard input.
pub(super) async fn shell(args: ShellArgs) -> Result<u8> {
    run(&args, &ExecRequest { terminal: terminal::describe(), ..ExecRequest::default() }).await
}

async fn run(args: &ShellArgs, request: &ExecRequest) -> Result<u8> {
    let (client, job) = connect_to_job(&args.target).await?;
    let node = JobNode { client, job, query: args.place.query() };
    // A signal is caught, so that the terminal is restored.
    let mut interrupts = Interrupts::listen()?;
    tokio::select! { code = node.run_in_foreground(request) => code, code = interrupts.next() => Ok(code) }
}
