//! `tolvo rerun`.

use anyhow::Result;
use tolvo_api::{JobQuery, RerunRequest, RerunTasks};
use tolvo_client::Document;

use crate::{
    args::RerunArgs,
    errors::print_warnings,
    login::connect,
    output::warn,
    submission::{print_ids, random_idempotency_key, with_submit_retries},
    upload::upload,
};

pub(super) async fn rerun(args: RerunArgs) -> Result<()> {
    let RerunArgs { idempotency_key, failed, unfinished, no_after, resume, spec, target } = args;
    let mut overrides = spec.overrides()?;
    let tasks = match (failed, unfinished) {
        (true, _) => RerunTasks::Failed,
        (_, true) => RerunTasks::Unfinished,
        _ => RerunTasks::All,
    };

    // The job is read first, so that a mistyped id is reported before a long upload.
    let client = connect(&target.client).await?;
    let original = client.job(&target.job, &JobQuery::default()).await?.value;
    if let Some(directory) = &spec.upload {
        overrides.bundle = Some(upload(&client, directory).await?);
    }

    let id = &original.id;
    let request = RerunRequest { tasks, no_after, resume, overrides: Some(overrides) };
    let key = idempotency_key.unwrap_or_else(random_idempotency_key);
    let Document { value: copy, json } = with_submit_retries(&client).rerun(id, &request, &key).await?;

    let active_tasks = original.task_counts.total - original.task_counts.ended();
    if tasks != RerunTasks::All && active_tasks > 0 {
        warn(format_args!("{active_tasks} tasks of job {id} have not ended, so they are not run again"));
    }
    print_warnings(&copy.warnings);
    print_ids(&Document { value: vec![copy], json }, target.client.json)
}
