//! Builds a cluster's pools, either from the configuration or from its nodes. Nothing here does I/O.

mod devices;
mod discovery;
mod node;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;
use tolvo_backend::{ClusterError, ClusterErrorKind, PoolSettings};
use tolvo_formats::kubernetes::{MIG_PREFIX, WHOLE_DEVICES};
use tolvo_model::{Accelerator, PoolName, Timestamp, cluster::Inventory, pool::Pool};

use self::discovery::{discover, new_pool, tolerate_accelerator_taints};
pub(crate) use self::{
    discovery::has_unoffered_accelerators,
    node::{accepts_pods_of, allocatable_amount, belongs_to, is_up},
};

/// Returns the declared pools or, if there are none, the discovered ones. `nodes` is `None` if they may not be listed.
/// `dra_nodes` names those whose accelerators come through DRA.
pub(crate) fn current_pools(
    declared: &BTreeMap<PoolName, PoolSettings>,
    nodes: Option<&[Node]>,
    dra_nodes: &BTreeSet<String>,
    previous: Option<&Inventory>,
    now: Timestamp,
) -> Result<Vec<Pool>, ClusterError> {
    if declared.is_empty() {
        let Some(nodes) = nodes else {
            let message =
                "the gateway's credentials cannot list nodes, so the configuration must declare its `pools`";
            return Err(ClusterError::new(ClusterErrorKind::Configuration, message));
        };
        let previous = previous.map(|inventory| inventory.pools.as_slice()).unwrap_or_default();
        return Ok(discover(nodes, dra_nodes, previous, now));
    }

    let mut pools: Vec<Pool> =
        declared.iter().map(|(name, settings)| declared_pool(name, settings)).collect();
    if let Some(nodes) = nodes {
        for pool in &mut pools {
            let members: Vec<&Node> = nodes.iter().filter(|node| belongs_to(node, &pool.address)).collect();
            tolerate_accelerator_taints(&mut pool.address, &members);
            pool.nodes_up = members.iter().filter(|node| accepts_pods_of(node, &pool.address)).count() as u32;
            pool.nodes = pool.nodes.max(pool.nodes_up);
        }
    }
    Ok(pools)
}

/// Builds a pool from its settings, and fills in the default vendor and resource name of its accelerator.
pub(crate) fn declared_pool(name: &PoolName, settings: &PoolSettings) -> Pool {
    let mut pool = settings.applied_to(new_pool(name.clone()));
    let Some(Accelerator { device, .. }) = &mut pool.accelerator else { return pool };

    let known_device =
        WHOLE_DEVICES.iter().find(|(known_resource, kind, vendor)| match &pool.address.resource {
            Some(resource) => resource == known_resource,
            None => *kind == device.kind && device.vendor.is_none_or(|declared| declared == *vendor),
        });
    device.vendor = device.vendor.or(known_device.map(|(_, _, vendor)| *vendor));

    let mig_resource = device.mig.map(|profile| format!("{MIG_PREFIX}{profile}"));
    let whole_resource = known_device.map(|(resource, ..)| (*resource).to_owned());
    pool.address.resource = pool.address.resource.or(mig_resource).or(whole_resource);
    pool
}
