//! Tests that need Kueue itself on the Kubernetes test bed, so CI does not run them. `docs/testing.md` says how to.

use std::fs;

use serde_json::{Value, json};
use tolvo_tests::{Api, Site, conformance::Target, eventually, merged, ok_if};

use crate::{
    kubernetes_bed::{IMAGE, Kubernetes},
    kueue_stand_in::recording_path,
};

const LONG_RUNNING_SCRIPT: &str = "trap 'exit 143' TERM; echo up; sleep 300 & wait";

/// Creates a namespace whose queue has room for one job of the usual size.
async fn bed_with_room_for_one() -> Kubernetes {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    bed.create_real_queue(&[("cpu", "100m"), ("memory", "16Gi")]).await;
    bed
}

/// Saves an object for the stand-in to replay, if `TOLVO_RECORD_KUEUE` is set.
fn record(name: &str, object: &Value) {
    if std::env::var_os("TOLVO_RECORD_KUEUE").is_some() {
        fs::write(recording_path(name), format!("{object}\n")).unwrap();
    }
}

/// Waits until the job's Workload has `text` in its status, and records it.
async fn record_workload(bed: &Kubernetes, job_id: &str, text: &str, name: &str) {
    let uid = bed.object("jobs", job_id).await["metadata"]["uid"].take();
    let get = format!("get workloads -l kueue.x-k8s.io/job-uid={} -o json", uid.as_str().unwrap());
    let workload = eventually(async || {
        let workload = serde_json::from_str::<Value>(&bed.kubectl(&get).await).unwrap()["items"][0].clone();
        ok_if(workload, |workload| workload["status"].to_string().contains(text))
    });
    record(name, &workload.await);
}

async fn start(bed: &Kubernetes, api: &Api, script: &str, overrides: Value) -> String {
    let id = api.submit(&merged(&bed.shell(script), &overrides)).await;
    api.wait_for_log_text(&id, "up\n").await;
    id
}

async fn set_stop_policy(bed: &Kubernetes, queue: &str, policy: &str) {
    bed.kubectl(&format!("patch {queue} --type merge -p {}", json!({"spec": {"stopPolicy": policy}}))).await;
}

/// Submits a Job that needs the whole quota and has a higher priority. It runs until it is deleted.
async fn preempt(bed: &Kubernetes) {
    bed.apply(json!({
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "WorkloadPriorityClass",
        "metadata": {"name": bed.namespace},
        "value": 100,
    }))
    .await;
    let labels = json!({"kueue.x-k8s.io/queue-name": "team", "kueue.x-k8s.io/priority-class": bed.namespace});
    let resources = json!({"requests": {"cpu": "100m"}});
    let container = json!({"name": "a", "image": IMAGE, "command": ["sleep", "300"], "resources": resources});
    let pod =
        json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]});
    bed.apply(json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "urgent", "labels": labels},
        "spec": {"template": {"spec": pod}},
    }))
    .await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn identical_jobs_all_say_that_they_wait_for_quota_and_then_run() {
    let bed = bed_with_room_for_one().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");
    let queue = bed.kubectl("get localqueue team -o json").await;
    record("idle-local-queue", &serde_json::from_str(&queue).unwrap());

    let running = start(&bed, &api, LONG_RUNNING_SCRIPT, json!({})).await;
    record_workload(&bed, &running, "The workload is admitted", "admitted").await;
    let mut waiting = Vec::new();
    for _ in 0..3 {
        let id = api.submit(&bed.shell("echo ran")).await;
        api.wait_for_finding(&id, "kueue_quota").await;
        waiting.push(id);
    }
    record_workload(&bed, &waiting[0], "unused quota", "awaits-quota").await;
    record("job-of-awaits-quota", &bed.object("jobs", &waiting[0]).await);
    record_workload(&bed, &waiting[2], "", "unexplained").await;

    api.stop(&running).await;
    for id in waiting {
        api.wait_for_state(&id, "succeeded").await;
        assert_eq!(api.full_log_text(&id).await, "ran\n");
    }
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn the_tasks_of_an_array_that_can_never_be_admitted_are_rejected_together() {
    let bed = bed_with_room_for_one().await;
    bed.site().edit("stuck_after = '3s'", "stuck_after = '30s'");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let too_large = merged(&bed.shell("true"), &json!({"resources": {"cpus_per_task": 0.2}}));
    let first = api.submit(&too_large).await;
    record_workload(&bed, &first, "maximum capacity", "exceeds-quota").await;
    // One task for each `stuck_after` would take much longer than a test waits.
    let array = api.submit(&merged(&too_large, &json!({"array": {"indices": "0-11"}}))).await;
    let is_rejected = |task: &Value| task["failure"]["cause"] == "rejected";
    eventually(async || ok_if(api.tasks(&array, "").await, |tasks| tasks.iter().all(is_rejected))).await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_job_that_can_never_fit_is_rejected_although_other_quota_is_in_use() {
    let bed = bed_with_room_for_one().await;
    bed.site().edit("stuck_after = '3s'", "stuck_after = '15s'");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let running = start(&bed, &api, LONG_RUNNING_SCRIPT, json!({})).await;
    let id = api.submit(&merged(&bed.shell("true"), &json!({"resources": {"memory": "32Gi"}}))).await;
    record_workload(&bed, &id, "maximum capacity", "exceeds-quota-in-use").await;
    let message = api.wait_for_failure(&id, "rejected").await["failure"]["message"].to_string();
    assert!(message.contains("unused quota") && message.contains("> maximum capacity"), "{message}");
    api.stop(&running).await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_job_for_a_queue_that_does_not_exist_is_rejected() {
    let bed = Kubernetes::with_grant(", queue = 'typo'").await;
    bed.site().edit("stuck_after = '3s'", "stuck_after = '15s'");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&bed.shell("true")).await;
    record_workload(&bed, &id, "doesn't exist", "unknown-queue").await;
    api.wait_for_finding(&id, "unknown_queue").await;
    api.wait_for_failure(&id, "rejected").await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_job_in_a_stopped_queue_says_so_and_runs_when_the_queue_is_resumed() {
    let bed = bed_with_room_for_one().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let cluster_queue = format!("clusterqueue {}", bed.namespace);
    for (queue, name) in
        [(&*cluster_queue, "cluster-queue-stopped"), ("localqueue team", "local-queue-stopped")]
    {
        set_stop_policy(&bed, queue, "Hold").await;
        bed.kubectl("wait localqueue team --for=condition=Active=False").await;
        let id = api.submit(&bed.shell("true")).await;
        api.wait_for_finding(&id, "queue_inactive").await;
        record_workload(&bed, &id, "inactive", name).await;
        set_stop_policy(&bed, queue, "None").await;
        api.wait_for_state(&id, "succeeded").await;
    }

    let id = start(&bed, &api, LONG_RUNNING_SCRIPT, json!({})).await;
    set_stop_policy(&bed, &cluster_queue, "HoldAndDrain").await;
    api.wait_for_finding(&id, "queue_inactive").await;
    record_workload(&bed, &id, "inactive", "cluster-queue-drained").await;
    set_stop_policy(&bed, &cluster_queue, "None").await;
    assert_eq!(api.wait_for_state(&id, "running").await["attempts"][0]["restarts"], 1);
    api.stop(&id).await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_preempted_job_runs_again_in_the_same_attempt_even_with_retries() {
    let bed = bed_with_room_for_one().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = start(&bed, &api, LONG_RUNNING_SCRIPT, json!({"retry": {"max": 1}})).await;
    preempt(&bed).await;
    assert!(api.wait_for_waiting_reason(&id, "requeued").await.contains("Preempted"));
    record_workload(&bed, &id, "unused quota", "preempted").await;

    bed.kubectl("delete job urgent").await;
    let attempts = api.wait_for_state(&id, "running").await["attempts"].take();
    assert_eq!((attempts.as_array().unwrap().len(), &attempts[0]["restarts"]), (1, &json!(1)));
    let has_two_runs = |log: &String| log.matches("up\n").count() == 2;
    eventually(async || ok_if(api.get(&format!("jobs/{id}/logs")).await.text(), has_two_runs)).await;
    api.stop(&id).await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_preempted_job_without_its_ticket_does_not_run_when_it_is_admitted_again() {
    let bed = bed_with_room_for_one().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = start(&bed, &api, LONG_RUNNING_SCRIPT, json!({})).await;
    preempt(&bed).await;
    api.wait_for_waiting_reason(&id, "requeued").await;
    bed.kubectl(&format!("delete configmap -l tolvo/job={id}")).await;
    bed.kubectl("delete job urgent").await;

    let job = api.wait_for_failure(&id, "rejected").await;
    assert!(job["failure"]["message"].as_str().unwrap().contains("CreateContainerConfigError"), "{job:#}");
    assert_eq!(api.full_log_text(&id).await.matches("up\n").count(), 1);
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_job_whose_pod_never_becomes_ready_is_requeued_until_kueue_gives_up() {
    let bed = bed_with_room_for_one().await;
    bed.site().edit("stuck_after = '3s'", "stuck_after = '15s'");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&merged(&bed.shell("true"), &bed.stay_pending_overlay(&api).await)).await;
    assert!(api.wait_for_waiting_reason(&id, "requeued").await.contains("PodsReadyTimeout"));
    record_workload(&bed, &id, "PodsReadyTimeout", "pods-ready-timeout").await;
    record_workload(&bed, &id, "DeactivatedDueTo", "requeuing-limit").await;
    api.wait_for_failure(&id, "preempted").await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn the_pods_of_a_job_on_several_nodes_are_admitted_together() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    bed.create_real_queue(&[("cpu", "200m"), ("memory", "16Gi")]).await;
    bed.site().edit("cpu = {}", "cpu = { nodes = 2 }");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let running = start(&bed, &api, LONG_RUNNING_SCRIPT, json!({})).await;
    let id = api
        .submit(&merged(&bed.shell("echo rank $TOLVO_NODE_RANK"), &json!({"resources": {"nodes": 2}})))
        .await;
    api.wait_for_finding(&id, "kueue_quota").await;
    assert_eq!(bed.objects("pods", &id).await, [Value::Null; 0], "there is room for only one of its pods");

    api.stop(&running).await;
    api.wait_for_state(&id, "succeeded").await;
    for rank in 0..2 {
        assert_eq!(api.selected_log(&id, &format!("node={rank}")).await, format!("rank {rank}\n"));
    }
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_preempted_job_starts_again_with_the_files_of_its_first_run() {
    let bed = bed_with_room_for_one().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = format!("echo run >> out; [ $(wc -l < out) = 2 ] && exit; {LONG_RUNNING_SCRIPT}");
    let id = start(&bed, &api, &script, json!({"outputs": ["out"]})).await;
    preempt(&bed).await;
    api.wait_for_waiting_reason(&id, "requeued").await;
    bed.kubectl("delete job urgent").await;

    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(fs::read_to_string(api.outputs(&id).await.0.path().join("out")).unwrap(), "run\nrun\n");
    assert!(api.full_log_text(&id).await.contains("[tolvo: "), "the log does not mark the restart");
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_command_that_finishes_while_it_is_preempted_is_not_run_again() {
    let bed = bed_with_room_for_one().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = start(&bed, &api, "trap 'echo done; exit 0' TERM; echo up; sleep 300 & wait", json!({})).await;
    preempt(&bed).await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(api.full_log_text(&id).await, "up\ndone\n");
    eventually(async || ok_if(bed.has_leftovers(&id).await, |has_leftovers| !has_leftovers)).await;
}

#[tokio::test]
#[ignore = "it needs real Kueue"]
async fn a_discovered_gaudi_pool_requests_only_the_resources_that_the_queue_covers() {
    let bed = Kubernetes::with_grant("").await;
    bed.create_real_queue(&[("cpu", "2"), ("memory", "1Ti"), ("habana.ai/gaudi", "8")]).await;
    let kubeconfig = crate::bed("kubernetes").join("admin.kubeconfig");
    let cluster =
        format!("[clusters.all]\nkind = 'kubernetes'\nkubeconfig = {kubeconfig:?}\nstuck_after = '3s'");
    let site = Site::new(&cluster, &format!("all = {{ namespace = '{}', queue = 'team' }}", bed.namespace));
    let _gateway = site.start().await;
    let api = site.api("ada");
    api.wait_for_health("all", "healthy").await;

    let resources = json!({"accelerator": "gaudi:8", "memory": "1Gi"});
    let id = api.submit(&merged(&bed.shell("true"), &json!({"resources": resources}))).await;
    api.wait_for_state(&id, "succeeded").await;
}
