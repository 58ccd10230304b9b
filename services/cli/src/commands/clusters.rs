//! `tolvo clusters`.

use anyhow::Result;
use tolvo_api::{Cluster, Pool};
use tolvo_model::{Basis, ByteSize, Timespan, Timestamp};

use crate::{
    args::ClientArgs,
    login::connect,
    output::{self, comma_separated, or_dash, pluralize, say},
    requests::full_page,
};

const HEADER: [&str; 13] = [
    "CLUSTER",
    "KIND",
    "HEALTH",
    "SEEN",
    "POOL",
    "ACCELERATOR",
    "FREE",
    "WAITING",
    "NODES UP",
    "CPUS",
    "MEMORY",
    "MAX TIME",
    "IMAGE",
];

pub(super) async fn list(args: ClientArgs) -> Result<()> {
    let page = connect(&args).await?.clusters(&full_page(None)).await?;
    if args.json {
        return Ok(output::json(&page.json)?);
    }

    let clusters = &page.value.items;
    let rows = clusters.iter().flat_map(|cluster| match &cluster.pools[..] {
        [] => vec![row(cluster, None)],
        pools => pools.iter().map(|pool| row(cluster, Some(pool))).collect(),
    });
    output::table_with_header(HEADER, rows)?;

    for cluster in clusters {
        for note in notes(cluster) {
            say(format_args!("{}: {note}", cluster.name));
        }
    }
    Ok(())
}

fn row(cluster: &Cluster, pool: Option<&Pool>) -> [String; HEADER.len()] {
    [
        cluster.name.to_string(),
        cluster.kind.to_string(),
        if cluster.drain.is_some() { "drained".to_owned() } else { cluster.health.to_string() },
        or_dash(cluster.observed_at.map(|time| Timespan::between(time, Timestamp::now()))),
        or_dash(pool.map(|pool| &pool.name)),
        or_dash(pool.and_then(|pool| pool.accelerator.as_ref())),
        or_dash(pool.and_then(Pool::free_and_total).map(|(free, total)| format!("{free}/{total}"))),
        or_dash(pool.and_then(|pool| pool.waiting_jobs)),
        or_dash(pool.map(|pool| format!("{}/{}", pool.nodes_up, pool.nodes))),
        or_dash(pool.and_then(|pool| pool.cpus_per_node)),
        or_dash(pool.and_then(|pool| pool.memory_per_node).map(ByteSize::roughly)),
        or_dash(pool.and_then(|pool| pool.max_time)),
        or_dash(pool.and_then(image_cell)),
    ]
}

/// Returns the pool's default image, or whether a job must name one. Returns `None` if the pool runs no images.
fn image_cell(pool: &Pool) -> Option<&str> {
    let requirement = if pool.needs_image { "required" } else { "optional" };
    pool.runs_images.then(|| pool.default_image.as_deref().unwrap_or(requirement))
}

/// Returns the facts about a cluster that do not fit in the table.
fn notes(cluster: &Cluster) -> Vec<String> {
    let mut notes: Vec<String> = cluster.description.iter().chain(&cluster.error).cloned().collect();

    for account in &cluster.unresponsive_accounts {
        notes.push(format!(
            "the account {} has not answered for {}: {}. Check its login scripts and its home directory; other \
             accounts are not affected",
            account.name,
            Timespan::between(account.since, Timestamp::now()),
            account.cause
        ));
    }
    if let Some(drain) = &cluster.drain {
        notes.push(format!("drained: {}", drain.reason));
    }
    if cluster.basis == Some(Basis::Declared) && !cluster.kind.descriptor().runs_on_gateway_host() {
        notes.push(
            "its nodes cannot be listed, so FREE is the declared size or the quota, minus Tolvo's own jobs"
                .to_owned(),
        );
    }
    if let Some(names) = comma_separated(&cluster.volumes) {
        notes.push(format!("volumes: {names}"));
    }
    if let Some(modules) = &cluster.software.modules {
        notes.push(format!("{}, which --json lists", pluralize(modules.len() as u64, "module")));
    }
    if let Some(names) =
        comma_separated(cluster.software.conda.iter().flatten().filter(|name| *name != "base"))
    {
        notes.push(format!("conda environments: {names}"));
    }

    if let Some(names) =
        comma_separated(cluster.pools.iter().filter(|pool| pool.opt_in).map(|pool| &pool.name))
    {
        notes.push(format!("these pools take only jobs that name them with --pool: {names}"));
    }

    for pool in &cluster.pools {
        if let Some(devices @ 1..) = pool.set_aside_devices {
            notes.push(format!(
                "{} has {devices} free on nodes that are reserved for a waiting job; only a short job can use them",
                pool.name
            ));
        }
    }
    notes
}
