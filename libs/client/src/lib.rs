//! A typed client for Tolvo's REST API.
//!
//! Create a [`Client`] for a gateway, and call [`Client::project`] for the requests about one project.
//! Every request is safe to repeat. After [`Client::patient`], the client retries while the gateway is
//! unavailable.

mod accounts;
mod admin;
mod client;
mod connection_error;
mod data;
mod error;
mod events;
mod exec;
mod files;
mod jobs;
mod lending;
mod log;
mod project;
mod storage;
mod trees;
mod tunnel;

pub use client::{Client, Document, Renew};
pub use error::Error;
pub use events::Notice;
pub use exec::ExecConnection;
pub use files::{FileSource, OpenDownload, Received};
pub use jobs::JobRequest;
pub use lending::LoanAction;
pub use log::{LogEvent, LogStream};
pub use project::ProjectClient;
pub use reqwest::Url;
pub use trees::{SentTree, TreeDestination};
pub use tunnel::Tunnel;
