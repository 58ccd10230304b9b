//! Makes a pod a worker. Its shell and utilities come from the staging image, so the job's own image needs none.

use serde_json::{Value, json};
use tolvo_backend::{
    Launch,
    workers::{EXCHANGE_FUNCTIONS, TASK_DIRECTORY_FUNCTIONS, WORKER_SCRIPT, task_start_directory},
};

use super::{merge::merge, user_fields::escape_dollars, volumes::add_volume};
use crate::names::{WORK_DIRECTORY, WORKER_DIRECTORY};

const WORKER_VOLUME: &str = "tolvo-worker";
/// A worker ends after this long without a task, as one on a batch cluster does by default.
const IDLE_SECONDS: u32 = 90;

/// Returns the entries that a worker's ticket has in addition. `worker-helper` runs before the helper's own script.
pub(super) fn ticket_data() -> Value {
    let helper = [TASK_DIRECTORY_FUNCTIONS, EXCHANGE_FUNCTIONS, include_str!("../worker_helper.sh")].concat();
    json!({"worker": WORKER_SCRIPT, "worker-helper": helper})
}

/// Gives a helper container the worker's directory, and the scripts that it needs there.
pub(super) fn equip_helper(container: &mut Value, launch: &Launch) {
    let variable = |name, key| json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": launch.name, "key": key}}});
    let variables = [variable("TOLVO_WORKER", "worker"), variable("TOLVO_WORKER_HELPER", "worker-helper")];
    merge(
        container,
        json!({"env": variables, "volumeMounts": [{"name": WORKER_VOLUME, "mountPath": WORKER_DIRECTORY}]}),
    );
}

/// Puts the worker's script in front of the job's command, which is empty or the job's script.
pub(super) fn wrap_command(pod: &mut Value, launch: &Launch) {
    add_volume(pod, WORKER_VOLUME, json!({"emptyDir": {}}), json!({"mountPath": WORKER_DIRECTORY}));

    let spec = &launch.job.spec;
    let tools = format!("{WORKER_DIRECTORY}/tools");
    let busybox = format!("{tools}/loader --library-path {tools} {tools}/busybox");
    let script = format!("{tools}/tolvo-worker");
    let source = if spec.has_work_directory() { WORK_DIRECTORY } else { "" };
    let arguments = [
        "sh",
        &script,
        WORKER_DIRECTORY,
        &busybox,
        source,
        &task_start_directory(spec),
        &IDLE_SECONDS.to_string(),
    ];

    let container = &mut pod["containers"][0];
    let mut command: Vec<Value> =
        busybox.split(' ').chain(arguments).map(|word| json!(escape_dollars(word, &[]))).collect();
    command.extend(container["command"].as_array().into_iter().flatten().cloned());
    container["command"] = command.into();
}
