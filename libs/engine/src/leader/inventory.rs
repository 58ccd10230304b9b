//! Keeps the stored picture of the cluster's hardware and health up to date.

use std::time::Duration;

use tolvo_model::{ClusterStatus, Timestamp};
use tolvo_store::Error;

use super::Leader;
use crate::or_log;

/// During an outage, so that work resumes soon after it ends.
const RETRY: Duration = Duration::from_secs(3);

impl Leader<'_> {
    pub(super) async fn keep_taking_inventory(&self) {
        let usual = self.backend.hints().inventory_every;
        loop {
            let reachable = or_log("store the inventory", self.take_inventory().await).unwrap_or(false);
            tokio::time::sleep(if reachable { usual } else { usual.min(RETRY) }).await;
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn take_inventory(&self) -> Result<bool, Error> {
        let before = self.store.fleet().await?.remove(self.name).unwrap_or_default();
        let status = match self.backend.inventory(before.inventory.as_ref()).await {
            Ok(inventory) => {
                if before.outage.is_some() {
                    tracing::info!("the cluster answers again");
                }
                ClusterStatus {
                    inventory: Some(inventory),
                    seen_at: Some(Timestamp::now()),
                    outage: None,
                    ..before
                }
            }
            Err(error) => {
                if before.outage.as_ref() != Some(&error.0) {
                    tracing::warn!(%error, "the cluster cannot be reached");
                }
                ClusterStatus { outage: Some(error.0), ..before }
            }
        };
        self.store.save_status(self.name, &status).await?;
        Ok(status.outage.is_none())
    }
}
