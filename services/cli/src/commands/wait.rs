//! `tolvo wait`.

use anyhow::Result;
use tolvo_api::JobQuery;

use crate::{
    args::WaitArgs,
    job_reference::resolve_all,
    login::connect,
    signals::Interrupts,
    watch::{JobWatcher, WatchOutput},
};

/// Returns the exit code of the first job that did not succeed, or 0.
pub(super) async fn wait(args: WaitArgs) -> Result<u8> {
    let client = connect(&args.client).await?;
    let mut jobs = Vec::new();
    for id in &resolve_all(&args.jobs, &client).await? {
        jobs.push(client.job(id, &JobQuery::default()).await?.value);
    }

    let output = if args.client.json { WatchOutput::FinalJson } else { WatchOutput::Nothing };
    let watcher = JobWatcher { output, cancel_on_exit: args.cancel_on_exit, reattach_command: None };
    watcher.watch(&client, &jobs, &mut Interrupts::listen()?).await
}
