//! Checks what depends on the user's own account: the rules of the pool's queue, opting in, and the account's tools.

use std::{collections::BTreeSet, sync::LazyLock};

use tolvo_model::{
    JobSpec, Reason, ReasonCode,
    access::{Access, AccessRequest, Permission},
    identity::RunAs,
    pool::Pool,
    software::Software,
};

use crate::evaluation::{Evaluation, TargetPool};

/// What is assumed of an account whose tools have not been read.
static EVERY_TOOL: LazyLock<Software> = LazyLock::new(|| Software {
    modules: Some(BTreeSet::new()),
    conda: Some(BTreeSet::new()),
    apptainer: true,
    pyxis: false,
});

/// Returns the terms on which the scheduler lets the job use `pool`, which is in the target's cluster.
pub(crate) fn terms(request: &AccessRequest, pool: &Pool, target: &TargetPool) -> Access {
    match &pool.address.queue {
        Some(queue) => target.inventory.access.check(queue, request, target.now),
        None => Access::default(),
    }
}

/// Whether the pool takes only those of the user's jobs that name it.
///
/// Unless the configuration decides, that is so if jobs there can be preempted and the user has a pool where they cannot.
pub(crate) fn is_opt_in(request: &AccessRequest, target: &TargetPool) -> bool {
    let TargetPool { inventory, grant, pool, .. } = target;
    let is_preemptible =
        |pool: &Pool| pool.address.queue.as_ref().is_some_and(|queue| inventory.access.is_preemptible(queue));
    let is_alternative = |other: &Pool| {
        let any_job = AccessRequest { time: None, ..request.clone() };
        grant.allows_without_naming(other)
            && other.opt_in != Some(true)
            && !is_preemptible(other)
            && terms(&any_job, other, target).permission == Permission::Granted
    };
    pool.opt_in.unwrap_or_else(|| is_preemptible(pool) && inventory.pools.iter().any(is_alternative))
}

/// Rejects a job that does not name an opt-in pool.
pub(super) fn check_opt_in(spec: &JobSpec, request: &AccessRequest, target: &TargetPool) -> Option<Reason> {
    let pool = target.pool;
    let is_named = spec.placement.pools.contains(&pool.name)
        || spec.placement.names_queue(pool.address.queue.as_deref());
    if is_named || !is_opt_in(request, target) {
        return None;
    }

    let cause = if pool.opt_in.is_none() { ", because jobs there can be preempted" } else { "" };
    let message = format!("the pool takes only jobs that name it in `placement.pools`{cause}");
    Some(Reason::new(ReasonCode::OptIn, message))
}

/// Returns the tools to check the job against. An account may have a tool that the polling account lacks. If that is
/// not known, the tool is assumed to be there, and the second value states the doubt.
pub(super) fn tools<'a>(
    spec: &JobSpec,
    run_as: Option<&RunAs>,
    target: &TargetPool<'a>,
) -> (&'a Software, Option<Reason>) {
    let access = &target.inventory.access;
    let other_user = run_as
        .and_then(RunAs::unix_user)
        .filter(|user| access.polling_user.as_ref().is_some_and(|polling_user| polling_user != *user));
    let Some((user, tool)) = other_user.zip(spec.missing_tool(target.software)) else {
        return (target.software, None);
    };

    match access.users.get(user).and_then(|facts| facts.software.as_ref()) {
        Some(own) if spec.missing_tool(&own.value).is_none() || !own.is_outdated(target.now) => {
            (&own.value, None)
        }
        _ => {
            let code = if spec.image.is_some() { ReasonCode::Image } else { ReasonCode::Software };
            let message = format!("{} has no {tool}, unless your account has its own", target.cluster);
            (&EVERY_TOOL, Some(Reason::new(code, message)))
        }
    }
}

/// Rules out the pools that are in doubt, if the job fits one that is not.
pub(crate) fn prefer_certain(evaluations: &mut [Evaluation]) {
    if !evaluations.iter().any(|evaluation| evaluation.fits() && evaluation.doubts.is_empty()) {
        return;
    }
    for evaluation in evaluations {
        if evaluation.fits() && !evaluation.doubts.is_empty() {
            evaluation.outcome = Err(std::mem::take(&mut evaluation.doubts));
        }
    }
}
