//! Tests of the Kubernetes backend with a stand-in for Kueue. The test bed suspends a labelled Job, as Kueue's webhook
//! does, and the tests act as Kueue's controller. `real_kueue` has the same situations with Kueue itself.

use serde_json::{Value, json};
use tolvo_tests::{conformance::Target, eventually, merged, ok_if};

use crate::{
    kubernetes_bed::{Kubernetes, RESTART_NOTICE},
    kueue_stand_in::{admit, evict, recorded_message, write_workload, write_workload_of},
};

#[tokio::test]
async fn a_job_waits_for_admission_and_runs_again_after_an_eviction() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&bed.shell("echo up; exec sleep 300")).await;
    api.wait_for_waiting_reason(&id, "on_hold").await;
    assert_eq!(bed.object("jobs", &id).await["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], "team");

    write_workload(&bed, &id, "awaits-quota").await;
    let no_quota = recorded_message("awaits-quota", "QuotaReserved");
    assert!(api.wait_for_waiting_reason(&id, "quota").await.contains(&no_quota));
    api.wait_for_finding(&id, "kueue_quota").await;

    write_workload(&bed, &id, "admitted").await;
    api.wait_for_waiting_reason(&id, "starting").await;
    assert_eq!(bed.object("jobs", &id).await["spec"]["suspend"], true, "Tolvo must leave `suspend` to Kueue");

    bed.patch_job(&id, json!({"suspend": false})).await;
    api.wait_for_log_text(&id, "up\n").await;

    evict(&bed, &id, "preempted").await;
    assert!(api.wait_for_waiting_reason(&id, "requeued").await.contains("Preempted"));
    api.wait_for_finding(&id, "evicted").await;

    bed.patch_job(&id, json!({"suspend": false})).await;
    let both_runs = format!("up\n{RESTART_NOTICE}up\n");
    api.wait_for_log_text(&id, &both_runs).await;
    assert_eq!(api.wait_for_state(&id, "running").await["attempts"][0]["restarts"], 1);

    api.cancel(&id).await.expect(200);
    api.wait_for_state(&id, "cancelled").await;
    assert_eq!(api.full_log_text(&id).await, both_runs);
}

#[tokio::test]
async fn kueue_requeues_a_job_with_retries_within_the_same_attempt() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&merged(&bed.shell("exec sleep 300"), &json!({"retry": {"max": 1}}))).await;
    admit(&bed, &id).await;
    api.wait_for_state(&id, "running").await;
    evict(&bed, &id, "pods-ready-timeout").await;
    assert!(api.wait_for_waiting_reason(&id, "requeued").await.contains("PodsReadyTimeout"));
    assert_eq!(api.job(&id).await["attempts"].as_array().unwrap().len(), 1);
    api.stop(&id).await;
}

#[tokio::test]
async fn a_job_that_kueue_will_never_start_fails_instead_of_waiting() {
    let bed = Kubernetes::with_grant(", queue = 'typo'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let fail = async |(recording, condition, cause)| {
        let id = api.submit(&bed.shell("true")).await;
        write_workload(&bed, &id, recording).await;
        let job = api.wait_for_failure(&id, cause).await;
        let message = job["failure"]["message"].as_str().unwrap();
        assert!(message.contains(&recorded_message(recording, condition)), "{recording}: {message}");
        assert!(!bed.has_leftovers(&id).await);
    };
    for case in [
        ("unknown-queue", "QuotaReserved", "rejected"),
        ("exceeds-quota-in-use", "QuotaReserved", "rejected"),
        ("requeuing-limit", "Evicted", "preempted"),
    ] {
        fail(case).await;
    }
}

#[tokio::test]
async fn what_kueue_says_of_one_task_holds_for_the_identical_tasks_and_for_no_other_job() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let smaller =
        api.submit(&merged(&bed.shell("true"), &json!({"resources": {"cpus_per_task": 0.06}}))).await;
    write_workload(&bed, &smaller, "unexplained").await;
    let array = api.submit(&merged(&bed.shell("true"), &json!({"array": {"indices": "0-2"}}))).await;
    let jobs = eventually(async || ok_if(bed.objects("jobs", &array).await, |jobs| jobs.len() == 3)).await;
    for (job, recording) in jobs.iter().zip(["unexplained", "unexplained", "awaits-quota"]) {
        write_workload_of(&bed, job, recording).await;
    }
    let wait_for_all_tasks = async |predicate: fn(&Value) -> bool| {
        eventually(async || ok_if(api.tasks(&array, "").await, |tasks| tasks.iter().all(predicate))).await;
    };
    wait_for_all_tasks(|task| task["waiting"]["reason"] == "quota").await;

    // The explained Workload belongs to a Job that is not Tolvo's, so it outlasts all tasks.
    let metadata = json!({"name": "other", "labels": {"kueue.x-k8s.io/queue-name": "team"}});
    let template = json!({"spec": jobs[0]["spec"]["template"]["spec"]});
    bed.apply(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}})).await;
    let other = serde_json::from_str(&bed.kubectl("get job other -o json").await).unwrap();
    write_workload_of(&bed, &other, "exceeds-quota").await;
    write_workload_of(&bed, &jobs[2], "unexplained").await;
    wait_for_all_tasks(|task| task["failure"]["cause"] == "rejected").await;
    assert_eq!(api.job(&smaller).await["waiting"]["reason"], "scheduling");
}

#[tokio::test]
async fn a_stopped_queue_is_not_taken_for_a_lack_of_quota() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&bed.shell("true")).await;
    for recording in ["cluster-queue-stopped", "local-queue-stopped", "cluster-queue-drained"] {
        write_workload(&bed, &id, recording).await;
        let message = recorded_message(recording, "QuotaReserved");
        api.wait_until(&id, |job| job["waiting"]["message"].to_string().contains(&message)).await;
        let finding = api.wait_for_finding(&id, "queue_inactive").await.to_string();
        assert!(finding.contains("stopPolicy") && !finding.contains("nominalQuota"), "{finding}");
    }
}
