//! Reads from the ledger what is free in a pool, and when a job could start there.

use std::time::Duration;

use tolvo_model::{
    ClusterName, Cpus, PoolName, Timespan, WaitEstimate,
    cluster::Inventory,
    identity::RunAs,
    pool::{NodeCapacity, Pool, Reservation},
    record::Assignment,
};

use super::{
    Ledger,
    resources::{self, ASSUMED_RUN_TIME, Capacity},
};
use crate::estimate::{Delay, StartEstimate};

/// How often a scheduler's backfill usually runs. A job must end this long before a reservation begins.
const BACKFILL_INTERVAL: Duration = Duration::from_secs(30);

/// Returns the node's reservation, unless the pool's higher priority tier lets its jobs ignore it.
fn binding_reservation<'n>(node: &'n NodeCapacity, pool: &Pool) -> Option<&'n Reservation> {
    node.reservation.as_ref().filter(|reservation| reservation.tier >= pool.load.tier)
}

impl Ledger<'_> {
    /// Returns what is free in a pool. If `run_as` is a namespace, the result is within its quota.
    pub fn capacity(
        &self,
        cluster: &ClusterName,
        pool: &PoolName,
        run_as: Option<&RunAs>,
    ) -> Option<Capacity> {
        let (inventory, pool) = self.find_pool(cluster, pool)?;
        let nodes = || resources::nodes_of(inventory, pool);
        let quota_millis =
            |resource: &str| inventory.quotas.get(run_as?.namespace()?)?.get(resource).copied();

        let devices_in_quota = quota_millis(pool.device_key())
            .and_then(|millis| u32::try_from(millis / 1000).ok())
            .unwrap_or(u32::MAX);
        let reserved_nodes = nodes().filter(|node| binding_reservation(node, pool).is_some());
        let cpu_millis_on_nodes: Option<u64> = nodes().map(|node| node.cpus).sum();
        let cpu_millis = [cpu_millis_on_nodes, quota_millis("cpu")].into_iter().flatten().min();

        Some(Capacity {
            free_devices: resources::free_devices(nodes(), pool).min(devices_in_quota),
            set_aside_devices: resources::free_devices(reserved_nodes, pool),
            free_cpus: cpu_millis.map(|millis| millis / 1000),
            waiting_jobs: pool.load.waiting_jobs,
        })
    }

    /// Whether some node belongs to the pools of both assignments.
    pub(crate) fn share_a_node(&self, first: &Assignment, second: &Assignment) -> bool {
        let Some(inventory) = self.inventories.get(&first.cluster) else { return false };
        first.cluster == second.cluster
            && inventory
                .nodes
                .iter()
                .any(|node| node.pools.contains(&first.pool) && node.pools.contains(&second.pool))
    }

    /// Returns the reservation that keeps the job from the nodes that have room for it, unless it is short
    /// enough. Returns `None` if no node has room, or if one that has is not reserved.
    pub(crate) fn blocking_reservation(&self, assignment: &Assignment) -> Option<&Reservation> {
        let (inventory, pool) = self.find_pool(&assignment.cluster, &assignment.pool)?;

        // The reservation that starts last leaves the job the most time.
        let mut latest: Option<&Reservation> = None;
        for node in inventory.nodes.iter().filter(|node| resources::has_room(node, pool, &assignment.granted))
        {
            let reservation = binding_reservation(node, pool)?;
            if latest.is_none_or(|latest| latest.starts_at <= reservation.starts_at) {
                latest = Some(reservation);
            }
        }
        latest
    }

    /// Returns the longest time limit with which backfill would start a job ahead of `reservation`.
    pub(crate) fn backfill_window(&self, reservation: &Reservation) -> Option<Duration> {
        let until_start = Duration::try_from(self.now.duration_until(reservation.starts_at?)).ok()?;
        until_start.checked_sub(BACKFILL_INTERVAL)
    }

    /// Whether the job would end before `reservation` begins, so that backfill can start it first.
    pub(crate) fn can_backfill(&self, assignment: &Assignment, reservation: &Reservation) -> bool {
        let time_and_window = assignment.granted.time.zip(self.backfill_window(reservation));
        time_and_window.is_some_and(|(time, window)| time.duration() <= window)
    }

    /// Estimates when a job could start with `assignment`. Of several delays, the most basic is reported.
    pub(crate) fn estimate_start(&self, assignment: &Assignment) -> StartEstimate {
        let Assignment { cluster, granted, .. } = assignment;
        let (Some(status), Some((inventory, pool))) =
            (self.fresh_status(cluster), self.find_pool(cluster, &assignment.pool))
        else {
            return StartEstimate::delayed(Delay::Unreachable, None);
        };
        if status.drain.is_some() {
            return StartEstimate::delayed(Delay::Drained, None);
        }
        if pool.nodes_up == 0 {
            return StartEstimate::delayed(Delay::NodesUnavailable, None);
        }

        // Backfill lets a job that ends in time pass the jobs that wait in the cluster.
        let reservation = self.blocking_reservation(assignment);
        let can_backfill = reservation.is_some_and(|reservation| self.can_backfill(assignment, reservation));
        let wanted_in_cluster = if can_backfill { 0 } else { pool.load.waiting_devices };
        let wanted_by_others = self.earmarked(assignment).saturating_add(wanted_in_cluster);

        let free = resources::free_devices(resources::nodes_of(inventory, pool), pool);
        let needed = resources::total_devices(granted);
        let queued =
            |delay| StartEstimate::delayed(delay, Some(self.queue_wait(pool, needed.saturating_sub(free))));

        if free.saturating_sub(wanted_by_others) < needed {
            return queued(Delay::DevicesBusy { free, wanted_by_others, needed });
        }
        if resources::choose_nodes(&inventory.nodes, pool, granted).is_none() {
            return queued(Delay::NoRoomOnNodes);
        }
        if self.exceeds_cluster_quota(assignment, inventory, pool) {
            return queued(Delay::Quota);
        }
        match reservation {
            Some(_) if can_backfill => StartEstimate::ready(BACKFILL_INTERVAL),
            Some(reservation) => {
                let wait = self.backfill_window(reservation).unwrap_or(ASSUMED_RUN_TIME);
                StartEstimate::delayed(Delay::Reserved(reservation.clone()), Some(wait))
            }
            // If other jobs are known to want devices, they explain why one of Tolvo's jobs is waiting.
            None if wanted_by_others == 0 && self.is_stalled(assignment) => queued(Delay::Stalled),
            None => StartEstimate::ready(Duration::ZERO),
        }
    }

    /// Estimates the wait from the number of devices that must be released first, as if every job ran equally long. Returns
    /// `None` unless the pool has devices and its queue can be seen.
    ///
    /// A few jobs with long limits dominate an estimate from time limits, although the jobs behind them start on other
    /// devices. On real traces, this estimate tells better which of two pools is faster.
    pub(crate) fn wait_by_queue_length(&self, assignment: &Assignment) -> Option<Duration> {
        let (inventory, pool) = self.find_pool(&assignment.cluster, &assignment.pool)?;
        let load =
            Some(&pool.load).filter(|load| load.waiting_jobs.is_some() && !load.releases.is_empty())?;
        let wanted = load.waiting_devices.saturating_add(resources::total_devices(&assignment.granted));
        let missing =
            wanted.saturating_sub(resources::free_devices(resources::nodes_of(inventory, pool), pool));
        ASSUMED_RUN_TIME.saturating_mul(missing.max(1)).checked_div(load.devices)
    }

    /// Corrects a wait that was estimated from time limits by the waits that Tolvo has seen in the pool. Without the time
    /// limits of the running jobs, an estimate would be a mere guess.
    pub(crate) fn correct_wait(&self, assignment: &Assignment, by_limits: Timespan) -> Option<WaitEstimate> {
        let Assignment { cluster, pool, .. } = assignment;
        self.find_pool(cluster, pool).filter(|(_, pool)| !pool.load.releases.is_empty())?;
        Some(self.statuses.get(cluster)?.waits.estimate(pool, by_limits.duration()))
    }

    /// Whether the namespace's quota has no room for the job, or another job of the same account or
    /// namespace is already waiting for a quota.
    fn exceeds_cluster_quota(&self, assignment: &Assignment, inventory: &Inventory, pool: &Pool) -> bool {
        let quota = assignment.access.namespace().and_then(|namespace| inventory.quotas.get(namespace));
        let exceeds_namespace_quota = quota.is_some_and(|quota| {
            let needs = resources::namespace_quota_needs(pool, &assignment.granted);
            needs.iter().any(|(resource, needed)| quota.get(*resource).is_some_and(|left| left < needed))
        });

        let mut over_quota = self.identities_over_quota.iter();
        exceeds_namespace_quota
            || over_quota
                .any(|(cluster, run_as)| *cluster == assignment.cluster && *run_as == assignment.access)
    }

    fn is_stalled(&self, assignment: &Assignment) -> bool {
        self.stalled_pools
            .iter()
            .any(|(cluster, pool)| *cluster == assignment.cluster && *pool == assignment.pool)
    }

    /// Estimates the time until `missing_devices` are released and the jobs ahead in the queue have run.
    fn queue_wait(&self, pool: &Pool, missing_devices: u32) -> Duration {
        let releases = &pool.load.releases;
        let until_released = match releases.get(missing_devices.max(1) as usize - 1).or(releases.last()) {
            Some(release) => self.now.duration_until(*release).try_into().unwrap_or_default(),
            None => ASSUMED_RUN_TIME,
        };

        let pool_size = match pool.accelerator {
            Some(_) => pool.load.devices.into(),
            None => pool.cpus_per_node.map_or(1, Cpus::rounded_up).saturating_mul(pool.nodes.into()),
        };
        let jobs_ahead = Duration::from_secs(pool.load.waiting_seconds / pool_size.max(1));
        until_released.saturating_add(jobs_ahead)
    }
}
