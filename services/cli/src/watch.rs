//! Follows jobs until they end, and turns their results into the program's exit code.

use anyhow::Result;
use tolvo_api::{CancelQuery, Job, LogQuery};
use tolvo_client::{Document, ProjectClient};
use tolvo_model::{Cause, State, Timespan};

use crate::{
    errors::with_flag_names,
    job_files,
    job_log::{self, LogFormat},
    job_status,
    output::{self, say},
    requests::with_outage_retries,
    signals::Interrupts,
};

/// The exit code for a job that did not succeed but has no failing code of its own, and for Tolvo's own errors.
pub(crate) const EXIT_WITHOUT_JOB_CODE: u8 = 125;

/// How a command follows its jobs.
pub(crate) struct JobWatcher {
    pub(crate) output: WatchOutput,
    /// Whether unfinished jobs are cancelled if the command is interrupted or fails.
    pub(crate) cancel_on_exit: bool,
    /// The subcommand that attaches to the job again, if that is not `logs -f` or `wait`.
    pub(crate) reattach_command: Option<String>,
}

/// What is printed about a job besides its status.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WatchOutput {
    Log,
    /// The last lines of the log, if the job fails. This suits a server, whose log matters only then.
    LogTailOnFailure,
    /// The job's JSON document, once it has ended.
    FinalJson,
    Nothing,
}

impl JobWatcher {
    /// Follows the jobs one after another. Returns the exit code of the first that did not succeed, or 0.
    pub(crate) async fn watch(
        &self,
        client: &ProjectClient,
        jobs: &[Job],
        interrupts: &mut Interrupts,
    ) -> Result<u8> {
        let retrying_client = with_outage_retries(client);
        let mut first_failure = None;

        for (position, job) in jobs.iter().enumerate() {
            let early_exit = tokio::select! {
                result = self.follow(&retrying_client, job) => match result {
                    Ok(finished) => {
                        self.print_result(&finished, jobs)?;
                        first_failure = first_failure.or(failure_code(&finished.value, jobs));
                        continue;
                    }
                    Err(error) => Err(error),
                },
                code = interrupts.next() => Ok(code),
            };
            self.detach_or_cancel(client, &jobs[position..]).await?;
            return early_exit;
        }
        Ok(first_failure.unwrap_or(0))
    }

    async fn follow(&self, client: &ProjectClient, job: &Job) -> Result<Document<Job>> {
        // An array has too many logs to show.
        let has_one_log = !job.spec.is_array();
        let print_log = async {
            if self.output == WatchOutput::Log && has_one_log {
                let query = LogQuery { follow: true, ..LogQuery::default() };
                job_log::follow(client, job, query, LogFormat::Raw).await?;
            }
            Ok(())
        };
        let (finished, ()) =
            tokio::try_join!(job_status::report_until(client, job.clone(), |_| false), print_log)?;

        if self.output == WatchOutput::LogTailOnFailure
            && finished.value.state == State::Failed
            && has_one_log
        {
            for line in job_log::tail(client, &job.id).await.lines() {
                say(format_args!("| {line}"));
            }
        }
        job_files::print_summary(client, &finished.value).await?;
        Ok(finished)
    }

    async fn detach_or_cancel(&self, client: &ProjectClient, jobs: &[Job]) -> Result<()> {
        // The last job goes first, so that no job starts because one that it waits for has ended.
        for Job { id, spec, .. } in jobs.iter().rev() {
            if self.cancel_on_exit {
                client.cancel(id, &CancelQuery::default()).await?;
                say(format_args!("job {id} is being cancelled"));
                continue;
            }

            let command = match &self.reattach_command {
                Some(command) => command.clone(),
                None if spec.is_array() => format!("wait {id}"),
                None => format!("logs -f {id}"),
            };
            say(format_args!(
                "job {id} continues; come back with `tolvo {command}`, or stop it with `tolvo cancel {id}`"
            ));
        }
        Ok(())
    }

    fn print_result(&self, finished: &Document<Job>, watched: &[Job]) -> Result<()> {
        let job = &finished.value;
        let id = &job.id;
        let name = job.name.as_ref().filter(|_| watched.len() > 1).map(|name| format!(" ({name})"));
        let mut message = format!("job {id}{} {}", name.unwrap_or_default(), job.state);

        if let Some(place) = job.place().filter(|_| !job.spec.is_array()) {
            message += &format!(" on {place}");
        }
        if let (Some(start), Some(end)) = (job.started_at, job.finished_at) {
            message += &format!(" after {}", Timespan::between(start, end));
        }
        if job.spec.is_array() {
            let command = if job.state == State::Failed { "why" } else { "tasks" };
            message += &format!(": {}; see `tolvo {command} {id}`", job.task_counts);
        } else if let Some(failure) = &job.failure {
            message += &format!(" ({}): {}", failure.cause, with_flag_names(&failure.message));
            if self.output == WatchOutput::LogTailOnFailure {
                message += &format!("; see `tolvo logs {id}`");
            }
        }
        say(message);

        if self.output == WatchOutput::FinalJson {
            output::json(&finished.json)?;
        }
        Ok(())
    }
}

/// Returns the exit code for a finished job, or `None` if the job does not count as a failure.
///
/// A workflow step that never ran does not count if all the jobs that it waited for are watched too. Either one
/// of those has failed and gives the code, or the step was meant to run only after a failure.
fn failure_code(job: &Job, watched: &[Job]) -> Option<u8> {
    let is_watched = |id: &str| watched.iter().any(|other| other.id.as_str() == id);
    let was_skipped = job.failure.as_ref().is_some_and(|failure| failure.cause == Cause::Dependency)
        && job.spec.after.iter().all(|dependency| is_watched(&dependency.job));

    match (job.state, job.exit_code.map(u8::try_from)) {
        (State::Succeeded, _) => None,
        _ if was_skipped => None,
        (State::Failed, Some(Ok(code @ 1..))) => Some(code),
        _ => Some(EXIT_WITHOUT_JOB_CODE),
    }
}
