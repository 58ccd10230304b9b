//! The running totals of all placed tasks, from which a [`Ledger`] is made without visiting each task.

use std::{collections::BTreeMap, ptr, sync::Arc};

use tolvo_model::{
    ClusterName, ProjectName, Timestamp,
    cluster::ClusterStatuses,
    policy::Policy,
    record::{Assignment, AttemptPhase, Progress, Task, TaskStage},
};

use super::{Ledger, RemainingInventory, cluster_tasks::ClusterTasks};
use crate::{multiset::Edit, quota::ProjectUsage};

/// What the tasks that have a pool are using, by project and by cluster. A task must be removed exactly as it was
/// added.
#[derive(Default)]
pub struct PlacedTasks {
    usage: BTreeMap<ProjectName, Arc<ProjectUsage>>,
    clusters: BTreeMap<ClusterName, ClusterTasks>,
}

impl Ledger<'_> {
    /// Counts Tolvo's own tasks from scratch. Pass those of every project, since they compete for the same clusters.
    /// A caller that needs a ledger again and again keeps a [`PlacedTasks`] instead.
    pub fn with_tasks<'t>(self, tasks: impl IntoIterator<Item = (&'t ProjectName, &'t Task)>) -> Self {
        let mut placed = PlacedTasks::default();
        for (project, task) in tasks {
            placed.add(project, task);
        }
        placed.ledger(self.statuses, self.now)
    }
}

impl PlacedTasks {
    /// Replaces the tasks of a job's earlier record with those of its current record. Tasks on clusters that have left
    /// the configuration are not counted.
    pub fn update(
        &mut self,
        project: &ProjectName,
        before: Option<&Progress>,
        after: Option<&Progress>,
        policy: &Policy,
    ) {
        for (edit, record, other) in [(Edit::Remove, before, after), (Edit::Add, after, before)] {
            for task in record.into_iter().flat_map(|record| record.tasks.iter()) {
                let counterpart = other.and_then(|other| other.task(task.index));
                let is_unchanged = counterpart.is_some_and(|other| ptr::eq(other, task) || other == task);
                if !is_unchanged && !policy.is_on_removed_cluster(task) {
                    self.edit(edit, project, task);
                }
            }
        }
    }

    pub fn add(&mut self, project: &ProjectName, task: &Task) {
        self.edit(Edit::Add, project, task);
    }

    pub fn remove(&mut self, project: &ProjectName, task: &Task) {
        self.edit(Edit::Remove, project, task);
    }

    /// Returns a ledger with all tasks counted. Only the clusters whose tasks or inventory have changed since the last
    /// call are computed again.
    pub fn ledger<'a>(&mut self, statuses: &'a ClusterStatuses, now: Timestamp) -> Ledger<'a> {
        let mut ledger = Ledger::new(statuses, now);
        ledger.usage = self.usage.clone();

        self.clusters.retain(|_, tasks| !tasks.is_empty());
        for (cluster, tasks) in &mut self.clusters {
            ledger.task_counts.insert(cluster.clone(), tasks.count);
            for pool in tasks.stalled_pools.distinct() {
                ledger.stalled_pools.insert((cluster.clone(), pool.clone()));
            }
            for run_as in tasks.identities_over_quota.distinct() {
                ledger.identities_over_quota.insert((cluster.clone(), run_as.clone()));
            }

            if let Some((cluster, status)) = statuses.get_key_value(cluster)
                && let Some(reported) = &status.inventory
            {
                let remaining = tasks.subtract_from(reported, status.seen_at, now);
                ledger.inventories.insert(cluster, RemainingInventory::Reduced(remaining));
            }
        }
        ledger
    }

    fn edit(&mut self, edit: Edit, project: &ProjectName, task: &Task) {
        if let TaskStage::Assigned(assignment) = &task.stage {
            self.edit_usage(edit, project, assignment, None);
            // Copying a task's files can take hours, and other tasks may use the hardware meanwhile.
            if task.staging.is_none() {
                self.cluster(assignment).edit_unsent(edit, assignment);
            }
            return;
        }
        // A task in a worker uses what that worker is counted for.
        let Some(attempt) = task.live_attempt().filter(|attempt| attempt.assignment.in_worker.is_none())
        else {
            return;
        };
        self.edit_usage(edit, project, &attempt.assignment, attempt.running_since());

        // A task that is being moved needs capacity at its destination, and no longer where it is.
        let destination = attempt.withdrawal.as_ref().and_then(|withdrawal| withdrawal.destination.as_ref());
        if let Some(destination) = destination {
            self.cluster(destination).edit_unsent(edit, destination);
            return;
        }

        let wait_reason = match &attempt.phase {
            AttemptPhase::Pending(waiting) | AttemptPhase::Sent(Some(waiting)) => Some(waiting.reason),
            _ => None,
        };
        self.cluster(&attempt.assignment).edit_attempt(edit, attempt, wait_reason);
    }

    fn edit_usage(
        &mut self,
        edit: Edit,
        project: &ProjectName,
        assignment: &Assignment,
        running_since: Option<Timestamp>,
    ) {
        Arc::make_mut(self.usage.entry(project.clone()).or_default()).edit(edit, assignment, running_since);

        let count = &mut self.cluster(assignment).count;
        *count = match edit {
            Edit::Add => *count + 1,
            Edit::Remove => count.saturating_sub(1),
        };
    }

    fn cluster(&mut self, assignment: &Assignment) -> &mut ClusterTasks {
        self.clusters.entry(assignment.cluster.clone()).or_default()
    }
}
