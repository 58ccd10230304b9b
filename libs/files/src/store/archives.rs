//! The stored archives of attempts that have ended.
//!
//! `PROJECT/outputs/JOB/TASK-ATTEMPT` holds the named outputs, and `PROJECT/outputs/JOB/TASK-ATTEMPT.others`
//! holds a pod's other files. `TASK-ATTEMPT.checkpoint` holds a task's last checkpoint.
//! Until a pod's files are stored, `TASK-ATTEMPT.evicted-NODE` may hold the files of an evicted pod.
//! An empty object of the same name under `PROJECT/downloaded` records when the
//! job's owner last downloaded the archive.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt, path::Path as Key};
use tolvo_model::{FileLocation, JobId, ProjectName, Timestamp, kept_files::KeptFiles, names::JobKey};

use super::{
    blocks::size_on_disk,
    objects::{
        Download, FileStore, INCOMING_DIRECTORY, create_private_directory, modified_at, none_if_missing,
    },
};
use crate::{error::Error, stream::run_blocking, temp_file::TempArchiveFile};

pub(super) const ARCHIVES: &str = "outputs";
pub(super) const INDEXES: &str = "indexes";
const DOWNLOAD_MARKERS: &str = "downloaded";
const OTHER_FILES_SUFFIX: &str = ".others";
const CHECKPOINT_SUFFIX: &str = ".checkpoint";

/// Which of an attempt's archives is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveKind {
    /// The files that the job's `outputs` name.
    Outputs,
    /// The other files that a pod created or changed.
    OtherFiles,
    /// The files that the job's `checkpoint` names.
    Checkpoint,
    /// All that the pod of one node had created or changed when it was evicted. Users never get this archive, because
    /// its entries have not been checked.
    EvictedRun { node: u32 },
}

/// Identifies one stored archive of one attempt.
#[derive(Clone, Debug)]
pub struct ArchiveId {
    pub job: JobKey,
    pub task: u32,
    pub attempt: u32,
    pub kind: ArchiveKind,
}

impl ArchiveId {
    pub(crate) fn archive_key(&self) -> Key {
        self.key(ARCHIVES)
    }

    pub(super) fn key(&self, directory: &str) -> Key {
        let suffix = match self.kind {
            ArchiveKind::Outputs => String::new(),
            ArchiveKind::OtherFiles => OTHER_FILES_SUFFIX.to_owned(),
            ArchiveKind::Checkpoint => CHECKPOINT_SUFFIX.to_owned(),
            ArchiveKind::EvictedRun { node } => format!(".evicted-{node}"),
        };
        let name = format!("{}-{}{suffix}", self.task, self.attempt);
        Key::from_iter([self.job.project.as_str(), directory, self.job.id.as_str(), &name])
    }
}

/// How long a job's archives must be kept. The caller decides this from the job's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// An archive may be the only copy. It is kept until its owner has downloaded it, and for `files.keep` after.
    UntilDownloaded,
    /// The cluster still has the files, or the record has expired. An archive is kept for `files.keep` after it
    /// was stored.
    SinceStored,
}

impl Retention {
    /// Returns the retention for a job that has left `kept_files`. An archive is treated as the only copy, unless Tolvo
    /// keeps the originals in a cluster with no expiry. Files in a user's own `workdir` do not count, because the next
    /// job may overwrite them.
    pub fn of(kept_files: &[KeptFiles]) -> Self {
        let is_permanent = |kept: &KeptFiles| {
            kept.total.location == FileLocation::Cluster
                && kept.total.expires_at.is_none()
                && kept.removal_requested_at.is_none()
        };
        if !kept_files.is_empty() && kept_files.iter().all(is_permanent) {
            Self::SinceStored
        } else {
            Self::UntilDownloaded
        }
    }
}

/// A stored archive, with the facts that its expiry depends on.
pub struct StoredArchive {
    /// The packed size.
    pub size: u64,
    pub stored_at: Timestamp,
    key: Key,
    download_marker: Option<Key>,
    was_stored_long_ago: bool,
    was_downloaded_long_ago: bool,
}

impl StoredArchive {
    /// Whether the job's owner has downloaded all of it.
    pub const fn was_downloaded(&self) -> bool {
        self.download_marker.is_some()
    }

    pub fn is_checkpoint(&self) -> bool {
        self.key.as_ref().ends_with(CHECKPOINT_SUFFIX)
    }

    pub fn has_expired(&self, retention: Retention) -> bool {
        match retention {
            Retention::UntilDownloaded => self.was_downloaded_long_ago,
            Retention::SinceStored => self.was_stored_long_ago,
        }
    }
}

/// Returns the job and the archive's name, which are the last two parts of a key.
fn parse_key(key: &Key) -> Option<(JobId, String)> {
    let mut parts = key.as_ref().rsplit('/');
    let name = parts.next()?.to_owned();
    let job = parts.next()?.parse().ok()?;
    Some((job, name))
}

impl FileStore {
    /// Creates the file that an archive is written to before [`Self::put_archive`].
    pub(crate) fn create_temp_file(&self) -> Result<TempArchiveFile, Error> {
        // The object store removes directories that become empty, including this one.
        create_private_directory(&self.incoming_dir)?;
        Ok(TempArchiveFile::new(&self.incoming_dir, self.settings.reserve)?)
    }

    /// Stores an archive, and returns the bytes that it counts against its project's quota.
    pub(crate) async fn put_archive(&self, id: &ArchiveId, archive: TempArchiveFile) -> Result<u64, Error> {
        let size = archive.file.as_file().metadata()?.len();
        self.put_temp_file(&id.key(ARCHIVES), archive).await?;
        Ok(size_on_disk(size))
    }

    pub(super) async fn put_temp_file(&self, key: &Key, archive: TempArchiveFile) -> Result<(), Error> {
        let file = archive.file;
        if self.settings.s3.is_some() {
            return self.put(key, file.reopen()?).await;
        }

        // The file is already on the store's disk, so it is renamed instead of copied.
        let file = run_blocking(move || {
            file.as_file().sync_all()?;
            Ok(file)
        })
        .await?;
        let name = file.path().file_name().unwrap_or_default().to_string_lossy();
        Ok(self.objects.rename(&Key::from_iter([INCOMING_DIRECTORY, &name]), key).await?)
    }

    /// Returns an archive's content, or `None` if it was never stored or has expired.
    pub async fn archive(&self, id: &ArchiveId) -> Result<Option<Download>, Error> {
        self.get(&id.key(ARCHIVES)).await
    }

    /// Opens an archive at `offset`. The size of the download is that of the whole archive.
    pub async fn archive_from(&self, id: &ArchiveId, offset: u64) -> Result<Option<Download>, Error> {
        self.get_from(&id.key(ARCHIVES), offset).await
    }

    /// Returns an archive's size, or `None` if it was never stored or has expired.
    pub async fn archive_size(&self, id: &ArchiveId) -> Result<Option<u64>, Error> {
        Ok(self.head(&id.key(ARCHIVES)).await?.map(|object| object.size))
    }

    /// Records that the job's owner has downloaded the whole archive.
    pub async fn record_download(&self, id: &ArchiveId) -> Result<(), Error> {
        self.touch(&id.key(DOWNLOAD_MARKERS)).await
    }

    /// Lists a project's archives, with their ages as of `now`.
    pub async fn archives_by_job(
        &self,
        project: &ProjectName,
        now: Timestamp,
    ) -> Result<BTreeMap<JobId, Vec<StoredArchive>>, Error> {
        let mut markers = self.list_by_job(project, DOWNLOAD_MARKERS).await?;
        let mut by_job = BTreeMap::<JobId, Vec<StoredArchive>>::new();

        for ((job, name), archive) in self.list_by_job(project, ARCHIVES).await? {
            let marker = markers.remove(&(job.clone(), name));
            by_job.entry(job).or_default().push(StoredArchive {
                size: archive.size,
                stored_at: modified_at(&archive),
                was_stored_long_ago: self.is_past_retention(&archive, now),
                was_downloaded_long_ago: marker
                    .as_ref()
                    .is_some_and(|marker| self.is_past_retention(marker, now)),
                key: archive.location,
                download_marker: marker.map(|marker| marker.location),
            });
        }
        Ok(by_job)
    }

    /// Removes an archive that [`Self::archives_by_job`] has listed, and the record of its download.
    pub async fn remove_expired(&self, archive: &StoredArchive) -> Result<(), Error> {
        if let Some(marker) = &archive.download_marker {
            self.remove(marker).await?;
        }
        let index = archive
            .key
            .parts()
            .enumerate()
            .map(|(position, part)| if position == 1 { INDEXES.into() } else { part });
        self.remove(&index.collect()).await?;
        self.remove(&archive.key).await
    }

    /// Removes one archive that no user has downloaded.
    pub async fn remove_archive(&self, id: &ArchiveId) -> Result<(), Error> {
        self.remove(&id.key(ARCHIVES)).await
    }

    /// Removes the outputs, the other files and the checkpoint of the attempt that `id` belongs to.
    pub async fn remove_archives(&self, id: &ArchiveId) -> Result<(), Error> {
        for kind in [ArchiveKind::Outputs, ArchiveKind::OtherFiles, ArchiveKind::Checkpoint] {
            let id = ArchiveId { kind, ..id.clone() };
            for directory in [DOWNLOAD_MARKERS, INDEXES, ARCHIVES] {
                self.remove(&id.key(directory)).await?;
            }
        }
        Ok(())
    }

    /// Removes every archive of a job, and returns the packed size of each.
    pub async fn remove_job_archives(&self, job: &JobKey) -> Result<Vec<u64>, Error> {
        self.remove_job_objects(job, DOWNLOAD_MARKERS).await?;
        self.remove_job_objects(job, INDEXES).await?;
        self.remove_job_objects(job, ARCHIVES).await
    }

    async fn remove_job_objects(&self, job: &JobKey, directory: &str) -> Result<Vec<u64>, Error> {
        let prefix = Key::from_iter([job.project.as_str(), directory, job.id.as_str()]);
        let objects: Vec<ObjectMeta> = self.objects.list(Some(&prefix)).try_collect().await?;
        let sizes = objects.iter().map(|object| object.size).collect();

        let keys = stream::iter(objects).map(|object| Ok(object.location)).boxed();
        let mut removals = self.objects.delete_stream(keys);
        while let Some(result) = removals.next().await {
            none_if_missing(result)?;
        }
        Ok(sizes)
    }

    async fn list_by_job(
        &self,
        project: &ProjectName,
        directory: &str,
    ) -> Result<BTreeMap<(JobId, String), ObjectMeta>, Error> {
        let objects = self.objects.list(Some(&Key::from_iter([project.as_str(), directory])));
        let named =
            objects.try_filter_map(async |object| Ok(parse_key(&object.location).map(|id| (id, object))));
        Ok(named.try_collect().await?)
    }
}
