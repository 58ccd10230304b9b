//! The keys of a `[clusters.NAME]` section that depend on its kind, and the backend that each kind uses.
//!
//! This is where a new kind of cluster is wired into the gateway.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use serde_json::Value;
use tolvo_auth::is_secure_url;
use tolvo_backend::{Backend, PoolSettings};
use tolvo_backend_batch::{BatchCluster, LocalSettings, RemoteSettings, SshSettings};
use tolvo_backend_kubernetes::{KubernetesCluster, KubernetesSettings};
use tolvo_backend_peer::{PeerCluster, PeerSettings};
use tolvo_model::{ClusterKind, ClusterName, GatewayId, PoolName};

use super::reader::Reader;

// Of the keys of a pool that only some kinds support, these are the ones that each kind supports.
const KUBERNETES_POOL_KEYS: &[&str] =
    &["default_image", "extra_per_node", "node_selector", "resource", "runtime_class", "tolerations"];
const SLURM_POOL_KEYS: &[&str] = &["queue", "resource", "features"];
const PBS_POOL_KEYS: &[&str] = &["queue", "resource", "properties", "ppn"];

/// The validated settings of a cluster's backend.
#[derive(Clone, Debug)]
pub(super) enum BackendSettings {
    Kubernetes(KubernetesSettings),
    Slurm(RemoteSettings),
    Pbs(RemoteSettings),
    Local(LocalSettings),
    Peer(PeerSettings),
}

impl BackendSettings {
    /// Reads `section`, from which the `common_keys` of all kinds have been removed.
    pub(super) fn read(
        kind: ClusterKind,
        path: &str,
        section: &Value,
        common_keys: &[&'static str],
        reader: &mut Reader,
    ) -> Option<Self> {
        let mut settings = match kind {
            ClusterKind::Kubernetes => {
                Self::Kubernetes(reader.deserialize_part(section, path, common_keys)?)
            }
            ClusterKind::Slurm => Self::Slurm(reader.deserialize_part(section, path, common_keys)?),
            ClusterKind::Pbs => Self::Pbs(reader.deserialize_part(section, path, common_keys)?),
            ClusterKind::Local => Self::Local(reader.deserialize_part(section, path, common_keys)?),
            ClusterKind::Peer => Self::Peer(reader.deserialize_part(section, path, common_keys)?),
        };
        match &mut settings {
            Self::Kubernetes(settings) => validate_kubernetes(path, settings, reader),
            Self::Slurm(settings) => validate_remote(path, settings, SLURM_POOL_KEYS, reader),
            Self::Pbs(settings) => validate_remote(path, settings, PBS_POOL_KEYS, reader),
            Self::Local(settings) => validate_local(path, settings, reader),
            Self::Peer(settings) => validate_peer(path, settings, reader),
        }
        Some(settings)
    }

    /// Returns the pools that the section has settings for.
    pub(super) fn pools(&self) -> impl Iterator<Item = (&PoolName, &PoolSettings)> {
        let pools = match self {
            Self::Kubernetes(settings) => Some(&settings.pools),
            Self::Slurm(settings) | Self::Pbs(settings) => Some(&settings.pools),
            Self::Local(settings) => Some(&settings.pools),
            Self::Peer(_) => None,
        };
        pools.into_iter().flatten()
    }

    pub(super) fn into_backend(
        self,
        name: &ClusterName,
        data_dir: &Path,
        gateway_id: &GatewayId,
    ) -> Arc<dyn Backend> {
        match self {
            Self::Kubernetes(settings) => Arc::new(KubernetesCluster::new(name, settings, gateway_id)),
            Self::Slurm(settings) => Arc::new(BatchCluster::slurm(settings)),
            Self::Pbs(settings) => Arc::new(BatchCluster::pbs(settings)),
            Self::Peer(settings) => Arc::new(PeerCluster::new(name, settings, gateway_id)),
            Self::Local(settings) => {
                Arc::new(BatchCluster::local(settings, &data_dir.join("jobs").join(name.as_str())))
            }
        }
    }
}

fn validate_kubernetes(path: &str, settings: &mut KubernetesSettings, reader: &mut Reader) {
    settings.kubeconfig = settings.kubeconfig.take().map(|file| reader.resolve_path(&file));
    reader.report_all(path, settings.check());
    validate_pools(path, &settings.pools, KUBERNETES_POOL_KEYS, reader);
}

/// Validates a batch cluster that is reached over SSH.
fn validate_remote(path: &str, settings: &mut RemoteSettings, pool_keys: &[&str], reader: &mut Reader) {
    let SshSettings { key_file, known_hosts_file, ca_key_file, .. } = &mut settings.ssh;
    let files =
        [("key_file", key_file), ("known_hosts_file", known_hosts_file), ("ca_key_file", ca_key_file)];
    for (key, file) in files {
        if let Some(file) = file {
            reader.require_file(&format!("{path}.ssh.{key}"), file);
        }
    }

    reader.report_all(path, settings.check());
    validate_pools(path, &settings.pools, pool_keys, reader);
}

fn validate_local(path: &str, settings: &mut LocalSettings, reader: &mut Reader) {
    if let Some(home) = &mut settings.home {
        reader.require_file(&format!("{path}.home"), home);
    }
    validate_pools(path, &settings.pools, &[], reader);
}

fn validate_peer(path: &str, settings: &mut PeerSettings, reader: &mut Reader) {
    if !is_secure_url(&settings.url) {
        reader.report(
            format!("{path}.url"),
            "expected an `https` URL; plain `http` is allowed only on loopback",
        );
    }
    reader.require_file(&format!("{path}.token_file"), &mut settings.token_file);
    if let Some(file) = &mut settings.ca_file {
        reader.require_file(&format!("{path}.ca_file"), file);
    }
    reader.report_all(path, settings.check());
}

/// Reports the keys of each pool that belong to another kind of cluster, because they would be ignored.
fn validate_pools(
    path: &str,
    pools: &BTreeMap<PoolName, PoolSettings>,
    supported_keys: &[&str],
    reader: &mut Reader,
) {
    for (name, pool) in pools {
        let optional_keys = [
            ("default_image", pool.default_image.is_some()),
            ("extra_per_node", !pool.extra_per_node.is_empty()),
            ("features", pool.features.is_some()),
            ("node_selector", !pool.node_selector.is_empty()),
            ("ppn", pool.ppn.is_some()),
            ("properties", pool.properties.is_some()),
            ("queue", pool.queue.is_some()),
            ("resource", pool.resource.is_some()),
            ("runtime_class", pool.runtime_class.is_some()),
            ("tolerations", !pool.tolerations.is_empty()),
        ];
        for (key, is_set) in optional_keys {
            if is_set && !supported_keys.contains(&key) {
                reader.report(format!("{path}.pools.{name}.{key}"), "does not apply to this kind of cluster");
            }
        }
    }
}
