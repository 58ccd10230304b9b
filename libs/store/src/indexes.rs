//! The indexes of a project's jobs, and which of them a job belongs in.
//!
//! Some indexes serve the filters of job lists. The others are the engine's worklists, which follow from
//! [`Task::next_steps`].

use std::{collections::BTreeSet, fmt};

use tolvo_model::{
    ClusterName, ProjectName, State, UserId,
    record::{Progress, Submission, Task},
    steps::{AttemptStep, Step},
};

use crate::keys;

/// A set of jobs for which the engine has work. A finished job soon leaves all worklists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Worklist {
    /// Jobs with a task that waits for a pool, for other jobs or for an operator.
    Queue,
    /// Jobs with a task that has a pool and has not ended there. These count against quotas.
    Placed,
    /// Jobs with a step for this cluster's leader, from submitting a task to collecting its files.
    Follow(ClusterName),
    /// Jobs for which an email is due.
    Mail,
    /// Jobs whose files on this cluster are to be removed.
    RemoveFiles(ClusterName),
}

impl Worklist {
    /// Returns the worklists that a job is on because one of its tasks needs `step`.
    fn for_step(step: Step<'_>) -> impl Iterator<Item = Self> {
        let follow = || step.cluster().cloned().map(Self::Follow);
        let lists = match step {
            Step::AwaitDependencies | Step::AwaitOperator | Step::Place { .. } => [Some(Self::Queue), None],
            Step::Submit(_) | Step::Attempt(_, AttemptStep::Poll) => [Some(Self::Placed), follow()],
            // Cleanup has a queue of its own, so that it does not keep the job's record in use.
            Step::Attempt(_, AttemptStep::CleanUp) => [None, None],
            Step::Attempt(..) => [follow(), None],
        };
        lists.into_iter().flatten()
    }
}

/// A sorted set of job ids. All have score 0, so they sort by id, which is by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Index {
    All,
    /// All jobs too, but with each id written backwards, so that a job can be found by the end of its id.
    ReversedIds,
    User(UserId),
    Name(String),
    Label(String, String),
    State(State),
    Cluster(ClusterName),
    NativeId(ClusterName, String),
    /// Jobs whose attempts have left files that are still kept.
    KeptFiles,
    Work(Worklist),
}

impl Index {
    pub(crate) fn key(&self, project: &ProjectName) -> String {
        let key = |suffix: fmt::Arguments<'_>| keys::in_project(project, suffix);
        match self {
            Self::All => key(format_args!("jobs")),
            Self::ReversedIds => key(format_args!("jobs:reversed")),
            Self::Name(name) => key(format_args!("jobs:name:{name}")),
            Self::User(user) => key(format_args!("jobs:user:{user}")),
            Self::Label(name, value) => key(format_args!("jobs:label:{name}={value}")),
            Self::State(state) => key(format_args!("jobs:state:{state}")),
            Self::Cluster(cluster) => key(format_args!("jobs:cluster:{cluster}")),
            Self::NativeId(cluster, id) => key(format_args!("jobs:native:{cluster}:{id}")),
            Self::KeptFiles => key(format_args!("jobs:with-files")),
            Self::Work(Worklist::RemoveFiles(cluster)) => key(format_args!("work:remove-files:{cluster}")),
            Self::Work(Worklist::Placed) => key(format_args!("work:placed")),
            Self::Work(Worklist::Mail) => key(format_args!("work:mail")),
            Self::Work(Worklist::Queue) => key(format_args!("work:queue")),
            Self::Work(Worklist::Follow(cluster)) => key(format_args!("work:follow:{cluster}")),
        }
    }

    /// Returns what stands for an id, or for a part of one, in this index. It also turns such a member back into the id.
    pub(crate) fn member(&self, id: &str) -> String {
        if *self == Self::ReversedIds { id.chars().rev().collect() } else { id.to_owned() }
    }

    /// Returns the index for a scheduler's job id. Anything from the first dot on is left out, because PBS puts its
    /// server's name there and `qstat` shortens that name.
    pub(crate) fn native_id(cluster: &ClusterName, id: &str) -> Self {
        Self::NativeId(cluster.clone(), id.split('.').next().unwrap_or(id).to_owned())
    }

    /// Returns whether a job in these indexes has ended and needs no more work, so that its retention period begins.
    /// A removal of its files does not count as work, because it can be requested at any later time.
    pub(crate) fn job_is_done(indexes: &BTreeSet<Self>) -> bool {
        let has_ended = indexes.iter().any(|index| matches!(index, Self::State(state) if state.is_final()));
        let has_work = indexes
            .iter()
            .any(|index| matches!(index, Self::Work(list) if !matches!(list, Worklist::RemoveFiles(_))));
        has_ended && !has_work
    }

    /// Returns whether a job stays in this index after the task that put it there has moved out of its record.
    pub(crate) fn outlives_task(&self, progress: &Progress) -> bool {
        progress.array.is_some() && matches!(self, Self::Cluster(_) | Self::NativeId(..))
    }

    /// Returns the indexes that the attempts of one task have put its job in.
    pub(crate) fn for_task(task: &Task) -> impl Iterator<Item = Self> {
        task.attempts.iter().flat_map(|attempt| {
            let cluster = &attempt.assignment.cluster;
            let by_native_id = attempt.native_id.as_ref().map(|id| Self::native_id(cluster, id));
            by_native_id.into_iter().chain([Self::Cluster(cluster.clone())])
        })
    }

    /// Returns the indexes that a job is in for as long as its record exists.
    pub(crate) fn for_submission(job: &Submission) -> impl Iterator<Item = Self> {
        let labels = job.spec.labels.iter().map(|(name, value)| Self::Label(name.clone(), value.clone()));
        let name = job.spec.name.clone().map(Self::Name);
        [Self::All, Self::ReversedIds, Self::User(job.user.clone())].into_iter().chain(name).chain(labels)
    }

    /// Returns the indexes that a job is in because of its current progress.
    pub(crate) fn for_progress(progress: &Progress) -> BTreeSet<Self> {
        let mut indexes = Self::without_native_ids(progress);
        indexes.extend(progress.tasks.iter().flat_map(Self::native_ids));
        indexes
    }

    /// Returns the indexes of [`Index::for_progress`] before and after a change. Both leave out the native ids of the
    /// tasks that have not changed, of which an array can have a thousand.
    pub(crate) fn for_change(before: &Progress, after: &Progress) -> (BTreeSet<Self>, BTreeSet<Self>) {
        let mut old_indexes = Self::without_native_ids(before);
        let mut new_indexes = Self::without_native_ids(after);
        for (task, earlier) in after.tasks.changed_since(&before.tasks) {
            old_indexes.extend(earlier.into_iter().flat_map(Self::native_ids));
            new_indexes.extend(Self::native_ids(task));
        }
        (old_indexes, new_indexes)
    }

    fn native_ids(task: &Task) -> impl Iterator<Item = Self> {
        task.attempts.iter().filter_map(|attempt| {
            Some(Self::native_id(&attempt.assignment.cluster, attempt.native_id.as_ref()?))
        })
    }

    pub(crate) fn without_native_ids(progress: &Progress) -> BTreeSet<Self> {
        let mut indexes = BTreeSet::from([Self::State(progress.state())]);

        for task in &progress.tasks {
            indexes.extend(task.next_steps().flat_map(Worklist::for_step).map(Self::Work));
            if let Some(assignment) = task.assignment() {
                indexes.insert(Self::Cluster(assignment.cluster.clone()));
            }
        }
        for kept in &progress.kept_files {
            indexes.insert(Self::KeptFiles);
            if kept.removal_requested_at.is_some() {
                indexes.insert(Self::Work(Worklist::RemoveFiles(kept.cluster.clone())));
            }
        }
        if progress.due_mail().is_some() {
            indexes.insert(Self::Work(Worklist::Mail));
        }
        indexes
    }
}
