//! Resumes the download of an archive from another gateway after a reload, a restart or a broken connection.
//!
//! A gateway stores such an archive only after it has unpacked and checked it, and HTTP can continue only the packed
//! bytes. Those of a large archive are therefore kept in a file until the archive is stored.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{
    error::Error,
    partial_archives::MIN_RESUMED_BYTES,
    resume_at::ResumeAt,
    store::{ArchiveId, FileStore},
    stream::{ByteStream, CHUNK_SIZE, read_blocking, run_blocking},
    temp_file::PARTIAL_ARCHIVE_PREFIX,
};

/// The packed bytes are kept only if the disk has room for this many copies of them.
const MIN_COPIES_OF_ROOM: u64 = 3;

/// The `.tar.gz` archive that another gateway sends, from `offset` on.
pub struct RemoteArchive {
    pub bytes: ByteStream,
    pub offset: u64,
    /// The size of the whole archive, or 0 if it is not known.
    pub size: u64,
    /// Only an archive with a version can be resumed.
    pub version: Option<String>,
}

/// What has arrived of one archive.
#[derive(Clone)]
pub(crate) struct PartialDownload {
    /// The path of the two files, without their extensions.
    base_path: PathBuf,
    pub(crate) resume_at: Option<ResumeAt>,
    room: u64,
}

impl PartialDownload {
    pub(crate) async fn find(store: &FileStore, id: &ArchiveId) -> Result<Self, Error> {
        let digest = crate::digest_of(id.archive_key().as_ref().as_bytes());
        let base_path = store.incoming_dir.join(format!("{PARTIAL_ARCHIVE_PREFIX}download-{digest}"));
        let found = Self { base_path, resume_at: None, room: store.outputs_limit().bytes() };
        run_blocking(move || {
            let version = fs::read_to_string(found.version_path()).ok();
            // The last byte is asked for again, because a range cannot be empty.
            let offset = fs::metadata(found.bytes_path()).ok().and_then(|file| file.len().checked_sub(1));
            let resume_at = offset.filter(|_| version.is_some()).map(|offset| ResumeAt { offset, version });
            Ok(Self { resume_at, ..found })
        })
        .await
    }

    /// Gives `read` the whole archive, of which `archive` may be only the rest.
    pub(crate) async fn read<T: Send + 'static>(
        partial: Option<Self>,
        archive: RemoteArchive,
        read: impl FnOnce(&mut dyn BufRead) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let RemoteArchive { bytes, offset, size, version } = archive;
        let Some(partial) = partial else { return read_blocking(bytes, |mut all| read(&mut all)).await };

        let keeper = partial.clone();
        let result = read_blocking(bytes, move |mut rest| {
            let Some(copy) = keeper.open(offset, size, version.as_deref())? else { return read(&mut rest) };
            let start = File::open(keeper.bytes_path())?.take(offset);
            let rest = CopyingReader { source: rest, copy, position: offset };
            read(&mut BufReader::with_capacity(CHUNK_SIZE, start.chain(rest)))
        })
        .await;
        // After any other error, the bytes that were kept may be its cause.
        if !matches!(result, Ok(_) | Err(Error::Transfer(_))) {
            partial.remove();
        }
        result
    }

    pub(crate) fn remove(&self) {
        // A file that stays is removed later, as an abandoned one.
        let _ = fs::remove_file(self.version_path());
        let _ = fs::remove_file(self.bytes_path());
    }

    /// Opens the file that keeps the archive's bytes, unless they are not worth keeping.
    fn open(&self, offset: u64, size: u64, version: Option<&str>) -> io::Result<Option<File>> {
        if offset > 0 {
            return File::options().write(true).open(self.bytes_path()).map(Some);
        }
        self.remove();
        let is_worth_keeping = (MIN_RESUMED_BYTES..=self.room / MIN_COPIES_OF_ROOM).contains(&size);
        let Some(version) = version.filter(|_| is_worth_keeping) else { return Ok(None) };
        let file = create_private_file(&self.bytes_path())?;
        create_private_file(&self.version_path())?.write_all_at(version.as_bytes(), 0)?;
        Ok(Some(file))
    }

    fn version_path(&self) -> PathBuf {
        self.base_path.with_extension("version")
    }

    fn bytes_path(&self) -> PathBuf {
        self.base_path.with_extension("bytes")
    }
}

fn create_private_file(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// Writes all that it reads to a file. It names each position, so two downloads of one version cannot harm each other.
struct CopyingReader<R> {
    source: R,
    copy: File,
    position: u64,
}

impl<R: Read> Read for CopyingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.copy.write_all_at(&buffer[..count], self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}
