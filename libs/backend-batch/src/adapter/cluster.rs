//! The state of the adapter, and the ways in which all of its calls reach the login host.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tolvo_backend::{ClusterError, PollSchedule};
use tolvo_model::{names::UnixUser, record::Attempt, software::Software};

use super::{
    access_cache::AccessCache,
    batching::{MAX_OPERATIONS_PER_CALL, in_batches_by_account},
    shared_listing::SharedListing,
};
use crate::{
    accounts::AccountGuard,
    scheduler::{JobIndex, Scheduler, SiteFeatures},
    settings::AdapterSettings,
    status::Timeouts,
    transport::{Account, Operation, Reply, Transport},
};

type JobListing = SharedListing<Vec<Attempt>, JobIndex>;

/// A cluster whose scheduler is driven by commands.
pub struct BatchCluster {
    pub(super) scheduler: Box<dyn Scheduler>,
    pub(super) transport: Box<dyn Transport>,
    pub(super) job_dir: String,
    pub(super) timeouts: Timeouts,
    pub(super) schedule: PollSchedule,
    pub(super) account_guard: AccountGuard,
    pub(super) access: AccessCache,
    /// The site's features, as the last inventory found them.
    pub(super) features: Mutex<SiteFeatures>,
    /// The lock is held while the software is listed, so that it is listed only once at a time.
    pub(super) software: tokio::sync::Mutex<Option<CachedSoftware>>,
    /// The listings of each account that lists jobs. The key of the gateway's own account is `None`.
    listings: Mutex<BTreeMap<Option<UnixUser>, Arc<JobListing>>>,
    /// The earliest time at which the scheduler may be queried again.
    next_query_at: Mutex<Instant>,
}

pub(super) struct CachedSoftware {
    pub(super) software: Software,
    pub(super) listed_at: Instant,
}

impl BatchCluster {
    pub(crate) fn new(
        scheduler: Box<dyn Scheduler>,
        transport: Box<dyn Transport>,
        settings: AdapterSettings,
    ) -> Self {
        Self {
            scheduler,
            transport,
            job_dir: settings.job_dir,
            timeouts: settings.timeouts,
            schedule: settings.schedule,
            account_guard: AccountGuard::new(settings.min_uid),
            access: AccessCache::default(),
            features: Mutex::new(SiteFeatures::CONSERVATIVE),
            software: tokio::sync::Mutex::default(),
            listings: Mutex::default(),
            next_query_at: Mutex::new(Instant::now()),
        }
    }

    pub(super) fn site_features(&self) -> SiteFeatures {
        *self.features.lock()
    }

    pub(super) fn listing_of(&self, account: Account<'_>) -> Arc<JobListing> {
        let user = match account {
            Account::Gateway => None,
            Account::User(user) => Some(user.clone()),
        };
        self.listings.lock().entry(user).or_default().clone()
    }

    /// Waits until `account` may query the scheduler. Queries are spaced by the `poll_interval` that the site has set.
    pub(super) async fn wait_for_turn(&self, account: Account<'_>) -> Result<(), ClusterError> {
        // An account that hangs or cannot log in must not use up the turns of the others.
        self.transport.check_login(account).await?;
        sleep_until(self.reserve_query_time()).await;
        Ok(())
    }

    fn reserve_query_time(&self) -> Instant {
        let mut next_query_at = self.next_query_at.lock();
        let reserved = Instant::now().max(*next_query_at);
        *next_query_at = reserved + self.schedule.poll_interval;
        reserved
    }

    /// Runs each operation as its account, in as few round trips as possible. Returns one result for each operation, in
    /// order. An operation that exits with an error code gives an error.
    pub(super) async fn run_each(
        &self,
        operations: Vec<(Account<'_>, Operation)>,
    ) -> Vec<Result<Reply, ClusterError>> {
        let run_batch = |account, batch| self.run_batch(account, batch);
        in_batches_by_account(operations, MAX_OPERATIONS_PER_CALL, run_batch).await
    }

    async fn run_batch(
        &self,
        account: Account<'_>,
        operations: Vec<Operation>,
    ) -> Vec<Result<Reply, ClusterError>> {
        let into_result = |reply: Reply| if reply.exit_code == 0 { Ok(reply) } else { Err(reply.to_error()) };
        match self.transport.run(account, &operations).await {
            Ok(replies) => replies.into_iter().map(into_result).collect(),
            Err(error) => vec![Err(error); operations.len()],
        }
    }
}
