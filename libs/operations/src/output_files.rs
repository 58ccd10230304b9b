//! Lists a task's outputs, and reads single files of them. Everybody in the project may do this.

use std::{ops::Range, path::PathBuf};

use futures::stream;
use tolvo_api::{FileList, FilesQuery, OutputFileQuery, OutputsQuery};
use tolvo_files::{
    ArchiveId, ArchiveIndex, ByteStream, FileStore, IndexedFile,
    download::{self, Content, Source},
};
use tolvo_model::record::Job;

use crate::{
    ArchiveDownload, Error, Scope,
    files::{check_selection, file_list},
    outputs::outputs_expired,
};

/// One stored output, which has not been read yet.
pub struct OutputFile {
    store: FileStore,
    archive: ArchiveId,
    index: ArchiveIndex,
    file: IndexedFile,
}

impl OutputFile {
    pub fn size(&self) -> u64 {
        self.file.size
    }

    /// This differs for any other file that the same task has had at this path.
    pub fn version(&self) -> String {
        format!("{}-{}", self.archive.attempt, self.index.packed_size())
    }

    /// The range must be inside the file.
    pub async fn read(&self, range: Range<u64>) -> Result<ByteStream, Error> {
        Ok(self.store.read_in_archive(&self.archive, &self.index, self.file, range).await?)
    }
}

impl Scope {
    /// Lists the regular files among a task's outputs.
    pub async fn output_files(&self, id: &str, query: &FilesQuery) -> Result<FileList, Error> {
        let (job, archive) = self.find_outputs(id, query).await?;
        let index =
            self.operations.files.archive_index(&archive).await?.ok_or_else(|| outputs_expired(&job))?;
        Ok(file_list(archive.task, Some(archive.attempt), download::list_indexed(&index, &query.path)))
    }

    /// Returns an archive of those of a task's outputs that the query names.
    pub async fn download_output_files(
        &self,
        id: &str,
        query: &FilesQuery,
    ) -> Result<ArchiveDownload, Error> {
        let (job, archive) = self.find_outputs(id, query).await?;
        let stored = self.operations.files.archive(&archive).await?.ok_or_else(|| outputs_expired(&job))?;
        let source = Source { prefix: PathBuf::new(), content: Content::Stored(stored.bytes) };
        let bytes = download::archive(stream::iter([Ok(source)]), &query.path);
        Ok(ArchiveDownload { file_name: format!("{id}-{}.tar.gz", archive.task), stored: None, bytes })
    }

    pub async fn output_file(&self, id: &str, query: &OutputFileQuery) -> Result<OutputFile, Error> {
        let selection =
            FilesQuery { task: query.task, attempt: query.attempt, path: vec![query.path.clone()] };
        let (job, archive) = self.find_outputs(id, &selection).await?;
        let store = self.operations.files.clone();
        let index = store.archive_index(&archive).await?.ok_or_else(|| outputs_expired(&job))?;
        let not_found = || {
            Error::NotFound(format!("job {id} has no file `{}` among its outputs", query.path.escape_debug()))
        };
        let file = index.find(&query.path).ok_or_else(not_found)?;
        Ok(OutputFile { store, archive, index, file })
    }

    async fn find_outputs(&self, id: &str, query: &FilesQuery) -> Result<(Job, ArchiveId), Error> {
        let job = self.load_job_summary(&self.job_key(id)?).await?;
        check_selection(&job, query)?;
        let archive = self
            .outputs_archive(&job, &OutputsQuery { task: query.task, attempt: query.attempt, wait: None })
            .await?;
        Ok((job, archive))
    }
}
