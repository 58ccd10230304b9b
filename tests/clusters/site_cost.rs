//! Counts what the gateway costs a site: sessions on the login host, requests to Slurm, and denied logins. Each test
//! has accounts and an sshd of its own, in front of the Slurm bed.

use std::{fs::File, io::Write, time::Instant};

use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tolvo_tests::{Api, LoginHost, Program, Site, eventually, merged, ok_if, shell};

use crate::slurm_bed::{Undo, admin, share_the_bed, until_native_id};

/// With these settings, only a changed file or an action of the gateway leads to a call.
const NO_TIMERS: &str = "max_poll_interval = '1h'\ninventory_interval = '1h'";

/// Returns a login host, and a site in which `ada` has the account with the role `user`.
async fn host_and_site(prefix: &str, settings: &str) -> (LoginHost, Site) {
    let host = LoginHost::start("slurm", prefix, &["poller", "user"], "").await;
    let cluster = format!(
        "[clusters.dgx]\nkind = 'slurm'\nallow = ['hold']\nssh = {}\n{settings}",
        host.ssh_settings()
    );
    let site = Site::new(&cluster, &format!("dgx.users.ada = '{}'", host.account("user")));
    (host, site)
}

fn held_job() -> Value {
    merged(&shell("true"), &json!({"native": {"slurm": {"hold": true}}}))
}

/// A running job that prints what the test writes, and ends when this value is dropped.
struct EchoJob {
    id: String,
    input: File,
}

impl EchoJob {
    async fn start(host: &LoginHost, api: &Api) -> Self {
        let pipe = host.home("user").join("pipe");
        admin(&format!("rm -f {0}; mkfifo -m 666 {0}", pipe.display())).await;
        let input = File::options().read(true).write(true).open(&pipe).unwrap();
        let id = api.submit(&shell(&format!("exec cat {}", pipe.display()))).await;
        api.wait_for_state(&id, "running").await;
        Self { id, input }
    }

    async fn print(&mut self, api: &Api, line: &str) {
        writeln!(self.input, "{line}").unwrap();
        api.wait_for_log_text(&self.id, line).await;
    }
}

/// Returns the ids of the shells on the login host that have no shell below them.
fn innermost_shells(host: &LoginHost) -> Vec<u32> {
    let shells: Vec<_> = host.processes().into_iter().filter(|process| process.program == "bash").collect();
    let ids = shells.iter().map(|shell| shell.id);
    ids.filter(|id| shells.iter().all(|other| other.parent != *id)).collect()
}

#[tokio::test]
async fn output_costs_no_session_and_no_request_and_the_files_announce_the_end() {
    const LINES: usize = 30;
    let _bed_guard = share_the_bed().await;
    let (host, site) = host_and_site("quiet", NO_TIMERS).await;
    let _gateway = site.start().await;
    let api = site.api("ada");
    let mut job = EchoJob::start(&host, &api).await;
    job.print(&api, "first").await;

    let sessions = host.sessions();
    let requests = host.scheduler_requests().await;
    for number in 0..LINES {
        job.print(&api, &format!("line {number}.")).await;
    }
    // Up to three listings and one inventory may still follow from the job's start.
    assert!(host.sessions() - sessions <= 4, "{} sessions", host.sessions() - sessions);
    let new_requests = host.scheduler_requests().await - requests;
    assert!(new_requests <= 3 * 3 + 4, "{new_requests} requests");

    drop(job.input);
    api.wait_for_state(&job.id, "succeeded").await;
}

#[tokio::test]
async fn the_shell_that_reads_files_is_replaced_when_it_dies_and_ends_with_a_killed_gateway() {
    let _bed_guard = share_the_bed().await;
    let (host, site) = host_and_site("shell", NO_TIMERS).await;
    let gateway = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &site).serve(&site).await;
    let api = site.api("ada");
    let mut job = EchoJob::start(&host, &api).await;

    // Only the long-lived shell is there both before and after a line is printed.
    let mut lines = 0;
    let shell = eventually(async || {
        let before = innermost_shells(&host);
        lines += 1;
        job.print(&api, &format!("line {lines}.")).await;
        ok_if(innermost_shells(&host), |after| after.len() == 1 && *after == before)
    })
    .await;
    kill_process(Pid::from_raw(shell[0] as i32).unwrap(), Signal::KILL).unwrap();
    job.print(&api, "after the kill").await;

    gateway.signal(Signal::KILL);
    eventually(async || ok_if(innermost_shells(&host), Vec::is_empty)).await;
}

#[tokio::test]
async fn a_waiting_job_that_is_cancelled_by_hand_is_found_by_a_routine_poll() {
    let _bed_guard = share_the_bed().await;
    let (_host, site) = host_and_site("hand", "poll_interval = '2s'\nmax_poll_interval = '2s'").await;
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&held_job()).await;
    api.wait_for_waiting_reason(&id, "on_hold").await;
    admin(&format!("scancel {}", until_native_id(&api, &id).await)).await;
    api.wait_for_state(&id, "cancelled").await;
}

#[tokio::test]
async fn an_idle_cluster_is_only_checked_until_a_job_is_placed() {
    let _bed_guard = share_the_bed().await;
    let (host, site) = host_and_site("idle", "inventory_interval = '100ms'").await;
    let _gateway = site.start().await;
    let api = site.api("ada");
    let first_view = api.wait_for_health("dgx", "healthy").await["observed_at"].take();

    let sessions = host.sessions();
    let requests = host.scheduler_requests().await;
    eventually(async || ok_if(host.sessions() - sessions, |checks| *checks >= 8)).await;
    assert_eq!(api.plan(&shell("true")).await["candidates"][0]["observed_at"], first_view);
    assert_eq!(api.cluster("dgx").await["observed_at"], first_view);
    // Each check is one request. One may have been between its session and its request at the first count.
    assert!(host.scheduler_requests().await - requests <= host.sessions() - sessions + 1);

    let id = api.submit(&held_job()).await;
    eventually(async || {
        api.stop(&api.submit(&held_job()).await).await;
        ok_if(api.cluster("dgx").await, |cluster| cluster["observed_at"] != first_view)
    })
    .await;
    api.stop(&id).await;
}

#[tokio::test]
async fn submissions_and_polls_together_keep_within_the_budget() {
    const RATE: usize = 10;
    let _bed_guard = share_the_bed().await;
    let (host, site) = host_and_site("rate", &format!("scheduler_requests_per_minute = {RATE}")).await;
    let _cancel_jobs = Undo(format!("scancel --user {}", host.account("user")));
    let requests = host.scheduler_requests().await;
    let started = Instant::now();
    let gateway = site.start().await;
    let api = site.api("ada");

    let spec = held_job();
    join_all((0..150).map(|_| api.submit(&spec))).await;
    let count_pending = async || api.items("jobs?limit=1000&state=pending").await.len();
    eventually(async || ok_if(count_pending().await, |count| *count >= 60)).await;
    gateway.stop().await;

    let new_requests = host.scheduler_requests().await - requests;
    let budget = RATE * 10 + RATE * started.elapsed().as_secs() as usize / 60 + 1;
    assert!(new_requests <= budget, "{new_requests} requests, of {budget}");
}

/// This sshd is too old to have `PerSourcePenalties`, so the test applies that rule to its log.
#[tokio::test]
async fn denied_accounts_are_spaced_so_that_sshd_would_not_refuse_the_gateway() {
    const DENIED: [&str; 5] = ["no1", "no2", "no3", "no4", "no5"];
    let _bed_guard = share_the_bed().await;
    let roles = [&["poller", "user"], &DENIED[..]].concat();
    let host =
        LoginHost::start("slurm", "deny", &roles, "Match User deny-no*\nAuthorizedKeysFile none").await;

    let mut configuration = format!("[clusters.dgx]\nkind = 'slurm'\nssh = {}\n", host.ssh_settings());
    for role in &roles[1..] {
        let account = host.account(role);
        configuration +=
            &format!("[projects.{role}]\nmembers.ada = 'admin'\nclusters.dgx.shared_user = '{account}'\n");
    }
    let site = Site::with_configuration(&configuration);
    let _gateway = site.start().await;
    let api = site.api("ada");
    let submit_in = async |project: &str| {
        let path = format!("/v1/projects/{project}/jobs");
        let job = api.post(&path, &shell("true")).await.expect(201);
        format!("{path}/{}", job["id"].as_str().unwrap())
    };

    let started = Instant::now();
    join_all(DENIED.map(&submit_in)).await;
    eventually(async || {
        let denials = host.count_in_log("Connection closed by authenticating user");
        assert!(denials as f64 * 5.0 - started.elapsed().as_secs_f64() <= 15.0, "{denials} denials");
        ok_if(denials, |denials| *denials >= DENIED.len())
    })
    .await;

    let job = submit_in("user").await;
    eventually(async || ok_if(api.get(&job).await.expect(200), |job| job["state"] == "succeeded")).await;
}
