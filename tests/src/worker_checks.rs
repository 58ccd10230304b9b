//! What workers must do on every kind of cluster that has them.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::{Api, conformance::Target, eventually, merged, ok_if};

/// Returns an array of `script` with these indices and workers.
pub fn array_with_workers(target: &impl Target, script: &str, indices: &str, workers: u32) -> Value {
    merged(&target.shell(script), &json!({"array": {"indices": indices, "workers": workers}}))
}

pub async fn task_log(api: &Api, id: &str, task: u32) -> String {
    api.selected_log(id, &format!("task={task}")).await
}

pub async fn wait_for_task_log(api: &Api, id: &str, task: u32, text: &str) {
    let log = format!("jobs/{id}/logs?task={task}");
    eventually(async || ok_if(api.get(&log).await.text(), |log| log.contains(text))).await;
}

pub async fn wait_until_no_worker_is_left(api: &Api, id: &str) -> Value {
    let is_over = |job: &Value| job["workers"].is_null() && job["finished_at"].is_string();
    eventually(async || ok_if(api.job(id).await, is_over)).await
}

/// Returns the failure's cause, or else the state, of each task.
pub async fn results(api: &Api, id: &str) -> Vec<String> {
    let result =
        |task: &Value| task["failure"]["cause"].as_str().or(task["state"].as_str()).unwrap().to_owned();
    api.tasks(id, "").await.iter().map(result).collect()
}

/// Each task has its own values, exit code and log, and finds nothing of the task before it.
pub async fn tasks_are_kept_apart(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");

    let script = r#"echo "$TOLVO_TASK_INDEX $VALUE $1"; ls -A; echo errors >/dev/stderr
        grep -ls "LEFT_BY=$TOLVO_JOB_ID" /proc/[0-9]*/environ
        case $TOLVO_TASK_INDEX in
            1) LEFT_BY=$TOLVO_JOB_ID sleep 300 & ;;
            3) LEFT_BY=$TOLVO_JOB_ID setsid sleep 300 >/dev/null 2>&1 & sleep 0.5 ;;
            5) echo notes > .hidden ;;
            7) exit 7 ;;
            9) trap '' TERM; kill 0 ;;
            11) head -c 3000000 /dev/zero ;;
        esac"#;
    let awkward = "it's $(a) `b` \\ \"é\"\n*";
    let mut values: Vec<String> = (0..40).map(|index| index.to_string()).collect();
    values[2] = awkward.to_owned();
    let overrides = json!({"command": ["sh", "-c", script, "sh", "<{VALUE}>"], "substitute": true, "matrix": {"VALUE": values}});
    let id = api.submit(&merged(&array_with_workers(target, "", "0-39", 1), &overrides)).await;

    let job = wait_until_no_worker_is_left(&api, &id).await;
    assert_eq!(
        (&job["task_counts"]["succeeded"], &job["task_counts"]["total"]),
        (&json!(39), &json!(40)),
        "{job:#}"
    );
    assert_eq!((&job["state"], &job["exit_code"]), (&json!("failed"), &json!(7)));
    for (index, value) in (0..).zip(&values) {
        let zeros = "\0".repeat(if index == 11 { 3_000_000 } else { 0 });
        assert!(
            task_log(&api, &id, index).await == format!("{index} {value} <{value}>\nerrors\n{zeros}"),
            "task {index}"
        );
    }
    let tasks = api.tasks(&id, "").await;
    assert_eq!(tasks.iter().map(|task| task["native_id"].to_string()).collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(api.get(&format!("jobs/{id}/files?task=5")).await.expect(200)["items"][0]["path"], ".hidden");
    assert_eq!(api.get(&format!("jobs/{id}/files?task=6")).await.expect(200)["files"], 0);
}

/// Each task gets its own copy of the upload, and its outputs and other files are stored.
pub async fn tasks_have_their_own_files(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");

    let script = "#!/bin/sh\ncat given ../top > out; echo $1 $TOLVO_TASK_INDEX >> out; echo changed > given; rm ../top";
    let overrides = json!({
        "command": [], "script": script, "args": ["argument"], "outputs": ["out"], "workdir": "run",
        "bundle": api.upload(&[("run/given", "given\n"), ("top", "top\n"), ("unchanged", "")]).await,
    });
    let id = api.submit(&merged(&array_with_workers(target, "", "1-5", 2), &overrides)).await;
    let job = wait_until_no_worker_is_left(&api, &id).await;
    assert_eq!((&job["state"], &job["warnings"]), (&json!("succeeded"), &json!([])), "{job:#}");

    let (outputs, _) = api.outputs(&id).await;
    let mut names: Vec<_> = fs::read_dir(&outputs).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["1", "2", "3", "4", "5"]);
    for task in 1..=5 {
        let output = fs::read_to_string(outputs.path().join(format!("{task}/out"))).unwrap();
        assert_eq!(output, format!("given\ntop\nargument {task}\n"));
    }
    let listed = api.get(&format!("jobs/{id}/files?task=3")).await.expect(200)["items"].take();
    assert_eq!(listed, json!([{"path": "run/given", "bytes": 8}, {"path": "run/out", "bytes": 21}]));
}

/// A time limit, a cancel and a retry each concern one task, and its worker goes on.
pub async fn one_task_is_stopped_or_retried(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");

    let script = "echo up; case $TOLVO_TASK_INDEX.$TOLVO_ATTEMPT in
        0.*) echo half > out; trap 'echo saved; exit 0' TERM; sleep 300 & wait ;; 2.1) exit 3 ;; 3.*) sleep 300 ;; esac";
    let overrides = json!({"resources": {"time": "15s"}, "retry": {"max": 1, "when": ["exit_code"]}});
    let id = api.submit(&merged(&array_with_workers(target, script, "0-4", 1), &overrides)).await;
    wait_for_task_log(&api, &id, 0, "up\n").await;
    assert_eq!(api.get(&format!("jobs/{id}/files?task=0")).await.expect(200)["files"], 1);
    api.post(&format!("jobs/{id}/cancel?tasks=0-1"), &json!({})).await.expect(200);

    wait_until_no_worker_is_left(&api, &id).await;
    assert_eq!(results(&api, &id).await, ["cancelled", "cancelled", "succeeded", "time_limit", "succeeded"]);
    assert_eq!(task_log(&api, &id, 0).await, "up\nsaved\n");
    let tasks = api.tasks(&id, "").await;
    let attempts: Vec<_> = tasks.iter().map(|task| task["attempts"].as_array().unwrap()).collect();
    assert_eq!(attempts.iter().map(|attempts| attempts.len()).collect::<Vec<_>>(), [1, 0, 2, 1, 1]);
    assert!(attempts.iter().copied().flatten().all(|attempt| attempt["worker"] == attempts[0][0]["worker"]));
}

/// A worker that is killed fails only its current task, which keeps its log and files, and is replaced.
pub async fn a_killed_worker_is_replaced(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");

    let script = "echo ran $TOLVO_TASK_INDEX; [ $TOLVO_TASK_INDEX != 20 ] || { echo half > out; sleep 1; kill -9 $PPID; sleep 300; }";
    let id = api.submit(&array_with_workers(target, script, "0-59", 1)).await;
    wait_until_no_worker_is_left(&api, &id).await;

    let mut expected = vec!["succeeded"; 60];
    expected[20] = "node_failure";
    assert_eq!(results(&api, &id).await, expected);
    let tasks = api.tasks(&id, "").await;
    assert!(tasks.iter().all(|task| task["attempts"].as_array().unwrap().len() == 1));
    assert_ne!(tasks[20]["native_id"], tasks[21]["native_id"]);
    assert_eq!([task_log(&api, &id, 20).await, task_log(&api, &id, 21).await], ["ran 20\n", "ran 21\n"]);
    assert_eq!(api.get(&format!("jobs/{id}/files?task=20")).await.expect(200)["files"], 1);
}

/// Declares the tests of workers for one kind of cluster. `$target` is evaluated once for each test.
#[macro_export]
macro_rules! worker_tests {
    ($target:expr) => {
        $crate::worker_tests!($target;
            tasks_are_kept_apart, tasks_have_their_own_files, one_task_is_stopped_or_retried, a_killed_worker_is_replaced
        );
    };
    ($target:expr; $($name:ident),+) => {
        mod workers {
            use super::*;
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                async fn $name() {
                    $crate::worker_checks::$name(&$target).await;
                }
            )+
        }
    };
}
