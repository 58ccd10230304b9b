//! Converts a lender's offer into an inventory. Nothing here does I/O.

use std::collections::BTreeSet;

use tolvo_api::{Offer, OfferedCluster, OfferedPool};
use tolvo_model::{
    Cpus, GatewayId, JobSpec,
    cluster::Inventory,
    peer::{LentCluster, PeerAccount, PeerAddress},
    pool::{ImageSupport, NodeCapacity, Pool, PoolAddress, PoolLoad},
    software::Software,
};

/// The most nodes that are modelled for one pool. More would not change a routing decision.
const MAX_NODES: u32 = 1024;

pub(crate) fn from_offer(offer: Offer, account: &PeerAccount, own_id: &GatewayId) -> Inventory {
    let unsupported_keys = &JobSpec::keys() - &offer.spec_keys;
    // A kind of accelerator that this release does not know is skipped.
    let accelerator_limits =
        offer.max_accelerators.iter().filter_map(|(kind, limit)| Some((kind.parse().ok()?, *limit)));

    let mut inventory = Inventory::of_nodes(Vec::new(), Vec::new());
    for cluster in offer.clusters {
        // This gateway does not borrow back the pools that it has lent itself.
        for offered in cluster.pools.iter().filter(|offered| !offered.beyond.contains(own_id)) {
            if let Some(pool) = borrowed_pool(offered, &cluster, account) {
                inventory.nodes.extend(estimate_nodes(&pool, &offered.pool));
                inventory.pools.push(pool);
            }
        }

        let mut refused_keys = cluster.refused_keys;
        for key in &unsupported_keys {
            refused_keys.insert(key.clone(), "its release of Tolvo has no such key".to_owned());
        }
        let lent = LentCluster {
            allowed: cluster.allowed.into_iter().collect(),
            software: Software::from(cluster.software),
            volumes: cluster.volumes.into_iter().collect(),
            refused_keys,
            max_accelerators: accelerator_limits.clone().collect(),
        };
        merge_software(&mut inventory.software, &lent.software);
        inventory.lent.insert(cluster.name, lent);
    }
    inventory
}

fn merge_software(total: &mut Software, added: &Software) {
    let merge = |total: &mut Option<BTreeSet<String>>, added: &Option<BTreeSet<String>>| {
        if let Some(names) = added {
            total.get_or_insert_default().extend(names.iter().cloned());
        }
    };
    merge(&mut total.modules, &added.modules);
    merge(&mut total.conda, &added.conda);
    total.apptainer |= added.apptainer;
    total.pyxis |= added.pyxis;
}

/// Returns the offered pool under the name `CLUSTER:POOL`, or `None` if that name would be too long.
fn borrowed_pool(offered: &OfferedPool, cluster: &OfferedCluster, account: &PeerAccount) -> Option<Pool> {
    let pool = offered.pool.clone();
    let peer_address = PeerAddress {
        account: account.clone(),
        cluster: cluster.name.clone(),
        pool: pool.name.clone(),
        scheduler: pool.scheduler,
        beyond: offered.beyond.clone(),
    };
    Some(Pool {
        name: format!("{}:{}", cluster.name, pool.name).parse().ok()?,
        address: PoolAddress {
            queue: pool.queue,
            peer: Some(Box::new(peer_address)),
            has_mixed_devices: offered.has_mixed_devices,
            ..PoolAddress::default()
        },
        accelerator: pool.accelerator,
        accelerated_permille: offered.accelerated_permille,
        nodes: pool.nodes,
        nodes_up: if cluster.takes_work { pool.nodes_up.min(pool.nodes) } else { 0 },
        load: PoolLoad {
            devices: pool.total_devices.unwrap_or(0),
            reachable_cpus: pool.total_cpus,
            waiting_jobs: pool.waiting_jobs,
            waiting_devices: offered.waiting_devices,
            ..PoolLoad::default()
        },
        cpus_per_node: pool.cpus_per_node,
        cpu_step: offered.cpu_step,
        threads_per_core: offered.threads_per_core,
        memory_per_node: pool.memory_per_node,
        extra_per_node: pool.extra_per_node,
        max_time: pool.max_time,
        default_time: pool.default_time,
        scheduler_defaults: offered.scheduler_defaults.clone().into(),
        images: match pool.default_image {
            Some(image) => ImageSupport::Default(image),
            None if pool.needs_image => ImageSupport::Required,
            None => ImageSupport::Unsupported,
        },
        labels: cluster.labels.clone().into_iter().chain(pool.labels).collect(),
        is_default: offered.is_default,
        by_name_only: false,
        opt_in: pool.opt_in.then_some(true),
        shapes: Vec::new(),
        is_exclusive: false,
        has_untracked_memory: false,
        empty_since: None,
        rate: offered.rate.map(Into::into),
    })
}

/// Estimates what is free on each node, since a lender reports only the total of a pool.
///
/// The free capacity is assumed to be on as few nodes as possible. If it is not, a job waits at the lender and may move.
fn estimate_nodes(pool: &Pool, offered: &tolvo_api::Pool) -> impl Iterator<Item = NodeCapacity> {
    let devices_per_node = pool.accelerator.as_ref().map_or(0, |accelerator| accelerator.count);
    let millicpus_per_node = pool.cpus_per_node.map_or(u64::MAX, Cpus::millis);
    let mut free_devices =
        offered.free_devices.unwrap_or(0).saturating_sub(offered.set_aside_devices.unwrap_or(0));
    let mut free_millicpus = offered.free_cpus.map(|cpus| cpus.saturating_mul(1000));

    (0..pool.nodes_up.min(MAX_NODES)).map(move |_| {
        let devices = free_devices.min(devices_per_node);
        let millicpus = free_millicpus.map(|free| free.min(millicpus_per_node));
        free_devices -= devices;
        free_millicpus = free_millicpus.map(|free| free.saturating_sub(millicpus_per_node));
        NodeCapacity {
            pools: vec![pool.name.clone()],
            cpus: millicpus,
            devices: [(pool.device_key().to_owned(), devices)].into(),
            ..NodeCapacity::default()
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn offered(name: &str, scheduler: &str, beyond: &[&str]) -> Value {
        let pool = json!({
            "name": name, "scheduler": scheduler, "accelerator": {"kind": "gpu", "count": 4, "colour": "green"},
            "free_devices": 7, "set_aside_devices": 1, "nodes": 3, "nodes_up": 3, "extra_per_node": {},
            "runs_images": false, "needs_image": false, "labels": {}, "carbon": 3,
        });
        json!({
            "pool": pool, "beyond": beyond, "cpu_step": 1, "threads_per_core": 1, "accelerated_permille": 1000,
            "scheduler_defaults": {"one_task_per_core": false}, "is_default": true, "waiting_devices": 0,
        })
    }

    #[test]
    fn an_offer_of_another_release_is_read_as_far_as_it_is_understood() {
        let mut spec_keys = JobSpec::keys();
        assert!(spec_keys.remove("resources.memory") && spec_keys.insert("telepathy".to_owned()));
        let pools =
            [offered("a", "slurm", &["c"]), offered("b", "lsf", &[]), offered("ours", "slurm", &["a"])];
        let cluster = json!({
            "name": "hpc", "takes_work": true, "labels": {}, "allowed": [], "software": {"apptainer": false},
            "volumes": [], "refused_keys": {}, "pools": pools, "motto": "new",
        });
        let offer = json!({"spec_keys": spec_keys, "max_accelerators": {"tpu": 1}, "clusters": [cluster], "is_incomplete": false});
        let account = PeerAccount { lender: "b".parse().unwrap(), user: "peer:a".parse().unwrap() };
        let inventory = from_offer(serde_json::from_value(offer).unwrap(), &account, &"a".parse().unwrap());

        assert_eq!(inventory.pools.iter().map(|pool| pool.name.as_str()).collect::<Vec<_>>(), ["hpc:a"]);
        assert_eq!(inventory.nodes.iter().map(|node| node.devices[""]).collect::<Vec<_>>(), [4, 2, 0]);
        assert_eq!(inventory.lent["hpc"].refused_keys.keys().collect::<Vec<_>>(), ["resources.memory"]);
    }
}
