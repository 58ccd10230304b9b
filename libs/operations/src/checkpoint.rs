//! Downloads a job's checkpoint. Only the job's owner may do this.

use tolvo_api::CheckpointQuery;
use tolvo_store::CheckpointSource;

use crate::{ArchiveDownload, Error, ResumeAt, Scope};

impl Scope {
    /// Returns the archive of the last checkpoint that one task has saved.
    pub async fn download_checkpoint(
        &self,
        id: &str,
        query: &CheckpointQuery,
        resume: Option<ResumeAt>,
    ) -> Result<ArchiveDownload, Error> {
        let job = self.load_own_job(id, "read").await?;
        let task = self.load_task(&job, query.task).await?;
        let Some(CheckpointSource::Archive(archive, _)) =
            CheckpointSource::of_task(&job.submission.key(), &task)
        else {
            return Err(Error::NotFound(format!("the gateway has stored no checkpoint of job {id}")));
        };
        let download = self
            .download_stored(&job, archive, format!("{id}-{}-checkpoint.tar.gz", task.index), resume)
            .await?;
        download
            .ok_or_else(|| Error::NotFound(format!("the checkpoint of job {id} has expired, or was removed")))
    }
}
