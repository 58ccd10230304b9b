//! Reads a `[clusters.NAME]` section. The keys that depend on the cluster's kind are read by `backends`.

use std::{collections::BTreeMap, num::NonZeroU32, path::Path, sync::Arc};

use serde::Deserialize;
use serde_json::{Value, json};
use tolvo_backend::Backend;
use tolvo_engine::CleanupTimes;
use tolvo_formats::native;
use tolvo_model::{
    AcceleratorKind, AcceleratorRequest, ClusterKind, ClusterName, GatewayId, OptionValue, Timespan,
    allow_list::AllowList, cluster::ClusterPolicy, usage::Rates, validation::is_typo_of,
};
use utoipa::ToSchema;

use super::{backends::BackendSettings, reader::Reader, site_options};

/// The fields of [`CommonSection`].
const COMMON_KEYS: [&str; 16] = [
    "kind",
    "weight",
    "hold_limit",
    "array_window",
    "exec",
    "rates",
    "description",
    "labels",
    "allow",
    "deny",
    "options",
    "omit",
    "keep_finished",
    "keep_files",
    "keep_peer_files",
    "copy_timeout",
];
const MAX_PRICE: f64 = 1e12;

/// What the gateway needs to connect to a cluster and to clean up after its jobs.
#[derive(Clone, Debug)]
pub(crate) struct ClusterConfig {
    pub(super) backend: BackendSettings,
    pub(crate) times: CleanupTimes,
    /// The kind and its keys as they were written. A reload compares them to decide whether to reconnect.
    pub(crate) raw_settings: Value,
}

impl ClusterConfig {
    /// Creates the cluster's backend, which does not contact the cluster until it is first used.
    pub(crate) fn build_backend(
        &self,
        name: &ClusterName,
        data_dir: &Path,
        gateway_id: &GatewayId,
    ) -> Arc<dyn Backend> {
        self.backend.clone().into_backend(name, data_dir, gateway_id)
    }
}

/// The keys that every kind of cluster has.
#[derive(Deserialize, ToSchema)]
pub(super) struct CommonSection {
    kind: ClusterKind,
    description: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    allow: Vec<String>,
    #[serde(default)]
    deny: Vec<String>,
    /// Options that every job gets, in place of its own of the same name.
    #[serde(default)]
    options: BTreeMap<String, OptionValue>,
    /// Options that are never sent to the scheduler.
    #[serde(default)]
    omit: Vec<String>,
    keep_finished: Option<Timespan>,
    /// How long to keep the files that a job created or changed. By default they stay until their owner removes them.
    keep_files: Option<Timespan>,
    /// How long to keep the files of a job that a peer gateway submitted.
    keep_peer_files: Option<Timespan>,
    /// How long to retry copying the log or the files of a finished job before giving up.
    copy_timeout: Option<Timespan>,
    weight: Option<u32>,
    hold_limit: Option<Timespan>,
    #[schema(value_type = Option<u32>, minimum = 1)]
    array_window: Option<NonZeroU32>,
    /// Whether owners may run further commands and shells inside their jobs. They may by default.
    exec: Option<bool>,
    rates: Option<Rates>,
}

/// Returns the section's `kind`, or `None` if that is missing or invalid.
pub(super) fn kind_of(section: &Value) -> Option<ClusterKind> {
    section.get("kind")?.as_str()?.parse().ok()
}

pub(super) fn read(
    path: &str,
    mut section: Value,
    reader: &mut Reader,
) -> Option<(ClusterPolicy, ClusterConfig)> {
    let common = match section.as_object_mut() {
        Some(keys) => COMMON_KEYS.iter().filter_map(|key| keys.remove_entry(*key)).collect(),
        None => section.take(),
    };
    let common: CommonSection = reader.deserialize(&common, path)?;
    let kind = common.kind;

    let allowed = common.allow_list(path, reader);
    let allowed_for_own_accounts = common.without_denied(native::allowed_for_own_accounts(kind));
    let site_options = site_options::read(path, kind, &common.options, &common.omit, reader);
    let backend = BackendSettings::read(kind, path, &section, &COMMON_KEYS, reader)?;
    common.validate(path, reader);

    let mut pool_options = BTreeMap::new();
    for (name, pool) in backend.pools() {
        let options =
            site_options::read(&format!("{path}.pools.{name}"), kind, &pool.options, &pool.omit, reader);
        pool_options.insert(name.clone(), options);
    }
    let cluster =
        ClusterConfig { backend, times: common.cleanup_times(), raw_settings: json!([kind, section]) };

    let defaults = ClusterPolicy::new(kind);
    let policy = ClusterPolicy {
        kind,
        description: common.description,
        labels: common.labels,
        allowed,
        allowed_for_own_accounts,
        denied: common.deny.iter().collect(),
        site_options,
        pool_options,
        weight: common.weight.unwrap_or(defaults.weight),
        hold_limit: common.hold_limit.unwrap_or(defaults.hold_limit),
        array_window: common.array_window.unwrap_or(defaults.array_window),
        allows_exec: common.exec.unwrap_or(true),
        rates: common.rates.map(|rates| read_rates(&format!("{path}.rates"), rates, reader)),
    };
    Some((policy, cluster))
}

impl CommonSection {
    fn validate(&self, path: &str, reader: &mut Reader) {
        // In other programs 0 often means "never". Here it would remove results at once, so it is refused.
        let durations = [
            ("keep_files", self.keep_files),
            ("keep_peer_files", self.keep_peer_files),
            ("copy_timeout", self.copy_timeout),
        ];
        for (key, duration) in durations {
            if duration == Some(Timespan::ZERO) {
                reader.report(format!("{path}.{key}"), "must be more than 0; leave it out for the default");
            }
        }

        let scheduler = self.kind.descriptor();
        if self.hold_limit.is_some() && !scheduler.reserves_whole_nodes {
            reader.report(format!("{path}.hold_limit"), "applies only to a Slurm cluster");
        }
        if !self.deny.is_empty() && scheduler.is_lender() {
            let message = "does not apply to a peer, because the lender decides what jobs may ask for";
            reader.report(format!("{path}.deny"), message);
        }
    }

    fn cleanup_times(&self) -> CleanupTimes {
        let defaults = CleanupTimes::DEFAULT;
        let keep_peer_files = self.keep_peer_files.or(self.keep_files);
        CleanupTimes {
            keep_finished: self.keep_finished.map_or(defaults.keep_finished, Timespan::duration),
            keep_files: self.keep_files.map(Timespan::duration),
            keep_peer_files: keep_peer_files.map_or(defaults.keep_peer_files, Timespan::duration),
            copy_timeout: self.copy_timeout.map_or(defaults.copy_timeout, Timespan::duration),
        }
    }

    /// The native settings that jobs may use: the harmless ones and those in `allow`, except those in `deny`.
    fn allow_list(&self, path: &str, reader: &mut Reader) -> AllowList {
        for (index, setting) in self.allow.iter().enumerate() {
            if let Some(objection) = native::setting_name_error(self.kind, setting) {
                reader.report(format!("{path}.allow[{index}]"), objection);
            }
        }
        let allowed: Vec<&str> = native::allowed_by_default(self.kind)
            .into_iter()
            .chain(self.allow.iter().map(String::as_str))
            .collect();

        // A typo in `deny` would silently allow the setting that the site meant to forbid.
        let deniable = [allowed.clone(), native::allowed_for_own_accounts(self.kind)].concat();
        for (index, setting) in self.deny.iter().enumerate() {
            if !deniable.contains(&setting.as_str())
                && let Some(similar) = deniable.iter().find(|candidate| is_typo_of(setting, candidate))
            {
                reader.report(
                    format!("{path}.deny[{index}]"),
                    format_args!("`{setting}` is not allowed anyway; did you mean `{similar}`?"),
                );
            }
        }

        self.without_denied(allowed)
    }

    fn without_denied(&self, settings: Vec<&str>) -> AllowList {
        let denied: AllowList = self.deny.iter().collect();
        settings.into_iter().filter(|setting| !denied.has(setting)).collect()
    }
}

/// Validates the prices, and converts each accelerator's name to its canonical form. An invalid name is an
/// error, because it would match no device and so make that device's hours free.
fn read_rates(path: &str, Rates { cpu_hour, accelerator_hour }: Rates, reader: &mut Reader) -> Rates {
    let is_valid_price = |price: &f64| (0.0..MAX_PRICE).contains(price);
    if !is_valid_price(&cpu_hour) || !accelerator_hour.values().all(is_valid_price) {
        reader.report(path, "every price must be a number that is 0 or more");
    }

    let mut canonical_prices = BTreeMap::new();
    for (name, price) in accelerator_hour {
        if let Some(canonical_name) = canonical_accelerator_name(&name) {
            canonical_prices.insert(canonical_name, price);
        } else {
            reader.report(
                format!("{path}.accelerator_hour.{name}"),
                "expected a MIG profile, a model or a kind, such as `1g.10gb`, `a100` or `gaudi`",
            );
        }
    }
    Rates { cpu_hour, accelerator_hour: canonical_prices }
}

/// Returns the most specific part of an accelerator's name: its MIG profile, its model or its kind.
fn canonical_accelerator_name(name: &str) -> Option<String> {
    let AcceleratorRequest { kind, model, mig, .. } = name.parse().ok()?;
    if let Some(mig) = mig {
        return Some(mig.to_string());
    }

    // Any unknown word parses as a model, and that includes a mistyped kind or MIG profile.
    let is_mistyped_kind = AcceleratorKind::ALL
        .iter()
        .any(|kind| !name.starts_with(kind.as_str()) && is_typo_of(name, kind.as_str()));
    match model {
        Some(model) if !is_mistyped_kind && !model.as_str().contains("g.") => Some(model.to_string()),
        _ => kind.map(|kind| kind.to_string()),
    }
}
