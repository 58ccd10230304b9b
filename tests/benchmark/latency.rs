//! Benchmarks a gateway with three clusters: how soon it reports a log line and a job's end, and what it uses
//! when idle.

use std::{
    fs::{self, OpenOptions, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::json;
use tokio::{process::Command, time::sleep};
use tolvo_tests::{IMAGE, Site, bed, new_namespace, output_of};

use crate::{
    gateway::Gateway,
    report::{RUNS, Report, Target, median, milliseconds_since, repeat},
    slurm_bed::{self, USER, clear_queue, ssh_settings},
};

const LINES_PER_JOB: usize = 9;
const PBS_USER: &str = "pbs-torque";

async fn site(volume: &Path) -> Site {
    let (namespace, kubeconfig) = new_namespace().await;
    let volume = format!("volumes.pipes = '{}'", volume.display());
    clear_queue().await;
    Site::with_configuration(&format!(
        "{}
         [clusters]
         devcloud = {{ kind = 'pbs', ssh = {} }}
         eks = {{ kind = 'kubernetes', kubeconfig = '{}', pools.cpu.default_image = '{IMAGE}' }}
         [projects.vision]
         members.ada = 'admin'
         clusters.dgx = {{ shared_user = '{USER}', {volume} }}
         clusters.devcloud.shared_user = '{PBS_USER}'
         clusters.eks = {{ namespace = '{namespace}', {volume} }}",
        slurm_bed::section(),
        ssh_settings(PBS_USER),
        kubeconfig.display(),
    ))
}

/// Sleeps for a random time, so that measurements do not synchronise with the gateway's polls.
pub async fn random_pause() {
    sleep(Duration::from_millis(rand::random_range(100..1100))).await;
}

/// Runs a job that prints what it reads from a named pipe, and exits when the pipe closes. Returns the
/// latency of each line and of the job's end, in milliseconds.
pub async fn measure_job_latency(gateway: &Gateway, cluster: &str, volume: &Path) -> (Vec<f64>, f64) {
    let name = format!("{:x}", rand::random::<u64>());
    output_of(Command::new("mkfifo").arg("-m666").arg(volume.join(&name)), "").await;
    let mut pipe = OpenOptions::new().read(true).write(true).open(volume.join(&name)).unwrap();
    let command = ["sh", "-c", &format!("exec cat $TOLVO_VOLUME_PIPES/{name}")];
    let spec = json!({"command": command, "volumes": ["pipes"], "placement": {"clusters": [cluster]}});
    let id = gateway.api.submit(&spec).await;
    let mut log =
        gateway.api.request(Method::GET, &format!("jobs/{id}/logs?follow=true")).send().await.unwrap();
    let mut time_one_line = async || {
        random_pause().await;
        let start = Instant::now();
        pipe.write_all(b"a line\n").unwrap();
        assert_eq!(log.chunk().await.unwrap().unwrap(), "a line\n");
        milliseconds_since(start)
    };
    // The first line is not counted, because it includes the time that the job takes to start.
    time_one_line().await;
    let lines = repeat(LINES_PER_JOB, time_one_line).await;
    random_pause().await;
    let job = gateway.api.job(&id).await;
    let start = Instant::now();
    drop(pipe);
    gateway.watch("vision", job, |job| job["state"] == "succeeded").await;
    (lines, milliseconds_since(start))
}

pub async fn log_and_exit_latency(report: &mut Report) {
    let volume = tempfile::tempdir_in(bed("baseline")).unwrap();
    fs::set_permissions(&volume, Permissions::from_mode(0o777)).unwrap();
    let gateway = Gateway::start(site(volume.path()).await).await;
    for (cluster, name, max_milliseconds) in [("dgx", "Slurm", 300.0), ("eks", "Kubernetes", 50.0)] {
        let jobs = repeat(RUNS, async || measure_job_latency(&gateway, cluster, volume.path()).await).await;
        let (lines, ends): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        let work = format!("A printed line reaches a follower, from {name}");
        report.record(&work, " ms", median(lines.concat()), Some(Target::AtMost(max_milliseconds)));
        let work = format!("A successful job's end is visible, from {name}");
        report.record(&work, " ms", median(ends), Some(Target::AtMost(1000.0)));
    }
    gateway.stop().await;
}

pub async fn idle(report: &mut Report) {
    let mut gateway = Gateway::start(site(&bed("baseline")).await).await;
    let mut startup_times = Vec::new();
    for _ in 0..RUNS {
        gateway = Gateway::start(gateway.stop().await).await;
        startup_times.push(gateway.startup_milliseconds);
    }
    let cpu = gateway.cpu_percent_over(Duration::from_secs(45)).await;
    report.record(
        "Idle with three clusters: most resident",
        " MiB",
        gateway.peak_mebibytes(),
        Some(Target::AtMost(40.0)),
    );
    report.record("The same: share of a core", "%", cpu, Some(Target::AtMost(1.0)));
    report.record("The same: ready after", " ms", median(startup_times), Some(Target::AtMost(200.0)));
    let redis = gateway.redis_info("used_memory_rss").await / f64::from(1 << 20);
    report.record("The same: its private Redis, resident", " MiB", redis, None);
    gateway.stop().await;
}
