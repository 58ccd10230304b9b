//! What the downloads of a job's outputs and of its working directory have in common.

use futures::{StreamExt, stream};
use tolvo_files::{ArchiveId, ByteStream, ResumeAt};
use tolvo_model::record::Job;

use crate::{Error, Scope};

/// A `.tar.gz` archive on its way to a user.
pub struct ArchiveDownload {
    pub file_name: String,
    /// This is `None` for an archive that is built while it is sent.
    pub stored: Option<StoredPart>,
    pub bytes: ByteStream,
}

/// The part of a stored archive that is sent, which is all from `offset` on.
pub struct StoredPart {
    pub offset: u64,
    /// The size of the whole archive.
    pub size: u64,
    /// This differs for any other archive of the same job and task.
    pub version: String,
}

impl Scope {
    /// Returns `None` if the archive was never stored, or is gone.
    pub(crate) async fn download_stored(
        &self,
        job: &Job,
        id: ArchiveId,
        file_name: String,
        resume: Option<ResumeAt>,
    ) -> Result<Option<ArchiveDownload>, Error> {
        let files = &self.operations.files;
        let Some(size) = files.archive_size(&id).await? else { return Ok(None) };
        let version = format!("{}-{size}", id.attempt);
        let can_resume = |resume: &ResumeAt| {
            resume.offset < size && resume.version.as_ref().is_none_or(|known| *known == version)
        };
        let offset = resume.filter(can_resume).map_or(0, |resume| resume.offset);

        let Some(archive) = files.archive_from(&id, offset).await? else { return Ok(None) };
        let bytes = self.track_download(job, archive.bytes, vec![id]);
        Ok(Some(ArchiveDownload {
            file_name,
            stored: Some(StoredPart { offset, size: archive.size, version }),
            bytes,
        }))
    }

    /// Marks `archives` as downloaded once the job's owner has been sent all of `bytes`. They are then
    /// no longer the only copy, and may expire. A download by anybody else marks nothing.
    pub(crate) fn track_download(
        &self,
        job: &Job,
        bytes: ByteStream,
        archives: Vec<ArchiveId>,
    ) -> ByteStream {
        if job.submission.user != *self.user() {
            return bytes;
        }

        let files = self.operations.files.clone();
        let mark_downloaded = async move {
            for id in &archives {
                if let Err(error) = files.record_download(id).await {
                    tracing::warn!(%error, "cannot record a download");
                }
            }
        };
        // The marking starts with the last chunk, and has a task of its own. A client may hang up as soon as it has the
        // last byte, and the stream is then dropped without being read to its end.
        let start = (Box::pin(bytes.peekable()), Some(mark_downloaded));
        let chunks = stream::unfold(start, |(mut chunks, mut mark_downloaded)| async move {
            let chunk = chunks.next().await?;
            if chunk.is_err() {
                mark_downloaded = None;
            } else if chunks.as_mut().peek().await.is_none()
                && let Some(marking) = mark_downloaded.take()
            {
                tokio::spawn(marking);
            }
            Some((chunk, (chunks, mark_downloaded)))
        });
        chunks.boxed()
    }
}
