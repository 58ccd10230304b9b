//! Tests of arrays whose tasks share a submission, on real Slurm and on the PBS stand-ins. If `TOLVO_TEST_PBS_*` is set,
//! the tests for PBS run on that real host instead.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::{Value, json};
use tolvo_tests::{Api, Program, conformance::Target, eventually, merged, ok_if, shell};

use crate::{
    pbs_bed::{Pbs, STAND_INS},
    slurm_bed::{Slurm, admin},
};

/// Requeues itself by the id that Slurm documents for a task of an array, as PyTorch Lightning does.
const REQUEUES_ITSELF: &str = r#"
    if [ "${SLURM_RESTART_COUNT:-0}" = 0 ]; then
        scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}" && sleep 60
        exit 0
    fi
    echo "resumed $SLURM_ARRAY_JOB_ID""#;

async fn native_ids(api: &Api, id: &str) -> Vec<String> {
    let read = async || {
        let tasks = api.tasks(id, "limit=1000").await;
        let ids = tasks.iter().map(|task| Some(task["attempts"][0]["native_id"].as_str()?.to_owned()));
        ids.collect::<Option<Vec<_>>>().ok_or_else(|| json!(tasks[0]))
    };
    eventually(read).await
}

fn submissions(native_ids: &[String]) -> usize {
    native_ids.iter().map(|id| id.split(['_', '[', '.']).next()).collect::<BTreeSet<_>>().len()
}

async fn states(api: &Api, id: &str) -> Vec<Value> {
    api.tasks(id, "limit=1000").await.iter().map(|task| task["state"].clone()).collect()
}

async fn cancel_tasks(target: &impl Target, id: &str, tasks: &str) {
    let tolvo =
        Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), target.site()).logged_in(target.site(), "ada");
    tolvo.run(&["cancel", id, "--tasks", tasks]).await.expect(0);
}

/// Cancels the last task, whose job id in Slurm is also that of the whole array.
pub async fn assert_tasks_share_a_submission_and_nothing_else(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");
    let script =
        "echo task $TOLVO_TASK_INDEX; case $TOLVO_TASK_INDEX in 2003) exit 3;; 2005) exec sleep 600;; esac";
    let id = api.submit(&merged(&target.shell(script), &json!({"array": {"indices": "2002-2005"}}))).await;
    assert_eq!(submissions(&native_ids(&api, &id).await), 1);

    let until = async |expected: [&str; 4]| {
        eventually(async || ok_if(states(&api, &id).await, |states| *states == expected)).await;
    };
    until(["succeeded", "failed", "succeeded", "running"]).await;
    let tolvo =
        Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), target.site()).logged_in(target.site(), "ada");
    let exec = ["exec", &id, "--task", "2005", "--", "printenv", "TOLVO_TASK_INDEX"];
    assert_eq!(tolvo.run(&exec).await.expect(0), "2005\n");
    cancel_tasks(target, &id, "2005").await;
    until(["succeeded", "failed", "succeeded", "cancelled"]).await;

    assert_eq!(api.tasks(&id, "state=failed").await[0]["exit_code"], 3);
    assert_eq!(api.selected_log(&id, "task=2004").await, "task 2004\n");
}

pub async fn assert_waiting_tasks_are_cancelled_without_their_siblings(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");
    let held = merged(&target.shell("true"), &target.stay_pending_overlay(&api).await);
    let id = api.submit(&merged(&held, &json!({"array": {"indices": "0-39"}}))).await;
    assert_eq!(submissions(&native_ids(&api, &id).await), 2);

    cancel_tasks(target, &id, "1,5-31,39").await;
    api.wait_until(&id, |job| job["task_counts"]["cancelled"] == 29).await;
    cancel_tasks(target, &id, "0").await;
    let job = api.wait_until(&id, |job| job["task_counts"]["cancelled"] == 30).await;
    assert_eq!(job["task_counts"]["pending"], 10);
    api.stop(&id).await;
}

#[tokio::test]
async fn tasks_on_slurm_share_a_submission_and_nothing_else() {
    assert_tasks_share_a_submission_and_nothing_else(&Slurm::new().await).await;
}

#[tokio::test]
async fn tasks_on_pbs_share_a_submission_and_nothing_else() {
    join_all(
        STAND_INS.map(async |server| {
            assert_tasks_share_a_submission_and_nothing_else(&Pbs::new(server, "")).await
        }),
    )
    .await;
}

#[tokio::test]
async fn waiting_tasks_on_slurm_are_cancelled_without_their_siblings() {
    assert_waiting_tasks_are_cancelled_without_their_siblings(&Slurm::new().await).await;
}

#[tokio::test]
async fn waiting_tasks_on_pbs_are_cancelled_without_their_siblings() {
    for server in ["torque", "openpbs"] {
        assert_waiting_tasks_are_cancelled_without_their_siblings(&Pbs::new(server, "")).await;
    }
}

#[tokio::test]
async fn a_large_imported_array_is_one_slurm_array_and_a_cancel_removes_only_its_own_elements() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");
    let id = api.submit_file("#!/bin/bash\n#SBATCH --array=1-120 --hold --partition=cpu\ntrue").await;
    let ids = native_ids(&api, &id).await;
    let (array, _) = ids[0].split_once('_').unwrap();
    assert!(ids.iter().cloned().eq((1..=120).map(|index| format!("{array}_{index}"))), "{ids:?}");

    cancel_tasks(&slurm, &id, "2-118,120").await;
    api.wait_until(&id, |job| job["task_counts"]["cancelled"] == 118).await;
    let waiting = admin(&format!("squeue -h -r -t pending -j {array} -o %K | sort -n | xargs")).await;
    assert_eq!(waiting, "1 119");

    admin(&format!("scancel {array}_1")).await;
    let job = api.wait_until(&id, |job| job["task_counts"]["pending"] == 1).await;
    assert_eq!(job["task_counts"]["cancelled"], 119);
    api.stop(&id).await;
}

#[tokio::test]
async fn every_task_of_an_imported_array_sees_one_numeric_id_and_can_requeue_itself() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let run = async |indices: &str| {
        let directives =
            format!("#SBATCH --array={indices} --partition=cpu --time=2 --requeue --output=/dev/null");
        let id = api.submit_file(&format!("#!/bin/bash\n{directives}{REQUEUES_ITSELF}")).await;
        let logs = [api.selected_log(&id, "task=1").await, api.selected_log(&id, "task=2").await];
        let seen: BTreeSet<u64> =
            logs.iter().map(|log| log.rsplit("resumed ").next().unwrap().trim().parse().unwrap()).collect();
        assert_eq!(seen.len(), 1, "{logs:?}");
        (seen.first().unwrap().to_string(), api.wait_for_state(&id, "succeeded").await)
    };

    let ((seen, whole), (substitute, throttled)) = tokio::join!(run("1-2"), run("1-2%1"));
    assert!(whole["native_id"].as_str().unwrap().starts_with(&format!("{seen}_")), "{whole:#}");
    assert!(!whole["warnings"].to_string().contains("native array"), "{whole:#}");
    assert!(
        throttled["warnings"].to_string().contains(&format!("they all see {substitute}")),
        "{throttled:#}"
    );
}

#[tokio::test]
async fn a_task_that_cancels_its_own_job_id_leaves_its_siblings_running() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");
    let script = "[ $SLURM_JOB_ID != $SLURM_ARRAY_JOB_ID ] || scancel $SLURM_JOB_ID; exec sleep 600";
    let id = api
        .submit(&merged(&merged(&shell(script), &slurm.base_spec()), &json!({"array": {"indices": "1-2"}})))
        .await;

    api.wait_until(&id, |job| job["task_counts"]["cancelled"] == 1).await;
    let first = &native_ids(&api, &id).await[0];
    assert_eq!(admin(&format!("squeue -h -j {first} -o %T")).await, "RUNNING");
    api.stop(&id).await;
}

#[tokio::test]
async fn an_imported_array_on_pbs_sees_the_servers_number_and_a_task_fails_at_its_walltime() {
    for server in ["torque", "openpbs"] {
        let pbs = Pbs::new(server, "");
        let _gateway = pbs.site().start().await;
        let api = pbs.site().api("ada");
        let script = "#!/bin/bash\n#PBS -J 3-5:2 -l walltime=4 -j oe -o /dev/null
                      echo $PBS_ARRAY_ID $PBS_ARRAY_INDEX; [ $PBS_ARRAY_INDEX = 3 ] || sleep 600";
        let id = api.submit_file(script).await;
        let job = api.wait_for_failure(&id, "time_limit").await;

        let (array, _) = job["native_id"].as_str().unwrap().split_once('[').unwrap();
        assert_eq!(api.selected_log(&id, "task=3").await, format!("{array} 3\n"));
        assert_eq!(states(&api, &id).await, ["succeeded", "failed"]);
    }
}
