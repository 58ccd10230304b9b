//! The real gateway with a simulated backend in place of each cluster, for work at a scale that no test bed reaches.

mod in_memory;
mod on_disk;

use std::{path::Path, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};
use tolvo_backend::{
    Backend, Capabilities, CleanupOutcome, ClusterError, ClusterErrorKind, JobFiles, Launch, LogRead,
    LogRequest, NodeFiles, PollSchedule, async_trait,
};
use tolvo_files::{FileScript, Listing, download::Source};
use tolvo_gateway::{Config, Gateway};
use tolvo_model::{
    AttemptName, Cpus, JobSpec, Timestamp,
    cleanup::PendingCleanup,
    cluster::Inventory,
    identity::RunAs,
    kept_files::WorkingFiles,
    observation::{Observation, SubmitError, SubmitOutcome, WithdrawOutcome},
    pool::Pool,
    record::Attempt,
};

use self::{in_memory::InMemory, on_disk::OnDisk};
pub use self::{
    in_memory::{BRIEF, CHATTY, LINE_BYTES},
    on_disk::{exit_code_of_task, log_of_task, tasks_that_ran},
};

/// The variable that selects the simulation. It is [`WATCHED`], [`POLLED`], or the directory of clusters that several
/// replicas share.
pub const MODE_VARIABLE: &str = "TOLVO_SIMULATED_CLUSTERS";
/// Clusters in memory that signal their changes, as Kubernetes does.
pub const WATCHED: &str = "watched";
/// Clusters in memory that have to be asked about every job in every poll, as batch clusters do.
pub const POLLED: &str = "polled";

/// Returns the configuration of `count` clusters, and the lines that grant all of them to a project.
pub fn cluster_sections(count: usize) -> (String, String) {
    // No connection is ever made to this host, because the simulated backend replaces the real one.
    let settings = "kind = 'slurm'\nssh = { host = 'simulated.invalid', user = 'gateway' }";
    let section = |number| format!("[clusters.c{number}]\n{settings}\n");
    let grant = |number| format!("clusters.c{number}.shared_user = 'worker'\n");
    ((0..count).map(section).collect(), (0..count).map(grant).collect())
}

/// Runs a gateway until it gets SIGTERM.
pub async fn serve(config_file: &Path, mode: String) {
    let mut stop = signal(SignalKind::terminate()).unwrap();
    let stand_in = move |_| -> Arc<dyn Backend> {
        match mode.as_str() {
            WATCHED => Arc::new(SimulatedBackend(InMemory::watched())),
            POLLED => Arc::new(SimulatedBackend(InMemory::polled())),
            directory => Arc::new(SimulatedBackend(OnDisk::new(directory.into()))),
        }
    };
    let gateway = Gateway::start_with(Config::load(config_file).unwrap(), stand_in).await.unwrap();
    stop.recv().await;
    gateway.stop().await;
}

/// What the jobs of a simulated cluster do.
trait Simulation: Send + Sync {
    fn schedule(&self) -> &PollSchedule;
    fn submit(&self, launch: &Launch, expires_at: Timestamp) -> SubmitOutcome;
    fn observe(&self, attempt: &Attempt) -> Observation;
    fn read_log(&self, request: &LogRequest) -> LogRead;
    /// Keeps an attempt from starting, unless it has started already.
    fn withdraw(&self, name: &AttemptName) -> WithdrawOutcome;
    fn forget(&self, name: &AttemptName);
}

struct SimulatedBackend<S>(S);

fn unsupported<T>() -> Result<T, ClusterError> {
    Err(ClusterError::new(ClusterErrorKind::Rejected, "a simulated cluster cannot do that"))
}

#[async_trait]
impl<S: Simulation> Backend for SimulatedBackend<S> {
    async fn inventory(&self, _: &[RunAs], _: Option<&Inventory>) -> Result<Inventory, ClusterError> {
        let pool = Pool {
            nodes: 8,
            nodes_up: 8,
            cpus_per_node: Some(Cpus::whole(64)),
            ..Pool::new("cpu".parse().unwrap())
        };
        Ok(Inventory::declared(vec![pool]))
    }

    fn render(&self, launch: &Launch) -> String {
        launch.name.to_string()
    }

    async fn prepare(&self, _: &Launch) -> Result<(), SubmitError> {
        Ok(())
    }

    async fn submit(&self, launches: &[Launch], expires_at: Timestamp) -> Vec<SubmitOutcome> {
        launches.iter().map(|launch| self.0.submit(launch, expires_at)).collect()
    }

    async fn observe(&self, attempts: &[&Attempt]) -> Vec<Observation> {
        attempts.iter().map(|attempt| self.0.observe(attempt)).collect()
    }

    async fn read_logs(&self, requests: &[LogRequest<'_>]) -> Vec<Result<LogRead, ClusterError>> {
        requests.iter().map(|request| Ok(self.0.read_log(request))).collect()
    }

    fn files(&self) -> &dyn JobFiles {
        &NoFiles
    }

    async fn cancel(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        attempts.iter().map(|_| unsupported()).collect()
    }

    async fn withdraw(&self, attempts: &[&Attempt]) -> Vec<Result<WithdrawOutcome, ClusterError>> {
        attempts.iter().map(|attempt| Ok(self.0.withdraw(&attempt.name))).collect()
    }

    async fn clean(&self, cleanups: &[&PendingCleanup]) -> Vec<Result<CleanupOutcome, ClusterError>> {
        for cleanup in cleanups {
            self.0.forget(&cleanup.name);
        }
        vec![Ok(CleanupOutcome::NothingRemains); cleanups.len()]
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            access_check: None,
            directory_holds: None,
            early_staging: None,
            exec: None,
            job_trials: None,
            metered_scheduler: None,
            orphan_sweep: None,
            port_forwarding: None,
            ssh_metrics: None,
            upload_staging: None,
            usage_sampling: None,
            workers: None,
        }
    }

    fn poll_schedule(&self) -> &PollSchedule {
        self.0.schedule()
    }
}

/// Simulated jobs have no working directory.
struct NoFiles;

#[async_trait]
impl JobFiles for NoFiles {
    async fn collect(
        &self,
        _: &Attempt,
        _: &JobSpec,
        _: u32,
        _: &FileScript,
    ) -> Result<NodeFiles, ClusterError> {
        unsupported()
    }

    async fn measure(&self, _: &Attempt) -> Result<Option<WorkingFiles>, ClusterError> {
        Ok(None)
    }

    async fn list(&self, _: &Attempt, _: &[String]) -> Result<Option<Listing>, ClusterError> {
        Ok(None)
    }

    async fn read(&self, _: &Attempt, _: &[String]) -> Result<Option<Vec<Source>>, ClusterError> {
        Ok(None)
    }

    async fn remove(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        vec![Ok(()); attempts.len()]
    }
}
