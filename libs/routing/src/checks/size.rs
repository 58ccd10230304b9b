//! Checks that a pool's nodes are large and numerous enough for a job, and its time limit long enough.

use std::fmt::Display;

use tolvo_model::{
    Accelerator, ByteSize, Cpus, JobSpec, Reason, ReasonCode, access::Access, pool::Pool, record::Allocation,
};

use crate::{evaluation::TargetPool, schedulers};

/// Every node has a disk, whether or not its pool says how large that is.
const EPHEMERAL_STORAGE: &str = "ephemeral-storage";

/// `usable_nodes` is the number of the pool's nodes that can hold `needed`.
pub(super) fn check(
    spec: &JobSpec,
    needed: &Allocation,
    usable_nodes: u32,
    access: &Access,
    target: &TargetPool,
) -> Vec<Reason> {
    let pool = target.pool;
    let mut reasons = Vec::new();

    let node_cpus = pool.cpus_per_node.unwrap_or(Cpus::MAX);
    if let Some(cpus) = needed.cpus
        && node_cpus < cpus
    {
        reasons.push(node_too_small(ReasonCode::Cpus, format!("{node_cpus} CPUs"), cpus));
    }
    if let (Some(node_memory), Some(memory)) = (pool.memory_per_node, needed.memory)
        && node_memory < memory
    {
        reasons.push(node_too_small(ReasonCode::Memory, format!("{node_memory} of memory"), memory));
    }
    reasons.extend(check_extra_resources(needed, pool));
    if let (Some(limit), Some(time)) = (access.time_limit_of(pool), needed.time)
        && limit < time
    {
        let message = format!("the pool's time limit is {limit}, and the job needs {time}");
        reasons.push(Reason::new(ReasonCode::Time, message));
    }
    reasons.extend(check_node_count(spec, needed, usable_nodes, target));

    // One reason about each amount is enough.
    for violation in access.limits.violations(needed) {
        if reasons.iter().all(|reason| reason.code != violation.code) {
            reasons.push(violation);
        }
    }
    reasons
}

pub(super) fn node_too_small(code: ReasonCode, available: impl Display, needed: impl Display) -> Reason {
    Reason::new(code, format!("a node has {available}, and the job needs {needed}"))
}

fn check_extra_resources(needed: &Allocation, pool: &Pool) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (name, quantity) in &needed.extra {
        let reason = match pool.extra_per_node.get(name) {
            Some(available) if available.amount() < quantity.amount() => {
                node_too_small(ReasonCode::Extra, format!("{available} of {name}"), quantity)
            }
            None if name != EPHEMERAL_STORAGE => {
                let message =
                    format!("the pool's `extra_per_node` has no {name}, and the job needs {quantity}");
                Reason::new(ReasonCode::Extra, message)
            }
            _ => continue,
        };
        reasons.push(reason.about(format!("native.kubernetes.extra.{name}")));
    }
    reasons
}

fn check_node_count(
    spec: &JobSpec,
    needed: &Allocation,
    usable_nodes: u32,
    target: &TargetPool,
) -> Option<Reason> {
    let pool = target.pool;
    if needed.nodes == 1 {
        return None;
    }
    if !target.scheduler.descriptor().supports_multi_node_jobs {
        return Some(Reason::new(ReasonCode::Nodes, "the pool runs jobs on one node only"));
    }
    // A pool that has scaled to zero is under an autoscaler, and nothing says how far it could grow.
    if pool.empty_since.is_some() {
        return None;
    }

    // If no node is large enough, another reason says so.
    let nodes = if usable_nodes == 0 { pool.nodes } else { usable_nodes };
    let may_share_nodes = schedulers::rules_for(target.scheduler).may_share_nodes(spec, pool);
    let ranks_per_node = if may_share_nodes { ranks_per_node(needed, pool) } else { 1 };
    if u64::from(needed.nodes) <= u64::from(nodes).saturating_mul(ranks_per_node) {
        return None;
    }

    let noun = if nodes == 1 { "node" } else { "nodes" };
    let kind = if nodes < pool.nodes { " that the job can use" } else { "" };
    let message = format!("the pool has {nodes} {noun}{kind}, and the job needs {}", needed.nodes);
    Some(Reason::new(ReasonCode::Nodes, message))
}

/// Returns how many of the job's ranks fit on one empty node, if they may share it.
fn ranks_per_node(needed: &Allocation, pool: &Pool) -> u64 {
    let quotient = |available: Option<u64>, needed: Option<u64>| available?.checked_div(needed?);
    let device_count = |accelerator: &Accelerator| u64::from(accelerator.count);
    let limits = [
        quotient(pool.accelerator.as_ref().map(device_count), needed.accelerator.as_ref().map(device_count)),
        quotient(pool.cpus_per_node.map(Cpus::millis), needed.cpus.map(Cpus::millis)),
        quotient(pool.memory_per_node.map(ByteSize::bytes), needed.memory.map(ByteSize::bytes)),
    ];
    limits.into_iter().flatten().min().unwrap_or(u64::MAX).max(1)
}
