//! Gives access to the files of an attempt: on its claim, or else for as long as its collecting container keeps its pod.

use std::time::Duration;

use tolvo_backend::{ClusterError, ClusterErrorKind, DirectoryHolds, JobFiles, NodeFiles, async_trait};
use tolvo_files::{
    ByteStream, FileScript, Listing,
    download::{self, Content, Source},
};
use tolvo_model::{
    JobSpec,
    kept_files::WorkingFiles,
    record::{Attempt, SavedFiles},
};

use crate::{
    claim::{ClaimDirectory, Removal},
    cluster::{KubernetesCluster, join_limited},
    exec::CollectorCommand,
    names::JOB_CONTAINER,
    pod::PodExt,
};

/// A hold is extended this often within one timeout, so that it survives a few failed extensions.
const EXTENSIONS_PER_TIMEOUT: u32 = 4;

fn missing_pod_message(attempt: &Attempt, node: u32) -> String {
    let whose = if attempt.assignment.ranks > 1 { format!("node {node}'s") } else { "the job's".to_owned() };
    format!("{whose} pod has been deleted, or had stopped waiting for the gateway")
}

impl KubernetesCluster {
    /// Returns `None` if the cluster no longer has any of the attempt's files.
    async fn select(
        &self,
        attempt: &Attempt,
        script: &FileScript,
    ) -> Result<Option<Vec<Source>>, ClusterError> {
        // Any other way to read the files stops the job's command first.
        let is_running = attempt.ending().is_none() && attempt.assignment.in_worker.is_none();
        if attempt.assignment.work_claim.is_some() {
            let reply = if is_running {
                self.read_running(attempt, 0, script).await?
            } else {
                self.select_on_claim(attempt, "", script).await?
            };
            let source =
                |reply| Source { prefix: download::node_directory(0), content: Content::ScriptReply(reply) };
            return Ok(reply.map(|reply| vec![source(reply)]));
        }

        let namespace = self.namespace_of(attempt);
        let mut sources = Vec::new();
        for node in 0..attempt.assignment.ranks {
            let reply = if is_running {
                self.read_running(attempt, node, script).await?
            } else {
                namespace.select_files(attempt, node, script).await?
            };
            let content = match reply {
                Some(reply) => Content::ScriptReply(reply),
                None => Content::Missing(missing_pod_message(attempt, node)),
            };
            sources.push(Source { prefix: download::node_directory(node), content });
        }
        let has_a_pod = sources.iter().any(|source| matches!(source.content, Content::ScriptReply(_)));
        Ok(has_a_pod.then_some(sources))
    }

    async fn run_listing(
        &self,
        attempt: &Attempt,
        script: &FileScript,
        paths: &[String],
    ) -> Result<Option<Listing>, ClusterError> {
        let Some(sources) = self.select(attempt, script).await? else { return Ok(None) };
        let mut listing = download::list(sources, paths).await.map_err(|error| {
            ClusterError::new(ClusterErrorKind::InvalidReply, "the pod's files could not be listed")
                .with_source(error)
        })?;
        listing.directory =
            ClaimDirectory::of(attempt).map(ClaimDirectory::display_path).or(listing.directory);
        Ok(Some(listing))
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
        spec: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeFiles, ClusterError> {
        if let Some(directory) = ClaimDirectory::of(attempt) {
            if node > 0 {
                return Ok(NodeFiles::SharedWithFirstNode);
            }
            let reply =
                self.select_on_claim(attempt, spec.workdir.as_deref().unwrap_or_default(), script).await?;
            let removed = || NodeFiles::Gone(format!("{} has been removed", directory.display_path()));
            return Ok(reply.map_or_else(removed, NodeFiles::ScriptReply));
        }

        let reply = self.namespace_of(attempt).select_files(attempt, node, script).await?;
        Ok(reply.map_or_else(|| NodeFiles::Gone(missing_pod_message(attempt, node)), NodeFiles::ScriptReply))
    }

    async fn measure(&self, attempt: &Attempt) -> Result<Option<WorkingFiles>, ClusterError> {
        if attempt.assignment.work_claim.is_none() {
            return Ok(None);
        }
        Ok(self.run_listing(attempt, &FileScript::measure(), &[]).await?.map(Listing::into_working_files))
    }

    async fn list(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Listing>, ClusterError> {
        self.run_listing(attempt, &FileScript::list(paths), paths).await
    }

    async fn read(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Vec<Source>>, ClusterError> {
        self.select(attempt, &FileScript::fetch(paths)).await
    }

    async fn remove(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        let releases = join_limited(attempts.iter().map(|attempt| self.release(attempt)).collect()).await;
        let directories: Vec<_> = attempts.iter().copied().map(ClaimDirectory::of).collect();
        let results =
            self.remove_on_claims(releases.into_iter().zip(directories).collect(), Removal::Everything).await;
        results.into_iter().map(|result| result.map(drop)).collect()
    }
}

#[async_trait]
impl DirectoryHolds for KubernetesCluster {
    fn extension_interval(&self) -> Duration {
        self.staging.shortest_hold().duration() / EXTENSIONS_PER_TIMEOUT
    }

    async fn extend(&self, attempt: &Attempt) -> Result<(), ClusterError> {
        // Kueue evicts a pod that has been unready for a long time, and starts another. The ticket is deleted so that
        // the new pod cannot run the command a second time.
        if attempt.ending().is_some() {
            self.namespace_of(attempt).delete_ticket(attempt.name.as_str()).await?;
        }
        // A collector's timeout begins when its command ends, so a job whose nodes all run costs no request. Files on a
        // claim need no pod.
        if attempt.ending().is_none() {
            let pods = self.namespace_of(attempt).cached_pods_of(attempt.name.as_str()).await?;
            if !pods.iter().any(|pod| pod.has_ended() && attempt.assignment.work_claim.is_none()) {
                return Ok(());
            }
        }
        self.notify_collectors(attempt, CollectorCommand::Extend).await
    }

    async fn release(&self, attempt: &Attempt) -> Result<(), ClusterError> {
        self.notify_collectors(attempt, CollectorCommand::Release).await
    }

    async fn read_for_saving(
        &self,
        attempt: &Attempt,
        node: u32,
        script: &FileScript,
    ) -> Result<Option<ByteStream>, ClusterError> {
        let namespace = self.namespace_of(attempt);
        let Some(pod) = namespace.pod_to_save(attempt, node).await? else { return Ok(None) };
        if !pod.has_started() {
            return namespace.notify(&pod, CollectorCommand::Release).await.map(|()| None);
        }
        if pod.is_deleted() {
            namespace.create_eviction_marker(attempt).await?;
        }
        namespace.gather(&pod, "", script).await.map(Some)
    }

    fn checkpoint_interval(&self) -> Duration {
        self.staging.checkpoint_interval.duration()
    }

    async fn read_running(
        &self,
        attempt: &Attempt,
        node: u32,
        script: &FileScript,
    ) -> Result<Option<ByteStream>, ClusterError> {
        let namespace = self.namespace_of(attempt);
        let pods = namespace.pods_running(attempt.name.as_str(), JOB_CONTAINER).await?;
        match pods.iter().rfind(|pod| pod.rank() == node) {
            Some(pod) => namespace.peek(pod, script).await.map(Some),
            None => Ok(None),
        }
    }

    async fn release_saved(&self, attempt: &Attempt, saved: &SavedFiles) -> Result<(), ClusterError> {
        let namespace = self.namespace_of(attempt);
        let pod = namespace.pod_to_save(attempt, saved.node).await?;
        match pod.filter(|pod| pod.is_deleted() || saved.not_stored.is_none()) {
            Some(pod) => namespace.notify(&pod, CollectorCommand::Release).await,
            None => Ok(()),
        }
    }
}
