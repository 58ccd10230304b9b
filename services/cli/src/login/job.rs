//! Connects for a command that names jobs or users in short forms.

use anyhow::Result;
use tolvo_client::{Client, ProjectClient};
use tolvo_model::{Dependency, InputSource, JobId, JobSpec, UserId};

use super::connect::connect;
use crate::{args::JobArgs, job_reference::JobReference};

/// The word for the caller in `--user`.
const ME: &str = "me";

/// Returns a client for the command's project, and the id of the job that the command names.
pub(crate) async fn connect_to_job(args: &JobArgs) -> Result<(ProjectClient, JobId)> {
    let client = connect(&args.client).await?;
    let id = args.job.resolve(&client).await?;
    Ok((client, id))
}

/// Returns the user that `--user` names, which may be the caller.
pub(crate) async fn resolve_user(client: &Client, user: Option<UserId>) -> Result<Option<UserId>> {
    match user {
        Some(user) if user.as_str() == ME => Ok(Some(client.me().await?.value.user)),
        user => Ok(user),
    }
}

/// Puts whole ids in place of the references that `--after` and `--input job:` have left in `spec`.
pub(crate) async fn resolve_jobs_in(spec: &mut JobSpec, client: &ProjectClient) -> Result<()> {
    let inputs = spec.inputs.iter_mut().filter_map(|input| match &mut input.from {
        InputSource::Job(job) => Some(job),
        _ => None,
    });
    for job in spec.after.iter_mut().map(|Dependency { job, .. }| job).chain(inputs) {
        // The gateway explains an unknown condition after a colon, and an empty word.
        if let Some(reference) = job.parse::<JobReference>().ok().filter(|_| !job.contains(':')) {
            *job = reference.resolve(client).await?.to_string();
        }
    }
    Ok(())
}
