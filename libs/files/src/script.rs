//! Builds calls of `select_files.sh`, which selects a job's files in its working directory.

use crate::resume_at::ResumeAt;

/// Shell functions that record an unpacked upload, and later find the files that still equal it.
pub const UPLOAD_MANIFEST_FUNCTIONS: &str = include_str!("upload_manifest.sh");
const SOURCE: &str = concat!(include_str!("upload_manifest.sh"), include_str!("select_files.sh"));
/// The script prints this line first, to separate its reply from anything that login scripts print.
pub(crate) const MARKER: &str = "tolvo-file-selection-5f0c1b7e";
/// A listing names at most this many files. Its totals count all of them.
pub const MAX_LISTED_FILES: u64 = 100_000;
/// The maximum number of files in one download, and of a pod's files that are stored besides its outputs.
pub(crate) const MAX_ARCHIVED_FILES: u64 = 1_000_000;
const POSITION_OF_RECEIVED: usize = 6;

/// Which files of a working directory the script selects.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Selection {
    /// The files that the patterns match.
    Matching,
    /// The same files of a command that is running. The reply has an error if any of them is being written, and its
    /// digest is one of their sizes and times.
    Settled,
    /// The files that the job created or changed, except those that the patterns match.
    Changed,
}

/// What the script prints about the selected files.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ReplyKind {
    /// Only their number and total size.
    Total,
    /// A digest of their paths and contents too.
    Digest,
    /// Their paths and sizes too.
    List,
    /// Their content too. The smallest files go first, until a limit is reached.
    Archive { max_bytes: u64, max_files: u64 },
}

impl ReplyKind {
    /// Returns the script's arguments `REPLY`, `MAX_BYTES` and `MAX_FILES`.
    const fn arguments(self) -> (&'static str, u64, u64) {
        match self {
            Self::Total => ("total", 0, 0),
            Self::Digest => ("digest", 0, 0),
            Self::List => ("list", 0, MAX_LISTED_FILES),
            Self::Archive { max_bytes, max_files } => ("archive", max_bytes, max_files),
        }
    }
}

/// A request for files, to be run with `sh -c` in a job's working directory.
#[derive(Clone, Debug)]
pub struct FileScript {
    arguments: Vec<String>,
    resume_at: Option<ResumeAt>,
}

impl FileScript {
    /// `patterns` are relative to `start`, which is a directory inside the one that the script runs in.
    pub(crate) fn new(selection: Selection, reply: ReplyKind, start: &str, patterns: &[String]) -> Self {
        let selection = match selection {
            Selection::Matching => "matching",
            Selection::Settled => "settled",
            Selection::Changed => "changed",
        };
        let (reply, max_bytes, max_files) = reply.arguments();

        let mut arguments: Vec<String> = [MARKER, selection, reply, start].map(String::from).into();
        arguments.extend([max_bytes.to_string(), max_files.to_string(), String::new()]);
        arguments.extend_from_slice(patterns);
        Self { arguments, resume_at: None }
    }

    /// Sets the argument `RECEIVED`, and its counterpart for another gateway.
    pub(crate) fn resuming(mut self, received: String, resume_at: Option<ResumeAt>) -> Self {
        self.arguments[POSITION_OF_RECEIVED] = received;
        Self { resume_at, ..self }
    }

    /// Where to continue, if another gateway sends its archive in place of the script's reply.
    pub const fn resume_at(&self) -> Option<&ResumeAt> {
        self.resume_at.as_ref()
    }

    /// Counts the files that the job created or changed.
    pub fn measure() -> Self {
        Self::new(Selection::Changed, ReplyKind::Total, ".", &[])
    }

    /// Computes a digest of the files that `patterns` match, without sending them.
    pub fn digest(patterns: &[String]) -> Self {
        Self::new(Selection::Matching, ReplyKind::Digest, ".", patterns)
    }

    /// Computes a digest of the sizes and times of the files that `patterns` match in `start`, while a command runs.
    pub fn fingerprint(start: &str, patterns: &[String]) -> Self {
        Self::new(Selection::Settled, ReplyKind::Total, start, patterns)
    }

    /// Lists the files at `paths`, or, if there are no paths, those that the job created or changed.
    pub fn list(paths: &[String]) -> Self {
        Self::new(selection_for(paths), ReplyKind::List, ".", paths)
    }

    /// Sends the files that [`FileScript::list`] lists.
    pub fn fetch(paths: &[String]) -> Self {
        let reply = ReplyKind::Archive { max_bytes: u64::MAX, max_files: MAX_ARCHIVED_FILES };
        Self::new(selection_for(paths), reply, ".", paths)
    }

    /// The script's text.
    pub const fn source(&self) -> &'static str {
        SOURCE
    }

    /// The script's arguments. The adapter puts the path of the upload's manifest in front of them.
    pub fn arguments(&self) -> &[String] {
        &self.arguments
    }
}

const fn selection_for(paths: &[String]) -> Selection {
    if paths.is_empty() { Selection::Changed } else { Selection::Matching }
}
