//! The basic requests for the objects in one namespace. Each method asks the API server, unless it says otherwise.

use std::{fmt::Debug, sync::Arc};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Pod, ResourceQuota},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    cache::{MIN_LIST_INTERVAL, NamespaceCache},
    connection::Connection,
    error::ApiError,
    names::{ATTEMPT_LABEL, Owner},
    pod::PodExt,
};

/// A built-in kind of object that belongs to a namespace.
pub(crate) trait NamespacedKind:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> NamespacedKind for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// A client for one namespace. Other modules add the operations that are built on these requests.
#[derive(Clone)]
pub(crate) struct Namespace {
    pub(crate) connection: Arc<Connection>,
    pub(crate) owner: Owner,
    pub(crate) name: String,
    pub(crate) cache: Arc<NamespaceCache>,
}

impl Namespace {
    async fn list<K: NamespacedKind>(&self, params: ListParams) -> Result<Vec<K>, ApiError> {
        self.connection.list(|client| Api::<K>::namespaced(client, &self.name), params).await
    }

    pub(crate) async fn list_by_labels<K: NamespacedKind>(&self, selector: &str) -> Result<Vec<K>, ApiError> {
        self.list(ListParams::default().labels(selector)).await
    }

    pub(crate) async fn list_by_fields<K: NamespacedKind>(&self, selector: &str) -> Result<Vec<K>, ApiError> {
        self.list(ListParams::default().fields(selector)).await
    }

    /// Finds an object by its name. This is a `list` request, so the gateway needs no permission to `get`.
    pub(crate) async fn find<K: NamespacedKind>(&self, name: &str) -> Result<Option<K>, ApiError> {
        Ok(self.list_by_fields(&format!("metadata.name={name}")).await?.pop())
    }

    /// Returns the ResourceQuotas from the cache. They only improve an estimate, so an error gives an empty list.
    pub(crate) async fn quotas(&self) -> Vec<ResourceQuota> {
        let max_age = self.cache.list_interval();
        let quotas = self.cache.quotas.read(max_age, |quotas| quotas.values().cloned().collect());
        quotas.await.unwrap_or_default()
    }

    /// Returns the pods of an attempt from the cache, oldest first. They may be out of date, and some may be missing.
    pub(crate) async fn cached_pods_of(&self, attempt: &str) -> Result<Vec<Pod>, ApiError> {
        let pods = self.cache.pods.read(MIN_LIST_INTERVAL, |pods| {
            pods.group(attempt).map(|pod| Pod::clone(pod)).collect::<Vec<_>>()
        });
        let mut pods = pods.await?;
        pods.sort_by_key(ResourceExt::creation_timestamp);
        Ok(pods)
    }

    /// Lists the pods of an attempt, oldest first.
    pub(crate) async fn pods_of(&self, attempt: &str) -> Result<Vec<Pod>, ApiError> {
        let mut pods: Vec<Pod> = self.list_by_labels(&format!("{ATTEMPT_LABEL}={attempt}")).await?;
        pods.sort_by_key(ResourceExt::creation_timestamp);
        Ok(pods)
    }

    /// Lists the pods of an attempt in which `container` is running, without those that are being deleted.
    pub(crate) async fn pods_running(&self, attempt: &str, container: &str) -> Result<Vec<Pod>, ApiError> {
        let mut pods = self.pods_of(attempt).await?;
        pods.retain(|pod| pod.is_running(container) && !pod.is_deleted());
        Ok(pods)
    }

    /// Creates an object and returns its uid, or `None` if it exists already.
    ///
    /// An existing object is not an error. Its name is unique to the attempt, so an earlier try must have created it.
    pub(crate) async fn create<K: NamespacedKind>(
        &self,
        manifest: serde_json::Value,
    ) -> Result<Option<String>, ApiError> {
        let object: K = serde_json::from_value(manifest)
            .map_err(|error| ApiError::Status { code: 400, message: error.to_string() })?;
        let create = async |client| {
            Api::<K>::namespaced(client, &self.name).create(&PostParams::default(), &object).await
        };
        match self.connection.call(create).await {
            Ok(created) => Ok(created.uid()),
            Err(ApiError::Status { code: 409, message }) if message.contains("already exists") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Deletes an object if it exists.
    pub(crate) async fn delete<K: NamespacedKind>(&self, name: &str) -> Result<(), ApiError> {
        // Without a propagation policy, deleting a Job would leave its pods running.
        let delete = async |client| {
            Api::<K>::namespaced(client, &self.name).delete(name, &DeleteParams::background()).await
        };
        match self.connection.call(delete).await {
            Err(error) if error.status_code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}
