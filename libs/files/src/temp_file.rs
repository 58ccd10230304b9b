//! The temporary files that uploads and output archives are written to before they are stored.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    time::{Duration, SystemTime},
};

use tempfile::NamedTempFile;
use tolvo_model::ByteSize;

/// Begins the name of a file that is kept for resuming a collection.
pub(crate) const PARTIAL_ARCHIVE_PREFIX: &str = "partial-";
/// If `files.reserve` is not set, a tenth of the disk is left free, within these bounds.
const MAX_DEFAULT_RESERVE: ByteSize = ByteSize::from_gib(2);
const MIN_DEFAULT_RESERVE: ByteSize = ByteSize::from_mib(128);
/// A disk with fewer free inodes than this counts as full.
const RESERVED_INODES: u64 = 1000;
const BYTES_BETWEEN_SPACE_CHECKS: u64 = 256 << 10;
/// A file that nothing has written to for this long was left by a gateway that crashed.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

/// How much room a disk has.
pub(crate) struct DiskSpace {
    /// The free bytes, less the reserve.
    pub(crate) available: u64,
    pub(crate) reserve: u64,
}

impl DiskSpace {
    /// Measures the disk that holds `path`.
    pub(crate) fn of(path: &Path, reserve: Option<ByteSize>) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(path)?;
        let total = disk.f_blocks.saturating_mul(disk.f_frsize);
        // A file system that has no fixed number of inodes reports that it has none.
        let is_out_of_inodes = disk.f_files > 0 && disk.f_favail < RESERVED_INODES;
        let free = if is_out_of_inodes { 0 } else { disk.f_bavail.saturating_mul(disk.f_frsize) };
        let reserve = reserve.map_or_else(|| default_reserve(total), ByteSize::bytes);
        Ok(Self { available: free.saturating_sub(reserve), reserve })
    }
}

/// The reserve is at most half of the disk, so that a very small disk can still store something.
fn default_reserve(disk_size: u64) -> u64 {
    (disk_size / 10).clamp(MIN_DEFAULT_RESERVE.bytes(), MAX_DEFAULT_RESERVE.bytes()).min(disk_size / 2)
}

/// Returns the free bytes of the disk that holds `path`, minus the reserve.
pub(crate) fn available_space(path: &Path, reserve: Option<ByteSize>) -> io::Result<u64> {
    Ok(DiskSpace::of(path, reserve)?.available)
}

/// Removes the temporary files that crashed gateways have left in `directory`.
pub(crate) fn remove_abandoned(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)?.flatten() {
        // Failures are ignored, because another replica may be removing the file too.
        if is_abandoned(&entry.path()).unwrap_or(false) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// A writer locks its file before the first byte. The age decides for an empty file, on a disk that has no locks,
/// and for a partial archive, which waits for its next writer.
fn is_abandoned(path: &Path) -> io::Result<bool> {
    let file = fs::File::options().write(true).open(path)?;
    let metadata = file.metadata()?;
    let is_partial =
        path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PARTIAL_ARCHIVE_PREFIX));
    let has_lost_its_writer = !is_partial && metadata.len() > 0 && file.try_lock().is_ok();
    Ok(has_lost_its_writer || metadata.modified()? + ABANDONED_AFTER < SystemTime::now())
}

/// A temporary file whose writes fail before they fill the disk. The file is removed when it is dropped.
pub(crate) struct TempArchiveFile {
    pub(crate) file: NamedTempFile,
    reserve: Option<ByteSize>,
    bytes_since_check: u64,
}

impl TempArchiveFile {
    pub(crate) fn new(directory: &Path, reserve: Option<ByteSize>) -> io::Result<Self> {
        let file = NamedTempFile::new_in(directory)?;
        // The lock tells `remove_abandoned` that the file is in use. Not every disk supports locks.
        let _ = file.as_file().try_lock();
        Ok(Self { file, reserve, bytes_since_check: 0 })
    }
}

impl Write for TempArchiveFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // The free space is checked again and again, because several files may be written at once.
        if self.bytes_since_check >= BYTES_BETWEEN_SPACE_CHECKS {
            if available_space(self.file.path(), self.reserve)? == 0 {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.bytes_since_check = 0;
        }

        let count = self.file.write(bytes)?;
        self.bytes_since_check += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
