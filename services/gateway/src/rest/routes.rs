//! The list of the REST API's routes.

use actix_web::{dev::HttpServiceFactory, web};
use utoipa_actix_web::{OpenApiFactory, service_config::ServiceConfig};

use super::{
    audit, data, events, exec, files, gateway, jobs, lending, logs, operator, outputs, plans, projects,
    secrets, storage, tokens, tunnels, usage,
};

/// Receives the routes, either to serve them or to describe them in the OpenAPI document.
///
/// The two are separate so that a worker does not pay for the document, which takes 12 MiB to build.
pub(super) trait Registry {
    fn add(&mut self, route: impl HttpServiceFactory + OpenApiFactory + 'static) -> &mut Self;
}

impl Registry for web::ServiceConfig {
    fn add(&mut self, route: impl HttpServiceFactory + OpenApiFactory + 'static) -> &mut Self {
        self.service(route)
    }
}

impl Registry for ServiceConfig<'_> {
    fn add(&mut self, route: impl HttpServiceFactory + OpenApiFactory + 'static) -> &mut Self {
        self.service(route)
    }
}

/// Adds every route. The server and the OpenAPI document use this one list, so they cannot disagree.
pub(super) fn register(registry: &mut impl Registry) {
    // The router tries routes in order, so the busiest come first.
    registry
        .add(jobs::get_job)
        .add(jobs::submit_job)
        .add(jobs::list_jobs)
        .add(jobs::submit_workflow)
        .add(jobs::list_tasks)
        .add(jobs::update_job)
        .add(jobs::cancel_job)
        .add(jobs::rerun_job)
        .add(jobs::get_diagnosis)
        .add(jobs::get_samples)
        .add(jobs::get_native_job)
        .add(plans::plan_job)
        .add(plans::plan_workflow)
        .add(plans::import_job)
        .add(logs::get_log)
        .add(logs::get_log_chunk)
        .add(files::upload_bundle)
        .add(files::get_bundle)
        .add(data::put_blobs)
        .add(data::get_blob)
        .add(data::upload_tree)
        .add(data::put_data_set)
        .add(data::list_data_sets)
        .add(data::get_data_set)
        .add(data::remove_data_set)
        .add(outputs::get_outputs)
        .add(outputs::download_outputs)
        .add(outputs::list_output_files)
        .add(outputs::download_output_files)
        .add(outputs::download_output_file)
        .add(files::download_checkpoint)
        .add(files::list_files)
        .add(files::download_files)
        .add(files::remove_files)
        .add(storage::list_bundles)
        .add(storage::remove_bundle)
        .add(storage::remove_unused_bundles)
        .add(storage::list_stored_outputs)
        .add(storage::remove_outputs)
        .add(tunnels::get_port)
        .add(tunnels::open_tunnel)
        .add(exec::exec)
        .add(secrets::set_secret)
        .add(secrets::list_secrets)
        .add(secrets::remove_secret)
        .add(projects::list_profiles)
        .add(events::follow_events)
        .add(usage::get_usage)
        .add(audit::list_audit)
        .add(tokens::create_token)
        .add(tokens::list_tokens)
        .add(tokens::revoke_token)
        .add(lending::get_offer)
        .add(lending::submit_loan)
        .add(lending::read_loans)
        .add(lending::read_loan_logs)
        .add(lending::cancel_loans)
        .add(lending::withdraw_loans)
        .add(lending::release_loans)
        .add(operator::list_all_jobs)
        .add(operator::cancel_any_job)
        .add(operator::release_job)
        .add(operator::fail_job)
        .add(operator::abandon_job)
        .add(operator::drain_cluster)
        .add(operator::resume_cluster)
        .add(audit::list_gateway_audit)
        .add(projects::list_clusters)
        .add(projects::get_project)
        .add(gateway::get_me)
        .add(gateway::get_metrics)
        .add(gateway::check_alive)
        .add(gateway::check_ready);
}
