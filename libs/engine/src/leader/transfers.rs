//! Schedules the steps that deal with an attempt's files: `StageUpload`, `SaveFiles`, `CollectFiles` and `ExtendFileHold`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use tokio::{sync::Semaphore, time::sleep};
use tolvo_model::{UserId, steps::AttemptStep};
use tolvo_store::JobRead;

use super::{Leader, account::AccountLeader, queue::QueueKind, transfer_error::TransferError};
use crate::ok_or_log;

/// The limit is for each user and each direction, so that one user's large files delay nobody else's.
const MAX_CONCURRENT_TRANSFERS: usize = 3;
const MAX_CONCURRENT_HOLD_EXTENSIONS: usize = 8;
/// The pause before a transfer is repeated for the same attempt. By then a poll has shown whether staging has worked.
const RETRY_DELAY: Duration = Duration::from_secs(3);

impl AccountLeader<'_> {
    pub(super) async fn transfer_loop(self) {
        let leader = self.leader;
        let queue = self.queues.get(QueueKind::Transfer);
        let mut transfers = FuturesUnordered::new();
        let mut in_progress = BTreeSet::new();
        let mut limits = BTreeMap::<(UserId, AttemptStep), Arc<Semaphore>>::new();
        loop {
            // A semaphore that only this map refers to has no transfers left.
            limits.retain(|_, semaphore| Arc::strong_count(semaphore) > 1);

            let jobs = queue.jobs();
            for step in [AttemptStep::SaveFiles, AttemptStep::StageUpload, AttemptStep::CollectFiles] {
                for item in self.due(&jobs, step) {
                    let name = item.attempt.name.clone();
                    // The other steps read what is being saved.
                    let is_being_saved = in_progress.contains(&(name.clone(), AttemptStep::SaveFiles));
                    if is_being_saved || !in_progress.insert((name.clone(), step)) {
                        continue;
                    }
                    let limit = limits.entry((item.attempt.assignment.user.clone(), step));
                    let limit =
                        limit.or_insert_with(|| Arc::new(Semaphore::new(MAX_CONCURRENT_TRANSFERS))).clone();
                    let job = item.job.clone();
                    let task = item.task.index;
                    let attempt = item.attempt.number;
                    transfers.push(async move {
                        let permit = limit.acquire().await;
                        let cached = queue.job(&job.id);
                        let known = cached.as_ref().map(|cached| &cached.progress);
                        ok_or_log(
                            "transfer a job's files",
                            leader.transfer((&job, known), task, attempt, step).await,
                        );
                        drop(permit);
                        sleep(RETRY_DELAY).await;
                        (name, step)
                    });
                }
            }

            tokio::select! {
                Some(transfer) = transfers.next() => {
                    in_progress.remove(&transfer);
                }
                () = queue.wait_for_work() => {}
            }
        }
    }

    /// Keeps finished pods waiting until their files are collected. A pod gives up if it does not hear from a gateway,
    /// and it may have to wait long: behind the other tasks of a large array, or for the other nodes of its job.
    pub(super) async fn file_hold_loop(self) {
        let Some(holds) = self.leader.backend.capabilities().directory_holds else { return };
        let queue = self.queues.get(QueueKind::ExtendFileHold);
        loop {
            let next_round = sleep(holds.extension_interval());
            let jobs = queue.jobs();
            let due = self.due(&jobs, AttemptStep::ExtendFileHold);

            let extensions: Vec<_> = due.iter().map(|item| holds.extend(item.attempt)).collect();
            let mut results = stream::iter(extensions).buffer_unordered(MAX_CONCURRENT_HOLD_EXTENSIONS);
            while let Some(result) = results.next().await {
                ok_or_log("keep a pod waiting", result);
            }
            next_round.await;
        }
    }
}

impl Leader<'_> {
    /// Takes `step` if the attempt still needs it. The record is read again, because the wait for a permit can be long.
    #[tracing::instrument(level = "debug", skip_all, fields(%key, task))]
    async fn transfer(
        &self,
        (key, known): JobRead<'_>,
        task: u32,
        number: u32,
        step: AttemptStep,
    ) -> Result<(), TransferError> {
        let Some(job) = self.store.job_summary(key, known).await? else { return Ok(()) };
        let Some(task) = job.progress.task(task) else { return Ok(()) };
        let Some(attempt) =
            task.attempts.iter().find(|attempt| attempt.number == number && attempt.needs(step))
        else {
            return Ok(());
        };
        match step {
            AttemptStep::StageUpload => Ok(self.stage_in_pods(&job.submission, task, attempt).await?),
            AttemptStep::SaveFiles => self.save_files(&job, task.index, attempt).await,
            AttemptStep::CollectFiles => self.collect_and_record(&job, task, attempt).await,
            _ => Ok(()),
        }
    }
}
