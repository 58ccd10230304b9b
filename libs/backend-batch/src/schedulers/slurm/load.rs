//! Computes what is free on each node, how much waits for each pool, and which nodes are reserved for waiting jobs.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::{
    Cpus, Timestamp,
    cluster::Inventory,
    pool::{NodeCapacity, Pool, PoolLoad, Reservation},
};

use super::{
    config::SlurmConfig,
    nodes::Node,
    queued_jobs::{QueueState, QueuedJob},
};

/// How many of the next times at which a running job frees resources are reported for each pool.
const MAX_RELEASES: usize = 64;

pub(super) fn inventory(
    mut pools: Vec<Pool>,
    nodes: &[Node],
    jobs: &[QueuedJob],
    config: &SlurmConfig,
    now: Timestamp,
) -> Inventory {
    let mut capacities = BTreeMap::<&str, NodeCapacity>::new();
    for pool in &mut pools {
        let members = PoolMembers::of(pool, nodes);
        pool.load = pool_load(pool, &members, jobs, config);
        for node in members.nodes.iter().filter(|node| node.is_up) {
            let capacity = capacities.entry(&node.name).or_insert_with(|| free_capacity(node, config));
            capacity.pools.push(pool.name.clone());
        }
    }

    // A node keeps the reservation that starts first.
    let start_time = |reservation: &Reservation| reservation.starts_at.unwrap_or(Timestamp::MAX);
    for job in jobs {
        for (node_name, reservation) in reservations(job, jobs, nodes, config, now) {
            if let Some(capacity) = capacities.get_mut(node_name)
                && capacity
                    .reservation
                    .as_ref()
                    .is_none_or(|other| start_time(&reservation) < start_time(other))
            {
                capacity.reservation = Some(reservation);
            }
        }
    }
    Inventory::of_nodes(pools, capacities.into_values().collect())
}

fn free_capacity(node: &Node, config: &SlurmConfig) -> NodeCapacity {
    let free_memory = node.memory.bytes().saturating_sub(node.allocated_memory.bytes());
    let free_devices =
        node.devices.iter().map(|gres| (gres.name.clone(), gres.count.saturating_sub(gres.used)));
    NodeCapacity {
        cpus: Some(Cpus::whole(node.idle_cpus).millis()),
        memory: (config.tracks_memory(&node.partition) && node.known_memory().is_some())
            .then_some(free_memory),
        devices: free_devices.collect(),
        ..NodeCapacity::default()
    }
}

/// The nodes of one pool.
struct PoolMembers<'a> {
    nodes: Vec<&'a Node>,
    names: BTreeSet<&'a str>,
    /// Every partition that has at least one of these nodes.
    partitions: BTreeSet<&'a str>,
    /// The distinct sets of features that these nodes have.
    feature_sets: BTreeSet<&'a BTreeSet<String>>,
}

impl<'a> PoolMembers<'a> {
    fn of(pool: &Pool, all_nodes: &'a [Node]) -> Self {
        let nodes: Vec<&Node> = all_nodes.iter().filter(|node| node.matches(&pool.address)).collect();

        let names: BTreeSet<&str> = nodes.iter().map(|node| node.name.as_str()).collect();
        let memberships = all_nodes.iter().filter(|node| names.contains(node.name.as_str()));
        let partitions = memberships.map(|node| node.partition.as_str()).collect();
        let feature_sets = nodes.iter().map(|node| &node.features).collect();
        Self { nodes, names, partitions, feature_sets }
    }

    /// Returns how many of the pool's devices the job uses or waits for. For a pool without devices, returns how many of
    /// its CPUs. Returns `None` if the job does not compete for the pool.
    fn demand_of(&self, job: &QueuedJob, pool: &Pool) -> Option<u32> {
        let is_in_pools_partition =
            job.partitions.iter().any(|name| Some(*name) == pool.address.queue.as_deref());

        // A job that waits for another model of the same untyped GRES does not compete.
        let is_for_other_nodes = !pool.address.features.is_empty()
            && !self
                .feature_sets
                .iter()
                .any(|features| job.required_features().all(|name| features.contains(name)));
        if is_for_other_nodes {
            return None;
        }

        match (&pool.address.resource, job.devices) {
            // A job that names the type competes for these devices from any partition that has their nodes.
            (Some(resource), Some(request)) if request.name == resource => {
                job.partitions.iter().any(|name| self.partitions.contains(name)).then_some(request.count)
            }
            (Some(_), Some(request)) => {
                let takes_any_type = !request.name.contains(':');
                (takes_any_type && is_in_pools_partition && !pool.by_name_only).then_some(request.count)
            }
            (None, None) => is_in_pools_partition.then_some(job.cpus),
            (Some(_), None) | (None, Some(_)) => None,
        }
    }
}

fn pool_load(pool: &Pool, members: &PoolMembers, jobs: &[QueuedJob], config: &SlurmConfig) -> PoolLoad {
    let pool_devices = members.nodes.iter().filter_map(|node| node.gres(pool.device_key()));
    let mut load = PoolLoad {
        devices: pool_devices.map(|gres| gres.count).fold(0, u32::saturating_add),
        // If the site hides other users' jobs, the length of the queue is unknown.
        waiting_jobs: (!config.hides_jobs()).then_some(0),
        shares_nodes: members.nodes.iter().any(|node| node.devices.len() > 1),
        tier: config.priority_tier(pool.address.queue.as_deref().unwrap_or_default()),
        ..Default::default()
    };

    let has_devices = pool.address.resource.is_some();
    for job in jobs {
        let Some(demand) = members.demand_of(job, pool) else { continue };
        match job.state {
            QueueState::Running { ends_at: Some(ends_at) }
                if job.nodes.iter().any(|name| members.names.contains(name.as_str())) =>
            {
                // Each device counts as one release. In a pool without devices, each job does.
                let count = if has_devices { MAX_RELEASES.min(demand as usize) } else { 1 };
                load.releases.extend(std::iter::repeat_n(ends_at, count));
            }
            QueueState::Waiting { .. } if let Some(waiting_jobs) = &mut load.waiting_jobs => {
                *waiting_jobs += 1;
                load.waiting_seconds =
                    load.waiting_seconds.saturating_add(job.seconds.saturating_mul(demand.into()));
                if has_devices {
                    load.waiting_devices = load.waiting_devices.saturating_add(demand);
                }
            }
            QueueState::Running { .. } | QueueState::Waiting { .. } => {}
        }
    }

    load.releases.sort_unstable();
    load.releases.truncate(MAX_RELEASES);
    load
}

/// Returns the nodes that Slurm reserves for `job`, each with its reservation.
fn reservations<'a>(
    job: &'a QueuedJob,
    all_jobs: &[QueuedJob],
    nodes: &'a [Node],
    config: &SlurmConfig,
    now: Timestamp,
) -> Vec<(&'a str, Reservation)> {
    let QueueState::Waiting { is_first, eligible_since, expected_start } = job.state else {
        return Vec::new();
    };
    let Some(partition) = job.partitions.first() else { return Vec::new() };

    let min_age = config.min_age_to_reserve();
    let has_min_age = |since| now.duration_since(since).unsigned_abs() >= min_age;
    if !min_age.is_zero() && !eligible_since.is_some_and(has_min_age) {
        return Vec::new();
    }

    // Backfill names the nodes that it reserves, but it runs only now and then. Until it has, the job at the head of the
    // queue is counted too, if there is only one node that it can get.
    let reserved_nodes: Vec<&str> = if job.nodes.is_empty() && is_first {
        only_suitable_node(job, nodes).into_iter().collect()
    } else {
        job.nodes.iter().map(String::as_str).collect()
    };

    let reservation_on = |node_name: &str| Reservation {
        queue: (*partition).to_owned(),
        tier: config.priority_tier(partition),
        starts_at: expected_start
            .filter(|time| *time > now)
            .or_else(|| next_release(node_name, job, all_jobs)),
    };
    reserved_nodes.into_iter().map(|node_name| (node_name, reservation_on(node_name))).collect()
}

/// Returns the node that `job` can run on, if there is exactly one.
fn only_suitable_node<'a>(job: &QueuedJob, nodes: &'a [Node]) -> Option<&'a str> {
    let has_devices = |node: &Node| {
        job.devices.is_none_or(|request| node.devices.iter().any(|gres| gres.name.starts_with(request.name)))
    };
    let suitable =
        nodes.iter().filter(|node| job.partitions.contains(&node.partition.as_str()) && has_devices(node));
    let names: BTreeSet<&str> = suitable.map(|node| node.name.as_str()).collect();
    if names.len() == 1 { names.first().copied() } else { None }
}

/// Returns when the first job ends that runs on the node and uses the type of device that `waiting_job` needs.
fn next_release(node_name: &str, waiting_job: &QueuedJob, all_jobs: &[QueuedJob]) -> Option<Timestamp> {
    let uses_needed_devices = |other: &QueuedJob| match (waiting_job.devices, other.devices) {
        (None, _) => true,
        (Some(_), None) => false,
        // Either name may lack the type.
        (Some(needed), Some(used)) => {
            used.name.starts_with(needed.name) || needed.name.starts_with(used.name)
        }
    };
    let end_time = |other: &QueuedJob| match other.state {
        QueueState::Running { ends_at } => ends_at,
        QueueState::Waiting { .. } => None,
    };

    let jobs_on_node = all_jobs.iter().filter(|other| other.nodes.iter().any(|name| name == node_name));
    jobs_on_node.filter(|other| uses_needed_devices(other)).filter_map(end_time).min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        schedulers::slurm::{nodes, partition_rules, pools::Site, queued_jobs},
        testing::reply,
    };

    const RUNNING: &str =
        "prod40|RUNNING|dgx|(null)|0|0|3600|1:00:00|2|1|gres:gpu:3g.40gb:1|N/A|N/A|None|(null)|\n";
    const WAITING: &str =
        "prod40|PENDING||(null)|50|N/A|N/A|1:00:00|1|1|N/A|gres/gpu:3g.40gb=1|N/A|Resources|(null)|\n";
    const HELD: &str =
        "prod10|PENDING||(null)|N/A|N/A|N/A|1:00:00|1|1|gres:gpu|N/A|N/A|JobHeldUser|(null)|\n";

    /// Returns the inventory, one minute after the epoch, of one node that has MIG slices and is in two partitions.
    fn dgx_inventory(squeue: &str, extra_config: &str) -> Inventory {
        let line = |partition| {
            format!(
                "dgx|{partition}|up|mixed|infinite|n/a|2/62/0/64|1:32:2|4096|1024|gpu:1g.10gb:10,gpu:3g.40gb:1|\
                 gpu:1g.10gb:0,gpu:3g.40gb:1(IDX:14)|(null)|\n"
            )
        };
        let nodes = nodes::parse(&reply(0, &["prod10", "prod40"].map(line).concat(), "")).unwrap();
        let config =
            SlurmConfig::parse(&format!("SelectTypeParameters = CR_CORE_MEMORY\n{extra_config}"), "");
        let now = Timestamp::from_second(60).unwrap();

        let access = partition_rules::site_access(&nodes, &config);
        let pools = Site::new(&nodes, &config, &access).discover(&BTreeSet::new());
        let mut inventory = inventory(pools, &nodes, &queued_jobs::parse(squeue), &config, now);
        inventory.pools.retain(|pool| !pool.by_name_only);
        inventory
    }

    #[test]
    fn a_waiting_job_reserves_its_whole_node_until_the_job_ahead_of_it_ends() {
        let inventory = dgx_inventory(&[RUNNING, WAITING, HELD].concat(), "");
        let end = Timestamp::from_second(3600).unwrap();

        let [node] = &inventory.nodes[..] else { panic!("a node must count once: {:?}", inventory.nodes) };
        assert_eq!((node.cpus, node.memory), (Some(62_000), Some(3 << 30)));
        assert_eq!((node.devices["gpu:1g.10gb"], node.devices["gpu:3g.40gb"]), (10, 0));
        assert_eq!(
            node.reservation,
            Some(Reservation { queue: "prod40".into(), tier: 1, starts_at: Some(end) })
        );

        let loads: Vec<_> = inventory
            .pools
            .iter()
            .map(|Pool { load, .. }| {
                (load.devices, load.waiting_jobs, load.waiting_seconds, load.releases.clone())
            })
            .collect();
        assert_eq!(loads, [(10, Some(0), 0, vec![]), (1, Some(1), 3600, vec![end])]);
    }

    #[test]
    fn a_site_can_keep_young_jobs_from_reserving_nodes() {
        let inventory =
            dgx_inventory(&[RUNNING, WAITING].concat(), "SchedulerParameters = bf_min_age_reserve=600");
        assert_eq!(inventory.nodes[0].reservation, None);
    }

    #[test]
    fn the_length_of_a_private_queue_is_unknown() {
        assert_eq!(dgx_inventory(RUNNING, "PrivateData = jobs").pools[1].load.waiting_jobs, None);
    }
}
