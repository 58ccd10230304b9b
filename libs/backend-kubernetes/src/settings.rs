//! The keys of a Kubernetes cluster's section in the gateway's configuration.

use std::{collections::BTreeMap, path::PathBuf};

use k8s_openapi::api::core::v1::PodSecurityContext;
use serde::Deserialize;
use tolvo_backend::{ClusterError, PoolSettings};
use tolvo_formats::{kubernetes::QUEUE_LABEL, strict};
use tolvo_model::{ByteSize, Cpus, FieldError, PoolName, Timespan, label_syntax, pod_defaults::PodDefaults};
use utoipa::ToSchema;

use crate::{connection::Connection, kubeconfig::KubeconfigSource, kueue, pools};

/// The settings of a cluster with `kind = "kubernetes"`.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
pub struct KubernetesSettings {
    /// The path of a kubeconfig file. Without one, the gateway uses the service account of the pod that it runs in.
    #[schema(value_type = Option<String>)]
    pub kubeconfig: Option<PathBuf>,
    /// The context to use in the kubeconfig. The default is its current context.
    pub context: Option<String>,
    /// How often the gateway reads the cluster's pools, load and quotas.
    pub inventory_interval: Option<Timespan>,
    /// How long a job may be unable to start before it is failed.
    pub stuck_after: Option<Timespan>,
    /// The image of the containers that transfer a job's files. It must have the commands that BusyBox has.
    pub staging_image: Option<String>,
    /// How long a pod waits to receive its files, or for its owner to download files that could not be stored.
    pub staging_timeout: Option<Timespan>,
    /// How long a pod whose command has ended keeps its files, and its devices, for a gateway that is down.
    pub collection_timeout: Option<Timespan>,
    /// How much longer than its command an evicted pod may stay, so that the gateway can save its files.
    pub eviction_timeout: Option<Timespan>,
    /// How often the `checkpoint` of a running job is saved, if its grant has no `work_claim`.
    pub checkpoint_interval: Option<Timespan>,
    /// How much the cache on each `work_claim` may keep of the files and environments that no job needs.
    pub cache_size: Option<ByteSize>,
    /// The CPUs that each file transfer container requests. Set this if a LimitRange requires a minimum.
    pub staging_cpus: Option<Cpus>,
    /// The memory that each file transfer container requests. Set this if a LimitRange requires a minimum.
    pub staging_memory: Option<ByteSize>,
    /// What is added to every pod: `labels`, `annotations`, `service_account`, `priority_class`, `security_context`
    /// and `security_level`.
    #[serde(default)]
    #[schema(value_type = Object)]
    pub pod_defaults: PodDefaults,
    /// The cluster's pools. If none are declared, they are discovered, which needs permission to list nodes.
    #[serde(default)]
    pub pools: BTreeMap<PoolName, PoolSettings>,
}

impl KubernetesSettings {
    /// Returns what is wrong with these settings. The field of each error is a key of the cluster's section.
    pub fn check(&self) -> Vec<FieldError> {
        let mut errors = check_pod_defaults(&self.pod_defaults);
        for (name, settings) in &self.pools {
            errors.extend(check_object_name(
                &format!("pools.{name}.runtime_class"),
                settings.runtime_class.as_deref(),
            ));
            let pool = pools::declared_pool(name, settings);
            if pool.accelerator.is_some() && pool.address.resource.is_none() {
                let message =
                    "is required for this accelerator: the name under which its device plugin offers it";
                errors.push(FieldError::new(format!("pools.{name}.resource"), message));
            }
        }
        if let Some(Err(message)) = self.kubeconfig_source().map(|source| source.check()) {
            errors.push(FieldError::new("kubeconfig", message));
        }
        errors.extend(FieldError::for_short_intervals(&[
            ("inventory_interval", self.inventory_interval),
            ("checkpoint_interval", self.checkpoint_interval),
        ]));
        errors
    }

    /// Returns the namespace that the kubeconfig's context names.
    pub fn context_namespace(&self) -> Option<String> {
        self.kubeconfig_source()?.namespace()
    }

    /// Asks the cluster for the names of a namespace's LocalQueues. The list is empty if Kueue is not installed.
    pub async fn kueue_queues(&self, namespace: &str) -> Result<Vec<String>, ClusterError> {
        Ok(kueue::local_queues(&Connection::new(self.kubeconfig_source()), namespace).await?)
    }

    pub(crate) fn kubeconfig_source(&self) -> Option<KubeconfigSource> {
        Some(KubeconfigSource { path: self.kubeconfig.clone()?, context: self.context.clone() })
    }
}

/// Returns what is wrong with the `pod_defaults` of a cluster or a grant.
pub fn check_pod_defaults(defaults: &PodDefaults) -> Vec<FieldError> {
    let mut errors = Vec::new();
    for (table, entries) in [("labels", &defaults.labels), ("annotations", &defaults.annotations)] {
        for (key, value) in entries {
            let message = if !label_syntax::is_key(key) {
                "is not a valid key; expected a name with an optional domain, such as `example.org/team`"
            } else if key.starts_with("tolvo/") || key == "app.kubernetes.io/managed-by" {
                "is set by Tolvo"
            } else if key == QUEUE_LABEL {
                "is set from the grant's `queue`"
            } else if table == "labels" && !label_syntax::is_value(value) {
                "expected up to 63 letters, digits and `-_.`, with a letter or a digit at each end"
            } else {
                continue;
            };
            errors.push(FieldError::new(format!("pod_defaults.{table}.{key}"), message));
        }
    }
    errors.extend(check_object_name("pod_defaults.service_account", defaults.service_account.as_deref()));
    errors.extend(check_object_name("pod_defaults.priority_class", defaults.priority_class.as_deref()));

    let context = defaults.security_context.clone().into();
    strict::read::<PodSecurityContext>(&context, "pod_defaults.security_context", &mut errors);
    errors
}

fn check_object_name(field: &str, name: Option<&str>) -> Option<FieldError> {
    let message = "expected a Kubernetes name of lower-case letters, digits and `-.`";
    name.filter(|name| !label_syntax::is_domain(name)).map(|_| FieldError::new(field, message))
}
