//! The gateway: its configuration, its REST API and console, and the wiring between the libraries.
//!
//! [`Config::load`] reads a configuration file, and [`Gateway::start`] runs a gateway with it.

mod check;
mod config;
mod console;
mod error;
mod gateway;
mod http;
mod open_files;
mod replicas;
mod rest;
mod server;
mod store;
mod tls;
mod wiring;

pub use self::{
    check::{ComponentChecks, Discovery, Proposal, ProposedKey, TestJobs, TrialReport, discover, run_checks},
    config::{Config, ConfigError, config_schema, job_schema},
    error::StartError,
    gateway::Gateway,
    replicas::ReplicaConflict,
    rest::openapi,
    store::OpenStore,
    tls::TlsError,
};
