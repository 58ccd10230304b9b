//! The checkpoint that an attempt has left for the next.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::names::Digest;

/// The files that matched a job's `checkpoint` when they were last saved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// A digest of the files' paths and contents.
    pub digest: Digest,
    pub files: u64,
    pub bytes: u64,
    pub saved_at: Timestamp,
    /// Whether the file store has the files. Those in a lasting `workdir` only stay there.
    pub is_stored: bool,
}
