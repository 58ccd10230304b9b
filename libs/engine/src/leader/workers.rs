//! Takes the step `ServeWorker`: hands tasks to each running worker, and stores what becomes of them.

mod exchange;
mod pace;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};
use tolvo_backend::workers::{Exchange, ExchangeReply, Offer, WorkerAccess};
use tolvo_model::{
    AttemptName, JobSpec,
    names::JobKey,
    record::{Attempt, Progress},
    steps::AttemptStep,
    transition::{Change, Fact},
    workers::{HandOut, StartedWorker, WorkerChange, WorkerRecord, WorkerReport},
};
use tolvo_store::{Error, LogKey, LogPosition, WriteOptions};

use self::pace::Pace;
use super::{account::AccountLeader, queue::QueueKind, transfer_error::TransferError};
use crate::{backoff::Backoff, ok_or_log};

/// While a session pauses, it looks this often at the cached record for a reason to go on.
const WAKE_INTERVAL: Duration = Duration::from_millis(100);
const LOST_OUTPUT_NOTICE: &str =
    "\n[tolvo: output may be missing here, because the worker's directory is gone]\n";

impl AccountLeader<'_> {
    pub(super) async fn worker_loop(self) {
        let Some(access) = self.leader.backend.capabilities().workers else { return };
        let queue = self.queues.get(QueueKind::ServeWorker);
        let mut sessions = FuturesUnordered::new();
        let mut served = BTreeSet::new();
        loop {
            let jobs = queue.jobs();
            for item in self.due(&jobs, AttemptStep::ServeWorker) {
                let (job, name) = (item.job.clone(), item.attempt.name.clone());
                if served.insert(name.clone()) {
                    sessions.push(async move {
                        if ok_or_log("serve a worker", self.serve(access, job, &name).await).is_none() {
                            sleep(Backoff::min_delay()).await;
                        }
                        name
                    });
                }
            }
            tokio::select! {
                Some(name) = sessions.next() => {
                    served.remove(&name);
                }
                () = queue.wait_for_work() => {}
            }
        }
    }

    async fn serve(self, access: &dyn WorkerAccess, key: JobKey, name: &AttemptName) -> Result<(), Error> {
        let Some(job) = self.leader.store.first_whole_jobs(&[(&key, None)]).await?.pop() else {
            return Ok(());
        };
        let session = Session {
            account: self,
            access,
            last_write: self.leader.worker_writes.get(key.id.clone()),
            key,
            name,
            spec: job.submission.spec,
            progress: Arc::new(job.progress),
            pace: Pace::default(),
            last_offer: None,
            replicated_tasks: 0,
        };
        session.run().await;
        self.leader.update_queues().await
    }
}

/// The leader's dealings with one worker. Everything that matters is in the record, so a session may end at any point.
struct Session<'a> {
    account: AccountLeader<'a>,
    access: &'a dyn WorkerAccess,
    key: JobKey,
    name: &'a AttemptName,
    spec: JobSpec,
    progress: Arc<Progress>,
    last_write: Arc<tokio::sync::Mutex<Option<Arc<Progress>>>>,
    pace: Pace,
    /// The offer that is known to be in the worker's directory, and when it was written.
    last_offer: Option<(Offer, Instant)>,
    /// How many hand-outs are known to have reached Redis's replicas. A failover would hand any other task out again.
    replicated_tasks: u32,
}

impl Session<'_> {
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        while let Some(worker) = self.worker().cloned() {
            let pause = match self.take_turn(&worker).await {
                Ok(has_news) => {
                    backoff.reset();
                    self.pace.pause(has_news)
                }
                Err(error) => {
                    tracing::warn!(job = %self.key, worker = %self.name, %error, "cannot reach a worker");
                    let failure = worker.change(Fact::CopyFailed(error.user_message()));
                    ok_or_log("store a change", self.apply(&[failure]).await);
                    backoff.next_delay()
                }
            };
            self.wait(pause).await;
        }
    }

    /// Returns the worker's attempt, unless it needs no more serving.
    fn worker(&self) -> Option<&Attempt> {
        let mut attempts = self.progress.attempts().map(|(_, attempt)| attempt);
        attempts.find(|attempt| attempt.name == *self.name && attempt.needs(AttemptStep::ServeWorker))
    }

    /// Waits for `pause`, or until another loop or a user has changed what the worker is to do.
    async fn wait(&mut self, pause: Duration) {
        let end = Instant::now() + pause;
        let demands = exchange::Demands::of(&self.progress, self.name);
        loop {
            sleep(WAKE_INTERVAL.min(end.saturating_duration_since(Instant::now()))).await;
            match self.account.queues.get(QueueKind::ServeWorker).job(&self.key.id) {
                Some(cached) if cached.progress.revision > self.progress.revision => {
                    self.progress = Arc::new(cached.progress.clone());
                }
                Some(_) => {}
                // Another leader has closed the worker, or its job has been removed.
                None => self.progress = Arc::new(Progress::accepted()),
            }
            if Instant::now() >= end
                || self.worker().is_none()
                || exchange::Demands::of(&self.progress, self.name) != demands
            {
                return;
            }
        }
    }

    /// Makes one exchange with the worker, and stores its result. Returns whether the next should follow soon.
    async fn take_turn(&mut self, worker: &Attempt) -> Result<bool, TransferError> {
        let progress = self.progress.clone();
        let Some(started) = progress.workers().and_then(|workers| workers.started.get(self.name)) else {
            let Some(reply) = Exchange::default().run(self.access, worker).await? else { return Ok(false) };
            let ready = WorkerChange::Ready { directory_id: reply.directory_id };
            return Ok(self.apply(&[self.change(ready), self.hand_out(worker)]).await?);
        };

        if started.next_sequence != self.replicated_tasks {
            // A hand-out waits for the replicas even if it has no effect.
            self.apply(&[self.hand_out(worker)]).await?;
            if self.handed_out_tasks() == started.next_sequence {
                self.replicated_tasks = started.next_sequence;
            }
            return Ok(true);
        }

        let logs = self.open_logs(&progress).await?;
        let mut exchange = exchange::plan(&progress, worker, started, &self.spec);
        exchange.logs = logs.iter().map(|log| (log.sequence, log.position.size)).collect();
        // Another leader may have written an older offer, so even an unchanged one is written now and then.
        exchange.offer.take_if(|offer| {
            self.last_offer
                .as_ref()
                .is_some_and(|(last, at)| last == offer && at.elapsed() < pace::OFFER_INTERVAL)
        });

        let reply = exchange.run(self.access, worker).await?;
        let Some(reply) = reply.filter(|reply| reply.directory_id == started.directory_id) else {
            return self.give_up_if_ended(worker, started, &logs).await;
        };
        if let Some(offer) = exchange.offer.take().filter(|_| reply.is_writable) {
            self.last_offer = Some((offer, Instant::now()));
        }
        if exchange.finish.is_some() {
            return Ok(self.apply(&[self.change(WorkerChange::Closed)]).await?);
        }

        let is_final = exchange::has_ended(worker, started) && reply.is_writable && !reply.has_more_records;
        let has_backlog = reply.outputs.iter().any(|output| !output.is_at_end);
        self.pace.record(&reply);
        let (copied_logs, failures) = self.store_logs(&logs, &reply, is_final).await?;
        let report = WorkerReport {
            range: started.records_read..started.records_read + reply.record_bytes,
            records: reply.records,
            withdrawn: reply.withdrawn,
            copied_logs,
            is_final,
        };
        let mut changes = vec![self.change(WorkerChange::Reported(report))];
        changes.extend(failures);
        if !started.is_closing && progress.tasks_to_hand_out() > 0 {
            changes.push(self.hand_out(worker));
        }
        Ok(self.apply(&changes).await? || has_backlog)
    }

    /// A directory can seem to be missing for a while, as on NFS, so only the worker's end settles that.
    async fn give_up_if_ended(
        &mut self,
        worker: &Attempt,
        started: &StartedWorker,
        logs: &[OpenLog<'_>],
    ) -> Result<bool, TransferError> {
        if !exchange::has_ended(worker, started) {
            return Ok(false);
        }
        for log in logs.iter().filter(|log| !log.position.complete) {
            self.account.leader.store.close_log(&log.key, &log.position, LOST_OUTPUT_NOTICE).await?;
        }
        Ok(self.apply(&[self.change(WorkerChange::DirectoryGone)]).await?)
    }

    async fn open_logs<'p>(&self, progress: &'p Progress) -> Result<Vec<OpenLog<'p>>, Error> {
        let mut open = progress.open_attempts_in(self.name);
        open.retain(|_, (_, attempt)| !attempt.log_is_copied);
        let keys =
            open.values().flat_map(|(task, attempt)| LogKey::all_of_attempt(&self.key, task.index, attempt));
        let keys: Vec<LogKey> = keys.collect();
        let positions = self.account.leader.store.log_positions(&keys).await?;

        let logs = open.into_iter().zip(keys).zip(positions);
        Ok(logs
            .map(|(((sequence, (_, attempt)), key), position)| OpenLog { sequence, attempt, key, position })
            .collect())
    }

    /// Returns the tasks whose logs are now complete, and a change for each log that the store had no room for.
    async fn store_logs(
        &self,
        logs: &[OpenLog<'_>],
        reply: &ExchangeReply,
        is_final: bool,
    ) -> Result<(Vec<u32>, Vec<Change>), Error> {
        let exited: BTreeSet<u32> = reply.records.iter().filter_map(WorkerRecord::exited_task).collect();
        let mut copied: Vec<u32> =
            logs.iter().filter(|log| log.position.complete).map(|log| log.sequence).collect();
        let mut appends = Vec::new();
        for output in reply.outputs.iter().filter(|output| !reply.withdrawn.contains(&output.sequence)) {
            let Ok(position) = logs.binary_search_by_key(&output.sequence, |log| log.sequence) else {
                continue;
            };
            let log = &logs[position];
            let has_ended = is_final || log.attempt.ending().is_some() || exited.contains(&log.sequence);
            let is_complete = has_ended && output.is_at_end;
            if !log.position.complete && (is_complete || !output.bytes.is_empty()) {
                let append = self.account.leader.store.append_log(
                    &log.key,
                    &log.position,
                    &output.bytes,
                    "",
                    is_complete,
                );
                appends.push(async move { (log, append.await) });
            }
        }

        let mut failures = Vec::new();
        for (log, result) in join_all(appends).await {
            match result {
                Err(error @ Error::NoRoomForLog(_)) => {
                    failures.push(log.attempt.change(Fact::CopyFailed(error.to_string())))
                }
                result => copied.extend(result?.filter(|position| position.complete).map(|_| log.sequence)),
            }
        }
        Ok((copied, failures))
    }

    fn change(&self, change: WorkerChange) -> Change {
        Change::Worker { worker: self.name.clone(), change }
    }

    fn hand_out(&self, worker: &Attempt) -> Change {
        self.change(WorkerChange::HandOut(HandOut {
            window: self.pace.window(),
            time_limit: self.spec.task_time(worker.allocated_time()),
            has_own_directory: !self.spec.has_lasting_workdir(),
        }))
    }

    /// Returns whether the record has changed.
    async fn apply(&mut self, changes: &[Change]) -> Result<bool, Error> {
        let mut last_write = self.last_write.lock().await;
        if let Some(newer) = last_write.as_ref().filter(|last| last.revision > self.progress.revision) {
            self.progress = newer.clone();
        }
        let store = self.account.leader.store;
        let applied = store.apply_all(WriteOptions::default(), &self.key, &self.progress, changes).await?;
        let has_changed = applied.is_some();
        let progress = match applied {
            Some((progress, _)) => progress,
            // The changes may have had no effect because the known record is outdated, or was lost in a failover.
            None => store
                .reread_progress(&self.key, Some(&self.progress))
                .await?
                .unwrap_or_else(Progress::accepted),
        };
        self.progress = Arc::new(progress);
        *last_write = Some(self.progress.clone());
        if has_changed && changes.iter().any(Change::must_survive_failover) {
            self.replicated_tasks = self.handed_out_tasks();
        }
        Ok(has_changed)
    }

    fn handed_out_tasks(&self) -> u32 {
        let started = self.progress.workers().and_then(|workers| workers.started.get(self.name));
        started.map_or(0, |started| started.next_sequence)
    }
}

/// The log of a task that is not known to be fully copied.
struct OpenLog<'p> {
    sequence: u32,
    attempt: &'p Attempt,
    key: LogKey,
    position: LogPosition,
}
