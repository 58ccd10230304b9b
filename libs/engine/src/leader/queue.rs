//! The queues of one account: for each of its loops, the jobs that need that loop.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::timeout};
use tolvo_backend::Signalled;
use tolvo_model::{
    AttemptName, JobId,
    identity::RunAs,
    steps::{AttemptStep, Step},
};
use tolvo_store::{ActiveJob, JobById};

use crate::RESYNC_INTERVAL;

/// The loop that a queue feeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum QueueKind {
    Submit,
    Cancel,
    Withdraw,
    Poll,
    CopyLog,
    ServeWorker,
    Transfer,
    ExtendFileHold,
    GiveUpCopy,
    RemoveFiles,
}

impl QueueKind {
    const COUNT: usize = Self::RemoveFiles as usize + 1;

    /// Returns `None` for the steps that reach no queue of a leader.
    pub(super) fn for_step(step: Step<'_>) -> Option<Self> {
        match step {
            Step::AwaitDependencies | Step::AwaitOperator | Step::Place { .. } => None,
            Step::Submit(_) => Some(Self::Submit),
            Step::Attempt(_, step) => match step {
                AttemptStep::Resubmit => Some(Self::Submit),
                AttemptStep::Cancel => Some(Self::Cancel),
                AttemptStep::Withdraw => Some(Self::Withdraw),
                AttemptStep::Poll => Some(Self::Poll),
                AttemptStep::CopyLog => Some(Self::CopyLog),
                AttemptStep::ServeWorker => Some(Self::ServeWorker),
                AttemptStep::StageUpload | AttemptStep::SaveFiles | AttemptStep::CollectFiles => {
                    Some(Self::Transfer)
                }
                AttemptStep::ExtendFileHold => Some(Self::ExtendFileHold),
                AttemptStep::EnforceCopyTimeout | AttemptStep::AbandonCopy => Some(Self::GiveUpCopy),
                AttemptStep::CleanUp => None,
            },
        }
    }
}

pub(super) struct AccountQueues {
    pub(super) account: RunAs,
    queues: [WorkQueue; QueueKind::COUNT],
}

impl AccountQueues {
    pub(super) fn new(account: RunAs) -> Self {
        Self { account, queues: Default::default() }
    }

    pub(super) fn get(&self, kind: QueueKind) -> &WorkQueue {
        &self.queues[kind as usize]
    }
}

/// The jobs that need one loop of one account. Only that loop may wait on the queue.
#[derive(Default)]
pub(super) struct WorkQueue {
    state: Mutex<QueueState>,
    /// Notified when a job joins the queue, changes, or is marked.
    changed: Notify,
    /// Notified when the loop should not wait for its next regular round.
    urgent: Notify,
}

#[derive(Default)]
struct QueueState {
    jobs: BTreeSet<JobById>,
    /// The jobs that a partial round has to cover.
    marked: BTreeSet<JobById>,
    are_all_marked: bool,
}

/// Which jobs a round covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Coverage {
    All,
    Marked,
}

impl QueueState {
    /// Returns whether the job is in the queue.
    fn mark(&mut self, id: &JobId) -> bool {
        let Some(job) = self.jobs.get(id) else { return false };
        self.marked.replace(job.clone());
        true
    }

    /// Returns whether any of the attempts' jobs is in the queue.
    fn mark_attempts(&mut self, attempts: &BTreeSet<AttemptName>) -> bool {
        let jobs = attempts.iter().filter_map(AttemptName::job_and_task);
        jobs.filter(|(id, _)| self.mark(id)).count() > 0
    }
}

impl WorkQueue {
    /// Adds a job, or replaces it with its newer record. In both cases the job is marked.
    pub(super) fn put(&self, job: &Arc<ActiveJob>) {
        let mut state = self.state.lock();
        state.jobs.replace(JobById(job.clone()));
        state.marked.replace(JobById(job.clone()));
        self.changed.notify_one();
    }

    pub(super) fn remove(&self, id: &JobId) {
        let mut state = self.state.lock();
        state.jobs.remove(id);
        state.marked.remove(id);
    }

    /// Returns all jobs, oldest first.
    pub(super) fn jobs(&self) -> Vec<Arc<ActiveJob>> {
        self.oldest_jobs(usize::MAX, |_| true)
    }

    pub(super) fn oldest_jobs(
        &self,
        limit: usize,
        is_wanted: impl Fn(&JobId) -> bool,
    ) -> Vec<Arc<ActiveJob>> {
        let state = self.state.lock();
        let wanted = state.jobs.iter().filter(|JobById(job)| is_wanted(&job.key.id));
        wanted.take(limit).map(|JobById(job)| job.clone()).collect()
    }

    pub(super) fn job(&self, id: &JobId) -> Option<Arc<ActiveJob>> {
        self.state.lock().jobs.get(id).map(|JobById(job)| job.clone())
    }

    /// Returns the jobs for a round, oldest first, and clears all marks. The round may cover more than was asked for.
    pub(super) fn start_round(&self, wanted: Coverage) -> (Vec<Arc<ActiveJob>>, Coverage) {
        let mut state = self.state.lock();
        let marked = mem::take(&mut state.marked);
        let are_all_marked = mem::take(&mut state.are_all_marked);

        let coverage = if are_all_marked { Coverage::All } else { wanted };
        let jobs = if coverage == Coverage::All { &state.jobs } else { &marked };
        (jobs.iter().map(|JobById(job)| job.clone()).collect(), coverage)
    }

    /// Has the next regular round cover these jobs.
    pub(super) fn mark<'j>(&self, ids: impl IntoIterator<Item = &'j JobId>) {
        let mut state = self.state.lock();
        for id in ids {
            state.mark(id);
        }
    }

    /// Has the next regular round cover all jobs.
    pub(super) fn mark_all(&self) {
        self.state.lock().are_all_marked = true;
    }

    /// Ends a wait as a change to a job does.
    pub(super) fn wake(&self) {
        self.changed.notify_one();
    }

    /// Has the loop start its next round at once.
    pub(super) fn hurry(&self) {
        self.urgent.notify_one();
    }

    /// Marks the jobs in this queue that an adapter has signalled.
    pub(super) fn add_signals(&self, signalled: &Signalled) {
        let mut state = self.state.lock();
        if state.jobs.is_empty() {
            return;
        }
        state.are_all_marked |= signalled.all;
        if state.mark_attempts(&signalled.now) || signalled.all {
            self.hurry();
        }
        if state.mark_attempts(&signalled.next_time) {
            self.changed.notify_one();
        }
    }

    pub(super) async fn hurried(&self) {
        self.urgent.notified().await;
    }

    /// Waits until a job joins the queue or changes, but no longer than `max_wait`.
    pub(super) async fn changed_within(&self, max_wait: Duration) {
        let _ = timeout(max_wait, self.changed.notified()).await;
    }

    /// Waits until there may be something to do. A step can also become due with time, so the wait is limited unless
    /// the queue is empty.
    pub(super) async fn wait_for_work(&self) {
        let is_empty = self.state.lock().jobs.is_empty();
        tokio::select! {
            () = self.changed.notified() => {}
            () = self.hurried() => {}
            () = tokio::time::sleep(RESYNC_INTERVAL), if !is_empty => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use tolvo_model::{Timestamp, names::JobKey, record::Progress};

    use super::*;

    fn id(number: i64) -> JobId {
        JobId::new(Timestamp::from_second(number).unwrap(), 0)
    }

    fn queue_of(count: i64) -> WorkQueue {
        let queue = WorkQueue::default();
        for number in 0..count {
            let key = JobKey { project: "vision".parse().unwrap(), id: id(number) };
            queue.put(&Arc::new(ActiveJob { key, progress: Progress::accepted() }));
        }
        queue
    }

    fn next_round(queue: &WorkQueue) -> Vec<JobId> {
        queue.start_round(Coverage::Marked).0.iter().map(|job| job.key.id.clone()).collect()
    }

    #[test]
    fn a_partial_round_covers_only_new_marked_and_signalled_jobs() {
        let queue = queue_of(1000);
        assert_eq!(next_round(&queue).len(), 1000);
        assert_eq!(next_round(&queue), []);

        let attempt = |number| BTreeSet::from([AttemptName::new(&id(number), 0, 1)]);
        queue.add_signals(&Signalled { all: false, now: attempt(7), next_time: attempt(8) });
        queue.add_signals(&Signalled { now: attempt(5000), ..Signalled::default() });
        queue.mark([&id(9), &id(10)]);
        queue.remove(&id(10));
        assert_eq!(next_round(&queue), [id(7), id(8), id(9)]);

        queue.add_signals(&Signalled { all: true, ..Signalled::default() });
        assert_eq!(next_round(&queue).len(), 999);
        assert_eq!(next_round(&queue), []);
    }
}
