//! What is particular to the workers of Slurm and of Kubernetes, and to a job that has both.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};
use tolvo_tests::{
    conformance::Target,
    eventually, merged, ok_if, shell,
    worker_checks::{array_with_workers, results, task_log, wait_for_task_log, wait_until_no_worker_is_left},
};

use crate::{
    kubernetes_bed::Kubernetes,
    lab_bed::Lab,
    slurm_bed::{Slurm, admin, until_native_id},
};

/// Task 10 runs until it is stopped, and the tasks after it have been handed to its worker by then.
const ONE_LONG_TASK: &str = "echo ran; [ $TOLVO_TASK_INDEX != 10 ] || { echo half > out; sleep 300; }";

fn results_with_task_10(result: &str) -> Vec<&str> {
    (0..30).map(|task| if task == 10 { result } else { "succeeded" }).collect()
}

#[tokio::test]
async fn the_workers_of_one_job_run_on_several_clusters() {
    let lab = Lab::new().await;
    lab.site.edit("pools.cpu = {} }", "pools.cpu = { cpus_per_node = 1 } }");
    lab.site.edit("pools.cpu.default_image", "array_window = 1, pools.cpu.default_image");
    lab.site.edit("poll_interval = '500ms'", "poll_interval = '500ms', array_window = 1");
    let _gateway = lab.site.start().await;
    let api = lab.site.api("ada");
    for cluster in ["dgx", "eks", "here"] {
        api.wait_for_health(cluster, "healthy").await;
    }

    let fields = json!({"array": {"indices": "1-100000", "workers": 3}, "resources": {"cpus_per_task": 0.2}});
    let id = api.submit(&merged(&shell("sleep 0.5"), &fields)).await;
    eventually(async || {
        let tasks = api.tasks(&id, "state=succeeded").await;
        let clusters: BTreeSet<String> = tasks.iter().map(|task| task["cluster"].to_string()).collect();
        ok_if(clusters, |clusters| clusters.len() == 3)
    })
    .await;
    api.stop(&id).await;
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["task_counts"]["failed"], 0);
}

#[tokio::test]
async fn a_worker_that_slurm_requeues_repeats_no_task() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let id = api.submit(&array_with_workers(&slurm, ONE_LONG_TASK, "0-29", 1)).await;
    wait_for_task_log(&api, &id, 10, "ran").await;
    let native_id = until_native_id(&api, &id).await;
    admin(&format!("scontrol update job={native_id} requeue=1; scontrol requeue {native_id}")).await;

    wait_until_no_worker_is_left(&api, &id).await;
    assert_eq!(results(&api, &id).await, results_with_task_10("preempted"));
    assert!(api.tasks(&id, "").await.iter().all(|task| task["attempts"].as_array().unwrap().len() == 1));
}

#[tokio::test]
async fn a_worker_that_kueue_evicts_affects_only_its_current_task_which_keeps_its_files() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&array_with_workers(&bed, ONE_LONG_TASK, "0-29", 1)).await;
    bed.resume(&id).await;
    wait_for_task_log(&api, &id, 10, "ran").await;
    let first = until_native_id(&api, &id).await;
    bed.kubectl(&format!(r#"patch job {first} --type merge -p {{"spec":{{"suspend":true}}}}"#)).await;

    let is_replaced = |job: &Value| job["native_id"].as_str().is_some_and(|name| name != first);
    let second = api.wait_until(&id, is_replaced).await["native_id"].take();
    let second = second.as_str().unwrap();
    bed.kubectl(&format!(r#"patch job {second} --type merge -p {{"spec":{{"suspend":false}}}}"#)).await;

    wait_until_no_worker_is_left(&api, &id).await;
    assert_eq!(results(&api, &id).await, results_with_task_10("preempted"));
    assert!(task_log(&api, &id, 10).await.starts_with("ran\n"));
    assert_eq!(api.get(&format!("jobs/{id}/files?task=10")).await.expect(200)["files"], 1);
}

#[tokio::test]
async fn a_worker_runs_in_a_restricted_namespace_with_an_image_that_has_no_shell() {
    let bed = Kubernetes::new().await;
    bed.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", bed.namespace))
        .await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let fields = json!({
        "image": "localhost/testbed/bare:1", "command": ["/cp", "given", "out-{TOLVO_TASK_INDEX}"], "substitute": true,
        "bundle": api.upload(&[("given", "text")]).await, "outputs": ["out-*"],
    });
    let id = api.submit(&merged(&array_with_workers(&bed, "", "1-2", 1), &fields)).await;
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["state"], "succeeded");
    assert_eq!(fs::read_to_string(api.outputs(&id).await.0.path().join("2/out-2")).unwrap(), "text");
}
