//! The spec of an attempt's pod.

use serde_json::{Value, json};
use tolvo_backend::Launch;
use tolvo_model::KubernetesOptions;

use super::{
    container::{SCRIPT_VOLUME, job_container, ticket_variable},
    devices::{add_node_access, hide_other_devices},
    helpers::{StagingConfig, add_helper_containers},
    merge::merge,
    user_fields::resolve_fields,
    volumes,
};

/// Builds the spec in three layers: Tolvo's defaults, then the user's fields, then the fields that Tolvo controls.
pub(super) fn pod_spec(launch: &Launch, options: &KubernetesOptions, staging: &StagingConfig) -> Value {
    let spec = &launch.job.spec;
    let assignment = &launch.assignment;

    let mut pod = defaults(options);
    merge(&mut pod, resolve_fields(launch, options, &options.pod));
    for init_container in pod.get_mut("initContainers").and_then(Value::as_array_mut).into_iter().flatten() {
        merge(init_container, json!({"env": [ticket_variable(launch)]}));
    }

    let containers = [job_container(launch, options)];
    merge(
        &mut pod,
        json!({"restartPolicy": "Never", "nodeSelector": assignment.address.selector, "containers": containers}),
    );
    // The time limit is set on the pod. On the Job it would count time spent waiting, and delete the pod with its log.
    if let Some(time) = assignment.granted.time {
        pod["activeDeadlineSeconds"] = json!(time.whole_secs());
    }
    add_node_access(&mut pod, launch);
    if spec.script.is_some() {
        let volume = json!({"name": SCRIPT_VOLUME, "configMap": {"name": launch.name, "defaultMode": 0o555}});
        merge(&mut pod, json!({"volumes": [volume]}));
    }
    if options.host_ipc {
        pod["hostIPC"] = json!(true);
    }
    if options.host_network {
        pod["hostNetwork"] = json!(true);
    }
    for name in &assignment.pull_secrets {
        merge(&mut pod, json!({"imagePullSecrets": [{"name": name}]}));
    }

    volumes::add_named_volumes(&mut pod, launch);
    volumes::add_shared_memory(&mut pod, launch, options);
    if spec.has_files() {
        add_helper_containers(&mut pod, launch, staging);
    }
    hide_other_devices(&mut pod, launch);
    pod
}

/// The fields that apply unless the job sets them itself.
fn defaults(options: &KubernetesOptions) -> Value {
    let is_set = |key| {
        options
            .pod
            .get(key)
            .is_some_and(|value| *value == true || value.as_str().is_some_and(|name| !name.is_empty()))
    };
    let mut pod = json!({
        "automountServiceAccountToken": is_set("serviceAccountName") || is_set("serviceAccount"),
        "enableServiceLinks": false,
        // As process 1, the command would ignore SIGTERM and so use up the whole grace period.
        "shareProcessNamespace": !is_set("hostPID"),
    });
    if options.host_network {
        pod["dnsPolicy"] = json!("ClusterFirstWithHostNet");
    }
    pod
}
