//! What the gateway does in the cluster when an attempt's pod is evicted.
//!
//! A pod with files outlasts its command by the cluster's `eviction_timeout`, and the gateway saves its files in that
//! time. It also leaves a ConfigMap as a marker, which makes the Job's next pod wait until it has those files.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
};
use kube::ResourceExt;
use serde_json::json;
use tolvo_model::{
    Timestamp,
    observation::{NativePhase, NativeStatus},
    record::Attempt,
};

use crate::{
    error::ApiError,
    names::{eviction_marker, queue_of},
    namespace::Namespace,
    pod::PodExt,
    snapshot::Snapshot,
    status,
};

impl Namespace {
    /// Returns the pod of `node` that waits for its files to be saved, because it is being deleted or has finished early.
    pub(crate) async fn pod_to_save(&self, attempt: &Attempt, node: u32) -> Result<Option<Pod>, ApiError> {
        let pods = self.pods_of(attempt.name.as_str()).await?;
        let waits =
            |pod: &Pod| pod.has_files_to_save() || status::finished_early(attempt, pod, Timestamp::now());
        Ok(pods.into_iter().rfind(|pod| pod.rank() == node && waits(pod)))
    }

    pub(crate) async fn create_eviction_marker(&self, attempt: &Attempt) -> Result<(), ApiError> {
        // Without its ticket, the attempt gets no other pod that could run.
        let Some(ticket) = self.find::<ConfigMap>(attempt.name.as_str()).await? else { return Ok(()) };
        let metadata = json!({
            "name": eviction_marker(&attempt.name),
            "labels": {"app.kubernetes.io/managed-by": "tolvo", "tolvo/job": ticket.labels().get("tolvo/job")},
            "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": attempt.name, "uid": ticket.uid()}],
        });
        let marker = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"evicted": "yes"}});
        self.create::<ConfigMap>(marker).await.map(drop)
    }

    pub(crate) async fn has_eviction_marker(&self, attempt: &Attempt) -> Result<bool, ApiError> {
        Ok(self.find::<ConfigMap>(&eviction_marker(&attempt.name)).await?.is_some())
    }

    /// Keeps a Job whose command has finished from running it again, if Kueue has evicted its pods or still may.
    pub(crate) async fn prevent_restart(
        &self,
        attempt: &Attempt,
        status: &NativeStatus,
        snapshot: &Snapshot,
    ) -> Result<(), ApiError> {
        let name = attempt.name.as_str();
        if !matches!(status.phase, NativePhase::Ended(_)) {
            return Ok(());
        }
        if status::finished_run(attempt, snapshot).is_none() {
            // Kueue may evict a Job until it is complete, which can be long after its command has ended.
            let may_be_evicted = queue_of(&attempt.assignment.access).is_some();
            return if may_be_evicted { self.delete_ticket(name).await } else { Ok(()) };
        }
        self.delete_ticket(name).await?;

        // Kueue would admit the Job again, and reserve devices for pods that cannot start. The Job stays while deleting
        // it would delete a pod with a log or files.
        if self.pods_of(name).await?.iter().all(|pod| pod.is_deleted() || !pod.has_started()) {
            self.delete::<Job>(name).await?;
        }
        Ok(())
    }
}
