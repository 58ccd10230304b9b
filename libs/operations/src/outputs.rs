//! Reading what a job has left.

use tolvo_api::{Outputs, OutputsQuery};
use tolvo_files::Download;
use tolvo_model::{Collected, JobKey};
use tolvo_store::Topic;

use crate::{Error, Scope, changed_before, deadline, tasks::attempt_of};

impl Scope {
    pub async fn outputs(&self, id: &str, query: &OutputsQuery) -> Result<Outputs, Error> {
        let (key, deadline) = (self.key(id)?, deadline(query.wait)?);
        let mut changes = self.store().subscribe(Topic::Job(&key.id));
        loop {
            let outputs = self.outputs_now(&key, query).await?;
            if outputs.complete || !changed_before(&mut changes, deadline).await {
                return Ok(outputs);
            }
        }
    }

    /// The archive of `outputs`, as [`Scope::outputs`] gave them.
    pub async fn download(&self, id: &str, outputs: &Outputs) -> Result<Download, Error> {
        let (key, files) = (self.key(id)?, &self.operations.files);
        let attempt = match outputs {
            Outputs { complete: false, .. } => {
                return Err(Error::NotReady(format!(
                    "the outputs of job {id} are collected when it has ended"
                )));
            }
            Outputs { files: 1.., attempt: Some(attempt), .. } => *attempt,
            _ => return Err(Error::NotFound(format!("job {id} has left no output"))),
        };
        let expired = || {
            Error::NotFound(format!(
                "the outputs of job {id} have expired: they are kept for {}, and are in no backup",
                files.kept_for()
            ))
        };
        files.outputs(&key, outputs.task, attempt).await?.ok_or_else(expired)
    }

    async fn outputs_now(&self, key: &JobKey, query: &OutputsQuery) -> Result<Outputs, Error> {
        let job = self.load(key).await?;
        if job.submission.spec.outputs.is_empty() {
            return Err(Error::NotFound(format!(
                "job {} names no outputs; `--collect` or `outputs` does that",
                key.id
            )));
        }
        let task = self.task(&job, query.task).await?;
        let attempt = attempt_of(&job, &task, query.attempt)?;
        // Until the task has ended, another attempt may follow.
        let is_the_one = query.attempt.is_some() || task.ending().is_some();
        let collected =
            attempt.map_or(Some(Collected::default()), |it| it.outputs.clone()).filter(|_| is_the_one);
        let (complete, collected) = (collected.is_some(), collected.unwrap_or_default());
        let ended_at = attempt.and_then(|it| it.observed_at).filter(|_| collected.files > 0);
        Ok(Outputs {
            task: task.index,
            attempt: attempt.map(|it| it.number),
            complete,
            files: collected.files,
            size: collected.size(),
            warnings: collected.warnings,
            expires_at: ended_at
                .and_then(|at| at.checked_add(self.operations.files.kept_for().duration()).ok()),
        })
    }
}
