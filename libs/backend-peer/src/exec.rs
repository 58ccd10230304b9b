//! Runs further commands inside a job at the lender, through the lender's exec route.

use tolvo_api::{ExecQuery, ProblemCode};
use tolvo_backend::{ClusterError, ClusterErrorKind, Exec, Process, async_trait};
use tolvo_client::ExecConnection;
use tolvo_model::{
    JobSpec,
    exec::{ExecOutput, ExecRequest},
    record::Attempt,
};

use crate::{cluster::PeerCluster, loans::lender_job_id};

#[async_trait]
impl Exec for PeerCluster {
    async fn exec(
        &self,
        attempt: &Attempt,
        _: &JobSpec,
        node: u32,
        request: &ExecRequest,
    ) -> Result<Process, ClusterError> {
        let session = self.lender.session_for(&attempt.assignment).await?;
        let query = ExecQuery { node: Some(node), ..ExecQuery::default() };
        let opened = session.client.exec(&lender_job_id(attempt)?, &query, request).await;
        let ExecConnection { input, mut output } = opened.map_err(|error| match error.code() {
            Some(ProblemCode::NotReady) => {
                ClusterError::new(ClusterErrorKind::NotReady, "the job has not started yet")
            }
            Some(ProblemCode::NotFound) => ClusterError::new(
                ClusterErrorKind::Rejected,
                "the lender no longer has the job, or its release has no exec",
            ),
            _ => self.lender.cluster_error(&error),
        })?;

        match output.recv().await {
            Some(ExecOutput::Started) => Ok(Process { input, output }),
            Some(ExecOutput::NotReady(reason)) => Err(ClusterError::new(ClusterErrorKind::NotReady, reason)),
            Some(ExecOutput::Failed(reason)) => Err(ClusterError::new(ClusterErrorKind::Rejected, reason)),
            _ => Err(ClusterError::new(ClusterErrorKind::Unreachable, "the connection to the lender broke")),
        }
    }
}
