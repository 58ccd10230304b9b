//! The requests about one project's jobs.

use reqwest::{Method, RequestBuilder, header::CONTENT_TYPE};
use serde::{Serialize, de::DeserializeOwned};
use tolvo_api::{
    CancelQuery, ChunkQuery, Conversion, Diagnosis, IDEMPOTENCY_HEADER, IMPORT_TYPE, ImportRequest, Job,
    JobPage, JobQuery, JobUpdate, JobsQuery, LogChunk, Plan, RerunRequest, Samples, SamplesQuery, TaskPage,
    TasksQuery, Workflow, WorkflowPlan,
};
use tolvo_model::{JobId, JobSpec};

use crate::{client::Document, error::Error, project::ProjectClient};

/// What to submit or plan.
#[derive(Clone, Debug)]
pub enum JobRequest<S = JobSpec> {
    /// A spec in the API's own form.
    Spec(S),
    /// A job file, which the gateway converts.
    File(Box<ImportRequest>),
}

impl<S: Serialize> JobRequest<S> {
    fn attach_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Spec(spec) => request.json(spec),
            Self::File(file) => request.header(CONTENT_TYPE, IMPORT_TYPE).json(file),
        }
    }
}

impl ProjectClient {
    /// Submits a job. Repeats of the request with the same `idempotency_key` return the same job.
    pub async fn submit(&self, job: &JobRequest, idempotency_key: &str) -> Result<Document<Job>, Error> {
        self.submit_idempotently("jobs", job, idempotency_key).await
    }

    /// Submits several jobs. Either all of them are accepted, or none is.
    pub async fn submit_workflow(
        &self,
        jobs: &JobRequest<Workflow>,
        idempotency_key: &str,
    ) -> Result<Document<JobPage>, Error> {
        self.submit_idempotently("workflows", jobs, idempotency_key).await
    }

    /// Says where each job of a workflow would run, without submitting any.
    pub async fn plan_workflow(&self, jobs: &JobRequest<Workflow>) -> Result<Document<WorkflowPlan>, Error> {
        self.client.fetch(|| jobs.attach_to(self.request(Method::POST, &["workflows", "plans"]))).await
    }

    async fn submit_idempotently<T: DeserializeOwned>(
        &self,
        route: &str,
        job: &JobRequest<impl Serialize>,
        idempotency_key: &str,
    ) -> Result<Document<T>, Error> {
        check_idempotency_key(idempotency_key)?;
        let request = || {
            job.attach_to(self.request(Method::POST, &[route]).header(IDEMPOTENCY_HEADER, idempotency_key))
        };
        self.client.fetch(request).await
    }

    /// Says where a job would run and what it would be granted, without submitting it.
    pub async fn plan(&self, job: &JobRequest) -> Result<Document<Plan>, Error> {
        self.client.fetch(|| job.attach_to(self.request(Method::POST, &["plans"]))).await
    }

    /// Converts a job file to a spec, without submitting it.
    pub async fn import(&self, file: &ImportRequest) -> Result<Document<Conversion>, Error> {
        self.client.fetch(|| self.request(Method::POST, &["imports"]).json(file)).await
    }

    /// Lists jobs, newest first.
    pub async fn jobs(&self, query: &JobsQuery) -> Result<Document<JobPage>, Error> {
        self.client.fetch(|| self.get(&["jobs"], query)).await
    }

    /// Returns a job. With `query.wait`, the gateway first waits for the job to change or end.
    pub async fn job(&self, id: &JobId, query: &JobQuery) -> Result<Document<Job>, Error> {
        let request = |wait| self.get(&["jobs", id.as_str()], &JobQuery { wait, ..*query });
        self.client.long_poll(query.wait, request).await
    }

    /// Changes a job that has not started.
    pub async fn update(&self, id: &JobId, update: &JobUpdate) -> Result<Document<Job>, Error> {
        self.client.fetch(|| self.request(Method::PATCH, &["jobs", id.as_str()]).json(update)).await
    }

    /// Submits a copy of a job. Repeats of the request with the same `idempotency_key` return the same copy.
    pub async fn rerun(
        &self,
        id: &JobId,
        rerun: &RerunRequest,
        idempotency_key: &str,
    ) -> Result<Document<Job>, Error> {
        check_idempotency_key(idempotency_key)?;
        let request = || {
            let post = self.request(Method::POST, &["jobs", id.as_str(), "rerun"]);
            post.header(IDEMPOTENCY_HEADER, idempotency_key).json(rerun)
        };
        self.client.fetch(request).await
    }

    /// Says why a job waits or has failed, and what would help.
    pub async fn diagnosis(&self, id: &JobId) -> Result<Document<Diagnosis>, Error> {
        self.client.fetch(|| self.request(Method::GET, &["jobs", id.as_str(), "diagnosis"])).await
    }

    /// Reads what one of the caller's running tasks uses, from its cluster.
    pub async fn samples(&self, id: &JobId, query: &SamplesQuery) -> Result<Document<Samples>, Error> {
        self.client.fetch(|| self.get(&["jobs", id.as_str(), "samples"], query)).await
    }

    /// Lists a job's tasks.
    pub async fn tasks(&self, id: &JobId, query: &TasksQuery) -> Result<Document<TaskPage>, Error> {
        let request = |wait| self.get(&["jobs", id.as_str(), "tasks"], &TasksQuery { wait, ..query.clone() });
        self.client.long_poll(query.wait, request).await
    }

    /// Cancels a job, or some of its tasks.
    pub async fn cancel(&self, id: &JobId, query: &CancelQuery) -> Result<Document<Job>, Error> {
        self.client.fetch(|| self.request(Method::POST, &["jobs", id.as_str(), "cancel"]).query(query)).await
    }

    /// Returns part of a job's log as text. [`ProjectClient::log`] streams its exact bytes.
    pub async fn log_chunk(&self, id: &JobId, query: &ChunkQuery) -> Result<Document<LogChunk>, Error> {
        let request =
            |wait| self.get(&["jobs", id.as_str(), "logs", "chunks"], &ChunkQuery { wait, ..*query });
        self.client.long_poll(query.wait, request).await
    }
}

/// The key travels in a header, which cannot hold every character.
fn check_idempotency_key(key: &str) -> Result<(), Error> {
    if key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(());
    }
    Err(Error::Setup("an idempotency key must be ASCII, with no spaces".to_owned()))
}
