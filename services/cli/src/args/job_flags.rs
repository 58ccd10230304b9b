//! The arguments that describe a new job: a job file or a command, and the flags that set its fields.
//!
//! They go through the same reader that the gateway uses, so both report the same errors, all at once.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use clap::Args;
use serde_json::json;
use tolvo_api::ImportRequest;
use tolvo_client::JobRequest;
use tolvo_formats::{Import, MAX_FILE_SIZE};

use super::spec_flags::SpecFlags;
use crate::errors::InputSource;

#[derive(Args, Default)]
#[command(next_help_heading = "Job")]
pub(crate) struct JobFlags {
    /// A job file: an #SBATCH or #PBS script, a Kubernetes Job, or Tolvo's YAML with one job or several. Flags
    /// override its settings, and - reads it from standard input
    pub(crate) file: Option<PathBuf>,
    /// The program and its arguments, or the arguments for a job file. They do not pass through a shell; to use
    /// one, write: sh -c '...'
    #[arg(last = true, required_unless_present = "file")]
    pub(crate) command: Vec<String>,
    #[command(flatten)]
    pub(crate) spec: SpecFlags,
    /// Let a job file run on any scheduler and partition. --scheduler and --cluster imply this where needed
    #[arg(long, requires = "file", conflicts_with_all = ["cluster", "scheduler"], help_heading = "Placement")]
    any_cluster: bool,
}

impl JobFlags {
    /// Builds the request to submit, without any upload. The error lists everything that is wrong with the flags.
    pub(crate) fn request(&self) -> anyhow::Result<JobRequest> {
        match &self.file {
            Some(file) => self.file_request(file),
            None => self.command_request(),
        }
    }

    /// Returns the directory to upload. One that the job file names is relative to that file.
    pub(crate) fn upload_directory(&self, request: &JobRequest) -> Option<PathBuf> {
        self.spec.upload.clone().or_else(|| {
            let JobRequest::File(file) = request else { return None };
            let named = Import { content: &file.content, ..Import::default() }.upload_directory()?;
            Some(self.file.as_deref()?.parent()?.join(named))
        })
    }

    fn command_request(&self) -> anyhow::Result<JobRequest> {
        let mut errors = Vec::new();
        let mut fields = self.spec.to_json(&mut errors);
        fields["command"] = json!(self.command);

        let spec = tolvo_formats::read_spec(fields, |_| errors);
        spec.map(JobRequest::Spec).map_err(|errors| InputSource::Flags.invalid_job(&errors))
    }

    fn file_request(&self, file: &Path) -> anyhow::Result<JobRequest> {
        let mut errors = Vec::new();
        let mut fields = self.spec.to_json(&mut errors);
        fields["args"] = json!(self.command);
        let overrides = Some(tolvo_formats::read_overrides(fields, "", &mut errors));

        let content = tolvo_formats::decode(&read_job_file(file)?)
            .map_err(|error| errors.push(error))
            .unwrap_or_default();
        if !errors.is_empty() {
            return Err(InputSource::Flags.invalid_job(&errors));
        }

        let filename =
            file.file_name().filter(|name| *name != "-").map(|name| name.to_string_lossy().into_owned());
        let request = ImportRequest { content, filename, overrides, any_cluster: self.any_cluster };
        Ok(JobRequest::File(request.into()))
    }
}

/// Reads at most one byte more than a job file may have, which is enough to refuse a larger one.
fn read_job_file(file: &Path) -> anyhow::Result<Vec<u8>> {
    let limit = MAX_FILE_SIZE.bytes() + 1;
    let mut bytes = Vec::new();
    let result = if file == "-" {
        io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        File::open(file).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };

    result.map_err(|error| {
        anyhow!("cannot read the job file {}: {error}. To run a program, put `--` before it", file.display())
    })?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct CommandLine {
        #[command(flatten)]
        flags: JobFlags,
    }

    fn spec(line: &str) -> anyhow::Result<tolvo_model::JobSpec> {
        match CommandLine::parse_from(["tolvo"].into_iter().chain(line.split_whitespace())).flags.request()? {
            JobRequest::Spec(spec) => Ok(spec),
            JobRequest::File(_) => panic!("the line names a file"),
        }
    }

    #[test]
    fn flags_fill_the_spec() {
        let line = "--accelerator a100:2 --accelerator-memory 80Gi --cpus 0.5 -e A=1,2=3 --cluster a,b \
                    --native slurm.no-requeue --native kubernetes.capabilities=SYS_NICE \
                    --native kubernetes.extra.vpc.amazonaws.com/efa=1 -- python --help";
        let expected = json!({
            "command": ["python", "--help"],
            "env": {"A": "1,2=3"},
            "resources": {
                "accelerator": {"kind": "gpu", "model": "a100", "min_memory": "80Gi", "count": 2},
                "cpus_per_task": 0.5,
            },
            "placement": {"clusters": ["a", "b"]},
            "native": {
                "slurm": {"no-requeue": true},
                "kubernetes": {"capabilities": ["SYS_NICE"], "extra": {"vpc.amazonaws.com/efa": "1"}},
            },
        });
        assert_eq!(json!(spec(line).unwrap()), expected);

        // A pool may be given in the form that listings print.
        let as_printed = spec("--pool partner/dgx:prod10 -- a").unwrap().placement;
        assert_eq!(json!(as_printed), json!({"clusters": ["partner"], "pools": ["dgx:prod10"]}));
    }

    #[test]
    fn every_bad_flag_is_reported_at_once_by_its_name() {
        let message = spec("--memory 16 --time soon --label x --accelerator gpu:0 --native qos -- a")
            .unwrap_err()
            .to_string();
        assert_eq!(message.lines().count(), 6, "{message}");
        assert!(message.lines().skip(1).all(|line| line.starts_with("  --")), "{message}");
        assert!(message.contains("--memory: ") && message.contains("--time: "), "{message}");
    }
}
