//! Removes the files that jobs have left on one cluster, once their owner has asked for that or they have expired.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tolvo_backend::{ClusterError, ClusterErrorKind};
use tolvo_files::{ArchiveId, ArchiveKind};
use tolvo_model::{
    ClusterName, FileLocation, Timestamp,
    kept_files::{FilesChange, KeptFiles},
    names::JobKey,
    record::{Attempt, Progress},
    transition::Change,
};
use tolvo_store::{ActiveJob, Error};

use crate::{CLUSTER_NOT_CONFIGURED, Engine, RoundOutcome};

const MAX_CONCURRENT_REMOVALS: usize = 3;

/// An error from the store, the file store or a cluster, which is only logged.
pub(crate) type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// `jobs` come from the cluster's `RemoveFiles` worklist.
pub(crate) async fn remove_requested(
    engine: &Engine,
    cluster: &ClusterName,
    jobs: &[Arc<ActiveJob>],
) -> Result<RoundOutcome, Error> {
    let removals: Vec<_> = jobs.iter().map(|job| remove_and_record(engine, cluster, job)).collect();
    let results: Vec<_> = stream::iter(removals).buffer_unordered(MAX_CONCURRENT_REMOVALS).collect().await;

    let outcomes = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(RoundOutcome::complete_if(!outcomes.contains(&RoundOutcome::Incomplete)))
}

async fn remove_and_record(
    engine: &Engine,
    cluster: &ClusterName,
    job: &ActiveJob,
) -> Result<RoundOutcome, Error> {
    let Some(kept) = job.progress.kept_files.iter().find(|kept| kept.cluster == *cluster) else {
        return Ok(RoundOutcome::Complete);
    };

    if let Err(error) = remove_files(engine, job, kept).await {
        let error = format!("{error:#}");
        let times = engine.cleanup_times(cluster);
        let has_timed_out = kept
            .removal_requested_at
            .is_some_and(|since| times.cleanup_has_timed_out(since, Timestamp::now()));
        if !has_timed_out {
            tracing::debug!(job = %job.key, error, "cannot remove a job's files");
            return Ok(RoundOutcome::Incomplete);
        }
        tracing::warn!(job = %job.key, error, "giving up on removing a job's files");
    }

    let removed = Change::Files(FilesChange::Removed(cluster.clone()));
    engine.store.apply(&job.key, &job.progress, &removed).await?;
    Ok(RoundOutcome::Complete)
}

async fn remove_files(engine: &Engine, job: &ActiveJob, kept: &KeptFiles) -> Result<(), AnyError> {
    let mut attempts = attempts_that_reached(engine, &kept.cluster, &job.key, &job.progress).await?;

    if kept.total.location == FileLocation::Gateway {
        for (task, attempt) in &attempts {
            let archive = ArchiveId {
                job: job.key.clone(),
                task: *task,
                attempt: attempt.number,
                kind: ArchiveKind::Outputs,
            };
            engine.files.remove_archives(&archive).await?;
        }
        engine.store.invalidate_storage_count(&job.key.project).await?;
        // A pod still has its files only if they are on a claim, or if the gateway could not store them all.
        attempts.retain(|(_, attempt)| {
            attempt.assignment.has_lasting_disk()
                || attempt.outputs.as_ref().is_some_and(|outputs| outputs.not_stored.is_some())
        });
    }
    if attempts.is_empty() {
        return Ok(());
    }

    let Some(cluster) = engine.clusters.get(&kept.cluster) else {
        return Err(ClusterError::new(ClusterErrorKind::Configuration, CLUSTER_NOT_CONFIGURED).into());
    };
    let attempts: Vec<&Attempt> = attempts.iter().map(|(_, attempt)| attempt).collect();
    for result in cluster.backend.files().remove(&attempts).await {
        result?;
    }
    Ok(())
}

/// Returns the job's ended attempts that `cluster` has accepted, each with the index of its task. Only these can have
/// left files there.
pub(crate) async fn attempts_that_reached(
    engine: &Engine,
    cluster: &ClusterName,
    job: &JobKey,
    progress: &Progress,
) -> Result<Vec<(u32, Attempt)>, Error> {
    let mut attempts = engine.store.ended_attempts(job, progress).await?;
    attempts.retain(|(_, attempt)| attempt.assignment.cluster == *cluster && attempt.native_id.is_some());
    Ok(attempts)
}
