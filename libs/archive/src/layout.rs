//! The rules that keep an archive's entries inside the directory that it is unpacked in.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    path::{Component, Path, PathBuf},
};

use crate::MAX_ENTRIES;

/// The name of the file that lists what was left out of a download. No other entry may have this name.
pub const OMISSIONS_FILE: &str = "tolvo-left-out.txt";

/// The kinds of entry that an archive may hold.
#[derive(Clone, Debug, PartialEq)]
pub enum EntryKind {
    File,
    Directory,
    /// A symbolic link, with its target.
    Symlink(PathBuf),
    /// Another name for an earlier file of the archive, with that file's path.
    HardLink(PathBuf),
}

/// Why an entry is not allowed. Each message is the rest of a sentence that begins with the entry's name.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum EntryError {
    #[error("leads out of the directory")]
    PathOutside,
    #[error("is a link that leads out of the directory")]
    LinkOutside,
    #[error("has a link or a file in place of a parent directory")]
    ParentNotDirectory,
    #[error("appears twice")]
    Duplicate,
    #[error("is a hard link to a file that is not in the archive")]
    DanglingHardLink,
    #[error("is neither a file, a directory nor a link")]
    UnsupportedType,
    #[error("has the name that is reserved for the list of what a download leaves out")]
    ReservedName,
}

/// What an earlier entry has put at a path.
#[derive(Clone, Copy, PartialEq)]
enum FileType {
    File,
    Directory,
    Symlink,
}

/// The entries of one archive so far, against which each new entry is checked.
#[derive(Default)]
pub struct Layout {
    /// The keys are hashes of paths, because the paths of a large archive would take megabytes.
    entries: HashMap<u64, FileType>,
    hasher: RandomState,
    /// The number of entries that are not directories.
    files: u64,
}

impl Layout {
    /// Checks an entry and records it. Returns its normalized path.
    pub fn add(&mut self, path: &Path, kind: &EntryKind) -> Result<PathBuf, EntryError> {
        let path = normalize(path).ok_or(EntryError::PathOutside)?;

        // The parents of a known directory are known directories too, so the search ends at the first known path.
        let mut new_parents = Vec::new();
        for parent in path.ancestors().skip(1).map(|parent| self.key_of(parent)) {
            match self.entries.get(&parent) {
                None => new_parents.push(parent),
                Some(FileType::Directory) => break,
                Some(_) => return Err(EntryError::ParentNotDirectory),
            }
        }

        let file_type = match kind {
            EntryKind::Directory => FileType::Directory,
            // Only the top directory has no parent, and nothing may replace it.
            _ if path.as_os_str().is_empty() => return Err(EntryError::PathOutside),
            EntryKind::File => FileType::File,
            EntryKind::Symlink(target) if link_stays_inside(&path, target) => FileType::Symlink,
            EntryKind::Symlink(_) => return Err(EntryError::LinkOutside),
            EntryKind::HardLink(original) if self.type_at(original) == Some(FileType::File) => FileType::File,
            EntryKind::HardLink(_) => return Err(EntryError::DanglingHardLink),
        };

        let key = self.key_of(&path);
        match (self.entries.get(&key), file_type) {
            (None, _) | (Some(FileType::Directory), FileType::Directory) => {}
            _ => return Err(EntryError::Duplicate),
        }

        self.entries.extend(new_parents.into_iter().map(|parent| (parent, FileType::Directory)));
        self.entries.insert(key, file_type);
        self.files += u64::from(file_type != FileType::Directory);
        Ok(path)
    }

    /// Like [`Layout::add`], for an entry of another archive that is moved into the directory `prefix`.
    /// Returns the entry's new path and kind.
    pub fn add_under(
        &mut self,
        prefix: &Path,
        path: &Path,
        kind: Result<EntryKind, EntryError>,
    ) -> Result<(PathBuf, EntryKind), EntryError> {
        let prefixed = |path: &Path| normalize(&prefix.join(normalize(path)?));

        let kind = match kind? {
            EntryKind::HardLink(original) => {
                EntryKind::HardLink(prefixed(&original).ok_or(EntryError::DanglingHardLink)?)
            }
            other => other,
        };
        let path = prefixed(path).ok_or(EntryError::PathOutside)?;
        if path == Path::new(OMISSIONS_FILE) {
            return Err(EntryError::ReservedName);
        }

        Ok((self.add(&path, &kind)?, kind))
    }

    /// Whether there are too many files or too many directories. A parent directory that an entry only implies
    /// counts, and the top directory does not.
    pub(crate) fn is_over_limit(&self) -> bool {
        let directories = (self.entries.len() as u64).saturating_sub(self.files + 1);
        self.files > MAX_ENTRIES || directories > MAX_ENTRIES
    }

    fn type_at(&self, path: &Path) -> Option<FileType> {
        self.entries.get(&self.key_of(&normalize(path)?)).copied()
    }

    /// `path` must be normalized.
    fn key_of(&self, path: &Path) -> u64 {
        self.hasher.hash_one(path.as_os_str())
    }
}

/// Removes the `.` components. Returns `None` if the path is absolute or contains `..`.
pub(crate) fn normalize(path: &Path) -> Option<PathBuf> {
    let mut normalized = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::Normal(name) => normalized.push(name),
            Component::CurDir => {}
            _ => return None,
        }
    }
    Some(normalized)
}

/// A link's target may have `..` only at its start, because only there is each step known to be a real
/// directory and not another link. It may go up no further than the top directory.
fn link_stays_inside(link: &Path, target: &Path) -> bool {
    let mut components = target.components().filter(|component| *component != Component::CurDir).peekable();
    let levels_up = std::iter::from_fn(|| components.next_if_eq(&Component::ParentDir)).count();
    levels_up < link.components().count()
        && components.all(|component| matches!(component, Component::Normal(_)))
}
