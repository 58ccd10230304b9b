//! Keeps the stored inventory of the cluster's hardware, load and health up to date.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use tolvo_model::{Timestamp, cluster::ClusterStatus, identity::RunAs, policy::IdentityMapping};
use tolvo_store::Error;

use super::Leader;
use crate::{RoundOutcome, backoff::Backoff, ok_or_log};

/// An inventory is stale after two intervals plus this margin, which is longer than the timeout of a call.
const STALENESS_MARGIN: Duration = Duration::from_secs(60);

/// A reason to take the next inventory early.
#[derive(Clone, Copy)]
pub(super) enum InventoryTrigger {
    /// A call has failed. If the cluster is down, new jobs should wait in Tolvo or go elsewhere.
    CallFailed,
    /// A job has left the cluster, so a job that is held in Tolvo may be able to start.
    HardwareFreed,
    /// A job has started, or its reason for waiting has changed.
    LoadChanged,
}

impl InventoryTrigger {
    /// Returns how many poll intervals must separate the early inventory from the previous one.
    fn min_poll_intervals(self) -> u32 {
        match self {
            Self::CallFailed => 1,
            Self::HardwareFreed => 2,
            Self::LoadChanged => 4,
        }
    }
}

impl Leader<'_> {
    pub(super) async fn inventory_loop(&self) {
        let schedule = self.backend.poll_schedule();
        let mut delay = self.inventory_delay.subscribe();
        let mut backoff = Backoff::default();
        loop {
            self.inventory_delay.send_replace(schedule.inventory_interval);
            if ok_or_log("store the inventory", self.take_inventory().await) != Some(RoundOutcome::Complete) {
                sleep(backoff.next_delay()).await;
                continue;
            }
            backoff.reset();

            let finished_at = Instant::now();
            loop {
                let due_at = finished_at + *delay.borrow_and_update();
                tokio::select! {
                    () = sleep_until(due_at) => break,
                    _ = delay.changed() => {}
                }
            }
        }
    }

    /// Brings the next inventory forward, unless it is already due sooner.
    pub(super) fn request_inventory(&self, trigger: InventoryTrigger) {
        let requested = self.backend.poll_schedule().poll_interval * trigger.min_poll_intervals();
        self.inventory_delay.send_if_modified(|delay| {
            let is_sooner = requested < *delay;
            if is_sooner {
                *delay = requested;
            }
            is_sooner
        });
    }

    /// Returns the accounts and namespaces on this cluster that a whole project shares.
    pub(super) fn shared_accounts(&self) -> Vec<RunAs> {
        let mut accounts = BTreeSet::new();
        for project in self.engine.policy.projects.values() {
            if let Some(grant) = project.grants.get(self.cluster)
                && let IdentityMapping::Shared(account) = &grant.identity
            {
                accounts.insert(account.clone());
            }
        }
        accounts.into_iter().collect()
    }

    /// Returns the shared accounts, and those that grants map their members to.
    fn granted_accounts(&self) -> Vec<RunAs> {
        let mut accounts = self.shared_accounts();
        for grant in
            self.engine.policy.projects.values().filter_map(|project| project.grants.get(self.cluster))
        {
            if let IdentityMapping::Mapped { users, account } = &grant.identity {
                accounts.extend(
                    users.values().map(|user| RunAs::Unix { user: user.clone(), account: account.clone() }),
                );
            }
        }
        accounts
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn take_inventory(&self) -> Result<RoundOutcome, Error> {
        let previous = self.store.status(self.cluster).await?;
        let asked_at = Timestamp::now();
        let status = match self.backend.inventory(&self.granted_accounts(), previous.inventory.as_ref()).await
        {
            Ok(inventory) => {
                if previous.outage.is_some() {
                    tracing::info!("the cluster is reachable again");
                }
                let interval = self.backend.poll_schedule().inventory_interval;
                let lifetime = interval.saturating_mul(2).saturating_add(STALENESS_MARGIN);
                ClusterStatus {
                    inventory: Some(inventory),
                    seen_at: Some(asked_at),
                    stale_at: asked_at.checked_add(lifetime).ok(),
                    outage: None,
                    ..previous
                }
            }
            Err(error) => {
                let message = error.to_string();
                if previous.outage.as_ref() != Some(&message) {
                    tracing::warn!(error = error.detail(), "the cluster cannot be reached");
                }
                ClusterStatus { outage: Some(message), ..previous }
            }
        };

        self.store.save_status(self.cluster, &status).await?;
        Ok(RoundOutcome::complete_if(status.outage.is_none()))
    }
}
