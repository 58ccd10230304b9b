//! Discovers a cluster's pools, their load, the software that jobs can use, and the accounts that hang.

use std::time::Duration;

use tokio::time::Instant;
use tolvo_backend::ClusterError;
use tolvo_model::{cluster::Inventory, software::Software};

use super::cluster::{BatchCluster, CachedSoftware};
use crate::{
    scheduler::Discovery,
    software,
    transport::{Account, Operation, Reply},
};

/// Listing modules is slow, and they seldom change.
const SOFTWARE_CACHE_TTL: Duration = Duration::from_secs(600);
/// A listing of jobs shows that the scheduler answers, but only the health query shows a change to its configuration.
const MAX_SKIPPED_HEALTH_QUERIES: u32 = 5;

impl BatchCluster {
    /// Asks for the load, and for the configuration unless that was read recently.
    pub(super) async fn take_inventory(&self) -> Result<Inventory, ClusterError> {
        let (discovery, _) = tokio::try_join!(self.query_scheduler(), self.installed_software())?;
        *self.features.lock() = discovery.features;
        *self.answered_at.lock() = Some(Instant::now());
        self.with_current_details(discovery.inventory).await
    }

    /// Fills in the parts of an inventory that need no request to the scheduler.
    pub(super) async fn with_current_details(&self, inventory: Inventory) -> Result<Inventory, ClusterError> {
        let software = self.installed_software().await?;
        let unresponsive_accounts = self.transport.unresponsive_accounts();
        Ok(Inventory { software, unresponsive_accounts, ..inventory })
    }

    /// Sends the scheduler one small query, unless it has answered the polling account within `max_age`.
    pub(super) async fn require_recent_answer(&self, max_age: Duration) -> Result<(), ClusterError> {
        let has_answered = self.answered_at.lock().is_some_and(|time| time.elapsed() < max_age);
        let max_configuration_age = max_age.saturating_mul(MAX_SKIPPED_HEALTH_QUERIES);
        if has_answered && self.kept_replies.lock().was_compared_within(max_configuration_age) {
            return Ok(());
        }
        let query = self.scheduler.health_query();
        self.wait_for_turn(Account::Gateway, query.requests).await?;
        let reply =
            self.transport.run_one(Account::Gateway, Operation::QueryScheduler(query.clone())).await?;
        self.kept_replies.lock().compare(&query, reply.require_success()?);
        *self.answered_at.lock() = Some(Instant::now());
        Ok(())
    }

    async fn query_scheduler(&self) -> Result<Discovery, ClusterError> {
        let queries = self.scheduler.inventory_queries();
        let kept = self.kept_replies.lock().usable(&queries, self.schedule.inventory_interval);
        let to_ask: Vec<usize> = (0..queries.len()).filter(|position| kept[*position].is_none()).collect();
        let operations: Vec<Operation> =
            to_ask.iter().map(|position| Operation::QueryScheduler(queries[*position].clone())).collect();

        let requests = to_ask.iter().map(|position| queries[*position].requests).sum();
        let run_queries = async {
            self.wait_for_turn(Account::Gateway, requests).await?;
            let started_at = Instant::now();
            let replies = self.transport.run(Account::Gateway, &operations).await?;
            Ok::<_, ClusterError>((replies, started_at.elapsed()))
        };
        let (new_replies, duration) =
            run_queries.await.inspect_err(|_| self.kept_replies.lock().record_failure(&[]))?;

        let mut new_replies = new_replies.into_iter();
        let replies: Vec<Reply> =
            kept.into_iter().filter_map(|reply| reply.or_else(|| new_replies.next())).collect();
        let discovery = self.scheduler.parse_inventory(&replies);

        let asked: Vec<_> =
            to_ask.iter().map(|position| (&queries[*position], &replies[*position])).collect();
        match &discovery {
            Ok(_) => self.kept_replies.lock().record(&asked, duration),
            Err(_) => self.kept_replies.lock().record_failure(&asked),
        }
        discovery
    }

    async fn installed_software(&self) -> Result<Software, ClusterError> {
        let mut cache = self.software.lock().await;
        if let Some(cached) = cache.as_ref().filter(|cached| cached.listed_at.elapsed() < SOFTWARE_CACHE_TTL)
        {
            return Ok(cached.software.clone());
        }

        // The exit code is ignored, so that a listing that timed out still counts as far as it got.
        let reply = self.transport.run_one(Account::Gateway, Operation::DiscoverSoftware).await?;
        let software = software::parse(&reply.text());
        *cache = Some(CachedSoftware { software: software.clone(), listed_at: Instant::now() });
        Ok(software)
    }
}
