//! Workers, which are allocations that each run one task of an array after another.
//!
//! A worker is a task of its job's record, so it is placed, submitted, polled, charged and cleaned up as any task is.
//! It is not one of the job's own tasks, and counts towards none of their totals.
//!
//! The job's own tasks are never placed. The leader of a running worker *hands out* a few of them at a time, which
//! gives each an attempt with a *sequence number* in that worker. The worker claims them in that order, and writes
//! records that say how each has started and ended.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{names::AttemptName, status::Failure, units::Timespan};

/// The index of a job's first worker. The indices of its tasks are lower.
pub const FIRST_WORKER_INDEX: u32 = 1_000_000_000;
pub const MAX_WORKERS: u32 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskRole {
    /// The task is a job of its own in a cluster.
    #[default]
    Ordinary,
    Worker,
    RunsInWorker,
}

impl TaskRole {
    pub(crate) fn is_ordinary(&self) -> bool {
        *self == Self::Ordinary
    }
}

/// What the record of an array keeps about its workers, besides their tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Workers {
    /// How many workers may exist at a time.
    pub limit: u32,
    /// How many workers the job has had.
    pub opened: u32,
    /// The workers that have reported from their nodes, until all their tasks are closed.
    pub started: BTreeMap<AttemptName, StartedWorker>,
    /// The indices of the workers that have started no task yet, each with `failed_rounds` as it was at its opening.
    pub unproven: BTreeMap<u32, u32>,
    /// How often in a row workers were replaced that had started no task. Those that fail together count once.
    pub failed_rounds: u32,
    /// Why the last such worker has ended.
    pub last_failure: Option<Failure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StartedWorker {
    /// Identifies the worker's directory. A pod that replaces an evicted one has another, and is given no task.
    pub directory_id: u64,
    /// How many bytes of the worker's records have been applied.
    pub records_read: u64,
    pub next_sequence: u32,
    /// Whether the worker gets no further task, and is to end after its current one.
    pub is_closing: bool,
    /// Whether the worker has recorded its own end.
    pub has_ended: bool,
    /// The sequence numbers of the tasks whose files could not be stored, and must therefore stay.
    pub unstored: BTreeSet<u32>,
}

/// Where in a worker an attempt runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InWorker {
    /// The name of the worker's attempt.
    pub worker: AttemptName,
    pub sequence: u32,
    /// Whether the task gets a directory of its own, which is removed once its files are stored.
    pub has_own_directory: bool,
}

/// Something that the leader of a worker has learned or decided.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkerChange {
    /// The worker runs, and has made the directory with this id.
    Ready {
        directory_id: u64,
    },
    Reported(WorkerReport),
    HandOut(HandOut),
    /// The worker has ended and its directory is gone, so nothing more can be learned about its tasks.
    DirectoryGone,
    /// The worker has ended, and all its tasks are closed.
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HandOut {
    /// The most unfinished tasks that the worker is to have.
    pub window: usize,
    pub time_limit: Option<Timespan>,
    pub has_own_directory: bool,
}

/// What one look at a worker's directory has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkerReport {
    /// The bytes of the worker's file that `records` come from.
    pub range: Range<u64>,
    pub records: Vec<WorkerRecord>,
    /// The tasks that the worker will never start, because the leader has their claims.
    pub withdrawn: Vec<u32>,
    pub copied_logs: Vec<u32>,
    /// Whether the worker had ended before this look, so that a task without a result will not get one.
    pub is_final: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WorkerRecord {
    Started { sequence: u32, at: Timestamp },
    Exited { sequence: u32, at: Timestamp, code: i32, cause: ExitCause, has_files: bool },
    WorkerEnded,
}

impl WorkerRecord {
    /// Returns the sequence number in the record of an exit.
    pub fn exited_task(&self) -> Option<u32> {
        match self {
            Self::Exited { sequence, .. } => Some(*sequence),
            Self::Started { .. } | Self::WorkerEnded => None,
        }
    }
}

/// Why the command of a task has exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitCause {
    Own,
    TimeLimit,
    /// The leader has asked for that.
    Stopped,
    /// The worker itself was told to stop.
    Interrupted,
}
