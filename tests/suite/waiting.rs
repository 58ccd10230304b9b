//! Moving and updating waiting jobs, and `tolvo why`. There are two `local` clusters with one
//! FPGA board each.

use std::fs;

use serde_json::{Value, json};
use tolvo_tests::{Api, Site, eventually, merged, ok_if};

use crate::{logged_in_cli, shell, wait_for_file};

fn site_with_two_clusters() -> Site {
    let cluster = |name, weight| {
        format!(
            "[clusters.{name}]\nkind = 'local'\nhome = '.'\nweight = {weight}\npools.board.accelerator.kind = 'fpga'\n"
        )
    };
    Site::new(&(cluster("first", 2) + &cluster("second", 1)), "first = {}, second = {}")
}

fn fpga_job_on(script: &str, clusters: &[&str]) -> Value {
    merged(
        &shell(script),
        &json!({"resources": {"accelerator": "fpga"}, "placement": {"clusters": clusters}}),
    )
}

/// Starts a long job that holds the cluster's only board, and returns its id.
async fn occupy_board(api: &Api, cluster: &str) -> String {
    let id = api.submit(&fpga_job_on("exec sleep 300", &[cluster])).await;
    api.wait_for_state(&id, "running").await;
    id
}

#[tokio::test]
async fn a_waiting_job_moves_to_the_first_free_cluster_and_its_log_follower_moves_with_it() {
    let site = site_with_two_clusters();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let on_second = occupy_board(&api, "second").await;
    let on_first = occupy_board(&api, "first").await;
    let id = api.submit(&fpga_job_on("echo attempt $TOLVO_ATTEMPT", &[])).await;
    api.wait_for_waiting_reason(&id, "busy").await;
    let follower = logged_in_cli(&site, "ada").spawn(&["logs", "-f", &id]);
    let (on_same_cluster, on_other_cluster) =
        if api.job(&id).await["cluster"] == "first" { (on_first, on_second) } else { (on_second, on_first) };
    api.stop(&on_other_cluster).await;
    assert_eq!(
        api.wait_for_state(&id, "succeeded").await["cluster"],
        api.job(&on_other_cluster).await["cluster"]
    );
    assert_eq!(follower.finish().await.expect(0), "attempt 2\n");

    api.wait_for_finding(&id, "moved").await;
    api.stop(&on_same_cluster).await;
}

#[tokio::test]
async fn a_job_that_is_pinned_to_a_busy_cluster_is_advised_of_a_free_one() {
    let site = site_with_two_clusters();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada");

    let blocking_job = occupy_board(&api, "first").await;
    let id = api.submit(&fpga_job_on("true", &["first"])).await;
    let reason = api.wait_for_waiting_reason(&id, "busy").await;
    assert!(tolvo.run(&["ls"]).await.expect(0).contains(&reason));

    let clusters = tolvo.run(&["clusters"]).await.expect(0);
    assert!(
        clusters.lines().skip(1).zip([" 0/1 ", " 1/1 "]).all(|(row, free)| row.contains(free)),
        "{clusters}"
    );
    assert!(!site.api("vic").wait_for_finding(&id, "busy").await.to_string().contains(&blocking_job));

    tolvo.run_suggested_command(&id).await.expect(0);
    assert_eq!(api.wait_for_state(&id, "succeeded").await["cluster"], "second");
    api.stop(&blocking_job).await;
}

#[tokio::test]
async fn an_invalid_update_is_refused_with_its_cause_and_changes_nothing() {
    let site = site_with_two_clusters();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let running = occupy_board(&api, "first").await;
    let id = api.submit(&fpga_job_on("true", &["first"])).await;
    api.wait_for_waiting_reason(&id, "busy").await;
    let shorter = json!({"resources": {"time": "5m"}});
    api.update(&running, &shorter).await.problem(409, "already_started");
    site.api("mel").update(&id, &shorter).await.problem(403, "forbidden");
    api.update(&id, &json!({"resources": {"accelerator": "gaudi"}})).await.problem(422, "cannot_run");
    for bad in [
        json!({"command": ["false"]}),
        json!({"resources": {"time": 5}}),
        json!({"placement": {"clusters": ["frist"]}}),
    ] {
        api.update(&id, &bad).await.problem(422, "invalid_spec");
    }

    api.stop(&running).await;
    assert_eq!(api.wait_for_state(&id, "succeeded").await["attempts"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn the_advice_for_a_job_that_timed_out_reruns_it_with_a_longer_limit() {
    let site = site_with_two_clusters();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada");
    let gate = site.directory().join("gate");

    let spec = merged(&fpga_job_on(&wait_for_file(&gate), &[]), &json!({"resources": {"time": "3s"}}));
    let id = api.submit(&spec).await;
    api.wait_for_failure(&id, "time_limit").await;

    fs::write(gate, "").unwrap();
    let rerun_id = tolvo.run_suggested_command(&id).await.expect(0);
    assert_eq!(api.wait_for_state(rerun_id.trim(), "succeeded").await["spec"]["resources"]["time"], "6s");
}

#[tokio::test]
async fn a_wait_is_estimated_from_time_limits_until_the_pool_has_waits_of_its_own() {
    let site = site_with_two_clusters();
    let _gateway = site.start().await;
    let (api, tolvo) = (site.api("ada"), logged_in_cli(&site, "ada"));
    let brief = fpga_job_on("true", &["first"]);
    let submit_waiting = async || {
        let id = api.submit(&brief).await;
        api.wait_for_waiting_reason(&id, "busy").await;
        id
    };

    let blocker = occupy_board(&api, "first").await;
    let mut waiting = vec![submit_waiting().await];
    let printed = tolvo.run(&["why", &waiting[0]]).await.expect(0);
    assert!(printed.contains("It should start in about 30m, and probably at most 1h."), "{printed}");
    for _ in 0..4 {
        waiting.push(submit_waiting().await);
    }
    api.stop(&blocker).await;
    for id in &waiting {
        api.wait_for_state(id, "succeeded").await;
    }

    // Those five jobs have waited for seconds where the limits suggested hours.
    occupy_board(&api, "first").await;
    let diagnosis = format!("jobs/{}/diagnosis", submit_waiting().await);
    let read = async || api.get(&diagnosis).await.expect(200)["wait_estimate"].take();
    let estimate = eventually(async || ok_if(read().await, |estimate| estimate["samples"] == 5)).await;
    assert_eq!(estimate["likely"], "1m");
}
