//! Submitting, reading, updating and cancelling jobs.

use actix_web::{HttpResponse, HttpResponseBuilder, get, http::header, patch, post, web::Json};
use tolvo_api::{
    CancelQuery, Diagnosis, ImportRequest, Job, JobPage, JobQuery, JobUpdate, JobsQuery, NativeJob,
    NativeJobQuery, RerunRequest, Samples, SamplesQuery, TaskPage, TasksQuery, Workflow,
};
use tolvo_model::JobSpec;
use tolvo_operations::{Permission, Submitted};

use super::parse;
use crate::http::{ApiError, body::RequestBody, extract::Member};

/// Submit a job
///
/// The body is a spec, a job file in any supported format, or a job file with overrides. If the job is invalid or no pool can ever run it, it is refused and nothing is stored.
#[utoipa::path(
    tag = "jobs",
    params(
        ("project" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, nullable = false,
            description = "Makes it safe to retry the request. A key applies to one user in one project, and is remembered for as long as the job is kept."),
    ),
    request_body(content(
        (JobSpec = "application/json"),
        (String = "text/plain"),
        (String = "application/yaml"),
        (ImportRequest = "application/vnd.tolvo.import+json"),
    )),
    responses(
        (status = 201, description = "The job is stored.", body = Job),
        (status = 200, description = "An earlier request with the same key and body has already created this job.", body = Job),
    ),
)]
#[post("/v1/projects/{project}/jobs")]
pub(super) async fn submit_job(member: Member, body: RequestBody) -> Result<HttpResponse, ApiError> {
    let body = body.read_to_end().await?;
    member.scope.authorize(Permission::SubmitJob)?;
    let key = parse::idempotency_key(&member.request, &body)?;
    let request = parse::job(&member.scope, &member.request, &body).await?;
    Ok(job_response(member.scope.submit(request, key).await?))
}

/// Submit a copy of a job
///
/// The copy is a new job that belongs to the caller. It is validated and placed like any other. Without a body, it has the same spec as the original.
#[utoipa::path(
    tag = "jobs",
    params(
        ("project" = String, Path),
        ("id" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, nullable = false,
            description = "Makes a retry safe, as it does for a submit."),
    ),
    request_body = RerunRequest,
    responses(
        (status = 201, description = "The new job is stored.", body = Job),
        (status = 200, description = "An earlier request with the same key and body has already created this job.", body = Job),
    ),
)]
#[post("/v1/projects/{project}/jobs/{id}/rerun")]
pub(super) async fn rerun_job(member: Member, body: RequestBody) -> Result<HttpResponse, ApiError> {
    let body = body.read_to_end().await?;
    member.scope.authorize(Permission::SubmitJob)?;
    let key = parse::idempotency_key(&member.request, &body)?;
    let request = parse::rerun(&member.scope, &body).await?;
    Ok(job_response(member.scope.rerun(member.job_id(), request, key).await?))
}

fn job_response(submitted: Submitted<Job>) -> HttpResponse {
    let job = submitted.value;
    let location = format!("/v1/projects/{}/jobs/{}", job.project, job.id);
    created_or_ok(submitted.is_new).insert_header((header::LOCATION, location)).json(job)
}

/// Submit several jobs together
///
/// Either all of the jobs are stored or none is. In `after`, they may refer to one another by `name`, but not in a cycle. The body may also be a YAML file with one document for each job.
#[utoipa::path(
    tag = "jobs",
    params(
        ("project" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "Makes it safe to retry the request, as it does for a single job."),
    ),
    request_body(content(
        (Workflow = "application/json"),
        (String = "application/yaml"),
        (ImportRequest = "application/vnd.tolvo.import+json"),
    )),
    responses(
        (status = 201, description = "The jobs are stored. They are in the order of the request.", body = JobPage),
        (status = 200, description = "An earlier request with the same key and body has already created these jobs.", body = JobPage),
    ),
)]
#[post("/v1/projects/{project}/workflows")]
pub(super) async fn submit_workflow(member: Member, body: RequestBody) -> Result<HttpResponse, ApiError> {
    let body = body.read_to_end().await?;
    member.scope.authorize(Permission::SubmitJob)?;
    let key = parse::idempotency_key(&member.request, &body)?;
    let request = parse::workflow(&member.scope, &member.request, &body).await?;
    let submitted = member.scope.submit_workflow(request, key).await?;
    Ok(created_or_ok(submitted.is_new).json(submitted.value))
}

/// Starts a "201 Created" response, or a "200 OK" response if the request repeated an earlier one.
pub(super) fn created_or_ok(is_new: bool) -> HttpResponseBuilder {
    if is_new { HttpResponse::Created() } else { HttpResponse::Ok() }
}

/// List jobs
///
/// The newest job comes first. A job is listed only if it matches every filter that is given.
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), JobsQuery),
    responses((status = 200, description = "A page of jobs.", body = JobPage)),
)]
#[get("/v1/projects/{project}/jobs")]
pub(super) async fn list_jobs(member: Member) -> Result<Json<JobPage>, ApiError> {
    member.count_as_stream_if_list_waits()?;
    Ok(Json(member.scope.jobs(member.query()?).await?))
}

/// Read a job, or wait for it to change
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path), JobQuery),
    responses((status = 200, description = "The job. It is also returned if the wait timed out.", body = Job)),
)]
#[get("/v1/projects/{project}/jobs/{id}")]
pub(super) async fn get_job(member: Member) -> Result<Json<Job>, ApiError> {
    let query: JobQuery = member.query()?;
    let without_wait = JobQuery::default();
    let read = |query| member.scope.job(member.job_id(), query);

    // This is the busiest route, so a plain read avoids the cost of a long poll.
    if query.wait.is_none() {
        return Ok(Json(read(&query).await?));
    }
    Ok(Json(Box::pin(member.long_poll(query.wait, read(&query), read(&without_wait))).await?))
}

/// List a job's tasks
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path), TasksQuery),
    responses((status = 200, description = "A page of tasks, in ascending order of index.", body = TaskPage)),
)]
#[get("/v1/projects/{project}/jobs/{id}/tasks")]
pub(super) async fn list_tasks(member: Member) -> Result<Json<TaskPage>, ApiError> {
    member.count_as_stream_if_list_waits()?;
    let query: TasksQuery = member.query()?;
    let without_wait = TasksQuery { wait: None, ..query.clone() };
    let read = |query| member.scope.tasks(member.job_id(), query);
    Ok(Json(member.long_poll(query.wait, read(&query), read(&without_wait)).await?))
}

/// Cancel a job, or some of its tasks
///
/// The request is safe to repeat. The job becomes `cancelled` when its cluster confirms that. A job that has already ended keeps its state.
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path), CancelQuery),
    responses((status = 200, description = "The job. The request to cancel it is stored.", body = Job)),
)]
#[post("/v1/projects/{project}/jobs/{id}/cancel")]
pub(super) async fn cancel_job(member: Member) -> Result<Json<Job>, ApiError> {
    Ok(Json(member.scope.cancel(member.job_id(), member.query()?).await?))
}

/// Update a job that has not started
///
/// A job that is waiting in a cluster's queue is withdrawn and placed again. If it starts before it can be withdrawn, it runs unchanged and gets a warning.
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path)),
    request_body = JobUpdate,
    responses((status = 200, description = "The job, with its new spec.", body = Job)),
)]
#[patch("/v1/projects/{project}/jobs/{id}")]
pub(super) async fn update_job(member: Member, body: RequestBody) -> Result<Json<Job>, ApiError> {
    let body = body.read_to_end().await?;
    member.scope.authorize_update(member.job_id()).await?;
    Ok(Json(member.scope.update(member.job_id(), parse::update(&body)?).await?))
}

/// Explain why a job waits or has failed
///
/// The explanation is based on what the gateway has stored. No scheduler is contacted.
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "The findings, each with its remedies.", body = Diagnosis)),
)]
#[get("/v1/projects/{project}/jobs/{id}/diagnosis")]
pub(super) async fn get_diagnosis(member: Member) -> Result<Json<Diagnosis>, ApiError> {
    Ok(Json(member.scope.diagnosis(member.job_id()).await?))
}

/// Read what a running job uses
///
/// The samples are read from the job's cluster. Only the job's owner may read them, and everybody in the project can read the summary in `attempts[].usage`.
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path), SamplesQuery),
    responses((status = 200, description = "The latest samples of each node.", body = Samples)),
)]
#[get("/v1/projects/{project}/jobs/{id}/samples")]
pub(super) async fn get_samples(member: Member) -> Result<Json<Samples>, ApiError> {
    member.count_as_stream()?;
    Ok(Json(member.scope.samples(member.job_id(), member.query()?).await?))
}

/// Read a job as it was sent to its scheduler
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path), NativeJobQuery),
    responses((status = 200, description = "The script or manifest of one attempt.", body = NativeJob)),
)]
#[get("/v1/projects/{project}/jobs/{id}/native")]
pub(super) async fn get_native_job(member: Member) -> Result<Json<NativeJob>, ApiError> {
    Ok(Json(member.scope.native_job(member.job_id(), member.query()?).await?))
}
