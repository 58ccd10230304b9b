//! Checks whether one job can ever run in one pool.
//!
//! Every check runs even after one has failed, so that the user sees all the reasons at once. How busy the
//! pool is plays no part here.

pub(crate) mod accelerator;
pub(crate) mod access;
mod borrowing;
mod environment;
pub(crate) mod permission;
pub(crate) mod placement;
mod quota;
mod size;
mod sizing;

use tolvo_model::{
    JobSpec, Vendor,
    access::{AccessRequest, Permission},
    identity::Person,
    pool::PbsDialect,
    record::Assignment,
};

use self::sizing::Sizing;
use crate::{
    batch_script,
    evaluation::{Evaluation, TargetPool},
};

/// Runs every check. `vendor` is the result of [`accelerator::required_vendor`] for the job.
pub(crate) fn evaluate<'a>(
    spec: &JobSpec,
    script_bytes: usize,
    user: &Person,
    vendor: Option<Vendor>,
    target: TargetPool<'a>,
) -> Evaluation<'a> {
    let pool = target.pool;
    let mut reasons = placement::check(spec, &target);
    let permit = match permission::check(spec, user, &target) {
        Ok(permit) => Some(permit),
        Err(denials) => {
            reasons.extend(denials);
            None
        }
    };
    let run_as = permit.as_ref().map(|permit| &permit.run_as);

    let mut doubts = Vec::new();
    let request = AccessRequest::new(spec.native.options(target.scheduler), spec.requested_time(), run_as);
    let terms = access::terms(&request, pool, &target);
    match &terms.permission {
        Permission::Granted => {}
        Permission::NeedsOption(doubt) | Permission::Doubtful(doubt) => doubts.push(doubt.clone()),
        Permission::Denied(reason) => reasons.push(reason.clone()),
    }
    reasons.extend(access::check_opt_in(spec, &request, &target));

    let (spec, sizing) = sizing::fit(spec, &target, &terms);
    let spec = &*spec;
    let Sizing { cpus_per_task, mut granted, takes_all_memory, reasons: size_reasons, .. } = sizing;

    // The rate is that of the pool's own device, so it is read before the device's type may be left open.
    let device = granted.accelerator.as_ref().map(|accelerator| &accelerator.device);
    let rate = target.policy.rates.as_ref().map(|rates| rates.of(device)).or(pool.rate);
    let mut address = batch_script::pool_address(spec, &target, &mut granted);
    address.takes_all_memory = takes_all_memory;
    address.omits_time = terms.has_unreadable_limits && spec.requested_time().is_none();

    let (software, software_doubt) = access::tools(spec, run_as, &target);
    doubts.extend(software_doubt);
    let own_target = TargetPool { software, ..target };
    let image = environment::resolve_image(spec, script_bytes, &own_target).unwrap_or_else(|reason| {
        reasons.push(reason);
        None
    });
    reasons.extend(environment::check(spec, &own_target, run_as));
    reasons.extend(accelerator::check(spec, vendor, &target));
    reasons.extend(size_reasons);
    reasons.extend(quota::check(spec, &user.user, &granted, &target));
    reasons.extend(borrowing::check(spec, user, &granted, &target));

    let Some(permit) = permit.filter(|_| reasons.is_empty()) else {
        return Evaluation { target, outcome: Err(reasons), doubts };
    };
    let volumes =
        spec.volumes.iter().filter_map(|name| Some((name.clone(), target.grant.volumes.get(name)?.clone())));
    let assignment = Assignment {
        cluster: target.cluster.clone(),
        pool: pool.name.clone(),
        address,
        work_claim: environment::work_claim(spec, &target, &permit.run_as),
        access: permit.run_as,
        user: user.user.clone(),
        on_behalf_of: user.origin.as_ref().map(|origin| origin.on_behalf_of.clone()),
        rate,
        image,
        pod_defaults: target.grant.pod_defaults.clone(),
        pull_secrets: target.grant.pull_secrets.clone(),
        volumes: volumes.collect(),
        has_files: spec.has_files(),
        has_checkpoint: !spec.checkpoint.is_empty(),
        wait_by_limits: None,
        may_join_array: may_join_array(spec, &target),
        in_worker: None,
        has_ports_without_exec: !spec.ports.is_empty() && !target.policy.allows_exec,
        cpus_per_task,
        ranks: spec.ranks(),
        granted,
        left_out: permit.omitted_fields,
        // `site_options::evaluate` sets these.
        site_options: Default::default(),
        // The router sets this once it knows how many pools fit.
        may_move: false,
    };
    Evaluation { target, outcome: Ok(assignment), doubts }
}

/// Whether the job's tasks can be submitted to the pool in native arrays.
fn may_join_array(spec: &JobSpec, target: &TargetPool) -> bool {
    let descriptor = target.policy.kind.descriptor();
    // OpenPBS takes an array only if it may run the elements again.
    let is_openpbs = target.pool.address.pbs.as_ref().is_some_and(|pbs| pbs.dialect == PbsDialect::OpenPbs);
    let rerunnable = descriptor.requeue_option.and_then(|name| spec.native.option(target.policy.kind, name));
    let forbids_reruns = spec.is_retried() || rerunnable.is_some_and(|value| value.to_string() == "n");
    spec.is_array() && !spec.has_workers() && descriptor.has_native_arrays && !(is_openpbs && forbids_reruns)
}
