//! Explains why a job is in its present state, and what would help. This is what `tolvo why` shows.
//!
//! The diagnosis uses only what is stored, and never asks a cluster.

mod account;
mod context;
mod failure;
mod notes;
mod reservation;
mod start;
mod usage;
mod wait_causes;
mod waiting;

use tolvo_model::{Finding, FindingCode, State, WaitReason, record::Job, workers::TaskRole};

use self::context::{Context, finding};
use crate::router::Router;

impl Router<'_> {
    /// Returns the findings about `job`, the most informative first. The ledger must not count the job itself.
    ///
    /// With `add_project_flag`, each suggested command names the job's project. That is for a user who is
    /// in several projects, and whose commands could otherwise mean another one.
    pub fn diagnose(&self, job: &Job, add_project_flag: bool) -> Vec<Finding> {
        let Some(task) = job.progress.leading_task() else { return Vec::new() };
        let context = Context { job, task, router: self, add_project_flag };

        let mut findings = explain_state(context);
        let hung_account = account::explain(context);
        let stale_view = if hung_account.is_some() { None } else { notes::stale_view(context) };
        if let Some(hung_account) = hung_account {
            // The job's own record says that its cluster cannot be reached, but the cluster is not at fault.
            findings.retain(|finding| finding.code != FindingCode::ClusterUnreachable);
            let position = if task.state().is_final() { findings.len() } else { 0 };
            findings.insert(position, hung_account);
        }
        findings.extend(failure::last_retry(context));
        findings.extend(failure::failed_tasks(context));
        findings.extend(stale_view.or_else(|| notes::old_inventories(context)));
        findings.extend(notes::earlier_pools(context));
        findings.extend(notes::extra_cpus_billed(context));
        findings.extend(usage::advise(context));
        findings.extend(usage::short_tasks(context));
        findings
    }
}

fn explain_state(context: Context) -> Vec<Finding> {
    match context.task.state() {
        State::Queued | State::Pending | State::Running if context.job.progress.cancel_requested => {
            let message = "The job is being cancelled, and ends once its cluster has confirmed that.";
            vec![finding(FindingCode::Cancelling, message, [])]
        }
        State::Queued | State::Pending => waiting::explain(context),
        State::Running => explain_other_waiting_tasks(context),
        State::Failed => failure::explain(context).into_iter().collect(),
        State::Cancelled => explain_outside_cancel(context).into_iter().collect(),
        State::Succeeded => Vec::new(),
    }
}

/// Explains why no more of a running array's tasks are running.
fn explain_other_waiting_tasks(context: Context) -> Vec<Finding> {
    let progress = &context.job.progress;
    let first_in = |state| {
        progress.tasks.iter().find(|task| task.state() == state && task.role != TaskRole::RunsInWorker)
    };
    let queued = first_in(State::Queued);

    // If the queued task only waits for the array's window, the real cause is whatever delays the tasks
    // that fill the window in the cluster.
    let queued_has_own_cause = queued
        .is_some_and(|task| task.waiting().is_none_or(|waiting| waiting.reason != WaitReason::HeldForArray));
    let pending = if queued_has_own_cause { None } else { first_in(State::Pending) };

    let tasks = pending.into_iter().chain(queued);
    let mut findings: Vec<Finding> =
        tasks.flat_map(|task| waiting::explain(Context { task, ..context })).collect();
    for finding in &mut findings {
        finding.message.insert_str(
            0,
            if progress.workers().is_some() { "Other workers wait. " } else { "Other tasks wait. " },
        );
    }
    findings
}

/// Reports a task that was cancelled although nobody asked this gateway to cancel it.
fn explain_outside_cancel(context: Context) -> Option<Finding> {
    let attempt = context.task.attempts.last().filter(|_| !context.task.cancel_requested)?;
    let message =
        format!("The job was cancelled at {}, and not through this gateway.", attempt.assignment.cluster);
    Some(finding(FindingCode::Other, message, []))
}
