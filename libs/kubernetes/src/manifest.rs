//! The objects that an attempt becomes. No I/O.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tolvo_backend::Launch;
use tolvo_model::{Access, ClusterName, Program};

pub(crate) const ATTEMPT_LABEL: &str = "tolvo/attempt";
pub(crate) const CONTAINER: &str = "job";
const OWNER_LABEL: &str = "tolvo/owner";
const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
const SCRIPT_FOLDER: &str = "/tolvo";

/// Marks the objects of one cluster entry of one installation.
#[derive(Clone)]
pub(crate) struct Owner(String);

impl Owner {
    pub(crate) fn new(installation: &str, cluster: &ClusterName) -> Self {
        Self(hex::encode(&Sha256::digest(format!("{installation} {cluster}"))[..8]))
    }

    pub(crate) fn selector(&self) -> String {
        format!("{OWNER_LABEL}={}", self.0)
    }
}

pub(crate) fn namespace(access: &Access) -> &str {
    match access {
        Access::Namespace { namespace, .. } => namespace,
        Access::Gateway | Access::Unix { .. } => "",
    }
}

fn labels(launch: &Launch, owner: &Owner) -> Value {
    json!({
        "app.kubernetes.io/managed-by": "tolvo",
        OWNER_LABEL: owner.0,
        ATTEMPT_LABEL: launch.name,
        "tolvo/job": launch.job.id,
    })
}

fn metadata(launch: &Launch, owner: &Owner) -> Value {
    json!({
        "name": launch.name,
        "namespace": namespace(&launch.assignment.access),
        "labels": labels(launch, owner),
        "annotations": {"tolvo/project": launch.job.project, "tolvo/user": launch.job.user},
    })
}

pub(crate) fn ticket(launch: &Launch, owner: &Owner) -> Value {
    let mut data = json!({"ticket": launch.name});
    if let Some(script) = &launch.job.spec.script {
        data["script"] = json!(script);
    }
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(launch, owner), "immutable": true, "data": data})
}

/// It never holds `suspend`: that is Kueue's to set and to clear.
pub(crate) fn job(launch: &Launch, owner: &Owner) -> Value {
    let mut metadata = metadata(launch, owner);
    if let Access::Namespace { queue: Some(queue), .. } = &launch.assignment.access {
        metadata["labels"][QUEUE_LABEL] = json!(queue);
    }
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {"backoffLimit": 0, "template": {"metadata": {"labels": labels(launch, owner)}, "spec": pod(launch)}},
    })
}

fn pod(launch: &Launch) -> Value {
    let (spec, assignment) = (&launch.job.spec, &launch.assignment);
    let mut pod = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        // As process 1, the command would ignore TERM and so use up the whole grace period.
        "shareProcessNamespace": true,
        "nodeSelector": assignment.address.selector,
        "containers": [container(launch)],
    });
    // On the Job, the limit would count time spent waiting, and delete the pod with its log.
    if let Some(time) = assignment.granted.time {
        pod["activeDeadlineSeconds"] = json!(time.whole_secs());
    }
    if let (Some(resource), Some(_)) = (&assignment.address.resource, &assignment.granted.accelerator) {
        pod["tolerations"] = json!([{"key": resource, "operator": "Exists", "effect": "NoSchedule"}]);
    }
    if spec.script.is_some() {
        pod["volumes"] =
            json!([{"name": "script", "configMap": {"name": launch.name, "defaultMode": 0o555}}]);
    }
    if let Some(options) = &spec.native.kubernetes {
        pod["hostIPC"] = json!(options.host_ipc);
        if options.host_network {
            pod["hostNetwork"] = json!(true);
            pod["dnsPolicy"] = json!("ClusterFirstWithHostNet");
        }
    }
    pod
}

fn container(launch: &Launch) -> Value {
    let spec = &launch.job.spec;
    let script = format!("{SCRIPT_FOLDER}/script");
    let (start, words): (&[&str], _) = match spec.program() {
        Program::Command(words) => (&[], words),
        Program::Script { text, args } if text.starts_with("#!") => (&[&script], args),
        Program::Script { args, .. } => (&["/bin/sh", &script], args),
    };
    let command: Vec<String> =
        start.iter().copied().chain(words.iter().map(String::as_str)).map(verbatim).collect();
    let ticket = json!({"name": "TOLVO_TICKET", "valueFrom": {"configMapKeyRef": {"name": launch.name, "key": "ticket"}}});
    let variables =
        launch.environment().map(|(name, value)| json!({"name": name, "value": verbatim(&value)}));
    let resources = resources(launch);
    let mut container = json!({
        "name": CONTAINER,
        "image": launch.assignment.image,
        "command": command,
        "env": std::iter::once(ticket).chain(variables).collect::<Vec<_>>(),
        "resources": {"requests": resources, "limits": resources},
    });
    if let Some(workdir) = &spec.workdir {
        container["workingDir"] = json!(workdir);
    }
    if spec.script.is_some() {
        container["volumeMounts"] = json!([{"name": "script", "mountPath": SCRIPT_FOLDER, "readOnly": true}]);
    }
    if let Some(options) = spec.native.kubernetes.as_ref().filter(|options| !options.capabilities.is_empty())
    {
        container["securityContext"] = json!({"capabilities": {"add": options.capabilities}});
    }
    container
}

/// Kubernetes expands `$(NAME)` and halves `$$` in commands and variables.
fn verbatim(text: &str) -> String {
    text.replace('$', "$$")
}

fn resources(launch: &Launch) -> Map<String, Value> {
    let (granted, address) = (&launch.assignment.granted, &launch.assignment.address);
    let devices = address.resource.clone().zip(granted.accelerator.as_ref().map(|it| it.count.to_string()));
    let extra = granted.extra.iter().map(|(name, amount)| (name.clone(), amount.to_string()));
    let basics =
        [("cpu".to_owned(), granted.cpus.to_string()), ("memory".to_owned(), granted.memory.to_string())];
    // Kubernetes writes plain bytes without a unit.
    extra
        .chain(devices)
        .chain(basics)
        .map(|(name, amount)| (name, json!(amount.trim_end_matches('B'))))
        .collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn launch(spec: Value) -> Launch {
        let job = json!({
            "id": "0000000000000001", "project": "vision", "user": "ada@example.org", "spec": spec,
            "warnings": [], "created_at": "2026-01-01T00:00:00Z",
        });
        let assignment = json!({
            "cluster": "eks", "pool": "gaudi", "image": "torch", "cpus_per_task": 0.5,
            "address": {"resource": "habana.ai/gaudi", "selector": {}},
            "access": {"namespace": {"namespace": "ns", "queue": "q"}},
            "granted": {
                "cpus": 0.5, "memory": "1000001B", "time": "1500ms",
                "accelerator": {"kind": "gaudi", "count": 8}, "extra": {"hugepages-2Mi": "42000Mi"},
            },
        });
        let (job, assignment) =
            (serde_json::from_value(job).unwrap(), serde_json::from_value(assignment).unwrap());
        Launch { name: "tolvo-a".parse().unwrap(), job, task: 0, attempt: 1, assignment }
    }

    fn rendered(spec: Value) -> Value {
        job(&launch(spec), &Owner::new("store", &"eks".parse().unwrap()))
    }

    #[test]
    fn a_job_runs_once_under_kueue_with_its_limit_on_the_pod() {
        let job = rendered(json!({"name": "secret plans", "command": ["true"]}));
        assert_eq!(job["metadata"]["labels"][QUEUE_LABEL], "q");
        assert_eq!(job["spec"].as_object().unwrap().keys().collect::<Vec<_>>(), ["backoffLimit", "template"]);
        let pod = &job["spec"]["template"]["spec"];
        assert_eq!((&job["spec"]["backoffLimit"], &pod["activeDeadlineSeconds"]), (&json!(0), &json!(2)));
        let limits =
            json!({"cpu": "0.5", "memory": "1000001", "habana.ai/gaudi": "8", "hugepages-2Mi": "42000Mi"});
        assert_eq!(pod["containers"][0]["resources"], json!({"requests": limits, "limits": limits}));
        assert!(!job.to_string().contains("secret plans"));
    }

    #[test]
    fn a_script_without_a_shebang_gets_a_shell() {
        let command = |script| {
            rendered(json!({"script": script, "args": ["$(X)"]}))["spec"]["template"]["spec"]["containers"][0]
                ["command"]
                .clone()
        };
        assert_eq!(command("#!/bin/awk -f\n"), json!(["/tolvo/script", "$$(X)"]));
        assert_eq!(command("echo\n"), json!(["/bin/sh", "/tolvo/script", "$$(X)"]));
    }
}
