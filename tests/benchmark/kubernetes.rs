//! Measures what a namespace with many quiet jobs costs the API server, and how soon the end of one more job shows.

use std::{
    fs,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::sleep,
};
use tolvo_tests::{
    IMAGE, KubernetesProxy, Site, bed, eventually, new_namespace, output_of, repository,
    withhold_optional_watches,
};

use crate::{
    gateway::Gateway,
    report::{RUNS, Report, Target, median, repeat},
};

const QUIET_JOBS: usize = 1000;
/// The test bed's node cannot run all the jobs, so the others wait in the stand-in for Kueue.
const RUNNING_JOBS: usize = 10;
const MINUTE: Duration = Duration::from_secs(60);
/// The gateway lists what it may not watch less often as the jobs stay quiet, and reaches its longest interval by then.
const SETTLING_TIME: Duration = Duration::from_secs(70);
/// This includes everything that the gateway does only every five minutes.
const MEASURED_MINUTES: usize = 5;

/// The permissions that the gateway has in its namespace.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Documented,
    WithoutOptionalWatches,
}

struct QuietNamespace {
    name: String,
    proxy: KubernetesProxy,
    gateway: Gateway,
}

pub fn kubectl(namespace: &str, arguments: &str) -> Command {
    let mut kubectl = Command::new(bed("kubernetes").join("tools/bin/kubectl"));
    kubectl.env("KUBECONFIG", bed("kubernetes").join("admin.kubeconfig")).kill_on_drop(true);
    kubectl.args(["--namespace", namespace]).args(arguments.split(' '));
    kubectl
}

fn spec(script: &str) -> Value {
    json!({"command": ["sh", "-c", script], "image": IMAGE, "resources": {"cpus_per_task": 0.05, "memory": "32Mi"}})
}

fn waiting_workload(job: &Value) -> String {
    let recorded = repository().join("libs/backend-kubernetes/transcripts/kueue/awaits-quota.json");
    let mut workload: Value = serde_json::from_slice(&fs::read(recorded).unwrap()).unwrap();
    workload["metadata"] = json!({"name": job["metadata"]["name"], "labels": {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}});
    workload.to_string()
}

impl QuietNamespace {
    async fn new(role: Role) -> Self {
        let (name, kubeconfig) = new_namespace().await;
        if role == Role::WithoutOptionalWatches {
            withhold_optional_watches(&name).await;
        }
        let proxy = KubernetesProxy::replacing(&kubeconfig).await;
        let cluster =
            format!("[clusters.eks]\nkind = 'kubernetes'\nkubeconfig = {kubeconfig:?}\npools.cpu = {{}}");
        let site = Site::new(&cluster, &format!("eks = {{ namespace = '{name}', queue = 'team' }}"));
        let namespace = Self { name, proxy, gateway: Gateway::start(site).await };

        let ids = namespace.gateway.submit_many(QUIET_JOBS, |_| spec("echo up; exec sleep 3600")).await;
        namespace.gateway.wait_until_no_jobs("state=queued").await;
        let jobs = eventually(async || {
            let list: Value = serde_json::from_str(&namespace.kubectl("get jobs -o json", "").await).unwrap();
            let jobs = list["items"].as_array().unwrap();
            if jobs.len() == QUIET_JOBS { Ok(jobs.clone()) } else { Err(jobs.len()) }
        });
        let workloads: String = jobs.await.iter().map(waiting_workload).collect();
        namespace.kubectl("create --validate=false -f -", &workloads).await;
        for id in &ids[..RUNNING_JOBS] {
            namespace.admit(id).await;
            namespace.gateway.api.wait_for_log_text(id, "up").await;
        }
        namespace.gateway.api.wait_for_waiting_reason(&ids[QUIET_JOBS - 1], "quota").await;
        namespace
    }

    async fn kubectl(&self, arguments: &str, input: &str) -> String {
        output_of(&mut kubectl(&self.name, arguments), input).await
    }

    async fn admit(&self, id: &str) {
        let job = self.gateway.api.wait_until(id, |job| job["native_id"].is_string()).await;
        let name = job["native_id"].as_str().unwrap();
        self.kubectl(&format!(r#"patch job {name} --type merge -p {{"spec":{{"suspend":false}}}}"#), "")
            .await;
    }

    /// Returns the requests of each minute.
    async fn requests_by_minute(&self) -> Vec<Vec<String>> {
        sleep(SETTLING_TIME).await;
        let mut seen = self.proxy.requests().len();
        let next_minute = async || {
            sleep(MINUTE).await;
            let requests = self.proxy.requests().split_off(seen);
            seen += requests.len();
            requests
        };
        repeat(MEASURED_MINUTES, next_minute).await
    }

    /// Returns the time from when a watch shows the kubelet's report until Tolvo shows the job's end, in milliseconds.
    async fn end_latency(&self, exit_code: u8) -> f64 {
        let api = &self.gateway.api;
        let id = api.submit(&spec(&format!("sleep 4; exit {exit_code}"))).await;
        let exit_codes = r#"jsonpath={.status.containerStatuses[0].state.terminated.exitCode}{"\n"}"#;
        let mut watch = kubectl(&self.name, &format!("get pods -l tolvo/job={id} --watch -o {exit_codes}"));
        let mut watch = watch.stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
        self.admit(&id).await;

        let reported = async {
            while lines.next_line().await.unwrap().unwrap().is_empty() {}
            Instant::now()
        };
        let shown = async {
            self.gateway.watch("vision", api.job(&id).await, |job| job["exit_code"] == exit_code).await;
            Instant::now()
        };
        let (reported_at, shown_at) = tokio::join!(reported, shown);
        shown_at.saturating_duration_since(reported_at).as_secs_f64() * 1000.0
    }

    async fn remove(self) {
        self.gateway.stop().await;
        output_of(&mut kubectl(&self.name, &format!("delete namespace {} --wait=false", self.name)), "")
            .await;
    }
}

pub async fn measure(report: &mut Report) {
    let documented = QuietNamespace::new(Role::Documented).await;
    let restricted = QuietNamespace::new(Role::WithoutOptionalWatches).await;

    let (with_watches, without) =
        tokio::join!(documented.requests_by_minute(), restricted.requests_by_minute());
    for (role, minutes) in [("the documented Role", with_watches), ("no optional watches", without)] {
        let busiest = minutes.iter().max_by_key(|requests| requests.len()).unwrap();
        eprintln!(
            "{:?} requests, in the busiest minute {busiest:#?}",
            minutes.iter().map(Vec::len).collect::<Vec<_>>()
        );
        let work = format!("API requests in the busiest minute, with 1,000 quiet jobs and {role}");
        report.record(&work, "", busiest.len() as f64, Some(Target::AtMost(12.0)));
    }

    for (exit_code, outcome) in [(0, "success"), (3, "failure")] {
        let latencies = repeat(2 * RUNS + 1, async || documented.end_latency(exit_code).await).await;
        let longest = latencies.iter().copied().fold(0.0, f64::max);
        let work = format!("From the kubelet's report until a job's {outcome} shows");
        report.record(&format!("{work}: median"), " ms", median(latencies), Some(Target::AtMost(1000.0)));
        report.record(&format!("{work}: longest"), " ms", longest, Some(Target::AtMost(1000.0)));
    }
    documented.remove().await;
    restricted.remove().await;
}
