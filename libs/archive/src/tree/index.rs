//! Writes and reads the index of a tree.
//!
//! An index is a sequence of records. Each field of a record ends with a NUL, because a path may hold any other byte.
//!
//! | Record | Fields |
//! |---|---|
//! | A file, or an executable file | `f SIZE TIME` or `x SIZE TIME`; its path |
//! | A directory | `d`; its path |
//! | A symbolic link, or a hard link | `l` or `h`; its path; its target |
//! | A blob | `b SIZE DIGEST` |

use std::path::PathBuf;

use super::{Blob, MAX_BLOB_BYTES, Tree, TreeEntry, split::is_boundary};
use crate::{
    MAX_TREE_ENTRIES,
    error::Error,
    layout::EntryKind,
    platform::{path_bytes, path_from_bytes},
    read::MAX_PATH_BYTES,
    write::Attributes,
};

/// One blob of an index has this many entries on average.
const ENTRIES_PER_BLOB: usize = 1024;
/// A blob of an index ends once it has this size, whatever its last entry is.
const FULL_BLOB_BYTES: usize = 1 << 20;
/// This allows about 15 TiB in one tree.
const MAX_BLOBS: usize = 4_000_000;

impl Tree {
    /// Returns the blobs of the tree's index.
    pub fn index(&self) -> Vec<Vec<u8>> {
        let mut index = Vec::new();
        let mut current = Vec::new();
        let mut blobs = self.blobs.iter().peekable();
        // The bytes of the files so far that the blobs so far do not cover.
        let mut unlisted = 0;

        for entry in &self.entries {
            write_entry(&mut current, entry);
            unlisted += entry.attributes.size;
            while let Some(blob) = blobs.next_if(|blob| blob.size <= unlisted) {
                unlisted -= blob.size;
                write_field(&mut current, format!("b {} {}", blob.size, blob.digest).as_bytes());
                if current.len() >= FULL_BLOB_BYTES {
                    index.push(std::mem::take(&mut current));
                }
            }
            if current.len() >= FULL_BLOB_BYTES || is_boundary(&entry.path, ENTRIES_PER_BLOB) {
                index.push(std::mem::take(&mut current));
            }
        }
        index.push(current);
        index.retain(|blob| !blob.is_empty());
        index
    }

    /// Adds the records in the next blob of an index. [`Tree::validate`] must follow the last.
    pub fn read_index_blob(&mut self, blob: &[u8]) -> Result<(), Error> {
        let mut fields = blob.strip_suffix(b"\0").ok_or_else(malformed)?.split(|byte| *byte == 0);
        while let Some(head) = fields.next() {
            self.read_record(head, &mut fields).ok_or_else(malformed)?;
        }
        if self.entries.len() as u64 > MAX_TREE_ENTRIES || self.blobs.len() > MAX_BLOBS {
            return Err(Error::too_many_tree_entries());
        }
        Ok(())
    }

    fn read_record<'a>(&mut self, head: &[u8], fields: &mut impl Iterator<Item = &'a [u8]>) -> Option<()> {
        let mut next_path = || -> Option<PathBuf> {
            fields.next().filter(|path| (1..=MAX_PATH_BYTES).contains(&path.len())).map(path_from_bytes)
        };
        let mut words = str::from_utf8(head).ok()?.split(' ');
        let letter = words.next()?;
        if letter == "b" {
            let size = words.next()?.parse().ok().filter(|size| (1..=MAX_BLOB_BYTES).contains(size))?;
            self.blobs.push(Blob { size, digest: words.next()?.parse().ok()? });
            return Some(());
        }

        let path = next_path()?;
        let mut attributes = Attributes::UPLOADED;
        let kind = match letter {
            "f" | "x" => {
                attributes.is_executable = letter == "x";
                attributes.size = words.next()?.parse().ok()?;
                attributes.modified = words.next()?.parse().ok()?;
                EntryKind::File
            }
            "d" => EntryKind::Directory,
            "l" => EntryKind::Symlink(next_path()?),
            "h" => EntryKind::HardLink(next_path()?),
            _ => return None,
        };
        self.entries.push(TreeEntry { path, kind, attributes });
        Some(())
    }
}

fn write_entry(blob: &mut Vec<u8>, TreeEntry { path, kind, attributes }: &TreeEntry) {
    let head = match kind {
        EntryKind::File => {
            let letter = if attributes.is_executable { 'x' } else { 'f' };
            &format!("{letter} {} {}", attributes.size, attributes.modified)
        }
        EntryKind::Directory => "d",
        EntryKind::Symlink(_) => "l",
        EntryKind::HardLink(_) => "h",
    };
    write_field(blob, head.as_bytes());
    write_field(blob, &path_bytes(path));
    if let EntryKind::Symlink(target) | EntryKind::HardLink(target) = kind {
        write_field(blob, &path_bytes(target));
    }
}

fn write_field(blob: &mut Vec<u8>, field: &[u8]) {
    blob.extend_from_slice(field);
    blob.push(0);
}

fn malformed() -> Error {
    Error::Invalid(format!("its index is malformed, or has a path of more than {MAX_PATH_BYTES} bytes"))
}
