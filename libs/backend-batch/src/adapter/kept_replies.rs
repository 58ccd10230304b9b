//! Keeps the scheduler's last replies about its configuration, and measures what an inventory costs.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::transport::{InventoryPart, Reply, SchedulerQuery};

/// The replies of inventories amount to no more than this on average. A Slurm controller sends about six times as much
/// as its commands print.
const MAX_REPLY_BYTES_PER_SECOND: f64 = 10_000.0;
/// The pause after an inventory is at least this many times as long as the inventory took.
const MIN_PAUSE_FACTOR: u32 = 5;
const MAX_PAUSE: Duration = Duration::from_secs(600);
/// The configuration is asked for again with at most one in this many inventories.
const INVENTORIES_PER_CONFIGURATION: u32 = 4;

#[derive(Default)]
pub(super) struct KeptReplies {
    /// The replies by the name of their query.
    configuration: BTreeMap<&'static str, Reply>,
    configuration_read_at: Option<Instant>,
    /// The least time from the last inventory until the next.
    pause: Duration,
    /// When a health check last compared its reply with the kept one.
    compared_at: Option<Instant>,
    has_configuration_changed: bool,
}

impl KeptReplies {
    pub(super) fn pause(&self) -> Duration {
        self.pause
    }

    pub(super) fn has_configuration_changed(&self) -> bool {
        self.has_configuration_changed
    }

    /// Returns whether any of the configuration has been read within `max_age`.
    pub(super) fn was_compared_within(&self, max_age: Duration) -> bool {
        self.compared_at.max(self.configuration_read_at).is_some_and(|time| time.elapsed() < max_age)
    }

    /// Records the reply to a health check. If it shows a new configuration, the next inventory asks for all of that.
    pub(super) fn compare(&mut self, query: &SchedulerQuery, reply: &Reply) {
        self.compared_at = Some(Instant::now());
        let kept = self.configuration.get(query.name).filter(|_| query.part == InventoryPart::Configuration);
        if kept.is_some_and(|kept| kept.stdout != reply.stdout) {
            self.has_configuration_changed = true;
            self.configuration_read_at = None;
        }
    }

    /// Returns, for each of `queries`, the reply that need not be asked for again.
    pub(super) fn usable(
        &self,
        queries: &[SchedulerQuery],
        inventory_interval: Duration,
    ) -> Vec<Option<Reply>> {
        let max_age = inventory_interval.max(self.pause).saturating_mul(INVENTORIES_PER_CONFIGURATION);
        let is_recent = self.configuration_read_at.is_some_and(|time| time.elapsed() < max_age);
        queries
            .iter()
            .map(|query| self.configuration.get(query.name).filter(|_| is_recent).cloned())
            .collect()
    }

    /// Records an inventory that has succeeded. `asked` has the queries that were sent, each with its reply.
    pub(super) fn record(&mut self, asked: &[(&SchedulerQuery, &Reply)], duration: Duration) {
        self.pause = pause_for_size(asked).max(duration.saturating_mul(MIN_PAUSE_FACTOR)).min(MAX_PAUSE);
        for (query, reply) in asked.iter().filter(|(query, _)| query.part == InventoryPart::Configuration) {
            self.configuration.insert(query.name, Reply::clone(reply));
            self.configuration_read_at = Some(Instant::now());
            self.has_configuration_changed = false;
        }
    }

    /// Records an inventory that has failed. Its duration does not count, because that may have been a timeout.
    pub(super) fn record_failure(&mut self, asked: &[(&SchedulerQuery, &Reply)]) {
        *self = Self { pause: pause_for_size(asked).min(MAX_PAUSE), ..Self::default() };
    }
}

fn pause_for_size(asked: &[(&SchedulerQuery, &Reply)]) -> Duration {
    let bytes: usize = asked.iter().map(|(_, reply)| reply.stdout.len()).sum();
    Duration::from_secs_f64(bytes as f64 / MAX_REPLY_BYTES_PER_SECOND)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::reply;

    const INTERVAL: Duration = Duration::from_secs(15);

    #[test]
    fn only_the_configuration_is_kept_and_only_for_a_while() {
        let queries = [SchedulerQuery::new("config"), SchedulerQuery::new("nodes").of_load()];
        let answer = reply(0, "text", "");
        let mut kept = KeptReplies::default();
        kept.record(&[(&queries[0], &answer), (&queries[1], &answer)], Duration::ZERO);
        assert_eq!(kept.usable(&queries, INTERVAL), [Some(answer), None]);

        kept.configuration_read_at = Some(Instant::now() - INTERVAL * 4);
        assert_eq!(kept.usable(&queries, INTERVAL), [None, None]);
    }

    #[test]
    fn a_health_check_that_finds_another_configuration_has_it_read_again() {
        let queries = [SchedulerQuery::new("partitions")];
        let first = reply(0, "PartitionName=cpu", "");
        let mut kept = KeptReplies::default();
        kept.record(&[(&queries[0], &first)], Duration::ZERO);
        kept.compare(&queries[0], &first);
        assert!(!kept.has_configuration_changed());

        kept.compare(&queries[0], &reply(0, "PartitionName=gpu", ""));
        assert!(kept.has_configuration_changed());
        assert_eq!(kept.usable(&queries, INTERVAL), [None]);
    }

    #[test]
    fn a_large_or_slow_inventory_is_followed_by_a_long_pause() {
        let query = SchedulerQuery::new("all-jobs").of_load();
        let pause_after = |bytes, seconds| {
            let mut kept = KeptReplies::default();
            kept.record(&[(&query, &reply(0, &"x".repeat(bytes), ""))], Duration::from_secs(seconds));
            kept.pause().as_secs()
        };
        assert_eq!([pause_after(2000, 0), pause_after(2_500_000, 1), pause_after(2000, 8)], [0, 250, 40]);
    }
}
