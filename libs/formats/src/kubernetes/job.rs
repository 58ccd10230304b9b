//! Reads the fields of a Job and of its pod.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tolvo_model::{ArraySpec, Timespan};

use super::{
    container,
    names::{QUEUE_LABEL, native_field},
    section::{Section, native_options},
};
use crate::{parsed_job::ParsedJob, strict::join};

pub(super) const RUNS_ONCE: &str = "Tolvo sends `backoffLimit: 0` and `restartPolicy: Never`, so the command runs once unless the job has `retry`";

pub(super) fn read_job(mut job: Section, parsed: &mut ParsedJob) {
    read_metadata(job.take_section("metadata"), parsed);

    let mut spec = job.take_section("spec");
    read_deadline(&mut spec, parsed);
    read_template(spec.take_section("template"), parsed);
    read_completions(&mut spec, parsed);
    warn_of_unread_fields(spec, parsed);
}

pub(super) fn read_template(mut template: Section, parsed: &mut ParsedJob) {
    read_template_metadata(template.take_section("metadata"), parsed);
    read_pod_spec(template.take_section("spec"), parsed);
}

/// Warns about the fields that remain of a Job's spec, or of the like part of an operator's manifest.
pub(super) fn warn_of_unread_fields(mut spec: Section, parsed: &mut ParsedJob) {
    spec.remove_defaults(
        &json!({"backoffLimit": 0, "manualSelector": false, "podReplacementPolicy": "TerminatingOrFailed"}),
    );
    for (key, value) in &spec.fields {
        let reason = match key.as_str() {
            // The API server generated this selector.
            "selector" if value.to_string().contains("controller-uid") => continue,
            "selector" | "manualSelector" | "managedBy" => {
                "Tolvo creates a Job of its own, with its own labels"
            }
            "suspend" => "only Kueue suspends a job; without Kueue, the job starts at once",
            "ttlSecondsAfterFinished" | "cleanPodPolicy" => {
                "Tolvo removes the Job once it has copied the log"
            }
            "schedulingPolicy" => "the grant's Kueue queue, if it has one, admits all the pods together",
            _ => RUNS_ONCE,
        };
        parsed.warn_ignored(spec.line(key), key, reason);
    }
}

/// Reads a bare Pod as the Job that would create it.
pub(super) fn read_pod(mut pod: Section, parsed: &mut ParsedJob) {
    let metadata = pod.take_section("metadata");
    let mut spec = pod.take_section("spec");
    let is_exported = metadata.fields.contains_key("uid");
    if is_exported {
        remove_server_assigned_fields(&mut spec, parsed);
    }
    read_metadata(metadata, parsed);
    read_pod_spec(spec, parsed);
}

/// Removes the node, the priority and the token volume that the API server gave an exported pod for its one run.
fn remove_server_assigned_fields(pod: &mut Section, parsed: &mut ParsedJob) {
    let remove_token = |list: Option<&mut Value>| {
        if let Some(Value::Array(items)) = list {
            items.retain(|item| {
                !item["name"].as_str().is_some_and(|name| name.starts_with("kube-api-access-"))
            });
        }
    };
    remove_token(pod.fields.get_mut("volumes"));
    for key in ["containers", "initContainers"] {
        for container in pod.fields.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten() {
            remove_token(container.get_mut("volumeMounts"));
        }
    }

    pod.fields.retain(|key, _| !["nodeName", "priority", "preemptionPolicy"].contains(&key.as_str()));
    let reason = "an exported pod's node, priority and token belong to the run that it was exported from";
    parsed.warn_ignored(pod.line("nodeName"), "nodeName", reason);
}

/// Takes the labels or the annotations, without those that Kubernetes and its tools add by themselves.
fn take_user_entries(metadata: &mut Section, key: &str) -> BTreeMap<String, String> {
    let is_generated = |name: &str| {
        ["controller-uid", "job-name"].contains(&name)
            || ["batch.kubernetes.io/", "kubectl.kubernetes.io/"]
                .iter()
                .any(|prefix| name.starts_with(prefix))
    };
    let mut entries: BTreeMap<String, String> = metadata.take(key).unwrap_or_default();
    entries.retain(|name, _| !is_generated(name));
    entries
}

pub(super) fn read_metadata(mut metadata: Section, parsed: &mut ParsedJob) {
    let name_prefix =
        metadata.take::<String>("generateName").map(|prefix| prefix.trim_end_matches('-').to_owned());
    parsed.spec.name = metadata.take_for("name", "name", parsed).or(name_prefix);
    native_options(parsed).namespace = metadata.take_for("namespace", &native_field("namespace"), parsed);

    for (key, value) in take_user_entries(&mut metadata, "labels") {
        let line = metadata.line(&join("labels", &key));
        if key == QUEUE_LABEL {
            parsed.lines.insert_if_known("placement.queue", line);
            parsed.spec.placement.queue = Some(value);
        } else if key.starts_with("kueue.x-k8s.io/") {
            parsed.warn_ignored(line, key, "the queue name is the only Kueue label that is read");
        } else {
            parsed.lines.insert_if_known(join("labels", &key), line);
            parsed.spec.labels.insert(key, value);
        }
    }

    for key in take_user_entries(&mut metadata, "annotations").keys() {
        let line = metadata.line(&join("annotations", key));
        parsed.warn_ignored(line, key, "only the annotations of the pod template are kept");
    }
}

fn read_template_metadata(mut metadata: Section, parsed: &mut ParsedJob) {
    for key in ["labels", "annotations"] {
        metadata.record_lines(key, &native_field(key), parsed);
    }

    let mut labels = take_user_entries(&mut metadata, "labels");
    if let Some(queue) = labels.remove(QUEUE_LABEL) {
        parsed.spec.placement.queue.get_or_insert(queue);
    }
    let options = native_options(parsed);
    options.labels = labels;
    options.annotations = take_user_entries(&mut metadata, "annotations");
}

/// Reads `activeDeadlineSeconds`. The Job and the pod may each have one, and the shorter counts.
pub(super) fn read_deadline(spec: &mut Section, parsed: &mut ParsedJob) {
    let Some(seconds) = spec.take_for::<i64>("activeDeadlineSeconds", "resources.time", parsed) else {
        return;
    };
    let deadline = Timespan::from_secs(seconds.try_into().unwrap_or(0));
    let time = &mut parsed.spec.resources.time;
    *time = Some(time.map_or(deadline, |other| other.min(deadline)));
}

/// Reads `completions` and `parallelism`. Several completions become an array.
fn read_completions(spec: &mut Section, parsed: &mut ParsedJob) {
    const MUST_BE_POSITIVE: &str = "must be 1 or more, or nothing would run";

    let is_indexed = spec.take::<String>("completionMode").is_some_and(|mode| mode == "Indexed");
    let parallelism = spec.take_for::<i64>("parallelism", "array", parsed).unwrap_or(1);
    let completions = spec.take_for::<i64>("completions", "array", parsed).unwrap_or(parallelism);
    match (completions, u32::try_from(parallelism)) {
        (..1, _) => spec.reject("completions", parsed, MUST_BE_POSITIVE),
        (_, Ok(0) | Err(_)) => spec.reject("parallelism", parsed, MUST_BE_POSITIVE),
        (1, _) => {
            parsed.spec.resources.nodes = Some(1);
            if is_indexed {
                parsed.spec.env.insert("JOB_COMPLETION_INDEX".to_owned(), "0".to_owned());
            }
        }
        (_, Ok(parallelism)) => {
            let indices = format!("0-{}", completions - 1);
            parsed.spec.array = Some(ArraySpec {
                indices: Some(indices),
                max_parallel: Some(parallelism),
                ..ArraySpec::default()
            });
        }
    }
}

fn read_pod_spec(mut pod: Section, parsed: &mut ParsedJob) {
    read_deadline(&mut pod, parsed);
    if let Some(policy) = pod.take::<String>("restartPolicy").filter(|policy| policy != "Never") {
        parsed.warn_ignored(pod.line("restartPolicy"), format_args!("restartPolicy: {policy}"), RUNS_ONCE);
    }
    native_options(parsed).host_network =
        pod.take_for("hostNetwork", &native_field("host_network"), parsed).unwrap_or(false);
    native_options(parsed).host_ipc =
        pod.take_for("hostIPC", &native_field("host_ipc"), parsed).unwrap_or(false);
    read_containers(&mut pod, parsed);

    pod.remove_defaults(&json!({
        "dnsPolicy": "ClusterFirst",
        "nodeSelector": {},
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "serviceAccount": "default",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
    }));
    native_options(parsed).pod = pod.into_remaining(&native_field("pod"), parsed);
}

fn read_containers(pod: &mut Section, parsed: &mut ParsedJob) {
    let mut containers = pod.take::<Vec<Value>>("containers").unwrap_or_default().into_iter();
    match containers.next() {
        Some(first) => {
            container::read(Section::new(first, join(&pod.path, "containers[0]"), pod.lines), pod, parsed)
        }
        None => pod.reject("containers", parsed, "is required"),
    }
    if containers.next().is_some() {
        let message = "a job has one command and one log; move this container to `initContainers`, \
                       with `restartPolicy: Always`, to run it beside the first";
        pod.reject("containers[1]", parsed, message);
    }
    if pod.fields.contains_key("initContainers") {
        parsed.warn_changed(
            pod.line("initContainers"),
            "the output of `initContainers` is not part of the job's log",
        );
    }
}
