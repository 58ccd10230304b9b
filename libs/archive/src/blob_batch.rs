//! Packs several blobs into one archive, so that they take one request.

use std::{
    io::{self, Read},
    ops::Range,
    path::Path,
};

use flate2::{Compression, bufread::MultiGzDecoder};

use crate::{
    error::Error,
    layout::EntryKind,
    read::for_each_entry,
    tree::MAX_BLOB_BYTES,
    write::{ArchiveWriter, Attributes},
};

/// The limits of one batch. Its blobs together are no larger than one blob may be.
pub const MAX_BLOBS_IN_BATCH: usize = 256;
pub const MAX_PACKED_BATCH_BYTES: u64 = MAX_BLOB_BYTES + (1 << 20);

/// Whether blobs are worth compressing on their way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlobContent {
    /// Source code shrinks to a fraction.
    Code,
    /// Large data is mostly compressed already, and compressing it again would limit the speed.
    Data,
}

pub fn pack_blobs(blobs: &[impl AsRef<[u8]>], content: BlobContent) -> io::Result<Vec<u8>> {
    let compression = if content == BlobContent::Code { Compression::fast() } else { Compression::none() };
    let capacity = blobs.iter().map(|blob| blob.as_ref().len() + 1024).sum::<usize>() + 4096;
    let mut writer = ArchiveWriter::new(Vec::with_capacity(capacity), compression);
    for (number, blob) in blobs.iter().map(AsRef::as_ref).enumerate() {
        let attributes = Attributes { size: blob.len() as u64, ..Attributes::UPLOADED };
        writer.append(Path::new(&number.to_string()), &EntryKind::File, attributes, blob)?;
    }
    writer.finish()
}

/// Appends the contents of the archive's files to `contents`, and returns where each is. Their names do not matter.
pub fn unpack_blobs(packed: impl io::BufRead, contents: &mut Vec<u8>) -> Result<Vec<Range<usize>>, Error> {
    let mut blobs = Vec::new();
    let mut total = 0_u64;
    for_each_entry(MultiGzDecoder::new(packed).take(MAX_PACKED_BATCH_BYTES), |entry, _, kind| {
        total = total.saturating_add(entry.size());
        if total > MAX_BLOB_BYTES || blobs.len() >= MAX_BLOBS_IN_BATCH {
            let message = format!("one request may have {MAX_BLOBS_IN_BATCH} blobs, with 4 MiB together");
            return Err(Error::Invalid(message));
        }
        if kind == Ok(EntryKind::File) {
            let start = contents.len();
            entry.read_to_end(contents).map_err(|error| Error::Invalid(error.to_string()))?;
            blobs.push(start..contents.len());
        }
        Ok(())
    })?;
    Ok(blobs)
}
