//! The state that the backend keeps for one cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use tolvo_backend::{DEFAULT_CACHE_SIZE, PollSchedule, PoolSettings};
use tolvo_model::{
    ClusterName, GatewayId, PoolName, Timespan, identity::RunAs, pod_defaults::PodDefaults, record::Attempt,
};

use crate::{
    cache::ClusterCache,
    connection::Connection,
    dra::DraNodes,
    error::ApiError,
    logs::LogFollowers,
    manifest::StagingConfig,
    names::{Owner, namespace_of},
    namespace::Namespace,
    pod_security::SecurityLevels,
    settings::KubernetesSettings,
};

/// Watches trigger a poll sooner. The regular poll of waiting jobs finds the rest, such as Kueue's messages.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Running jobs are polled at this interval even if no watch signals them. Such a poll reads only the cache.
const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// Logs are streamed into a buffer, so reading them often costs no requests.
const LOG_READ_INTERVAL: Duration = Duration::from_millis(250);
const DEFAULT_INVENTORY_INTERVAL: Timespan = Timespan::from_secs(15);
const DEFAULT_STUCK_AFTER: Timespan = Timespan::from_secs(120);
/// The default image of the containers that transfer a job's files.
pub const DEFAULT_STAGING_IMAGE: &str = "docker.io/library/busybox:1.37";
/// Kueue evicts a job whose pod has been unready for 30 minutes, and a pod that only holds its outputs is unready.
const DEFAULT_STAGING_TIMEOUT: Timespan = Timespan::from_secs(1200);
const DEFAULT_EVICTION_TIMEOUT: Timespan = Timespan::from_secs(120);
const DEFAULT_CHECKPOINT_INTERVAL: Timespan = Timespan::from_secs(600);
const MAX_CONCURRENT_CALLS: usize = 8;

/// The backend for one Kubernetes cluster.
pub struct KubernetesCluster {
    pub(crate) connection: Arc<Connection>,
    pub(crate) owner: Owner,
    pub(crate) declared_pools: BTreeMap<PoolName, PoolSettings>,
    pub(crate) dra_nodes: DraNodes,
    pub(crate) pod_defaults: PodDefaults,
    pub(crate) security_levels: SecurityLevels,
    pub(crate) stuck_after: Duration,
    pub(crate) staging: StagingConfig,
    pub(crate) schedule: Arc<PollSchedule>,
    pub(crate) cache: ClusterCache,
    pub(crate) log_followers: LogFollowers,
}

impl KubernetesCluster {
    /// Creates the backend without contacting the cluster.
    ///
    /// `gateway` distinguishes this gateway's objects from those of another gateway in the same namespace.
    pub fn new(name: &ClusterName, settings: KubernetesSettings, gateway: &GatewayId) -> Self {
        let inventory_interval = settings.inventory_interval.unwrap_or(DEFAULT_INVENTORY_INTERVAL).duration();
        let schedule = PollSchedule::new(POLL_INTERVAL, LOG_READ_INTERVAL, inventory_interval);
        let schedule = Arc::new(schedule.with_resync_interval(RESYNC_INTERVAL));
        let connection = Arc::new(Connection::new(settings.kubeconfig_source()));
        let owner = Owner::new(gateway.as_str(), name);
        Self {
            cache: ClusterCache::new(&connection, &schedule, &owner),
            connection,
            owner,
            declared_pools: settings.pools,
            dra_nodes: DraNodes::default(),
            pod_defaults: settings.pod_defaults,
            security_levels: SecurityLevels::default(),
            stuck_after: settings.stuck_after.unwrap_or(DEFAULT_STUCK_AFTER).duration(),
            staging: StagingConfig {
                image: settings.staging_image.unwrap_or_else(|| DEFAULT_STAGING_IMAGE.to_owned()),
                timeout: settings.staging_timeout.unwrap_or(DEFAULT_STAGING_TIMEOUT),
                collection_timeout: settings.collection_timeout.or(settings.staging_timeout),
                eviction_timeout: settings.eviction_timeout.unwrap_or(DEFAULT_EVICTION_TIMEOUT),
                checkpoint_interval: settings.checkpoint_interval.unwrap_or(DEFAULT_CHECKPOINT_INTERVAL),
                cache_size: settings.cache_size.unwrap_or(DEFAULT_CACHE_SIZE),
                cpus: settings.staging_cpus,
                memory: settings.staging_memory,
            },
            log_followers: LogFollowers::new(schedule.clone()),
            schedule,
        }
    }

    pub(crate) fn namespace(&self, run_as: &RunAs) -> Namespace {
        Namespace {
            connection: self.connection.clone(),
            owner: self.owner.clone(),
            name: namespace_of(run_as).to_owned(),
            cache: self.cache.namespace(namespace_of(run_as)),
        }
    }

    /// Returns the names of the nodes whose accelerators come through DRA. Only discovery needs them.
    pub(crate) async fn dra_nodes_among(&self, nodes: Option<&[Node]>) -> Result<BTreeSet<String>, ApiError> {
        if nodes.is_none() || !self.declared_pools.is_empty() {
            return Ok(BTreeSet::new());
        }
        self.dra_nodes.names(&self.connection).await
    }

    pub(crate) fn namespace_of(&self, attempt: &Attempt) -> Namespace {
        self.namespace(&attempt.assignment.access)
    }
}

/// Runs a limited number of `calls` at a time, and returns their results in order.
pub(crate) async fn join_limited<T>(calls: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(calls).buffered(MAX_CONCURRENT_CALLS).collect().await
}
