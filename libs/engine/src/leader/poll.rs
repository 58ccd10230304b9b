//! Takes the step `Poll`: asks the cluster about an account's live attempts, and updates their records.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep_until};
use tolvo_model::{
    Timestamp,
    observation::{Observation, Poll},
    record::Task,
    steps::AttemptStep,
    transition::Decision,
};
use tolvo_store::{ActiveJob, Error};
use tolvo_telemetry::metrics;

use super::{
    Leader,
    account::{AccountLeader, Rounds, wait_after_failure},
    inventory::InventoryTrigger,
    queue::QueueKind,
};
use crate::{
    backoff::Backoff,
    ok_or_log,
    work::{WorkItem, attempts_of},
};

#[derive(Clone, Copy)]
enum PollOutcome {
    NothingToPoll,
    /// The cluster answered for at least one attempt.
    Answered,
    /// The adapter has skipped every attempt, which says nothing about the cluster.
    Skipped,
    Failed,
}

impl AccountLeader<'_> {
    pub(super) async fn poll_loop(self) {
        let schedule = self.leader.backend.poll_schedule();
        let queue = self.queues.get(QueueKind::Poll);
        let mut rounds = Rounds::new(queue, schedule.resync_interval);
        let mut last_successful_poll = *self.leader.saved_poll.lock();
        let mut backoff = Backoff::default();
        loop {
            let next_poll = self.leader.next_tick(schedule.poll_interval);
            let (jobs, _) = rounds.start();
            let outcome = ok_or_log("poll", self.poll(jobs, &mut last_successful_poll).await);
            let outcome = outcome.unwrap_or(PollOutcome::Failed);
            match outcome {
                PollOutcome::NothingToPoll => queue.wait_for_work().await,
                PollOutcome::Answered | PollOutcome::Skipped => tokio::select! {
                    () = sleep_until(next_poll) => {}
                    () = queue.hurried() => {}
                },
                PollOutcome::Failed => {
                    if !backoff.is_failing() {
                        self.leader.request_inventory(InventoryTrigger::CallFailed);
                    }
                    queue.mark_all();
                    wait_after_failure(&mut backoff, queue).await;
                }
            }
            if matches!(outcome, PollOutcome::NothingToPoll | PollOutcome::Answered) {
                backoff.reset();
            }
        }
    }

    /// The records were read before the cluster is asked. A result is then dropped if its task has changed since.
    #[tracing::instrument(level = "debug", skip_all)]
    async fn poll(
        self,
        jobs: Vec<Arc<ActiveJob>>,
        last_successful_poll: &mut Option<Timestamp>,
    ) -> Result<PollOutcome, Error> {
        let leader = self.leader;
        let due = self.due(&jobs, AttemptStep::Poll);
        if due.is_empty() {
            return Ok(PollOutcome::NothingToPoll);
        }

        let asked_at = Timestamp::now();
        let observations = leader.backend.observe(&attempts_of(&due)).await;
        let failures =
            observations.iter().filter(|result| matches!(result, Observation::PollFailed(_))).count();
        let asked = observations.iter().filter(|result| **result != Observation::Skipped).count();
        if asked > 0 {
            metrics::record_poll(leader.cluster, failures > 0);
        }

        let now = Timestamp::now();
        let mut changed = Vec::new();
        let mut changes = Vec::new();
        for (item, observation) in due.iter().zip(observations) {
            let poll = Poll { observation, asked_at, last_successful_poll: *last_successful_poll };
            let decision = Decision::Observe(poll);
            if item.task.is_changed_by(&decision, now) {
                changed.push(item);
                changes.push(item.decide(decision));
            }
        }

        // A change may fail to be stored, so the next poll asks about the changed attempts again too.
        let unsteady = due.iter().filter(|item| !item.attempt.is_steady());
        self.queues
            .get(QueueKind::Poll)
            .mark(unsteady.chain(changed.iter().copied()).map(|item| &item.job.id));

        for (item, progress) in changed.into_iter().zip(leader.apply_changes(changes).await) {
            let Some(after) = progress.as_ref().and_then(|progress| progress.task(item.task.index)) else {
                continue;
            };
            leader.record_start(item, after);
            if let Some(trigger) = inventory_trigger(item.task, after) {
                leader.request_inventory(trigger);
            }
        }

        if asked == 0 {
            return Ok(PollOutcome::Skipped);
        }
        if failures == asked {
            return Ok(PollOutcome::Failed);
        }
        *last_successful_poll = Some(asked_at);
        leader.save_poll(asked_at).await?;
        Ok(PollOutcome::Answered)
    }
}

impl Leader<'_> {
    /// Returns the next time at which a whole number of intervals has passed since the leader started.
    fn next_tick(&self, interval: Duration) -> Instant {
        let elapsed = self.started_at.elapsed();
        let into_interval = elapsed.as_nanos() % interval.as_nanos().max(1);
        self.started_at + elapsed + interval - Duration::from_nanos(into_interval as u64)
    }

    /// Stores the time of a successful poll, unless another account has just done so.
    async fn save_poll(&self, asked_at: Timestamp) -> Result<(), Error> {
        let min_gap = self.backend.poll_schedule().poll_interval / 4;
        {
            let mut saved = self.saved_poll.lock();
            if saved.is_some_and(|saved| asked_at.duration_since(saved).unsigned_abs() < min_gap) {
                return Ok(());
            }
            *saved = Some(asked_at);
        }
        self.store.save_poll(self.cluster, asked_at).await
    }

    /// Records how long the task has waited, if this poll is the first to see it started.
    fn record_start(&self, before: &WorkItem, after: &Task) {
        if before.task.started_at().is_none()
            && let Some(started_at) = after.started_at()
            && let Some(accepted_at) = before.job.id.created_at()
        {
            let waited = started_at.duration_since(accepted_at).try_into().unwrap_or_default();
            metrics::record_task_started(self.cluster, &before.attempt.assignment.pool, waited);
            after.attempts.last().into_iter().for_each(|attempt| self.waits.lock().record(attempt));
        }
    }
}

/// Returns what the change of a task suggests about the cluster's load, if anything.
fn inventory_trigger(before: &Task, after: &Task) -> Option<InventoryTrigger> {
    let status = |task: &Task| (task.state(), task.waiting().map(|waiting| waiting.reason));
    if after.live_attempt().is_none() {
        Some(InventoryTrigger::HardwareFreed)
    } else {
        (status(before) != status(after)).then_some(InventoryTrigger::LoadChanged)
    }
}
