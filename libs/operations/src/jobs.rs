//! Reads, lists and cancels jobs.

use tolvo_api::{CancelQuery, JobPage, JobQuery, JobsQuery};
use tolvo_model::{
    Indices, JobId, Role,
    record::{Job, Progress},
    transition::Change,
};
use tolvo_store::{Detail, JobFilter, Topic, WriteOptions};

use crate::{
    Error, Scope,
    long_poll::{wait_deadline, wait_for_change},
    paging::page_size,
};

const MAX_LABEL_FILTERS: usize = 8;

impl Scope {
    /// Reads a job. With `wait`, first waits until the job has ended or is newer than `after_revision`.
    pub async fn job(&self, id: &str, query: &JobQuery) -> Result<tolvo_api::Job, Error> {
        let key = self.job_key(id)?;
        let deadline = wait_deadline(query.wait)?;
        if query.wait.is_none() {
            return self.load_job_view(&key).await;
        }

        let mut changes = self.store().subscribe(Topic::Job(&key.id));
        let is_awaited = |progress: &Progress| {
            progress.state().is_final()
                || query.after_revision.is_some_and(|revision| progress.revision > revision)
        };
        // An array can change many times during the wait, so only its changes are read until the wait is over.
        let mut progress = self.load_job_summary(&key).await?.progress;
        while !is_awaited(&progress) && wait_for_change(&mut changes, deadline).await {
            let Some(newer) = self.store().reread_progress(&key, Some(&progress)).await? else { break };
            progress = newer;
        }

        let poll_times = self.operations.poll_times().await?;
        let job = self.store().reread_job(&key, &progress).await?.ok_or_else(|| self.job_not_found(id))?;
        Ok(self.job_view(job, Some(&poll_times)))
    }

    /// Lists the jobs that match every filter of the query, newest first.
    pub async fn jobs(&self, query: JobsQuery) -> Result<JobPage, Error> {
        let limit = page_size(query.limit)?;
        if query.label.len() > MAX_LABEL_FILTERS {
            return Err(Error::invalid(
                "label",
                format_args!("may be given at most {MAX_LABEL_FILTERS} times"),
            ));
        }
        if query.native_id.is_some() && query.cluster.is_none() {
            return Err(Error::invalid(
                "native_id",
                "needs `cluster` too, since each cluster has its own ids",
            ));
        }
        let cursor = query.cursor.as_deref().map(str::parse::<JobId>).transpose();
        let cursor = cursor.map_err(|_| Error::invalid_cursor())?;

        // A peer sees only its own jobs.
        let own_user = self.peer_user().or(query.mine.then(|| self.user()));
        if own_user.zip(query.user.as_ref()).is_some_and(|(own, named)| own != named) {
            return Ok(JobPage { items: Vec::new(), next_cursor: None });
        }
        let filter = JobFilter {
            states: query.state,
            user: own_user.cloned().or(query.user),
            name: query.name,
            since: query.since,
            cluster: query.cluster,
            native_id: query.native_id,
            labels: query.label.into_iter().map(|label| (label.key, label.value)).collect(),
            with_files: query.with_files,
        };

        let detail = if query.summary { Detail::Summary } else { Detail::Whole };

        let mut permit = self.operations.list_throttle.acquire(self.user()).await;
        let poll_times = self.operations.poll_times().await?;
        let page = match &query.id_part {
            Some(part) if filter == JobFilter::default() && cursor.is_none() => {
                self.store().list_by_id_part(&self.project_name, &part.to_lowercase(), limit, detail).await?
            }
            Some(_) => {
                return Err(Error::invalid(
                    "id_part",
                    "allows no other filter and no cursor, and is not for peers",
                ));
            }
            None => self.store().list(&self.project_name, &filter, cursor.as_ref(), limit, detail).await?,
        };
        permit.count(page.stored_bytes);

        let mut items: Vec<_> =
            page.jobs.into_iter().map(|job| self.job_view(job, Some(&poll_times))).collect();
        if query.summary {
            let ids: Vec<&JobId> = items.iter().map(|job| &job.id).collect();
            let short_ids = self.store().short_ids(&self.project_name, &ids).await?;
            for (job, short_id) in items.iter_mut().zip(short_ids) {
                job.short_id = Some(short_id);
            }
        }
        Ok(JobPage { items, next_cursor: page.next.map(|id| id.to_string()) })
    }

    /// Stores a request to cancel the job, or some of its tasks. The job becomes `cancelled` once its
    /// cluster confirms.
    #[tracing::instrument(skip(self, query), fields(project = %self.project_name, user = %self.user()))]
    pub async fn cancel(&self, id: &str, query: CancelQuery) -> Result<tolvo_api::Job, Error> {
        let job = self.load_job_to_change(id, "cancel").await?;
        let change = match query.tasks {
            None => Change::Cancel,
            Some(tasks) => {
                check_has_any_task(&job, &tasks)?;
                Change::CancelTasks(tasks)
            }
        };

        if self.apply_change("cancel_job", &job, &change).await? {
            tracing::info!("cancel requested");
        }
        self.load_job_view(&job.submission.key()).await
    }

    /// Loads a job that the caller may change. A member may change their own jobs, and an admin anybody's.
    /// `verb` names the change in a refusal.
    pub(crate) async fn load_job_to_change(&self, id: &str, verb: &str) -> Result<Job, Error> {
        self.require_role(Role::Member, &format!("{verb} a job"))?;
        let job = self.load_job(&self.job_key(id)?).await?;
        if job.submission.user != *self.user() {
            self.require_role(Role::Admin, &format!("{verb} somebody else's job"))?;
        }
        Ok(job)
    }

    /// Applies a change to a job's record, and returns whether that altered the record. Only then is
    /// `action` written to the audit.
    pub(crate) async fn apply_change(&self, action: &str, job: &Job, change: &Change) -> Result<bool, Error> {
        let audit_entry = self.caller.job_audit_entry(action, &job.submission);
        let options = WriteOptions { fence: None, audit: Some(&audit_entry) };
        let key = job.submission.key();
        let updated =
            self.store().apply_all(options, &key, &job.progress, std::slice::from_ref(change)).await?;
        Ok(updated.is_some())
    }
}

fn check_has_any_task(job: &Job, tasks: &Indices) -> Result<(), Error> {
    let id = &job.submission.id;
    match job.submission.spec.indices() {
        Some(indices) if tasks.iter().any(|index| indices.contains(index)) => Ok(()),
        Some(_) => Err(Error::invalid("tasks", format_args!("job {id} has none of these tasks"))),
        None => Err(Error::invalid("tasks", format_args!("job {id} is not an array"))),
    }
}
