//! Cancels, withdraws and cleans up attempts, within the budget of requests to the scheduler.

use futures::future::join_all;
use tolvo_backend::{CleanupOutcome, ClusterError};
use tolvo_model::{
    State,
    cleanup::PendingCleanup,
    native_array::{ElementId, NATIVE_ARRAY_TASKS},
    observation::WithdrawOutcome,
    record::Attempt,
};

use super::{
    batching::{MAX_OPERATIONS_PER_CALL, UNLIMITED, in_batches_by_account},
    cluster::BatchCluster,
    request_budget::Purpose,
};
use crate::{
    scheduler::RequestCost,
    transport::{Account, NativeJobRef, Operation, Reply},
};

/// How many native arrays of the usual size the attempts of one call can belong to.
const MAX_ARRAYS_PER_CALL: usize = MAX_OPERATIONS_PER_CALL.div_ceil(NATIVE_ARRAY_TASKS) + 1;

impl BatchCluster {
    pub(super) async fn cancel_attempts(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        let results = self.stop_each(attempts, Operation::Cancel).await;
        results.into_iter().map(|result| result.map(drop)).collect()
    }

    pub(super) async fn withdraw_attempts(
        &self,
        attempts: &[&Attempt],
    ) -> Vec<Result<WithdrawOutcome, ClusterError>> {
        let results = self.stop_each(attempts, Operation::Withdraw).await;
        results.into_iter().map(|result| result.map(parse_withdraw_reply)).collect()
    }

    pub(super) async fn clean_attempts(
        &self,
        cleanups: &[&PendingCleanup],
    ) -> Vec<Result<CleanupOutcome, ClusterError>> {
        let cleanups = cleanups.iter().map(|cleanup| (Account::of(&cleanup.access), *cleanup)).collect();
        in_batches_by_account(cleanups, UNLIMITED, |account, batch| self.clean_in_account(account, batch))
            .await
    }

    async fn stop_each(
        &self,
        attempts: &[&Attempt],
        operation: fn(NativeJobRef) -> Operation,
    ) -> Vec<Result<Reply, ClusterError>> {
        let by_account =
            attempts.iter().map(|attempt| (Account::of(&attempt.assignment.access), *attempt)).collect();
        in_batches_by_account(by_account, UNLIMITED, |account, batch| {
            self.stop_in_account(account, batch, operation)
        })
        .await
    }

    /// One request cancels many waiting elements of a native array. They go first, so that few more of them start.
    async fn stop_in_account(
        &self,
        account: Account<'_>,
        attempts: Vec<&Attempt>,
        operation: fn(NativeJobRef) -> Operation,
    ) -> Vec<Result<Reply, ClusterError>> {
        let operations = |of_waiting_elements: bool| {
            let chosen = attempts.iter().filter(|attempt| is_waiting_element(attempt) == of_waiting_elements);
            chosen.map(|attempt| operation(NativeJobRef::of(attempt))).collect()
        };
        let cost = self.scheduler.cancel_cost();
        let cost_of_elements = RequestCost::per_call(cost.of(MAX_ARRAYS_PER_CALL));
        let mut of_elements =
            self.stop_within_budget(account, operations(true), cost_of_elements).await.into_iter();
        let mut of_others = self.stop_within_budget(account, operations(false), cost).await.into_iter();

        let result_of = |attempt: &&Attempt| {
            if is_waiting_element(attempt) { of_elements.next() } else { of_others.next() }
        };
        attempts.iter().filter_map(result_of).collect()
    }

    /// The account queues for one turn at a time, so its many cancels do not delay those of another account.
    async fn stop_within_budget(
        &self,
        account: Account<'_>,
        mut operations: Vec<Operation>,
        cost: RequestCost,
    ) -> Vec<Result<Reply, ClusterError>> {
        let max_jobs_at_once = self.site_features().max_jobs_at_once();

        let mut results = Vec::new();
        while !operations.is_empty() {
            if let Err(error) = self.transport.check_login(account).await {
                results.extend(vec![Err(error); operations.len()]);
                break;
            }
            let wanted = operations.len().min(max_jobs_at_once);
            let mut allowed = self.budget.take_up_to(Purpose::Cancel, cost, wanted).await;

            let mut calls = Vec::new();
            while allowed > 0 {
                if !calls.is_empty() {
                    self.budget.charge(cost.per_call);
                }
                let size = allowed.min(MAX_OPERATIONS_PER_CALL);
                calls.push(self.run_batch(account, operations.drain(..size).collect()));
                allowed -= size;
            }
            results.extend(join_all(calls).await.into_iter().flatten());
        }
        results
    }

    /// Only the login host can tell whether a cleanup must cancel a job, so each batch pays afterwards, and the next one
    /// waits until that is paid off.
    async fn clean_in_account(
        &self,
        account: Account<'_>,
        cleanups: Vec<&PendingCleanup>,
    ) -> Vec<Result<CleanupOutcome, ClusterError>> {
        let mut outcomes = Vec::new();
        let mut has_released_entries = false;
        for batch in cleanups.chunks(MAX_OPERATIONS_PER_CALL) {
            let mut operations = Vec::new();
            for cleanup in batch {
                operations
                    .push(Operation::Clean { attempt: cleanup.name.clone(), submissions: cleanup.sends });
            }

            self.budget.take(Purpose::Cancel, 0).await;
            for result in self.run_batch(account, operations).await {
                if result.as_ref().is_ok_and(|reply| reply.stdout.starts_with(b"cancelling\n")) {
                    self.budget.charge(self.scheduler.cancel_cost().of(1));
                }
                has_released_entries |=
                    result.as_ref().is_ok_and(|reply| reply.text().lines().any(|line| line == "released"));
                outcomes.push(result.map(parse_clean_reply));
            }
        }
        if has_released_entries {
            self.evict_from_cache(account).await;
        }
        outcomes
    }
}

fn is_waiting_element(attempt: &Attempt) -> bool {
    attempt.state() == State::Pending && attempt.native_id.as_deref().and_then(ElementId::parse).is_some()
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
