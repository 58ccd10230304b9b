//! Chooses the paths that an upload sends.
//!
//! `.tolvoignore` applies to every path. Git's ignore rules apply only to paths that git does not track.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;

use super::git;
use crate::{MAX_FILES_AND_DIRECTORIES, error::Error};

const TOLVO_IGNORE: &str = ".tolvoignore";

/// The paths of one directory that are uploaded.
pub(super) struct Selection {
    /// The canonical path of the uploaded directory.
    pub(super) root: PathBuf,
    /// Paths relative to `root`. Each directory comes just before its contents.
    pub(super) included: BTreeSet<PathBuf>,
    unignored_directories: Vec<PathBuf>,
    /// Why git could not list the tracked files of a repository.
    pub(super) git_errors: Vec<String>,
    /// The ignore files of parent directories apply only inside a repository. Elsewhere they are unrelated.
    is_in_repository: bool,
}

impl Selection {
    pub(super) fn of(directory: &Path) -> Result<Self, Error> {
        let root = canonical_directory(directory)?;
        let is_in_repository = root.ancestors().any(git::is_repository);
        let mut selection = Self {
            root,
            included: BTreeSet::new(),
            unignored_directories: Vec::new(),
            git_errors: Vec::new(),
            is_in_repository,
        };
        selection.include_unignored()?;
        selection.include_tracked()?;
        Ok(selection)
    }

    /// Lists the outermost paths that are not included, shallowest first. A directory ends with `/`.
    pub(super) fn ignored<'a>(
        &self,
        included_directories: impl Iterator<Item = &'a Path>,
    ) -> Result<Vec<String>, Error> {
        let included: HashSet<&OsStr> = self.included.iter().map(|path| path.as_os_str()).collect();
        let mut ignored = Vec::new();
        for directory in included_directories.chain([Path::new("")]) {
            let source = self.root.join(directory);
            for entry in fs::read_dir(&source).map_err(|error| Error::unreadable(&source, error))? {
                let entry = entry?;
                let path = directory.join(entry.file_name());
                if entry.file_name() != ".git" && !included.contains(path.as_os_str()) {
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
        let entries = self.walk(&walker)?;
        let directories = entries.iter().filter(|(_, is_directory)| *is_directory);
        self.unignored_directories = directories.map(|(path, _)| path.clone()).collect();
        self.included = entries.into_iter().map(|(path, _)| path).collect();
        Ok(())
    }

    /// Walks a second time, without git's rules, and only towards the tracked paths that are still missing.
    /// Unlike git's own list, a walk applies `.tolvoignore`, follows no link, and skips deleted files.
    fn include_tracked(&mut self) -> Result<(), Error> {
        let mut missing = self.tracked_paths();
        missing.retain(|path| !self.included.contains(path));
        if missing.is_empty() {
            return Ok(());
        }
        let missing_with_parents: HashSet<PathBuf> =
            missing.iter().flat_map(|path| path.ancestors()).map(|path| self.root.join(path)).collect();

        let mut walker = self.walker();
        walker.git_ignore(false).git_exclude(false).git_global(false);
        walker.filter_entry(move |entry| missing_with_parents.contains(entry.path()));

        for (path, _) in self.walk(&walker)?.iter().filter(|(path, _)| missing.contains(path)) {
            let ancestors = path.ancestors().filter(|ancestor| !ancestor.as_os_str().is_empty());
            self.included.extend(ancestors.map(Path::to_owned));
        }
        Ok(())
    }

    /// Lists what is tracked by the repository around the root, by those inside it, and by their submodules.
    fn tracked_paths(&mut self) -> HashSet<PathBuf> {
        let mut pending: BTreeSet<PathBuf> = self
            .unignored_directories
            .iter()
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

    /// Returns each path, and whether it is a directory. Fails on an ignore file that cannot be parsed, because the files
    /// that it names would be uploaded.
    fn walk(&self, walker: &WalkBuilder) -> Result<Vec<(PathBuf, bool)>, Error> {
        let mut paths = Vec::new();
        for entry in walker.build().skip(1) {
            let entry = entry.map_err(|error| Error::unreadable(&self.root, error))?;
            if let Some(error) = entry.error() {
                return Err(Error::unreadable(&self.root, error));
            }

            let name = entry.file_name();
            if (name == ".gitignore" || name == TOLVO_IGNORE) && has_only_cr_line_ends(entry.path()) {
                return Err(Error::unreadable(
                    entry.path(),
                    "its lines end in CR alone; save it with LF or CRLF",
                ));
            }

            paths.push((self.relative(entry.path()), entry.file_type().is_some_and(|kind| kind.is_dir())));
            if paths.len() as u64 > MAX_FILES_AND_DIRECTORIES {
                return Err(Error::too_many_entries());
            }
        }
        Ok(paths)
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
