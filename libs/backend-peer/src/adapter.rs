//! Implements the backend's trait for a lender.

use futures::{StreamExt, stream};
use tolvo_backend::{
    Backend, Capabilities, CleanupOutcome, ClusterError, ClusterErrorKind, JobFiles, Launch, LogRead,
    LogRequest, PollSchedule, async_trait,
};
use tolvo_client::LoanAction;
use tolvo_model::{
    Timestamp,
    cleanup::PendingCleanup,
    cluster::Inventory,
    identity::RunAs,
    observation::{Observation, SubmitError, SubmitOutcome, WithdrawOutcome},
    record::Attempt,
};

use crate::{
    cluster::PeerCluster,
    connection::{Session, configuration_error},
    inventory,
    loans::LoanRef,
    status, submit,
};

const MAX_CONCURRENT_SUBMITS: usize = 8;

impl PeerCluster {
    /// Checks that the lender is another gateway, and that the token is for the project that each grant names.
    fn check_configuration(&self, session: &Session, grants: &[RunAs]) -> Result<(), ClusterError> {
        let name = &self.lender.name;
        if session.account.lender == self.own_id {
            return Err(configuration_error(format!("{name} is this gateway itself, or uses its store")));
        }
        for grant in grants {
            if let RunAs::Peer { project } = grant
                && *project != session.project
            {
                return Err(configuration_error(format!(
                    "the token for {name} is for its project `{}`, and a grant names `{project}`",
                    session.project
                )));
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for PeerCluster {
    async fn inventory(&self, grants: &[RunAs], _: Option<&Inventory>) -> Result<Inventory, ClusterError> {
        let session = self.lender.refresh_session().await?;
        self.check_configuration(&session, grants)?;

        let offer = session.client.offer().await.map_err(|error| self.lender.cluster_error(&error))?.value;
        if offer.is_incomplete && offer.clusters.is_empty() {
            let message = format!("{} has not heard from its own clusters yet", self.lender.name);
            return Err(ClusterError::new(ClusterErrorKind::NotReady, message));
        }
        Ok(inventory::from_offer(offer, &session.account, &self.own_id))
    }

    fn render(&self, launch: &Launch) -> String {
        format!("{:#}\n", serde_json::json!(submit::spec_for_lender(launch)))
    }

    async fn prepare(&self, launch: &Launch) -> Result<(), SubmitError> {
        self.prepare_loan(launch).await
    }

    async fn submit(&self, launches: &[Launch], expires_at: Timestamp) -> Vec<SubmitOutcome> {
        let requests: Vec<_> = launches.iter().map(|launch| self.submit_loan(launch, expires_at)).collect();
        stream::iter(requests).buffered(MAX_CONCURRENT_SUBMITS).collect().await
    }

    async fn observe(&self, attempts: &[&Attempt]) -> Vec<Observation> {
        let results = self.act_on_attempts(LoanAction::Read, attempts).await;
        if results.iter().any(Result::is_ok)
            && let Ok(session) = self.lender.session().await
        {
            self.watch.ensure_running(session);
        }
        results.into_iter().map(|result| status::observation(&self.lender.name, result)).collect()
    }

    async fn read_logs(&self, requests: &[LogRequest<'_>]) -> Vec<Result<LogRead, ClusterError>> {
        self.read_loan_logs(requests).await
    }

    fn files(&self) -> &dyn JobFiles {
        self
    }

    async fn cancel(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        let results = self.act_on_attempts(LoanAction::Cancel, attempts).await;
        results.into_iter().map(|result| result.map(drop)).collect()
    }

    async fn withdraw(&self, attempts: &[&Attempt]) -> Vec<Result<WithdrawOutcome, ClusterError>> {
        let results = self.act_on_attempts(LoanAction::Withdraw, attempts).await;
        results
            .into_iter()
            .zip(attempts)
            .map(|(result, attempt)| status::withdrawal_result(attempt, result?))
            .collect()
    }

    async fn clean(&self, cleanups: &[&PendingCleanup]) -> Vec<Result<CleanupOutcome, ClusterError>> {
        let loans: Vec<LoanRef> =
            cleanups.iter().map(|cleanup| LoanRef { key: &cleanup.name, account: None }).collect();
        let results = self.act_on_loans(LoanAction::Release, &loans).await;
        results
            .into_iter()
            .map(|result| match result? {
                None => Ok(CleanupOutcome::NothingRemains),
                Some(_) => {
                    Err(ClusterError::new(ClusterErrorKind::NotReady, "the lender is still ending the job"))
                }
            })
            .collect()
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            access_check: None,
            directory_holds: None,
            early_staging: Some(self),
            exec: Some(self),
            job_trials: None,
            metered_scheduler: None,
            orphan_sweep: None,
            port_forwarding: Some(self),
            ssh_metrics: None,
            upload_staging: None,
            usage_sampling: Some(self),
            workers: None,
        }
    }

    fn poll_schedule(&self) -> &PollSchedule {
        &self.schedule
    }
}
