//! The tasks of an array that its record does not hold in full: those that are not open yet, and those that have
//! settled. This keeps the record small however many tasks the array has.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{spec::Indices, status::Ending, units::Timespan, workers::Workers};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub max_parallel: Option<u32>,
    /// The tasks that have not been opened. While there are any, the record has at least one unfinished task or worker.
    pub unopened: Indices,
    /// The tasks that ended without being opened, grouped by how they ended.
    pub closed: Vec<(Indices, Ending)>,
    pub settled: SettledSummary,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<Box<Workers>>,
    /// Whether the tasks are meant to go into one native array, as those of an imported script are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stays_together: bool,
    /// The scheduler's id for the array, if all tasks went into one native array with their own indices.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native_id: Option<u64>,
    /// The value of [`Task::is_unverified`](crate::record::Task::is_unverified) for the unopened tasks.
    #[serde(rename = "in_doubt", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unverified: bool,
}

impl Array {
    /// Returns how many ranges the sets of indices have. Their stored size grows with this number.
    pub fn range_count(&self) -> usize {
        let closed = self.closed.iter().map(|(indices, _)| indices.range_count());
        self.unopened.range_count() + closed.sum::<usize>()
    }

    /// Removes the unopened indices that come before `first`, or with `None` all of them. Tasks are opened in order, so
    /// this repeats what opening them did.
    pub fn skip_unopened_before(&mut self, first: Option<u32>) {
        match first {
            Some(first) => self.unopened.remove_before(first),
            None => self.unopened = Indices::default(),
        }
    }
}

/// What the record remembers about the settled tasks, which are stored apart from it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SettledSummary {
    pub(crate) counts: StoredTaskCounts,
    /// The earliest start.
    pub(crate) started_at: Option<Timestamp>,
    /// The latest end.
    pub(crate) finished_at: Option<Timestamp>,
    /// The run times of those that have succeeded, together.
    #[serde(default)]
    pub(crate) run_seconds: u64,
}

impl SettledSummary {
    /// Returns the mean run time of the tasks that have succeeded, if there are at least `min_tasks`.
    pub fn mean_run_time(&self, min_tasks: u64) -> Option<Timespan> {
        let tasks = Some(self.counts.succeeded).filter(|tasks| *tasks >= min_tasks)?;
        self.run_seconds.checked_div(tasks).map(Timespan::from_secs)
    }
}

/// The stored form of [`TaskCounts`](crate::wire::TaskCounts).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StoredTaskCounts {
    pub(crate) total: u64,
    pub(crate) queued: u64,
    pub(crate) pending: u64,
    pub(crate) running: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) cancelled: u64,
}
