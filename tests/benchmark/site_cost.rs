//! Measures what a gateway with its default settings costs a site, and how fresh its view stays at that cost.

use std::{
    fs::File,
    path::Path,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;
use tolvo_tests::{Site, eventually, merged, ok_if, process_tree, shell};

use crate::{
    gateway::Gateway,
    large_site::{Cost, LargeSite, admin},
    latency::{measure_job_latency, random_pause},
    report::{RUNS, Report, Target, median, repeat},
};

/// The default of `scheduler_requests_per_minute`.
const BUDGET: f64 = 120.0;
/// The jobs of a measurement are submitted with this setting, and a gateway with the default one then takes over.
const LARGE_BUDGET: &str = "scheduler_requests_per_minute = 100000";

fn small_job(script: &str) -> Value {
    let resources = json!({"cpus_per_task": 1, "memory": "64Mi", "time": "2h"});
    merged(&shell(script), &json!({"resources": resources, "placement": {"pools": ["many"]}}))
}

/// Returns a job that prints nothing, and ends when `site` is dropped or the benchmark is interrupted.
fn quiet_job(site: &LargeSite) -> Value {
    small_job(&format!("exec cat {}", site.silent_pipe().display()))
}

fn record_cost(
    report: &mut Report,
    case: &str,
    cost: &Cost,
    max_requests: f64,
    max_cpu_seconds: Option<f64>,
) {
    let at_most = |bound| Some(Target::AtMost(bound));
    report.record(&format!("{case}: RPCs a minute"), "", cost.requests, at_most(max_requests));
    report.record("The same: new SSH sessions a minute", "", cost.sessions, at_most(4.0));
    let cpu_target = max_cpu_seconds.and_then(at_most);
    report.record("The same: CPU time a minute on the login host", " s", cost.cpu_seconds, cpu_target);
    report.record("The same: bytes a minute from the controller", " MB", cost.megabytes, at_most(5.0));
}

async fn restart_with_default_budget(gateway: Gateway, large: &LargeSite) -> Gateway {
    let site = gateway.stop().await;
    // A connection that ended during the measurement would take its CPU time out of the total.
    eventually(async || ok_if(large.host.processes().len(), |count| *count == 1)).await;
    site.edit(LARGE_BUDGET, "");
    Gateway::start(site).await
}

async fn wait_for_running_jobs(count: usize) {
    while admin("squeue -h -t running -p many -o %i | wc -l").await != count.to_string() {
        sleep(Duration::from_secs(2)).await;
    }
}

/// No job and then one job, on a site with 2,000 nodes and 20,000 other jobs.
pub async fn one_job(report: &mut Report) {
    let large = LargeSite::start(1, "").await;
    large.add_other_jobs(20_000).await;
    let gateway = Gateway::start(large.site("")).await;
    record_cost(report, "No job", &large.cost().await, 4.0, None);

    let id = gateway.api.submit(&quiet_job(&large)).await;
    gateway.api.wait_for_state(&id, "running").await;
    record_cost(report, "One quiet job", &large.settled_cost().await, 12.0, Some(0.5));

    let follower = gateway.api.request(Method::GET, &format!("jobs/{id}/logs?follow=true"));
    let _follower = follower.timeout(Duration::from_secs(600)).send().await.unwrap();
    report.record("The same: CPU time while its log is followed", " s", large.cost().await.cpu_seconds, None);
    gateway.stop().await;
}

pub async fn delays(report: &mut Report) {
    let large = LargeSite::start(1, "").await;
    let volume = large.volume().await;
    let gateway = Gateway::start(large.site("")).await;

    let jobs = repeat(RUNS, async || measure_job_latency(&gateway, "dgx", &volume).await).await;
    let (lines, ends): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
    report.record(
        "A printed line reaches a follower",
        " ms",
        median(lines.concat()),
        Some(Target::AtMost(300.0)),
    );
    report.record("A job's end shows", " ms", median(ends), Some(Target::AtMost(1000.0)));

    let slice_job = |slice: &str| {
        merged(&shell("exec sleep 600"), &json!({"resources": {"accelerator": slice, "time": "1h"}}))
    };
    let large_running = gateway.api.submit(&slice_job("3g.40gb")).await;
    gateway.api.wait_for_state(&large_running, "running").await;
    let large_waiting = gateway.api.submit(&slice_job("3g.40gb")).await;
    gateway.api.wait_for_finding(&large_waiting, "held_for_slice").await;
    let start_small_job = async || {
        random_pause().await;
        let start = Instant::now();
        let job = gateway.api.post_job(&slice_job("1g.10gb")).await.expect(201);
        gateway.watch("vision", job, |job| job["state"] == "running").await;
        start.elapsed().as_secs_f64()
    };
    let seconds = median(repeat(RUNS, start_small_job).await);
    report.record(
        "A small MIG job starts beside a waiting large one",
        " s",
        seconds,
        Some(Target::AtMost(5.0)),
    );
    gateway.stop().await;
}

pub async fn many_jobs(report: &mut Report) {
    const JOBS: usize = 1000;
    let large = LargeSite::start(1, "").await;
    let gateway = Gateway::start(large.site(LARGE_BUDGET)).await;
    gateway.submit_many(JOBS, |_| quiet_job(&large)).await;
    wait_for_running_jobs(JOBS).await;
    gateway.wait_until_no_jobs("state=queued&state=pending").await;

    let gateway = restart_with_default_budget(gateway, &large).await;
    record_cost(report, "1,000 quiet jobs", &large.settled_cost().await, 12.0, None);
    assert_eq!(gateway.api.items("jobs?limit=1000&state=running").await.len(), JOBS);
    gateway.stop().await;
}

/// Starts a held job by hand, and then lets it end. Returns the seconds until the gateway shows each event.
async fn view_ages(gateway: &Gateway, project: &str, volume: &Path) -> [f64; 2] {
    let pipe = volume.join(project);
    admin(&format!("mkfifo -m 666 {}", pipe.display())).await;
    let spec = small_job(&format!("exec cat {}", pipe.display()));
    let spec = merged(&spec, &json!({"native": {"slurm": {"hold": true}}}));
    let job = gateway.api.post(&format!("/v1/projects/{project}/jobs"), &spec).await.expect(201);
    let path = format!("/v1/projects/{project}/jobs/{}", job["id"].as_str().unwrap());
    let read_job = async || gateway.api.get(&path).await.expect(200);
    let job = eventually(async || ok_if(read_job().await, |job| job["waiting"]["reason"] == "on_hold")).await;

    admin(&format!("scontrol release {}", job["native_id"].as_str().unwrap())).await;
    // Opening the pipe returns when the job's command has opened it too.
    let input =
        tokio::task::spawn_blocking(|| File::options().write(true).open(pipe).unwrap()).await.unwrap();
    let started = Instant::now();
    gateway.watch(project, job, |job| job["state"] == "running").await;
    let age_of_start = started.elapsed().as_secs_f64();

    sleep(Duration::from_secs(2)).await;
    random_pause().await;
    let job = read_job().await;
    let ended = Instant::now();
    drop(input);
    gateway.watch(project, job, |job| job["state"] == "succeeded").await;
    [age_of_start, ended.elapsed().as_secs_f64()]
}

/// 200 accounts with one quiet job each, on a site that shows each account only its own jobs.
pub async fn many_accounts(report: &mut Report) {
    const ACCOUNTS: usize = 200;
    const TRIALS: usize = 10;
    let large = LargeSite::start(ACCOUNTS, "PrivateData=jobs").await;
    let volume = large.volume().await;
    let gateway = Gateway::start(large.site(LARGE_BUDGET)).await;
    for project in &large.roles {
        let job =
            gateway.api.post(&format!("/v1/projects/{project}/jobs"), &quiet_job(&large)).await.expect(201);
        gateway.watch(project, job, |job| job["native_id"].is_string()).await;
    }
    wait_for_running_jobs(ACCOUNTS).await;
    sleep(Duration::from_secs(10)).await;

    let gateway = restart_with_default_budget(gateway, &large).await;
    let cost = large.settled_cost().await;
    // A window can include one listing more than the rate gives.
    report.record("200 accounts: RPCs a minute", "", cost.requests, Some(Target::AtMost(BUDGET + 1.5)));
    report.record("The same: new SSH sessions a minute", "", cost.sessions, None);
    report.record("The same: CPU time a minute on the login host", " s", cost.cpu_seconds, None);

    let mut ages = Vec::new();
    for project in large.roles.iter().step_by(ACCOUNTS / TRIALS) {
        ages.push(view_ages(&gateway, project, &volume).await);
    }
    for (position, event) in ["starts", "ends"].into_iter().enumerate() {
        let oldest = ages.iter().map(|ages| ages[position]).fold(0.0, f64::max);
        let work = format!("The same: age of the view of a job that {event}, worst of {TRIALS}");
        report.record(&work, " s", oldest, Some(Target::AtMost(5.0)));
    }
    gateway.stop().await;
}

/// 2,000 jobs that wait for the only card of a `local` cluster.
pub async fn local_queue(report: &mut Report) {
    let cluster = "[clusters.here]\nkind = 'local'\nhome = '.'\npools.card.accelerator = { kind = 'gpu' }";
    let gateway = Gateway::start(Site::new(cluster, "here = {}")).await;
    let on_card = |script| merged(&shell(script), &json!({"resources": {"accelerator": "gpu"}}));
    let blocker = gateway.api.submit(&on_card("exec sleep 900")).await;
    gateway.api.wait_for_state(&blocker, "running").await;
    gateway.submit_many(2000, |_| on_card("true")).await;
    gateway.wait_until_no_jobs("state=queued").await;
    sleep(Duration::from_secs(40)).await;

    let gateway_id = gateway.process.read_proc_file("stat").split(' ').next().unwrap().parse().unwrap();
    let shell_seconds = || {
        let tree = process_tree(gateway_id);
        let live_shells = tree.iter().filter(|process| process.program == "bash");
        // These are the user and system times of the gateway's children that have ended.
        let stat = gateway.process.read_proc_file("stat");
        let ended_ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(13).take(2);
        ended_ticks.map(|ticks| ticks.parse::<f64>().unwrap() / 100.0).sum::<f64>()
            + live_shells.map(|shell| shell.cpu_seconds).sum::<f64>()
    };
    let before = shell_seconds();
    sleep(Duration::from_secs(60)).await;
    report.record(
        "2,000 jobs wait on `local`: CPU time of shells a minute",
        " s",
        shell_seconds() - before,
        None,
    );

    // The waiting jobs have no process, and none starts once the gateway has stopped.
    let native_id = gateway.api.job(&blocker).await["native_id"].as_str().unwrap().parse().unwrap();
    let _site = gateway.stop().await;
    let group = rustix::process::Pid::from_raw(native_id).unwrap();
    rustix::process::kill_process_group(group, rustix::process::Signal::TERM).unwrap();
}
