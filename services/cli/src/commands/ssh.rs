//! `tolvo ssh-config`, and `tolvo ssh-proxy`, which is the `ProxyCommand` that it names.

use anyhow::{Context, Result, anyhow};
use tolvo_api::ExecQuery;

use crate::{
    args::{ClientArgs, SshProxyArgs},
    job_reference::JobReference,
    login::connect,
    output,
    session::JobNode,
    ssh_server,
};

const HOST_SUFFIX: &str = ".tolvo";

/// A gateway or a project is written into the lines only if it is given, so that they follow `tolvo switch`.
pub(super) fn config(args: &ClientArgs) -> Result<()> {
    let program = std::env::current_exe()?;
    let mut words = vec![program.to_str().context("the path of this program is not UTF-8")?, "ssh-proxy"];
    for (flag, value) in [("--url", &args.url), ("--project", &args.project)] {
        words.extend(
            value.as_deref().filter(|value| !value.is_empty()).into_iter().flat_map(|value| [flag, value]),
        );
    }
    let command =
        if cfg!(windows) { format!("\"{}\"", words.join("\" \"")) } else { shlex::try_join(words)? };

    Ok(output::line(format_args!(
        "Host *{HOST_SUFFIX}
    ProxyCommand {} -- %n
    # The server is that command on this machine, and has a new key each time.
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR",
        command.replace('%', "%%")
    ))?)
}

pub(super) async fn proxy(args: SshProxyArgs) -> Result<()> {
    let (reference, query) = parse_host(&args.host)?;
    let client = connect(&args.client).await?;
    ssh_server::serve(JobNode { job: reference.resolve(&client).await?, client, query }).await
}

/// Parses `[task-INDEX.][node-RANK.]JOB.tolvo`.
fn parse_host(host: &str) -> Result<(JobReference, ExecQuery)> {
    let mut rest = host.strip_suffix(HOST_SUFFIX).unwrap_or(host);
    let mut take_number = |prefix| {
        let (number, after) = rest.strip_prefix(prefix)?.split_once('.')?;
        let number = number.parse().ok()?;
        rest = after;
        Some(number)
    };
    let query = ExecQuery { task: take_number("task-"), node: take_number("node-"), attach: false };
    Ok((rest.parse().map_err(|error| anyhow!("`{host}` names no job: {error}"))?, query))
}
