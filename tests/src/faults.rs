//! Injects faults between the engine and a real backend.

use std::{
    future::pending,
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use tokio::{sync::Notify, time::timeout};
use tolvo_backend::{
    Backend, Capabilities, CleanupOutcome, ClusterError, JobFiles, Launch, LogRead, LogRequest, NodeFiles,
    PollSchedule, StagedFiles, UploadStaging, async_trait,
};
use tolvo_files::{ByteStream, FileScript, Listing, RemoteArchive, download::Source};
use tolvo_model::{
    JobSpec, Timestamp,
    cleanup::PendingCleanup,
    cluster::Inventory,
    identity::RunAs,
    kept_files::WorkingFiles,
    observation::{Observation, SubmitError, SubmitOutcome, WithdrawOutcome},
    record::Attempt,
};

use crate::DEADLINE;

/// A fault that a test can inject. A `Halt` fault blocks the backend call forever. Stopping the gateway then
/// leaves the store and the cluster as if the gateway had been killed at that point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    HaltBeforePrepare,
    HaltAfterPrepare,
    HaltBeforeSubmit,
    HaltBeforeStage,
    /// The connection breaks while outputs are sent.
    CutOffOutputs,
    /// The output archive ends early, and no error is reported.
    TruncateOutputs,
    /// One output collection blocks until the test calls [`Faults::resume`].
    PauseCollection,
    HaltAfterSubmit,
    HaltBeforeWithdraw,
    HaltAfterWithdraw,
    /// A submit never reaches the cluster, and the engine is told that its outcome is unknown.
    LoseRequest,
    /// A submit reaches the cluster, but the engine is told that its outcome is unknown.
    LoseReply,
    /// A submit is sent twice, as when a stalled replica resumes and sends what another has already sent.
    SendTwice,
}

/// Injects at most one fault, once. It also gives a test direct access to the real backend.
#[derive(Clone, Default)]
pub struct Faults(Arc<State>);

#[derive(Default)]
struct State {
    /// The fault that has yet to be triggered.
    armed: Mutex<Option<Fault>>,
    triggered: Notify,
    resumed: Notify,
    backend: Mutex<Option<Arc<dyn Backend>>>,
    last_launch: Mutex<Option<Launch>>,
}

impl Faults {
    pub fn armed_with(fault: Fault) -> Self {
        Self(Arc::new(State { armed: Mutex::new(Some(fault)), ..State::default() }))
    }

    /// Waits until the fault has been triggered.
    pub async fn wait_until_triggered(&self) {
        timeout(DEADLINE, self.0.triggered.notified()).await.unwrap();
    }

    /// Lets the collection that [`Fault::PauseCollection`] blocked continue.
    pub fn resume(&self) {
        self.0.resumed.notify_one();
    }

    /// Returns the real backend, whose calls bypass the fault.
    pub fn backend(&self) -> Arc<dyn Backend> {
        self.0.backend.lock().unwrap().clone().unwrap()
    }

    /// Returns the launch that the engine most recently asked the backend to prepare.
    pub fn last_launch(&self) -> Launch {
        self.0.last_launch.lock().unwrap().clone().unwrap()
    }

    pub(crate) fn wrap(&self, inner: Arc<dyn Backend>) -> Arc<dyn Backend> {
        *self.0.backend.lock().unwrap() = Some(inner.clone());
        Arc::new(FaultyBackend { inner, state: self.0.clone() })
    }
}

/// Forwards every call to the real backend, except where the armed fault applies.
struct FaultyBackend {
    inner: Arc<dyn Backend>,
    state: Arc<State>,
}

impl FaultyBackend {
    /// Returns whether `fault` is the armed fault. If so, it disarms the fault and notifies the test.
    fn trigger(&self, fault: Fault) -> bool {
        let is_armed = self.state.armed.lock().unwrap().take_if(|armed| *armed == fault).is_some();
        if is_armed {
            self.state.triggered.notify_one();
        }
        is_armed
    }

    async fn halt_if(&self, fault: Fault) {
        if self.trigger(fault) {
            pending().await
        }
    }
}

#[async_trait]
impl Backend for FaultyBackend {
    async fn prepare(&self, launch: &Launch) -> Result<(), SubmitError> {
        *self.state.last_launch.lock().unwrap() = Some(launch.clone());
        self.halt_if(Fault::HaltBeforePrepare).await;
        self.inner.prepare(launch).await?;
        self.halt_if(Fault::HaltAfterPrepare).await;
        Ok(())
    }

    async fn submit(&self, launches: &[Launch], expires_at: Timestamp) -> Vec<SubmitOutcome> {
        let unknown = vec![SubmitOutcome::Unknown("the connection broke".to_owned()); launches.len()];
        self.halt_if(Fault::HaltBeforeSubmit).await;
        if self.trigger(Fault::LoseRequest) {
            return unknown;
        }
        let send = || self.inner.submit(launches, expires_at);
        let outcomes = if self.trigger(Fault::SendTwice) {
            let (_first, second) = tokio::join!(send(), send());
            second
        } else {
            send().await
        };
        self.halt_if(Fault::HaltAfterSubmit).await;
        if self.trigger(Fault::LoseReply) { unknown } else { outcomes }
    }

    async fn inventory(
        &self,
        grants: &[RunAs],
        previous: Option<&Inventory>,
    ) -> Result<Inventory, ClusterError> {
        self.inner.inventory(grants, previous).await
    }

    fn render(&self, launch: &Launch) -> String {
        self.inner.render(launch)
    }

    async fn observe(&self, attempts: &[&Attempt]) -> Vec<Observation> {
        self.inner.observe(attempts).await
    }

    async fn read_logs(&self, requests: &[LogRequest<'_>]) -> Vec<Result<LogRead, ClusterError>> {
        self.inner.read_logs(requests).await
    }

    fn files(&self) -> &dyn JobFiles {
        self
    }

    async fn cancel(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        self.inner.cancel(attempts).await
    }

    async fn withdraw(&self, attempts: &[&Attempt]) -> Vec<Result<WithdrawOutcome, ClusterError>> {
        self.halt_if(Fault::HaltBeforeWithdraw).await;
        let outcomes = self.inner.withdraw(attempts).await;
        self.halt_if(Fault::HaltAfterWithdraw).await;
        outcomes
    }

    async fn clean(&self, cleanups: &[&PendingCleanup]) -> Vec<Result<CleanupOutcome, ClusterError>> {
        self.inner.clean(cleanups).await
    }

    fn capabilities(&self) -> Capabilities<'_> {
        let inner = self.inner.capabilities();
        Capabilities { upload_staging: inner.upload_staging.and(Some(self as &dyn UploadStaging)), ..inner }
    }

    fn poll_schedule(&self) -> &PollSchedule {
        self.inner.poll_schedule()
    }
}

#[async_trait]
impl JobFiles for FaultyBackend {
    async fn collect(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        node: u32,
        script: &FileScript,
    ) -> Result<NodeFiles, ClusterError> {
        if self.trigger(Fault::PauseCollection) {
            self.state.resumed.notified().await;
        }
        let damage = |stream: ByteStream| {
            if self.trigger(Fault::CutOffOutputs) {
                let reset = futures::stream::iter([Err(std::io::ErrorKind::ConnectionReset.into())]);
                stream.take(1).chain(reset).boxed()
            } else if self.trigger(Fault::TruncateOutputs) {
                stream.take(1).map(|chunk| chunk.map(|bytes| bytes.slice(..bytes.len() / 2))).boxed()
            } else {
                stream
            }
        };
        Ok(match self.inner.files().collect(attempt, spec, node, script).await? {
            NodeFiles::ScriptReply(stream) => NodeFiles::ScriptReply(damage(stream)),
            NodeFiles::Collected(Some(archive), collected) => NodeFiles::Collected(
                Some(RemoteArchive { bytes: damage(archive.bytes), ..archive }),
                collected,
            ),
            other => other,
        })
    }

    async fn measure(&self, attempt: &Attempt) -> Result<Option<WorkingFiles>, ClusterError> {
        self.inner.files().measure(attempt).await
    }

    async fn list(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Listing>, ClusterError> {
        self.inner.files().list(attempt, paths).await
    }

    async fn read(&self, attempt: &Attempt, paths: &[String]) -> Result<Option<Vec<Source>>, ClusterError> {
        self.inner.files().read(attempt, paths).await
    }

    async fn remove(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        self.inner.files().remove(attempts).await
    }
}

#[async_trait]
impl UploadStaging for FaultyBackend {
    async fn stage(&self, attempt: &Attempt, files: &StagedFiles) -> Result<(), ClusterError> {
        self.halt_if(Fault::HaltBeforeStage).await;
        self.inner.capabilities().upload_staging.unwrap().stage(attempt, files).await
    }

    async fn fail_staging(&self, attempt: &Attempt, reason: &str) -> Result<(), ClusterError> {
        self.inner.capabilities().upload_staging.unwrap().fail_staging(attempt, reason).await
    }
}
