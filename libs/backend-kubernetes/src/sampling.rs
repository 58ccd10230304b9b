//! Samples what a job uses, by running a short script in its container. Only the last samples stay, in its `/dev/shm`.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::ready};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::timeout;
use tolvo_backend::{
    ClusterError, SAMPLE_FUNCTIONS, UsageSampling, WantedSamples, async_trait, sampled_devices,
};
use tolvo_model::{Timespan, Timestamp, measurement::NodeSamples, record::Attempt};

use crate::{
    cluster::{KubernetesCluster, join_limited},
    exec::{connection_error, output_stream},
    names::JOB_CONTAINER,
    namespace::Namespace,
    pod::PodExt,
};

const SAMPLE_TIMEOUT: Duration = Duration::from_secs(20);
/// The job can write to its samples, so no more than this is read of them.
const MAX_REPLY_BYTES: usize = 1 << 20;

#[async_trait]
impl UsageSampling for KubernetesCluster {
    fn uses_exec(&self) -> bool {
        true
    }

    async fn read_samples(
        &self,
        attempts: &[&Attempt],
        _: WantedSamples,
    ) -> Vec<Result<Vec<NodeSamples>, ClusterError>> {
        let calls = attempts.iter().map(|attempt| async move {
            let namespace = self.namespace_of(attempt);
            let mut nodes = Vec::new();
            for pod in namespace.cached_pods_of(attempt.name.as_str()).await? {
                if pod.is_running(JOB_CONTAINER) && !pod.is_deleted() {
                    nodes.extend(
                        timeout(SAMPLE_TIMEOUT, namespace.sample(attempt, &pod))
                            .await
                            .map_err(connection_error)??,
                    );
                }
            }
            nodes.sort_by_key(|node| node.rank);
            Ok(nodes)
        });
        join_limited(calls.collect()).await
    }
}

impl Namespace {
    async fn sample(&self, attempt: &Attempt, pod: &Pod) -> Result<Option<NodeSamples>, ClusterError> {
        let now = Timestamp::now();
        let age = Timespan::between(pod.started_at().unwrap_or(now), now).whole_secs().to_string();
        let source = [SAMPLE_FUNCTIONS, include_str!("sample_container.sh")].concat();
        // The command travels in a URL, whose length proxies limit.
        let lines =
            source.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let script = lines.collect::<Vec<_>>().join("\n");

        let mut command =
            Vec::from(["sh", "-c", &script, "tolvo", &age, pod.node_name().unwrap_or("-")].map(String::from));
        command.extend(sampled_devices(&attempt.assignment.granted).into_iter().flatten());
        let mut size = 0;
        let output =
            output_stream(self.exec(pod, JOB_CONTAINER, command, false).await?).take_while(|chunk| {
                size += chunk.as_ref().map_or(0, |bytes| bytes.len());
                ready(size <= MAX_REPLY_BYTES)
            });
        let reply = output.map_ok(Vec::<u8>::from).try_concat().await.map_err(connection_error)?;
        Ok(NodeSamples::parse(pod.rank(), String::from_utf8_lossy(&reply).lines()))
    }
}
