//! An operator's commands that drain clusters, and that settle jobs whose state the gateway cannot find out.

use anyhow::Result;
use tolvo_api::{DrainRequest, Job, JobsQuery};
use tolvo_client::Client;
use tolvo_model::{ClusterName, JobId, Resolution};

use crate::{
    args::{ClientArgs, ResolveArgs},
    job_reference::resolve_all,
    login::gateway,
    output::{self, say},
    requests::unfinished_states,
};

/// `tolvo admin drain`.
pub(super) async fn drain(cluster: ClusterName, reason: String, args: ClientArgs) -> Result<()> {
    let (client, _) = gateway(&args)?;
    let reply = client.drain(&cluster, &DrainRequest { reason }).await?;
    let message = format!("{cluster} gets no new jobs; the jobs that it already has continue");
    Ok(output::json_or_message(args.json.then_some(&reply.json), message)?)
}

/// `tolvo admin resume`.
pub(super) async fn resume(cluster: ClusterName, args: ClientArgs) -> Result<()> {
    let (client, _) = gateway(&args)?;
    let reply = client.resume(&cluster).await?;
    Ok(output::json_or_message(args.json.then_some(&reply.json), format_args!("{cluster} gets jobs again"))?)
}

/// `tolvo admin release`, `tolvo admin fail` and `tolvo admin abandon`.
pub(super) async fn resolve(args: ResolveArgs, resolution: Resolution) -> Result<()> {
    let (client, _) = gateway(&args.client)?;
    let condition = match resolution {
        Resolution::Release | Resolution::Fail => "that is held after a restore",
        Resolution::Abandon => "whose cluster is unreachable",
    };

    let eligible = eligible_jobs(&client, resolution).await?;
    if args.all && eligible.is_empty() {
        say(format_args!("there is no job {condition}"));
    }

    let chosen = if args.all { eligible.clone() } else { resolve_all(&args.jobs, &client).await? };
    for id in &chosen {
        let job = client.resolve(id, resolution).await?;
        let message = if eligible.contains(id) {
            format!("job {id} is now {}", job.value.state)
        } else {
            format!("job {id} has no task {condition}")
        };
        output::json_or_message(args.client.json.then_some(&job.json), message)?;
    }
    Ok(())
}

/// Finds the jobs of all projects that `resolution` would change.
async fn eligible_jobs(client: &Client, resolution: Resolution) -> Result<Vec<JobId>> {
    let is_eligible = |job: &Job| match resolution {
        Resolution::Release | Resolution::Fail => job.awaits_operator,
        Resolution::Abandon => job.poll_error.is_some(),
    };

    let mut query = JobsQuery { state: unfinished_states(), summary: true, ..JobsQuery::default() };
    let mut ids = Vec::new();
    loop {
        let page = client.all_jobs(&query).await?.value;
        ids.extend(page.items.into_iter().filter(is_eligible).map(|job| job.id));
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(ids);
        }
    }
}
