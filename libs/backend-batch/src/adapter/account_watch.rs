//! The state that the calls for one account share with the task that scans its files.

use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{request_budget::Ticket, watched_attempts::WatchedAttempts};
use crate::{settings::PollIntervals, transport::FileChannel};

pub(super) struct AccountWatch {
    pub(super) attempts: Mutex<WatchedAttempts>,
    channel: tokio::sync::Mutex<Box<dyn FileChannel>>,
    /// Notified when the account is in use, so that the scanning task wakes or stays awake.
    pub(super) activity: Notify,
    /// Set after each listing. On a local cluster, a listing starts the jobs for which there is room.
    pub(super) may_have_new_starts: AtomicBool,
    /// The earliest time at which the scheduler may be asked about this account's jobs again.
    pub(super) next_listing_at: Mutex<Instant>,
    /// The account's place in the queue for a routine poll, which it keeps from one call to the next.
    pub(super) routine_ticket: Mutex<Option<Ticket>>,
}

impl AccountWatch {
    pub(super) fn new(channel: Box<dyn FileChannel>, intervals: PollIntervals) -> Self {
        Self {
            attempts: Mutex::new(WatchedAttempts::new(intervals)),
            channel: channel.into(),
            activity: Notify::new(),
            may_have_new_starts: AtomicBool::new(false),
            next_listing_at: Mutex::new(Instant::now()),
            routine_ticket: Mutex::default(),
        }
    }

    /// Waits for the account's file channel, which serves one request at a time.
    pub(super) async fn channel(&self) -> tokio::sync::MutexGuard<'_, Box<dyn FileChannel>> {
        let channel = self.channel.lock().await;
        self.activity.notify_one();
        channel
    }

    pub(super) async fn disconnect(&self) {
        self.channel.lock().await.disconnect();
    }
}
