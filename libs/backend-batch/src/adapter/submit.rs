//! Submits attempts: it creates their directories and calls the scheduler.

use std::{collections::BTreeMap, time::Duration};

use tolvo_backend::Launch;
use tolvo_model::{
    Cause, Failure, Timestamp, WaitReason,
    identity::RunAs,
    observation::{SubmitError, SubmitOutcome},
};

use super::{
    batching::{MAX_OPERATIONS_PER_CALL, in_batches_by_account},
    cluster::BatchCluster,
};
use crate::{
    refusal::UserLimit,
    transport::{Account, AttemptInput, Operation, Reply, SchedulerQuery},
    wrapper,
};

/// A login host checks the expiry of a submission by its own clock, which may be this far behind the gateway's.
pub(super) const MAX_CLOCK_SKEW: Duration = Duration::from_secs(120);
/// The exit code of `Operation::Submit` when it has not called the scheduler.
pub(super) const NOT_SUBMITTED_CODE: i32 = 75;
/// The most requests that the query `own-jobs` sends to a scheduler.
const OWN_JOBS_REQUESTS: u32 = 3;

impl BatchCluster {
    pub(super) async fn submit_attempts(
        &self,
        launches: &[Launch],
        expires_at: Timestamp,
    ) -> Vec<SubmitOutcome> {
        let expires_at = expires_at - MAX_CLOCK_SKEW;
        let (arrays, single_launches) = self.plan_submissions(launches);
        let submit_singles = async {
            let outcomes = self.submit_singly(&single_launches, expires_at).await;
            single_launches.iter().map(|launch| &launch.name).zip(outcomes).collect::<Vec<_>>()
        };
        let submit_arrays = async {
            let mut outcomes = Vec::new();
            for array in &arrays {
                outcomes.extend(self.submit_array(array, expires_at).await);
            }
            outcomes
        };
        let (of_singles, of_arrays) = tokio::join!(submit_singles, submit_arrays);

        let mut outcomes: BTreeMap<_, _> = of_singles.into_iter().chain(of_arrays).collect();
        let no_reply = || SubmitOutcome::Unknown("the login host's reply is incomplete".to_owned());
        launches.iter().map(|launch| outcomes.remove(&launch.name).unwrap_or_else(no_reply)).collect()
    }

    pub(super) async fn submit_singly(
        &self,
        launches: &[&Launch],
        expires_at: Timestamp,
    ) -> Vec<SubmitOutcome> {
        let launches =
            launches.iter().map(|launch| (Account::of(&launch.assignment.access), *launch)).collect();
        let submit_batch = |account, batch| self.submit_batch(account, batch, expires_at);
        in_batches_by_account(launches, MAX_OPERATIONS_PER_CALL, submit_batch).await
    }

    async fn submit_batch(
        &self,
        account: Account<'_>,
        launches: Vec<&Launch>,
        expires_at: Timestamp,
    ) -> Vec<SubmitOutcome> {
        let attempts = launches.iter().map(|launch| self.attempt_input(launch)).collect();
        let mut operations = vec![Operation::CreateAttemptDirectories { attempts, expires_at }];
        operations.extend(launches.iter().map(|launch| self.submit_operation(launch, expires_at)));

        let mut replies = match self.transport.run(account, &operations).await {
            Ok(replies) => replies.into_iter(),
            Err(error) => return vec![SubmitOutcome::Unknown(error.into_message()); launches.len()],
        };
        let create_reply = replies.next().unwrap_or_default();

        let mut deliveries = Vec::new();
        for (launch, submit_reply) in launches.iter().zip(replies) {
            deliveries.push(match launch.failed_build {
                Some(_) if submit_reply.exit_code == 0 => SubmitOutcome::Failed(Failure::new(
                    Cause::Environment,
                    "the job's environment could not be built on the login host; its log has the cause",
                )),
                _ => self.delivery(&submit_reply, &create_reply),
            });
        }
        self.find_lasting_limits(account, &launches, &mut deliveries, expires_at).await;
        deliveries
    }

    fn submit_operation(&self, launch: &Launch, expires_at: Timestamp) -> Operation {
        if let Some(log) = &launch.failed_build {
            return Operation::Fail { attempt: launch.name.clone(), log: log.clone() };
        }
        Operation::Submit {
            attempt: launch.name.clone(),
            options: self.scheduler.submit_options(launch),
            expires_at,
        }
    }

    /// Turns a passing refusal into a lasting one if it names a limit on the user's jobs although the user has none.
    /// Sites set such a limit to 0 for an account whose allocation is spent, and no job's end will lift it.
    async fn find_lasting_limits(
        &self,
        account: Account<'_>,
        launches: &[&Launch],
        outcomes: &mut [SubmitOutcome],
        expires_at: Timestamp,
    ) {
        let suspects = self.limited_without_jobs(account, launches, outcomes).await;
        if suspects.is_empty() {
            return;
        }

        // The user's last job may have ended just after the refusal, so only a second refusal is proof.
        let operations: Vec<_> =
            suspects.iter().map(|index| self.submit_operation(launches[*index], expires_at)).collect();
        self.budget.charge(operations.len() as u32);
        let replies = self.transport.run(account, &operations).await;
        for (position, index) in suspects.iter().enumerate() {
            outcomes[*index] = match &replies {
                Ok(replies) => {
                    let reply = replies.get(position).cloned().unwrap_or_default();
                    self.delivery(&reply, &reply)
                }
                Err(error) => SubmitOutcome::Unknown(error.clone().into_message()),
            };
        }

        for index in self.limited_without_jobs(account, launches, outcomes).await {
            if let SubmitOutcome::NotTaken(SubmitError::Later(waiting)) = &outcomes[index]
                && suspects.contains(&index)
            {
                let message = format!(
                    "{}; the user has no job that counts towards this limit, so waiting would not help: the \
                     account's allocation may be spent, or the job may need another account",
                    waiting.message
                );
                outcomes[index] = SubmitOutcome::NotTaken(SubmitError::Refused(message));
            }
        }
    }

    /// Returns the positions of the launches that a limit on the user's jobs has refused, although no job counts towards
    /// it. It asks the scheduler at most once.
    pub(super) async fn limited_without_jobs(
        &self,
        account: Account<'_>,
        launches: &[&Launch],
        outcomes: &[SubmitOutcome],
    ) -> Vec<usize> {
        let limit_of = |outcome: &SubmitOutcome| match outcome {
            SubmitOutcome::NotTaken(SubmitError::Later(waiting)) => {
                self.scheduler.user_limit(&waiting.message)
            }
            _ => None,
        };
        let limits: Vec<(usize, UserLimit)> = outcomes
            .iter()
            .enumerate()
            .filter_map(|(index, outcome)| Some((index, limit_of(outcome)?)))
            .collect();
        if limits.is_empty() {
            return Vec::new();
        }
        // A submission could expire while it waited for a turn, so it pays at once and the next one waits instead.
        self.budget.charge(OWN_JOBS_REQUESTS);

        // The reply has a line for each of the user's jobs. Under Slurm, the line is the job's account.
        let query = Operation::QueryScheduler(SchedulerQuery::new("own-jobs"));
        let reply = self.transport.run_one(account, query).await;
        let Some(reply) = reply.ok().filter(|reply| reply.exit_code == 0) else { return Vec::new() };
        let own_jobs = reply.text();

        let has_counted_job = |launch: &Launch, limit: UserLimit| match (limit, &launch.assignment.access) {
            (UserLimit::JobsOfAccount, RunAs::Unix { account: Some(billed), .. }) => {
                own_jobs.lines().any(|line| line.trim().eq_ignore_ascii_case(billed))
            }
            _ => !own_jobs.is_empty(),
        };
        let without_jobs =
            limits.into_iter().filter(|(index, limit)| !has_counted_job(launches[*index], *limit));
        without_jobs.map(|(index, _)| index).collect()
    }

    pub(super) fn attempt_input(&self, launch: &Launch) -> AttemptInput {
        AttemptInput {
            name: launch.name.clone(),
            task: wrapper::task_file(launch, self.scheduler.kind())
                + &wrapper::worker_settings(launch, self.timeouts.file_visibility),
            script: wrapper::user_script(&launch.job.spec).to_owned(),
            secrets: wrapper::secrets_file(launch),
            cache_entries: launch.cache_entries(),
        }
    }

    pub(super) fn delivery(&self, submit_reply: &Reply, create_reply: &Reply) -> SubmitOutcome {
        if submit_reply.exit_code != NOT_SUBMITTED_CODE {
            return self.scheduler.parse_submit_reply(submit_reply);
        }

        // A submission prints nothing if the attempt's directory is missing, so the cause is in the earlier reply.
        let cause = if submit_reply.stderr.is_empty() { create_reply } else { submit_reply };
        SubmitOutcome::NotTaken(SubmitError::later(WaitReason::Unconfirmed, cause.error_message()))
    }
}
