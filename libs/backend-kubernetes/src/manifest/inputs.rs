//! Gives the job's container its read-only inputs, and the environment that is built for it.

use serde_json::{Value, json};
use tolvo_backend::{ENVIRONMENT_LAUNCHER, ENVIRONMENT_SCRIPT, Launch, LayerKind};

use super::{
    merge::merge,
    user_fields::escape_dollars,
    volumes::{WORK_VOLUME, add_volume},
};
use crate::names::{INPUTS_DIRECTORY, WORK_DIRECTORY};

const INPUTS_VOLUME: &str = "tolvo-inputs";
const ENVIRONMENT_VOLUME: &str = "tolvo-environment";
const ENVIRONMENT_DIRECTORY: &str = "/tolvo-environment";
/// Where a build finds the upload as it was sent, whatever the job's inputs have replaced.
const UPLOAD_DIRECTORY: &str = "/tolvo-upload";
const DEFAULT_TERMINATION_MESSAGE_PATH: &str = "/dev/termination-log";

/// Mounts a directory of the claim's cache in the job's container.
fn mount_from_cache(pod: &mut Value, directory: &str, mount_path: &str, is_read_only: bool) {
    let mount = json!({
        "name": WORK_VOLUME, "subPath": format!("cache/{directory}"), "mountPath": mount_path, "readOnly": is_read_only,
    });
    if let Some(mounts) = pod["containers"][0]["volumeMounts"].as_array_mut() {
        mounts.push(mount);
    }
}

pub(super) fn mount_linked_inputs(pod: &mut Value, stage_container: &mut Value, launch: &Launch) {
    let mut linked = launch.layers.iter().enumerate().filter(|(_, layer)| layer.kind == LayerKind::Data);
    if launch.assignment.work_claim.is_some() {
        for (position, layer) in linked {
            mount_from_cache(
                pod,
                &format!("{}/files", layer.entry()),
                &format!("{INPUTS_DIRECTORY}/{position}"),
                true,
            );
        }
    } else if linked.next().is_some() {
        add_volume(
            pod,
            INPUTS_VOLUME,
            json!({"emptyDir": {}}),
            json!({"mountPath": INPUTS_DIRECTORY, "readOnly": true}),
        );
        merge(
            stage_container,
            json!({"volumeMounts": [{"name": INPUTS_VOLUME, "mountPath": INPUTS_DIRECTORY}]}),
        );
    }
}

/// Puts the script that builds and activates the job's environment in front of its command.
pub(super) fn add_built_environment(pod: &mut Value, launch: &Launch) {
    let Some(entry) = launch.environment_entry() else { return };
    let mut source = WORK_DIRECTORY;
    if launch.assignment.work_claim.is_none() {
        add_volume(
            pod,
            ENVIRONMENT_VOLUME,
            json!({"emptyDir": {}}),
            json!({"mountPath": ENVIRONMENT_DIRECTORY}),
        );
    } else {
        mount_from_cache(pod, entry.as_str(), ENVIRONMENT_DIRECTORY, false);
        if let Some(upload) = launch.layers.iter().find(|layer| layer.kind == LayerKind::Upload) {
            mount_from_cache(pod, &format!("{}/files", upload.entry()), UPLOAD_DIRECTORY, true);
            source = UPLOAD_DIRECTORY;
        }
    }

    let container = &mut pod["containers"][0];
    let failure_file = container.get("terminationMessagePath").and_then(Value::as_str);
    let mut variables = launch.build_variables();
    variables.extend([
        ("TOLVO_BUILD_SCRIPT", ENVIRONMENT_SCRIPT.to_owned()),
        ("TOLVO_BUILD_CACHE", ENVIRONMENT_DIRECTORY.to_owned()),
        ("TOLVO_BUILD_SOURCE", format!("{source}/{}", launch.job.spec.path_from_top("."))),
        ("TOLVO_BUILD_FAILURE", failure_file.unwrap_or(DEFAULT_TERMINATION_MESSAGE_PATH).to_owned()),
    ]);
    let variables: Vec<Value> = variables
        .iter()
        .map(|(name, value)| json!({"name": name, "value": escape_dollars(value, &[])}))
        .collect();
    merge(container, json!({"env": variables}));

    if let Some(command) = container["command"].as_array_mut() {
        command.splice(
            ..0,
            ["sh", "-c", ENVIRONMENT_LAUNCHER, "tolvo"].map(|word| json!(escape_dollars(word, &[]))),
        );
    }
}
