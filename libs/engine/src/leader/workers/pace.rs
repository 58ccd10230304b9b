//! Decides how many tasks a worker gets in advance, and how often its directory is read.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;
use tolvo_backend::workers::ExchangeReply;

/// An offer that has not changed is written again after this long.
pub(super) const OFFER_INTERVAL: Duration = Duration::from_secs(10);

/// A worker gets as many tasks as it has finished within this time.
const WINDOW_TIME: Duration = Duration::from_secs(1);
/// With one task behind the current one, a worker need not wait for the gateway.
const MIN_WINDOW: usize = 2;
/// A worker with this many tasks in advance has enough for [`BUSY_PAUSE`].
const LARGE_WINDOW: usize = 32;
const MAX_WINDOW: usize = 250;
/// The pause while a worker finishes its tasks faster than it gets them.
const MIN_PAUSE: Duration = Duration::from_millis(20);
const BUSY_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Pace {
    /// How many tasks each of the recent exchanges has found finished.
    finished: VecDeque<(Instant, usize)>,
    last_pause: Duration,
}

impl Pace {
    pub(super) fn record(&mut self, reply: &ExchangeReply) {
        self.finished.retain(|(at, _)| at.elapsed() < WINDOW_TIME);
        let count = reply.records.iter().filter_map(|record| record.exited_task()).count();
        self.finished.push_back((Instant::now(), count));
    }

    /// The window doubles for as long as the worker finishes all of it between two exchanges.
    pub(super) fn window(&self) -> usize {
        let recent: usize = self.finished.iter().map(|(_, count)| count).sum();
        (recent + MIN_WINDOW).min(MAX_WINDOW)
    }

    pub(super) fn pause(&mut self, has_news: bool) -> Duration {
        let last_count = self.finished.back().map_or(0, |(_, count)| *count);
        self.last_pause = match has_news {
            true if self.window() >= LARGE_WINDOW && last_count * 3 < self.window() => BUSY_PAUSE,
            true => MIN_PAUSE,
            false => self.last_pause.mul_f32(1.5).clamp(MIN_PAUSE, MAX_PAUSE),
        };
        self.last_pause
    }
}
