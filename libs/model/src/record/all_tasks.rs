//! Views of all of a job's tasks, including those of an array that the record does not hold in full.

use std::{collections::BTreeSet, iter::once};

use jiff::Timestamp;

use super::{
    Progress,
    task::{Task, TaskStage},
};
use crate::{
    array::Array,
    spec::Indices,
    status::{State, WaitReason, Waiting},
    wire::TaskCounts,
};

impl Progress {
    /// Returns the tasks that were never opened, in groups that each have one stage.
    pub fn unopened_tasks(&self) -> impl Iterator<Item = (&Indices, TaskStage)> {
        self.array.iter().flat_map(|array| {
            let closed =
                array.closed.iter().map(|(indices, ending)| (indices, TaskStage::Ended(ending.clone())));
            once((&array.unopened, self.stage_of_unopened_tasks())).chain(closed)
        })
    }

    fn stage_of_unopened_tasks(&self) -> TaskStage {
        match self.initial_stage() {
            blocked @ TaskStage::Blocked(_) => blocked,
            _ if self.workers().is_some() => {
                TaskStage::Blocked(Waiting::new(WaitReason::HeldForArray, "waiting for a worker"))
            }
            _ => TaskStage::Blocked(Waiting::new(
                WaitReason::HeldForArray,
                "waiting for earlier tasks of its array",
            )),
        }
    }

    /// Returns the task with this index, which is built on the spot if it was never opened. Returns `None` if the job
    /// has no such task, or if the task has settled and is stored apart.
    pub fn any_task(&self, index: u32) -> Option<Task> {
        if let Some(task) = self.task(index) {
            return Some(task.clone());
        }
        let (_, stage) = self.unopened_tasks().find(|(indices, _)| indices.contains(index))?;
        let is_unverified = self.array.as_ref().is_some_and(|array| array.is_unverified);
        Some(Task { is_unverified, ..Task::new(index, stage) })
    }

    /// Counts all of the job's tasks by state.
    pub fn counts(&self) -> TaskCounts {
        let mut counts =
            self.array.as_ref().map(|array| TaskCounts::from(array.settled.counts)).unwrap_or_default();
        for task in self.own_tasks() {
            counts.add(task.state(), 1);
        }
        for (indices, stage) in self.unopened_tasks() {
            counts.add(stage.state_without_attempt(), indices.count());
        }
        counts
    }

    /// Returns when the job's first task started.
    pub fn started_at(&self) -> Option<Timestamp> {
        let first_settled = self.array.as_ref().and_then(|array| array.settled.started_at);
        self.own_tasks().filter_map(Task::started_at).chain(first_settled).min()
    }

    /// Returns when the job's last task ended, once all have ended.
    pub fn finished_at(&self) -> Option<Timestamp> {
        let last_settled = self.array.as_ref().and_then(|array| array.settled.finished_at);
        let ends = self.own_tasks().filter_map(|task| Some(task.ending()?.at));
        ends.chain(last_settled).max().filter(|_| self.state().is_final())
    }

    /// Removes an array's settled tasks from the record, and returns them to be stored apart. One settled task stays
    /// for each final state, because the job's state is computed from the tasks in the record.
    pub fn split_off_settled(&mut self) -> Vec<Task> {
        let Some(Array { settled, .. }) = self.array.as_deref_mut() else { return Vec::new() };
        let mut states_kept = BTreeSet::new();
        let removed = self
            .tasks
            .extract(|task| task.is_settled() && (task.is_worker() || !states_kept.insert(task.state())));

        let mut counts = TaskCounts::from(settled.counts);
        for task in removed.iter().filter(|task| !task.is_worker()) {
            if let Some((start, ending)) =
                task.started_at().zip(task.ending().filter(|_| task.state() == State::Succeeded))
            {
                settled.run_seconds += ending.at.duration_since(start).as_secs().max(0).unsigned_abs();
            }
            counts.add(task.state(), 1);
            settled.started_at = settled.started_at.into_iter().chain(task.started_at()).min();
            settled.finished_at = settled.finished_at.max(task.ending().map(|ending| ending.at));
        }
        settled.counts = counts.into();
        removed
    }
}
