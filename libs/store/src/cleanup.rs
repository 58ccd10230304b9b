//! The cleanup queues. Each project has one for each cluster, ordered by the time at which the attempts ended.

use redis::AsyncCommands;
use tolvo_model::{ClusterName, ProjectName, Timestamp, cleanup::PendingCleanup};

use crate::{Error, Store, keys, writes::WriteBatch};

/// An entry of a cleanup queue.
pub struct StoredCleanup {
    pub cleanup: PendingCleanup,
    /// The exact stored text, which is needed to remove the entry.
    member: String,
}

impl WriteBatch {
    pub(crate) fn add_cleanups(
        &mut self,
        project: &ProjectName,
        cleanups: &[PendingCleanup],
    ) -> Result<(), Error> {
        for cleanup in cleanups {
            let entry = (cleanup.kept_since().as_second(), serde_json::to_string(cleanup)?);
            self.add("ZADD", keys::pending_cleanups(project, &cleanup.cluster), entry);
        }
        Ok(())
    }
}

impl Store {
    /// Returns up to `count` entries for attempts that ended by `ended_by`, oldest first, after skipping `offset`.
    pub async fn pending_cleanups(
        &self,
        project: &ProjectName,
        cluster: &ClusterName,
        ended_by: Timestamp,
        offset: usize,
        count: usize,
    ) -> Result<Vec<StoredCleanup>, Error> {
        let queue = keys::pending_cleanups(project, cluster);
        let members: Vec<String> = self
            .redis()
            .zrangebyscore_limit(queue, "-inf", ended_by.as_second(), offset as isize, count as isize)
            .await?;
        members
            .into_iter()
            .map(|member| Ok(StoredCleanup { cleanup: serde_json::from_str(&member)?, member }))
            .collect()
    }

    /// Removes entries from their cleanup queues.
    pub async fn remove_cleanups(
        &self,
        project: &ProjectName,
        entries: &[&StoredCleanup],
    ) -> Result<(), Error> {
        let mut removals = redis::pipe();
        for entry in entries {
            removals.zrem(keys::pending_cleanups(project, &entry.cleanup.cluster), &entry.member);
        }
        self.run_pipeline::<()>(&removals).await.map(drop)
    }
}
