//! Maps each operation to the shell function that carries it out, and to that function's arguments.

use std::collections::BTreeSet;

use tolvo_backend::CacheEntry;
use tolvo_model::AttemptName;

use super::login::Environment;
use crate::{
    transport::{
        file_channel::{LogPosition, Scan},
        interface::{FileSelection, SearchRoot},
        operation::{NativeJobRef, Operation},
    },
    wrapper::MODULE_COMMAND_FUNCTION,
};

/// The time limit for listing software, in seconds. If the listing is cut off, what it has printed is still used.
const SOFTWARE_TIMEOUT: &str = "20";
/// The time limit for looking up an account, in seconds. A lookup that hangs must not make the polling account hang.
const USER_ID_TIMEOUT: &str = "10";

/// A command's name and arguments, before they are quoted.
type Argv = Vec<String>;

fn argv<const N: usize>(words: [&str; N]) -> Argv {
    words.map(String::from).into()
}

fn followed_by<T: ToString>(mut command: Argv, arguments: impl IntoIterator<Item = T>) -> Argv {
    command.extend(arguments.into_iter().map(|argument| argument.to_string()));
    command
}

fn for_native_job(function: &str, job: &NativeJobRef) -> Argv {
    followed_by(argv([function, job.attempt.as_str()]), &job.native_id)
}

/// `wrapper` is the text of the job wrapper for this cluster's scheduler.
pub(super) fn for_operation(operation: &Operation, wrapper: &str) -> Argv {
    match operation {
        Operation::CurrentTime => argv(["date", "+%s"]),
        Operation::UserId(user) => argv(["timeout", USER_ID_TIMEOUT, "id", "-u", "--", user.as_str()]),
        Operation::ListGroups(users) => followed_by(
            argv(["timeout", USER_ID_TIMEOUT, "bash", "-c", include_str!("groups.sh"), "groups"]),
            users,
        ),
        Operation::FindMissingPrograms(programs) => followed_by(argv(["find_missing_programs"]), programs),
        Operation::CheckJobDirectory => argv(["check_root"]),
        Operation::FindScratchDirectories => argv(["bash", "-c", include_str!("scratch_directories.sh")]),
        Operation::TryJob { options } => followed_by(argv(["try_job"]), options),
        Operation::DiscoverSoftware => {
            let script = [MODULE_COMMAND_FUNCTION, include_str!("software.sh")].concat();
            argv(["scheduler_list_software", SOFTWARE_TIMEOUT, &script])
        }
        Operation::QueryScheduler(query) => followed_by(argv(["scheduler_query", query.name]), &query.format),
        Operation::ListJobs { arguments } => followed_by(argv(["scheduler_list"]), arguments),
        Operation::CreateAttemptDirectories { attempts, expires_at } => {
            let mut command =
                argv(["create_attempt_directories", &expires_at.as_second().to_string(), wrapper]);
            for attempt in attempts {
                let entries: Vec<&str> = attempt.cache_entries.iter().map(CacheEntry::as_str).collect();
                command.extend(argv([
                    attempt.name.as_str(),
                    &attempt.task,
                    &attempt.script,
                    &attempt.secrets,
                    &entries.join(" "),
                ]));
            }
            command
        }
        Operation::Submit { attempt, options, expires_at } => followed_by(
            argv(["submit_attempt", attempt.as_str(), &expires_at.as_second().to_string()]),
            options,
        ),
        Operation::SubmitArray { array, options, expires_at } => {
            let elements: Vec<String> =
                array.elements.iter().map(|(index, name)| format!("{index}:{name}")).collect();
            let extent = if array.is_whole { "whole" } else { "part" };
            let expiry = expires_at.as_second().to_string();
            followed_by(
                argv(["submit_array", array.name.as_str(), &expiry, extent, &elements.join(" ")]),
                options,
            )
        }
        Operation::Cancel(job) => for_native_job("cancel_attempt", job),
        Operation::Withdraw(job) => for_native_job("withdraw_attempt", job),
        Operation::Fail { attempt, log } => argv(["fail_attempt", attempt.as_str(), log]),
        Operation::Cache(arguments) => for_cache(arguments),
        Operation::FindPort { attempt, port } => argv(["find_port", attempt.as_str(), &port.variable()]),
        Operation::PrepareExec { attempt, node, token, request } => {
            let terminal = request.terminal.as_ref().map_or("", |terminal| &terminal.name);
            let port = request.port.map(|port| port.to_string()).unwrap_or_default();
            followed_by(
                argv(["prepare_exec", attempt.as_str(), &node.to_string(), token, terminal, &port]),
                request.words(),
            )
        }
        Operation::ReadSamples { attempts, count } => {
            followed_by(argv(["read_samples", &count.to_string()]), attempts)
        }
        Operation::CheckWorkDirectory(attempt) => argv(["check_work_directory", attempt.as_str()]),
        Operation::Clean { attempt, submissions } => {
            argv(["clean_attempt", attempt.as_str(), &submissions.to_string()])
        }
        Operation::RemoveWorkDirectory(attempt) => argv(["remove_work_directory", attempt.as_str()]),
    }
}

/// A scheduler's commands may need the login scripts. The operations that only read files are spared their cost.
pub(super) fn environment_for(operation: &Operation) -> Environment {
    match operation {
        // A job gets the environment that it is submitted from.
        Operation::Submit { .. }
        | Operation::SubmitArray { .. }
        | Operation::TryJob { .. }
        | Operation::DiscoverSoftware
        | Operation::FindScratchDirectories => Environment::Terminal,
        Operation::FindMissingPrograms(_)
        | Operation::CheckJobDirectory
        | Operation::QueryScheduler(_)
        | Operation::ListJobs { .. }
        | Operation::CreateAttemptDirectories { .. }
        | Operation::Cancel(_)
        | Operation::Withdraw(_)
        | Operation::PrepareExec { .. }
        | Operation::Clean { .. }
        | Operation::RemoveWorkDirectory(_) => Environment::Login,
        Operation::CurrentTime
        | Operation::UserId(_)
        | Operation::ListGroups(_)
        | Operation::Fail { .. }
        | Operation::Cache(_)
        | Operation::FindPort { .. }
        | Operation::ReadSamples { .. }
        | Operation::CheckWorkDirectory(_) => Environment::Plain,
    }
}

/// Whether the operation's function is in `work_directory.sh`, which is sent only when it is needed.
pub(super) fn uses_work_directory_functions(operation: &Operation) -> bool {
    matches!(
        operation,
        Operation::CheckWorkDirectory(_) | Operation::Clean { .. } | Operation::RemoveWorkDirectory(_)
    )
}

pub(super) fn for_cache(arguments: &[String]) -> Argv {
    followed_by(argv(["in_cache"]), arguments)
}

/// Whether the operation needs the functions of the cache, which are sent only then.
pub(super) fn uses_cache_functions(operation: &Operation) -> bool {
    match operation {
        Operation::CreateAttemptDirectories { attempts, .. } => {
            attempts.iter().any(|attempt| !attempt.cache_entries.is_empty())
        }
        _ => matches!(operation, Operation::Cache(_) | Operation::Clean { .. }),
    }
}

/// Returns the command that must come before `operations`, if any of them cancels a job.
pub(super) fn before_cancels(operations: &[Operation]) -> Option<Argv> {
    let mut attempts = Vec::new();
    for operation in operations {
        if let Operation::Cancel(job) | Operation::Withdraw(job) = operation {
            attempts.push(&job.attempt);
        }
    }
    (!attempts.is_empty()).then(|| followed_by(argv(["prepare_cancels"]), attempts))
}

/// Returns the commands that make a shell which watches the attempts `from` watch the attempts `to`.
pub(super) fn for_watch_changes(from: &BTreeSet<AttemptName>, to: &BTreeSet<AttemptName>) -> Vec<Argv> {
    let commands = [
        followed_by(argv(["unwatch_attempts"]), from.difference(to)),
        followed_by(argv(["watch_attempts"]), to.difference(from)),
    ];
    commands.into_iter().filter(|command| command.len() > 1).collect()
}

pub(super) fn for_scan(scan: &Scan) -> Argv {
    match scan {
        Scan::Starts => argv(["scan_for_starts"]),
        Scan::Statuses => argv(["scan_statuses"]),
        Scan::AllSizes => argv(["scan_sizes"]),
        Scan::Sizes(attempts) => followed_by(argv(["scan_sizes"]), attempts),
    }
}

pub(super) fn for_log_positions(positions: &[LogPosition], max_bytes: u64) -> Argv {
    let mut command = argv(["read_logs", &max_bytes.to_string()]);
    for position in positions {
        let state = if position.has_ended { "ended" } else { "running" };
        command.extend([position.path(), position.offset.to_string(), state.to_owned()]);
    }
    command
}

pub(super) fn for_file_selection(selection: &FileSelection) -> Argv {
    let mut command = match &selection.root {
        SearchRoot::WorkDirectory(attempt) => argv(["select_in_work_directory", attempt.as_str()]),
        SearchRoot::StartInWorkDirectory { attempt, workdir } => {
            argv(["select_in_start_directory", &format!("{attempt}/work"), workdir])
        }
        SearchRoot::TaskDirectory(place) => {
            argv(["select_in_task_directory", place.worker.as_str(), &place.sequence.to_string()])
        }
        SearchRoot::StartInHome { attempt, workdir } => argv(["select_in_home", attempt.as_str(), workdir]),
    };
    command.push(selection.script.source().to_owned());
    followed_by(command, selection.script.arguments())
}
