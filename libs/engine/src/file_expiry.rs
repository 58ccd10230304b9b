//! Expires uploads and stored outputs, and periodically reviews the files that jobs have left in clusters.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::sleep;
use tolvo_files::{Retention, StoredArchive};
use tolvo_model::{
    FileLocation, ProjectName, Timestamp,
    kept_files::{FilesChange, KeptFiles},
    names::JobKey,
    record::{Job, Progress},
    transition::Change,
};
use tolvo_storage_quota::ProjectStorage;
use tolvo_store::{Detail, JobFilter, NeededFiles, READ_AT_ONCE};

use crate::{
    Cluster, Engine,
    clock::has_elapsed,
    file_removal::{AnyError, attempts_that_reached},
    ok_or_log,
};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_hours(1);
/// How often to look for files that a lending gateway should have removed by now.
const LENDER_RECHECK_INTERVAL: Duration = Duration::from_hours(24);

pub(crate) async fn run(engine: &Engine) {
    let interval = shortest_retention(engine).clamp(MIN_INTERVAL, MAX_INTERVAL);
    loop {
        for project in &engine.projects {
            if let Some(needed) =
                ok_or_log("find the files that jobs need", engine.store.needed_files(project).await)
            {
                ok_or_log("remove expired uploads", expire_bundles(engine, project, &needed).await);
                ok_or_log("remove expired outputs", expire_archives(engine, project, &needed).await);
            }
            ok_or_log("review the files in clusters", review_kept_files(engine, project).await);
        }
        sleep(interval).await;
    }
}

fn shortest_retention(engine: &Engine) -> Duration {
    let in_gateway = engine.files.retention_period().duration().min(engine.store.records_kept_for());
    let in_clusters = engine
        .clusters
        .values()
        .flat_map(|cluster| [cluster.times.keep_files, Some(cluster.times.keep_peer_files)]);
    in_clusters.flatten().fold(in_gateway, Duration::min)
}

/// Removes the expired uploads that no unfinished job needs.
async fn expire_bundles(
    engine: &Engine,
    project: &ProjectName,
    needed: &NeededFiles,
) -> Result<(), AnyError> {
    let needed = needed.uploads.keys().cloned().collect();
    let removed = engine.files.expire_bundles(project, &needed, Timestamp::now()).await?;
    engine.store.forget_uploads(project, &removed).await?;
    Ok(ProjectStorage::new(&engine.store, &engine.files, &engine.policy, project)
        .remove_unused_blobs()
        .await?)
}

/// Removes the expired archives that no unfinished job needs. When a job's last archive goes, its record stops counting
/// those files.
async fn expire_archives(
    engine: &Engine,
    project: &ProjectName,
    needed: &NeededFiles,
) -> Result<(), AnyError> {
    for (id, archives) in engine.files.archives_by_job(project, Timestamp::now()).await? {
        // This is the shortest retention, so checking it first avoids reading most records.
        if needed.jobs.contains_key(&id)
            || !archives.iter().any(|archive| archive.has_expired(Retention::SinceStored))
        {
            continue;
        }
        let key = JobKey { project: project.clone(), id };
        let progress = engine.store.progress(&key).await?;
        let mut retention = Retention::SinceStored;
        let mut checkpoint_retention = Some(Retention::SinceStored);
        if let Some(progress) = &progress {
            retention = Retention::of(&progress.kept_files);
            if archives.iter().any(StoredArchive::is_checkpoint) {
                checkpoint_retention = retention_of_checkpoints(engine, &key, progress).await?;
            }
        }

        let has_expired = |archive: &&StoredArchive| {
            let retention = if archive.is_checkpoint() { checkpoint_retention } else { Some(retention) };
            retention.is_some_and(|retention| archive.has_expired(retention))
        };
        let expired: Vec<&StoredArchive> = archives.iter().filter(has_expired).collect();
        for archive in &expired {
            engine.files.remove_expired(archive).await?;
        }
        if !expired.is_empty() {
            engine.store.invalidate_storage_count(project).await?;
        }

        let Some(progress) = progress.filter(|_| expired.len() == archives.len()) else { continue };
        for kept in progress.kept_files.iter().filter(|kept| kept.total.location == FileLocation::Gateway) {
            let removed = Change::Files(FilesChange::Removed(kept.cluster.clone()));
            engine.store.apply(&key, &progress, &removed).await?;
        }
    }
    Ok(())
}

/// Returns `None` while the job may still need its checkpoints. After that, they mostly repeat files that are elsewhere too.
async fn retention_of_checkpoints(
    engine: &Engine,
    key: &JobKey,
    progress: &Progress,
) -> Result<Option<Retention>, AnyError> {
    if !progress.state().is_final() {
        return Ok(None);
    }
    let mut attempts = engine.store.ended_attempts(key, progress).await?;
    attempts.retain(|(_, attempt)| attempt.checkpoint.is_some());
    let last_of_each_task: BTreeMap<_, _> = attempts.into_iter().collect();
    let is_only_copy = last_of_each_task
        .values()
        .filter_map(|attempt| attempt.outputs.as_ref())
        .any(|collected| collected.checkpoint_is_separate);
    Ok(Some(if is_only_copy { Retention::UntilDownloaded } else { Retention::SinceStored }))
}

async fn review_kept_files(engine: &Engine, project: &ProjectName) -> Result<(), AnyError> {
    let filter = JobFilter { with_files: true, ..JobFilter::default() };
    let mut cursor = None;
    loop {
        let page =
            engine.store.list(project, &filter, cursor.as_ref(), READ_AT_ONCE, Detail::Summary).await?;
        for job in page.jobs.iter().filter(|job| job.progress.state().is_final()) {
            for kept in &job.progress.kept_files {
                if kept.total.location == FileLocation::Cluster
                    && let Some(cluster) = engine.clusters.get(&kept.cluster)
                {
                    ok_or_log("review a job's files", review(engine, cluster, job, kept).await);
                }
            }
        }
        cursor = page.next;
        if cursor.is_none() {
            return Ok(());
        }
    }
}

/// Requests the removal of a job's files on one cluster if they have expired, or measures them again if that is due.
async fn review(engine: &Engine, cluster: &Cluster, job: &Job, kept: &KeptFiles) -> Result<(), AnyError> {
    let now = Timestamp::now();
    let passed_expiry = kept.total.expires_at.filter(|expiry| *expiry <= now);

    // Files expire only if both the date that their owner was shown and the cluster's current setting say so.
    let retention = cluster.times.file_retention(&job.submission.user);
    let has_expired = passed_expiry.is_some()
        && retention.is_some_and(|retention| has_elapsed(retention, kept.added_at, now));
    // The expiry may be that of a lending gateway, which removes the files itself.
    let may_have_been_removed = passed_expiry.is_some_and(|expiry| {
        kept.measured_at < expiry || has_elapsed(LENDER_RECHECK_INTERVAL, kept.measured_at, now)
    });
    // The files keep the record from expiring, although their owner may have removed them by hand.
    let is_measurement_old = has_elapsed(engine.store.records_kept_for(), kept.measured_at, now);

    let change = if has_expired {
        FilesChange::RequestRemoval(Some(kept.cluster.clone()))
    } else if may_have_been_removed || is_measurement_old {
        measure_again(engine, cluster, job, kept).await?
    } else {
        return Ok(());
    };
    engine.store.apply(&job.submission.key(), &job.progress, &Change::Files(change)).await?;
    Ok(())
}

async fn measure_again(
    engine: &Engine,
    cluster: &Cluster,
    job: &Job,
    kept: &KeptFiles,
) -> Result<FilesChange, AnyError> {
    let mut files = 0;
    let mut bytes = 0;
    for (_, attempt) in
        attempts_that_reached(engine, &kept.cluster, &job.submission.key(), &job.progress).await?
    {
        if let Some(found) = cluster.backend.files().measure(&attempt).await? {
            files = found.files.saturating_add(files);
            bytes = found.bytes.saturating_add(bytes);
        }
    }
    Ok(FilesChange::Measured { cluster: kept.cluster.clone(), files, bytes })
}
