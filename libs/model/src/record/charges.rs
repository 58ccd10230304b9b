//! Works out the usage charges for a job's runs.

use jiff::Timestamp;

use super::{
    Progress,
    assignment::Allocation,
    attempt::{Attempt, AttemptPhase},
};
use crate::{
    hardware::Accelerator,
    names::JobId,
    status::Cause,
    usage::{Charge, MAX_CLOCK_SKEW, Rate, Run},
};

impl Allocation {
    /// Returns the cost of one hour on all nodes together.
    pub fn hourly_cost(&self, rate: Rate) -> f64 {
        let cpus = self.cpus.map_or(0.0, |cpus| cpus.millis() as f64 / 1000.0);
        let devices = self.accelerator.as_ref().map_or(0, |accelerator| accelerator.count);
        (cpus * rate.cpu_hour + f64::from(devices) * rate.accelerator_hour) * f64::from(self.nodes)
    }

    /// Returns the accelerators of all nodes together, in sevenths of a card.
    pub fn sevenths(&self) -> u64 {
        self.accelerator.as_ref().map_or(0, Accelerator::sevenths) * u64::from(self.nodes)
    }
}

impl Attempt {
    /// Returns the start of the attempt's last run, unless a requeue has ended that run.
    pub fn running_since(&self) -> Option<Timestamp> {
        self.started_at.filter(|start| self.earlier_runs.last().is_none_or(|earlier| earlier.from < *start))
    }

    /// Returns the run that ended with the attempt.
    fn final_run(&self) -> Option<Run> {
        let from = self.running_since()?;
        let ending = self.ending()?;

        // Nobody saw when a lost job ended, but it cannot have run past its time limit.
        let is_lost = ending.failure().is_some_and(|failure| failure.cause == Cause::Lost);
        let time_limit = self.assignment.granted.time.filter(|_| is_lost);
        let latest_end = time_limit.and_then(|limit| from.checked_add(limit.duration()).ok());
        Some(Run { from, to: latest_end.map_or(ending.at, |latest| latest.min(ending.at)) })
    }

    /// A task in a worker costs nothing, because the worker's whole allocation is charged.
    fn is_charged(&self) -> bool {
        self.assignment.in_worker.is_none()
    }

    fn ended_runs(&self) -> impl Iterator<Item = Run> {
        self.earlier_runs.iter().copied().chain(self.final_run().filter(|_| self.is_charged()))
    }

    fn charge(&self, job: &JobId, task: u32, run: Run) -> Charge {
        let allocation = self.allocation();
        let on_all_nodes = |per_node: Accelerator| Accelerator {
            count: per_node.count.saturating_mul(allocation.nodes),
            ..per_node
        };
        // A start long before the attempt was created can only come from a wrong clock.
        let earliest_start = self.created_at.checked_sub(MAX_CLOCK_SKEW).unwrap_or(self.created_at);
        let from = run.from.max(earliest_start);

        // Only the last run is measured, and a charge for an earlier one must not change when a later one is.
        let usage = self.usage.as_ref().filter(|_| !self.earlier_runs.contains(&run));

        Charge {
            cpu_utilization: usage.and_then(|usage| usage.cpu_utilization(allocation)),
            accelerator_utilization: usage.and_then(|usage| usage.accelerator_utilization),
            job: job.clone(),
            task,
            user: self.assignment.user.clone(),
            on_behalf_of: self.assignment.on_behalf_of.clone(),
            cluster: self.assignment.cluster.clone(),
            cpus: allocation.cpus.map(|cpus| cpus.times(allocation.nodes)),
            accelerator: allocation.accelerator.clone().map(on_all_nodes),
            rate: self.assignment.rate,
            run: Run { from, to: run.to.max(from) },
        }
    }
}

impl Progress {
    /// Returns the charges for the runs that have ended since the record was `before`.
    pub fn new_charges(&self, before: &Self, job: &JobId) -> Vec<Charge> {
        let charges = self.attempts_since(before).flat_map(|(task, attempt, earlier)| {
            let already_charged = earlier.map_or(0, |earlier| earlier.ended_runs().count());
            attempt.ended_runs().skip(already_charged).map(move |run| attempt.charge(job, task.index, run))
        });
        charges.collect()
    }

    /// Returns provisional charges, up to `now`, for the runs that are still going on.
    pub fn charges_until(&self, now: Timestamp, job: &JobId) -> impl Iterator<Item = Charge> {
        let running = self
            .attempts()
            .filter(|(_, attempt)| attempt.phase == AttemptPhase::Running && attempt.is_charged());
        running.filter_map(move |(task, attempt)| {
            Some(attempt.charge(job, task.index, Run { from: attempt.running_since()?, to: now }))
        })
    }
}
