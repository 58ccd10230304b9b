//! Settings in a scheduler's own terms. The `tolvo-formats` crate knows what each one means and which values it takes.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{HIDDEN, is_default};
use crate::{schedulers::ClusterKind, units::Quantity};

/// The options for one batch scheduler, by name.
pub type Options = BTreeMap<String, OptionValue>;

/// Settings in a scheduler's own terms, which a cluster must allow. A job that has any section runs only under the
/// schedulers that it has a section for, so that no setting is silently dropped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Native {
    /// Long `sbatch` options, without the leading dashes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm: Option<BTreeMap<String, OptionValue>>,
    /// `qsub -l` resources, `-W` attributes, and other options by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pbs: Option<BTreeMap<String, OptionValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<Box<KubernetesOptions>>,
}

impl Native {
    /// Whether a job with these settings may run on that kind of cluster.
    pub fn suits(&self, kind: ClusterKind) -> bool {
        is_default(self)
            || self.options(kind).is_some()
            || (kind.descriptor().runs_pods && self.kubernetes.is_some())
    }

    /// The section for a batch scheduler, if the job has one.
    pub fn options(&self, kind: ClusterKind) -> Option<&Options> {
        match kind {
            ClusterKind::Slurm => self.slurm.as_ref(),
            ClusterKind::Pbs => self.pbs.as_ref(),
            ClusterKind::Kubernetes | ClusterKind::Local | ClusterKind::Peer => None,
        }
    }

    /// Replaces the section for a batch scheduler. Other kinds of cluster have no such section.
    pub fn set_options(&mut self, kind: ClusterKind, options: Options) {
        match kind {
            ClusterKind::Slurm => self.slurm = Some(options),
            ClusterKind::Pbs => self.pbs = Some(options),
            ClusterKind::Kubernetes | ClusterKind::Local | ClusterKind::Peer => {}
        }
    }

    pub fn option(&self, kind: ClusterKind, name: &str) -> Option<&OptionValue> {
        self.options(kind)?.get(name)
    }

    /// Whether the switch `name` is set, which says that an amount was requested for each task, CPU or GPU.
    pub(super) fn is_requested_per_unit(&self, name: &str) -> bool {
        ClusterKind::ALL.iter().any(|kind| {
            kind.descriptor().per_unit_options.contains(&name)
                && self.option(*kind, name) == Some(&OptionValue::ON)
        })
    }

    /// Hides the values of a manifest's Secrets. This is done for every reader, so that no response contains them.
    pub fn hide_secrets(&mut self) {
        let secrets = self.kubernetes.iter_mut().flat_map(|options| options.secrets.values_mut());
        secrets.for_each(ObjectData::hide);
    }

    /// Hides every free-text value, and keeps the names of the settings. Any such value can hold a command or a
    /// variable, as a task prolog or a container's lifecycle hook does.
    pub fn hide_contents(&mut self) {
        let Self { slurm, pbs, kubernetes } = self;
        for value in slurm.iter_mut().chain(pbs).flat_map(BTreeMap::values_mut) {
            if !matches!(value, OptionValue::Switch(_)) {
                *value = HIDDEN.into();
            }
        }

        let Some(options) = kubernetes else { return };
        // The pattern lists every field, so that whoever adds one must decide here whether to hide it.
        let KubernetesOptions {
            labels,
            annotations,
            pod,
            container,
            config_maps,
            secrets,
            host_network: _,
            host_ipc: _,
            capabilities: _,
            claims: _,
            operator: _,
            extra: _,
            requests: _,
            unlimited: _,
            namespace: _,
            expand: _,
        } = options.as_mut();
        labels.values_mut().chain(annotations.values_mut()).for_each(|value| HIDDEN.clone_into(value));
        pod.values_mut().chain(container.values_mut()).for_each(|value| *value = HIDDEN.into());
        config_maps.values_mut().chain(secrets.values_mut()).for_each(ObjectData::hide);
    }
}

/// The value of a scheduler option. Use `true` for an option that takes no value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, a whole number or `true`")]
pub enum OptionValue {
    Switch(bool),
    Number(i64),
    Text(String),
}

impl OptionValue {
    /// The value of an option that is set and takes no value.
    pub const ON: Self = Self::Switch(true);
}

impl From<&str> for OptionValue {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for OptionValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch(on) => on.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Settings for a job's pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct KubernetesOptions {
    /// Uses the node's network namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub host_network: bool,
    /// Uses the node's IPC namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub host_ipc: bool,
    /// Linux capabilities to add, such as `SYS_NICE`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    /// Amounts of the pool's `extra_per_node` resources, which replace the job's default share of them. It may also set
    /// a limit on `ephemeral-storage`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Quantity>,
    /// Requests for `cpu`, `memory` and `ephemeral-storage` that are lower than their limits.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, String>,
    /// Lists `cpu`, `memory` or both, to give them a request but no limit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unlimited: Vec<String>,
    /// The container's `resources.claims`. Each names an entry of the pod's `resourceClaims`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<DeviceClaim>,
    /// Gives each pod the variables that the operator for this kind of manifest would give it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<Operator>,
    /// The pod's namespace. It must be the namespace of the project's grant, or one that the cluster allows. An imported
    /// manifest that names another runs in the grant's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Labels of the pod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations of the pod.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// The variables whose `$(NAME)` references Kubernetes expands in `command`, `args` and `env`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expand: Vec<String>,
    /// Further fields of the pod's spec, with their Kubernetes names.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub pod: Map<String, Value>,
    /// Further fields of the container, with their Kubernetes names.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub container: Map<String, Value>,
    /// ConfigMaps to create for each attempt, under the names that `pod` and `container` refer to.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config_maps: BTreeMap<String, ObjectData>,
    /// Secrets to create for each attempt. Their values are never shown in a job or a plan.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, ObjectData>,
}

/// A container's use of devices that Dynamic Resource Allocation gives to its pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeviceClaim {
    /// The name of an entry in the pod's `resourceClaims`.
    pub name: String,
    /// The one request of the claim that the container uses. The default is all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
}

crate::string_enum! {
    /// A kind of manifest that usually needs an operator in the cluster. Tolvo runs it without one.
    pub enum Operator {
        /// Kubeflow's kind for PyTorch.
        PyTorchJob = "PyTorchJob",
        /// The Kubernetes project's kind for groups of Jobs.
        JobSet = "JobSet",
    }
}

/// The content of a ConfigMap or Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct ObjectData {
    /// Entries whose values are text.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub text: BTreeMap<String, String>,
    /// Entries whose values are binary, in Base64.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub base64: BTreeMap<String, String>,
    /// A Secret's type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<String>,
}

impl ObjectData {
    pub fn values(&self) -> impl Iterator<Item = &String> {
        self.text.values().chain(self.base64.values())
    }

    fn hide(&mut self) {
        self.text.values_mut().chain(self.base64.values_mut()).for_each(|value| HIDDEN.clone_into(value));
    }
}
