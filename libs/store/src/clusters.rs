//! What was last seen of each cluster.

use std::collections::HashMap;

use redis::AsyncCommands;
use tolvo_model::{ClusterName, ClusterStatus, Fleet, Timestamp};

use crate::{Error, Store, Topic, keys};

impl Store {
    pub async fn fleet(&self) -> Result<Fleet, Error> {
        let mut reads = redis::pipe();
        reads.hgetall(keys::CLUSTERS).hgetall(keys::POLLS);
        let (statuses, polls): (HashMap<String, String>, HashMap<String, String>) =
            reads.query_async(&mut self.redis()).await?;
        let read = |(name, status): (&String, &String)| {
            let polled_at = polls.get(name).and_then(|time| time.parse().ok());
            Ok((name.parse()?, ClusterStatus { polled_at, ..serde_json::from_str(status)? }))
        };
        statuses.iter().map(read).collect()
    }

    pub async fn save_status(&self, cluster: &ClusterName, status: &ClusterStatus) -> Result<(), Error> {
        let mut writes = redis::pipe();
        writes.hset(keys::CLUSTERS, cluster.as_str(), serde_json::to_vec(status)?);
        writes.publish(keys::CHANNEL, Topic::Fleet.to_string());
        Ok(writes.exec_async(&mut self.redis()).await?)
    }

    /// One write for a whole poll, so that jobs that did not change cost nothing.
    pub async fn save_poll(&self, cluster: &ClusterName, at: Timestamp) -> Result<(), Error> {
        Ok(self.redis().hset(keys::POLLS, cluster.as_str(), at.to_string()).await?)
    }
}
