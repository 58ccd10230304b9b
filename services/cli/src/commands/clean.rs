//! `tolvo clean`.

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tolvo_api::{Job, JobQuery, JobsQuery};
use tolvo_client::ProjectClient;
use tolvo_model::{ByteSize, JobId, Timespan, Timestamp, UserId};

use crate::{
    args::CleanArgs,
    job_files::{count_and_size, describe},
    job_reference::resolve_all,
    login::connect,
    output::{self, MAX_NAME_CHARS, pluralize, say, truncate},
    requests::find_jobs,
};

/// How long the command waits for the removal. The gateway continues a removal that takes longer.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

pub(super) async fn clean(args: CleanArgs) -> Result<()> {
    let client = connect(&args.client).await?;
    let user = client.me().await?.value.user;
    let jobs = match args.older_than {
        Some(age) => jobs_older_than(&client, user, age).await?,
        None => named_jobs(&client, &user, &resolve_all(&args.jobs, &client).await?).await?,
    };

    if args.client.json {
        let documents: Value = jobs.iter().map(|job| json!({"job_id": job.id, "files": job.files})).collect();
        output::json(&documents)?;
    }
    if jobs.is_empty() {
        say("there are no files to remove");
        return Ok(());
    }
    if !args.client.json {
        print_table(&jobs)?;
    }

    let total = describe_total(&jobs);
    if args.dry_run {
        say(format_args!("this would remove {total}"));
        return Ok(());
    }
    let must_ask = !args.yes && io::stdin().is_terminal();
    if must_ask && !output::confirm(format_args!("remove {total} permanently? [y/N]"))? {
        bail!("nothing was removed");
    }

    for job in &jobs {
        client.remove_files(&job.id).await?;
    }
    let deadline = Instant::now() + REMOVAL_TIMEOUT;
    for job in &jobs {
        wait_for_removal(&client, &job.id, deadline).await?;
    }
    say(format_args!("removed {total}"));
    Ok(())
}

fn print_table(jobs: &[Job]) -> io::Result<()> {
    let mut rows = Vec::new();
    for job in jobs {
        for kept in &job.files {
            rows.push([job.id.to_string(), truncate(&job.title(), MAX_NAME_CHARS), describe(kept)]);
        }
    }
    output::table(rows)
}

/// Sums up the files, as in "3 files (6B) of 1 job".
fn describe_total(jobs: &[Job]) -> String {
    let all_kept = || jobs.iter().flat_map(|job| &job.files);
    let files = all_kept().map(|kept| kept.files).sum();
    let size = ByteSize::from_bytes(all_kept().map(|kept| kept.size.bytes()).sum());
    format!("{} of {}", count_and_size(files, size), pluralize(jobs.len() as u64, "job"))
}

/// Returns those of the jobs that have files. It fails if any job cannot be cleaned, so that nothing is removed.
async fn named_jobs(client: &ProjectClient, user: &UserId, ids: &[JobId]) -> Result<Vec<Job>> {
    let mut jobs = Vec::<Job>::new();
    for id in ids {
        let job = client.job(id, &JobQuery::default()).await?.value;
        if job.user != *user {
            bail!("job {id} belongs to {}, and only a job's owner may remove its files", job.user);
        }
        if !job.state.is_final() {
            bail!("job {id} is {}; its files can be removed once it has ended", job.state);
        }

        let is_repeat = jobs.iter().any(|earlier| earlier.id == job.id);
        if !job.files.is_empty() && !is_repeat {
            jobs.push(job);
        }
    }
    Ok(jobs)
}

async fn jobs_older_than(client: &ProjectClient, user: UserId, age: Timespan) -> Result<Vec<Job>> {
    let cutoff = Timestamp::now().checked_sub(age.duration()).unwrap_or(Timestamp::MIN);
    let query = JobsQuery { user: Some(user), with_files: true, ..JobsQuery::default() };
    find_jobs(client, query, |job| job.finished_at.is_some_and(|end| end <= cutoff)).await
}

async fn wait_for_removal(client: &ProjectClient, id: &JobId, deadline: Instant) -> Result<()> {
    loop {
        let job = client.job(id, &JobQuery::default()).await?.value;
        let Some(pending) = job.files.iter().find(|kept| kept.removing) else { return Ok(()) };
        if Instant::now() >= deadline {
            bail!("{} has not removed the files of job {id} yet; the gateway keeps trying", pending.cluster);
        }
        sleep(POLL_INTERVAL).await;
    }
}
