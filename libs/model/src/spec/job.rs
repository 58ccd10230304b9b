//! The top-level fields of a job spec.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    array::ArraySpec,
    inputs::{BucketPath, Input, InputSource},
    is_default,
    native::Native,
    notify::Notify,
    ordering::{Dependency, Retry},
    placement::Placement,
    program::Program,
    resources::Resources,
};
use crate::{
    encoding::strip_bom,
    hardware::AcceleratorRequest,
    names::{BundleId, PortName, ProfileName, SecretName, VolumeName},
    schedulers::ClusterKind,
    software::{ImageFormat, Software},
};

/// A request to run a job. The gateway returns the spec in canonical form, which can be submitted again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobSpec {
    /// A name for people to read. It is never passed to a scheduler unchanged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The program and its arguments. They are not interpreted by a shell. Give either this or `script`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,
    /// The text of a script. Its `#!` line selects the interpreter; without one, a shell runs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Arguments for `script`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Makes `command` wait for its owner, who starts it with the exec route's `attach` and is then its input and output.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// A profile that provides defaults for the fields that this spec omits. The canonical form has the profile's
    /// values instead of its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<ProfileName>,
    /// A container image. On a batch cluster it runs under Apptainer or Pyxis, and may also be the path of a `.sif` or
    /// `.sqsh` file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Environment modules to load, in order. A job with modules can run only on batch clusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub modules: Vec<String>,
    /// The name or path of a conda environment to activate. A job with one can run only on batch clusters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conda: Option<String>,
    /// The text of a `requirements.txt`. The job runs in a Python environment that is built from it once, and cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requirements: Option<String>,
    /// The text of an `environment.yml`. The job runs in a conda environment that is built from it once, and cached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conda_file: Option<String>,
    /// A shell script that runs once, in the cached directory `$TOLVO_ENV`, before the first job that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub setup: Option<String>,
    /// The id of an uploaded directory. Each attempt starts in its own copy of that directory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<BundleId>,
    /// The directory that the job starts in. The default is the home directory on the cluster or, in a pod, the image's
    /// working directory. If the job has a `bundle`, a relative path is inside it, and a path that begins with `/` or
    /// `~` is a directory on the cluster that the upload is copied into.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<String>,
    /// Environment variables. The job receives the values exactly as written.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    /// Environment variables that are set from secrets, each with the name of its secret. The owner's secret of that
    /// name is used if there is one, and otherwise the project's shared secret.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, SecretName>,
    /// The project's volumes that the job needs. The path of each is in the variable `TOLVO_VOLUME_<NAME>`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<VolumeName>,
    /// Files that are put in place before the command starts. An input from another job implies `after`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// Files, directories and patterns that each attempt passes on to the next. Unless `retry` is given, the job is then
    /// retried up to 20 times after `time_limit`, `preempted` or `node_failure`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checkpoint: Vec<String>,
    /// The checkpoint that the first attempt starts with. `job:ID` is the last checkpoint of one of the owner's jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<InputSource>,
    /// Files, directories and patterns to collect when the job ends, relative to the directory that it starts in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    /// A place in one of the project's buckets to which the `outputs` are copied too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outputs_to: Option<BucketPath>,
    /// The ports that the job's owner may open a tunnel to. The number of each is in the variable `TOLVO_PORT_<NAME>`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Notify>,
    /// Labels to find the job by.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Placement,
    /// Among the project's jobs that wait in Tolvo, those with a higher priority are placed first. The default is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<ArraySpec>,
    /// Creates one task for each combination of these values. Each task receives its values as environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub matrix: BTreeMap<String, Vec<String>>,
    /// Replaces `{NAME}` in `command` and `args` with the task's value from `matrix`, and `{TOLVO_TASK_INDEX}` with its
    /// index.
    #[serde(default, skip_serializing_if = "is_default")]
    pub substitute: bool,
    /// The job waits in Tolvo until all of these jobs have ended as required.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Dependency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Retry>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub native: Native,
    /// The scheduler whose job file this spec was imported from. Under that scheduler, omitted fields get the
    /// scheduler's defaults instead of Tolvo's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<ClusterKind>,
}

impl JobSpec {
    pub fn program(&self) -> Program<'_> {
        match &self.script {
            Some(text) => Program::Script { text, args: &self.args },
            None if self.command.is_empty() => Program::Entrypoint { args: &self.args },
            None => Program::Command(&self.command),
        }
    }

    /// Whether the job was imported from a batch script, which relies on the files and software of one site.
    pub fn is_imported_script(&self) -> bool {
        self.imported_from.is_some_and(|kind| kind.descriptor().batch_script.is_some())
    }

    /// The number of nodes that Tolvo starts the command on. An imported script starts its other ranks itself.
    pub fn ranks(&self) -> u32 {
        if self.is_imported_script() { 1 } else { self.resources.nodes() }
    }

    /// Whether Tolvo restarts the job or replaces its workers after a failure, instead of the scheduler.
    pub fn is_retried(&self) -> bool {
        self.has_workers() || self.effective_retry().is_some_and(|retry| retry.max() > 0)
    }

    /// Explains why the job depends on the files of one site, if it does. This applies only outside a pod.
    pub fn tie_to_a_site(&self) -> Option<&'static str> {
        let reasons = [
            (
                self.workdir.is_some() && self.has_lasting_workdir(),
                "the `workdir` field names a directory at one site",
            ),
            (self.is_imported_script(), "a batch script counts on one site's files"),
            (self.conda_is_a_path(), "the `conda` field names a directory at one site"),
            (self.image_is_a_path(), "the `image` field names a file at one site"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Whether `conda` is the path of an environment, and not its name.
    pub fn conda_is_a_path(&self) -> bool {
        self.conda.as_ref().is_some_and(|conda| conda.contains('/'))
    }

    /// Whether `image` is the path of a file, and not a reference to a registry.
    pub fn image_is_a_path(&self) -> bool {
        let is_path = |image: &String| {
            image.ends_with(".sif") || has_squashfs_suffix(image) || image.starts_with(['/', '.', '~'])
        };
        self.image.as_ref().is_some_and(|image| !image.contains("://") && is_path(image))
    }

    /// Returns `None` if the job has no image.
    pub fn image_format(&self) -> Option<ImageFormat> {
        let image = self.image.as_deref()?;
        Some(if self.image_is_a_path() && has_squashfs_suffix(image) {
            ImageFormat::Squashfs
        } else if self.image_is_a_path() || image.trim_start_matches("docker://").contains("://") {
            ImageFormat::Apptainer
        } else {
            ImageFormat::Registry
        })
    }

    /// Whether the job has an image that Pyxis can run. Pyxis always needs a command, and cannot run the image's own.
    pub fn pyxis_can_run_image(&self) -> bool {
        let has_command = self.script.is_some() || !self.command.is_empty();
        has_command && matches!(self.image_format(), Some(ImageFormat::Registry | ImageFormat::Squashfs))
    }

    /// Names a tool that the job needs on a batch cluster and that `software` lacks, if there is one.
    pub fn missing_tool(&self, software: &Software) -> Option<&'static str> {
        let can_run_image = software.apptainer || (software.pyxis && self.pyxis_can_run_image());
        if self.image.is_some() && !can_run_image {
            Some("Apptainer")
        } else if !self.modules.is_empty() && software.modules.is_none() {
            Some("`module` command")
        } else if self.conda.is_some() && software.conda.is_none() && self.modules.is_empty() {
            Some("conda, mamba or micromamba")
        } else {
            None
        }
    }

    /// Returns the canonical form, which spells out what short forms imply, and has texts with Unix line endings and
    /// no byte order mark.
    pub fn canonical(mut self) -> Self {
        self.resources.accelerator = self.resources.accelerator.map(AcceleratorRequest::canonical);
        let texts = [&mut self.script, &mut self.requirements, &mut self.conda_file, &mut self.setup];
        for text in texts.into_iter().flatten() {
            *text = with_unix_line_endings(&strip_bom(text));
        }
        self.add_implied_dependencies();
        self
    }
}

/// Removes the carriage returns at the ends of lines, and keeps any others.
fn with_unix_line_endings(text: &str) -> String {
    text.split_inclusive('\n')
        .map(|line| match line.strip_suffix('\n') {
            Some(content) => format!("{}\n", content.trim_end_matches('\r')),
            None => line.to_owned(),
        })
        .collect()
}

fn has_squashfs_suffix(image: &str) -> bool {
    image.ends_with(".sqsh") || image.ends_with(".squashfs")
}
