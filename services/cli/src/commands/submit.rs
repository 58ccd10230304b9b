//! `tolvo submit` and `tolvo run`.

use std::path::Path;

use anyhow::Result;
use tolvo_client::{JobRequest, ProjectClient};

use crate::{
    args::{RunArgs, SubmitArgs},
    interactive,
    login::connect,
    output::warn,
    signals::Interrupts,
    submission,
    upload::upload,
    watch::{JobWatcher, WatchOutput},
};

pub(super) async fn submit(args: SubmitArgs) -> Result<()> {
    let (client, request) = prepare(&args).await?;
    let jobs = submission::submit(&client, request, args.idempotency_key).await?;
    submission::print_ids(&jobs, args.client.json)
}

/// Submits and follows the job, and returns its exit code.
pub(super) async fn run(RunArgs { interactive, tty, cancel_on_exit, submit: args }: RunArgs) -> Result<u8> {
    let (client, mut request) = prepare(&args).await?;
    match &mut request {
        JobRequest::Spec(spec) if interactive || tty => spec.interactive = true,
        _ if args.job.file.as_deref() != Some(Path::new("-")) && has_unread_input() => {
            warn("the job does not get this command's standard input; `tolvo run -i` passes it");
        }
        _ => {}
    }

    // Signals are caught before the submit, so that a job that is accepted during a Ctrl-C is named or cancelled.
    let mut interrupts = Interrupts::listen()?;
    let jobs = submission::submit(&client, request, args.idempotency_key).await?.value;
    if let [job] = &jobs[..]
        && job.spec.interactive
    {
        return interactive::attach(&client, job, tty, &mut interrupts).await;
    }

    let output = if args.client.json { WatchOutput::FinalJson } else { WatchOutput::Log };
    let watcher = JobWatcher { output, cancel_on_exit, reattach_command: None };
    watcher.watch(&client, &jobs, &mut interrupts).await
}

/// Checks the flags, connects, and uploads the job's directory. Wrong flags are thus found before a long upload.
async fn prepare(args: &SubmitArgs) -> Result<(ProjectClient, JobRequest)> {
    let mut request = args.job.request()?;
    let client = connect(&args.client).await?;
    submission::resolve_jobs(&mut request, &client).await?;
    if let Some(directory) = args.job.upload_directory(&request) {
        submission::set_bundle(&mut request, upload(&client, &directory).await?);
    }
    Ok((client, request))
}

/// Whether standard input is a pipe or a file with something in it. An empty pipe, as in CI, is not worth a warning.
#[cfg(unix)]
fn has_unread_input() -> bool {
    use std::io::{IsTerminal, stdin};
    !stdin().is_terminal() && rustix::io::ioctl_fionread(stdin()).is_ok_and(|bytes| bytes > 0)
}

#[cfg(not(unix))]
fn has_unread_input() -> bool {
    !std::io::IsTerminal::is_terminal(&std::io::stdin())
}
