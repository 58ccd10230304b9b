use actix_web::{
    HttpResponse, get,
    http::header,
    post,
    web::{Json, Payload},
};
use tolvo_api::{IDEMPOTENCY_HEADER, Job, JobPage, JobQuery, JobsQuery, ProblemCode};
use tolvo_model::{ByteSize, JobSpec};
use tolvo_operations::{Error, Submitted};

use super::{ApiError, extract::Member};

const LARGEST_BODY: ByteSize = ByteSize::from_mib(2);

/// Submit a job
///
/// It is refused, with nothing stored, if it is invalid or no pool can ever run it.
#[utoipa::path(
    tag = "jobs",
    params(
        ("project" = String, Path),
        ("Idempotency-Key" = Option<String>, Header, nullable = false,
            description = "Makes a retry safe. It is for one project and user, and lasts as long as the job."),
    ),
    request_body = JobSpec,
    responses(
        (status = 201, description = "The job is stored.", body = Job),
        (status = 200, description = "The same key and request had already made this job.", body = Job),
    ),
)]
#[post("/v1/projects/{project}/jobs")]
pub(super) async fn submit_job(member: Member, body: Payload) -> Result<HttpResponse, ApiError> {
    let too_large =
        |_| ApiError::new(ProblemCode::TooLarge, format!("the request is over the limit of {LARGEST_BODY}"));
    let body = body.to_bytes_limited(LARGEST_BODY.bytes() as usize).await.map_err(too_large)?;
    let body = body.map_err(|error| Error::invalid("", error))?;
    let key = member.request.headers().get(IDEMPOTENCY_HEADER).map(|key| key.as_bytes());
    let (mut response, job) = match member.scope.submit(&body, key).await? {
        Submitted::New(job) => (HttpResponse::Created(), job),
        Submitted::Repeated(job) => (HttpResponse::Ok(), job),
    };
    Ok(response
        .insert_header((header::LOCATION, format!("/v1/projects/{}/jobs/{}", job.project, job.id)))
        .json(job))
}

/// List jobs
///
/// Newest first. A job must match every filter that is given.
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), JobsQuery),
    responses((status = 200, description = "A page of jobs.", body = JobPage)),
)]
#[get("/v1/projects/{project}/jobs")]
pub(super) async fn list_jobs(member: Member) -> Result<Json<JobPage>, ApiError> {
    Ok(Json(member.scope.jobs(member.query()?).await?))
}

/// Read a job, or wait for it to change
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path), JobQuery),
    responses((status = 200, description = "The job, also when the wait ran out.", body = Job)),
)]
#[get("/v1/projects/{project}/jobs/{id}")]
pub(super) async fn get_job(member: Member) -> Result<Json<Job>, ApiError> {
    let (scope, id, query) = (&member.scope, member.job_id(), member.query()?);
    Ok(Json(member.held(scope.job(id, &query), scope.job(id, &JobQuery::default())).await?))
}

/// Cancel a job
///
/// Safe to repeat. The job becomes `cancelled` when its cluster confirms; one that has ended stays as it is.
#[utoipa::path(
    tag = "jobs",
    params(("project" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "The job, with the wish stored.", body = Job)),
)]
#[post("/v1/projects/{project}/jobs/{id}/cancel")]
pub(super) async fn cancel_job(member: Member) -> Result<Json<Job>, ApiError> {
    Ok(Json(member.scope.cancel(member.job_id()).await?))
}
