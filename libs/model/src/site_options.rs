//! The options that a site adds to every job, and those that Tolvo must not send to its scheduler.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::spec::{OptionValue, Options};

/// The `options` and `omit` keys of a cluster, a pool or a grant, or the result of combining them.
///
/// The names are those that a job uses under `native` for the cluster's scheduler.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SiteOptions {
    /// The options that every job gets, in place of its own of the same name.
    #[serde(skip_serializing_if = "Options::is_empty")]
    pub options: Options,
    /// The options that are never sent, whether they come from Tolvo or from the job.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub omit: BTreeSet<String>,
}

impl SiteOptions {
    pub fn new(options: &Options, omit: &[String]) -> Self {
        Self { options: options.clone(), omit: omit.iter().cloned().collect() }
    }

    /// Sets one option, and nothing else.
    pub fn setting(name: &str, value: impl Into<OptionValue>) -> Self {
        Self { options: [(name.to_owned(), value.into())].into(), ..Self::default() }
    }

    /// Omits one option, and nothing else.
    pub fn omitting(name: &str) -> Self {
        Self { omit: [name.to_owned()].into(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.options.is_empty() && self.omit.is_empty()
    }

    pub fn omits(&self, name: &str) -> bool {
        self.omit.contains(name)
    }

    /// Applies a more specific level on top of this one. For each name that it sets or omits, that level decides.
    pub fn override_with(&mut self, specific: &Self) {
        self.options.retain(|name, _| !specific.omits(name));
        self.omit.retain(|name| !specific.options.contains_key(name));
        self.options.extend(specific.options.clone());
        self.omit.extend(specific.omit.iter().cloned());
    }

    /// Returns a copy to which [`Self::override_with`] has applied `specific`.
    pub fn overlaid_with(&self, specific: &Self) -> Self {
        let mut combined = self.clone();
        combined.override_with(specific);
        combined
    }
}
