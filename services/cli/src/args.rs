//! The command line. The doc comments of commands and flags are the text of `--help`.

mod accounts;
#[cfg_attr(
    not(feature = "server"),
    allow(dead_code, reason = "the client alone parses these only to refuse them")
)]
mod add_cluster;
mod admin;
mod client;
mod common;
mod data;
mod exec;
mod files;
mod forward;
mod job_flags;
mod jobs;
mod scheduler_flags;
mod secrets;
#[cfg_attr(
    not(feature = "server"),
    allow(dead_code, reason = "the client alone parses these only to refuse them")
)]
mod server;
mod spec_flags;
mod storage;

use std::{ffi::OsString, path::PathBuf};

use clap::{Parser, Subcommand};

pub(crate) use self::{
    accounts::{AuditArgs, LoginArgs, SwitchArgs, TokenCommand, UsageArgs},
    admin::{AdminCommand, ResolveArgs},
    client::ClientArgs,
    common::JobArgs,
    data::{DataCommand, DataSetSelector, GetDataArgs},
    exec::{CopyArgs, ExecArgs, Location, ShellArgs, SshProxyArgs},
    files::{CleanArgs, DownloadArgs},
    forward::{ForwardArgs, NotebookArgs},
    jobs::{
        CancelArgs, ConvertArgs, ListArgs, LogsArgs, PlanArgs, RerunArgs, RunArgs, SubmitArgs, TasksArgs,
        TopArgs, UpdateArgs, WaitArgs,
    },
    secrets::{SecretCommand, SetSecretArgs},
    server::{ServerAdminCommand, ServerCommand},
    storage::{RemoveStoredArgs, StorageCommand, StoredItem},
};
#[cfg(feature = "server")]
pub(crate) use self::{
    add_cluster::{AccountMapping, AddClusterArgs, PoolArgs, SshLogin},
    common::ConfigArgs,
    job_flags::JobFlags,
    server::{BackupArgs, CheckArgs, DemoArgs, InitArgs, IssueTokenArgs, RotateKeyArgs, SchemaKind},
};

/// One front door to many clusters: say what hardware a job needs, and get its output back.
#[derive(Parser)]
#[command(name = "tolvo", version, max_term_width = 110)]
#[command(after_help = "Example:\n  tolvo run --accelerator 1g.10gb --time 10m -- nvidia-smi")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

impl Cli {
    /// Parses a command line. An error about a flag of `sbatch` or `qsub` gets a tip with Tolvo's flag.
    pub(crate) fn read(arguments: Vec<OsString>) -> Result<Self, clap::Error> {
        let takes_job =
            matches!(arguments.get(1).and_then(|command| command.to_str()), Some("run" | "submit" | "plan"));
        Self::try_parse_from(arguments)
            .map_err(|error| if takes_job { scheduler_flags::add_tip(error) } else { error })
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Submit a job, stream its output, and exit with its exit code
    #[command(
        after_help = "Examples:\n  tolvo run --accelerator gaudi:8 --image vault.habana.ai/pytorch -- hl-smi\n  tolvo run --upload . --collect results/ --conda ml -- python train.py\n  tolvo run train.sbatch --workdir '~/repo' --time 2h"
    )]
    Run(RunArgs),
    /// Submit a job or a workflow, and print each job's id
    #[command(
        after_help = "Examples:\n  job=$(tolvo submit --array 1-1000%50 --accelerator 1g.10gb -- python train.py)\n  tolvo submit --after \"$job\" -- python plot.py"
    )]
    Submit(SubmitArgs),
    /// Show where a job would run and what it would be granted, without submitting it
    #[command(after_help = "Example:\n  tolvo plan train.sbatch --cpus 4")]
    Plan(PlanArgs),
    /// Convert a job file to Tolvo's YAML, without contacting a gateway
    #[command(after_help = "Example:\n  tolvo convert train.sbatch --any-cluster > train.yaml")]
    Convert(ConvertArgs),
    /// List jobs, newest first
    #[command(after_help = "Example:\n  tolvo ls --state pending,running --label experiment=warmup")]
    Ls(ListArgs),
    /// Show a job's settings and status
    #[command(after_help = "Example:\n  tolvo show \"$job\" --json")]
    Show(JobArgs),
    /// List the tasks of an array
    #[command(after_help = "Example:\n  tolvo tasks \"$job\" --state failed")]
    Tasks(TasksArgs),
    /// Print a job's output
    #[command(after_help = "Example:\n  tolvo logs --follow --tail-lines 20 \"$job\"")]
    Logs(LogsArgs),
    /// Show the CPUs, memory and accelerators that a running job uses
    #[command(after_help = "Example:\n  tolvo top last")]
    Top(TopArgs),
    /// Run a command inside a running job, and exit with its exit code
    #[command(after_help = "Example:\n  tolvo exec \"$job\" -- nvidia-smi")]
    Exec(ExecArgs),
    /// Open a shell inside a running job
    #[command(after_help = "Example:\n  tolvo shell last --node 1")]
    Shell(ShellArgs),
    /// Copy a file or a directory to or from a running job
    #[command(after_help = "Examples:\n  tolvo cp config.yaml last:\n  tolvo cp \"$job\":runs/latest .")]
    Cp(CopyArgs),
    /// Print the lines for ~/.ssh/config with which `ssh JOB.tolvo` reaches a running job
    #[command(after_help = "Example:\n  tolvo ssh-config >> ~/.ssh/config")]
    SshConfig(ClientArgs),
    /// Serve SSH for one job on standard input and output, as the ProxyCommand that `ssh-config` prints
    #[command(hide = true, after_help = "Example:\n  tolvo ssh-proxy last.tolvo")]
    SshProxy(SshProxyArgs),
    /// Download a job's output files
    #[command(
        after_help = "Examples:\n  tolvo download \"$job\" --to results\n  tolvo download \"$job\" --list\n  tolvo download \"$job\" checkpoints/last.pt"
    )]
    Download(DownloadArgs),
    /// List the files that finished jobs have left, and remove them
    #[command(after_help = "Examples:\n  tolvo clean \"$job\"\n  tolvo clean --older-than 30d --dry-run")]
    Clean(CleanArgs),
    /// Store, list, download and remove data sets, which jobs read with --input
    #[command(
        subcommand,
        after_help = "Example:\n  tolvo data put mnist ./mnist\n  tolvo run --input data:mnist=data -- ls data/"
    )]
    Data(DataCommand),
    /// List and remove the uploads and outputs that count against the project's storage quota
    #[command(subcommand, after_help = "Examples:\n  tolvo storage ls\n  tolvo storage rm --unused-uploads")]
    Storage(StorageCommand),
    /// Start JupyterLab as a job, or attach to it again, and print a link to it
    #[command(after_help = "Example:\n  tolvo notebook --accelerator 1g.10gb --conda ml --time 4h")]
    Notebook(NotebookArgs),
    /// Forward a port on this machine to a port of a job
    #[command(after_help = "Example:\n  tolvo forward \"$job\" tensorboard")]
    Forward(ForwardArgs),
    /// Wait for jobs to end, and exit with the code of the first that did not succeed
    #[command(after_help = "Example:\n  tolvo wait \"$job\" && echo done")]
    Wait(WaitArgs),
    /// Explain why a job is waiting or has failed, and what would help
    #[command(after_help = "Example:\n  tolvo why \"$job\"")]
    Why(JobArgs),
    /// Change what a job asks for, or where it may run, before it starts
    #[command(after_help = "Example:\n  tolvo update \"$job\" --time 50m")]
    Update(UpdateArgs),
    /// Submit a copy of a job, with the changes that the flags give, and print its id
    #[command(after_help = "Example:\n  tolvo rerun \"$job\" --failed --memory 32Gi")]
    Rerun(RerunArgs),
    /// Cancel jobs, or some tasks of an array
    #[command(
        after_help = "Examples:\n  tolvo cancel \"$job\" --tasks 500-1000\n  tolvo cancel --label experiment=warmup"
    )]
    Cancel(CancelArgs),
    /// List the clusters and hardware that the project can use
    #[command(after_help = "Example:\n  tolvo clusters")]
    Clusters(ClientArgs),
    /// List the profiles, which are named sets of job settings for --profile
    #[command(after_help = "Example:\n  tolvo profiles")]
    Profiles(ClientArgs),
    /// Set, list and remove secrets, which jobs receive as environment variables
    #[command(
        subcommand,
        after_help = "Example:\n  tolvo secret set hf < token.txt\n  tolvo run --secret HF_TOKEN=hf -- python train.py"
    )]
    Secret(SecretCommand),
    /// Show the CPU and accelerator hours that the project has used, and its storage
    #[command(after_help = "Example:\n  tolvo usage --from 2026-01-01 --by user,hardware --csv")]
    Usage(UsageArgs),
    /// Show the project's audit log (project admins only)
    #[command(after_help = "Example:\n  tolvo audit --user campus:ada")]
    Audit(AuditArgs),
    /// Log in to a gateway, through a browser or with a token
    #[command(
        after_help = "Examples:\n  tolvo login https://tolvo.example.org\n  tolvo login https://tolvo.example.org --token - < token.txt"
    )]
    Login(LoginArgs),
    /// List the saved logins, or choose the one that commands use
    #[command(after_help = "Example:\n  tolvo switch https://tolvo.example.org --project vision")]
    Switch(SwitchArgs),
    /// Remove a saved login
    #[command(after_help = "Example:\n  tolvo logout")]
    Logout {
        /// The gateway's URL [default: the current login's]
        url: Option<String>,
    },
    /// Create, list and revoke API tokens for scripts and CI
    #[command(subcommand, after_help = "Example:\n  tolvo token create nightly")]
    Token(TokenCommand),
    #[command(flatten)]
    Server(ServerCommand),
    /// Administer a gateway
    #[command(subcommand, after_help = "Example:\n  tolvo admin token --user ada")]
    Admin(AdminCommand),
    /// Print a tab completion script for a shell
    #[command(after_help = "Example:\n  source <(tolvo completions bash)")]
    Completions {
        /// The shell to print the script for
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    #[command(after_help = "Example:\n  tolvo manuals ~/.local/share/man/man1")]
    Manuals {
        /// The directory to write the pages in
        directory: PathBuf,
    },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    /// Splits the `tolvo` command in an example into words, up to the first shell operator.
    fn words_of(example: &str) -> Vec<String> {
        let start = example.find("tolvo ").unwrap();
        let command = example[start..].split([')', '<', '>', '&']).next().unwrap();
        shlex::split(&command.replace("$job", "crvvs2dwbk4ns9b2")).unwrap()
    }

    #[test]
    fn every_command_has_an_example_that_parses_and_is_not_wrapped() {
        fn check(command: &clap::Command) {
            let help =
                command.get_after_help().unwrap_or_else(|| panic!("{command} has no example")).to_string();
            assert!(help.lines().all(|line| line.len() <= 80), "{help}");
            for example in help.replace("\\\n", "").lines().skip(1) {
                Cli::try_parse_from(words_of(example)).unwrap_or_else(|error| panic!("{example}: {error}"));
            }
            command.get_subcommands().for_each(check);
        }
        check(&Cli::command());
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_and_argument_has_a_description() {
        fn check(command: &clap::Command) {
            assert!(command.get_about().is_some(), "{command}");
            for argument in command.get_arguments().filter(|argument| !argument.is_hide_set()) {
                let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
                assert!(help.starts_with(char::is_uppercase), "{command} {}: {help}", argument.get_id());
            }
            command.get_subcommands().for_each(check);
        }
        check(&Cli::command());
    }
}
