//! The `tolvo` program. It prints results on stdout, and progress, warnings and errors on stderr.
//!
//! `args` defines the command line. `commands` has the commands that talk to a gateway, and `server` has those
//! that run a gateway or work on its machine. Without the `server` feature only the client is built, so
//! everything outside `server` must also build on Windows and macOS.

mod args;
mod commands;
mod completion;
mod errors;
mod interactive;
mod job_files;
mod job_log;
mod job_reference;
mod job_status;
mod job_usage;
mod labelled_lines;
mod local_tree;
mod login;
mod output;
mod progress;
mod requests;
#[cfg(feature = "server")]
mod server;
mod session;
mod signals;
mod ssh_server;
mod submission;
mod terminal;
mod upload;
mod watch;

use std::{io, process::ExitCode};

use clap::CommandFactory;
use clap_complete::CompleteEnv;

use crate::args::{Cli, Command};

/// The C library's allocator takes a seventh of the gateway's CPU time.
#[cfg(feature = "server")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The exit code that a shell reports for a program that wrote to a closed pipe.
const EXIT_BROKEN_PIPE: u8 = 141;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    CompleteEnv::with_factory(Cli::command).var(completion::COMPLETION_VARIABLE).complete();
    let cli = Cli::read(std::env::args_os().collect()).unwrap_or_else(|error| error.exit());
    // Some commands pass on the job's exit code, which is often 1, so their own errors need another code.
    let error_code = match &cli.command {
        Command::Rerun(args) if args.follow => watch::EXIT_WITHOUT_JOB_CODE,
        Command::Run(_) | Command::Wait(_) | Command::Exec(_) | Command::Shell(_) => {
            watch::EXIT_WITHOUT_JOB_CODE
        }
        _ => 1,
    };

    let code = match run(cli.command) {
        Ok(code) => code,
        Err(error) if is_broken_pipe(&error) => EXIT_BROKEN_PIPE,
        Err(error) => {
            output::say(errors::describe(&error));
            error_code
        }
    };
    ExitCode::from(code)
}

fn run(command: Command) -> anyhow::Result<u8> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(commands::run(command));
    // A blocked write or credential plugin must not keep the process from ending.
    runtime.shutdown_background();
    result
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
