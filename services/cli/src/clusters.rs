//! `tolvo clusters`.

use anyhow::Result;
use tolvo_api::{Cluster, ClustersQuery, Pool};

use crate::{
    args::ClientArgs,
    login::connect,
    output::{self, or_dash, rough, say},
};

const HEADER: [&str; 11] = [
    "CLUSTER",
    "KIND",
    "HEALTH",
    "POOL",
    "ACCELERATOR",
    "FREE",
    "NODES UP",
    "CPUS",
    "MEMORY",
    "MAX TIME",
    "IMAGE",
];

pub(crate) async fn list(args: ClientArgs) -> Result<()> {
    let page = connect(&args).await?.clusters(&ClustersQuery { limit: Some(1000), cursor: None }).await?;
    if args.json {
        return Ok(output::json(&page.json)?);
    }
    let clusters = &page.value.items;
    let rows = clusters.iter().flat_map(|cluster| match &cluster.pools[..] {
        [] => vec![row(cluster, None)],
        pools => pools.iter().map(|pool| row(cluster, Some(pool))).collect(),
    });
    output::table([HEADER.map(String::from)].into_iter().chain(rows))?;
    for cluster in clusters {
        for remark in cluster.description.iter().chain(&cluster.error) {
            say(format_args!("{}: {remark}", cluster.name));
        }
    }
    Ok(())
}

fn row(cluster: &Cluster, pool: Option<&Pool>) -> [String; HEADER.len()] {
    let image =
        pool.filter(|pool| pool.runs_images).map(|pool| pool.default_image.as_deref().unwrap_or("required"));
    [
        cluster.name.to_string(),
        cluster.kind.to_string(),
        cluster.health.to_string(),
        or_dash(pool.map(|pool| &pool.name)),
        or_dash(pool.and_then(|pool| pool.accelerator.as_ref())),
        or_dash(pool.and_then(|pool| pool.free_devices)),
        or_dash(pool.map(|pool| format!("{}/{}", pool.nodes_up, pool.nodes))),
        or_dash(pool.and_then(|pool| pool.cpus_per_node)),
        or_dash(pool.and_then(|pool| pool.memory_per_node).map(rough)),
        or_dash(pool.and_then(|pool| pool.max_time)),
        or_dash(image),
    ]
}
