//! Reaches the directory of a worker, through the collecting container of its pod.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use tolvo_backend::{ClusterError, async_trait, workers::WorkerAccess};
use tolvo_files::{ByteStream, FileScript};
use tolvo_model::{AttemptName, record::Attempt, workers::InWorker};

use crate::{
    cluster::KubernetesCluster,
    exec::{IO_TIMEOUT, in_frames, read_reply},
    names::COLLECT_CONTAINER,
    namespace::Namespace,
    pod::PodExt,
};

#[async_trait]
impl WorkerAccess for KubernetesCluster {
    async fn run_in_directory(
        &self,
        worker: &Attempt,
        commands: &str,
    ) -> Result<Option<Vec<u8>>, ClusterError> {
        let namespace = self.namespace_of(worker);
        let Some(pod) = namespace.pod_of_worker(&worker.name).await? else { return Ok(None) };
        let input = in_frames(stream::iter([Ok(commands.to_owned().into())]).boxed());
        read_reply(
            namespace.stream_with_input(&pod, COLLECT_CONTAINER, vec!["exchange"], input).await?,
            IO_TIMEOUT,
        )
        .await
        .map(Some)
    }
}

impl Namespace {
    /// Returns the oldest pod that still has a directory, because a later one is never given a task.
    async fn pod_of_worker(&self, worker: &AttemptName) -> Result<Option<Pod>, ClusterError> {
        let cached = self.cached_pods_of(worker.as_str()).await?;
        match cached.into_iter().find(Pod::holds_only_copy_of_files) {
            Some(pod) => Ok(Some(pod)),
            None => Ok(self.collectors(worker.as_str()).await?.into_iter().next()),
        }
    }

    /// Runs `script` in the directory of a task. Returns `None` if its worker's pod is gone.
    pub(crate) async fn select_in_worker(
        &self,
        place: &InWorker,
        script: &FileScript,
    ) -> Result<Option<ByteStream>, ClusterError> {
        let Some(pod) = self.pod_of_worker(&place.worker).await? else { return Ok(None) };
        self.run_selection(&pod, "select-of-task", &place.sequence.to_string(), script).await.map(Some)
    }
}
