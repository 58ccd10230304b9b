//! `tolvo notebook`, which starts JupyterLab as a job or finds a running one, and forwards its port.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde_json::json;
use sha2::{Digest, Sha256};
use tolvo_api::{Job, JobQuery, JobsQuery, TunnelQuery};
use tolvo_archive::Scan;
use tolvo_client::{JobRequest, ProjectClient};
use tolvo_model::JobSpec;

use super::forward::{RemotePort, listen};
use crate::{
    args::NotebookArgs,
    local_tree,
    login::{connect, resolve_jobs_in},
    output::{say, warn},
    requests::{MAX_PAGE_SIZE, find_jobs, unfinished_states},
    submission,
    upload::{bundle_id, upload},
};

const DEFAULT_LOCAL_PORT: u16 = 8888;
/// A notebook has this label, whose value is a fingerprint of the flags that started it.
const FINGERPRINT_LABEL: &str = "tolvo/notebook";

pub(super) async fn notebook(args: NotebookArgs) -> Result<u8> {
    let mut overrides = args.spec.overrides()?;
    let client = connect(&args.client).await?;
    resolve_jobs_in(&mut overrides, &client).await?;
    // The port is opened first, so that no job is started if it is taken.
    let listener = listen(args.local_port, DEFAULT_LOCAL_PORT).await?;

    let job = match &args.job {
        Some(_) if has_job_flags(&args, &overrides) => {
            bail!("a notebook that has started cannot be changed; give either a job's id or flags")
        }
        Some(reference) => client.job(&reference.resolve(&client).await?, &JobQuery::default()).await?.value,
        None if overrides.is_array() => {
            bail!("a notebook cannot be an array; leave out --array and --matrix")
        }
        None => find_or_start(&client, &args, overrides).await?,
    };

    let name = JobSpec::NOTEBOOK_PORT.parse()?;
    let port = RemotePort { client, job: job.id.clone(), name, query: TunnelQuery::default() };
    port.forward(job, listener, args.client.json).await
}

fn has_job_flags(args: &NotebookArgs, overrides: &JobSpec) -> bool {
    *overrides != JobSpec::default() || args.spec.upload.is_some() || !args.options.is_empty()
}

/// Returns a running notebook that was started with the same flags, or starts one.
/// If there are no flags, any running notebook will do.
async fn find_or_start(client: &ProjectClient, args: &NotebookArgs, overrides: JobSpec) -> Result<Job> {
    let must_match = has_job_flags(args, &overrides);
    let directory = args.spec.upload.as_deref();
    let mut spec = overrides.into_notebook(args.options.clone());
    let fingerprint = fingerprint(&spec, directory)?;

    if !args.new
        && let Some(job) = find_running(client, must_match.then_some(&fingerprint)).await?
    {
        say(format_args!("attaching to job {}; --new starts another notebook", job.id));
        if let Some(directory) = directory {
            warn_if_upload_changed(&job, directory);
        }
        return Ok(job);
    }

    spec.labels.insert(FINGERPRINT_LABEL.to_owned(), fingerprint);
    if let Some(directory) = directory {
        spec.bundle = Some(upload(client, directory).await?);
    }
    let mut jobs = submission::submit(client, JobRequest::Spec(spec), None).await?.value;
    jobs.pop().context("the gateway returned no job")
}

/// The upload counts by its path and not by its content, because its files change while the user works.
fn fingerprint(spec: &JobSpec, upload: Option<&Path>) -> Result<String> {
    let directory = upload.map(std::path::absolute).transpose()?;
    let digest = Sha256::digest(json!([spec, directory]).to_string());
    Ok(hex::encode(&digest[..6]))
}

/// Returns the caller's newest notebook that has not ended. If `fingerprint` is given, the notebook must have it.
async fn find_running(client: &ProjectClient, fingerprint: Option<&String>) -> Result<Option<Job>> {
    let query = JobsQuery {
        state: unfinished_states(),
        user: Some(client.me().await?.value.user),
        limit: Some(MAX_PAGE_SIZE),
        ..JobsQuery::default()
    };
    let is_match = |job: &Job| {
        let has_same_flags = fingerprint.is_none() || job.spec.labels.get(FINGERPRINT_LABEL) == fingerprint;
        job.spec.is_a_notebook() && !job.cancel_requested && has_same_flags
    };
    match find_jobs(client, query, is_match).await?.first() {
        Some(summary) => Ok(Some(client.job(&summary.id, &JobQuery::default()).await?.value)),
        None => Ok(None),
    }
}

/// Warns if the directory has changed or cannot be compared. Neither is an error, because that would lock
/// the owner out of a running notebook.
fn warn_if_upload_changed(notebook: &Job, directory: &Path) {
    let id = &notebook.id;
    let path = directory.display();
    match Scan::of_upload(directory).map_err(Into::into).and_then(local_tree::read) {
        Ok(local) if notebook.spec.bundle == Some(bundle_id(&local)) => {}
        Ok(_) => warn(format_args!(
            "this notebook has an older upload of `{path}`, without your later local changes. \
             To work on the current files, add --new; `tolvo cancel {id}` stops this notebook"
        )),
        Err(error) => {
            warn(format_args!(
                "this notebook may have an older upload of `{path}`; the comparison failed: {error}"
            ));
        }
    }
}
