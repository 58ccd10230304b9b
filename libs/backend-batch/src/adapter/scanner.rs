//! The task that scans one account's files for changes, and signals them to the engine.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, sleep, timeout};
use tolvo_backend::PollSchedule;
use tolvo_model::AttemptName;

use super::{account_watch::AccountWatch, watched_attempts::AttemptCounts};
use crate::transport::Scan;

/// How often the logs that nobody follows are measured.
const UNFOLLOWED_LOG_INTERVAL: Duration = Duration::from_secs(5);
/// A scan is repeated no sooner than this for each attempt that it covers. An account with many jobs therefore gets its
/// news later, and does not take more of the login host or its file server.
const MIN_INTERVAL_PER_ATTEMPT: Duration = Duration::from_millis(3);
/// The same for the scan of all logs, which opens several files for each attempt.
const MIN_INTERVAL_PER_UNFOLLOWED_LOG: Duration = Duration::from_millis(15);
/// The channel of an account that has no job stays connected for this long, because another job often follows.
const IDLE_TIME_BEFORE_DISCONNECT: Duration = Duration::from_secs(30);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);
/// A site may end a process that has run for long, so one failed scan says nothing about the account.
const FAILURES_OF_AN_OUTAGE: u32 = 2;

pub(super) struct Scanner {
    watch: Arc<AccountWatch>,
    schedule: Arc<PollSchedule>,
    timers: ScanTimers,
    /// The number of scans in a row that have failed.
    failures: u32,
    retry_at: Instant,
}

/// When each kind of scan was last made.
struct ScanTimers {
    starts: Instant,
    statuses: Instant,
    all_sizes: Instant,
    followed_sizes: Instant,
}

impl Scanner {
    pub(super) fn new(watch: Arc<AccountWatch>, schedule: Arc<PollSchedule>) -> Self {
        let now = Instant::now();
        Self { watch, schedule, timers: ScanTimers::new(now), failures: 0, retry_at: now }
    }

    /// Runs until the future is dropped. It costs nothing while the account has no job.
    pub(super) async fn run(mut self) {
        loop {
            if self.watch.attempts.lock().is_empty() {
                self.wait_for_activity().await;
                continue;
            }

            self.watch.attempts.lock().signal_follow_ups(&self.schedule);
            if self.retry_at <= Instant::now() {
                self.scan().await;
            }
            sleep(tick(&self.schedule)).await;
        }
    }

    async fn wait_for_activity(&mut self) {
        if timeout(IDLE_TIME_BEFORE_DISCONNECT, self.watch.activity.notified()).await.is_err() {
            self.watch.disconnect().await;
            self.watch.activity.notified().await;
        }
    }

    async fn scan(&mut self) {
        let scans = self.due_scans();
        let changed_names = self.watch.attempts.lock().take_changed_names();
        if scans.is_empty() && changed_names.is_none() && self.failures == 0 {
            return;
        }

        let mut channel = self.watch.channel().await;
        if let Some(names) = changed_names {
            channel.watch(names);
        }
        let result = channel.scan(&scans).await;
        drop(channel);

        let mut attempts = self.watch.attempts.lock();
        match result {
            Ok(changes) => {
                if self.failures >= FAILURES_OF_AN_OUTAGE {
                    attempts.signal_all(&self.schedule);
                }
                self.failures = 0;
                for change in changes {
                    attempts.apply(change, &self.schedule);
                }
            }
            Err(error) => {
                tracing::debug!(
                    error = error.detail(),
                    "the files of an account's attempts could not be scanned"
                );
                let delay = tick(&self.schedule).saturating_mul(2_u32.saturating_pow(self.failures));
                self.retry_at = Instant::now() + delay.min(MAX_RETRY_DELAY);
                self.failures = self.failures.saturating_add(1);
                if self.failures == FAILURES_OF_AN_OUTAGE {
                    attempts.signal_all(&self.schedule);
                }
            }
        }
    }

    fn due_scans(&mut self) -> Vec<Scan> {
        let attempts = self.watch.attempts.lock();
        let counts = attempts.counts();
        let followed = self.schedule.followed_logs.among(attempts.started());
        drop(attempts);

        let mut scans = self.timers.take_due(counts, followed, &self.schedule, Instant::now());
        let may_have_new_starts = self.watch.may_have_new_starts.swap(false, Ordering::Relaxed);
        if may_have_new_starts && counts.waiting > 0 && !scans.contains(&Scan::Starts) {
            scans.insert(0, Scan::Starts);
        }
        scans
    }
}

fn status_interval(schedule: &PollSchedule) -> Duration {
    schedule.poll_interval / 2
}

/// Returns the shortest interval of any scan.
fn tick(schedule: &PollSchedule) -> Duration {
    status_interval(schedule).min(schedule.log_interval)
}

impl ScanTimers {
    fn new(now: Instant) -> Self {
        Self { starts: now, statuses: now, all_sizes: now, followed_sizes: now }
    }

    fn take_due(
        &mut self,
        counts: AttemptCounts,
        followed: Vec<AttemptName>,
        schedule: &PollSchedule,
        now: Instant,
    ) -> Vec<Scan> {
        let is_due = |last: &mut Instant, interval: Duration, per_attempt: Duration, count: usize| {
            let interval = interval.max(per_attempt.saturating_mul(count as u32));
            let is_due = count > 0 && now.saturating_duration_since(*last) >= interval;
            if is_due {
                *last = now;
            }
            is_due
        };
        let unfollowed_interval = UNFOLLOWED_LOG_INTERVAL.max(schedule.log_interval);

        let mut scans = Vec::new();
        if is_due(&mut self.starts, status_interval(schedule), MIN_INTERVAL_PER_ATTEMPT, counts.waiting) {
            scans.push(Scan::Starts);
        }
        if is_due(&mut self.statuses, status_interval(schedule), MIN_INTERVAL_PER_ATTEMPT, counts.started) {
            scans.push(Scan::Statuses);
        }
        if is_due(&mut self.all_sizes, unfollowed_interval, MIN_INTERVAL_PER_UNFOLLOWED_LOG, counts.started) {
            scans.push(Scan::AllSizes);
        } else if is_due(
            &mut self.followed_sizes,
            schedule.log_interval,
            MIN_INTERVAL_PER_ATTEMPT,
            followed.len(),
        ) {
            scans.push(Scan::Sizes(followed));
        }
        scans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how often a minute the starts, the statuses, all logs and the followed logs are scanned.
    fn scans_per_minute(counts: AttemptCounts, followed: &[AttemptName]) -> [usize; 4] {
        let schedule =
            PollSchedule::new(Duration::from_secs(1), Duration::from_millis(250), Duration::from_secs(15));
        let start = Instant::now();
        let mut timers = ScanTimers::new(start);

        let mut totals = [0; 4];
        for number in 1..=240 {
            for scan in
                timers.take_due(counts, followed.to_vec(), &schedule, start + tick(&schedule) * number)
            {
                let position = match scan {
                    Scan::Starts => 0,
                    Scan::Statuses => 1,
                    Scan::AllSizes => 2,
                    Scan::Sizes(_) => 3,
                };
                totals[position] += 1;
            }
        }
        totals
    }

    #[test]
    fn a_log_is_measured_often_only_while_it_is_followed_and_many_jobs_are_scanned_less_often() {
        let one_running = AttemptCounts { waiting: 0, started: 1 };
        let followed = ["tolvo-a".parse().unwrap()];
        assert_eq!(scans_per_minute(one_running, &[]), [0, 120, 12, 0]);
        assert_eq!(scans_per_minute(one_running, &followed), [0, 120, 12, 228]);

        assert_eq!(scans_per_minute(AttemptCounts { waiting: 0, started: 1000 }, &[]), [0, 20, 4, 0]);
        assert_eq!(scans_per_minute(AttemptCounts { waiting: 2000, started: 1 }, &[]), [10, 120, 12, 0]);
    }
}
