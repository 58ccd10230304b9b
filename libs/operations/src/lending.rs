//! The lender's side of the protocol by which another gateway, a peer, borrows a project's pools.
//!
//! A loan is one attempt of the peer's job, which runs here as a job of its own. The peer knows a loan
//! by the name of that attempt, which is stored here as an idempotency key.

mod logs;
mod offer;

use std::{collections::BTreeMap, sync::Arc};

use futures::future::try_join_all;
use tolvo_api::{Loan, LoanKeys, Loans, MAX_LOANS};
use tolvo_model::{
    AttemptName, JobId, JobSpec, Timestamp, identity::Origin, names::JobKey, observation::WithdrawOutcome,
    record::Progress, secret::ACCESS_TOKEN_VARIABLE, status::Ending, transition::Change,
};
use tolvo_store::Idempotency;

use crate::{Error, JobRequest, Scope, Submitted, secrets, submit::SubmitKind, views::current_attempt};

/// The most gateways that may have passed one job on.
const MAX_HOPS: usize = 8;

/// A caller who holds a token that an operator has created for a peer.
pub struct Peer {
    scope: Scope,
}

/// One attempt of a peer's job, to be run on the pools that are lent to the peer.
pub struct LoanSubmission {
    /// The attempt's name at the peer, which serves as the idempotency key.
    pub key: AttemptName,
    pub job: JobRequest,
    pub origin: tolvo_model::wire::Origin,
    /// The values of the job's secrets, by variable.
    pub secrets: BTreeMap<String, String>,
    /// The submission is refused from this time on.
    pub expires_at: Timestamp,
}

impl Scope {
    /// Refuses a caller who is not a peer.
    pub fn into_peer(self) -> Result<Peer, Error> {
        if self.peer_user().is_none() {
            let reason = "this requires a peer's token, which an operator creates with `tolvo token create NAME --peer`";
            return Err(Error::Forbidden(reason.to_owned()));
        }
        Ok(Peer { scope: self })
    }
}

impl Peer {
    /// Stores a loan, unless its key has already created one or has been closed.
    #[tracing::instrument(
        name = "accept",
        skip_all,
        fields(project = %self.scope.project_name, user = %self.scope.user()),
    )]
    pub async fn submit(&self, submission: LoanSubmission) -> Result<Submitted<Loan>, Error> {
        let LoanSubmission { key, job, origin, secrets, expires_at } = submission;
        let origin = Origin::from(origin);
        if expires_at <= Timestamp::now() {
            let reason = "the request has expired; the two gateways' clocks may differ";
            return Err(Error::NotReady(reason.to_owned()));
        }
        if origin.has_passed(self.scope.store().identity()) || origin.via.len() > MAX_HOPS {
            return Err(Error::cannot_run(
                "the job has been through this gateway already, or through too many",
            ));
        }

        let scope = self.scope_on_behalf_of(origin);
        let job = scope.resolve_job(job).await?;
        check_loan(&job.spec, &secrets)?;

        let kind = SubmitKind::Loan { secrets: &secrets };
        let submitted = match scope.accept(kind, vec![job], Some(self.idempotency(&key))).await {
            // The peer retries when a queue is full, but a spent budget is not worth waiting for.
            Err(Error::QuotaExceeded(message)) => return Err(Error::cannot_run(message)),
            result => result?.into_single(),
        };

        let job_key = self.job_key(submitted.value.id);
        let progress = scope.load_job_summary(&job_key).await?.progress;
        let loan =
            loan_view(key, &job_key, &progress).ok_or_else(|| scope.job_not_found(job_key.id.as_str()))?;
        Ok(Submitted { value: loan, is_new: submitted.is_new })
    }

    /// Reads the status of some loans.
    pub async fn states(&self, request: LoanKeys) -> Result<Loans, Error> {
        let keys = self.idempotencies("keys", request.keys.iter())?;
        let jobs = self.scope.store().loans(&keys).await?;
        self.describe(request.keys, jobs).await
    }

    /// Cancels some loans. A loan that has not arrived yet will be refused when it does.
    pub async fn cancel(&self, request: LoanKeys) -> Result<Loans, Error> {
        self.apply_change("cancel_loans", request, &Change::Cancel).await
    }

    /// Like [`Self::cancel`], but only for the loans that have not started. The cluster may not have
    /// answered by the time this returns, so the peer may have to ask again.
    pub async fn withdraw(&self, request: LoanKeys) -> Result<Loans, Error> {
        self.apply_change("withdraw_loans", request, &Change::Recall).await
    }

    /// Removes the secrets and keys of the loans that have ended, which are unknown from then on.
    /// The other loans are cancelled.
    pub async fn release(&self, request: LoanKeys) -> Result<Loans, Error> {
        let Loans { items, mut unknown } =
            self.apply_change("release_loans", request, &Change::Cancel).await?;
        let (ended, active): (Vec<Loan>, Vec<Loan>) =
            items.into_iter().partition(|loan| loan.state.is_final());

        for loan in ended {
            self.scope.store().end_loan(&self.idempotency(&loan.key), &self.job_key(loan.job_id)).await?;
            unknown.push(loan.key);
        }
        Ok(Loans { items: active, unknown })
    }

    /// Applies a change to each loan, and closes each key that has not created a loan yet.
    async fn apply_change(&self, action: &str, request: LoanKeys, change: &Change) -> Result<Loans, Error> {
        let keys = self.idempotencies("keys", request.keys.iter())?;
        let job_keys = self.scope.store().loans_or_close(&keys).await?;

        let existing: Vec<JobKey> = job_keys.iter().flatten().cloned().collect();
        let jobs = self.scope.store().job_summaries(&existing).await?;
        try_join_all(jobs.iter().map(|job| self.scope.apply_change(action, job, change))).await?;
        self.describe(request.keys, job_keys).await
    }

    /// `jobs` has the job of each of `names`, or `None` for a name that is unknown.
    async fn describe(&self, names: Vec<AttemptName>, jobs: Vec<Option<JobKey>>) -> Result<Loans, Error> {
        let progresses = self.load_progresses(&jobs).await?;
        let mut loans = Loans::default();
        for (name, job) in names.into_iter().zip(jobs) {
            match job {
                Some(job) => {
                    loans
                        .items
                        .extend(progresses.get(&job).and_then(|progress| loan_view(name, &job, progress)));
                }
                None => loans.unknown.push(name),
            }
        }
        Ok(loans)
    }

    async fn load_progresses(&self, jobs: &[Option<JobKey>]) -> Result<BTreeMap<JobKey, Progress>, Error> {
        let keys = jobs.iter().flatten().cloned().collect();
        Ok(self.scope.store().progresses(keys).await?.into_iter().collect())
    }

    /// Returns the stored key of each name. `field` is where the request has the names.
    fn idempotencies<'a>(
        &self,
        field: &str,
        names: impl ExactSizeIterator<Item = &'a AttemptName>,
    ) -> Result<Vec<Idempotency>, Error> {
        if names.len() > MAX_LOANS {
            return Err(Error::invalid(field, format_args!("may have at most {MAX_LOANS} entries")));
        }
        Ok(names.map(|name| self.idempotency(name)).collect())
    }

    fn idempotency(&self, name: &AttemptName) -> Idempotency {
        Idempotency::for_loan(&self.scope.project_name, self.scope.user(), name.as_str().as_bytes())
    }

    fn job_key(&self, id: JobId) -> JobKey {
        JobKey { project: self.scope.project_name.clone(), id }
    }

    /// Returns the peer's scope, in which its actions are recorded as done for one of its own users.
    fn scope_on_behalf_of(&self, origin: Origin) -> Scope {
        let mut scope = self.scope.clone();
        Arc::make_mut(&mut scope.caller.identity).person.origin = Some(origin);
        scope
    }
}

/// Refuses a spec that is more than one attempt, or whose secrets are not exactly those that were sent.
fn check_loan(spec: &JobSpec, secrets: &BTreeMap<String, String>) -> Result<(), Error> {
    if spec.is_array() || spec.is_retried() || !spec.after.is_empty() {
        let rule = "is one attempt of one task, so it has no `array`, `matrix`, `after` or `retry`";
        return Err(Error::invalid_spec("spec", rule));
    }

    let sent_variables = secrets.keys().filter(|variable| *variable != ACCESS_TOKEN_VARIABLE);
    if !sent_variables.eq(spec.secrets.keys()) {
        return Err(Error::invalid(
            "secrets",
            "must have the variables of the spec's `secrets`, and no others",
        ));
    }
    for (variable, value) in secrets {
        secrets::check_value(&format!("secrets.{variable}"), value)?;
    }
    Ok(())
}

fn loan_view(key: AttemptName, job: &JobKey, progress: &Progress) -> Option<Loan> {
    let task = progress.leading_task()?;
    let ending = task.ending();
    let attempt = current_attempt(task);

    let stale = task.live_attempt().and_then(|attempt| attempt.stale.as_ref());
    let earlier_runs = attempt.iter().flat_map(|attempt| &attempt.earlier_runs);
    // If the scheduler has not said what it allocated, the peer is told what was asked of it.
    let allocated =
        attempt.filter(|attempt| attempt.started_at.is_some()).map(tolvo_model::record::Attempt::allocation);

    Some(Loan {
        key,
        job_id: job.id.clone(),
        state: task.state(),
        waiting: task.waiting(),
        poll_error: stale.map(|stale| stale.message.clone()),
        never_started: task.recalled().map(|outcome| outcome == WithdrawOutcome::NeverStarted),
        restarts: attempt.map_or(0, |attempt| attempt.restarts),
        earlier_runs: earlier_runs.map(|&run| run.into()).collect(),
        allocated: allocated.cloned().map(Into::into),
        nodes: attempt.and_then(|attempt| attempt.nodes.clone()),
        usage: attempt.and_then(|attempt| attempt.usage.as_deref().cloned()),
        started_at: attempt.and_then(|attempt| attempt.started_at),
        finished_at: ending.map(|ending| ending.at),
        exit_code: ending.and_then(|ending| ending.exit_code),
        failure: ending.and_then(Ending::failure).cloned(),
    })
}
