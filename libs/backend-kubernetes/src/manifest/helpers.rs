//! The two helper containers of a pod with files. One receives the upload, and the other holds the outputs.

use serde_json::{Value, json};
use tolvo_backend::Launch;
use tolvo_model::{ByteSize, Cpus, Timespan};

use super::{merge::merge, user_fields::escape_dollars, volumes::add_volume};
use crate::names::{COLLECT_CONTAINER, HELPER_STATE_DIRECTORY, STAGE_CONTAINER};

pub(super) const HELPER_SCRIPT: &str = include_str!("../helper.sh");

const WORK_VOLUME: &str = "tolvo-work";
const WORK_DIRECTORY: &str = "/tolvo-work";
const STATE_VOLUME: &str = "tolvo-notes";

const MIN_LIMIT_MILLICPUS: u64 = 1000;
const MIN_LIMIT_BYTES: u64 = 256 << 20;
/// Added to a pod's deadline for pulling its image, and for the command's grace period after its time limit.
const DEADLINE_MARGIN_SECONDS: u64 = 600;
/// A larger margin, which lets a pod wait its turn when the outputs of many pods are being collected.
const COLLECTION_MARGIN_SECONDS: u64 = 24 * 3600;

/// A cluster's settings for the helper containers.
#[derive(Clone)]
pub(crate) struct StagingConfig {
    pub(crate) image: String,
    /// How long each container waits for the gateway.
    pub(crate) timeout: Timespan,
    /// The CPUs that each container requests. The default is zero, so that a job that asks for a whole node still fits.
    pub(crate) cpus: Option<Cpus>,
    /// The memory that each container requests. The default is zero too.
    pub(crate) memory: Option<ByteSize>,
}

/// Returns the command that runs `helper.sh` with these arguments in a helper container.
///
/// The script is in the container's variable `TOLVO_HELPER`, which comes from the ticket.
pub(crate) fn helper_command<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    ["sh", "-c", "eval \"$TOLVO_HELPER\"", "helper"].into_iter().chain(arguments).map(String::from).collect()
}

pub(super) fn add_helper_containers(pod: &mut Value, launch: &Launch, staging: &StagingConfig) {
    let spec = &launch.job.spec;
    let time_limit = launch.assignment.granted.time.map(Timespan::whole_secs);

    add_volume(pod, WORK_VOLUME, json!({"emptyDir": {}}), json!({"mountPath": WORK_DIRECTORY}));
    merge(pod, json!({"volumes": [{"name": STATE_VOLUME, "emptyDir": {}}]}));
    pod["containers"][0]["workingDir"] = match &spec.workdir {
        Some(workdir) => json!(format!("{WORK_DIRECTORY}/{workdir}")),
        None => json!(WORK_DIRECTORY),
    };

    let security_context = helper_security_context(&pod["containers"][0]);
    let timeout = staging.timeout.whole_secs().to_string();
    let helper =
        |name, arguments: &[&str]| helper_container(name, arguments, &security_context, launch, staging);

    let has_bundle = if spec.bundle.is_some() { "bundle" } else { "" };
    let workdir = spec.workdir.as_deref().unwrap_or_default();
    let mut init_containers = vec![helper(STAGE_CONTAINER, &["stage", &timeout, has_bundle, workdir])];
    init_containers.extend(pod["initContainers"].as_array().cloned().unwrap_or_default());
    pod["initContainers"] = init_containers.into();

    let time_limit_argument = time_limit.map(|seconds| seconds.to_string()).unwrap_or_default();
    let collector = helper(COLLECT_CONTAINER, &["hold", &timeout, &time_limit_argument]);
    merge(pod, json!({"containers": [collector], "shareProcessNamespace": true}));

    // The collector enforces the time limit, and the pod's deadline is the fallback. That deadline also ends a pod whose
    // files are waiting to be collected, so it is set far ahead if the collector is certain to be able to stop the job.
    if let Some(time_limit) = time_limit {
        let margin = if can_signal_job(&security_context, pod) {
            COLLECTION_MARGIN_SECONDS
        } else {
            DEADLINE_MARGIN_SECONDS
        };
        pod["activeDeadlineSeconds"] = json!(time_limit + 2 * staging.timeout.whole_secs() + margin);
    }
}

/// Returns the security context of the job's container, without its added capabilities.
///
/// As the same user, the helpers can read the job's files and signal it, and they pass the same admission checks.
fn helper_security_context(job_container: &Value) -> Value {
    let mut context = job_container.get("securityContext").cloned().unwrap_or_else(|| json!({}));
    if let Some(Value::Object(capabilities)) = context.get_mut("capabilities") {
        capabilities.remove("add");
    }
    context
}

/// Whether a helper is certain to be allowed to signal the job: it keeps the default capabilities, or it is known to
/// run as the same user.
fn can_signal_job(security_context: &Value, pod: &Value) -> bool {
    let drops_capabilities = security_context.pointer("/capabilities/drop").is_some();
    let sets_user =
        security_context.get("runAsUser").is_some() || pod.pointer("/securityContext/runAsUser").is_some();
    !drops_capabilities || sets_user
}

fn helper_container(
    name: &str,
    arguments: &[&str],
    security_context: &Value,
    launch: &Launch,
    staging: &StagingConfig,
) -> Value {
    let command: Vec<String> =
        helper_command(arguments.iter().copied()).iter().map(|word| escape_dollars(word, &[])).collect();
    json!({
        "name": name,
        "image": staging.image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "workingDir": WORK_DIRECTORY,
        "env": [{"name": "TOLVO_HELPER", "valueFrom": {"configMapKeyRef": {"name": launch.name, "key": "helper"}}}],
        "volumeMounts": [
            {"name": WORK_VOLUME, "mountPath": WORK_DIRECTORY},
            {"name": STATE_VOLUME, "mountPath": HELPER_STATE_DIRECTORY},
        ],
        "resources": helper_resources(staging),
        "securityContext": security_context,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

fn helper_resources(staging: &StagingConfig) -> Value {
    let millicpus = staging.cpus.map_or(0, Cpus::millis);
    let bytes = staging.memory.map_or(0, ByteSize::bytes);
    let amounts =
        |millicpus: u64, bytes: u64| json!({"cpu": format!("{millicpus}m"), "memory": bytes.to_string()});
    json!({
        "requests": amounts(millicpus, bytes),
        "limits": amounts(millicpus.max(MIN_LIMIT_MILLICPUS), bytes.max(MIN_LIMIT_BYTES)),
    })
}
