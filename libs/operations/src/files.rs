//! Lists, downloads and removes the files in a job's working directories. Only the job's owner may do this.
//!
//! The files are read from the cluster while it has them, and otherwise from the gateway's file store.

use std::path::{Component, Path, PathBuf};

use futures::{StreamExt, stream};
use tolvo_api::{FileEntry, FileList, FilesQuery};
use tolvo_backend::{ClusterError, JobFiles};
use tolvo_files::{
    ArchiveId, ArchiveKind, Listing,
    download::{self, Content, Source},
};
use tolvo_model::{
    ByteSize, FileLocation, Role, State,
    kept_files::FilesChange,
    record::{Attempt, Job},
    spec::path_parts,
    transition::Change,
};

use crate::{ArchiveDownload, Error, Scope, tasks::select_attempt};

const MAX_PATHS: usize = 100;
const MAX_PATH_BYTES: usize = 1024;

/// The attempt whose files a request is about.
struct Target {
    job: Job,
    task: u32,
    /// `None` if the task ended without an attempt that a cluster accepted.
    attempt: Option<Attempt>,
}

/// Where to read an attempt's files from.
#[derive(Default)]
struct FileSources {
    sources: Vec<Source>,
    /// The archives in the file store that are among the sources.
    archives: Vec<ArchiveId>,
}

impl Scope {
    /// Lists the files of an attempt that runs or has ended.
    pub async fn files(&self, id: &str, query: &FilesQuery) -> Result<FileList, Error> {
        let target = self.load_target(id, query).await?;
        let cluster_listing = match self.cluster_files(&target) {
            Some((cluster, attempt)) => {
                cluster.list(attempt, &query.path).await.map_err(unreachable(attempt))?
            }
            None => None,
        };
        let listing = match cluster_listing {
            Some(listing) => listing,
            None => download::list(self.stored_files(&target, query).await?.sources, &query.path).await?,
        };
        Ok(file_list(target.task, target.attempt.map(|attempt| attempt.number), listing))
    }

    /// Returns an archive of the paths that the query names, or of the whole working directory.
    pub async fn download_files(&self, id: &str, query: &FilesQuery) -> Result<ArchiveDownload, Error> {
        let target = self.load_target(id, query).await?;
        let cluster_sources = match self.cluster_files(&target) {
            Some((cluster, attempt)) => {
                cluster.read(attempt, &query.path).await.map_err(unreachable(attempt))?
            }
            None => None,
        };
        let FileSources { sources, archives } = match cluster_sources {
            Some(sources) => FileSources { sources, archives: Vec::new() },
            None => self.stored_files(&target, query).await?,
        };

        // A download of some paths is not a copy of an archive, so it does not let the archive expire.
        let copied_archives = if download::selects_everything(&query.path) { archives } else { Vec::new() };
        let bytes = download::archive(stream::iter(sources).map(Ok), &query.path);
        Ok(ArchiveDownload {
            file_name: format!("{id}-{}-files.tar.gz", target.task),
            stored: None,
            bytes: self.track_download(&target.job, bytes, copied_archives),
        })
    }

    /// Stores a request to remove the job's files. The job's `files` is empty once they have been removed.
    pub async fn remove_files(&self, id: &str) -> Result<tolvo_api::Job, Error> {
        let job = self.load_own_job(id, "remove").await?;
        if !job.progress.state().is_final() {
            return Err(Error::NotReady(format!(
                "job {id} has not ended, so its files cannot be removed yet"
            )));
        }
        // The files of a pod are in the file store, together with its outputs.
        if job.progress.kept_files.iter().any(|kept| kept.total.location == FileLocation::Gateway) {
            self.require_unneeded(&job).await?;
        }
        self.apply_change("remove_files", &job, &Change::Files(FilesChange::RequestRemoval(None))).await?;
        self.load_job_view(&job.submission.key()).await
    }

    /// Refuses everybody but the job's owner. `verb` says in a refusal what was to be done with the files.
    pub(crate) async fn load_own_job(&self, id: &str, verb: &str) -> Result<Job, Error> {
        self.require_role(Role::Member, &format!("{verb} a job's files"))?;
        let job = self.load_job(&self.job_key(id)?).await?;
        let owner = &job.submission.user;
        if owner != self.user() {
            return Err(Error::Forbidden(format!(
                "only {owner}, who owns job {id}, may {verb} its files; others can download the outputs that it names"
            )));
        }
        Ok(job)
    }

    async fn load_target(&self, id: &str, query: &FilesQuery) -> Result<Target, Error> {
        let job = self.load_own_job(id, "read").await?;
        let spec = &job.submission.spec;
        if !spec.has_files() {
            return Err(Error::NotFound(format!(
                "job {id} has neither an upload nor outputs, so Tolvo made no working directory for it; \
                 what it wrote is where it ran"
            )));
        }
        check_selection(&job, query)?;

        let task = self.load_task(&job, query.task).await?;
        let attempt = select_attempt(&job, &task, query.attempt)?;
        let is_running = attempt.is_some_and(|attempt| attempt.state() == State::Running);
        if !is_running && attempt.map_or(task.ending(), Attempt::ending).is_none() {
            return Err(Error::NotReady(format!("the files of job {id} can be read once it runs")));
        }
        let attempt = attempt.filter(|attempt| attempt.native_id.is_some()).cloned();
        Ok(Target { task: task.index, attempt, job })
    }

    /// Returns the means to read the files from the cluster. Returns `None` if the file store has all of
    /// them, as it does once a pod's files have been collected.
    fn cluster_files<'a>(&'a self, target: &'a Target) -> Option<(&'a dyn JobFiles, &'a Attempt)> {
        let attempt = target.attempt.as_ref()?;
        let is_all_stored = attempt.outputs.as_ref().is_some_and(|outputs| outputs.not_stored.is_none());
        if is_all_stored && !attempt.assignment.has_lasting_disk() {
            return None;
        }
        Some((self.operations.adapters.files(attempt)?, attempt))
    }

    /// Opens the attempt's archives in the file store.
    async fn stored_files(&self, target: &Target, query: &FilesQuery) -> Result<FileSources, Error> {
        let mut stored = FileSources::default();
        let Some(attempt) = &target.attempt else { return Ok(stored) };
        let key = target.job.submission.key();
        if attempt.ending().is_none() {
            return Err(Error::NotReady(format!("the files of job {} are not in place yet", key.id)));
        }
        if attempt.has_files_to_collect() {
            return Err(Error::NotReady(format!("the files of job {} are being collected", key.id)));
        }

        let collected = attempt.outputs.clone().unwrap_or_default();
        let had_outputs = collected.files > 0;
        let had_other_files =
            collected.working_files.as_ref().is_some_and(|working| match working.location {
                FileLocation::Gateway => working.files > collected.files,
                _ => working.files > 0,
            });
        let mut archives = vec![
            (ArchiveKind::Outputs, start_directory(&target.job), had_outputs),
            (ArchiveKind::OtherFiles, PathBuf::new(), had_other_files),
        ];
        // It is removed once a later attempt has saved a checkpoint.
        if collected.checkpoint_is_separate {
            archives.push((ArchiveKind::Checkpoint, start_directory(&target.job), false));
        }

        let mut is_archive_missing = false;
        for (kind, prefix, is_expected) in archives {
            let id = ArchiveId { job: key.clone(), task: target.task, attempt: attempt.number, kind };
            match self.operations.files.archive(&id).await? {
                Some(archive) => {
                    stored.sources.push(Source { prefix, content: Content::Stored(archive.bytes) });
                    stored.archives.push(id);
                }
                None => is_archive_missing |= is_expected,
            }
        }

        let mut gaps = Vec::new();
        if let Some(reason) = collected.not_stored {
            gaps.push(format!("some files were not stored: {reason}"));
        }
        if is_archive_missing {
            gaps.push("its files have been removed, or have expired".to_owned());
        }
        if stored.sources.is_empty() && !gaps.is_empty() {
            return Err(Error::NotFound(format!(
                "job {} has nothing to download: {}",
                key.id,
                gaps.join("; ")
            )));
        }

        // If the user has named paths, those that are missing are reported by their names instead.
        if download::selects_everything(&query.path) {
            let notes =
                gaps.into_iter().map(|gap| Source { prefix: PathBuf::new(), content: Content::Missing(gap) });
            stored.sources.extend(notes);
        }
        Ok(stored)
    }
}

/// Logs a cluster's error in full, and turns it into the error for the user.
fn unreachable(attempt: &Attempt) -> impl FnOnce(ClusterError) -> Error {
    let cluster = attempt.assignment.cluster.clone();
    move |error| {
        tracing::warn!(%cluster, error = error.detail(), "a job's files could not be read");
        Error::ClusterUnreachable(cluster, error)
    }
}

/// Named outputs are relative to where the job starts, which may be a directory inside its upload.
fn start_directory(job: &Job) -> PathBuf {
    path_parts(&job.submission.spec.path_from_top(".")).into_iter().collect()
}

pub(crate) fn file_list(task: u32, attempt: Option<u32>, listing: Listing) -> FileList {
    let Listing { directory, items, files, bytes, unmatched, errors, .. } = listing;
    let items = items.into_iter().map(|file| FileEntry { path: file.path, bytes: file.bytes }).collect();
    FileList { task, attempt, directory, files, size: ByteSize::from_bytes(bytes), items, unmatched, errors }
}

pub(crate) fn check_selection(job: &Job, query: &FilesQuery) -> Result<(), Error> {
    if job.submission.spec.is_array() && query.task.is_none() {
        return Err(Error::invalid("task", "is required, since each task of an array has its own files"));
    }
    let paths = &query.path;
    if paths.len() > MAX_PATHS {
        return Err(Error::invalid("path", format_args!("may be given at most {MAX_PATHS} times")));
    }
    for path in paths {
        let stays_inside =
            Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if path.is_empty() || path.len() > MAX_PATH_BYTES || path.contains(['\0', '\n']) || !stays_inside {
            let message =
                format!("`{}` names no path inside the job's working directory", path.escape_debug());
            return Err(Error::invalid("path", message));
        }
    }
    Ok(())
}
