//! Builds the offer, which holds what a peer needs in order to route among the pools that it is lent.

use std::collections::BTreeMap;

use tolvo_api::{Cluster, Health, Offer, OfferedCluster, OfferedPool};
use tolvo_model::{
    JobSpec,
    cluster::{ClusterPolicy, Inventory},
    identity::RunAs,
    policy::{Grant, IdentityMapping},
};

use super::Peer;
use crate::{Error, clusters::cluster_view};

impl Peer {
    /// Describes the lent pools as they were last seen.
    pub async fn offer(&self) -> Result<Offer, Error> {
        let statuses = self.scope.statuses_after_first_inventories().await?;
        let project = self.scope.project()?;
        let ledger = self.scope.ledger(&statuses, None).await?;

        let router = self.scope.router(&ledger)?;

        let clusters = project.grants.iter().filter_map(|(name, grant)| {
            let policy = self.scope.operations.policy.clusters.get(name)?;
            let status = statuses.get(name)?;
            let inventory = status.inventory.as_ref()?;
            let unresponsive_accounts = self.scope.unresponsive_accounts(grant, status);
            let pools = router.usable_pools(name, self.scope.caller.person());
            let view = cluster_view(name, policy, grant, status, unresponsive_accounts, &pools, &ledger);
            Some(offered_cluster(view, policy, grant, inventory))
        });
        let clusters: Vec<_> = clusters.collect();

        // Both the project's quota and its quota for each user apply to the peer, so the lower one counts.
        let mut max_accelerators = BTreeMap::new();
        for (kind, &limit) in
            project.quota.max_accelerators.iter().chain(&project.user_quota.max_accelerators)
        {
            let lowest = max_accelerators.entry(kind.to_string()).or_insert(limit);
            *lowest = limit.min(*lowest);
        }

        let is_incomplete = clusters.len() < project.grants.len();
        Ok(Offer { spec_keys: JobSpec::keys(), max_accelerators, clusters, is_incomplete })
    }
}

/// Adds to a member's view of a cluster the details that only a router needs.
fn offered_cluster(
    view: Cluster,
    policy: &ClusterPolicy,
    grant: &Grant,
    inventory: &Inventory,
) -> OfferedCluster {
    // A borrower of an earlier release would use an opt-in pool for any job, so the grant must list such a pool.
    let lent_pools = view.pools.into_iter().filter(|pool| !pool.opt_in || grant.pools.is_some());
    let pools = lent_pools.filter_map(|pool| offered_pool(pool, policy, inventory));
    OfferedCluster {
        name: view.name,
        takes_work: view.health == Health::Healthy && view.drain.is_none(),
        labels: view.labels,
        allowed: view.allowed,
        software: view.software,
        volumes: view.volumes,
        refused_keys: refused_keys(grant, inventory),
        pools: pools.collect(),
    }
}

fn offered_pool(view: tolvo_api::Pool, policy: &ClusterPolicy, inventory: &Inventory) -> Option<OfferedPool> {
    let pool = inventory.pool(&view.name)?;
    let device = pool.accelerator.as_ref().map(|accelerator| &accelerator.device);
    let configured_rate = policy.rates.as_ref().map(|rates| rates.of(device));
    Some(OfferedPool {
        pool: view,
        beyond: pool.address.peer.iter().flat_map(|peer| peer.gateways().cloned()).collect(),
        cpu_step: pool.cpu_step,
        threads_per_core: pool.threads_per_core,
        accelerated_permille: pool.accelerated_permille,
        scheduler_defaults: pool.scheduler_defaults.clone().into(),
        is_default: pool.is_default,
        has_mixed_devices: pool.address.has_mixed_devices,
        waiting_devices: pool.load.waiting_devices,
        rate: configured_rate.or(pool.rate).map(Into::into),
    })
}

/// Returns the keys of a spec that this cluster would refuse, each with the reason.
fn refused_keys(grant: &Grant, inventory: &Inventory) -> BTreeMap<String, String> {
    let mut refused = BTreeMap::new();
    if let IdentityMapping::Shared(RunAs::Namespace { namespace, .. }) = &grant.identity {
        let missing_rights = inventory.missing_rights.get(namespace).into_iter().flatten();
        for key in missing_rights.flat_map(|right| right.needed_by()) {
            refused.insert((*key).to_owned(), "it lacks a right in its namespace".to_owned());
        }
    }
    if grant.borrowing.as_ref().is_some_and(|borrowing| !borrowing.send_secrets) {
        let reason = "it passes no secret on to the gateway that it has this pool from";
        for key in ["secrets", "native.kubernetes.secrets"] {
            refused.insert(key.to_owned(), reason.to_owned());
        }
    }
    refused
}
