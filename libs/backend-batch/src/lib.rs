//! The adapter for schedulers that are driven by commands: Slurm and PBS over SSH, and processes on the gateway's machine.
//!
//! The crate has four layers:
//!
//! - `adapter` implements the backend traits, in the same way for every scheduler.
//! - `schedulers` has one directory for each scheduler. A scheduler is two shell files, and pure functions that build
//!   the arguments of its commands and parse their replies. `scheduler` defines that interface.
//! - `transport` carries named operations to the login host, and brings their replies back.
//! - `wrapper` is the script that runs on the compute node around the user's command.

mod accounts;
mod adapter;
mod attempt_files;
mod groups;
mod job_dir;
mod job_options;
mod logs;
mod open_file_limit;
mod programs;
mod refusal;
mod scheduler;
mod schedulers;
mod settings;
mod software;
mod status;
#[cfg(test)]
mod testing;
mod time;
mod transport;
mod wrapper;

pub use adapter::BatchCluster;
pub use open_file_limit::remember_open_file_limit;
pub use settings::{LocalSettings, RemoteSettings};
pub use transport::{JumpSettings, SshSettings};
