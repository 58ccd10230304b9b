//! The parts of jobs' logs that do not fit in Redis.
//!
//! They are stored as `.logs/PROJECT/JOB/NAME`, apart from the project's uploads and outputs. The caller chooses the
//! names, and keeps the list of the files that make up each log.

use std::io::ErrorKind;

use futures::{StreamExt, TryStreamExt, future};
use object_store::{ObjectStoreExt, path::Path as Key};
use tolvo_model::{JobId, ProjectName, Timestamp, names::JobKey};

use super::objects::FileStore;
use crate::{error::Error, temp_file::available_space};

/// No project can have this name.
const LOGS: &str = ".logs";

fn job_prefix(job: &JobKey) -> Key {
    Key::from_iter([LOGS, job.project.as_str(), job.id.as_str()])
}

fn file_key(job: &JobKey, name: &str) -> Key {
    Key::from_iter([LOGS, job.project.as_str(), job.id.as_str(), name])
}

impl FileStore {
    /// Returns the free bytes of the store's disk, less `files.reserve`. A bucket has no such limit.
    pub fn space_for_logs(&self) -> Result<Option<u64>, Error> {
        let Some(directory) = self.settings.directory(&self.data_dir) else { return Ok(None) };
        Ok(Some(available_space(&directory, self.settings.reserve)?))
    }

    /// Stores a file durably. A reader never sees a part of it.
    pub async fn put_log_file(&self, job: &JobKey, name: &str, content: Vec<u8>) -> Result<(), Error> {
        self.objects.put(&file_key(job, name), content.into()).await?;
        Ok(())
    }

    /// Returns a file's content, or `None` if there is no such file.
    pub async fn log_file(&self, job: &JobKey, name: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.get_small(&file_key(job, name)).await?.map(Vec::from))
    }

    /// Removes a file if it exists.
    pub async fn remove_log_file(&self, job: &JobKey, name: &str) -> Result<(), Error> {
        self.remove(&file_key(job, name)).await
    }

    /// Removes all of a job's log files, including any that a crash has left behind.
    pub async fn remove_log_files(&self, job: &JobKey) -> Result<(), Error> {
        let prefix = job_prefix(job);
        let Some(directory) = self.settings.directory(&self.data_dir) else {
            let keys = self.objects.list(Some(&prefix)).map_ok(|object| object.location).boxed();
            return Ok(self.objects.delete_stream(keys).try_for_each(|_| future::ok(())).await?);
        };

        // The whole directory is removed, because a listing hides the files whose writing was interrupted.
        match tokio::fs::remove_dir_all(directory.join(prefix.as_ref())).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Lists the project's jobs that have log files.
    pub async fn jobs_with_log_files(&self, project: &ProjectName) -> Result<Vec<JobId>, Error> {
        let prefix = Key::from_iter([LOGS, project.as_str()]);
        let directories = self.objects.list_with_delimiter(Some(&prefix)).await?.common_prefixes;
        Ok(directories.iter().filter_map(|directory| directory.filename()?.parse().ok()).collect())
    }

    /// Returns whether any of the job's log files was written at `time` or later.
    pub async fn has_log_files_since(&self, job: &JobKey, time: Timestamp) -> Result<bool, Error> {
        let objects = self.objects.list(Some(&job_prefix(job)));
        let is_recent =
            objects.try_any(|object| future::ready(object.last_modified.timestamp() >= time.as_second()));
        Ok(is_recent.await?)
    }
}
