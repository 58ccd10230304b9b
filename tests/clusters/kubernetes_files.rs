//! Tests of how uploaded files reach a pod, and how outputs are collected from it.

use std::fs;

use serde_json::{Value, json};
use tolvo_tests::{
    Fault, Faults,
    conformance::{Target, download_files, recorded_attempt},
    eventually, merged, ok_if,
};

use crate::kubernetes_bed::Kubernetes;

/// Returns the spec of a job that runs `script` and collects the files that match `out*`.
fn job_with_outputs(bed: &Kubernetes, script: &str, overrides: Value) -> Value {
    merged(&merged(&bed.shell(script), &json!({"outputs": ["out*"]})), &overrides)
}

async fn until_the_pod_ends(bed: &Kubernetes, job_id: &str) -> Value {
    let has_ended = |pod: &Value| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    eventually(async || ok_if(bed.object("pod", job_id).await, has_ended)).await
}

#[tokio::test]
async fn files_work_in_a_non_root_image_without_a_shell_under_the_restricted_policy() {
    let bed = Kubernetes::new().await;
    bed.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", bed.namespace))
        .await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let security_context = json!({
        "runAsUser": 1234, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let spec = json!({
        "image": "localhost/testbed/bare:1",
        "command": ["/cp", "deep/in", "deep/out"],
        "outputs": ["deep/out"],
        "bundle": api.upload(&[("deep/in", "text")]).await,
        "native": {"kubernetes": {"container": {"securityContext": security_context}}},
    });

    let id = api.submit(&bed.spec(spec)).await;
    api.wait_for_state(&id, "succeeded").await;
    let (outputs, _) = api.outputs(&id).await;
    assert_eq!(fs::read_to_string(outputs.path().join("deep/out")).unwrap(), "text");
    assert_eq!(until_the_pod_ends(&bed, &id).await["status"]["phase"], "Succeeded");
}

#[tokio::test]
async fn outputs_are_collected_after_a_time_limit_and_after_another_ranks_failure() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let save_on_sigterm = "trap 'echo saved > out$TOLVO_NODE_RANK; exit 0' TERM; sleep 600 & wait";
    let timed_out =
        api.submit(&job_with_outputs(&bed, save_on_sigterm, json!({"resources": {"time": "4s"}}))).await;
    api.wait_for_failure(&timed_out, "time_limit").await;
    let (outputs, _) = api.outputs(&timed_out).await;
    assert!(outputs.path().join("out0").exists());

    let script = format!("[ $TOLVO_NODE_RANK = 0 ] || {{ sleep 15; cp a out1; exit 7; }}; {save_on_sigterm}");
    let overrides = json!({"bundle": api.upload(&[("a", "")]).await, "resources": {"nodes": 2}});
    let two_node_job = api.submit(&job_with_outputs(&bed, &script, overrides)).await;
    assert_eq!(api.wait_for_failure(&two_node_job, "exit_code").await["exit_code"], 7);
    let (directory, warnings) = api.outputs(&two_node_job).await;
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    assert_eq!(warnings, Vec::<String>::new());
}

#[tokio::test]
async fn the_upload_and_output_containers_both_time_out() {
    let bed = Kubernetes::new().await;
    let faults = Faults::armed_with(Fault::HaltBeforeStage);
    bed.site().edit("stuck_after", "staging_timeout = '4s'\nstuck_after");
    let gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let upload = json!({"bundle": api.upload(&[("a", "")]).await});
    let never_staged = api.submit(&merged(&bed.shell("true"), &upload)).await;
    let failure = api.wait_for_failure(&never_staged, "environment").await["failure"].take();
    assert_eq!(failure["message"], "its files could not be put in place: they did not arrive within 4 s");

    let id = api.submit(&job_with_outputs(&bed, "touch out; sleep 10", json!({}))).await;
    api.wait_until(&id, |job| job["native_id"].is_string()).await;
    gateway.stop().await;
    until_the_pod_ends(&bed, &id).await;

    let _gateway = bed.site().start().await;
    api.wait_for_failure(&id, "outputs").await;
    let (_, warnings) = api.outputs(&id).await;
    assert!(warnings[0].contains("had stopped waiting for the gateway"));
}

#[tokio::test]
async fn without_the_exec_permission_only_jobs_with_files_are_refused() {
    let bed = Kubernetes::new().await;
    let mut role: Value = serde_json::from_str(&bed.kubectl("get role tolvo -o json").await).unwrap();
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"] != json!(["pods/exec"]));
    bed.apply(role).await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let spec = job_with_outputs(&bed, "true", json!({}));
    let candidate = eventually(async || {
        ok_if(api.plan(&spec).await["candidates"][0].take(), |candidate| candidate["verdict"] == "never")
    })
    .await;
    assert!(
        candidate["reasons"][0]["message"].as_str().unwrap().contains("may not use `pods/exec`"),
        "{candidate}"
    );

    let without_files = api.submit(&bed.shell("true")).await;
    api.wait_for_state(&without_files, "succeeded").await;
}

#[tokio::test]
async fn a_pod_gets_its_volume_claim_its_pull_secret_and_enough_shared_memory() {
    let bed = Kubernetes::with_grant(", volumes.datasets = 'data', pull_secrets = ['registry']").await;
    let directory = bed.site().create_directory("disk", &[("train.csv", "samples\n")]);
    let size = json!({"storage": "1Gi"});
    let volume = json!({
        "capacity": size,
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": directory},
        "claimRef": {"name": "data", "namespace": bed.namespace},
    });
    let claim = json!({
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": size},
        "volumeName": bed.namespace,
    });
    bed.apply(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": claim,
    }))
    .await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = "cat $TOLVO_VOLUME_DATASETS/train.csv && fallocate -l 100M /dev/shm/batch";
    let id = api.submit(&merged(&bed.shell(script), &json!({"volumes": ["datasets"]}))).await;
    assert!(api.wait_for_waiting_reason(&id, "cannot_start").await.contains("unbound"));

    bed.apply(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": bed.namespace},
        "spec": volume,
    }))
    .await;
    assert_eq!(api.wait_for_state(&id, "succeeded").await["pool"], "cpu");
    assert_eq!(api.full_log_text(&id).await, "samples\n");
    assert_eq!(bed.object("pod", &id).await["spec"]["imagePullSecrets"], json!([{"name": "registry"}]));
}

#[tokio::test]
async fn the_staging_containers_can_be_sized_to_meet_a_limit_range() {
    let bed = Kubernetes::new().await;
    let minimum = json!({"limits": [{"type": "Container", "min": {"cpu": "10m", "memory": "16Mi"}}]});
    bed.apply(
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "least"}, "spec": minimum}),
    )
    .await;
    bed.site().edit("staging_image", "staging_cpus = 0.01\nstaging_memory = '16Mi'\nstaging_image");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&job_with_outputs(&bed, "touch out", json!({}))).await;
    api.wait_for_state(&id, "succeeded").await;
    let (outputs, _) = api.outputs(&id).await;
    assert!(outputs.path().join("out").exists());
}

#[tokio::test]
async fn a_job_whose_outputs_cannot_be_stored_fails_and_keeps_its_pod_for_download() {
    let bed = Kubernetes::new().await;
    let faults = Faults::default();
    bed.site().edit("[server]", "[files]\nreserve = '1000Ti'\n[server]");
    let _gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    // The full disk would refuse an upload, so an output is what makes the gateway collect the pod's files.
    let outputs = json!({"outputs": ["absent"]});
    let id = api.submit(&merged(&bed.shell("seq 100000 > model.pt"), &outputs)).await;
    assert_eq!(api.wait_for_failure(&id, "outputs").await["exit_code"], 0);
    assert!(
        api.wait_for_finding(&id, "outputs").await.to_string().contains(&format!("tolvo download {id} ."))
    );

    let cleanup =
        tolvo_model::cleanup::PendingCleanup::of(&recorded_attempt(&faults), tolvo_model::Timestamp::now());
    assert!(faults.backend().clean(&[&cleanup]).await[0].is_err(), "cleanup must leave the pod");

    let destination = tempfile::tempdir().unwrap();
    assert_eq!(download_files(&api, &id, &[], destination.path()).await, [""; 0]);
    assert_eq!(fs::read_to_string(destination.path().join("model.pt")).unwrap().lines().count(), 100_000);
}

#[tokio::test]
async fn pods_wait_for_delayed_collection_and_for_other_ranks_while_the_gateway_runs() {
    let bed = Kubernetes::new().await;
    let faults = Faults::armed_with(Fault::PauseCollection);
    bed.site().edit("stuck_after", "staging_timeout = '12s'\nstuck_after");
    let _gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let delayed = api.submit(&job_with_outputs(&bed, "touch out", json!({}))).await;
    faults.wait_until_triggered().await;

    // Rank 0 and the first job both end more than `staging_timeout` before rank 1 does.
    let script = "touch out$TOLVO_NODE_RANK; sleep $((TOLVO_NODE_RANK * 25))";
    let two_node_job = api.submit(&job_with_outputs(&bed, script, json!({"resources": {"nodes": 2}}))).await;
    api.wait_for_state(&two_node_job, "succeeded").await;
    let (outputs, _) = api.outputs(&two_node_job).await;
    assert_eq!(fs::read_dir(outputs.path()).unwrap().count(), 2);

    faults.resume();
    api.wait_for_state(&delayed, "succeeded").await;
    let (outputs, _) = api.outputs(&delayed).await;
    assert!(outputs.path().join("out").exists());
}
