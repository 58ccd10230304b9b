//! Opens connections to a running job through `pods/portforward`.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::Portforwarder};
use tolvo_backend::{ClusterError, GuardedConnection, Tunnel};
use tolvo_model::record::Attempt;

use crate::{names::JOB_CONTAINER, namespace::Namespace, pod::PodExt};

/// Stops the forwarder's background task, which would otherwise outlive the connection.
struct AbortOnDrop(Portforwarder);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Namespace {
    /// Connects to `port` in the pod of `node`. Returns `None` if the job's container is not running there.
    ///
    /// If nothing listens on the port, this still succeeds. Kubernetes reports that only by closing the connection.
    pub(crate) async fn forward_port(
        &self,
        attempt: &Attempt,
        node: u32,
        port: u16,
    ) -> Result<Tunnel, ClusterError> {
        let pods = self.pods_running(attempt.name.as_str(), JOB_CONTAINER).await?;
        let Some(pod) = pods.into_iter().rfind(|pod| pod.rank() == node) else { return Ok(None) };

        let open = async |client| {
            Api::<Pod>::namespaced(client, &self.name).portforward(&pod.name_any(), &[port]).await
        };
        let mut forwarder = AbortOnDrop(self.connection.call(open).await?);
        let Some(stream) = forwarder.0.take_stream(port) else { return Ok(None) };
        Ok(Some(Box::new(GuardedConnection::new(stream, forwarder))))
    }
}
