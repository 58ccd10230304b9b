//! Jobs that are each within the limits, but large, harm neither the gateway nor other users.

use std::fs;

use futures::future::join_all;
use serde_json::{Map, Value, json};
use tolvo_tests::{Api, ConsoleClient, Redis, Site, eventually, merged, ok_if};

use crate::{LOCAL_CLUSTER, logged_in_cli, shell, tolvo_cli, wait_for_file};

const OTHER_JOBS: &str = "/v1/projects/other/jobs";
/// A page ends after the item with which it reaches 4 MiB, and one item has less than 2 MiB.
const MAX_PAGE_BYTES: usize = 6 << 20;

/// Both projects may use the cluster.
fn site_with(settings: &str) -> Site {
    let site = Site::new(&format!("{settings}\n{LOCAL_CLUSTER}"), "here = {}");
    site.edit("oz = 'admin' }", "oz = 'admin' }\nclusters.here = {}");
    site
}

/// Returns `count` variables of 100 kB each.
fn large_variables(count: usize) -> Map<String, Value> {
    (0..count).map(|number| (format!("V{number}"), json!("a".repeat(100_000)))).collect()
}

fn with_large_env(script: &str, variables: usize) -> Value {
    merged(&shell(script), &json!({"env": large_variables(variables)}))
}

/// Follows a list's cursor to its end, and checks the size of each page. Returns the items and the number of pages.
async fn read_pages(api: &Api, path: &str) -> (Vec<Value>, usize) {
    let mut items = Vec::new();
    let mut cursor = String::new();
    for page_count in 1.. {
        let reply = api.get(&format!("{path}?limit=1000{cursor}")).await;
        assert!(reply.bytes.len() < MAX_PAGE_BYTES, "a page of {path} has {} bytes", reply.bytes.len());
        let page = reply.expect(200);
        items.extend(page["items"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next_cursor"].as_str() else { return (items, page_count) };
        cursor = format!("&cursor={next}");
    }
    unreachable!()
}

async fn bytes_sent_by(redis: &Redis) -> u64 {
    let info = redis.run_command("info stats").await;
    info.lines()
        .find_map(|line| line.strip_prefix("total_net_output_bytes:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}

async fn assert_other_project_runs_a_job(site: &Site) {
    let api = site.api("oz");
    let id = api.post(OTHER_JOBS, &shell("true")).await.expect(201)["id"].take();
    let path = format!("{OTHER_JOBS}/{}?wait=2m", id.as_str().unwrap());
    assert_eq!(api.get(&path).await.expect(200)["state"], "succeeded");
}

#[tokio::test]
async fn queued_jobs_with_large_env_are_read_whole_only_on_request_and_a_page_at_a_time() {
    const JOB_COUNT: usize = 12;
    let redis = Redis::start("").await;
    let site = site_with(&format!("[store]\nurl = '{}'", redis.url()));
    site.edit("members = { ada", "quota.max_active_jobs = 1\nmembers = { ada");
    let gateway = tolvo_cli(&site).serve(&site).await;
    let api = site.api("mel");
    let running = api.submit(&shell(&wait_for_file(&site.directory().join("gate")))).await;
    api.wait_for_state(&running, "running").await;

    let sent_before = bytes_sent_by(&redis).await;
    let job = with_large_env("true", 18);
    let mut ids = vec![running.clone()];
    for _ in 0..JOB_COUNT {
        ids.insert(0, api.submit(&job).await);
    }
    let are_held = |jobs: &Vec<Value>| jobs.iter().all(|job| job["waiting"]["reason"] == "quota");
    eventually(async || ok_if(api.items("jobs?summary=true&state=queued").await, are_held)).await;

    let tolvo = logged_in_cli(&site, "mel");
    let table = tolvo.run(&["ls"]).await.expect(0);
    let all_projects = logged_in_cli(&site, "opal").run(&["admin", "ls"]).await.expect(0);
    let console = ConsoleClient::logged_in(&site, "mel").await.get("jobs").await.page(200);
    for list in [&table, &all_projects, &console] {
        // A table shows only the end of each id.
        assert!(ids.iter().all(|id| list.contains(&id[id.len() - 6..])), "{list}");
    }
    assert!(table.contains("sh -c true"), "{table}");
    assert_eq!(site.api("opal").get("/metrics").await.status, 200);
    assert_eq!(api.items("usage?by=job").await.len(), 1);
    assert_other_project_runs_a_job(&site).await;
    let sent = bytes_sent_by(&redis).await - sent_before;
    assert!(sent < JOB_COUNT as u64 * 1_800_000 / 2, "Redis has sent {sent} bytes");

    for reply in join_all([(); 4].map(|()| api.get("jobs"))).await {
        assert!(reply.status == 200 && reply.bytes.len() < MAX_PAGE_BYTES, "{}", reply.status);
    }
    let (jobs, page_count) = read_pages(&api, "jobs").await;
    assert_eq!(jobs.iter().map(|job| job["id"].as_str().unwrap()).collect::<Vec<_>>(), ids);
    assert!(jobs[..JOB_COUNT].iter().all(|listed| listed["spec"]["env"] == job["env"]));
    assert!(page_count >= JOB_COUNT / 3, "{page_count}");
    assert_eq!(read_pages(&site.api("opal"), "/v1/jobs").await.0.len(), ids.len() + 1);
    assert!(gateway.peak_memory() < 250 * 1024, "{} KiB", gateway.peak_memory());

    let page: Value =
        serde_json::from_str(&tolvo.run(&["ls", "--json", "--limit", "5"]).await.expect(0)).unwrap();
    assert_eq!(page["next_cursor"], ids[4]);
    assert!(page["items"][4]["id"] == ids[4] && page["items"][4]["spec"]["env"] == job["env"]);
}

#[tokio::test]
async fn a_large_array_is_launched_whole_in_small_batches_and_its_tasks_are_paged_by_size() {
    let site = site_with("");
    let gateway = tolvo_cli(&site).serve(&site).await;
    let api = site.api("mel");
    let mut matrix: Map<String, Value> =
        large_variables(5).into_iter().map(|(name, value)| (name, json!([value]))).collect();
    matrix.insert("NUMBER".to_owned(), (0..24).map(|number| number.to_string()).collect());
    let script = "echo $NUMBER ${#V4}";
    let id = api
        .submit(&merged(&shell(script), &json!({"matrix": matrix, "resources": {"memory": "16Mi"}})))
        .await;

    let path = format!("jobs/{id}?wait=140s");
    assert_eq!(api.get(&path).await.expect(200)["task_counts"]["succeeded"], 24);
    assert_eq!(api.selected_log(&id, "task=23").await, "23 100000\n");

    let (tasks, page_count) = read_pages(&api, &format!("jobs/{id}/tasks")).await;
    assert!(tasks.iter().map(|task| task["index"].as_u64().unwrap()).eq(0..24) && page_count == 3);
    let table = logged_in_cli(&site, "mel").run(&["tasks", &id]).await.expect(0);
    assert_eq!(table.lines().count(), 1 + 24);
    assert!(gateway.peak_memory() < 250 * 1024, "{} KiB", gateway.peak_memory());
}

#[tokio::test]
async fn by_default_records_take_only_a_share_of_the_memory_for_each_user_and_project() {
    let redis = Redis::start("maxmemory 32mb").await;
    let site = site_with(&format!("[store]\nurl = '{}'", redis.url()));
    site.edit("mel = 'member'", "mel = 'member', max = 'member'");
    let _gateway = site.start().await;
    let [mel, ada, max] = ["mel", "ada", "max"].map(|user| site.api(user));
    let refusal = async |api: &Api, job: &Value| {
        api.post_job(job).await.problem(403, "quota_exceeded")["detail"].to_string()
    };

    // An array counts in full before it runs, and gives back what it has not used.
    let gate = site.directory().join("gate");
    let array =
        merged(&shell(&wait_for_file(&gate)), &json!({"array": {"indices": "1-3000", "max_parallel": 1}}));
    let id = mel.submit(&array).await;
    assert!(refusal(&mel, &array).await.contains("each user may have 8Mi (`store.records_per_user`)"));
    mel.stop(&id).await;

    // Jobs that have ended count too.
    let job = with_large_env("true", 10);
    for api in [&mel, &ada] {
        for _ in 0..8 {
            let id = api.submit(&job).await;
            api.get(&format!("jobs/{id}?wait=2m")).await.expect(200);
        }
        assert!(refusal(api, &job).await.contains("`store.records_per_user`"));
    }
    assert!(refusal(&max, &job).await.contains("each project may have 16Mi (`store.records_per_project`)"));
    assert_other_project_runs_a_job(&site).await;

    redis.run_command("config set maxmemory 64mb").await;
    mel.submit(&job).await;
    fs::write(gate, "").unwrap();
}

#[tokio::test]
async fn what_a_summary_or_a_progress_would_have_to_keep_is_limited() {
    let site = site_with("[store]\nrecords_per_user = '40Ki'");
    let _gateway = site.start().await;
    let api = site.api("ada");
    let placement = |copies: usize| json!({"placement": {"clusters": vec!["here"; copies]}});

    let problem =
        api.post_job(&merged(&shell("true"), &placement(10_000))).await.problem(422, "invalid_spec");
    assert_eq!(problem["errors"][0]["field"], "placement");
    assert!(problem["errors"][0]["message"].as_str().unwrap().contains("the limit is 64 KiB"), "{problem}");

    let first = api.submit(&shell(&wait_for_file(&site.directory().join("gate")))).await;
    let blocked = merged(&shell("true"), &json!({"after": [first]}));
    let [second, third] = [api.submit(&blocked).await, api.submit(&blocked).await];
    api.update(&second, &placement(3000)).await.expect(200);
    assert!(
        api.update(&second, &placement(3001))
            .await
            .problem(400, "invalid_request")
            .to_string()
            .contains("32 KiB")
    );
    api.update(&third, &placement(3000)).await.problem(403, "quota_exceeded");
    api.stop(&first).await;
}

#[tokio::test]
async fn a_summary_says_that_it_is_one_and_shows_a_viewer_no_more_than_the_whole_job() {
    let site = site_with("");
    // The program `true` stands in for conda, so that the cluster takes the job.
    fs::write(site.directory().join(".profile"), "export CONDA_EXE=/bin/true").unwrap();
    let _gateway = site.start().await;
    let api = site.api("ada");
    // With variables and a conda environment, the program's name may have been expanded from a variable.
    let job = json!({"command": ["hunter2", "a".repeat(5000)], "env": {"A": "hunter2"}, "conda": "base"});
    api.submit(&job).await;

    let summary = api.items("jobs?summary=true").await.remove(0);
    assert_eq!((&summary["is_summary"], &summary["spec"]["command"][0]), (&json!(true), &json!("hunter2")));
    assert!(
        summary["spec"]["env"].is_null() && summary["spec"]["command"][1].as_str().unwrap().ends_with('…')
    );
    assert!(api.items("jobs").await[0]["is_summary"].is_null());
    for path in ["jobs", "jobs?summary=true"] {
        assert_eq!(site.api("vic").items(path).await[0]["spec"]["command"], json!(["[hidden]"]));
    }
}
