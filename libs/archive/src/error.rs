//! The errors of packing and unpacking.

use std::{fmt::Display, io, path::Path};

use tolvo_model::ByteSize;

use crate::{MAX_ENTRIES, MAX_TREE_ENTRIES};

/// Why an archive could not be packed, read or unpacked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The directory exceeds `limit`. `largest` has the sizes and paths of its largest files.
    #[error("the directory is over the limit of {limit}")]
    TooLarge { limit: ByteSize, largest: Vec<(ByteSize, String)> },
    /// Something is wrong with an archive, or with the files that were to go into one.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl Error {
    pub(crate) fn too_many_entries() -> Self {
        Self::Invalid(format!(
            "the upload has more than {MAX_ENTRIES} files or more than {MAX_ENTRIES} directories, which is the limit"
        ))
    }

    pub(crate) fn too_many_tree_entries() -> Self {
        Self::Invalid(format!(
            "there are more than {MAX_TREE_ENTRIES} files and directories, which is the limit; pack small files into archives"
        ))
    }

    pub(crate) fn unreadable(path: &Path, cause: impl Display) -> Self {
        Self::Invalid(format!("cannot read {}: {cause}", path.display()))
    }
}
