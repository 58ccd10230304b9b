//! Writes tar streams and `.tar.gz` archives that record no owners and only minimal permissions.

use std::{
    io::{self, Read, Write},
    path::Path,
};

use flate2::Compression;
use tar::{Builder, EntryType, Header};

use crate::{gzip::SeekableGzip, layout::EntryKind, platform::with_forward_slashes, read::Entry};

const TAR_BLOCK_BYTES: u64 = 512;

/// What an archive records about a file besides its name and content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    pub size: u64,
    pub is_executable: bool,
    /// The modification time, in seconds since the Unix epoch.
    pub modified: u64,
}

impl Attributes {
    /// The modification time of every uploaded file, so that the same files always give the same bundle.
    /// It is the start of 2000, because zip, and so Python's packaging, refuses a time before 1980.
    pub const UPLOAD_TIME: u64 = 946_684_800;

    /// The attributes of an uploaded entry that has no content.
    pub const UPLOADED: Self = Self { size: 0, is_executable: false, modified: Self::UPLOAD_TIME };

    /// Reads the attributes of another archive's entry.
    pub fn of(entry: &Entry) -> Self {
        let header = entry.header();
        Self {
            size: entry.size(),
            is_executable: header.mode().is_ok_and(|mode| mode & 0o100 != 0),
            modified: header.mtime().unwrap_or(0),
        }
    }
}

/// The permissions of the entries of a tar stream, before the umask of the process that unpacks it.
#[derive(Clone, Copy)]
pub struct Modes {
    pub directory: u32,
    pub file: u32,
}

impl Modes {
    pub const PRIVATE_WRITES: Self = Self { directory: 0o755, file: 0o644 };
}

/// A tar stream that is being written. The caller checks each entry with a [`Layout`](crate::Layout) first.
pub struct TarWriter<W: Write> {
    builder: Builder<W>,
    modes: Modes,
}

impl<W: Write> TarWriter<W> {
    pub fn new(destination: W, modes: Modes) -> Self {
        Self { builder: Builder::new(destination), modes }
    }

    /// Appends one entry. `content` is read only for a file, and must have the size that `attributes` gives.
    pub fn append(
        &mut self,
        path: &Path,
        kind: &EntryKind,
        attributes: Attributes,
        content: impl Read,
    ) -> io::Result<()> {
        let size = if *kind == EntryKind::File { attributes.size } else { 0 };

        let mut header = Header::new_gnu();
        header.set_entry_type(match kind {
            EntryKind::File => EntryType::Regular,
            EntryKind::Directory => EntryType::Directory,
            EntryKind::Symlink(_) => EntryType::Symlink,
            EntryKind::HardLink(_) => EntryType::Link,
        });
        header.set_size(size);
        header.set_mode(match kind {
            EntryKind::Directory => self.modes.directory,
            _ if attributes.is_executable => self.modes.file | 0o111,
            _ => self.modes.file,
        });
        header.set_mtime(attributes.modified);
        header.set_uid(0);
        header.set_gid(0);

        let path = with_forward_slashes(path);
        if let EntryKind::Symlink(target) | EntryKind::HardLink(target) = kind {
            return self.builder.append_link(&mut header, path, with_forward_slashes(target));
        }

        let mut content = content.take(size);
        self.builder.append_data(&mut header, path, &mut content)?;
        if content.limit() > 0 {
            return Err(io::Error::other("the file shrank while it was being read"));
        }
        Ok(())
    }

    /// Ends the stream and returns the destination.
    pub fn finish(self) -> io::Result<W> {
        self.builder.into_inner()
    }
}

/// A `.tar.gz` archive that is being written.
pub struct ArchiveWriter<W: Write>(TarWriter<SeekableGzip<W>>);

impl<W: Write> ArchiveWriter<W> {
    pub fn new(destination: W, compression: Compression) -> Self {
        Self(TarWriter::new(SeekableGzip::new(destination, compression), Modes::PRIVATE_WRITES))
    }

    /// Works as [`TarWriter::append`] does.
    pub fn append(
        &mut self,
        path: &Path,
        kind: &EntryKind,
        attributes: Attributes,
        content: impl Read,
    ) -> io::Result<()> {
        self.0.append(path, kind, attributes, content)
    }

    /// Returns where the content of the last file starts in the uncompressed archive, given that file's size.
    pub fn offset_of_last_file(&self, size: u64) -> u64 {
        self.0.builder.get_ref().bytes_written() - size.next_multiple_of(TAR_BLOCK_BYTES)
    }

    /// Ends the archive and returns the destination.
    pub fn finish(self) -> io::Result<W> {
        Ok(self.finish_with_seek_points()?.0)
    }

    /// Also returns the offsets from which [`read_from_seek_point`](crate::read_from_seek_point) can read.
    pub fn finish_with_seek_points(self) -> io::Result<(W, Vec<u64>)> {
        self.0.finish()?.finish()
    }
}
