//! Follows what people want from the cluster: the logs that they read, and the inventories that their jobs need.

use std::time::Duration;

use tokio::{sync::broadcast::error::RecvError, time::Instant};
use tolvo_model::{WaitReason, record::AttemptPhase};
use tolvo_store::{LogReaderSeen, Topic};

use super::{Leader, queue::QueueKind};

/// The dispatcher repeats its request every second while a job that could go to the cluster waits.
const INVENTORY_REQUEST_LIFETIME: Duration = Duration::from_secs(3);

impl Leader<'_> {
    /// Tells the adapter whose logs are being read.
    pub(super) async fn follow_log_readers(&self) {
        let mut readers = self.store.subscribe_to_log_readers();
        loop {
            match readers.recv().await {
                Ok(reader) => self.follow_logs_of(&reader),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    fn follow_logs_of(&self, reader: &LogReaderSeen) {
        let accounts = self.worklists.accounts();
        let job = accounts.iter().find_map(|queues| queues.get(QueueKind::Poll).job(&reader.job));
        let attempt = job.as_ref().and_then(|job| job.progress.task(reader.task)?.live_attempt());
        if let Some(attempt) = attempt {
            self.backend.poll_schedule().followed_logs.add(attempt.name.clone());
        }
    }

    pub(super) async fn follow_inventory_requests(&self) {
        let mut requests = self.store.subscribe(Topic::InventoryWanted(self.cluster));
        loop {
            requests.changed(Duration::MAX).await;
            self.inventory_triggers.send_modify(|triggers| triggers.requested_at = Some(Instant::now()));
        }
    }

    /// Returns whether a job is being placed, or waits for room in the cluster, or the site has changed.
    pub(super) fn is_inventory_wanted(&self) -> bool {
        let metered = self.backend.capabilities().metered_scheduler;
        if metered.is_some_and(|metered| metered.has_configuration_changed()) {
            return true;
        }
        let requested_at = self.inventory_triggers.borrow().requested_at;
        if requested_at.is_some_and(|time| time.elapsed() < INVENTORY_REQUEST_LIFETIME) {
            return true;
        }

        let accounts = self.worklists.accounts();
        let mut jobs = accounts.iter().flat_map(|queues| queues.get(QueueKind::Poll).jobs());
        jobs.any(|job| {
            job.progress.attempts().any(|(_, attempt)| {
                matches!(&attempt.phase, AttemptPhase::Pending(waiting) if waiting.reason != WaitReason::OnHold)
                    && attempt.assignment.cluster == *self.cluster
            })
        })
    }
}
