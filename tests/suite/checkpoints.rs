//! Jobs that run as a chain of attempts, each of which starts with the checkpoint of the one before.

use std::fs;

use reqwest::Method;
use serde_json::json;
use tolvo_tests::{Reply, merged, training};

use crate::{logged_in_cli, shell, site, wait_for_file};

#[tokio::test]
async fn a_training_finishes_through_its_checkpoints_and_only_the_last_is_kept() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let id = api.submit(&training::spec(12)).await;
    training::assert_finishes(&api, &id, 12).await;
    assert_eq!(
        fs::read_dir(site.directory().join("data/files/vision/outputs").join(&id)).unwrap().count(),
        1
    );
    site.api("mel").get(&format!("jobs/{id}/checkpoint")).await.problem(403, "forbidden");
}

#[tokio::test]
async fn a_chain_stops_after_two_attempts_that_leave_the_checkpoint_unchanged() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let chain = json!({"checkpoint": ["ckpt"], "resources": {"time": "4s"}});
    let stuck = merged(&shell("echo same > ckpt; sleep 60"), &chain);

    let cases = [
        (stuck.clone(), 3, "left its checkpoint unchanged"),
        (
            merged(&stuck, &json!({"workdir": site.create_directory("lasting", &[("a", "")])})),
            3,
            "left its checkpoint unchanged",
        ),
        (merged(&shell("sleep 60"), &chain), 2, "have written no file"),
    ];
    let ids = futures::future::join_all(cases.iter().map(|(spec, ..)| api.submit(spec))).await;
    for (id, (_, attempts, reason)) in ids.iter().zip(cases) {
        let job = api.wait_for_failure(id, "time_limit").await;
        assert!(job["failure"]["message"].as_str().unwrap().contains(reason), "{job:#}");
        assert_eq!(job["attempts"].as_array().unwrap().len(), attempts, "{job:#}");
    }
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_stored_ends_the_chain_and_stays_in_the_cluster() {
    let site = site();
    site.edit("[projects.other]", "quota.storage = '1Mi'\n[projects.other]");
    let _gateway = site.start().await;
    let api = site.api("ada");
    let fields = json!({"checkpoint": ["ckpt"], "retry": {"max": 3, "when": ["exit_code"]}});
    let id = api.submit(&merged(&shell("head -c 2M /dev/urandom > ckpt; false"), &fields)).await;

    let job = api.wait_for_failure(&id, "exit_code").await;
    assert!(
        job["failure"]["message"].as_str().unwrap().contains("checkpoint could not be stored"),
        "{job:#}"
    );
    assert_eq!(api.items(&format!("jobs/{id}/files")).await, [json!({"path": "ckpt", "bytes": 2 << 20})]);
}

#[tokio::test]
async fn each_task_resumes_from_its_own_checkpoint_and_a_job_with_none_is_refused() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada");
    let script = "echo $TOLVO_TASK_INDEX >> ckpt; cat ckpt; [ $(cat ckpt | wc -l) -gt $TOLVO_TASK_INDEX ]";
    let id = tolvo
        .run(&["submit", "--array", "0-1", "--checkpoint", "ckpt", "--", "sh", "-c", script])
        .await
        .expect(0);
    api.wait_for_state(id.trim(), "failed").await;

    let copy = tolvo.run(&["rerun", id.trim(), "--failed", "--resume"]).await.expect(0);
    api.wait_for_state(copy.trim(), "succeeded").await;
    assert_eq!(api.selected_log(copy.trim(), "task=1").await, "1\n1\n");

    let (without, _) = api.run(&shell("true")).await;
    let (unsaved, _) = api.run(&merged(&shell("true"), &json!({"checkpoint": ["ckpt"]}))).await;
    for (user, job, reason) in [
        ("ada", &*without, "has no checkpoint"),
        ("ada", &unsaved, "has saved no checkpoint"),
        ("mel", id.trim(), "only ada"),
    ] {
        let refused = logged_in_cli(&site, user).run(&["rerun", job, "--resume"]).await;
        assert!(
            refused.code == Some(1)
                && refused.stderr.contains("--resume: ")
                && refused.stderr.contains(reason),
            "{refused:?}"
        );
    }
}

#[tokio::test]
async fn a_checkpoint_stays_while_a_job_resumes_it_through_another_that_saved_none() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let resuming = |script, source: &str| {
        merged(&shell(script), &json!({"checkpoint": ["ckpt"], "resume": format!("job:{source}")}))
    };
    let (first, _) = api.run(&merged(&shell("echo saved > ckpt"), &json!({"checkpoint": ["ckpt"]}))).await;
    let (second, _) = api.run(&resuming("rm ckpt", &first)).await;

    let gate = site.directory().join("gate");
    let blocker = api.submit(&shell(&wait_for_file(&gate))).await;
    let third = api.submit(&merged(&resuming("cat ckpt", &second), &json!({"after": [blocker]}))).await;
    Reply::to(api.request(Method::DELETE, &format!("jobs/{first}/outputs"))).await.problem(409, "in_use");
    fs::write(gate, "").unwrap();
    assert_eq!(api.full_log_text(&third).await, "saved\n");
}
