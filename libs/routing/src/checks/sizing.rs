//! Fits a job to the nodes of a pool, which may be of several sizes.
//!
//! The job is tried on each size of node, because its defaults are a share of the node. The allocation that the most
//! nodes can hold wins, so that a default never confines a job to part of its pool.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use tolvo_model::{
    Cpus, JobSpec, Reason, ReasonCode,
    access::Access,
    pool::{NodeShape, NodeSize, Pool},
    record::Allocation,
};

use super::size;
use crate::{
    allocation, constraint,
    evaluation::{CONSTRAINT_OPTION, TargetPool},
};

/// What a job would get in a pool.
pub(super) struct Sizing {
    pub(super) cpus_per_task: Cpus,
    pub(super) granted: Allocation,
    /// Whether the job gets all the memory of whichever nodes it runs on.
    pub(super) takes_all_memory: bool,
    /// Why the pool's nodes or the site's limits are too small for the job.
    pub(super) reasons: Vec<Reason>,
    /// The number of nodes that can hold the allocation.
    usable_nodes: u32,
}

/// Sizes the job for the pool. A script that leaves its number of nodes open gets the fewest that it fits on, and the
/// spec that is returned has that layout.
pub(super) fn fit<'s>(spec: &'s JobSpec, target: &TargetPool, access: &Access) -> (Cow<'s, JobSpec>, Sizing) {
    let nodes = match EligibleNodes::of(spec, target) {
        Ok(nodes) => nodes,
        Err(reason) => {
            let mut sizing = EligibleNodes::unknown(target).size_on(spec, target.pool, access);
            sizing.reasons = vec![reason];
            return (Cow::Borrowed(spec), sizing);
        }
    };

    let as_written = nodes.best_sizing(spec, access);
    if as_written.fits() {
        return (Cow::Borrowed(spec), as_written);
    }

    let mut spread = Cow::Borrowed(spec);
    for resources in spec.alternative_layouts().take_while(|layout| layout.nodes() <= target.pool.nodes) {
        spread.to_mut().resources = resources;
        let sizing = nodes.best_sizing(&spread, access);
        if sizing.fits() {
            return (spread, sizing);
        }
    }
    (Cow::Borrowed(spec), as_written)
}

impl Sizing {
    fn fits(&self) -> bool {
        self.reasons.is_empty() && self.usable_nodes > 0
    }
}

/// The nodes of a pool that a job's constraint allows.
struct EligibleNodes<'a> {
    target: TargetPool<'a>,
    /// The number of nodes of each size. It is empty if the pool lists no shapes.
    counts: BTreeMap<NodeSize, u32>,
    /// The pool as it would be with each of those sizes, the largest first.
    variants: Vec<Cow<'a, Pool>>,
}

impl<'a> EligibleNodes<'a> {
    /// Takes every node to have the pool's own sizes.
    fn unknown(target: &TargetPool<'a>) -> Self {
        Self { target: *target, counts: BTreeMap::new(), variants: vec![Cow::Borrowed(target.pool)] }
    }

    fn of(spec: &JobSpec, target: &TargetPool<'a>) -> Result<Self, Reason> {
        let pool = target.pool;
        let Some(largest) = pool.shapes.first() else { return Ok(Self::unknown(target)) };

        let wanted = spec.native.option(target.scheduler, CONSTRAINT_OPTION).map(ToString::to_string);
        let is_known = |feature: &str| {
            let mut shapes = target.inventory.pools.iter().flat_map(|pool| &pool.shapes);
            shapes.any(|shape| shape.features.contains(feature))
        };
        let is_excluded = |shape: &NodeShape| {
            let verdict =
                wanted.as_ref().and_then(|text| constraint::is_satisfied(text, &shape.features, &is_known));
            verdict == Some(false)
        };

        let mut counts = BTreeMap::<NodeSize, u32>::new();
        for shape in pool.shapes.iter().filter(|shape| !is_excluded(shape)) {
            *counts.entry(shape.size).or_default() += shape.nodes;
        }
        if counts.is_empty() {
            let message =
                format!("no node of the pool satisfies the constraint `{}`", wanted.unwrap_or_default());
            let field = format!("native.{}.{CONSTRAINT_OPTION}", target.scheduler);
            return Err(Reason::new(ReasonCode::Constraint, message).about(field));
        }

        let variant = |size: &NodeSize| {
            if *size == largest.size { Cow::Borrowed(pool) } else { Cow::Owned(pool.with_node_size(*size)) }
        };
        Ok(Self { target: *target, variants: counts.keys().rev().map(variant).collect(), counts })
    }

    /// A job that is given whole nodes counts as having the most devices that it could get, so that it cannot exceed a
    /// quota. Of equally good sizings, the one for the largest node wins.
    fn best_sizing(&self, spec: &JobSpec, access: &Access) -> Sizing {
        let devices = |allocation: &Allocation| allocation.accelerator.as_ref().map(|devices| devices.count);
        let requested_devices = spec.resources.accelerator.as_ref().map_or(0, |request| request.count());
        let has_enough_devices =
            |pool: &Pool| pool.accelerator.as_ref().is_none_or(|devices| devices.count >= requested_devices);

        let candidates = self.variants.iter().filter(|pool| has_enough_devices(pool));
        let best = candidates.map(|pool| self.size_on(spec, pool, access)).min_by_key(|sizing| {
            (sizing.reasons.len(), Reverse(devices(&sizing.granted)), Reverse(sizing.usable_nodes))
        });
        best.unwrap_or_else(|| self.size_without_enough_devices(spec, access))
    }

    /// If the whole pool has too few devices, the check of its accelerators says so.
    fn size_without_enough_devices(&self, spec: &JobSpec, access: &Access) -> Sizing {
        let pool = self.target.pool;
        let mut sizing = Self::unknown(&self.target).size_on(spec, pool, access);
        sizing.usable_nodes = 0;

        if let (Some(request), Some(offered)) = (&spec.resources.accelerator, &pool.accelerator)
            && request.count() <= offered.count
        {
            let message =
                format!("no node that satisfies the job's constraint has {} devices", request.count());
            sizing.reasons.push(Reason::new(ReasonCode::Count, message));
        }
        sizing
    }

    /// Sizes the job for the nodes that `variant` describes.
    fn size_on(&self, spec: &JobSpec, variant: &Pool, access: &Access) -> Sizing {
        let scheduler = self.target.scheduler;
        let (cpus_per_task, granted) = allocation::allocate(spec, variant, scheduler, &access.limits);
        let usable_nodes = self.count_holding(&granted);

        let target = TargetPool { pool: variant, ..self.target };
        let reasons = size::check(spec, &granted, usable_nodes, access, &target);
        let takes_all_memory = match granted.memory {
            Some(_) => {
                allocation::gets_all_memory(spec, variant, scheduler)
                    && access.limits.memory_for(&granted).is_none()
            }
            None => has_unsatisfiable_default_memory(variant),
        };
        Sizing { cpus_per_task, granted, takes_all_memory, reasons, usable_nodes }
    }

    fn count_holding(&self, needed: &Allocation) -> u32 {
        let pool = self.target.pool;
        let holds = |size: &NodeSize| {
            needed.accelerator.as_ref().is_none_or(|devices| devices.count <= size.devices)
                && needed.cpus.is_none_or(|cpus| cpus <= size.cpus)
                && needed.memory.zip(size.memory).is_none_or(|(memory, available)| memory <= available)
        };
        let holding: u32 = self.counts.iter().filter(|(size, _)| holds(size)).map(|(_, count)| count).sum();

        // The configuration may declare another number of nodes than was discovered.
        let discovered: u32 = pool.shapes.iter().map(|shape| shape.nodes).sum();
        if self.counts.is_empty() || holding == discovered { pool.nodes } else { holding.min(pool.nodes) }
    }
}

/// Whether the scheduler has a default amount of memory although its nodes have none configured. It then refuses every
/// job but one that asks for all of a node's memory.
fn has_unsatisfiable_default_memory(pool: &Pool) -> bool {
    let defaults = &pool.scheduler_defaults;
    pool.has_untracked_memory
        && pool.memory_per_node.is_none()
        && defaults.memory_per_cpu.or(defaults.memory_per_node).is_some()
}
