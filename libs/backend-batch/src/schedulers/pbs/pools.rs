//! Turns the nodes and queues of a PBS server into pools.
//!
//! Each class of nodes becomes a pool in the default queue, and a pool `QUEUE:CLASS` in each other queue. The properties
//! that Intel DevCloud uses are recognised. A site with properties of its own declares its pools in the configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
};

use tolvo_backend::{ClusterError, PoolSettings};
use tolvo_model::{
    Accelerator, Cpus, Device, PoolName,
    pool::{NodeShape, NodeSize, PbsAddress, PbsDialect, Pool, PoolAddress, PoolLoad},
};

use super::{
    hardware::{FPGA_COMPILE, NodeClass},
    nodes::Node,
    queues::Queue,
};
use crate::scheduler::{invalid_reply, resolve_declared_pools};

/// The queues and nodes of one PBS server.
pub(super) struct Site<'a> {
    pub(super) dialect: PbsDialect,
    pub(super) queues: &'a [Queue],
    pub(super) nodes: &'a [Node],
}

impl Site<'_> {
    /// Returns the declared pools, or all discovered pools if none is declared.
    pub(super) fn pools(
        &self,
        declared: &BTreeMap<PoolName, PoolSettings>,
    ) -> Result<Vec<Pool>, ClusterError> {
        let discovered = self.discover();
        if discovered.is_empty() && declared.values().all(PoolSettings::only_adjusts) {
            return Err(invalid_reply("PBS has no nodes, or no queue"));
        }
        resolve_declared_pools(&discovered, declared, |name, settings| {
            let pool = self.find_declared_pool(name, settings, &discovered)?;
            Some(apply_settings(pool, settings))
        })
    }

    pub(super) fn queue_of(&self, pool: &Pool) -> Option<&Queue> {
        self.queues.iter().find(|queue| Some(&queue.name) == pool.address.queue.as_ref())
    }

    /// Returns the indexes in `nodes` of the nodes that a job in `pool` can get.
    pub(super) fn node_indexes_of(&self, pool: &Pool) -> Vec<usize> {
        let Some((queue, address)) = self.queue_of(pool).zip(pool.address.pbs.as_ref()) else {
            return Vec::new();
        };
        let mut indexes = self.node_indexes_in(queue);
        indexes.retain(|index| self.nodes[*index].offers(&address.terms, pool.address.resource.as_deref()));
        indexes
    }

    /// A queue with dedicated nodes uses only those, and any other queue uses the nodes that are not dedicated. A routing
    /// queue also reaches the nodes that are dedicated to its destinations.
    fn node_indexes_in(&self, queue: &Queue) -> Vec<usize> {
        let has_dedicated_nodes = self.nodes.iter().any(|node| node.queue.as_ref() == Some(&queue.name));
        let serves_queue = |node: &Node| match &node.queue {
            Some(name) => *name == queue.name || queue.destinations.contains(name),
            None => !has_dedicated_nodes,
        };
        (0..self.nodes.len()).filter(|index| serves_queue(&self.nodes[*index])).collect()
    }

    fn nodes_in(&self, queue: &Queue) -> Vec<&Node> {
        self.node_indexes_in(queue).into_iter().map(|index| &self.nodes[index]).collect()
    }

    fn discover(&self) -> Vec<Pool> {
        let is_default_open = self.queues.iter().all(|queue| !queue.is_default || queue.rules.is_open());
        let mut pools = Vec::new();
        for queue in self.queues {
            for (class_name, (class, nodes)) in group_by_class(self.nodes_in(queue)) {
                let name = if queue.is_default { class_name } else { format!("{}:{class_name}", queue.name) };
                let Ok(name) = name.parse() else { continue };

                // A default queue that is open to all already offers the shared nodes, so other queues offer those only by name.
                let by_name_only =
                    is_default_open && !queue.is_default && nodes.iter().all(|node| node.queue.is_none());
                if let Some(pool) = self.build_pool(name, queue, class, &nodes) {
                    pools.push(Pool { by_name_only, ..pool });
                }
            }
        }
        pools
    }

    /// A declaration with `properties` or a `resource` refers to the nodes that have those. Any other declaration refers
    /// to the discovered pool of the same name.
    fn find_declared_pool(
        &self,
        name: &PoolName,
        settings: &PoolSettings,
        discovered: &[Pool],
    ) -> Option<Pool> {
        let queue = self.queues.iter().find(|queue| match &settings.queue {
            Some(queue_name) => queue.name == *queue_name,
            None => queue.is_default,
        });

        if settings.properties.is_none() && settings.resource.is_none() {
            let discovered_name = match queue {
                Some(queue) if !queue.is_default => format!("{}:{name}", queue.name),
                _ => name.to_string(),
            };
            return discovered.iter().find(|pool| pool.name.as_str() == discovered_name).cloned();
        }

        let queue = queue?;
        let properties = settings.properties.as_deref().unwrap_or_default();
        let mut nodes = self.nodes_in(queue);
        nodes.retain(|node| node.offers(properties, settings.resource.as_deref()));

        let example = nodes.first()?;
        let terms = properties.iter().filter_map(|name| example.property(name));
        let class = NodeClass {
            terms: terms.map(|property| property.term.clone()).collect(),
            device: settings.accelerator.as_ref().map(|accelerator| Device::of_kind(accelerator.kind)),
            device_resource: settings.resource.clone(),
            ..NodeClass::default()
        };
        self.build_pool(name.clone(), queue, class, &nodes)
    }

    /// Returns `None` if `nodes` is empty.
    fn build_pool(&self, name: PoolName, queue: &Queue, class: NodeClass, nodes: &[&Node]) -> Option<Pool> {
        let device_count = |node: &Node| {
            class.device_resource.as_ref().and_then(|resource| node.count(resource)).unwrap_or(1)
        };
        let largest = nodes.iter().max_by_key(|node| (device_count(node), node.cpus, node.memory))?;

        let has_devices = class.device.is_some();
        let total_devices = nodes.iter().map(|node| device_count(node)).fold(0, u32::saturating_add);
        let accelerator =
            class.device.clone().map(|device| Accelerator { device, count: device_count(largest) });

        // If PBS does not count the devices, only taking the whole node keeps two jobs off one device. The request must
        // then also fit the smallest node.
        let takes_whole_nodes = has_devices && class.device_resource.is_none();
        let ppn = nodes.iter().map(|node| node.cpus).min().filter(|_| takes_whole_nodes);
        let cpus_per_node = Cpus::whole(ppn.unwrap_or(largest.cpus));

        let size_of = |node: &Node| NodeSize {
            devices: if has_devices { device_count(node) } else { 0 },
            cpus: Cpus::whole(ppn.unwrap_or(node.cpus)),
            memory: node.memory,
        };
        let shapes = NodeShape::group(nodes.iter().map(|node| (size_of(node), BTreeSet::new())));

        let common_properties = largest
            .properties
            .iter()
            .filter(|property| nodes.iter().all(|node| node.properties.contains(property)));
        let all_terms: BTreeSet<&String> =
            nodes.iter().flat_map(|node| &node.properties).map(|property| &property.term).collect();

        Some(Pool {
            accelerator,
            accelerated_permille: if has_devices || class.name == FPGA_COMPILE { 1000 } else { 0 },
            nodes: nodes.len() as u32,
            nodes_up: nodes.iter().filter(|node| node.is_up).count() as u32,
            load: PoolLoad { devices: if has_devices { total_devices } else { 0 }, ..PoolLoad::default() },
            cpus_per_node: Some(cpus_per_node),
            cpu_step: if takes_whole_nodes { cpus_per_node } else { Cpus::ONE },
            memory_per_node: shapes.first()?.size.memory,
            shapes,
            is_exclusive: takes_whole_nodes,
            max_time: queue.max_time,
            default_time: queue.default_time,
            labels: common_properties.map(|property| (property.name.clone(), "true".to_owned())).collect(),
            is_default: queue.is_default,
            address: PoolAddress {
                queue: Some(queue.name.clone()),
                has_mixed_devices: self.has_other_device_type(queue, &class),
                resource: class.device_resource,
                pbs: Some(PbsAddress {
                    dialect: self.dialect,
                    terms: class.terms,
                    type_term: class.type_term,
                    further_terms: all_terms.into_iter().cloned().collect(),
                    ppn,
                }),
                ..PoolAddress::default()
            },
            ..Pool::new(name)
        })
    }

    /// Whether the queue has nodes on which the class's resource counts devices of another type.
    fn has_other_device_type(&self, queue: &Queue, class: &NodeClass) -> bool {
        let Some((resource, type_term)) = class.device_resource.as_ref().zip(class.type_term.as_ref()) else {
            return false;
        };
        self.nodes_in(queue)
            .iter()
            .any(|node| node.count(resource).is_some() && !node.has_property(type_term))
    }
}

/// Groups nodes by their class, under a unique name for each class. Different classes can have the same name, as when
/// neither says which GPU it has. The later ones then get the suffixes `-2`, `-3` and so on.
fn group_by_class(nodes: Vec<&Node>) -> BTreeMap<String, (NodeClass, Vec<&Node>)> {
    let mut groups = BTreeMap::<String, (NodeClass, Vec<&Node>)>::new();
    for node in nodes {
        let class = NodeClass::of(node);

        let mut name = class.name.clone();
        let mut suffix = 1;
        while groups.get(&name).is_some_and(|(other_class, _)| *other_class != class) {
            suffix += 1;
            name = format!("{}-{suffix}", class.name);
        }

        let (_, members) = groups.entry(name).or_insert((class, Vec::new()));
        members.push(node);
    }
    groups
}

/// Applies a declaration's overrides. A pool with a `ppn` gives every job a whole node.
fn apply_settings(pool: Pool, settings: &PoolSettings) -> Pool {
    let mut pool = settings.applied_to(pool);
    if let Some(address) = &mut pool.address.pbs {
        address.ppn = settings.ppn.map(NonZeroU32::get).or(address.ppn);
        pool.is_exclusive = address.ppn.is_some();
        pool.cpu_step = address.ppn.and(pool.cpus_per_node).unwrap_or(Cpus::ONE);
    }
    pool
}
