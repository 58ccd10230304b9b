//! `tolvo logs`.

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use tolvo_api::{Job, JobQuery, LogQuery};
use tolvo_client::ProjectClient;

use crate::{
    args::LogsArgs,
    job_log::{self, LogFormat},
    login::connect_to_job,
    output::{pluralize, say, warn},
    requests::{attempted_tasks, with_outage_retries},
};

/// Each log that is followed takes one of the user's streams at the gateway.
const MAX_FOLLOWED_LOGS: usize = 32;

pub(super) async fn logs(args: LogsArgs) -> Result<()> {
    let LogsArgs { follow, tail_lines, task, attempt, node, all_tasks, all_nodes, ref target } = args;
    let query = LogQuery { follow, tail_lines, task, attempt, node, ..LogQuery::default() };

    // The first request is not retried, so that a wrong URL fails at once.
    let (client, id) = connect_to_job(target).await?;
    let job = client.job(&id, &JobQuery::default()).await?.value;
    if task.is_none()
        && !all_tasks
        && let Some(first) = job.spec.indices().and_then(|indices| indices.first())
    {
        say(format_args!(
            "this is the log of task {first}; choose another with --task, or all with --all-tasks"
        ));
    }

    if all_tasks || all_nodes {
        return print_several(&client, &job, &args, query).await;
    }
    let format = if target.client.json { LogFormat::JsonLines } else { LogFormat::Raw };
    print_one(&client, &job, query, format).await
}

async fn print_one(client: &ProjectClient, job: &Job, query: LogQuery, format: LogFormat) -> Result<()> {
    if query.follow {
        return job_log::follow(&with_outage_retries(client), job, query, format).await;
    }

    let incomplete_reason = job_log::wait_for_end(client, &job.id, &query).await?;
    job_log::print(client, &job.id, query, format).await?;
    if let Some(reason) = incomplete_reason {
        bail!("the job has ended, but the rest of its log has not been copied yet: {reason}");
    }
    Ok(())
}

/// Prints the logs one after another, or as they grow if they are followed. If one cannot be read, the others still are.
async fn print_several(client: &ProjectClient, job: &Job, args: &LogsArgs, query: LogQuery) -> Result<()> {
    let tasks: Vec<Option<u32>> = match job.spec.indices().filter(|_| args.all_tasks) {
        Some(indices) if query.follow && !job.state.is_final() => indices.iter().map(Some).collect(),
        Some(_) => attempted_tasks(client, &job.id).await?.iter().map(|task| Some(task.index)).collect(),
        None if args.all_tasks => vec![Some(0)],
        None => vec![query.task],
    };
    let nodes: Vec<Option<u32>> =
        if args.all_nodes { (0..job.spec.ranks()).map(Some).collect() } else { vec![query.node] };
    let logs = tasks
        .iter()
        .flat_map(|task| nodes.iter().map(|node| LogQuery { task: *task, node: *node, ..query.clone() }));

    let format =
        if args.target.client.json { LogFormat::LabelledJsonLines } else { LogFormat::LabelledLines };
    let print = async |query: LogQuery| {
        let label = job_log::label(&query);
        match print_one(client, job, query, format).await {
            Err(error) if error.is::<std::io::Error>() => Err(error),
            result => Ok(result.inspect_err(|error| warn(format_args!("{label}: {error}"))).is_err()),
        }
    };
    let at_once = if query.follow { MAX_FOLLOWED_LOGS } else { 1 };
    let results = stream::iter(logs).map(print).buffer_unordered(at_once);
    let failures = results.try_fold(0, async |count, has_failed| Ok(count + u64::from(has_failed))).await?;
    if failures > 0 {
        bail!("{} could not be printed whole", pluralize(failures, "log"));
    }
    Ok(())
}
