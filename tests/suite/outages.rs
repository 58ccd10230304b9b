//! The gateway's behaviour while Redis or a cluster is unreachable.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tolvo_store::PrivateServer;
use tolvo_tests::{Site, eventually, free_port, merged, ok_if};

use crate::{LOCAL_CLUSTER, shell, site, wait_for_file};

/// Configures the local cluster, and a Slurm cluster whose login host is this port on loopback.
fn site_with_slurm_at(port: u16) -> Site {
    let dgx = format!(
        "[clusters.dgx]\nkind = 'slurm'\nssh = {{ host = '127.0.0.1', port = {port}, user = 'gateway' }}"
    );
    Site::new(&format!("{LOCAL_CLUSTER}\n{dgx}"), "here = {}, dgx = { shared_user = 'vision' }")
}

#[tokio::test]
async fn a_cluster_that_was_never_reached_gives_503_and_does_not_affect_other_clusters() {
    let site = site_with_slurm_at(free_port());
    let _gateway = site.start().await;
    let api = site.api("ada");

    let reply =
        api.post_job(&merged(&shell("true"), &json!({"resources": {"accelerator": "1g.10gb"}}))).await;
    let detail = reply.problem(503, "cluster_unseen")["detail"].to_string();
    assert!(detail.contains("cluster dgx"), "{detail}");
    assert!(reply.headers.contains_key("retry-after"), "{detail}");
    assert!(api.wait_for_health("dgx", "unreachable").await["error"].as_str().unwrap().contains("refused"));

    api.wait_for_state(&api.submit(&shell("true")).await, "succeeded").await;
    api.get("/readyz").await.expect(200);
}

#[tokio::test]
async fn a_login_host_that_hangs_times_out_and_delays_no_other_cluster() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = site_with_slurm_at(silent.local_addr().unwrap().port());
    let _gateway = site.start().await;
    let api = site.api("ada");

    let _held_open = silent.accept().await.unwrap();
    api.wait_for_state(&api.submit(&shell("true")).await, "succeeded").await;
    assert!(api.wait_for_health("dgx", "unreachable").await["error"].as_str().unwrap().contains("timed out"));
}

/// The API server is a stand-in that refuses everything.
#[tokio::test]
async fn an_api_server_that_answers_429_is_unreachable_and_is_retried_with_backoff() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let eks = "[clusters.eks]\nkind = 'kubernetes'\nkubeconfig = 'kubeconfig'\npools.cpu = {}";
    let site = Site::new(&format!("{LOCAL_CLUSTER}\n{eks}"), "here = {}, eks.namespace = 'a'");
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "current-context": "a",
    });
    fs::write(site.directory().join("kubeconfig"), kubeconfig.to_string()).unwrap();
    let _gateway = site.start().await;
    let api = site.api("ada");

    // An inventory lists many kinds of object at once, so the backoff shows only between requests for the same one.
    let started_at = Instant::now();
    let mut requests: Vec<String> = Vec::new();
    while requests.iter().filter(|request| Some(*request) == requests.last()).count() < 4 {
        let (mut socket, _) = server.accept().await.unwrap();
        let mut buffer = [0; 4096];
        let length = socket.read(&mut buffer).await.unwrap();
        requests.extend(String::from_utf8_lossy(&buffer[..length]).lines().next().map(str::to_owned));
        let status =
            json!({"kind": "Status", "status": "Failure", "code": 429, "message": "too many requests"});
        socket.write_all(format!("HTTP/1.0 429 Too Many Requests\r\n\r\n{status}").as_bytes()).await.unwrap();
    }

    assert!(started_at.elapsed() > Duration::from_secs(2), "{requests:#?}");
    assert_eq!(api.wait_for_health("eks", "unreachable").await["error"], "too many requests");
    api.wait_for_state(&api.submit(&shell("true")).await, "succeeded").await;
}

#[tokio::test]
async fn while_redis_is_down_requests_get_503_and_jobs_keep_running() {
    let redis_directory = tempfile::tempdir().unwrap();
    let redis = PrivateServer::start(redis_directory.path()).await.unwrap();
    let site = Site::new(
        &format!("[store]\nurl = 'unix://{}/redis.sock'\n{LOCAL_CLUSTER}", redis_directory.path().display()),
        "here = {}",
    );
    let _gateway = site.start().await;
    let api = site.api("ada");
    let gate = site.directory().join("gate");
    let ended = site.directory().join("ended");

    let script = format!("echo before; {}; echo during; touch {}", wait_for_file(&gate), ended.display());
    let id = api.submit(&shell(&script)).await;
    api.wait_for_log_text(&id, "before").await;

    redis.stop().await;
    api.post_job_with_key("key", &shell("true")).await.problem(503, "store_unavailable");
    api.get("/readyz").await.problem(503, "store_unavailable");

    api.get("/healthz").await.expect(200);
    fs::write(gate, "").unwrap();
    eventually(async || fs::metadata(&ended)).await;

    let _redis = PrivateServer::start(redis_directory.path()).await.unwrap();
    eventually(async || ok_if(api.get("/readyz").await.status, |status| *status == 200)).await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(api.full_log_text(&id).await, "before\nduring\n");
    api.post_job_with_key("key", &shell("true")).await.expect(201);
}

#[tokio::test]
async fn a_job_is_tracked_to_its_end_after_its_grant_is_removed() {
    let site = site();
    let gateway = site.start().await;
    let api = site.api("ada");
    let gate = site.directory().join("gate");

    let id = api.submit(&shell(&wait_for_file(&gate))).await;
    api.wait_for_state(&id, "running").await;
    gateway.stop().await;
    site.configure(LOCAL_CLUSTER, "");
    let _gateway = site.start().await;

    fs::write(gate, "").unwrap();
    api.wait_for_state(&id, "succeeded").await;
}
