//! Checks a pool against the job's `placement`: its clusters, pools, scheduler, queue and labels.

use std::collections::BTreeSet;

use tolvo_model::{
    AcceleratorRequest, ClusterKind, ClusterName, JobSpec, Reason, ReasonCode, cluster::ClusterPolicy,
};

use crate::{
    batch_script,
    evaluation::{Evaluation, TargetPool},
};

/// Whether the job is checked against the pool at all. Some pools are only for jobs that name them or
/// their queue, and those get no verdict otherwise.
pub(crate) fn is_considered(spec: &JobSpec, target: &TargetPool) -> bool {
    is_primary(spec, target)
        || batch_script::is_in_scripts_queue(spec, target)
        || spec.placement.names_queue(target.pool.address.queue.as_deref())
}

/// Whether the pool is offered to every job or is named by this one, and not just reached through its queue.
fn is_primary(spec: &JobSpec, target: &TargetPool) -> bool {
    target.grant.allows_without_naming(target.pool) || spec.placement.pools.contains(&target.pool.name)
}

/// Drops the pools that are reached only through their queue, if a primary pool of that queue fits.
///
/// A queue's nodes may hold other hardware than the queue is meant for. A job that names the queue gets
/// that hardware only if the queue's own does not fit.
pub(crate) fn prefer_primary_pools<'a>(spec: &JobSpec, evaluations: &mut Vec<Evaluation<'a>>) {
    let queue_of = |target: &TargetPool<'a>| (target.cluster, &target.pool.address.queue);
    let served_queues: BTreeSet<_> = evaluations
        .iter()
        .filter(|evaluation| evaluation.fits() && is_primary(spec, &evaluation.target))
        .map(|evaluation| queue_of(&evaluation.target))
        .collect();

    evaluations.retain(|Evaluation { target, .. }| {
        is_primary(spec, target) || !served_queues.contains(&queue_of(target))
    });
}

/// Drops the pools that select one model by a feature, for a script that names no model and fits the pool of all models.
/// The script then gets no constraint that it did not write.
pub(crate) fn prefer_unconstrained_pools<'a>(spec: &JobSpec, evaluations: &mut Vec<Evaluation<'a>>) {
    let is_untyped = spec.resources.accelerator.as_ref().is_some_and(AcceleratorRequest::is_untyped);
    if !spec.is_imported_script() || !is_untyped || !spec.placement.pools.is_empty() {
        return;
    }

    let devices_of =
        |target: &TargetPool<'a>| (target.cluster, &target.pool.address.queue, &target.pool.address.resource);
    let unconstrained: BTreeSet<_> = evaluations
        .iter()
        .filter(|evaluation| evaluation.fits() && evaluation.target.pool.address.features.is_empty())
        .map(|evaluation| devices_of(&evaluation.target))
        .collect();
    evaluations.retain(|Evaluation { target, .. }| {
        target.pool.address.features.is_empty() || !unconstrained.contains(&devices_of(target))
    });
}

/// Returns the reasons that rule out a whole cluster, whatever hardware it has.
///
/// For a peer whose pools are not known yet, `scheduler` is the peer's own kind. The checks of the
/// scheduler are then skipped, because the peer may turn out to lend any.
pub(crate) fn check_cluster(
    spec: &JobSpec,
    cluster: &ClusterName,
    policy: &ClusterPolicy,
    scheduler: ClusterKind,
) -> Vec<Reason> {
    let placement = &spec.placement;
    let mut reasons = Vec::new();

    if !placement.clusters.is_empty() && !placement.clusters.contains(cluster) {
        reasons.push(mismatch("the pool's cluster is not in `placement.clusters`"));
    }
    if placement.on_site && policy.kind.descriptor().is_lender() {
        reasons.push(mismatch("the pool is at another site, and the job sets `placement.on_site`"));
    }
    if scheduler.descriptor().is_lender() {
        return reasons;
    }

    if let Some(wanted) = placement.scheduler
        && wanted != scheduler
        && wanted != policy.kind
    {
        reasons.push(mismatch(format!("the pool's scheduler is {scheduler}, not {wanted}")));
    } else if !spec.native.suits(scheduler) {
        reasons.push(mismatch(format!("the job's native settings have no `{scheduler}` section")));
    }
    reasons
}

/// Returns every way in which the pool differs from where the job asks to run.
pub(crate) fn check(spec: &JobSpec, target: &TargetPool) -> Vec<Reason> {
    let named_pools = &spec.placement.pools;
    let mut reasons = check_cluster(spec, target.cluster, target.policy, target.scheduler);

    if !named_pools.is_empty() && !named_pools.contains(&target.pool.name) {
        reasons.push(mismatch("the pool is not in `placement.pools`"));
    }
    reasons.extend(check_queue(spec, target));
    reasons.extend(check_labels(spec, target));
    reasons.extend(check_node_selector(spec, target));
    reasons
}

fn check_queue(spec: &JobSpec, target: &TargetPool) -> Option<Reason> {
    let wanted = spec.placement.queue.as_ref()?;
    let queue = target.grant.queue_for(target.pool);
    if spec.placement.names_queue(queue) {
        return None;
    }

    let message = match queue {
        Some(queue) => format!("the pool's queue is `{queue}`, not `{wanted}`"),
        None => format!("the pool has no queue `{wanted}`"),
    };
    Some(mismatch(message).about("placement.queue"))
}

fn check_labels(spec: &JobSpec, target: &TargetPool) -> Vec<Reason> {
    let mut reasons = Vec::new();
    for (key, wanted) in &spec.placement.labels {
        let of_cluster = target.policy.labels.get(key);
        let of_pool = target.pool.labels.get(key);
        // What this site says about a lender takes precedence over what the lender says about itself.
        let value = if target.lent.is_some() { of_cluster.or(of_pool) } else { of_pool.or(of_cluster) };

        let is_on_some_nodes = target.pool.address.term_for(key, wanted).is_some();
        if value != Some(wanted) && !is_on_some_nodes {
            let message = format!("the pool lacks the label {key}={wanted}");
            reasons.push(mismatch(message).about(format!("placement.labels.{key}")));
        }
    }
    reasons
}

/// Rejects a pod whose own node selector contradicts the selector that defines the pool.
fn check_node_selector(spec: &JobSpec, target: &TargetPool) -> Vec<Reason> {
    let pod_selector = spec.native.kubernetes.as_ref().and_then(|options| options.pod.get("nodeSelector"));
    let Some(pod_selector) = pod_selector else { return Vec::new() };

    let mut reasons = Vec::new();
    for (key, value) in &target.pool.address.selector {
        if let Some(wanted) = pod_selector.get(key)
            && wanted != value
        {
            let message = format!("the pool's nodes have {key}={value}, not {wanted}");
            reasons.push(mismatch(message).about(format!("native.kubernetes.pod.nodeSelector.{key}")));
        }
    }
    reasons
}

fn mismatch(message: impl Into<String>) -> Reason {
    Reason::new(ReasonCode::Placement, message)
}
