//! The web console. As in the REST API, a handler parses the request, calls operations and renders the result.
//!
//! Every page works without scripts, except for the log viewer. A live page updates by fetching itself again.

mod assets;
mod audit;
mod clusters;
mod cookies;
mod display;
mod draft;
mod form;
mod job;
mod job_fields;
mod jobs;
mod labels;
mod layout;
mod login;
mod members;
mod middleware;
mod new_job;
pub(crate) mod notebook;
mod response;
mod secrets;
mod tokens;
mod urls;
mod usage;

use actix_web::{
    FromRequest, Handler, HttpResponse, Resource, Responder,
    guard::{Get, Post},
    middleware::from_fn,
    web::{self, ServiceConfig},
};
use tolvo_api::ProblemCode;

use self::middleware::wrap_page;
use crate::{
    http::{ApiError, extract::Member},
    rest::{files, logs, outputs},
};

/// Adds the console's routes.
///
/// Each route is named after the matching operation of the REST API, because the audit records a refusal
/// under the name of its route.
pub(crate) fn register(config: &mut ServiceConfig) {
    let project = web::scope("/projects/{project}")
        .service(get("", "list_clusters", project_home))
        .service(get("/clusters", "list_clusters", clusters::show))
        .service(get("/jobs", "list_jobs", jobs::list))
        .service(post("/cancel", "cancel_job", jobs::cancel))
        .service(get("/jobs/{id}", "get_job", job::show))
        .service(post("/jobs/{id}/rerun", "rerun_job", job::rerun))
        .service(get("/jobs/{id}/log", "get_log", job::show_log))
        .service(get("/jobs/{id}/log/raw", "get_log", logs::serve_log))
        .service(get("/jobs/{id}/log/chunks", "get_log_chunk", logs::serve_chunk))
        .service(get("/jobs/{id}/outputs", "download_outputs", outputs::serve_outputs))
        .service(get("/jobs/{id}/files", "download_files", files::serve_files))
        .service(get("/jobs/{id}/notebook", "open_tunnel", notebook::redirect_to_notebook))
        .service(get("/{kind:new|notebook}", "plan_job", new_job::show))
        .service(post("/{kind:new|notebook}", "submit_job", new_job::plan_or_submit))
        .service(get("/usage", "get_usage", usage::show))
        .service(get("/usage.csv", "get_usage", usage::download_csv))
        .service(get("/members", "get_project", members::list))
        .service(get("/tokens", "list_tokens", tokens::list))
        .service(post("/tokens", "create_token", tokens::create))
        .service(post("/tokens/{name}/revoke", "revoke_token", tokens::revoke))
        .service(get("/secrets", "list_secrets", secrets::list))
        .service(post("/secrets", "set_secret", secrets::set))
        .service(post("/secrets/{name}/remove", "remove_secret", secrets::remove))
        .service(get("/audit", "list_audit", audit::list))
        .default_service(web::to(unknown_page));

    let login = web::scope("/login")
        .service(get("", "log_in", login::show))
        .service(post("", "log_in", login::with_token))
        .service(get("/{issuer}", "log_in", login::redirect_to_issuer))
        .service(get("/{issuer}/callback", "log_in", login::callback));

    config
        .service(project.wrap(from_fn(wrap_page)))
        .service(login.wrap(from_fn(wrap_page)))
        .service(post("/logout", "log_out", login::log_out).wrap(from_fn(wrap_page)))
        .service(get("/", "get_me", login::home).wrap(from_fn(wrap_page)))
        .service(get("/assets/{version}/{file:.+}", "get_asset", assets::serve));
}

fn get<F: Handler<A, Output: Responder>, A: FromRequest + 'static>(
    path: &str,
    name: &str,
    handler: F,
) -> Resource {
    web::resource(path).name(name).guard(Get()).to(handler)
}

fn post<F: Handler<A, Output: Responder>, A: FromRequest + 'static>(
    path: &str,
    name: &str,
    handler: F,
) -> Resource {
    web::resource(path).name(name).guard(Post()).to(handler)
}

async fn project_home(member: Member) -> HttpResponse {
    response::redirect(urls::project_path(member.scope.name()) + "/clusters")
}

async fn unknown_page() -> Result<HttpResponse, ApiError> {
    Err(ApiError::new(ProblemCode::NotFound, "there is no such page"))
}
