//! The container that runs the job's command.

use serde_json::{Map, Value, json};
use tolvo_backend::Launch;
use tolvo_model::{ClusterKind, KubernetesOptions, Program};

use super::{
    merge::merge,
    network,
    user_fields::{escape_dollars, resolve_fields},
};
use crate::names::JOB_CONTAINER;

/// The volume that holds the job's script. Its source is the ticket.
pub(super) const SCRIPT_VOLUME: &str = "tolvo-script";
const SCRIPT_DIRECTORY: &str = "/tolvo";

pub(super) fn job_container(launch: &Launch, options: &KubernetesOptions) -> Value {
    let spec = &launch.job.spec;
    let (key, words) = command_line(spec.program());
    let words: Vec<String> = words.iter().map(|word| escape_dollars(word, &options.expand)).collect();

    let mut container = json!({"name": JOB_CONTAINER, "image": launch.assignment.image, key: words});
    merge(&mut container, resolve_fields(launch, options, &options.container));
    merge(
        &mut container,
        json!({"env": environment(launch, options), "resources": resources(launch, options)}),
    );
    if let Some(workdir) = &spec.workdir {
        container["workingDir"] = json!(workdir);
    }
    if spec.script.is_some() {
        merge(
            &mut container,
            json!({"volumeMounts": [{"name": SCRIPT_VOLUME, "mountPath": SCRIPT_DIRECTORY, "readOnly": true}]}),
        );
    }
    if !options.capabilities.is_empty() {
        merge(&mut container, json!({"securityContext": {"capabilities": {"add": options.capabilities}}}));
    }
    container
}

/// The variable that makes a container depend on the ticket. A kubelet cannot start the container without it.
pub(super) fn ticket_variable(launch: &Launch) -> Value {
    json!({"name": "TOLVO_TICKET", "valueFrom": {"configMapKeyRef": {"name": launch.name, "key": "ticket"}}})
}

/// Returns the container's field that starts the program, `command` or `args`, and the words in it.
fn command_line(program: Program) -> (&'static str, Vec<String>) {
    let script = format!("{SCRIPT_DIRECTORY}/script");
    match program {
        Program::Command(words) => ("command", words.to_vec()),
        Program::Entrypoint { args } => ("args", args.to_vec()),
        Program::Script { text, args } if text.starts_with("#!") => ("command", [&[script], args].concat()),
        Program::Script { args, .. } => ("command", [&["/bin/sh".to_owned(), script], args].concat()),
    }
}

fn environment(launch: &Launch, options: &KubernetesOptions) -> Vec<Value> {
    let mut variables = vec![ticket_variable(launch)];
    variables.extend(network::variables(launch));
    for (name, value) in launch.environment() {
        variables.push(json!({"name": name, "value": escape_dollars(&value, &options.expand)}));
    }
    for name in launch.secrets.keys() {
        variables
            .push(json!({"name": name, "valueFrom": {"secretKeyRef": {"name": launch.name, "key": name}}}));
    }
    variables
}

fn resources(launch: &Launch, options: &KubernetesOptions) -> Value {
    let spec = &launch.job.spec;
    let assignment = &launch.assignment;

    let mut limits = Map::new();
    let mut set_limit = |resource: &str, amount: String| {
        // Kubernetes writes a number of bytes without a unit.
        limits.insert(resource.to_owned(), json!(amount.trim_end_matches('B')));
    };
    for (resource, amount) in &assignment.granted.extra {
        set_limit(resource, amount.to_string());
    }
    if let Some((resource, accelerator)) =
        assignment.address.resource.as_ref().zip(assignment.granted.accelerator.as_ref())
    {
        set_limit(resource, accelerator.count.to_string());
    }

    // The spec's amounts come before the granted ones, which also cover init containers that state their own.
    // An imported manifest gets no default amounts.
    let uses_defaults = spec.imported_from != Some(ClusterKind::Kubernetes);
    if uses_defaults || spec.resources.cpus_per_task.is_some() {
        set_limit("cpu", assignment.cpus_per_task.times(spec.resources.tasks_per_node()).to_string());
    }
    if let Some(memory) = spec.resources.memory.or(assignment.granted.memory.filter(|_| uses_defaults)) {
        set_limit("memory", memory.to_string());
    }

    let mut requests = limits.clone();
    requests.extend(options.requests.iter().map(|(resource, amount)| (resource.clone(), json!(amount))));
    limits.retain(|resource, _| !options.unlimited.contains(resource));
    let mut resources = json!({"requests": requests, "limits": limits});
    if !options.claims.is_empty() {
        resources["claims"] = json!(options.claims);
    }
    resources
}
