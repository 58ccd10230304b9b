//! The volumes that Tolvo mounts in the job's container.

use serde_json::{Value, json};
use tolvo_backend::Launch;
use tolvo_model::{
    KubernetesOptions,
    volume::{Volume, VolumeSource},
};

use super::merge::merge;

pub(super) const WORK_VOLUME: &str = "tolvo-work";
const SHARED_MEMORY_PATH: &str = "/dev/shm";

/// Adds a volume to the pod, and mounts it in the job's container. `mount` has the mount's fields except its name.
pub(super) fn add_volume(pod: &mut Value, name: &str, source: Value, mount: Value) {
    let with_name = |fields| {
        let mut entry = json!({"name": name});
        merge(&mut entry, fields);
        entry
    };
    merge(pod, json!({"volumes": [with_name(source)]}));
    merge(&mut pod["containers"][0], json!({"volumeMounts": [with_name(mount)]}));
}

/// Mounts each of the spec's `volumes` under `/volumes`, and sets a variable to its path.
pub(super) fn add_named_volumes(pod: &mut Value, launch: &Launch) {
    for (name, Volume { source, read_only }) in &launch.assignment.volumes {
        let source = match source {
            VolumeSource::Path(path) => json!({"hostPath": {"path": path, "type": "Directory"}}),
            VolumeSource::Claim(claim) => {
                json!({"persistentVolumeClaim": {"claimName": claim, "readOnly": read_only}})
            }
        };
        let path = format!("/volumes/{name}");
        let mut mount = json!({"mountPath": path});
        if *read_only {
            mount["readOnly"] = json!(true);
        }

        add_volume(pod, &format!("tolvo-volume-{name}"), source, mount);
        merge(&mut pod["containers"][0], json!({"env": [{"name": name.variable(), "value": path}]}));
    }
}

/// Mounts a `/dev/shm` as large as the job's memory, unless the job has its own or the host's.
///
/// A container runtime provides only 64 MiB, which data loaders fill at once. What the job uses counts as its memory.
pub(super) fn add_shared_memory(pod: &mut Value, launch: &Launch, options: &KubernetesOptions) {
    let Some(memory) = launch.assignment.granted.memory else { return };
    let mounts = pod["containers"][0].get("volumeMounts").and_then(Value::as_array).into_iter().flatten();
    let has_own_mount = mounts
        .filter_map(|mount| mount["mountPath"].as_str())
        .any(|path| path.trim_end_matches('/') == SHARED_MEMORY_PATH);
    if options.host_ipc || has_own_mount {
        return;
    }

    let source = json!({"emptyDir": {"medium": "Memory", "sizeLimit": memory.bytes().to_string()}});
    add_volume(pod, "tolvo-shm", source, json!({"mountPath": SHARED_MEMORY_PATH}));
}
