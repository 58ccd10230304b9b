//! The checkpoints of pods that have no lasting disk.

use std::fs;

use serde_json::json;
use tolvo_archive::ExistingFiles;
use tolvo_tests::{conformance::Target, merged};

use crate::kubernetes_bed::Kubernetes;

#[tokio::test]
async fn a_pod_that_is_killed_while_it_writes_resumes_from_the_last_whole_save() {
    let bed = Kubernetes::new().await;
    bed.site().edit("stuck_after", "checkpoint_interval = '1s'\nstuck_after");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    // The first attempt writes a whole checkpoint, and later starts another that it never finishes.
    let script = "[ ! -d ckpt ] || exec cat ckpt/state
                  mkdir ckpt; echo whole > ckpt/state; until [ -e go ]; do sleep 0.1; done
                  { echo half; echo writing >&2; sleep 5; exit 137; } > ckpt/state";
    let fields = json!({"checkpoint": ["ckpt/"], "retry": {"max": 1, "when": ["exit_code"]}});
    let id = api.submit(&merged(&bed.shell(script), &fields)).await;
    let running = api.wait_until(&id, |job| job["attempts"][0]["checkpoint"].is_object()).await;
    assert_eq!(running["state"], "running");
    let directory = tempfile::tempdir().unwrap();
    let archive = api.get(&format!("jobs/{id}/checkpoint")).await.bytes;
    tolvo_archive::unpack(&archive[..], directory.path(), ExistingFiles::Replace).unwrap();
    assert_eq!(fs::read_to_string(directory.path().join("ckpt/state")).unwrap(), "whole\n");

    bed.kubectl(&format!("exec {} -c job -- touch go", bed.name_of("pod", &id).await)).await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(api.full_log_text(&id).await, "whole\n");
}

#[tokio::test]
async fn an_evicted_pod_passes_its_checkpoint_to_the_next_attempt_whatever_its_exit_code() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    tokio::join!(assert_resumes_after_eviction(&bed, 143), assert_resumes_after_eviction(&bed, 0));
}

async fn assert_resumes_after_eviction(bed: &Kubernetes, exit_code: u8) {
    let api = bed.site().api("ada");
    let script = format!(
        "[ ! -f ckpt ] || exec cat ckpt; trap 'echo saved > ckpt; exit {exit_code}' TERM
         echo up; while :; do sleep 1 & wait; done"
    );
    let id = api.submit(&merged(&bed.shell(&script), &json!({"checkpoint": ["ckpt"]}))).await;
    api.wait_for_log_text(&id, "up").await;

    bed.kubectl(&format!("delete pod {} --wait=false", bed.name_of("pod", &id).await)).await;
    let job = api.wait_for_state(&id, "succeeded").await;
    assert_eq!(job["attempts"][0]["failure"]["cause"], "preempted");
    assert_eq!(api.full_log_text(&id).await, "saved\n");
    assert_eq!(api.items(&format!("jobs/{id}/files")).await, [json!({"path": "ckpt", "bytes": 6})]);
}
