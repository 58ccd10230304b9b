//! Storage quotas, and listing and removing what counts against them.

use std::fs;

use futures::{StreamExt, future::join_all, stream};
use reqwest::{Body, Method};
use serde_json::{Value, json};
use tolvo_gateway::Config;
use tolvo_model::ByteSize;
use tolvo_tests::{Api, Archives, ConsoleClient, Redis, Reply, Site, eventually, merged, ok_if};

use crate::{LOCAL_CLUSTER, logged_in_cli, shell, site, wait_for_file};

/// Three uploads of this size fit in the quota of `site_with_quota`, and four do not.
const UPLOAD_BYTES: usize = 300 << 10;

fn site_with_quota() -> Site {
    let site = site();
    site.edit("members = { ada", "quota.storage = '1Mi'\nmembers = { ada");
    site
}

async fn storage(api: &Api, field: &str) -> u64 {
    let usage = api.get("usage").await.expect(200);
    usage["storage"][field].as_str().unwrap().parse::<ByteSize>().unwrap().bytes()
}

async fn delete(api: &Api, path: &str) -> Reply {
    Reply::to(api.request(Method::DELETE, path)).await
}

fn id_of(upload: &Reply) -> String {
    upload.expect(201)["id"].as_str().unwrap().to_owned()
}

fn refusal(reply: &Reply) -> String {
    reply.problem(403, "quota_exceeded")["detail"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn concurrent_uploads_to_two_replicas_stay_within_the_quota() {
    let redis = Redis::start("").await;
    let directory = tempfile::tempdir().unwrap();
    let files = format!("[files]\nfolder = '{}'\nquota = '1Mi'", directory.path().display());
    let first = Site::new(&format!("[store]\nurl = '{}'\n{files}", redis.url()), "");
    let second = first.replica();
    let _gateways = [first.start().await, second.start().await];
    let apis = [first.api("mel"), second.api("mel")];
    let archives = Archives::of_size(UPLOAD_BYTES);

    let replies = join_all(apis.iter().cycle().take(20).map(|api| archives.upload(api, "vision"))).await;
    let (stored, refused): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 201);
    assert_eq!(stored.len(), 3);
    for reply in refused {
        let message = refusal(reply);
        assert!(
            message.contains("storage quota of 1Mi") && message.contains("tolvo storage rm"),
            "{message}"
        );
    }
    assert_eq!(fs::read_dir(directory.path().join("vision/bundles")).unwrap().count(), 3);
    assert_eq!(fs::read_dir(directory.path().join(".incoming")).unwrap().count(), 0);
    archives.upload(&first.api("oz"), "other").await.expect(201);

    // However often one upload is removed, it makes room for only one.
    let path = format!("bundles/{}", id_of(stored[0]));
    join_all(apis.iter().cycle().take(8).map(|api| delete(api, &path))).await;
    archives.upload(&apis[1], "vision").await.expect(201);
    refusal(&archives.upload(&apis[0], "vision").await);
}

#[tokio::test]
async fn an_upload_in_progress_counts_until_its_sender_gives_up() {
    let site = site_with_quota();
    let _gateway = site.start().await;
    let api = site.api("mel");
    let archives = Archives::of_size(600 << 10);

    // This body declares no size, and never ends.
    let endless = stream::iter([Ok::<_, std::io::Error>(archives.unique())]).chain(stream::pending());
    let stalled = tokio::spawn(api.request(Method::POST, "bundles").body(Body::wrap_stream(endless)).send());
    let incoming = site.directory().join("data/files/.incoming");
    let received =
        || fs::read_dir(&incoming).unwrap().flat_map(|file| file?.metadata()).map(|file| file.len()).sum();
    eventually(async || ok_if(received(), |bytes: &u64| *bytes >= 600 << 10)).await;
    assert!(refusal(&archives.upload(&api, "vision").await).contains("being transferred"));

    stalled.abort();
    eventually(async || ok_if(archives.upload(&api, "vision").await, |reply| reply.status == 201)).await;
    assert_eq!(received(), 0);

    let chunks = stream::iter([Ok::<_, std::io::Error>(archives.unique())]);
    refusal(&Reply::to(api.request(Method::POST, "bundles").body(Body::wrap_stream(chunks))).await);
}

#[tokio::test]
async fn an_owner_sees_the_usage_and_removes_uploads_that_no_job_needs() {
    let site = site_with_quota();
    let _gateway = site.start().await;
    let mel = site.api("mel");
    let tolvo = logged_in_cli(&site, "mel");
    let archives = Archives::of_size(UPLOAD_BYTES);
    let needed = id_of(&archives.upload(&mel, "vision").await);
    let unused = id_of(&archives.upload(&mel, "vision").await);
    let adas = id_of(&archives.upload(&site.api("ada"), "vision").await);
    let gate = site.directory().join("gate");
    let job = mel.submit(&merged(&shell(&wait_for_file(&gate)), &json!({"bundle": needed}))).await;

    let expected =
        json!({"quota": "1Mi", "used": "912Ki", "uploads": "912Ki", "outputs": ByteSize::from_bytes(0)});
    assert_eq!(site.api("vic").get("usage").await.expect(200)["storage"], expected);
    assert!(tolvo.run(&["usage"]).await.expect(0).contains("storage: 912Ki of 1Mi"));
    let page = ConsoleClient::logged_in(&site, "mel").await.get("/projects/vision/usage").await.page(200);
    assert!(page.contains("<b>912Ki</b> of 1Mi"), "{page}");

    let code = site.create_directory("code", &[("a", "")]);
    fs::write(format!("{code}/data"), archives.unique()).unwrap();
    let refused = tolvo.run(&["submit", "--upload", &code, "--", "true"]).await;
    refused.expect(1);
    assert!(
        refused.stderr.contains("`tolvo storage ls`") && !refused.stderr.contains("Retrying"),
        "{refused:?}"
    );

    let listing = tolvo.run(&["storage", "ls"]).await.expect(0);
    assert!(listing.lines().any(|line| line.contains(&adas) && line.contains(" ada ")), "{listing}");
    let first_page = mel.get("bundles?limit=2").await.expect(200);
    let cursor = first_page["next_cursor"].as_str().unwrap();
    assert_eq!(mel.items(&format!("bundles?cursor={cursor}")).await.len(), 1);

    delete(&mel, &format!("bundles/{adas}")).await.problem(403, "forbidden");
    delete(&mel, "bundles?all_users=true").await.problem(403, "forbidden");
    delete(&mel, &format!("bundles/{needed}")).await.problem(409, "in_use");
    let in_use = tolvo.run(&["storage", "rm", &needed]).await;
    in_use.expect(1);
    assert!(in_use.stderr.contains(&format!("job {job} has not ended")), "{in_use:?}");

    tolvo.run(&["storage", "rm", "--unused-uploads"]).await.expect(0);
    mel.get(&format!("bundles/{unused}")).await.problem(404, "not_found");
    assert_eq!(mel.items("bundles").await.len(), 2);
    tolvo.run(&["run", "--upload", &code, "--", "true"]).await.expect(0);

    fs::write(gate, "").unwrap();
    mel.wait_for_state(&job, "succeeded").await;
    tolvo.run(&["storage", "rm", &needed]).await.expect(0);
    assert_eq!(storage(&mel, "used").await, 612 << 10);
}

#[tokio::test]
async fn files_that_no_count_knows_are_counted_and_an_admin_can_remove_them() {
    let site = site_with_quota();
    // The earlier release kept its files in the same places, and recorded neither sizes nor owners.
    let upload = "a".repeat(64);
    let content = "x".repeat(600 << 10);
    let files = [(&*format!("bundles/{upload}"), &*content), ("outputs/0000000000000000/0-1", &*content)];
    site.create_directory("data/files/vision", &files);
    let _gateway = site.start().await;
    let mel = site.api("mel");

    assert_eq!([storage(&mel, "uploads").await, storage(&mel, "outputs").await], [600 << 10; 2]);
    let with_outputs = merged(&shell("true"), &json!({"outputs": ["a"]}));
    assert!(refusal(&mel.post_job(&with_outputs).await).contains("more than its storage quota of 1Mi"));
    mel.wait_for_state(&mel.submit(&shell("true")).await, "succeeded").await;

    assert_eq!(mel.items("bundles").await[0]["user"], Value::Null);
    delete(&mel, &format!("bundles/{upload}")).await.problem(403, "forbidden");
    let admin = logged_in_cli(&site, "ada");
    admin.run(&["storage", "rm", "--unused-uploads", "--all-users"]).await.expect(0);
    mel.wait_for_state(&mel.submit(&with_outputs).await, "succeeded").await;
}

#[tokio::test]
async fn outputs_beyond_the_quota_stay_in_the_cluster_and_their_owner_can_make_room() {
    let site = site_with_quota();
    let _gateway = site.start().await;
    let mel = site.api("mel");
    let tolvo = logged_in_cli(&site, "mel").with_working_directory(site.directory());
    let files = json!({"bundle": mel.upload(&[("a", "")]).await, "outputs": ["model"]});
    let spec = merged(&shell(&format!("head -c {UPLOAD_BYTES} /dev/urandom > model")), &files);

    let sweep = mel.submit(&merged(&spec, &json!({"array": {"indices": "1-6"}}))).await;
    mel.wait_for_state(&sweep, "succeeded").await;
    assert!((UPLOAD_BYTES as u64..=1 << 20).contains(&storage(&mel, "used").await));
    let partial = tolvo.run(&["download", &sweep, "--to", "collected"]).await;
    partial.expect(1);
    assert!(partial.stderr.contains("the project's storage quota had room for"), "{partial:?}");

    let listed = mel.items("outputs").await;
    assert_eq!([&listed[0]["job_id"], &listed[0]["user"]], [&sweep, "mel"]);
    assert_eq!(listed[0]["only_copy"], false);
    delete(&site.api("ada"), &format!("jobs/{sweep}/outputs")).await.problem(403, "forbidden");
    tolvo.run(&["storage", "rm", &sweep]).await.expect(0);
    assert_eq!(storage(&mel, "outputs").await, 0);

    tolvo.run(&["download", &sweep, "model", "--to", "originals"]).await.expect(0);
    for task in 1..=6 {
        let model = site.directory().join(format!("originals/{task}/model"));
        assert_eq!(fs::metadata(model).unwrap().len(), UPLOAD_BYTES as u64);
    }
    assert_eq!(mel.outputs(&mel.submit(&spec).await).await.1, [""; 0]);
}

#[tokio::test]
async fn a_peer_sees_only_its_own_storage() {
    let site = site();
    let _gateway = site.start().await;
    let mel = site.api("mel");
    let mels = mel.upload(&[("a", "")]).await;
    mel.outputs(&mel.submit(&merged(&shell("true"), &json!({"bundle": mels, "outputs": ["a"]}))).await).await;
    let peer = site.peer("partner").await;
    let own = peer.upload(&[("b", "")]).await;

    assert_eq!(Vec::from_iter(peer.items("bundles").await.iter().map(|item| &item["id"])), [&own]);
    assert!(peer.items("outputs").await.is_empty());
    assert_eq!(peer.get("usage").await.expect(200)["storage"], Value::Null);
}

#[test]
fn a_storage_quota_for_each_user_is_a_configuration_error() {
    let site = site();
    site.edit("members = { ada", "quota.per_user.storage = '1Mi'\nmembers = { ada");
    let error = Config::load(&site.config_file()).err().unwrap().to_string();
    assert!(error.contains("only for the whole project"), "{error}");
}

#[tokio::test]
async fn the_gateway_is_not_ready_while_its_store_refuses_writes() {
    let redis = Redis::start("").await;
    let site = Site::new(&format!("[store]\nurl = '{}'\n{LOCAL_CLUSTER}", redis.url()), "here = {}");
    let _gateway = site.start().await;
    let api = site.api("ada");

    for setting in ["maxmemory", "min-replicas-to-write"] {
        assert_eq!(redis.run_command(&format!("config set {setting} 1")).await, "OK");
        api.get("/readyz").await.problem(503, "store_unavailable");
        api.get("/healthz").await.expect(200);
        redis.run_command(&format!("config set {setting} 0")).await;
        api.get("/readyz").await.expect(200);
    }
}

#[tokio::test]
async fn an_upload_may_have_exactly_100_000_files() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let code = site.create_directory("code", &[("src/0", "")]);
    for number in 1..100_000 {
        fs::write(format!("{code}/src/{number}"), "").unwrap();
    }

    // The job waits for another, so that the test does not have to unpack all those files.
    let api = site.api("ada");
    let first = api.submit(&shell(&wait_for_file(&site.directory().join("never")))).await;
    let submit = ["submit", "--upload", &code, "--after", &first, "--", "true"];
    let accepted = tolvo.run(&submit).await;
    assert!(accepted.stderr.contains("100000 files"), "{accepted:?}");
    api.stop(accepted.expect(0).trim()).await;

    fs::write(format!("{code}/one-more"), "").unwrap();
    let refused = tolvo.run(&submit).await;
    refused.expect(1);
    assert!(refused.stderr.contains("more than 100000 files"), "{refused:?}");
    api.stop(&first).await;
}
