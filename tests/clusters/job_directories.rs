//! Tests of a `job_dir` outside the home, and of compute nodes that have no home directories.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use serde_json::{Value, json};
use tempfile::TempDir;
use tolvo_tests::{Api, Faults, SlurmBed, conformance::run_cleanup, merged, shell};

use crate::slurm_bed::{SSH_PORT, admin, share_the_bed, site_at};

/// Returns a directory in which every account may create its own, as in a site's scratch space.
fn scratch_space() -> TempDir {
    let scratch = tempfile::tempdir_in("/tmp").unwrap();
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o1777)).unwrap();
    scratch
}

fn job_dir_setting(job_dir: &Path) -> String {
    format!("job_dir = '{}'", job_dir.display())
}

async fn owner_and_mode(path: &Path) -> String {
    admin(&format!("stat -c '%U %a' {}", path.display())).await
}

async fn submit_with_upload(api: &Api, script: &str) -> String {
    let bundle = api.upload(&[("data", "uploaded\n")]).await;
    api.submit(&merged(&shell(script), &json!({"bundle": bundle}))).await
}

#[tokio::test]
async fn accounts_that_share_a_job_dir_each_get_a_private_directory_in_it() {
    let _bed_guard = share_the_bed().await;
    let scratch = scratch_space();
    let shared = scratch.path().join("tolvo/jobs");
    let site = site_at(SSH_PORT, &job_dir_setting(&shared));
    let _gateway = site.start().await;

    for (member, account) in [("ada", "alice0"), ("mel", "bob0")] {
        let api = site.api(member);
        let id = submit_with_upload(&api, "cat data; pwd").await;
        let log = api.full_log_text(&id).await;
        assert!(log.starts_with(&format!("uploaded\n{}/{account}/tolvo-{id}-", shared.display())), "{log}");
        assert_eq!(owner_and_mode(&shared.join(account)).await, format!("{account} 700"));
    }
    // The polling account owns the shared directories, although another account ran the first job.
    assert_eq!(owner_and_mode(&shared).await, "bob0 1777");
    assert_eq!(owner_and_mode(shared.parent().unwrap()).await, "bob0 1777");
}

#[tokio::test]
async fn a_job_dir_inside_a_private_directory_stays_private() {
    let _bed_guard = share_the_bed().await;
    let scratch = scratch_space();
    admin(&format!("install -d -o alice0 -m 755 {}/own", scratch.path().display())).await;
    let job_dir = scratch.path().join("own/jobs");
    let site = site_at(SSH_PORT, &job_dir_setting(&job_dir));
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&shell("true")).await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(fs::metadata(&job_dir).unwrap().mode() & 0o022, 0);
}

#[tokio::test]
async fn a_directory_that_another_account_has_made_in_this_ones_name_is_not_used() {
    let _bed_guard = share_the_bed().await;
    let scratch = scratch_space();
    let foreign = scratch.path().join("alice0");
    admin(&format!("install -d -o bob0 -m 777 {}", foreign.display())).await;
    let site = site_at(SSH_PORT, &job_dir_setting(&scratch.path().join("{user}/tolvo")));
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&shell("echo ran")).await;
    let says_why = |job: &Value| {
        job["waiting"]["message"]
            .as_str()
            .is_some_and(|message| message.contains("belongs to another account"))
    };
    api.wait_until(&id, says_why).await;

    // This fails unless the directory is still empty.
    fs::remove_dir(&foreign).unwrap();
    assert_eq!(api.full_log_text(&id).await, "ran\n");
}

/// Version 0.1 put attempts directly into an absolute `job_dir`. The first gateway here makes that layout in
/// `SCRATCH/alice0`, and the second one has that directory as its `job_dir`.
#[tokio::test]
async fn an_attempt_that_runs_directly_in_a_shared_job_dir_is_followed_to_its_end_and_cleaned() {
    let _bed_guard = share_the_bed().await;
    let scratch = scratch_space();
    let job_dir = scratch.path().join("alice0");
    let gate = scratch.path().join("gate");
    let site = site_at(SSH_PORT, &job_dir_setting(&scratch.path().join("{user}")));
    let faults = Faults::default();
    let gateway = site.start_with(&faults).await;
    let api = site.api("ada");

    let script = format!("echo before; until [ -e {} ]; do sleep 0.1; done; cat data", gate.display());
    let id = submit_with_upload(&api, &script).await;
    api.wait_for_log_text(&id, "before\n").await;
    gateway.stop().await;

    site.edit("{user}", "alice0");
    let _gateway = site.start_with(&faults).await;
    fs::write(&gate, "").unwrap();
    assert_eq!(api.full_log_text(&id).await, "before\nuploaded\n");
    api.wait_for_state(&id, "succeeded").await;

    // The first gateway has also made a cache there, which version 0.1 never did.
    let find_attempt = format!(
        "find {} -name cache -prune -o -name 'tolvo-{id}-*' -printf '%y\\n' | sort",
        job_dir.display()
    );
    assert_eq!(admin(&find_attempt).await, "d\nl");
    run_cleanup(&faults).await;
    assert_eq!(admin(&find_attempt).await, "");
}

#[tokio::test]
async fn jobs_run_on_nodes_that_have_no_home() {
    let bed = SlurmBed::STRICT;
    let site = bed.site(&job_dir_setting(&bed.path("scratch/{user}/tolvo")));
    let _gateway = site.start().await;
    // An imported script is sent with no memory option, which this site would refuse.
    let job = |lines: &str, overrides: Value| {
        let script = format!("#!/bin/sh\ntest ! -e \"$HOME\" || exit 9\n{lines}");
        let spec =
            json!({"script": script, "imported_from": "slurm", "native": {"slurm": {"constraint": "cpu"}}});
        merged(&spec, &overrides)
    };

    // The account of `mel` has tcsh.
    let api = site.api("mel");
    let in_scratch = json!({"workdir": bed.path("scratch/bob60")});
    let id = api.submit(&job("test \"$PWD\" = \"$SCRATCH\" && mytool", in_scratch)).await;
    assert_eq!(api.full_log_text(&id).await, "mytool ran\n");

    let api = site.api("ada");
    let id = api.submit(&job("echo 42 >answer; pwd", json!({"outputs": ["answer"]}))).await;
    let log = api.full_log_text(&id).await;
    assert!(log.starts_with(bed.path("scratch/alice60/tolvo").to_str().unwrap()), "{log}");
    let (outputs, _) = api.outputs(&id).await;
    assert_eq!(fs::read_to_string(outputs.path().join("answer")).unwrap(), "42\n");
    let job_files = api.wait_for_state(&id, "succeeded").await["files"].to_string();
    assert!(job_files.contains(log.trim()), "{job_files}");

    let id = api.submit(&job("echo ran", json!({"workdir": "~/project"}))).await;
    api.wait_for_failure(&id, "exit_code").await;
    assert_eq!(api.full_log_text(&id).await, "tolvo: cannot enter the working directory ./project\n");
}
