//! Reads what a running job uses, from its cluster.

use tolvo_api::{Samples, SamplesQuery};
use tolvo_backend::WantedSamples;

use crate::{Error, Scope};

impl Scope {
    /// Only the job's owner may do this, because the cluster is read as that user.
    pub async fn samples(&self, id: &str, query: SamplesQuery) -> Result<Samples, Error> {
        let job = self.load_job_to_enter(id, "read the samples of").await?;
        let (attempt, _) = self.live_run(&job, query.task).await?;
        let cluster = &attempt.assignment.cluster;
        let unreachable = |error| Error::ClusterUnreachable(cluster.clone(), error);

        let allows_exec =
            self.operations.policy.clusters.get(cluster).is_some_and(|policy| policy.allows_exec);
        let sampling = self.operations.adapters.capabilities(&attempt).map_err(unreachable)?.usage_sampling;
        let Some(sampling) = sampling.filter(|sampling| allows_exec || !sampling.uses_exec()) else {
            return Err(Error::Forbidden(format!("{cluster} does not allow Tolvo to measure its jobs")));
        };
        let nodes = sampling
            .read_samples(&[&attempt], WantedSamples::All)
            .await
            .pop()
            .transpose()
            .map_err(unreachable)?;
        Ok(Samples { allocated: attempt.allocation().clone().into(), nodes: nodes.unwrap_or_default() })
    }
}
