//! Turns Slurm's partitions, GRES types and features into pools.
//!
//! A partition's main hardware becomes the pool that has the partition's name. Each other type on its nodes becomes a
//! pool `PARTITION:TYPE`. A site with one partition for each size of MIG slice expects jobs to use the right partition.
//! A type that is the main hardware of an open partition is therefore offered in other partitions only by name.
//!
//! If only a feature tells the models of a GRES apart, each model also becomes a pool `PARTITION:FEATURE`.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::{
    Accelerator, ByteSize, Cpus, Device,
    access::SiteAccess,
    pool::{NodeShape, NodeSize, Pool, PoolAddress},
};

use super::{
    config::SlurmConfig,
    features::ModelFeatures,
    nodes::{Gres, Node},
};

/// The partitions and nodes of one Slurm cluster.
pub(super) struct Site<'a> {
    partitions: BTreeMap<&'a str, Vec<&'a Node>>,
    config: &'a SlurmConfig,
    access: &'a SiteAccess,
    pub(super) model_features: ModelFeatures<'a>,
}

impl<'a> Site<'a> {
    pub(super) fn new(nodes: &'a [Node], config: &'a SlurmConfig, access: &'a SiteAccess) -> Self {
        let mut partitions = BTreeMap::<&str, Vec<&Node>>::new();
        for node in nodes {
            partitions.entry(&node.partition).or_default().push(node);
        }
        Self { partitions, config, access, model_features: ModelFeatures::of(nodes) }
    }

    /// `opt_in` names the partitions that the configuration keeps for jobs that name them.
    pub(super) fn discover(&self, opt_in: &BTreeSet<&str>) -> Vec<Pool> {
        let is_open = |partition: &str| {
            let rules = self.access.queues.get(partition);
            rules.is_none_or(|rules| rules.is_open() && !rules.is_outranked)
                && !self.config.is_hidden(partition)
                && !opt_in.contains(partition)
        };
        let open_partitions = self.partitions.iter().filter(|(partition, _)| is_open(partition));
        let main_types: Vec<(&str, &[&Node])> = open_partitions
            .filter_map(|(partition, nodes)| Some((main_gres_type(partition, nodes)?, &nodes[..])))
            .collect();

        let mut pools = Vec::new();
        for (partition, nodes) in &self.partitions {
            let main_type = main_gres_type(partition, nodes);
            let is_hidden = self.config.is_hidden(partition);
            self.add_pools(&mut pools, partition, partition, main_type, is_hidden);

            for gres_name in gres_types(nodes).into_keys().filter(|name| Some(*name) != main_type) {
                let mut other_partitions = main_types.iter().filter(|(name, _)| *name == gres_name);
                let is_offered_elsewhere =
                    other_partitions.any(|(_, other)| replaces(other, nodes, gres_name));

                let name = format!("{partition}:{}", gres_name.rsplit(':').next().unwrap_or(gres_name));
                self.add_pools(
                    &mut pools,
                    &name,
                    partition,
                    Some(gres_name),
                    is_hidden || is_offered_elsewhere,
                );
            }
        }
        make_names_unique(&mut pools);
        pools
    }

    /// Returns the nodes that a job which is sent to `address` can get.
    pub(super) fn nodes_at(&self, address: &PoolAddress) -> Vec<&'a Node> {
        self.nodes_in_partition(address).iter().copied().filter(|node| node.matches(address)).collect()
    }

    fn nodes_in_partition(&self, address: &PoolAddress) -> &[&'a Node] {
        let nodes = address.queue.as_deref().and_then(|partition| self.partitions.get(partition));
        nodes.map(Vec::as_slice).unwrap_or_default()
    }

    /// Adds the pool of a partition's GRES, or of its CPUs, and a pool for each model that features tell apart.
    fn add_pools(
        &self,
        pools: &mut Vec<Pool>,
        name: &str,
        partition: &str,
        gres_name: Option<&str>,
        by_name_only: bool,
    ) {
        let address = PoolAddress {
            queue: Some(partition.to_owned()),
            resource: gres_name.map(String::from),
            ..PoolAddress::default()
        };
        let nodes = self.nodes_at(&address);
        let node_models: Vec<_> =
            nodes.iter().filter_map(|node| self.model_features.find(node, node.gres(gres_name?)?)).collect();
        let models: BTreeMap<&str, &Device> = node_models.iter().copied().collect();

        let mut add = |name: &str, model: Option<(&str, &Device)>| {
            let features = model.iter().map(|(feature, _)| (*feature).to_owned()).collect();
            let address = PoolAddress { features, ..address.clone() };
            let pool = self.build_pool(name, address, model.map(|(_, device)| device));
            pools.extend(pool.map(|pool| Pool { by_name_only, ..pool }));
        };

        let is_untyped = gres_name.is_some_and(|name| !name.contains(':'));
        if is_untyped && models.len() == 1 && node_models.len() == nodes.len() {
            return add(name, node_models.first().copied());
        }
        add(name, None);
        for (feature, device) in models {
            add(&format!("{partition}:{feature}"), Some((feature, device)));
        }
    }

    /// Builds the pool of the nodes at `address`. `device` replaces what the name of the GRES says about its devices.
    /// Returns `None` if there is no such node, or if `name` is not valid for a pool.
    pub(super) fn build_pool(
        &self,
        name: &str,
        mut address: PoolAddress,
        device: Option<&Device>,
    ) -> Option<Pool> {
        let members = self.nodes_at(&address);
        let partition_nodes = self.nodes_in_partition(&address);
        let gres_name = address.resource.clone();
        let size_of = |node: &Node| NodeSize {
            devices: gres_name.as_ref().and_then(|name| node.gres(name)).map_or(0, |gres| gres.count),
            cpus: Cpus::whole(node.cpus),
            memory: node.known_memory(),
        };

        let largest = *members.iter().max_by_key(|node| size_of(node))?;
        let gres = gres_name.as_ref().and_then(|name| largest.gres(name));
        let partition = &largest.partition;
        address.has_mixed_devices = gres.is_some_and(|gres| {
            let nodes_with_gres = partition_nodes.iter().filter(|node| node.gres(&gres.name).is_some());
            nodes_with_gres.count() > members.len()
                || has_other_type_of_same_kind(partition_nodes, &gres.name)
        });

        let config = self.config;
        let is_exclusive = config.allocates_whole_nodes(partition);
        let threads_per_core =
            if config.allocates_whole_cores(partition) { largest.cpus_per_core.max(1) } else { 1 };
        let accelerator = gres
            .map(|gres| Accelerator { device: device.unwrap_or(&gres.device).clone(), count: gres.count });

        Some(Pool {
            address,
            accelerator,
            accelerated_permille: accelerated_permille(partition_nodes, largest, gres),
            nodes: members.len() as u32,
            nodes_up: members.iter().filter(|node| node.is_up).count() as u32,
            cpus_per_node: Some(Cpus::whole(largest.cpus)),
            memory_per_node: largest.known_memory(),
            shapes: NodeShape::group(members.iter().map(|node| (size_of(node), node.features.clone()))),
            is_exclusive,
            has_untracked_memory: !config.tracks_memory(partition)
                || members.iter().all(|node| node.known_memory().is_none()),
            cpu_step: Cpus::whole(if is_exclusive { largest.cpus } else { threads_per_core }),
            threads_per_core,
            scheduler_defaults: config.defaults(partition),
            max_time: largest.max_time,
            default_time: largest.default_time,
            is_default: largest.in_default_partition,
            ..Pool::new(name.parse().ok()?)
        })
    }
}

/// Whether jobs for `gres_name` belong in the partition of `other`, whose main hardware it is, and not in that of `nodes`.
///
/// A partition of nothing but whole cards is meant for all of them. It yields only to one that has the same nodes for at
/// least as long, and so not to a small partition for debugging.
fn replaces(other: &[&Node], nodes: &[&Node], gres_name: &str) -> bool {
    if nodes.iter().any(|node| node.devices.len() != 1) {
        return true;
    }
    let other_names: BTreeSet<&str> = other.iter().map(|node| node.name.as_str()).collect();
    let other_limit = other.first().and_then(|node| node.max_time);
    nodes.iter().filter(|node| node.gres(gres_name).is_some()).all(|node| {
        other_names.contains(node.name.as_str())
            && other_limit.is_none_or(|limit| node.max_time.is_some_and(|own_limit| own_limit <= limit))
    })
}

/// A partition can have one model both as a GRES type and as a feature. The later pool then gets the suffix `-2`.
fn make_names_unique(pools: &mut Vec<Pool>) {
    let mut names = BTreeSet::new();
    pools.retain_mut(|pool| {
        if names.contains(&pool.name)
            && let Ok(name) = format!("{}-2", pool.name).parse()
        {
            pool.name = name;
        }
        names.insert(pool.name.clone())
    });
}

/// Returns one example of each GRES type on `nodes`, by its name.
fn gres_types<'a>(nodes: &[&'a Node]) -> BTreeMap<&'a str, &'a Gres> {
    nodes.iter().flat_map(|node| &node.devices).map(|gres| (gres.name.as_str(), gres)).collect()
}

/// Returns the partition's only GRES type, or else the type that its name refers to, as `prod10` does to `1g.10gb`.
/// `None` means that the partition's main hardware is its CPUs.
fn main_gres_type<'a>(partition: &str, nodes: &[&'a Node]) -> Option<&'a str> {
    if nodes.iter().any(|node| node.devices.is_empty()) {
        return None;
    }

    let types = gres_types(nodes);
    let only_type_that = |matches: &dyn Fn(&Gres) -> bool| {
        let matching: Vec<&'a Gres> = types.values().copied().filter(|gres| matches(gres)).collect();
        if let [gres] = matching[..] { Some(gres.name.as_str()) } else { None }
    };
    let trailing_digits = partition.rsplit(|character: char| !character.is_ascii_digit()).next();
    let size_in_name = trailing_digits.and_then(|digits| digits.parse().ok()).map(ByteSize::from_gib);

    only_type_that(&|_| true)
        .or_else(|| only_type_that(&|gres| partition.contains(&gres.device.to_string())))
        .or_else(|| only_type_that(&|gres| gres.device.mig.is_some() && gres.device.memory == size_in_name))
        .or_else(|| only_type_that(&|gres| size_in_name.is_some_and(|size| gres.device.comes_in(size))))
}

/// For a pool with devices, returns their share of all the accelerators on `node`, in thousandths. For a pool of CPUs,
/// returns 1000 if every node of the partition has accelerators, and otherwise 0.
fn accelerated_permille(partition_nodes: &[&Node], node: &Node, gres: Option<&Gres>) -> u32 {
    let weight = |gres: &Gres| u64::from(gres.count) * u64::from(gres.device.sevenths());
    match gres {
        Some(gres) => (1000 * weight(gres) / node.devices.iter().map(weight).sum::<u64>()) as u32,
        None if partition_nodes.iter().any(|node| node.devices.is_empty()) => 0,
        None => 1000,
    }
}

/// Whether the nodes also have, for example, `gpu:v100` beside `gpu:a100`.
fn has_other_type_of_same_kind(nodes: &[&Node], gres_name: &str) -> bool {
    let kind = gres_name.split(':').next();
    gres_types(nodes).into_keys().any(|other| other != gres_name && other.split(':').next() == kind)
}
