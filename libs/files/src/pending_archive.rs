//! An archive of a job's files that is being written to a temporary file.

use std::{
    io::{self, BufWriter, Read},
    path::Path,
};

use flate2::Compression;
use tolvo_archive::{ArchiveWriter, Attributes, EntryError, EntryKind, Layout};

use crate::{
    error::Error,
    store::{ArchiveId, ArchiveIndex, ArchiveKind, FileStore},
    stream::run_blocking,
    temp_file::TempArchiveFile,
};

/// An archive that is being written, with the number and total size of its files.
pub(crate) struct PendingArchive {
    pub(crate) writer: ArchiveWriter<BufWriter<TempArchiveFile>>,
    layout: Layout,
    /// Only the named outputs can be fetched one by one, so other archives keep no index.
    index: Option<ArchiveIndex>,
    pub(crate) files: u64,
    pub(crate) bytes: u64,
}

impl PendingArchive {
    pub(crate) fn new(store: &FileStore, kind: ArchiveKind) -> Result<Self, Error> {
        let writer = ArchiveWriter::new(BufWriter::new(store.create_temp_file()?), Compression::fast());
        let index = (kind == ArchiveKind::Outputs).then(ArchiveIndex::default);
        Ok(Self { writer, layout: Layout::default(), index, files: 0, bytes: 0 })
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
                self.writer.append(&path, &kind, attributes, content)?;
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
