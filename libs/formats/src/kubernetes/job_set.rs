//! Reads a JobSet.
//!
//! Each of its pods has two indices: that of its Job, and that within the Job. A job of Tolvo has only the rank, so one
//! of the two must be 0 for all pods.

use k8s_openapi::{api::batch::v1::JobTemplateSpec, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tolvo_model::Operator;

use super::{
    host_names::HostNames,
    job,
    names::{FIRST_NODE_VARIABLE, RANK_REFERENCE},
    operator::{Replicas, literal},
    section::Section,
};
use crate::{parsed_job::ParsedJob, strict::join};

/// The fields that a JobSet may have.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct JobSet {
    api_version: String,
    kind: String,
    metadata: Option<ObjectMeta>,
    spec: Option<Spec>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    replicated_jobs: Option<Vec<ReplicatedJob>>,
    coordinator: Option<Value>,
    failure_policy: Option<Value>,
    managed_by: Option<String>,
    network: Option<Value>,
    startup_policy: Option<Value>,
    success_policy: Option<Value>,
    suspend: Option<bool>,
    ttl_seconds_after_finished: Option<i32>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ReplicatedJob {
    name: Option<String>,
    group_name: Option<String>,
    replicas: Option<u32>,
    depends_on: Option<Vec<Value>>,
    template: Option<JobTemplateSpec>,
}

/// One entry of `replicatedJobs`.
struct Group<'a> {
    name: String,
    jobs: u32,
    pods_per_job: u32,
    template: Section<'a>,
}

pub(super) fn read(mut object: Section, parsed: &mut ParsedJob) -> Option<HostNames> {
    job::read_metadata(object.take_section("metadata"), parsed);
    let name = parsed.spec.name.clone().unwrap_or_default();
    let mut spec = object.take_section("spec");

    let mut groups: Vec<Group> = Vec::new();
    for (index, entry) in
        spec.take::<Vec<Value>>("replicatedJobs").unwrap_or_default().into_iter().enumerate()
    {
        let path = join(&spec.path, &format!("replicatedJobs[{index}]"));
        groups.extend(read_group(Section::new(entry, path, spec.lines), parsed));
    }
    let Some(first_group) = groups.first().map(|group| group.name.clone()) else {
        spec.reject("replicatedJobs", parsed, "needs an entry with at least one pod");
        return None;
    };

    let jobs: u64 = groups.iter().map(|group| u64::from(group.jobs)).sum();
    let pods_per_job = groups.iter().map(|group| group.pods_per_job).max().unwrap_or(1);
    if jobs > 1 && pods_per_job > 1 {
        let message = format!(
            "has {jobs} Jobs of up to {pods_per_job} pods, and Tolvo numbers a job's pods with a single rank; use one \
             Job with all the pods, or Jobs of one pod each"
        );
        spec.reject("replicatedJobs", parsed, message);
    }
    check_policies(&mut spec, &groups, parsed);
    spec.remove_defaults(&json!({"suspend": false}));
    job::warn_of_unread_fields(spec, parsed);

    let [job_index, pod_index] =
        if jobs > 1 { [RANK_REFERENCE, "0"] } else { ["0", RANK_REFERENCE] }.map(String::from);
    let mut metadata = vec![
        ("batch.kubernetes.io/job-completion-index", pod_index.clone()),
        ("jobset.sigs.k8s.io/jobset-name", literal(&name)),
        ("jobset.sigs.k8s.io/coordinator", format!("$({FIRST_NODE_VARIABLE})")),
        ("jobset.sigs.k8s.io/global-replicas", jobs.to_string()),
        ("jobset.sigs.k8s.io/job-global-index", job_index.clone()),
        ("jobset.sigs.k8s.io/restart-attempt", "0".to_owned()),
    ];
    if groups.len() == 1 {
        metadata.extend([
            ("jobset.sigs.k8s.io/job-index", job_index),
            ("jobset.sigs.k8s.io/replicatedjob-name", literal(&first_group)),
            ("jobset.sigs.k8s.io/replicatedjob-replicas", jobs.to_string()),
        ]);
    }

    let host_names = HostNames {
        prefixes: groups.iter().map(|group| format!("{name}-{}-", group.name)).collect(),
        first_node: format!("{name}-{first_group}-0-0"),
        computed: vec!["}-0-0.".to_owned(), format!("}}-{first_group}-0-")],
    };
    let replicas = Replicas {
        operator: Operator::JobSet,
        count: jobs.saturating_mul(pods_per_job.into()),
        templates: groups.into_iter().map(|group| group.template).collect(),
        metadata,
        variables: vec![("JOB_COMPLETION_INDEX", pod_index)],
    };
    replicas.read(parsed);
    Some(host_names)
}

/// Returns `None` if the entry has no pods.
fn read_group<'a>(mut entry: Section<'a>, parsed: &mut ParsedJob) -> Option<Group<'a>> {
    let name = entry.take("name").unwrap_or_default();
    let jobs = entry.take("replicas").unwrap_or(1);
    if entry.take::<Vec<Value>>("dependsOn").is_some_and(|dependencies| !dependencies.is_empty()) {
        entry.reject(
            "dependsOn",
            parsed,
            "cannot be kept, because a job's pods start together; write a workflow with `after`",
        );
    }

    let mut job_template = entry.take_section("template");
    if job_template.take_section("metadata").fields.values().any(|value| *value != json!({})) {
        let reason = "only the labels and annotations of the JobSet and of the pod template are read";
        parsed.warn_ignored(job_template.line("metadata"), join(&job_template.path, "metadata"), reason);
    }

    let mut spec = job_template.take_section("spec");
    let parallelism = spec.take::<i64>("parallelism").unwrap_or(1);
    if spec.take::<i64>("completions").is_some_and(|completions| completions != parallelism) {
        spec.reject(
            "completions",
            parsed,
            "must equal `parallelism`, because all pods of a job on several nodes run at once",
        );
    }
    spec.fields.shift_remove("completionMode");
    job::read_deadline(&mut spec, parsed);
    let template = spec.take_section("template");
    job::warn_of_unread_fields(spec, parsed);

    let pods_per_job = u32::try_from(parallelism).unwrap_or(0);
    (jobs > 0 && pods_per_job > 0).then_some(Group { name, jobs, pods_per_job, template })
}

/// Takes the policies that a job of Tolvo follows by itself, and rejects those that it cannot follow.
fn check_policies(spec: &mut Section, groups: &[Group], parsed: &mut ParsedJob) {
    // The pods always have DNS names, and a subdomain is replaced together with the host name.
    spec.fields.shift_remove("network");

    let startup = spec.take::<Value>("startupPolicy").unwrap_or_default();
    if startup["startupPolicyOrder"] == "InOrder" && groups.len() > 1 {
        spec.reject("startupPolicy", parsed, "cannot be kept, because a job's pods start together");
    }

    let success = spec.take::<Value>("successPolicy").unwrap_or_default();
    let targets = success["targetReplicatedJobs"].as_array().filter(|targets| !targets.is_empty());
    let is_target =
        |group: &Group| targets.is_none_or(|targets| targets.iter().any(|target| *target == group.name));
    let has_several_jobs = groups.len() > 1 || groups.iter().any(|group| group.jobs > 1);
    if has_several_jobs && (success["operator"] == "Any" || !groups.iter().all(is_target)) {
        spec.reject(
            "successPolicy",
            parsed,
            "cannot be kept, because a job succeeds only when all its pods have",
        );
    }

    if let Some(coordinator) = spec.take::<Value>("coordinator") {
        let is_in_first_group =
            groups.first().is_some_and(|group| coordinator["replicatedJob"] == group.name);
        let has_an_index = ["jobIndex", "podIndex"].iter().any(|key| coordinator[key].as_u64() > Some(0));
        if !is_in_first_group || has_an_index {
            spec.reject(
                "coordinator",
                parsed,
                "must be the first pod of the first Job, which Tolvo gives rank 0",
            );
        }
    }
}
