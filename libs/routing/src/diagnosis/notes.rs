//! The findings that can apply to a job in any state: an outdated view, earlier moves and a larger bill.

use std::collections::BTreeSet;

use tolvo_model::{ClusterName, Cpus, Finding, FindingCode, Remedy, State, Timespan, record::Assignment};

use super::context::{Context, admin_remedy, finding};
use crate::warnings;

/// An inventory that is younger than this is not worth a remark.
const MIN_NOTABLE_INVENTORY_AGE: Timespan = Timespan::from_secs(60);

/// Reports that the job's state may be outdated, because its cluster has stopped answering.
pub(super) fn stale_view(context: Context) -> Option<Finding> {
    let attempt = context.task.live_attempt()?;
    let cluster = &attempt.assignment.cluster;
    let now = context.ledger().now;
    let status = context.ledger().statuses.get(cluster)?;

    let (last_seen, cause) = if let Some(stale) = &attempt.stale {
        (stale.since, stale.message.as_str())
    } else if let Some(outage) = &status.outage {
        (status.answered_at()?, outage.as_str())
    } else if status.stale_at? < now {
        (status.answered_at()?, "its inventory is overdue")
    } else {
        return None;
    };
    let age = Timespan::from_secs(now.duration_since(last_seen).as_secs().unsigned_abs());
    let message = format!(
        "This is the job's state of {age} ago, since {cluster} has not answered: {cause}. It may have changed since."
    );

    let advice = if !context.router.clusters.contains_key(cluster) {
        format!("Put {cluster} back in the configuration until its jobs have ended.")
    } else if attempt.assignment.address.peer.is_some() {
        format!("Restore the gateway's connection to {cluster}, with a token of the name that sent the job.")
    } else {
        format!("Restore the gateway's connection to {cluster}.")
    };
    let mut remedies = vec![admin_remedy(advice)];

    // `tolvo admin abandon` leaves a job alone until a poll of the job itself has failed.
    if attempt.stale.is_some() {
        let id = &context.job.submission.id;
        remedies.push(admin_remedy(format_args!(
            "If the cluster is gone for good, `tolvo admin abandon {id}` ends the job as lost."
        )));
    }
    Some(finding(FindingCode::StaleView, message, remedies))
}

/// Gives the age of the inventories by which a waiting task's findings were judged, for the clusters that answer.
pub(super) fn old_inventories(context: Context) -> Option<Finding> {
    if !matches!(context.task.state(), State::Queued | State::Pending) {
        return None;
    }
    let clusters: BTreeSet<ClusterName> = match context.task.assignment() {
        Some(assignment) => [assignment.cluster.clone()].into(),
        None => {
            let fits = context.router.fits_of(context.job, &context.job.submission.spec).ok()?;
            fits.into_iter().map(|fit| fit.assignment.cluster).collect()
        }
    };

    let describe = |cluster: &ClusterName| {
        let age = Timespan::between(context.ledger().fresh_status(cluster)?.seen_at?, context.ledger().now);
        (age >= MIN_NOTABLE_INVENTORY_AGE).then(|| format!("{cluster} {age} ago"))
    };
    let ages: Vec<String> = clusters.iter().filter_map(describe).collect();
    let message = format!("Tolvo last saw what is free in {}.", ages.join(", and in "));
    (!ages.is_empty()).then(|| finding(FindingCode::StaleView, message, []))
}

/// Lists the pools that the task was moved away from.
pub(super) fn earlier_pools(context: Context) -> Option<Finding> {
    let assignments = context.task.moves().map(|attempt| &attempt.assignment);
    let pools: Vec<String> =
        assignments.map(|Assignment { cluster, pool, .. }| format!("{cluster}/{pool}")).collect();
    if pools.is_empty() {
        return None;
    }

    let message = format!("The job was taken back from {} before it started there.", pools.join(", then "));
    Some(finding(FindingCode::Moved, message, []))
}

/// Reports that the job is billed more CPUs than it requests.
pub(super) fn extra_cpus_billed(context: Context) -> Option<Finding> {
    let spec = &context.job.submission.spec;
    let per_task = warnings::requested_cpus_per_task(spec)?;
    let requested = per_task.times(spec.resources.tasks_per_node());

    // What the scheduler reports is more reliable than what routing predicted.
    let assignment = context.task.assignment()?;
    let reported = context.task.attempts.last().and_then(|attempt| attempt.allocated.as_ref());
    let billed = reported.unwrap_or(&assignment.granted).cpus?;
    if billed.rounded_up() <= requested.rounded_up() {
        return None;
    }

    let mut cause = "the cluster allocates whole cores or nodes";
    let mut remedy = None;
    if spec.resources.whole_cores {
        cause = "it counts whole cores, as `--hint=nomultithread` does, and every thread of each is billed";
        remedy = count_threads_instead(context, assignment, per_task, billed);
    }
    let message = format!("The job asks for {requested} CPUs and is billed {billed}: {cause}.");
    Some(finding(FindingCode::MoreCpusBilled, message, remedy))
}

/// Suggests counting threads instead of whole cores, if the same pool would then bill fewer CPUs.
fn count_threads_instead(
    context: Context,
    assignment: &Assignment,
    per_task: Cpus,
    billed: Cpus,
) -> Option<Remedy> {
    let mut spec = context.job.submission.spec.clone();
    spec.resources.whole_cores = false;

    let fits = context.router.fits_of(context.job, &spec).ok()?;
    let same_pool = fits.iter().find(|fit| fit.is_same_pool(assignment))?;
    let fewer = same_pool.assignment.granted.cpus.filter(|cpus| *cpus < billed)?;
    context.update_or_rerun(
        format_args!("Count threads instead, and be billed {fewer}."),
        format_args!("--cpus {per_task}"),
    )
}
