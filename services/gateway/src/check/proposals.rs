//! The keys that `tolvo admin add-cluster` writes into a cluster's section, and that `tolvo admin check` proposes.

use std::{collections::BTreeMap, fmt};

use tolvo_model::{OptionValue, PoolName, pool::Pool, site_options::SiteOptions};
use toml_edit::{Key, Value};

/// The words with which sites name a partition that is meant for short tests.
const DEBUG_WORDS: [&str; 7] = ["debug", "dev", "devel", "development", "interactive", "test", "testing"];

/// One key of a cluster's section. It is displayed as a line of TOML.
#[derive(Clone, Debug)]
pub struct ProposedKey {
    /// The parts of the key's dotted name.
    pub path: Vec<String>,
    pub value: Value,
}

impl ProposedKey {
    /// The key belongs to `pool`, or without one to the cluster itself.
    fn new(pool: Option<&PoolName>, path: &[&str], value: impl Into<Value>) -> Self {
        let prefix = pool.into_iter().flat_map(|pool| ["pools", pool.as_str()]);
        Self { path: prefix.chain(path.iter().copied()).map(String::from).collect(), value: value.into() }
    }

    pub(super) fn opt_in(pool: &PoolName) -> Self {
        Self::new(Some(pool), &["opt_in"], true)
    }

    pub(super) fn job_dir(directory: &str) -> Self {
        Self::new(None, &["job_dir"], directory)
    }
}

impl fmt::Display for ProposedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<String> = self.path.iter().map(|part| Key::new(part).to_string()).collect();
        write!(f, "{} = {}", parts.join("."), self.value)
    }
}

/// Keys that belong together, and why the site needs them.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub reason: String,
    pub keys: Vec<ProposedKey>,
}

impl Proposal {
    /// Returns the keys as indented lines, each after a line break.
    pub fn lines(&self) -> String {
        self.keys.iter().map(|key| format!("\n  {key}")).collect()
    }
}

/// Returns the additions that every pool `needs`.
pub(super) fn common_needs(needs: &BTreeMap<&PoolName, &SiteOptions>) -> SiteOptions {
    let mut common = needs.values().next().copied().cloned().unwrap_or_default();
    common.omit.retain(|name| needs.values().all(|need| need.omits(name)));
    common.options.retain(|name, value| needs.values().all(|need| need.options.get(name) == Some(&*value)));
    common
}

/// Returns the keys that give each pool the additions that it `needs`. Those in `common` become keys of the cluster.
/// `configured` returns the present options of a pool, or of the cluster itself.
pub(super) fn option_keys<'a>(
    needs: &BTreeMap<&PoolName, &SiteOptions>,
    common: &SiteOptions,
    configured: impl Fn(Option<&PoolName>) -> Option<&'a SiteOptions>,
) -> Vec<ProposedKey> {
    let mut keys = keys_of(None, common, configured(None));
    for (pool, need) in needs {
        let mut own = (*need).clone();
        own.omit.retain(|name| !common.omits(name));
        own.options.retain(|name, _| !common.options.contains_key(name));
        keys.extend(keys_of(Some(pool), &own, configured(Some(pool))));
    }
    keys
}

fn keys_of(
    pool: Option<&PoolName>,
    additions: &SiteOptions,
    configured: Option<&SiteOptions>,
) -> Vec<ProposedKey> {
    let mut keys = Vec::new();
    if !additions.omit.is_empty() {
        // The list replaces the one that the configuration has.
        let names = configured.iter().flat_map(|configured| &configured.omit).chain(&additions.omit);
        keys.push(ProposedKey::new(pool, &["omit"], names.collect::<Value>()));
    }
    for (name, value) in &additions.options {
        let value = match value {
            OptionValue::Switch(is_on) => Value::from(*is_on),
            OptionValue::Number(number) => Value::from(*number),
            OptionValue::Text(text) => Value::from(text.as_str()),
        };
        keys.push(ProposedKey::new(pool, &["options", name], value));
    }
    keys
}

/// Whether the pool is named as one for short tests, and has a shorter time limit than another of the `pools`.
/// The name alone is not enough, because Slurm's example configuration calls its only partition `debug`.
pub(super) fn is_for_debugging(pool: &Pool, pools: &[Pool]) -> bool {
    let queue = pool.address.queue.as_deref().unwrap_or_default().to_lowercase();
    let allows_longer = |other: &Pool| {
        pool.max_time.is_some_and(|limit| other.max_time.is_none_or(|other_limit| other_limit > limit))
    };
    queue.split(['-', '_', '.']).any(|word| DEBUG_WORDS.contains(&word)) && pools.iter().any(allows_longer)
}

#[cfg(test)]
mod tests {
    use tolvo_model::Timespan;

    use super::*;

    #[test]
    fn what_every_pool_needs_is_proposed_for_the_cluster() {
        let need = |feature| {
            SiteOptions::setting("constraint", feature).overlaid_with(&SiteOptions::omitting("mem"))
        };
        let pools: [PoolName; 2] = ["compute", "gpu:1g.10gb"].map(|name| name.parse().unwrap());
        let additions = [need("cpu"), need("gpu")];
        let configured = SiteOptions::omitting("comment");

        let needs = pools.iter().zip(&additions).collect();
        let keys = option_keys(&needs, &common_needs(&needs), |pool| pool.is_none().then_some(&configured));
        assert_eq!(
            keys.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [
                r#"omit = ["comment", "mem"]"#,
                r#"pools.compute.options.constraint = "cpu""#,
                r#"pools."gpu:1g.10gb".options.constraint = "gpu""#,
            ]
        );
    }

    #[test]
    fn a_debug_partition_has_such_a_name_and_a_short_time_limit() {
        let pool = |name: &str, hours: u64| {
            let mut pool = Pool::new(name.parse().unwrap());
            pool.address.queue = Some(name.to_owned());
            Pool { max_time: Some(Timespan::from_secs(hours * 3600)), ..pool }
        };
        let pools = [pool("dev-g", 3), pool("gpu_debug", 1), pool("devices", 1), pool("debug", 48)];
        assert_eq!(pools.each_ref().map(|pool| is_for_debugging(pool, &pools)), [true, true, false, false]);
    }
}
