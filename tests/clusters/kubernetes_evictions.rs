//! Tests of what is left of a run whose pod is evicted, or whose gateway is away. Suspending and resuming a Job stands in
//! for Kueue.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tolvo_tests::{
    Api, Fault, Faults,
    conformance::{Target, download_files},
    eventually, merged, ok_if,
};

use crate::kubernetes_bed::{Kubernetes, RESTART_NOTICE};

const WAIT: &str = "echo up; sleep 600 & wait";

fn read(directory: impl AsRef<Path>, name: &str) -> String {
    fs::read_to_string(directory.as_ref().join(name)).unwrap()
}

/// Submits `script`, admits its Job if that is suspended, and waits until the script has printed `up` on every node.
async fn start(bed: &Kubernetes, api: &Api, script: &str, overrides: Value) -> String {
    let id = api.submit(&merged(&bed.shell(script), &overrides)).await;
    bed.resume(&id).await;
    for node in 0..overrides["resources"]["nodes"].as_u64().unwrap_or(1) {
        let log = format!("jobs/{id}/logs?node={node}");
        eventually(async || ok_if(api.get(&log).await.text(), |log| log == "up\n")).await;
    }
    id
}

#[tokio::test]
async fn a_deleted_pod_gives_up_its_files_after_the_commands_own_grace_period() {
    let bed = Kubernetes::new().await;
    bed.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", bed.namespace))
        .await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let context = json!({
        "runAsUser": 1234, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let native =
        json!({"container": {"securityContext": context}, "pod": {"terminationGracePeriodSeconds": 5}});
    let overrides = json!({
        "bundle": api.upload(&[("code", "unchanged")]).await,
        "workdir": "run",
        "outputs": ["*.pt"],
        "native": {"kubernetes": native},
    });
    // The command saves on TERM, and then goes on until it is killed.
    let script =
        "trap 'echo TERM >> last.pt' TERM; echo notes > ../notes; echo up; while :; do sleep 1 & wait; done";
    let id = start(&bed, &api, script, overrides).await;
    bed.kubectl(&format!("delete pod -l tolvo/job={id} --wait=false")).await;

    api.wait_for_failure(&id, "preempted").await;
    let (outputs, warnings) = api.outputs(&id).await;
    assert_eq!((read(&outputs, "last.pt").as_str(), warnings), ("TERM\n", Vec::new()));
    let listed = api.get(&format!("jobs/{id}/files")).await.expect(200)["items"].take();
    assert_eq!(listed, json!([{"path": "notes", "bytes": 6}, {"path": "run/last.pt", "bytes": 5}]));
}

#[tokio::test]
async fn each_rank_starts_again_with_its_own_files_and_the_log_marks_the_restart() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = format!(
        "out=out$TOLVO_NODE_RANK; if [ -e $out ]; then ./python echo again; echo second >> $out; ls; exit; fi
         ln -s /bin/busybox busybox; echo './busybox \"$@\"' > python; chmod +x python
         trap 'echo first > $out; exit 143' TERM; {WAIT}"
    );
    let id = start(&bed, &api, &script, json!({"outputs": ["out*"], "resources": {"nodes": 2}})).await;
    bed.suspend(&id).await;
    api.wait_for_state(&id, "pending").await;
    bed.resume(&id).await;

    api.wait_for_state(&id, "succeeded").await;
    let (outputs, warnings) = api.outputs(&id).await;
    assert_eq!([read(&outputs, "out0"), read(&outputs, "out1")], ["first\nsecond\n"; 2]);
    assert_eq!(warnings, Vec::<String>::new());
    assert_eq!(
        api.selected_log(&id, "node=1").await,
        format!("up\n{RESTART_NOTICE}again\nbusybox\nout1\npython\n")
    );
}

#[tokio::test]
async fn a_rank_that_ends_early_counts_as_ready_for_kueue_keeps_its_files_and_is_not_run_again() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = format!(
        "out=out$TOLVO_NODE_RANK; [ ! -e $out ] || {{ echo second >> $out; exit; }}
         echo first > $out; echo notes > notes; [ $TOLVO_NODE_RANK = 0 ] || {{ echo up; exit; }}
         trap 'exit 143' TERM; {WAIT}"
    );
    let id = start(&bed, &api, &script, json!({"outputs": ["out*"], "resources": {"nodes": 2}})).await;
    // Kueue requeues a Job unless these two numbers add up to the number of its pods.
    let is_ready = |job: &Value| job["status"]["ready"] == 1 && job["status"]["succeeded"] == 1;
    eventually(async || ok_if(bed.object("jobs", &id).await, is_ready)).await;

    bed.suspend(&id).await;
    api.wait_for_state(&id, "pending").await;
    bed.resume(&id).await;

    api.wait_for_state(&id, "succeeded").await;
    let (outputs, warnings) = api.outputs(&id).await;
    assert_eq!([read(&outputs, "out0"), read(&outputs, "out1")], ["first\nsecond\n", "first\n"]);
    assert_eq!(warnings, Vec::<String>::new());
    assert_eq!(api.selected_log(&id, "node=1").await, "up\n");
    assert_eq!(api.get(&format!("jobs/{id}/files")).await.expect(200)["files"], 4);
}

#[tokio::test]
async fn a_job_that_is_cancelled_after_an_eviction_has_the_files_of_its_last_run() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = format!("echo half > out; ln -s /etc/hostname escape; {WAIT}");
    let id = start(&bed, &api, &script, json!({"outputs": ["out"]})).await;
    bed.suspend(&id).await;
    eventually(async || ok_if(bed.objects("pods", &id).await, Vec::is_empty)).await;
    api.stop(&id).await;

    let (outputs, warnings) = api.outputs(&id).await;
    assert_eq!((read(&outputs, "out").as_str(), warnings), ("half\n", Vec::new()));
    let everything = tempfile::tempdir().unwrap();
    let omissions = download_files(&api, &id, &["."], everything.path()).await;
    assert!(matches!(&omissions[..], [only] if only.starts_with("`escape` is left out")), "{omissions:?}");
}

#[tokio::test]
async fn a_command_that_finishes_in_the_grace_period_is_not_run_again() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = format!("trap 'echo whole > /tmp/out; cp /tmp/out .; echo done; exit 0' TERM; {WAIT}");
    let (plain, with_files) = tokio::join!(
        start(&bed, &api, &script, json!({})),
        start(&bed, &api, &script, json!({"outputs": ["out"]}))
    );
    for id in [&plain, &with_files] {
        bed.suspend(id).await;
        assert_eq!(api.wait_for_state(id, "succeeded").await["exit_code"], 0);
        assert_eq!(api.full_log_text(id).await, "up\ndone\n");
        // With neither a Job nor a ticket, there is nothing for Kueue to admit again.
        eventually(async || ok_if(bed.has_leftovers(id).await, |has_leftovers| !has_leftovers)).await;
    }
    assert_eq!(read(api.outputs(&with_files).await.0, "out"), "whole\n");
}

#[tokio::test]
async fn a_command_that_failed_before_an_eviction_keeps_its_own_result_across_a_gateway_restart() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    let gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = "echo up; until [ -e /tmp/go ]; do sleep 0.2; done; echo why > out; exit 7";
    let id = start(&bed, &api, script, json!({"outputs": ["out"]})).await;
    gateway.stop().await;
    let pod = bed.name_of("pods", &id).await;
    bed.kubectl(&format!("exec {pod} -c job -- touch /tmp/go")).await;
    let has_exited = |pod: &Value| pod["status"]["containerStatuses"][0]["state"]["terminated"].is_object();
    eventually(async || ok_if(bed.object("pods", &id).await, has_exited)).await;
    bed.suspend(&id).await;
    bed.resume(&id).await;

    let _gateway = bed.site().start().await;
    assert_eq!(api.wait_for_failure(&id, "exit_code").await["exit_code"], 7);
    assert_eq!(read(api.outputs(&id).await.0, "out"), "why\n");
    assert_eq!(api.full_log_text(&id).await, "up\n");
}

#[tokio::test]
async fn files_that_no_gateway_saved_in_time_give_a_warning() {
    let bed = Kubernetes::with_grant(", queue = 'team'").await;
    bed.site().edit("stuck_after", "eviction_timeout = '1s'\nstuck_after");
    let gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let overrides =
        json!({"outputs": ["out"], "native": {"kubernetes": {"pod": {"terminationGracePeriodSeconds": 1}}}});
    let id = start(&bed, &api, &format!("echo run >> out; {WAIT}"), overrides).await;
    gateway.stop().await;
    bed.suspend(&id).await;
    eventually(async || ok_if(bed.objects("pods", &id).await, Vec::is_empty)).await;

    let _gateway = bed.site().start().await;
    api.wait_for_state(&id, "pending").await;
    bed.resume(&id).await;
    api.wait_for_log_text(&id, &format!("{RESTART_NOTICE}up\n")).await;
    api.stop(&id).await;
    let (outputs, warnings) = api.outputs(&id).await;
    assert_eq!(read(&outputs, "out"), "run\n");
    assert!(matches!(&warnings[..], [only] if only.contains("could not be saved in time")), "{warnings:?}");
}

#[tokio::test]
async fn a_pod_waits_for_an_absent_gateway_for_longer_than_the_staging_timeout() {
    let bed = Kubernetes::new().await;
    let faults = Faults::armed_with(Fault::HaltAfterSubmit);
    bed.site().edit("stuck_after", "staging_timeout = '1s'\ncollection_timeout = '1h'\nstuck_after");
    let gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let id = api.submit(&merged(&bed.shell("echo kept > out"), &json!({"outputs": ["out"]}))).await;
    faults.wait_until_triggered().await;
    gateway.stop().await;
    let is_holding = |pod: &Value| {
        let states = &pod["status"]["containerStatuses"];
        states[0]["state"]["terminated"].is_object() && states[1]["state"]["running"].is_object()
    };
    let pod = eventually(async || ok_if(bed.object("pods", &id).await, is_holding)).await;
    // This command fails if the collector exits meanwhile.
    bed.kubectl(&format!("exec {} -c tolvo-collect -- sleep 4", pod["metadata"]["name"].as_str().unwrap()))
        .await;

    let _gateway = bed.site().start().await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(read(api.outputs(&id).await.0, "out"), "kept\n");
}

#[tokio::test]
#[ignore = "it takes a minute; `tests/run full` runs it"]
async fn a_log_that_rotates_before_its_first_read_says_that_output_may_be_missing() {
    let bed = Kubernetes::new().await;
    let faults = Faults::armed_with(Fault::HaltAfterSubmit);
    let gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let script = "echo first; yes $(seq 1000) | head -c 12000000; echo; sleep 40; echo last";
    let id = api.submit(&bed.shell(script)).await;
    faults.wait_until_triggered().await;
    gateway.stop().await;
    bed.kubectl(&format!("wait job -l tolvo/job={id} --for=condition=Complete --timeout=140s")).await;

    let _gateway = bed.site().start().await;
    let log = api.full_log_text(&id).await;
    assert!(log.starts_with("[tolvo: output may be missing here;"), "{log:.200}");
    assert!(log.ends_with("last\n") && !log.contains("first\n"));
}
