//! Federation: one gateway borrows capacity from another, whose cluster is `local`.

use std::fs;

use serde_json::{Value, json};
use tolvo_gateway::{Config, Gateway};
use tolvo_tests::{
    Api, LinkState, Relay, Site, conformance::Target, conformance_tests, eventually, merged, ok_if,
    peer_section,
};

use crate::{LOCAL_CLUSTER, fpga_job, logged_in_cli, shell, site, wait_for_file};

const PARTNER_GRANT: &str = "partner = { project = 'vision', send_secrets = true }";

/// A running lender, and the configuration of a borrower that knows it as the cluster `partner`.
struct Federation {
    borrower: Site,
    lender: Site,
    lender_gateway: Gateway,
    /// The borrower's connection to the lender, which a test can inspect and cut.
    link: Relay,
    /// A client of the lender's API that uses the borrower's peer token.
    peer_api: Api,
}

impl Federation {
    async fn new(lender: Site, sections: &str, grants: &str) -> Self {
        let lender_gateway = lender.start().await;
        let link = Relay::to(&lender.url).await;
        let borrower = Site::new(&format!("{sections}{}", peer_section("partner", &link.url)), grants);
        let peer_api = lender.peer("uni-a").await;
        borrower.save_token("partner", &peer_api);
        Self { borrower, lender, lender_gateway, link, peer_api }
    }

    async fn with_defaults() -> Self {
        Self::new(site(), "", PARTNER_GRANT).await
    }
}

impl Target for Federation {
    fn site(&self) -> &Site {
        &self.borrower
    }

    fn base_spec(&self) -> Value {
        json!({})
    }

    async fn stay_pending_overlay(&self, api: &Api) -> Value {
        api.wait_for_state(&api.submit(&fpga_job("exec sleep 300")).await, "running").await;
        json!({"resources": {"accelerator": "fpga"}})
    }

    /// Counts all the lender's jobs. The tests that call this submit only one job.
    async fn native_job_count(&self, _: &str) -> usize {
        self.lender.api("ada").items("jobs").await.len()
    }

    async fn has_leftovers(&self, job: &str) -> bool {
        let keys = json!({"keys": [self.borrower.api("ada").job(job).await["attempts"][0]["native_name"]]});
        self.peer_api.post("lending/states", &keys).await.expect(200)["unknown"] == json!([])
    }
}

conformance_tests!(Federation::with_defaults().await);

/// Configures a lender. `extra` is added at the end of the section of the project `vision`.
fn lender_with(extra: &str) -> Site {
    let lender = site();
    lender.edit("[projects.other]", &format!("{extra}\n[projects.other]"));
    lender
}

#[tokio::test]
async fn the_lenders_quota_throttles_a_sweep_and_both_gateways_report_the_same_usage() {
    let lender = lender_with("quota = { max_active_jobs = 2, max_queued_jobs = 3 }");
    lender.edit("kind = 'local'", "kind = 'local'\nrates.cpu_hour = 2");
    let federation = Federation::new(lender, "", PARTNER_GRANT).await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("mel");
    let gate = federation.borrower.directory().join("gate");

    // Run times are counted in whole seconds, so each task sleeps for one.
    let script = format!("echo $TOLVO_TASK_INDEX $SEED; sleep 1; {}", wait_for_file(&gate));
    let matrix = json!({"matrix": {"SEED": ["a", "b", "c", "d", "e", "f", "g"]}});
    let id = api.submit(&merged(&shell(&script), &matrix)).await;
    api.wait_until(&id, |job| job["task_counts"]["running"] == 2).await;
    let finding = api.wait_for_finding(&id, "held_for_quota").await;
    assert!(
        finding["message"].as_str().unwrap().contains("quota at partner holds it back: the project may have"),
        "{finding}"
    );
    assert!(
        finding["remedies"][0]["message"].as_str().unwrap().contains("administrators of partner"),
        "{finding}"
    );

    fs::write(gate, "").unwrap();
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(api.selected_log(&id, "task=6").await, "6 g\n");

    let per_job_requests = federation.link.requests().matches("GET /v1/projects/vision/jobs").count();
    assert_eq!(per_job_requests, 0);
    assert_eq!(federation.link.requests().matches("/events").count(), 1);

    let lender_api = federation.lender.api("ada");
    let borrower_id = api.get("/v1/me").await.expect(200)["gateway"].take();
    let jobs = lender_api.items("jobs").await;
    let person = json!({"gateway": borrower_id, "user": "mel"});
    assert_eq!(jobs.len(), 7);
    assert_eq!(jobs[0]["user"], "peer:uni-a");
    assert_eq!(jobs[0]["on_behalf_of"], person);

    let audit = lender_api.items("audit?user=peer:uni-a").await;
    assert_eq!(
        audit.iter().filter(|record| record["result"] == "ok" && record["on_behalf_of"] == person).count(),
        7
    );

    let lent = lender_api.get("usage?user=peer:uni-a&by=on_behalf_of").await.expect(200);
    let borrowed = api.get("usage?cluster=partner").await.expect(200);
    assert_eq!(lent["items"][0]["on_behalf_of"], person);
    for figure in ["cpu_hours", "cost"] {
        let [lent, borrowed] = [&lent, &borrowed].map(|usage| usage["total"][figure].as_f64().unwrap());
        assert!(lent > 0.0, "{figure}: {lent} and {borrowed}");
        assert!((lent - borrowed).abs() < 1e-12, "{figure}: {lent} and {borrowed}");
    }
}

#[tokio::test]
async fn a_job_prefers_the_local_cluster_and_moves_when_the_partner_has_capacity() {
    let federation = Federation::new(site(), LOCAL_CLUSTER, &format!("here = {{}}, {PARTNER_GRANT}")).await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");
    let lender_api = federation.lender.api("ada");

    for name in ["here", "partner"] {
        api.wait_for_health(name, "healthy").await;
    }

    let runs_on = async |id: &str| api.wait_for_state(id, "running").await["cluster"].take();
    let first = api.submit(&fpga_job("exec sleep 300")).await;
    let second = api.submit(&fpga_job("exec sleep 300")).await;
    assert_eq!([runs_on(&first).await, runs_on(&second).await], ["here", "partner"]);

    let staying = api.submit(&merged(&fpga_job("true"), &json!({"placement": {"on_site": true}}))).await;
    let moving = api.submit(&fpga_job("echo ran")).await;
    api.wait_for_waiting_reason(&moving, "busy").await;
    api.stop(&second).await;
    assert_eq!(api.wait_for_state(&moving, "succeeded").await["pool"], "here:board");
    assert_eq!(api.full_log_text(&moving).await, "ran\n");
    assert_eq!(lender_api.items("jobs").await.len(), 2);

    api.stop(&first).await;
    assert_eq!(api.wait_for_state(&staying, "succeeded").await["cluster"], "here");
}

#[tokio::test]
async fn a_job_goes_stale_while_the_link_is_down_and_catches_up_afterwards() {
    let federation = Federation::with_defaults().await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");
    let gate = federation.borrower.directory().join("gate");

    let id = api.submit(&shell(&format!("echo before; {}; echo after; exit 4", wait_for_file(&gate)))).await;
    api.wait_for_log_text(&id, "before").await;
    federation.link.set(LinkState::Down);
    let stale = api.wait_until(&id, |job| job["poll_error"].is_string()).await;

    fs::write(gate, "").unwrap();
    let lenders_job =
        federation.lender.api("ada").wait_for_state(stale["native_id"].as_str().unwrap(), "failed").await;
    api.wait_for_health("partner", "unreachable").await;
    let next = api.submit(&shell("true")).await;
    api.wait_for_waiting_reason(&next, "cluster_unreachable").await;
    api.wait_for_finding(&id, "stale_view").await;
    let job = api.job(&id).await;
    assert_eq!(job["state"], "running");
    assert_eq!(job["observed_at"], stale["observed_at"]);

    federation.link.set(LinkState::Up);
    let job = api.wait_for_failure(&id, "exit_code").await;
    for field in ["exit_code", "started_at", "finished_at", "allocated"] {
        assert_eq!(job[field], lenders_job[field], "{field}");
    }

    assert_eq!(api.full_log_text(&id).await, "before\nafter\n");
    api.wait_for_state(&next, "succeeded").await;
}

#[tokio::test]
async fn a_revoked_token_stops_new_work_until_a_token_of_the_same_name_replaces_it() {
    let federation = Federation::new(lender_with("quota.max_active_jobs = 1"), "", PARTNER_GRANT).await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");
    let gate = federation.borrower.directory().join("gate");

    let running = api.submit(&shell(&wait_for_file(&gate))).await;
    api.wait_for_state(&running, "running").await;
    let queued = api.submit(&shell("true")).await;
    api.wait_for_waiting_reason(&queued, "quota").await;

    let operator = logged_in_cli(&federation.lender, "opal").with_env("TOLVO_PROJECT", "vision");
    assert!(operator.run(&["token", "ls"]).await.expect(0).contains("uni-a  opal  peer"));
    operator.run(&["token", "revoke", "uni-a"]).await.expect(0);
    let late = api.submit(&shell("true")).await;
    assert!(api.wait_for_waiting_reason(&late, "cluster_unreachable").await.contains("refuses the token"));

    fs::write(gate, "").unwrap();
    let lender_api = federation.lender.api("ada");
    lender_api
        .wait_for_waiting_reason(api.job(&queued).await["native_id"].as_str().unwrap(), "on_hold")
        .await;
    api.stop(&late).await;

    federation.borrower.save_token("partner", &federation.lender.peer("another").await);
    api.wait_until(&running, |job| {
        job["poll_error"].as_str().is_some_and(|error| error.contains("now that of peer:another"))
    })
    .await;

    let token = operator.run(&["token", "create", "uni-a", "--peer"]).await.expect(0);
    fs::write(federation.borrower.directory().join("partner.token"), token).unwrap();
    for id in [running, queued] {
        api.wait_for_state(&id, "succeeded").await;
    }
    assert_eq!(lender_api.items("jobs").await.len(), 2);
}

#[tokio::test]
async fn the_borrower_sees_only_lent_pools_and_sends_only_what_the_grant_allows() {
    let lender =
        Site::new(LOCAL_CLUSTER, "here = { pools = ['cpu'], volumes = { data = '/b', private = '/c' } }");
    let federation =
        Federation::new(lender, "", "partner = { project = 'vision', volumes.data = true }").await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");

    let cluster = api.wait_for_health("partner", "healthy").await;
    assert_eq!(cluster["kind"], "peer");
    assert_eq!(cluster["pools"][0]["name"], "here:cpu");
    assert_eq!(cluster["pools"][0]["scheduler"], "local");
    assert_eq!(cluster["pools"][1], Value::Null);

    api.set_secret("hf", &json!({"value": "a"})).await.expect(200);
    for (extra, reason) in [
        (json!({"resources": {"accelerator": "fpga"}}), "kind of accelerator"),
        (json!({"secrets": {"A": "hf"}}), "`send_secrets`"),
        (json!({"volumes": ["private"]}), "no volume `private`"),
        (json!({"placement": {"on_site": true}}), "`placement.on_site`"),
    ] {
        let problem = api.post_job(&merged(&shell("true"), &extra)).await.problem(422, "cannot_run");
        assert!(problem["detail"].as_str().unwrap().contains(reason), "{problem}");
    }

    let spec =
        merged(&shell("echo $TOLVO_VOLUME_DATA"), &json!({"volumes": ["data"], "labels": {"ours": "a"}}));
    assert_eq!(api.full_log_text(&api.submit(&spec).await).await, "/b\n");
    assert!(!federation.link.requests().contains("ours"));
}

#[tokio::test]
async fn a_job_that_the_lender_refuses_fails_with_the_lenders_message() {
    let lender = lender_with("[files]\nbundle_limit = '10B'");
    let federation = Federation::new(lender, "", PARTNER_GRANT).await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");

    let id = api
        .submit(&merged(&shell("true"), &json!({"bundle": api.upload(&[("a", "over ten bytes")]).await})))
        .await;
    let message = api.wait_for_failure(&id, "rejected").await["failure"]["message"].take();
    assert!(
        message.as_str().unwrap().starts_with("partner refuses it: the upload is over the limit"),
        "{message}"
    );
}

#[tokio::test]
async fn a_job_that_the_lender_no_longer_has_a_pool_for_goes_elsewhere() {
    let lender = lender_with("quota.max_active_jobs = 1");
    let mut federation =
        Federation::new(lender, LOCAL_CLUSTER, &format!("here = {{}}, {PARTNER_GRANT}")).await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");

    federation.lender.api("ada").submit(&shell("exec sleep 60")).await;
    api.wait_for_health("partner", "healthy").await;
    let local_job =
        api.submit(&merged(&fpga_job("exec sleep 300"), &json!({"placement": {"on_site": true}}))).await;
    api.wait_for_state(&local_job, "running").await;
    let id = api.submit(&fpga_job("echo ran")).await;
    api.wait_for_waiting_reason(&id, "quota").await;

    federation.lender.edit("here = {}", "here.pools = ['cpu']");
    federation.lender_gateway.reload(&federation.lender.config_file()).await.unwrap();
    assert!(api.wait_for_waiting_reason(&id, "no_pool").await.starts_with("at partner: no pool can run"));

    api.stop(&local_job).await;
    assert_eq!(api.wait_for_state(&id, "succeeded").await["cluster"], "here");
}

#[tokio::test]
async fn during_an_outage_a_late_cancel_keeps_the_real_outcome_and_an_operator_can_abandon_a_job() {
    let federation = Federation::with_defaults().await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");
    let gate = federation.borrower.directory().join("gate");

    let spec = shell(&format!("{}; exit 3", wait_for_file(&gate)));
    let cancelled_late = api.submit(&spec).await;
    let abandoned = api.submit(&spec).await;
    let lenders_id = api.wait_for_state(&cancelled_late, "running").await["native_id"].take();
    let abandon = async || {
        let operator = federation.borrower.api("opal");
        operator.post(&format!("/v1/jobs/{abandoned}/abandon"), &json!({})).await.expect(200)
    };

    api.wait_for_state(&abandoned, "running").await;
    assert_eq!(abandon().await["state"], "running");

    federation.link.set(LinkState::Down);
    let finding = async || api.wait_for_finding(&abandoned, "stale_view").await.to_string();
    eventually(async || ok_if(finding().await, |text| text.contains("tolvo admin abandon"))).await;
    assert_eq!(abandon().await["failure"]["cause"], "lost");

    fs::write(gate, "").unwrap();
    federation.lender.api("ada").wait_for_state(lenders_id.as_str().unwrap(), "failed").await;
    api.cancel(&cancelled_late).await.expect(200);
    federation.link.set(LinkState::Up);
    assert_eq!(api.wait_for_failure(&cancelled_late, "exit_code").await["exit_code"], 3);
}

#[tokio::test]
async fn borrowed_pools_are_lent_on_only_with_lend_on_and_never_back_to_their_owner() {
    let gpu = "[clusters.own]\nkind = 'local'\nhome = '.'\npools.gpu.accelerator.kind = 'gpu'";
    let mut federation = Federation::new(site(), gpu, &format!("own = {{}}, {PARTNER_GRANT}")).await;
    let mut middle_gateway = federation.borrower.start().await;
    let third = Site::new(&peer_section("b", &federation.borrower.url), "b.project = 'vision'");

    third.save_token("b", &federation.borrower.peer("c").await);
    federation.lender.configure(
        &format!("{LOCAL_CLUSTER}{}", peer_section("back", &federation.borrower.url)),
        "here = {}, back = { project = 'vision', lend_on = true }",
    );
    federation.lender.save_token("back", &federation.borrower.peer("owner").await);
    federation.lender_gateway.reload(&federation.lender.config_file()).await.unwrap();

    let _third_gateway = third.start().await;
    let api = third.api("ada");
    let until_pools_are = async |api: &Api, cluster: &str, names: &[&str]| {
        let pools = async || {
            let status = api.cluster(cluster).await;
            let pools = status["pools"].as_array().unwrap();
            pools.iter().map(|pool| pool["name"].clone()).collect::<Vec<_>>()
        };
        eventually(async || ok_if(pools().await, |pools| pools == names)).await;
    };

    until_pools_are(&api, "b", &["own:gpu"]).await;
    api.post_job(&fpga_job("true")).await.problem(422, "cannot_run");

    federation.borrower.edit("send_secrets = true", "lend_on = true");
    middle_gateway.reload(&federation.borrower.config_file()).await.unwrap();
    until_pools_are(&api, "b", &["own:gpu", "partner:here:board", "partner:here:cpu"]).await;
    let id = api.submit(&fpga_job("echo $TOLVO_JOB_ID")).await;
    assert_eq!(api.full_log_text(&id).await, format!("{id}\n"));

    let owner = federation.lender.api("ada");
    let origin = api.get("/v1/me").await.expect(200)["gateway"].take();
    assert_eq!(owner.items("jobs").await[0]["on_behalf_of"], json!({"gateway": origin, "user": "ada"}));

    until_pools_are(&owner, "back", &["own:gpu"]).await;
    until_pools_are(&federation.borrower.api("ada"), "partner", &["here:board", "here:cpu"]).await;
    for api in [owner, federation.borrower.api("ada")] {
        api.post_job(&merged(&shell("true"), &json!({"resources": {"accelerator": "gaudi"}})))
            .await
            .problem(422, "cannot_run");
    }
}

#[tokio::test]
async fn the_cluster_error_names_a_wrong_token_project_or_lender() {
    let federation = Federation::new(site(), "", "partner.project = 'other'").await;
    let mut gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");

    let until_error_contains = async |text: &str| {
        eventually(async || {
            ok_if(api.cluster("partner").await["error"].to_string(), |error| error.contains(text))
        })
        .await
    };
    until_error_contains("is for its project `vision`, and a grant names `other`").await;

    federation.borrower.save_token("partner", &federation.lender.api("ada"));
    until_error_contains("was not made with `tolvo token create --peer`").await;

    federation.borrower.save_token("partner", &federation.borrower.peer("self").await);
    federation.borrower.edit(&federation.link.url, &federation.borrower.url);
    gateway.reload(&federation.borrower.config_file()).await.unwrap();
    until_error_contains("is this gateway itself").await;
}

#[test]
fn invalid_peer_settings_are_reported_by_key() {
    let cluster = peer_section("partner", "http://tolvo.example.org") + "allow = ['qos']\n" + LOCAL_CLUSTER;
    let site = Site::new(
        &cluster,
        "partner = { project = 'a', volumes.data = '/a', account = 'a' }, here.lend_on = true",
    );
    site.edit("oz = 'admin' }", "oz = 'admin' }\nclusters.partner.project = 'b'");

    let mut keys: Vec<_> =
        Config::load(&site.config_file()).unwrap_err().errors.into_iter().map(|error| error.field).collect();
    keys.sort();

    let grant_keys = ["here.lend_on", "partner.account", "partner.project", "partner.volumes.data"];
    let cluster_keys = ["allow[0]", "token_file", "url"].map(|key| format!("clusters.partner.{key}"));
    assert_eq!(
        keys,
        [&cluster_keys[..], &grant_keys.map(|key| format!("projects.vision.clusters.{key}"))].concat()
    );
}

#[tokio::test]
async fn the_borrower_shows_when_the_lender_will_remove_a_jobs_files() {
    let federation = Federation::with_defaults().await;
    let _gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");

    let id =
        api.submit(&merged(&shell("touch result"), &json!({"bundle": api.upload(&[("a", "")]).await}))).await;
    let expiry = api.wait_for_state(&id, "succeeded").await["files"][0]["expires_at"].take();
    let expiry: tolvo_model::Timestamp = expiry.as_str().unwrap().parse().unwrap();
    assert_eq!(expiry.duration_since(tolvo_model::Timestamp::now()).as_hours() / 24, 13);
}

#[tokio::test]
async fn a_borrower_that_is_stopped_in_a_collection_asks_the_lender_only_for_the_rest() {
    let federation = Federation::with_defaults().await;
    let gateway = federation.borrower.start().await;
    let api = federation.borrower.api("ada");
    federation.link.set(LinkState::RepliesHeldAfter(6 << 20));

    let script = "head -c 10000000 /dev/urandom > out; sha256sum < out";
    let id = api.submit(&merged(&shell(script), &json!({"outputs": ["out"]}))).await;
    let incoming = federation.borrower.directory().join("data/files/.incoming");
    let kept_sizes = || {
        let files = fs::read_dir(&incoming).unwrap().flatten();
        let kept = files.filter(|file| file.file_name().to_string_lossy().starts_with("partial-"));
        kept.map(|file| file.metadata().map_or(0, |metadata| metadata.len())).collect::<Vec<_>>()
    };
    eventually(async || ok_if(kept_sizes(), |sizes| sizes.iter().any(|size| *size > 5 << 20))).await;
    gateway.stop().await;

    federation.link.set(LinkState::Up);
    let _gateway = federation.borrower.start().await;
    api.wait_for_state(&id, "succeeded").await;
    let (outputs, _) = api.outputs(&id).await;
    let digest = tolvo_archive::tree::digest_of(&fs::read(outputs.path().join("out")).unwrap());
    assert_eq!(api.full_log_text(&id).await, format!("{digest}  -\n"));

    let requests = federation.link.requests();
    let offset = requests.split_once("range: bytes=").and_then(|(_, rest)| rest.split_once('-')).unwrap().0;
    assert!(offset.parse::<u64>().unwrap() >= 5 << 20);
    assert_eq!(kept_sizes(), [0; 0]);
}
