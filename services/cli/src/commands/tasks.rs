//! `tolvo tasks`.

use anyhow::Result;
use tolvo_api::{Task, TasksQuery};
use tolvo_model::{Timespan, Timestamp};

use crate::{
    args::TasksArgs,
    errors::with_flag_names,
    login::connect_to_job,
    output::{self, MAX_NAME_CHARS, MAX_NOTE_CHARS, or_dash, truncate},
    requests::read_items,
};

pub(super) async fn list(TasksArgs { state, limit, cursor, target }: TasksArgs) -> Result<()> {
    let (client, id) = connect_to_job(&target).await?;
    let read_page = async |limit, cursor| {
        let query = TasksQuery { state: state.clone(), limit: Some(limit), cursor, ..TasksQuery::default() };
        client.tasks(&id, &query).await
    };
    let page = read_items(limit, cursor, read_page).await?;
    if target.client.json {
        return Ok(output::json(&page.json)?);
    }

    let tasks = page.value.items;
    let has_parameters = tasks.iter().any(|task| !task.parameters.is_empty());
    let mut header = vec!["INDEX", "STATE", "POOL", "TOOK", "EXIT"];
    header.extend(has_parameters.then_some("PARAMETERS"));
    header.push("NOTE");

    let rows = tasks.iter().map(|task| {
        let mut row = status_cells(task);
        row.extend(has_parameters.then(|| parameters(task)));
        row.push(note(task));
        row
    });
    Ok(output::page(header, rows, page.value.next_cursor)?)
}

fn status_cells(task: &Task) -> Vec<String> {
    let place =
        task.cluster.as_ref().zip(task.pool.as_ref()).map(|(cluster, pool)| format!("{cluster}/{pool}"));
    let end = task.finished_at.unwrap_or_else(Timestamp::now);
    let duration = task.started_at.map(|start| Timespan::between(start, end));
    vec![
        task.index.to_string(),
        task.state.to_string(),
        or_dash(place),
        or_dash(duration),
        or_dash(task.exit_code),
    ]
}

fn parameters(task: &Task) -> String {
    let pairs =
        task.parameters.iter().map(|(name, value)| format!("{name}={}", truncate(value, MAX_NAME_CHARS)));
    pairs.collect::<Vec<_>>().join(" ")
}

/// Says why the task has failed, or why it waits.
fn note(task: &Task) -> String {
    let message = match (&task.failure, &task.waiting) {
        (Some(failure), _) => &failure.message,
        (None, Some(waiting)) => &waiting.message,
        (None, None) => return String::new(),
    };
    truncate(&with_flag_names(message), MAX_NOTE_CHARS)
}
