//! The REST API. A handler parses the request, calls one operation and renders the result.
//!
//! The doc comment of a handler is its summary and description in the OpenAPI document.

pub(crate) mod audit;
mod data;
mod downloads;
mod events;
mod exec;
pub(crate) mod files;
mod gateway;
mod jobs;
mod lending;
pub(crate) mod logs;
mod openapi;
mod operator;
pub(crate) mod outputs;
mod parse;
mod plans;
mod projects;
mod routes;
mod secrets;
mod storage;
mod tokens;
mod tunnels;
mod usage;

use std::sync::LazyLock;

use actix_web::{middleware::DefaultHeaders, web};
use utoipa::openapi::OpenApi;
use utoipa_swagger_ui::SwaggerUi;

pub use self::openapi::openapi;
use crate::http::security::CONTENT_SECURITY_POLICY;

/// Adds the API's routes, its OpenAPI document, and Swagger UI at `/docs`.
pub(crate) fn register(config: &mut web::ServiceConfig) {
    // Building the document takes 12 MiB of memory, so that is put off until somebody asks for it.
    static DOCUMENT: LazyLock<OpenApi> = LazyLock::new(openapi);

    // The default layout has a logo with an inline style, which the content security policy blocks.
    let swagger_config =
        utoipa_swagger_ui::Config::from("/openapi.json").validator_url("none").use_base_layout();
    let docs = web::scope("/docs")
        .wrap(DefaultHeaders::new().add(CONTENT_SECURITY_POLICY))
        .service(SwaggerUi::new("/{_:.*}").config(swagger_config));

    config
        .configure(routes::register)
        .route("/openapi.json", web::get().to(async || web::Json(&*DOCUMENT)))
        .service(web::redirect("/docs", "docs/"))
        .service(docs);
}
