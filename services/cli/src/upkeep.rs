//! Backing the store up, restoring it, and deciding where Tolvo cannot know.

use anyhow::{Result, anyhow};
use tolvo_api::{Job, JobsQuery};
use tolvo_client::Client;
use tolvo_gateway::{Config, OpenStore};
use tolvo_model::{JobId, Resolution, State};

use crate::{
    args::{BackupArgs, ResolveArgs},
    login::gateway,
    output::{self, counted, local_time, say},
};

async fn open(config: &Config) -> Result<OpenStore> {
    let store = OpenStore::beside_the_gateway(config).await;
    store.map_err(|error| anyhow!("cannot open the store: {error}"))
}

pub(crate) async fn back_up(BackupArgs { file, config }: BackupArgs) -> Result<()> {
    let config = Config::load(&config.config)?;
    let store = open(&config).await?;
    let jobs = store.back_up(&file).await;
    store.close().await;
    let jobs = counted(jobs.map_err(|error| anyhow!("cannot back up: {error}"))?, "job");
    say(format_args!(
        "{} has {jobs}, without uploads and outputs. Keep {} too, which opens its secrets",
        file.display(),
        config.key_file.display()
    ));
    Ok(())
}

pub(crate) async fn restore(BackupArgs { file, config }: BackupArgs) -> Result<()> {
    let config = Config::load(&config.config)?;
    let store = open(&config).await?;
    let restored = store.restore(&file).await;
    store.close().await;
    let restored = restored.map_err(|error| anyhow!("cannot restore {}: {error}", file.display()))?;
    let (jobs, at) = (counted(restored.jobs, "job"), local_time(restored.begun_at));
    let skipped = (restored.skipped > 0).then(|| format!("; the store had {} already", restored.skipped));
    say(format_args!("restored {jobs} as of {at}{}", skipped.unwrap_or_default()));
    if !config.key_file.exists() {
        say(format_args!(
            "put the old key back at {}, or else stored secrets must be set again and tokens issued anew",
            config.key_file.display()
        ));
    }
    if restored.unfinished > 0 {
        say(format_args!(
            "{} had not ended. What is found in a cluster goes on. The rest may have run since, and is held \
             for `tolvo admin release` or `tolvo admin fail`",
            restored.unfinished
        ));
    }
    if restored.is_another_store {
        say(
            "tokens that were revoked after the backup work again. Restart any gateway that was started on the empty store. \
             `tolvo admin check` shows whether the key file opens the secrets",
        );
    }
    Ok(())
}

pub(crate) async fn resolve(
    ResolveArgs { jobs, all, client: args }: ResolveArgs,
    resolution: Resolution,
) -> Result<()> {
    let (client, _) = gateway(&args)?;
    let (is_due, which): (fn(&Job) -> bool, _) = match resolution {
        Resolution::Release | Resolution::Fail => (|job| job.awaits_operator, "that is held after a restore"),
        Resolution::Abandon => (|job| job.poll_error.is_some(), "whose cluster is out of reach"),
    };
    let due = unfinished_jobs(&client, is_due).await?;
    if all && due.is_empty() {
        say(format_args!("there is no job {which}"));
    }
    for id in if all { &due } else { &jobs } {
        let job = client.resolve(id, resolution).await?;
        let outcome = if due.contains(id) {
            format!("is now {}", job.value.state)
        } else {
            format!("has no task {which}")
        };
        output::outcome(args.json.then_some(&job.json), format_args!("job {id} {outcome}"))?;
    }
    Ok(())
}

async fn unfinished_jobs(client: &Client, is_wanted: fn(&Job) -> bool) -> Result<Vec<JobId>> {
    let state = State::ALL.into_iter().filter(|state| !state.is_final()).collect();
    let (mut query, mut found) = (JobsQuery { state, ..JobsQuery::default() }, Vec::new());
    loop {
        let page = client.all_jobs(&query).await?.value;
        found.extend(page.items.into_iter().filter(is_wanted).map(|job| job.id));
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(found);
        }
    }
}
