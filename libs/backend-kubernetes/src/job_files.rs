//! Gives access to the files of a pod whose command has ended, for as long as its collecting container keeps it.

use std::time::Duration;

use tolvo_backend::{ClusterError, ClusterErrorKind, DirectoryHolds, JobFiles, NodeFiles, async_trait};
use tolvo_files::{
    FileScript, Listing,
    download::{self, Content, Source},
};
use tolvo_model::{JobSpec, kept_files::WorkingFiles, record::Attempt};

use crate::{
    cluster::{KubernetesCluster, join_limited},
    exec::CollectorCommand,
    pod::PodExt,
};

/// A hold is extended this often within one timeout, so that it survives a few failed extensions.
const EXTENSIONS_PER_TIMEOUT: u32 = 4;

fn missing_pod_message(attempt: &Attempt, node: u32) -> String {
    let whose = if attempt.assignment.ranks > 1 { format!("node {node}'s") } else { "the job's".to_owned() };
    format!("{whose} pod has been deleted, or had stopped waiting for the gateway")
}

impl KubernetesCluster {
    /// Returns `None` if none of the attempt's pods holds its files any more.
    async fn select_in_pods(
        &self,
        attempt: &Attempt,
        script: &FileScript,
    ) -> Result<Option<Vec<Source>>, ClusterError> {
        let namespace = self.namespace_of(attempt);
        let mut sources = Vec::new();
        for node in 0..attempt.assignment.ranks {
            let content = match namespace.select_files(attempt, node, script).await? {
                Some(reply) => Content::ScriptReply(reply),
                None => Content::Missing(missing_pod_message(attempt, node)),
            };
            sources.push(Source { prefix: download::node_directory(node), content });
        }
        let has_a_pod = sources.iter().any(|source| matches!(source.content, Content::ScriptReply(_)));
        Ok(has_a_pod.then_some(sources))
    }

    async fn notify_collectors(
        &self,
        attempt: &Attempt,
        command: CollectorCommand,
    ) -> Result<(), ClusterError> {
        self.namespace_of(attempt).notify_collectors(attempt, command).await.map(drop)
    }
}

#[async_trait]
impl JobFiles for KubernetesCluster {
    async fn collect(
        &self,
        attempt: &Attempt,
        _: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeFiles, ClusterError> {
        let reply = self.namespace_of(attempt).select_files(attempt, node, script).await?;
        Ok(reply.map_or_else(|| NodeFiles::Gone(missing_pod_message(attempt, node)), NodeFiles::ScriptReply))
    }

    async fn measure(&self, _: &Attempt) -> Result<Option<WorkingFiles>, ClusterError> {
        Ok(None)
    }

    async fn list(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Listing>, ClusterError> {
        let Some(sources) = self.select_in_pods(attempt, &FileScript::list(paths)).await? else {
            return Ok(None);
        };
        let listing = download::list(sources, paths).await;
        listing.map(Some).map_err(|error| {
            ClusterError::new(ClusterErrorKind::InvalidReply, "the pod's files could not be listed")
                .with_source(error)
        })
    }

    async fn read(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Vec<Source>>, ClusterError> {
        self.select_in_pods(attempt, &FileScript::fetch(paths)).await
    }

    async fn remove(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        join_limited(attempts.iter().map(|attempt| self.release(attempt)).collect()).await
    }
}

#[async_trait]
impl DirectoryHolds for KubernetesCluster {
    fn extension_interval(&self) -> Duration {
        self.staging.timeout.duration() / EXTENSIONS_PER_TIMEOUT
    }

    async fn extend(&self, attempt: &Attempt) -> Result<(), ClusterError> {
        // Kueue evicts a pod that has been unready for a long time, and starts another. The ticket is deleted so that
        // the new pod cannot run the command a second time.
        if attempt.ending().is_some() {
            self.namespace_of(attempt).delete_ticket(attempt.name.as_str()).await?;
        }
        // A collector's timeout begins when its command ends, so a job whose nodes all run costs no request.
        if attempt.ending().is_none() {
            let pods = self.namespace_of(attempt).cached_pods_of(attempt.name.as_str()).await?;
            if !pods.iter().any(PodExt::has_ended) {
                return Ok(());
            }
        }
        self.notify_collectors(attempt, CollectorCommand::Extend).await
    }

    async fn release(&self, attempt: &Attempt) -> Result<(), ClusterError> {
        self.notify_collectors(attempt, CollectorCommand::Release).await
    }
}
