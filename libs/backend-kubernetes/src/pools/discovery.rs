//! Groups a cluster's nodes into pools.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tolvo_model::{
    Accelerator, AcceleratorKind, ByteSize, Cpus, MigProfile, PoolName, Quantity, Timestamp,
    pool::{ImageSupport, Pool, PoolAddress},
};

use super::{
    devices,
    node::{accepts_pods_of, allocatable, allocatable_amount, belongs_to},
};
use crate::taints;

/// The share of a node's allocatable CPUs and memory that is offered to jobs. Its DaemonSets need the rest.
const PERCENT_FOR_JOBS: u64 = 90;
/// How long a discovered pool is kept after its last node has gone, on the assumption that it has scaled to zero.
const EMPTY_POOL_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);
/// The label of a pool whose devices are shared between pods.
const SHARED_LABEL: &str = "shared";

/// A pool, with the nodes that it was made from.
struct NodeGroup<'a> {
    pool: Pool,
    nodes: Vec<&'a Node>,
}

pub(super) fn new_pool(name: PoolName) -> Pool {
    Pool { images: ImageSupport::Required, cpu_step: Cpus::from_millis(1), ..Pool::new(name) }
}

/// Returns the pools of `nodes`, followed by those of the `previous` pools that have scaled to zero.
pub(super) fn discover(
    nodes: &[Node],
    dra_nodes: &BTreeSet<String>,
    previous: &[Pool],
    now: Timestamp,
) -> Vec<Pool> {
    let groups = group_nodes(nodes, dra_nodes);
    let empty: Vec<Pool> = previous
        .iter()
        .filter(|old| !groups.iter().any(|group| group.is_same_pool(old) || group.replaces(old)))
        .map(|old| Pool { nodes: 0, nodes_up: 0, empty_since: old.empty_since.or(Some(now)), ..old.clone() })
        .filter(|pool| pool.empty_since > Some(now - EMPTY_POOL_RETENTION))
        .collect();

    let names = choose_names(&groups, previous, &empty);
    let mut pools: Vec<Pool> =
        groups.into_iter().zip(names).map(|(group, name)| group.into_pool(name)).collect();
    pools.extend(empty);
    prefer_unshared_gpus(&mut pools);
    pools
}

impl NodeGroup<'_> {
    fn is_same_pool(&self, other: &Pool) -> bool {
        let address = &self.pool.address;
        address.resource == other.address.resource && address.selector == other.address.selector
    }

    /// Whether the `old` pool had these nodes under other labels. Such a pool has not scaled to zero.
    fn replaces(&self, old: &Pool) -> bool {
        self.pool.address.resource == old.address.resource
            && self.nodes.iter().any(|node| belongs_to(node, &old.address))
    }

    fn into_pool(self, name: PoolName) -> Pool {
        let mut pool = Pool { name, nodes: self.nodes.len() as u32, ..self.pool };
        tolerate_accelerator_taints(&mut pool.address, &self.nodes);
        pool.nodes_up = self.nodes.iter().filter(|node| accepts_pods_of(node, &pool.address)).count() as u32;
        pool
    }
}

/// Lets the pods of a pool tolerate the taints that merely mark the accelerators of its `nodes`.
pub(super) fn tolerate_accelerator_taints(address: &mut PoolAddress, nodes: &[&Node]) {
    let Some(resource) = &address.resource else { return };
    let found: BTreeSet<_> =
        nodes.iter().flat_map(|node| taints::for_accelerators_of(node, resource)).collect();
    address.tolerations.extend(found);
}

/// Groups the nodes by their address. A pool has the size of its largest node.
fn group_nodes<'a>(nodes: &'a [Node], dra_nodes: &BTreeSet<String>) -> Vec<NodeGroup<'a>> {
    let node_size = |pool: &Pool| {
        let devices = pool.accelerator.as_ref().map(|accelerator| accelerator.count);
        (devices, pool.memory_per_node, pool.cpus_per_node)
    };

    let mut groups: Vec<NodeGroup> = Vec::new();
    for node in nodes {
        let mut pools = accelerator_pools(node, nodes);
        if pools.is_empty() && !taints::is_reserved(node) && !has_unoffered_accelerators(node, dra_nodes) {
            pools.extend(sized_pool("cpu", node));
        }
        for pool in pools {
            match groups.iter_mut().find(|group| group.is_same_pool(&pool)) {
                Some(group) => {
                    group.nodes.push(node);
                    if node_size(&pool) > node_size(&group.pool) {
                        group.pool = pool;
                    }
                }
                None => groups.push(NodeGroup { pool, nodes: vec![node] }),
            }
        }
    }
    groups
}

/// Whether the node has accelerators that no device plugin offers, because DRA does or the plugin has not started.
pub(crate) fn has_unoffered_accelerators(node: &Node, dra_nodes: &BTreeSet<String>) -> bool {
    (dra_nodes.contains(&node.name_any()) || devices::has_accelerator_labels(node))
        && allocatable(node).all(|(resource, _)| devices::device_for(resource, node).is_none())
}

/// Returns a name for each group. Grants and jobs refer to pools by name, so a pool keeps the name that it had.
fn choose_names(groups: &[NodeGroup], previous: &[Pool], empty: &[Pool]) -> Vec<PoolName> {
    let kept_name =
        |group: &NodeGroup| Some(previous.iter().find(|old| group.is_same_pool(old))?.name.clone());
    let mut taken: BTreeSet<PoolName> = groups.iter().filter_map(kept_name).collect();
    taken.extend(empty.iter().map(|pool| pool.name.clone()));

    let new_name = |group: &NodeGroup, taken: &mut BTreeSet<PoolName>| {
        // A pool without a selector did not know its model, so its name is not worth keeping.
        let replaced = previous.iter().filter(|old| {
            !old.address.selector.is_empty() && group.replaces(old) && division(old) == division(&group.pool)
        });
        let inherited = replaced.map(|old| old.name.clone());

        // Two products can have the same short name, as the A100s with 40 GB and 80 GB do.
        let short = &group.pool.name;
        let values: Vec<String> =
            group.pool.address.selector.values().map(|value| value.to_lowercase()).collect();
        let numbers = (2..=groups.len() + previous.len()).map(|number| number.to_string());
        let suffixes = [values.join("-")].into_iter().filter(|suffix| !suffix.is_empty()).chain(numbers);
        let longer = suffixes.filter_map(|suffix| format!("{short}:{suffix}").parse().ok());

        let mut candidates = inherited.chain([short.clone()]).chain(longer);
        candidates.find(|name| taken.insert(name.clone())).unwrap_or_else(|| short.clone())
    };
    groups.iter().map(|group| kept_name(group).unwrap_or_else(|| new_name(group, &mut taken))).collect()
}

/// Returns how the pool's cards are divided: their MIG profile, and whether they are shared.
fn division(pool: &Pool) -> (Option<MigProfile>, bool) {
    (pool.accelerator.as_ref().and_then(|accelerator| accelerator.device.mig), is_shared(pool))
}

fn is_shared(pool: &Pool) -> bool {
    pool.labels.contains_key(SHARED_LABEL)
}

/// If the cluster has GPUs that a job gets for itself, only jobs that name a pool of shared ones are sent there.
fn prefer_unshared_gpus(pools: &mut [Pool]) {
    let has_gpus = |pool: &Pool| {
        pool.accelerator.as_ref().is_some_and(|accelerator| accelerator.device.kind == AcceleratorKind::Gpu)
    };
    let has_unshared_gpus = pools.iter().any(|pool| has_gpus(pool) && !is_shared(pool));
    for pool in pools.iter_mut().filter(|pool| is_shared(pool)) {
        pool.opt_in = has_unshared_gpus.then_some(true);
    }
}

/// Returns the pools that one node would form by itself, one for each type of accelerator.
fn accelerator_pools(node: &Node, nodes: &[Node]) -> Vec<Pool> {
    let accelerators: Vec<(&str, Accelerator)> = allocatable(node)
        .filter_map(|(resource, count)| {
            let device = devices::device_for(resource, node)?;
            Some((resource, Accelerator { device, count: count.parse().ok()? }))
        })
        .collect();

    // The pools share the node's CPUs and memory by the size of their devices, in sevenths of a whole card.
    let weight = |(resource, accelerator): &(&str, Accelerator)| {
        let sevenths = u64::from(accelerator.count) * u64::from(accelerator.device.sevenths());
        sevenths.div_ceil(devices::units_per_device(resource, node))
    };
    let total_weight: u64 = accelerators.iter().map(weight).sum();
    accelerators
        .into_iter()
        .filter_map(|entry| {
            let permille = (1000 * weight(&entry) / total_weight.max(1)) as u32;
            let (resource, accelerator) = entry;
            let mut pool = accelerator_pool(resource, accelerator, permille, node)?;
            pool.address.selector = devices::selector(resource, node, nodes);
            Some(pool)
        })
        .collect()
}

fn accelerator_pool(resource: &str, accelerator: Accelerator, permille: u32, node: &Node) -> Option<Pool> {
    let is_shared = devices::is_shared(resource, node);
    let suffix = if is_shared { "-shared" } else { "" };
    let mut pool = sized_pool(&format!("{}{suffix}", accelerator.device), node)?;
    pool.address.resource = Some(resource.to_owned());

    // Gaudi's runtime needs huge pages, and it communicates between nodes over EFA.
    let is_gaudi = accelerator.device.kind == AcceleratorKind::Gaudi;
    pool.extra_per_node = allocatable(node)
        .filter(|(name, _)| is_gaudi && (*name == "hugepages-2Mi" || name.ends_with("/efa")))
        .filter_map(|(name, amount)| Some((name.to_owned(), amount.parse().ok()?)))
        .collect();

    // A second share can be the same GPU again, so a job gets one share, with that share's part of the node.
    if is_shared {
        pool.labels.insert(SHARED_LABEL.to_owned(), "true".to_owned());
        pool.accelerated_permille = (permille / accelerator.count.max(1)).max(1);
        pool.accelerator = Some(Accelerator { count: 1, ..accelerator });
    } else {
        pool.accelerated_permille = permille;
        pool.accelerator = Some(accelerator);
    }
    Some(pool)
}

/// Returns a pool with the node's CPUs and memory, or `None` if `name` is not a valid name for a pool.
fn sized_pool(name: &str, node: &Node) -> Option<Pool> {
    let millicpus = allocatable_amount(node, "cpu").and_then(|cpus| match cpus.strip_suffix('m') {
        Some(millis) => millis.parse::<u32>().ok().map(u64::from),
        None => cpus.parse().ok().map(|cpus| Cpus::whole(cpus).millis()),
    });
    let bytes =
        allocatable_amount(node, "memory").and_then(|memory| memory.parse().ok()).map(Quantity::amount);
    Some(Pool {
        cpus_per_node: millicpus.map(|millis| Cpus::from_millis(millis * PERCENT_FOR_JOBS / 100)),
        memory_per_node: bytes.map(|bytes| ByteSize::from_mib((bytes >> 20) * PERCENT_FOR_JOBS / 100)),
        ..new_pool(name.parse().ok()?)
    })
}
