//! A stand-in for Slurm on equal nodes. It starts jobs in order of arrival, and backfills around the first that has to wait.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use tolvo_model::{
    Cpus, JobSpec,
    cluster::Inventory,
    pool::{NodeCapacity, Pool, PoolLoad, Reservation},
};

use crate::{Cluster, Seconds, time};

/// These are Slurm's defaults for `bf_interval` and `bf_max_job_test`.
const BACKFILL_INTERVAL: Seconds = 30;
const MAX_BACKFILLED_JOBS: usize = 500;
/// The Slurm adapter reports this many.
const MAX_RELEASES: usize = 64;
const POOL: &str = "main";
const GRES: &str = "gpu";

/// What the jobs of a trace ask for.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Unit {
    Cpu,
    Gpu,
}

/// The hardware of one cluster.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub nodes: u32,
    pub node_size: u32,
    pub unit: Unit,
}

impl Machine {
    pub fn size(&self) -> u32 {
        self.nodes * self.node_size
    }

    /// Returns the nodes of a job of this size, and what it takes of each. A job on several nodes takes them whole.
    pub fn layout_of(&self, size: u32) -> (u32, u32) {
        (size.div_ceil(self.node_size), size.min(self.node_size))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The job's position in its workload.
    pub number: usize,
    pub arrives_at: Seconds,
    pub runs_for: Seconds,
    pub limit: Seconds,
    pub nodes: u32,
    pub per_node: u32,
    /// The cluster that the job's owner uses by habit.
    pub home: usize,
    /// Whether the job goes to that cluster under every policy.
    pub is_direct: bool,
}

impl Job {
    pub fn size(&self) -> u32 {
        self.nodes * self.per_node
    }

    pub fn spec(&self, unit: Unit) -> JobSpec {
        let mut resources = json!({"nodes": self.nodes, "time": format!("{}s", self.limit)});
        match unit {
            Unit::Cpu => resources["cpus_per_task"] = self.per_node.into(),
            Unit::Gpu => resources["accelerator"] = json!({"kind": "gpu", "count": self.per_node}),
        }
        serde_json::from_value(json!({"resources": resources})).unwrap()
    }
}

struct Running {
    job: Job,
    nodes: Vec<usize>,
    reaches_limit_at: Seconds,
}

/// The nodes that are kept for the first job in the queue. Slurm reserves whole nodes.
struct ReservedNodes {
    nodes: BTreeSet<usize>,
    from: Seconds,
}

pub struct Scheduler {
    pub machine: Machine,
    pool: Pool,
    free: Vec<u32>,
    /// The waiting jobs, in the order of their submission.
    queue: Vec<Job>,
    waiting: BTreeSet<usize>,
    running: BTreeMap<usize, Running>,
    /// When each running job is going to end, with its number.
    ends: BTreeSet<(Seconds, usize)>,
    reserved: Option<ReservedNodes>,
    version: u64,
    backfilled_version: u64,
}

impl Scheduler {
    pub fn new(machine: Machine) -> Self {
        let mut pool =
            Pool { nodes: machine.nodes, nodes_up: machine.nodes, ..Pool::new(POOL.parse().unwrap()) };
        match machine.unit {
            Unit::Cpu => pool.cpus_per_node = Some(Cpus::whole(machine.node_size)),
            Unit::Gpu => {
                pool.accelerator =
                    serde_json::from_value(json!({"kind": "gpu", "count": machine.node_size})).ok();
                pool.address.resource = Some(GRES.to_owned());
            }
        }
        Self {
            machine,
            pool,
            free: vec![machine.node_size; machine.nodes as usize],
            queue: Vec::new(),
            waiting: BTreeSet::new(),
            running: BTreeMap::new(),
            ends: BTreeSet::new(),
            reserved: None,
            version: 0,
            backfilled_version: 0,
        }
    }

    pub fn queue_length(&self) -> usize {
        self.queue.len()
    }

    pub fn free_units(&self) -> u32 {
        self.free.iter().sum()
    }

    /// Ends the jobs that are done and runs the scheduler. Returns the jobs that start.
    pub fn step(&mut self, now: Seconds) -> Vec<Job> {
        while let Some(&(_, number)) = self.ends.first().filter(|(ends_at, _)| *ends_at <= now) {
            self.ends.pop_first();
            let Running { job, nodes, .. } = self.running.remove(&number).unwrap();
            nodes.into_iter().for_each(|node| self.free[node] += job.per_node);
            self.version += 1;
        }

        let mut started = Vec::new();
        if self.backfilled_version == self.version {
            return started;
        }
        while let Some(nodes) = self.queue.first().and_then(|first| self.choose_nodes(first, |_| true)) {
            started.push(self.start(0, nodes, now));
        }
        if now.is_multiple_of(BACKFILL_INTERVAL) {
            self.backfill(now, &mut started);
            self.backfilled_version = self.version;
        }
        started
    }

    /// Starts the jobs that cannot delay the first, because they end in time or get other nodes.
    fn backfill(&mut self, now: Seconds, started: &mut Vec<Job>) {
        let Some(reserved) = self.queue.first().map(|first| self.plan(first)) else { return };
        let mut position = 1;
        for _ in 0..MAX_BACKFILLED_JOBS {
            let Some(job) = self.queue.get(position).filter(|_| self.free.iter().any(|free| *free > 0))
            else {
                break;
            };
            match self
                .choose_nodes(job, |node| now + job.limit <= reserved.from || !reserved.nodes.contains(&node))
            {
                Some(nodes) => started.push(self.start(position, nodes, now)),
                None => position += 1,
            }
        }
        self.version += u64::from(self.reserved.is_none());
        self.reserved = Some(reserved);
    }

    /// Finds the earliest time at which the job has room, by the time limits of the running jobs.
    fn plan(&self, job: &Job) -> ReservedNodes {
        let mut by_limit: Vec<&Running> = self.running.values().collect();
        by_limit.sort_by_key(|running| running.reaches_limit_at);
        let mut free = self.free.clone();
        let mut nodes: BTreeSet<usize> = (0..free.len()).filter(|node| free[*node] >= job.per_node).collect();
        for running in by_limit {
            for node in &running.nodes {
                free[*node] += running.job.per_node;
                if free[*node] >= job.per_node && nodes.len() < job.nodes as usize {
                    nodes.insert(*node);
                }
            }
            if nodes.len() >= job.nodes as usize {
                return ReservedNodes { nodes, from: running.reaches_limit_at };
            }
        }
        unreachable!("a job is sent only to a cluster that is large enough")
    }

    /// Prefers the fullest nodes, so that whole ones stay free.
    fn choose_nodes(&self, job: &Job, is_allowed: impl Fn(usize) -> bool) -> Option<Vec<usize>> {
        let has_room = |node: &usize| self.free[*node] >= job.per_node && is_allowed(*node);
        let mut nodes: Vec<usize> = (0..self.free.len()).filter(has_room).collect();
        nodes.sort_by_key(|node| self.free[*node]);
        nodes.get(..job.nodes as usize).map(<[usize]>::to_vec)
    }

    fn start(&mut self, position: usize, nodes: Vec<usize>, now: Seconds) -> Job {
        let job = self.remove_from_queue(position);
        nodes.iter().for_each(|node| self.free[*node] -= job.per_node);
        self.running.insert(job.number, Running { job, nodes, reaches_limit_at: now + job.limit });
        self.ends.insert((now + job.runs_for, job.number));
        job
    }

    fn remove_from_queue(&mut self, position: usize) -> Job {
        if position == 0 {
            self.reserved = None;
        }
        self.version += 1;
        let job = self.queue.remove(position);
        self.waiting.remove(&job.number);
        job
    }

    fn load(&self) -> PoolLoad {
        let count_devices = |units: u32| if self.machine.unit == Unit::Gpu { units } else { 0 };
        let releases_of = |running: &Running| {
            std::iter::repeat_n(running.reaches_limit_at, count_devices(running.job.size()).max(1) as usize)
        };
        let mut releases: Vec<Seconds> = self.running.values().flat_map(releases_of).collect();
        releases.sort_unstable();
        PoolLoad {
            devices: count_devices(self.machine.size()),
            waiting_jobs: Some(self.queue.len() as u32),
            waiting_devices: count_devices(self.queue.iter().map(Job::size).sum()),
            waiting_seconds: self.queue.iter().map(|job| job.limit * u64::from(job.size())).sum(),
            releases: releases.into_iter().take(MAX_RELEASES).map(time).collect(),
            tier: 1,
            ..PoolLoad::default()
        }
    }

    fn capacity_of(&self, node: usize) -> NodeCapacity {
        let reserved = self.reserved.as_ref().filter(|reserved| reserved.nodes.contains(&node));
        let mut capacity = NodeCapacity {
            pools: vec![self.pool.name.clone()],
            reservation: reserved.map(|reserved| Reservation {
                queue: POOL.to_owned(),
                tier: 1,
                starts_at: Some(time(reserved.from)),
            }),
            ..NodeCapacity::default()
        };
        match self.machine.unit {
            Unit::Cpu => capacity.cpus = Some(Cpus::whole(self.free[node]).millis()),
            Unit::Gpu => capacity.devices = [(GRES.to_owned(), self.free[node])].into(),
        }
        capacity
    }
}

impl Cluster for Scheduler {
    type Job = Job;

    fn submit(&mut self, job: &Job) {
        self.queue.push(*job);
        self.waiting.insert(job.number);
        self.version += 1;
    }

    fn withdraw(&mut self, job: &Job) -> bool {
        let position = self.queue.iter().position(|waiting| waiting.number == job.number);
        position.map(|position| self.remove_from_queue(position)).is_some()
    }

    fn is_waiting(&self, job: &Job) -> bool {
        self.waiting.contains(&job.number)
    }

    fn is_running(&self, job: &Job) -> bool {
        self.running.contains_key(&job.number)
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn inventory(&self) -> Inventory {
        let nodes = (0..self.free.len()).map(|node| self.capacity_of(node)).collect();
        Inventory::of_nodes(vec![Pool { load: self.load(), ..self.pool.clone() }], nodes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policies::{Policy, replay};

    #[test]
    fn only_a_job_whose_limit_ends_in_time_passes_the_first_that_waits() {
        let job = |(number, (nodes, limit))| Job {
            number,
            arrives_at: 0,
            runs_for: limit,
            limit,
            nodes,
            per_node: 1,
            home: 0,
            is_direct: true,
        };
        let jobs: Vec<Job> =
            [(1, 600), (2, 300), (1, 900), (1, 300)].into_iter().enumerate().map(job).collect();
        let machine = Machine { nodes: 2, node_size: 1, unit: Unit::Cpu };
        assert_eq!(replay(&jobs, &[machine], Policy::Home).waits, [10, 610, 910, 30]);
    }
}
