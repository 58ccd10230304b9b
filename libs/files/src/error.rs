//! The errors of storing and transferring files.

use std::io;

use tolvo_model::{BucketPath, ByteSize, ProjectName};

/// Tells a user how to make room in the file store.
pub const HOW_TO_FREE_STORAGE: &str = "`tolvo storage ls` lists the project's uploads and outputs, largest first, \
    and `tolvo storage rm ID` removes one. `tolvo storage rm --unused-uploads` removes your uploads that no job needs, \
    and `tolvo data rm NAME` a data set";

/// Why files could not be stored, read or transferred.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An upload exceeds `files.bundle_limit`.
    #[error(
        "the upload is over the limit of {limit}. Leave out what the job does not need, and keep large data in a \
         data set or a volume"
    )]
    TooLarge { limit: ByteSize },
    /// An upload does not fit in its project's storage quota.
    #[error(
        "the upload needs {}, and project {project} has used {} of its storage quota of {}{}. {HOW_TO_FREE_STORAGE}",
        .needed.roughly(), .used.roughly(), .quota.roughly(), describe_transfers(*.in_transfer)
    )]
    OverQuota {
        project: ProjectName,
        needed: ByteSize,
        used: ByteSize,
        in_transfer: ByteSize,
        quota: ByteSize,
    },
    /// An upload would take the disk space that `files.reserve` keeps free.
    #[error("the gateway's disk has no room for the upload. {HOW_TO_FREE_STORAGE}")]
    DiskFull,
    /// A project's other uploads already take its share of the space for temporary files.
    #[error(
        "project {0} is sending more uploads at once than the gateway has room for; try again when some have ended"
    )]
    TooManyUploads(ProjectName),
    /// Something is wrong with an archive, or with the files that were to go into one.
    #[error("{0}")]
    InvalidArchive(String),
    #[error("the files have expired, or were removed")]
    Expired,
    /// A sweep has kept a tree waiting for too long.
    #[error("the gateway is removing unused files; try again")]
    Busy,
    /// A bucket cannot be used as a job asks. The text is for users.
    #[error("{0}")]
    Bucket(String),
    /// The text is for users, and the source is for the log.
    #[error("the gateway cannot use {path} at present; its log has the cause")]
    BucketUnavailable { path: BucketPath, source: Box<object_store::Error> },
    /// The sender failed or fell silent.
    #[error("the transfer was interrupted: {0}")]
    Transfer(io::Error),
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Store(#[from] object_store::Error),
}

fn describe_transfers(size: ByteSize) -> String {
    match size.bytes() {
        0 => String::new(),
        _ => format!(", with {} more being transferred", size.roughly()),
    }
}

impl From<tolvo_archive::Error> for Error {
    fn from(error: tolvo_archive::Error) -> Self {
        match error {
            tolvo_archive::Error::TooLarge { limit, .. } => Self::TooLarge { limit },
            tolvo_archive::Error::Invalid(message) => Self::InvalidArchive(message),
            // A reader can report this crate's errors only inside an I/O error.
            tolvo_archive::Error::Io(error) => error.downcast().unwrap_or_else(Self::Io),
        }
    }
}
