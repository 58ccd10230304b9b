//! Generates, submits and verifies the jobs of the chaos run. Each job appends to a witness file when it
//! begins and ends, which shows what really ran regardless of what Tolvo reports.

use std::{collections::BTreeMap, fmt, fs, time::Duration};

use rand::{RngExt, rngs::StdRng};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::time::sleep;
use tolvo_tests::{Api, merged, shell};

use super::deployment::Deployment;

const LOG_LINES: u32 = 12;
const KILLING_TASK: u32 = 1;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);

/// A randomly generated job.
pub struct ChaosJob {
    pub number: u32,
    /// If this is `None`, Tolvo chooses the cluster and may move the job.
    cluster: Option<&'static str>,
    /// A job with more than one task is an array, which a batch cluster gets as a native array.
    tasks: u32,
    /// Whether the tasks run in workers instead. [`KILLING_TASK`] then kills its worker.
    has_workers: bool,
    exit_code: u8,
    seconds_per_line: f32,
    cancel_after: Option<Duration>,
}

/// A way in which Tolvo can break its guarantees for a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    Lost,
    RanTwice,
    WrongState,
    LogGap,
}

/// The results of verifying all jobs.
#[derive(Default)]
pub struct Tally {
    pub violations: Vec<(Violation, String)>,
    /// The number of jobs for each combination of final state and cluster.
    outcomes: BTreeMap<String, u32>,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |violation| self.violations.iter().filter(|(found, _)| *found == violation).count();
        let lost = count(Violation::Lost);
        let twice = count(Violation::RanTwice);
        let wrong = count(Violation::WrongState);
        let gaps = count(Violation::LogGap);
        write!(
            f,
            "{:?}\n{lost} lost, {twice} run twice, {wrong} wrong final states, {gaps} gaps in logs",
            self.outcomes
        )
    }
}

impl ChaosJob {
    pub fn new(number: u32, random: &mut StdRng) -> Self {
        let clusters =
            [Some("dgx"), Some("dgx"), Some("dgx"), Some("devcloud"), Some("devcloud"), Some("eks"), None];
        let has_workers = number % 15 == 7;
        Self {
            number,
            cluster: clusters[random.random_range(..clusters.len())],
            tasks: if number.is_multiple_of(10) {
                3
            } else if has_workers {
                5
            } else {
                1
            },
            has_workers,
            exit_code: if random.random_bool(0.2) { random.random_range(1..100) } else { 0 },
            seconds_per_line: [0.0, 0.1, 0.5][random.random_range(..3_usize)],
            cancel_after: random
                .random_bool(0.08)
                .then(|| Duration::from_millis(random.random_range(0..6000))),
        }
    }

    fn spec(&self) -> Value {
        let Self { number, exit_code, seconds_per_line, cluster, .. } = self;
        let witness = format!("$TOLVO_VOLUME_WITNESS/{number}-$TOLVO_TASK_INDEX");
        let kill = if self.has_workers {
            format!("[ $TOLVO_TASK_INDEX != {KILLING_TASK} ] || {{ kill -9 $PPID; sleep 60; }};")
        } else {
            String::new()
        };
        let script = format!(
            "echo began >> {witness}; {kill} for line in $(seq {LOG_LINES}); do echo {number} $line; sleep {seconds_per_line}; done; echo ended >> {witness}; exit {exit_code}"
        );
        let placement = json!({"clusters": cluster.as_slice()});
        let resources = json!({"cpus_per_task": 0.02, "memory": "128Mi"});
        let mut fields = json!({"volumes": ["witness"], "placement": placement, "resources": resources});
        if self.tasks > 1 {
            fields["array"] =
                json!({"indices": format!("0-{}", self.tasks - 1), "workers": self.has_workers.then_some(2)});
        }
        merged(&shell(&script), &fields)
    }

    /// Submits the job, cancels it if `cancel_after` is set, and returns the id that a gateway acknowledged.
    pub async fn submit(&self, deployment: &Deployment) -> String {
        let submit_request = |api: &Api| {
            api.request(Method::POST, "jobs").header("Idempotency-Key", self.number).json(&self.spec())
        };
        let id = self.send_with_retries(deployment, submit_request).await["id"].as_str().unwrap().to_owned();
        if let Some(delay) = self.cancel_after {
            sleep(delay).await;
            self.send_with_retries(deployment, |api| api.request(Method::POST, &format!("jobs/{id}/cancel")))
                .await;
        }
        id
    }

    /// Sends a request to one replica after another, until one acknowledges it.
    async fn send_with_retries(
        &self,
        deployment: &Deployment,
        request: impl Fn(&Api) -> RequestBuilder,
    ) -> Value {
        for replica in deployment.replicas.iter().cycle().skip(self.number as usize) {
            let api = Api::new(&replica.client_link.url, Some(deployment.token.clone()));
            if let Ok(reply) = request(&api).timeout(REQUEST_TIMEOUT).send().await {
                let status = reply.status();
                if let Ok(body) = reply.json::<Value>().await
                    && status != 503
                {
                    assert!(status.is_success(), "job {}: {body}", self.number);
                    return body;
                }
            }
            sleep(Duration::from_millis(500)).await;
        }
        unreachable!("a cycle has no end")
    }

    /// Compares the record and the log of each task with its witness file, and adds the results to `tally`.
    pub async fn verify(&self, id: &str, api: &Api, deployment: &Deployment, tally: &mut Tally) {
        let reply = api.get(&format!("jobs/{id}/tasks")).await;
        let page: Value = serde_json::from_slice(&reply.bytes).unwrap();
        for index in 0..self.tasks {
            let witness = fs::read_to_string(deployment.witness(self.number, index)).unwrap_or_default();
            self.verify_task(id, &page["items"][index as usize], &witness, api, tally).await;
        }
    }

    async fn verify_task(&self, id: &str, task: &Value, witness: &str, api: &Api, tally: &mut Tally) {
        let mut record_if = |violation, is_violated: bool| {
            if is_violated {
                tally
                    .violations
                    .push((violation, format!("its witness file has {witness:?}: job {id}, {task}")));
            }
        };
        let is_cancelled = task["state"] == "cancelled";
        let is_lost = !task["finished_at"].is_string()
            || task["failure"]["cause"] == "lost"
            || (witness.is_empty() && !is_cancelled);
        record_if(Violation::Lost, is_lost);
        record_if(Violation::RanTwice, witness.matches("began").count() > 1);
        if is_lost {
            return;
        }
        let state = if self.exit_code == 0 { "succeeded" } else { "failed" };
        let matches_witness = if self.has_workers && task["index"] == KILLING_TASK {
            witness == "began\n" && task["failure"]["cause"] == "node_failure"
        } else {
            witness.ends_with("ended\n") && task["state"] == state && task["exit_code"] == self.exit_code
        };
        let has_wrong_state = if is_cancelled { self.cancel_after.is_none() } else { !matches_witness };
        record_if(Violation::WrongState, has_wrong_state);

        let expected_log: String = (1..=LOG_LINES).map(|line| format!("{} {line}\n", self.number)).collect();
        let chunk = api.get(&format!("jobs/{id}/logs/chunks?task={}", task["index"])).await.expect(200);
        let log = chunk["text"].as_str().unwrap();
        // The shell of a cancelled job may print "Terminated", which is not part of the job's output.
        let job_output: String =
            log.split_inclusive('\n').filter(|line| !(is_cancelled && line.contains("Terminated"))).collect();
        let has_no_gap = if witness.ends_with("ended\n") {
            job_output == expected_log
        } else {
            expected_log.starts_with(&job_output)
        };
        if !(has_no_gap && chunk["complete"] == true) {
            tally.violations.push((Violation::LogGap, format!("its log is {chunk}: job {id}, {task}")));
        }
        let cluster = task["cluster"].as_str().unwrap_or("nowhere");
        *tally.outcomes.entry(format!("{} {cluster}", task["state"].as_str().unwrap())).or_default() += 1;
    }
}
