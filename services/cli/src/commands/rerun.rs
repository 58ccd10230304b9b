//! `tolvo rerun`.

use anyhow::Result;
use tolvo_api::{JobQuery, RerunRequest, RerunTasks};
use tolvo_client::Document;

use crate::{
    args::RerunArgs,
    errors::print_warnings,
    interactive,
    login::{connect_to_job, resolve_jobs_in},
    output::{local_time, say, warn},
    signals::Interrupts,
    submission::{print_ids, random_idempotency_key, with_submit_retries},
    upload::upload,
    watch::{JobWatcher, WatchOutput},
};

/// Returns the copy's exit code if it is followed, and otherwise 0.
pub(super) async fn rerun(args: RerunArgs) -> Result<u8> {
    let RerunArgs { idempotency_key, failed, unfinished, no_after, resume, follow, spec, target, command } =
        args;
    let mut overrides = spec.overrides()?;
    let tasks = match (failed, unfinished) {
        (true, _) => RerunTasks::Failed,
        (_, true) => RerunTasks::Unfinished,
        _ => RerunTasks::All,
    };

    // The job is read first, so that a mistyped id is reported before a long upload.
    let (client, id) = connect_to_job(&target).await?;
    let original = client.job(&id, &JobQuery::default()).await?.value;
    resolve_jobs_in(&mut overrides, &client).await?;
    if original.spec.script.is_some() {
        overrides.args = command;
    } else {
        overrides.command = command;
    }
    if let Some(directory) = &spec.upload {
        overrides.bundle = Some(upload(&client, directory).await?);
    }

    // Signals are caught before the submit, so that a job that is accepted during a Ctrl-C is named.
    let interrupts = follow.then(Interrupts::listen).transpose()?;
    let request = RerunRequest { tasks, no_after, resume, overrides: Some(overrides) };
    let key = idempotency_key.unwrap_or_else(random_idempotency_key);
    let Document { value: copy, json } = with_submit_retries(&client).rerun(&id, &request, &key).await?;

    let active_tasks = original.task_counts.total - original.task_counts.ended();
    if tasks != RerunTasks::All && active_tasks > 0 {
        warn(format_args!("{active_tasks} tasks of job {id} have not ended, so they are not run again"));
    }
    if spec.upload.is_none() && copy.spec.bundle.is_some() {
        say(format_args!(
            "the copy reuses the upload of job {id}, without your changes since {}; `--upload DIRECTORY` sends those",
            local_time(original.created_at)
        ));
    }
    print_warnings(&copy.warnings);

    if copy.spec.interactive {
        return interactive::attach(&client, &copy, true, &mut Interrupts::listen()?).await;
    }
    let Some(mut interrupts) = interrupts else {
        return print_ids(&Document { value: vec![copy], json }, target.client.json).map(|()| 0);
    };
    let output = if target.client.json { WatchOutput::FinalJson } else { WatchOutput::Log };
    let watcher = JobWatcher { output, cancel_on_exit: false, reattach_command: None };
    watcher.watch(&client, &[copy], &mut interrupts).await
}
