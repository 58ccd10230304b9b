//! Tells the leaders of clusters that take inventories only on demand that a job is being placed.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;
use tolvo_model::{ClusterName, cluster::ClusterStatuses};
use tolvo_store::{Error, Store};

/// This is well below the time for which a leader remembers a request.
const REPEAT_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct InventoryRequests {
    sent_at: BTreeMap<ClusterName, Instant>,
    /// The clusters with an outdated inventory that the last round has asked for a new one.
    awaited: BTreeSet<ClusterName>,
}

impl InventoryRequests {
    /// `clusters` are those to which the round's jobs could go.
    pub(super) async fn send(
        &mut self,
        store: &Store,
        clusters: BTreeSet<&ClusterName>,
        statuses: &ClusterStatuses,
    ) -> Result<(), Error> {
        self.awaited.clear();
        let mut due = Vec::new();
        for cluster in clusters {
            let Some(status) = statuses.get(cluster).filter(|status| status.checked_at.is_some()) else {
                continue;
            };
            if status.is_load_outdated {
                self.awaited.insert(cluster.clone());
            }
            if self.sent_at.get(cluster).is_none_or(|time| time.elapsed() >= REPEAT_INTERVAL) {
                self.sent_at.insert(cluster.clone(), Instant::now());
                due.push(cluster);
            }
        }
        store.request_inventories(&due).await
    }

    /// Returns whether jobs may be held until a cluster's status changes, and forgets that.
    pub(super) fn take_awaited(&mut self) -> bool {
        !std::mem::take(&mut self.awaited).is_empty()
    }
}
