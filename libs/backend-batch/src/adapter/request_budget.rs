//! The token bucket that limits the requests to one cluster's scheduler.
//!
//! The bucket holds ten minutes' worth of requests, so a sweep of jobs is submitted at full speed. When tokens are
//! short, the purposes take turns, and the callers with one purpose are served in the order of their arrival. A turn is
//! small, so no purpose and no account can keep the others waiting for long.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::scheduler::RequestCost;

const CAPACITY_IN_MINUTES: f64 = 10.0;
/// A caller that needs more tokens than this gets its turn once this many are there.
const TOKENS_PER_TURN: u32 = 10;
const RECHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The gateway logs a warning when a call has waited this long, and at most once in `WARNING_INTERVAL`.
const LONG_WAIT: Duration = Duration::from_secs(15);
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// Why the scheduler is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Cancel,
    Submit,
    /// A poll of a job that is known to have changed.
    PromptPoll,
    Inventory,
    /// A poll that looks for changes which touch no file.
    RoutinePoll,
}

impl Purpose {
    const ALL: [Self; 5] = [Self::Cancel, Self::Submit, Self::PromptPoll, Self::Inventory, Self::RoutinePoll];

    /// Returns how many minutes' worth of tokens the purpose leaves in the bucket for more urgent ones.
    fn reserve_in_minutes(self) -> f64 {
        match self {
            Self::Cancel | Self::Submit => f64::NEG_INFINITY,
            Self::PromptPoll => 1.0,
            Self::Inventory => 5.0,
            Self::RoutinePoll => CAPACITY_IN_MINUTES - 1.0,
        }
    }

    /// Returns the share of the refill rate that the purpose gets even while the bucket is below its reserve.
    fn guaranteed_share(self) -> f64 {
        match self {
            Self::Cancel | Self::Submit => 1.0,
            Self::PromptPoll => 0.3,
            Self::Inventory | Self::RoutinePoll => 0.15,
        }
    }
}

pub(super) struct RequestBudget {
    bucket: Mutex<Bucket>,
}

/// A place in the budget's queue. Dropping it gives the place up.
pub(super) struct Ticket {
    /// Set to the number of items whose requests have been paid for.
    granted_items: Arc<OnceLock<usize>>,
}

struct Bucket {
    tokens_per_minute: f64,
    /// The balance is negative after a call that cost more than one turn and could not be split.
    tokens: f64,
    refilled_at: Instant,
    /// One queue for each purpose. The queue that was served last is at the back.
    queues: VecDeque<Queue>,
    warned_at: Option<Instant>,
}

struct Queue {
    purpose: Purpose,
    waiters: VecDeque<Waiter>,
    /// When the purpose's guaranteed share has paid for its last turn.
    share_due_at: Instant,
}

struct Waiter {
    cost: RequestCost,
    items: usize,
    since: Instant,
    granted_items: Weak<OnceLock<usize>>,
}

impl RequestBudget {
    pub(super) fn new(requests_per_minute: u32) -> Self {
        let now = Instant::now();
        let tokens_per_minute = f64::from(requests_per_minute.max(1));
        let queues =
            Purpose::ALL.map(|purpose| Queue { purpose, waiters: VecDeque::new(), share_due_at: now });
        let bucket = Bucket {
            tokens_per_minute,
            tokens: tokens_per_minute * CAPACITY_IN_MINUTES,
            refilled_at: now,
            queues: queues.into(),
            warned_at: None,
        };
        Self { bucket: Mutex::new(bucket) }
    }

    /// Waits for a turn, and pays for `requests`.
    pub(super) async fn take(&self, purpose: Purpose, requests: u32) {
        self.take_up_to(purpose, RequestCost::per_call(requests), 1).await;
    }

    /// Waits for a turn, and pays for one call about as many of `items` as the budget allows. Returns their number,
    /// which is at least one.
    pub(super) async fn take_up_to(&self, purpose: Purpose, cost: RequestCost, items: usize) -> usize {
        let ticket = self.enqueue(purpose, cost, items);
        loop {
            if let Some(items) = self.granted_items(&ticket) {
                return items;
            }
            sleep(RECHECK_INTERVAL).await;
        }
    }

    /// Pays for requests that could not be foreseen, and have already been made.
    pub(super) fn charge(&self, requests: u32) {
        self.bucket.lock().tokens -= f64::from(requests);
    }

    /// Takes a place in the queue, for a caller that cannot wait.
    pub(super) fn enqueue(&self, purpose: Purpose, cost: RequestCost, items: usize) -> Ticket {
        self.bucket.lock().enqueue(purpose, cost, items, Instant::now())
    }

    /// Returns `None` until the ticket has had its turn.
    pub(super) fn granted_items(&self, ticket: &Ticket) -> Option<usize> {
        self.bucket.lock().serve_waiters(Instant::now());
        ticket.granted_items.get().copied()
    }
}

impl Bucket {
    fn enqueue(&mut self, purpose: Purpose, cost: RequestCost, items: usize, now: Instant) -> Ticket {
        let ticket = Ticket { granted_items: Arc::default() };
        let granted_items = Arc::downgrade(&ticket.granted_items);
        if let Some(queue) = self.queues.iter_mut().find(|queue| queue.purpose == purpose) {
            queue.waiters.push_back(Waiter { cost, items: items.max(1), since: now, granted_items });
        }
        ticket
    }

    fn serve_waiters(&mut self, now: Instant) {
        let minutes = now.saturating_duration_since(self.refilled_at).as_secs_f64() / 60.0;
        let capacity = self.tokens_per_minute * CAPACITY_IN_MINUTES;
        self.tokens = capacity.min(self.tokens + minutes * self.tokens_per_minute);
        self.refilled_at = now;

        while self.serve_next(now).is_some() {}
    }

    /// Serves the waiter whose turn it is. Returns `None` if there is none, or if it must wait for more tokens.
    fn serve_next(&mut self, now: Instant) -> Option<()> {
        let balance_in_minutes = self.tokens / self.tokens_per_minute;
        let position = self.queues.iter_mut().position(|queue| queue.wants_turn(balance_in_minutes, now))?;
        let queue = &mut self.queues[position];

        let items = queue.waiters.front()?.affordable_items(self.tokens)?;
        let waiter = queue.waiters.pop_front()?;
        let price = f64::from(waiter.cost.of(items));
        let purpose = queue.purpose;
        let share_per_second = purpose.guaranteed_share() * self.tokens_per_minute / 60.0;
        queue.share_due_at = now + Duration::from_secs_f64(price / share_per_second);

        self.tokens -= price;
        if let Some(granted_items) = waiter.granted_items.upgrade() {
            granted_items.get_or_init(|| items);
        }
        let served = self.queues.remove(position)?;
        self.queues.push_back(served);

        if now > waiter.since + LONG_WAIT && self.warned_at.is_none_or(|time| now > time + WARNING_INTERVAL) {
            self.warned_at = Some(now);
            tracing::warn!(?purpose, "calls to the scheduler wait for `scheduler_requests_per_minute`");
        }
        Some(())
    }
}

impl Queue {
    fn wants_turn(&mut self, balance_in_minutes: f64, now: Instant) -> bool {
        while self.waiters.front().is_some_and(|waiter| waiter.granted_items.strong_count() == 0) {
            self.waiters.pop_front();
        }
        let may_spend = balance_in_minutes >= self.purpose.reserve_in_minutes() || self.share_due_at <= now;
        may_spend && !self.waiters.is_empty()
    }
}

impl Waiter {
    /// Returns `None` if `tokens` are too few for a turn.
    fn affordable_items(&self, tokens: f64) -> Option<usize> {
        if tokens < f64::from(self.cost.of(self.items).min(TOKENS_PER_TURN)) {
            return None;
        }
        if self.cost.per_job == 0 {
            return Some(self.items);
        }
        let affordable = (tokens - f64::from(self.cost.per_call)) / f64::from(self.cost.per_job);
        Some((affordable as usize).clamp(1, self.items))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_EACH: RequestCost = RequestCost { per_call: 0, per_job: 1 };

    fn full_bucket(requests_per_minute: u32) -> Bucket {
        RequestBudget::new(requests_per_minute).bucket.into_inner()
    }

    /// Returns how many of `items` are granted without any wait.
    fn take_now(bucket: &mut Bucket, purpose: Purpose, cost: RequestCost, items: usize) -> Option<usize> {
        let now = bucket.refilled_at;
        let ticket = bucket.enqueue(purpose, cost, items, now);
        bucket.serve_waiters(now);
        ticket.granted_items.get().copied()
    }

    /// Has every caller ask again as soon as it is served, and returns the requests that each was allowed.
    fn spend(bucket: &mut Bucket, callers: &[Purpose], minutes: u32) -> Vec<u32> {
        let cost_of = |purpose: Purpose| {
            if matches!(purpose, Purpose::Submit | Purpose::Cancel) {
                ONE_EACH
            } else {
                RequestCost::per_call(3)
            }
        };
        let mut tickets: Vec<Option<Ticket>> = callers.iter().map(|_| None).collect();
        let mut spent = vec![0; callers.len()];
        for _ in 0..minutes * 600 {
            let now = bucket.refilled_at + RECHECK_INTERVAL;
            for (caller, purpose) in callers.iter().copied().enumerate() {
                tickets[caller].get_or_insert_with(|| bucket.enqueue(purpose, cost_of(purpose), 200, now));
            }
            bucket.serve_waiters(now);
            for (caller, purpose) in callers.iter().copied().enumerate() {
                if let Some(items) =
                    tickets[caller].as_ref().and_then(|ticket| ticket.granted_items.get().copied())
                {
                    spent[caller] += cost_of(purpose).of(items);
                    tickets[caller] = None;
                }
            }
        }
        spent
    }

    #[test]
    fn the_routine_polls_of_many_accounts_keep_to_the_rate_and_leave_the_burst_to_submissions() {
        let mut bucket = full_bucket(120);
        let accounts = [Purpose::RoutinePoll; 40];
        spend(&mut bucket, &accounts, 1);

        let spent = spend(&mut bucket, &accounts, 2);
        assert!((237..=243).contains(&spent.iter().sum::<u32>()), "{spent:?}");
        assert!(spent.iter().all(|requests| (3..=9).contains(requests)), "{spent:?}");
        assert_eq!(take_now(&mut bucket, Purpose::Submit, ONE_EACH, 1000), Some(1000));
    }

    #[test]
    fn with_an_empty_bucket_every_purpose_and_every_account_gets_turns_within_the_rate() {
        let mut bucket = full_bucket(120);
        bucket.tokens = 0.0;

        let spent = spend(&mut bucket, &[Purpose::ALL; 3].concat(), 1);
        assert!((110..=120).contains(&spent.iter().sum::<u32>()), "{spent:?}");
        assert!(spent.iter().all(|requests| *requests > 0), "{spent:?}");
    }

    #[test]
    fn a_call_that_costs_more_than_the_bucket_holds_is_made_and_then_paid_off() {
        let mut bucket = full_bucket(10);
        assert_eq!(take_now(&mut bucket, Purpose::PromptPoll, RequestCost::per_call(120), 1), Some(1));
        assert_eq!(spend(&mut bucket, &[Purpose::Cancel], 2), [0]);
        assert_ne!(spend(&mut bucket, &[Purpose::Cancel], 2), [0]);
    }

    #[test]
    fn a_caller_that_has_left_costs_nothing() {
        let mut bucket = full_bucket(60);
        drop(bucket.enqueue(Purpose::Submit, ONE_EACH, 600, Instant::now()));
        assert_eq!(take_now(&mut bucket, Purpose::Submit, ONE_EACH, 600), Some(600));
    }
}
