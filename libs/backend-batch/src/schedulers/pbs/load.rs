//! Computes what is free on a PBS cluster's nodes, and how many jobs wait for each pool.

use tolvo_model::{
    Cpus,
    access::SiteAccess,
    cluster::Inventory,
    pool::{NodeCapacity, Pool},
};

use super::{nodes::Node, pools::Site};

pub(super) fn inventory(mut pools: Vec<Pool>, site: &Site) -> Inventory {
    let mut capacities: Vec<NodeCapacity> = site.nodes.iter().map(free_capacity).collect();
    for pool in &mut pools {
        // PBS counts waiting jobs only for a whole queue, and not for a class of nodes.
        pool.load.waiting_jobs = site.queue_of(pool).and_then(|queue| queue.waiting_jobs);

        // A job that asks for no property can get any node of its queue, whatever the node's class.
        let indexes = site.node_indexes_of(pool);
        pool.load.reachable_cpus = Some(indexes.iter().map(|index| u64::from(site.nodes[*index].cpus)).sum());
        for index in indexes {
            add_pool_to_node(&mut capacities[index], &site.nodes[index], pool);
        }
    }

    let working_nodes = capacities.into_iter().zip(site.nodes).filter(|(_, node)| node.is_up);
    let queues = site.queues.iter().map(|queue| (queue.name.clone(), queue.rules.clone())).collect();
    Inventory {
        access: SiteAccess { queues, ..SiteAccess::default() }.into(),
        ..Inventory::of_nodes(pools, working_nodes.map(|(capacity, _)| capacity).collect())
    }
}

fn free_capacity(node: &Node) -> NodeCapacity {
    let free_cpus = if node.usage.is_exclusive { 0 } else { node.cpus.saturating_sub(node.usage.cpus) };
    NodeCapacity {
        cpus: Some(Cpus::whole(free_cpus).millis()),
        memory: node.memory.map(|memory| memory.bytes().saturating_sub(node.usage.memory_bytes)),
        ..NodeCapacity::default()
    }
}

fn add_pool_to_node(capacity: &mut NodeCapacity, node: &Node, pool: &Pool) {
    let is_idle = node.usage.cpus == 0 && !node.usage.is_exclusive;
    capacity.pools.push(pool.name.clone());

    if pool.accelerator.is_some() {
        let free_devices = match &pool.address.resource {
            Some(resource) => node.free_count(resource),
            None => u32::from(is_idle),
        };
        capacity.devices.insert(pool.device_key().to_owned(), free_devices);
    }

    // A site may declare that a whole node has more CPUs than PBS counts.
    let takes_whole_nodes = pool.address.pbs.as_ref().is_some_and(|address| address.ppn.is_some());
    if takes_whole_nodes && is_idle {
        capacity.cpus = capacity.cpus.max(pool.cpus_per_node.map(Cpus::millis));
    }
}
