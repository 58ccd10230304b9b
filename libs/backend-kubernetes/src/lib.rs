//! The backend for Kubernetes. It needs credentials only for the namespaces that jobs run in.
//!
//! Each attempt is a Job with the attempt's name, and a ConfigMap with the same name, which is called its *ticket*.
//! The unique name prevents a second copy of the Job only while the first exists. The pod therefore also reads a
//! variable from the ticket, and cannot start without it. The ticket is created before the attempt is recorded, is
//! never created again, and is deleted before anything else.
//!
//! Polls and inventories are answered from caches that watches keep up to date. `observe` says which results are
//! confirmed with a direct read. Cancels, withdrawals and deletions never rely on a cache.
//!
//! Start at `adapter`, which implements [`tolvo_backend::Backend`]. The modules `manifest`, `status`, `pod`, `pools`
//! and `load` do no I/O.

mod adapter;
mod admission;
mod autoscaler;
mod cache;
mod cancel;
mod claim;
mod cluster;
mod connection;
mod dra;
mod error;
mod eviction;
mod exec;
mod inventory;
mod job_files;
mod kubeconfig;
mod kueue;
mod lifecycle;
mod load;
mod logs;
mod manifest;
mod names;
mod namespace;
mod observe;
mod permissions;
mod pod;
mod pod_security;
mod pools;
mod port_forward;
mod sampling;
mod settings;
mod site_checks;
mod snapshot;
mod staging;
mod status;
mod taints;
mod user_process;
mod watch;
mod withdraw;
mod workers;

pub use crate::{
    cluster::{DEFAULT_STAGING_IMAGE, KubernetesCluster},
    settings::{KubernetesSettings, check_pod_defaults},
};
