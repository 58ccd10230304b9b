//! The rules that `native.kubernetes` must satisfy on every cluster.

use std::{collections::BTreeSet, fmt::Display};

use k8s_openapi::{
    ByteString,
    api::core::v1::{Container, PodSpec},
};
use serde_json::{Map, Value};
use tolvo_model::{FieldError, HIDDEN, JobSpec, KubernetesOptions, ObjectData};

use super::{
    devices,
    names::{CONTAINER, native_field},
    policy::{MANAGED_CONTAINER_FIELDS, list_items},
    quantity::{self, EPHEMERAL_STORAGE, STANDARD_RESOURCES},
};
use crate::strict::{self, MAX_ERRORS, join};

/// Fields of the pod that Tolvo sets, from the spec or by itself.
const MANAGED_POD_FIELDS: [&str; 10] = [
    "activeDeadlineSeconds",
    "containers",
    "ephemeralContainers",
    "hostIPC",
    "hostNetwork",
    "overhead",
    "preemptionPolicy",
    "priority",
    "resources",
    "restartPolicy",
];
/// The most ConfigMaps and Secrets that one job may define.
const MAX_DATA_OBJECTS: usize = 16;

struct Errors(Vec<FieldError>);

impl Errors {
    /// Records an error. `path` is relative to `native.kubernetes`.
    fn add(&mut self, path: &str, message: impl Display) {
        if self.0.len() < MAX_ERRORS {
            self.0.push(FieldError::new(native_field(path), message));
        }
    }
}

pub(crate) fn validate(spec: &JobSpec) -> Vec<FieldError> {
    let Some(options) = &spec.native.kubernetes else { return Vec::new() };

    let mut errors = Errors(Vec::new());
    strict::read::<PodSpec>(&options.pod.clone().into(), &native_field("pod"), &mut errors.0);
    strict::read::<Container>(&options.container.clone().into(), &native_field("container"), &mut errors.0);
    reject_managed_fields(&options.pod, "pod", &MANAGED_POD_FIELDS, &mut errors);
    reject_managed_fields(&options.container, "container", &MANAGED_CONTAINER_FIELDS, &mut errors);
    check_volume_mounts(options, &mut errors);
    check_init_containers(options, &mut errors);
    check_resources(spec, options, &mut errors);
    check_device_claims(options, &mut errors);
    check_namespace(options, &mut errors);
    check_data_objects(options, &mut errors);
    errors.0
}

fn reject_managed_fields(fields: &Map<String, Value>, path: &str, managed: &[&str], errors: &mut Errors) {
    for key in fields.keys().filter(|key| managed.contains(&key.as_str())) {
        errors.add(&join(path, key), "cannot be given, since Tolvo sets it from the spec");
    }
}

fn field_or_null<'a>(fields: &'a Map<String, Value>, key: &str) -> &'a Value {
    fields.get(key).unwrap_or(&Value::Null)
}

fn init_containers(options: &KubernetesOptions) -> impl Iterator<Item = (&Map<String, Value>, String)> {
    list_items(field_or_null(&options.pod, "initContainers"), "pod.initContainers")
}

fn check_volume_mounts(options: &KubernetesOptions, errors: &mut Errors) {
    let volumes = list_items(field_or_null(&options.pod, "volumes"), "");
    let volume_names: BTreeSet<&str> =
        volumes.filter_map(|(volume, _)| volume.get("name")?.as_str()).collect();

    for (container, path) in init_containers(options).chain([(&options.container, "container".to_owned())]) {
        for (mount, path) in
            list_items(field_or_null(container, "volumeMounts"), &join(&path, "volumeMounts"))
        {
            let text = |key| field_or_null(mount, key).as_str().unwrap_or_default();
            if !volume_names.contains(text("name")) || text("mountPath").is_empty() {
                errors.add(&path, "needs a `mountPath`, and the `name` of one of the pod's `volumes`");
            }
        }
    }
}

fn check_init_containers(options: &KubernetesOptions, errors: &mut Errors) {
    for (container, path) in init_containers(options) {
        if field_or_null(container, "name") == CONTAINER {
            let message =
                format!("`{CONTAINER}` is Tolvo's name for the job's own container; choose another");
            errors.add(&join(&path, "name"), message);
        }

        let resources_path = join(&path, "resources");
        let requests_and_limits =
            field_or_null(container, "resources").as_object().into_iter().flat_map(Map::values);
        for (resource, amount) in requests_and_limits.filter_map(Value::as_object).flatten() {
            if !STANDARD_RESOURCES.contains(&resource.as_str()) {
                errors.add(&resources_path, "only the job's own container may have devices");
            } else if let Err(message) =
                quantity::parse_amount(resource, &quantity::as_text(amount).unwrap_or_default())
            {
                errors.add(&resources_path, message);
            }
        }
    }
}

fn check_resources(spec: &JobSpec, options: &KubernetesOptions, errors: &mut Errors) {
    for resource in options.extra.keys() {
        if ["cpu", "memory"].contains(&resource.as_str()) || devices::accelerator_for(resource).is_some() {
            errors.add(&join("extra", resource), "belongs under `resources`");
        }
    }

    for (resource, text) in &options.requests {
        let limit_millis = match resource.as_str() {
            "cpu" => spec.resources.cpus_per_task.map(|cpus| u128::from(cpus.millis())),
            "memory" => spec.resources.memory.map(|memory| u128::from(memory.bytes()) * 1000),
            EPHEMERAL_STORAGE => Some(u128::MAX),
            _ => None,
        };
        let path = join("requests", resource);
        match quantity::parse_amount(resource, text) {
            Ok(request) if limit_millis.is_some_and(|limit| request <= limit) => {}
            Ok(_) => errors.add(
                &path,
                "must be for `cpu`, `memory` or `ephemeral-storage`, and below what `resources` gives",
            ),
            Err(message) => errors.add(&path, message),
        }
    }

    if options.unlimited.iter().any(|resource| resource != "cpu" && resource != "memory") {
        errors.add("unlimited", "may list only `cpu` and `memory`");
    }
}

fn check_device_claims(options: &KubernetesOptions, errors: &mut Errors) {
    let pod_claims = list_items(field_or_null(&options.pod, "resourceClaims"), "");
    let names: BTreeSet<&str> = pod_claims.filter_map(|(claim, _)| claim.get("name")?.as_str()).collect();
    for (index, claim) in options.claims.iter().enumerate() {
        if !names.contains(claim.name.as_str()) {
            errors.add(&format!("claims[{index}]"), "needs the `name` of one of the pod's `resourceClaims`");
        }
    }
}

fn check_namespace(options: &KubernetesOptions, errors: &mut Errors) {
    let Some(namespace) = &options.namespace else { return };
    let has_valid_characters =
        namespace.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '-'));
    if !(1..=63).contains(&namespace.len()) || !has_valid_characters {
        errors.add("namespace", "a namespace is up to 63 lower-case letters, digits and `-`");
    }
}

fn check_data_objects(options: &KubernetesOptions, errors: &mut Errors) {
    if options.config_maps.len() + options.secrets.len() > MAX_DATA_OBJECTS {
        errors.add(
            "config_maps",
            format_args!("a job may define up to {MAX_DATA_OBJECTS} ConfigMaps and Secrets"),
        );
    }
    for (name, data) in &options.config_maps {
        check_base64(data, &join("config_maps", name), errors);
    }
    for (name, data) in &options.secrets {
        let path = join("secrets", name);
        if data.values().any(|value| value == HIDDEN) {
            errors.add(&path, "has had its values hidden; submit the original file again");
        } else {
            check_base64(data, &path, errors);
        }
    }
}

fn check_base64(data: &ObjectData, path: &str, errors: &mut Errors) {
    if data.base64.values().any(|text| serde_json::from_value::<ByteString>(text.as_str().into()).is_err()) {
        errors.add(&join(path, "base64"), "holds a value that is not base64");
    }
}
