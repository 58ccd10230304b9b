//! Converts a stored job or task to the API's document, redacted for the caller's role.

use tolvo_model::{
    ByteSize, JobSpec, Role, Timestamp, Warning, WarningCode,
    kept_files::KeptFiles,
    names::JobKey,
    record::{Attempt, Job, Progress, Submission, Task, TaskStage},
    status::Ending,
};
use tolvo_store::Polls;

use crate::{Error, Scope, redaction};

impl Scope {
    /// Reads a job from the store, and converts it.
    pub(crate) async fn load_job_view(&self, key: &JobKey) -> Result<tolvo_api::Job, Error> {
        // The poll times are read first, so that `observed_at` is never newer than the record that it describes.
        let poll_times = self.operations.poll_times().await?;
        Ok(self.job_view(self.load_job(key).await?, Some(&poll_times)))
    }

    /// The fields that differ between an array's tasks are taken from its leading task.
    pub(crate) fn job_view(&self, job: Job, poll_times: Option<&Polls>) -> tolvo_api::Job {
        let Job { submission, progress } = job;
        let task = progress.leading_task();
        let assignment = task.and_then(Task::assignment);
        let ending = task.and_then(Task::ending);
        let attempt = task.and_then(current_attempt);

        let on_behalf_of = submission.on_behalf_of();
        let is_summary = submission.is_summary();
        let has_env = submission.has_env();
        let array_warning = substitute_id_warning(&submission, &progress);
        let mut spec = submission.spec;
        spec.native.hide_secrets();
        let mut warnings = submission.warnings;
        warnings.extend(array_warning);
        if let Some(outputs) = attempt.and_then(|attempt| attempt.outputs.as_ref()) {
            warnings.extend_from_slice(&outputs.warnings);
        }

        let mut view = tolvo_api::Job {
            id: submission.id,
            short_id: None,
            revision: progress.revision,
            project: submission.project,
            user: submission.user,
            on_behalf_of,
            name: spec.name.clone(),
            state: progress.state(),
            task_counts: progress.counts(),
            spec,
            is_summary,
            warnings,
            cluster: assignment.map(|assignment| assignment.cluster.clone()),
            pool: assignment.map(|assignment| assignment.pool.clone()),
            native_id: attempt.and_then(|attempt| attempt.native_id.clone()),
            waiting: task.and_then(Task::waiting),
            allocated: attempt.and_then(|attempt| attempt.allocated.clone()).map(Into::into),
            exit_code: ending.and_then(|ending| ending.exit_code),
            failure: ending.and_then(Ending::failure).cloned(),
            cancel_requested: progress.cancel_requested,
            awaits_operator: progress.awaits_an_operator(),
            attempts: task.map(attempt_views).unwrap_or_default(),
            workers: progress
                .tasks
                .iter()
                .filter(|task| task.is_worker() && task.ending().is_none())
                .map(worker_view)
                .collect(),
            files: progress.kept_files.iter().map(kept_files_view).collect(),
            created_at: submission.created_at,
            started_at: progress.started_at(),
            finished_at: progress.finished_at(),
            observed_at: attempt.and_then(|attempt| observed_at(attempt, poll_times)),
            poll_error: attempt.filter(|_| ending.is_none()).and_then(poll_error),
        };
        if self.role == Role::Viewer {
            redaction::redact_job(&mut view, has_env);
        }
        view
    }

    pub(crate) fn task_view(&self, spec: &JobSpec, task: &Task) -> tolvo_api::Task {
        let parameters = spec.parameters(task.index).map(|(name, value)| (name.to_owned(), value.to_owned()));
        let assignment = task.assignment();
        let ending = task.ending();

        let mut view = tolvo_api::Task {
            index: task.index,
            state: task.state(),
            parameters: parameters.collect(),
            cluster: assignment.map(|assignment| assignment.cluster.clone()),
            pool: assignment.map(|assignment| assignment.pool.clone()),
            native_id: current_attempt(task).and_then(|attempt| attempt.native_id.clone()),
            waiting: task.waiting(),
            exit_code: ending.and_then(|ending| ending.exit_code),
            failure: ending.and_then(Ending::failure).cloned(),
            attempts: attempt_views(task),
            started_at: task.started_at(),
            finished_at: ending.map(|ending| ending.at),
        };
        if self.role == Role::Viewer {
            redaction::redact_task(&mut view);
        }
        view
    }
}

/// Returns the task's last attempt, unless that was withdrawn or the task is waiting for another one.
pub(crate) fn current_attempt(task: &Task) -> Option<&Attempt> {
    let is_attempted =
        matches!(task.stage, TaskStage::Attempted | TaskStage::Collecting | TaskStage::Ended(_));
    task.attempts.last().filter(|attempt| is_attempted && !attempt.is_withdrawn())
}

/// Says why the attempt's status, or else its log, is not up to date.
fn poll_error(attempt: &Attempt) -> Option<String> {
    let error = attempt.stale.as_ref().or(attempt.copy_error.as_ref())?;
    Some(error.message.clone())
}

/// Returns when the attempt's status was last confirmed.
fn observed_at(attempt: &Attempt, poll_times: Option<&Polls>) -> Option<Timestamp> {
    if let Some(stale) = &attempt.stale {
        return Some(stale.since);
    }
    let changed_at = attempt.observed_at?;
    if attempt.absent_since.is_some() || attempt.ending().is_some() {
        return Some(changed_at);
    }

    // A poll that finds no change writes nothing to the job, so its time is stored with the cluster.
    let polled_at = poll_times.and_then(|poll_times| poll_times.get(&attempt.assignment.cluster));
    Some(polled_at.map_or(changed_at, |polled_at| changed_at.max(*polled_at)))
}

fn kept_files_view(kept: &KeptFiles) -> tolvo_api::KeptFiles {
    tolvo_api::KeptFiles {
        cluster: kept.cluster.clone(),
        location: kept.total.location,
        directory: kept.total.directory.clone(),
        attempts: kept.attempts,
        files: kept.total.files,
        size: ByteSize::from_bytes(kept.total.bytes),
        expires_at: kept.total.expires_at,
        removing: kept.removal_requested_at.is_some(),
    }
}

fn worker_view(worker: &Task) -> tolvo_api::Worker {
    let assignment = worker.assignment();
    tolvo_api::Worker {
        task: worker.index,
        state: worker.state(),
        cluster: assignment.map(|assignment| assignment.cluster.clone()),
        pool: assignment.map(|assignment| assignment.pool.clone()),
        native_id: current_attempt(worker).and_then(|attempt| attempt.native_id.clone()),
    }
}

fn attempt_views(task: &Task) -> Vec<tolvo_api::Attempt> {
    task.attempts.iter().map(|attempt| attempt_view(task, attempt)).collect()
}

fn attempt_view(task: &Task, attempt: &Attempt) -> tolvo_api::Attempt {
    let ending = attempt.ending();
    let working_files = attempt.outputs.as_ref().and_then(|outputs| outputs.working_files.as_ref());
    tolvo_api::Attempt {
        task: task.index,
        number: attempt.number,
        worker: attempt.assignment.in_worker.as_ref().and_then(|place| Some(place.worker.job_and_task()?.1)),
        state: attempt.state(),
        cluster: attempt.assignment.cluster.clone(),
        pool: attempt.assignment.pool.clone(),
        native_name: attempt
            .assignment
            .in_worker
            .as_ref()
            .map_or(&attempt.name, |place| &place.worker)
            .to_string(),
        native_id: attempt.native_id.clone(),
        native_state: attempt.native_state.clone(),
        restarts: attempt.restarts,
        withdrawn: attempt.is_withdrawn(),
        exit_code: ending.and_then(|ending| ending.exit_code),
        failure: ending.and_then(Ending::failure).cloned(),
        log_complete: attempt.log_is_copied,
        copy_error: attempt.copy_error.as_ref().map(|error| error.message.clone()),
        directory: working_files.and_then(|files| files.directory.clone()),
        nodes: attempt.nodes.clone(),
        usage: attempt.usage.as_deref().cloned(),
        checkpoint: attempt.checkpoint.clone().map(|checkpoint| tolvo_api::Checkpoint {
            digest: checkpoint.digest,
            files: checkpoint.files,
            size: ByteSize::from_bytes(checkpoint.bytes),
            saved_at: checkpoint.saved_at,
            stored: checkpoint.is_stored,
        }),
        checkpoint_error: attempt.outputs.as_ref().and_then(|outputs| outputs.checkpoint_error.clone()),
        created_at: attempt.created_at,
        started_at: attempt.started_at,
        finished_at: ending.map(|ending| ending.at),
    }
}

/// Warns the author of an imported array whose tasks see an array id that no scheduler knows.
fn substitute_id_warning(job: &Submission, progress: &Progress) -> Option<Warning> {
    let array = progress.array.as_ref().filter(|_| job.spec.is_imported_script())?;
    (array.native_id.is_none() && progress.started_at().is_some()).then(|| {
        let id = job.id.substitute_array_id();
        let message = format!(
            "the tasks are not in one native array, so they all see {id} as the array's id, which names no job in the scheduler"
        );
        Warning::new(WarningCode::Changed, message).about("array")
    })
}
