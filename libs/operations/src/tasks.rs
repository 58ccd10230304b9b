//! Reads a job's tasks, and the native job of one of their attempts.

use tolvo_api::{JobQuery, NativeJob, NativeJobQuery, TaskPage, TasksQuery};
use tolvo_backend::Launch;
use tolvo_model::{
    Indices, Role, State,
    record::{Attempt, Job, Progress, Task},
    size_limits::json_size,
};

use crate::{
    Error, Scope,
    paging::{PAGE_BUDGET, page_size},
};

/// A task with many attempts is large, so a page's tasks are read a few at a time until the page is full.
const TASKS_PER_READ: usize = 100;

impl Scope {
    /// Lists a job's tasks by rising index. With `wait`, first waits as [`Self::job`] does.
    pub async fn tasks(&self, id: &str, query: &TasksQuery) -> Result<TaskPage, Error> {
        let key = self.job_key(id)?;
        let limit = page_size(query.limit)?;
        let first_index =
            query.cursor.as_deref().map_or(Ok(0), str::parse).map_err(|_| Error::invalid_cursor())?;
        let is_wanted = |state: &State| query.state.is_empty() || query.state.contains(state);

        if query.wait.is_some() {
            self.job(id, &JobQuery { wait: query.wait, after_revision: query.after_revision }).await?;
        }
        let mut permit = self.operations.list_throttle.acquire(self.user()).await;
        let Job { submission, progress } = self.load_job(&key).await?;

        let mut indices = match query.index {
            Some(index) => vec![index],
            None => {
                let states: Vec<State> = State::ALL.into_iter().filter(is_wanted).collect();
                let searched =
                    if query.attempted { without_unopened_tasks(&progress) } else { progress.clone() };
                self.store().task_indices(&key, &searched, &states, first_index, limit + 1).await?
            }
        };
        let next_cursor = indices.get(limit).map(u32::to_string);
        indices.truncate(limit);

        let mut items = Vec::new();
        let mut budget = PAGE_BUDGET;
        for indices in indices.chunks(TASKS_PER_READ) {
            // The states are checked again, because a task may have moved on between the two reads.
            let tasks = self.store().tasks(&key, &progress, indices).await?;
            let matching = tasks.iter().filter(|task| is_wanted(&task.state()));
            for task in matching.filter(|task| !query.attempted || !task.attempts.is_empty()) {
                let view = self.task_view(&submission.spec, task);
                let bytes = json_size(&view);
                permit.count(bytes);
                if !budget.admit(bytes) {
                    let next_cursor = Some(task.index.to_string());
                    return Ok(TaskPage { items, next_cursor, revision: progress.revision });
                }
                items.push(view);
            }
        }
        Ok(TaskPage { items, next_cursor, revision: progress.revision })
    }

    /// Renders the script or manifest of one attempt. A viewer may not read it, because it holds the
    /// job's script and variables.
    pub async fn native_job(&self, id: &str, query: NativeJobQuery) -> Result<NativeJob, Error> {
        self.require_role(Role::Member, "read a native job")?;
        let job = self.load_job(&self.job_key(id)?).await?;
        let mut task = self.load_task(&job, query.task).await?;
        let mut number = query.attempt;
        let place =
            select_attempt(&job, &task, number)?.and_then(|attempt| attempt.assignment.in_worker.as_ref());
        if let Some((_, worker)) = place.and_then(|place| place.worker.job_and_task()) {
            (task, number) = (self.load_task(&job, Some(worker)).await?, None);
        }
        let Some(attempt) = select_attempt(&job, &task, number)? else {
            return Ok(NativeJob { text: None });
        };

        let mut submission = job.submission;
        submission.spec.native.hide_secrets();
        let assignment = attempt.assignment.clone();
        let launch =
            Launch::outline(attempt.name.clone(), submission, task.index, attempt.number, assignment);
        Ok(NativeJob { text: self.operations.adapters.render(&launch) })
    }

    /// Loads the task with this index, or the job's first task if there is no index. The job may be a summary.
    pub(crate) async fn load_task(&self, job: &Job, index: Option<u32>) -> Result<Task, Error> {
        let key = job.submission.key();
        let index = match index {
            Some(index) => index,
            None => {
                self.store().task_indices(&key, &job.progress, &State::ALL, 0, 1).await?.pop().unwrap_or(0)
            }
        };
        let task = self.store().tasks(&key, &job.progress, &[index]).await?.pop();
        task.ok_or_else(|| Error::NotFound(format!("job {} has no task {index}", job.submission.id)))
    }
}

/// A task that was never opened has had no attempt, and most tasks of a large array may be such.
fn without_unopened_tasks(progress: &Progress) -> Progress {
    let mut progress = progress.clone();
    if let Some(array) = &mut progress.array {
        array.unopened = Indices::default();
        array.closed.clear();
    }
    progress
}

/// Returns the attempt with this number. Without a number, returns the task's last attempt if it has any.
pub(crate) fn select_attempt<'a>(
    job: &Job,
    task: &'a Task,
    number: Option<u32>,
) -> Result<Option<&'a Attempt>, Error> {
    let Some(number) = number else { return Ok(task.attempts.last()) };
    match task.attempts.iter().find(|attempt| attempt.number == number) {
        Some(attempt) => Ok(Some(attempt)),
        None => Err(Error::NotFound(format!("job {} has no attempt {number}", job.submission.id))),
    }
}
