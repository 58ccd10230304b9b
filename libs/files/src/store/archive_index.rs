//! Finds single files in a stored archive, and reads ranges of them.
//!
//! A large archive has an index under `PROJECT/indexes`. Any other is read from its start to make one.

use std::{
    collections::HashMap,
    io::{self, Read, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use flate2::bufread::MultiGzDecoder;
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};
use tolvo_archive::{EntryKind, SEEK_INTERVAL, for_each_entry, read_from_seek_point};

use super::{
    archives::{ARCHIVES, ArchiveId, INDEXES},
    objects::FileStore,
};
use crate::{
    error::Error,
    stream::{ByteStream, StreamReader, read_blocking, write_blocking},
};

/// Where the files of an archive are.
#[derive(Default, Serialize, Deserialize)]
pub struct ArchiveIndex {
    /// The size of the archive that this index was made for.
    packed_size: u64,
    seek_points: Vec<u64>,
    /// The files by their paths. Symbolic links are not among them.
    pub files: HashMap<String, IndexedFile>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct IndexedFile {
    /// Where the content starts in the uncompressed archive.
    offset: u64,
    pub size: u64,
}

impl ArchiveIndex {
    pub(crate) fn add(&mut self, path: &Path, kind: &EntryKind, offset: u64, size: u64) {
        let file = match kind {
            EntryKind::File => Some(IndexedFile { offset, size }),
            EntryKind::HardLink(original) => self.files.get(&name_of(original)).copied(),
            EntryKind::Directory | EntryKind::Symlink(_) => None,
        };
        self.files.extend(file.map(|file| (name_of(path), file)));
    }

    pub fn find(&self, path: &str) -> Option<IndexedFile> {
        self.files.get(&name_of(Path::new(path))).copied()
    }

    /// A number that differs for another archive of the same attempt.
    pub fn packed_size(&self) -> u64 {
        self.packed_size
    }
}

fn name_of(path: &Path) -> String {
    let normalized: PathBuf = path.components().filter(|part| part.as_os_str() != ".").collect();
    normalized.to_string_lossy().into_owned()
}

impl FileStore {
    pub(crate) async fn put_archive_index(
        &self,
        id: &ArchiveId,
        index: ArchiveIndex,
        packed_size: u64,
        seek_points: Vec<u64>,
    ) -> Result<(), Error> {
        let json = serde_json::to_vec(&ArchiveIndex { packed_size, seek_points, ..index })
            .map_err(io::Error::from)?;
        self.objects.put(&id.key(INDEXES), json.into()).await?;
        Ok(())
    }

    /// Returns `None` if the archive was never stored or has expired.
    pub async fn archive_index(&self, id: &ArchiveId) -> Result<Option<ArchiveIndex>, Error> {
        let Some(archive) = self.archive(id).await? else { return Ok(None) };
        let stored = self.get_small(&id.key(INDEXES)).await?;
        let stored = stored.and_then(|json| serde_json::from_slice::<ArchiveIndex>(&json).ok());
        if let Some(index) = stored.filter(|index| index.packed_size == archive.size) {
            return Ok(Some(index));
        }

        let mut index = ArchiveIndex { packed_size: archive.size, ..ArchiveIndex::default() };
        read_blocking(archive.bytes, move |reader| {
            for_each_entry(MultiGzDecoder::new(reader), |entry, path, kind| {
                kind.iter().for_each(|kind| index.add(path, kind, entry.raw_file_position(), entry.size()));
                Ok(())
            })?;
            Ok(Some(index))
        })
        .await
    }

    /// Streams a range of one of the archive's files. The range must be inside the file.
    pub async fn read_in_archive(
        &self,
        id: &ArchiveId,
        index: &ArchiveIndex,
        file: IndexedFile,
        range: Range<u64>,
    ) -> Result<ByteStream, Error> {
        let start = file.offset + range.start;
        let points_before = index.seek_points.len().min((start / SEEK_INTERVAL) as usize);
        let seek_point = index.seek_points[..points_before].last().copied();
        let packed =
            self.get_from(&id.key(ARCHIVES), seek_point.unwrap_or(0)).await?.ok_or(Error::Expired)?;

        Ok(write_blocking(move |output| {
            let packed = StreamReader::new(packed.bytes);
            let mut content: Box<dyn Read> = match seek_point {
                Some(_) => Box::new(read_from_seek_point(packed)),
                None => Box::new(MultiGzDecoder::new(packed)),
            };
            io::copy(
                &mut content.by_ref().take(start - points_before as u64 * SEEK_INTERVAL),
                &mut io::sink(),
            )?;
            let wanted = range.end - range.start;
            if io::copy(&mut content.take(wanted), output)? < wanted {
                return Err(Error::InvalidArchive("the stored archive is truncated".to_owned()));
            }
            Ok(output.flush()?)
        }))
    }
}
