//! Streams a set of files as a tar archive.

use std::{
    collections::HashSet,
    io::{self, Write},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use flate2::Compression;
use futures::{StreamExt, TryStreamExt};
use tolvo_archive::{ArchiveWriter, Attributes, EntryKind, Modes, TarWriter};

use super::FileSet;
use crate::stream::{ByteStream, write_blocking};

/// What goes into a stream, and under which names.
pub struct TarOptions {
    /// The directory of the archive that holds the files.
    pub directory: PathBuf,
    pub modes: Modes,
    /// The entries that the receiver has already.
    pub skipped: HashSet<PathBuf>,
    /// The name of an empty file that comes last. `tar` does not notice if a stream ends between two entries.
    pub end_marker: PathBuf,
}

/// How far a transfer has got.
#[derive(Debug, Default)]
pub struct TransferProgress {
    sent: AtomicU64,
    skipped: AtomicU64,
}

impl TransferProgress {
    pub fn add_sent(&self, bytes: u64) {
        self.sent.fetch_add(bytes, Relaxed);
    }

    /// Records how much the receiver had before this transfer.
    pub fn start(&self, skipped_bytes: u64) {
        self.sent.store(0, Relaxed);
        self.skipped.store(skipped_bytes, Relaxed);
    }

    /// Counts the bytes of `stream` as they are read.
    pub fn count(self: &Arc<Self>, stream: ByteStream) -> ByteStream {
        let progress = self.clone();
        stream.inspect_ok(move |chunk| progress.add_sent(chunk.len() as u64)).boxed()
    }

    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// The bytes that the receiver has.
    pub fn done(&self) -> u64 {
        self.sent() + self.skipped.load(Relaxed)
    }
}

impl FileSet {
    /// Streams the files as a `.tar.gz` archive.
    pub fn archive(&self) -> ByteStream {
        let files = self.clone();
        write_blocking(move |output| {
            let mut writer = ArchiveWriter::new(output, Compression::default());
            files.for_each_entry(|entry, content| {
                writer.append(&entry.path, &entry.kind, entry.attributes, content.read_from(0)?)
            })?;
            Ok(writer.finish()?.flush()?)
        })
    }

    /// Streams the files uncompressed, for a cluster's `tar` to unpack.
    pub fn tar(&self, options: TarOptions) -> ByteStream {
        let files = self.clone();
        write_blocking(move |output| {
            let TarOptions { directory, modes, skipped, end_marker } = options;
            let mut writer = TarWriter::new(output, modes);
            files.for_each_entry(|entry, content| {
                if skipped.contains(&entry.path) {
                    return Ok(());
                }
                let kind = match &entry.kind {
                    EntryKind::HardLink(original) => &EntryKind::HardLink(directory.join(original)),
                    kind => kind,
                };
                writer.append(&directory.join(&entry.path), kind, entry.attributes, content.read_from(0)?)
            })?;
            writer.append(&end_marker, &EntryKind::File, Attributes::UPLOADED, io::empty())?;
            Ok(writer.finish()?.flush()?)
        })
    }
}
