//! The top-level objects of an attempt: its Job, its ticket, and the objects that the ticket owns.

use serde_json::{Map, Value, json};
use tolvo_backend::Launch;
use tolvo_formats::kubernetes::QUEUE_LABEL;
use tolvo_model::{KubernetesOptions, ObjectData, identity::RunAs, policy::ObjectKind};

use super::{
    helpers::{HELPER_SCRIPT, StagingConfig, helper_annotations},
    merge::merge,
    network,
    pod::pod_spec,
    user_fields::object_name,
    worker,
};
use crate::names::{ATTEMPT_LABEL, INDEX_ANNOTATION, OWNER_LABEL, Owner, namespace_of, queue_of};

/// Builds the Job. It never has `suspend`, because only Kueue sets and clears that.
pub(crate) fn job(launch: &Launch, owner: &Owner, staging: &StagingConfig) -> Value {
    let options = launch.job.spec.native.kubernetes.clone().unwrap_or_default();
    let mut metadata = metadata(launch, owner);
    if let RunAs::Namespace { queue: Some(queue), .. } = &launch.assignment.access {
        metadata["labels"][QUEUE_LABEL] = json!(queue);
    }

    let template = json!({"metadata": pod_metadata(launch, owner, &options), "spec": pod_spec(launch, &options, staging)});
    let mut spec = json!({"backoffLimit": 0, "template": template});
    if queue_of(&launch.assignment.access).is_some() {
        // Kueue may admit an evicted Job again at once. Its next pod must wait until the last one has shown whether the
        // command finished, and has given up its files.
        spec["podReplacementPolicy"] = json!("Failed");
    }
    if launch.assignment.ranks > 1 {
        merge(&mut spec, network::multi_node_job_spec(launch));
    }
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}

/// Builds the ticket. It also holds the job's script and the script of the helper containers.
pub(crate) fn ticket(launch: &Launch, owner: &Owner) -> Value {
    let mut data = json!({"ticket": launch.name});
    if let Some(script) = &launch.job.spec.script {
        data["script"] = json!(script);
    }
    if launch.job.spec.has_files() {
        data["helper"] = json!([tolvo_files::UPLOAD_MANIFEST_FUNCTIONS, HELPER_SCRIPT].concat());
    }
    if launch.job.spec.has_workers() {
        merge(&mut data, worker::ticket_data());
    }
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata(launch, owner), "immutable": true, "data": data})
}

/// Builds the objects that the ticket owns: the ConfigMaps and Secrets that the job defines, a Secret with the
/// values of its `secrets`, and a Service if it has several pods.
pub(crate) fn dependent_objects(launch: &Launch) -> Vec<Value> {
    let options = launch.job.spec.native.kubernetes.clone().unwrap_or_default();
    let mut objects = Vec::new();

    for (name, ObjectData { text, base64, .. }) in &options.config_maps {
        let metadata = dependent_metadata(launch, object_name(launch, &options, ObjectKind::ConfigMap, name));
        objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "data": text, "binaryData": base64, "metadata": metadata}));
    }
    for (name, ObjectData { text, base64, r#type }) in &options.secrets {
        let metadata = dependent_metadata(launch, object_name(launch, &options, ObjectKind::Secret, name));
        objects.push(json!({
            "apiVersion": "v1", "kind": "Secret", "type": r#type, "stringData": text, "data": base64, "metadata": metadata,
        }));
    }

    let metadata = dependent_metadata(launch, Some(launch.name.to_string()));
    if !launch.secrets.is_empty() {
        let values: Map<_, _> =
            launch.secrets.iter().map(|(name, value)| (name.clone(), value.reveal().into())).collect();
        objects.push(json!({"apiVersion": "v1", "kind": "Secret", "immutable": true, "stringData": values, "metadata": metadata}));
    }
    if launch.assignment.ranks > 1 {
        let spec = network::headless_service_spec(launch);
        objects.push(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}));
    }
    objects
}

fn labels(launch: &Launch, owner: &Owner) -> Value {
    json!({
        "app.kubernetes.io/managed-by": "tolvo",
        OWNER_LABEL: owner.label_value(),
        ATTEMPT_LABEL: launch.name,
        "tolvo/job": launch.job.id,
    })
}

/// The metadata of the Job and of the ticket.
fn metadata(launch: &Launch, owner: &Owner) -> Value {
    json!({
        "name": launch.name,
        "namespace": namespace_of(&launch.assignment.access),
        "labels": labels(launch, owner),
        "annotations": {"tolvo/job": launch.job.id, "tolvo/project": launch.job.project, "tolvo/user": launch.job.user},
    })
}

/// The metadata of an object that the ticket owns. It has no owner label, so that it is not mistaken for a ticket.
fn dependent_metadata(launch: &Launch, name: Option<String>) -> Value {
    json!({
        "name": name,
        "namespace": namespace_of(&launch.assignment.access),
        "labels": {"app.kubernetes.io/managed-by": "tolvo", "tolvo/job": launch.job.id},
    })
}

fn pod_metadata(launch: &Launch, owner: &Owner, options: &KubernetesOptions) -> Value {
    // Without these annotations, an autoscaler would evict a running job in order to consolidate its nodes.
    let mut metadata = json!({"annotations": {
        "karpenter.sh/do-not-disrupt": "true",
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    }});
    for (key, entries) in [("labels", &options.labels), ("annotations", &options.annotations)] {
        if !entries.is_empty() && launch.assignment.sends(&format!("native.kubernetes.{key}")) {
            merge(&mut metadata[key], json!(entries));
        }
    }
    merge(&mut metadata, json!({"labels": labels(launch, owner), "annotations": helper_annotations(launch)}));

    // An imported Indexed Job may read its index from this annotation.
    if launch.job.spec.is_array() && launch.job.spec.imported_from.is_some() && launch.assignment.ranks == 1 {
        metadata["annotations"][INDEX_ANNOTATION] = json!(launch.task.to_string());
    }
    metadata
}
