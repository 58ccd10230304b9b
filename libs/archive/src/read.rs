//! Reads the entries of an untrusted tar stream.

use std::{
    cell::Cell,
    fmt::Display,
    io::{self, Read},
    path::Path,
};

use tar::{Archive, EntryType};

use crate::{
    error::Error,
    layout::{EntryError, EntryKind},
    platform::path_from_bytes,
};

/// The limit on the headers between two entries. The `tar` crate holds an entry's names in memory, however
/// long the archive says that they are.
const MAX_HEADER_BYTES: u64 = 1 << 20;
pub(crate) const MAX_PATH_BYTES: usize = 1024;
/// An error of the `tar` crate can quote the archive's bytes, so only this many characters of it are shown.
const MAX_CAUSE_CHARS: usize = 120;

/// A reader that fails once more than `remaining` bytes have been read from it.
pub struct LimitedReader<'a> {
    inner: &'a mut dyn Read,
    remaining: &'a Cell<u64>,
}

impl Read for LimitedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let remaining = self.remaining.get().checked_sub(count as u64);
        self.remaining.set(remaining.ok_or_else(|| io::Error::other("an entry's header is too long"))?);
        Ok(count)
    }
}

/// One entry of an archive. Reading from it gives the file's content.
pub type Entry<'archive, 'reader> = tar::Entry<'archive, LimitedReader<'reader>>;

/// Calls `visit` with each entry of an uncompressed tar stream, its path, and its kind or the reason why it is
/// not allowed. Reading continues past an end-of-archive marker, as it does in some `tar` programs.
pub fn for_each_entry(
    mut tar: impl Read,
    mut visit: impl FnMut(&mut Entry, &Path, Result<EntryKind, EntryError>) -> Result<(), Error>,
) -> Result<(), Error> {
    let remaining = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(LimitedReader { inner: &mut tar, remaining: &remaining });
    archive.set_ignore_zeros(true);

    for entry in archive.entries().map_err(corrupt)? {
        let mut entry = entry.map_err(corrupt)?;
        let kind = if !is_unambiguous(&mut entry).map_err(corrupt)? {
            Err(EntryError::UnsupportedType)
        } else if entry.header().entry_type() == EntryType::XGlobalHeader {
            // This header is only a comment, such as the one that `git archive` writes first.
            continue;
        } else {
            kind_of(&entry)
        };
        let path = path_from_bytes(&entry.path_bytes());

        remaining.set(entry.size());
        visit(&mut entry, &path, kind)?;
        io::copy(&mut entry, &mut io::sink()).map_err(corrupt)?;

        let missing_bytes = remaining.replace(MAX_HEADER_BYTES);
        if missing_bytes > 0 {
            return Err(corrupt("it ends in the middle of a file"));
        }
    }
    Ok(())
}

/// Whether every `tar` program would read this entry in the same way. An entry that the gateway and a
/// cluster's `tar` might read differently could slip past the checks.
fn is_unambiguous(entry: &mut Entry) -> io::Result<bool> {
    let is_global_header = entry.header().entry_type() == EntryType::XGlobalHeader;
    let size = entry.size().to_string();
    let path = entry.path_bytes().into_owned();
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();

    let is_valid_name = |name: &[u8]| name.len() <= MAX_PATH_BYTES && !name.contains(&0);
    let mut is_unambiguous = is_valid_name(&path) && is_valid_name(&target);

    for extension in entry.pax_extensions()?.into_iter().flatten() {
        let extension = extension?;
        let value = extension.value_bytes();
        is_unambiguous &= match extension.key_bytes() {
            key if is_global_header => key == b"comment",
            b"path" => value == path,
            b"linkpath" => value == target,
            b"size" => value == size.as_bytes(),
            key => !key.starts_with(b"GNU."),
        };
    }
    Ok(is_unambiguous)
}

fn kind_of(entry: &Entry) -> Result<EntryKind, EntryError> {
    let target = entry.link_name_bytes().map(|target| path_from_bytes(&target));
    match (entry.header().entry_type(), entry.size(), target) {
        (EntryType::Regular, ..) if !entry.path_bytes().ends_with(b"/") => Ok(EntryKind::File),
        (EntryType::Directory, 0, _) => Ok(EntryKind::Directory),
        (EntryType::Symlink, 0, Some(target)) => Ok(EntryKind::Symlink(target)),
        (EntryType::Link, 0, Some(original)) => Ok(EntryKind::HardLink(original)),
        _ => Err(EntryError::UnsupportedType),
    }
}

/// The error for an archive that is refused because of one entry.
pub(crate) fn invalid_entry(path: &Path, error: EntryError) -> Error {
    Error::Invalid(format!("`{}` {error}", path.display()))
}

fn corrupt(cause: impl Display) -> Error {
    let cause = cause.to_string();
    let printable: String =
        cause.chars().filter(|character| !character.is_control()).take(MAX_CAUSE_CHARS).collect();
    Error::Invalid(format!("the data is not a complete .tar.gz archive: {printable}"))
}
