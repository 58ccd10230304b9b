//! Keeps the stored inventory of the cluster's hardware, load and health up to date.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};
use tolvo_backend::{ClusterError, MeteredScheduler};
use tolvo_model::{
    Timestamp, cluster::ClusterStatus, identity::RunAs, locality::DataLocality, policy::IdentityMapping,
};
use tolvo_store::Error;

use super::{
    Leader,
    inventory_timing::{HealthCheck, InventoryTiming, NextStep, Triggers},
};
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

impl Leader<'_> {
    pub(super) async fn inventory_loop(&self) {
        let metered = self.backend.capabilities().metered_scheduler;
        let mut backoff = Backoff::default();
        loop {
            self.inventory_triggers.send_modify(|triggers| {
                *triggers = Triggers { requested_at: triggers.requested_at, ..Triggers::default() };
            });
            let outcome = ok_or_log("store the inventory", self.take_inventory().await);
            let pause = metered.map(MeteredScheduler::pause_after_inventory);

            if outcome == Some(RoundOutcome::Complete) {
                backoff.reset();
                self.wait_for_next_inventory(InventoryTiming::new(Instant::now(), pause)).await;
            } else {
                sleep(backoff.next_delay().max(pause.unwrap_or_default())).await;
            }
        }
    }

    /// Returns when the next inventory should be taken, and makes the health checks that are due until then.
    async fn wait_for_next_inventory(&self, mut timing: InventoryTiming) {
        let schedule = self.backend.poll_schedule();
        let mut changes = self.inventory_triggers.subscribe();
        loop {
            let triggers = *changes.borrow_and_update();
            match timing.next_step(schedule, triggers, || self.is_inventory_wanted(), Instant::now()) {
                NextStep::TakeInventory => return,
                NextStep::CheckHealth(check) => {
                    self.check_until_healthy(check).await;
                    timing.record_check(check, Instant::now());
                }
                NextStep::WaitUntil(time) => tokio::select! {
                    () = sleep_until(time) => {}
                    _ = changes.changed() => {}
                },
            }
        }
    }

    async fn check_until_healthy(&self, mut check: HealthCheck) {
        let mut backoff = Backoff::default();
        loop {
            if check.max_age.is_zero() {
                self.inventory_triggers.send_modify(|triggers| triggers.has_call_failed = false);
            }
            if ok_or_log("store the cluster's health", self.check_health(check).await)
                == Some(RoundOutcome::Complete)
            {
                return;
            }
            check.max_age = Duration::ZERO;
            sleep(backoff.next_delay()).await;
        }
    }

    /// Brings the next inventory or health check forward, unless it is already due sooner.
    pub(super) fn request_inventory(&self, trigger: InventoryTrigger) {
        let poll_interval = self.backend.poll_schedule().poll_interval;
        self.inventory_triggers.send_modify(|triggers| {
            let delay = match trigger {
                InventoryTrigger::CallFailed => {
                    triggers.has_call_failed = true;
                    return;
                }
                InventoryTrigger::HardwareFreed => poll_interval * 2,
                InventoryTrigger::LoadChanged => poll_interval * 4,
            };
            triggers.delay = Some(triggers.delay.map_or(delay, |earlier| earlier.min(delay)));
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
        let inventory = self.backend.inventory(&self.granted_accounts(), previous.inventory.as_ref()).await;
        match inventory {
            Ok(inventory) => {
                let status = ClusterStatus {
                    inventory: Some(inventory),
                    seen_at: Some(asked_at),
                    is_load_outdated: false,
                    ..previous
                };
                self.save_answer(status, asked_at).await
            }
            Err(error) => self.save_outage(previous, &error).await,
        }
    }

    #[tracing::instrument(level = "debug", skip_all)]
    async fn check_health(&self, check: HealthCheck) -> Result<RoundOutcome, Error> {
        let previous = self.store.status(self.cluster).await?;
        let metered = self.backend.capabilities().metered_scheduler;
        // The store has no inventory only if it has lost its data.
        let Some((metered, inventory)) = metered.zip(previous.inventory.as_ref()) else {
            return self.take_inventory().await;
        };

        let asked_at = Timestamp::now();
        match metered.check_health(&self.granted_accounts(), inventory, check.max_age).await {
            Ok(inventory) => {
                let is_load_outdated = check.is_load_outdated;
                self.save_answer(
                    ClusterStatus { inventory: Some(inventory), is_load_outdated, ..previous },
                    asked_at,
                )
                .await
            }
            Err(error) => self.save_outage(previous, &error).await,
        }
    }

    async fn save_answer(
        &self,
        mut status: ClusterStatus,
        asked_at: Timestamp,
    ) -> Result<RoundOutcome, Error> {
        if status.outage.take().is_some() {
            tracing::info!("the cluster is reachable again");
        }
        let interval = self.backend.poll_schedule().inventory_interval;
        let lifetime = interval.saturating_mul(2).saturating_add(STALENESS_MARGIN);
        status.stale_at = asked_at.checked_add(lifetime).ok();
        status.checked_at = self.backend.capabilities().metered_scheduler.map(|_| asked_at);

        self.save_status(status).await?;
        Ok(RoundOutcome::Complete)
    }

    async fn save_outage(
        &self,
        previous: ClusterStatus,
        error: &ClusterError,
    ) -> Result<RoundOutcome, Error> {
        let message = error.to_string();
        if previous.outage.as_ref() != Some(&message) {
            tracing::warn!(error = error.detail(), "the cluster cannot be reached");
        }
        self.save_status(ClusterStatus { outage: Some(message), ..previous }).await?;
        Ok(RoundOutcome::Incomplete)
    }

    async fn save_status(&self, status: ClusterStatus) -> Result<(), Error> {
        let locality = self.locality.lock().await;
        let waits = self.waits.lock().clone();
        self.store.save_status(self.cluster, &ClusterStatus { data: locality.clone(), waits, ..status }).await
    }

    /// Changes what routing knows about the cluster's data sets.
    pub(super) async fn update_locality(&self, update: impl FnOnce(&mut DataLocality)) {
        let mut locality = self.locality.lock().await;
        let before = locality.clone();
        update(&mut locality);
        if *locality != before {
            let save = async {
                let status =
                    ClusterStatus { data: locality.clone(), ..self.store.status(self.cluster).await? };
                self.store.save_status(self.cluster, &status).await
            };
            ok_or_log("record the cluster's data sets", save.await);
        }
    }
}
