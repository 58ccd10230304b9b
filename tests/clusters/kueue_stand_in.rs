//! A stand-in for Kueue's controller. It writes the Workloads that real Kueue wrote in the same situations.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use tolvo_tests::repository;

use crate::kubernetes_bed::Kubernetes;

pub fn recording_path(name: &str) -> PathBuf {
    repository().join(format!("libs/backend-kubernetes/transcripts/kueue/{name}.json"))
}

/// Returns an object that was recorded on a cluster with real Kueue.
pub fn recorded(name: &str) -> Value {
    serde_json::from_slice(&fs::read(recording_path(name)).unwrap()).unwrap()
}

/// Returns the message of a condition of a recorded Workload.
pub fn recorded_message(name: &str, condition_type: &str) -> String {
    let workload = recorded(name);
    let mut conditions = workload["status"]["conditions"].as_array().unwrap().iter();
    let condition = conditions.find(|condition| condition["type"] == condition_type).unwrap();
    condition["message"].as_str().unwrap().to_owned()
}

/// Builds the Workload of `job`, in the state that a recorded Workload has.
fn workload_of(job: &Value, recording: &str) -> Value {
    let recorded = recorded(recording);
    let metadata = &job["metadata"];
    json!({
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": {
            "name": format!("job-{}", metadata["name"].as_str().unwrap()),
            "labels": {"kueue.x-k8s.io/job-uid": metadata["uid"]},
            "ownerReferences": [{
                "apiVersion": "batch/v1",
                "kind": "Job",
                "name": metadata["name"],
                "uid": metadata["uid"],
                "controller": true,
                "blockOwnerDeletion": true,
            }],
        },
        "spec": {
            "active": recorded["spec"]["active"],
            "priority": 0,
            "queueName": metadata["labels"]["kueue.x-k8s.io/queue-name"],
            "podSets": [{
                "name": "main",
                "count": job["spec"]["parallelism"],
                "template": {"spec": job["spec"]["template"]["spec"]},
            }],
        },
        "status": recorded["status"],
    })
}

/// Creates or updates the Workload of a Tolvo job.
pub async fn write_workload(bed: &Kubernetes, job_id: &str, recording: &str) {
    write_workload_of(bed, &bed.object("jobs", job_id).await, recording).await;
}

pub async fn write_workload_of(bed: &Kubernetes, job: &Value, recording: &str) {
    bed.apply(workload_of(job, recording)).await;
}

pub async fn admit(bed: &Kubernetes, job_id: &str) {
    write_workload(bed, job_id, "admitted").await;
    bed.patch_job(job_id, json!({"suspend": false})).await;
}

/// `recording` names the reason for the eviction.
pub async fn evict(bed: &Kubernetes, job_id: &str, recording: &str) {
    write_workload(bed, job_id, recording).await;
    bed.patch_job(job_id, json!({"suspend": true})).await;
}

/// Asserts that `real` has every field of `imitation`, with the same value.
fn assert_imitates(imitation: &Value, real: &Value, path: &str) {
    match (imitation, real) {
        (Value::Object(fields), _) => {
            fields
                .iter()
                .for_each(|(key, value)| assert_imitates(value, &real[key], &format!("{path}.{key}")));
        }
        (Value::Array(items), Value::Array(real_items)) if items.len() == real_items.len() => {
            items.iter().zip(real_items).for_each(|(item, real)| assert_imitates(item, real, path));
        }
        _ => assert_eq!(imitation, real, "{path}"),
    }
}

#[test]
fn the_stand_in_builds_the_workload_that_kueue_built_for_the_same_job() {
    let job = recorded("job-of-awaits-quota");
    assert_eq!(job["spec"]["suspend"], true, "the test bed's policy suspends a labelled Job too");

    let real = recorded("awaits-quota");
    let mut imitation = workload_of(&job, "awaits-quota");
    // Kueue adds a hash to the name.
    let name = imitation["metadata"].as_object_mut().unwrap().remove("name").unwrap();
    assert!(real["metadata"]["name"].as_str().unwrap().starts_with(name.as_str().unwrap()));
    assert_imitates(&imitation, &real, "");
}
