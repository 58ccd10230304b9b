//! Decides when a cluster's leader takes the next inventory, and when a health check is enough.

use std::time::Duration;

use tokio::time::Instant;
use tolvo_backend::PollSchedule;

/// A cluster on which no job waits still gets an inventory this often, so that new hardware is discovered.
const MAX_IDLE_INVENTORY_AGE: Duration = Duration::from_secs(3600);
/// A health check calls the scheduler only if nothing has heard from it for this many inventory intervals.
const INTERVALS_PER_HEALTH_QUERY: u32 = 4;
/// The health checks that failed calls cause are this many poll intervals apart.
const POLL_INTERVALS_PER_FORCED_CHECK: u32 = 5;

/// What the leader's other loops have seen since the last inventory.
#[derive(Clone, Copy, Default)]
pub(super) struct Triggers {
    /// How soon after the last inventory the next one should follow, if sooner than usual.
    pub(super) delay: Option<Duration>,
    pub(super) has_call_failed: bool,
    /// When the dispatcher last asked for an inventory.
    pub(super) requested_at: Option<Instant>,
}

#[derive(Debug, PartialEq)]
pub(super) enum NextStep {
    TakeInventory,
    CheckHealth(HealthCheck),
    WaitUntil(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct HealthCheck {
    /// The age up to which an earlier answer of the scheduler counts.
    pub(super) max_age: Duration,
    /// Whether an inventory is due, and is not taken because no job needs it.
    pub(super) is_load_outdated: bool,
}

/// The timing after an inventory that has succeeded.
pub(super) struct InventoryTiming {
    taken_at: Instant,
    /// The pause that the inventory's cost calls for, or `None` if the cluster's inventories are not metered.
    pause: Option<Duration>,
    checked_at: Instant,
    forced_check_at: Option<Instant>,
    is_marked_outdated: bool,
}

impl InventoryTiming {
    pub(super) fn new(taken_at: Instant, pause: Option<Duration>) -> Self {
        Self { taken_at, pause, checked_at: taken_at, forced_check_at: None, is_marked_outdated: false }
    }

    pub(super) fn next_step(
        &self,
        schedule: &PollSchedule,
        triggers: Triggers,
        is_wanted: impl FnOnce() -> bool,
        now: Instant,
    ) -> NextStep {
        let interval = schedule.inventory_interval;
        let delay = triggers.delay.map_or(interval, |delay| delay.min(interval));
        let Some(pause) = self.pause else {
            let delay = if triggers.has_call_failed { delay.min(schedule.poll_interval) } else { delay };
            let due_at = self.taken_at + delay;
            return if due_at <= now { NextStep::TakeInventory } else { NextStep::WaitUntil(due_at) };
        };

        let due_at = self.taken_at + delay.max(pause);
        let is_due = due_at <= now;
        if is_due && (self.taken_at + MAX_IDLE_INVENTORY_AGE <= now || is_wanted()) {
            return NextStep::TakeInventory;
        }

        let check = |max_age| NextStep::CheckHealth(HealthCheck { max_age, is_load_outdated: is_due });
        let forced_gap = schedule.poll_interval * POLL_INTERVALS_PER_FORCED_CHECK;
        let forced_check_at =
            triggers.has_call_failed.then(|| self.forced_check_at.map_or(now, |time| time + forced_gap));
        if forced_check_at.is_some_and(|time| time <= now) {
            return check(Duration::ZERO);
        }
        let regular_check_at = self.checked_at + interval;
        if regular_check_at <= now || (is_due && !self.is_marked_outdated) {
            return check(interval.saturating_mul(INTERVALS_PER_HEALTH_QUERY));
        }

        let earlier_times = [forced_check_at, (!is_due).then_some(due_at)];
        NextStep::WaitUntil(earlier_times.into_iter().flatten().fold(regular_check_at, Instant::min))
    }

    /// Records a health check that has succeeded.
    pub(super) fn record_check(&mut self, check: HealthCheck, now: Instant) {
        self.checked_at = now;
        self.is_marked_outdated = check.is_load_outdated;
        if check.max_age.is_zero() {
            self.forced_check_at = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Returns the second at which the next inventory is taken, and the health checks before it.
    fn until_next_inventory(
        pause: Option<u64>,
        triggers: Triggers,
        is_wanted: bool,
    ) -> (u64, Vec<HealthCheck>) {
        let schedule = PollSchedule::new(SECOND, SECOND, SECOND * 15);
        let start = Instant::now();
        let mut timing = InventoryTiming::new(start, pause.map(Duration::from_secs));
        let mut checks = Vec::new();
        let mut now = start;
        loop {
            match timing.next_step(&schedule, triggers, || is_wanted, now) {
                NextStep::TakeInventory => return ((now - start).as_secs(), checks),
                NextStep::CheckHealth(check) => {
                    timing.record_check(check, now);
                    checks.push(check);
                }
                NextStep::WaitUntil(time) => now = time,
            }
        }
    }

    #[test]
    fn a_metered_cluster_is_only_checked_while_no_job_needs_an_inventory() {
        let after_an_end = Triggers { delay: Some(SECOND * 2), ..Triggers::default() };
        let (second, checks) = until_next_inventory(Some(0), after_an_end, false);
        assert_eq!(second, 3602);
        assert!(checks.iter().all(|check| check.is_load_outdated && check.max_age == SECOND * 60));

        assert_eq!(until_next_inventory(Some(0), after_an_end, true).0, 2);
        assert_eq!(until_next_inventory(Some(0), Triggers::default(), true).0, 15);
    }

    #[test]
    fn nothing_brings_an_inventory_before_the_end_of_its_pause() {
        let triggers = Triggers { delay: Some(SECOND), has_call_failed: true, requested_at: None };
        let (second, checks) = until_next_inventory(Some(250), triggers, true);
        assert_eq!((second, checks.len()), (250, 50));
        assert!(checks.iter().all(|check| !check.is_load_outdated && check.max_age.is_zero()));
    }

    #[test]
    fn any_other_cluster_gets_regular_inventories_and_no_checks() {
        let after_a_failure = Triggers { has_call_failed: true, ..Triggers::default() };
        assert_eq!(until_next_inventory(None, Triggers::default(), false), (15, Vec::new()));
        assert_eq!(until_next_inventory(None, after_a_failure, false), (1, Vec::new()));
    }
}
