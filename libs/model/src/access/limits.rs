//! The limits that a queue, a QOS or an association sets on a single job.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{
    hardware::AcceleratorKind,
    record::Allocation,
    units::{ByteSize, Cpus, Timespan},
    verdict::{Reason, ReasonCode},
};

/// The most that one job may have. An amount is for the whole job unless its name says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobLimits {
    pub time: Option<Timespan>,
    pub nodes: Option<u32>,
    /// The fewest nodes that a job may have.
    pub min_nodes: Option<u32>,
    pub cpus: Option<u32>,
    pub cpus_per_node: Option<u32>,
    pub memory: Option<ByteSize>,
    pub memory_per_node: Option<ByteSize>,
    /// A job that asks for more memory than this is given more CPUs.
    pub memory_per_cpu: Option<ByteSize>,
    pub gpus: Option<u32>,
    pub gpus_per_node: Option<u32>,
}

fn lower<T: Ord>(first: Option<T>, second: Option<T>) -> Option<T> {
    first.into_iter().chain(second).min()
}

impl JobLimits {
    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// Takes from `fallback` each limit that is not set here.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            time: self.time.or(fallback.time),
            nodes: self.nodes.or(fallback.nodes),
            min_nodes: self.min_nodes.or(fallback.min_nodes),
            cpus: self.cpus.or(fallback.cpus),
            cpus_per_node: self.cpus_per_node.or(fallback.cpus_per_node),
            memory: self.memory.or(fallback.memory),
            memory_per_node: self.memory_per_node.or(fallback.memory_per_node),
            memory_per_cpu: self.memory_per_cpu.or(fallback.memory_per_cpu),
            gpus: self.gpus.or(fallback.gpus),
            gpus_per_node: self.gpus_per_node.or(fallback.gpus_per_node),
        }
    }

    /// Takes the stricter value of each limit.
    pub fn and(self, other: Self) -> Self {
        Self {
            time: lower(self.time, other.time),
            nodes: lower(self.nodes, other.nodes),
            min_nodes: self.min_nodes.max(other.min_nodes),
            cpus: lower(self.cpus, other.cpus),
            cpus_per_node: lower(self.cpus_per_node, other.cpus_per_node),
            memory: lower(self.memory, other.memory),
            memory_per_node: lower(self.memory_per_node, other.memory_per_node),
            memory_per_cpu: lower(self.memory_per_cpu, other.memory_per_cpu),
            gpus: lower(self.gpus, other.gpus),
            gpus_per_node: lower(self.gpus_per_node, other.gpus_per_node),
        }
    }

    /// The most CPUs that a job with `nodes` nodes may have on each.
    pub fn cpus_on_each(&self, nodes: u32) -> Option<Cpus> {
        lower(self.cpus_per_node, self.cpus.map(|total| total / nodes.max(1))).map(Cpus::whole)
    }

    /// The most memory that a job with `nodes` nodes may have on each, in whole mebibytes.
    pub fn memory_on_each(&self, nodes: u32) -> Option<ByteSize> {
        let share = self.memory.map(|total| total.bytes() / u64::from(nodes.max(1)));
        let bytes = lower(self.memory_per_node.map(ByteSize::bytes), share)?;
        Some(ByteSize::from_mib(bytes / ByteSize::from_mib(1).bytes()))
    }

    /// The most memory that the job may have on each node without being given more CPUs.
    pub fn memory_for(&self, allocation: &Allocation) -> Option<ByteSize> {
        let for_cpus = self.memory_per_cpu.zip(allocation.cpus);
        let for_cpus = for_cpus.map(|(per_cpu, cpus)| per_cpu.times(cpus.rounded_up()));
        lower(self.memory_on_each(allocation.nodes), for_cpus)
    }

    /// Returns a reason for each limit that `needed` breaks.
    pub fn violations(&self, needed: &Allocation) -> Vec<Reason> {
        let nodes = needed.nodes;
        let gpus = needed.accelerator.as_ref().filter(|devices| devices.device.kind == AcceleratorKind::Gpu);
        let max_gpus = lower(self.gpus_per_node, self.gpus.map(|total| total / nodes.max(1)));

        let too_few_nodes = self.min_nodes.filter(|minimum| nodes < *minimum).map(|minimum| {
            let message = format!("a job there must have at least {minimum} nodes, and this one has {nodes}");
            Reason::new(ReasonCode::Nodes, message)
        });
        let reasons = [
            excess(ReasonCode::Time, "time", self.time, needed.time),
            excess(ReasonCode::Nodes, "nodes", self.nodes, Some(nodes)),
            too_few_nodes,
            excess(ReasonCode::Cpus, "CPUs on each node", self.cpus_on_each(nodes), needed.cpus),
            excess(ReasonCode::Memory, "memory on each node", self.memory_on_each(nodes), needed.memory),
            excess(ReasonCode::Count, "GPUs on each node", max_gpus, gpus.map(|gpus| gpus.count)),
        ];
        reasons.into_iter().flatten().collect()
    }
}

fn excess<T: Ord + Display>(
    code: ReasonCode,
    noun: &str,
    limit: Option<T>,
    needed: Option<T>,
) -> Option<Reason> {
    let (limit, needed) = limit.zip(needed).filter(|(limit, needed)| limit < needed)?;
    Some(Reason::new(
        code,
        format!("the site limits the job's {noun} to {limit}, and the job needs {needed}"),
    ))
}
