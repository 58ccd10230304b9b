//! Rejects a job that its project's quota could never admit, however few other jobs are running.

use tolvo_model::{
    JobSpec, Reason, ReasonCode, UserId,
    policy::{Project, Quota},
    record::Allocation,
};

use crate::{evaluation::TargetPool, quota, schedulers};

pub(super) fn check(spec: &JobSpec, user: &UserId, needed: &Allocation, target: &TargetPool) -> Vec<Reason> {
    let reasons =
        [check_accelerator_limit(target.project, user, needed), check_uncounted_devices(spec, target)];
    reasons.into_iter().flatten().collect()
}

/// Rejects a job that exceeds `max_accelerators` all by itself.
fn check_accelerator_limit(project: &Project, user: &UserId, needed: &Allocation) -> Option<Reason> {
    let accelerator = needed.accelerator.as_ref()?;
    let kind = accelerator.device.kind;

    let (max_cards, quota_user) = project.quotas(user).into_iter().find_map(|(quota, quota_user)| {
        let max_cards = *quota.max_accelerators.get(&kind)?;
        (needed.sevenths() > quota::cards_in_sevenths(max_cards)).then_some((max_cards, quota_user))
    })?;

    let owner = quota::describe_owner(quota_user);
    let per_node =
        if needed.nodes > 1 { format!(" on each of {} nodes", needed.nodes) } else { String::new() };
    let message = format!(
        "{owner} may use {max_cards} of kind {kind} at once, and the job needs {accelerator}{per_node}"
    );
    Some(Reason::new(ReasonCode::NotAllowed, message))
}

/// Rejects a job that would take every device of its node, if the project's accelerators are limited.
/// Only the devices of the job's own pool are counted, so the others would escape the quota.
fn check_uncounted_devices(spec: &JobSpec, target: &TargetPool) -> Option<Reason> {
    let TargetPool { project, pool, scheduler, .. } = *target;
    let option = schedulers::rules_for(scheduler).option_taking_all_devices(spec)?;

    let node_has_other_devices =
        pool.accelerated_permille > 0 && (pool.accelerator.is_none() || pool.load.shares_nodes);
    let is_limited = limits_accelerators(&project.quota) || limits_accelerators(&project.user_quota);
    if !node_has_other_devices || !is_limited {
        return None;
    }

    let message =
        format!("`{option}` would take accelerators that the job does not ask for, past the project's quota");
    Some(Reason::new(ReasonCode::NotAllowed, message).about(format!("native.{scheduler}.{option}")))
}

fn limits_accelerators(quota: &Quota) -> bool {
    !quota.max_accelerators.is_empty() || quota.accelerator_hours.is_some()
}
