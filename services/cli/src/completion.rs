//! Offers jobs, clusters, pools and accelerators for tab completion, as the gateway has them now.
//!
//! A completion prints no error. If the gateway does not answer quickly, it offers nothing.

use std::{collections::BTreeMap, env, ffi::OsStr, time::Duration};

use anyhow::Result;
use clap_complete::{ArgValueCandidates, ArgValueCompleter, CompletionCandidate};
use tokio::time::timeout;
use tolvo_api::{Cluster, Job, JobsQuery};
use tolvo_client::ProjectClient;

use crate::{
    args::ClientArgs,
    job_reference::LAST,
    login::connect,
    output::{MAX_NAME_CHARS, escape_controls, truncate},
    requests::full_page,
};

/// A shell sets this variable when it runs the program to complete a word.
pub(crate) const COMPLETION_VARIABLE: &str = "TOLVO_COMPLETE";
const GATEWAY_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_OFFERED_JOBS: u32 = 50;

pub(crate) fn jobs() -> ArgValueCompleter {
    ArgValueCompleter::new(|typed: &OsStr| {
        let query =
            JobsQuery { mine: true, summary: true, limit: Some(MAX_OFFERED_JOBS), ..JobsQuery::default() };
        let jobs = ask(async |client| Ok(client.jobs(&query).await?.value.items));
        job_candidates(&jobs, &typed.to_string_lossy())
    })
}

pub(crate) fn clusters() -> ArgValueCandidates {
    from_clusters(|cluster| vec![cluster.name.to_string()])
}

pub(crate) fn pools() -> ArgValueCandidates {
    from_clusters(|cluster| cluster.pools.iter().map(|pool| pool.name.to_string()).collect())
}

pub(crate) fn accelerators() -> ArgValueCandidates {
    from_clusters(|cluster| {
        let devices = cluster.pools.iter().filter_map(|pool| Some(&pool.accelerator.as_ref()?.device));
        let names = devices.flat_map(|device| {
            let part = device
                .mig
                .map(|profile| profile.to_string())
                .or_else(|| device.model.as_ref().map(ToString::to_string));
            [Some(device.kind.to_string()), Some(device.to_string()), part]
        });
        names.flatten().filter(|name| name.parse::<tolvo_model::AcceleratorRequest>().is_ok()).collect()
    })
}

/// Offers the words that `words_of` finds in any cluster, each with the names of the clusters that have it.
fn from_clusters(words_of: fn(&Cluster) -> Vec<String>) -> ArgValueCandidates {
    ArgValueCandidates::new(move || {
        let mut places = BTreeMap::<String, Vec<String>>::new();
        for cluster in ask(async |client| Ok(client.clusters(&full_page(None)).await?.value.items)) {
            for word in words_of(&cluster) {
                places.entry(word).or_default().push(cluster.name.to_string());
            }
        }
        let offer = |(word, mut clusters): (String, Vec<String>)| {
            clusters.dedup();
            candidate(&word, &clusters.join(", "))
        };
        places.into_iter().filter_map(offer).collect()
    })
}

fn job_candidates(jobs: &[Job], typed: &str) -> Vec<CompletionCandidate> {
    let mut words = Vec::from_iter(jobs.first().map(|job| (LAST, job)));
    for job in jobs {
        let is_unique =
            |name: &&str| jobs.iter().filter(|other| other.name.as_deref() == Some(name)).count() == 1;
        let short_id = job.short_id.as_deref().filter(|_| !typed.is_empty());
        let references = [job.name.as_deref().filter(is_unique), Some(job.id.as_str()), short_id];
        words.extend(references.into_iter().flatten().map(|word| (word, job)));
    }
    words.retain(|(word, _)| word.starts_with(typed));
    let help = |job: &Job| format!("{}, {}", truncate(&job.title(), MAX_NAME_CHARS), job.state);
    words.into_iter().filter_map(|(word, job)| candidate(word, &help(job))).collect()
}

/// A word that a shell would read as code is not offered, because bash inserts it without quotes.
fn candidate(word: &str, help: &str) -> Option<CompletionCandidate> {
    let is_plain = word.chars().all(|character| character.is_alphanumeric() || "._-:/+@".contains(character));
    is_plain.then(|| CompletionCandidate::new(word).help(Some(escape_controls(help).into())))
}

fn ask<T>(request: impl AsyncFnOnce(&ProjectClient) -> Result<Vec<T>>) -> Vec<T> {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else {
        return Vec::new();
    };
    let reply = async { request(&connect(&client_args()).await?).await };
    let items = runtime.block_on(async { timeout(GATEWAY_TIMEOUT, reply).await });
    runtime.shutdown_background();
    items.ok().and_then(Result::ok).unwrap_or_default()
}

/// Only the project is taken from the line. Its `--url` may be half typed, and must not get the user's token.
fn client_args() -> ClientArgs {
    let words: Vec<String> = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let after_flag = words.windows(2).find(|pair| pair[0] == "--project").map(|pair| pair[1].as_str());
    let project = after_flag.or_else(|| words.iter().find_map(|word| word.strip_prefix("--project=")));
    ClientArgs {
        url: env::var("TOLVO_URL").ok(),
        token: env::var("TOLVO_TOKEN").ok(),
        project: project.map(str::to_owned).or_else(|| env::var("TOLVO_PROJECT").ok()),
        json: false,
    }
}
