//! The leader of one cluster.
//!
//! The leader follows the cluster's worklist, and sorts the changed jobs into queues by account and by step. Each
//! account has a loop for each queue, so a slow call delays only the same kind of step for the same account.

mod account;
mod cancel;
mod checkpoints;
mod cleanup;
mod collect;
mod demand;
mod export;
mod inventory;
mod inventory_timing;
mod logs;
mod pod_staging;
mod poll;
mod preparations;
mod queue;
mod sampling;
mod save_files;
mod staging;
mod submit;
mod transfer_error;
mod transfers;
mod withdraw;
mod workers;
mod worklists;

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep},
};
use tolvo_backend::{Backend, ChangeSignal};
use tolvo_model::{
    AttemptName, ClusterName, JobId, Timestamp, locality::DataLocality, record::Progress, waits::WaitHistory,
};
use tolvo_store::{Error, Store, Topic};

use self::{inventory_timing::Triggers, queue::QueueKind, worklists::Worklists};
use crate::{
    CleanupTimes, Cluster, Engine, RESYNC_INTERVAL, changes::ProposedChange, copy_timeout, ok_or_log,
    single_flight::SharedByKey,
};

/// A leader that wakes on its timer accepts a cache that is this old. Many leaders then share one refresh.
const MAX_IDLE_CACHE_AGE: Duration = Duration::from_secs(1);

pub(crate) struct Leader<'a> {
    engine: &'a Engine,
    store: &'a Store,
    cluster: &'a ClusterName,
    backend: &'a dyn Backend,
    times: CleanupTimes,
    /// All accounts count their poll intervals from this time, so that an adapter can answer them with one query.
    started_at: Instant,
    worklists: Worklists,
    /// The attempts that are being submitted right now. The other loops skip them, because the cluster may not have
    /// them yet.
    in_flight: Mutex<BTreeSet<AttemptName>>,
    /// The time of the cluster's last successful poll, as it is in the store.
    saved_poll: Mutex<Option<Timestamp>>,
    /// The reasons that the other loops have seen for an early inventory.
    inventory_triggers: watch::Sender<Triggers>,
    /// Which data sets the cluster has. Whoever saves the cluster's status holds this lock.
    locality: tokio::sync::Mutex<DataLocality>,
    /// How long the last jobs have waited. It is stored with each inventory.
    waits: Mutex<WaitHistory>,
    /// Held while the checkpoint of an attempt is being saved.
    checkpoint_locks: SharedByKey<AttemptName, tokio::sync::Mutex<()>>,
    /// The record that the workers of each job have last written. They write in turn, so that no write is refused.
    worker_writes: SharedByKey<JobId, tokio::sync::Mutex<Option<Arc<Progress>>>>,
}

/// Leads a cluster until the future is dropped.
pub(crate) async fn run(engine: &Engine, name: &ClusterName, cluster: &Cluster) {
    let (new_accounts, accounts) = mpsc::unbounded_channel();
    let stored = engine.store.status(name).await.unwrap_or_default();
    let leader = Leader {
        engine,
        store: &engine.store,
        cluster: name,
        backend: &*cluster.backend,
        times: cluster.times,
        started_at: Instant::now(),
        worklists: Worklists::new(name, new_accounts),
        in_flight: Mutex::default(),
        saved_poll: Mutex::new(engine.store.polls().await.ok().and_then(|mut polls| polls.remove(name))),
        inventory_triggers: watch::Sender::default(),
        locality: stored.data.into(),
        waits: stored.waits.into(),
        checkpoint_locks: SharedByKey::default(),
        worker_writes: SharedByKey::default(),
    };

    let schedule = leader.backend.poll_schedule();
    tokio::join!(
        leader.follow_store(),
        leader.run_accounts(accounts),
        leader.forward_signals(&schedule.jobs_changed, QueueKind::Poll),
        leader.forward_signals(&schedule.logs_grew, QueueKind::CopyLog),
        leader.follow_log_readers(),
        leader.follow_inventory_requests(),
        leader.inventory_loop(),
        leader.cleanup_loop(),
        leader.orphan_sweep_loop(),
        leader.copy_timeout_loop(),
    );
}

impl Leader<'_> {
    /// Updates the queues whenever a job on this cluster changes.
    async fn follow_store(&self) {
        let mut changes = self.store.subscribe(Topic::Cluster(self.cluster));
        let mut max_age = Duration::ZERO;
        loop {
            ok_or_log("read the cluster's jobs", self.worklists.update(self.engine, max_age).await);

            let waiting_since = Instant::now();
            changes.changed(RESYNC_INTERVAL).await;
            let has_timed_out = waiting_since.elapsed() >= RESYNC_INTERVAL;
            max_age = if has_timed_out { MAX_IDLE_CACHE_AGE } else { Duration::ZERO };
        }
    }

    /// Passes an adapter's signals on to the accounts that they concern.
    async fn forward_signals(&self, signal: &ChangeSignal, kind: QueueKind) {
        loop {
            let signalled = signal.next().await;
            for queues in self.worklists.accounts() {
                queues.get(kind).add_signals(&signalled);
            }
        }
    }

    async fn copy_timeout_loop(&self) {
        loop {
            sleep(copy_timeout::CHECK_INTERVAL).await;
            let accounts = self.worklists.accounts();
            let mut jobs: Vec<_> =
                accounts.iter().flat_map(|queues| queues.get(QueueKind::GiveUpCopy).jobs()).collect();
            jobs.sort_by(|a, b| a.key.id.cmp(&b.key.id));
            jobs.dedup_by(|a, b| a.key.id == b.key.id);

            let closed =
                copy_timeout::close_attempts(self.engine, self.cluster, &jobs, self.started_at).await;
            ok_or_log("close attempts", closed);
        }
    }

    /// Makes the queues include every write from before this call.
    async fn update_queues(&self) -> Result<(), Error> {
        self.worklists.update(self.engine, Duration::ZERO).await
    }

    /// Applies changes as [`Engine::apply_changes`] does, and then updates the queues, so that no loop repeats a step
    /// that it has just taken.
    async fn apply_changes(&self, changes: Vec<ProposedChange<'_>>) -> Vec<Option<Arc<Progress>>> {
        if changes.is_empty() {
            return Vec::new();
        }
        let results = self.engine.apply_changes(changes).await;
        ok_or_log("read the cluster's jobs", self.update_queues().await);
        results
    }
}

/// Awaits `future` while it keeps polling `background`. Returns the future's output, and the outputs of the background
/// futures that finished meanwhile.
async fn await_while_polling<T, F: Future>(
    background: &mut FuturesUnordered<F>,
    future: impl Future<Output = T>,
) -> (T, Vec<F::Output>) {
    let mut future = pin!(future);
    let mut finished = Vec::new();
    loop {
        tokio::select! {
            output = &mut future => return (output, finished),
            Some(output) = background.next() => finished.push(output),
        }
    }
}
