//! A cluster's configured policy, and its status when the gateway last listed its pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    access::SiteAccess,
    allow_list::AllowList,
    locality::DataLocality,
    names::{ClusterName, PoolName, UnixUser},
    peer::LentCluster,
    pool::{Basis, NodeCapacity, Pool, RemainingQuota},
    schedulers::ClusterKind,
    site_options::SiteOptions,
    software::{NamespacePermission, Software},
    units::{Cpus, Timespan},
    usage::Rates,
    waits::WaitHistory,
};

/// The most nodes of one pool that a declared inventory lists. More would not change any verdict.
const MAX_DECLARED_NODES: u32 = 10_000;

/// The part of a cluster's configuration that is the same for every kind of cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterPolicy {
    pub kind: ClusterKind,
    pub description: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// The native settings that every job may use.
    pub allowed: AllowList,
    /// The further settings that a job may use if it runs under its owner's own Unix account.
    pub allowed_for_own_accounts: AllowList,
    /// The settings that no job may use, even if a pattern or a group in the other two lists covers them.
    pub denied: AllowList,
    pub site_options: SiteOptions,
    /// The site options of single pools, which outrank those of the cluster.
    pub pool_options: BTreeMap<PoolName, SiteOptions>,
    /// Among pools that are otherwise equally good, routing prefers the cluster with the highest weight.
    pub weight: u32,
    /// The longest time for which a job whose MIG slice is busy is kept out of the cluster's queue.
    pub hold_limit: Timespan,
    /// The maximum number of submissions of one array that may wait in the cluster's queue.
    pub array_window: NonZeroU32,
    /// Whether owners may run further commands inside their jobs.
    pub allows_exec: bool,
    /// The prices at which jobs on the cluster are billed.
    pub rates: Option<Rates>,
}

impl ClusterPolicy {
    /// Creates a policy that has the scheduler's defaults and allows no native settings.
    pub fn new(kind: ClusterKind) -> Self {
        let defaults = kind.descriptor().defaults;
        Self {
            kind,
            description: None,
            labels: BTreeMap::new(),
            allowed: AllowList::default(),
            allowed_for_own_accounts: AllowList::default(),
            denied: AllowList::default(),
            site_options: SiteOptions::default(),
            pool_options: BTreeMap::new(),
            weight: defaults.weight,
            hold_limit: defaults.hold_limit,
            array_window: defaults.array_window,
            allows_exec: true,
            rates: None,
        }
    }
}

/// The status of every cluster from which the gateway has requested an inventory.
pub type ClusterStatuses = BTreeMap<ClusterName, ClusterStatus>;

/// What the gateway has learned about a cluster by requesting its inventory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterStatus {
    /// The last inventory that succeeded. It is kept during an outage.
    pub inventory: Option<Inventory>,
    /// When `inventory` was requested. The inventory reflects every job that the cluster had by then.
    pub seen_at: Option<Timestamp>,
    /// When the cluster was last found to answer, if it gets inventories only on demand and health checks otherwise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checked_at: Option<Timestamp>,
    /// Whether such a cluster's leader has left out an inventory, and will take one as soon as a job needs it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_load_outdated: bool,
    /// When the next inventory or health check is overdue.
    pub stale_at: Option<Timestamp>,
    /// Why the latest request for an inventory failed, if it did.
    pub outage: Option<String>,
    /// The data sets that the cluster's accounts have, and how fast more can be copied there.
    #[serde(default, skip_serializing_if = "DataLocality::is_empty")]
    pub data: DataLocality,
    /// How long the last jobs have waited in each pool.
    #[serde(default, skip_serializing_if = "WaitHistory::is_empty")]
    pub waits: WaitHistory,
    /// The cluster's drain, which is stored separately from the rest of the status.
    #[serde(skip)]
    pub drain: Option<Drain>,
}

impl ClusterStatus {
    /// Returns when the last inventory or health check succeeded.
    pub fn answered_at(&self) -> Option<Timestamp> {
        self.seen_at.max(self.checked_at)
    }

    /// Returns the accounts that hang although the cluster answers. During an outage, nothing is known about them.
    pub fn unresponsive_accounts(&self) -> impl Iterator<Item = (&UnixUser, &UnresponsiveAccount)> {
        let inventory = self.inventory.as_ref().filter(|_| self.outage.is_none());
        inventory.into_iter().flat_map(|inventory| &inventory.unresponsive_accounts)
    }
}

/// The Unix accounts that hang on one cluster's login host.
pub type UnresponsiveAccounts = BTreeMap<UnixUser, UnresponsiveAccount>;

/// A record that the gateway's calls as one Unix account time out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnresponsiveAccount {
    /// When the first call timed out.
    pub since: Timestamp,
    /// What has timed out, in words that users may see.
    pub cause: String,
}

/// A record that an operator has stopped new jobs from being placed on a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    pub since: Timestamp,
}

/// The hardware and software that a cluster offers, and how much of the hardware is free.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub pools: Vec<Pool>,
    pub nodes: Vec<NodeCapacity>,
    /// Where the figures for free capacity come from.
    pub basis: Basis,
    /// What is left of each namespace's quota.
    pub quotas: BTreeMap<String, RemainingQuota>,
    pub software: Software,
    /// The permissions that the gateway lacks in each namespace.
    pub missing_rights: BTreeMap<String, BTreeSet<NamespacePermission>>,
    /// For a peer, the clusters that it lends, under the peer's own names for them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lent: BTreeMap<ClusterName, LentCluster>,
    /// The accounts that hang. They belong to any project, so a user must be shown only some of them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unresponsive_accounts: UnresponsiveAccounts,
    /// Who may use which queue. It is shared, because routing often copies an inventory to change its free capacity.
    #[serde(default, skip_serializing_if = "SiteAccess::is_empty")]
    pub access: Arc<SiteAccess>,
}

impl Inventory {
    /// Creates the inventory of a cluster that does not report what is in use. Every node that is up counts
    /// as idle, and has the size that its pool declares.
    pub fn declared(mut pools: Vec<Pool>) -> Self {
        let mut nodes = Vec::new();
        for pool in &mut pools {
            let per_node = pool.accelerator.as_ref().map_or(0, |accelerator| accelerator.count);
            pool.load.devices = per_node.saturating_mul(pool.nodes);

            let idle_node = NodeCapacity {
                pools: vec![pool.name.clone()],
                cpus: pool.cpus_per_node.map(Cpus::millis),
                memory: pool.memory_per_node.map(|memory| memory.bytes()),
                devices: [(pool.device_key().to_owned(), per_node)].into(),
                reservation: None,
            };
            nodes.extend(std::iter::repeat_n(idle_node, pool.nodes_up.min(MAX_DECLARED_NODES) as usize));
        }
        Self { basis: Basis::Declared, ..Self::of_nodes(pools, nodes) }
    }

    /// Creates the inventory of a cluster that reports what is in use on each node.
    pub fn of_nodes(pools: Vec<Pool>, nodes: Vec<NodeCapacity>) -> Self {
        Self {
            pools,
            nodes,
            basis: Basis::Nodes,
            quotas: BTreeMap::new(),
            software: Software::default(),
            missing_rights: BTreeMap::new(),
            lent: BTreeMap::new(),
            unresponsive_accounts: BTreeMap::new(),
            access: Arc::default(),
        }
    }

    pub fn pool(&self, name: &PoolName) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == *name)
    }
}
