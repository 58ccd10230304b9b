//! Reads and validates the configuration file. All errors are reported at once, each with its key and line.

mod backends;
mod clusters;
mod grants;
mod issuers;
mod line_numbers;
mod origins;
mod profiles;
mod projects;
mod reader;
mod schema;
mod sections;
mod services;
mod site_options;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    num::NonZeroU32,
    path::{Path, PathBuf},
};

use config::{Environment, File, FileFormat};
use ipnet::IpNet;
use serde_json::Value;
use tolvo_auth::IssuerSettings;
use tolvo_engine::MailSettings;
use tolvo_model::{
    ClusterName, FieldError, IssuerName, ProjectName, Timespan, UserId,
    policy::{Grant, Policy, Project},
};

pub(crate) use self::origins::{NotebookDomain, Origins};
pub use self::schema::{config_schema, job_schema};
use self::{clusters::ClusterConfig, reader::Reader, sections::Sections};
use crate::tls::TlsSettings;

const DEFAULT_STALL_TIMEOUT: Timespan = Timespan::from_secs(60);
const DEFAULT_DATA_DIR: &str = "tolvo-data";
/// The name of the key file in the data directory.
const DEFAULT_KEY_FILE: &str = "signing.key";

/// A validated configuration, with defaults filled in and all paths absolute.
#[derive(Clone, Debug)]
pub struct Config {
    pub listen: SocketAddr,
    pub data_dir: PathBuf,
    /// The file with the key that signs tokens and encrypts secrets.
    pub key_file: PathBuf,
    pub telemetry: tolvo_telemetry::Settings,
    pub(crate) metrics_listen: Option<SocketAddr>,
    pub(crate) store: tolvo_store::Settings,
    /// The `[store]` section as it was written. A reload compares it to detect a change.
    raw_store_section: Value,
    pub(crate) files: tolvo_files::Settings,
    pub(crate) mail: Option<MailSettings>,
    pub(crate) tls: Option<TlsSettings>,
    pub(crate) origins: Origins,
    pub(crate) trusted_proxies: Vec<IpNet>,
    pub(crate) streams_per_user: Option<NonZeroU32>,
    pub(crate) stall_timeout: Timespan,
    pub(crate) issuers: BTreeMap<IssuerName, IssuerSettings>,
    pub(crate) policy: Policy,
    pub(crate) clusters: BTreeMap<ClusterName, ClusterConfig>,
}

/// Everything that is wrong with a configuration file.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    pub file: PathBuf,
    pub errors: Vec<FieldError>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use the configuration in {}", self.file.display())?;
        self.errors.iter().try_for_each(|error| write!(f, "\n  {error}"))
    }
}

impl Config {
    /// Reads `file`. An environment variable overrides a key: `TOLVO__STORE__URL` sets `store.url`.
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        Self::load_with(file, Environment::with_prefix("TOLVO"))
    }

    fn load_with(file: &Path, overrides: Environment) -> Result<Self, ConfigError> {
        let invalid = |errors| ConfigError { file: file.to_owned(), errors };
        let unreadable =
            |error: &dyn fmt::Display| invalid(vec![FieldError::new("", error.to_string().trim_end())]);

        let path = std::path::absolute(file).map_err(|error| unreadable(&error))?;
        let bytes = std::fs::read(&path).map_err(|error| unreadable(&error))?;
        let text = tolvo_formats::decode(&bytes).map_err(|error| invalid(vec![error]))?;
        let line_numbers = line_numbers::parse(&text).map_err(invalid)?;

        let sources = config::Config::builder()
            .add_source(File::from_str(&text, FileFormat::Toml))
            .add_source(overrides.separator("__").try_parsing(true));
        let tree =
            sources.build().and_then(config::Config::try_deserialize).map_err(|error| unreadable(&error))?;

        let mut reader = Reader::new(path.parent().unwrap_or(&path));
        match Self::read(&tree, &mut reader) {
            Some(config) if reader.errors.is_empty() => Ok(config),
            _ => {
                reader.errors.sort_by(|left, right| left.field.cmp(&right.field));
                line_numbers.locate(&mut reader.errors);
                Err(invalid(reader.errors))
            }
        }
    }

    /// The result is usable only if `reader` has collected no error.
    fn read(tree: &Value, reader: &mut Reader) -> Option<Self> {
        let Sections {
            mut server,
            mut store,
            auth,
            mut files,
            mut mail,
            telemetry,
            profiles,
            clusters: cluster_sections,
            projects: mut project_sections,
        } = reader.deserialize(tree, "")?;

        server.validate(reader);
        let listen = server.listen_address(reader);
        let trusted_proxies = server.trusted_networks(reader);
        let origins = Origins::read(server.public_url.as_deref(), server.notebook_url.as_deref(), reader);
        let data_dir = reader.resolve_path(server.data_dir.as_deref().unwrap_or(Path::new(DEFAULT_DATA_DIR)));
        let key_file = match &auth.key_file {
            Some(path) => reader.resolve_path(path),
            None => data_dir.join(DEFAULT_KEY_FILE),
        };

        let metrics_listen = telemetry
            .metrics_listen
            .as_ref()
            .and_then(|text| reader.socket_address("telemetry.metrics_listen", text));
        services::validate_telemetry(&telemetry, reader);
        services::validate_store(&mut store, reader);
        let buckets = project_sections
            .iter_mut()
            .map(|(name, section)| (name.clone(), std::mem::take(&mut section.buckets)));
        files.buckets = buckets.collect();
        services::validate_files(&mut files, reader);
        if let Some(mail) = &mut mail {
            services::validate_mail(mail, reader);
        }

        let site_profiles = profiles::read("profiles", profiles, reader);
        let cluster_kinds = cluster_sections
            .iter()
            .map(|(name, section)| (name.clone(), clusters::kind_of(section)))
            .collect();
        let mut policy = Policy {
            projects: projects::read(project_sections, &cluster_kinds, &site_profiles, reader),
            clusters: BTreeMap::new(),
            operators: auth.operators,
            mail_addresses: mail.as_ref().map(mail_addresses),
        };
        issuers::validate(&auth.issuers, &policy, reader);

        let mut clusters = BTreeMap::new();
        for (name, section) in cluster_sections {
            let path = format!("clusters.{name}");
            if let Some((cluster_policy, cluster)) = clusters::read(&path, section, reader) {
                policy.clusters.insert(name.clone(), cluster_policy);
                clusters.insert(name, cluster);
            }
        }

        Some(Self {
            listen: listen?,
            data_dir,
            key_file,
            telemetry,
            metrics_listen,
            store,
            raw_store_section: tree["store"].clone(),
            files,
            mail,
            tls: server.tls,
            origins,
            trusted_proxies,
            streams_per_user: server.streams_per_user,
            stall_timeout: server.stall_timeout.unwrap_or(DEFAULT_STALL_TIMEOUT),
            issuers: auth.issuers,
            policy,
            clusters,
        })
    }

    /// Returns the first key that differs from the `running` configuration and that a reload cannot apply.
    pub(crate) fn change_requiring_restart(&self, running: &Self) -> Option<&'static str> {
        let changes = [
            ("server.listen", self.listen != running.listen),
            ("server.data_dir", self.data_dir != running.data_dir),
            ("server.tls", self.tls.is_some() != running.tls.is_some()),
            ("server.stall_timeout", self.stall_timeout != running.stall_timeout),
            ("telemetry", self.telemetry != running.telemetry),
            ("store", self.raw_store_section != running.raw_store_section),
        ];
        changes.into_iter().find_map(|(key, has_changed)| has_changed.then_some(key))
    }

    /// Every project that has a grant for `cluster`, with that grant.
    pub(crate) fn grants_for(
        &self,
        cluster: &ClusterName,
    ) -> impl Iterator<Item = (&ProjectName, &Project, &Grant)> {
        let projects = self.policy.projects.iter();
        projects.filter_map(move |(name, project)| Some((name, project, project.grants.get(cluster)?)))
    }

    /// Whether the configuration names `user` as an operator or as a member of a project.
    pub fn has_user(&self, user: &UserId) -> bool {
        self.policy.operators.contains(user)
            || self.policy.projects.values().any(|project| project.members.contains_key(user))
    }
}

fn mail_addresses(mail: &MailSettings) -> BTreeMap<UserId, String> {
    mail.addresses.iter().map(|(user, address)| (user.clone(), address.to_string())).collect()
}
