//! The configuration of batch clusters, and its defaults.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;
use tolvo_backend::{DEFAULT_CACHE_SIZE, PollSchedule, PoolSettings};
use tolvo_model::{ByteSize, FieldError, PoolName, Timespan};
use utoipa::ToSchema;

use crate::{accounts::DEFAULT_MIN_UID, job_dir, status::Timeouts, transport::SshSettings};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// With the time that a poll may be skipped and may take, a change that touches no file then shows within a minute.
const DEFAULT_MAX_POLL_INTERVAL: Duration = Duration::from_secs(45);
/// This is the rate that Slurm's own rate limiter allows one user by default.
const DEFAULT_REQUESTS_PER_MINUTE: u32 = 120;
/// One inventory takes about this many requests.
const MIN_REQUESTS_PER_MINUTE: u32 = 10;
const DEFAULT_LOG_INTERVAL: Duration = Duration::from_millis(250);
const DEFAULT_INVENTORY_INTERVAL: Duration = Duration::from_secs(15);
/// NFS clients remember for up to a minute that a file does not exist.
const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(90);
const DEFAULT_STUCK_AFTER: Duration = Duration::from_secs(300);

const LOCAL_POLL_INTERVAL: Duration = Duration::from_millis(250);
const LOCAL_MAX_POLL_INTERVAL: Duration = Duration::from_secs(20);
const LOCAL_LOG_INTERVAL: Duration = Duration::from_millis(100);
const LOCAL_INVENTORY_INTERVAL: Duration = Duration::from_secs(60);
const LOCAL_TIMEOUTS: Timeouts = Timeouts { file_visibility: Duration::from_secs(3), stuck: Duration::ZERO };

/// The configuration that the adapter itself needs, with all defaults applied.
pub(crate) struct AdapterSettings {
    /// The directory that holds the attempts' directories. It may have `{user}`, and is absolute or relative to
    /// each account's home.
    pub(crate) job_dir: String,
    pub(crate) schedule: PollSchedule,
    pub(crate) poll_intervals: PollIntervals,
    pub(crate) requests_per_minute: u32,
    pub(crate) timeouts: Timeouts,
    pub(crate) staging: StagingSettings,
    pub(crate) min_uid: u32,
}

pub(crate) struct StagingSettings {
    pub(crate) cache_size: ByteSize,
    pub(crate) builds_on_login_host: bool,
}

/// The shortest and the longest time between two polls of an attempt.
#[derive(Clone, Copy)]
pub(crate) struct PollIntervals {
    pub(crate) min: Duration,
    pub(crate) max: Duration,
}

impl PollIntervals {
    fn schedule(self, log_interval: Duration, inventory_interval: Duration) -> PollSchedule {
        PollSchedule::new(self.min, log_interval, inventory_interval).with_resync_interval(self.max)
    }
}

/// The settings of a cluster that is reached over SSH, with `kind = "slurm"` or `kind = "pbs"`.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub struct RemoteSettings {
    pub ssh: SshSettings,
    /// The directory for jobs' files, which the login host and the compute nodes must share. It is relative to each
    /// account's home, or absolute with `{user}` for the account's name.
    pub job_dir: Option<String>,
    /// How much each account's cache in `job_dir` may keep of the files and environments that no job needs.
    pub cache_size: Option<ByteSize>,
    /// Whether environments are built on the login host, as is needed where compute nodes cannot reach the internet.
    #[serde(default)]
    pub build_on_login_host: bool,
    /// The shortest time between two listings of one account's jobs.
    pub poll_interval: Option<Timespan>,
    /// The time between two listings of an account's jobs while none of them changes.
    pub max_poll_interval: Option<Timespan>,
    /// The average number of requests a minute that the gateway may send to the scheduler, for all purposes together.
    pub scheduler_requests_per_minute: Option<u32>,
    pub log_interval: Option<Timespan>,
    pub inventory_interval: Option<Timespan>,
    /// How long a job may be missing, with no sign that it has ended, before it counts as lost.
    pub lost_after: Option<Timespan>,
    /// How long a job may be unable to start before the gateway fails it.
    pub stuck_after: Option<Timespan>,
    /// Accounts with a lower user id are system accounts, and may not run jobs.
    pub min_uid: Option<u32>,
    /// The pools to offer. By default, every pool that is discovered is offered.
    #[serde(default)]
    pub pools: BTreeMap<PoolName, PoolSettings>,
}

impl RemoteSettings {
    /// Returns an error for each key whose value is not usable.
    pub fn check(&self) -> Vec<FieldError> {
        let mut errors = FieldError::for_short_intervals(&[
            ("poll_interval", self.poll_interval),
            ("max_poll_interval", self.max_poll_interval),
            ("log_interval", self.log_interval),
            ("inventory_interval", self.inventory_interval),
        ]);
        errors.extend(self.job_dir.as_deref().and_then(job_dir::check));
        if self.scheduler_requests_per_minute.is_some_and(|rate| rate < MIN_REQUESTS_PER_MINUTE) {
            let message = format!("must be at least {MIN_REQUESTS_PER_MINUTE}");
            errors.push(FieldError::new("scheduler_requests_per_minute", message));
        }
        if self.ssh.key_file.is_some() && self.ssh.ca_key_file.is_some() {
            errors.push(FieldError::new("ssh.ca_key_file", "takes the place of `key_file`; give only one"));
        }
        errors
    }

    pub(crate) fn adapter_settings(&self) -> AdapterSettings {
        let min = self.poll_interval.map_or(DEFAULT_POLL_INTERVAL, Timespan::duration);
        let max = self.max_poll_interval.map_or(DEFAULT_MAX_POLL_INTERVAL, Timespan::duration);
        let poll_intervals = PollIntervals { min, max: max.max(min) };
        AdapterSettings {
            job_dir: job_dir::for_each_account(self.job_dir.as_deref()),
            schedule: poll_intervals.schedule(
                self.log_interval.map_or(DEFAULT_LOG_INTERVAL, Timespan::duration),
                self.inventory_interval.map_or(DEFAULT_INVENTORY_INTERVAL, Timespan::duration),
            ),
            poll_intervals,
            requests_per_minute: self.scheduler_requests_per_minute.unwrap_or(DEFAULT_REQUESTS_PER_MINUTE),
            timeouts: Timeouts {
                file_visibility: self.lost_after.map_or(DEFAULT_LOST_AFTER, Timespan::duration),
                stuck: self.stuck_after.map_or(DEFAULT_STUCK_AFTER, Timespan::duration),
            },
            staging: StagingSettings {
                cache_size: self.cache_size.unwrap_or(DEFAULT_CACHE_SIZE),
                builds_on_login_host: self.build_on_login_host,
            },
            min_uid: self.min_uid.unwrap_or(DEFAULT_MIN_UID),
        }
    }
}

/// The settings of a cluster with `kind = "local"`.
#[derive(Clone, Debug, Deserialize, ToSchema)]
pub struct LocalSettings {
    /// The jobs' home directory, in place of the gateway's own. Jobs read the login scripts in it.
    #[schema(value_type = Option<String>)]
    pub home: Option<PathBuf>,
    /// How much the cache may keep of the files and environments that no job needs.
    pub cache_size: Option<ByteSize>,
    pub pools: BTreeMap<PoolName, PoolSettings>,
}

impl AdapterSettings {
    /// Returns the settings of a local cluster, whose intervals and timeouts are fixed.
    pub(crate) fn local(job_dir: String, cache_size: Option<ByteSize>) -> Self {
        let poll_intervals = PollIntervals { min: LOCAL_POLL_INTERVAL, max: LOCAL_MAX_POLL_INTERVAL };
        Self {
            job_dir,
            schedule: poll_intervals.schedule(LOCAL_LOG_INTERVAL, LOCAL_INVENTORY_INTERVAL),
            poll_intervals,
            // There is no scheduler to protect.
            requests_per_minute: u32::MAX,
            timeouts: LOCAL_TIMEOUTS,
            staging: StagingSettings {
                cache_size: cache_size.unwrap_or(DEFAULT_CACHE_SIZE),
                builds_on_login_host: false,
            },
            min_uid: DEFAULT_MIN_UID,
        }
    }
}
