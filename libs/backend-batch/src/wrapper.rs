//! The wrapper, which is the script that a scheduler runs for every attempt, and the files that it reads.

mod pyxis_image;
mod quoting;
mod task_file;

pub(crate) use quoting::quote;
pub(crate) use task_file::{secrets_file, task_file, user_script, workdir};
use tolvo_files::UPLOAD_MANIFEST_FUNCTIONS;

/// The shell functions that load an account's login environment. The login host uses them, and so do the
/// hooks of a scheduler that passes no environment on to its jobs.
pub(crate) const LOGIN_ENVIRONMENT_FUNCTIONS: &str = include_str!("wrapper/login_environment.sh");
/// The shell function that defines `module`. The listing of software uses it too.
pub(crate) const MODULE_COMMAND_FUNCTION: &str = include_str!("wrapper/module_command.sh");

/// Assembles the wrapper around one scheduler's hooks.
pub(crate) fn source(scheduler_hooks: &str) -> String {
    [
        UPLOAD_MANIFEST_FUNCTIONS,
        include_str!("wrapper/log_writer.sh"),
        MODULE_COMMAND_FUNCTION,
        include_str!("wrapper/environment.sh"),
        include_str!("wrapper/container.sh"),
        scheduler_hooks,
        include_str!("wrapper/main.sh"),
    ]
    .concat()
}
