//! The stored status of each cluster: its inventory, its last poll, and whether it is drained.

use std::collections::{BTreeMap, HashMap};

use redis::AsyncCommands;
use tolvo_model::{
    ClusterName, Timestamp,
    cluster::{ClusterStatus, ClusterStatuses, Drain},
};

use crate::{AuditEntry, Error, Store, Topic, keys, wakeups, writes::WriteBatch};

/// When each cluster last answered a poll.
pub type Polls = BTreeMap<ClusterName, Timestamp>;

/// Treats an unreadable status as empty, so that it does not stop the other clusters. The next inventory replaces it.
fn parse_status(stored: &str) -> ClusterStatus {
    serde_json::from_str(stored)
        .inspect_err(|error| tracing::warn!(%error, "cannot read a cluster's status"))
        .unwrap_or_default()
}

/// A copy of all clusters' statuses, for a loop that needs them fresh in every round.
#[derive(Default)]
pub struct StatusCache {
    statuses: ClusterStatuses,
    /// The version of each status when it was read. Every save gives a status a new random version.
    versions: HashMap<String, String>,
}

impl StatusCache {
    /// Returns the same as [`Store::cluster_statuses`], but reads only the statuses that have changed.
    pub async fn refresh(&mut self, store: &Store) -> Result<&ClusterStatuses, Error> {
        let mut reads = redis::pipe();
        reads.hgetall(keys::STATUS_VERSIONS).hgetall(keys::DRAINS);
        let [versions, drains]: [HashMap<String, String>; 2] = reads.query_async(&mut store.redis()).await?;

        // A status that an earlier release saved has no version, so the first refresh reads them all.
        if self.versions.is_empty() || versions.len() < self.versions.len() {
            self.statuses = store.cluster_statuses().await?;
        } else {
            for (name, version) in &versions {
                if self.versions.get(name) != Some(version) {
                    let cluster = name.parse()?;
                    let status = store.status(&cluster).await?;
                    self.statuses.insert(cluster, status);
                }
            }
        }
        self.versions = versions;

        for status in self.statuses.values_mut() {
            status.drain = None;
        }
        add_drains(&mut self.statuses, drains)?;
        Ok(&self.statuses)
    }
}

fn add_drains(statuses: &mut ClusterStatuses, drains: HashMap<String, String>) -> Result<(), Error> {
    for (name, drain) in drains {
        statuses.entry(name.parse()?).or_default().drain = Some(serde_json::from_str(&drain)?);
    }
    Ok(())
}

impl Store {
    /// Returns the status of every cluster that the store knows, including drains.
    pub async fn cluster_statuses(&self) -> Result<ClusterStatuses, Error> {
        let mut reads = redis::pipe();
        reads.hgetall(keys::CLUSTERS).hgetall(keys::DRAINS);
        let [statuses, drains]: [HashMap<String, String>; 2] = reads.query_async(&mut self.redis()).await?;

        let parse = |(name, status): (&String, &String)| Some((name.parse().ok()?, parse_status(status)));
        let mut clusters: ClusterStatuses = statuses.iter().filter_map(parse).collect();
        add_drains(&mut clusters, drains)?;
        Ok(clusters)
    }

    pub async fn polls(&self) -> Result<Polls, Error> {
        let polls: HashMap<String, String> = self.redis().hgetall(keys::POLLS).await?;
        Ok(polls.iter().filter_map(|(name, time)| name.parse().ok().zip(time.parse().ok())).collect())
    }

    /// Returns a cluster's status as [`Store::save_status`] last saved it. Drains are stored separately.
    pub async fn status(&self, cluster: &ClusterName) -> Result<ClusterStatus, Error> {
        let stored: Option<String> = self.redis().hget(keys::CLUSTERS, cluster.as_str()).await?;
        Ok(stored.as_deref().map(parse_status).unwrap_or_default())
    }

    /// Drains a cluster, or with `None` lets it take jobs again.
    pub async fn set_drain(
        &self,
        cluster: &ClusterName,
        drain: Option<&Drain>,
        audit: &AuditEntry,
    ) -> Result<(), Error> {
        let mut writes = WriteBatch::unconditional([Topic::ClusterStatuses]);
        match drain {
            Some(drain) => {
                writes.add("HSET", keys::DRAINS.into(), (cluster.as_str(), serde_json::to_vec(drain)?))
            }
            None => writes.add("HDEL", keys::DRAINS.into(), cluster.as_str()),
        };
        writes.add_audit_entry(None, audit)?;
        writes.commit(self).await
    }

    pub async fn save_status(&self, cluster: &ClusterName, status: &ClusterStatus) -> Result<(), Error> {
        let mut writes = WriteBatch::unconditional([Topic::ClusterStatuses]);
        writes.add("HSET", keys::CLUSTERS.into(), (cluster.as_str(), serde_json::to_vec(status)?));
        writes.add("HSET", keys::STATUS_VERSIONS.into(), (cluster.as_str(), rand::random::<u64>()));
        writes.commit(self).await
    }

    /// Tells the leaders of `clusters` that a job which is being placed could use a new inventory.
    pub async fn request_inventories(&self, clusters: &[&ClusterName]) -> Result<(), Error> {
        if clusters.is_empty() {
            return Ok(());
        }
        self.publish(wakeups::message(clusters.iter().copied().map(Topic::InventoryWanted))).await
    }

    /// Records the time of a successful poll once for the whole cluster, so that unchanged jobs need no write.
    pub async fn save_poll(&self, cluster: &ClusterName, at: Timestamp) -> Result<(), Error> {
        let mut writes = WriteBatch::unconditional([]);
        writes.add("HSET", keys::POLLS.into(), (cluster.as_str(), at.to_string()));
        writes.commit(self).await
    }
}
