//! What the adapter remembers about the live attempts of one account, between calls of the engine.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::Duration,
};

use tokio::time::Instant;
use tolvo_backend::PollSchedule;
use tolvo_model::{
    AttemptName,
    observation::Observation,
    record::{Attempt, AttemptPhase},
};

use super::poll_state::{Answer, Need, PollState};
use crate::{
    settings::PollIntervals,
    transport::{FileChange, FileChangeKind, LastRecord, LogPosition, StatusSummary},
};

/// An attempt is forgotten when two resyncs and this margin have passed without it, as when another replica leads.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

pub(super) struct WatchedAttempts {
    intervals: PollIntervals,
    attempts: BTreeMap<AttemptName, WatchedAttempt>,
    have_names_changed: bool,
}

struct WatchedAttempt {
    poll: PollState,
    /// When the engine last asked about the attempt.
    asked_at: Instant,
    is_recorded_as_running: bool,
    /// Whether the job had started when this adapter first heard of it, as after a restart of the gateway.
    had_started: bool,
    /// This is `None` until the job has left a file.
    status: Option<StatusSummary>,
    notice_size: Option<u64>,
    has_new_notice: bool,
    /// Counts the changes to the attempt's logs.
    log_version: LogVersion,
    /// For each node, the offset at which a read has found nothing since the logs last changed.
    log_ends: BTreeMap<u32, u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct LogVersion(u64);

/// The numbers of an account's attempts, which decide how often their files are scanned.
#[derive(Clone, Copy)]
pub(super) struct AttemptCounts {
    pub(super) waiting: usize,
    pub(super) started: usize,
}

impl WatchedAttempts {
    pub(super) fn new(intervals: PollIntervals) -> Self {
        Self { intervals, attempts: BTreeMap::new(), have_names_changed: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.attempts.is_empty()
    }

    pub(super) fn counts(&self) -> AttemptCounts {
        let started = self.started().count();
        AttemptCounts { waiting: self.attempts.len() - started, started }
    }

    /// Returns the attempts whose jobs have left a file.
    pub(super) fn started(&self) -> impl Iterator<Item = &AttemptName> {
        self.attempts.iter().filter(|(_, watched)| watched.status.is_some()).map(|(name, _)| name)
    }

    /// Returns the names of all attempts, if any was added or removed since the last call.
    pub(super) fn take_changed_names(&mut self) -> Option<BTreeSet<AttemptName>> {
        mem::take(&mut self.have_names_changed).then(|| self.attempts.keys().cloned().collect())
    }

    /// Starts to watch those of `attempts` that are new, and returns how much each needs a poll.
    pub(super) fn needs(&mut self, attempts: &[&Attempt]) -> Vec<Need> {
        let now = Instant::now();
        let mut needs = Vec::new();
        for attempt in attempts {
            self.have_names_changed |= !self.attempts.contains_key(&attempt.name);
            let watched = self
                .attempts
                .entry(attempt.name.clone())
                .or_insert_with(|| WatchedAttempt::new(attempt, now));
            watched.asked_at = now;
            watched.is_recorded_as_running = attempt.phase == AttemptPhase::Running;
            needs.push(watched.poll.need(attempt, self.intervals, now));
        }
        needs
    }

    pub(super) fn begin_poll(&mut self, attempt: &Attempt) {
        if let Some(watched) = self.attempts.get_mut(&attempt.name) {
            watched.poll.begin_poll();
        }
    }

    pub(super) fn record_poll(&mut self, attempt: &Attempt, observation: &Observation) {
        let Some(watched) = self.attempts.get_mut(&attempt.name) else { return };

        // A scheduler learns of a job's end a moment after the job's files show it.
        let is_ending = mem::take(&mut watched.has_new_notice)
            || watched.last_record() == LastRecord::End
            || attempt.stop.is_some();
        let answer = match Answer::of(observation) {
            Answer::Running if is_ending => Answer::Changing,
            answer => answer,
        };
        watched.poll.record_poll(attempt, answer, self.intervals, Instant::now());
    }

    /// Stops watching attempts that have ended. The oldest waiting job may now start, so it is asked about again.
    pub(super) fn forget<'a>(&mut self, names: impl IntoIterator<Item = &'a AttemptName>) {
        let removed = names.into_iter().filter_map(|name| self.attempts.remove(name)).count();
        if removed == 0 {
            return;
        }
        self.have_names_changed = true;

        let mut polls = self.attempts.values_mut().map(|watched| &mut watched.poll);
        if let Some(oldest) = polls.find(|poll| matches!(poll.last_answer(), Some(Answer::Waiting(_)))) {
            oldest.restart_follow_ups(self.intervals);
        }
    }

    /// Signals the attempts whose next poll is due, and forgets those about which the engine no longer asks.
    pub(super) fn signal_follow_ups(&mut self, schedule: &PollSchedule) {
        let now = Instant::now();
        let lifetime = self.intervals.max.saturating_mul(2).saturating_add(EXPIRY_MARGIN);
        let count = self.attempts.len();
        self.attempts.retain(|name, watched| {
            if watched.poll.take_follow_up(self.intervals, now) {
                schedule.jobs_changed.signal(name.clone());
            }
            now.saturating_duration_since(watched.asked_at) < lifetime
        });
        self.have_names_changed |= self.attempts.len() < count;
    }

    /// Has every attempt polled at once, because the files can no longer be read or can be read again.
    pub(super) fn signal_all(&mut self, schedule: &PollSchedule) {
        for (name, watched) in &mut self.attempts {
            watched.poll.record_change();
            schedule.jobs_changed.signal(name.clone());
        }
    }

    /// Records the result of a scan, and signals what the engine should look at.
    pub(super) fn apply(&mut self, FileChange { attempt, kind }: FileChange, schedule: &PollSchedule) {
        let Some(watched) = self.attempts.get_mut(&attempt) else { return };
        let needs_poll = match kind {
            FileChangeKind::Status(status) => {
                // Somebody is likely to look at the first lines of a job that has just started.
                if watched.status.is_none() && !watched.had_started {
                    schedule.followed_logs.add(attempt.clone());
                }
                watched.update_status(status)
            }
            FileChangeKind::Notices { size } => {
                let is_new = watched.notice_size.replace(size).is_some_and(|earlier| earlier != size);
                watched.has_new_notice |= is_new;
                is_new
            }
            FileChangeKind::Output => {
                watched.log_version.0 += 1;
                watched.log_ends.clear();
                return schedule.logs_grew.signal(attempt);
            }
        };
        if needs_poll {
            watched.poll.record_change();
            schedule.jobs_changed.signal(attempt);
        }
    }

    /// Returns the version of a log that may have something at `position`, or `None` if it is known to have nothing.
    pub(super) fn unread_version(&self, position: &LogPosition) -> Option<LogVersion> {
        let Some(watched) = self.attempts.get(&position.attempt) else { return Some(LogVersion::default()) };
        (watched.log_ends.get(&position.node) != Some(&position.offset)).then_some(watched.log_version)
    }

    /// Records that a read of `version` has found nothing at `position`.
    pub(super) fn record_log_end(&mut self, position: &LogPosition, version: LogVersion) {
        if let Some(watched) = self.attempts.get_mut(&position.attempt)
            && watched.log_version == version
        {
            watched.log_ends.insert(position.node, position.offset);
        }
    }
}

impl WatchedAttempt {
    fn new(attempt: &Attempt, now: Instant) -> Self {
        Self {
            poll: PollState::default(),
            asked_at: now,
            is_recorded_as_running: false,
            had_started: attempt.started_at.is_some(),
            status: None,
            notice_size: None,
            has_new_notice: false,
            log_version: LogVersion::default(),
            log_ends: BTreeMap::new(),
        }
    }

    fn last_record(&self) -> LastRecord {
        self.status.as_ref().map_or(LastRecord::None, |status| status.last_record)
    }

    /// Returns whether `status` is news. The first start of a job that is known to run is not.
    fn update_status(&mut self, status: StatusSummary) -> bool {
        let is_running = self.is_recorded_as_running || self.poll.last_answer() == Some(Answer::Running);
        let is_first_start =
            self.last_record() == LastRecord::None && status.last_record == LastRecord::Start;
        let is_news = self.status.as_ref() != Some(&status) && !(is_running && is_first_start);
        self.status = Some(status);
        is_news
    }
}
