//! Removes what Tolvo left in the cluster.

use std::time::Duration;

use tolvo_model::{ProjectName, Timestamp};
use tolvo_store::Error;

use super::Leader;
use crate::or_log;

const CLEAN_EVERY: Duration = Duration::from_secs(15);
const ROUNDS_PER_SWEEP: u32 = 4;
/// Anything younger may belong to an attempt that another replica is about to record.
const ORPHAN_AGE: Duration = Duration::from_secs(180);
const BATCH: usize = 1000;

impl Leader<'_> {
    pub(super) async fn keep_cleaning(&self) {
        loop {
            // First, or a lead that keeps changing hands would never come to it.
            or_log("sweep", self.sweep().await);
            for _ in 0..ROUNDS_PER_SWEEP {
                for project in &self.engine.projects {
                    or_log("clean up", self.clean(project).await);
                }
                tokio::time::sleep(CLEAN_EVERY).await;
            }
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn clean(&self, project: &ProjectName) -> Result<(), Error> {
        let (now, mut left) = (Timestamp::now(), 0);
        let latest = now.checked_sub(self.keep_finished).unwrap_or(Timestamp::MIN);
        loop {
            let batch = self.store.remains(project, self.name, latest, left, BATCH).await?;
            let due: Vec<_> =
                batch.iter().filter(|it| it.remains.may_be_cleaned(self.keep_finished, now)).collect();
            let replies = self.backend.clean(&due.iter().map(|it| &it.remains).collect::<Vec<_>>()).await;
            let mut cleaned = Vec::new();
            for (stored, reply) in due.into_iter().zip(replies) {
                match reply {
                    Ok(()) => cleaned.push(stored),
                    Err(error) => tracing::debug!(attempt = %stored.remains.name, %error, "cannot clean up"),
                }
            }
            self.store.forget_remains(project, &cleaned).await?;
            if batch.len() < BATCH {
                return Ok(());
            }
            left += BATCH - cleaned.len();
        }
    }

    async fn sweep(&self) -> Result<(), Error> {
        let cutoff = Timestamp::now() - ORPHAN_AGE;
        let mut known = self.in_flight().clone();
        let records = self.followed().await?;
        known.extend(
            records.iter().flat_map(|record| record.progress.attempts()).map(|(_, it)| it.name.clone()),
        );
        for access in self.shared_grants() {
            or_log("sweep", self.backend.sweep(&access, &known, cutoff).await);
        }
        Ok(())
    }
}
