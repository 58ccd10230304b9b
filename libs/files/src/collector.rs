//! Stores the files of an attempt that has ended, and reports what could not be stored.
//!
//! The files that the job's `outputs` name go in one archive, which the whole project may read. A pod has no
//! persistent disk, so all its other new or changed files go in a second archive, which only the job's owner may read.

mod evicted_run;

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::Read,
    path::{Path, PathBuf},
};

use flate2::bufread::MultiGzDecoder;
use futures::future::BoxFuture;
use tolvo_archive::{Attributes, Entry, EntryError, EntryKind, MAX_ENTRIES, Omissions, for_each_entry};
use tolvo_model::{
    ByteSize, FileLocation, Warning, WarningCode, kept_files::WorkingFiles, record::Collected,
};

use crate::{
    download::{node_directory, without_dots},
    error::Error,
    partial_download::{PartialDownload, RemoteArchive},
    pending_archive::PendingArchive,
    script::{FileScript, MAX_ARCHIVED_FILES, ReplyKind, Selection},
    script_reply::{ListedFile, Listing, read_archives},
    store::{ArchiveId, ArchiveKind, FileStore},
    stream::{BlockingReader, ByteStream, blocking_reader, run_blocking},
};

const MAX_WARNINGS: usize = 20;
/// An allowance for the tar headers and padding of one file.
const TAR_OVERHEAD_PER_FILE: u64 = 4096;

/// Whether the working directory outlives the attempt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disk {
    /// The directory stays, so only the named outputs are stored. Scripts run in the directory where the job started.
    Persistent,
    /// The directory is deleted with its pod. Scripts run at its top, and the job started in its subdirectory
    /// `workdir`.
    Ephemeral { workdir: String },
}

/// What is left of a project's storage quota when a collection starts.
pub struct QuotaRoom {
    pub bytes: u64,
    /// Reserves up to this many bytes in all for the collection, and returns how many are reserved. That can be less
    /// than `bytes`, because other transfers use the same quota.
    pub reserve: Box<dyn Fn(u64) -> BoxFuture<'static, u64> + Send + Sync>,
}

/// The result of a collection.
pub struct StoredOutputs {
    pub collected: Collected,
    /// The bytes that the archives count against the project's quota.
    pub stored_bytes: u64,
}

/// Collects the files of one attempt, node by node.
///
/// For each node, the caller runs a script that the collector provides and passes the reply back.
/// [`OutputCollector::store`] then stores the archives.
pub struct OutputCollector {
    store: FileStore,
    /// The job's `outputs`.
    patterns: Vec<String>,
    disk: Disk,
    /// The links to the job's read-only inputs, which a pattern such as `*` matches although they are no outputs.
    input_links: Vec<PathBuf>,
    /// The patterns of files that are stored elsewhere, and therefore not among the other files.
    excluded: Vec<String>,
    /// The maximum unpacked size of both archives together.
    limit: ByteSize,
    quota: Option<QuotaRoom>,
    /// Whether `limit` comes from the project's storage quota.
    is_limited_by_quota: bool,
    outputs: PendingArchive,
    other_files: PendingArchive,
    /// The patterns that have not matched on any node.
    unmatched: BTreeSet<String>,
    /// Warnings about the named outputs. Anybody who can see the job may read them.
    warnings: Vec<Warning>,
    /// The number of warnings beyond [`MAX_WARNINGS`].
    dropped_warnings: usize,
    /// What is missing from the other files. Only the job's owner may read their names.
    omissions: Omissions,
    /// Whether a named output that the job wrote was left out.
    is_partial: bool,
    /// The first reason why a file was lost for good.
    not_stored: Option<String>,
    saw_tar_errors: bool,
}

impl OutputCollector {
    pub fn new(store: &FileStore, patterns: &[String], disk: Disk) -> Result<Self, Error> {
        Ok(Self {
            store: store.clone(),
            patterns: patterns.to_vec(),
            disk,
            input_links: Vec::new(),
            excluded: Vec::new(),
            limit: store.outputs_limit(),
            quota: None,
            is_limited_by_quota: false,
            outputs: PendingArchive::new(store, ArchiveKind::Outputs)?,
            other_files: PendingArchive::new(store, ArchiveKind::OtherFiles)?,
            unmatched: patterns.iter().cloned().collect(),
            warnings: Vec::new(),
            dropped_warnings: 0,
            omissions: Omissions::default(),
            is_partial: false,
            not_stored: None,
            saw_tar_errors: false,
        })
    }

    /// Keeps the collection within a project's storage quota. The files of a disk that is about to be deleted may
    /// exceed the quota, because they would otherwise be lost.
    pub fn within_quota(mut self, quota: QuotaRoom) -> Self {
        self.limit_to_quota(quota.bytes);
        self.quota = Some(quota);
        self
    }

    /// Continues an interrupted collection of the archives that `id` belongs to, and lets a later one continue this.
    pub async fn resuming(mut self, id: &ArchiveId) -> Result<Self, Error> {
        self.outputs.resume(&self.store, id).await?;
        if self.disk != Disk::Persistent {
            self.other_files
                .resume(&self.store, &ArchiveId { kind: ArchiveKind::OtherFiles, ..id.clone() })
                .await?;
        }
        Ok(self)
    }

    /// Leaves out the links at these paths without a warning.
    pub fn ignoring_links(self, input_links: Vec<PathBuf>) -> Self {
        Self { input_links, ..self }
    }

    /// Leaves the files that match these patterns out of the other files.
    pub fn excluding(self, patterns: &[String]) -> Self {
        Self { excluded: patterns.to_vec(), ..self }
    }

    /// The script that sends the next node's named outputs, within the remaining limits.
    pub fn outputs_script(&self) -> FileScript {
        let max_files = MAX_ENTRIES.saturating_sub(self.outputs.files);
        let reply = ReplyKind::Archive { max_bytes: self.remaining_bytes(), max_files };
        self.outputs.shorten_script(FileScript::new(
            Selection::Matching,
            reply,
            self.workdir(),
            &self.patterns,
        ))
    }

    /// The script that sends the next node's other new or changed files.
    pub fn other_files_script(&self) -> FileScript {
        let max_files = MAX_ARCHIVED_FILES.saturating_sub(self.other_files.files);
        let reply = ReplyKind::Archive { max_bytes: self.remaining_bytes(), max_files };
        let patterns = [&self.patterns[..], &self.excluded].concat();
        self.other_files.shorten_script(FileScript::new(Selection::Changed, reply, self.workdir(), &patterns))
    }

    /// Adds the reply to [`OutputCollector::outputs_script`].
    pub async fn add_outputs(self, node: u32, reply: ByteStream) -> Result<Self, Error> {
        let reply = self.outputs.complete_reply(reply);
        self.add_reply(node, reply, Self::read_outputs).await
    }

    /// Adds the reply to [`OutputCollector::other_files_script`].
    pub async fn add_other_files(self, node: u32, reply: ByteStream) -> Result<Self, Error> {
        let reply = self.other_files.complete_reply(reply);
        self.add_reply(node, reply, Self::read_other_files).await
    }

    /// Reads the listing at the start of a reply, reserves room for its files, and then lets `read_files` add them.
    async fn add_reply(
        mut self,
        node: u32,
        reply: ByteStream,
        read_files: fn(&mut Self, u32, Listing, BlockingReader) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let (mut reader, feed) = blocking_reader(reply);
        let read = async move {
            let (listing, reader) = run_blocking(move || Ok((Listing::read(&mut reader)?, reader))).await?;
            self.reserve(listing.bytes).await;
            run_blocking(move || read_files(&mut self, node, listing, reader).map(|()| self)).await
        };
        // If the stream fails, its error is the cause of the reader's.
        let (feed_result, read_result) = tokio::join!(feed, read);
        feed_result.and(read_result)
    }

    /// Adds the outputs that another gateway has collected. `archive` is `None` if there was no file.
    pub async fn add_collected(
        mut self,
        archive: Option<RemoteArchive>,
        collected: Collected,
    ) -> Result<Self, Error> {
        self.unmatched.clear();
        self.is_partial |= collected.is_partial;
        for warning in collected.warnings {
            self.warn(warning.code, warning.message);
        }

        let Some(archive) = archive else { return Ok(self) };
        self.reserve(collected.bytes.min(self.remaining_bytes())).await;
        // The size is limited, because the other gateway could send an archive that never ends.
        let max_bytes = collected.bytes.saturating_add(MAX_ENTRIES * TAR_OVERHEAD_PER_FILE);
        PartialDownload::read(self.outputs.partial_download.clone(), archive, move |reader| {
            let unpacked = MultiGzDecoder::new(reader).take(max_bytes);
            for_each_entry(unpacked, |entry, path, kind| self.add_output(0, entry, path, kind))?;
            Ok(self)
        })
        .await
    }

    /// Records that the files of one node are gone.
    pub fn record_lost_node(&mut self, reason: &str) {
        self.unmatched.clear();
        let message = format!("the job's files were not collected: {reason}");
        if self.warnings.iter().all(|warning| warning.message != message) {
            self.warn(WarningCode::OutputMissing, message);
        }
        self.is_partial = true;
        self.record_loss(reason);
    }

    /// Whether `tar` failed on a file that was readable, for example because it changed meanwhile. A retry may succeed.
    pub const fn saw_tar_errors(&self) -> bool {
        self.saw_tar_errors
    }

    /// Stores the archives that have any files. `id` names the one with the named outputs.
    pub async fn store(mut self, id: &ArchiveId) -> Result<StoredOutputs, Error> {
        for pattern in std::mem::take(&mut self.unmatched) {
            self.warn(WarningCode::OutputMissing, format!("the output `{pattern}` matches no file"));
        }

        self.outputs.remove_partial_archives();
        self.other_files.remove_partial_archives();
        let Self { store, outputs, mut other_files, mut warnings, omissions, .. } = self;
        if self.dropped_warnings > 0 {
            let message = format!("{} more outputs are left out", self.dropped_warnings);
            warnings.push(Warning::new(WarningCode::OutputMissing, message));
        }

        let working_files = (self.disk != Disk::Persistent).then(|| WorkingFiles {
            location: FileLocation::Gateway,
            directory: None,
            files: outputs.files + other_files.files,
            bytes: outputs.bytes + other_files.bytes,
            expires_at: None,
        });
        let collected = Collected {
            files: outputs.files,
            bytes: outputs.bytes,
            warnings,
            is_partial: self.is_partial,
            not_stored: self.not_stored,
            working_files,
            ..Collected::default()
        };

        let mut stored_bytes = 0;
        if outputs.files > 0 {
            stored_bytes += outputs.store(&store, id).await?;
        }
        if other_files.files > 0 || !omissions.is_empty() {
            omissions.write_to(&mut other_files.writer)?;
            stored_bytes +=
                other_files.store(&store, &ArchiveId { kind: ArchiveKind::OtherFiles, ..id.clone() }).await?;
        }
        Ok(StoredOutputs { collected, stored_bytes })
    }

    fn workdir(&self) -> &str {
        match &self.disk {
            Disk::Persistent => ".",
            Disk::Ephemeral { workdir } => workdir,
        }
    }

    fn remaining_bytes(&self) -> u64 {
        self.limit.bytes().saturating_sub(self.outputs.bytes + self.other_files.bytes)
    }

    /// With no room at all, even an empty file is left out, because its archive would take space.
    fn has_room_for(&self, bytes: u64) -> bool {
        self.limit.bytes() > 0 && bytes <= self.remaining_bytes()
    }

    /// Reserves room in the quota for `bytes` more, and lowers the limit if there is not enough.
    async fn reserve(&mut self, bytes: u64) {
        let Some(quota) = &self.quota else { return };
        let wanted = bytes.saturating_add(self.outputs.bytes + self.other_files.bytes);
        let reservation = (quota.reserve)(wanted);
        let reserved = reservation.await;
        if reserved < wanted {
            self.limit_to_quota(reserved);
        }
    }

    fn limit_to_quota(&mut self, room: u64) {
        let allowed = match self.disk {
            Disk::Persistent => room,
            Disk::Ephemeral { .. } => room.max(self.store.room_beyond_quota()),
        };
        if allowed < self.limit.bytes() {
            self.limit = ByteSize::from_bytes(allowed);
            self.is_limited_by_quota = self.disk == Disk::Persistent;
        }
    }

    fn read_outputs(&mut self, node: u32, listing: Listing, reply: BlockingReader) -> Result<(), Error> {
        self.outputs.expect(&listing);
        self.unmatched.retain(|pattern| listing.unmatched.contains(pattern));
        for ListedFile { path, bytes } in &listing.too_large {
            self.leave_out_large_output(Path::new(path), *bytes);
        }

        let tar_errors = read_archives(reply, |entry, path, kind| self.add_output(node, entry, path, kind))?;
        self.saw_tar_errors |= !tar_errors.is_empty();
        for error in listing.errors.iter().chain(&tar_errors) {
            self.warn(WarningCode::OutputMissing, format!("an output could not be read: {error}"));
            self.is_partial = true;
            self.record_loss("some of its files could not be read");
        }
        Ok(())
    }

    fn add_output(
        &mut self,
        node: u32,
        entry: &mut Entry,
        path: &Path,
        kind: Result<EntryKind, EntryError>,
    ) -> Result<(), tolvo_archive::Error> {
        if matches!(kind, Ok(EntryKind::Symlink(_))) && self.input_links.contains(&without_dots(path)) {
            return Ok(());
        }
        if !self.has_room_for(entry.size()) || self.outputs.files >= MAX_ENTRIES {
            self.leave_out_large_output(path, entry.size());
            return Ok(());
        }

        let Err(error) =
            self.outputs.add((Attributes::of(entry), &mut *entry), Path::new(""), path, kind.clone())?
        else {
            return Ok(());
        };
        self.leave_out_output(WarningCode::OutputMissing, path, error);

        // Another node has an output of this name, or it links to a file above the directory where the job started.
        // The pod's copy is the only one, so it is stored with the other files.
        if self.disk != Disk::Persistent {
            let prefix = node_directory(node).join(self.workdir());
            self.add_other_file(entry, &prefix, path, kind)?;
        }
        Ok(())
    }

    fn read_other_files(&mut self, node: u32, listing: Listing, reply: BlockingReader) -> Result<(), Error> {
        self.other_files.expect(&listing);
        let prefix = node_directory(node);
        for ListedFile { path, bytes } in &listing.too_large {
            self.leave_out_large_file(&prefix.join(path), *bytes);
        }

        let tar_errors =
            read_archives(reply, |entry, path, kind| self.add_other_file(entry, &prefix, path, kind))?;
        self.saw_tar_errors |= !tar_errors.is_empty();
        for error in listing.errors.into_iter().chain(tar_errors) {
            self.omissions.add(error);
            self.record_loss("some of its files could not be read");
        }
        Ok(())
    }

    fn add_other_file(
        &mut self,
        entry: &mut Entry,
        prefix: &Path,
        path: &Path,
        kind: Result<EntryKind, EntryError>,
    ) -> Result<(), tolvo_archive::Error> {
        let full_path: PathBuf = prefix.join(path).components().collect();
        if !self.has_room_for(entry.size()) || self.other_files.files >= MAX_ARCHIVED_FILES {
            self.leave_out_large_file(&full_path, entry.size());
        } else if let Err(error) =
            self.other_files.add((Attributes::of(entry), &mut *entry), prefix, path, kind)?
        {
            self.omissions.add_file(&full_path, error);
            // Leaving out a link loses no data, so only a file with content makes the job fail.
            if entry.size() > 0 {
                self.record_loss("some of its files have names that an archive cannot hold");
            }
        }
        Ok(())
    }

    fn leave_out_large_output(&mut self, path: &Path, bytes: u64) {
        let size = ByteSize::from_bytes(bytes).roughly();
        let limit = self.limit.roughly();
        let reason = if self.is_limited_by_quota && self.outputs.files < MAX_ENTRIES {
            format!(
                "has {size}, and the project's storage quota had room for {limit}. The file stays where the job \
                 wrote it, and `tolvo storage ls` shows what uses the quota"
            )
        } else {
            format!("has {size}, and a task's outputs may have {limit} and {MAX_ENTRIES} files in all")
        };
        self.leave_out_output(WarningCode::OutputTooLarge, path, reason);
        self.record_out_of_space();
    }

    fn leave_out_large_file(&mut self, path: &Path, bytes: u64) {
        let size = ByteSize::from_bytes(bytes).roughly();
        self.omissions.add_file(path, format_args!("has {size}, and the gateway had no room for it"));
        self.record_out_of_space();
    }

    fn record_out_of_space(&mut self) {
        let limit = self.limit.roughly();
        self.record_loss(format_args!(
            "the gateway has room for {limit} and {MAX_ARCHIVED_FILES} files of one task"
        ));
    }

    /// Records why a file was not stored. This counts as a loss only if the disk is about to be deleted.
    fn record_loss(&mut self, reason: impl Display) {
        if self.disk != Disk::Persistent {
            self.not_stored.get_or_insert_with(|| reason.to_string());
        }
    }

    /// `reason` is the rest of a sentence that begins with "it".
    fn leave_out_output(&mut self, code: WarningCode, path: &Path, reason: impl Display) {
        let name = path.strip_prefix(".").unwrap_or(path).display();
        self.warn(code, format!("the output `{name}` is left out: it {reason}"));
        self.is_partial = true;
    }

    fn warn(&mut self, code: WarningCode, message: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(Warning::new(code, message).about("outputs"));
        } else {
            self.dropped_warnings += 1;
        }
    }
}
