//! Uploads, and the files in the working directories of jobs.

use actix_web::{HttpMessage, HttpResponse, delete, get, http::header::ContentLength, post, web::Json};
use tolvo_api::{Bundle, BundleFiles, CheckpointQuery, FileList, FilesQuery, Job};
use tolvo_operations::Permission;

use super::{
    downloads::{Archive, archive_response, resume_at},
    parse,
};
use crate::http::{ApiError, body::RequestBody, extract::Member};

/// Upload a directory
///
/// The body is a `.tar.gz` archive, or JSON for a small directory. An archive is refused if a path or a link in it leads outside the directory, or if it does not fit in the project's storage quota. Uploading the same bytes again gives the same id.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path)),
    request_body(content((Archive = "application/gzip"), (BundleFiles = "application/json"))),
    responses((status = 201, description = "The upload is stored.", body = Bundle)),
)]
#[post("/v1/projects/{project}/bundles")]
pub(super) async fn upload_bundle(member: Member, body: RequestBody) -> Result<HttpResponse, ApiError> {
    let bundle = if member.request.content_type().eq_ignore_ascii_case("application/json") {
        let body = body.read_to_end().await?;
        member.scope.authorize(Permission::UploadBundle)?;
        member.scope.upload_files(parse::document(&body)?).await?
    } else {
        member.count_as_stream()?;
        let size = member.request.get_header::<ContentLength>().map(|length| length.into_inner() as u64);
        member.scope.upload(body.into_stream(), size).await?
    };
    Ok(HttpResponse::Created().json(bundle))
}

/// Check whether an upload exists
///
/// The id of an upload that is sent as an archive is the SHA-256 digest of that archive, so a client can check before it sends the archive. This request also restarts the time until the upload expires.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("bundle" = String, Path)),
    responses((status = 200, description = "The project has this upload.", body = Bundle)),
)]
#[get("/v1/projects/{project}/bundles/{bundle}")]
pub(super) async fn get_bundle(member: Member) -> Result<Json<Bundle>, ApiError> {
    Ok(Json(member.scope.bundle(member.request.match_info().query("bundle")).await?))
}

/// List a job's working directory
///
/// Only the job's owner may list it, and only after the job's command has ended. The directory is the one that Tolvo created for the job's upload, or for a pod's outputs.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), FilesQuery),
    responses((status = 200, description = "The files of one attempt.", body = FileList)),
)]
#[get("/v1/projects/{project}/jobs/{id}/files")]
pub(super) async fn list_files(member: Member) -> Result<Json<FileList>, ApiError> {
    member.count_as_stream()?;
    Ok(Json(member.scope.files(member.job_id(), &member.query()?).await?))
}

/// Download from a job's working directory
///
/// Only the job's owner may download these files. If any requested files are missing, the archive's last file, `tolvo-left-out.txt`, lists them.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), FilesQuery),
    responses((status = 200, description = "The files of one attempt.", content_type = "application/gzip", body = Archive)),
)]
#[get("/v1/projects/{project}/jobs/{id}/files/archive")]
pub(super) async fn download_files(member: Member) -> Result<HttpResponse, ApiError> {
    serve_files(member).await
}

/// The body of `download_files`, which the console also uses.
pub(crate) async fn serve_files(member: Member) -> Result<HttpResponse, ApiError> {
    member.count_as_stream()?;
    let archive = member.scope.download_files(member.job_id(), &member.query()?).await?;
    archive_response(&member, archive)
}

/// Download a job's checkpoint
///
/// Only the job's owner may download it. It is the last one that was saved, also while the job runs.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path), CheckpointQuery),
    responses(
        (status = 200, description = "The checkpoint of one task.", content_type = "application/gzip", body = Archive),
        (status = 206, description = "The rest of the archive.", content_type = "application/gzip", body = Archive),
    ),
)]
#[get("/v1/projects/{project}/jobs/{id}/checkpoint")]
pub(super) async fn download_checkpoint(member: Member) -> Result<HttpResponse, ApiError> {
    member.count_as_stream()?;
    let archive =
        member.scope.download_checkpoint(member.job_id(), &member.query()?, resume_at(&member)).await?;
    archive_response(&member, archive)
}

/// Remove the files that a job has left behind
///
/// Only the job's owner may remove them, and only after the job has ended. This removes everything in the job's `files` list. The removal is complete when that list is empty.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("id" = String, Path)),
    responses((status = 200, description = "The job. The removal of its files has started.", body = Job)),
)]
#[delete("/v1/projects/{project}/jobs/{id}/files")]
pub(super) async fn remove_files(member: Member) -> Result<Json<Job>, ApiError> {
    Ok(Json(member.scope.remove_files(member.job_id()).await?))
}
