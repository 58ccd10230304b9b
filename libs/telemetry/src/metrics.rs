//! Every Prometheus metric of the gateway.
//!
//! Counters and histograms are updated as things happen. Gauges are read afresh for each [`Scrape`].
//! No label holds a job or a user, so the number of series stays small.

use std::{
    collections::BTreeMap,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use tolvo_model::{ClusterName, PoolName};

/// The media type of [`Scrape::into_text`].
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Histogram buckets, in seconds, for requests and calls to the store.
const LATENCY_BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0];
/// Histogram buckets, in seconds, for the time that a task waits to start.
const QUEUE_WAIT_BUCKETS: [f64; 9] = [1.0, 5.0, 30.0, 120.0, 600.0, 1800.0, 7200.0, 28_800.0, 86_400.0];

type Labels<const N: usize> = [(&'static str, String); N];
type GaugeFamily = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

/// The metrics that accumulate over the life of the process.
struct ProcessMetrics {
    requests: Family<Labels<2>, Counter>,
    request_latency: Family<Labels<1>, Histogram>,
    store_latency: Histogram,
    store_errors: Counter,
    queue_waits: Family<Labels<2>, Histogram>,
    polls: Family<Labels<1>, Counter>,
    poll_errors: Family<Labels<1>, Counter>,
    /// For each loop that copies a cluster's logs, the time since which the copy has been
    /// behind, or `None` if it has caught up.
    logs_behind_since: Mutex<BTreeMap<(ClusterName, u64), Option<Instant>>>,
}

static METRICS: LazyLock<ProcessMetrics> = LazyLock::new(|| ProcessMetrics {
    requests: Family::default(),
    request_latency: Family::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS)),
    store_latency: Histogram::new(LATENCY_BUCKETS),
    store_errors: Counter::default(),
    queue_waits: Family::new_with_constructor(|| Histogram::new(QUEUE_WAIT_BUCKETS)),
    polls: Family::default(),
    poll_errors: Family::default(),
    logs_behind_since: Mutex::default(),
});

impl ProcessMetrics {
    fn register(&self, registry: &mut Registry) {
        registry.register("requests", "Requests that were answered", self.requests.clone());
        registry.register("request_seconds", "Time until a response began", self.request_latency.clone());
        registry.register(
            "store_call_seconds",
            "Duration of round trips to Redis",
            self.store_latency.clone(),
        );
        registry.register("store_errors", "Round trips to Redis that failed", self.store_errors.clone());
        registry.register(
            "wait_seconds",
            "Time from a job's acceptance to the first start of a task",
            self.queue_waits.clone(),
        );
        registry.register("polls", "Polls of a cluster's jobs", self.polls.clone());
        registry.register("poll_errors", "Polls that got no status for some job", self.poll_errors.clone());
    }
}

/// Records an answered request. `operation` is the name of its route. A long poll is given no
/// `latency`, because it waits on purpose.
pub fn record_request(operation: &str, status: u16, latency: Option<Duration>) {
    let operation = ("operation", operation.to_owned());
    if let Some(latency) = latency {
        METRICS
            .request_latency
            .get_or_create(std::array::from_ref(&operation))
            .observe(latency.as_secs_f64());
    }
    METRICS.requests.get_or_create(&[operation, ("status", status.to_string())]).inc();
}

/// Records one round trip to Redis.
pub fn record_store_call(latency: Duration, has_failed: bool) {
    METRICS.store_latency.observe(latency.as_secs_f64());
    if has_failed {
        METRICS.store_errors.inc();
    }
}

/// Records how long a task waited before its first start.
pub fn record_task_started(cluster: &ClusterName, pool: &PoolName, waited: Duration) {
    let labels = [("cluster", cluster.to_string()), ("pool", pool.to_string())];
    METRICS.queue_waits.get_or_create(&labels).observe(waited.as_secs_f64());
}

/// Records one poll of a cluster's jobs.
pub fn record_poll(cluster: &ClusterName, has_failed: bool) {
    let labels = [("cluster", cluster.to_string())];
    METRICS.polls.get_or_create(&labels).inc();
    // Adding zero creates the series, so that it exists before the first error.
    METRICS.poll_errors.get_or_create(&labels).inc_by(has_failed.into());
}

/// Tracks how far one loop that copies a cluster's logs is behind. The cluster's series shows the loop that is furthest
/// behind. Dropping the last tracker removes the series, so a replica reports the lag only while it copies those logs.
pub struct LogLag {
    cluster: ClusterName,
    id: u64,
}

impl LogLag {
    /// Starts with a lag of zero.
    pub fn new(cluster: &ClusterName) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let lag = Self { cluster: cluster.clone(), id: NEXT_ID.fetch_add(1, Ordering::Relaxed) };
        lag.caught_up();
        lag
    }

    /// Marks the start of a read. The lag counts from here, so that a call which hangs shows too.
    pub fn reading(&self) {
        METRICS.logs_behind_since.lock().entry(self.key()).or_default().get_or_insert_with(Instant::now);
    }

    /// Resets the lag to zero.
    pub fn caught_up(&self) {
        METRICS.logs_behind_since.lock().insert(self.key(), None);
    }

    fn key(&self) -> (ClusterName, u64) {
        (self.cluster.clone(), self.id)
    }
}

impl Drop for LogLag {
    fn drop(&mut self) {
        METRICS.logs_behind_since.lock().remove(&self.key());
    }
}

/// A gauge whose value is read afresh for each scrape.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum GaugeKind {
    StoreUp,
    Jobs,
    Tasks,
    ClusterUp,
    InventoryAge,
    FreeDevices,
    Devices,
    SshConnections,
    LogLag,
    LogBytes,
    LogMemoryBudget,
}

impl GaugeKind {
    const fn name_and_help(self) -> (&'static str, &'static str) {
        match self {
            Self::StoreUp => ("store_up", "Whether the store answered this scrape"),
            Self::Jobs => ("jobs", "Jobs whose records are kept, by state"),
            Self::Tasks => ("tasks", "Tasks that have been placed and have not ended"),
            Self::ClusterUp => ("cluster_up", "Whether the cluster's last inventory succeeded"),
            Self::InventoryAge => {
                ("view_age_seconds", "Time since the cluster's last inventory or health check")
            }
            Self::FreeDevices => ("pool_free_devices", "Free accelerators in the pool"),
            Self::Devices => ("pool_devices", "All accelerators in the pool, whether free or in use"),
            Self::SshConnections => ("ssh_connections", "This replica's open connections to the login host"),
            Self::LogBytes => ("log_bytes", "Size of the logs in Redis's memory and in the file store"),
            Self::LogMemoryBudget => ("log_memory_budget_bytes", "Memory that logs may take in Redis"),
            Self::LogLag => {
                ("log_lag_seconds", "Time for which the copy of the cluster's logs has been behind")
            }
        }
    }
}

/// Collects the gauges of one scrape, and renders them together with the process's other metrics.
#[derive(Default)]
pub struct Scrape {
    gauges: BTreeMap<GaugeKind, GaugeFamily>,
}

impl Scrape {
    /// Adds `amount` to the series with these labels, which starts at zero.
    pub fn add(&mut self, gauge: GaugeKind, labels: &[(&'static str, &str)], amount: impl Into<f64>) {
        let labels = labels.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        self.gauges.entry(gauge).or_default().get_or_create(&labels).inc_by(amount.into());
    }

    /// Renders all metrics in the OpenMetrics text format.
    pub fn into_text(mut self) -> String {
        let mut lags = BTreeMap::<ClusterName, f64>::new();
        for ((cluster, _), behind_since) in METRICS.logs_behind_since.lock().iter() {
            let lag = lags.entry(cluster.clone()).or_default();
            *lag = lag.max(behind_since.map_or(0.0, |since| since.elapsed().as_secs_f64()));
        }
        for (cluster, lag) in lags {
            self.add(GaugeKind::LogLag, &[("cluster", cluster.as_str())], lag);
        }

        let mut registry = Registry::with_prefix("tolvo");
        METRICS.register(&mut registry);
        for (gauge, family) in self.gauges {
            let (name, help) = gauge.name_and_help();
            registry.register(name, help, family);
        }

        let mut output = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut output, &registry);
        output
    }
}
