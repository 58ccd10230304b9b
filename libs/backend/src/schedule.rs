//! How often the engine calls an adapter, and how an adapter says which attempts are worth asking about.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tolvo_model::AttemptName;

/// How long a log counts as followed after it was last added. Readers are announced several times within this time.
const FOLLOWED_FOR: Duration = Duration::from_secs(20);

/// The intervals at which the engine polls a cluster, and the signals with which an adapter asks for an earlier poll.
#[derive(Debug)]
pub struct PollSchedule {
    /// The time between two polls of the jobs' status.
    pub poll_interval: Duration,
    pub log_interval: Duration,
    pub inventory_interval: Duration,
    /// The longest time for which the engine does not ask about a quiet attempt.
    ///
    /// With `None`, every poll and every read of logs covers all attempts. An adapter that sets this promises to signal
    /// each attempt whose status or log changes. The regular calls then cover only the attempts that were signalled,
    /// whose records have changed, or that are between two states, so their cost follows what happens in the cluster.
    pub resync_interval: Option<Duration>,
    /// Signals the attempts for which a poll would find a change.
    pub jobs_changed: ChangeSignal,
    /// Signals the attempts that have new output to read.
    pub logs_grew: ChangeSignal,
    /// The attempts whose logs somebody is reading. An adapter may look for the output of the others less often.
    pub followed_logs: FollowedLogs,
}

impl PollSchedule {
    pub fn new(poll_interval: Duration, log_interval: Duration, inventory_interval: Duration) -> Self {
        Self {
            poll_interval,
            log_interval,
            inventory_interval,
            resync_interval: None,
            jobs_changed: ChangeSignal::default(),
            logs_grew: ChangeSignal::default(),
            followed_logs: FollowedLogs::default(),
        }
    }

    pub fn with_resync_interval(self, interval: Duration) -> Self {
        Self { resync_interval: Some(interval), ..self }
    }
}

/// The attempts that an adapter has signalled since the engine last looked.
#[derive(Debug, Default)]
pub struct Signalled {
    /// Whether any attempt may have changed.
    pub all: bool,
    /// The attempts to ask about at once.
    pub now: BTreeSet<AttemptName>,
    /// The attempts to ask about in the next regular call.
    pub next_time: BTreeSet<AttemptName>,
}

/// Carries signals from an adapter to the engine. A repeated signal for one attempt counts once.
#[derive(Debug, Default)]
pub struct ChangeSignal {
    signalled: Mutex<Signalled>,
    wakeup: Notify,
}

impl ChangeSignal {
    /// Has the engine ask about the attempt at once.
    pub fn signal(&self, attempt: AttemptName) {
        self.signalled.lock().now.insert(attempt);
        self.wakeup.notify_one();
    }

    /// Has the engine ask about all attempts at once.
    pub fn signal_all(&self) {
        self.signalled.lock().all = true;
        self.wakeup.notify_one();
    }

    /// Has the engine ask about the attempt again in its next regular call. This is for an attempt whose changes the
    /// adapter cannot notice by itself for the moment.
    pub fn ask_again(&self, attempt: AttemptName) {
        self.signalled.lock().next_time.insert(attempt);
        self.wakeup.notify_one();
    }

    /// Waits for a signal, and returns all that have arrived. Only the cluster's leader may call this.
    pub async fn next(&self) -> Signalled {
        self.wakeup.notified().await;
        mem::take(&mut *self.signalled.lock())
    }
}

/// A set of attempts from which each drops out unless it is added again.
#[derive(Debug, Default)]
pub struct FollowedLogs {
    added_at: Mutex<HashMap<AttemptName, Instant>>,
}

impl FollowedLogs {
    pub fn add(&self, attempt: AttemptName) {
        let now = Instant::now();
        let mut added_at = self.added_at.lock();
        added_at.retain(|_, time| now < *time + FOLLOWED_FOR);
        added_at.insert(attempt, now);
    }

    /// Returns those of `attempts` that are in the set.
    pub fn among<'a>(&self, attempts: impl Iterator<Item = &'a AttemptName>) -> Vec<AttemptName> {
        let now = Instant::now();
        let added_at = self.added_at.lock();
        let is_followed =
            |attempt: &&AttemptName| added_at.get(*attempt).is_some_and(|time| now < *time + FOLLOWED_FOR);
        attempts.filter(is_followed).cloned().collect()
    }
}
