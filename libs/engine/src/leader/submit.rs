//! Takes the steps `Submit` and `Resubmit`: prepares an attempt, records it, and only then sends it to the cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tolvo_backend::Launch;
use tolvo_model::{
    AttemptName, Timestamp,
    names::JobKey,
    observation::{SubmitError, SubmitOutcome},
    record::{Assignment, Attempt, Job, Progress, Task},
    size_limits::{ByteBudget, json_size},
    steps::{AttemptStep, Step},
    transition::{Change, Decision, Fact},
};
use tolvo_store::{ActiveJob, Error, JobRead, MAX_READ_BYTES};
use tolvo_telemetry::trace;
use tracing::{Span, field::Empty, info_span};

use super::{
    Leader, account::AccountLeader, inventory::InventoryTrigger, preparations::Preparations,
    queue::QueueKind, staging::LaunchFiles,
};
use crate::{RoundOutcome, changes::ProposedChange, ok_or_log};

/// The most jobs that one account submits in a batch. It limits memory, and the time until the first reply.
const MAX_BATCH_SIZE: usize = 200;
/// Each launch has its own copy of its job's submission. This limits the launches of one project in a batch.
const BATCH_BUDGET: ByteBudget = ByteBudget::new(MAX_READ_BYTES);
const MAX_CONCURRENT_PREPARES: usize = 16;
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// An attempt whose submission is recorded in the store, so that the cluster may be called.
struct RecordedAttempt {
    job: JobKey,
    progress: Arc<Progress>,
    /// The cluster must not accept the submission after this time.
    expires_at: Timestamp,
    span: Span,
}

impl AccountLeader<'_> {
    pub(super) async fn submit_loop(self) {
        let (preparations, requests) = Preparations::new(self);
        tokio::join!(self.submit_prepared_jobs(&preparations), preparations.run(requests));
    }

    async fn submit_prepared_jobs(self, preparations: &Preparations<'_>) {
        let queue = self.queues.get(QueueKind::Submit);
        loop {
            preparations.forget_used_results();
            let oldest = queue.oldest_jobs(MAX_BATCH_SIZE, |job| !preparations.is_waiting(job));
            if oldest.is_empty() {
                queue.wait_for_work().await;
                continue;
            }

            let submitted = ok_or_log("submit jobs", self.submit_batch(&oldest, preparations).await);
            let updated = ok_or_log("read the cluster's jobs", self.leader.update_queues().await);
            // Without this pause, a store that refuses writes would be retried in a tight loop.
            if submitted != Some(RoundOutcome::Complete) || updated.is_none() {
                queue.changed_within(RETRY_DELAY).await;
            }
        }
    }

    /// Returns the task's step if it is to be submitted for this account, for the first time or again.
    pub(super) fn submit_step(self, task: &Task) -> Option<Step<'_>> {
        task.next_steps().find(|step| {
            QueueKind::for_step(*step) == Some(QueueKind::Submit)
                && step.assignment().is_some_and(|assignment| {
                    assignment.cluster == *self.leader.cluster && assignment.access == self.queues.account
                })
        })
    }

    /// The round counts as incomplete if nothing could be sent to the cluster.
    #[tracing::instrument(level = "debug", skip_all, fields(jobs = due.len()))]
    async fn submit_batch(
        self,
        due: &[Arc<ActiveJob>],
        files: &Preparations<'_>,
    ) -> Result<RoundOutcome, Error> {
        let leader = self.leader;
        let requests: Vec<JobRead> = due.iter().map(|job| (&job.key, Some(&job.progress))).collect();
        let jobs = leader.store.first_whole_jobs(&requests).await?;
        let keys: Vec<JobKey> = jobs.iter().map(|job| job.submission.key()).collect();

        let mut submissions: Vec<Vec<_>> = Vec::new();
        let mut budgets = BTreeMap::new();
        for (job, key) in jobs.iter().zip(&keys) {
            let budget = budgets.entry(&key.project).or_insert(BATCH_BUDGET);
            let launch_bytes = json_size(&job.submission);
            // The attempts of one native array need names that differ only in their task.
            let entropy = rand::random();
            let mut native_array = Vec::new();
            for task in &job.progress.tasks {
                if let Some(step) = self.submit_step(task)
                    && budget.admit(launch_bytes)
                    && let Some(assignment) = step.assignment()
                    && let Some(files) =
                        files.files_for(&job.submission, task, attempt_number(task), assignment)
                {
                    let name = AttemptName::new(&key.id, task.index, entropy);
                    let preparation = leader.prepare(key, job, task, step, name, files);
                    if assignment.may_join_array {
                        native_array.push(preparation);
                    } else {
                        submissions.push(vec![preparation]);
                    }
                }
            }
            submissions.extend(Some(native_array).filter(|elements| !elements.is_empty()));
        }
        if let Some(metered) = leader.backend.capabilities().metered_scheduler
            && !submissions.is_empty()
        {
            submissions.truncate(metered.reserve_submissions(&self.queues.account, submissions.len()).await);
        }
        let preparations: Vec<_> = submissions.into_iter().flatten().collect();
        let prepared: Vec<_> = stream::iter(preparations).buffered(MAX_CONCURRENT_PREPARES).collect().await;
        let (decisions, launches): (Vec<ProposedChange>, Vec<Option<Launch>>) =
            prepared.into_iter().flatten().unzip();

        let names: BTreeSet<AttemptName> =
            launches.iter().flatten().map(|launch| launch.name.clone()).collect();
        leader.in_flight.lock().extend(names.iter().cloned());

        let (recorded, launches) = leader.record_attempts(decisions, launches).await;
        let replies = match recorded.iter().map(|attempt| attempt.expires_at).min() {
            Some(expires_at) => leader.backend.submit(&launches, expires_at).await,
            None => Vec::new(),
        };
        leader.in_flight.lock().retain(|name| !names.contains(name));

        let mut results = Vec::new();
        for ((attempt, launch), reply) in recorded.iter().zip(&launches).zip(replies) {
            results.push(attempt.report(launch, reply));
        }
        leader.engine.apply_changes(results).await;
        Ok(RoundOutcome::complete_if(!launches.is_empty()))
    }
}

impl Leader<'_> {
    /// Stores the decisions, and returns only those launches whose decision was stored. The cluster must not be called
    /// for any other, because a job that no record knows could run twice.
    async fn record_attempts(
        &self,
        decisions: Vec<ProposedChange<'_>>,
        launches: Vec<Option<Launch>>,
    ) -> (Vec<RecordedAttempt>, Vec<Launch>) {
        let stored = self.engine.apply_changes(decisions).await;
        let recorded = launches.into_iter().zip(stored).filter_map(|(launch, progress)| {
            let (mut launch, progress) = launch.zip(progress)?;
            let expires_at = progress.task(launch.task)?.live_attempt()?.sends_expire_at;
            let span = start_submit_span(&mut launch);
            Some((RecordedAttempt { job: launch.job.key(), progress, expires_at, span }, launch))
        });
        recorded.unzip()
    }

    /// Returns the decision to record for a step, and the launch to submit once that decision is stored.
    async fn prepare<'r>(
        &self,
        key: &'r JobKey,
        job: &'r Job,
        task: &Task,
        step: Step<'_>,
        new_name: AttemptName,
        files: Result<LaunchFiles, SubmitError>,
    ) -> Option<(ProposedChange<'r>, Option<Launch>)> {
        let (decision, launch) = match step {
            Step::Submit(assignment) => {
                self.prepare_new_attempt(new_name, job, task, assignment, files).await
            }
            Step::Attempt(attempt, AttemptStep::Resubmit) => {
                self.prepare_resubmit(job, task, attempt, files).await
            }
            _ => return None,
        };
        Some((ProposedChange { job: key, progress: &job.progress, change: task.change(decision) }, launch))
    }

    async fn prepare_new_attempt(
        &self,
        name: AttemptName,
        job: &Job,
        task: &Task,
        assignment: &Assignment,
        files: Result<LaunchFiles, SubmitError>,
    ) -> (Decision, Option<Launch>) {
        // This keeps the orphan sweep away from what is prepared, while the rest of the batch is still being prepared.
        self.in_flight.lock().insert(name.clone());

        let number = task.next_attempt_number();
        let outline =
            Launch::outline(name.clone(), job.submission.clone(), task.index, number, assignment.clone());
        let prepared = async {
            let launch = self.complete(outline, &job.progress, files).await?;
            self.backend.prepare(&launch).await.map(|()| launch)
        };
        match prepared.await {
            Ok(launch) => (Decision::BeginAttempt(name), Some(launch)),
            Err(error) => {
                self.in_flight.lock().remove(&name);
                tracing::warn!(job = %job.submission.key(), ?error, "cannot prepare an attempt");
                self.request_inventory(InventoryTrigger::CallFailed);
                (Decision::Unassign(error), None)
            }
        }
    }

    async fn complete(
        &self,
        outline: Launch,
        progress: &Progress,
        files: Result<LaunchFiles, SubmitError>,
    ) -> Result<Launch, SubmitError> {
        let LaunchFiles { layers, build_files, failed_build } = files?;
        let array_id = progress.array.as_ref().and_then(|array| array.native_id).unwrap_or(outline.array_id);
        self.engine.add_secrets(Launch { array_id, layers, build_files, failed_build, ..outline }).await
    }

    async fn prepare_resubmit(
        &self,
        job: &Job,
        task: &Task,
        attempt: &Attempt,
        files: Result<LaunchFiles, SubmitError>,
    ) -> (Decision, Option<Launch>) {
        let outline = Launch::outline(
            attempt.name.clone(),
            job.submission.clone(),
            task.index,
            attempt.number,
            attempt.assignment.clone(),
        );
        match self.complete(outline, &job.progress, files).await {
            Ok(launch) => (Decision::Resubmit, Some(launch)),
            Err(error) => (Decision::CannotResubmit(error), None),
        }
    }
}

impl RecordedAttempt {
    /// Adds the cluster's reply to the trace, and returns the change that stores it.
    fn report(&self, launch: &Launch, reply: SubmitOutcome) -> ProposedChange<'_> {
        match &reply {
            SubmitOutcome::Accepted { native_id } => self.span.record("native_id", native_id),
            SubmitOutcome::NotTaken(_) | SubmitOutcome::Unknown(_) | SubmitOutcome::Failed(_) => {
                self.span.record("otel.status_code", "error")
            }
        };
        tracing::debug!(parent: &self.span, job = %self.job, task = launch.task, ?reply, "submitted an attempt");

        let change = Change::Learned { attempt: launch.name.clone(), fact: Fact::Submitted(reply) };
        ProposedChange { job: &self.job, progress: &self.progress, change }
    }
}

/// Returns the number of the attempt that is to be submitted, for the first time or again.
fn attempt_number(task: &Task) -> u32 {
    task.live_attempt().map_or_else(|| task.next_attempt_number(), |attempt| attempt.number)
}

/// Starts a span for the submission in the job's own trace, because one call to the cluster serves many jobs. The
/// launch gets the span as its trace parent, so that a peer gateway continues the trace from there.
fn start_submit_span(Launch { job, task, attempt, assignment, .. }: &mut Launch) -> Span {
    let Some(parent) = &job.trace else { return Span::none() };
    let span = info_span!(
        parent: None, "submit", job = %job.id, task, attempt, cluster = %assignment.cluster,
        trace_id = Empty, native_id = Empty, otel.kind = "client", otel.status_code = Empty,
    );
    let span = trace::with_parent(span, Some(parent));
    job.trace = trace::traceparent_of(&span);
    span
}
