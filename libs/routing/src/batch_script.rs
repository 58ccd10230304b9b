//! Gives an imported script the queue and the type of device that `sbatch` or `qsub` would give it.
//!
//! That command would refuse the script if the default queue or the named type cannot serve it. In that
//! case the script is routed like any other job, and its author is warned about the difference.

use std::collections::BTreeSet;

use tolvo_formats::slurm;
use tolvo_model::{
    AcceleratorRequest, Device, JobSpec, Reason, ReasonCode, Warning, WarningCode, pool::PoolAddress,
    record::Allocation,
};

use crate::evaluation::{Evaluation, TargetPool};

/// Whether the job is a script that was written for the pool's scheduler.
fn is_native_script(spec: &JobSpec, target: &TargetPool) -> bool {
    spec.is_imported_script() && spec.imported_from == Some(target.scheduler)
}

fn wants_default_queue(spec: &JobSpec, target: &TargetPool) -> bool {
    is_native_script(spec, target) && spec.placement.queue.is_none() && spec.placement.pools.is_empty()
}

/// Whether the pool is in a queue that the scheduler itself would put the script in.
pub(crate) fn is_in_scripts_queue(spec: &JobSpec, target: &TargetPool) -> bool {
    let is_named = spec.placement.names_queue(target.pool.address.queue.as_deref());
    (is_native_script(spec, target) && is_named)
        || (wants_default_queue(spec, target) && target.pool.is_default)
}

/// Rules out the other queues of each cluster whose default queue can run the script.
pub(crate) fn prefer_default_queue<'a>(spec: &JobSpec, evaluations: &mut [Evaluation<'a>]) {
    let applies =
        |evaluation: &Evaluation| evaluation.fits() && wants_default_queue(spec, &evaluation.target);
    // Each cluster that a peer lends has a default queue of its own.
    let cluster_of = |target: &TargetPool<'a>| (target.cluster, target.lent_cluster_name());

    let served_by_default: BTreeSet<_> = evaluations
        .iter()
        .filter(|evaluation| applies(evaluation) && evaluation.target.pool.is_default)
        .map(|evaluation| cluster_of(&evaluation.target))
        .collect();

    for evaluation in evaluations.iter_mut().filter(|evaluation| applies(evaluation)) {
        let target = evaluation.target;
        if !target.pool.is_default && served_by_default.contains(&cluster_of(&target)) {
            let noun = target.scheduler.descriptor().queue_noun;
            let message = format!("the script names no {noun}, so it goes to the default one");
            evaluation.outcome = Err(vec![Reason::new(ReasonCode::Placement, message)]);
        }
    }
}

/// How a pool's devices compare with the type that a job names in its cluster's own spelling.
pub(crate) enum TypeMatch {
    /// The pool's devices have exactly that type.
    Exact,
    /// The name says nothing about this pool. The model, the MIG profile and the memory decide instead.
    ByDescription,
    Mismatch(Reason),
}

pub(crate) fn match_device_type(request: &AcceleratorRequest, target: &TargetPool) -> TypeMatch {
    let Some(type_name) = &request.site_name else { return TypeMatch::ByDescription };
    // A lender does not publish its names for types. It checks them when it receives the job.
    if target.lent.is_some() {
        return TypeMatch::ByDescription;
    }
    if target.pool.address.has_device_type(type_name) {
        return TypeMatch::Exact;
    }

    let is_described = request.model.is_some() || request.mig.is_some();
    let mut pools = target.inventory.pools.iter();
    let cluster_has_type =
        pools.any(|pool| pool.accelerator.is_some() && pool.address.has_device_type(type_name));
    if is_described && !cluster_has_type {
        return TypeMatch::ByDescription;
    }

    let message = format!("the pool's devices are not of the type `{type_name}`");
    TypeMatch::Mismatch(Reason::new(ReasonCode::Model, message))
}

/// Whether the job is a script that asks for devices without naming their type.
fn is_untyped_script(spec: &JobSpec, target: &TargetPool) -> bool {
    is_native_script(spec, target)
        && spec.resources.accelerator.as_ref().is_some_and(AcceleratorRequest::is_untyped)
}

/// Says why a request without a type must get the pool's type all the same, if it must. That is possible only where the
/// scheduler has other types to choose from.
fn why_type_is_required(spec: &JobSpec, target: &TargetPool) -> Option<String> {
    let TargetPool { cluster, pool, .. } = target;
    if !pool.address.has_mixed_devices {
        return None;
    }
    if target.grant.pools.is_some() {
        return Some(format!("the project's grant lists its pools on {cluster}"));
    }

    // A pool that has its queue's name stands for the queue. A lender's names come after prefixes.
    let stands_for_queue = pool.name.as_str().rsplit(':').next() == pool.address.queue.as_deref();
    (!spec.placement.pools.is_empty() && !stands_for_queue)
        .then(|| format!("only the type leads to the pool {}", pool.name))
}

/// Returns what to request from the scheduler in order to reach the pool.
///
/// If the scheduler is left to choose among several types of device, the type is removed from `granted`
/// too, because nobody knows yet which one the job will get.
pub(crate) fn pool_address(spec: &JobSpec, target: &TargetPool, granted: &mut Allocation) -> PoolAddress {
    // Under PBS, a type of device can be a node property, which is requested like a label.
    let mut labels = spec.placement.labels.clone();
    let type_name = spec.resources.accelerator.as_ref().and_then(|request| request.site_name.clone());
    labels.extend(type_name.map(|name| (name, "true".to_owned())));

    let typed = &target.pool.address;
    let may_omit_type = is_untyped_script(spec, target) && why_type_is_required(spec, target).is_none();
    let Some(accelerator) = granted.accelerator.as_mut().filter(|_| may_omit_type) else {
        return typed.narrowed_to(&labels);
    };

    // A site may list Gaudi cards as a type of `gpu`. Only the type then tells them apart from GPUs.
    let untyped = typed.without_device_type();
    let resource_kind = untyped.resource.as_deref().and_then(slurm::accelerator_kind);
    let needs_type_for_kind = resource_kind.is_some_and(|kind| kind != accelerator.device.kind);
    // The address of a borrowed pool never has a type, because the lender adds that.
    let has_no_type_to_omit = untyped == *typed && target.lent.is_none();
    if has_no_type_to_omit || needs_type_for_kind {
        return typed.narrowed_to(&labels);
    }

    if typed.has_mixed_devices {
        accelerator.device = Device::of_kind(accelerator.device.kind);
    }
    untyped.narrowed_to(&labels)
}

/// Names each way in which the job gets something other than its script says.
pub(crate) fn warnings(spec: &JobSpec, target: &TargetPool) -> Vec<Warning> {
    let TargetPool { cluster, pool, .. } = target;
    let mut warnings = Vec::new();
    let mut warn = |field: &str, message: String| {
        warnings.push(Warning::new(WarningCode::Changed, message).about(field));
    };

    if let Some(queue) = &pool.address.queue
        && wants_default_queue(spec, target)
        && !pool.is_default
    {
        let noun = target.scheduler.descriptor().queue_noun;
        let message = format!(
            "the script names no {noun}, and no default {noun} of {cluster} that is open to the project \
             can run it; it goes to another, such as `{queue}`"
        );
        warn("placement.queue", message);
    }

    let (Some(request), Some(offered)) = (&spec.resources.accelerator, &pool.accelerator) else {
        return warnings;
    };
    let device = &offered.device;
    if let Some(type_name) = &request.site_name
        && target.lent.is_none()
        && !pool.address.has_device_type(type_name)
    {
        let message =
            format!("{cluster} has no device type `{type_name}`; the job gets {device} in {}", pool.name);
        warn("resources.accelerator", message);
    }
    if is_untyped_script(spec, target)
        && let Some(reason) = why_type_is_required(spec, target)
    {
        let message = format!(
            "the script names no device type, and {reason}; the job asks for one pool's type, such as {device}"
        );
        warn("resources.accelerator", message);
    }
    warnings
}
