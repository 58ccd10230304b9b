//! Reads the samples that the wrapper takes on each node.

use std::collections::BTreeMap;

use tolvo_backend::{ClusterError, UsageSampling, WantedSamples, async_trait};
use tolvo_model::{
    measurement::{MAX_SAMPLES, NodeSamples},
    record::Attempt,
};

use super::cluster::BatchCluster;
use crate::transport::{Account, Operation};

#[async_trait]
impl UsageSampling for BatchCluster {
    fn uses_exec(&self) -> bool {
        false
    }

    async fn read_samples(
        &self,
        attempts: &[&Attempt],
        wanted: WantedSamples,
    ) -> Vec<Result<Vec<NodeSamples>, ClusterError>> {
        let Some(first) = attempts.first() else { return Vec::new() };
        // The last line may be only half written.
        let count = if wanted == WantedSamples::Last { 2 } else { MAX_SAMPLES };
        let read = Operation::ReadSamples {
            attempts: attempts.iter().map(|attempt| attempt.name.clone()).collect(),
            count,
        };
        let reply = self.transport.run_one(Account::of(&first.assignment.access), read).await;
        let text = match reply.and_then(|reply| Ok(reply.require_success()?.text().into_owned())) {
            Ok(text) => text,
            Err(error) => return vec![Err(error); attempts.len()],
        };

        let mut lines = BTreeMap::<(&str, u32), Vec<&str>>::new();
        for line in text.lines() {
            if let [name, rank, sample] = line.splitn(3, ' ').collect::<Vec<_>>()[..]
                && let Ok(rank) = rank.parse()
            {
                lines.entry((name, rank)).or_default().push(sample);
            }
        }
        let nodes_of = |attempt: &&Attempt| {
            let node =
                |rank| NodeSamples::parse(rank, lines.get(&(attempt.name.as_str(), rank))?.iter().copied());
            Ok((0..attempt.assignment.ranks).filter_map(node).collect())
        };
        attempts.iter().map(nodes_of).collect()
    }
}
