//! Takes the steps `EnforceCopyTimeout` and `AbandonCopy`: closes the ended attempts whose log or files cannot be
//! copied, so that nothing waits for them for ever.
//!
//! Nothing here calls a cluster, so it also works for a cluster that hangs or has left the configuration.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use tolvo_model::{
    ClusterName, Timestamp,
    record::Collected,
    steps::AttemptStep,
    transition::{Change, Fact},
    workers::WorkerChange,
};
use tolvo_store::{ActiveJob, Error, LogKey};

use crate::{
    CLUSTER_NOT_CONFIGURED, Engine,
    changes::ProposedChange,
    work::{WorkItem, due_attempts},
};

pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// No timeout is enforced this soon after the loop has started. The gateway itself may have been down, and copying
/// needs a chance to succeed first.
const STARTUP_GRACE: Duration = Duration::from_mins(10);

/// Runs one round over `jobs`. `started_at` is the time at which the calling loop started.
pub(crate) async fn close_attempts(
    engine: &Engine,
    cluster: &ClusterName,
    jobs: &[Arc<ActiveJob>],
    started_at: Instant,
) -> Result<(), Error> {
    let timeout = engine.cleanup_times(cluster).copy_timeout;
    let is_past_grace = started_at.elapsed() >= timeout.min(STARTUP_GRACE);

    let mut changes = Vec::new();
    let mut to_close = Vec::new();
    for item in due_attempts(jobs, cluster, AttemptStep::AbandonCopy) {
        to_close.push((item, "an operator gave the job up"));
    }
    for item in due_attempts(jobs, cluster, AttemptStep::EnforceCopyTimeout) {
        match item.attempt.copy_error_older_than(timeout, Timestamp::now()) {
            Some(error) if is_past_grace => to_close.push((item, error)),
            // A removed cluster has no leader that would report a failure, so this reports one, which starts the timeout.
            None if !engine.clusters.contains_key(cluster) => {
                changes.push(item.report(Fact::CopyFailed(CLUSTER_NOT_CONFIGURED.to_owned())));
            }
            _ => {}
        }
    }

    for (item, reason) in to_close {
        if item.attempt.serves_tasks {
            for (task, attempt) in item.progress.open_attempts_in(&item.attempt.name).into_values() {
                close_logs(engine, WorkItem { task, attempt, ..item }, reason).await?;
            }
            let change =
                Change::Worker { worker: item.attempt.name.clone(), change: WorkerChange::DirectoryGone };
            changes.push(ProposedChange { job: item.job, progress: item.progress, change });
        }
        if close_logs(engine, item, reason).await? {
            changes.push(item.report(Fact::LogCopied));
            changes.push(item.report(Fact::Collected(Collected::nothing(item.attempt, reason))));
        }
    }
    engine.apply_changes(changes).await;
    Ok(())
}

/// Ends each incomplete log of the attempt with a notice. Returns whether all logs are now complete, which they are not
/// if one of them has grown meanwhile.
async fn close_logs(engine: &Engine, item: WorkItem<'_>, reason: &str) -> Result<bool, Error> {
    let logs: Vec<LogKey> = item.log_keys().collect();
    let notice = format!("\n[tolvo: the rest of the output could not be copied: {reason}]\n");

    let mut all_complete = true;
    for (log, position) in logs.iter().zip(engine.store.log_positions(&logs).await?) {
        if !position.complete {
            let appended = engine.store.close_log(log, &position, &notice).await?;
            all_complete &= appended.is_some();
        }
    }
    Ok(all_complete)
}
