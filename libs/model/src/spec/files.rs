//! What a spec's upload, inputs, checkpoint and environment imply for its working directory.

use super::{
    inputs::{InputSource, path_parts},
    job::JobSpec,
    ordering::{Dependency, Retry},
};
use crate::{names::BundleId, status::Cause};

impl JobSpec {
    /// Whether files are transferred between the job and the gateway.
    pub fn has_files(&self) -> bool {
        self.names_files() || self.has_workers()
    }

    /// Whether the spec itself asks for a transfer of files. Those that tasks write in a worker are stored unasked.
    pub fn names_files(&self) -> bool {
        self.receives_files() || !self.outputs.is_empty() || self.builds_environment()
    }

    /// Whether files may be put in the job's directory before its command starts.
    pub fn receives_files(&self) -> bool {
        self.bundle.is_some()
            || !self.inputs.is_empty()
            || !self.checkpoint.is_empty()
            || self.resume.is_some()
    }

    pub fn builds_environment(&self) -> bool {
        self.environment_texts().next().is_some()
    }

    /// Lists the fields that describe the environment to build, each with its name.
    pub fn environment_texts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [("conda_file", &self.conda_file), ("requirements", &self.requirements), ("setup", &self.setup)]
            .into_iter()
            .filter_map(|(field, text)| Some((field, text.as_deref()?)))
    }

    /// Whether the job starts in a directory of the site that its owner has chosen, and that outlasts the job.
    pub fn has_lasting_workdir(&self) -> bool {
        match (&self.workdir, &self.bundle) {
            (Some(workdir), Some(_)) => workdir.starts_with(['/', '~']),
            (Some(_), None) => true,
            (None, bundle) => bundle.is_none() && self.is_imported_script(),
        }
    }

    /// Whether Tolvo makes a new directory for each attempt on a batch cluster.
    pub fn has_work_directory(&self) -> bool {
        self.receives_files() && !self.has_lasting_workdir()
    }

    /// Returns `path`, which is relative to where the job starts, from the top of the directory that gets its files.
    pub fn path_from_top(&self, path: &str) -> String {
        let start = self.workdir.as_deref().filter(|_| !self.has_lasting_workdir()).unwrap_or_default();
        let parts = [path_parts(start), path_parts(path)].concat();
        if parts.is_empty() { ".".to_owned() } else { parts.join("/") }
    }

    /// Lists the sources of the inputs, and of the checkpoint that the job resumes from.
    pub fn sources(&self) -> impl Iterator<Item = &InputSource> {
        self.inputs.iter().map(|input| &input.from).chain(&self.resume)
    }

    /// Lists the uploads that the job reads.
    pub fn bundles(&self) -> impl Iterator<Item = &BundleId> {
        let sources = self.sources().filter_map(|source| match source {
            InputSource::Bundle(id) => Some(id),
            _ => None,
        });
        self.bundle.iter().chain(sources)
    }

    /// Returns the job's `retry`, with what a checkpoint implies.
    pub fn effective_retry(&self) -> Option<Retry> {
        if self.checkpoint.is_empty() {
            return self.retry.clone();
        }
        let mut retry = self.retry.clone().unwrap_or(Retry { max: Some(Retry::MAX), when: Vec::new() });
        if retry.when.is_empty() {
            retry.when = vec![Cause::TimeLimit, Cause::Preempted, Cause::NodeFailure];
        }
        Some(retry)
    }

    /// Whether the patterns of `outputs` and of `checkpoint` could match the same file.
    pub fn checkpoint_may_be_an_output(&self) -> bool {
        let top_name = |pattern| {
            path_parts(pattern).first().copied().filter(|name| !name.contains(['*', '?', '[', '\\']))
        };
        let may_overlap = |first, second| {
            top_name(first).zip(top_name(second)).is_none_or(|(first, second)| first == second)
        };
        self.outputs.iter().any(|output| {
            self.checkpoint.iter().any(|checkpoint| may_overlap(output.as_str(), checkpoint.as_str()))
        })
    }

    /// Whether one of the job's inputs is the outputs of `job`.
    pub fn reads_outputs_of(&self, job: &str) -> bool {
        self.inputs.iter().any(|input| input.from.job() == Some(job))
    }

    /// Makes the job wait for each job whose outputs it reads, unless `after` already says how.
    pub(super) fn add_implied_dependencies(&mut self) {
        for job in self.inputs.iter().filter_map(|input| input.from.job()) {
            if self.after.iter().all(|dependency| dependency.job != job) {
                self.after.push(Dependency::on_success_of(job));
            }
        }
    }
}
