//! The state of the adapter, and the ways in which all of its calls reach the login host.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tolvo_backend::{ClusterError, PollSchedule};
use tolvo_model::{names::UnixUser, software::Software};

use super::{
    access_cache::AccessCache,
    account_watch::AccountWatch,
    batching::{MAX_OPERATIONS_PER_CALL, in_batches_by_account},
    kept_replies::KeptReplies,
    request_budget::{Purpose, RequestBudget},
    scanner::Scanner,
};
use crate::{
    accounts::AccountGuard,
    scheduler::{Scheduler, SiteFeatures},
    settings::{AdapterSettings, PollIntervals, StagingSettings},
    status::Timeouts,
    transport::{Account, Operation, Reply, Transport},
};

/// A cluster whose scheduler is driven by commands.
pub struct BatchCluster {
    pub(super) scheduler: Box<dyn Scheduler>,
    pub(super) transport: Box<dyn Transport>,
    pub(super) job_dir: String,
    pub(super) timeouts: Timeouts,
    pub(super) staging: StagingSettings,
    pub(super) schedule: Arc<PollSchedule>,
    pub(super) budget: RequestBudget,
    pub(super) account_guard: AccountGuard,
    pub(super) access: AccessCache,
    /// The site's features, as the last inventory found them.
    pub(super) features: Mutex<SiteFeatures>,
    /// The lock is held while the software is listed, so that it is listed only once at a time.
    pub(super) software: tokio::sync::Mutex<Option<CachedSoftware>>,
    pub(super) kept_replies: Mutex<KeptReplies>,
    /// When the scheduler last answered the polling account.
    pub(super) answered_at: Mutex<Option<Instant>>,
    poll_intervals: PollIntervals,
    /// The accounts that have had a job. The key of the gateway's own account is `None`.
    accounts: Mutex<BTreeMap<Option<UnixUser>, WatchedAccount>>,
}

struct WatchedAccount {
    watch: Arc<AccountWatch>,
    _scanner: AbortOnDropHandle<()>,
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
            staging: settings.staging,
            schedule: Arc::new(settings.schedule),
            budget: RequestBudget::new(settings.requests_per_minute),
            account_guard: AccountGuard::new(settings.min_uid),
            access: AccessCache::default(),
            features: Mutex::new(SiteFeatures::CONSERVATIVE),
            software: tokio::sync::Mutex::default(),
            kept_replies: Mutex::default(),
            answered_at: Mutex::default(),
            poll_intervals: settings.poll_intervals,
            accounts: Mutex::default(),
        }
    }

    pub(super) fn site_features(&self) -> SiteFeatures {
        *self.features.lock()
    }

    /// Returns the account's watch. The first call for an account starts the task that scans its files.
    pub(super) fn watch_of(&self, account: Account<'_>) -> Arc<AccountWatch> {
        let start_watching = || {
            let watch =
                Arc::new(AccountWatch::new(self.transport.file_channel(account), self.poll_intervals));
            let scanner = tokio::spawn(Scanner::new(watch.clone(), self.schedule.clone()).run());
            WatchedAccount { watch, _scanner: AbortOnDropHandle::new(scanner) }
        };
        self.accounts.lock().entry(account.user().cloned()).or_insert_with(start_watching).watch.clone()
    }

    /// Waits until the budget allows `account` a query that makes this many requests to the scheduler.
    pub(super) async fn wait_for_turn(
        &self,
        account: Account<'_>,
        requests: u32,
    ) -> Result<(), ClusterError> {
        // An account that hangs or cannot log in must not use up the budget of the others.
        self.transport.check_login(account).await?;
        self.budget.take(Purpose::Inventory, requests).await;
        Ok(())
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

    pub(super) async fn run_batch(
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
