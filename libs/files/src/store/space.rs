//! Measures what a project has stored, and decides how much more it may store.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use futures::TryStreamExt;
use object_store::path::Path as Key;
use tokio::sync::OwnedMutexGuard;
use tolvo_model::{ByteSize, ProjectName};

use super::{
    activity::{DiskClaim, space_for},
    archives::ARCHIVES,
    blobs::BLOBS,
    blocks::size_on_disk,
    bundles::BUNDLES,
    objects::FileStore,
};
use crate::{error::Error, temp_file::DiskSpace};

/// A bucket has no size from which a quota could follow.
const DEFAULT_S3_QUOTA: ByteSize = ByteSize::from_gib(1024);

/// The bytes that a project's archives count against its quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoredSize {
    pub uploads: u64,
    pub outputs: u64,
}

impl FileStore {
    /// Returns the quota of a project that sets none and has `stored` bytes.
    ///
    /// On a disk, a project may store as much as it leaves available to the others. That rule needs to know neither
    /// how many projects store files, nor what else is on the disk.
    pub fn default_quota(&self, project: &ProjectName, stored: u64) -> Result<ByteSize, Error> {
        if let Some(quota) = self.settings.quota {
            return Ok(quota);
        }
        if self.settings.s3.is_some() {
            return Ok(DEFAULT_S3_QUOTA);
        }
        let available = self.disk_space()?.available;
        let space = space_for(project, available, &self.activity.uploads.lock());
        Ok(ByteSize::from_mib((stored.saturating_add(space) / 2) >> 20))
    }

    /// Returns how much may be stored beyond a quota, of files that would otherwise be lost. On a disk, those files
    /// leave the size of the reserve available to other projects.
    pub(crate) fn room_beyond_quota(&self) -> u64 {
        match self.disk_space() {
            Ok(disk) if self.settings.s3.is_none() => disk.available.saturating_sub(disk.reserve),
            _ => u64::MAX,
        }
    }

    /// Adds up a project's uploads and outputs, by listing all of them.
    pub async fn measure(&self, project: &ProjectName) -> Result<StoredSize, Error> {
        Ok(StoredSize {
            uploads: self.total_size(project, BUNDLES).await? + self.total_size(project, BLOBS).await?,
            outputs: self.total_size(project, ARCHIVES).await?,
        })
    }

    /// Waits for the turn to measure a project, so that many requests at once do not each list its files.
    pub async fn lock_measurement(&self, project: &ProjectName) -> OwnedMutexGuard<()> {
        let lock = self.activity.measurements.lock().entry(project.clone()).or_default().clone();
        lock.lock_owned().await
    }

    /// Starts an empty claim for an upload.
    pub(super) fn new_disk_claim(&self, project: &ProjectName) -> Arc<DiskClaim> {
        let claim = Arc::new(DiskClaim {
            project: project.clone(),
            claimed: AtomicU64::new(0),
            written: AtomicU64::new(0),
        });
        let mut uploads = self.activity.uploads.lock();
        uploads.retain(|upload| upload.strong_count() > 0);
        uploads.push(Arc::downgrade(&claim));
        claim
    }

    /// Raises a claim to `bytes`. Several uploads of one project get at most half of the space together, because a
    /// quota can be far larger than the disk that holds the temporary files.
    pub(super) fn grow_disk_claim(&self, claim: &DiskClaim, bytes: u64) -> Result<(), Error> {
        let available = self.disk_space()?.available;
        let uploads = self.activity.uploads.lock();
        let space = space_for(&claim.project, available, &uploads);

        let of_project =
            uploads.iter().filter_map(Weak::upgrade).filter(|other| other.project == claim.project);
        let claimed_by_project: u64 = of_project.map(|other| other.claimed.load(Relaxed)).sum();
        let claimed_by_other_uploads = claimed_by_project - claim.claimed.load(Relaxed);

        if bytes > space {
            return Err(Error::DiskFull);
        }
        if claimed_by_other_uploads > 0 && claimed_by_other_uploads + bytes > space / 2 {
            return Err(Error::TooManyUploads(claim.project.clone()));
        }
        claim.claimed.store(bytes, Relaxed);
        Ok(())
    }

    fn disk_space(&self) -> Result<DiskSpace, Error> {
        Ok(DiskSpace::of(&self.incoming_dir, self.settings.reserve)?)
    }

    async fn total_size(&self, project: &ProjectName, directory: &str) -> Result<u64, Error> {
        let mut objects = self.objects.list(Some(&Key::from_iter([project.as_str(), directory])));
        let mut total = 0_u64;
        while let Some(object) = objects.try_next().await? {
            total = total.saturating_add(size_on_disk(object.size));
        }
        Ok(total)
    }
}
