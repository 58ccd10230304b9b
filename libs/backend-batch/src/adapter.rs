//! The adapter that every batch scheduler shares.

mod access_cache;
mod access_check;
mod account_access;
mod backend;
mod batching;
mod cluster;
mod files;
mod inventory;
mod observe;
mod port_forwarding;
mod shared_listing;
mod submit;
#[cfg(test)]
mod tests;

pub use cluster::BatchCluster;
