//! Visits the entries of a set of files. All of this runs on a blocking thread that the runtime has started.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, GetRange, ObjectMeta, path::Path as Key};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tolvo_archive::{
    Attributes, Entry, EntryKind, for_each_entry,
    tree::{Piece, Tree, TreeEntry},
};

use super::{FileSet, Source};
use crate::{error::Error, store::BucketDirectory, stream::StreamReader};

/// The content of one entry, which is fetched only if it is read.
pub(super) trait Content {
    /// It may be called only once.
    fn read_from(&mut self, offset: u64) -> io::Result<Box<dyn Read + '_>>;
}

type Visit<'a> = &'a mut dyn FnMut(&TreeEntry, &mut dyn Content) -> io::Result<()>;

impl FileSet {
    /// Calls `visit` for each entry, always in the same order.
    pub(super) fn for_each_entry(
        &self,
        mut visit: impl FnMut(&TreeEntry, &mut dyn Content) -> io::Result<()>,
    ) -> Result<(), Error> {
        let result = match &*self.source {
            Source::Tree(index) => {
                let tree = Handle::current().block_on(self.store.read_tree(&self.project, index))?;
                self.visit_tree(&tree, &mut visit)
            }
            Source::Archives { archives, files } => {
                for (directory, key) in archives {
                    if directory != Path::new("") {
                        let entry = TreeEntry {
                            kind: EntryKind::Directory,
                            ..file_entry(directory, 0, Attributes::UPLOAD_TIME)
                        };
                        visit(&entry, &mut &[][..])?;
                    }
                    key.iter().try_for_each(|key| self.visit_archive(directory, key, &mut visit))?;
                }
                files.iter().try_for_each(|(path, content)| {
                    visit(&file_entry(path, content.len() as u64, Attributes::UPLOAD_TIME), &mut &content[..])
                })
            }
            Source::Bucket { directory, objects } => objects.iter().try_for_each(|(path, object)| {
                let modified = object.last_modified.timestamp().try_into().unwrap_or_default();
                visit(&file_entry(path, object.size, modified), &mut BucketObject { directory, object })
            }),
        };
        Ok(result.map_err(tolvo_archive::Error::Io)?)
    }

    fn visit_tree(&self, tree: &Tree, visit: Visit) -> io::Result<()> {
        let pieces = tree.pieces();
        let mut remaining = &pieces[..];
        let mut blobs = BlobReader { files: self, tree, current: None, next: None };
        for (position, entry) in tree.entries.iter().enumerate() {
            let (own, later) = remaining.split_at(remaining.partition_point(|piece| piece.entry <= position));
            remaining = later;
            visit(entry, &mut TreeFile { blobs: &mut blobs, pieces: own, offset: 0 })?;
        }
        Ok(())
    }

    fn visit_archive(&self, directory: &Path, key: &Key, visit: Visit) -> Result<(), Error> {
        let archive = Handle::current().block_on(self.store.get(key))?.ok_or(Error::Expired)?;
        let in_directory = |path: &Path| -> PathBuf {
            directory.components().chain(path.components().filter(|part| part.as_os_str() != ".")).collect()
        };
        Ok(for_each_entry(MultiGzDecoder::new(StreamReader::new(archive.bytes)), |entry, path, kind| {
            let kind = match kind.map_err(io::Error::other)? {
                EntryKind::HardLink(original) => EntryKind::HardLink(in_directory(&original)),
                kind => kind,
            };
            let attributes =
                if kind == EntryKind::File { Attributes::of(entry) } else { Attributes::UPLOADED };
            let path = in_directory(path);
            if path != Path::new("") {
                visit(&TreeEntry { path, kind, attributes }, entry)?;
            }
            Ok(())
        })?)
    }
}

fn file_entry(path: &Path, size: u64, modified: u64) -> TreeEntry {
    TreeEntry {
        path: path.to_owned(),
        kind: EntryKind::File,
        attributes: Attributes { size, is_executable: false, modified },
    }
}

impl Content for &[u8] {
    fn read_from(&mut self, offset: u64) -> io::Result<Box<dyn Read + '_>> {
        Ok(Box::new(self.get(offset as usize..).unwrap_or_default()))
    }
}

impl Content for Entry<'_, '_> {
    fn read_from(&mut self, offset: u64) -> io::Result<Box<dyn Read + '_>> {
        io::copy(&mut self.by_ref().take(offset), &mut io::sink())?;
        Ok(Box::new(self))
    }
}

struct BucketObject<'a> {
    directory: &'a BucketDirectory,
    object: &'a ObjectMeta,
}

impl Content for BucketObject<'_> {
    fn read_from(&mut self, offset: u64) -> io::Result<Box<dyn Read + '_>> {
        if offset >= self.object.size {
            return Ok(Box::new(io::empty()));
        }
        let options = GetOptions {
            if_match: self.object.e_tag.clone(),
            range: (offset > 0).then_some(GetRange::Offset(offset)),
            ..GetOptions::default()
        };
        let reply =
            Handle::current().block_on(self.directory.objects.get_opts(&self.object.location, options));
        let reply = reply.map_err(|error| io::Error::other(self.directory.error(error)))?;
        Ok(Box::new(StreamReader::new(reply.into_stream().map_err(io::Error::other).boxed())))
    }
}

type Fetch = AbortOnDropHandle<Result<Option<Bytes>, Error>>;

/// Reads the blobs of a tree. While one is in use, the next is fetched.
struct BlobReader<'a> {
    files: &'a FileSet,
    tree: &'a Tree,
    current: Option<(usize, Bytes)>,
    next: Option<(usize, Fetch)>,
}

impl BlobReader<'_> {
    fn blob(&mut self, position: usize) -> Result<Bytes, Error> {
        if let Some((_, content)) = self.current.as_ref().filter(|(current, _)| *current == position) {
            return Ok(content.clone());
        }
        let started = self.next.take().filter(|(next, _)| *next == position);
        let (_, fetch) = started.or_else(|| self.fetch(position)).ok_or(Error::Expired)?;
        self.next = self.fetch(position + 1);

        let content = Handle::current().block_on(fetch).map_err(io::Error::other)??;
        let content = content
            .filter(|content| content.len() as u64 == self.tree.blobs[position].size)
            .ok_or(Error::Expired)?;
        self.current = Some((position, content.clone()));
        Ok(content)
    }

    fn fetch(&self, position: usize) -> Option<(usize, Fetch)> {
        let digest = self.tree.blobs.get(position)?.digest.clone();
        let FileSet { store, project, .. } = self.files.clone();
        Some((
            position,
            AbortOnDropHandle::new(tokio::spawn(async move { store.blob(&project, &digest).await })),
        ))
    }
}

struct TreeFile<'a, 'b> {
    blobs: &'a mut BlobReader<'b>,
    /// The pieces that have not been read to their end.
    pieces: &'a [Piece],
    offset: u64,
}

impl Content for TreeFile<'_, '_> {
    fn read_from(&mut self, offset: u64) -> io::Result<Box<dyn Read + '_>> {
        self.offset = offset;
        Ok(Box::new(self))
    }
}

impl Read for TreeFile<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let [piece, later @ ..] = self.pieces {
            let offset_in_piece = self.offset - piece.offset_in_file;
            if offset_in_piece >= piece.size {
                self.pieces = later;
                continue;
            }
            let blob = self.blobs.blob(piece.blob).map_err(io::Error::other)?;
            let count = (&blob[piece.range_in_blob()][offset_in_piece as usize..]).read(buffer)?;
            self.offset += count as u64;
            return Ok(count);
        }
        Ok(0)
    }
}
