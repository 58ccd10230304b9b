//! Sends new jobs to the gateway, for every command that starts one.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tolvo_api::{ImportRequest, Job};
use tolvo_client::{Document, JobRequest, ProjectClient};
use tolvo_formats::Import;
use tolvo_model::BundleId;

use crate::{
    errors::{InputSource, print_warnings},
    login::resolve_jobs_in,
    output::{self, say},
};

/// How long a submit is retried, which is enough for a gateway to restart.
const SUBMIT_RETRY_TIMEOUT: Duration = Duration::from_secs(15);

/// Submits a job or a workflow, and prints the warnings about it.
///
/// The idempotency key makes retries safe, because a lost reply cannot become a second job. If the user gave
/// none, a random one is used.
pub(crate) async fn submit(
    client: &ProjectClient,
    request: JobRequest,
    idempotency_key: Option<String>,
) -> Result<Document<Vec<Job>>> {
    let key = idempotency_key.unwrap_or_else(random_idempotency_key);
    let client = with_submit_retries(client);
    let source = InputSource::of(&request);

    let submitted = match request {
        JobRequest::File(file) if local_import(&file).is_workflow() => {
            let page = client.submit_workflow(&JobRequest::File(file), &key).await;
            page.map(|page| Document { value: page.value.items, json: page.json })
        }
        request => {
            let job = client.submit(&request, &key).await;
            job.map(|job| Document { value: vec![job.value], json: job.json })
        }
    };
    let jobs = submitted.map_err(|error| anyhow!(source.describe(&error)))?;

    for job in &jobs.value {
        print_warnings(&job.warnings);
    }
    Ok(jobs)
}

pub(crate) fn random_idempotency_key() -> String {
    hex::encode(rand::random::<[u8; 16]>())
}

/// Returns a client that retries a submit for as long as a gateway takes to restart.
pub(crate) fn with_submit_retries(client: &ProjectClient) -> ProjectClient {
    client.clone().patient(SUBMIT_RETRY_TIMEOUT, |error| say(format_args!("{error}. Retrying")))
}

/// Prints each job's id alone on a line, so that a shell can capture it.
pub(crate) fn print_ids(jobs: &Document<Vec<Job>>, as_json: bool) -> Result<()> {
    if as_json {
        return Ok(output::json(&jobs.json)?);
    }
    for job in &jobs.value {
        output::line(&job.id)?;
    }
    Ok(())
}

/// Puts whole ids in place of the references in the flags. A job file keeps its own, and so does a workflow, in which
/// a name stands for one of its jobs.
pub(crate) async fn resolve_jobs(request: &mut JobRequest, client: &ProjectClient) -> Result<()> {
    match request {
        JobRequest::Spec(spec) => resolve_jobs_in(spec, client).await,
        JobRequest::File(file) if local_import(file).is_workflow() => Ok(()),
        JobRequest::File(file) => resolve_jobs_in(file.overrides.get_or_insert_default(), client).await,
    }
}

/// Makes the job start in an uploaded directory.
pub(crate) fn set_bundle(request: &mut JobRequest, bundle: BundleId) {
    let spec = match request {
        JobRequest::Spec(spec) => spec,
        JobRequest::File(file) => file.overrides.get_or_insert_default(),
    };
    spec.bundle = Some(bundle);
}

/// Prepares to read a job file on this machine, without what a gateway knows about its clusters.
pub(crate) fn local_import(file: &ImportRequest) -> Import<'_> {
    Import {
        content: &file.content,
        filename: file.filename.as_deref(),
        overrides: file.overrides.clone().unwrap_or_default(),
        any_cluster: file.any_cluster,
        ..Import::default()
    }
}
