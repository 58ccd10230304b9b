//! Wakes waiting tasks on every replica when something in the store changes, through Redis Pub/Sub.
//!
//! A wake-up carries no data and may be lost, so a subscriber reads the store itself and also wakes on a timer.

use std::{
    collections::HashMap,
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tolvo_model::{ClusterName, JobId, ProjectName};

use crate::{
    address::{Address, CONNECT_TIMEOUT, RESPONSE_TIMEOUT},
    connection::Connection,
    keys,
    log_readers::LogReaders,
};

const RECONNECT_DELAY: Duration = Duration::from_millis(250);
/// After this long without a message, the connection is checked with a ping.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// A kind of change that one can subscribe to.
#[derive(Clone, Copy, Debug)]
pub enum Topic<'a> {
    /// The job's record or one of its logs has changed.
    Job(&'a JobId),
    /// The record of a job in the project has changed.
    Project(&'a ProjectName),
    /// A job that the cluster's leader works on has changed.
    Cluster(&'a ClusterName),
    /// Something has changed that may let the dispatcher place a job.
    Queue,
    /// The status of some cluster has changed.
    ClusterStatuses,
    /// The dispatcher is placing a job that could go to the cluster.
    InventoryWanted(&'a ClusterName),
    /// A replica has released a lease.
    Leases,
}

impl fmt::Display for Topic<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(id) => write!(f, "job:{id}"),
            Self::Project(project) => write!(f, "project:{project}"),
            Self::Cluster(cluster) => write!(f, "cluster:{cluster}"),
            Self::Queue => f.write_str("queue"),
            Self::ClusterStatuses => f.write_str("fleet"),
            Self::InventoryWanted(cluster) => write!(f, "inventory:{cluster}"),
            Self::Leases => f.write_str("leases"),
        }
    }
}

/// Returns the Pub/Sub message that announces `topics`.
pub(crate) fn message<'a>(topics: impl IntoIterator<Item = Topic<'a>>) -> String {
    topics.into_iter().map(|topic| topic.to_string()).collect::<Vec<_>>().join(" ")
}

/// This replica's subscribers, and the task that listens to Redis for them.
pub(crate) struct Wakeups {
    senders_by_topic: Mutex<HashMap<String, watch::Sender<()>>>,
    pub(crate) log_readers: LogReaders,
    _listener: AbortOnDropHandle<()>,
}

impl Wakeups {
    /// Starts listening. The listener reconnects whenever `connection` does, so that it follows a failover.
    pub(crate) fn listen(address: Address, connection: Connection) -> Arc<Self> {
        Arc::new_cyclic(|wakeups| {
            let wakeups = wakeups.clone();
            let listener = tokio::spawn(async move {
                loop {
                    tokio::select! {
                        () = connection.session_changed() => {}
                        result = forward_messages(&address, &wakeups) => {
                            let error = result.err().map(|error| error.to_string());
                            tracing::debug!(error, "the subscription to changes was lost");
                        }
                    }
                    sleep(RECONNECT_DELAY).await;
                }
            });
            Self {
                senders_by_topic: Mutex::default(),
                log_readers: LogReaders::new(),
                _listener: AbortOnDropHandle::new(listener),
            }
        })
    }

    pub(crate) fn subscribe(self: &Arc<Self>, topic: Topic<'_>) -> Subscription {
        let topic = topic.to_string();
        let changes = self.senders_by_topic.lock().entry(topic.clone()).or_default().subscribe();
        Subscription { topic, changes, wakeups: self.clone() }
    }

    fn wake(&self, message: &str) {
        self.log_readers.receive(message);
        let senders = self.senders_by_topic.lock();
        for sender in message.split(' ').filter_map(|topic| senders.get(topic)) {
            sender.send_replace(());
        }
    }

    fn wake_all(&self) {
        for sender in self.senders_by_topic.lock().values() {
            sender.send_replace(());
        }
    }
}

/// Subscribes to the store's channel, and passes its messages on until the connection fails.
async fn forward_messages(
    address: &Address,
    wakeups: &Weak<Wakeups>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let client = timeout(RESPONSE_TIMEOUT, address.server()).await??;
    let (mut commands, mut messages) = timeout(CONNECT_TIMEOUT, client.get_async_pubsub()).await??.split();
    timeout(CONNECT_TIMEOUT, commands.subscribe(keys::CHANNEL)).await??;

    // Anything may have changed while there was no subscription.
    if let Some(wakeups) = wakeups.upgrade() {
        wakeups.wake_all();
    }

    loop {
        let Ok(message) = timeout(IDLE_TIMEOUT, messages.next()).await else {
            timeout(CONNECT_TIMEOUT, commands.ping::<redis::Value>()).await??;
            continue;
        };
        let Some((message, wakeups)) = message.zip(wakeups.upgrade()) else { return Ok(()) };
        wakeups.wake(&message.get_payload::<String>()?);
    }
}

/// A subscription to one topic. Subscribe before reading the store, so that no change between the read and the wait is
/// missed.
pub struct Subscription {
    topic: String,
    changes: watch::Receiver<()>,
    wakeups: Arc<Wakeups>,
}

impl Subscription {
    /// Waits for a change since the last call, but no longer than `max_wait`.
    pub async fn changed(&mut self, max_wait: Duration) {
        // The sender lives as long as `wakeups`, so the only possible error is the timeout.
        let _ = timeout(max_wait, self.changes.changed()).await;
    }

    /// Returns whether there was a change since the last call, without waiting.
    pub fn take_change(&mut self) -> bool {
        self.changes.borrow_and_update().has_changed()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut senders = self.wakeups.senders_by_topic.lock();
        let is_last_subscriber = senders.get(&self.topic).is_some_and(|sender| sender.receiver_count() == 1);
        if is_last_subscriber {
            senders.remove(&self.topic);
        }
    }
}
