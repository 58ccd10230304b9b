//! The parts of a manifest that let a job's pods find each other, and that give the job its ports.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tolvo_backend::Launch;
use tolvo_formats::kubernetes::{FIRST_NODE_VARIABLE, PROCESSES_PER_NODE_VARIABLE};
use tolvo_model::{AttemptName, Operator};

use crate::names::{ATTEMPT_LABEL, INDEX_ANNOTATION};

const FIRST_PORT: u16 = 20_000;
const PORT_RANGE: u16 = 10_000;

/// The fields that make a Job an Indexed Job with one pod for each rank, preferably on different nodes.
///
/// The Job has no retries, so the failure of one pod ends them all.
pub(super) fn multi_node_job_spec(launch: &Launch) -> Value {
    let same_attempt = json!({
        "labelSelector": {"matchLabels": {ATTEMPT_LABEL: launch.name}},
        "topologyKey": "kubernetes.io/hostname",
    });
    let anti_affinity = json!({
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": same_attempt}],
    });
    json!({
        "completionMode": "Indexed",
        "completions": launch.assignment.ranks,
        "parallelism": launch.assignment.ranks,
        "template": {"spec": {"subdomain": launch.name, "affinity": {"podAntiAffinity": anti_affinity}}},
    })
}

/// The spec of the Service that gives each pod the DNS name `JOB-RANK.JOB`, even before the pod is ready.
pub(super) fn headless_service_spec(launch: &Launch) -> Value {
    json!({"clusterIP": "None", "publishNotReadyAddresses": true, "selector": {ATTEMPT_LABEL: launch.name}})
}

/// Returns the port on which the ranks of an attempt meet.
///
/// It is derived from the attempt's name, because pods on the host's network share the ports of their node.
fn rendezvous_port(attempt: &AttemptName) -> u16 {
    let digest = Sha256::digest(attempt.as_str());
    FIRST_PORT + u16::from_be_bytes([digest[0], digest[1]]) % PORT_RANGE
}

/// Returns the number of the port at `index` in the spec's `ports`.
pub(crate) fn declared_port(attempt: &AttemptName, index: usize) -> u16 {
    rendezvous_port(attempt) + 1 + index as u16
}

/// The variables that tell a pod its rank, where the ranks meet, and which ports to listen on.
pub(super) fn variables(launch: &Launch) -> Vec<Value> {
    let variable = |name: &str, value: &str| json!({"name": name, "value": value});
    let is_single_pod = launch.assignment.ranks == 1;

    let mut variables = vec![if is_single_pod {
        variable("TOLVO_NODE_RANK", "0")
    } else {
        let field_path = format!("metadata.annotations['{INDEX_ANNOTATION}']");
        json!({"name": "TOLVO_NODE_RANK", "valueFrom": {"fieldRef": {"fieldPath": field_path}}})
    }];

    for (name, value) in rendezvous_variables(launch) {
        if launch.environment().all(|(set_by_job, _)| set_by_job != name) {
            variables.push(variable(name, &value));
        }
    }

    let ports = &launch.job.spec.ports;
    for (index, port) in ports.iter().enumerate() {
        variables.push(variable(&port.variable(), &declared_port(&launch.name, index).to_string()));
    }
    if !ports.is_empty() {
        // A forwarded connection arrives on the pod's loopback interface.
        variables.push(variable("TOLVO_LISTEN_HOST", "127.0.0.1"));
    }
    variables
}

/// Returns the variables by which the ranks find each other, under the names that the job's code expects.
fn rendezvous_variables(launch: &Launch) -> Vec<(&'static str, String)> {
    let ranks = launch.assignment.ranks;
    let address = if ranks == 1 { "localhost".to_owned() } else { format!("{0}-0.{0}", launch.name) };
    let port = rendezvous_port(&launch.name).to_string();
    let operator = launch.job.spec.native.kubernetes.as_ref().and_then(|options| options.operator);

    let mut variables = Vec::new();
    if launch.needs_rendezvous() || operator.is_some() {
        variables.extend([("MASTER_ADDR", address.clone()), ("MASTER_PORT", port.clone())]);
    }
    if operator.is_some() {
        variables.push((FIRST_NODE_VARIABLE, address.clone()));
    }
    if operator == Some(Operator::PyTorchJob) {
        // As in Kubeflow's operator, a value such as `auto` counts as one process. torchrun then sets its own total.
        let per_node =
            launch.job.spec.env.get(PROCESSES_PER_NODE_VARIABLE).and_then(|count| count.parse::<u32>().ok());
        let world_size = u64::from(ranks) * u64::from(per_node.unwrap_or(1));
        let rank = "$(TOLVO_NODE_RANK)".to_owned();
        variables.extend([
            ("WORLD_SIZE", world_size.to_string()),
            ("RANK", rank.clone()),
            ("PET_NODE_RANK", rank),
            ("PET_NNODES", ranks.to_string()),
            ("PET_MASTER_ADDR", address),
            ("PET_MASTER_PORT", port),
        ]);
    }
    variables
}
