//! Checks that a new job may read its inputs and write to its bucket, and records which data it gets.

use tolvo_files::BucketAccess;
use tolvo_formats::Imported;
use tolvo_model::{BucketPath, ByteSize, FieldError, Input, InputSource, JobSpec};
use tolvo_store::CheckpointSource;

use crate::{Error, Permission, Scope, admission::refuse_if_any};

/// Why a source cannot be used, unless looking for it has failed.
type Verdict = Result<Result<(), String>, Error>;

/// Turns an error that is the fault of the spec into the reason for refusing it.
fn verdict_of(result: Result<(), Error>) -> Verdict {
    match result {
        Err(
            Error::NotFound(reason)
            | Error::Forbidden(reason)
            | Error::Files(tolvo_files::Error::Bucket(reason)),
        ) => Ok(Err(reason)),
        other => other.map(Ok),
    }
}

impl Scope {
    /// Gives each data set its version and its size. `sibling_names` holds the name of each job of the same workflow.
    pub(crate) async fn resolve_inputs(
        &self,
        job: &mut Imported,
        sibling_names: &[Option<String>],
    ) -> Result<(), Error> {
        let mut errors = Vec::new();
        let mut report = |field: String, verdict: Result<(), String>| {
            errors.extend(verdict.err().map(|reason| FieldError::new(field, reason)))
        };

        for (position, input) in job.spec.inputs.iter_mut().enumerate() {
            input.size = None;
            if !sibling_names.iter().flatten().any(|name| input.from.job() == Some(name)) {
                report(format!("inputs[{position}].from"), verdict_of(self.resolve_input(input).await)?);
            }
        }
        if let Some(destination) = &job.spec.outputs_to {
            report("outputs_to".to_owned(), verdict_of(self.check_bucket(destination, BucketAccess::Write))?);
        }
        if let Some(InputSource::Job(id)) = &job.spec.resume {
            report("resume".to_owned(), verdict_of(self.check_resumed_job(id, &job.spec).await)?);
        }
        refuse_if_any(errors, &job.lines)
    }

    async fn resolve_input(&self, input: &mut Input) -> Result<(), Error> {
        match &mut input.from {
            InputSource::Bundle(_) => Ok(()),
            InputSource::Bucket(path) => self.check_bucket(path, BucketAccess::Read),
            InputSource::Job(id) => {
                let source = self.load_job_summary(&self.job_key(id)?).await?;
                if source.submission.spec.outputs.is_empty() {
                    return Err(Error::NotFound(format!(
                        "job {id} names no outputs; `--collect` or `outputs` does that"
                    )));
                }
                Ok(())
            }
            InputSource::Data { name, version } => {
                self.authorize(Permission::UseDataSets)?;
                let (stored, root) = self.find_data_set(name, version.as_ref()).await?;
                *version = Some(stored.version);
                input.size = Some(ByteSize::from_bytes(root.size));
                Ok(())
            }
        }
    }

    /// The bucket itself is not asked, because an earlier job may still have to write what this one reads.
    fn check_bucket(&self, path: &BucketPath, access: BucketAccess) -> Result<(), Error> {
        if self.peer_user().is_some() {
            return Err(Error::Forbidden("a peer may not use the project's buckets".to_owned()));
        }
        Ok(self.operations.files.bucket(&self.project_name, path, access).map(drop)?)
    }

    async fn check_resumed_job(&self, id: &str, spec: &JobSpec) -> Result<(), Error> {
        let source = self.load_own_job(id, "resume from").await?;
        let source_spec = &source.submission.spec;
        let refuse = |reason: String| Err(Error::NotFound(reason));
        if source_spec.checkpoint.is_empty() {
            return refuse(format!(
                "job {id} has no checkpoint; `--checkpoint` or `checkpoint` names its files"
            ));
        }
        if source_spec.is_array() {
            // Some tasks of an array may be run again while others are still running.
            let Some(indices) = spec.indices() else {
                return refuse(format!("job {id} is an array, so only an array can resume from it"));
            };
            let tasks = self
                .store()
                .tasks(&source.submission.key(), &source.progress, &Vec::from_iter(indices.iter()))
                .await?;
            return match tasks.iter().find(|task| task.ending().is_none()) {
                Some(task) => refuse(format!("task {} of job {id} has not ended", task.index)),
                None => Ok(()),
            };
        }
        if !source.progress.state().is_final() {
            return refuse(format!(
                "job {id} has not ended; wait for it, or stop it with `tolvo cancel {id}`"
            ));
        }

        let expired = || refuse(format!("the checkpoint of job {id} has expired, or was removed"));
        match self.store().checkpoint_to_resume(&self.project_name, spec.resume.as_ref(), 0).await? {
            None => refuse(format!("job {id} has saved no checkpoint")),
            Some(CheckpointSource::Expired) => expired(),
            Some(CheckpointSource::Archive(archive, _))
                if self.operations.files.archive_size(&archive).await?.is_none() =>
            {
                expired()
            }
            Some(CheckpointSource::Workdir) if spec.workdir != source_spec.workdir => refuse(format!(
                "the checkpoint of job {id} is in its `workdir`, so a job that resumes from it needs the same"
            )),
            Some(_) => Ok(()),
        }
    }
}
