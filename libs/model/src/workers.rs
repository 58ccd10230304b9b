//! Workers, which are allocations that each run one task of an array after another.
//!
//! A worker is a [`Task`] of its job's record, so it is placed, submitted, polled, charged and cleaned up as any task is.
//! It is not one of the job's own tasks, and counts towards none of their totals.
//!
//! The job's own tasks are never placed. The leader of a running worker *hands out* a few of them at a time, which
//! gives each an attempt with a *sequence number* in that worker. The worker claims them in that order, and writes
//! records that say how each has started and ended.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    names::AttemptName,
    record::{Attempt, AttemptPhase, Progress, Task, TaskStage},
    status::Failure,
    units::Timespan,
};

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
    pub range: std::ops::Range<u64>,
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

impl Task {
    pub fn is_worker(&self) -> bool {
        self.role == TaskRole::Worker
    }

    /// Whether the task may be handed out, now or after the pause before its retry.
    pub(crate) fn awaits_a_worker(&self) -> bool {
        self.role == TaskRole::RunsInWorker
            && matches!(self.stage, TaskStage::Queued { .. })
            && !self.is_unverified
    }
}

impl Attempt {
    /// Whether the attempt has been handed to a worker, which has not started it.
    pub fn waits_in_a_worker(&self) -> bool {
        self.assignment.in_worker.is_some() && matches!(self.phase, AttemptPhase::Pending(_))
    }

    /// Whether the process of a worker is over. A scheduler may start it again, but it then exits at once.
    pub fn has_lost_its_process(&self) -> bool {
        self.ending().is_some() || (self.was_requeued() && !self.has_files_to_save)
    }

    /// Returns when the attempt's allocation reaches its time limit.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.started_at?.checked_add(self.allocated_time()?.duration()).ok()
    }

    /// Returns the time limit that the scheduler reports, or else the one that it was asked for.
    pub fn allocated_time(&self) -> Option<Timespan> {
        self.allocation().time.or(self.assignment.granted.time)
    }

    pub(crate) fn was_requeued(&self) -> bool {
        self.restarts > 0 || !self.earlier_runs.is_empty()
    }
}

impl Progress {
    pub fn workers(&self) -> Option<&Workers> {
        self.array.as_ref()?.workers.as_deref()
    }

    /// Lists the tasks in the record that are the job's own, and not its workers.
    pub fn own_tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| !task.is_worker())
    }

    /// Returns the attempts that `worker` has been handed and that are not closed, by their sequence numbers.
    pub fn open_attempts_in(&self, worker: &AttemptName) -> BTreeMap<u32, (&Task, &Attempt)> {
        let open = self.attempts().filter(|(_, attempt)| !attempt.is_closed());
        open.filter_map(|(task, attempt)| {
            let place = attempt.assignment.in_worker.as_ref().filter(|place| place.worker == *worker)?;
            Some((place.sequence, (task, attempt)))
        })
        .collect()
    }

    /// Counts the tasks that no worker has been handed.
    pub fn tasks_to_hand_out(&self) -> u64 {
        let unopened = self.array.as_ref().map_or(0, |array| array.unopened.count());
        unopened + self.tasks.iter().filter(|task| task.awaits_a_worker()).count() as u64
    }

    /// Whether the job has a task that no worker has started.
    pub(crate) fn has_work_for_workers(&self) -> bool {
        self.tasks_to_hand_out() > 0 || self.attempts().any(|(_, attempt)| attempt.waits_in_a_worker())
    }

    /// Lists the workers that could start a task at once.
    pub fn idle_workers(&self) -> BTreeSet<&AttemptName> {
        let started = self.workers().into_iter().flat_map(|workers| &workers.started);
        let mut idle: BTreeSet<_> =
            started.filter(|(_, worker)| !worker.is_closing).map(|(name, _)| name).collect();
        for place in self.tasks.iter().filter_map(|task| task.live_attempt()?.assignment.in_worker.as_ref()) {
            idle.remove(&place.worker);
        }
        idle
    }
}
