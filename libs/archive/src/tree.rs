//! A directory as a tree: a list of its entries, and the blobs that hold the contents of its files.
//!
//! A blob is at most 4 MiB, and is named by its SHA-256 digest. The contents of all files, in the order of their entries,
//! equal the blobs in their order. The list itself is stored in blobs too, which are called the tree's index.
//! Where a blob ends depends only on the entries nearby, so a change to one file changes few blobs.

mod index;
mod split;
#[cfg(test)]
mod tests;

use std::{ops::Range, path::PathBuf};

use sha2::{Digest as _, Sha256};
use tolvo_model::Digest;

pub use self::split::blob_sizes;
use crate::{
    error::Error,
    layout::{EntryKind, Layout},
    read::invalid_entry,
    write::Attributes,
};

pub const MAX_BLOB_BYTES: u64 = 4 << 20;

/// A file, directory or link.
#[derive(Clone, Debug, PartialEq)]
pub struct TreeEntry {
    pub path: PathBuf,
    pub kind: EntryKind,
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    pub entries: Vec<TreeEntry>,
    pub blobs: Vec<Blob>,
}

/// The part of one file that is in one blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// The position of the file among the tree's entries.
    pub entry: usize,
    /// The position of the blob among the tree's blobs.
    pub blob: usize,
    pub offset_in_file: u64,
    pub offset_in_blob: u64,
    pub size: u64,
}

impl Piece {
    pub fn range_in_blob(&self) -> Range<usize> {
        self.offset_in_blob as usize..(self.offset_in_blob + self.size) as usize
    }
}

pub fn digest_of(content: &[u8]) -> Digest {
    Digest::of(Sha256::digest(content).into())
}

/// Returns the digest of the tree that has this index.
pub fn tree_digest(index: &[Digest]) -> Digest {
    let lines: String = index.iter().map(|digest| format!("{digest}\n")).collect();
    digest_of(format!("tolvo tree\n{lines}").as_bytes())
}

/// Lists the pieces of all files in order. Empty files have none.
pub fn pieces(entries: &[TreeEntry], blob_sizes: impl IntoIterator<Item = u64>) -> Vec<Piece> {
    let mut blobs = blob_sizes.into_iter().enumerate();
    let mut pieces = Vec::new();
    let (mut blob, mut blob_size, mut offset_in_blob) = (0, 0, 0);
    for (entry, TreeEntry { attributes, .. }) in entries.iter().enumerate() {
        let mut offset_in_file = 0;
        while offset_in_file < attributes.size {
            if offset_in_blob == blob_size {
                let Some(next) = blobs.next() else { return pieces };
                (blob, blob_size) = next;
                offset_in_blob = 0;
            }
            let size = (attributes.size - offset_in_file).min(blob_size - offset_in_blob);
            pieces.push(Piece { entry, blob, offset_in_file, offset_in_blob, size });
            offset_in_file += size;
            offset_in_blob += size;
        }
    }
    pieces
}

impl Tree {
    /// The number of files and links.
    pub fn files(&self) -> u64 {
        self.entries.iter().filter(|entry| entry.kind != EntryKind::Directory).count() as u64
    }

    /// The total size of the files.
    pub fn size(&self) -> u64 {
        self.entries.iter().map(|entry| entry.attributes.size).fold(0, u64::saturating_add)
    }

    pub fn pieces(&self) -> Vec<Piece> {
        pieces(&self.entries, self.blobs.iter().map(|blob| blob.size))
    }

    /// Checks that the blobs match the entries, and that no entry can be written outside the tree's directory.
    pub fn validate(&self) -> Result<(), Error> {
        if self.blobs.iter().map(|blob| blob.size).sum::<u64>() != self.size() {
            return Err(Error::Invalid("the sizes of its files and of its blobs differ".to_owned()));
        }
        let mut layout = Layout::default();
        for TreeEntry { path, kind, .. } in &self.entries {
            layout.add(path, kind).map_err(|error| invalid_entry(path, error))?;
        }
        Ok(())
    }
}
