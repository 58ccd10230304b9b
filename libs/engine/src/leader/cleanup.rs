//! Takes the step `CleanUp`, which reaches the leader through the store's cleanup queue, and sweeps up the objects in
//! the cluster that no record knows.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{future::join_all, stream::FuturesUnordered};
use tokio::time::sleep;
use tolvo_backend::CleanupOutcome;
use tolvo_model::{
    ProjectName, Timestamp, cleanup::PendingCleanup, identity::RunAs, kept_files::FilesChange, names::JobKey,
    transition::Change,
};
use tolvo_store::{Error, StoredCleanup};

use super::{Leader, await_while_polling, transfer_error::TransferError};
use crate::ok_or_log;

const CLEANUP_INTERVAL: Duration = Duration::from_secs(15);
const ORPHAN_SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// A younger object may belong to an attempt that another replica is about to record.
const MIN_ORPHAN_AGE: Duration = Duration::from_secs(180);
const BATCH_SIZE: usize = 1000;
/// The most entries that one account takes from a project's queue in one round. It limits memory.
const MAX_CLEANUPS_PER_ROUND: usize = 20_000;

impl Leader<'_> {
    /// Each account cleans up by itself. One that has not finished its last round sits out the next.
    pub(super) async fn cleanup_loop(&self) {
        let mut cleanups = FuturesUnordered::new();
        let mut busy = BTreeSet::new();
        loop {
            let mut finished = Vec::new();
            for project in &self.engine.projects {
                let (due, just_finished) =
                    await_while_polling(&mut cleanups, self.due_cleanups(project)).await;
                finished.extend(just_finished);

                for (account, entries) in ok_or_log("read the cleanup queue", due).unwrap_or_default() {
                    if busy.insert((project, account.clone())) {
                        cleanups.push(async move {
                            ok_or_log("clean up", self.clean_all(project, &entries).await);
                            (project, account)
                        });
                    }
                }
            }

            // An account is freed only between reads, because a read may include what the account was cleaning.
            finished.extend(await_while_polling(&mut cleanups, sleep(CLEANUP_INTERVAL)).await.1);
            for account in finished {
                busy.remove(&account);
            }
        }
    }

    /// Returns the entries of a project's queue that are due, by account.
    async fn due_cleanups(
        &self,
        project: &ProjectName,
    ) -> Result<BTreeMap<RunAs, Vec<StoredCleanup>>, Error> {
        let now = Timestamp::now();
        let keep_finished = self.times.keep_finished;
        let ended_by = now.checked_sub(keep_finished).unwrap_or(Timestamp::MIN);

        let mut by_account = BTreeMap::<RunAs, Vec<StoredCleanup>>::new();
        let mut offset = 0;
        loop {
            let page =
                self.store.pending_cleanups(project, self.cluster, ended_by, offset, BATCH_SIZE).await?;
            let is_last_page = page.len() < BATCH_SIZE;
            for entry in page.into_iter().filter(|entry| entry.cleanup.may_be_cleaned(keep_finished, now)) {
                let entries = by_account.entry(entry.cleanup.access.clone()).or_default();
                if entries.len() < MAX_CLEANUPS_PER_ROUND {
                    entries.push(entry);
                }
            }
            if is_last_page {
                return Ok(by_account);
            }
            offset += BATCH_SIZE;
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn clean_all(&self, project: &ProjectName, entries: &[StoredCleanup]) -> Result<(), Error> {
        for batch in entries.chunks(BATCH_SIZE) {
            let finished = self.clean_batch(project, batch, Timestamp::now()).await;
            self.store.remove_cleanups(project, &finished).await?;
        }
        Ok(())
    }

    /// Returns the entries that can leave the queue, because their cleanup has succeeded or timed out.
    async fn clean_batch<'b>(
        &self,
        project: &ProjectName,
        batch: &'b [StoredCleanup],
        now: Timestamp,
    ) -> Vec<&'b StoredCleanup> {
        let cleanups: Vec<&PendingCleanup> = batch.iter().map(|entry| &entry.cleanup).collect();
        let replies = self.backend.clean(&cleanups).await;

        let mut finished = Vec::new();
        for (entry, reply) in batch.iter().zip(replies) {
            let cleanup = &entry.cleanup;
            let result = match reply {
                Ok(CleanupOutcome::FilesRemain) if !cleanup.is_measured => {
                    self.record_remaining_files(project, cleanup).await
                }
                Ok(_) => Ok(()),
                Err(error) => Err(error.into()),
            };
            match result.map_err(|error| format!("{error:#}")) {
                Ok(()) => finished.push(entry),
                Err(error) if self.times.cleanup_has_timed_out(cleanup.ended_at, now) => {
                    tracing::warn!(attempt = %cleanup.name, error, "giving up on a cleanup");
                    finished.push(entry);
                }
                Err(error) => tracing::debug!(attempt = %cleanup.name, error, "cannot clean up"),
            }
        }
        finished
    }

    /// Measures the files of an attempt that was not measured when it ended, and adds them to its job's record. The
    /// record is then kept for as long as the files are.
    async fn record_remaining_files(
        &self,
        project: &ProjectName,
        cleanup: &PendingCleanup,
    ) -> Result<(), TransferError> {
        let Some((id, task)) = cleanup.name.job_and_task() else { return Ok(()) };
        let key = JobKey { project: project.clone(), id };
        let Some(job) = self.store.job_summary(&key, None).await? else { return Ok(()) };
        let tasks = self.store.tasks(&key, &job.progress, &[task]).await?;
        let mut attempts = tasks.iter().flat_map(|task| &task.attempts);
        let Some(attempt) = attempts.find(|attempt| attempt.name == cleanup.name) else { return Ok(()) };

        if let Some(files) = self.backend.files().measure(attempt).await? {
            let files = self.times.with_expiry(files, &job.submission.user);
            let change = Change::Files(FilesChange::Found(self.cluster.clone(), files));
            self.store.apply(&key, &job.progress, &change).await?;
        }
        Ok(())
    }

    pub(super) async fn orphan_sweep_loop(&self) {
        // The sweep comes before the pause, so that it still runs if the lease moves between replicas often.
        loop {
            ok_or_log("sweep up orphans", self.sweep_orphans().await);
            sleep(ORPHAN_SWEEP_INTERVAL).await;
        }
    }

    async fn sweep_orphans(&self) -> Result<(), Error> {
        let Some(sweeper) = self.backend.capabilities().orphan_sweep else { return Ok(()) };
        let cutoff = Timestamp::now() - MIN_ORPHAN_AGE;

        let mut known = self.in_flight.lock().clone();
        self.update_queues().await?;
        known.extend(self.worklists.attempt_names().await);

        let accounts = self.shared_accounts();
        let sweeps: Vec<_> = accounts.iter().map(|account| sweeper.sweep(account, &known, cutoff)).collect();
        for result in join_all(sweeps).await {
            ok_or_log("sweep up orphans", result);
        }
        Ok(())
    }
}
