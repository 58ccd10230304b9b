//! Which data sets a cluster has already, so that routing can count the time to copy the others.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{identity::RunAs, names::ProjectName, spec::InputSource, units::ByteSize};

/// The speed that is assumed until a large transfer to the cluster has been timed.
const DEFAULT_BYTES_PER_SECOND: u64 = 50 << 20;
/// A smaller transfer takes most of its time to start, and so says little about the speed.
const MIN_TIMED_BYTES: u64 = 64 << 20;
/// The oldest entries are forgotten beyond this many, because every replica holds every cluster's status.
const MAX_ENTRIES: usize = 500;

/// What the gateway has last seen of the caches on one cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataLocality {
    /// The data sets in order of their last use, the oldest first.
    cached: Vec<CachedData>,
    bytes_per_second: Option<u64>,
}

/// One version of a data set that one account has, or is getting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CachedData {
    pub project: ProjectName,
    pub account: RunAs,
    pub source: InputSource,
    /// The name of the entry in the account's cache.
    pub entry: String,
}

impl DataLocality {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns how long it would take until `account` has a project's data set of this size.
    pub fn copy_time(
        &self,
        project: &ProjectName,
        account: &RunAs,
        source: &InputSource,
        size: ByteSize,
    ) -> Duration {
        let is_cached = self
            .cached
            .iter()
            .any(|data| data.source == *source && data.project == *project && data.account == *account);
        let bytes = if is_cached { 0 } else { size.bytes() };
        let speed = self.bytes_per_second.unwrap_or(DEFAULT_BYTES_PER_SECOND).max(1);
        Duration::from_millis(bytes.saturating_mul(1000).div_ceil(speed))
    }

    pub fn add(&mut self, data: CachedData) {
        self.cached.retain(|other| *other != data);
        self.cached.push(data);
        self.cached.drain(..self.cached.len().saturating_sub(MAX_ENTRIES));
    }

    /// Forgets those of the account's entries for which `is_gone` is true.
    pub fn forget(&mut self, account: &RunAs, is_gone: impl Fn(&str) -> bool) {
        self.cached.retain(|data| data.account != *account || !is_gone(&data.entry));
    }

    pub fn record_transfer(&mut self, bytes: u64, time: Duration) {
        if bytes >= MIN_TIMED_BYTES {
            self.bytes_per_second = Some((bytes as f64 / time.as_secs_f64()) as u64);
        }
    }
}
