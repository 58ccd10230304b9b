//! Data sets, and the trees and blobs in which they and uploads are sent.

use actix_web::{HttpResponse, delete, get, http::header, post, put, web::Json};
use tolvo_api::{DataSet, DataSetPage, DataSetQuery, PageQuery, Removed, TreeRequest, TreeUpload};
use tolvo_operations::Permission;

use super::{
    downloads::{Archive, BINARY_TYPE, Binary},
    parse,
};
use crate::http::{ApiError, body::RequestBody, extract::Member};

/// Upload a directory as a tree
///
/// The reply lists the blobs that the project lacks. Send those, and repeat this request until none is missing. The reply then has the upload.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path)),
    request_body = TreeRequest,
    responses((status = 200, description = "The missing blobs, or the upload.", body = TreeUpload)),
)]
#[post("/v1/projects/{project}/trees")]
pub(super) async fn upload_tree(member: Member, body: RequestBody) -> Result<Json<TreeUpload>, ApiError> {
    let body = body.read_to_end().await?;
    member.scope.authorize(Permission::UploadBundle)?;
    member.count_as_stream()?;
    Ok(Json(member.scope.upload_tree(parse::document(&body)?).await?))
}

/// Send blobs
///
/// Each file of the archive is one blob, whatever its name. One request may have 256 blobs, with 4 MiB together. Blobs that no tree needs are removed again.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path)),
    request_body(content = Archive, content_type = "application/gzip"),
    responses((status = 204, description = "The project has the blobs.")),
)]
#[post("/v1/projects/{project}/blobs")]
pub(super) async fn put_blobs(member: Member, body: RequestBody) -> Result<HttpResponse, ApiError> {
    member.count_as_stream()?;
    member.scope.put_blobs(body.into_stream()).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Download a blob
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("digest" = String, Path)),
    responses((status = 200, description = "The blob.", content_type = "application/octet-stream", body = Binary)),
)]
#[get("/v1/projects/{project}/blobs/{digest}")]
pub(super) async fn get_blob(member: Member) -> Result<HttpResponse, ApiError> {
    member.count_as_stream()?;
    let blob = member.scope.blob(member.request.match_info().query("digest")).await?;
    Ok(HttpResponse::Ok()
        .content_type(BINARY_TYPE)
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(blob))
}

/// Put a version of a data set
///
/// This works as the upload of a tree does. Once no blob is missing, the tree is the data set's newest version.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("name" = String, Path)),
    request_body = TreeRequest,
    responses((status = 200, description = "The missing blobs, or the version.", body = TreeUpload)),
)]
#[put("/v1/projects/{project}/data/{name}")]
pub(super) async fn put_data_set(member: Member, body: RequestBody) -> Result<Json<TreeUpload>, ApiError> {
    let body = body.read_to_end().await?;
    member.scope.authorize(Permission::UseDataSets)?;
    member.count_as_stream()?;
    Ok(Json(member.scope.put_data_set(member.resource_name(), parse::document(&body)?).await?))
}

/// List a project's data sets
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), PageQuery),
    responses((status = 200, description = "A page of versions, ordered by name, and newest first.", body = DataSetPage)),
)]
#[get("/v1/projects/{project}/data")]
pub(super) async fn list_data_sets(member: Member) -> Result<Json<DataSetPage>, ApiError> {
    member.count_as_stream()?;
    Ok(Json(member.scope.data_sets(member.query()?).await?))
}

/// Describe a data set
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("name" = String, Path), DataSetQuery),
    responses((status = 200, description = "One version, with the blobs of its index.", body = DataSet)),
)]
#[get("/v1/projects/{project}/data/{name}")]
pub(super) async fn get_data_set(member: Member) -> Result<Json<DataSet>, ApiError> {
    Ok(Json(member.scope.data_set(member.resource_name(), member.query()?).await?))
}

/// Remove a data set
///
/// A member may remove the versions that they have put, and an admin may remove any. Nothing is removed if an unfinished job needs one of the versions.
#[utoipa::path(
    tag = "files",
    params(("project" = String, Path), ("name" = String, Path), DataSetQuery),
    responses((status = 200, description = "The versions have been removed.", body = Removed)),
)]
#[delete("/v1/projects/{project}/data/{name}")]
pub(super) async fn remove_data_set(member: Member) -> Result<Json<Removed>, ApiError> {
    member.count_as_stream()?;
    Ok(Json(member.scope.remove_data_set(member.resource_name(), member.query()?).await?))
}
