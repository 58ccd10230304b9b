//! The loops of one account or namespace in a cluster, and what they share.

use std::{sync::Arc, time::Duration};

use futures::stream::FuturesUnordered;
use tokio::{sync::mpsc, time::Instant};
use tolvo_model::steps::AttemptStep;
use tolvo_store::{ActiveJob, Error};

use super::{
    Leader, await_while_polling,
    queue::{AccountQueues, Coverage, QueueKind, WorkQueue},
};
use crate::{
    RoundOutcome,
    backoff::Backoff,
    file_removal, ok_or_log,
    work::{self, WorkItem},
};

#[derive(Clone, Copy)]
pub(super) struct AccountLeader<'l> {
    pub(super) leader: &'l Leader<'l>,
    pub(super) queues: &'l AccountQueues,
}

impl Leader<'_> {
    /// Runs the loops of each account from the time at which it first has work. An idle account's loops cost nothing.
    pub(super) async fn run_accounts(&self, mut new_accounts: mpsc::UnboundedReceiver<Arc<AccountQueues>>) {
        let mut accounts = FuturesUnordered::new();
        while let (Some(queues), _) = await_while_polling(&mut accounts, new_accounts.recv()).await {
            accounts.push(async move { AccountLeader { leader: self, queues: &queues }.run().await });
        }
    }
}

impl AccountLeader<'_> {
    async fn run(self) {
        let Leader { engine, cluster, .. } = self.leader;
        let remove_files = |jobs: Vec<Arc<ActiveJob>>| async move {
            let outcome = file_removal::remove_requested(engine, cluster, &jobs).await?;
            self.leader.update_queues().await?;
            Ok(outcome)
        };
        tokio::join!(
            self.submit_loop(),
            self.run_on_changes(QueueKind::Cancel, "cancel jobs", |jobs| self.cancel_due(jobs)),
            self.run_on_changes(QueueKind::Withdraw, "withdraw jobs", |jobs| self.withdraw_due(jobs)),
            self.poll_loop(),
            self.log_loop(),
            self.worker_loop(),
            self.transfer_loop(),
            self.file_hold_loop(),
            self.checkpoint_loop(),
            self.sampling_loop(),
            self.run_on_changes(QueueKind::RemoveFiles, "remove files", remove_files),
        );
    }

    /// Runs `round` on a queue's jobs whenever one of them changes, and backs off while it fails. `action` is for the
    /// log.
    async fn run_on_changes<F>(self, kind: QueueKind, action: &str, round: impl Fn(Vec<Arc<ActiveJob>>) -> F)
    where
        F: Future<Output = Result<RoundOutcome, Error>>,
    {
        let queue = self.queues.get(kind);
        let mut backoff = Backoff::default();
        loop {
            let jobs = queue.jobs();
            if jobs.is_empty() || ok_or_log(action, round(jobs).await) == Some(RoundOutcome::Complete) {
                backoff.reset();
                queue.wait_for_work().await;
            } else {
                wait_after_failure(&mut backoff, queue).await;
            }
        }
    }

    /// Returns the account's attempts for which `step` is due, except those that are being submitted.
    pub(super) fn due<'r>(self, jobs: &'r [Arc<ActiveJob>], step: AttemptStep) -> Vec<WorkItem<'r>> {
        let mut items = work::due_attempts(jobs, self.leader.cluster, step);
        let in_flight = self.leader.in_flight.lock();
        items.retain(|item| {
            item.attempt.assignment.access == self.queues.account && !in_flight.contains(&item.attempt.name)
        });
        items
    }
}

/// Records a failure and waits. New work ends a long wait early, because the failure may affect only some jobs.
pub(super) async fn wait_after_failure(backoff: &mut Backoff, queue: &WorkQueue) {
    let delay = backoff.next_delay();
    let min_delay = Backoff::min_delay();
    tokio::time::sleep(min_delay).await;
    queue.changed_within(delay.saturating_sub(min_delay)).await;
}

/// Chooses the jobs for each round of a loop that asks a cluster for news.
pub(super) struct Rounds<'q> {
    queue: &'q WorkQueue,
    /// See [`PollSchedule::resync_interval`](tolvo_backend::PollSchedule::resync_interval).
    resync_interval: Option<Duration>,
    next_resync: Instant,
}

impl<'q> Rounds<'q> {
    pub(super) fn new(queue: &'q WorkQueue, resync_interval: Option<Duration>) -> Self {
        Self { queue, resync_interval, next_resync: Instant::now() }
    }

    pub(super) fn start(&mut self) -> (Vec<Arc<ActiveJob>>, Coverage) {
        let now = Instant::now();
        let wanted = if self.next_resync <= now { Coverage::All } else { Coverage::Marked };
        let (jobs, coverage) = self.queue.start_round(wanted);
        if let Some(interval) = self.resync_interval.filter(|_| coverage == Coverage::All) {
            // The jitter keeps the resyncs of many clusters apart.
            self.next_resync = now + interval.mul_f64(rand::random_range(0.8..1.0));
        }
        (jobs, coverage)
    }
}
