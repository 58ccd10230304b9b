//! Saves the files of a pod that is being evicted, and collects from that copy if the attempt gets no other pod.
//!
//! The copy is unpacked in the job's next pod. It therefore keeps entries that a download may not have, such as the link
//! from a virtual environment to its interpreter. They are checked if they are ever collected.

use std::path::{Component, Path};

use flate2::bufread::MultiGzDecoder;
use tolvo_archive::{Attributes, for_each_entry};

use super::OutputCollector;
use crate::{
    download::{PathFilter, node_directory, without_dots},
    error::Error,
    script::MAX_ARCHIVED_FILES,
    script_reply::{Listing, read_archives},
    store::{ArchiveId, ArchiveKind},
    stream::{BlockingReader, ByteStream, read_blocking},
};

impl OutputCollector {
    /// Stores the reply to [`OutputCollector::other_files_script`] as the archive `id`. The collector must have no
    /// patterns. Returns the bytes that count against the quota, and the reason if some files are missing.
    pub async fn save_evicted_run(
        self,
        id: &ArchiveId,
        reply: ByteStream,
    ) -> Result<(u64, Option<String>), Error> {
        let collector = self.add_reply(0, reply, Self::copy_unchecked).await?;
        let stored_bytes = collector.other_files.store(&collector.store, id).await?;
        Ok((stored_bytes, collector.not_stored))
    }

    fn copy_unchecked(&mut self, _node: u32, listing: Listing, reply: BlockingReader) -> Result<(), Error> {
        if !listing.too_large.is_empty() {
            self.record_out_of_space();
        }

        let mut has_unreadable_files = !listing.errors.is_empty();
        let tar_errors = read_archives(reply, |entry, path, kind| {
            let is_relative =
                path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
            match kind {
                _ if !self.has_room_for(entry.size()) || self.other_files.files >= MAX_ARCHIVED_FILES => {
                    self.record_out_of_space();
                }
                Ok(kind) if is_relative => {
                    let attributes = Attributes::of(entry);
                    self.other_files.writer.append(path, &kind, attributes, entry)?;
                    self.other_files.files += 1;
                    self.other_files.bytes += attributes.size;
                }
                _ => has_unreadable_files = true,
            }
            Ok(())
        })?;

        if has_unreadable_files || !tar_errors.is_empty() {
            self.record_loss("some of its files could not be read");
        }
        Ok(())
    }

    /// Adds a part of what [`OutputCollector::save_evicted_run`] has stored for `node`: the named outputs if `part` is
    /// [`ArchiveKind::Outputs`], and else the other files.
    pub async fn add_evicted_run(
        mut self,
        node: u32,
        part: ArchiveKind,
        saved: ByteStream,
    ) -> Result<Self, Error> {
        read_blocking(saved, move |reader| {
            let workdir = without_dots(Path::new(self.workdir()));
            let has_patterns = !self.patterns.is_empty();
            let mut outputs = PathFilter::new(&self.patterns);

            for_each_entry(MultiGzDecoder::new(reader), |entry, path, kind| {
                let path = without_dots(path);
                let output =
                    path.strip_prefix(&workdir).ok().filter(|path| has_patterns && outputs.selects(path));
                match (output, part == ArchiveKind::Outputs) {
                    (Some(output), true) => self.add_output(node, entry, output, kind),
                    (None, false) => self.add_other_file(entry, &node_directory(node), &path, kind),
                    _ => Ok(()),
                }
            })?;
            self.unmatched.retain(|pattern| outputs.unmatched.contains(pattern));
            Ok(self)
        })
        .await
    }
}
