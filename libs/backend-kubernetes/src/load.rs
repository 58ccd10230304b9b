//! Computes the free capacity of a cluster from its nodes, pods and quotas. Nothing here does I/O.
//!
//! Amounts are in thousandths of a CPU, a byte or a device, unless their name says otherwise.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Container, Node, Pod, ResourceQuota},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;
use tolvo_formats::kubernetes;
use tolvo_model::{
    cluster::Inventory,
    pool::{NodeCapacity, Pool, RemainingQuota},
};

use crate::{
    names::OWNER_LABEL,
    pools::{accepts_pods_of, allocatable_amount, belongs_to, is_up},
};

/// The run time that is assumed for a waiting pod, because most pods have no time limit.
const ASSUMED_POD_SECONDS: u64 = 3600;

/// What the load needs to know of a pod. It is small, because the gateway keeps one for every pod of the cluster.
pub(crate) struct PodRequests {
    pub(crate) is_tolvos: bool,
    node: Option<String>,
    /// Each resource that the pod requests, with its amount.
    amounts: Vec<(String, u64)>,
}

impl PodRequests {
    pub(crate) fn of(pod: &Pod) -> Self {
        let spec = pod.spec.as_ref();
        let containers = spec
            .into_iter()
            .flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
        let requests = containers.filter_map(|container| container.resources.as_ref()?.requests.as_ref());
        let overhead = spec.and_then(|spec| spec.overhead.as_ref());
        let resources: BTreeSet<&String> = requests.chain(overhead).flat_map(BTreeMap::keys).collect();
        Self {
            is_tolvos: pod.labels().contains_key(OWNER_LABEL),
            node: spec.and_then(|spec| spec.node_name.clone()),
            amounts: resources.into_iter().map(|name| (name.clone(), requested_millis(pod, name))).collect(),
        }
    }

    fn millis(&self, resource: &str) -> u64 {
        self.amounts.iter().find(|(name, _)| name == resource).map_or(0, |(_, millis)| *millis)
    }
}

/// Adds the load to `pools`. `pods` are the unfinished pods of all namespaces.
pub(crate) fn inventory(mut pools: Vec<Pool>, nodes: &[Node], pods: &[Arc<PodRequests>]) -> Inventory {
    let mut pods_by_node = HashMap::<&str, Vec<&PodRequests>>::new();
    let mut unscheduled = Vec::new();
    for pod in pods.iter().map(Arc::as_ref) {
        match pod.node.as_deref() {
            Some(node) => pods_by_node.entry(node).or_default().push(pod),
            None => unscheduled.push(pod),
        }
    }

    for pool in &mut pools {
        pool.load.devices = total_devices(pool, nodes);
        record_waiting_pods(pool, &unscheduled);
    }

    let capacities = nodes.iter().filter(|node| is_up(node)).map(|node| {
        let pods = pods_by_node.get(node.name_any().as_str()).map(Vec::as_slice).unwrap_or_default();
        free_capacity(node, pods, &pools)
    });
    let capacities = capacities.collect();
    Inventory::of_nodes(pools, capacities)
}

/// Counts the devices on the pool's nodes. If they have none at present, the declared number is used.
fn total_devices(pool: &Pool, nodes: &[Node]) -> u32 {
    let on_nodes = nodes
        .iter()
        .filter(|node| belongs_to(node, &pool.address))
        .filter_map(|node| allocatable_millis(node, pool.device_key()))
        .fold(0, u64::saturating_add);
    match whole_units(on_nodes) {
        0 => pool.accelerator.as_ref().map_or(0, |accelerator| accelerator.count.saturating_mul(pool.nodes)),
        count => count,
    }
}

/// Records the pods that wait for the pool's devices.
///
/// They are not subtracted from what is free, because the scheduler skips a pod that does not fit.
fn record_waiting_pods(pool: &mut Pool, unscheduled: &[&PodRequests]) {
    let device_counts: Vec<u32> = unscheduled
        .iter()
        .map(|pod| whole_units(pod.millis(pool.device_key())))
        .filter(|count| *count > 0)
        .collect();
    pool.load.waiting_jobs = pool.accelerator.as_ref().map(|_| device_counts.len() as u32);
    pool.load.waiting_seconds =
        device_counts.iter().map(|count| u64::from(*count) * ASSUMED_POD_SECONDS).sum();
}

fn free_capacity(node: &Node, pods: &[&PodRequests], pools: &[Pool]) -> NodeCapacity {
    let free_millis = |resource: &str| {
        let total = allocatable_millis(node, resource)?;
        Some(pods.iter().fold(total, |free, pod| free.saturating_sub(pod.millis(resource))))
    };
    let node_pools: Vec<&Pool> = pools.iter().filter(|pool| accepts_pods_of(node, &pool.address)).collect();
    NodeCapacity {
        pools: node_pools.iter().map(|pool| pool.name.clone()).collect(),
        cpus: free_millis("cpu"),
        memory: free_millis("memory").map(|millis| millis / 1000),
        devices: node_pools
            .iter()
            .filter_map(|pool| {
                Some((pool.device_key().to_owned(), whole_units(free_millis(pool.device_key())?)))
            })
            .collect(),
        reservation: None,
    }
}

/// Returns the pod's request as the scheduler counts it.
///
/// A sidecar adds to every container that starts after it. Other init containers run one at a time.
fn requested_millis(pod: &Pod, resource: &str) -> u64 {
    let Some(spec) = &pod.spec else { return 0 };
    let amount_in = |amounts: Option<&BTreeMap<String, Quantity>>| {
        amounts.and_then(|amounts| amounts.get(resource)).map_or(0, |amount| parse_millis(&amount.0))
    };
    let request_of = |container: &Container| {
        amount_in(container.resources.as_ref().and_then(|resources| resources.requests.as_ref()))
    };

    let mut sidecars = 0;
    let mut init_peak = 0;
    for container in spec.init_containers.iter().flatten() {
        let with_sidecars = request_of(container).saturating_add(sidecars);
        init_peak = with_sidecars.max(init_peak);
        if container.restart_policy.as_deref() == Some("Always") {
            sidecars = with_sidecars;
        }
    }

    let while_running = spec.containers.iter().map(request_of).fold(sidecars, u64::saturating_add);
    while_running.max(init_peak).saturating_add(amount_in(spec.overhead.as_ref()))
}

/// Returns what the tightest of a namespace's quotas leaves of each resource.
///
/// A quota with a scope is skipped, because it may not apply to Tolvo's pods.
pub(crate) fn remaining_quota(quotas: &[ResourceQuota]) -> RemainingQuota {
    let is_unscoped = |quota: &&ResourceQuota| {
        quota.spec.as_ref().is_none_or(|spec| spec.scopes.is_none() && spec.scope_selector.is_none())
    };

    let mut remaining = RemainingQuota::new();
    for status in quotas.iter().filter(is_unscoped).filter_map(|quota| quota.status.as_ref()) {
        for (name, limit) in status.hard.iter().flatten() {
            let used =
                status.used.as_ref().and_then(|used| used.get(name)).map_or(0, |used| parse_millis(&used.0));
            let resource = name.trim_start_matches("requests.").trim_start_matches("limits.");
            let smallest = remaining.entry(resource.to_owned()).or_insert(u64::MAX);
            *smallest = parse_millis(&limit.0).saturating_sub(used).min(*smallest);
        }
    }
    remaining
}

fn allocatable_millis(node: &Node, resource: &str) -> Option<u64> {
    allocatable_amount(node, resource).map(parse_millis)
}

fn parse_millis(quantity: &str) -> u64 {
    kubernetes::millis(quantity).map_or(0, |millis| millis.try_into().unwrap_or(u64::MAX))
}

fn whole_units(millis: u64) -> u32 {
    (millis / 1000).try_into().unwrap_or(u32::MAX)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_pod_requests_the_peak_of_its_concurrent_containers() {
        let container = |cpus: &str, policy: Option<&str>| json!({"resources": {"requests": {"cpu": cpus}}, "restartPolicy": policy});
        let sidecar = container("1", Some("Always"));
        for (init_containers, millis) in [
            (json!([]), 2100),
            (json!([sidecar]), 3100),
            (json!([container("5", None), sidecar]), 5100),
            (json!([sidecar, container("5", None)]), 6100),
        ] {
            let spec = json!({"initContainers": init_containers, "containers": [container("2", None)], "overhead": {"cpu": "100m"}});
            assert_eq!(
                requested_millis(&from_value(json!({"spec": spec})).unwrap(), "cpu"),
                millis,
                "{init_containers}"
            );
        }
    }

    #[test]
    fn scheduled_pods_reduce_free_capacity_and_unscheduled_pods_wait() {
        let pool = crate::pools::declared_pool(
            &"card".parse().unwrap(),
            &from_value(json!({"accelerator": {"kind": "gpu", "count_per_node": 4}})).unwrap(),
        );
        let status = json!({"allocatable": {"cpu": "8", "memory": "4Gi", "nvidia.com/gpu": "4"}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = from_value(json!({"metadata": {"name": "a"}, "status": status})).unwrap();
        let pod = |node: Option<&str>| json!({"spec": {"nodeName": node, "containers": [{"resources": {"requests": {"cpu": "500m", "nvidia.com/gpu": "3"}}}]}});
        let pods = [Some("a"), None].map(|node| Arc::new(PodRequests::of(&from_value(pod(node)).unwrap())));
        let inventory = inventory(vec![pool], &[node], &pods);
        let free = &inventory.nodes[0];
        let load = &inventory.pools[0].load;
        assert_eq!((free.cpus, free.memory, free.devices["nvidia.com/gpu"]), (Some(7500), Some(4 << 30), 1));
        assert_eq!((load.devices, load.waiting_jobs), (4, Some(1)));
    }
}
