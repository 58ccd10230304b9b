//! The parts of the cluster backends that a request may use.

use std::{collections::BTreeMap, sync::Arc};

use tolvo_backend::{
    Backend, Capabilities, ClusterError, ClusterErrorKind, JobFiles, Launch, Process, Tunnel,
};
use tolvo_model::{ClusterName, JobSpec, PortName, exec::ExecRequest, record::Attempt};

/// The backend of each configured cluster.
pub struct Adapters {
    backends: BTreeMap<ClusterName, Arc<dyn Backend>>,
}

impl FromIterator<(ClusterName, Arc<dyn Backend>)> for Adapters {
    fn from_iter<I: IntoIterator<Item = (ClusterName, Arc<dyn Backend>)>>(backends: I) -> Self {
        Self { backends: backends.into_iter().collect() }
    }
}

impl Adapters {
    /// Returns the script or manifest of a launch, or `None` if its cluster is no longer configured.
    pub(crate) fn render(&self, launch: &Launch) -> Option<String> {
        Some(self.backends.get(&launch.assignment.cluster)?.render(launch))
    }

    /// Returns `None` if the attempt's cluster is no longer configured.
    pub(crate) fn files(&self, attempt: &Attempt) -> Option<&dyn JobFiles> {
        Some(self.backends.get(&attempt.assignment.cluster)?.files())
    }

    /// Returns the number of open connections for each cluster that is reached over SSH.
    pub(crate) fn ssh_connections(&self) -> impl Iterator<Item = (&ClusterName, u32)> {
        self.backends.iter().filter_map(|(name, backend)| {
            let metrics = backend.capabilities().ssh_metrics?;
            Some((name, metrics.open_connections()))
        })
    }

    /// Opens a connection to a port of a running attempt.
    pub(crate) async fn connect(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        port: &PortName,
    ) -> Result<Tunnel, ClusterError> {
        let forwarding = self.capabilities(attempt)?.port_forwarding;
        let forwarding = forwarding.ok_or_else(|| misconfigured("the cluster does not forward ports"))?;

        let tunnel = forwarding.connect(attempt, spec, port).await;
        tunnel.inspect_err(|error| tracing::warn!(error = error.detail(), "a tunnel could not be opened"))
    }

    /// Starts a further command on one node of a running attempt.
    pub(crate) async fn exec(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        node: u32,
        request: &ExecRequest,
    ) -> Result<Process, ClusterError> {
        let exec = self.capabilities(attempt)?.exec;
        exec.ok_or_else(|| misconfigured("the cluster runs no commands inside jobs"))?
            .exec(attempt, spec, node, request)
            .await
    }

    pub(crate) fn capabilities(&self, attempt: &Attempt) -> Result<Capabilities<'_>, ClusterError> {
        let backend = self.backends.get(&attempt.assignment.cluster);
        Ok(backend.ok_or_else(|| misconfigured("the cluster is no longer configured"))?.capabilities())
    }
}

fn misconfigured(message: &str) -> ClusterError {
    ClusterError::new(ClusterErrorKind::Configuration, message)
}
