//! The outputs that have been collected from jobs.

use actix_web::{HttpResponse, get, web::Json};
use tolvo_api::{FileList, FilesQuery, OutputFileQuery, Outputs, OutputsQuery};

use super::downloads::{Archive, Binary, archive_response, file_response, resume_at};
use crate::http::{ApiError, extract::Member};

/// Describe a job's outputs
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), OutputsQuery),
    responses((status = 200, description = "The outputs that have been collected from one task.", body = Outputs)),
)]
#[get("/v1/projects/{project}/jobs/{id}/outputs")]
pub(super) async fn get_outputs(member: Member) -> Result<Json<Outputs>, ApiError> {
    let query: OutputsQuery = member.query()?;
    let without_wait = OutputsQuery { wait: None, ..query };
    let read = |query| member.scope.outputs(member.job_id(), query);
    Ok(Json(member.long_poll(query.wait, read(&query), read(&without_wait)).await?))
}

/// Download a job's outputs
///
/// If the job is an array and `task` is not given, the archive has a directory for each task. If any outputs are missing, the archive's last file, `tolvo-left-out.txt`, lists them. The archive of one task can be resumed with `Range: bytes=OFFSET-`.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), OutputsQuery),
    responses(
        (status = 200, description = "The outputs.", content_type = "application/gzip", body = Archive),
        (status = 206, description = "The rest of the archive.", content_type = "application/gzip", body = Archive),
    ),
)]
#[get("/v1/projects/{project}/jobs/{id}/outputs/archive")]
pub(super) async fn download_outputs(member: Member) -> Result<HttpResponse, ApiError> {
    serve_outputs(member).await
}

/// The body of `download_outputs`, which the console also uses.
pub(crate) async fn serve_outputs(member: Member) -> Result<HttpResponse, ApiError> {
    let query: OutputsQuery = member.query()?;
    let without_wait = OutputsQuery { wait: None, ..query };
    let download = |query| member.scope.download_outputs(member.job_id(), query, resume_at(&member));
    member.count_as_stream()?;
    let archive = member.long_poll(query.wait, download(&query), download(&without_wait)).await?;
    archive_response(&member, archive)
}

/// List a job's outputs
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), FilesQuery),
    responses((status = 200, description = "The files among the outputs of one task, without symbolic links.", body = FileList)),
)]
#[get("/v1/projects/{project}/jobs/{id}/outputs/files")]
pub(super) async fn list_output_files(member: Member) -> Result<Json<FileList>, ApiError> {
    member.count_as_stream()?;
    Ok(Json(member.scope.output_files(member.job_id(), &member.query()?).await?))
}

/// Download some of a job's outputs
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), FilesQuery),
    responses((status = 200, description = "The outputs of one task that match `path`.", content_type = "application/gzip", body = Archive)),
)]
#[get("/v1/projects/{project}/jobs/{id}/outputs/files/archive")]
pub(super) async fn download_output_files(member: Member) -> Result<HttpResponse, ApiError> {
    member.count_as_stream()?;
    archive_response(&member, member.scope.download_output_files(member.job_id(), &member.query()?).await?)
}

/// Download one output file
///
/// The `Range` header may ask for one range of bytes.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), OutputFileQuery),
    responses(
        (status = 200, description = "The file.", content_type = "application/octet-stream", body = Binary),
        (status = 206, description = "The range of the file.", content_type = "application/octet-stream", body = Binary),
    ),
)]
#[get("/v1/projects/{project}/jobs/{id}/outputs/file")]
pub(super) async fn download_output_file(member: Member) -> Result<HttpResponse, ApiError> {
    member.count_as_stream()?;
    let query: OutputFileQuery = member.query()?;
    file_response(&member, &query.path, member.scope.output_file(member.job_id(), &query).await?).await
}
