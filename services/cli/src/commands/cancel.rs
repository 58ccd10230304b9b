//! `tolvo cancel` and `tolvo admin cancel`.

use anyhow::{Result, bail};
use tolvo_api::{CancelQuery, Job, JobsQuery};
use tolvo_client::{Document, ProjectClient};
use tolvo_model::{JobId, State};

use crate::{
    args::{CancelArgs, JobArgs},
    errors::InputSource,
    job_reference::{describe, resolve_all},
    login::{connect, gateway, resolve_user},
    output::{self, pluralize, say},
    requests::{MAX_PAGE_SIZE, find_jobs, unfinished_states},
};

/// Cancels each job. If one cannot be cancelled, the others still are.
pub(super) async fn cancel(args: CancelArgs) -> Result<()> {
    let client = connect(&args.client).await?;
    let mut ids = match args.jobs[..] {
        [] => jobs_by_filter(&client, &args).await?,
        _ => resolve_all(&args.jobs, &client).await?,
    };
    // The newest job goes first, so that no job starts because one that it waits for has ended.
    ids.sort_by(|first, second| second.cmp(first));
    ids.dedup();

    let query = CancelQuery { tasks: args.tasks };
    let mut failures = 0;
    for id in &ids {
        match client.cancel(id, &query).await {
            Ok(job) => print_result(&job, &query, args.client.json)?,
            Err(error) if ids.len() == 1 => return Err(error.into()),
            Err(error) => {
                say(format_args!("job {id}: {}", InputSource::Flags.describe(&error)));
                failures += 1;
            }
        }
    }

    if failures > 0 {
        bail!("{failures} of {} jobs could not be cancelled", ids.len());
    }
    Ok(())
}

pub(super) async fn cancel_in_any_project(args: JobArgs) -> Result<()> {
    let (client, _) = gateway(&args.client)?;
    let job = client.cancel_any_job(&args.job.resolve(&client).await?).await?;
    print_result(&job, &CancelQuery::default(), args.client.json)
}

/// Finds the unfinished jobs that the flags select. For `--name` and `--all`, it shows them and asks first.
async fn jobs_by_filter(client: &ProjectClient, args: &CancelArgs) -> Result<Vec<JobId>> {
    let user = match resolve_user(client.gateway(), args.user.clone()).await? {
        Some(user) => user,
        None => client.me().await?.value.user,
    };
    let query = JobsQuery {
        state: unfinished_states(),
        label: args.label.clone(),
        name: args.name.clone(),
        user: Some(user.clone()),
        limit: Some(MAX_PAGE_SIZE),
        ..JobsQuery::default()
    };

    let jobs = find_jobs(client, query, |_| true).await?;
    if jobs.is_empty() {
        let filter = match (&args.name, &args.label[..]) {
            (None, []) => "",
            (None, _) => " with that label",
            (Some(_), []) => " with that name",
            (Some(_), _) => " with that name and label",
        };
        say(format_args!("{user} has no unfinished job{filter}"));
    } else if (args.all || args.name.is_some()) && !args.yes {
        let count = pluralize(jobs.len() as u64, "job");
        say(format_args!("this would cancel {count}:{}", describe(&jobs)));
        if !output::confirm(format_args!("cancel {count}? [y/N]"))? {
            bail!("nothing was cancelled; in a script, --yes answers the question");
        }
    }
    Ok(jobs.into_iter().map(|job| job.id).collect())
}

fn print_result(reply: &Document<Job>, query: &CancelQuery, as_json: bool) -> Result<()> {
    let Job { id, state, .. } = &reply.value;
    let message = match (state, &query.tasks) {
        (State::Cancelled, _) => format!("job {id} is cancelled"),
        (State::Succeeded | State::Failed, None) => format!("job {id} had already {state}"),
        (State::Succeeded | State::Failed, Some(_)) => format!("job {id} has {state}"),
        (_, Some(tasks)) => {
            format!("tasks {tasks} of job {id} are being cancelled; the other tasks continue")
        }
        (_, None) => format!("job {id} is being cancelled"),
    };
    Ok(output::json_or_message(as_json.then_some(&reply.json), message)?)
}
