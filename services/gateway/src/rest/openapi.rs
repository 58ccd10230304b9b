//! Builds the OpenAPI document from the routes, and adds the error responses and examples of each operation.

use std::collections::BTreeMap;

use actix_web::App;
use serde_json::{Value, json};
use tolvo_api::ProblemCode::{self, *};
use utoipa::{
    OpenApi as _,
    openapi::{
        Content, OpenApi, Ref, RefOr, Response, ResponseBuilder,
        path::Operation,
        security::{HttpAuthScheme, HttpBuilder, SecurityScheme},
    },
};
use utoipa_actix_web::AppExt;

use super::routes;
use crate::http::problem::PROBLEM_CONTENT_TYPE;

/// Example bodies by the name of their schema, or for text by their content type. A test validates each
/// example against its schema.
const EXAMPLES: &str = include_str!("examples.json");

/// The parts of the document that belong to no route.
#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Tolvo", description = "One front door to many clusters. Errors are RFC 9457 problem documents."),
    components(schemas(tolvo_api::Problem, tolvo_api::Event)),
    security(("token" = [])),
)]
struct BaseDocument;

/// Builds the document that `/openapi.json` serves.
pub fn openapi() -> OpenApi {
    let (_, mut document) = App::new()
        .into_utoipa_app()
        .openapi(BaseDocument::openapi())
        .configure(|config| routes::register(config))
        .split_for_parts();

    let bearer = HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build();
    document.components.get_or_insert_default().add_security_scheme("token", SecurityScheme::Http(bearer));

    let examples: Value = serde_json::from_str(EXAMPLES).unwrap_or_default();
    for (path, item) in &mut document.paths.paths {
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            add_examples(operation, &examples);
            add_error_responses(path, operation);
        }
    }
    document
}

fn add_examples(operation: &mut Operation, examples: &Value) {
    let requests = operation.request_body.iter_mut().filter_map(inline).flat_map(|body| &mut body.content);
    let responses = operation
        .responses
        .responses
        .values_mut()
        .filter_map(inline)
        .flat_map(|response| &mut response.content);

    for (content_type, content) in requests.chain(responses) {
        if let Some(content) = inline(content) {
            content.example = example_for(content_type, content, examples);
        }
    }
}

/// Returns the item if it is written in place, and `None` if it is a reference.
fn inline<T>(item: &mut RefOr<T>) -> Option<&mut T> {
    if let RefOr::T(item) = item { Some(item) } else { None }
}

fn example_for(content_type: &str, content: &Content, examples: &Value) -> Option<Value> {
    let Some(RefOr::Ref(schema)) = &content.schema else { return examples.get(content_type).cloned() };
    let name = schema.ref_location.rsplit('/').next()?;
    if let Some(example) = examples.get(name) {
        return Some(example.clone());
    }

    // The example of a list is built from the example of its items.
    let page_of = |item: &str| Some(json!({"items": [examples.get(item)?], "next_cursor": null}));
    match name {
        "WorkflowPlan" => Some(json!({"plans": [examples.get("Plan")?]})),
        "AuditPage" => page_of("AuditRecord"),
        _ => page_of(name.strip_suffix("Page")?),
    }
}

fn add_error_responses(path: &str, operation: &mut Operation) {
    let specific = specific_errors(operation.operation_id.as_deref().unwrap_or_default());
    let mut codes_by_status = BTreeMap::<u16, Vec<String>>::new();
    for code in common_errors(path, operation).iter().chain(specific) {
        codes_by_status.entry(code.status()).or_default().push(format!("`{code}`"));
    }

    let responses = &mut operation.responses.responses;
    for (status, codes) in codes_by_status {
        responses
            .insert(status.to_string(), problem_response(format!("With the `code` {}.", codes.join(", "))));
    }
    responses.insert("default".to_owned(), problem_response("Any other error.".to_owned()));
}

fn problem_response(description: String) -> RefOr<Response> {
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    ResponseBuilder::new().description(description).content(PROBLEM_CONTENT_TYPE, content).into()
}

/// The errors that follow from the form of a route, such as that it has a body.
fn common_errors(path: &str, operation: &Operation) -> Vec<ProblemCode> {
    let mut codes = Vec::new();
    // An operation with no `security` of its own inherits the document's, which asks for a token.
    if operation.security.is_none() {
        codes.extend([Unauthenticated, IssuerUnavailable, StoreUnavailable]);
    }
    if path.starts_with("/v1/") && path != "/v1/me" {
        codes.extend([InvalidRequest, Forbidden]);
    }
    if path.contains('{') {
        codes.push(NotFound);
    }
    if path.contains("{project}") {
        codes.push(RateLimited);
    }
    if operation.request_body.is_some() {
        codes.extend([TooSlow, TooLarge, TooManyStreams]);
    }
    codes
}

/// The errors that an operation can return in addition to the common ones.
fn specific_errors(operation_id: &str) -> &'static [ProblemCode] {
    match operation_id {
        "submit_job" | "rerun_job" | "submit_workflow" | "submit_loan" => {
            &[InvalidSpec, CannotRun, QuotaExceeded, IdempotencyConflict, ClusterUnseen]
        }
        "plan_job" | "plan_workflow" | "import_job" => &[InvalidSpec, ClusterUnseen],
        "update_job" => &[InvalidSpec, CannotRun, QuotaExceeded, AlreadyStarted, ClusterUnseen],
        "create_token" => &[QuotaExceeded, NameTaken],
        "set_secret" => &[QuotaExceeded],
        "upload_bundle" | "put_blobs" => &[NotReady, QuotaExceeded, FilesUnavailable],
        "upload_tree" | "put_data_set" => &[CannotRun, QuotaExceeded, FilesUnavailable],
        "get_data_set" => &[FilesUnavailable],
        "get_bundle" => &[NotReady, FilesUnavailable],
        "list_bundles"
        | "remove_unused_bundles"
        | "list_stored_outputs"
        | "list_data_sets"
        | "get_blob"
        | "download_checkpoint" => &[TooManyStreams, FilesUnavailable],
        "remove_bundle" | "remove_data_set" => &[InUse, TooManyStreams, FilesUnavailable],
        "download_outputs" | "list_output_files" | "download_output_files" => {
            &[NotReady, TooManyStreams, FilesUnavailable]
        }
        "download_output_file" => &[NotReady, InvalidRange, TooManyStreams, FilesUnavailable],
        "remove_outputs" => &[NotReady, InUse, TooManyStreams, FilesUnavailable],
        "list_files" | "download_files" => &[NotReady, TooManyStreams, ClusterUnreachable, FilesUnavailable],
        "remove_files" => &[NotReady, InUse],
        "get_job" | "list_tasks" | "get_outputs" | "get_log" | "get_log_chunk" | "follow_events" => {
            &[TooManyStreams]
        }
        "open_tunnel" | "get_samples" => &[NotReady, AlreadyEnded, TooManyStreams, ClusterUnreachable],
        "exec" => &[NotReady, AlreadyEnded, TooManyStreams],
        "check_ready" => &[StoreUnavailable],
        _ => &[],
    }
}
