//! Finds the stored files that jobs start with, so that those are not removed.

use std::collections::BTreeMap;

use tolvo_files::{ArchiveId, ArchiveKind};
use tolvo_model::{
    BundleId, DataSetName, DataVersion, InputSource, JobId, ProjectName, State,
    names::JobKey,
    record::{Submission, Task},
};

use crate::{Error, READ_AT_ONCE, Store, indexes::Index};

/// A job that has saved no checkpoint passes on the one that it resumed from. This many such jobs are followed.
const MAX_RESUMED_JOBS: usize = 20;

/// What a project's unfinished jobs read, each with the id of one such job.
#[derive(Default)]
pub struct NeededFiles {
    pub uploads: BTreeMap<BundleId, JobId>,
    pub data_sets: BTreeMap<(DataSetName, DataVersion), JobId>,
    /// The jobs whose outputs or checkpoint are read.
    pub jobs: BTreeMap<JobId, JobId>,
}

impl NeededFiles {
    fn add(&mut self, Submission { id, spec, .. }: &Submission) {
        self.uploads.extend(spec.bundle.iter().map(|bundle| (bundle.clone(), id.clone())));
        spec.sources().for_each(|source| self.add_source(source, id));
    }

    fn add_source(&mut self, source: &InputSource, reader: &JobId) {
        match source {
            InputSource::Bundle(bundle) => drop(self.uploads.insert(bundle.clone(), reader.clone())),
            InputSource::Job(job) => self.jobs.extend(job.parse().map(|job| (job, reader.clone()))),
            InputSource::Data { name, version: Some(version) } => {
                self.data_sets.insert((name.clone(), version.clone()), reader.clone());
            }
            InputSource::Data { version: None, .. } | InputSource::Bucket(_) => {}
        }
    }
}

/// Where the checkpoint is that an attempt starts with.
pub enum CheckpointSource {
    /// The archive, with the size of its files.
    Archive(ArchiveId, u64),
    Upload(BundleId),
    /// The files stay in the job's lasting `workdir`.
    Workdir,
    /// The record of the job that has saved the checkpoint has expired.
    Expired,
}

impl CheckpointSource {
    /// Returns the last checkpoint that one of the task's own attempts has saved.
    pub fn of_task(job: &JobKey, task: &Task) -> Option<Self> {
        let (attempt, checkpoint) = task.last_checkpoint()?;
        let id = ArchiveId {
            job: job.clone(),
            task: task.index,
            attempt: attempt.number,
            kind: ArchiveKind::Checkpoint,
        };
        Some(if checkpoint.is_stored { Self::Archive(id, checkpoint.bytes) } else { Self::Workdir })
    }
}

impl Store {
    pub async fn needed_files(&self, project: &ProjectName) -> Result<NeededFiles, Error> {
        // One command reads all the indexes, so that a job which changes its state meanwhile is not missed.
        let unfinished = State::ALL.into_iter().filter(|state| !state.is_final());
        let indexes: Vec<String> = unfinished.map(|state| Index::State(state).key(project)).collect();
        let ids: Vec<String> =
            redis::cmd("ZUNION").arg(indexes.len()).arg(&indexes).query_async(&mut self.redis()).await?;

        let mut needed = NeededFiles::default();
        for batch in ids.chunks(READ_AT_ONCE) {
            let mut keys = Vec::new();
            for id in batch {
                keys.push(JobKey { project: project.clone(), id: id.parse()? });
            }
            for job in self.job_summaries(&keys).await? {
                needed.add(&job.submission);
                self.add_earlier_checkpoints(&job.submission, &mut needed).await?;
            }
        }
        Ok(needed)
    }

    /// Adds the jobs and uploads whose checkpoint may be passed on by the job that `reader` resumes.
    async fn add_earlier_checkpoints(
        &self,
        reader: &Submission,
        needed: &mut NeededFiles,
    ) -> Result<(), Error> {
        let mut source = reader.spec.resume.clone();
        for _ in 0..MAX_RESUMED_JOBS {
            let Some(InputSource::Job(id)) = &source else { break };
            let key = JobKey { project: reader.project.clone(), id: id.parse()? };
            let Some(job) = self.job_summary(&key, None).await? else { break };
            let has_its_own = |task: &Task| task.last_checkpoint().is_some();
            if !job.submission.spec.is_array()
                && self.tasks(&key, &job.progress, &[0]).await?.iter().any(has_its_own)
            {
                break;
            }
            source = job.submission.spec.resume;
            source.iter().for_each(|source| needed.add_source(source, &reader.id));
        }
        Ok(())
    }

    /// Finds the checkpoint that a job's `resume` gives to its task `index`. That is the checkpoint of the task with the
    /// same index in an array, and otherwise of the only task.
    pub async fn checkpoint_to_resume(
        &self,
        project: &ProjectName,
        resume: Option<&InputSource>,
        index: u32,
    ) -> Result<Option<CheckpointSource>, Error> {
        let mut source = resume.cloned();
        for _ in 0..MAX_RESUMED_JOBS {
            let key = match source {
                Some(InputSource::Bundle(id)) => return Ok(Some(CheckpointSource::Upload(id))),
                Some(InputSource::Job(id)) => JobKey { project: project.clone(), id: id.parse()? },
                _ => return Ok(None),
            };
            let Some(job) = self.job_summary(&key, None).await? else { break };
            let index = if job.submission.spec.is_array() { index } else { 0 };
            let task = self.tasks(&key, &job.progress, &[index]).await?.pop();
            if let Some(checkpoint) = task.and_then(|task| CheckpointSource::of_task(&key, &task)) {
                return Ok(Some(checkpoint));
            }
            source = job.submission.spec.resume;
        }
        Ok(Some(CheckpointSource::Expired))
    }
}
