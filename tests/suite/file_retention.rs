//! The files that jobs leave on a cluster: where they are kept, who can download them, and when
//! they are removed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use tokio::process::Command;
use tolvo_archive::ExistingFiles;
use tolvo_tests::{Api, Fault, Faults, Site, conformance::run_cleanup, eventually, merged, ok_if, output_of};

use crate::{logged_in_cli, shell, site};

/// Uploads two small files, and returns the spec of a job that runs `script` among them.
async fn job_with_upload(api: &Api, script: &str, overrides: Value) -> Value {
    let bundle = api.upload(&[("src/train.py", "print()"), ("notes", "old\n")]).await;
    merged(&merged(&shell(script), &json!({"bundle": bundle})), &overrides)
}

fn directory_of(job: &Value) -> PathBuf {
    job["files"][0]["directory"].as_str().unwrap_or_else(|| panic!("{job:#}")).into()
}

/// Every path under `directory`, sorted and separated by spaces.
async fn list_tree(directory: &Path) -> String {
    let mut find = Command::new("sh");
    find.args(["-c", "find . -mindepth 1 | LC_ALL=C sort | xargs"]).current_dir(directory);
    output_of(&mut find, "").await
}

#[tokio::test]
async fn files_can_be_downloaded_after_a_missing_or_mistyped_collect() {
    let site = site();
    let faults = Faults::default();
    let _gateway = site.start_with(&faults).await;
    let tolvo = logged_in_cli(&site, "ada").with_working_directory(site.directory());

    let code = site.create_directory("code", &[("train.py", "")]);
    let script = "mkdir ckpt; echo weights > ckpt/last.pt";
    let run = tolvo
        .run(&["run", "--json", "--upload", &code, "--collect", "ckpts/", "--", "sh", "-c", script])
        .await;
    let job: Value = serde_json::from_str(&run.expect(0)).unwrap();
    let id = job["id"].as_str().unwrap();
    let location = format!("1 file (8B) in here:{}", directory_of(&job).display());
    assert!(run.stderr.contains(&location), "{}", run.stderr);
    assert!(run.stderr.contains("--list"), "{}", run.stderr);
    assert!(tolvo.run(&["show", id]).await.expect(0).contains(&location));
    run_cleanup(&faults).await;

    let without_paths = tolvo.run(&["download", id]).await;
    assert!(without_paths.expect(1).is_empty(), "{without_paths:?}");
    assert!(without_paths.stderr.contains("--list"), "{without_paths:?}");
    assert_eq!(tolvo.run(&["download", id, "--list"]).await.expect(0), "SIZE  PATH\n8B    ckpt/last.pt\n");

    tolvo.run(&["download", id, "ckpt", "--to", "out"]).await.expect(0);
    assert_eq!(fs::read_to_string(site.directory().join("out/ckpt/last.pt")).unwrap(), "weights\n");
    let partial = tolvo.run(&["download", id, "ckpt", "nothing", "--to", "out"]).await;
    assert!(partial.expect(1).is_empty(), "{partial:?}");
    assert!(partial.stderr.contains("`nothing` matches no file"), "{partial:?}");
    assert_eq!(list_tree(&site.directory().join("out")).await, "./ckpt ./ckpt/last.pt");
    assert!(tolvo.run(&["download", id, "../claim"]).await.stderr.contains("no path inside"));

    let other_user = logged_in_cli(&site, "mel").with_working_directory(site.directory());
    for command in [&["download", id, "ckpt"][..], &["download", id, "--list"], &["clean", id]] {
        let refused = other_user.run(command).await;
        assert!(refused.expect(1).is_empty(), "{refused:?}");
        assert!(refused.stderr.contains("only"), "{refused:?}");
    }
}

#[tokio::test]
async fn cleanup_removes_only_internal_and_unchanged_files_and_a_late_duplicate_does_not_run() {
    let site = site();
    let faults = Faults::default();
    let _gateway = site.start_with(&faults).await;
    let api = site.api("ada");

    // Without a manifest, as after an attempt of an earlier release, cleanup compares with the upload itself.
    for has_a_manifest in [true, false] {
        let spec = job_with_upload(&api, "echo ran >> notes; echo beside > ../beside", json!({})).await;
        let job = api.wait_for_state(&api.submit(&spec).await, "succeeded").await;
        let attempt = directory_of(&job).parent().unwrap().to_owned();
        let queued_copy = site.directory().join("copy");
        fs::copy(attempt.join("job"), &queued_copy).unwrap();
        if !has_a_manifest {
            let mut as_before = Command::new("sh");
            as_before.args(["-c", "rm manifest && tar -czf bundle -C ../cache/upload-*/files ."]);
            output_of(as_before.current_dir(&attempt), "").await;
        }
        run_cleanup(&faults).await;
        assert_eq!(list_tree(&attempt).await, "./beside ./claim ./work ./work/notes");

        for native_id in [job["native_id"].as_str().unwrap(), "1"] {
            let late =
                Command::new("bash").arg(&queued_copy).env("TOLVO_NATIVE_ID", native_id).status().await;
            assert_eq!(late.unwrap().code(), Some(96));
        }

        let expiry = tolvo_model::Timestamp::now() + std::time::Duration::from_secs(240);
        let resubmitted = faults.backend().submit(&[faults.last_launch()], expiry).await;
        assert!(
            matches!(resubmitted[..], [tolvo_model::observation::SubmitOutcome::NotTaken(_)]),
            "{resubmitted:?}"
        );
        assert_eq!(fs::read_to_string(attempt.join("work/notes")).unwrap(), "old\nran\n");
    }
}

#[tokio::test]
async fn cleanup_removes_an_unchanged_upload_but_never_touches_the_users_own_directory() {
    let site = site();
    let faults = Faults::default();
    let _gateway = site.start_with(&faults).await;
    let api = site.api("ada");

    let spec = job_with_upload(&api, "true", json!({})).await;
    let job = api.wait_for_state(&api.submit(&spec).await, "succeeded").await;
    assert_eq!(job["files"], json!([]));

    run_cleanup(&faults).await;
    let work_directory = Path::new(job["attempts"][0]["directory"].as_str().unwrap());
    assert!(!work_directory.parent().unwrap().exists());

    // The job replaces its working directory with a link to the user's own copy of the code.
    let user_directory = site.create_directory("own", &[("src/train.py", "print()"), ("notes", "old\n")]);
    let script = format!("cd ..; rm -r work; ln -s {user_directory} work");
    let spec = job_with_upload(&api, &script, json!({})).await;
    let job = api.wait_for_state(&api.submit(&spec).await, "succeeded").await;
    run_cleanup(&faults).await;
    assert_eq!(job["files"], json!([]));

    let in_a_workdir =
        merged(&shell("touch private"), &json!({"workdir": user_directory, "outputs": ["notes"]}));
    let id = api.submit(&in_a_workdir).await;
    assert_eq!(api.wait_for_state(&id, "succeeded").await["files"], json!([]));
    assert_eq!(
        api.get(&format!("jobs/{id}/files")).await.expect(200)["items"],
        json!([{"path": "notes", "bytes": 4}])
    );

    run_cleanup(&faults).await;
    assert_eq!(list_tree(Path::new(&user_directory)).await, "./notes ./private ./src ./src/train.py");
}

#[tokio::test]
async fn clean_lists_what_it_removes_and_removes_only_the_callers_old_files() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");

    let run_job = async |user: &str, overrides| {
        let api = site.api(user);
        let spec = job_with_upload(&api, "mkdir -p a/b; echo 1 > a/b/c; chmod 500 a/b", overrides).await;
        api.wait_for_state(&api.submit(&spec).await, "succeeded").await
    };
    let sweep = run_job("ada", json!({"array": {"indices": "1-3"}})).await;
    let mels_job = run_job("mel", json!({})).await;
    let tasks = site.api("ada").tasks(sweep["id"].as_str().unwrap(), "").await;
    let directories_left = || {
        let directories = tasks.iter().map(|task| task["attempts"][0]["directory"].as_str().unwrap());
        directories.filter(|directory| Path::new(directory).exists()).count()
    };

    assert!(tolvo.run(&["clean", "--older-than", "1h"]).await.stderr.contains("no files to remove"));
    let dry_run = tolvo.run(&["clean", "--older-than", "0s", "--dry-run"]).await;
    assert!(dry_run.expect(0).contains("3 files (6B) in 3 directories"), "{dry_run:?}");
    assert_eq!(directories_left(), 3);

    let cleaned = tolvo.run(&["clean", "--older-than", "0s"]).await;
    assert_eq!(cleaned.expect(0), dry_run.expect(0), "{cleaned:?}");
    assert!(cleaned.stderr.contains("removed 3 files (6B) of 1 job"), "{cleaned:?}");
    assert_eq!(directories_left(), 0);
    assert!(directory_of(&mels_job).exists());

    logged_in_cli(&site, "mel").run(&["clean", mels_job["id"].as_str().unwrap()]).await.expect(0);
    assert!(!directory_of(&mels_job).exists());
}

#[tokio::test]
async fn a_job_record_does_not_expire_while_its_files_exist() {
    let site = site();
    site.edit("[server]", "[store]\nkeep_records = '2s'\n[server]");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&job_with_upload(&api, "echo 1 > result", json!({})).await).await;
    let job = api.wait_for_state(&id, "succeeded").await;
    assert_eq!(job["files"][0]["expires_at"], Value::Null);

    let until_expired = async |id: &str| {
        eventually(async || ok_if(api.get(&format!("jobs/{id}")).await.status, |status| *status == 404)).await
    };

    until_expired(&api.submit(&shell("sleep 2")).await).await;
    assert_eq!(api.job(&id).await["files"], job["files"]);

    fs::remove_dir_all(directory_of(&job)).unwrap();
    until_expired(&id).await;
}

#[tokio::test]
async fn keep_files_is_shown_and_enforced_but_not_for_jobs_from_before_it_was_set() {
    let site = site();
    let api = site.api("ada");
    let run_job = async || {
        let id = api.submit(&job_with_upload(&api, "echo 1 > result", json!({})).await).await;
        api.wait_for_state(&id, "succeeded").await
    };
    let gateway = site.start().await;

    let earlier = run_job().await;
    gateway.stop().await;

    site.edit("kind = 'local'", "kind = 'local'\nkeep_files = '5s'");
    let _gateway = site.start().await;
    let later = run_job().await;
    assert!(later["files"][0]["expires_at"].is_string(), "{later:#}");

    let later_id = later["id"].as_str().unwrap();
    eventually(async || ok_if(api.job(later_id).await, |job| job["files"] == json!([]))).await;
    assert_eq!([&earlier, &later].map(|job| directory_of(job).exists()), [true, false]);
}

#[tokio::test]
async fn the_only_copy_of_an_output_stays_until_its_owner_has_downloaded_it() {
    let site = site();
    site.edit("[server]", "[files]\nkeep = '1s'\n[server]");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let workdir = site.create_directory("own", &[("a", "")]);
    let only_copy = api.submit(&merged(&shell("true"), &json!({"workdir": workdir, "outputs": ["a"]}))).await;
    api.wait_for_state(&only_copy, "succeeded").await;
    let download =
        async |user: &str, id: &str| site.api(user).get(&format!("jobs/{id}/outputs/archive")).await;
    assert_eq!(download("vic", &only_copy).await.status, 200);

    let second_copy =
        api.submit(&job_with_upload(&api, "sleep 2; touch b", json!({"outputs": ["b"]})).await).await;
    let expired =
        eventually(async || ok_if(download("vic", &second_copy).await, |reply| reply.status == 404)).await;
    assert!(expired.text().contains("can fetch the originals"), "{}", expired.text());
    assert_eq!(download("ada", &only_copy).await.status, 200);
    eventually(async || ok_if(download("vic", &only_copy).await.status, |status| *status == 404)).await;
}

/// Keeps output collection paused while another job runs from start to end, and checks that the job `first`
/// is still on its first attempt. Then it lets the collection continue.
async fn assert_job_waits_for_collection(site: &Site, faults: &Faults, first: &str) {
    let api = site.api("ada");
    faults.wait_until_triggered().await;
    api.wait_for_state(&api.submit(&shell("sleep 6")).await, "succeeded").await;
    let job = api.job(first).await;
    assert_eq!(job["state"], "running", "{job:#}");
    assert_eq!(job["attempts"].as_array().unwrap().len(), 1, "{job:#}");
    faults.resume();
}

#[tokio::test]
async fn a_dependent_cannot_overwrite_outputs_before_they_are_collected() {
    let site = site();
    let faults = Faults::armed_with(Fault::PauseCollection);
    let _gateway = site.start_with(&faults).await;
    let api = site.api("ada");

    let shared_output =
        json!({"workdir": site.create_directory("own", &[("b.bin", "")]), "outputs": ["b.bin"]});
    let first = api.submit(&merged(&shell("echo first > b.bin"), &shared_output)).await;
    let overwrite = merged(&shell("echo second > b.bin"), &shared_output);
    let second = api.submit(&merged(&overwrite, &json!({"after": [first]}))).await;
    assert_job_waits_for_collection(&site, &faults, &first).await;
    for (id, text) in [(&second, "second\n"), (&first, "first\n")] {
        let (outputs, _warnings) = api.outputs(id).await;
        assert_eq!(fs::read_to_string(outputs.path().join("b.bin")).unwrap(), text);
    }
}

#[tokio::test]
async fn a_retry_cannot_overwrite_outputs_before_they_are_collected() {
    let site = site();
    let faults = Faults::armed_with(Fault::PauseCollection);
    let _gateway = site.start_with(&faults).await;
    let api = site.api("ada");

    let overrides = json!({
        "workdir": site.create_directory("own", &[("b.bin", "")]),
        "outputs": ["b.bin"],
        "retry": {"max": 1, "when": ["exit_code"]},
    });
    let id =
        api.submit(&merged(&shell("echo $TOLVO_ATTEMPT > b.bin; [ $TOLVO_ATTEMPT = 2 ]"), &overrides)).await;
    assert_job_waits_for_collection(&site, &faults, &id).await;

    api.wait_for_state(&id, "succeeded").await;
    let archive = api.get(&format!("jobs/{id}/outputs/archive?attempt=1")).await.bytes;
    tolvo_archive::unpack(&archive[..], &site.directory().join("first"), ExistingFiles::Replace).unwrap();
    assert_eq!(fs::read_to_string(site.directory().join("first/b.bin")).unwrap(), "1\n");
}

#[tokio::test]
async fn the_archive_of_an_array_has_every_task_and_download_fails_when_it_lacks_a_file() {
    let site = site();
    site.edit("[server]", "[files]\noutputs_limit = '1Ki'\n[server]");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let script = "head -c $((TOLVO_TASK_INDEX * 400)) /dev/zero > result";
    let overrides = json!({"array": {"indices": "1-3"}, "outputs": ["result"]});
    let id = api.submit(&job_with_upload(&api, script, overrides).await).await;
    api.wait_for_state(&id, "succeeded").await;

    let all = site.directory().join("all");
    let archive = api.get(&format!("jobs/{id}/outputs/archive")).await.bytes;
    let omissions = tolvo_archive::unpack(&archive[..], &all, ExistingFiles::Replace).unwrap().omissions;
    assert_eq!(list_tree(&all).await, "./1 ./1/result ./2 ./2/result");
    assert!(
        matches!(&omissions[..], [only] if only.starts_with("task 3: the output `result` is left out")),
        "{omissions:?}"
    );

    let tolvo = logged_in_cli(&site, "ada").with_working_directory(site.directory());
    tolvo.run(&["download", &id, "--task", "2", "--to", "second"]).await.expect(0);
    let partial = tolvo.run(&["download", &id, "--to", "named"]).await;
    assert!(partial.expect(1).is_empty(), "{partial:?}");
    assert!(partial.stderr.contains("task 3: the output `result`"), "{partial:?}");

    tolvo.run(&["download", &id, "result", "--to", "originals"]).await.expect(0);
    assert_eq!(fs::metadata(site.directory().join("originals/3/result")).unwrap().len(), 1200);
}
