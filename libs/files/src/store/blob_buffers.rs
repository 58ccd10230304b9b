//! Reuses the buffers that hold blobs.
//!
//! The allocator keeps a large freed buffer for a while and makes a new one meanwhile, so a fast transfer would take
//! several times the memory that it uses.

use std::{mem, sync::Arc};

use parking_lot::Mutex;
use tolvo_archive::tree::MAX_BLOB_BYTES;

const MAX_IDLE_BUFFERS: usize = 3;

#[derive(Clone, Default)]
pub(super) struct BlobBuffers(Arc<Mutex<Vec<Vec<u8>>>>);

/// A buffer with room for the largest blob. It returns to its pool when it is dropped.
pub(super) struct BlobBuffer {
    pub(super) content: Vec<u8>,
    pool: BlobBuffers,
}

impl BlobBuffers {
    pub(super) fn take(&self) -> BlobBuffer {
        let content = self.0.lock().pop().unwrap_or_else(|| Vec::with_capacity(MAX_BLOB_BYTES as usize));
        BlobBuffer { content, pool: self.clone() }
    }
}

impl std::fmt::Debug for BlobBuffers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("BlobBuffers")
    }
}

impl AsRef<[u8]> for BlobBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.content
    }
}

impl Drop for BlobBuffer {
    fn drop(&mut self) {
        let mut idle = self.pool.0.lock();
        if idle.len() < MAX_IDLE_BUFFERS {
            self.content.clear();
            idle.push(mem::take(&mut self.content));
        }
    }
}
