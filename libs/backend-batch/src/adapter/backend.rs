//! Implements the calls that every adapter has. The longer ones are in modules of their own.

use tolvo_backend::{
    Backend, Capabilities, CleanupOutcome, ClusterError, JobFiles, Launch, LogRead, LogRequest, PollSchedule,
    async_trait,
};
use tolvo_model::{
    Timestamp,
    cleanup::PendingCleanup,
    cluster::Inventory,
    identity::RunAs,
    observation::{Observation, SubmitError, SubmitOutcome, WithdrawOutcome},
    record::Attempt,
};

use super::{
    batching::{UNLIMITED, in_batches_by_account},
    cluster::BatchCluster,
};
use crate::{
    accounts::AccountError,
    logs::{self, LogParser},
    transport::{Account, NativeJobRef, Operation, Reply},
    wrapper,
};

/// The most output that one round trip brings back, from all logs together.
const MAX_LOG_BYTES_PER_CALL: u64 = 4 << 20;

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
        let requests =
            requests.iter().map(|request| (Account::of(&request.attempt.assignment.access), request));
        let requests = requests.collect();
        in_batches_by_account(requests, UNLIMITED, |account, batch| self.read_logs_of_account(account, batch))
            .await
    }

    async fn cancel(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        let results = self.run_each(for_each_native_job(attempts, Operation::Cancel)).await;
        results.into_iter().map(|result| result.map(drop)).collect()
    }

    async fn withdraw(&self, attempts: &[&Attempt]) -> Vec<Result<WithdrawOutcome, ClusterError>> {
        let results = self.run_each(for_each_native_job(attempts, Operation::Withdraw)).await;
        results.into_iter().map(|result| result.map(parse_withdraw_reply)).collect()
    }

    async fn clean(&self, cleanups: &[&PendingCleanup]) -> Vec<Result<CleanupOutcome, ClusterError>> {
        let mut operations = Vec::new();
        for cleanup in cleanups {
            let operation = Operation::Clean { attempt: cleanup.name.clone(), submissions: cleanup.sends };
            operations.push((Account::of(&cleanup.access), operation));
        }
        let results = self.run_each(operations).await;
        results.into_iter().map(|result| result.map(parse_clean_reply)).collect()
    }

    fn files(&self) -> &dyn JobFiles {
        self
    }

    fn poll_schedule(&self) -> &PollSchedule {
        &self.schedule
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            access_check: Some(self),
            directory_holds: None,
            orphan_sweep: None,
            port_forwarding: Some(self),
            ssh_metrics: self.transport.ssh_metrics(),
            upload_staging: None,
        }
    }
}

impl BatchCluster {
    async fn read_logs_of_account(
        &self,
        account: Account<'_>,
        requests: Vec<&LogRequest<'_>>,
    ) -> Vec<Result<LogRead, ClusterError>> {
        let positions: Vec<_> = requests.iter().map(|request| logs::position(request)).collect();
        let replies = match self.transport.read_logs(account, &positions, MAX_LOG_BYTES_PER_CALL).await {
            Ok(replies) => replies,
            Err(error) => return vec![Err(error); requests.len()],
        };

        let parser = LogParser {
            file_visibility: self.timeouts.file_visibility,
            kill_message_is_late: self.scheduler.delivers_kill_message_late(),
            now: Timestamp::now(),
        };
        parser.parse(&requests, &replies)
    }
}

fn for_each_native_job<'a>(
    attempts: &[&'a Attempt],
    operation: fn(NativeJobRef) -> Operation,
) -> Vec<(Account<'a>, Operation)> {
    let with_account = |attempt: &&'a Attempt| {
        (Account::of(&attempt.assignment.access), operation(NativeJobRef::of(attempt)))
    };
    attempts.iter().map(with_account).collect()
}

fn parse_withdraw_reply(reply: Reply) -> WithdrawOutcome {
    if reply.stdout.ends_with(b"withdrawn\n") {
        WithdrawOutcome::NeverStarted
    } else {
        WithdrawOutcome::Started
    }
}

fn parse_clean_reply(reply: Reply) -> CleanupOutcome {
    if reply.stdout.ends_with(b"kept\n") {
        CleanupOutcome::FilesRemain
    } else {
        CleanupOutcome::NothingRemains
    }
}
