//! The backend for a peer: another Tolvo gateway, the *lender*, which is used as a cluster through its public REST API.
//!
//! Each attempt becomes a job at the lender, called a *loan*. The attempt's name is the loan's idempotency key. The
//! lender creates at most one job for a key, and none after the key has been cancelled or withdrawn.
//!
//! Start at `adapter`, which implements [`tolvo_backend::Backend`].

mod adapter;
mod cluster;
mod connection;
mod exec;
mod inventory;
mod job_files;
mod loans;
mod logs;
mod port_forward;
mod sampling;
mod settings;
mod staging;
mod status;
mod submit;
mod watch;

pub use crate::{cluster::PeerCluster, settings::PeerSettings};
