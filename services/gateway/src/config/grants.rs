//! Reads a grant, `[projects.NAME.clusters.CLUSTER]`, which says how a project may use a cluster.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tolvo_backend_kubernetes::check_pod_defaults;
use tolvo_model::{
    ClusterKind, IssuerName, OptionValue, PoolName, ProjectName, UserId, VolumeName,
    allow_list::AllowList,
    identity::RunAs,
    names::UnixUser,
    pod_defaults::PodDefaults,
    policy::{Borrowing, Grant, IdentityMapping, ObjectKind},
    schedulers::JobIdentity,
    volume::{Volume, VolumeSource},
};
use utoipa::ToSchema;

use super::{reader::Reader, site_options};

const MAX_KUBERNETES_NAME_LENGTH: usize = 63;

#[derive(Deserialize, ToSchema)]
pub(super) struct GrantSection {
    pools: Option<Vec<PoolName>>,
    namespace: Option<String>,
    queue: Option<String>,
    users: Option<BTreeMap<UserId, UnixUser>>,
    shared_user: Option<UnixUser>,
    users_from: Option<IssuerName>,
    account: Option<String>,
    /// Options that every job of the project gets on the cluster.
    #[serde(default)]
    options: BTreeMap<String, OptionValue>,
    /// Options that are never sent for the project's jobs.
    #[serde(default)]
    omit: Vec<String>,
    project: Option<ProjectName>,
    send_secrets: Option<bool>,
    lend_on: Option<bool>,
    config_maps: Option<AllowList>,
    secrets: Option<AllowList>,
    volume_claims: Option<AllowList>,
    /// What is added to each of the project's pods, on top of the cluster's `pod_defaults`.
    #[schema(value_type = Option<Object>)]
    pod_defaults: Option<PodDefaults>,
    #[serde(default)]
    pull_secrets: Vec<String>,
    /// The PersistentVolumeClaim that holds the working directories of jobs with an upload or outputs.
    work_claim: Option<String>,
    /// The volumes by name. Each is a path, the name of a claim, or a table with `path` or `claim` and
    /// `read_only`. For a peer, each is `true`.
    #[serde(default)]
    volumes: BTreeMap<VolumeName, Value>,
}

impl GrantSection {
    /// Each `take_` method removes the keys that it reads. Keys that remain do not apply to this `kind`.
    pub(super) fn read(mut self, path: &str, kind: ClusterKind, reader: &mut Reader) -> Option<Grant> {
        let site_options = site_options::read(path, kind, &self.options, &self.omit, reader);
        if self.account.is_some() && self.options.contains_key("account") {
            reader.report(format!("{path}.options.account"), "the grant also has `account`; keep one");
        }

        let scheduler = kind.descriptor();
        let identity = match scheduler.identity {
            JobIdentity::GatewayUser => Some(IdentityMapping::Shared(RunAs::Gateway)),
            JobIdentity::Namespace => self.take_namespace(path, reader),
            JobIdentity::UnixUser => self.take_unix_users(path, reader),
            JobIdentity::LenderProject => self.take_lender_project(path, reader),
        };
        let borrowing = scheduler.is_lender().then(|| self.take_borrowing(path, reader));
        self.report_inapplicable_keys(path, kind, reader);
        reader.report_all(path, self.pod_defaults.iter().flat_map(check_pod_defaults));

        let objects = [
            (ObjectKind::ConfigMap, self.config_maps),
            (ObjectKind::Secret, self.secrets),
            (ObjectKind::PersistentVolumeClaim, self.volume_claims),
        ];
        let objects = objects.into_iter().filter_map(|(kind, allowed)| Some((kind, allowed?))).collect();

        let mut volumes = BTreeMap::new();
        for (name, section) in self.volumes {
            if let Some(volume) = read_volume(&format!("{path}.volumes.{name}"), &section, kind, reader) {
                volumes.insert(name, volume);
            }
        }

        Some(Grant {
            identity: identity?,
            pools: self.pools,
            objects,
            volumes,
            pod_defaults: self.pod_defaults.map(Box::new),
            pull_secrets: self.pull_secrets,
            work_claim: self.work_claim,
            borrowing,
            site_options,
        })
    }

    fn report_inapplicable_keys(&self, path: &str, kind: ClusterKind, reader: &mut Reader) {
        let mut keys = vec![
            ("namespace", self.namespace.is_some()),
            ("queue", self.queue.is_some()),
            ("users", self.users.is_some()),
            ("shared_user", self.shared_user.is_some()),
            ("users_from", self.users_from.is_some()),
            ("account", self.account.is_some()),
            ("project", self.project.is_some()),
            ("send_secrets", self.send_secrets.is_some()),
            ("lend_on", self.lend_on.is_some()),
        ];
        if !kind.descriptor().runs_pods {
            keys.extend([
                ("pod_defaults", self.pod_defaults.is_some()),
                ("pull_secrets", !self.pull_secrets.is_empty()),
                ("work_claim", self.work_claim.is_some()),
                ("config_maps", self.config_maps.is_some()),
                ("secrets", self.secrets.is_some()),
                ("volume_claims", self.volume_claims.is_some()),
            ]);
        }

        for (key, is_set) in keys {
            if is_set {
                reader.report(format!("{path}.{key}"), format_args!("does not apply to a {kind} cluster"));
            }
        }
    }

    fn take_namespace(&mut self, path: &str, reader: &mut Reader) -> Option<IdentityMapping> {
        let namespace = self.namespace.take();
        let queue = self.queue.take();

        for (key, name) in [("namespace", &namespace), ("queue", &queue), ("work_claim", &self.work_claim)] {
            if name.as_deref().is_some_and(|name| !is_kubernetes_name(name)) {
                let message = "expected a Kubernetes name of up to 63 lower-case letters, digits and `-`";
                reader.report(format!("{path}.{key}"), message);
            }
        }

        let Some(namespace) = namespace else {
            reader.report(format!("{path}.namespace"), "is required");
            return None;
        };
        Some(IdentityMapping::Shared(RunAs::Namespace { namespace, queue }))
    }

    fn take_unix_users(&mut self, path: &str, reader: &mut Reader) -> Option<IdentityMapping> {
        let users = self.users.take();
        let shared_user = self.shared_user.take();
        let account = self.account.take();

        let mut unix_users = users.iter().flat_map(BTreeMap::values).chain(&shared_user);
        if unix_users.any(|user| user.as_str() == "root") {
            reader.report(path, "jobs must not run as root");
        }

        match (users, shared_user, self.users_from.take()) {
            (Some(users), None, None) => Some(IdentityMapping::Mapped { users, account }),
            (None, Some(user), None) => Some(IdentityMapping::Shared(RunAs::Unix { user, account })),
            (None, None, Some(issuer)) => Some(IdentityMapping::Claimed { issuer, account }),
            _ => {
                reader.report(
                    path,
                    "set exactly one of `users` (a Unix account for each member), `users_from` (an issuer whose \
                     tokens name the account) and `shared_user` (one account for all members)",
                );
                None
            }
        }
    }

    fn take_lender_project(&mut self, path: &str, reader: &mut Reader) -> Option<IdentityMapping> {
        let Some(project) = self.project.take() else {
            let message = "is required: the lender's project for which the token was issued";
            reader.report(format!("{path}.project"), message);
            return None;
        };
        Some(IdentityMapping::Shared(RunAs::Peer { project }))
    }

    fn take_borrowing(&mut self, path: &str, reader: &mut Reader) -> Borrowing {
        let volumes = std::mem::take(&mut self.volumes);
        for (name, value) in &volumes {
            if *value != Value::Bool(true) {
                let message =
                    "expected `true`, which says that the lender's volume of this name has the same data";
                reader.report(format!("{path}.volumes.{name}"), message);
            }
        }

        Borrowing {
            send_secrets: self.send_secrets.take().unwrap_or(false),
            lend_on: self.lend_on.take().unwrap_or(false),
            volumes: volumes.into_keys().collect(),
        }
    }
}

fn is_kubernetes_name(name: &str) -> bool {
    (1..=MAX_KUBERNETES_NAME_LENGTH).contains(&name.len())
        && name.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '-' | '.'))
}

/// A volume that is written as a table.
#[derive(Default, Deserialize)]
#[serde(default)]
struct VolumeSection {
    path: Option<String>,
    claim: Option<String>,
    read_only: bool,
}

fn read_volume(key: &str, section: &Value, kind: ClusterKind, reader: &mut Reader) -> Option<Volume> {
    let supports_claims = kind.descriptor().runs_pods;
    let volume = match section.as_str() {
        Some(claim) if supports_claims && !claim.contains('/') => {
            VolumeSection { claim: Some(claim.to_owned()), ..VolumeSection::default() }
        }
        Some(path) => VolumeSection { path: Some(path.to_owned()), ..VolumeSection::default() },
        None => reader.deserialize(section, key)?,
    };

    let source = match (volume.path, volume.claim) {
        (Some(path), None) if path.starts_with('/') && !path.contains(char::is_control) => {
            VolumeSource::Path(path)
        }
        (None, Some(claim)) if supports_claims => VolumeSource::Claim(claim),
        _ => {
            let alternative = if supports_claims { ", or the name of a PersistentVolumeClaim" } else { "" };
            reader.report(key, format_args!("expected an absolute path{alternative}"));
            return None;
        }
    };
    Some(Volume { source, read_only: volume.read_only })
}
