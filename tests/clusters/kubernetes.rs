//! Tests of the Kubernetes backend in namespaces that do not use Kueue.

use std::{collections::BTreeSet, fs, os::unix::fs::PermissionsExt, time::Duration};

use serde_json::{Value, json};
use tolvo_model::Timestamp;
use tolvo_tests::{Api, Fault, Faults, conformance::Target, conformance_tests, eventually, merged, ok_if};

use crate::kubernetes_bed::{Kubernetes, kubectl};

conformance_tests!(Kubernetes::new().await);
tolvo_tests::worker_tests!(Kubernetes::new().await);

const LONG_RUNNING_SCRIPT: &str = "echo up; exec sleep 300";

async fn submit_script(bed: &Kubernetes, api: &Api, script: &str, overrides: Value) -> String {
    api.submit(&merged(&bed.shell(script), &overrides)).await
}

/// Submits a job that prints `up` and then sleeps. Returns its id once it is running.
async fn start_long_running_job(bed: &Kubernetes, api: &Api) -> String {
    let id = submit_script(bed, api, LONG_RUNNING_SCRIPT, json!({})).await;
    api.wait_for_log_text(&id, "up").await;
    id
}

#[tokio::test]
async fn accelerators_and_allowed_host_settings_reach_the_pod() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let host_settings =
        json!({"kubernetes": {"host_network": true, "host_ipc": true, "capabilities": ["SYS_NICE"]}});
    for (accelerator, resource) in [("gpu:2", "nvidia.com/gpu"), ("1g.10gb:2", "nvidia.com/mig-1g.10gb")] {
        let overrides = json!({"resources": {"accelerator": accelerator}, "native": host_settings});
        let id = submit_script(&bed, &api, "true", overrides).await;
        api.wait_for_state(&id, "succeeded").await;
        let pod = bed.object("pods", &id).await["spec"].take();
        assert_eq!(pod["containers"][0]["resources"]["limits"][resource], "2");
        assert_eq!(pod["hostNetwork"], true);
        assert_eq!(pod["hostIPC"], true);
        assert_eq!(pod["containers"][0]["securityContext"], json!({"capabilities": {"add": ["SYS_NICE"]}}));
        assert!(pod["volumes"].is_null(), "the pod has a service account token: {pod:#}");
    }

    let not_allowed =
        bed.spec(json!({"command": ["true"], "native": {"kubernetes": {"capabilities": ["SYS_ADMIN"]}}}));
    let refusal = api.post_job(&not_allowed).await.problem(422, "cannot_run");
    assert!(refusal.to_string().contains("capability:SYS_ADMIN"));
}

#[tokio::test]
async fn an_oom_kill_is_the_cause_even_if_the_command_exits_zero() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let memory_hog = "dd if=/dev/zero of=/dev/null bs=200M count=1";
    let little_memory = json!({"resources": {"memory": "32Mi"}});
    let main_killed =
        submit_script(&bed, &api, &format!("sleep 1; exec {memory_hog}"), little_memory.clone()).await;
    let child_killed =
        submit_script(&bed, &api, &format!("sleep 1; {memory_hog}; sleep 1"), little_memory).await;

    assert_eq!(api.wait_for_failure(&main_killed, "out_of_memory").await["exit_code"], 137);
    assert_eq!(api.wait_for_failure(&child_killed, "out_of_memory").await["exit_code"], 0);
}

#[tokio::test]
async fn a_job_that_exits_zero_at_its_time_limit_still_fails_and_keeps_its_log() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = "trap 'exit 0' TERM; echo up; sleep 300 & wait";
    let limited_by_spec = submit_script(&bed, &api, script, json!({"resources": {"time": "20s"}})).await;
    let limited_by_admin = start_long_running_job(&bed, &api).await;
    bed.patch_job(&limited_by_admin, json!({"activeDeadlineSeconds": 1})).await;

    for id in [limited_by_admin, limited_by_spec] {
        api.wait_for_failure(&id, "time_limit").await;
        assert_eq!(api.full_log_text(&id).await, "up\n");
    }
}

#[tokio::test]
async fn an_unschedulable_pod_says_why() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = submit_script(&bed, &api, "true", json!({"resources": {"accelerator": "gaudi:9"}})).await;
    assert!(api.wait_for_waiting_reason(&id, "nodes_unavailable").await.contains("is too small"));
    assert_eq!(api.cluster("eks").await["basis"], "declared");

    api.cancel(&id).await.expect(200);
    api.wait_for_state(&id, "cancelled").await;
    assert!(!bed.has_leftovers(&id).await);
}

#[tokio::test]
async fn an_image_that_cannot_be_pulled_is_reported_at_once_and_fails_after_the_grace_period() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let missing = submit_script(&bed, &api, "true", json!({"image": "127.0.0.1:1/missing:1"})).await;
    assert!(api.wait_for_waiting_reason(&missing, "image_pull").await.contains("127.0.0.1:1/missing:1"));
    api.wait_for_finding(&missing, "image_pull").await;

    let malformed = submit_script(&bed, &api, "true", json!({"image": "Not::An/Image"})).await;
    for id in [missing, malformed] {
        api.wait_for_failure(&id, "image").await;
        assert!(!bed.has_leftovers(&id).await);
        assert!(api.full_log(&id).await.is_empty());
    }
}

#[tokio::test]
async fn a_resource_quota_holds_the_job_until_it_is_lifted() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    bed.kubectl("create quota small --hard=requests.memory=1Mi").await;
    eventually(async || {
        ok_if(bed.kubectl("get quota small -o jsonpath={.status.used}").await, |used| !used.is_empty())
    })
    .await;

    let id = submit_script(&bed, &api, "true", json!({})).await;
    assert!(api.wait_for_waiting_reason(&id, "quota").await.contains("exceeded quota: small"));
    api.wait_for_finding(&id, "resource_quota").await;

    bed.kubectl("delete quota small").await;
    api.wait_for_state(&id, "succeeded").await;
}

#[tokio::test]
async fn a_job_that_violates_pod_security_is_rejected_with_its_message() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    bed.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=baseline", bed.namespace))
        .await;
    let compliant = submit_script(&bed, &api, "true", json!({})).await;
    api.wait_for_state(&compliant, "succeeded").await;

    let id =
        submit_script(&bed, &api, "true", json!({"native": {"kubernetes": {"host_network": true}}})).await;
    assert!(api.wait_for_waiting_reason(&id, "cannot_start").await.contains("violates PodSecurity"));
    api.wait_for_finding(&id, "pod_security").await;
    api.wait_for_failure(&id, "rejected").await;
}

#[tokio::test]
async fn a_job_is_rejected_when_the_gateway_has_no_access_to_the_namespace() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    bed.kubectl("delete rolebinding tolvo").await;
    let id = submit_script(&bed, &api, "true", json!({})).await;
    let job = api.wait_for_failure(&id, "rejected").await;
    assert!(job["failure"]["message"].as_str().unwrap().contains("forbidden"), "{job:#}");
}

#[tokio::test]
async fn a_cancel_that_comes_after_the_end_keeps_the_result_and_the_log() {
    let bed = Kubernetes::new().await;
    let faults = Faults::armed_with(Fault::HaltAfterSubmit);
    let gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let id = submit_script(&bed, &api, "echo ran", json!({})).await;
    faults.wait_until_triggered().await;
    api.cancel(&id).await.expect(200);
    gateway.stop().await;
    bed.kubectl(&format!("wait job -l tolvo/job={id} --for=condition=Complete --timeout=120s")).await;

    let _gateway = bed.site().start().await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(api.full_log_text(&id).await, "ran\n");
}

#[tokio::test]
async fn cancelling_a_pod_while_it_starts_loses_no_output() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let cancel_after = async |milliseconds| {
        let id = submit_script(&bed, &api, "trap exit TERM; echo up; sleep 300 & wait", json!({})).await;
        api.wait_until(&id, |job| job["native_id"].is_string()).await;
        tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        api.cancel(&id).await.expect(200);
        let job = api.wait_for_state(&id, "cancelled").await;
        let expected_log = if job["started_at"].is_null() { "" } else { "up\n" };
        assert_eq!(api.full_log_text(&id).await, expected_log);
    };
    futures::future::join_all([0, 400, 800, 1200, 1600, 2000].map(&cancel_after)).await;
}

#[tokio::test]
async fn a_pod_that_fills_its_disk_is_evicted_with_the_message() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let limits = json!([{"type": "Container", "default": {"ephemeral-storage": "1Mi"}}]);
    bed.apply(json!({
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "disk"},
        "spec": {"limits": limits},
    }))
    .await;

    let id =
        submit_script(&bed, &api, "head -c 5000000 /dev/zero >/tmp/big; exec sleep 300", json!({})).await;
    let job = api.wait_for_failure(&id, "preempted").await;
    assert!(job["failure"]["message"].as_str().unwrap().contains("ephemeral"));
}

#[tokio::test]
async fn a_pod_that_is_deleted_or_evicted_is_preempted_and_its_log_outlives_it() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let deleted = start_long_running_job(&bed, &api).await;
    let evicted = start_long_running_job(&bed, &api).await;

    bed.kubectl(&format!("delete pod -l tolvo/job={deleted}")).await;
    let pod = bed.name_of("pods", &evicted).await;
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}).to_string();
    let evict = format!("create --raw /api/v1/namespaces/{}/pods/{pod}/eviction -f -", bed.namespace);
    kubectl(&bed.namespace, &evict, &eviction).await;

    for id in [deleted, evicted] {
        api.wait_for_failure(&id, "preempted").await;
        assert_eq!(api.full_log_text(&id).await, "up\n");
    }
}

#[tokio::test]
async fn a_job_deleted_by_hand_is_lost_and_an_orphaned_pod_is_still_cancelled() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let deleted = start_long_running_job(&bed, &api).await;
    let orphaned = start_long_running_job(&bed, &api).await;
    bed.kubectl(&format!("delete job -l tolvo/job={deleted}")).await;
    bed.kubectl(&format!("delete job -l tolvo/job={orphaned} --cascade=orphan")).await;

    api.wait_for_failure(&deleted, "lost").await;
    assert_eq!(api.cancel(&orphaned).await.expect(200)["state"], "running");
    api.wait_for_state(&orphaned, "cancelled").await;
    assert!(!bed.has_leftovers(&orphaned).await);
}

#[tokio::test]
async fn a_job_that_ran_and_was_deleted_before_its_submission_was_confirmed_is_not_resubmitted() {
    let bed = Kubernetes::new().await;
    let faults = Faults::armed_with(Fault::HaltAfterSubmit);
    let gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let id = submit_script(&bed, &api, "true", json!({})).await;
    faults.wait_until_triggered().await;
    gateway.stop().await;
    bed.kubectl(&format!("wait job -l tolvo/job={id} --for=condition=Complete --timeout=120s")).await;
    bed.kubectl(&format!("delete job -l tolvo/job={id} --cascade=foreground")).await;

    let _gateway = bed.site().start().await;
    api.wait_for_failure(&id, "lost").await;
}

#[tokio::test]
async fn output_that_was_never_copied_is_marked_as_missing() {
    let bed = Kubernetes::new().await;
    let gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = start_long_running_job(&bed, &api).await;
    gateway.stop().await;
    bed.kubectl(&format!("delete pod -l tolvo/job={id}")).await;

    let _gateway = bed.site().start().await;
    assert!(api.full_log_text(&id).await.starts_with("up\n\n[tolvo: output is missing here"));
}

#[tokio::test]
async fn a_log_stays_complete_across_log_rotation() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    // Every ten seconds, the kubelet rotates any log file that is larger than 10 MiB.
    let script = "echo up; sleep 3; for n in $(seq 12); do head -c 1000000 /dev/zero | tr '\\0' x; echo; done; sleep 14; echo end";
    let id = submit_script(&bed, &api, script, json!({"resources": {"cpus_per_task": 0.4}})).await;
    let expected = format!("up\n{}end\n", format!("{}\n", "x".repeat(1_000_000)).repeat(12));
    let log = api.full_log_text(&id).await;
    assert!(
        log == expected,
        "got {} bytes of {}, ending {:?}",
        log.len(),
        expected.len(),
        &log[log.len().saturating_sub(120)..]
    );

    let kubelet_log = bed.kubectl(&format!("logs -l tolvo/job={id} --tail=-1")).await;
    assert!(kubelet_log.len() < 10_000_000, "the log was not rotated");
}

#[tokio::test]
async fn the_orphan_sweep_deletes_only_the_config_map_of_an_attempt_that_was_never_submitted() {
    let bed = Kubernetes::new().await;
    let faults = Faults::armed_with(Fault::HaltAfterPrepare);
    let gateway = bed.site().start_with(&faults).await;
    let api = bed.site().api("ada");

    let id = submit_script(&bed, &api, "true", json!({})).await;
    faults.wait_until_triggered().await;
    gateway.stop().await;

    let _gateway = bed.site().start().await;
    let submitted_name = api.wait_for_state(&id, "succeeded").await["native_id"].clone();

    let orphan = faults.last_launch();
    let soon = Timestamp::now() + Duration::from_secs(5);
    // Runs a sweep, and returns how many of the job's ConfigMaps are left.
    let sweep = async |known_attempts, cutoff| {
        faults
            .backend()
            .capabilities()
            .orphan_sweep
            .unwrap()
            .sweep(&orphan.assignment.access, &known_attempts, cutoff)
            .await
            .unwrap();
        bed.objects("configmaps", &id).await.len()
    };
    assert_eq!(sweep(BTreeSet::new(), Timestamp::UNIX_EPOCH).await, 2, "a recent orphan must be kept");
    assert_eq!(sweep([orphan.name.clone()].into(), soon).await, 2, "a known attempt must be kept");
    assert_eq!(sweep(BTreeSet::new(), soon).await, 1);
    assert_eq!(bed.object("configmaps", &id).await["metadata"]["name"], submitted_name);
}

#[tokio::test]
async fn exec_credentials_are_renewed_and_a_401_is_an_outage() {
    let bed = Kubernetes::new().await;
    let directory = bed.site().directory();
    let kubeconfig = fs::read_to_string(bed.kubeconfig()).unwrap();
    let token = kubeconfig.split('"').nth(1).unwrap();

    // The plugin is a stand-in for `aws eks get-token`. Each token that it returns is about to expire.
    let credential = r#"{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential", "status": {"token": "%s", "expirationTimestamp": "%s"}}"#;
    let plugin =
        format!("#!/bin/sh\nprintf '{credential}' \"$(cat \"$1\")\" \"$(date -u -d +62seconds +%FT%TZ)\"\n");
    let plugin_file = directory.join("get-token");
    let token_file = directory.join("token");
    fs::write(&plugin_file, plugin).unwrap();
    fs::set_permissions(&plugin_file, PermissionsExt::from_mode(0o700)).unwrap();
    fs::write(&token_file, token).unwrap();
    let exec = json!({
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": plugin_file,
        "args": [token_file],
    });
    fs::write(bed.kubeconfig(), kubeconfig.replace(&format!("token: \"{token}\""), &format!("exec: {exec}")))
        .unwrap();

    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = start_long_running_job(&bed, &api).await;

    fs::write(&token_file, "revoked").unwrap();
    let stale = api.wait_until(&id, |job| job["poll_error"].is_string()).await;
    assert!(stale["state"] == "running", "{stale:#}");
    assert!(stale["poll_error"].as_str().unwrap().contains("credentials"), "{stale:#}");
    api.wait_for_health("eks", "unreachable").await;

    api.cancel(&id).await.expect(200);
    fs::write(&token_file, token).unwrap();
    api.wait_for_state(&id, "cancelled").await;
}
