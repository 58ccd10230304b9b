//! The adapter that every batch scheduler shares.

mod access_cache;
mod access_check;
mod account_access;
mod account_watch;
mod backend;
mod batching;
mod cluster;
mod exec;
mod files;
mod inventory;
mod kept_replies;
mod log_reading;
mod metering;
mod native_arrays;
mod observe;
mod poll_state;
mod port_forwarding;
mod request_budget;
mod sampling;
mod scanner;
mod staging;
mod stopping;
mod submit;
#[cfg(test)]
mod tests;
mod trial;
mod watched_attempts;
mod workers;

pub use cluster::BatchCluster;
