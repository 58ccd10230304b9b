//! Tolvo's state in Redis. No other crate knows a Redis key.
//!
//! The Lua scripts only compare versions and write; the rules are in `tolvo-model`. Every write is safe to
//! repeat, because a write that timed out may have been applied.

mod accept;
mod address;
mod audit;
mod backup;
mod change_feed;
mod cleanup;
mod clusters;
mod config_warnings;
mod connection;
mod error;
mod events;
mod format;
mod indexes;
mod jobs;
mod keys;
mod leases;
mod lists;
mod loans;
mod log_readers;
mod logs;
mod needed_files;
mod open;
mod private_server;
mod projects;
mod readiness;
mod records;
mod replication;
mod retention;
mod scripts;
mod secrets;
mod sessions;
mod settings;
mod storage;
mod streams;
mod tasks;
#[cfg(test)]
mod tests;
mod tokens;
mod uploads;
mod usage;
mod wakeups;
mod worklist_cache;
mod writes;

use std::{sync::Arc, time::Duration};

pub use accept::{AcceptOutcome, EarlierKeyUse, Idempotency, QueueLimits};
pub use address::Address;
pub use audit::{AuditEntry, AuditPage};
pub use backup::{BackupSummary, Restored};
pub use change_feed::ChangeFeed;
pub use cleanup::StoredCleanup;
pub use clusters::{Polls, StatusCache};
pub use error::{Error, NoRoom};
pub use events::{Event, EventPage};
pub use indexes::Worklist;
pub use jobs::{Fence, WriteOptions};
pub use leases::{LeaseRole, Membership, Replica};
pub use lists::{JobFilter, JobPage};
pub use log_readers::LogReaderSeen;
pub use logs::{LogChunk, LogKey, LogPosition, budget::LogUsage, mover::MoveOutcome};
pub use needed_files::{CheckpointSource, NeededFiles};
pub use private_server::{PrivateServer, Repair};
pub use records::{Detail, JobRead, LimitOwner, MAX_READ_BYTES, RecordLimitReached};
use redis::{AsyncCommands, FromRedisValue, Pipeline};
pub use secrets::StoredSecret;
pub use settings::Settings;
pub use storage::{ReservationId, ReservationRequest, Reserved, StorageCount, StorageKind};
pub use streams::Cursor;
pub use tokens::StoredToken;
use tolvo_files::FileStore;
use tolvo_model::{ByteSize, GatewayId};
pub use wakeups::{Subscription, Topic};
pub use worklist_cache::{ActiveJob, JobById, JobChange, WorklistReader};

use crate::{
    connection::Connection, logs::budget::LogBudget, records::limits::RecordLimits,
    replication::waiter::ReplicationWaiter, streams::StreamEntry, wakeups::Wakeups,
    worklist_cache::WorklistCache,
};

/// How many records to read in one call when there may be very many.
pub const READ_AT_ONCE: usize = 500;

/// A handle to the store. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    redis: Connection,
    /// `None` if `store.wait_replicas` is 0.
    replication: Option<ReplicationWaiter>,
    wakeups: Arc<Wakeups>,
    worklist_cache: Arc<tokio::sync::Mutex<WorklistCache>>,
    identity: Arc<GatewayId>,
    wait_replicas: u32,
    /// Where logs go that do not fit in Redis. It is `None` until [`Store::with_files`] is called.
    files: Option<FileStore>,
    log_budget: Arc<LogBudget>,
    log_limit: ByteSize,
    keep_logs: Duration,
    keep_records: Duration,
    record_limits: Arc<RecordLimits>,
}

impl Store {
    /// Returns a handle that keeps older logs in `files`. Any handle that reads or writes logs needs one.
    pub fn with_files(&self, files: FileStore) -> Self {
        Self { files: Some(files), ..self.clone() }
    }

    /// Returns the id that all replicas of this installation share. The id tells the installation from its peers, and
    /// its objects in a cluster from those of another installation.
    pub fn identity(&self) -> &GatewayId {
        &self.identity
    }

    pub async fn ping(&self) -> Result<(), Error> {
        Ok(self.redis().ping().await?)
    }

    pub fn subscribe(&self, topic: Topic<'_>) -> Subscription {
        self.wakeups.subscribe(topic)
    }

    pub fn subscribe_to_log_readers(&self) -> tokio::sync::broadcast::Receiver<LogReaderSeen> {
        self.wakeups.log_readers.subscribe()
    }

    async fn publish(&self, message: String) -> Result<(), Error> {
        Ok(self.redis().publish(keys::CHANNEL, message).await?)
    }

    fn redis(&self) -> Connection {
        self.redis.clone()
    }

    /// Runs a pipeline and returns one reply for each command. Unlike Redis, it accepts an empty pipeline.
    async fn run_pipeline<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<Vec<T>, Error> {
        if commands.is_empty() {
            return Ok(Vec::new());
        }
        Ok(commands.query_async(&mut self.redis()).await?)
    }

    /// Reads up to `count` entries with `command`, which is `XRANGE` or `XREVRANGE`.
    async fn read_stream(
        &self,
        command: &str,
        stream: &str,
        from: &str,
        to: &str,
        count: u32,
    ) -> Result<Vec<StreamEntry>, Error> {
        let mut range = redis::cmd(command);
        range.arg(stream).arg(from).arg(to).arg("COUNT").arg(count);
        Ok(range.query_async(&mut self.redis()).await?)
    }
}
