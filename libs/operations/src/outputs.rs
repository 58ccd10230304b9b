//! Reads the outputs that a job has named. Everybody in the project may do this.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use tolvo_api::{JobQuery, Outputs, OutputsQuery};
use tolvo_files::{
    ArchiveId, ArchiveKind, FileStore,
    download::{self, Content, Source},
};
use tolvo_model::workers::FIRST_WORKER_INDEX;
use tolvo_model::{
    WarningCode,
    names::JobKey,
    record::{Attempt, Collected, Job},
};
use tolvo_store::Topic;

use crate::{
    ArchiveDownload, Error, ResumeAt, Scope,
    long_poll::{wait_deadline, wait_for_change},
    tasks::select_attempt,
};

impl Scope {
    /// Describes the outputs of one task. With `wait`, first waits until they have been collected.
    pub async fn outputs(&self, id: &str, query: &OutputsQuery) -> Result<Outputs, Error> {
        let key = self.job_key(id)?;
        let deadline = wait_deadline(query.wait)?;
        let mut changes = self.store().subscribe(Topic::Job(&key.id));
        loop {
            let outputs = self.describe_outputs(&key, query).await?;
            if outputs.complete || !wait_for_change(&mut changes, deadline).await {
                return Ok(outputs);
            }
        }
    }

    /// Returns the archive of one task's outputs. For an array with no `task` in the query, the
    /// archive has a directory for each task.
    pub async fn download_outputs(
        &self,
        id: &str,
        query: &OutputsQuery,
        resume: Option<ResumeAt>,
    ) -> Result<ArchiveDownload, Error> {
        let key = self.job_key(id)?;
        let job = self.load_job(&key).await?;
        if job.submission.spec.is_array() && query.task.is_none() {
            return self.download_array_outputs(id, query).await;
        }

        let archive = self.outputs_archive(&job, query).await?;
        let file_name = format!("{id}-{}.tar.gz", archive.task);
        self.download_stored(&job, archive, file_name, resume).await?.ok_or_else(|| outputs_expired(&job))
    }

    /// Names the archive of one task's outputs. Fails if they are not collected yet, or there are none.
    pub(crate) async fn outputs_archive(&self, job: &Job, query: &OutputsQuery) -> Result<ArchiveId, Error> {
        let id = job.submission.id.as_str();
        match self.outputs(id, query).await? {
            Outputs { complete: false, .. } => Err(not_collected_yet(id)),
            Outputs { files: 1.., attempt: Some(attempt), task, .. } => {
                Ok(ArchiveId { job: job.submission.key(), task, attempt, kind: ArchiveKind::Outputs })
            }
            _ => Err(no_output(id)),
        }
    }

    async fn download_array_outputs(&self, id: &str, query: &OutputsQuery) -> Result<ArchiveDownload, Error> {
        // This waits for the job to end, if the query asks for that.
        self.job(id, &JobQuery { wait: query.wait, after_revision: None }).await?;
        let key = self.job_key(id)?;
        let job = self.load_job(&key).await?;
        require_named_outputs(&job)?;

        // In the map, a later attempt of a task replaces an earlier one.
        let ended_attempts = self.store().ended_attempts(&key, &job.progress).await?.into_iter();
        let attempts_by_task: BTreeMap<u32, Attempt> = ended_attempts
            .filter(|(task, _)| !job.submission.spec.has_workers() || *task < FIRST_WORKER_INDEX)
            .filter(|(_, attempt)| query.attempt.is_none_or(|number| number == attempt.number))
            .collect();
        if !job.progress.state().is_final() || attempts_by_task.values().any(Attempt::has_files_to_collect) {
            return Err(not_collected_yet(id));
        }

        let mut stored_archives = Vec::new();
        let mut tasks = Vec::new();
        for (task, attempt) in attempts_by_task {
            let archive_id =
                ArchiveId { job: key.clone(), task, attempt: attempt.number, kind: ArchiveKind::Outputs };
            let collected = attempt.outputs.unwrap_or_default();
            if collected.files > 0 {
                stored_archives.push(archive_id.clone());
            }
            tasks.push((archive_id, collected));
        }
        if stored_archives.is_empty() {
            return Err(no_output(id));
        }

        let files = self.operations.files.clone();
        let sources = stream::iter(tasks)
            .then(move |(archive_id, collected)| task_sources(files.clone(), archive_id, collected))
            .flat_map(stream::iter);
        let bytes = self.track_download(&job, download::archive(sources, &[]), stored_archives);
        Ok(ArchiveDownload { file_name: format!("{id}.tar.gz"), stored: None, bytes })
    }

    async fn describe_outputs(&self, key: &JobKey, query: &OutputsQuery) -> Result<Outputs, Error> {
        let job = self.load_job(key).await?;
        require_named_outputs(&job)?;
        let task = self.load_task(&job, query.task).await?;
        let attempt = select_attempt(&job, &task, query.attempt)?;

        let another_attempt_may_follow = query.attempt.is_none() && task.ending().is_none();
        let collected = match attempt {
            _ if another_attempt_may_follow => None,
            Some(attempt) => attempt.outputs.clone(),
            // The task has ended without an attempt, so there is nothing to collect.
            None => Some(Collected::default()),
        };
        let complete = collected.is_some();
        let collected = collected.unwrap_or_default();

        let retention = self.operations.files.retention_period().duration();
        let ended_at = attempt.and_then(|attempt| attempt.observed_at).filter(|_| collected.files > 0);
        Ok(Outputs {
            task: task.index,
            attempt: attempt.map(|attempt| attempt.number),
            complete,
            files: collected.files,
            size: collected.size(),
            partial: is_partial(&collected),
            warnings: collected.warnings,
            expires_at: ended_at.and_then(|ended_at| ended_at.checked_add(retention).ok()),
        })
    }
}

/// Returns what one task adds to the archive of a whole array: its outputs, and a note for what is missing.
async fn task_sources(
    files: FileStore,
    id: ArchiveId,
    collected: Collected,
) -> Vec<Result<Source, tolvo_files::Error>> {
    let task = id.task;
    let source = |content| Source { prefix: task.to_string().into(), content };
    let missing = |reason: String| source(Content::Missing(format!("task {task}: {reason}")));

    let mut sources = Vec::new();
    if is_partial(&collected) {
        sources.extend(collected.warnings.iter().map(|warning| Ok(missing(warning.to_string()))));
    }
    if collected.files > 0 {
        sources.push(files.archive(&id).await.map(|archive| match archive {
            Some(archive) => source(Content::Stored(archive.bytes)),
            None => missing("its outputs have expired, or were removed".to_owned()),
        }));
    }
    sources
}

/// A record that was stored without the flag shows by its warnings that the outputs are partial.
fn is_partial(collected: &Collected) -> bool {
    collected.is_partial
        || collected.warnings.iter().any(|warning| warning.code == WarningCode::OutputTooLarge)
}

fn require_named_outputs(job: &Job) -> Result<(), Error> {
    if job.submission.spec.outputs.is_empty() {
        let id = &job.submission.id;
        return Err(Error::NotFound(format!(
            "job {id} names no outputs; `--collect` or `outputs` does that"
        )));
    }
    Ok(())
}

pub(crate) fn outputs_expired(job: &Job) -> Error {
    let id = &job.submission.id;
    let advice = if job.progress.has_files_in_a_cluster() {
        format!(". Its owner can fetch the originals with `tolvo download {id} PATH`")
    } else {
        ", and they are in no backup".to_owned()
    };
    Error::NotFound(format!("the collected outputs of job {id} have expired, or were removed{advice}"))
}

fn not_collected_yet(id: &str) -> Error {
    Error::NotReady(format!("the outputs of job {id} are collected when it has ended"))
}

fn no_output(id: &str) -> Error {
    Error::NotFound(format!("job {id} has left no output"))
}
