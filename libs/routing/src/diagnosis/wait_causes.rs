//! Adds context and remedies to the reason that a scheduler, or Tolvo itself, gives for a task's wait.

use tolvo_model::{
    Basis, Finding, FindingCode, Timespan, Waiting,
    identity::RunAs,
    record::{Assignment, Attempt},
};

use super::context::{
    ALLOW_ROOT_ADVICE, Context, PULL_SECRET_ADVICE, ROOTLESS_IMAGE_ADVICE, admin_remedy, finding, sentence,
};

const RETURN_NODES_ADVICE: &str = "Return the nodes to service.";

/// Explains the task's wait in the pool of `assignment`. `hold_limit` is that of the task's best pool.
pub(super) fn explain(
    context: Context,
    waiting: &Waiting,
    assignment: &Assignment,
    hold_limit: Option<Timespan>,
) -> Finding {
    let Assignment { cluster, pool: pool_name, access, .. } = assignment;
    let code = waiting.code();
    let reason = stated_reason(waiting, assignment);

    // A lender has diagnosed the wait itself, and only its administrators can change the cause.
    let is_at_lender = matches!(access, RunAs::Peer { .. }) && context.task.live_attempt().is_some();
    if is_at_lender && waiting.finding.is_some() {
        let is_about_to_start =
            matches!(code, FindingCode::Submitting | FindingCode::Starting | FindingCode::Moved);
        let remedy = admin_remedy(format_args!("Only the administrators of {cluster} can change this."));
        return finding(code, reason, (!is_about_to_start).then_some(remedy));
    }

    let pool = context.ledger().find_pool(cluster, pool_name).map(|(_, pool)| pool);
    match code {
        FindingCode::Submitting | FindingCode::HeldForSlice
            if pool.is_some_and(|pool| pool.nodes_up == 0) =>
        {
            let message = format!("None of the nodes of {cluster}/{pool_name} is up.");
            finding(FindingCode::NodesUnavailable, message, [admin_remedy(RETURN_NODES_ADVICE)])
        }
        FindingCode::NodesUnavailable => match pool.filter(|pool| pool.nodes_up < pool.nodes) {
            Some(pool) => {
                let down = pool.nodes - pool.nodes_up;
                let message = format!(
                    "{down} of the {} nodes of {cluster}/{pool_name} are drained or down. {reason}",
                    pool.nodes
                );
                finding(code, message, [admin_remedy(RETURN_NODES_ADVICE)])
            }
            // With every node up, the scheduler keeps them for something that the inventory does not show.
            None => finding(FindingCode::Other, reason, []),
        },
        FindingCode::HeldForSlice => explain_hold_for_slice(context, assignment, &reason, hold_limit),
        FindingCode::Busy | FindingCode::Priority | FindingCode::Unschedulable => {
            finding(code, format_args!("{reason} {}.", describe_load(context, assignment)), [])
        }
        _ => {
            let cancel = must_be_resubmitted(code).then(|| {
                context.command("Cancel the job, and submit it again once that is fixed.", "cancel", "")
            });
            let advice = admin_advice(context, code, assignment).map(admin_remedy);
            let mut message = elaborate(code, assignment, reason);
            if let Some(limit) = context.task.live_attempt().and_then(Attempt::describe_resend_limit) {
                message = format!("{message} {limit}");
            }
            finding(code, message, cancel.into_iter().chain(advice))
        }
    }
}

/// Returns the task's stored reason for waiting, as a sentence.
fn stated_reason(waiting: &Waiting, assignment: &Assignment) -> String {
    // A cluster's name must keep its spelling, so it cannot be the capitalised first word.
    if waiting.message.starts_with(&format!("{} ", assignment.cluster)) {
        sentence(&format!("the cluster {}", waiting.message))
    } else {
        sentence(&waiting.message)
    }
}

fn explain_hold_for_slice(
    context: Context,
    assignment: &Assignment,
    reason: &str,
    hold_limit: Option<Timespan>,
) -> Finding {
    let load = describe_load(context, assignment);
    let mut message =
        format!("{reason} {load}. In Slurm's queue, the job would have the whole node set aside.");
    if let Some(limit) = hold_limit {
        message += &format!(" It joins Slurm's queue once it has waited {limit}, so that it cannot starve.");
    }

    let cluster = &assignment.cluster;
    let advice = format!(
        "`hold_limit` under [clusters.{cluster}] sets how long a job is held; \"0s\" turns holding off."
    );
    finding(FindingCode::HeldForSlice, message, [admin_remedy(advice)])
}

/// Whether the job will not start as it is, however long it waits.
fn must_be_resubmitted(code: FindingCode) -> bool {
    use FindingCode::{CannotStart, ImagePull, NeedsRoot, PodSecurity, TimeOverLimit};
    matches!(code, TimeOverLimit | CannotStart | ImagePull | NeedsRoot | PodSecurity)
}

/// Adds to the stated `reason` what it means for the job.
fn elaborate(code: FindingCode, assignment: &Assignment, reason: String) -> String {
    match code {
        FindingCode::QosLimit => {
            format!("{reason} The job starts when enough other jobs under that limit have ended.")
        }
        FindingCode::AccountLimit => format!(
            "{reason} The job starts when enough of the account's other jobs have ended, unless the account's \
             budget is spent."
        ),
        FindingCode::TimeOverLimit | FindingCode::CannotStart => {
            format!("{reason} The job will fail unless that changes.")
        }
        FindingCode::HeldForQuota => format!("{reason} The job continues when enough other jobs have ended."),
        FindingCode::KueueQuota => format!("The job waits for unused quota in its queue. {reason}"),
        FindingCode::UnknownQueue => {
            let queue = match &assignment.access {
                RunAs::Namespace { queue: Some(queue), .. } => queue.as_str(),
                _ => "",
            };
            format!("The project's grant names the queue `{queue}`, which does not exist. {reason}")
        }
        FindingCode::QueueInactive => {
            format!(
                "The job's queue admits no jobs at present, because it is stopped or misconfigured. {reason}"
            )
        }
        FindingCode::Evicted => {
            format!("The job was evicted, and starts from the beginning once it is admitted again. {reason}")
        }
        FindingCode::ImagePull => {
            let image = assignment.image.as_deref().unwrap_or_default();
            format!("The image `{image}` cannot be pulled; check its name and tag. {reason}")
        }
        FindingCode::NeedsRoot => format!("{reason} {ROOTLESS_IMAGE_ADVICE}"),
        FindingCode::TooLargeForNodes => {
            format!("{reason} Unless a larger node joins the cluster, the job must ask for less.")
        }
        FindingCode::ResourceQuota => {
            format!("The job starts when the namespace's other pods leave room. {reason}")
        }
        _ => reason,
    }
}

/// Returns what an administrator could do about the wait, if anything.
fn admin_advice(context: Context, code: FindingCode, assignment: &Assignment) -> Option<String> {
    let cluster = &assignment.cluster;
    let pool = &assignment.pool;
    let project = &context.job.submission.project;
    Some(match code {
        FindingCode::QosLimit => "Raise the QOS's limit with `sacctmgr modify qos`.".to_owned(),
        FindingCode::AccountLimit => {
            "Raise the association's limit with `sacctmgr modify account` or `user`.".to_owned()
        }
        FindingCode::TimeOverLimit | FindingCode::CannotStart => {
            format!(
                "Correct the pool's limits under [clusters.{cluster}.pools], so that such a job is refused at once."
            )
        }
        FindingCode::KueueQuota => {
            "Raise the ClusterQueue's `nominalQuota`, or let it borrow from its cohort.".to_owned()
        }
        FindingCode::UnknownQueue => {
            format!("Correct `queue` in the project's grant for {cluster}, or create that LocalQueue.")
        }
        FindingCode::QueueInactive => {
            "Set that queue's `stopPolicy` to `None`, or correct what its `Active` condition names."
                .to_owned()
        }
        FindingCode::ImagePull => PULL_SECRET_ADVICE.to_owned(),
        FindingCode::ResourceQuota => "Raise the namespace's ResourceQuota.".to_owned(),
        FindingCode::PodSecurity => format!(
            "If the job asks for the refused setting, relax the namespace's `pod-security.kubernetes.io/enforce` \
             label, or take the setting out of `allow` under [clusters.{cluster}]. Otherwise set \
             `pod_defaults.security_level = \"restricted\"` in the project's grant."
        ),
        FindingCode::NeedsRoot => ALLOW_ROOT_ADVICE.to_owned(),
        FindingCode::UntoleratedTaint => format!(
            "If the pool's nodes have the taint, which `kubectl describe nodes` shows, list it in the `tolerations` \
             of the pool {pool} under [clusters.{cluster}.pools]. Otherwise check the pool's `node_selector`."
        ),
        FindingCode::NoMatchingNode => format!(
            "Check the `node_selector` of the pool {pool} under [clusters.{cluster}.pools]. An autoscaler adds a \
             node only for labels that its node groups declare."
        ),
        FindingCode::TooLargeForNodes => format!(
            "Correct the size of the pool {pool} under [clusters.{cluster}.pools], so that such a job is refused at \
             once. If its nodes should have the devices, check their device plugin."
        ),
        FindingCode::ClusterUnreachable => {
            format!("Restore the gateway's connection to {cluster}. The job then continues by itself.")
        }
        FindingCode::ClusterDrained => {
            format!("`tolvo admin resume {cluster}` lets jobs be placed there again.")
        }
        FindingCode::HeldForArray => {
            format!("`array_window` under [clusters.{cluster}] sets how many submissions may wait there.")
        }
        FindingCode::HeldForQuota => {
            format!("Raise that limit under [projects.{project}.quota], or in its `per_user`.")
        }
        FindingCode::UnknownAccount => {
            format!(
                "Correct the account in the project's grant for {cluster} or at the issuer, or create it there."
            )
        }
        _ => return None,
    })
}

/// Describes how busy the pool is, as in `dgx/prod40 has 0 of its 1 3g.40gb free, and 2 in its queue`.
fn describe_load(context: Context, assignment: &Assignment) -> String {
    let ledger = context.ledger();
    let Assignment { cluster, pool: pool_name, access, granted, .. } = assignment;
    let (Some((inventory, pool)), Some(capacity)) =
        (ledger.find_pool(cluster, pool_name), ledger.capacity(cluster, pool_name, Some(access)))
    else {
        return format!("{cluster} no longer has the pool {pool_name}");
    };

    let free = match (&granted.accelerator, capacity.free_cpus) {
        (Some(accelerator), _) => {
            format!("{} of its {} {} free", capacity.free_devices, pool.load.devices, accelerator.device)
        }
        (None, Some(cpus)) => format!("{cpus} CPUs free"),
        (None, None) => "a size that is not known".to_owned(),
    };
    let mut description = format!("{cluster}/{pool_name} has {free}");

    if inventory.basis == Basis::Declared {
        description += ", estimated from its configured size and Tolvo's own jobs";
    }
    if let Some(jobs @ 1..) = capacity.waiting_jobs {
        description += &format!(", and {jobs} in its queue");
    }

    // Without the time limits of the running jobs, the estimate would be a mere guess.
    let estimate = ledger.estimate_start(assignment);
    if let Some(wait) = estimate.expected_wait()
        && estimate.is_busy()
        && !pool.load.releases.is_empty()
    {
        description += &format!("; by the jobs' time limits, the wait is up to {wait}");
    }
    description
}
