//! Reaches the directories of workers through their account's file channel, which starts no login shell.

use tolvo_backend::{ClusterError, async_trait, workers::WorkerAccess};
use tolvo_model::record::Attempt;

use super::cluster::BatchCluster;
use crate::transport::Account;

#[async_trait]
impl WorkerAccess for BatchCluster {
    async fn run_in_directory(
        &self,
        worker: &Attempt,
        commands: &str,
    ) -> Result<Option<Vec<u8>>, ClusterError> {
        let watch = self.watch_of(Account::of(&worker.assignment.access));
        let reply = watch.channel().await.run_in_worker_directory(&worker.name, commands).await?;
        Ok(Some(reply.require_success()?.stdout.clone()))
    }
}
