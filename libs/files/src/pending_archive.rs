//! An archive of a job's files that is being written to a temporary file.

use std::{
    io::{self, BufWriter, Read},
    path::{Path, PathBuf},
};

use flate2::Compression;
use tolvo_archive::{ArchiveWriter, Attributes, EntryError, EntryKind, Layout};

use crate::{
    error::Error,
    partial_archives::PartialArchives,
    partial_download::PartialDownload,
    script::FileScript,
    script_reply::Listing,
    store::{ArchiveId, ArchiveIndex, ArchiveKind, FileStore},
    stream::{ByteStream, run_blocking},
    temp_file::TempArchiveFile,
};

/// An archive that is being written, with the number and total size of its files.
pub(crate) struct PendingArchive {
    pub(crate) writer: ArchiveWriter<BufWriter<TempArchiveFile>>,
    temp_path: PathBuf,
    /// It is `None` unless an interruption is to be resumed.
    partial_archives: Option<PartialArchives>,
    pub(crate) partial_download: Option<PartialDownload>,
    layout: Layout,
    /// Only the named outputs can be fetched one by one, so other archives keep no index.
    index: Option<ArchiveIndex>,
    pub(crate) files: u64,
    pub(crate) bytes: u64,
}

impl PendingArchive {
    pub(crate) fn new(store: &FileStore, kind: ArchiveKind) -> Result<Self, Error> {
        let temp_file = store.create_temp_file()?;
        Ok(Self {
            temp_path: temp_file.file.path().to_owned(),
            writer: ArchiveWriter::new(BufWriter::new(temp_file), Compression::fast()),
            partial_archives: None,
            partial_download: None,
            layout: Layout::default(),
            index: (kind == ArchiveKind::Outputs).then(ArchiveIndex::default),
            files: 0,
            bytes: 0,
        })
    }

    /// Uses what an interrupted collection of the archive `id` has received, and keeps what this one receives.
    pub(crate) async fn resume(&mut self, store: &FileStore, id: &ArchiveId) -> Result<(), Error> {
        self.partial_archives = Some(PartialArchives::find(store, id).await?);
        self.partial_download = Some(PartialDownload::find(store, id).await?);
        Ok(())
    }

    /// Makes `script` ask only for what has not been received. Its reply must pass through [`Self::complete_reply`].
    pub(crate) fn shorten_script(&self, script: FileScript) -> FileScript {
        match self.resumable() {
            Some(partial_archives) => script.resuming(
                partial_archives.script_argument(),
                self.partial_download.as_ref().and_then(|download| download.resume_at.clone()),
            ),
            None => script,
        }
    }

    pub(crate) fn complete_reply(&self, reply: ByteStream) -> ByteStream {
        match self.resumable() {
            Some(partial_archives) => partial_archives.complete(reply),
            None => reply,
        }
    }

    /// Announces the files that are about to be added.
    pub(crate) fn expect(&self, listing: &Listing) {
        if let Some(partial_archives) = &self.partial_archives {
            partial_archives.keep(&self.temp_path, listing);
        }
    }

    /// Frees the space of what was kept for resuming.
    pub(crate) fn remove_partial_archives(&self) {
        self.partial_archives.iter().for_each(PartialArchives::remove);
        self.partial_download.iter().for_each(PartialDownload::remove);
    }

    /// A partial archive starts with the files of the first reply, so only that one can be resumed.
    fn resumable(&self) -> Option<&PartialArchives> {
        self.partial_archives.as_ref().filter(|_| self.files == 0)
    }

    /// Appends an entry under `prefix`. The inner error says why the entry is not allowed in the archive.
    pub(crate) fn add(
        &mut self,
        (attributes, content): (Attributes, impl Read),
        prefix: &Path,
        path: &Path,
        kind: Result<EntryKind, EntryError>,
    ) -> io::Result<Result<(), EntryError>> {
        match self.layout.add_under(prefix, path, kind) {
            Ok((_, EntryKind::Directory)) => {}
            Ok((path, kind)) => {
                self.writer.append(&path, &kind, attributes, content).inspect_err(|error| {
                    if error.kind() == io::ErrorKind::StorageFull {
                        self.remove_partial_archives();
                    }
                })?;
                if let Some(index) = &mut self.index {
                    index.add(
                        &path,
                        &kind,
                        self.writer.offset_of_last_file(attributes.size),
                        attributes.size,
                    );
                }
                self.files += 1;
                self.bytes += attributes.size;
            }
            Err(error) => return Ok(Err(error)),
        }
        Ok(Ok(()))
    }

    /// Returns the bytes that the archive counts against its project's quota.
    pub(crate) async fn store(self, store: &FileStore, id: &ArchiveId) -> Result<u64, Error> {
        let Self { writer, index, .. } = self;
        let (file, seek_points) = run_blocking(|| {
            let (buffered, seek_points) = writer.finish_with_seek_points()?;
            Ok((buffered.into_inner().map_err(io::Error::from)?, seek_points))
        })
        .await?;

        let packed_size = file.file.as_file().metadata()?.len();
        let stored_bytes = store.put_archive(id, file).await?;
        if let Some(index) = index.filter(|_| !seek_points.is_empty()) {
            store.put_archive_index(id, index, packed_size, seek_points).await?;
        }
        Ok(stored_bytes)
    }
}
