//! How the workers of an array are opened, counted and ended. `worker_checks` has what each of them must do.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};
use tolvo_tests::{
    Api, eventually, merged, ok_if,
    worker_checks::{results, task_log, wait_for_task_log, wait_until_no_worker_is_left},
};

use crate::{fpga_job, logged_in_cli, shell, site, wait_for_file};

fn with_workers(spec: &Value, indices: &str, workers: u32) -> Value {
    merged(spec, &json!({"array": {"indices": indices, "workers": workers}}))
}

/// Returns the worker of each task's last attempt.
async fn workers_of_tasks(api: &Api, id: &str) -> Vec<u64> {
    let worker =
        |task: &Value| task["attempts"].as_array().unwrap().last().unwrap()["worker"].as_u64().unwrap();
    api.tasks(id, "").await.iter().map(worker).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn tasks_run_once_across_gateway_restarts_and_run_shows_their_rate() {
    let site = site();
    let mut gateway = site.start().await;
    let api = site.api("ada");

    let witness = site.directory().join("witness");
    let script = format!("echo $TOLVO_TASK_INDEX >> {}; sleep 0.02", witness.display());
    let id = api.submit(&with_workers(&shell(&script), "1-600", 3)).await;
    for threshold in [50, 200] {
        api.wait_until(&id, |job| job["task_counts"]["succeeded"].as_u64() >= Some(threshold)).await;
        gateway.stop().await;
        gateway = site.start().await;
    }
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["task_counts"]["succeeded"], 600);
    let mut ran: Vec<u32> =
        fs::read_to_string(witness).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(1..=600));
    assert_eq!(BTreeSet::from_iter(workers_of_tasks(&api, &id).await).len(), 3);

    let run = logged_in_cli(&site, "ada")
        .run(&["run", "--array", "1-26", "--workers", "1", "--", "sleep", "0.5"])
        .await;
    run.expect(0);
    assert!(run.stderr.contains(", about ") && run.stderr.contains("s left"), "{}", run.stderr);
}

#[tokio::test]
async fn a_task_that_gets_term_just_before_its_worker_is_preempted() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let script = "case $TOLVO_TASK_INDEX in 0) kill $$ ;; 1) (sleep 0.1; kill $PPID) & kill $$ ;; esac";
    let id = api.submit(&with_workers(&shell(script), "0-2", 1)).await;
    wait_until_no_worker_is_left(&api, &id).await;
    assert_eq!(results(&api, &id).await, ["exit_code", "preempted", "succeeded"]);
}

#[tokio::test]
async fn tasks_that_wait_behind_a_slow_one_move_to_another_worker() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let gate = site.directory().join("gate");
    let script = format!("[ $TOLVO_TASK_INDEX != 100 ] || {{ {}; }}", wait_for_file(&gate));
    let id = api.submit(&with_workers(&shell(&script), "0-299", 2)).await;
    let is_last_task = |job: &Value| job["task_counts"]["succeeded"] == 299;
    api.wait_until(&id, |job| is_last_task(job) && job["workers"].as_array().unwrap().len() == 1).await;

    fs::write(gate, "").unwrap();
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["state"], "succeeded");
}

#[tokio::test]
async fn a_quota_counts_allocations_and_waiting_workers_are_cancelled_at_the_end() {
    let site = site();
    site.edit("[projects.other]", "quota.max_active_jobs = 1\n[projects.other]");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&with_workers(&fpga_job("sleep 0.1"), "1-20", 3)).await;
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["state"], "succeeded");
    let workers = workers_of_tasks(&api, &id).await;
    assert_eq!(workers, [1_000_000_000; 20]);

    let mut states = Vec::new();
    for index in 1_000_000_000..1_000_000_003 {
        states.push(api.items(&format!("jobs/{id}/tasks?index={index}")).await.remove(0)["state"].take());
    }
    assert_eq!(states, ["succeeded", "cancelled", "cancelled"]);
}

#[tokio::test]
async fn a_worker_takes_no_task_that_could_outlast_it_and_is_replaced() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let limits = json!({"resources": {"time": "20s"}, "array": {"worker_time": "24s"}});
    let id = api.submit(&merged(&with_workers(&shell("sleep 3"), "1-3", 1), &limits)).await;
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["state"], "succeeded");
    assert_eq!(workers_of_tasks(&api, &id).await, [1_000_000_000, 1_000_000_001, 1_000_000_002]);
    assert!(task_log(&api, &id, 1_000_000_000).await.contains("might not end within its allocation"));
}

#[tokio::test]
async fn a_cancel_stops_the_running_tasks_and_their_workers() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&with_workers(&shell("echo $$; exec sleep 300"), "0-99", 2)).await;
    for task in 0..2 {
        eventually(async || ok_if(api.tasks(&id, "state=running").await.len(), |count| *count > task)).await;
    }
    wait_for_task_log(&api, &id, 0, "\n").await;
    api.stop(&id).await;
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["task_counts"]["cancelled"], 100);
    let process = task_log(&api, &id, 0).await;
    assert!(!fs::exists(format!("/proc/{}/cwd", process.trim())).unwrap());
}

#[tokio::test]
async fn the_tasks_fail_if_their_workers_cannot_build_the_environment() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api
        .submit(&merged(&with_workers(&shell("true"), "1-3", 2), &json!({"setup": "echo broken; false"})))
        .await;
    let job = wait_until_no_worker_is_left(&api, &id).await;
    assert_eq!(results(&api, &id).await, ["environment"; 3]);
    let worker = job["failure"]["message"].as_str().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!(task_log(&api, &id, worker).await.contains("broken"));
}

#[tokio::test]
async fn tasks_share_a_workdir_that_the_job_names_and_get_its_environment() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let directory = site.create_directory("project", &[("given", "given\n")]);
    let fields = json!({"workdir": directory, "outputs": ["out-*"], "setup": "echo built > marker", "env": {"PATH": "/bin"}});
    let script = "cat given $TOLVO_ENV/marker > out-$TOLVO_TASK_INDEX";
    let id = api.submit(&merged(&with_workers(&shell(script), "1-2", 1), &fields)).await;
    assert_eq!(wait_until_no_worker_is_left(&api, &id).await["state"], "succeeded");
    assert_eq!(fs::read_to_string(format!("{directory}/out-1")).unwrap(), "given\nbuilt\n");
    assert!(api.outputs(&id).await.0.path().join("2/out-2").exists());
}

#[tokio::test]
async fn every_file_that_a_task_changes_in_its_upload_is_stored_except_compiled_python() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let script = "mkdir __pycache__; echo > __pycache__/a.pyc
        case $TOLVO_TASK_INDEX in 1) echo more >> given ;; 2) cp -p given copy ;; 3) mv given renamed ;; esac";
    let upload = json!({"bundle": api.upload(&[("given", "text")]).await});
    let id = api.submit(&merged(&with_workers(&shell(script), "0-3", 1), &upload)).await;
    wait_until_no_worker_is_left(&api, &id).await;

    for (task, expected) in [None, Some("given"), Some("copy"), Some("renamed")].into_iter().enumerate() {
        let files = api.items(&format!("jobs/{id}/files?task={task}")).await;
        assert_eq!(files.last().and_then(|file| file["path"].as_str()), expected, "{files:?}");
    }
}

#[tokio::test]
async fn why_suggests_workers_for_short_tasks_and_the_suggestion_runs() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&merged(&shell("true"), &json!({"array": {"indices": "1-20"}}))).await;
    api.wait_for_state(&id, "succeeded").await;
    let finding = api.wait_for_finding(&id, "short_tasks").await;
    let command = finding["remedies"][0]["command"].as_str().unwrap();
    logged_in_cli(&site, "ada").run(&command.split(' ').skip(1).collect::<Vec<_>>()).await.expect(0);

    let rerun = api.items("jobs").await.remove(0);
    assert_eq!(rerun["spec"]["array"]["workers"], 4);
    assert_eq!(wait_until_no_worker_is_left(&api, rerun["id"].as_str().unwrap()).await["state"], "succeeded");
}

#[tokio::test]
async fn workers_are_refused_for_what_they_cannot_run() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    for (overrides, expected) in [
        (json!({"array": {"workers": 0}}), "from 1 to 256"),
        (json!({"checkpoint": ["state"]}), "with a checkpoint"),
        (json!({"matrix": {"UID": ["1", "2", "3"]}}), "a shell would change"),
        (json!({"array": {"indices": "1000000000"}}), "a billion"),
        (json!({"array": {"worker_time": "1m"}, "resources": {"time": "2m"}}), "shorter than"),
    ] {
        let refusal = api.post_job(&merged(&with_workers(&shell("true"), "1-2", 1), &overrides)).await;
        assert!(refusal.problem(422, "invalid_spec").to_string().contains(expected), "{overrides}");
    }
    let without_tasks = logged_in_cli(&site, "ada").run(&["submit", "--workers", "2", "--", "true"]).await;
    assert!(without_tasks.stderr.contains("--array"), "{}", without_tasks.stderr);
}
