//! Limits, queries and retry rules that the requests of several commands share.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tolvo_api::{Job, JobsQuery, PageQuery, Task, TasksQuery};
use tolvo_client::{Document, ProjectClient};
use tolvo_model::{JobId, State, Timespan};

use crate::output::say;

/// The largest page that the gateway returns.
pub(crate) const MAX_PAGE_SIZE: u32 = 1000;
/// How long one request asks the gateway to wait for a change.
pub(crate) const LONG_POLL: Timespan = Timespan::from_secs(30);
/// How long a command that follows a job retries. The job keeps running while its gateway is down.
const OUTAGE_RETRY_TIMEOUT: Duration = Duration::from_secs(600);

/// Asks for the largest possible page, from `cursor` or from the start.
pub(crate) fn full_page(cursor: Option<String>) -> PageQuery {
    PageQuery { limit: Some(MAX_PAGE_SIZE), cursor }
}

pub(crate) fn unfinished_states() -> Vec<State> {
    State::ALL.into_iter().filter(|state| !state.is_final()).collect()
}

/// Reads up to `limit` items of a list from `cursor` on, and returns them as one page. The gateway ends a page early if
/// its items are large, so this may call `read_page` several times, each with a limit and a cursor.
pub(crate) async fn read_items<Page: DeserializeOwned>(
    limit: u32,
    mut cursor: Option<String>,
    read_page: impl AsyncFn(u32, Option<String>) -> Result<Document<Page>, tolvo_client::Error>,
) -> Result<Document<Page>> {
    let mut items = Vec::new();
    loop {
        let mut json = read_page(limit - items.len() as u32, cursor).await?.json;
        if let Value::Array(more) = json["items"].take() {
            items.extend(more);
        }
        cursor = json["next_cursor"].as_str().map(String::from);
        if cursor.is_none() || items.len() >= limit as usize {
            json["items"] = items.into();
            return Ok(Document { value: Page::deserialize(&json)?, json });
        }
    }
}

/// Reads every page of a list of jobs, and returns the summaries of the jobs for which `keep` is true.
pub(crate) async fn find_jobs(
    client: &ProjectClient,
    mut query: JobsQuery,
    keep: impl Fn(&Job) -> bool,
) -> Result<Vec<Job>> {
    query.summary = true;
    let mut jobs = Vec::new();
    loop {
        let page = client.jobs(&query).await?.value;
        jobs.extend(page.items.into_iter().filter(&keep));
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(jobs);
        }
    }
}

/// Returns an array's tasks in ascending order, except those that have had no attempt and so have no log and no files.
pub(crate) async fn attempted_tasks(client: &ProjectClient, job: &JobId) -> Result<Vec<Task>> {
    let mut query = TasksQuery { attempted: true, limit: Some(MAX_PAGE_SIZE), ..TasksQuery::default() };
    let mut tasks = BTreeMap::new();
    loop {
        let page = client.tasks(job, &query).await?.value;
        tasks.extend(page.items.into_iter().map(|task| (task.index, task)));
        query.cursor = page.next_cursor;
        if query.cursor.is_none() {
            return Ok(tasks.into_values().collect());
        }
    }
}

/// Returns a client that retries through an outage of the gateway, for a command that follows a job.
pub(crate) fn with_outage_retries(client: &ProjectClient) -> ProjectClient {
    client
        .clone()
        .patient(OUTAGE_RETRY_TIMEOUT, |error| say(format_args!("{error}. Retrying; the job keeps running")))
}

/// Returns a client whose transfers resume after an outage of the gateway.
pub(crate) fn with_transfer_retries(client: &ProjectClient) -> ProjectClient {
    client.clone().patient(OUTAGE_RETRY_TIMEOUT, |error| say(format_args!("{error}. Retrying")))
}
