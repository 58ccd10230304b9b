//! What a user asks for.

mod check;

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{AcceleratorRequest, ByteSize, ClusterKind, ClusterName, Cpus, PoolName, Quantity, Timespan};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A job request. The gateway answers with the canonical form, which can be submitted again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobSpec {
    /// Free text for people. It never reaches a scheduler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The program and its arguments; no shell reads them. Give this or `script`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The text of a script. Its `#!` line is honoured; with none, a shell runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Arguments for `script`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// A container image. A job with one fits only pools that run containers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Where the job starts: by default the remote home, or in a container the image's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// Environment variables. Values arrive exactly as written.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Labels to find the job by.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Placement,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<ArraySpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub native: Native,
}

/// What a job runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program<'a> {
    Command(&'a [String]),
    Script { text: &'a str, args: &'a [String] },
}

impl JobSpec {
    pub fn program(&self) -> Program<'_> {
        match &self.script {
            Some(text) => Program::Script { text, args: &self.args },
            None => Program::Command(&self.command),
        }
    }

    /// States what short forms leave implied, and undoes what an editor did to the script.
    pub fn canonical(mut self) -> Self {
        self.resources.accelerator = self.resources.accelerator.map(AcceleratorRequest::canonical);
        self.script = self.script.map(|text| {
            let lines = text.trim_start_matches('\u{feff}').split_inclusive('\n');
            lines
                .map(|line| match line.strip_suffix('\n') {
                    Some(body) => format!("{}\n", body.trim_end_matches('\r')),
                    None => line.to_owned(),
                })
                .collect()
        });
        self
    }
}

/// What a job needs on each node, and for how long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accelerator: Option<AcceleratorRequest>,
    /// One unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<u32>,
    /// One unless given. The command runs once; this reserves room for what it launches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks_per_node: Option<u32>,
    /// Logical CPUs. A fraction is rounded up on batch clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus_per_task: Option<Cpus>,
    /// Makes `cpus_per_task` count physical cores.
    #[serde(default, skip_serializing_if = "is_default")]
    pub whole_cores: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    /// The time limit; the pool's default unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timespan>,
}

impl Resources {
    pub fn tasks_per_node(&self) -> u32 {
        self.tasks_per_node.unwrap_or(1)
    }
}

/// Limits on where a job may go. Every field is optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Placement {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pools: Vec<PoolName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler: Option<ClusterKind>,
    /// The scheduler's own name for a partition or queue. It never overrides a grant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    /// Labels that the pool or its cluster must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// Many tasks from one request. This release refuses it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ArraySpec {
    pub indices: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
}

/// Settings in a scheduler's own terms, where its cluster allows them. A job with any section
/// runs only on the schedulers that it has a section for, so that none is dropped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Native {
    /// Long `sbatch` options, without the dashes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm: Option<BTreeMap<String, OptionValue>>,
    /// `qsub -l` resources, and the options `hold`, `priority` and `rerunnable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pbs: Option<BTreeMap<String, OptionValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<KubernetesOptions>,
}

impl Native {
    /// The allow-list entries needed on that kind of cluster; `None` if it has no section.
    pub fn permissions(&self, kind: ClusterKind) -> Option<Vec<String>> {
        let names = |options: &BTreeMap<String, OptionValue>| options.keys().cloned().collect();
        match kind {
            _ if is_default(self) => Some(Vec::new()),
            ClusterKind::Slurm => self.slurm.as_ref().map(names),
            ClusterKind::Pbs => self.pbs.as_ref().map(names),
            ClusterKind::Kubernetes => self.kubernetes.as_ref().map(KubernetesOptions::permissions),
            ClusterKind::Local => None,
        }
    }
}

/// The value of a scheduler option. `true` passes an option that takes none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, a whole number or `true`")]
pub enum OptionValue {
    Switch(bool),
    Number(i64),
    Text(String),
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

/// Pod settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct KubernetesOptions {
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_network: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_ipc: bool,
    /// Linux capabilities to add, such as `SYS_NICE`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    /// Amounts of the pool's `extra_per_node` resources, in place of the job's share.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra: BTreeMap<String, Quantity>,
}

impl KubernetesOptions {
    fn permissions(&self) -> Vec<String> {
        let switches = [("host_network", self.host_network), ("host_ipc", self.host_ipc)];
        let switched_on = switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.to_owned());
        switched_on.chain(self.capabilities.iter().map(|name| format!("capability:{name}"))).collect()
    }
}
