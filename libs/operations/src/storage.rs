//! Reports a project's storage, and lists and removes the uploads and outputs that count against its quota.

use std::time::Duration;

use tokio::time::timeout;
use tolvo_api::{
    PageQuery, Removed, Storage, StoredBundle, StoredBundlePage, StoredOutputs, StoredOutputsPage,
    UnusedBundlesQuery,
};
use tolvo_files::{HOW_TO_FREE_STORAGE, Retention, StoredArchive};
use tolvo_model::{
    BundleId, ByteSize, FileLocation, JobId, Role, Timestamp, kept_files::FilesChange, names::JobKey,
    record::Job, transition::Change,
};
use tolvo_storage_quota::ProjectStorage;

use crate::{Error, Scope, paging::page_size};

/// A request that can do without the size of the storage waits no longer than this for it.
const MEASUREMENT_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds the memory for job records that are read only for their owners.
const JOBS_PER_READ: usize = 200;

impl Scope {
    /// Returns the project's storage quota and its use. Returns `None` for a peer, and if the file store cannot be
    /// measured at present.
    pub async fn storage_usage(&self) -> Option<Storage> {
        if self.peer_user().is_some() {
            return None;
        }
        let usage = measured_in_time(self.storage().usage()).await?;
        Some(Storage {
            quota: usage.quota,
            used: usage.used(),
            uploads: usage.uploads,
            outputs: usage.outputs,
        })
    }

    /// Lists the project's uploads by id. A peer sees only its own.
    pub async fn stored_bundles(&self, query: PageQuery) -> Result<StoredBundlePage, Error> {
        self.require_role(Role::Member, "list uploads")?;
        let limit = page_size(query.limit)?;
        let cursor = query.cursor.as_deref().map(str::parse::<BundleId>).transpose();
        let cursor = cursor.map_err(|_| Error::invalid_cursor())?;

        let mut items = self.bundles_with_owners().await?;
        items.retain(|bundle| Some(&bundle.id) > cursor.as_ref());
        items.retain(|bundle| self.peer_user().is_none_or(|peer| bundle.user.as_ref() == Some(peer)));

        let next_cursor = (items.len() > limit).then(|| items[limit - 1].id.to_string());
        items.truncate(limit);
        Ok(StoredBundlePage { items, next_cursor })
    }

    /// Removes an upload that no unfinished job needs. A member may remove their own, and an admin anybody's.
    pub async fn remove_bundle(&self, id: &str) -> Result<Removed, Error> {
        self.require_role(Role::Member, "remove an upload")?;
        let id: BundleId = id.parse().map_err(|_| self.bundle_not_found())?;
        let size = self.operations.files.bundle(&self.project_name, &id).size().await?;
        let size = size.ok_or_else(|| self.bundle_not_found())?;

        let owner = self.store().upload_owners(&self.project_name, &[&id]).await?.pop().flatten();
        if owner.as_ref() != Some(self.user()) {
            self.require_role(Role::Admin, "remove an upload that is not known to be your own")?;
        }
        if let Some(job) = self.store().needed_files(&self.project_name).await?.uploads.remove(&id) {
            return Err(Error::InUse { job, what: "this upload" });
        }

        self.remove_bundles(std::slice::from_ref(&id)).await?;
        self.audit_removal("remove_bundle", id.as_str()).await;
        Ok(Removed { archives: 1, size: ByteSize::from_bytes(size) })
    }

    /// Removes all of the caller's uploads that no unfinished job needs, or those of every user.
    pub async fn remove_unused_bundles(&self, query: UnusedBundlesQuery) -> Result<Removed, Error> {
        self.require_role(Role::Member, "remove uploads")?;
        if query.all_users {
            self.require_role(Role::Admin, "remove the uploads of other users")?;
        }

        let mut bundles = self.bundles_with_owners().await?;
        let needed = self.store().needed_files(&self.project_name).await?.uploads;
        bundles.retain(|bundle| query.all_users || bundle.user.as_ref() == Some(self.user()));
        bundles.retain(|bundle| !needed.contains_key(&bundle.id));

        let ids: Vec<BundleId> = bundles.iter().map(|bundle| bundle.id.clone()).collect();
        // Drafts hold what interrupted transfers have sent.
        self.operations
            .files
            .remove_drafts(&self.project_name, Some(self.user()).filter(|_| !query.all_users))
            .await?;
        self.remove_bundles(&ids).await?;
        self.audit_removal("remove_unused_bundles", "").await;
        let size = bundles.iter().map(|bundle| bundle.size.bytes()).sum();
        Ok(Removed { archives: ids.len() as u64, size: ByteSize::from_bytes(size) })
    }

    /// Lists the jobs that have files in the file store, oldest first. A peer sees only its own.
    pub async fn stored_outputs(&self, query: PageQuery) -> Result<StoredOutputsPage, Error> {
        self.require_role(Role::Member, "list stored outputs")?;
        let limit = page_size(query.limit)?;
        let cursor = query.cursor.as_deref().map(str::parse::<JobId>).transpose();
        let cursor = cursor.map_err(|_| Error::invalid_cursor())?;

        let mut by_job = self.operations.files.archives_by_job(&self.project_name, Timestamp::now()).await?;
        by_job.retain(|id, _| Some(id) > cursor.as_ref());
        let visibility = self.visibility(by_job.keys().collect()).await?;
        let visible = by_job.into_iter().zip(visibility).filter(|(_, is_visible)| *is_visible);
        let mut jobs: Vec<_> = visible.map(|(job, _)| job).collect();

        let next_cursor = (jobs.len() > limit).then(|| jobs[limit - 1].0.to_string());
        jobs.truncate(limit);
        let mut items = Vec::new();
        for batch in jobs.chunks(JOBS_PER_READ) {
            items.extend(self.describe_stored_outputs(batch).await?);
        }
        Ok(StoredOutputsPage { items, next_cursor })
    }

    /// Removes all that the file store has of a job. Files that a cluster keeps stay there.
    pub async fn remove_outputs(&self, id: &str) -> Result<Removed, Error> {
        let job = self.load_own_job(id, "remove").await?;
        if !job.progress.state().is_final() {
            return Err(Error::NotReady(format!(
                "job {id} has not ended, so its outputs cannot be removed yet"
            )));
        }

        self.require_unneeded(&job).await?;

        let key = job.submission.key();
        let removal = self.operations.files.remove_job_archives(&key).await;
        // A removal that has failed may still have removed something.
        self.store().invalidate_storage_count(&self.project_name).await?;
        let sizes = removal?;

        // The record lists the files of a pod as kept at the gateway, and must stop doing so.
        for kept in job.progress.kept_files.iter().filter(|kept| kept.total.location == FileLocation::Gateway)
        {
            let change = Change::Files(FilesChange::RequestRemoval(Some(kept.cluster.clone())));
            self.store().apply(&key, &job.progress, &change).await?;
        }
        self.audit_removal("remove_outputs", id).await;
        Ok(Removed { archives: sizes.len() as u64, size: ByteSize::from_bytes(sizes.iter().sum()) })
    }

    /// Refuses if an unfinished job reads the stored outputs or the checkpoint of `job`.
    pub(crate) async fn require_unneeded(&self, job: &Job) -> Result<(), Error> {
        match self.store().needed_files(&self.project_name).await?.jobs.remove(&job.submission.id) {
            Some(reader) => Err(Error::InUse { job: reader, what: "these files" }),
            None => Ok(()),
        }
    }

    /// Refuses a job that may store files while the project is over its quota. The files of pods are stored even
    /// beyond the quota, so without this check nothing would stop them.
    pub(crate) async fn check_storage_quota(&self) -> Result<(), Error> {
        let Some(usage) = measured_in_time(self.storage().excess_usage()).await.flatten() else {
            return Ok(());
        };
        Err(Error::QuotaExceeded(format!(
            "project {} has used {}, which is more than its storage quota of {}, so it cannot submit a job with an \
             upload or outputs. {HOW_TO_FREE_STORAGE}",
            self.project_name,
            usage.used().roughly(),
            usage.quota.roughly()
        )))
    }

    pub(crate) fn storage(&self) -> ProjectStorage {
        ProjectStorage::new(self.store(), &self.operations.files, &self.operations.policy, &self.project_name)
    }

    async fn bundles_with_owners(&self) -> Result<Vec<StoredBundle>, Error> {
        let bundles = self.operations.files.bundles(&self.project_name).await?;
        let ids: Vec<&BundleId> = bundles.iter().map(|bundle| &bundle.id).collect();
        let owners = self.store().upload_owners(&self.project_name, &ids).await?;

        let items = bundles.into_iter().zip(owners).map(|(bundle, user)| StoredBundle {
            id: bundle.id,
            size: ByteSize::from_bytes(bundle.size),
            user,
            used_at: bundle.used_at,
        });
        Ok(items.collect())
    }

    /// Each removal is recorded at once, because the request may be dropped before the last.
    async fn remove_bundles(&self, ids: &[BundleId]) -> Result<(), Error> {
        for id in ids {
            self.operations.files.bundle(&self.project_name, id).remove().await?;
            self.store().forget_uploads(&self.project_name, std::slice::from_ref(id)).await?;
        }
        Ok(self.storage().remove_unused_blobs().await?)
    }

    async fn describe_stored_outputs(
        &self,
        jobs: &[(JobId, Vec<StoredArchive>)],
    ) -> Result<Vec<StoredOutputs>, Error> {
        let key_of = |id: &JobId| JobKey { project: self.project_name.clone(), id: id.clone() };
        let keys: Vec<JobKey> = jobs.iter().map(|(id, _)| key_of(id)).collect();
        let records = self.store().job_summaries(&keys).await?;

        let items = jobs.iter().map(|(id, archives)| {
            let record = records.iter().find(|record| record.submission.id == *id);
            let has_originals = record
                .is_some_and(|record| Retention::of(&record.progress.kept_files) == Retention::SinceStored);
            StoredOutputs {
                job_id: id.clone(),
                user: record.map(|record| record.submission.user.clone()),
                size: ByteSize::from_bytes(archives.iter().map(|archive| archive.size).sum()),
                stored_at: archives.iter().map(|archive| archive.stored_at).max().unwrap_or_default(),
                only_copy: !has_originals && !archives.iter().all(StoredArchive::was_downloaded),
            }
        });
        Ok(items.collect())
    }

    pub(crate) async fn audit_removal(&self, action: &str, target: &str) {
        self.operations.write_audit(Some(&self.project_name), self.caller.audit_entry(action, target)).await;
    }
}

/// Returns the result of `measurement`, unless it fails or takes too long.
async fn measured_in_time<T>(
    measurement: impl Future<Output = Result<T, tolvo_storage_quota::Error>>,
) -> Option<T> {
    let result = timeout(MEASUREMENT_TIMEOUT, measurement).await.ok()?;
    result.inspect_err(|error| tracing::warn!(%error, "cannot measure a project's storage")).ok()
}
