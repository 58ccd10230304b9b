//! Takes the cluster's inventory from its caches, after one request has shown that the API server answers.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Client;
use tolvo_backend::ClusterError;
use tolvo_model::{Timestamp, cluster::Inventory, identity::RunAs};

use crate::{
    cluster::{KubernetesCluster, join_limited},
    error::ApiError,
    load::{self, PodRequests},
    names::namespace_of,
    namespace::Namespace,
    pod::PodExt,
    pools,
    watch::{Objects, WatchCache},
};

/// Nodes and pods that may be listed but not watched are listed once in this many inventory intervals.
const INTERVALS_PER_LIST: u32 = 4;

impl KubernetesCluster {
    pub(crate) async fn take_inventory(
        &self,
        grants: &[RunAs],
        previous: Option<&Inventory>,
    ) -> Result<Inventory, ClusterError> {
        let namespaces: BTreeMap<_, _> =
            grants.iter().map(|run_as| (namespace_of(run_as), self.namespace(run_as))).collect();
        let namespaces: Vec<Namespace> = namespaces.into_values().collect();

        // An open watch outlives its credentials, and does not notice that the network has gone.
        self.check_health(&namespaces).await.inspect_err(|_| self.cache.clear())?;

        let mut inventory = self.pool_inventory(previous).await?;
        let quotas = join_limited(namespaces.iter().map(Namespace::quotas).collect()).await;
        for (namespace, quotas) in namespaces.iter().zip(quotas) {
            inventory.quotas.insert(namespace.name.clone(), load::remaining_quota(&quotas));
            inventory.missing_rights.insert(namespace.name.clone(), namespace.missing_permissions());
        }
        Ok(inventory)
    }

    /// Succeeds if the API server answers and accepts the credentials. A review of permissions that is due shows that.
    async fn check_health(&self, namespaces: &[Namespace]) -> Result<(), ApiError> {
        let interval = self.schedule.inventory_interval;
        let reviews = namespaces.iter().map(|namespace| namespace.review_due_permissions(interval));
        if let Some(result) = join_limited(reviews.collect()).await.into_iter().flatten().reduce(Result::or) {
            return result;
        }
        match self.connection.call(async |client: Client| client.apiserver_version().await).await {
            Err(error) if error.status_code() != Some(403) => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the pools, and their load if the gateway may list nodes and pods.
    async fn pool_inventory(&self, previous: Option<&Inventory>) -> Result<Inventory, ClusterError> {
        let nodes: Option<Vec<Node>> =
            self.read_cluster_wide(&self.cache.nodes, |nodes| nodes.values().cloned().collect()).await?;
        // Pools that must be discovered should appear as soon as the permission is granted.
        if nodes.is_none() && self.declared_pools.is_empty() {
            self.cache.nodes.clear();
        }
        let nodes = nodes.map(sorted_by_name);
        let dra_nodes = self.dra_nodes_among(nodes.as_deref()).await?;
        let pools = pools::current_pools(
            &self.declared_pools,
            nodes.as_deref(),
            &dra_nodes,
            previous,
            Timestamp::now(),
        )?;
        let Some(nodes) = nodes else { return Ok(Inventory::declared(pools)) };

        Ok(match self.unfinished_pods().await? {
            Some(pods) => load::inventory(pools, &nodes, &pods),
            None => Inventory::declared(pools),
        })
    }

    /// Returns the requests of all unfinished pods, or `None` if the gateway may not list them.
    ///
    /// The list of all pods can be a minute old, so Tolvo's own pods are taken from the watches on their namespaces.
    /// The hardware of a job that has ended is then free at once.
    async fn unfinished_pods(&self) -> Result<Option<Vec<Arc<PodRequests>>>, ApiError> {
        let is_unfinished = |pod: &&Arc<Pod>| !matches!(pod.phase(), Some("Succeeded" | "Failed"));
        let requests_of = |pods: &Objects<Arc<Pod>>| -> Vec<Arc<PodRequests>> {
            pods.values().filter(is_unfinished).map(|pod| Arc::new(PodRequests::of(pod))).collect()
        };
        let own_pods: BTreeMap<String, Vec<Arc<PodRequests>>> = self
            .cache
            .namespaces()
            .into_iter()
            .filter_map(|(name, cache)| Some((name, cache.pods.peek(requests_of)?)))
            .collect();

        self.read_cluster_wide(&self.cache.pods, |pods| {
            let others =
                pods.iter().filter(|(namespace, pod)| !(pod.is_tolvos && own_pods.contains_key(*namespace)));
            others.map(|(_, pod)| pod).chain(own_pods.values().flatten()).cloned().collect()
        })
        .await
    }

    /// Returns `None` if the gateway may not list the objects.
    async fn read_cluster_wide<V: Send + Sync + 'static, T>(
        &self,
        cache: &WatchCache<V>,
        reader: impl FnOnce(&Objects<V>) -> T,
    ) -> Result<Option<T>, ApiError> {
        let max_age = self.schedule.inventory_interval.saturating_mul(INTERVALS_PER_LIST);
        match cache.read(max_age, reader).await {
            Err(error) if error.status_code() == Some(403) => Ok(None),
            // The engine backs off after a failed inventory, so the next one may list again.
            result => result.map(Some).inspect_err(|_| cache.clear()),
        }
    }
}

/// Pools are discovered in the order of their nodes, which must therefore not vary.
fn sorted_by_name(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes.sort_by(|left, right| left.metadata.name.cmp(&right.metadata.name));
    nodes
}
