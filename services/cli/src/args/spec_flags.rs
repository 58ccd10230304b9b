//! The flags that set the fields of a job's spec, for a new job, an update or a rerun.
//!
//! The flags are turned into the JSON of a spec, which the gateway's own reader then parses. `errors` maps each
//! field back to its flag.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use clap::Args;
use serde_json::{Map, Value, json};
use tolvo_formats::MAX_FILE_SIZE;
use tolvo_model::{AcceleratorRequest, ArraySpec, FieldError, JobSpec, Timespan};

use crate::{completion, errors::InputSource};

#[derive(Args, Default)]
#[command(next_help_heading = "Job")]
pub(crate) struct SpecFlags {
    /// A name to show in listings
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// A set of settings that the site or project has defined, such as small. Other flags override it
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The directory to start in. It is on the cluster, relative to your home directory. With --upload, a relative
    /// path is inside the upload, and a path that begins with / or ~ is a directory that the upload is copied into
    #[arg(long, value_name = "PATH")]
    workdir: Option<String>,
    /// Set an environment variable; NAME alone copies its value from your environment. May be repeated
    #[arg(long, short, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A label to find the job by; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// A setting in a scheduler's own terms, such as slurm.qos=high; may be repeated
    #[arg(long, value_name = "SCHEDULER.KEY=VALUE")]
    native: Vec<String>,
    /// Send mail when the job has started, finished or failed
    #[arg(long, value_delimiter = ',', value_name = "WHEN")]
    notify: Vec<String>,
    /// Declare a port for `tolvo forward`; its number is in TOLVO_PORT_<NAME>. May be repeated
    #[arg(long, value_name = "NAME")]
    port: Vec<String>,

    /// Upload this directory and start the job in it. Files that .tolvoignore names are left out, and so are
    /// untracked files that git ignores
    #[arg(long, value_name = "DIRECTORY", help_heading = "Files")]
    pub(crate) upload: Option<PathBuf>,
    /// Put files in a directory before the job starts. SOURCE is job:ID, data:NAME or s3://BUCKET/PREFIX. May be repeated
    #[arg(long, value_name = "SOURCE=DIR", help_heading = "Files")]
    input: Vec<String>,
    /// A file, directory or quoted pattern that each attempt passes on to the next. The job is then retried after its
    /// time limit, too. May be repeated
    #[arg(long, value_name = "PATTERN", help_heading = "Files")]
    checkpoint: Vec<String>,
    /// A file, directory or quoted pattern to keep for `tolvo download`; may be repeated
    #[arg(long, value_name = "PATTERN", help_heading = "Files")]
    collect: Vec<String>,
    /// Also copy what --collect names to this place in one of the project's buckets, if the job succeeds
    #[arg(long, value_name = "S3_URL", help_heading = "Files")]
    outputs_to: Option<String>,
    /// Use a volume of the project, whose path is then in TOLVO_VOLUME_<NAME>; may be repeated
    #[arg(long, value_delimiter = ',', value_name = "NAME", help_heading = "Files")]
    volume: Vec<String>,

    /// A container image to run in, or on a batch cluster a .sif or .sqsh file
    #[arg(long, help_heading = "Environment")]
    image: Option<String>,
    /// An environment module to load; may be repeated
    #[arg(long, value_delimiter = ',', value_name = "NAME", help_heading = "Environment")]
    module: Vec<String>,
    /// A conda environment to activate
    #[arg(long, value_name = "NAME_OR_PATH", help_heading = "Environment")]
    conda: Option<String>,
    /// Run in a Python environment with these packages. It is built once on each cluster
    #[arg(long, value_name = "FILE", help_heading = "Environment")]
    requirements: Option<PathBuf>,
    /// Run in the conda environment that this environment.yml describes. It is built once on each cluster
    #[arg(long, value_name = "FILE", help_heading = "Environment")]
    conda_file: Option<PathBuf>,
    /// Shell commands that run once on each cluster, to install software in the directory $TOLVO_ENV
    #[arg(long, value_name = "COMMANDS", help_heading = "Environment")]
    setup: Option<String>,
    /// Set an environment variable from a secret; NAME alone names both the variable and the secret. May be repeated
    #[arg(long, value_name = "VARIABLE=NAME", help_heading = "Environment")]
    secret: Vec<String>,

    /// Run an array with one task for each of these indices, such as 1-1000 or 1-9:2,20; %50 at the end runs 50 at a time
    #[arg(long, value_name = "INDICES", help_heading = "Tasks")]
    pub(crate) array: Option<String>,
    /// Run the tasks one after another in up to this many allocations, so that short tasks do not each wait in a queue
    #[arg(long, value_name = "COUNT", help_heading = "Tasks")]
    workers: Option<u32>,
    /// The time limit of each worker's allocation; --time then limits one task
    #[arg(long, value_name = "DURATION", help_heading = "Tasks")]
    worker_time: Option<Timespan>,
    /// Run one task for each value. If it is repeated, run one task for each combination
    #[arg(long, value_name = "NAME=A,B,C", help_heading = "Tasks")]
    matrix: Vec<String>,
    /// Replace {NAME} in the command's arguments with the task's value from --matrix, and {TOLVO_TASK_INDEX} with its index
    #[arg(long, help_heading = "Tasks")]
    substitute: bool,
    /// Start after this job has succeeded; add :finished or :failed to wait for that instead. May be repeated
    #[arg(long, value_delimiter = ',', value_name = "JOB[:WHEN]", help_heading = "Tasks", add = completion::jobs())]
    after: Vec<String>,
    /// Run a task again up to this many times, if it is preempted or its node fails
    #[arg(long, value_name = "COUNT", help_heading = "Tasks")]
    retry: Option<u32>,
    /// Retry after these causes instead, such as exit_code,time_limit
    #[arg(long, value_delimiter = ',', value_name = "CAUSE", help_heading = "Tasks")]
    retry_when: Vec<String>,
    #[command(flatten)]
    pub(crate) scheduling: SchedulingFlags,
}

// These flags can still be changed while a job waits, so `tolvo update` takes them too.
#[derive(Args, Default)]
pub(crate) struct SchedulingFlags {
    /// The accelerators for each node, such as gpu, gaudi:8, a100:2, 1g.10gb or fpga:arria10
    #[arg(long, value_name = "HARDWARE", help_heading = "Resources", add = completion::accelerators())]
    pub(crate) accelerator: Option<String>,
    /// The minimum memory of each accelerator, such as 8Gi
    #[arg(long, value_name = "SIZE", help_heading = "Resources")]
    accelerator_memory: Option<String>,
    /// Run the command once on each of this many nodes [default: 1]
    #[arg(long, value_name = "COUNT", help_heading = "Resources")]
    nodes: Option<u32>,
    /// Logical CPUs for each task [default: the accelerators' share of their node, or 1]
    #[arg(long, visible_alias = "cpus", value_name = "COUNT", help_heading = "Resources")]
    cpus_per_task: Option<f64>,
    /// Count --cpus as physical cores instead of logical CPUs
    #[arg(long, help_heading = "Resources")]
    whole_cores: bool,
    /// Reserve CPUs on each node for this many processes that the command launches, such as MPI ranks [default: 1]
    #[arg(long, value_name = "COUNT", help_heading = "Resources")]
    tasks_per_node: Option<u32>,
    /// The memory for each node, such as 16Gi [default: the accelerators' share of their node, or 2Gi]
    #[arg(long, value_name = "SIZE", help_heading = "Resources")]
    memory: Option<String>,
    /// The time limit, such as 1h30m [default: the pool's]
    #[arg(long, value_name = "DURATION", help_heading = "Resources")]
    time: Option<String>,

    /// Run only on these clusters
    #[arg(long, value_delimiter = ',', value_name = "NAME", help_heading = "Placement", add = completion::clusters())]
    cluster: Vec<String>,
    /// Run only in these pools. A single pool may be given as CLUSTER/POOL
    #[arg(long, value_delimiter = ',', value_name = "NAME", help_heading = "Placement", add = completion::pools())]
    pool: Vec<String>,
    /// Run only under this kind of scheduler, such as slurm
    #[arg(long, value_name = "KIND", help_heading = "Placement")]
    scheduler: Option<String>,
    /// Run only in this partition or queue
    #[arg(long, value_name = "NAME", help_heading = "Placement")]
    queue: Option<String>,
    /// Run only in pools with this label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Placement")]
    pool_label: Vec<String>,
    /// Never run in a pool that is borrowed from another site
    #[arg(long, help_heading = "Placement")]
    on_site: bool,
    /// The job's priority among the project's jobs that wait in Tolvo; higher goes first [default: 0]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true, help_heading = "Placement")]
    priority: Option<i32>,
    /// The maximum number of an array's tasks that run at the same time
    #[arg(long, value_name = "COUNT", help_heading = "Tasks")]
    max_parallel: Option<u32>,
}

/// Parses `fields` as a partial spec. `errors` are those that were found while the fields were built.
fn parse_overrides(fields: Value, mut errors: Vec<FieldError>) -> anyhow::Result<JobSpec> {
    let overrides = tolvo_formats::read_overrides(fields, "", &mut errors);
    if errors.is_empty() { Ok(overrides) } else { Err(InputSource::Flags.invalid_job(&errors)) }
}

impl SpecFlags {
    /// Returns a spec that has only the fields that the flags set.
    pub(crate) fn overrides(&self) -> anyhow::Result<JobSpec> {
        let mut errors = Vec::new();
        let fields = self.to_json(&mut errors);
        parse_overrides(fields, errors)
    }

    /// Returns the fields that the flags set, and adds to `errors` for each flag that is malformed.
    pub(super) fn to_json(&self, errors: &mut Vec<FieldError>) -> Value {
        let mut fields = self.scheduling.to_json(errors);
        fields["name"] = json!(self.name);
        fields["image"] = json!(self.image);
        fields["profile"] = json!(self.profile);
        fields["modules"] = json!(self.module);
        fields["conda"] = json!(self.conda);
        fields["requirements"] = json!(read_text("--requirements", self.requirements.as_deref(), errors));
        fields["conda_file"] = json!(read_text("--conda-file", self.conda_file.as_deref(), errors));
        fields["setup"] = json!(self.setup);
        fields["inputs"] = json!(self.input);
        fields["checkpoint"] = json!(self.checkpoint);
        fields["outputs_to"] = json!(self.outputs_to);
        fields["secrets"] =
            parse_pairs("--secret", &self.secret, |name| Some(name.to_owned()), errors).into();
        fields["volumes"] = json!(self.volume);
        fields["outputs"] = json!(self.collect);
        fields["ports"] = json!(self.port);
        fields["notify"] = json!((!self.notify.is_empty()).then(|| json!({"when": self.notify})));
        fields["workdir"] = json!(self.workdir);
        fields["env"] = parse_pairs("--env", &self.env, |name| std::env::var(name).ok(), errors).into();
        fields["labels"] = parse_pairs("--label", &self.label, |_| None, errors).into();
        fields["native"] = self.native(errors);
        fields["array"] = json!(self.array(errors));
        fields["matrix"] = json!(self.matrix(errors));
        fields["substitute"] = json!(self.substitute);
        fields["after"] = json!(self.after);
        if self.retry.is_some() || !self.retry_when.is_empty() {
            fields["retry"] = json!({"max": self.retry, "when": self.retry_when});
        }
        fields
    }

    /// If a name is repeated, its values are added to the earlier ones.
    fn matrix(&self, errors: &mut Vec<FieldError>) -> BTreeMap<&str, Vec<&str>> {
        let mut matrix = BTreeMap::<_, Vec<_>>::new();
        for argument in &self.matrix {
            match argument.split_once('=') {
                Some((name, values)) => matrix.entry(name).or_default().extend(values.split_terminator(',')),
                None => errors.push(FieldError::new("--matrix", format_args!("write `{argument}=A,B,C`"))),
            }
        }
        matrix
    }

    fn array(&self, errors: &mut Vec<FieldError>) -> Option<ArraySpec> {
        let parsed = self.array.as_deref().map(ArraySpec::from_directive).transpose();
        let mut array = parsed.map_err(|error| errors.push(FieldError::new("--array", error))).ok()?;
        if self.scheduling.max_parallel.is_some() {
            array.get_or_insert_default().max_parallel = self.scheduling.max_parallel;
        }
        if self.workers.is_some() || self.worker_time.is_some() {
            let array = array.get_or_insert_default();
            (array.workers, array.worker_time) = (self.workers, self.worker_time);
        }
        array
    }

    /// A key without a value is a switch that is turned on. Only the Kubernetes section contains lists and maps.
    fn native(&self, errors: &mut Vec<FieldError>) -> Value {
        let mut sections = Map::new();
        for setting in &self.native {
            let (path, text) = setting.split_once('=').unwrap_or((setting, "true"));
            let value = text.parse::<bool>().map_or_else(|_| json!(text), Value::Bool);
            let Some((scheduler, key)) = path.split_once('.') else {
                errors.push(FieldError::new(
                    "--native",
                    format_args!("`{setting}` names no scheduler, as `slurm.qos=high` does"),
                ));
                continue;
            };

            let section = sections.entry(scheduler).or_insert(Value::Null);
            match (scheduler, key, key.strip_prefix("extra.")) {
                ("kubernetes", "capabilities", _) => {
                    section[key] = json!(text.split(',').collect::<Vec<_>>())
                }
                // If `extra` itself was given a value, it cannot take keys. The reader reports that value.
                ("kubernetes", _, Some(resource))
                    if !section["extra"].is_string() && !section["extra"].is_boolean() =>
                {
                    section["extra"][resource] = value;
                }
                _ => section[key] = value,
            }
        }
        sections.into()
    }
}

impl SchedulingFlags {
    /// Returns a spec that has only the fields that the flags set.
    pub(crate) fn overrides(&self) -> anyhow::Result<JobSpec> {
        let mut errors = Vec::new();
        let fields = self.to_json(&mut errors);
        parse_overrides(fields, errors)
    }

    fn to_json(&self, errors: &mut Vec<FieldError>) -> Value {
        let mut clusters = json!(self.cluster);
        let mut pools = json!(self.pool);
        if let ([], [only]) = (&self.cluster[..], &self.pool[..])
            && let Some((cluster, pool)) = only.split_once('/')
        {
            clusters = json!([cluster]);
            pools = json!([pool]);
        }

        json!({
            "resources": {
                "accelerator": self.accelerator(errors),
                "nodes": self.nodes,
                "tasks_per_node": self.tasks_per_node,
                "cpus_per_task": self.cpus_per_task,
                "whole_cores": self.whole_cores,
                "memory": self.memory,
                "time": self.time,
            },
            "placement": {
                "clusters": clusters,
                "pools": pools,
                "scheduler": self.scheduler,
                "queue": self.queue,
                "on_site": self.on_site,
                "labels": parse_pairs("--pool-label", &self.pool_label, |_| None, errors),
            },
            "priority": self.priority,
            "array": self.max_parallel.map(|limit| json!({"max_parallel": limit})),
        })
    }

    fn accelerator(&self, errors: &mut Vec<FieldError>) -> Value {
        let request = self.accelerator.as_deref().map(str::parse::<AcceleratorRequest>).transpose();
        let mut request = json!(request.unwrap_or_else(|error| {
            errors.push(FieldError::new("--accelerator", error));
            None
        }));
        if let Some(memory) = &self.accelerator_memory {
            request["min_memory"] = json!(memory);
        }
        request
    }
}

/// Reads the file that `flag` names.
fn read_text(flag: &str, path: Option<&Path>, errors: &mut Vec<FieldError>) -> Option<String> {
    let path = path?;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_SIZE.bytes() + 1).read_to_end(&mut bytes));
    let text = read
        .map_err(|error| error.to_string())
        .and_then(|_| tolvo_formats::decode(&bytes).map_err(|error| error.message));
    text.map_err(|cause| {
        errors.push(FieldError::new(flag, format_args!("cannot read {}: {cause}", path.display())))
    })
    .ok()
}

/// Parses the `KEY=VALUE` arguments of `flag`. `default_value` supplies the value for a `KEY` alone, if it may.
fn parse_pairs(
    flag: &str,
    arguments: &[String],
    default_value: fn(&str) -> Option<String>,
    errors: &mut Vec<FieldError>,
) -> Map<String, Value> {
    let mut pairs = Map::new();
    for argument in arguments {
        if let Some((key, value)) = argument.split_once('=') {
            pairs.insert(key.to_owned(), value.into());
        } else if let Some(value) = default_value(argument) {
            pairs.insert(argument.clone(), value.into());
        } else {
            errors.push(FieldError::new(
                flag,
                format_args!("`{argument}` has no value; write `{argument}=VALUE`"),
            ));
        }
    }
    pairs
}
