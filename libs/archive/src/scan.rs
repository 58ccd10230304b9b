//! Finds the entries of a directory that is to be sent to a gateway.

mod git;
mod inspect;
mod selection;

use std::{
    cmp::Reverse,
    panic::resume_unwind,
    path::{Path, PathBuf},
    thread,
};

use ignore::WalkBuilder;
use tolvo_model::ByteSize;

use self::{
    inspect::{FileStamp, Inspected, inspect},
    selection::{Selection, canonical_directory},
};
use crate::{
    MAX_TREE_ENTRIES,
    error::Error,
    layout::{EntryKind, Layout},
    tree::TreeEntry,
};

/// The error about an oversized directory names this many of its largest files.
const MAX_LARGEST_FILES: usize = 5;

/// The entries of a directory, whose files have not been read yet.
#[derive(Default)]
pub struct Scan {
    pub(crate) root: PathBuf,
    pub(crate) entries: Vec<TreeEntry>,
    /// One stamp for each entry.
    pub(crate) stamps: Vec<FileStamp>,
    /// The paths that cannot be sent, each with the reason.
    pub left_out: Vec<String>,
    /// The outermost paths that an ignore file left out, shallowest first. A directory ends with `/`.
    pub ignored: Vec<String>,
    /// Why git could not list a repository's tracked files. Its ignore rules then applied to every file.
    pub git_errors: Vec<String>,
}

impl Scan {
    /// Scans a job's directory. It leaves out `.git`, what `.tolvoignore` names, and what git ignores and does not track.
    pub fn of_upload(directory: &Path) -> Result<Self, Error> {
        let selection = Selection::of(directory)?;
        let mut scan = Self { root: selection.root.clone(), ..Self::default() };
        thread::scope(|scope| {
            let ignored = scope.spawn(|| selection.ignored());
            let mut layout = Layout::default();
            for (path, entry) in &selection.included {
                scan.add(path, entry, &mut layout);
                if layout.is_over_limit() {
                    return Err(Error::too_many_entries());
                }
            }
            scan.ignored = ignored.join().unwrap_or_else(|panic| resume_unwind(panic))?;
            Ok(())
        })?;
        scan.require_a_file(|| format!("{} is empty, or all its files are ignored", directory.display()))?;
        Ok(Self { git_errors: selection.git_errors, ..scan })
    }

    /// Scans a data set. No ignore file applies, and nothing may be left out, because a job would not notice the gap.
    pub fn of_data_set(directory: &Path) -> Result<Self, Error> {
        let root = canonical_directory(directory)?;
        let mut walker = WalkBuilder::new(&root);
        walker
            .standard_filters(false)
            .sort_by_file_name(Ord::cmp)
            .filter_entry(|entry| entry.file_name() != ".git");

        let mut scan = Self { root: root.clone(), ..Self::default() };
        let mut layout = Layout::default();
        for entry in walker.build().skip(1) {
            let entry = entry.map_err(|error| Error::unreadable(&root, error))?;
            let path = entry.path().strip_prefix(&root).unwrap_or(entry.path());
            scan.add(path, &inspect(entry.path())?, &mut layout);
            if let Some(reason) = scan.left_out.first() {
                return Err(Error::Invalid(format!(
                    "{reason}, so the data set would be incomplete; remove it, or put the file itself in its place"
                )));
            }
            if scan.entries.len() as u64 > MAX_TREE_ENTRIES {
                return Err(Error::too_many_tree_entries());
            }
        }
        scan.require_a_file(|| format!("{} has no files", directory.display()))?;
        Ok(scan)
    }

    /// The canonical path of the directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Fails if the files together are larger than `limit`.
    pub fn check_size(&self, limit: ByteSize) -> Result<(), Error> {
        if self.entries.iter().map(|entry| entry.attributes.size).fold(0, u64::saturating_add)
            <= limit.bytes()
        {
            return Ok(());
        }
        let mut files: Vec<&TreeEntry> =
            self.entries.iter().filter(|entry| entry.attributes.size > 0).collect();
        files.sort_by_key(|file| Reverse(file.attributes.size));
        let describe =
            |file: &&TreeEntry| (ByteSize::from_bytes(file.attributes.size), file.path.display().to_string());
        Err(Error::TooLarge { limit, largest: files.iter().take(MAX_LARGEST_FILES).map(describe).collect() })
    }

    fn require_a_file(&self, message: impl Fn() -> String) -> Result<(), Error> {
        let has_file = self.entries.iter().any(|entry| entry.kind != EntryKind::Directory);
        if has_file { Ok(()) } else { Err(Error::Invalid(message())) }
    }

    fn add(&mut self, path: &Path, entry: &Inspected, layout: &mut Layout) {
        let Inspected { kind, attributes, stamp } = entry.clone();
        match kind.and_then(|kind| Ok(TreeEntry { path: layout.add(path, &kind)?, kind, attributes })) {
            Ok(entry) => {
                self.entries.push(entry);
                self.stamps.push(stamp);
            }
            Err(error) => self.left_out.push(format!("`{}` {error}", path.display())),
        }
    }
}
