//! Compares Tolvo with slurmrestd, `sbatch` and `ssh sbatch`.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tolvo_tests::{Reply, Site};

use crate::{
    gateway::Gateway,
    report::{RUNS, Report, Target, median, median_time, milliseconds_since, repeat},
    slurm_bed::{self, SharedSsh, Slurmrestd, USER, clear_queue, controller_calls, held_job, job_ids},
    wrk::{Load, Outcome},
};

const JOBS: usize = 1000;

/// Empties Slurm's queue, and starts a gateway with an empty store.
async fn start_gateway(quota: &str) -> Gateway {
    clear_queue().await;
    let project =
        format!("[projects.vision]\nmembers.ada = 'admin'\nclusters.dgx.shared_user = '{USER}'\n{quota}");
    Gateway::start(Site::with_configuration(&(slurm_bed::section() + &project))).await
}

/// Times `deliver`, which must put [`JOBS`] jobs into Slurm's queue. Returns the jobs per second.
async fn delivery_rate(deliver: impl Future) -> f64 {
    let start = Instant::now();
    deliver.await;
    let rate = JOBS as f64 / start.elapsed().as_secs_f64();
    assert_eq!(job_ids().await.len(), JOBS);
    rate
}

async fn fill_queue(gateway: &Gateway, count: usize) -> Vec<String> {
    let ids = gateway.submit_many(count, held_job).await;
    gateway.wait_until_no_jobs("state=queued").await;
    ids
}

pub async fn deliver_and_read(report: &mut Report) {
    let rates = repeat(RUNS, async || {
        clear_queue().await;
        let baseline = delivery_rate(slurm_bed::sbatch(JOBS)).await;
        let gateway = start_gateway("").await;
        let tolvo = delivery_rate(fill_queue(&gateway, JOBS)).await;
        gateway.stop().await;
        (baseline, tolvo)
    });
    let (baseline, tolvo): (Vec<f64>, Vec<f64>) = rates.await.into_iter().unzip();
    let work = "Deliver 1,000 jobs into Slurm's queue, over SSH";
    report.compare(work, "/s", ("local `sbatch`", median(baseline)), median(tolvo), Target::AtLeast(0.7));
    single_job_latency(report).await;
    read_jobs(report).await;
}

async fn single_job_latency(report: &mut Report) {
    let gateway = start_gateway("").await;
    let ssh = SharedSsh::open().await;
    let times = repeat(5 * RUNS, async || {
        sleep(Duration::from_millis(170)).await;
        let start = Instant::now();
        ssh.sbatch().await;
        let baseline = milliseconds_since(start);
        sleep(Duration::from_millis(170)).await;
        let start = Instant::now();
        gateway.deliver("vision", &held_job(0)).await;
        (baseline, milliseconds_since(start))
    });
    let (baseline, tolvo): (Vec<f64>, Vec<f64>) = times.await.into_iter().unzip();
    let work = "One job, from request until Slurm has it";
    report.compare(
        work,
        " ms",
        ("shared `ssh sbatch`", median(baseline)),
        median(tolvo),
        Target::AtMost(2.0),
    );
    gateway.stop().await;
}

/// Returns the calls per second that Slurm gets from a gateway that has no requests to serve.
async fn background_call_rate() -> f64 {
    // Wait until the polls that follow the last submit are over.
    sleep(Duration::from_secs(70)).await;
    let before = controller_calls().await;
    let start = Instant::now();
    sleep(Duration::from_secs(30)).await;
    (controller_calls().await - before) / start.elapsed().as_secs_f64()
}

/// Runs `load`, and also returns the Slurm calls per request, not counting `background_rate` calls per
/// second.
async fn run_counting_calls(load: Load, background_rate: f64) -> (Outcome, f64) {
    let before = controller_calls().await;
    let start = Instant::now();
    let outcome = load.run().await;
    let extra_calls = controller_calls().await - before - background_rate * start.elapsed().as_secs_f64();
    let calls_per_request = extra_calls.max(0.0) / outcome.requests;
    (outcome, calls_per_request)
}

async fn listing_time(key: &str, list: impl AsyncFn() -> Reply) -> f64 {
    assert_eq!(list().await.expect(200)[key].as_array().unwrap().len(), JOBS);
    median_time(async || assert_eq!(list().await.status, 200)).await
}

async fn read_jobs(report: &mut Report) {
    let gateway = start_gateway("").await;
    let slurmrestd = Slurmrestd::log_in().await;
    let ids = fill_queue(&gateway, JOBS).await;
    let background_rate = background_call_rate().await;

    let (tolvo, tolvo_calls) = run_counting_calls(Load::reading(&gateway.api, &ids), background_rate).await;
    let tolvo_list_time = listing_time("items", async || gateway.page_of_1000().await).await;
    // Stop the gateway, so that its polls do not count against the baseline.
    gateway.stop().await;
    let (baseline, baseline_calls) = run_counting_calls(slurmrestd.reading(&job_ids().await), 0.0).await;
    let baseline_list_time = listing_time("jobs", async || slurmrestd.list().await).await;
    let name = "slurmrestd";
    report.compare("Read one job's status", "/s", (name, baseline.rate), tolvo.rate, Target::AtLeast(20.0));
    report.compare("The same, 99th percentile", " ms", (name, baseline.p99), tolvo.p99, Target::AtMost(0.1));
    report.compare(
        "Scheduler calls for each read",
        "",
        (name, baseline_calls),
        tolvo_calls,
        Target::AtMost(0.001),
    );
    report.compare(
        "List 1,000 jobs",
        " ms",
        (name, baseline_list_time),
        tolvo_list_time,
        Target::AtMost(0.1),
    );
}

/// Measures how fast jobs are accepted. A quota keeps them queued in Tolvo, where the dispatcher records a
/// waiting reason for each.
pub async fn accept(report: &mut Report) {
    let slurmrestd = Slurmrestd::log_in().await;
    let runs = repeat(RUNS, async || {
        let gateway = start_gateway("quota.max_active_jobs = 1").await;
        let requests = (0..JOBS).map(|number| format!("/v1/projects/vision/jobs\t{}", held_job(number)));
        let tolvo = Load::on(&gateway.api, requests.collect(), (201, r#""state":"queued""#)).once().await;
        gateway.stop().await;
        (slurmrestd.submitting().once().await, tolvo)
    });
    let (baseline, tolvo): (Vec<_>, Vec<_>) = runs.await.into_iter().unzip();
    let baseline = ("slurmrestd", Outcome::of(&baseline).rate);
    let tolvo = Outcome::of(&tolvo).rate;
    report.compare("Accept a job, durably", "/s", baseline, tolvo, Target::AtLeast(5.0));
    clear_queue().await;
}
