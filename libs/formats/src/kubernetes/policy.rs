//! Says which entry of a cluster's allow list each field of a pod needs.
//!
//! A field needs an entry if the `baseline` Pod Security Standard forbids it, or if it could take the job outside
//! its grant or its pool.

use serde_json::{Map, Value, json};
use tolvo_model::{KubernetesOptions, validation::nearest};

use super::{devices, names::native_field};
use crate::{
    setting::{
        Permission::{self, Allowed, Droppable, Restricted},
        RequiredSetting,
    },
    strict::join,
};

/// The settings that a cluster can allow or deny. The word after a colon stands for a name or a pattern.
pub(crate) const SETTINGS: &[(&str, Permission)] = &[
    ("host_network", Restricted),
    ("host_ipc", Restricted),
    ("host_pid", Restricted),
    ("host_port", Restricted),
    ("host_path:PATH", Restricted),
    ("capability:NAME", Restricted),
    ("privileged", Restricted),
    ("security_profiles", Restricted),
    ("sysctls", Restricted),
    ("probe_host", Restricted),
    ("namespace:NAME", Restricted),
    ("service_account:NAME", Restricted),
    ("service_account_token", Restricted),
    ("volume:TYPE", Restricted),
    ("node_name", Restricted),
    ("tolerations", Restricted),
    ("pod_affinity", Restricted),
    ("priority_class:NAME", Restricted),
    ("runtime_class:NAME", Restricted),
    ("scheduler:NAME", Restricted),
    ("scheduling_gates", Restricted),
    ("resource_claims", Restricted),
    ("long_termination", Restricted),
    ("pod_labels", Droppable),
    ("pod_annotations", Droppable),
    ("node_selector", Allowed),
    ("init_containers", Allowed),
];

/// Fields of the job's container that Tolvo sets from the spec. An init container sets them itself.
pub(super) const MANAGED_CONTAINER_FIELDS: [&str; 7] =
    ["args", "command", "image", "name", "resources", "restartPolicy", "workingDir"];
/// The keys of a volume that need no entry.
const UNRESTRICTED_VOLUME_KEYS: [&str; 7] =
    ["name", "configMap", "downwardAPI", "emptyDir", "persistentVolumeClaim", "projected", "secret"];
/// A longer grace period needs an entry, because the pod keeps its devices for that long after its time limit.
const MAX_GRACE_SECONDS: u64 = 300;
/// The taints that Kubernetes lets every pod tolerate.
const DEFAULT_TOLERATED_TAINTS: [&str; 2] =
    ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// Says why no cluster can allow `setting`, if that is so.
pub(crate) fn name_error(setting: &str) -> Option<String> {
    let known: Vec<&str> = SETTINGS.iter().map(|(name, _)| *name).collect();
    if known.iter().any(|name| without_parameter(name) == without_parameter(setting)) {
        return None;
    }
    let hint = match nearest(setting, &known) {
        Some(suggestion) => format!("did you mean `{suggestion}`?"),
        None => format!("known settings: {}", known.join(", ")),
    };
    Some(format!("unknown setting `{setting}`; {hint}"))
}

/// Returns the name of a setting up to and including its colon.
fn without_parameter(setting: &str) -> &str {
    setting.split_inclusive(':').next().unwrap_or_default()
}

/// Lists the entries that the options need.
///
/// The namespace is left to the caller, because it needs an entry only if it differs from the grant's.
pub(crate) fn required_settings(options: &KubernetesOptions, has_accelerator: bool) -> Vec<RequiredSetting> {
    let mut required = Requirements(Vec::new());
    required.add_if(options.host_network, "host_network", "host_network");
    required.add_if(options.host_ipc, "host_ipc", "host_ipc");
    required.add_if(!options.labels.is_empty(), "pod_labels", "labels");
    required.add_if(!options.annotations.is_empty(), "pod_annotations", "annotations");
    for (index, name) in options.capabilities.iter().enumerate() {
        required.add(&format!("capability:{name}"), &format!("capabilities[{index}]"));
    }
    for key in options.annotations.keys() {
        let sets_profile = key.contains("apparmor.security") || key.contains("seccomp.security");
        required.add_if(sets_profile, "security_profiles", &join("annotations", key));
    }

    check_container(&options.container, "container", &mut required);
    for (key, value) in non_empty_fields(&options.pod) {
        check_pod_field(key, value, has_accelerator, &mut required);
    }
    required.0
}

/// The entries found so far. Each `path` is relative to `native.kubernetes`.
struct Requirements(Vec<RequiredSetting>);

impl Requirements {
    fn add(&mut self, setting: &str, path: &str) {
        let is_droppable = SETTINGS.contains(&(setting, Droppable));
        self.0.push(RequiredSetting {
            setting: setting.to_owned(),
            field: native_field(path),
            is_droppable,
            own_account_entry: None,
        });
    }

    fn add_if(&mut self, condition: bool, setting: &str, path: &str) {
        if condition {
            self.add(setting, path);
        }
    }

    fn add_with_parameter(&mut self, setting: &str, parameter: &Value, path: &str) {
        self.add(&format!("{setting}:{}", parameter.as_str().unwrap_or_default()), path);
    }
}

/// Lists the fields that ask for something, which null, `false`, `[]` and `""` do not.
fn non_empty_fields(fields: &Map<String, Value>) -> impl Iterator<Item = (&str, &Value)> {
    let is_empty = |value: &Value| value.is_null() || *value == false || *value == json!([]) || *value == "";
    fields.iter().filter(move |(_, value)| !is_empty(value)).map(|(key, value)| (key.as_str(), value))
}

/// Lists the maps in `list`, each with its path.
pub(super) fn list_items<'a>(
    list: &'a Value,
    path: &'a str,
) -> impl Iterator<Item = (&'a Map<String, Value>, String)> {
    let items = list.as_array().into_iter().flatten().enumerate();
    items.filter_map(move |(index, item)| Some((item.as_object()?, format!("{path}[{index}]"))))
}

fn check_pod_field(key: &str, value: &Value, has_accelerator: bool, required: &mut Requirements) {
    let path = &join("pod", key);
    match key {
        "dnsConfig"
        | "dnsPolicy"
        | "enableServiceLinks"
        | "hostAliases"
        | "hostUsers"
        | "hostname"
        | "imagePullSecrets"
        | "os"
        | "readinessGates"
        | "setHostnameAsFQDN"
        | "shareProcessNamespace"
        | "subdomain"
        | "topologySpreadConstraints" => {}
        "affinity" => {
            required.add_if(!value["nodeAffinity"].is_null(), "node_selector", path);
            required.add_if(
                !value["podAffinity"].is_null() || !value["podAntiAffinity"].is_null(),
                "pod_affinity",
                path,
            );
        }
        "automountServiceAccountToken" => required.add("service_account_token", path),
        "hostPID" => required.add("host_pid", path),
        "initContainers" => {
            required.add("init_containers", path);
            for (container, path) in list_items(value, path) {
                check_container(container, &path, required);
            }
        }
        "nodeName" => required.add("node_name", path),
        "nodeSelector" => required.add("node_selector", path),
        "priorityClassName" => required.add_with_parameter("priority_class", value, path),
        "resourceClaims" => required.add("resource_claims", path),
        "runtimeClassName" => required.add_with_parameter("runtime_class", value, path),
        "schedulerName" => required.add_with_parameter("scheduler", value, path),
        "schedulingGates" => required.add("scheduling_gates", path),
        "securityContext" => check_security_context(value, path, required),
        "serviceAccount" | "serviceAccountName" => {
            required.add_with_parameter("service_account", value, path)
        }
        "terminationGracePeriodSeconds" => {
            required.add_if(value.as_u64() > Some(MAX_GRACE_SECONDS), "long_termination", path)
        }
        "tolerations" => {
            let is_unrestricted = |taint: &str| {
                (has_accelerator && devices::accelerator_for(taint).is_some())
                    || DEFAULT_TOLERATED_TAINTS.contains(&taint)
            };
            for (toleration, path) in list_items(value, path) {
                let taint = toleration.get("key").and_then(Value::as_str);
                required.add_if(!taint.is_some_and(is_unrestricted), "tolerations", &path);
            }
        }
        "volumes" => {
            for (volume, path) in list_items(value, path) {
                check_volume(volume, &path, required);
            }
        }
        // No cluster can allow this entry, so a field from a newer Kubernetes is never passed on unchecked.
        _ => required.add(key, path),
    }
}

fn check_volume(fields: &Map<String, Value>, path: &str, required: &mut Requirements) {
    for (kind, source) in non_empty_fields(fields) {
        let path = &join(path, kind);
        let has_token = source["sources"].as_array().is_some_and(|sources| {
            sources.iter().any(|projection| !projection["serviceAccountToken"].is_null())
        });
        match kind {
            "hostPath" => required.add_with_parameter("host_path", &source["path"], path),
            _ if UNRESTRICTED_VOLUME_KEYS.contains(&kind) => {
                required.add_if(has_token, "service_account_token", path)
            }
            _ => required.add(&format!("volume:{kind}"), path),
        }
    }
}

fn check_container(fields: &Map<String, Value>, path: &str, required: &mut Requirements) {
    let names_a_host = |action: &Value| {
        ["httpGet", "tcpSocket"]
            .iter()
            .any(|handler| action[handler]["host"].as_str().is_some_and(|host| !host.is_empty()))
    };
    for (key, value) in non_empty_fields(fields) {
        let path = &join(path, key);
        match key {
            "env"
            | "envFrom"
            | "imagePullPolicy"
            | "resizePolicy"
            | "stdin"
            | "stdinOnce"
            | "terminationMessagePath"
            | "terminationMessagePolicy"
            | "tty"
            | "volumeDevices"
            | "volumeMounts" => {}
            "lifecycle" => required.add_if(
                names_a_host(&value["postStart"]) || names_a_host(&value["preStop"]),
                "probe_host",
                path,
            ),
            "livenessProbe" | "readinessProbe" | "startupProbe" => {
                required.add_if(names_a_host(value), "probe_host", path)
            }
            "ports" => {
                for (port, path) in list_items(value, path) {
                    required.add_if(
                        port.get("hostPort").and_then(Value::as_u64) > Some(0),
                        "host_port",
                        &path,
                    );
                }
            }
            "securityContext" => check_security_context(value, path, required),
            _ => required.add_if(!MANAGED_CONTAINER_FIELDS.contains(&key), key, path),
        }
    }
}

fn check_security_context(context: &Value, path: &str, required: &mut Requirements) {
    for (key, value) in context.as_object().into_iter().flat_map(non_empty_fields) {
        let path = &join(path, key);
        match key {
            "allowPrivilegeEscalation"
            | "fsGroup"
            | "fsGroupChangePolicy"
            | "readOnlyRootFilesystem"
            | "runAsGroup"
            | "runAsNonRoot"
            | "runAsUser"
            | "supplementalGroups"
            | "supplementalGroupsPolicy" => {}
            "capabilities" => {
                for name in value["add"].as_array().into_iter().flatten() {
                    required.add_with_parameter("capability", name, path);
                }
            }
            "privileged" | "sysctls" => required.add(key, path),
            _ => required.add_if(
                value["type"] != "RuntimeDefault" && *value != "Default",
                "security_profiles",
                path,
            ),
        }
    }
}
