//! Copies a job's files to the cache on its grant's claim before it is submitted, or else into its pod.

use std::{collections::HashSet, io, path::Path, sync::Arc};

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tolvo_backend::{
    Cache, CacheHost, ClusterError, ClusterErrorKind, EarlyStaging, Launch, Layer, LayerKind, Protection,
    StagedFiles, StagedLayer, UploadStaging, async_trait,
};
use tolvo_files::{Bundle, ByteStream, Modes, TarOptions, TransferProgress};
use tolvo_model::{
    observation::SubmitError,
    record::{Assignment, Attempt},
};

use crate::{
    claim::ClaimDirectory,
    cluster::{KubernetesCluster, join_limited},
    exec::{connection_error, in_frames},
    manifest::ClaimScope,
    names::{
        CLAIM_CONTAINER, HELPER_STATE_DIRECTORY, INPUTS_DIRECTORY, STAGE_CONTAINER, TAKES_LAYERS_ANNOTATION,
        WORK_DIRECTORY,
    },
    namespace::Namespace,
    pod::PodExt,
};

/// The cache on a claim, as a running pod reaches it.
struct ClaimCache {
    namespace: Namespace,
    pod: Pod,
}

#[async_trait]
impl CacheHost for ClaimCache {
    async fn call(&self, arguments: Vec<String>) -> Result<Vec<u8>, ClusterError> {
        let arguments = ["cache"].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        Ok(self.namespace.ask(&self.pod, CLAIM_CONTAINER, arguments).await?.into_bytes())
    }

    async fn stream(
        &self,
        arguments: Vec<String>,
        input: Option<ByteStream>,
    ) -> Result<ByteStream, ClusterError> {
        let Self { namespace, pod } = self;
        let with =
            |subcommand| [subcommand].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        match input {
            Some(input) => {
                namespace
                    .stream_with_input(pod, CLAIM_CONTAINER, with("cache-with-input"), in_frames(input))
                    .await
            }
            None => namespace.stream(pod, CLAIM_CONTAINER, with("cache")).await,
        }
    }
}

impl KubernetesCluster {
    /// Keeps the cache entries of an attempt with a claim until it is cleaned up.
    pub(crate) async fn hold_cache_entries(&self, launch: &Launch) -> Result<(), SubmitError> {
        let entries = launch.cache_entries();
        if entries.is_empty() || !self.has_cache(&launch.assignment) {
            return Ok(());
        }
        let held = async {
            self.cache_on(&self.claim_cache(launch).await?).hold(launch.name.as_str(), entries).await
        };
        held.await.map_err(ClusterError::into_submit_error)
    }

    async fn claim_cache(&self, launch: &Launch) -> Result<ClaimCache, ClusterError> {
        let directory = ClaimDirectory::new(&launch.name, &launch.assignment).ok_or_else(|| {
            ClusterError::new(ClusterErrorKind::Configuration, "the grant has no `work_claim`")
        })?;
        let pod = self.claim_pod(directory, ClaimScope::Whole).await?;
        Ok(ClaimCache { namespace: self.namespace(&launch.assignment.access), pod })
    }

    fn cache_on<'a>(&self, host: &'a ClaimCache) -> Cache<'a> {
        Cache { host, size_limit: self.staging.cache_size, protection: Protection::Mounts }
    }
}

#[async_trait]
impl EarlyStaging for KubernetesCluster {
    fn has_cache(&self, assignment: &Assignment) -> bool {
        assignment.work_claim.is_some()
    }

    async fn stage_layer(
        &self,
        launch: &Launch,
        layer: &Layer,
        progress: &Arc<TransferProgress>,
    ) -> Result<StagedLayer, SubmitError> {
        let filled = async { self.cache_on(&self.claim_cache(launch).await?).fill(layer, progress).await };
        Ok(StagedLayer::Cached {
            entries: filled.await.map_err(|error| error.into_staging_error(&layer.label))?,
        })
    }

    async fn build_environment(&self, _: &Launch) -> Result<Option<String>, SubmitError> {
        Ok(None)
    }
}

#[async_trait]
impl UploadStaging for KubernetesCluster {
    async fn stage(&self, attempt: &Attempt, files: &StagedFiles) -> Result<(), ClusterError> {
        let namespace = self.namespace_of(attempt);
        if files.layers.values().all(Vec::is_empty) && !namespace.has_eviction_marker(attempt).await? {
            return Ok(());
        }
        let pods = namespace.pods_running(attempt.name.as_str(), STAGE_CONTAINER).await?;
        join_limited(pods.iter().map(|pod| namespace.fill_pod(pod, files)).collect())
            .await
            .into_iter()
            .collect()
    }

    async fn fail_staging(&self, attempt: &Attempt, reason: &str) -> Result<(), ClusterError> {
        let namespace = self.namespace_of(attempt);
        for pod in namespace.pods_running(attempt.name.as_str(), STAGE_CONTAINER).await? {
            namespace.ask(&pod, STAGE_CONTAINER, vec!["fail", reason]).await?;
        }
        Ok(())
    }
}

impl Namespace {
    async fn fill_pod(&self, pod: &Pod, files: &StagedFiles) -> Result<(), ClusterError> {
        if !pod.annotations().contains_key(TAKES_LAYERS_ANNOTATION) {
            return self.send_archive(pod, files.bundle.as_ref()).await;
        }
        if self.ask(pod, STAGE_CONTAINER, vec!["is-waiting"]).await? != "yes" {
            return Ok(());
        }
        for (position, layer) in files.layers.get(&pod.rank()).into_iter().flatten().enumerate() {
            self.send_layer(pod, &position.to_string(), layer).await?;
        }
        self.ask(pod, STAGE_CONTAINER, vec!["staged"]).await.map(drop)
    }

    async fn send_layer(&self, pod: &Pod, position: &str, layer: &Layer) -> Result<(), ClusterError> {
        let below_root = |directory: &str, name: &str| {
            Path::new(directory.trim_start_matches('/')).join(name).components().collect()
        };
        let archive = layer.files.tar(TarOptions {
            directory: match layer.kind {
                LayerKind::Data => below_root(INPUTS_DIRECTORY, position),
                _ => below_root(WORK_DIRECTORY, &layer.path),
            },
            modes: Modes { directory: 0o777, file: 0o666 },
            skipped: HashSet::new(),
            end_marker: below_root(HELPER_STATE_DIRECTORY, "unpacked"),
        });
        let arguments = vec!["unpack", layer.kind.as_str(), position, &layer.path];
        wait_for_transfer(self.stream_with_input(pod, STAGE_CONTAINER, arguments, in_frames(archive)).await?)
            .await
    }

    /// Sends the upload to a pod that an earlier release has created.
    async fn send_archive(&self, pod: &Pod, bundle: Option<&Bundle>) -> Result<(), ClusterError> {
        let Some(bundle) = bundle else { return Ok(()) };
        let archive = bundle.open_archive().await?.ok_or(tolvo_files::Error::Expired)?;
        let size = archive.size.to_string();
        wait_for_transfer(
            self.stream_with_input(pod, STAGE_CONTAINER, vec!["take", &size], archive.bytes).await?,
        )
        .await
    }
}

/// Reads a command's output to its end. An error of the gateway's own files keeps its kind.
async fn wait_for_transfer(output: ByteStream) -> Result<(), ClusterError> {
    let convert = |error: io::Error| {
        error.downcast::<tolvo_files::Error>().map_or_else(connection_error, ClusterError::from)
    };
    output.try_for_each(async |_| Ok(())).await.map_err(convert)
}
