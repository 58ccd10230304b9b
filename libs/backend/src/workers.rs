//! Talks to a worker through the files in its directory.
//!
//! `workers/worker.sh` is the worker, and describes those files. An *exchange* is one script that the gateway runs in the
//! directory: it offers tasks, withdraws and stops some, and reads the new records and output.

mod exchange;
mod offer;
mod reply;
mod words;

use tolvo_model::JobSpec;

pub use self::{
    exchange::{Exchange, WorkerAccess},
    offer::Offer,
    reply::{ExchangeReply, TaskOutput},
};

/// The command of a worker.
pub const WORKER_SCRIPT: &str = include_str!("workers/worker.sh");
/// Shell functions that find the directory of a task, from the directory of its worker.
pub const TASK_DIRECTORY_FUNCTIONS: &str = include_str!("workers/task_directory.sh");
/// The shell functions that an exchange calls, besides [`TASK_DIRECTORY_FUNCTIONS`].
pub const EXCHANGE_FUNCTIONS: &str = include_str!("workers/exchange.sh");

/// Returns the argument `START` of a job's workers.
pub fn task_start_directory(spec: &JobSpec) -> String {
    if spec.has_lasting_workdir() { String::new() } else { spec.path_from_top(".") }
}
