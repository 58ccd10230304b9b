//! `tolvo submit` and `tolvo run`.

use anyhow::Result;
use tolvo_client::{JobRequest, ProjectClient};

use crate::{
    args::{RunArgs, SubmitArgs},
    login::connect,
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
pub(super) async fn run(RunArgs { cancel_on_exit, submit: args }: RunArgs) -> Result<u8> {
    let (client, request) = prepare(&args).await?;

    // Signals are caught before the submit, so that a job that is accepted during a Ctrl-C is named or cancelled.
    let mut interrupts = Interrupts::listen()?;
    let jobs = submission::submit(&client, request, args.idempotency_key).await?.value;

    let output = if args.client.json { WatchOutput::FinalJson } else { WatchOutput::Log };
    let watcher = JobWatcher { output, cancel_on_exit, reattach_command: None };
    watcher.watch(&client, &jobs, &mut interrupts).await
}

/// Checks the flags, connects, and uploads the job's directory. Wrong flags are thus found before a long upload.
async fn prepare(args: &SubmitArgs) -> Result<(ProjectClient, JobRequest)> {
    let mut request = args.job.request()?;
    let client = connect(&args.client).await?;
    if let Some(directory) = args.job.upload_directory(&request) {
        submission::set_bundle(&mut request, upload(&client, &directory).await?);
    }
    Ok((client, request))
}
