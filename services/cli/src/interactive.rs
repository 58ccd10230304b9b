//! Connects this program's standard streams to the command of an interactive job.

use anyhow::Result;
use tolvo_api::{CancelQuery, ExecQuery, Job, JobQuery};
use tolvo_client::ProjectClient;
use tolvo_model::{State, exec::ExecRequest};

use crate::{
    errors, job_log, job_status,
    output::say,
    requests::{LONG_POLL, with_outage_retries},
    session::JobNode,
    signals::Interrupts,
    terminal,
    watch::{JobWatcher, WatchOutput},
};

/// Waits for the job to start, runs its command in the foreground, and returns the job's exit code.
pub(crate) async fn attach(
    client: &ProjectClient,
    job: &Job,
    wants_terminal: bool,
    interrupts: &mut Interrupts,
) -> Result<u8> {
    let patient_client = with_outage_retries(client);
    let has_started = |job: &Job| job.state == State::Running;
    let query = ExecQuery { attach: true, ..ExecQuery::default() };
    let node = JobNode { client: client.clone(), job: job.id.clone(), query };

    let running = async {
        let started = job_status::report_until(&patient_client, job.clone(), has_started).await?.value;
        if let Some(place) = started.place().filter(|_| !started.state.is_final()) {
            say(format_args!("job {} is running on {place}", job.id));
        }
        let terminal = terminal::describe().filter(|_| wants_terminal);
        node.run_in_foreground(&ExecRequest { terminal, ..ExecRequest::default() }).await
    };
    let result = tokio::select! {
        result = running => result,
        code = interrupts.next() => {
            client.cancel(&job.id, &CancelQuery::default()).await?;
            say(format_args!("job {} is being cancelled", job.id));
            return Ok(code);
        }
    };

    if let Err(error) = result {
        say(errors::describe(&error));
        // The log has the cause if the job has failed before its command could start.
        if client.cancel(&job.id, &CancelQuery::default()).await?.value.state == State::Failed {
            job_log::tail(client, &job.id).await.lines().for_each(|line| say(format_args!("| {line}")));
        }
    }
    let watcher = JobWatcher { output: WatchOutput::Nothing, cancel_on_exit: false, reattach_command: None };
    let job =
        patient_client.job(&job.id, &JobQuery { wait: Some(LONG_POLL), after_revision: None }).await?.value;
    watcher.watch(client, &[job], interrupts).await
}
