//! Chooses the paths that an upload sends.
//!
//! `.tolvoignore` applies to every path. Git's ignore rules apply only to paths that git does not track.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;

use super::{
    git,
    inspect::{Inspected, inspect},
};
use crate::{MAX_FILES_AND_DIRECTORIES, error::Error, layout::EntryKind, parallel::map_while_producing};

const TOLVO_IGNORE: &str = ".tolvoignore";

/// The paths of one directory that are uploaded.
pub(super) struct Selection {
    /// The canonical path of the uploaded directory.
    pub(super) root: PathBuf,
    /// Paths relative to `root`. Each directory comes just before its contents.
    pub(super) included: BTreeMap<PathBuf, Inspected>,
    /// Why git could not list the tracked files of a repository.
    pub(super) git_errors: Vec<String>,
    /// The ignore files of parent directories apply only inside a repository. Elsewhere they are unrelated.
    is_in_repository: bool,
}

impl Selection {
    pub(super) fn of(directory: &Path) -> Result<Self, Error> {
        let root = canonical_directory(directory)?;
        let is_in_repository = root.ancestors().any(git::is_repository);
        let mut selection =
            Self { root, included: BTreeMap::new(), git_errors: Vec::new(), is_in_repository };
        selection.include_unignored()?;
        selection.include_tracked()?;
        Ok(selection)
    }

    /// Lists the outermost paths that are not included, shallowest first. A directory ends with `/`.
    pub(super) fn ignored(&self) -> Result<Vec<String>, Error> {
        let mut included_counts = HashMap::<&Path, usize>::new();
        let parents: Vec<_> = self.included.keys().filter_map(|path| path.parent()).collect();
        for siblings in parents.chunk_by(|first, second| first.as_os_str() == second.as_os_str()) {
            *included_counts.entry(siblings[0]).or_default() += siblings.len();
        }

        let mut ignored = Vec::new();
        for directory in self.included_directories().chain([Path::new("")]) {
            let source = self.root.join(directory);
            let entries: Vec<_> =
                fs::read_dir(&source).map_err(|error| Error::unreadable(&source, error))?.collect();
            // In most directories nothing is ignored, and counting shows that soonest.
            if Some(&entries.len()) == included_counts.get(directory) {
                continue;
            }
            for entry in entries {
                let entry = entry?;
                let path = directory.join(entry.file_name());
                if entry.file_name() != ".git" && !self.included.contains_key(&path) {
                    let suffix = if entry.file_type()?.is_dir() { "/" } else { "" };
                    ignored.push((path.components().count(), format!("{}{suffix}", path.display())));
                }
            }
        }

        ignored.sort();
        Ok(ignored.into_iter().map(|(_depth, name)| name).collect())
    }

    fn include_unignored(&mut self) -> Result<(), Error> {
        let mut walker = self.walker();
        walker.filter_entry(|entry| entry.file_name() != ".git");
        self.included = self.walk(&walker)?.into_iter().collect();
        Ok(())
    }

    fn included_directories(&self) -> impl Iterator<Item = &Path> {
        let directories = self.included.iter().filter(|(_, entry)| entry.kind == Ok(EntryKind::Directory));
        directories.map(|(path, _)| path.as_path())
    }

    /// Walks a second time, without git's rules, and only towards the tracked paths that are still missing.
    /// Unlike git's own list, a walk applies `.tolvoignore`, follows no link, and skips deleted files.
    fn include_tracked(&mut self) -> Result<(), Error> {
        let mut missing = self.tracked_paths();
        missing.retain(|path| !self.included.contains_key(path));
        if missing.is_empty() {
            return Ok(());
        }
        let missing_with_parents: HashSet<PathBuf> =
            missing.iter().flat_map(|path| path.ancestors()).map(|path| self.root.join(path)).collect();

        let mut walker = self.walker();
        walker.git_ignore(false).git_exclude(false).git_global(false);
        walker.filter_entry(move |entry| missing_with_parents.contains(entry.path()));

        let found: BTreeMap<PathBuf, Inspected> = self.walk(&walker)?.into_iter().collect();
        let needed = found.keys().filter(|path| missing.contains(*path)).flat_map(|path| path.ancestors());
        let entries = needed.filter_map(|path| found.get_key_value(path));
        self.included.extend(entries.map(|(path, entry)| (path.clone(), entry.clone())));
        Ok(())
    }

    /// Lists what is tracked by the repository around the root, by those inside it, and by their submodules.
    fn tracked_paths(&mut self) -> HashSet<PathBuf> {
        let mut pending: BTreeSet<PathBuf> = self
            .included_directories()
            .map(|directory| self.root.join(directory))
            .filter(|directory| git::is_repository(directory))
            .chain(self.is_in_repository.then(|| self.root.clone()))
            .collect();

        let mut tracked = HashSet::new();
        while let Some(repository) = pending.pop_first() {
            match git::tracked_paths(&repository) {
                Ok(paths) => {
                    let is_submodule = |path: &&PathBuf| {
                        **path != repository && is_directory(path) && git::is_repository(path)
                    };
                    pending.extend(paths.iter().filter(is_submodule).cloned());
                    tracked.extend(paths.iter().map(|path| self.relative(path)));
                }
                Err(error) => self.git_errors.push(error),
            }
        }
        tracked
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.root).unwrap_or(path).to_owned()
    }

    fn walker(&self) -> WalkBuilder {
        let mut walker = WalkBuilder::new(&self.root);
        walker.hidden(false).ignore(false).add_custom_ignore_filename(TOLVO_IGNORE);
        // A set is built much faster from paths that are in order already.
        walker.sort_by_file_path(|first, second| first.as_os_str().cmp(second.as_os_str()));
        walker.require_git(self.is_in_repository).parents(self.is_in_repository);
        walker
    }

    /// Returns each path with what the file system says about it. Fails on an ignore file that cannot be parsed, because
    /// the files that it names would be uploaded.
    fn walk(&self, walker: &WalkBuilder) -> Result<Vec<(PathBuf, Inspected)>, Error> {
        let entries = (1..).zip(walker.build().skip(1)).map(|(count, entry)| {
            let entry = entry.map_err(|error| Error::unreadable(&self.root, error))?;
            match entry.error() {
                Some(error) => Err(Error::unreadable(&self.root, error)),
                None if count > MAX_FILES_AND_DIRECTORIES => Err(Error::too_many_entries()),
                None => Ok(entry),
            }
        });
        map_while_producing(entries, |entry| {
            let name = entry.file_name();
            if (name == ".gitignore" || name == TOLVO_IGNORE) && has_only_cr_line_ends(entry.path()) {
                return Err(Error::unreadable(
                    entry.path(),
                    "its lines end in CR alone; save it with LF or CRLF",
                ));
            }
            Ok((self.relative(entry.path()), inspect(entry.path())?))
        })
    }
}

pub(super) fn canonical_directory(directory: &Path) -> Result<PathBuf, Error> {
    let root = fs::canonicalize(directory).map_err(|error| Error::unreadable(directory, error))?;
    if root.is_dir() {
        Ok(root)
    } else {
        Err(Error::Invalid(format!("{} is a file; name the directory that contains it", directory.display())))
    }
}

/// The parser would read such a file as one line, which matches nothing.
fn has_only_cr_line_ends(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| text.contains(&b'\r') && !text.contains(&b'\n'))
}

/// Whether `path` is a directory, and not a link to one.
fn is_directory(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| metadata.is_dir())
}
