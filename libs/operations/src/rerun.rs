//! Submitting a copy of an existing job, or of some of its tasks.

use tolvo_api::{RerunRequest, RerunTasks};
use tolvo_model::{Dependency, Indices, InputSource, JobSpec, State, record::Job};

use crate::{Error, IdempotencyKey, JobRequest, Permission, Scope, Submitted, submit::SubmitKind};

impl Scope {
    /// Submits a copy of the job `id` with the request's overrides. The new job belongs to the caller.
    #[tracing::instrument(name = "accept", skip_all, fields(project = %self.project_name, user = %self.user()))]
    pub async fn rerun(
        &self,
        id: &str,
        request: RerunRequest,
        key: Option<IdempotencyKey<'_>>,
    ) -> Result<Submitted<tolvo_api::Job>, Error> {
        self.authorize(Permission::SubmitJob)?;

        // The job's id is part of the fingerprint, so that one key cannot stand for reruns of two jobs.
        let fingerprint = key.map(|key| [b"rerun ", id.as_bytes(), b"\n", key.fingerprint].concat());
        let key = key.zip(fingerprint.as_deref());
        let key = key.map(|(key, fingerprint)| IdempotencyKey { fingerprint, ..key });

        let resolved = match self.spec_to_rerun(id, request).await {
            Ok(spec) => self.resolve_job(JobRequest::Spec(Box::new(spec))).await.map(|job| vec![job]),
            Err(error) => Err(error),
        };
        Ok(self.submit_resolved(SubmitKind::Job, resolved, key).await?.into_single())
    }

    async fn spec_to_rerun(&self, id: &str, request: RerunRequest) -> Result<JobSpec, Error> {
        let job = self.load_job(&self.job_key(id)?).await?;
        // A profile that the overrides name outranks the job's own settings, as other overrides do.
        let overrides = self.apply_profile(request.overrides.unwrap_or_default())?;
        let overrides_indices = lists_indices(&overrides);

        let states: &[State] = match request.tasks {
            RerunTasks::All => &[],
            RerunTasks::Failed => &[State::Failed],
            RerunTasks::Unfinished => &[State::Failed, State::Cancelled],
        };
        let mut spec = job.submission.spec.clone();
        if !states.is_empty() {
            if overrides_indices {
                return Err(Error::invalid("tasks", "cannot be given with `overrides.array.indices`"));
            }
            spec = spec.with_only(&self.task_indices_in(&job, states).await?);
        }

        // The values of a manifest's Secret are never read back, so validation refuses a copy that needs them.
        spec.native.hide_secrets();
        if request.no_after {
            spec.after.retain(|dependency| job.submission.spec.reads_outputs_of(&dependency.job));
        }
        if request.resume {
            spec.resume = Some(InputSource::Job(job.submission.id.to_string()));
        }

        let keeps_indices = lists_indices(&spec) && !overrides_indices;
        let original_matrix = spec.matrix.clone();
        spec.override_with(overrides);
        if keeps_indices && spec.matrix != original_matrix {
            return Err(Error::invalid(
                "overrides.matrix",
                "another matrix numbers the tasks differently, so the indices of the array must be given too",
            ));
        }
        self.check_dependencies_can_be_met(&spec).await?;
        Ok(spec)
    }

    /// Refuses a copy that would fail without running, because a job that it waits for has ended in the wrong way.
    async fn check_dependencies_can_be_met(&self, spec: &JobSpec) -> Result<(), Error> {
        let keys = spec.after.iter().filter_map(|dependency| self.job_key(&dependency.job).ok()).collect();
        for (key, progress) in self.store().progresses(keys).await? {
            let (id, state) = (key.id, progress.state());
            let is_unmet =
                |dependency: &&Dependency| dependency.job == id.as_str() && !dependency.when.is_met_by(state);
            let Some(unmet) = spec.after.iter().find(is_unmet).filter(|_| state.is_final()) else { continue };

            let advice = if spec.reads_outputs_of(id.as_str()) {
                "name the new job in the `inputs` field"
            } else {
                "name the new job in the `after` field, or drop the wait with the `no_after` field"
            };
            let verb = unmet.when.verb();
            let message = format!(
                "the copy needs job {id} to {verb}, and that has ended as {state}; rerun it first and {advice}"
            );
            return Err(Error::invalid("after", message));
        }
        Ok(())
    }

    /// Returns the indices of the job's tasks that are in one of `states`, or an error if there are none.
    async fn task_indices_in(&self, job: &Job, states: &[State]) -> Result<Indices, Error> {
        let key = job.submission.key();
        let counts = job.progress.counts();
        let indices =
            self.store().task_indices(&key, &job.progress, states, 0, counts.total as usize).await?;

        if indices.is_empty() {
            let states = states.iter().map(|state| state.as_str()).collect::<Vec<_>>().join(" or ");
            return Err(Error::invalid(
                "tasks",
                format_args!("job {} has no {states} task: {counts}", key.id),
            ));
        }
        Ok(indices.into_iter().collect())
    }
}

fn lists_indices(spec: &JobSpec) -> bool {
    spec.array.as_ref().is_some_and(|array| array.indices.is_some())
}
