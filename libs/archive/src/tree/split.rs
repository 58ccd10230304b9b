//! Decides where the blobs of a tree end.

use std::path::Path;

use flate2::Crc;

use super::{MAX_BLOB_BYTES, TreeEntry};
use crate::platform::path_bytes;

/// A file of this size shares no blob with another.
const LARGE_FILE_BYTES: u64 = 256 << 10;
/// In a tree with no more entries than this, no file shares a blob.
const MAX_UNGROUPED_ENTRIES: usize = 512;
/// In a very large tree, this many small files share a blob on average.
const MAX_GROUP_SIZE: usize = 64;

/// Returns true for one path in `interval` on average, and always for the same paths.
pub(super) fn is_boundary(path: &Path, interval: usize) -> bool {
    let mut checksum = Crc::new();
    checksum.update(&path_bytes(path));
    (checksum.sum() as usize).is_multiple_of(interval)
}

/// Returns the sizes of the blobs that the files of these entries are stored in.
///
/// Small files are grouped, because each blob costs the file store a write of its own.
pub fn blob_sizes(entries: &[TreeEntry]) -> Vec<u64> {
    let group_size = entries.len().div_ceil(MAX_UNGROUPED_ENTRIES).next_power_of_two().min(MAX_GROUP_SIZE);
    let mut sizes = Vec::new();
    let mut open_blob = 0;
    for TreeEntry { path, attributes, .. } in entries {
        let is_large = attributes.size >= LARGE_FILE_BYTES;
        if is_large || open_blob + attributes.size > MAX_BLOB_BYTES {
            sizes.push(std::mem::take(&mut open_blob));
        }

        open_blob += attributes.size;
        while open_blob > MAX_BLOB_BYTES {
            sizes.push(MAX_BLOB_BYTES);
            open_blob -= MAX_BLOB_BYTES;
        }
        if is_large || is_boundary(path, group_size) {
            sizes.push(std::mem::take(&mut open_blob));
        }
    }
    sizes.push(open_blob);
    sizes.retain(|size| *size > 0);
    sizes
}
