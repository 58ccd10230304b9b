//! Estimates how long a job will wait, from how long the last jobs in its pool have waited.
//!
//! The time limits of the jobs ahead give a first estimate, but most jobs end long before their limit. Each pool therefore
//! keeps the ratio of the real wait to that estimate for its last jobs, and the next estimate is scaled by those ratios.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{names::PoolName, record::Attempt, units::Timespan};

const MAX_SAMPLES: usize = 50;
/// With fewer samples than this, the ratios are [`DEFAULT_PERMILLES`].
const MIN_SAMPLES: usize = 5;
/// The ratios for the shortest, the likely and the longest wait, in thousandths.
const DEFAULT_PERMILLES: [u32; 3] = [0, 500, 1000];
/// The percentiles of a pool's ratios that give the shortest, the likely and the longest wait.
const PERCENTILES: [usize; 3] = [2, 50, 98];

/// How long a job is expected to wait. Most jobs start within the range, but not all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct WaitEstimate {
    pub likely: Timespan,
    pub shortest: Timespan,
    pub longest: Timespan,
    /// The number of earlier waits in the pool that the estimate rests on. With 0, it rests on time limits alone.
    pub samples: u32,
}

/// The ratios of each pool's last jobs, in thousandths, the oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WaitHistory(BTreeMap<PoolName, Vec<u32>>);

impl WaitHistory {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the wait of an attempt that has just started. It ignores one that was expected to start at once.
    pub fn record(&mut self, attempt: &Attempt) {
        let Some((started_at, by_limits)) = attempt.started_at.zip(attempt.assignment.wait_by_limits) else {
            return;
        };
        let waited = Timespan::between(attempt.created_at, started_at).whole_secs();
        let permille = waited.saturating_mul(1000) / by_limits.whole_secs().max(1);

        let ratios = self.0.entry(attempt.assignment.pool.clone()).or_default();
        ratios.push(permille.try_into().unwrap_or(u32::MAX));
        ratios.drain(..ratios.len().saturating_sub(MAX_SAMPLES));
    }

    /// Estimates the wait in `pool` of a job that would wait `by_limits` if every job ran until its time limit.
    pub fn estimate(&self, pool: &PoolName, by_limits: Duration) -> WaitEstimate {
        let mut ratios =
            self.0.get(pool).filter(|ratios| ratios.len() >= MIN_SAMPLES).cloned().unwrap_or_default();
        ratios.sort_unstable();
        let permilles = match ratios.len() {
            0 => DEFAULT_PERMILLES,
            count => PERCENTILES.map(|percentile| ratios[count * percentile / 100]),
        };
        let scaled =
            |permille: u32| Duration::from_secs(by_limits.as_secs().saturating_mul(permille.into()) / 1000);
        WaitEstimate::rounded(permilles.map(scaled), ratios.len() as u32)
    }
}

impl WaitEstimate {
    /// Rounds to whole minutes, and never narrows the range.
    fn rounded([shortest, likely, longest]: [Duration; 3], samples: u32) -> Self {
        let minutes = |count: u64| Timespan::from_secs(count.saturating_mul(60));
        Self {
            shortest: minutes(shortest.as_secs() / 60),
            likely: minutes(likely.as_secs().div_ceil(60).max(1)),
            longest: minutes(longest.as_secs().div_ceil(60).max(1)),
            samples,
        }
    }

    /// Returns what is left for a job that has `waited` since the estimate was made, or `None` if it has outlasted the range.
    ///
    /// The scheduler's own estimate assumes that every job runs until its limit, so it serves as the end of the range.
    pub fn remaining(self, waited: Duration, by_scheduler: Option<Duration>) -> Option<Self> {
        let own_longest = self.longest.duration().checked_sub(waited);
        let longest = by_scheduler.or(own_longest)?;
        let shortest = self.shortest.duration().saturating_sub(waited).min(longest);
        let likely = self.likely.duration().checked_sub(waited).unwrap_or(longest / 2).min(longest);
        Some(Self::rounded([shortest, likely, longest], self.samples))
    }
}

impl fmt::Display for WaitEstimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { likely, shortest, longest, .. } = self;
        match shortest.whole_secs() {
            0 => write!(f, "about {likely}, and probably at most {longest}"),
            _ => write!(f, "about {likely}, and probably between {shortest} and {longest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    fn estimate(ratios: &[u32]) -> WaitEstimate {
        let pool: PoolName = "gpu".parse().unwrap();
        WaitHistory([(pool.clone(), ratios.to_vec())].into()).estimate(&pool, 10 * HOUR)
    }

    #[test]
    fn a_pools_own_waits_count_once_there_are_enough_of_them() {
        assert_eq!(estimate(&[100; 4]).to_string(), "about 5h, and probably at most 10h");
        assert_eq!(
            estimate(&[300, 100, 2000, 200, 400]).to_string(),
            "about 3h, and probably between 1h and 20h"
        );
    }

    #[test]
    fn what_remains_shrinks_with_the_wait_and_ends_where_the_scheduler_says() {
        let remaining = |hours: u32, by_scheduler: Option<u32>| {
            let left = estimate(&[300, 100, 2000, 200, 400])
                .remaining(hours * HOUR, by_scheduler.map(|hours| hours * HOUR));
            left.map(|left| [left.shortest, left.likely, left.longest].map(|time| time.whole_secs() / 3600))
        };
        assert_eq!(remaining(1, None), Some([0, 2, 19]));
        assert_eq!(remaining(0, Some(2)), Some([1, 2, 2]));
        assert_eq!([remaining(21, None), remaining(21, Some(4))], [None, Some([0, 2, 4])]);
    }
}
