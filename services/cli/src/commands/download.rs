//! `tolvo download`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tolvo_api::{FilesQuery, Job, JobQuery, OutputsQuery, ProblemCode, Task, TasksQuery};
use tolvo_archive::{ExistingFiles, Unpacked};
use tolvo_client::{Document, FileSource, ProjectClient};
use tolvo_model::{
    ByteSize, State,
    tasks_file::{self, TASKS_FILE, TaskEntry},
};

use crate::{
    args::DownloadArgs,
    errors::{self, with_flag_names},
    job_files::{count_and_size, temp_file_near, unwritable, wait_for_outputs},
    login::connect_to_job,
    output::{self, say, warn},
    progress,
    requests::{attempted_tasks, with_transfer_retries},
};

const MAX_PARALLEL_TASKS: usize = 4;

/// Fetches or lists a job's files. It fails if anything is missing, after doing all that it can.
pub(super) async fn download(args: DownloadArgs) -> Result<()> {
    let (client, id) = connect_to_job(&args.target).await?;
    let job = client.job(&id, &JobQuery::default()).await?.value;
    // Others than the job's owner can select only among its outputs.
    let selects_files = args.list || !args.paths.is_empty();
    let is_limited_to_outputs =
        selects_files && !job.spec.outputs.is_empty() && client.me().await?.value.user != job.user;
    if is_limited_to_outputs {
        say(format_args!(
            "only {} can read the job's other files, so this selects among its outputs",
            job.user
        ));
    }
    let source = if is_limited_to_outputs { FileSource::Outputs } else { FileSource::WorkingDirectory };
    let mut download = Download { client: with_transfer_retries(&client), job, args, source };

    let total_tasks = download.job.task_counts.total;
    let mut unfinished_tasks = 0;
    let mut array_tasks = Vec::new();
    let tasks = if download.is_whole_array() {
        unfinished_tasks = total_tasks.saturating_sub(download.job.task_counts.ended());
        let entry = |Task { index, state, exit_code, parameters, .. }| TaskEntry {
            index,
            state,
            exit_code,
            parameters,
        };
        array_tasks = attempted_tasks(&download.client, &id).await?.into_iter().map(entry).collect();
        array_tasks.iter().filter(|task| task.state.is_final()).map(|task| Some(task.index)).collect()
    } else {
        download.check_task_has_started().await?;
        vec![download.args.task]
    };
    if unfinished_tasks > 0 {
        warn(format_args!("{unfinished_tasks} of the job's {total_tasks} tasks have not ended"));
    }

    let completeness = if download.args.list {
        download.list(&tasks).await?
    } else {
        download.fetch(&tasks, &array_tasks).await?
    };
    if completeness == Completeness::Partial || unfinished_tasks > 0 {
        bail!("some files of job {} were left out; the warnings above say which", download.job.id);
    }
    Ok(())
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Completeness {
    #[default]
    Complete,
    /// Something that the job wrote, or that the user asked for, is missing.
    Partial,
}

/// The result of downloading one task's files.
#[derive(Default)]
struct TaskDownload {
    files: u64,
    bytes: u64,
    warnings: Vec<String>,
    completeness: Completeness,
    /// What `--json` prints for the task.
    json: Value,
}

/// One run of the command. Its methods name a task by its index, or by `None` for a job's only task.
struct Download {
    client: ProjectClient,
    job: Job,
    args: DownloadArgs,
    source: FileSource,
}

impl Download {
    fn is_whole_array(&self) -> bool {
        self.job.spec.is_array() && self.args.task.is_none()
    }

    /// Whether the files come from the job's working directory, instead of from its collected outputs.
    fn reads_working_directory(&self) -> bool {
        !self.args.paths.is_empty() || self.job.spec.outputs.is_empty()
    }

    /// Fails unless the chosen attempt has ended or is running. The outputs of a running one are still in its directory.
    async fn check_task_has_started(&mut self) -> Result<()> {
        let id = &self.job.id;
        let query = TasksQuery { index: self.args.task, limit: Some(1), ..TasksQuery::default() };
        let Some(task) = self.client.tasks(id, &query).await?.value.items.pop() else { return Ok(()) };

        let chosen_number = self.args.attempt;
        let attempt =
            task.attempts.iter().rfind(|attempt| chosen_number.is_none_or(|number| number == attempt.number));
        let has_attempt_ended = attempt.is_some_and(|attempt| attempt.state.is_final());
        let awaits_retry = chosen_number.is_none() && task.state == State::Queued;
        if attempt.is_some_and(|attempt| attempt.state == State::Running)
            && matches!(self.source, FileSource::WorkingDirectory)
        {
            say(format_args!("job {id} is running, so these are its files as they are now"));
            if self.args.paths.is_empty() && !self.args.list {
                let spec = &self.job.spec;
                self.args.paths = spec.outputs.iter().map(|pattern| spec.path_from_top(pattern)).collect();
            }
        } else if !task.state.is_final() && (awaits_retry || !has_attempt_ended) {
            bail!(
                "files can be downloaded when a task runs or has ended, and job {id} is {}; `tolvo wait {id}` waits for that",
                task.state
            );
        }
        Ok(())
    }

    fn files_query(&self, task: Option<u32>) -> FilesQuery {
        FilesQuery { task, attempt: self.args.attempt, path: self.args.paths.clone() }
    }

    /// Returns the task's index if the files of several tasks must be told apart. Each task then gets a
    /// subdirectory that is named after its index.
    fn index_in_array(&self, task: Option<u32>) -> Option<u32> {
        task.filter(|_| self.is_whole_array())
    }

    fn warn_about(&self, task: Option<u32>, warning: &str) {
        match self.index_in_array(task) {
            Some(index) => warn(format_args!("task {index}: {warning}")),
            None => warn(warning),
        }
    }

    /// Prints a list of the tasks' documents for a whole array, and otherwise the only document.
    fn print_json(&self, mut documents: Vec<Value>) -> Result<()> {
        let document =
            if self.is_whole_array() { documents.into() } else { documents.pop().unwrap_or_default() };
        Ok(output::json(&document)?)
    }

    async fn list(&self, tasks: &[Option<u32>]) -> Result<Completeness> {
        let mut rows = Vec::new();
        let mut documents = Vec::new();
        let mut completeness = Completeness::Complete;

        for &task in tasks {
            let Document { value: list, json } =
                self.client.files(&self.job.id, self.source, &self.files_query(task)).await?;
            documents.push(json);

            let unmatched =
                list.unmatched.iter().map(|path| format!("`{path}` matches no file that the job left"));
            let unlisted = list.files.saturating_sub(list.items.len() as u64);
            let overflow = (unlisted > 0)
                .then(|| format!("{unlisted} more files are not listed; give a PATH to list fewer"));
            for warning in unmatched.chain(list.errors).chain(overflow) {
                self.warn_about(task, &warning);
                completeness = Completeness::Partial;
            }

            let prefix = self.index_in_array(task).map(|index| format!("{index}/")).unwrap_or_default();
            for file in &list.items {
                rows.push([
                    ByteSize::from_bytes(file.bytes).roughly().to_string(),
                    format!("{prefix}{}", file.path),
                ]);
            }
        }

        if self.args.target.client.json {
            self.print_json(documents)?;
        } else {
            output::table_with_header(["SIZE", "PATH"], rows)?;
        }
        Ok(completeness)
    }

    async fn fetch(&self, tasks: &[Option<u32>], array_tasks: &[TaskEntry]) -> Result<Completeness> {
        let id = &self.job.id;
        let destination = self.args.to.clone().unwrap_or_else(|| PathBuf::from(id.as_str()));
        let fetches = tasks.iter().map(async |task| (*task, self.fetch_task(*task, &destination).await));
        let mut results = stream::iter(fetches).buffered(MAX_PARALLEL_TASKS);

        let mut total = TaskDownload::default();
        let mut documents = Vec::new();
        while let Some((task, result)) = results.next().await {
            let fetched = match result {
                Ok(fetched) => fetched,
                Err(error) if self.affects_only_one_task(&error) => TaskDownload {
                    warnings: vec![errors::describe(&error)],
                    completeness: Completeness::Partial,
                    ..TaskDownload::default()
                },
                Err(error) => return Err(error),
            };
            for warning in &fetched.warnings {
                self.warn_about(task, warning);
            }

            total.files += fetched.files;
            total.bytes += fetched.bytes;
            if fetched.completeness == Completeness::Partial {
                total.completeness = Completeness::Partial;
            }
            documents.push(fetched.json);
        }

        if self.args.target.client.json {
            self.print_json(documents)?;
        }
        if total.files == 0 {
            return Err(self.nothing_fetched(total.completeness));
        }
        if self.is_whole_array() {
            write_tasks_file(&destination, array_tasks).map_err(|error| unwritable(&destination, error))?;
        }
        let amount = count_and_size(total.files, ByteSize::from_bytes(total.bytes));
        say(format_args!("fetched {amount} to {}", destination.display()));
        Ok(total.completeness)
    }

    fn nothing_fetched(&self, completeness: Completeness) -> anyhow::Error {
        let id = &self.job.id;
        if completeness == Completeness::Partial {
            anyhow!("no file of job {id} was fetched")
        } else if self.reads_working_directory() || self.job.files.is_empty() {
            anyhow!("job {id} has left no output")
        } else {
            anyhow!(
                "no file of job {id} matches its outputs; `tolvo download {id} --list` lists the files that it left"
            )
        }
    }

    /// Whether the array's other tasks are still worth fetching after this error.
    fn affects_only_one_task(&self, error: &anyhow::Error) -> bool {
        let code = error.downcast_ref::<tolvo_client::Error>().and_then(tolvo_client::Error::code);
        self.is_whole_array()
            && self.job.spec.has_files()
            && matches!(code, Some(ProblemCode::NotFound | ProblemCode::ClusterUnreachable))
    }

    async fn fetch_task(&self, task: Option<u32>, destination: &Path) -> Result<TaskDownload> {
        let directory = match self.index_in_array(task) {
            Some(index) => destination.join(index.to_string()),
            None => destination.to_owned(),
        };
        let bar = progress::transfer_bar("downloading")?;
        let on_progress = |done, total| progress::update(&bar, done, total);

        if self.reads_working_directory() {
            self.fetch_working_files(task, &directory, on_progress).await
        } else {
            self.fetch_outputs(task, &directory, on_progress).await
        }
    }

    async fn fetch_working_files(
        &self,
        task: Option<u32>,
        directory: &Path,
        on_progress: impl Fn(u64, u64),
    ) -> Result<TaskDownload> {
        let archive = temp_file_near(directory)?;
        self.client
            .download_files(&self.job.id, self.source, &self.files_query(task), &archive, on_progress)
            .await?;

        let mut fetched = self.unpack(archive, directory).await?;
        fetched.json = json!({
            "task": task.unwrap_or(0),
            "files": fetched.files,
            "size": ByteSize::from_bytes(fetched.bytes),
            "left_out": fetched.warnings,
        });
        Ok(fetched)
    }

    async fn fetch_outputs(
        &self,
        task: Option<u32>,
        directory: &Path,
        on_progress: impl Fn(u64, u64),
    ) -> Result<TaskDownload> {
        let id = &self.job.id;
        let query = OutputsQuery { task, attempt: self.args.attempt, wait: None };
        let Document { value: outputs, json } = wait_for_outputs(&self.client, id, query.clone()).await?;

        let mut fetched = TaskDownload::default();
        if outputs.files > 0 {
            let archive = temp_file_near(directory)?;
            self.client.download(id, &query, &archive, on_progress).await?;
            fetched = self.unpack(archive, directory).await?;
        }

        fetched.warnings.extend(outputs.warnings.iter().map(|warning| with_flag_names(&warning.to_string())));
        if outputs.partial {
            fetched.completeness = Completeness::Partial;
        }
        Ok(TaskDownload { json, ..fetched })
    }

    async fn unpack(&self, archive: tokio::fs::File, directory: &Path) -> Result<TaskDownload> {
        let archive = archive.into_std().await;
        let destination = directory.to_owned();
        let existing = if self.args.overwrite { ExistingFiles::Replace } else { ExistingFiles::KeepIfNewer };
        let result =
            tokio::task::spawn_blocking(move || tolvo_archive::unpack(archive, &destination, existing))
                .await?;
        let Unpacked { files, bytes, kept, omissions } =
            result.map_err(|error| unwritable(directory, error))?;

        let mut warnings = omissions;
        for path in kept {
            warnings.push(format!(
                "{} was kept, because it is newer than the job's; --overwrite replaces it",
                path.display()
            ));
        }
        let completeness = if warnings.is_empty() { Completeness::Complete } else { Completeness::Partial };
        Ok(TaskDownload { files, bytes, warnings, completeness, json: Value::Null })
    }
}

/// The file is replaced, and is never written through a link.
fn write_tasks_file(destination: &Path, tasks: &[TaskEntry]) -> io::Result<()> {
    let path = destination.join(TASKS_FILE);
    if path.is_symlink() {
        fs::remove_file(&path)?;
    }
    fs::write(path, tasks_file::render(tasks))
}
