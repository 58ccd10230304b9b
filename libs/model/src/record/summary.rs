//! The summary of a submission, which is the part that routing and lists need.
//!
//! A spec can have megabytes of variables, arguments and files. Only the launch of a task needs those, and a reader who
//! asks for the whole spec. Everything else works from the summary, whose size is limited.

use std::mem;

use serde_json::{Map, Value};

use super::{Omitted, Submission};
use crate::{
    size_limits::{json_size, shorten},
    spec::{ArraySpec, JobSpec, KubernetesOptions, ObjectData},
    validation::FieldError,
};

const MAX_SUMMARY_KIB: usize = 64;
/// How much of a command a summary keeps. Lists show its beginning for a job that has no name.
const MAX_COMMAND_BYTES: usize = 256;

impl Submission {
    /// Reduces the submission to its summary. Routing gives the same result for both, but a summary cannot be launched.
    pub fn summarize(&mut self) {
        self.warnings = Vec::new();
        if self.is_summary() {
            return;
        }
        self.omitted = Some(Omitted { script_bytes: self.script_bytes(), has_env: self.has_env() });
        self.sealed = None;
        summarize_spec(&mut self.spec);
    }

    pub fn is_summary(&self) -> bool {
        self.omitted.is_some()
    }

    /// Returns the size of the job's script, even if this is a summary.
    pub fn script_bytes(&self) -> usize {
        self.omitted.map_or_else(|| script_bytes(&self.spec), |omitted| omitted.script_bytes)
    }

    /// Returns whether the job's `env` has a variable, even if this is a summary.
    pub fn has_env(&self) -> bool {
        self.omitted.map_or(!self.spec.env.is_empty(), |omitted| omitted.has_env)
    }
}

/// Returns the size of the spec's script, or 0 if it has none.
pub fn script_bytes(spec: &JobSpec) -> usize {
    spec.script.as_ref().map_or(0, String::len)
}

/// Refuses a spec whose summary would be too large.
pub fn check_summary_size(spec: &JobSpec) -> Result<(), FieldError> {
    let fits = |size: usize| size <= MAX_SUMMARY_KIB * 1024;
    if fits(json_size(spec)) {
        return Ok(());
    }
    let mut summary = spec.clone();
    summarize_spec(&mut summary);
    let size = json_size(&summary);
    if fits(size) {
        return Ok(());
    }

    let field_sizes = [
        ("native", json_size(&summary.native)),
        ("placement", json_size(&summary.placement)),
        ("resources", json_size(&summary.resources)),
        ("labels", json_size(&summary.labels)),
    ];
    let largest = field_sizes.into_iter().max_by_key(|(_, size)| *size).map_or("", |(field, _)| field);
    let message = format!(
        "brings the job's settings to {} KiB; the limit is {MAX_SUMMARY_KIB} KiB, not counting scripts, \
         arguments, variables and the data of ConfigMaps and Secrets",
        size.div_ceil(1024)
    );
    Err(FieldError::new(largest, message))
}

fn summarize_spec(spec: &mut JobSpec) {
    let is_array = spec.is_array();
    // Every field is named, so that whoever adds one must decide here whether routing or a list needs it.
    let JobSpec {
        command,
        script,
        args,
        env,
        matrix,
        array,
        native,
        requirements,
        conda_file,
        setup,
        substitute: _,
        interactive: _,
        name: _,
        profile: _,
        image: _,
        modules: _,
        conda: _,
        bundle: _,
        workdir: _,
        secrets: _,
        volumes: _,
        inputs: _,
        checkpoint: _,
        resume: _,
        outputs: _,
        outputs_to: _,
        ports: _,
        notify: _,
        labels: _,
        resources: _,
        placement: _,
        priority: _,
        after: _,
        retry: _,
        imported_from: _,
    } = spec;

    *command = beginning_of(mem::take(command));
    for text in [script, requirements, conda_file, setup].into_iter().flatten() {
        *text = String::new();
    }
    *args = Vec::new();
    env.clear();
    matrix.clear();
    // A list of indices can be long. The job's progress has the same indices.
    *array = is_array.then(|| ArraySpec { indices: None, part_of: None, ..array.take().unwrap_or_default() });
    if let Some(options) = &mut native.kubernetes {
        summarize_pod(options);
    }
}

/// Returns the first words of a command. If anything is left out, the last word ends with an ellipsis.
fn beginning_of(command: Vec<String>) -> Vec<String> {
    let mut words = Vec::new();
    let mut room = MAX_COMMAND_BYTES;
    for word in command {
        if word.len() >= room {
            words.push(shorten(word + "…", room));
            break;
        }
        room -= word.len() + 1;
        words.push(word);
    }
    words
}

/// Keeps what a cluster's allow list and a project's grant are checked against, which includes the names of objects.
fn summarize_pod(options: &mut KubernetesOptions) {
    let KubernetesOptions {
        labels,
        annotations,
        expand,
        pod,
        container,
        config_maps,
        secrets,
        host_network: _,
        host_ipc: _,
        capabilities: _,
        claims: _,
        operator: _,
        extra: _,
        requests: _,
        unlimited: _,
        namespace: _,
    } = options;

    for value in labels.values_mut().chain(annotations.values_mut()) {
        *value = String::new();
    }
    for data in config_maps.values_mut().chain(secrets.values_mut()) {
        *data = ObjectData::default();
    }
    *expand = Vec::new();

    summarize_container(container);
    let init_containers = pod.get_mut("initContainers").and_then(Value::as_array_mut).into_iter().flatten();
    init_containers.filter_map(Value::as_object_mut).for_each(summarize_container);
}

fn summarize_container(container: &mut Map<String, Value>) {
    container.retain(|key, _| key != "command" && key != "args");
    // Each entry keeps its position, because a refusal names the entry that refers to a Secret or a ConfigMap.
    let variables = container.get_mut("env").and_then(Value::as_array_mut).into_iter().flatten();
    for variable in variables.filter_map(Value::as_object_mut) {
        variable.retain(|key, _| key == "valueFrom");
    }
}
