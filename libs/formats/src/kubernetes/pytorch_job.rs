//! Reads a Kubeflow PyTorchJob. The backend sets the variables that depend on a pod's rank or address.

use k8s_openapi::{api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tolvo_model::Operator;

use super::{
    host_names::HostNames,
    job::{self, RUNS_ONCE},
    names::{FIRST_NODE_VARIABLE, PROCESSES_PER_NODE_VARIABLE, PYTORCH_VARIABLES, RANK_REFERENCE},
    operator::{Replicas, first_container, literal},
    section::Section,
};
use crate::parsed_job::ParsedJob;

/// The fields that a PyTorchJob may have.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PyTorchJob {
    api_version: String,
    kind: String,
    metadata: Option<ObjectMeta>,
    spec: Option<Spec>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    pytorch_replica_specs: Option<Roles>,
    /// A number, or a word such as `auto`.
    nproc_per_node: Option<Value>,
    elastic_policy: Option<ElasticPolicy>,
    run_policy: Option<RunPolicy>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Roles {
    #[serde(alias = "master")]
    master: Option<Role>,
    #[serde(alias = "worker")]
    worker: Option<Role>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Role {
    replicas: Option<u32>,
    restart_policy: Option<String>,
    template: Option<PodTemplateSpec>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ElasticPolicy {
    min_replicas: Option<u32>,
    max_replicas: Option<u32>,
    max_restarts: Option<u32>,
    n_proc_per_node: Option<u32>,
    rdzv_backend: Option<String>,
    rdzv_host: Option<String>,
    rdzv_port: Option<u16>,
    rdzv_id: Option<String>,
    rdzv_conf: Option<Vec<RendezvousSetting>>,
    standalone: Option<bool>,
    metrics: Option<Value>,
}

#[derive(Deserialize, Serialize)]
struct RendezvousSetting {
    key: String,
    value: String,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct RunPolicy {
    active_deadline_seconds: Option<i64>,
    backoff_limit: Option<i32>,
    clean_pod_policy: Option<String>,
    managed_by: Option<String>,
    scheduling_policy: Option<Value>,
    suspend: Option<bool>,
    ttl_seconds_after_finished: Option<i32>,
}

/// The master or the workers.
struct Group<'a> {
    role: &'static str,
    replicas: u32,
    template: Section<'a>,
}

pub(super) fn read(mut object: Section, parsed: &mut ParsedJob) -> Option<HostNames> {
    job::read_metadata(object.take_section("metadata"), parsed);
    let name = parsed.spec.name.clone().unwrap_or_default();
    let mut spec = object.take_section("spec");

    let mut run_policy = spec.take_section("runPolicy");
    job::read_deadline(&mut run_policy, parsed);
    run_policy.remove_defaults(&json!({"suspend": false, "cleanPodPolicy": "None"}));
    job::warn_of_unread_fields(run_policy, parsed);

    let mut roles = spec.take_section("pytorchReplicaSpecs");
    let mut groups: Vec<Group> =
        ["Master", "Worker"].into_iter().filter_map(|role| read_group(&mut roles, role, parsed)).collect();
    let Some(first_role) = groups.first().map(|group| group.role) else {
        spec.reject(
            "pytorchReplicaSpecs",
            parsed,
            "needs a `Master` or a `Worker` with at least one replica",
        );
        return None;
    };
    let count = groups.iter().map(|group| u64::from(group.replicas)).sum();
    if first_role == "Master" {
        for group in &mut groups {
            remove_overridden_variables(&mut group.template, parsed);
        }
    }

    let mut variables = Vec::new();
    if let Some(processes) = spec.take::<Value>("nprocPerNode") {
        variables.push((
            PROCESSES_PER_NODE_VARIABLE,
            processes.as_str().map_or_else(|| processes.to_string(), literal),
        ));
    }
    if spec.fields.contains_key("elasticPolicy") {
        variables.extend(elastic_variables(spec.take_section("elasticPolicy"), count, parsed));
    }
    variables.push((PROCESSES_PER_NODE_VARIABLE, "auto".to_owned()));

    let mut metadata = vec![("training.kubeflow.org/job-name", literal(&name))];
    if groups.len() == 1 {
        metadata.push(("training.kubeflow.org/replica-type", first_role.to_lowercase()));
        metadata.push(("training.kubeflow.org/replica-index", RANK_REFERENCE.to_owned()));
    }

    let prefixes: Vec<String> =
        groups.iter().map(|group| format!("{name}-{}-", group.role.to_lowercase())).collect();
    let computed = groups.iter().map(|group| format!("}}-{}-0", group.role.to_lowercase())).collect();
    let first_node = format!("{name}-{}-0", first_role.to_lowercase());
    let templates = groups.into_iter().map(|group| group.template).collect();
    Replicas { operator: Operator::PyTorchJob, templates, count, metadata, variables }.read(parsed);
    Some(HostNames { prefixes, first_node, computed })
}

/// Returns `None` if the role has no pods.
fn read_group<'a>(roles: &mut Section<'a>, role: &'static str, parsed: &mut ParsedJob) -> Option<Group<'a>> {
    if !roles.fields.contains_key(role) {
        return None;
    }
    let mut section = roles.take_section(role);
    let replicas = section.take("replicas").unwrap_or(1);
    if role == "Master" && replicas > 1 {
        section.reject("replicas", parsed, "must be 1, because a PyTorchJob has one master");
    }
    if let Some(policy) = section.take::<String>("restartPolicy").filter(|policy| policy != "Never") {
        parsed.warn_ignored(
            section.line("restartPolicy"),
            format_args!("restartPolicy: {policy}"),
            RUNS_ONCE,
        );
    }

    // This port only chooses the value of MASTER_PORT, and often only the master has it.
    let mut template = section.take_section("template");
    if let Some(Value::Object(container)) = first_container(&mut template) {
        if let Some(Value::Array(ports)) = container.get_mut("ports") {
            ports.retain(|port| port["name"] != "pytorchjob-port");
        }
        container.retain(|_, value| *value != json!([]));
    }
    (replicas > 0).then_some(Group { role, replicas, template })
}

/// In a job with a master, the operator's values replace those that the container gives these variables.
fn remove_overridden_variables(template: &mut Section, parsed: &mut ParsedJob) {
    let line = template.line("spec.containers[0].env");
    let Some(Value::Object(container)) = first_container(template) else { return };
    let Some(Value::Array(variables)) = container.get_mut("env") else { return };
    variables.retain(|variable| {
        let overridden = variable["name"].as_str().filter(|name| PYTORCH_VARIABLES.contains(name));
        if let Some(name) = overridden {
            parsed.warn_ignored(line, name, "Tolvo sets this variable, as Kubeflow's operator would");
        }
        overridden.is_none()
    });
    container.retain(|_, value| *value != json!([]));
}

/// Returns torchrun's settings for an elastic rendezvous. The job itself has a fixed number of nodes.
fn elastic_variables(mut policy: Section, nodes: u64, parsed: &mut ParsedJob) -> Vec<(&'static str, String)> {
    let range = ["minReplicas", "maxReplicas"].map(|key| policy.take::<u64>(key).unwrap_or(nodes));
    if range != [nodes; 2] || policy.fields.contains_key("metrics") {
        let message =
            format!("the job has {nodes} nodes from start to end; Tolvo does not resize a running job");
        parsed.warn_changed(policy.lines.of(&policy.path), message);
    }

    let host = policy
        .take::<String>("rdzvHost")
        .map_or_else(|| format!("$({FIRST_NODE_VARIABLE})"), |host| literal(&host));
    let port =
        policy.take::<u16>("rdzvPort").map_or_else(|| "$(MASTER_PORT)".to_owned(), |port| port.to_string());
    let backend = policy.take::<String>("rdzvBackend").unwrap_or_else(|| "c10d".to_owned());
    let mut variables =
        vec![("PET_RDZV_ENDPOINT", format!("{host}:{port}")), ("PET_RDZV_BACKEND", literal(&backend))];

    for (key, variable) in
        [("maxRestarts", "PET_MAX_RESTARTS"), ("nProcPerNode", PROCESSES_PER_NODE_VARIABLE)]
    {
        variables.extend(policy.take::<u32>(key).map(|number| (variable, number.to_string())));
    }
    variables.extend(policy.take::<String>("rdzvId").map(|id| ("PET_RDZV_ID", literal(&id))));
    if let Some(settings) = policy.take::<Vec<RendezvousSetting>>("rdzvConf") {
        let pairs: Vec<String> =
            settings.iter().map(|setting| format!("{}={}", setting.key, setting.value)).collect();
        variables.push(("PET_RDZV_CONF", literal(&pairs.join(","))));
    }
    if policy.take("standalone") == Some(true) {
        variables.push(("PET_STANDALONE", "1".to_owned()));
    }
    variables
}
