//! `tolvo logs`, and the output of `tolvo run`.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{sleep, timeout};
use tolvo_api::{ChunkQuery, Job, JobQuery, LogQuery, TasksQuery};
use tolvo_client::{Document, LogEvent, ProjectClient};
use tolvo_model::JobId;

use crate::{
    args::LogsArgs,
    follow::{HELD_FOR, patient},
    login::connect,
    output::{self, say},
};

pub(crate) async fn logs(
    LogsArgs { follow, tail_lines, task, attempt, node, target }: LogsArgs,
) -> Result<()> {
    let client = connect(&target.client).await?;
    let query = LogQuery { follow, tail_lines, task, attempt, node, ..LogQuery::default() };
    let form = if target.client.json { Form::Chunks } else { Form::Bytes };
    // A wrong address fails here, and only a later outage is waited out.
    let job = client.job(&target.job, &JobQuery::default()).await?.value;
    if let Some(first) = job.spec.indices().and_then(|all| all.first()).filter(|_| task.is_none()) {
        say(format_args!("this is the log of task {first}; --task picks another"));
    }
    if !follow {
        return form.print(&client, &target.job, query).await;
    }
    form.follow(&patient(client), &job, query).await
}

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Bytes,
    Chunks,
}

impl Form {
    /// Goes on from each attempt to its retry.
    pub(crate) async fn follow(self, client: &ProjectClient, job: &Job, mut query: LogQuery) -> Result<()> {
        if query.attempt.is_some() || !job.spec.is_retried() {
            return self.print(client, &job.id, query).await;
        }
        let mut wanted = TasksQuery { index: query.task, limit: Some(1), ..TasksQuery::default() };
        loop {
            let page = client.tasks(&job.id, &wanted).await?.value;
            let Some(task) = page.items.first() else { return self.print(client, &job.id, query).await };
            let mut started =
                task.attempts.iter().filter(|it| it.started_at.is_some()).map(|it| Some(it.number));
            let next = if query.attempt.is_none() {
                started.next_back()
            } else {
                started.find(|it| *it > query.attempt)
            };
            (wanted.wait, wanted.after_revision) = (next.is_none().then_some(HELD_FOR), Some(page.revision));
            match next {
                Some(attempt) => {
                    query
                        .attempt
                        .and(attempt)
                        .iter()
                        .for_each(|number| say(format_args!("the log of attempt {number} follows")));
                    query.attempt = attempt;
                    self.print(client, &job.id, query.clone()).await?;
                    query.tail_lines = None;
                }
                None if task.state.is_final() => return Ok(()),
                None => {}
            }
        }
    }

    async fn print(self, client: &ProjectClient, job: &JobId, query: LogQuery) -> Result<()> {
        match self {
            Self::Bytes => print_bytes(client, job, query).await,
            Self::Chunks => print_chunks(client, job, query).await,
        }
    }
}

/// Of a job that has ended, as far as they come soon: its result matters more.
pub(crate) async fn last_lines(client: &ProjectClient, job: &JobId) -> String {
    let (query, mut text) = (ChunkQuery { tail_lines: Some(10), ..ChunkQuery::default() }, String::new());
    let until_complete = async {
        while let Ok(Document { value: chunk, .. }) = client.log_chunk(job, &query).await {
            text = chunk.text;
            if chunk.complete {
                break;
            }
            sleep(Duration::from_millis(250)).await;
        }
    };
    let _ = timeout(Duration::from_secs(10), until_complete).await;
    text
}

async fn print_chunks(client: &ProjectClient, job: &JobId, query: LogQuery) -> Result<()> {
    let LogQuery { task, attempt, node, offset, tail_lines, follow, .. } = query;
    let mut query = ChunkQuery { task, attempt, node, offset, tail_lines, wait: follow.then_some(HELD_FOR) };
    loop {
        let Document { value: chunk, json } = client.log_chunk(job, &query).await?;
        if !chunk.text.is_empty() || chunk.complete || query.offset.is_none() {
            output::line(json)?;
        }
        if chunk.complete || (chunk.text.is_empty() && !follow) {
            return Ok(());
        }
        (query.offset, query.tail_lines) = (Some(chunk.next_offset), None);
    }
}

async fn print_bytes(client: &ProjectClient, job: &JobId, query: LogQuery) -> Result<()> {
    let mut log = client.log(job, query);
    while let Some(event) = log.next().await? {
        match event {
            // Off this task, so that a pager that has stopped reading cannot block Ctrl-C.
            LogEvent::Output(bytes) => tokio::task::spawn_blocking(move || output::write(&bytes)).await??,
            LogEvent::Skipped(bytes) => say(format_args!(
                "{bytes} bytes were dropped here, since the log is over the limit or has expired"
            )),
        }
    }
    Ok(())
}
