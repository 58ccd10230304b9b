//! Limits how many submissions of one array wait in each cluster, so that an array cannot flood a scheduler's queue.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::{
    ClusterName, PoolName, State, WaitReason,
    native_array::{ElementId, NATIVE_ARRAY_TASKS},
    record::{Assignment, Attempt, AttemptPhase, Progress},
    workers::TaskRole,
};

use crate::ranking::Fit;

/// What one array has waiting in each cluster, or on its way there.
#[derive(Default)]
pub(crate) struct ArrayWindow {
    by_cluster: BTreeMap<ClusterName, Submissions>,
    /// Whether all tasks are meant for one native array, and none has been submitted yet.
    is_gathering_all: bool,
    /// The pool that gets that native array.
    chosen_pool: Option<(ClusterName, PoolName)>,
}

#[derive(Default)]
struct Submissions {
    single_tasks: usize,
    native_arrays: BTreeSet<u64>,
    /// The tasks of the next native array. Only one is sent at a time, so a site's limit turns few tasks away.
    unconfirmed_elements: usize,
    /// Whether the site's own limit has been reached.
    is_closed: bool,
}

impl ArrayWindow {
    /// Counts the job's waiting tasks. The window of a job that is not an array is empty.
    pub(crate) fn of(progress: &Progress) -> Self {
        let Some(array) = &progress.array else { return Self::default() };
        let is_gathering_all = array.stays_together && progress.attempts().next().is_none();
        let mut window = Self { is_gathering_all, ..Self::default() };

        for task in progress
            .tasks
            .iter()
            .filter(|task| task.state() < State::Running && task.role != TaskRole::RunsInWorker)
        {
            let attempt = task.live_attempt();
            if let Some(destination) =
                attempt.and_then(|attempt| attempt.withdrawal.as_ref()?.destination.as_deref())
            {
                window.add_task(destination);
            } else if let Some(assignment) = task.assignment() {
                match attempt.and_then(|attempt| attempt.native_id.as_deref()).map(ElementId::parse) {
                    _ if attempt.is_some_and(has_hit_submit_limit) => {
                        window.of_cluster(assignment).is_closed = true
                    }
                    Some(Some(element)) => {
                        _ = window.of_cluster(assignment).native_arrays.insert(element.array)
                    }
                    Some(None) => window.of_cluster(assignment).single_tasks += 1,
                    None => window.add_task(assignment),
                }
            }
        }
        window
    }

    /// Adds a task that its cluster does not have yet.
    pub(crate) fn add_task(&mut self, assignment: &Assignment) {
        if !assignment.may_join_array {
            self.of_cluster(assignment).single_tasks += 1;
            return;
        }
        self.of_cluster(assignment).unconfirmed_elements += 1;
        if self.is_gathering_all {
            self.chosen_pool.get_or_insert_with(|| (assignment.cluster.clone(), assignment.pool.clone()));
        }
    }

    /// Whether one more task may be sent to the pool of `fit`.
    pub(crate) fn has_room_for(&self, fit: &Fit) -> bool {
        let assignment = &fit.assignment;
        if let Some((cluster, pool)) = &self.chosen_pool {
            return *cluster == assignment.cluster && *pool == assignment.pool;
        }
        let Some(waiting) = self.by_cluster.get(&assignment.cluster) else { return true };
        !waiting.is_closed
            && waiting.single_tasks + waiting.native_arrays.len() < fit.array_window as usize
            && waiting.unconfirmed_elements < NATIVE_ARRAY_TASKS
    }

    fn of_cluster(&mut self, assignment: &Assignment) -> &mut Submissions {
        self.by_cluster.entry(assignment.cluster.clone()).or_default()
    }
}

/// Whether the scheduler turned the attempt away at the site's own limit on submitted jobs. It would turn
/// further tasks away too.
fn has_hit_submit_limit(attempt: &Attempt) -> bool {
    match &attempt.phase {
        AttemptPhase::Sent(Some(waiting)) | AttemptPhase::Missed(Some(waiting)) => {
            waiting.reason == WaitReason::Quota
        }
        _ => false,
    }
}
