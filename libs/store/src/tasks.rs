//! Reading a job's tasks. A task of an array may be in the job's record, stored separately because it has settled, or
//! not opened yet.
//!
//! Each function takes the job's progress, which must have been read before the call. A task that settles in between
//! is then found in one place or the other.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::{
    State,
    names::JobKey,
    record::{Attempt, Progress, Task},
};

use crate::{Error, Store, connection::Connection, keys, writes::WriteBatch};

const TASKS_PER_SCAN: usize = 200;

/// Returns the field of the job's hash that holds a settled task.
fn task_field(index: u32) -> String {
    format!("task:{index}")
}

/// Returns a task's member in the index of settled tasks. Members sort as text, by state and then by index.
fn index_member(state: State, index: u32) -> String {
    format!("{state} {index:010}")
}

fn parse_index_member(member: &str) -> Option<u32> {
    let (_state, index) = member.split_once(' ')?;
    index.parse().ok()
}

impl WriteBatch {
    pub(crate) fn add_settled_tasks(&mut self, job: &JobKey, tasks: &[Task]) -> Result<(), Error> {
        for task in tasks {
            self.add("HSET", keys::job(job), (task_field(task.index), serde_json::to_vec(task)?));
            if !task.is_worker() {
                self.add("ZADD", keys::settled_tasks(job), (0, index_member(task.state(), task.index)));
            }
        }
        Ok(())
    }
}

/// A scan over the tasks that are stored outside a job's record. It may return a task twice.
pub(crate) struct SettledTaskScan<'a> {
    job: &'a JobKey,
    /// The cursor for `HSCAN`, or `None` once the scan is complete.
    cursor: Option<u64>,
}

impl<'a> SettledTaskScan<'a> {
    pub(crate) fn new(job: &'a JobKey, progress: &Progress) -> Self {
        Self { job, cursor: progress.array.is_some().then_some(0) }
    }

    pub(crate) async fn next_page(&mut self, store: &Store) -> Result<Option<Vec<Task>>, Error> {
        self.next_page_from(store.redis()).await
    }

    pub(crate) async fn next_page_from(&mut self, mut redis: Connection) -> Result<Option<Vec<Task>>, Error> {
        let Some(cursor) = self.cursor else { return Ok(None) };
        let mut scan = redis::cmd("HSCAN");
        scan.arg(keys::job(self.job)).arg((cursor, "MATCH", "task:*", "COUNT", TASKS_PER_SCAN));
        let (next, fields): (u64, BTreeMap<String, String>) = scan.query_async(&mut redis).await?;

        self.cursor = (next != 0).then_some(next);
        let tasks = fields.values().map(|task| serde_json::from_str(task)).collect::<Result<_, _>>()?;
        Ok(Some(tasks))
    }
}

impl Store {
    /// Returns the tasks with these indices, in order. An index that the job does not have is skipped.
    pub async fn tasks(
        &self,
        job: &JobKey,
        progress: &Progress,
        indices: &[u32],
    ) -> Result<Vec<Task>, Error> {
        let in_record: Vec<Option<Task>> = indices.iter().map(|index| progress.any_task(*index)).collect();
        let mut reads = redis::pipe();
        for (index, task) in indices.iter().zip(&in_record) {
            if task.is_none() {
                reads.hget(keys::job(job), task_field(*index));
            }
        }
        let mut settled = self.run_pipeline::<Option<String>>(&reads).await?.into_iter();

        let mut tasks = Vec::new();
        for task in in_record {
            if let Some(task) = task {
                tasks.push(task);
            } else if let Some(stored) = settled.next().flatten() {
                tasks.push(serde_json::from_str(&stored)?);
            }
        }
        Ok(tasks)
    }

    /// Returns every attempt of the job that has ended, with the index of its task, ordered by task and attempt.
    pub async fn ended_attempts(
        &self,
        job: &JobKey,
        progress: &Progress,
    ) -> Result<Vec<(u32, Attempt)>, Error> {
        let mut tasks: BTreeMap<u32, Task> =
            progress.tasks.iter().map(|task| (task.index, task.clone())).collect();
        let mut scan = SettledTaskScan::new(job, progress);
        while let Some(settled) = scan.next_page(self).await? {
            tasks.extend(settled.into_iter().map(|task| (task.index, task)));
        }

        let attempts = tasks
            .into_iter()
            .flat_map(|(index, task)| task.attempts.into_iter().map(move |attempt| (index, attempt)));
        Ok(attempts.filter(|(_, attempt)| attempt.ending().is_some()).collect())
    }

    /// Returns the lowest `limit` indices, from `first` on, of the tasks that are in one of `states`.
    pub async fn task_indices(
        &self,
        job: &JobKey,
        progress: &Progress,
        states: &[State],
        first: u32,
        limit: usize,
    ) -> Result<Vec<u32>, Error> {
        let mut reads = redis::pipe();
        for state in states.iter().filter(|state| state.is_final() && progress.array.is_some()) {
            let from = format!("[{}", index_member(*state, first));
            let to = format!("[{}", index_member(*state, u32::MAX));
            reads.zrangebylex_limit(keys::settled_tasks(job), from, to, 0, limit as isize);
        }
        let settled = self.run_pipeline::<Vec<String>>(&reads).await?.concat();
        let mut found: BTreeSet<u32> =
            settled.iter().filter_map(|member| parse_index_member(member)).collect();

        let in_record = progress.own_tasks().filter(|task| states.contains(&task.state()));
        found.extend(in_record.map(|task| task.index));

        for (indices, stage) in progress.unopened_tasks() {
            if states.contains(&stage.state_without_attempt()) {
                found.extend(indices.iter().skip_while(|index| *index < first).take(limit));
            }
        }
        Ok(found.range(first..).copied().take(limit).collect())
    }
}
