//! Implements the calls that every adapter has. The longer ones are in modules of their own.

use tolvo_backend::{
    Backend, Capabilities, CleanupOutcome, ClusterError, JobFiles, JobTrials, Launch, LogRead, LogRequest,
    MeteredScheduler, PollSchedule, async_trait,
};
use tolvo_model::{
    Timestamp,
    cleanup::PendingCleanup,
    cluster::Inventory,
    identity::RunAs,
    observation::{Observation, SubmitError, SubmitOutcome, WithdrawOutcome},
    record::Attempt,
};

use super::cluster::BatchCluster;
use crate::{accounts::AccountError, transport::Account, wrapper};

#[async_trait]
impl Backend for BatchCluster {
    async fn inventory(
        &self,
        grants: &[RunAs],
        previous: Option<&Inventory>,
    ) -> Result<Inventory, ClusterError> {
        let mut inventory = self.take_inventory().await?;
        self.add_account_access(&mut inventory, grants, previous).await;
        Ok(inventory)
    }

    fn render(&self, launch: &Launch) -> String {
        let directives = self.scheduler.directives(&self.scheduler.submit_options(launch)).join("\n");
        let task = wrapper::task_file(launch, self.scheduler.kind());
        let mut text = format!("#!/bin/bash\n{directives}\n\n# Tolvo's wrapper runs this task:\n{task}");

        let script = wrapper::user_script(&launch.job.spec);
        if !script.is_empty() {
            text.push_str("\n# The script:\n");
            text.push_str(script);
        }
        text
    }

    async fn prepare(&self, launch: &Launch) -> Result<(), SubmitError> {
        let account = Account::of(&launch.assignment.access);
        self.account_guard.check(&*self.transport, account).await.map_err(AccountError::into_submit_error)?;
        self.transport.check_login(account).await.map_err(ClusterError::into_submit_error)?;
        self.check_account_access(launch).await
    }

    async fn submit(&self, launches: &[Launch], expires_at: Timestamp) -> Vec<SubmitOutcome> {
        self.submit_attempts(launches, expires_at).await
    }

    async fn observe(&self, attempts: &[&Attempt]) -> Vec<Observation> {
        self.observe_attempts(attempts).await
    }

    async fn read_logs(&self, requests: &[LogRequest<'_>]) -> Vec<Result<LogRead, ClusterError>> {
        self.read_attempt_logs(requests).await
    }

    async fn cancel(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        self.cancel_attempts(attempts).await
    }

    async fn withdraw(&self, attempts: &[&Attempt]) -> Vec<Result<WithdrawOutcome, ClusterError>> {
        self.withdraw_attempts(attempts).await
    }

    async fn clean(&self, cleanups: &[&PendingCleanup]) -> Vec<Result<CleanupOutcome, ClusterError>> {
        self.clean_attempts(cleanups).await
    }

    fn files(&self) -> &dyn JobFiles {
        self
    }

    fn poll_schedule(&self) -> &PollSchedule {
        &self.schedule
    }

    fn capabilities(&self) -> Capabilities<'_> {
        let is_remote = !self.scheduler.kind().descriptor().runs_on_gateway_host();
        Capabilities {
            access_check: Some(self),
            directory_holds: None,
            early_staging: Some(self),
            exec: Some(self),
            job_trials: is_remote.then_some(self as &dyn JobTrials),
            metered_scheduler: is_remote.then_some(self as &dyn MeteredScheduler),
            orphan_sweep: None,
            port_forwarding: Some(self),
            ssh_metrics: self.transport.ssh_metrics(),
            upload_staging: None,
            usage_sampling: Some(self),
            workers: Some(self),
        }
    }
}
