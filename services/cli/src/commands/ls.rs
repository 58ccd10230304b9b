//! `tolvo ls` and `tolvo admin ls`.

use anyhow::Result;
use tolvo_api::{Job, JobsQuery};
use tolvo_client::ProjectClient;
use tolvo_model::{ClusterName, Timespan, Timestamp};

use crate::{
    args::ListArgs,
    errors::with_flag_names,
    login::{connect, gateway, resolve_user},
    output::{self, MAX_NAME_CHARS, MAX_NOTE_CHARS, comma_separated, or_dash, truncate, user_label, warn},
    requests::{full_page, read_items},
};

const HEADER: [&str; 7] = ["ID", "NAME", "USER", "STATE", "POOL", "AGE", "NOTE"];

pub(super) async fn list_project(mut args: ListArgs) -> Result<()> {
    let client = connect(&args.client).await?;
    args.user = resolve_user(client.gateway(), args.user).await?;
    let read_page = async |limit, cursor| client.jobs(&query(&args, limit, cursor)).await;
    let page = read_items(args.limit, args.cursor.clone(), read_page).await?;
    if page.value.items.is_empty()
        && let Some(cluster) = &args.cluster
    {
        warn_if_unknown(&client, cluster).await;
    }

    if args.client.json {
        return Ok(output::json(&page.json)?);
    }
    let rows =
        page.value.items.iter().map(|job| row(job, job.short_id.as_deref().unwrap_or(job.id.as_str())));
    Ok(output::page(HEADER, rows, page.value.next_cursor)?)
}

pub(super) async fn list_all_projects(mut args: ListArgs) -> Result<()> {
    let (client, _) = gateway(&args.client)?;
    args.user = resolve_user(&client, args.user).await?;
    let read_page = async |limit, cursor| client.all_jobs(&query(&args, limit, cursor)).await;
    let page = read_items(args.limit, args.cursor.clone(), read_page).await?;
    if args.client.json {
        return Ok(output::json(&page.json)?);
    }

    let header = ["PROJECT"].into_iter().chain(HEADER);
    // A short id is unique only within its project.
    let rows = page
        .value
        .items
        .iter()
        .map(|job| [job.project.to_string()].into_iter().chain(row(job, job.id.as_str())));
    Ok(output::page(header, rows, page.value.next_cursor)?)
}

fn query(args: &ListArgs, limit: u32, cursor: Option<String>) -> JobsQuery {
    JobsQuery {
        state: args.state.clone(),
        user: args.user.clone(),
        mine: args.mine,
        name: args.name.clone(),
        since: args.since,
        id_part: None,
        cluster: args.cluster.clone(),
        native_id: args.native_id.clone(),
        label: args.label.clone(),
        with_files: false,
        summary: !args.client.json,
        limit: Some(limit),
        cursor,
    }
}

fn row(job: &Job, id: &str) -> [String; HEADER.len()] {
    [
        id.to_owned(),
        truncate(&job.title(), MAX_NAME_CHARS),
        user_label(&job.user, job.on_behalf_of.as_ref()),
        job.state.to_string(),
        or_dash(job.place()),
        Timespan::between(job.created_at, Timestamp::now()).to_string(),
        truncate(&with_flag_names(&job.note().unwrap_or_default()), MAX_NOTE_CHARS),
    ]
}

/// An unknown cluster is only a warning, because jobs remain after their cluster has been removed.
async fn warn_if_unknown(client: &ProjectClient, name: &ClusterName) {
    let Ok(page) = client.clusters(&full_page(None)).await else { return };
    let clusters = page.value.items;
    if clusters.iter().all(|cluster| cluster.name != *name) {
        let names = comma_separated(clusters.iter().map(|cluster| &cluster.name));
        warn(format_args!(
            "this project has no cluster {name}; it has {}",
            names.as_deref().unwrap_or("none")
        ));
    }
}
