//! What a site adds to every pod that Tolvo creates in a Kubernetes cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The `pod_defaults` of a cluster or of a grant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodDefaults {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority_class: Option<String>,
    /// Fields of the pod's `securityContext`, under their names in Kubernetes.
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub security_context: Map<String, Value>,
    /// The level that pods are built for. Without one, Tolvo asks the cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_level: Option<SecurityLevel>,
}

/// A Pod Security Standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SecurityLevel {
    Privileged,
    Baseline,
    Restricted,
}

impl PodDefaults {
    /// Returns a cluster's defaults with those of a grant on top. Tables are merged by key.
    pub fn overridden_by(&self, grant: &Self) -> Self {
        let mut merged = self.clone();
        merged.labels.extend(grant.labels.clone());
        merged.annotations.extend(grant.annotations.clone());
        merged.security_context.extend(grant.security_context.clone());
        merged.service_account = grant.service_account.clone().or(merged.service_account);
        merged.priority_class = grant.priority_class.clone().or(merged.priority_class);
        merged.security_level = grant.security_level.or(merged.security_level);
        merged
    }
}
