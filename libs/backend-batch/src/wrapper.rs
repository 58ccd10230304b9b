//! The wrapper, which is the script that a scheduler runs for every attempt, and the files that it reads.

mod pyxis_image;
mod quoting;
mod task_file;

pub(crate) use quoting::quote;
pub(crate) use task_file::{secrets_file, task_file, user_script, workdir};
use tolvo_backend::{ENVIRONMENT_LAUNCHER, ENVIRONMENT_SCRIPT, RUN_ONCE_FUNCTIONS};
use tolvo_files::UPLOAD_MANIFEST_FUNCTIONS;

/// The shell functions that load an account's login environment. The login host uses them, and so do the
/// hooks of a scheduler that passes no environment on to its jobs.
pub(crate) const LOGIN_ENVIRONMENT_FUNCTIONS: &str = include_str!("wrapper/login_environment.sh");
/// The shell function that defines `module`. The listing of software uses it too.
pub(crate) const MODULE_COMMAND_FUNCTION: &str = include_str!("wrapper/module_command.sh");

/// The shell functions that prepare a command's environment and run it. The login host uses them too, for builds.
pub(crate) fn environment_functions() -> String {
    let script = format!(
        "tolvo_environment_script={}\ntolvo_environment_launcher={}\n",
        quote(ENVIRONMENT_SCRIPT),
        quote(ENVIRONMENT_LAUNCHER)
    );
    [
        MODULE_COMMAND_FUNCTION,
        &script,
        include_str!("wrapper/environment.sh"),
        include_str!("wrapper/container.sh"),
    ]
    .concat()
}

/// Assembles the wrapper around one scheduler's hooks.
pub(crate) fn source(scheduler_hooks: &str) -> String {
    [
        UPLOAD_MANIFEST_FUNCTIONS,
        include_str!("wrapper/log_writer.sh"),
        RUN_ONCE_FUNCTIONS,
        include_str!("wrapper/layers.sh"),
        include_str!("wrapper/time_limit.sh"),
        &environment_functions(),
        scheduler_hooks,
        include_str!("wrapper/main.sh"),
    ]
    .concat()
}
