//! Everything that an adapter needs in order to start one attempt.

use std::collections::BTreeMap;

use tolvo_model::{
    AttemptName, HIDDEN,
    record::{Assignment, Submission},
    schedulers::ArrayVariable,
    secret::{ACCESS_TOKEN_VARIABLE, Secret},
};

use crate::{BuildFiles, CacheEntry, Layer};

const PYTHON_UNBUFFERED: &str = "PYTHONUNBUFFERED";

/// One attempt, together with its job, its files and its secrets.
#[derive(Clone, Debug)]
pub struct Launch {
    pub name: AttemptName,
    pub job: Submission,
    /// The index of the task within the job.
    pub task: u32,
    /// The number of the attempt within the task.
    pub attempt: u32,
    pub assignment: Assignment,
    /// The number that an imported script sees as its array's id, unless this launch puts the whole array in a scheduler.
    pub array_id: u64,
    /// The files that are put in place before the command starts, in order.
    pub layers: Vec<Layer>,
    pub build_files: BuildFiles,
    /// The log of a build of the job's environment that has failed on the login host. The attempt fails with it.
    pub failed_build: Option<String>,
    /// The values of the job's secrets, by the name of their environment variable.
    pub secrets: BTreeMap<String, Secret>,
}

impl Launch {
    /// Creates a launch with no files, and with placeholders for its secrets. That is enough to render a plan. The
    /// engine fills in both before it submits the attempt.
    pub fn outline(
        name: AttemptName,
        mut job: Submission,
        task: u32,
        attempt: u32,
        assignment: Assignment,
    ) -> Self {
        if job.spec.has_workers() {
            job.spec.reduce_to_worker();
        }
        job.spec.substitute_for(task);
        job.spec.hold_if_interactive();
        let mut variables: Vec<String> = job.spec.secrets.keys().cloned().collect();
        if !job.spec.ports.is_empty() {
            variables.push(ACCESS_TOKEN_VARIABLE.to_owned());
        }
        let secrets = variables.into_iter().map(|variable| (variable, Secret::new(HIDDEN))).collect();

        Self {
            array_id: job.origin.as_ref().map_or(&job.id, |origin| &origin.job_id).substitute_array_id(),
            name,
            job,
            task,
            attempt,
            assignment,
            layers: Vec::new(),
            build_files: BuildFiles::default(),
            failed_build: None,
            secrets,
        }
    }

    /// Lists the cache entries that the attempt needs.
    pub fn cache_entries(&self) -> Vec<CacheEntry> {
        self.layers.iter().map(Layer::entry).chain(self.environment_entry()).collect()
    }

    /// Returns the environment variables that are the same on every node. The adapter adds `TOLVO_NODE_RANK`.
    pub fn environment(&self) -> impl Iterator<Item = (&str, String)> {
        // Python buffers what it prints to a pipe. The log would then stay empty, and lose its end at a time limit.
        let unbuffered =
            (!self.sets_variable(PYTHON_UNBUFFERED)).then(|| (PYTHON_UNBUFFERED, "1".to_owned()));

        // A job that came from another gateway sees the ids that its owner knows, which are that gateway's.
        let origin = self.job.origin.as_ref();
        let tolvo_variables = [
            ("TOLVO_JOB_ID", origin.map_or(&self.job.id, |origin| &origin.job_id).to_string()),
            ("TOLVO_TASK_INDEX", origin.map_or(self.task, |origin| origin.task).to_string()),
            ("TOLVO_ATTEMPT", origin.map_or(self.attempt, |origin| origin.attempt).to_string()),
            ("TOLVO_NODE_COUNT", self.assignment.granted.nodes.to_string()),
        ];

        self.task_variables().chain(unbuffered).chain(tolvo_variables)
    }

    /// Returns the job's own variables, and those that distinguish this task from the others in its array.
    pub fn task_variables(&self) -> impl Iterator<Item = (&str, String)> {
        let spec = &self.job.spec;
        let job_variables = spec.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        job_variables
            .chain(spec.parameters(self.task))
            .map(|(name, value)| (name, value.to_owned()))
            .chain(self.native_array_variables())
    }

    /// Whether the job gets `MASTER_ADDR` and `MASTER_PORT`. An imported job file that runs on one node does not, so that
    /// it behaves as it does without Tolvo.
    pub fn needs_rendezvous(&self) -> bool {
        self.job.spec.imported_from.is_none() || self.assignment.granted.nodes > 1
    }

    /// Whether the job gives `variable` a value in `env`, `matrix` or `secrets`, or in its Kubernetes manifest.
    fn sets_variable(&self, variable: &str) -> bool {
        let container = self.job.spec.native.kubernetes.as_ref().map(|options| &options.container);
        let manifest_variables = container.and_then(|container| container.get("env")?.as_array());

        self.task_variables().any(|(name, _)| name == variable)
            || self.secrets.contains_key(variable)
            || manifest_variables.into_iter().flatten().any(|entry| entry["name"] == variable)
    }

    /// Returns the variables in which an imported job file expects its scheduler to describe its array.
    fn native_array_variables(&self) -> Vec<(&str, String)> {
        let Some((indices, kind)) = self.job.spec.whole_array().zip(self.job.spec.imported_from) else {
            return Vec::new();
        };

        let value_of = |variable: ArrayVariable| match variable {
            ArrayVariable::ArrayId => self.array_id.to_string(),
            ArrayVariable::TaskIndex => self.task.to_string(),
            ArrayVariable::TaskCount => indices.count().to_string(),
            ArrayVariable::FirstIndex => indices.first().unwrap_or(0).to_string(),
            ArrayVariable::LastIndex => indices.last().unwrap_or(0).to_string(),
            ArrayVariable::IndexStep => indices.step().to_string(),
        };
        let variables = kind.descriptor().array_variables;
        variables.iter().map(|(name, variable)| (*name, value_of(*variable))).collect()
    }
}
