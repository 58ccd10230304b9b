//! Describes the clusters and pools that a project has been granted.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::time::Instant;
use tolvo_api::{Cluster, ClusterPage, Health, PageQuery, UnresponsiveAccount};
use tolvo_model::{
    ClusterName,
    cluster::{ClusterPolicy, ClusterStatus, ClusterStatuses},
    identity::RunAs,
    names::UnixUser,
    policy::{Grant, IdentityMapping},
    pool::ImageSupport,
    software::Software,
};
use tolvo_routing::{Capacity, Ledger, UsablePool};
use tolvo_store::Topic;

use crate::{Error, Scope, long_poll::wait_for_change, paging::page_size};

/// How long a description of the clusters waits for a new cluster's first inventory.
const FIRST_INVENTORY_TIMEOUT: Duration = Duration::from_secs(5);

impl Scope {
    pub fn cluster_names(&self) -> Result<Vec<ClusterName>, Error> {
        Ok(self.project()?.grants.keys().cloned().collect())
    }

    /// Lists the project's clusters by name, with their pools and free capacity.
    pub async fn clusters(&self, query: PageQuery) -> Result<ClusterPage, Error> {
        let limit = page_size(query.limit)?;
        let statuses = self.statuses_after_first_inventories().await?;
        let ledger = self.ledger(&statuses, None).await?;
        let router = self.router(&ledger)?;
        let unknown_status = ClusterStatus::default();

        let grants = self.project()?.grants.iter();
        let mut remaining = grants.filter(|(name, _)| Some(name.as_str()) >= query.cursor.as_deref());
        let views = remaining.by_ref().take(limit).filter_map(|(name, grant)| {
            let policy = self.operations.policy.clusters.get(name)?;
            let status = statuses.get(name).unwrap_or(&unknown_status);
            let pools = router.usable_pools(name, self.caller.person());
            let mut view = cluster_view(
                name,
                policy,
                grant,
                status,
                self.unresponsive_accounts(grant, status),
                &pools,
                &ledger,
            );
            if grant.gives_own_account(self.caller.person()) {
                view.allowed.extend(policy.allowed_for_own_accounts.entries().map(String::from));
                view.allowed.sort();
                view.allowed.dedup();
            }
            Some(view)
        });
        let items = views.collect();
        Ok(ClusterPage { items, next_cursor: remaining.next().map(|(name, _)| name.to_string()) })
    }

    /// Returns the statuses once each of the project's clusters has either answered or failed, or after a timeout.
    pub(crate) async fn statuses_after_first_inventories(&self) -> Result<Arc<ClusterStatuses>, Error> {
        let grants = &self.project()?.grants;
        let all_were_asked = |statuses: &ClusterStatuses| {
            grants.keys().all(|name| {
                statuses.get(name).is_some_and(|status| status.inventory.is_some() || status.outage.is_some())
            })
        };
        let deadline = Instant::now() + FIRST_INVENTORY_TIMEOUT;
        let mut status_changes = self.store().subscribe(Topic::ClusterStatuses);
        loop {
            let statuses = self.store().cluster_statuses().await?;
            if all_were_asked(&statuses) || !wait_for_change(&mut status_changes, deadline).await {
                return Ok(statuses.into());
            }
        }
    }

    /// Returns those of a cluster's hung accounts that the caller may know by name.
    pub(crate) fn unresponsive_accounts(
        &self,
        grant: &Grant,
        status: &ClusterStatus,
    ) -> Vec<UnresponsiveAccount> {
        let visible = status.unresponsive_accounts().filter(|(user, _)| self.may_see_account(grant, user));
        let views = visible.map(|(user, account)| UnresponsiveAccount {
            name: user.to_string(),
            since: account.since,
            cause: account.cause.clone(),
        });
        views.collect()
    }

    /// A member sees their own account and those that the project's grant lists. A peer sees only its own.
    fn may_see_account(&self, grant: &Grant, account: &UnixUser) -> bool {
        let own_identity = grant.run_as_for(self.caller.person()).ok();
        let is_own = own_identity.as_ref().and_then(RunAs::unix_user) == Some(account);
        let is_in_grant = match &grant.identity {
            IdentityMapping::Mapped { users, .. } => users.values().any(|user| user == account),
            IdentityMapping::Shared(_) | IdentityMapping::Claimed { .. } => false,
        };
        is_own || (is_in_grant && self.peer_user().is_none()) || self.is_operator()
    }
}

/// Describes a cluster with only the pools that the caller can use.
pub(crate) fn cluster_view(
    name: &ClusterName,
    policy: &ClusterPolicy,
    grant: &Grant,
    status: &ClusterStatus,
    unresponsive_accounts: Vec<UnresponsiveAccount>,
    usable_pools: &[UsablePool],
    ledger: &Ledger,
) -> Cluster {
    let inventory = status.inventory.as_ref();
    let software = inventory.map(|inventory| inventory.software.clone()).unwrap_or_default();
    let shared_account = match &grant.identity {
        IdentityMapping::Shared(run_as) => Some(run_as),
        _ => None,
    };

    // A peer lends pools from several of its own clusters, each with its own software and allowed settings.
    let lent_clusters = inventory.iter().flat_map(|inventory| inventory.lent.values());
    let allowed: BTreeSet<&str> =
        lent_clusters.flat_map(|lent| lent.allowed.entries()).chain(policy.allowed.entries()).collect();

    let pools = usable_pools.iter().map(|usable| {
        let pool = usable.pool;
        let lent_cluster = pool.address.peer.as_ref().and_then(|peer| inventory?.lent.get(&peer.cluster));
        let pool_software = lent_cluster.map_or(&software, |lent| &lent.software);
        pool_view(usable, policy, grant, pool_software, ledger.capacity(name, &pool.name, shared_account))
    });

    Cluster {
        name: name.clone(),
        kind: policy.kind,
        description: policy.description.clone(),
        labels: policy.labels.clone(),
        health: match (&status.outage, inventory) {
            (Some(_), _) => Health::Unreachable,
            (None, Some(_)) if unresponsive_accounts.is_empty() => Health::Healthy,
            (None, Some(_)) => Health::Degraded,
            (None, None) => Health::Unknown,
        },
        error: status.outage.clone(),
        unresponsive_accounts,
        drain: status.drain.clone().map(Into::into),
        observed_at: status.seen_at,
        basis: inventory.map(|inventory| inventory.basis),
        allowed: allowed.into_iter().map(String::from).collect(),
        pools: pools.collect(),
        software: software.into(),
        volumes: grant.volume_names().cloned().collect(),
    }
}

fn pool_view(
    usable: &UsablePool,
    policy: &ClusterPolicy,
    grant: &Grant,
    software: &Software,
    capacity: Option<Capacity>,
) -> tolvo_api::Pool {
    let UsablePool { pool, is_opt_in, max_time, has_own_container_runtime } = *usable;
    let device_capacity = capacity.filter(|_| pool.accelerator.is_some());
    tolvo_api::Pool {
        name: pool.name.clone(),
        scheduler: pool.scheduler(policy.kind),
        queue: grant.queue_for(pool).map(String::from),
        accelerator: pool.accelerator.clone(),
        free_devices: device_capacity.map(|capacity| capacity.free_devices),
        total_devices: device_capacity.map(|_| pool.load.devices),
        set_aside_devices: device_capacity.map(|capacity| capacity.set_aside_devices),
        free_cpus: capacity.and_then(|capacity| capacity.free_cpus),
        total_cpus: pool.total_cpus(),
        waiting_jobs: capacity.and_then(|capacity| capacity.waiting_jobs),
        nodes: pool.nodes,
        nodes_up: pool.nodes_up,
        cpus_per_node: pool.cpus_per_node,
        memory_per_node: pool.memory_per_node,
        extra_per_node: pool.extra_per_node.clone(),
        max_time,
        default_time: pool.default_time.map(|time| max_time.map_or(time, |limit| limit.min(time))),
        runs_images: pool.runs_pods() || software.runs_images() || has_own_container_runtime,
        needs_image: pool.images == ImageSupport::Required,
        default_image: match &pool.images {
            ImageSupport::Default(image) => Some(image.clone()),
            ImageSupport::Required | ImageSupport::Unsupported => None,
        },
        opt_in: is_opt_in,
        labels: pool.labels.clone(),
    }
}
