//! The background loops that move jobs along: one dispatcher chooses pools, each cluster has a leader that talks to
//! it, and housekeeping sends mail and removes what has expired.
//!
//! [`Task::next_steps`](tolvo_model::record::Task::next_steps) decides what a task needs. A loop only collects the steps of its
//! kind, performs them in a batch, and proposes the results to the store as changes. A change that was based on an
//! outdated record is dropped, so any loop may be interrupted at any point, or run on two replicas at once.
//!
//! Nothing here depends on what kind of scheduler a cluster has.

mod backoff;
mod changes;
mod cleanup_times;
mod clock;
mod copy_timeout;
mod dispatch;
mod file_expiry;
mod file_removal;
mod housekeeping;
mod launch;
mod layers;
mod leader;
mod leases;
mod mail;
mod removed_clusters;
mod single_flight;
mod test_job;
mod work;

use std::{collections::BTreeMap, fmt::Display, sync::Arc, time::Duration};

pub use cleanup_times::CleanupTimes;
pub use leases::LEASE_TERM;
pub use mail::{Encryption, MailSettings, Relay, RelayError};
pub use test_job::run_test_job;
use tolvo_auth::Sealer;
use tolvo_backend::Backend;
use tolvo_files::FileStore;
use tolvo_model::{ClusterName, ProjectName, policy::Policy};
use tolvo_store::{Replica, Store};

/// How long an idle loop waits for a wake-up before it looks anyway, because a wake-up can be lost.
const RESYNC_INTERVAL: Duration = Duration::from_secs(3);
/// What users are told about a job whose cluster has been removed from the configuration.
const CLUSTER_NOT_CONFIGURED: &str = "its cluster is no longer configured";

/// A configured cluster.
#[derive(Clone)]
pub struct Cluster {
    pub backend: Arc<dyn Backend>,
    pub times: CleanupTimes,
}

/// Everything that the loops work with. [`Engine::run`] starts them.
pub struct Engine {
    pub store: Store,
    pub files: FileStore,
    pub sealer: Sealer,
    pub mail: Option<Relay>,
    pub policy: Arc<Policy>,
    /// Every project that may have jobs, including those that have left the configuration.
    pub projects: Vec<ProjectName>,
    pub clusters: BTreeMap<ClusterName, Cluster>,
    /// This gateway process, as the other replicas see it.
    pub replica: Replica,
}

impl Engine {
    /// Returns a cluster's cleanup times, or the defaults if the cluster has left the configuration.
    fn cleanup_times(&self, cluster: &ClusterName) -> CleanupTimes {
        self.clusters.get(cluster).map_or(CleanupTimes::DEFAULT, |cluster| cluster.times)
    }
}

/// Whether a round of a loop did all its work. After an incomplete round, the loop pauses before it tries again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RoundOutcome {
    Complete,
    Incomplete,
}

impl RoundOutcome {
    fn complete_if(is_complete: bool) -> Self {
        if is_complete { Self::Complete } else { Self::Incomplete }
    }
}

/// Logs an error as "cannot `action`" and discards it. No error ends a loop, because its next round starts again from
/// the store. The error is formatted with `{:#}`, which for a `ClusterError` adds the cause that users do not see.
fn ok_or_log<T>(action: &str, result: Result<T, impl Display>) -> Option<T> {
    result.inspect_err(|error| tracing::warn!(error = format!("{error:#}"), "cannot {action}")).ok()
}
