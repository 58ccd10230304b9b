//! Unpacks a download on the user's machine.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use flate2::read::MultiGzDecoder;

use crate::{
    digest::sha256,
    error::Error,
    layout::{EntryError, EntryKind, Layout, normalize},
    omissions::Omissions,
    platform::Platform,
    read::{Entry, for_each_entry, invalid_entry},
};

/// What happens to an existing file that has the same name as one in the archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExistingFiles {
    Replace,
    /// The existing file is kept if it is newer than the archive's.
    KeepIfNewer,
}

/// The result of unpacking an archive.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unpacked {
    /// The number of files, including those in `kept`.
    pub files: u64,
    /// The total size of those files.
    pub bytes: u64,
    /// The newer files that were kept although they differ from the archive's.
    pub kept: Vec<PathBuf>,
    /// What the archive says was left out of it, and the entries that cannot be created on this system.
    pub omissions: Vec<String>,
}

/// Unpacks a download into `directory`. No link is followed out of `directory`, not even an existing one.
pub fn unpack(packed: impl Read, directory: &Path, existing: ExistingFiles) -> Result<Unpacked, Error> {
    unpack_on(Platform::HOST, packed, directory, existing)
}

pub(crate) fn unpack_on(
    platform: Platform,
    packed: impl Read,
    directory: &Path,
    existing: ExistingFiles,
) -> Result<Unpacked, Error> {
    let mut checker = EntryChecker::new(platform);
    let mut unpacked = Unpacked::default();
    let mut omissions = Omissions::default();

    for_each_entry(MultiGzDecoder::new(packed), |entry, path, kind| {
        if omissions.read_if_list(entry, path)? {
            return Ok(());
        }
        let decision = kind.and_then(|kind| checker.check(&entry.path_bytes(), path, &kind));
        if let Decision::Skip(reason) = decision.map_err(|error| invalid_entry(path, error))? {
            omissions.add_file(path, reason);
            return Ok(());
        }

        // The directory is created late, so that a download that brings nothing leaves nothing.
        if unpacked.files == 0 {
            fs::create_dir_all(directory)?;
        }
        let is_directory = entry.header().entry_type().is_dir();
        unpacked.files += u64::from(!is_directory);
        unpacked.bytes += entry.size();

        let destination = directory.join(path);
        if existing == ExistingFiles::KeepIfNewer && is_newer_than(&destination, entry) {
            if !has_same_content(&destination, entry)? {
                unpacked.kept.push(destination);
            }
            return Ok(());
        }
        // Unpacking a directory over a link would change the permissions of the link's target.
        if is_directory && destination.is_symlink() {
            return Ok(());
        }

        entry.unpack_in(directory).map_err(|error| unwritable(path, &error))?;
        Ok(())
    })?;

    Ok(Unpacked { omissions: omissions.into_lines(), ..unpacked })
}

pub(crate) enum Decision {
    Unpack,
    /// The entry is valid on Linux, but cannot be created here. The reason continues a sentence after "it".
    Skip(&'static str),
}

/// Applies the layout rules and those of the platform.
pub(crate) struct EntryChecker {
    platform: Platform,
    layout: Layout,
    /// The same entries as a file system that ignores case sees them.
    lowercase_layout: Layout,
    skipped: HashSet<PathBuf>,
}

impl EntryChecker {
    pub(crate) fn new(platform: Platform) -> Self {
        Self {
            platform,
            layout: Layout::default(),
            lowercase_layout: Layout::default(),
            skipped: HashSet::new(),
        }
    }

    /// An error means that the whole archive is refused.
    pub(crate) fn check(
        &mut self,
        raw_path: &[u8],
        path: &Path,
        kind: &EntryKind,
    ) -> Result<Decision, EntryError> {
        let decision = self.decide(raw_path, path, kind)?;
        if matches!(decision, Decision::Skip(_)) {
            self.skipped.insert(normalize(path).unwrap_or_else(|| path.to_owned()));
        }
        Ok(decision)
    }

    fn decide(&mut self, raw_path: &[u8], path: &Path, kind: &EntryKind) -> Result<Decision, EntryError> {
        if !self.platform.allows_path(raw_path) {
            return Ok(Decision::Skip("has a name that this operating system does not allow"));
        }
        match kind {
            EntryKind::Symlink(_) if !self.platform.has_symlinks() => {
                return Ok(Decision::Skip("is a symbolic link, and Tolvo creates none on Windows"));
            }
            EntryKind::HardLink(original) if self.was_skipped(original) => {
                return Ok(Decision::Skip("is a hard link to a file that is left out"));
            }
            _ => {}
        }

        self.layout.add(path, kind)?;

        if self.platform.ignores_case() {
            let lowercase_kind = match kind {
                EntryKind::HardLink(original) => EntryKind::HardLink(lowercase(original)),
                other => other.clone(),
            };
            if self.lowercase_layout.add(&lowercase(path), &lowercase_kind).is_err() {
                return Ok(Decision::Skip("collides with a name that differs only in upper and lower case"));
            }
        }
        Ok(Decision::Unpack)
    }

    fn was_skipped(&self, path: &Path) -> bool {
        self.skipped.contains(normalize(path).as_deref().unwrap_or(path))
    }
}

fn lowercase(path: &Path) -> PathBuf {
    path.to_string_lossy().to_lowercase().into()
}

/// Whether `path` is a regular file that was modified after the entry.
fn is_newer_than(path: &Path, entry: &Entry) -> bool {
    let Some(metadata) = fs::symlink_metadata(path).ok().filter(Metadata::is_file) else { return false };
    let since_epoch = metadata.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.map(|elapsed| elapsed.as_secs()) > entry.header().mtime().ok()
}

fn has_same_content(path: &Path, entry: &mut Entry) -> io::Result<bool> {
    Ok(fs::metadata(path)?.len() == entry.size() && sha256(entry)? == sha256(File::open(path)?)?)
}

/// The `tar` crate wraps the system's error in messages that only repeat the path, so the root cause is shown.
fn unwritable(path: &Path, error: &io::Error) -> Error {
    let mut cause: &dyn std::error::Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    Error::Invalid(format!("cannot write `{}`: {cause}", path.display()))
}
