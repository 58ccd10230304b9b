//! How an array opens its tasks a few at a time.
//!
//! To *open* a task is to move its index out of the array's ranges and give it a [`Task`] in the record. Only an open
//! task can be placed, and that alone enforces `max_parallel`.

use std::{iter, mem};

use jiff::Timestamp;

use crate::{
    array::Array,
    native_array::{ElementId, NATIVE_ARRAY_TASKS},
    record::{Progress, Task, TaskStage},
    spec::{Indices, JobSpec},
    status::Ending,
    workers::Workers,
};

/// How many tasks of one array may wait for their first placement at a time.
const MAX_QUEUED_TASKS: usize = NATIVE_ARRAY_TASKS;
/// How many tasks of one array may be open and not settled. This limits the size of the record.
pub(super) const MAX_UNSETTLED_TASKS: usize = 1000;

pub(super) fn new_array(spec: &JobSpec, indices: Indices) -> Array {
    let max_parallel = spec.array.as_ref().and_then(|array| array.max_parallel);
    let max_open = max_parallel.map_or(u64::MAX, u64::from).min(MAX_UNSETTLED_TASKS as u64);
    let stays_together = spec.is_imported_script() && indices.count() <= max_open;
    let workers = spec.workers().map(|limit| Box::new(Workers { limit, ..Workers::default() }));
    Array { max_parallel, unopened: indices, stays_together, workers, ..Array::default() }
}

impl Progress {
    /// Sets the array's `native_id` once all of its tasks are known to be in one native array.
    pub(super) fn record_native_array_id(&mut self) {
        let Some(array) = &mut self.array else { return };
        if !array.stays_together || array.native_id.is_some() || array.settled.counts.total > 0 {
            return;
        }
        let mut ids = self.tasks.iter().map(|task| {
            let element = ElementId::parse(task.attempts.first()?.native_id.as_ref()?)?;
            (element.index == task.index).then_some(element.array)
        });
        array.native_id = ids.next().flatten().filter(|first| ids.all(|id| id == Some(*first)));
    }

    /// Opens as many tasks as the limits allow. `ready_at` is `None` when the job is first accepted.
    pub(super) fn open_tasks(&mut self, ready_at: Option<Timestamp>) {
        if self.workers().is_some() {
            return self.adjust_workers(ready_at);
        }
        let stage = self.initial_stage();
        let Some(array) = self.array.as_mut().filter(|array| !array.unopened.is_empty()) else { return };

        let count = |predicate: fn(&Task) -> bool| self.tasks.iter().filter(|task| predicate(task)).count();
        let unfinished = count(|task| task.ending().is_none());
        // A task that waits for a retry is not counted, so that it does not hold back the tasks after it.
        let queued = count(|task| task.stage.is_unplaced() && task.retries == 0);
        let unsettled = count(|task| !task.is_settled());
        let max_parallel = array.max_parallel.map_or(usize::MAX, |limit| limit as usize);
        let max_queued = if array.stays_together { MAX_UNSETTLED_TASKS } else { MAX_QUEUED_TASKS };
        // A full record waits for room for several tasks, so that those can share a native array.
        let room_in_record =
            Some(MAX_UNSETTLED_TASKS.saturating_sub(unsettled)).filter(|room| *room >= MAX_QUEUED_TASKS);
        let within_limits = max_parallel
            .saturating_sub(unfinished)
            .min(max_queued.saturating_sub(queued))
            .min(room_in_record.unwrap_or(0));
        // One task must always be unfinished while others are unopened, or the job would appear to have ended.
        let to_open = if unfinished == 0 { within_limits.max(1) } else { within_limits };

        // All tasks ask for the same, so a new task skips the pools that have refused an earlier one.
        let most_refusals =
            self.tasks.iter().map(|task| &task.refusals).max_by_key(|refusals| refusals.len());
        let refusals = most_refusals.cloned().unwrap_or_default();
        let is_unverified = array.is_unverified;

        for index in iter::from_fn(|| array.unopened.pop_first()).take(to_open) {
            let refusals = refusals.clone();
            self.tasks.insert(Task { ready_at, is_unverified, refusals, ..Task::new(index, stage.clone()) });
        }
    }

    /// Ends the unopened tasks among `selection`, or with `None` all unopened tasks. Returns whether there were any.
    pub(super) fn end_unopened_tasks(&mut self, selection: Option<&Indices>, ending: &Ending) -> bool {
        let Some(array) = &mut self.array else { return false };
        let mut ended = mem::take(&mut array.unopened);
        if let Some(selection) = selection {
            array.unopened = ended.iter().filter(|index| !selection.contains(*index)).collect();
            ended = ended.iter().filter(|index| selection.contains(*index)).collect();
        }

        // The first gets a task in the record, so that this ending counts towards the job's state.
        let Some(first) = ended.pop_first() else { return false };
        self.tasks.insert(Task::new(first, TaskStage::Ended(ending.clone())));

        match array.closed.iter_mut().find(|(_, earlier)| earlier.outcome == ending.outcome) {
            Some((indices, _)) => *indices = indices.iter().chain(ended.iter()).collect(),
            None => array.closed.push((ended, ending.clone())),
        }
        true
    }
}
