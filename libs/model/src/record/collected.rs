//! The result of collecting an attempt's files.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{kept_files::WorkingFiles, status::Warning, units::ByteSize};

/// What was stored of an attempt's files, and what was not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collected {
    /// How many files of the named outputs are stored. If this is 0, there is no archive of them.
    pub files: u64,
    /// The total size of those files.
    pub bytes: u64,
    /// A warning for each output that is missing or was left out.
    pub warnings: Vec<Warning>,
    /// Whether outputs that the job wrote were left out. A pattern that matches no file does not count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// Why some files from a disk that does not outlive the job are not stored. If this is set, the task cannot
    /// succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_stored: Option<String>,
    /// Why the outputs are not all at the job's `outputs_to`. If this is set, the task cannot succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_exported: Option<String>,
    /// Why the checkpoint could not be stored. If this is set, the task is not retried, because it would lose its work.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checkpoint_error: Option<String>,
    /// Whether a pod's checkpoint is stored only in its own archive, and not among the pod's other files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub checkpoint_is_separate: bool,
    /// Everything that the attempt created or changed in its working directory, if that was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub working_files: Option<WorkingFiles>,
}

impl Collected {
    pub fn size(&self) -> ByteSize {
        ByteSize::from_bytes(self.bytes)
    }
}

/// The files of one node that were saved because its pod was being evicted, or had finished before the others.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedFiles {
    pub node: u32,
    pub saved_at: Timestamp,
    /// Why some of the files are not among those that were saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_stored: Option<String>,
}

impl SavedFiles {
    /// Returns why these are not all the files of the run that started at `run_start`, if they are not.
    pub fn missing_from_run(&self, run_start: Timestamp) -> Option<&str> {
        if self.saved_at < run_start {
            return Some("only the files of an earlier run were saved before their pod was deleted");
        }
        self.not_stored.as_deref()
    }
}
