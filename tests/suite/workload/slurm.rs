//! A stand-in for Slurm on one DGX node. Like the real Slurm, it reserves the whole node for a waiting job.

use std::sync::LazyLock;

use serde_json::json;
use tolvo_backend::PoolSettings;
use tolvo_model::{
    cluster::Inventory,
    pool::{NodeCapacity, Pool, PoolLoad, Reservation},
};
use tolvo_replay::{Cluster, Seconds, time};

use super::jobs::{Job, SLICES};

const BACKFILL_INTERVAL: Seconds = 30;

#[derive(Default)]
pub struct SlurmCluster {
    /// The waiting jobs, in the order of their submission.
    queue: Vec<Job>,
    /// The running jobs, each with its start time.
    running: Vec<(Job, Seconds)>,
    version: u64,
    backfilled_version: u64,
}

impl Cluster for SlurmCluster {
    type Job = Job;

    fn submit(&mut self, job: &Job) {
        self.queue.push(*job);
        self.version += 1;
    }

    fn withdraw(&mut self, job: &Job) -> bool {
        self.version += 1;
        self.queue.extract_if(.., |waiting| waiting.number == job.number).count() > 0
    }

    fn is_waiting(&self, job: &Job) -> bool {
        self.queue.iter().any(|waiting| waiting.number == job.number)
    }

    fn is_running(&self, job: &Job) -> bool {
        self.running.iter().any(|(running, _)| running.number == job.number)
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn inventory(&self) -> Inventory {
        static EMPTY: LazyLock<Inventory> = LazyLock::new(SlurmCluster::inventory_without_load);
        let mut inventory = EMPTY.clone();
        self.add_load(&mut inventory);
        inventory
    }
}

impl SlurmCluster {
    /// The latest time at which each busy slice of this size becomes free.
    fn releases(&self, slice: usize) -> impl Iterator<Item = Seconds> {
        self.running
            .iter()
            .filter(move |(job, _)| job.slice == slice)
            .map(|(job, started_at)| started_at + job.limit)
    }

    pub fn free(&self, slice: usize) -> usize {
        SLICES[slice].1 - self.releases(slice).count()
    }

    /// Ends the jobs that are done and runs the scheduler. Returns the jobs that start.
    pub fn step(&mut self, now: Seconds) -> Vec<Job> {
        self.version +=
            self.running.extract_if(.., |(job, started_at)| *started_at + job.runs_for <= now).count() as u64;
        let mut started = Vec::new();
        // The main scheduler stops at the first job that cannot start.
        while self.queue.first().is_some_and(|first| self.free(first.slice) > 0) {
            started.push(self.start(0, now));
        }
        if now.is_multiple_of(BACKFILL_INTERVAL) && self.backfilled_version != self.version {
            self.backfill(now, &mut started);
            self.backfilled_version = self.version;
        }
        started
    }

    /// Starts a job out of order if its time limit ends before the node's earliest reservation.
    fn backfill(&mut self, now: Seconds, started: &mut Vec<Job>) {
        let mut reserved_from = Seconds::MAX;
        let mut position = 0;
        while let Some(job) = self.queue.get(position) {
            let is_free = self.free(job.slice) > 0;
            let earliest = if is_free { now } else { self.releases(job.slice).min().unwrap() };
            match (earliest + job.limit <= reserved_from, is_free) {
                (true, true) => started.push(self.start(position, now)),
                (true, false) => {
                    reserved_from = earliest;
                    position += 1;
                }
                (false, _) => position += 1,
            }
        }
    }

    fn start(&mut self, position: usize, now: Seconds) -> Job {
        let job = self.queue.remove(position);
        self.running.push((job, now));
        self.version += 1;
        job
    }

    fn inventory_without_load() -> Inventory {
        let pool = |(mig, count): (&str, usize)| {
            let settings =
                json!({"accelerator": {"kind": "gpu", "model": "a100", "mig": mig, "count_per_node": count}});
            let mut pool = serde_json::from_value::<PoolSettings>(settings)
                .unwrap()
                .applied_to(Pool::new(mig.parse().unwrap()));
            pool.address.resource = Some(mig.to_owned());
            pool
        };
        let pools = SLICES.map(pool).to_vec();
        let node = NodeCapacity {
            pools: pools.iter().map(|pool| pool.name.clone()).collect(),
            ..NodeCapacity::default()
        };
        Inventory::of_nodes(pools, vec![node])
    }

    fn add_load(&self, Inventory { pools, nodes, .. }: &mut Inventory) {
        for (slice, (pool, (mig, count))) in pools.iter_mut().zip(SLICES).enumerate() {
            let waiting = || self.queue.iter().filter(|job| job.slice == slice);
            pool.load = PoolLoad {
                devices: count as u32,
                reachable_cpus: None,
                waiting_jobs: Some(waiting().count() as u32),
                waiting_devices: waiting().count() as u32,
                waiting_seconds: waiting().map(|job| job.limit).sum(),
                releases: self.releases(slice).map(time).collect(),
                shares_nodes: true,
                tier: 1,
            };
            pool.load.releases.sort_unstable();
            nodes[0].devices.insert(mig.to_owned(), self.free(slice) as u32);
        }
        nodes[0].reservation = self.queue.first().map(|first| Reservation {
            queue: SLICES[first.slice].0.to_owned(),
            tier: 1,
            starts_at: self.releases(first.slice).min().map(time),
        });
    }
}
