//! Accepts a job, or all the jobs of a workflow together.

use std::{collections::BTreeMap, time::Duration};

use tolvo_api::JobPage;
use tolvo_formats::Imported;
use tolvo_model::{
    InputSource, JobId, JobSpec, Timestamp,
    identity::Person,
    record::{Job, Progress, Submission},
};
use tolvo_routing::{Admitted, NoPoolFits};
use tolvo_store::{AcceptOutcome, EarlierKeyUse, Idempotency, QueueLimits};

use crate::{Error, JobRequest, Permission, Scope, WorkflowRequest, request::errors_within_workflow};

const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

/// A key that makes a submit safe to repeat.
#[derive(Clone, Copy, Debug)]
pub struct IdempotencyKey<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) fingerprint: &'a [u8],
}

impl<'a> IdempotencyKey<'a> {
    /// `fingerprint` identifies the request as it was sent, and is only ever hashed. A later request
    /// with the same key is a repeat if it has the same fingerprint, or if it resolves to the same specs.
    pub fn new(key: &'a [u8], fingerprint: &'a [u8]) -> Result<Self, Error> {
        if !(1..=MAX_IDEMPOTENCY_KEY_BYTES).contains(&key.len()) {
            let rule = format!("must have 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes");
            return Err(Error::invalid("Idempotency-Key", rule));
        }
        Ok(Self { key, fingerprint })
    }
}

/// The result of a submit.
pub struct Submitted<T> {
    pub value: T,
    /// False if the request was a repeat, whose idempotency key had already created the result.
    pub is_new: bool,
}

type SubmittedJobs = Submitted<Vec<tolvo_api::Job>>;

impl SubmittedJobs {
    /// Unwraps the result of a request that was for exactly one job.
    pub(crate) fn into_single(mut self) -> Submitted<tolvo_api::Job> {
        Submitted { value: self.value.swap_remove(0), is_new: self.is_new }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SubmitKind<'a> {
    Job,
    /// The jobs of a workflow may refer to one another by name.
    Workflow,
    /// One attempt of a peer's job. The peer sends the values of the job's secrets, by variable.
    Loan {
        secrets: &'a BTreeMap<String, String>,
    },
}

impl SubmitKind<'_> {
    /// The action in the audit. It is also hashed into stored idempotency records, so it must not change.
    fn action(self) -> &'static str {
        match self {
            Self::Job => "submit_job",
            Self::Workflow => "submit_workflow",
            Self::Loan { .. } => "submit_loan",
        }
    }
}

impl Scope {
    /// Stores the job, unless it is invalid or can never run.
    #[tracing::instrument(name = "accept", skip_all, fields(project = %self.project_name, user = %self.user()))]
    pub async fn submit(
        &self,
        request: JobRequest,
        key: Option<IdempotencyKey<'_>>,
    ) -> Result<Submitted<tolvo_api::Job>, Error> {
        self.authorize(Permission::SubmitJob)?;
        let resolved = self.resolve_job(request).await.map(|job| vec![job]);
        Ok(self.submit_resolved(SubmitKind::Job, resolved, key).await?.into_single())
    }

    /// Stores all the jobs of a workflow or none, and returns them in the order of the request.
    #[tracing::instrument(name = "accept", skip_all, fields(project = %self.project_name, user = %self.user()))]
    pub async fn submit_workflow(
        &self,
        request: WorkflowRequest,
        key: Option<IdempotencyKey<'_>>,
    ) -> Result<Submitted<JobPage>, Error> {
        self.authorize(Permission::SubmitJob)?;
        let resolved = self.resolve_workflow(request).await;
        let submitted = self.submit_resolved(SubmitKind::Workflow, resolved, key).await?;
        Ok(Submitted {
            value: JobPage { items: submitted.value, next_cursor: None },
            is_new: submitted.is_new,
        })
    }

    /// Accepts the jobs that a request has resolved to. It also takes a failure to resolve, because a
    /// repeated request gets its jobs even if, say, its profile has been removed since the first try.
    pub(crate) async fn submit_resolved(
        &self,
        kind: SubmitKind<'_>,
        resolved: Result<Vec<Imported>, Error>,
        key: Option<IdempotencyKey<'_>>,
    ) -> Result<SubmittedJobs, Error> {
        let Some(IdempotencyKey { key, fingerprint }) = key else {
            return self.accept(kind, resolved?, None).await;
        };
        let idempotency = Idempotency::new(&self.project_name, self.user(), key, kind.action(), fingerprint);

        match resolved {
            Ok(jobs) => {
                let idempotency = idempotency.with_specs(jobs.iter().map(|job| &job.spec))?;
                self.accept(kind, jobs, Some(idempotency)).await
            }
            Err(error) => match self.store().accepted_with(&idempotency).await? {
                Some(earlier @ EarlierKeyUse::SameRequest(_)) => self.replay(earlier).await,
                _ => Err(error),
            },
        }
    }

    /// Admits the requested jobs and stores them in one write. Returns one job for each of them.
    pub(crate) async fn accept(
        &self,
        kind: SubmitKind<'_>,
        mut requested: Vec<Imported>,
        idempotency: Option<Idempotency>,
    ) -> Result<SubmittedJobs, Error> {
        let sibling_names: Vec<Option<String>> = match kind {
            SubmitKind::Workflow => requested.iter().map(|job| job.spec.name.clone()).collect(),
            SubmitKind::Job | SubmitKind::Loan { .. } => Vec::new(),
        };
        let admissions = match self.admit_all(kind, &mut requested, &sibling_names).await {
            Ok(admissions) => admissions,
            // A repeated request gets its jobs even if the hardware has gone since the first try.
            Err(refusal) => {
                let Some(idempotency) = &idempotency else { return Err(refusal) };
                let earlier = self.store().accepted_with(idempotency).await?;
                return self.replay(earlier.ok_or(refusal)?).await;
            }
        };

        let created_at = Timestamp::now();
        let ids = new_job_ids(created_at, requested.len());
        let mut records = Vec::new();
        for ((request, admitted), id) in requested.into_iter().zip(admissions).zip(&ids) {
            let mut spec = request.spec;
            replace_sibling_names(&mut spec, &sibling_names, &ids);
            let job = self.new_job(kind, id.clone(), spec, admitted, created_at)?;
            records.push((job, self.caller.audit_entry(kind.action(), id)));
        }

        let project = self.project()?;
        let user_limit = project.user_quota.max_queued_jobs.map(u32::from);
        let project_limit = project.quota.max_queued_jobs.map(u32::from);
        let limits = QueueLimits { per_user: user_limit, per_project: project_limit };

        match self.store().accept(&records, idempotency.as_ref(), limits).await? {
            AcceptOutcome::Stored => {
                for job in &ids {
                    tracing::info!(%job, "accepted");
                }
                let views = records.into_iter().map(|(job, _)| self.job_view(job, None));
                Ok(Submitted { value: views.collect(), is_new: true })
            }
            AcceptOutcome::KeyTaken(earlier) => self.replay(earlier).await,
            AcceptOutcome::RecordsFull(reached) => Err(self.records_full(self.user(), reached)),
            AcceptOutcome::QueueFull { is_project_limit: true } => {
                Err(queue_full("the project", project_limit, kind, ids.len()))
            }
            AcceptOutcome::QueueFull { is_project_limit: false } => {
                Err(queue_full("each user of the project", user_limit, kind, ids.len()))
            }
        }
    }

    async fn admit_all(
        &self,
        kind: SubmitKind<'_>,
        requested: &mut [Imported],
        sibling_names: &[Option<String>],
    ) -> Result<Vec<Admitted>, Error> {
        let mut admissions = Vec::new();
        for (position, job) in requested.iter_mut().enumerate() {
            match self.admit_or_refuse(job, sibling_names).await {
                Ok(admitted) => admissions.push(admitted),
                Err(error) if kind == SubmitKind::Workflow => {
                    return Err(error_within_workflow(position, &job.spec, error));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(admissions)
    }

    async fn admit_or_refuse(
        &self,
        job: &mut Imported,
        sibling_names: &[Option<String>],
    ) -> Result<Admitted, Error> {
        self.resolve_inputs(job, sibling_names).await?;
        self.check_dependencies(job, sibling_names).await?;
        self.check_secrets(job).await?;
        self.check_file_store(&job.spec).await?;
        self.check_bundles(&job.spec).await?;

        let admission = self.admit(job).await?;
        if let Some(refusal) = admission.refusal {
            return Err(Error::CannotRun(refusal.reason, refusal.errors));
        }
        self.check_budget(&job.spec, None).await?;
        Ok(Admitted { warnings: admission.warnings, site: admission.pinned_cluster })
    }

    /// Builds the record of a new job, with its secrets sealed.
    fn new_job(
        &self,
        kind: SubmitKind<'_>,
        id: JobId,
        spec: JobSpec,
        admitted: Admitted,
        created_at: Timestamp,
    ) -> Result<Job, Error> {
        let Person { user, unix_user, email, origin } = self.caller.person().clone();
        let progress = Progress::of(&spec);
        let mut submission = Submission {
            id,
            project: self.project_name.clone(),
            user,
            unix_user,
            email: email.filter(|_| spec.notify.is_some()),
            origin,
            site: admitted.site,
            sealed: None,
            member_as: self.project()?.memberships_of(self.user(), &self.caller.identity.groups),
            spec,
            warnings: admitted.warnings,
            created_at,
            trace: tolvo_telemetry::trace::traceparent_of(&tracing::Span::current()),
            omitted: None,
        };

        let secrets = match kind {
            SubmitKind::Loan { secrets } => secrets.clone(),
            SubmitKind::Job | SubmitKind::Workflow => BTreeMap::new(),
        };
        self.operations.sealer.seal_job(&mut submission, secrets)?;
        Ok(Job { submission, progress })
    }

    /// Answers a request whose idempotency key has been used before.
    async fn replay(&self, earlier: EarlierKeyUse) -> Result<SubmittedJobs, Error> {
        let keys = match earlier {
            EarlierKeyUse::SameRequest(keys) => keys,
            EarlierKeyUse::OtherRequest(id) => return Err(Error::IdempotencyConflict(id)),
            EarlierKeyUse::Closed => return Err(Error::KeyClosed),
        };

        let mut jobs = Vec::new();
        for key in &keys {
            jobs.push(self.load_job_view(key).await?);
        }
        Ok(Submitted { value: jobs, is_new: false })
    }
}

/// The ids are a microsecond apart, so that they sort in the order of the request.
fn new_job_ids(created_at: Timestamp, count: usize) -> Vec<JobId> {
    let times = (0..count as u64).map(|position| created_at + Duration::from_micros(position));
    times.map(|time| JobId::new(time, rand::random())).collect()
}

/// Makes each dependency and input that names another job of the workflow refer to that job's id.
fn replace_sibling_names(spec: &mut JobSpec, sibling_names: &[Option<String>], ids: &[JobId]) {
    let sources = spec.inputs.iter_mut().filter_map(|input| match &mut input.from {
        InputSource::Job(job) => Some(job),
        _ => None,
    });
    for job in spec.after.iter_mut().map(|dependency| &mut dependency.job).chain(sources) {
        if let Some((_, id)) = sibling_names.iter().zip(ids).find(|(name, _)| name.as_ref() == Some(job)) {
            *job = id.to_string();
        }
    }
}

/// `subject` says whose limit was reached.
fn queue_full(subject: &str, limit: Option<u32>, kind: SubmitKind<'_>, job_count: usize) -> Error {
    let limit = limit.unwrap_or_default();
    let advice = if job_count > limit as usize {
        "the workflow alone has more"
    } else if matches!(kind, SubmitKind::Loan { .. }) {
        "it is sent again until there is room"
    } else {
        "submit it again when some have left the queue"
    };
    Error::QueueFull(format!("{subject} may have {limit} queued (`max_queued_jobs`); {advice}"))
}

/// Makes an error say which job of a workflow it is about.
fn error_within_workflow(position: usize, spec: &JobSpec, error: Error) -> Error {
    let job = match &spec.name {
        Some(name) => format!("job `{name}`"),
        None => format!("jobs[{position}]"),
    };
    match error {
        Error::InvalidSpec(errors) => Error::InvalidSpec(errors_within_workflow(position, errors)),
        Error::CannotRun(reason, errors) => {
            let reason = NoPoolFits { message: format!("{job}: {}", reason.message), ..reason };
            Error::CannotRun(reason, errors_within_workflow(position, errors))
        }
        Error::QuotaExceeded(message) => Error::QuotaExceeded(format!("{job}: {message}")),
        other => other,
    }
}
