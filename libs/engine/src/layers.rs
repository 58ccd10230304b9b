//! Finds the files that an attempt starts with: its upload, its inputs and its checkpoint.
//!
//! An error that is a refusal means that the files will never be there.

use std::path::PathBuf;

use tolvo_backend::{CacheScope, ClusterError, ClusterErrorKind, Layer, LayerKind};
use tolvo_files::{ArchiveId, ArchiveKind, BucketAccess, FileSet};
use tolvo_model::{
    BundleId, InputSource, ProjectName, State,
    names::JobKey,
    observation::SubmitError,
    record::{Assignment, Submission, Task},
    tasks_file::{self, TASKS_FILE, TaskEntry},
};
use tolvo_store::CheckpointSource;

use crate::Engine;

fn gone(reason: impl Into<String>) -> ClusterError {
    ClusterError::new(ClusterErrorKind::FilesGone, reason)
}

fn store_error(error: tolvo_store::Error) -> ClusterError {
    ClusterError::new(ClusterErrorKind::NotReady, "the gateway cannot read its store").with_source(error)
}

/// Makes the layers of one job, for one pool.
pub(crate) struct LayerFinder<'a> {
    engine: &'a Engine,
    job: &'a Submission,
    scope: CacheScope,
}

impl<'a> LayerFinder<'a> {
    pub(crate) fn new(engine: &'a Engine, job: &'a Submission, assignment: &Assignment) -> Self {
        Self { engine, job, scope: CacheScope::of(&job.project, assignment) }
    }

    /// Returns the layers that all of the job's tasks have, in order. The job may be a summary.
    pub(crate) async fn upload_and_inputs(&self) -> Result<Vec<Layer>, SubmitError> {
        let spec = &self.job.spec;
        let mut layers = Vec::new();
        if let Some(id) = &spec.bundle {
            layers.push(self.layer(
                LayerKind::Upload,
                "its upload",
                ".".to_owned(),
                self.upload(id).await,
            )?);
        }
        for (kind, is_copied) in [(LayerKind::Input, true), (LayerKind::Data, false)] {
            for input in spec.inputs.iter().filter(|input| input.is_copied() == is_copied) {
                let files = self.input(&input.from).await;
                layers.push(self.layer(
                    kind,
                    &input.from.to_string(),
                    spec.path_from_top(&input.path),
                    files,
                )?);
            }
        }
        Ok(layers)
    }

    /// Returns the checkpoint that the task's next run starts with, unless it has none or that stays in its `workdir`.
    pub(crate) async fn checkpoint(&self, task: &Task) -> Result<Option<Layer>, SubmitError> {
        let files = self.checkpoint_files(task).await.transpose();
        let path = self.job.spec.path_from_top(".");
        files.map(|files| self.layer(LayerKind::Checkpoint, "its checkpoint", path, files)).transpose()
    }

    /// Returns the files that were saved from an evicted pod.
    pub(crate) async fn evicted_run(&self, id: ArchiveId) -> Result<Layer, SubmitError> {
        self.layer(
            LayerKind::Checkpoint,
            "the files of its evicted pod",
            ".".to_owned(),
            self.archive(id, 0).await,
        )
    }

    fn project(&self) -> &ProjectName {
        &self.job.project
    }

    fn layer(
        &self,
        kind: LayerKind,
        label: &str,
        path: String,
        files: Result<FileSet, ClusterError>,
    ) -> Result<Layer, SubmitError> {
        let files = files.map_err(|error| error.into_staging_error(label))?;
        Ok(Layer { kind, files, path, label: label.to_owned(), scope: self.scope.clone(), sent_as: None })
    }

    async fn upload(&self, id: &BundleId) -> Result<FileSet, ClusterError> {
        let files = self.engine.files.bundle(self.project(), id).files().await?;
        files.ok_or_else(|| gone("the upload has expired; submit the job again with --upload"))
    }

    async fn archive(&self, id: ArchiveId, size: u64) -> Result<FileSet, ClusterError> {
        let archives = vec![(PathBuf::new(), Some(id))];
        Ok(FileSet::of_archives(&self.engine.files, self.project(), archives, Vec::new(), size).await?)
    }

    async fn checkpoint_files(&self, task: &Task) -> Result<Option<FileSet>, ClusterError> {
        let source = match CheckpointSource::of_task(&self.job.key(), task) {
            Some(own) => Some(own),
            None => {
                let resumed = self.engine.store.checkpoint_to_resume(
                    self.project(),
                    self.job.spec.resume.as_ref(),
                    task.index,
                );
                resumed.await.map_err(store_error)?
            }
        };
        match source {
            Some(CheckpointSource::Archive(id, size)) => self.archive(id, size).await.map(Some),
            Some(CheckpointSource::Upload(id)) => self.upload(&id).await.map(Some),
            Some(CheckpointSource::Expired) => Err(gone("the job that saved it has expired")),
            Some(CheckpointSource::Workdir) | None => Ok(None),
        }
    }

    async fn input(&self, source: &InputSource) -> Result<FileSet, ClusterError> {
        let files = &self.engine.files;
        match source {
            InputSource::Bundle(id) => self.upload(id).await,
            InputSource::Job(id) => self.outputs_of(id).await,
            InputSource::Data { name, version } => {
                let found = files.data_set(self.project(), name, version.as_ref()).await?;
                let (_, root) = found.ok_or_else(|| gone("the data set has been removed"))?;
                Ok(FileSet::of_tree(files, self.project(), root))
            }
            InputSource::Bucket(path) => {
                let directory = files.bucket(self.project(), path, BucketAccess::Read)?;
                Ok(FileSet::of_bucket(files, self.project(), directory).await?)
            }
        }
    }

    async fn outputs_of(&self, id: &str) -> Result<FileSet, ClusterError> {
        let store = &self.engine.store;
        let expired = || gone("that job has expired");
        let key = JobKey { project: self.project().clone(), id: id.parse().map_err(|_| expired())? };
        let source = store.job(&key).await.map_err(store_error)?.ok_or_else(expired)?;
        let spec = &source.submission.spec;
        let indices: Vec<u32> = spec.indices().map_or_else(|| vec![0], |indices| indices.iter().collect());

        let mut archives = Vec::new();
        let mut entries = Vec::new();
        let mut size = 0;
        for task in store.tasks(&key, &source.progress, &indices).await.map_err(store_error)? {
            let attempt = task.attempts.last();
            let collected = attempt.and_then(|attempt| attempt.outputs.clone()).unwrap_or_default();
            // A job that reads the outputs of a failed task expects gaps, and one that reads a successful task does not.
            if task.state() == State::Succeeded && collected.is_partial {
                return Err(gone("some of that job's outputs were not stored; its warnings say which"));
            }
            if task.state() == State::Succeeded && collected.files == 0 && !spec.is_array() {
                return Err(gone("no file of that job matches its outputs"));
            }

            let archive = attempt.filter(|_| collected.files > 0).map(|attempt| ArchiveId {
                job: key.clone(),
                task: task.index,
                attempt: attempt.number,
                kind: ArchiveKind::Outputs,
            });
            archives.push((
                if spec.is_array() { task.index.to_string().into() } else { PathBuf::new() },
                archive,
            ));
            size += collected.bytes;
            entries.push(TaskEntry {
                index: task.index,
                state: task.state(),
                exit_code: task.ending().and_then(|ending| ending.exit_code),
                parameters: spec
                    .parameters(task.index)
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
                    .collect(),
            });
        }

        let tasks_file =
            spec.is_array().then(|| (TASKS_FILE.into(), tasks_file::render(&entries).into_bytes()));
        Ok(FileSet::of_archives(
            &self.engine.files,
            self.project(),
            archives,
            Vec::from_iter(tasks_file),
            size,
        )
        .await?)
    }
}
