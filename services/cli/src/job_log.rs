//! Prints a job's log, for `tolvo logs` and `tolvo run`.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};
use tolvo_api::{Attempt, ChunkQuery, Job, LogQuery, TasksQuery};
use tolvo_client::{Document, LogEvent, ProjectClient};
use tolvo_model::JobId;

use crate::{
    labelled_lines::LabelledLines,
    output::{self, say},
    requests::LONG_POLL,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The gateway usually needs less than this to copy the end of a log, or to recover from one failed read.
const COPY_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// How long to wait for the end of a log. It is longer than NFS can hide the end of a file.
const END_OF_LOG_TIMEOUT: Duration = Duration::from_secs(120);
const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const TAIL_LINES: u64 = 10;
const TAIL_TIMEOUT: Duration = Duration::from_secs(10);

/// How a log is printed.
#[derive(Clone, Copy)]
pub(crate) enum LogFormat {
    /// The job's exact bytes.
    Raw,
    /// The API's chunks, one JSON document on each line.
    JsonLines,
    /// Whole lines, each after the task and the node that the query names.
    LabelledLines,
    /// The API's chunks, with the fields `task` and `node` added.
    LabelledJsonLines,
}

/// Names the log that `query` asks for, as in `task 3 node 1`.
pub(crate) fn label(query: &LogQuery) -> String {
    let parts =
        [query.task.map(|task| format!("task {task}")), query.node.map(|node| format!("node {node}"))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Prints a log as it grows. Unless `query` names an attempt, it continues with the log of each retry.
pub(crate) async fn follow(
    client: &ProjectClient,
    job: &Job,
    mut query: LogQuery,
    format: LogFormat,
) -> Result<()> {
    if query.attempt.is_some() || !job.spec.is_retried() {
        return print(client, &job.id, query, format).await;
    }

    let mut task_query = TasksQuery { index: query.task, limit: Some(1), ..TasksQuery::default() };
    loop {
        let page = client.tasks(&job.id, &task_query).await?.value;
        let Some(task) = page.items.first() else { return print(client, &job.id, query, format).await };

        let next = next_attempt(&task.attempts, query.attempt);
        task_query.wait = next.is_none().then_some(LONG_POLL);
        task_query.after_revision = Some(page.revision);

        match next {
            Some(number) => {
                if query.attempt.is_some() {
                    say(format_args!("the log of attempt {number} follows"));
                }
                query.attempt = Some(number);
                print(client, &job.id, query.clone(), format).await?;
                query.tail_lines = None;
            }
            None if task.state.is_final() => return Ok(()),
            None => {}
        }
    }
}

/// Returns the first started attempt after `printed`, or the latest one if none has been printed yet.
fn next_attempt(attempts: &[Attempt], printed: Option<u32>) -> Option<u32> {
    let mut started =
        attempts.iter().filter(|attempt| attempt.started_at.is_some()).map(|attempt| attempt.number);
    match printed {
        Some(printed) => started.find(|number| *number > printed),
        None => started.next_back(),
    }
}

/// Prints the log of one attempt.
pub(crate) async fn print(
    client: &ProjectClient,
    job: &JobId,
    query: LogQuery,
    format: LogFormat,
) -> Result<()> {
    let printing = async {
        match format {
            LogFormat::Raw => print_bytes(client, job, query.clone(), None).await,
            LogFormat::LabelledLines => {
                print_bytes(client, job, query.clone(), Some(LabelledLines::new(&label(&query)))).await
            }
            LogFormat::JsonLines => print_json_lines(client, job, query.clone(), false).await,
            LogFormat::LabelledJsonLines => print_json_lines(client, job, query.clone(), true).await,
        }
    };
    tokio::select! {
        result = printing => result,
        never = report_stall(client, job, &query) => match never {},
    }
}

async fn print_bytes(
    client: &ProjectClient,
    job: &JobId,
    query: LogQuery,
    mut lines: Option<LabelledLines>,
) -> Result<()> {
    // Another thread writes, so that a pager that has stopped reading cannot block Ctrl-C.
    let write = |bytes: Vec<u8>| tokio::task::spawn_blocking(move || output::write(&bytes));
    let mut log = client.log(job, query);
    while let Some(event) = log.next().await? {
        match event {
            LogEvent::Output(bytes) => {
                write(lines.as_mut().map_or_else(|| bytes.to_vec(), |lines| lines.push(&bytes))).await??;
            }
            LogEvent::Skipped(count) => {
                say(format_args!(
                    "{count} bytes were dropped here, because the log is over its limit or has expired"
                ));
            }
        }
    }
    Ok(write(lines.map(LabelledLines::finish).unwrap_or_default()).await??)
}

async fn print_json_lines(
    client: &ProjectClient,
    job: &JobId,
    query: LogQuery,
    is_labelled: bool,
) -> Result<()> {
    let LogQuery { task, attempt, node, offset, tail_lines, follow, .. } = query;
    let mut query = ChunkQuery { task, attempt, node, offset, tail_lines, wait: follow.then_some(LONG_POLL) };
    loop {
        let Document { value: chunk, mut json } = client.log_chunk(job, &query).await?;
        if is_labelled {
            json["task"] = task.into();
            json["node"] = node.into();
        }
        let is_first = query.offset.is_none();
        if is_first || chunk.complete || !chunk.text.is_empty() {
            output::line(json)?;
        }
        if chunk.complete || (chunk.text.is_empty() && !follow) {
            return Ok(());
        }

        query.offset = Some(chunk.next_offset);
        query.tail_lines = None;
    }
}

/// If the job has ended and the rest of its log cannot be copied, says so once. It never returns.
async fn report_stall(client: &ProjectClient, job: &JobId, query: &LogQuery) -> Infallible {
    loop {
        sleep(STALL_CHECK_INTERVAL).await;
        if let Ok(Some(Attempt { copy_error: Some(error), .. })) =
            attempt_being_copied(client, job, query).await
        {
            say(format_args!(
                "the job has ended, but the rest of its log cannot be copied at present: {error}"
            ));
            return std::future::pending().await;
        }
    }
}

/// If the attempt has ended, waits until its log is complete. Returns the reason if that does not happen in time.
pub(crate) async fn wait_for_end(
    client: &ProjectClient,
    job: &JobId,
    query: &LogQuery,
) -> Result<Option<String>> {
    let started = Instant::now();
    let mut has_announced_wait = false;

    while let Some(attempt) = attempt_being_copied(client, job, query).await? {
        let waited = started.elapsed();
        if waited < COPY_GRACE_PERIOD {
            sleep(POLL_INTERVAL).await;
        } else if attempt.copy_error.is_some() {
            return Ok(attempt.copy_error);
        } else if waited >= END_OF_LOG_TIMEOUT {
            return Ok(Some("the gateway is still copying it".to_owned()));
        } else if has_announced_wait {
            sleep(COPY_GRACE_PERIOD).await;
        } else {
            say("the job has ended; waiting for the rest of its log");
            has_announced_wait = true;
        }
    }
    Ok(None)
}

/// Returns the attempt that `query` is about, if it has ended and its log is not complete yet.
async fn attempt_being_copied(
    client: &ProjectClient,
    job: &JobId,
    query: &LogQuery,
) -> Result<Option<Attempt>> {
    let task_query = TasksQuery { index: query.task, limit: Some(1), ..TasksQuery::default() };
    let tasks = client.tasks(job, &task_query).await?.value.items;

    let mut attempts = tasks.into_iter().flat_map(|task| task.attempts);
    let attempt = attempts.rfind(|attempt| query.attempt.is_none_or(|number| number == attempt.number));
    Ok(attempt.filter(|attempt| attempt.state.is_final() && !attempt.log_complete))
}

/// Returns the last lines of a finished job's log. It gives up early and returns what it has, because the job's
/// result matters more.
pub(crate) async fn tail(client: &ProjectClient, job: &JobId) -> String {
    let query = ChunkQuery { tail_lines: Some(TAIL_LINES), ..ChunkQuery::default() };
    let mut text = String::new();
    let read_until_complete = async {
        while let Ok(Document { value: chunk, .. }) = client.log_chunk(job, &query).await {
            text = chunk.text;
            if chunk.complete {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let _ = timeout(TAIL_TIMEOUT, read_until_complete).await;
    text
}
