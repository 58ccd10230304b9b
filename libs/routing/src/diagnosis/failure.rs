//! Explains why a job failed, and what to change before it runs again.

use tolvo_model::{
    Cause, Failure, Finding, FindingCode, JobSpec, LogExcerpt, Remedy, TaskCounts, Timespan,
    record::{Allocation, Assignment},
    status::Ending,
};

use super::context::{
    ALLOW_ROOT_ADVICE, Context, PULL_SECRET_ADVICE, ROOTLESS_IMAGE_ADVICE, admin_remedy, finding,
};

/// Explains the failure of the diagnosed task.
pub(super) fn explain(context: Context) -> Option<Finding> {
    let failure = context.task.ending()?.failure()?;
    let attempt = context.task.attempts.last();
    let allocation = attempt.map(tolvo_model::record::Attempt::allocation);

    let subject = match context.job.progress.array {
        Some(_) => format!("Task {}", context.task.index),
        None => "The job".to_owned(),
    };
    let location = match attempt {
        Some(attempt) => format!(" on {}/{}", attempt.assignment.cluster, attempt.assignment.pool),
        None => String::new(),
    };
    let mut message = format!("{subject} failed{location}: {}.", failure.message.trim_end_matches('.'));
    if let Some(node) = failure.node {
        message += &format!(" It failed first on node {node}.");
    }
    if failure.cause == Cause::ExitCode && context.job.submission.spec.has_quoted_command() {
        message += " Its program's name has a space. To run a whole command line, write `sh -c '...'`.";
    }
    if let Some(limit) = allocation.and_then(|allocation| exceeded_limit(failure.cause, allocation)) {
        message += &format!(" It had {limit}.");
    }

    let (code, remedies) = code_and_remedies(context, failure, allocation);
    if failure.finding == Some(FindingCode::Idle) {
        return Some(finding(
            FindingCode::Idle,
            message,
            [context.command("Run the job again.", "rerun", "")],
        ));
    }
    if failure.finding == Some(FindingCode::NeedsRoot) {
        let remedies = remedies.into_iter().chain([admin_remedy(ALLOW_ROOT_ADVICE)]);
        return Some(finding(
            FindingCode::NeedsRoot,
            format_args!("{message} {ROOTLESS_IMAGE_ADVICE}"),
            remedies,
        ));
    }
    // Routing reads no logs, so the caller fills in the lines.
    let log = matches!(failure.cause, Cause::ExitCode | Cause::Environment | Cause::OutOfMemory)
        .then(|| LogExcerpt { task: context.task.index, node: failure.node.unwrap_or(0), lines: Vec::new() });
    Some(Finding { log, ..finding(code, message, remedies) })
}

/// Returns the flags of `tolvo logs` that print the end of the log of the node that failed.
fn log_flags(failure: &Failure) -> String {
    let node = failure.node.map(|node| format!("--node {node} "));
    format!("{}--tail-lines 50", node.unwrap_or_default())
}

/// Returns the amount of memory or time that the task ran out of, if that is why it failed.
fn exceeded_limit(cause: Cause, allocation: &Allocation) -> Option<String> {
    match cause {
        Cause::OutOfMemory => Some(allocation.memory?.to_string()),
        Cause::TimeLimit => Some(allocation.time?.to_string()),
        _ => None,
    }
}

fn code_and_remedies(
    context: Context,
    failure: &Failure,
    allocation: Option<&Allocation>,
) -> (FindingCode, Vec<Remedy>) {
    let read_log = || context.command("Read the end of the job's log.", "logs", log_flags(failure));
    let rerun_unchanged = || context.command("Run the job again; it did nothing wrong.", "rerun", "");

    match failure.cause {
        Cause::ExitCode => (FindingCode::ExitCode, vec![read_log()]),
        Cause::Environment => (FindingCode::Environment, vec![read_log()]),
        Cause::OutOfMemory => {
            let rerun = allocation.and_then(|allocation| double_memory(context, allocation));
            (FindingCode::OutOfMemory, rerun.into_iter().chain([read_log()]).collect())
        }
        Cause::TimeLimit => {
            let rerun = allocation.and_then(|allocation| double_time(context, allocation));
            (FindingCode::TimeLimit, rerun.into_iter().chain([read_log()]).collect())
        }
        Cause::Preempted => (FindingCode::Preempted, vec![rerun_unchanged()]),
        Cause::NodeFailure => {
            let check_node =
                admin_remedy("Check the node, and that it can reach the account's home directory.");
            (FindingCode::NodeFailure, vec![rerun_unchanged(), check_node])
        }
        Cause::Image => {
            let check_image = context.command("Check the image's name and tag.", "show", "");
            (FindingCode::ImagePull, vec![check_image, admin_remedy(PULL_SECRET_ADVICE)])
        }
        Cause::Rejected => {
            let message =
                "Compare the job's request with that message, and check the corrected job with `tolvo plan`.";
            let mut remedies = vec![context.command(message, "show", "")];
            remedies.extend(advise_site_options(context));
            (FindingCode::Rejected, remedies)
        }
        Cause::Dependency => {
            let message =
                "Run the job again without waiting for any other, or name another with the `after` field.";
            (FindingCode::Dependency, vec![context.command(message, "rerun", "--no-after")])
        }
        Cause::Outputs => {
            let message = "Download the job's files now. A pod that still has them waits only for the cluster's \
                           `staging_timeout`.";
            let check_store =
                admin_remedy("Check the free space of the gateway's file store, and `files.outputs_limit`.");
            (FindingCode::Outputs, vec![context.command(message, "download", "."), check_store])
        }
        Cause::Lost => {
            let message = "The job may have run. If its work is not done, run it again.";
            (FindingCode::Lost, vec![read_log(), context.command(message, "rerun", "")])
        }
        _ => (FindingCode::Other, vec![read_log()]),
    }
}

/// Points to the keys that make jobs follow a site's rules, if a batch scheduler would not take the task at all.
fn advise_site_options(context: Context) -> Option<Remedy> {
    let attempt = context.task.attempts.last().filter(|attempt| attempt.native_id.is_none())?;
    attempt.assignment.access.unix_user()?;

    let cluster = &attempt.assignment.cluster;
    Some(admin_remedy(format_args!(
        "If the site requires or refuses an option, set `options` or `omit` under [clusters.{cluster}]. If it names a \
         limit, check the account and its allocation."
    )))
}

/// Suggests a rerun with twice the memory, unless an update has given the job that much since it failed.
fn double_memory(context: Context, allocation: &Allocation) -> Option<Remedy> {
    let doubled = allocation.memory?.times(2);
    let mut spec = context.job.submission.spec.clone();
    if spec.resources.memory >= Some(doubled) {
        return None;
    }
    spec.resources.memory = Some(doubled);
    rerun_if_it_fits(context, &spec, "memory", format!("--memory {doubled}"))
}

/// Suggests a rerun with twice the time, unless an update has given the job that much since it failed.
fn double_time(context: Context, allocation: &Allocation) -> Option<Remedy> {
    let doubled = Timespan::from_secs(allocation.time?.whole_secs().saturating_mul(2));
    let mut spec = context.job.submission.spec.clone();
    if spec.resources.time >= Some(doubled) {
        return None;
    }
    spec.resources.time = Some(doubled);
    rerun_if_it_fits(context, &spec, "time", format!("--time {doubled}"))
}

fn rerun_if_it_fits(context: Context, spec: &JobSpec, resource: &str, flags: String) -> Option<Remedy> {
    context.router.fits(spec, &context.job.submission.owner()).ok()?;
    Some(context.command(format_args!("Run the job again with twice as much {resource}."), "rerun", flags))
}

/// Reports the latest failure that used up one of the task's retries.
pub(super) fn last_retry(context: Context) -> Option<Finding> {
    let task = context.task;
    let max_retries = context.job.progress.retry.as_ref()?.max();

    // An attempt that its cluster never accepted has no native id, and uses no retry.
    let accepted = task.attempts.iter().filter(|attempt| attempt.native_id.is_some());
    let failures = accepted.filter_map(|attempt| Some((attempt, attempt.ending()?.failure()?)));
    let (attempt, failure) = failures.take(task.retries as usize).last()?;

    let number = attempt.number;
    let Assignment { cluster, pool, .. } = &attempt.assignment;
    let message = format!(
        "Attempt {number} failed on {cluster}/{pool}: {}. That failure used retry {} of {max_retries}.",
        failure.message.trim_end_matches('.'),
        task.retries,
    );
    let read_log = context.command(
        "Read the end of that attempt's log.",
        "logs",
        format_args!("--attempt {number} {}", log_flags(failure)),
    );
    Some(finding(FindingCode::Retried, message, [read_log]))
}

/// Reports how many tasks of an array have failed.
pub(super) fn failed_tasks(context: Context) -> Option<Finding> {
    let progress = &context.job.progress;
    let TaskCounts { failed, total, .. } = progress.counts();
    if progress.array.is_none() || failed == 0 {
        return None;
    }

    let mut remedies = vec![context.command("List the failed tasks.", "tasks", "--state failed")];
    // An unchanged rerun would fail on the same dependency again.
    let failure = context.task.ending().and_then(Ending::failure);
    let failed_on_dependency = failure.is_some_and(|failure| failure.cause == Cause::Dependency);
    if progress.state().is_final() && !failed_on_dependency {
        remedies.push(context.command("Run the failed tasks again.", "rerun", ""));
    }
    Some(finding(
        FindingCode::TasksFailed,
        format_args!("{failed} of the job's {total} tasks failed."),
        remedies,
    ))
}
