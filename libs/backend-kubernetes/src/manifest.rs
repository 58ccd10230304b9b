//! Builds the manifests of the objects that an attempt consists of. Nothing here does I/O.

mod claim_job;
mod container;
mod container_list;
mod devices;
mod helpers;
mod inputs;
mod merge;
mod network;
mod objects;
mod pod;
mod site;
#[cfg(test)]
pub(crate) mod tests;
mod user_fields;
mod volumes;
mod worker;

pub(crate) use self::{
    claim_job::{ClaimJob, ClaimScope},
    helpers::{StagingConfig, helper_command},
    network::declared_port,
    objects::{dependent_objects, job, ticket},
    site::{DEFAULT_USER_ID, SiteRules},
};
