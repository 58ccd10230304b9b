//! The two helper containers of a pod with files. One puts its files in place, and the other holds the outputs.

use serde_json::{Value, json};
use tolvo_backend::{Launch, Layer};
use tolvo_model::{ByteSize, Cpus, Timespan, record::Assignment};

use super::{
    inputs,
    merge::merge,
    user_fields::escape_dollars,
    volumes::{WORK_VOLUME, add_volume},
    worker,
};
use crate::names::{
    COLLECT_CONTAINER, HELPER_STATE_DIRECTORY, SAVES_FILES_ANNOTATION, STAGE_CONTAINER,
    TAKES_LAYERS_ANNOTATION, WORK_DIRECTORY, attempt_directory, eviction_marker, queue_of,
};

pub(super) const HELPER_SCRIPT: &str = concat!(include_str!("../frames.sh"), include_str!("../helper.sh"));

pub(super) const STATE_VOLUME: &str = "tolvo-notes";
/// Where a helper mounts more of a claim than one working directory.
pub(super) const CLAIM_DIRECTORY: &str = "/tolvo-claim";

const MIN_LIMIT_MILLICPUS: u64 = 1000;
const MIN_LIMIT_BYTES: u64 = 256 << 20;
/// Added to a pod's deadline for pulling its image, and for the command's grace period after its time limit.
const DEADLINE_MARGIN_SECONDS: u64 = 600;
/// A larger margin, which lets a pod wait its turn when the outputs of many pods are being collected.
const COLLECTION_MARGIN_SECONDS: u64 = 24 * 3600;
/// A pod's deadline allows for copying its files at this speed.
const MIN_STAGING_BYTES_PER_SECOND: u64 = 5 << 20;
/// Kubernetes gives a pod this long to stop, unless its spec has another time.
const DEFAULT_GRACE_SECONDS: u64 = 30;
/// A pod's only copy of its files outlasts a gateway that is down overnight.
const DEFAULT_COLLECTION_TIMEOUT: Timespan = Timespan::from_secs(24 * 3600);
/// Files on a claim need no pod. It waits only so that a running gateway need not start another to read them.
const CLAIM_COLLECTION_TIMEOUT: Timespan = Timespan::from_secs(30);

/// A cluster's settings for the helper containers.
#[derive(Clone)]
pub(crate) struct StagingConfig {
    pub(crate) image: String,
    /// How long a pod waits for its upload, or for its owner to download files that could not be stored.
    pub(crate) timeout: Timespan,
    /// How long a pod waits for a gateway to collect its files, if the site has chosen that.
    pub(crate) collection_timeout: Option<Timespan>,
    /// How much longer than its command an evicted pod may stay, so that its files can be saved.
    pub(crate) eviction_timeout: Timespan,
    /// How often the checkpoint of a pod without a claim is saved.
    pub(crate) checkpoint_interval: Timespan,
    /// How much the cache on a claim may keep of what no job needs.
    pub(crate) cache_size: ByteSize,
    /// The CPUs that each container requests. The default is zero, so that a job that asks for a whole node still fits.
    pub(crate) cpus: Option<Cpus>,
    /// The memory that each container requests. The default is zero too.
    pub(crate) memory: Option<ByteSize>,
}

impl StagingConfig {
    fn collection_timeout_for(&self, assignment: &Assignment) -> Timespan {
        if assignment.work_claim.is_some() {
            return CLAIM_COLLECTION_TIMEOUT.min(self.timeout);
        }
        // Kueue evicts a pod that stays unready for long, as one that only holds its files does, and runs the job again.
        let default =
            if queue_of(&assignment.access).is_some() { self.timeout } else { DEFAULT_COLLECTION_TIMEOUT };
        self.collection_timeout.unwrap_or(default)
    }

    /// Returns the shortest time for which a pod holds the only copy of its files without hearing from a gateway.
    pub(crate) fn shortest_hold(&self) -> Timespan {
        self.collection_timeout.map_or(self.timeout, |timeout| timeout.min(self.timeout))
    }
}

/// Returns the annotations that a pod needs for its helper containers.
pub(super) fn helper_annotations(launch: &Launch) -> Value {
    let saves_files = launch.job.spec.has_files() && launch.assignment.work_claim.is_none();
    if saves_files {
        json!({SAVES_FILES_ANNOTATION: "true", TAKES_LAYERS_ANNOTATION: "true"})
    } else {
        json!({})
    }
}

/// Returns the command that runs a helper container's script with these arguments.
///
/// The script, `helper.sh` or `claim.sh`, is in the container's variable `TOLVO_HELPER`.
pub(crate) fn helper_command<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    ["sh", "-c", "eval \"$TOLVO_HELPER\"", "helper"].into_iter().chain(arguments).map(String::from).collect()
}

pub(super) fn add_helper_containers(pod: &mut Value, launch: &Launch, staging: &StagingConfig) {
    let spec = &launch.job.spec;
    let time_limit = launch.assignment.granted.time.map(Timespan::whole_secs);

    let claim = launch.assignment.work_claim.as_ref();
    let directory_on_claim = claim.map(|_| attempt_directory(&launch.name)).unwrap_or_default();
    let mut work_mount = json!({"name": WORK_VOLUME, "mountPath": WORK_DIRECTORY});
    let work_source = match claim {
        Some(claim) => {
            work_mount["subPath"] = json!(format!("{directory_on_claim}/work"));
            json!({"persistentVolumeClaim": {"claimName": claim.name}})
        }
        None => json!({"emptyDir": {}}),
    };
    add_volume(pod, WORK_VOLUME, work_source, work_mount.clone());
    merge(pod, json!({"volumes": [{"name": STATE_VOLUME, "emptyDir": {}}]}));
    // Only the tasks of a worker can have a `workdir` that is not within the pod's working directory.
    let workdir = spec.workdir.as_deref().filter(|_| !spec.has_lasting_workdir());
    if workdir.is_some() || spec.workdir.is_none() {
        pod["containers"][0]["workingDir"] = match workdir {
            Some(workdir) => json!(format!("{WORK_DIRECTORY}/{workdir}")),
            None => json!(WORK_DIRECTORY),
        };
    }

    let security_context = helper_security_context(&pod["containers"][0]);
    let timeout = staging.timeout.whole_secs().to_string();
    let helper = |name, arguments: &[&str], mount: &Value| {
        let mut container = helper_container(name, arguments, mount, staging);
        let script = json!({"configMapKeyRef": {"name": launch.name, "key": "helper"}});
        container["env"] = json!([{"name": "TOLVO_HELPER", "valueFrom": script}]);
        container["securityContext"] = security_context.clone();
        if spec.has_workers() {
            worker::equip_helper(&mut container, launch);
        }
        container
    };

    let workdir = workdir.unwrap_or_default();
    let mut stage = if claim.is_some() {
        let layers: Vec<String> = launch.layers.iter().flat_map(Layer::describe).collect();
        let mut arguments = vec!["stage-on-claim", &directory_on_claim, workdir];
        arguments.extend(layers.iter().map(String::as_str));
        // Only this container sees the whole claim, and it has ended before any code of the job runs.
        helper(STAGE_CONTAINER, &arguments, &json!({"name": WORK_VOLUME, "mountPath": CLAIM_DIRECTORY}))
    } else {
        let has_files = if launch.layers.is_empty() { "" } else { "files" };
        let mut stage = helper(STAGE_CONTAINER, &["stage", &timeout, has_files, workdir], &work_mount);
        let marker = json!({"configMapKeyRef": {"name": eviction_marker(&launch.name), "key": "evicted", "optional": true}});
        merge(&mut stage, json!({"env": [{"name": "TOLVO_WAS_EVICTED", "valueFrom": marker}]}));
        stage
    };
    inputs::mount_linked_inputs(pod, &mut stage, launch);
    if spec.has_workers() {
        worker::wrap_command(pod, launch);
    }
    inputs::add_built_environment(pod, launch);
    let mut init_containers = vec![stage];
    init_containers.extend(pod["initContainers"].as_array().cloned().unwrap_or_default());
    pod["initContainers"] = init_containers.into();

    // The command keeps its own grace period, which the collector enforces. The pod gets more, to save the files in.
    let mut eviction_grace = String::new();
    if claim.is_none() {
        let grace = pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(DEFAULT_GRACE_SECONDS);
        pod["terminationGracePeriodSeconds"] =
            json!(grace.saturating_add(staging.eviction_timeout.whole_secs()));
        eviction_grace = grace.to_string();
    }

    let as_argument = |seconds: Option<u64>| seconds.map(|seconds| seconds.to_string()).unwrap_or_default();
    let stop_time = launch.assignment.stop_time().map(Timespan::whole_secs);
    let time_to_save =
        time_limit.zip(stop_time).map(|(limit, stop)| limit - stop).filter(|seconds| *seconds > 0);
    let collection_timeout = staging.collection_timeout_for(&launch.assignment).whole_secs();
    let arguments = [
        "hold",
        &timeout,
        &as_argument(stop_time),
        &collection_timeout.to_string(),
        &eviction_grace,
        &as_argument(time_to_save),
    ];
    let collector = helper(COLLECT_CONTAINER, &arguments, &work_mount);
    merge(pod, json!({"containers": [collector], "shareProcessNamespace": true}));

    // The collector enforces the time limit, and the pod's deadline is the fallback. That deadline also ends a pod whose
    // files are waiting to be collected, so it is set far ahead if the collector is certain to be able to stop the job.
    if let Some(time_limit) = time_limit {
        let margin = if can_signal_job(&security_context, pod) {
            COLLECTION_MARGIN_SECONDS.max(collection_timeout)
        } else {
            DEADLINE_MARGIN_SECONDS
        };
        let bytes: u64 = launch.layers.iter().map(|layer| layer.files.size).sum();
        let staging_time = 2 * staging.timeout.whole_secs() + bytes / MIN_STAGING_BYTES_PER_SECOND;
        pod["activeDeadlineSeconds"] = json!(time_limit + staging_time + margin);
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

/// Returns a container that starts in the directory of `mount`. The caller gives it its script, in `TOLVO_HELPER`.
pub(super) fn helper_container(
    name: &str,
    arguments: &[&str],
    mount: &Value,
    staging: &StagingConfig,
) -> Value {
    let command = helper_command(arguments.iter().copied());
    let command: Vec<String> = command.iter().map(|word| escape_dollars(word, &[])).collect();
    json!({
        "name": name,
        "image": staging.image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        "workingDir": mount["mountPath"],
        "volumeMounts": [mount, {"name": STATE_VOLUME, "mountPath": HELPER_STATE_DIRECTORY}],
        "resources": helper_resources(staging),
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
