//! The Redis of a real site: with users and TLS, under Sentinel, as a Cluster, full, or set up to lose jobs.

use std::{fs, process::Command};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use tolvo_gateway::Gateway;
use tolvo_tests::{Api, Redis, Relay, Sentinels, Site, eventually, free_port, merged, when};

use crate::{CLUSTER, anonymous, shell, waiting_for};

fn site_with(store: &str) -> Site {
    Site::new(&format!("{store}\n{CLUSTER}"), "here = {}")
}

/// It reaches every script and every sort of key.
async fn a_days_work(site: &Site, api: &Api) {
    api.set_secret("a", &json!({"value": "a"})).await.expect(200);
    api.post("tokens", &json!({"name": "ci"})).await.expect(201);
    let more = json!({"array": {"indices": "1-3"}, "secrets": {"A": "a"}, "labels": {"a": "b"}});
    let id = api.submit_patiently("day", &merged(&shell("echo $A $TOLVO_TASK_INDEX"), &more)).await;
    api.until_state(&id, "succeeded").await;
    assert_eq!(
        (api.log_of(&id, "task=3").await, api.items("jobs?label=a=b").await.len()),
        ("a 3\n".into(), 1)
    );
    api.stop(&api.submit(&shell("exec sleep 300")).await).await;
    site.api("opal").post("/v1/clusters/here/drain", &json!({"reason": "done"})).await.expect(200);
    let (config, file) = (site.config_file(), site.folder().join("backup"));
    for command in ["backup", "restore"] {
        let words = ["admin", command, "--config", config.to_str().unwrap(), file.to_str().unwrap()];
        anonymous(site).run(&words).await.expect(0);
    }
}

async fn check(site: &Site) -> String {
    anonymous(site).run(&["admin", "check", "--config", site.config_file().to_str().unwrap()]).await.expect(0)
}

#[tokio::test]
async fn the_documented_user_is_enough_over_tls() {
    let (site, port) = (site_with(""), free_port());
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key.pem -out cert.pem \
                   -subj /CN=redis -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert!(
        Command::new("openssl")
            .args(request.split(' '))
            .current_dir(site.folder())
            .output()
            .unwrap()
            .status
            .success()
    );
    let rules = include_str!("../../docs/reliability.md")
        .lines()
        .find(|line| line.starts_with("user tolvo"))
        .unwrap();
    let folder = site.folder().display();
    let redis = Redis::start(&format!(
        "tls-port {port}\ntls-cert-file {folder}/cert.pem\ntls-key-file {folder}/key.pem\ntls-auth-clients no\nappendfsync always\n{rules}"
    ))
    .await;
    let store = format!(
        "[store]\nurl = 'rediss://127.0.0.1:{port}'\nuser = 'tolvo'\npassword_file = 'password'\nca_file = 'cert.pem'"
    );
    site.configure(&format!("{store}\n{CLUSTER}"), "here = {}");
    fs::write(site.folder().join("password"), "a guess").unwrap();
    let refusal = Gateway::start(site.config()).await.err().unwrap().to_string();
    assert!(refusal.to_lowercase().contains("password") && !refusal.contains("guess"), "{refusal}");

    fs::write(site.folder().join("password"), "\u{feff}PASSWORD\r\n").unwrap();
    let _gateway = site.start().await;
    a_days_work(&site, &site.api("ada")).await;
    assert!(!check(&site).await.contains("warning"));
    let denied = redis.ask("acl log").await;
    assert!(denied.lines().all(|line| !["command", "key", "channel"].contains(&line)), "{denied}");
}

#[tokio::test]
async fn a_failover_loses_nothing_that_was_acknowledged() {
    let mut redis = Sentinels::start().await;
    let site = site_with(&redis.section());
    let (_gateway, api, gate) = (site.start().await, site.api("ada"), site.folder().join("gate"));
    let spec = shell(&format!("echo before; {}; echo after", waiting_for(&gate)));
    let id = api.submit_patiently("first", &spec).await;
    api.until_logged(&id, "before").await;
    redis.fail_over().await;
    assert_eq!(api.submit_patiently("first", &spec).await, id);
    fs::write(gate, "").unwrap();
    assert_eq!(api.whole_text(&id).await, "before\nafter\n");
    a_days_work(&site, &api).await;
}

#[tokio::test]
async fn a_planned_failover_behind_one_address_is_followed() {
    let old = Redis::start("").await;
    let (new, address) =
        (Redis::start(&format!("replicaof 127.0.0.1 {}", old.port)).await, Relay::to(&old.url()).await);
    let site = site_with(&format!("[store]\nurl = 'redis://127.0.0.1:{}'\nwait_replicas = 1", address.port));
    let (_gateway, api) = (site.start().await, site.api("ada"));
    api.until_state(&api.submit_patiently("before", &shell("true")).await, "succeeded").await;
    new.ask("replicaof no one").await;
    address.redirect(new.port);
    old.ask(&format!("replicaof 127.0.0.1 {}", new.port)).await;
    api.until_state(&api.submit_patiently("after", &shell("true")).await, "succeeded").await;
}

#[tokio::test]
async fn a_redis_that_cannot_save_still_serves_reads_on_new_connections() {
    let redis = Redis::start("save 9999 1\ndbfilename blocked").await;
    let site = site_with(&format!("[store]\nurl = '{}'", redis.url()));
    let (_gateway, api) = (site.start().await, site.api("ada"));
    let id = api.submit(&shell("echo kept")).await;
    api.until_its_log_is_copied(&id).await;
    let folder = redis.ask("config get dir").await.replace("dir\n", "");
    fs::create_dir_all(format!("{folder}/blocked/by-a-folder")).unwrap();
    redis.ask("bgsave").await;
    redis.until("ping", "MISCONF").await;
    redis.ask("client kill type normal").await;
    let log = format!("jobs/{id}/logs");
    eventually(async || when(api.get(&log).await.text(), |text| text == "kept\n")).await;
    api.post_job(&shell("true")).await.problem(503, "store_unavailable");
}

#[tokio::test]
async fn a_status_that_cannot_be_read_stops_nothing() {
    let redis = Redis::start("").await;
    redis.ask("hset tolvo:{clusters}:status here damaged gone damaged").await;
    let site = site_with(&format!("[store]\nurl = '{}'", redis.url()));
    let (_gateway, api) = (site.start().await, site.api("ada"));
    api.until_state(&api.submit(&shell("true")).await, "succeeded").await;
}

#[tokio::test]
async fn without_its_replica_no_job_is_acknowledged_cancelled_or_sent() {
    let master = Redis::start("").await;
    let replica = Redis::start(&format!("replicaof 127.0.0.1 {}", master.port)).await;
    let site = site_with(&format!("[store]\nurl = '{}'\nwait_replicas = 1", master.url()));
    let (_gateway, api, ran) = (site.start().await, site.api("ada"), site.folder().join("ran"));
    let running = api.submit_patiently("running", &shell("exec sleep 300")).await;
    api.until_state(&running, "running").await;

    replica.signal(Signal::STOP);
    let spec = shell(&format!("echo once >> {}", ran.display()));
    for _ in 0..2 {
        let problem = api.post_job_once("key", &spec).await.problem(503, "store_unavailable");
        assert!(problem["detail"].as_str().unwrap().contains("replicas"), "{problem}");
        api.cancel(&running).await.problem(503, "store_unavailable");
    }
    let id = api.items("jobs").await[0]["id"].take();
    api.until(id.as_str().unwrap(), |job| job["attempts"][0].is_object()).await;
    assert!(!ran.exists());
    replica.signal(Signal::CONT);
    api.until_state(&api.submit_patiently("key", &spec).await, "succeeded").await;
    assert_eq!((fs::read_to_string(ran).unwrap(), api.items("jobs").await.len()), ("once\n".into(), 2));
}

#[tokio::test]
async fn a_cluster_serves_projects_on_different_masters_and_outlives_one() {
    let settings =
        |_| format!("cluster-enabled yes\ncluster-node-timeout 2000\ncluster-port {}", free_port());
    let mut nodes = join_all([(); 6].map(settings).iter().map(|it| Redis::start(it))).await;
    let places: Vec<String> = nodes.iter().map(|node| format!("127.0.0.1:{}", node.port)).collect();
    nodes[0].ask(&format!("--cluster create {} --cluster-replicas 1 --cluster-yes", places.join(" "))).await;
    for node in &nodes {
        node.until("cluster info", "cluster_state:ok").await;
        node.until(
            "role",
            if node.ask("role").await.starts_with("master") { "127.0.0.1" } else { "connected" },
        )
        .await;
    }
    let site = site_with(&format!(
        "[store]\nwait_replicas = 1\ncluster.urls = {:?}",
        [nodes[0].url(), nodes[1].url()]
    ));
    site.edit("oz = 'admin' }", "oz = 'admin' }\nclusters.here = {}\n[projects.third]\n[projects.fourth]");
    let (_gateway, api) = (site.start().await, site.api("ada"));
    let elsewhere = async || site.api("oz").post("/v1/projects/other/jobs", &shell("true")).await;
    eventually(async || when(elsewhere().await.status, |status| *status == 201)).await;
    a_days_work(&site, &api).await;
    eventually(async || when(site.api("opal").items("/v1/jobs?state=succeeded").await.len(), |it| *it == 2))
        .await;
    assert!(!check(&site).await.contains("warning"));

    let holds_the_jobs = async |node: &Redis| node.ask("zcard tolvo:{vision}:jobs").await == "2";
    let master = join_all(nodes.iter().map(holds_the_jobs)).await.iter().position(|it| *it).unwrap();
    nodes[master].kill().await;
    let page =
        eventually(async || when(api.get("jobs").await, |reply| reply.status == 200)).await.expect(200);
    assert_eq!(page["items"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_redis_that_hangs_gives_503_until_it_goes_on() {
    let redis = Redis::start("").await;
    let site = site_with(&format!("[store]\nurl = '{}'", redis.url()));
    let (_gateway, api) = (site.start().await, site.api("ada"));
    redis.signal(Signal::STOP);
    for path in ["jobs", "/readyz"] {
        let reply = api.get(path).await;
        assert!(
            reply.problem(503, "store_unavailable").is_object() && reply.headers.contains_key("retry-after")
        );
    }
    redis.signal(Signal::CONT);
    api.until_state(&api.submit_patiently("key", &shell("true")).await, "succeeded").await;
}

#[tokio::test]
async fn when_memory_is_full_old_logs_go_first_and_jobs_still_end() {
    // As Valkey does unasked.
    let redis = Redis::start("lazyfree-lazy-user-del yes").await;
    let site = site_with(&format!("[store]\nurl = '{}'", redis.url()));
    let (_gateway, api, gate) = (site.start().await, site.api("ada"), site.folder().join("gate"));
    let mut ended = Vec::new();
    for script in ["head -c 6000000 /dev/urandom", "echo newer"] {
        ended.push(api.submit(&shell(script)).await);
        redis.until("zcard tolvo:{vision}:ended", &ended.len().to_string()).await;
    }
    let finishing = api.submit(&shell(&format!("echo before; {}; echo after", waiting_for(&gate)))).await;
    let cancelled = api.submit(&shell("exec sleep 300")).await;
    api.until_logged(&finishing, "before").await;
    redis.ask("config set maxmemory 7000000").await;
    api.until_logged(&ended[0], "6000000 bytes were dropped").await;
    assert_eq!(api.whole_text(&ended[1]).await, "newer\n");

    redis.ask("config set maxmemory 1000").await;
    let problem = api.post_job(&shell("true")).await.problem(503, "store_unavailable");
    assert!(problem["detail"].as_str().unwrap().contains("out of memory"), "{problem}");
    api.stop(&cancelled).await;
    fs::write(gate, "").unwrap();
    api.until_state(&finishing, "succeeded").await;
    api.until_logged(&finishing, "before").await;
    redis.ask("config set maxmemory 0").await;
    assert_eq!(api.whole_text(&finishing).await, "before\nafter\n");
}

#[tokio::test]
async fn settings_that_can_lose_jobs_are_named_at_the_start_and_by_a_check() {
    let redis = Redis::start("appendonly no\nmaxmemory-policy allkeys-lru").await;
    let (site, private) = (site_with(&format!("[store]\nurl = '{}'", redis.url())), site_with(""));
    let log = site.folder().join("log");
    let _gateway = anonymous(&site).serve_logging(&site, "warn", fs::File::create(&log).unwrap()).await;
    for text in [check(&site).await, fs::read_to_string(log).unwrap()] {
        for advice in ["maxmemory-policy noeviction", "appendonly yes", "appendfsync always"] {
            assert!(text.contains(advice), "{text}");
        }
    }
    assert!(!check(&private).await.contains("warning"));
}
