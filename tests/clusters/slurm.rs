//! Tests of the Slurm backend on a healthy cluster.

use std::fs;

use serde_json::{Value, json};
use tolvo_tests::{conformance::Target, conformance_tests, merged, shell};

use crate::slurm_bed::{
    SSH_PORT, Slurm, admin, attempt_directories, share_the_bed, site_at, trust_host, until_forgotten,
    until_native_id,
};

conformance_tests!(Slurm::new().await);
tolvo_tests::worker_tests!(Slurm::new().await);

/// Returns the spec of a job that runs `script`, with `overrides` merged in.
fn shell_with(script: &str, overrides: Value) -> Value {
    merged(&shell(script), &overrides)
}

#[tokio::test]
async fn pools_are_discovered_although_the_login_shell_prints_a_banner() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let cluster = api.wait_for_health("dgx", "healthy").await;
    let describe = |pool: &Value| {
        let accelerator = &pool["accelerator"];
        json!([
            pool["name"],
            accelerator["model"],
            accelerator["mig"],
            accelerator["count"],
            pool["max_time"]
        ])
    };
    let pools = cluster["pools"].as_array().unwrap().iter().map(describe).collect::<Value>();
    assert_eq!(
        pools,
        json!([
            ["cpu", null, null, null, "4h"],
            ["prod10", "a100", "1g.10gb", 10, "1d"],
            ["prod20", "a100", "2g.20gb", 4, "1d"],
            ["prod40", "a100", "3g.40gb", 1, "1d"],
            ["prod80", "a100", null, 1, "1d"],
        ])
    );
}

#[tokio::test]
async fn each_member_runs_as_their_own_account_in_a_login_environment_with_the_requested_resources() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let script = "echo $(id -un) $(basename $PWD) $FROM_PROFILE $SLURM_CPUS_ON_NODE $SLURM_MEM_PER_NODE $LC_ALL$SLURM_TIME_FORMAT";
    let resources = json!({"resources": {"cpus_per_task": 4, "memory": "24GB", "time": "29s"}});
    for (member, account) in [("ada", "alice0"), ("mel", "bob0")] {
        let api = slurm.site().api(member);
        let id = api.submit(&shell_with(script, resources.clone())).await;
        assert_eq!(api.full_log_text(&id).await, format!("{account} {account} yes 4 22889\n"));
        let job = api.wait_for_state(&id, "succeeded").await;
        assert_eq!(job["allocated"]["cpus"], 4);
        assert_eq!(job["allocated"]["memory"], "22889Mi");
    }
}

#[tokio::test]
async fn exit_codes_and_signals_are_reported_unchanged() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let mut jobs = Vec::new();
    for (script, code) in [
        ("exit 137", 137),
        ("exit 200", 200),
        ("exit 97", 97),
        ("kill -SEGV $$", 139),
        ("sleep 1; kill -9 0", 137),
    ] {
        jobs.push((api.submit(&shell(&format!("echo up; {script}"))).await, code));
    }

    for (id, code) in jobs {
        assert_eq!(api.wait_for_failure(&id, "exit_code").await["exit_code"], code);
        assert!(api.full_log_text(&id).await.starts_with("up\n"));
    }
}

#[tokio::test]
async fn a_job_that_exceeds_its_memory_fails_as_out_of_memory() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let memory_hog = "x=$(head -c 200000000 /dev/zero | tr '\\0' x); sleep 120";
    let id = api.submit(&shell_with(memory_hog, json!({"resources": {"memory": "50Mi"}}))).await;
    api.wait_for_failure(&id, "out_of_memory").await;
}

#[tokio::test]
async fn a_job_that_exits_zero_at_its_time_limit_still_fails() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let script = "trap 'exit 0' TERM; echo up; sleep 300 & wait";
    let id = api.submit(&shell_with(script, json!({"resources": {"time": "29s"}}))).await;
    api.wait_for_log_text(&id, "up").await;
    let native_id = until_native_id(&api, &id).await;
    assert_eq!(admin(&format!("squeue -h -j {native_id} -o %l")).await, "1:00");

    admin(&format!("scontrol update JobId={native_id} EndTime=now+1")).await;
    api.wait_for_failure(&id, "time_limit").await;
}

#[tokio::test]
async fn a_missed_deadline_is_reported_as_a_time_limit() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let overrides = json!({
        "resources": {"time": "1m"},
        "native": {"slurm": {"hold": true, "deadline": "now+10minutes"}},
    });
    let id = api.submit(&shell_with("true", overrides)).await;
    let native_id = until_native_id(&api, &id).await;

    admin(&format!(
        "scontrol update JobId={native_id} Deadline=now+3; sleep 4; scontrol release {native_id} || true"
    ))
    .await;
    assert!(api.wait_for_failure(&id, "time_limit").await["started_at"].is_null());
}

#[tokio::test]
async fn an_administrators_suspend_and_cancel_are_reported() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let id = api.submit(&shell("sleep 300")).await;
    api.wait_for_state(&id, "running").await;
    let native_id = until_native_id(&api, &id).await;

    admin(&format!("scontrol suspend {native_id}")).await;
    let suspended = api.wait_until(&id, |job| job["attempts"][0]["native_state"] == "SUSPENDED").await;
    assert_eq!(suspended["state"], "running");

    admin(&format!("scontrol resume {native_id}; scancel {native_id}")).await;
    assert_eq!(api.wait_for_state(&id, "cancelled").await["cancel_requested"], false);
}

#[tokio::test]
async fn a_requeued_job_goes_back_to_pending_and_appends_to_its_log() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let script = r#"trap 'exit 0' TERM; echo "run ${SLURM_RESTART_COUNT:-0}"; [ -n "$SLURM_RESTART_COUNT" ] || { sleep 300 & wait; }"#;
    let id = api.submit(&shell(script)).await;
    api.wait_for_log_text(&id, "run 0").await;

    let native_id = until_native_id(&api, &id).await;
    admin(&format!("scontrol requeue {native_id}")).await;
    api.wait_for_waiting_reason(&id, "requeued").await;

    let job = api.wait_for_state(&id, "succeeded").await;
    assert_eq!(job["native_id"], json!(native_id));
    assert_eq!(job["attempts"][0]["restarts"], 1);
    assert_eq!(api.full_log_text(&id).await, "run 0\nrun 1\n");
}

#[tokio::test]
async fn a_job_that_slurm_has_forgotten_ends_by_its_status_file_or_is_lost() {
    let slurm = Slurm::new().await;
    let gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let gate_file = format!("/tmp/tolvo-gate-{}", rand::random::<u64>());
    let mut ids = Vec::new();
    for ending in ["echo done", "exit 3", "kill -9 0"] {
        let id = api.submit(&shell(&format!("until [ -e {gate_file} ]; do sleep 0.2; done; {ending}"))).await;
        api.wait_for_state(&id, "running").await;
        ids.push(id);
    }

    gateway.stop().await;
    fs::write(&gate_file, "").unwrap();
    for id in &ids {
        until_forgotten(id).await;
    }
    fs::remove_file(gate_file).unwrap();

    let _gateway = slurm.site().start().await;
    api.wait_for_state(&ids[0], "succeeded").await;
    assert_eq!(api.full_log_text(&ids[0]).await, "done\n");
    assert_eq!(api.wait_for_failure(&ids[1], "exit_code").await["exit_code"], 3);
    api.wait_for_failure(&ids[2], "lost").await;
}

#[tokio::test]
async fn a_job_whose_directory_is_missing_fails_without_running() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let id = api.submit(&shell_with("echo ran", slurm.stay_pending_overlay(&api).await)).await;
    api.wait_for_waiting_reason(&id, "on_hold").await;

    fs::remove_dir_all(&attempt_directories(&id)[0]).unwrap();
    let native_id = until_native_id(&api, &id).await;
    admin(&format!("scontrol release {native_id}")).await;
    api.wait_for_failure(&id, "node_failure").await;
    assert_eq!(api.full_log_text(&id).await, "");
}

#[tokio::test]
async fn a_job_that_slurm_refuses_or_would_never_start_is_rejected_with_slurms_message() {
    let _bed_guard = share_the_bed().await;
    let site = site_at(SSH_PORT, "pools.cpu.max_time = '9h'");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let refused = api.submit(&shell_with("true", json!({"native": {"slurm": {"constraint": "nope"}}}))).await;
    let too_long = api.submit(&shell_with("true", json!({"resources": {"time": "5h"}}))).await;
    // Slurm reports `PartitionConfig` until its next scheduling pass, and `PartitionTimeLimit` afterwards.
    for (id, message) in [(&refused, "Invalid feature specification"), (&too_long, "Slurm: Partition")] {
        let job = api.wait_for_failure(id, "rejected").await;
        assert!(job["failure"]["message"].as_str().unwrap().contains(message), "{job:#}");
        assert_eq!(api.full_log_text(id).await, "");
    }
    assert!(!admin("squeue -h -t pending -o %j").await.contains(&too_long));

    let reboot = shell_with("true", json!({"native": {"slurm": {"reboot": true}}}));
    api.post_job(&reboot).await.problem(422, "cannot_run");
}

#[tokio::test]
async fn other_users_jobs_with_misleading_names_do_not_disturb_polling() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let id = api.submit(&shell_with("echo ran", slurm.stay_pending_overlay(&api).await)).await;
    let native_id = until_native_id(&api, &id).await;
    let name = api.job(&id).await["attempts"][0]["native_name"].as_str().unwrap().to_owned();

    // One job's name imitates a row of `squeue` output, and the other job has the same name as ours.
    let sbatch = "runuser -u bob0 -- sbatch --parsable -D /tmp -o /dev/null --wrap true";
    let garbled = admin(&format!("{sbatch} --hold -J $'a|b\\n{native_id}|{name}|alice0|FAILED\\xff'")).await;
    admin(&format!("{sbatch} --wait -J {name}")).await;

    admin(&format!("scontrol release {native_id}")).await;
    assert_eq!(api.wait_for_state(&id, "succeeded").await["native_id"], native_id);
    assert_eq!(api.full_log_text(&id).await, "ran\n");
    admin(&format!("scancel {garbled}")).await;
}

#[tokio::test]
async fn a_host_with_an_unexpected_key_is_refused() {
    let slurm = Slurm::new().await;
    trust_host(slurm.site(), SSH_PORT, "id_ed25519.pub");
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let error = api.wait_for_health("dgx", "unreachable").await["error"].to_string();
    assert!(error.contains("host key is unknown or has changed"), "{error}");
    assert!(!error.contains("127.0.0.1"), "{error}");
}

#[tokio::test]
async fn a_job_whose_account_cannot_log_in_waits_with_the_cause_and_blocks_no_other_job() {
    let _bed_guard = share_the_bed().await;
    let site = site_at(SSH_PORT, "");
    // This account belongs to the campus test bed, so it does not accept this gateway's key.
    site.edit("mel = 'bob0'", "mel = 'bob20'");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let locked_out = site.api("mel").submit(&shell("true")).await;
    let message = api.wait_for_waiting_reason(&locked_out, "cluster_unreachable").await;
    assert!(message.contains("does not accept the gateway's SSH key"));

    let other_job = api.submit(&shell("true")).await;
    api.wait_for_state(&other_job, "succeeded").await;
    assert_eq!(api.cancel(&locked_out).await.expect(200)["state"], "cancelled");
}

#[tokio::test]
async fn a_job_that_renames_itself_is_still_tracked_and_cancelled() {
    let _bed_guard = share_the_bed().await;
    let site = site_at(SSH_PORT, "");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let rename =
        "scontrol update JobId=$SLURM_JOB_ID \"JobName=$(printf 'so|l\\nve')\" Comment=mine && echo renamed";
    let id = api.submit(&shell(&format!("{rename}; sleep 8; echo later; exec sleep 300"))).await;
    // The job sleeps for longer than `lost_after`, so it would be lost if polling missed it.
    api.wait_for_log_text(&id, "renamed\nlater\n").await;
    assert_eq!(api.job(&id).await["state"], "running");

    api.stop(&id).await;
    let native_id = until_native_id(&api, &id).await;
    let state = admin(&format!("squeue -h -t all -j {native_id} -o %T || true")).await;
    assert!(["CANCELLED", ""].contains(&state.as_str()), "{state}");
}
