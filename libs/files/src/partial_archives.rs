//! Resumes the collection of an attempt's files after a reload, a restart or a broken connection.
//!
//! While a large archive is written, its temporary file has a second name, which outlasts the collection. The next
//! collection tells the cluster a digest of what that file holds. If the cluster's files have the same digest, it sends
//! only the rest. `select_files.sh` describes that reply.

use std::{
    fs::{self, File},
    io::{self, BufReader, Read, Write},
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::Arc,
};

use flate2::bufread::MultiGzDecoder;
use sha2::{Digest as _, Sha256};
use tolvo_archive::{Attributes, Entry, EntryKind, Modes, TarWriter, for_each_entry, tree::digest_of};
use tolvo_model::Digest;

use crate::{
    error::Error,
    script_reply::{Listing, copy_listing},
    store::{ArchiveId, FileStore},
    stream::{ByteStream, StreamReader, run_blocking, write_blocking},
    temp_file::PARTIAL_ARCHIVE_PREFIX,
};

/// A smaller collection just starts again.
pub(crate) const MIN_RESUMED_BYTES: u64 = 8 << 20;
/// Files up to this size are always sent again. No symbolic link is larger, so the script need not tell them apart.
const MAX_RESENT_FILE_BYTES: u64 = 4096;
const MIB: u64 = 1 << 20;

/// What interrupted collections have left of one archive.
#[derive(Clone)]
pub(crate) struct PartialArchives {
    directory: Arc<Path>,
    name_prefix: String,
    received: Option<Received>,
}

/// The large files at the start of a partial archive.
#[derive(Clone)]
struct Received {
    archive: PathBuf,
    whole_files: u64,
    /// How much there is of the file after the whole ones.
    mebibytes: u64,
    /// A digest of each file's `SIZE PATH` line and content.
    digest: Digest,
}

impl PartialArchives {
    /// Reads the largest partial archive of `id`, and removes the others.
    pub(crate) async fn find(store: &FileStore, id: &ArchiveId) -> Result<Self, Error> {
        let name_prefix =
            format!("{PARTIAL_ARCHIVE_PREFIX}{}", digest_of(id.archive_key().as_ref().as_bytes()));
        let found = Self { directory: store.incoming_dir.clone(), name_prefix, received: None };
        run_blocking(move || {
            let mut archives = found.list();
            archives.sort_by_cached_key(|archive| fs::metadata(archive).map_or(0, |metadata| metadata.len()));
            let received = archives.pop().map(Received::read);
            remove_files(archives);
            Ok(Self { received, ..found })
        })
        .await
    }

    /// The script's argument `RECEIVED`.
    pub(crate) fn script_argument(&self) -> String {
        let describe = |Received { whole_files, mebibytes, digest, .. }: &Received| {
            format!("{whole_files}:{mebibytes}:{digest}")
        };
        self.received.as_ref().map(describe).unwrap_or_default()
    }

    /// Turns the script's reply into the one that it would have sent if nothing had been received.
    pub(crate) fn complete(&self, reply: ByteStream) -> ByteStream {
        let Some(received) = self.received.clone() else { return reply };
        let partial_archives = self.clone();
        write_blocking(move |output| {
            let mut reply = StreamReader::new(reply);
            if copy_listing(&mut reply, output)?.is_resumed {
                let mut writer = TarWriter::new(&mut *output, Modes::PRIVATE_WRITES);
                received.write_files(&mut reply, &mut writer).inspect_err(|error| {
                    if matches!(error, Error::InvalidArchive(_)) {
                        partial_archives.remove();
                    }
                })?;
                writer.finish()?;
            }
            io::copy(&mut reply, output)?;
            Ok(output.flush()?)
        })
    }

    /// Keeps what is going to be written to `temp_file`. That only saves time, so a failure is ignored.
    pub(crate) fn keep(&self, temp_file: &Path, listing: &Listing) {
        if listing.bytes >= MIN_RESUMED_BYTES {
            let name = format!("{}{}", self.name_prefix, temp_file.file_name().unwrap_or_default().display());
            let _ = fs::hard_link(temp_file, self.directory.join(name));
        }
    }

    pub(crate) fn remove(&self) {
        remove_files(self.list());
    }

    fn list(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.directory).into_iter().flatten().flatten();
        let own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&self.name_prefix));
        own.map(|entry| entry.path()).collect()
    }
}

/// A file that stays is removed later, as an abandoned one.
fn remove_files(files: Vec<PathBuf>) {
    for file in files {
        let _ = fs::remove_file(file);
    }
}

impl Received {
    fn read(archive: PathBuf) -> Self {
        let mut hasher = Sha256::new();
        let mut whole_files = 0;
        let mut mebibytes = 0;
        let mut chunk = Vec::new();
        // The archive has no proper end, so reading it fails sooner or later.
        let _ = for_each_large_file(&archive, |entry, path| {
            let size = entry.size();
            let mut remaining = size;
            while remaining > 0 {
                chunk.resize(remaining.min(MIB) as usize, 0);
                entry.read_exact(&mut chunk)?;
                if mebibytes == 0 {
                    hasher.update(
                        [format!("{size} ./").as_bytes(), path.as_os_str().as_encoded_bytes(), b"\n"]
                            .concat(),
                    );
                }
                hasher.update(&chunk);
                remaining -= chunk.len() as u64;
                mebibytes += 1;
            }
            whole_files += 1;
            mebibytes = 0;
            Ok(ControlFlow::Continue(()))
        });
        Self { archive, whole_files, mebibytes, digest: Digest::of(hasher.finalize().into()) }
    }

    /// Writes the received files. `reply` starts with the rest of the one that is incomplete.
    fn write_files(&self, reply: &mut impl Read, writer: &mut TarWriter<impl Write>) -> Result<(), Error> {
        let mut missing_files = self.whole_files + u64::from(self.mebibytes > 0);
        if missing_files == 0 {
            return Ok(());
        }
        let is_complete = for_each_large_file(&self.archive, |entry, path| {
            missing_files -= 1;
            let attributes = Attributes::of(entry);
            let present =
                if missing_files == 0 && self.mebibytes > 0 { self.mebibytes * MIB } else { attributes.size };
            let content = entry.take(present).chain(reply.take(attributes.size.saturating_sub(present)));
            writer.append(path, &EntryKind::File, attributes, content).map_err(|error| {
                match error.downcast() {
                    Ok(transfer_error) => transfer_error,
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Error::Io(error),
                    Err(error) => Error::InvalidArchive(format!("a file could not be resumed: {error}")),
                }
            })?;
            Ok(if missing_files == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?
        .is_break();
        if is_complete {
            Ok(())
        } else {
            Err(Error::InvalidArchive("the partial archive has changed".to_owned()))
        }
    }
}

fn for_each_large_file(
    archive: &Path,
    mut visit: impl FnMut(&mut Entry, &Path) -> Result<ControlFlow<()>, Error>,
) -> Result<ControlFlow<()>, Error> {
    let mut outcome = Ok(ControlFlow::Continue(()));
    let read_result =
        for_each_entry(MultiGzDecoder::new(BufReader::new(File::open(archive)?)), |entry, path, _| {
            if entry.size() > MAX_RESENT_FILE_BYTES {
                outcome = visit(entry, path);
            }
            match outcome {
                Ok(ControlFlow::Continue(())) => Ok(()),
                // Only an error ends the walk early.
                _ => Err(io::Error::from(io::ErrorKind::Interrupted).into()),
            }
        });
    if let Ok(ControlFlow::Continue(())) = outcome {
        read_result?;
    }
    outcome
}
