//! Pools that are borrowed from a peer gateway, and the specs that are sent there.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::{
    PartialSchema,
    openapi::{RefOr, Schema},
};

use crate::{
    allow_list::AllowList,
    hardware::AcceleratorKind,
    names::{ClusterName, GatewayId, PoolName, UserId, VolumeName},
    schedulers::ClusterKind,
    software::Software,
    spec::{JobSpec, KubernetesOptions, Native, Placement, Resources, Retry},
};

/// What routing needs to know about one of a lender's clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LentCluster {
    /// The native settings that jobs may use.
    pub allowed: AllowList,
    pub software: Software,
    pub volumes: BTreeSet<VolumeName>,
    /// The spec fields that cannot be used on this cluster, each with the reason.
    pub refused_keys: BTreeMap<String, String>,
    /// The maximum number of accelerators that the lender's quotas allow one job.
    pub max_accelerators: BTreeMap<AcceleratorKind, u32>,
}

/// This gateway's account at a lender. A lender shows a job only to the account that sent it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerAccount {
    pub lender: GatewayId,
    pub user: UserId,
}

/// Where a borrowed pool is, in the lender's own names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerAddress {
    pub account: PeerAccount,
    pub cluster: ClusterName,
    pub pool: PoolName,
    /// The scheduler that finally runs the pool's jobs.
    pub scheduler: ClusterKind,
    /// The gateways from which the lender has itself borrowed the pool.
    pub beyond: Vec<GatewayId>,
}

impl PeerAddress {
    /// Every gateway that a job passes through on its way to the pool, starting with the lender.
    pub fn gateways(&self) -> impl Iterator<Item = &GatewayId> {
        [&self.account.lender].into_iter().chain(&self.beyond)
    }
}

impl JobSpec {
    /// The spec that the lender is asked to run for one attempt. The borrower keeps handling arrays, dependencies,
    /// priority, retries and mail, so those fields are removed.
    pub fn for_a_lender(&self, address: &PeerAddress) -> Self {
        let placement = Placement {
            clusters: vec![address.cluster.clone()],
            pools: vec![address.pool.clone()],
            scheduler: self.placement.scheduler.filter(|kind| *kind == address.scheduler),
            queue: self.placement.queue.clone(),
            ..Placement::default()
        };
        Self {
            placement,
            labels: BTreeMap::new(),
            matrix: BTreeMap::new(),
            after: Vec::new(),
            priority: None,
            array: None,
            // A checkpoint implies retries, which are the borrower's to make.
            retry: (!self.checkpoint.is_empty()).then(|| Retry { max: Some(0), when: Vec::new() }),
            // The borrower has rewritten the command for both of these.
            substitute: false,
            interactive: false,
            outputs_to: None,
            notify: None,
            ..self.clone()
        }
    }

    /// Whether the job uses stored secrets, or Secrets from its Kubernetes manifest.
    pub fn has_secrets(&self) -> bool {
        !self.secrets.is_empty()
            || self.native.kubernetes.as_ref().is_some_and(|options| !options.secrets.is_empty())
    }

    /// The paths of the spec fields that this release understands, such as `resources.memory`.
    pub fn keys() -> BTreeSet<String> {
        let sections = [
            ("", Self::schema()),
            ("resources.", Resources::schema()),
            ("native.", Native::schema()),
            ("native.kubernetes.", KubernetesOptions::schema()),
        ];
        let mut keys = BTreeSet::new();
        for (prefix, schema) in sections {
            if let RefOr::T(Schema::Object(object)) = schema {
                keys.extend(object.properties.keys().map(|key| format!("{prefix}{key}")));
            }
        }
        keys
    }
}
