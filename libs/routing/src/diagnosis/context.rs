//! The job that is being diagnosed, and the helpers that build findings and remedies for it.

use std::fmt::Display;

use tolvo_model::{
    Actor, Finding, FindingCode, JobId, Remedy,
    record::{Job, Task},
};

use crate::{ledger::Ledger, router::Router};

/// The administrator's remedy for an image that a pod cannot pull.
pub(super) const PULL_SECRET_ADVICE: &str =
    "If the registry is private, give the namespace a pull secret and list it in the grant's `pull_secrets`.";
/// What the user can do about an image that needs root.
pub(super) const ROOTLESS_IMAGE_ADVICE: &str = "Use an image that works without root: install its packages when it is built, and write only to the working \
     directory or /tmp.";
/// What an administrator can do about it.
pub(super) const ALLOW_ROOT_ADVICE: &str = "To allow root, give the project a namespace whose Pod Security level is `baseline`, and set no user in \
     `pod_defaults`.";

/// One task of the job that is being diagnosed.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) job: &'a Job,
    pub(super) task: &'a Task,
    pub(super) router: &'a Router<'a>,
    /// Whether each suggested command ends with `--project` and the job's project.
    pub(super) add_project_flag: bool,
}

pub(super) fn finding(
    code: FindingCode,
    message: impl Display,
    remedies: impl IntoIterator<Item = Remedy>,
) -> Finding {
    Finding { code, message: message.to_string(), log: None, remedies: remedies.into_iter().collect() }
}

/// Creates a remedy that only an administrator can apply.
pub(super) fn admin_remedy(message: impl Display) -> Remedy {
    Remedy { by: Actor::Administrator, message: message.to_string(), command: None }
}

/// Turns a stored message into a sentence, with a capital letter and exactly one full stop.
pub(super) fn sentence(message: &str) -> String {
    let mut characters = message.trim_end_matches('.').chars();
    let capital = characters.next().into_iter().flat_map(char::to_uppercase);
    capital.chain(characters).chain(['.']).collect()
}

impl<'a> Context<'a> {
    pub(super) fn ledger(&self) -> &'a Ledger<'a> {
        self.router.ledger
    }

    /// Creates a remedy with the command `tolvo SUBCOMMAND JOB ARGUMENTS`. For an array, the command is
    /// narrowed to the diagnosed task or to the failed tasks.
    ///
    /// The arguments are not quoted, because the names of clusters and pools contain no shell syntax.
    pub(super) fn command(&self, message: impl Display, subcommand: &str, arguments: impl Display) -> Remedy {
        let progress = &self.job.progress;
        let counts = progress.counts();
        let task_selector = match subcommand {
            _ if progress.array.is_none() => String::new(),
            "logs" | "download" => format!("--task {} ", self.task.index),
            "rerun" if counts.failed < counts.total => "--failed ".to_owned(),
            _ => String::new(),
        };
        self.command_for(
            &self.job.submission.id,
            message,
            subcommand,
            format_args!("{task_selector}{arguments}"),
        )
    }

    /// Creates a remedy with a command about `job`, which is any job of the same project.
    pub(super) fn command_for(
        &self,
        job: &JobId,
        message: impl Display,
        subcommand: &str,
        arguments: impl Display,
    ) -> Remedy {
        let mut command = format!("tolvo {subcommand} {job} {arguments}").trim_end().to_owned();
        if self.add_project_flag {
            command += &format!(" --project {}", self.job.submission.project);
        }
        Remedy { by: Actor::User, message: message.to_string(), command: Some(command) }
    }

    /// Creates a remedy that updates the job with `flags`, or reruns it with them once it has ended.
    ///
    /// Returns `None` for a job that is active and can no longer be updated, since a copy would run beside it.
    pub(super) fn update_or_rerun(&self, message: impl Display, flags: impl Display) -> Option<Remedy> {
        let progress = &self.job.progress;
        if progress.state().is_final() {
            Some(self.command(message, "rerun", flags))
        } else if progress.is_open_to_updates() {
            Some(self.command(message, "update", flags))
        } else {
            None
        }
    }
}
