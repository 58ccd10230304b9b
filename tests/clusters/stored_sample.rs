//! Makes `tests/stores/format-1`: a store with every kind of record, and what the API said of it.

use std::fs;

use serde_json::{Map, Value, json};
use tokio::process::Command;
use tolvo_tests::{Site, eventually, merged, peer_section, shell, when};

use crate::{lab_bed::Lab, output_of, pbs_bed::Login};

/// They move on once the store is opened, or with the day.
const PASSING: [&str; 6] =
    ["revision", "observed_at", "poll_error", "last_used_at", "next_cursor", "expires_at"];

fn without_what_passes(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, _| !PASSING.contains(&name.as_str()));
            fields.values_mut().for_each(without_what_passes)
        }
        Value::Array(items) => items.iter_mut().for_each(without_what_passes),
        _ => {}
    }
}

async fn fill(site: &Site) -> Vec<String> {
    let (api, on) = (
        site.api("ada"),
        |cluster: &str| json!({"placement": {"clusters": [cluster]}, "resources": {"cpus_per_task": 0.1}}),
    );
    api.set_secret("own", &json!({"value": "sealed in format 1"})).await.expect(200);
    api.set_secret("ours", &json!({"value": "a", "shared": true})).await.expect(200);
    api.post("tokens", &json!({"name": "ci", "role": "viewer"})).await.expect(201);
    let everything = json!({
        "name": "all", "labels": {"a": "b"}, "env": {"A": "é"}, "secrets": {"B": "own"}, "ports": ["web"], "volumes": ["datasets"],
        "bundle": api.upload(&[("a", "")]).await, "outputs": ["a", "missing"], "modules": ["greeting"], "notify": {"when": ["finished"]},
        "resources": {"accelerator": "1g.10gb", "time": "5m"},
    });
    let mut ids = vec![api.submit_patiently("key", &merged(&shell("seq 3000"), &everything)).await];
    for cluster in ["eks", "devcloud", "partner"] {
        ids.push(api.submit_patiently(cluster, &merged(&shell("echo hello"), &on(cluster))).await);
    }
    let sweep = json!({"matrix": {"CODE": ["0", "0", "3", "0"]}, "retry": {"max": 1, "when": ["exit_code"]}});
    ids.push(api.submit(&merged(&merged(&shell("echo $CODE; exit $CODE"), &on("here")), &sweep)).await);
    let origin = json!({"on_behalf_of": {"gateway": "far", "user": "mel"}, "job_id": "0".repeat(16), "task": 0, "attempt": 1});
    let loan = json!({"spec": merged(&shell("true"), &on("here")), "origin": origin, "expires_at": "2999-01-01T00:00:00Z"});
    let lent = site
        .peer("uni")
        .await
        .request(reqwest::Method::POST, "lending/jobs")
        .header("Idempotency-Key", "a")
        .json(&loan);
    ids.push(tolvo_tests::Reply::to(lent).await.expect(201)["job_id"].as_str().unwrap().to_owned());
    for id in &ids {
        api.until_its_log_is_copied(id).await;
        api.until(id, |job| job["finished_at"].is_string()).await;
    }
    api.outputs(&ids[0]).await;

    let pending = api.submit(&merged(&shell("true"), &json!({"native": {"pbs": {"hold": true}}}))).await;
    api.until_waiting(&pending, "on_hold").await;
    api.update(&pending, &json!({"resources": {"time": "7m"}})).await.expect(200);
    api.until(&pending, |job| {
        job["attempts"][1]["state"] == "pending" && job["waiting"]["reason"] == "on_hold"
    })
    .await;
    let cancelled =
        api.submit(&merged(&shell("true"), &json!({"after": [pending], "array": {"indices": "1-99"}}))).await;
    api.stop(&cancelled).await;
    site.api("opal").post("/v1/clusters/eks/drain", &json!({"reason": "new drivers"})).await.expect(200);
    ids.into_iter().chain([cancelled]).collect()
}

#[tokio::test]
#[ignore = "it rewrites files that must stay as a release left them"]
async fn write_the_sample_store() {
    let (Lab { site, _turn, .. }, pbs) = (Lab::new().await, Login::stand_in("openpbs"));
    let lender = Site::new(
        "[clusters.own]\nkind = 'local'\nhome = '.'\npools.cpu = {}\nrates.cpu_hour = 1",
        "own = {}",
    );
    let _lending = lender.start().await;
    site.save_token("partner", &lender.peer("a").await);
    let more = format!(
        "[store]\nlog_limit = '4Ki'\n{}{}",
        pbs.cluster("pools.any.properties = []"),
        peer_section("partner", &lender.url)
    );
    site.edit("[projects.vision]", &format!("{more}[projects.vision]\nquota.max_active_jobs = 9"));
    site.edit(
        "clusters = {",
        &format!("clusters = {{ partner.project = 'vision', devcloud.shared_user = '{}', ", pbs.user),
    );
    let (_gateway, api) = (site.start().await, site.api("ada"));
    let ids = fill(&site).await;

    let day = api.get("usage").await.expect(200)["to"].as_str().unwrap().to_owned();
    let lists =
        ["jobs", "jobs?label=a=b", "jobs?cluster=here&user=ada", "audit", "tokens", "secrets", "/v1/audit"]
            .map(String::from);
    let of_jobs = ids.iter().flat_map(|id| {
        ["tasks?limit=5", "logs/chunks", "logs/chunks?offset=13000"].map(|it| format!("jobs/{id}/{it}"))
    });
    let others = [
        format!("jobs/{}/outputs", ids[0]),
        format!("jobs/{}/ports/web", ids[0]),
        format!("usage?from={day}&to={day}"),
    ];
    let mut replies = Map::new();
    for path in lists.into_iter().chain(of_jobs).chain(others) {
        let mut reply =
            site.api(if path.starts_with('/') { "opal" } else { "ada" }).get(&path).await.expect(200);
        without_what_passes(&mut reply);
        replies.insert(path, reply);
    }

    let (store, sample) = (
        site.folder().join("data/store"),
        std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("stores/format-1"),
    );
    let redis = async |commands| {
        output_of(Command::new("redis-cli").arg("-s").arg(store.join("redis.sock")), commands).await
    };
    redis("del tolvo:{clusters}:replicas tolvo:{clusters}:leases\nconfig set aof-use-rdb-preamble no\nbgrewriteaof\n").await;
    eventually(async || {
        when(redis("info persistence\n").await, |it| it.contains("aof_rewrite_in_progress:0"))
    })
    .await;
    fs::copy(store.join("appendonlydir/appendonly.aof.2.base.aof"), sample.join("appendonly.aof")).unwrap();
    fs::write(sample.join("signing.key"), fs::read(site.config().key_file).unwrap()).unwrap();
    let lines: Vec<String> =
        replies.iter().map(|(path, reply)| format!("{}: {reply}", json!(path))).collect();
    fs::write(sample.join("replies.json"), format!("{{\n{}\n}}\n", lines.join(",\n"))).unwrap();
}
