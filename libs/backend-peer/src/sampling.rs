//! Reads the samples of jobs at the lender.

use futures::{StreamExt, stream};
use tolvo_api::SamplesQuery;
use tolvo_backend::{ClusterError, UsageSampling, WantedSamples, async_trait};
use tolvo_model::{measurement::NodeSamples, record::Attempt};

use crate::{cluster::PeerCluster, loans::lender_job_id};

const MAX_CONCURRENT_READS: usize = 4;

#[async_trait]
impl UsageSampling for PeerCluster {
    fn uses_exec(&self) -> bool {
        false
    }

    /// The lender measures its jobs itself and reports that with each loan, so it is asked only for whole series.
    async fn read_samples(
        &self,
        attempts: &[&Attempt],
        wanted: WantedSamples,
    ) -> Vec<Result<Vec<NodeSamples>, ClusterError>> {
        if wanted == WantedSamples::Last {
            return vec![Ok(Vec::new()); attempts.len()];
        }
        let reads: Vec<_> = attempts.iter().map(|attempt| self.read_from_lender(attempt)).collect();
        stream::iter(reads).buffered(MAX_CONCURRENT_READS).collect().await
    }
}

impl PeerCluster {
    async fn read_from_lender(&self, attempt: &Attempt) -> Result<Vec<NodeSamples>, ClusterError> {
        let session = self.lender.session_for(&attempt.assignment).await?;
        let samples = session.client.samples(&lender_job_id(attempt)?, &SamplesQuery::default()).await;
        Ok(samples.map_err(|error| self.lender.cluster_error(&error))?.value.nodes)
    }
}
