//! Stores the files that a job's `checkpoint` names.
//!
//! A checkpoint is stored whole or not at all, so one that fails never replaces an earlier one.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    path::{Path, PathBuf},
};

use flate2::bufread::MultiGzDecoder;
use sha2::{Digest as _, Sha256};
use tolvo_archive::{Attributes, Entry, EntryError, EntryKind, MAX_ENTRIES, for_each_entry};
use tolvo_model::{ByteSize, Digest, Timestamp, record::Checkpoint};

use crate::{
    collector::Disk,
    download::{PathFilter, without_dots},
    error::Error,
    partial_download::{PartialDownload, RemoteArchive},
    pending_archive::PendingArchive,
    script::{FileScript, ReplyKind, Selection},
    script_reply::{Listing, read_archives},
    store::{ArchiveId, ArchiveKind, FileStore},
    stream::{ByteStream, read_blocking},
};

/// Gathers the checkpoint of one attempt. If its nodes have disks of their own, the first node must come last.
pub struct CheckpointWriter {
    store: FileStore,
    patterns: Vec<String>,
    /// The directory in which the job started, from the one in which scripts run.
    start: String,
    limit: u64,
    archive: PendingArchive,
    /// A digest of each entry.
    digests: BTreeMap<PathBuf, [u8; 32]>,
    /// Why the checkpoint is not whole.
    problem: Option<String>,
}

/// What has become of a checkpoint.
pub enum CheckpointOutcome {
    /// The checkpoint is stored, and counts this many bytes against the quota.
    Stored(Checkpoint, u64),
    NoFiles,
    /// The files were not stored, for a reason that users may see.
    Incomplete(String),
}

impl CheckpointWriter {
    /// `room` is what the project's quota allows. The files of a disk that is about to be deleted may exceed it.
    pub fn new(store: &FileStore, patterns: &[String], disk: &Disk, room: u64) -> Result<Self, Error> {
        let (start, allowed) = match disk {
            Disk::Persistent => (".", room),
            Disk::Ephemeral { workdir } => (workdir.as_str(), room.max(store.room_beyond_quota())),
        };
        Ok(Self {
            store: store.clone(),
            patterns: patterns.to_vec(),
            start: start.to_owned(),
            limit: allowed.min(store.outputs_limit().bytes()),
            archive: PendingArchive::new(store, ArchiveKind::Checkpoint)?,
            digests: BTreeMap::new(),
            problem: None,
        })
    }

    /// Continues an interrupted save of the archive `id`, and lets a later one continue this.
    pub async fn resuming(mut self, id: &ArchiveId) -> Result<Self, Error> {
        self.archive.resume(&self.store, id).await?;
        Ok(self)
    }

    /// The script that sends the files of a command that has ended.
    pub fn script(&self) -> FileScript {
        self.archive.shorten_script(self.script_for(Selection::Matching))
    }

    /// The script that sends the files of a running command, and reports an error if any is being written.
    pub fn script_while_running(&self) -> FileScript {
        self.script_for(Selection::Settled)
    }

    fn script_for(&self, selection: Selection) -> FileScript {
        let reply = ReplyKind::Archive { max_bytes: self.limit, max_files: MAX_ENTRIES };
        FileScript::new(selection, reply, &self.start, &self.patterns)
    }

    /// Adds the reply to one of the scripts.
    ///
    /// Every node has started with a copy of the whole checkpoint. With `changed_since`, the files that are older are
    /// left out, so that a node's old copy cannot hide what another node has written.
    pub async fn add_reply(
        mut self,
        reply: ByteStream,
        changed_since: Option<Timestamp>,
    ) -> Result<Self, Error> {
        read_blocking(self.archive.complete_reply(reply), move |mut reader| {
            let listing = Listing::read(&mut reader)?;
            self.archive.expect(&listing);
            if !listing.too_large.is_empty() {
                self.record_too_large();
            }
            if !listing.errors.is_empty() {
                self.record_unreadable();
            }
            if self.problem.is_none() {
                let tar_errors =
                    read_archives(reader, |entry, path, kind| self.add(entry, path, kind, changed_since))?;
                if !tar_errors.is_empty() {
                    self.record_unreadable();
                }
            }
            Ok(self)
        })
        .await
    }

    /// Adds the checkpoint's files among all those that were saved from an evicted pod.
    pub async fn add_evicted_run(
        mut self,
        saved: ByteStream,
        changed_since: Option<Timestamp>,
    ) -> Result<Self, Error> {
        read_blocking(saved, move |reader| {
            let start = without_dots(Path::new(&self.start));
            let mut filter = PathFilter::new(&self.patterns);
            for_each_entry(MultiGzDecoder::new(reader), |entry, path, kind| {
                match without_dots(path).strip_prefix(&start).ok().filter(|path| filter.selects(path)) {
                    Some(path) => self.add(entry, path, kind, changed_since),
                    None => Ok(()),
                }
            })?;
            Ok(self)
        })
        .await
    }

    /// Adds a checkpoint that another gateway has stored.
    pub async fn add_archive(mut self, archive: RemoteArchive) -> Result<Self, Error> {
        PartialDownload::read(self.archive.partial_download.clone(), archive, move |reader| {
            // The size is limited, because the other gateway could send an archive that never ends.
            let unpacked = MultiGzDecoder::new(reader).take(self.limit.saturating_add(MAX_ENTRIES * 4096));
            let result = for_each_entry(unpacked, |entry, path, kind| self.add(entry, path, kind, None));
            if self.problem.is_none() {
                result?;
            }
            Ok(self)
        })
        .await
    }

    pub async fn store(self, id: &ArchiveId) -> Result<CheckpointOutcome, Error> {
        self.archive.remove_partial_archives();
        if let Some(problem) = self.problem {
            return Ok(CheckpointOutcome::Incomplete(problem));
        }
        if self.digests.is_empty() {
            return Ok(CheckpointOutcome::NoFiles);
        }
        let mut hasher = Sha256::new();
        self.digests.values().for_each(|digest| hasher.update(digest));
        let checkpoint = Checkpoint {
            digest: Digest::of(hasher.finalize().into()),
            files: self.archive.files,
            bytes: self.archive.bytes,
            saved_at: Timestamp::now(),
            is_stored: true,
        };
        Ok(CheckpointOutcome::Stored(checkpoint, self.archive.store(&self.store, id).await?))
    }

    fn add(
        &mut self,
        entry: &mut Entry,
        path: &Path,
        kind: Result<EntryKind, EntryError>,
        changed_since: Option<Timestamp>,
    ) -> Result<(), tolvo_archive::Error> {
        let attributes = Attributes::of(entry);
        let is_old = changed_since.is_some_and(|time| attributes.modified < time.as_second().unsigned_abs());
        let path = without_dots(path);
        if is_old || self.digests.contains_key(&path) {
            return Ok(());
        }
        if self.archive.bytes.saturating_add(attributes.size) > self.limit
            || self.archive.files >= MAX_ENTRIES
        {
            self.record_too_large();
            return Ok(());
        }

        let mut content =
            HashingReader { inner: entry, hasher: Sha256::new_with_prefix(format!("{path:?} {kind:?}")) };
        match self.archive.add((attributes, &mut content), Path::new(""), &path, kind)? {
            Ok(()) => drop(self.digests.insert(path, content.hasher.finalize().into())),
            // A link out of the directory would lead nowhere in the next attempt's.
            Err(_) if attributes.size == 0 => {}
            Err(_) => self.record_unreadable(),
        }
        Ok(())
    }

    fn record_too_large(&mut self) {
        let limit = ByteSize::from_bytes(self.limit).roughly();
        self.problem =
            Some(format!("the project's storage has room for {limit} and {MAX_ENTRIES} files of it"));
    }

    fn record_unreadable(&mut self) {
        self.problem
            .get_or_insert_with(|| "some of its files could not be read, or were being written".to_owned());
    }
}

struct HashingReader<R> {
    inner: R,
    hasher: Sha256,
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        Ok(count)
    }
}
