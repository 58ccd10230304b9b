//! Tracks the jobs whose files are being prepared, so that the submit loop goes on with other jobs meanwhile.

use std::{collections::BTreeMap, time::Duration};

use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};
use tolvo_backend::{Launch, affects_build};
use tolvo_model::{
    AttemptName, JobId, JobSpec, PoolName,
    observation::SubmitError,
    record::{Assignment, Submission, Task},
    transition::Decision,
};

use super::{
    account::AccountLeader,
    await_while_polling,
    queue::QueueKind,
    staging::{Activity, LaunchFiles, Stager},
};
use crate::changes::ProposedChange;

/// This limits memory, because each preparation has its own copy of its job's submission.
const MAX_PREPARATIONS: usize = 1000;
/// An older result is not used, because the cluster keeps unused files only for a short time.
const MAX_RESULT_AGE: Duration = Duration::from_secs(30);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// The tasks of one job that get the same files.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    pool: PoolName,
    /// The task's index and the attempt's number, unless all tasks get the same files.
    attempt: Option<(u32, u32)>,
}

enum Preparation {
    Running,
    Finished { at: Instant, result: Result<LaunchFiles, SubmitError>, was_read: bool },
}

pub(super) struct Request {
    group: Group,
    launch: Launch,
    task: Task,
}

pub(super) struct Preparations<'l> {
    account: AccountLeader<'l>,
    by_job: Mutex<BTreeMap<JobId, BTreeMap<Group, Preparation>>>,
    requests: mpsc::Sender<Request>,
}

fn has_files_of_its_own(spec: &JobSpec, task: &Task) -> bool {
    let has_own_variables =
        spec.imported_from.is_some() || spec.matrix.keys().any(|name| affects_build(spec, name));
    task.last_checkpoint().is_some()
        || spec.resume.is_some()
        || (spec.builds_environment() && has_own_variables)
}

impl<'l> Preparations<'l> {
    /// The receiver is for [`Self::run`].
    pub(super) fn new(account: AccountLeader<'l>) -> (Self, mpsc::Receiver<Request>) {
        let (requests, receiver) = mpsc::channel(MAX_PREPARATIONS);
        (Self { account, by_job: Mutex::default(), requests }, receiver)
    }

    /// Returns the files for an attempt. If they are not ready, it starts to prepare them and returns `None`.
    pub(super) fn files_for(
        &self,
        job: &Submission,
        task: &Task,
        attempt: u32,
        assignment: &Assignment,
    ) -> Option<Result<LaunchFiles, SubmitError>> {
        let spec = &job.spec;
        let has_layers =
            spec.bundle.is_some() || spec.sources().next().is_some() || task.last_checkpoint().is_some();
        if !has_layers && !spec.builds_environment() {
            return Some(Ok(LaunchFiles::default()));
        }

        let own_attempt = has_files_of_its_own(spec, task).then_some((task.index, attempt));
        let group = Group { pool: assignment.pool.clone(), attempt: own_attempt };
        let mut by_job = self.by_job.lock();
        let count: usize = by_job.values().map(BTreeMap::len).sum();
        let groups = by_job.entry(job.id.clone()).or_default();
        match groups.get_mut(&group) {
            Some(Preparation::Finished { result, was_read, .. }) => {
                *was_read = true;
                return Some(result.clone());
            }
            None if count < MAX_PREPARATIONS => {
                let name = AttemptName::new(&job.id, task.index, rand::random());
                let launch = Launch::outline(name, job.clone(), task.index, attempt, assignment.clone());
                if self
                    .requests
                    .try_send(Request { group: group.clone(), launch, task: task.clone() })
                    .is_ok()
                {
                    groups.insert(group, Preparation::Running);
                }
            }
            _ => {}
        }
        None
    }

    /// Whether the job has files that are being prepared, and none that have become ready since it was last looked at.
    pub(super) fn is_waiting(&self, job: &JobId) -> bool {
        let by_job = self.by_job.lock();
        let mut groups = by_job.get(job).into_iter().flat_map(BTreeMap::values);
        groups.clone().any(|group| matches!(group, Preparation::Running))
            && !groups.any(|group| matches!(group, Preparation::Finished { was_read: false, .. }))
    }

    /// Forgets the results that are old or have no job, and the failures that have been reported.
    pub(super) fn forget_used_results(&self) {
        let queue = self.account.queues.get(QueueKind::Submit);
        self.by_job.lock().retain(|job, groups| {
            groups.retain(|_, preparation| match preparation {
                Preparation::Running => true,
                Preparation::Finished { at, result, was_read } => {
                    let is_failure = !result.as_ref().is_ok_and(|files| files.failed_build.is_none());
                    at.elapsed() < MAX_RESULT_AGE && !(*was_read && is_failure) && queue.job(job).is_some()
                }
            });
            !groups.is_empty()
        });
    }

    pub(super) async fn run(&self, mut requests: mpsc::Receiver<Request>) {
        let stager = Stager::new(self.account.leader);
        let mut running = FuturesUnordered::new();
        while let (Some(request), _) = await_while_polling(&mut running, requests.recv()).await {
            running.push(self.prepare(&stager, request));
        }
    }

    async fn prepare(&self, stager: &Stager<'_>, Request { group, launch, task }: Request) {
        let id = launch.job.id.clone();
        let activity = Mutex::default();
        let result = tokio::select! {
            result = Box::pin(stager.prepare(launch, &task, &activity)) => Some(result),
            () = self.report_progress(&id, &group, &activity) => None,
        };

        if let Some(groups) = self.by_job.lock().get_mut(&id) {
            match result {
                Some(result) => groups
                    .insert(group, Preparation::Finished { at: Instant::now(), result, was_read: false }),
                None => groups.remove(&group),
            };
        }
        self.account.queues.get(QueueKind::Submit).wake();
    }

    /// Shows the activity in the records of the group's tasks. Returns when no task needs the files any more.
    async fn report_progress(&self, id: &JobId, group: &Group, activity: &Mutex<Activity>) {
        let AccountLeader { leader, queues } = self.account;
        loop {
            sleep(PROGRESS_INTERVAL).await;
            let Some(job) = queues.get(QueueKind::Submit).job(id) else { return };
            let is_in_group = |task: &&Task| {
                let assignment = self.account.submit_step(task).and_then(|step| step.assignment());
                assignment.is_some_and(|assignment| assignment.pool == group.pool)
                    && group.attempt.is_none_or(|(index, _)| index == task.index)
            };
            let tasks: Vec<&Task> = job.progress.tasks.iter().filter(is_in_group).collect();
            if tasks.is_empty() {
                return;
            }

            let text = activity.lock().describe(leader);
            // A task with a checkpoint reports the progress of its own group.
            let is_outdated = |task: &&Task| {
                let has_own_group = group.attempt.is_none() && task.last_checkpoint().is_some();
                task.live_attempt().is_none() && !has_own_group && task.staging.as_ref() != Some(&text)
            };
            let propose = |task: &Task| ProposedChange {
                job: &job.key,
                progress: &job.progress,
                change: task.change(Decision::Stage(text.clone())),
            };
            let changes = tasks.into_iter().filter(is_outdated).map(propose).collect();
            leader.apply_changes(changes).await;
        }
    }
}
