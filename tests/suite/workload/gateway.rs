//! A stand-in for the gateway. It takes the engine's steps, with the real routing and transition functions.

use std::time::Duration;

use serde_json::json;
use tolvo_model::{
    AttemptName, ClusterKind, ClusterName, JobId, JobSpec, State, UserId, WaitReason, Waiting,
    cluster::{ClusterPolicy, ClusterStatus, ClusterStatuses},
    identity::RunAs,
    observation::{NativePhase, NativeStatus, Poll, SubmitOutcome, WithdrawOutcome},
    policy::{Grant, IdentityMapping, Policy, Project},
    record::{Progress, Submission, Task},
    steps::{AttemptStep, Step},
    transition::{Decision, Fact},
};
use tolvo_routing::{Fit, Ledger, NoFit, Router, WaitingTask, dispatch, needs_decision};

use super::{
    CLUSTERS,
    jobs::{Job, SLICES, Seconds},
    slurm::{SlurmCluster, time},
};

const INVENTORY_INTERVAL: Seconds = 30;
/// The dispatcher also runs on a timer, because some decisions depend only on elapsed time.
const DISPATCH_INTERVAL: Seconds = 60;

struct Record {
    job: Job,
    submission: Submission,
    progress: Progress,
    fits: Result<Vec<Fit>, NoFit>,
}

pub struct Gateway {
    policy: Policy,
    statuses: ClusterStatuses,
    records: Vec<Record>,
    /// The version of each cluster at its last poll.
    polled_versions: [u64; CLUSTERS],
    /// The version of each cluster at its last inventory.
    inventory_versions: [u64; CLUSTERS],
    needs_dispatch: bool,
}

impl Record {
    fn task(&self) -> &Task {
        &self.progress.tasks[0]
    }

    fn decide(&mut self, decision: Decision, now: Seconds) {
        if let Some(next) = self.progress.apply(&self.task().change(decision), time(now)) {
            self.progress = next;
        }
    }

    fn record_fact(&mut self, fact: Fact, now: Seconds) {
        self.progress =
            self.progress.apply(&self.task().live_attempt().unwrap().change(fact), time(now)).unwrap();
    }

    fn cluster(&self) -> Option<usize> {
        self.task().assignment().map(|assignment| assignment.cluster.as_str()["dgx".len()..].parse().unwrap())
    }

    fn take_steps(&mut self, clusters: &mut [SlurmCluster], now: Seconds) {
        let is_request =
            |step: &Step| matches!(step, Step::Submit(_) | Step::Attempt(_, AttemptStep::Withdraw));
        while let Some(cluster) = self.cluster() {
            let Some(step) = self.task().due_steps(time(now)).find(is_request) else { break };
            if let Step::Attempt(..) = step {
                let was_waiting = clusters[cluster].withdraw(self.job.number);
                let outcome =
                    if was_waiting { WithdrawOutcome::NeverStarted } else { WithdrawOutcome::Started };
                self.record_fact(Fact::Withdrawn(outcome), now);
            } else {
                let name = AttemptName::new(&self.submission.id, 0, rand::random());
                self.decide(Decision::BeginAttempt(name), now);
                clusters[cluster].submit(&self.job);
                self.record_fact(Fact::Submitted(SubmitOutcome::Accepted { native_id: String::new() }), now);
            }
        }
    }
}

impl Gateway {
    pub fn new(clusters: &[SlurmCluster]) -> Self {
        let names =
            || (0..clusters.len()).map(|number| format!("dgx{number}").parse::<ClusterName>().unwrap());
        let grants =
            names().map(|name| (name, Grant::new(IdentityMapping::Shared(RunAs::Gateway)))).collect();
        let policy = Policy {
            mail_addresses: None,
            clusters: names().map(|name| (name, ClusterPolicy::new(ClusterKind::Slurm))).collect(),
            projects: [("vision".parse().unwrap(), Project { grants, ..Project::default() })].into(),
            operators: Vec::new(),
        };
        let idle = ClusterStatus { inventory: Some(SlurmCluster::inventory()), ..ClusterStatus::default() };
        let statuses = names().map(|name| (name, idle.clone())).collect();
        Self {
            policy,
            statuses,
            records: Vec::new(),
            polled_versions: [0; CLUSTERS],
            inventory_versions: [0; CLUSTERS],
            needs_dispatch: false,
        }
    }

    pub fn accept(&mut self, job: &Job, now: Seconds) {
        let resources =
            json!({"accelerator": {"mig": SLICES[job.slice].0}, "time": format!("{}s", job.limit)});
        let spec = serde_json::from_value::<JobSpec>(json!({"resources": resources})).unwrap().canonical();

        let (name, project) = self.policy.projects.first_key_value().unwrap();
        let ledger = Ledger::new(&self.statuses, time(now));
        let user = "ada".parse::<UserId>().unwrap();
        let fits = Router { project_name: name, project, clusters: &self.policy.clusters, ledger: &ledger }
            .fits(&spec, &user.clone().into());
        assert_eq!(fits.as_ref().map(Vec::len), Ok(CLUSTERS));

        let id = JobId::new(time(now) + Duration::from_millis(job.number as u64 % 1000), 0);
        let project = name.clone();
        let created_at = time(now);
        let submission = Submission {
            id,
            project,
            user,
            unix_user: None,
            email: None,
            origin: None,
            site: None,
            sealed: None,
            member_as: Vec::new(),
            trace: None,
            omitted: None,
            spec,
            warnings: Vec::new(),
            created_at,
        };
        self.records.push(Record { job: *job, submission, progress: Progress::accepted(), fits });
        self.needs_dispatch = true;
    }

    pub fn step(&mut self, clusters: &mut [SlurmCluster], now: Seconds) {
        for (number, cluster) in clusters.iter().enumerate() {
            let has_job_changes =
                self.polled_versions[number] != cluster.version && self.poll(number, cluster, now);
            if self.inventory_versions[number] != cluster.version
                && (has_job_changes || now.is_multiple_of(INVENTORY_INTERVAL))
            {
                let status = self.statuses.values_mut().nth(number).unwrap();
                cluster.update(status.inventory.as_mut().unwrap());
                status.seen_at = Some(time(now - 1));
                self.inventory_versions[number] = cluster.version;
                self.needs_dispatch = true;
            }
        }

        if std::mem::take(&mut self.needs_dispatch) || now.is_multiple_of(DISPATCH_INTERVAL) {
            for (position, decision) in self.dispatch_round(now) {
                self.records[position].decide(decision, now);
                self.records[position].take_steps(clusters, now);
            }
        }
    }

    /// Polls a cluster, and returns whether one of the gateway's own jobs has changed.
    fn poll(&mut self, number: usize, cluster: &SlurmCluster, now: Seconds) -> bool {
        let mut has_changed = false;
        self.polled_versions[number] = cluster.version;
        self.records.retain_mut(|record| {
            let is_new =
                record.task().waiting().is_some_and(|waiting| waiting.reason == WaitReason::Scheduling);
            let phase = match (cluster.is_waiting(record.job.number), cluster.is_running(record.job.number)) {
                _ if record.cluster() != Some(number) => return true,
                (true, _) if is_new => NativePhase::Pending(Waiting::new(WaitReason::Busy, "")),
                (_, true) if record.progress.state() != State::Running => NativePhase::Running,
                (false, false) => {
                    has_changed = true;
                    return false;
                }
                _ => return true,
            };
            let observation = NativeStatus::new("", "", phase).into();
            record.decide(
                Decision::Observe(Poll { observation, asked_at: time(now), last_successful_poll: None }),
                now,
            );
            has_changed = true;
            true
        });
        has_changed
    }

    fn dispatch_round(&self, now: Seconds) -> Vec<(usize, Decision)> {
        let due =
            self.records.iter().enumerate().filter(|(_, record)| needs_decision(record.task(), time(now)));
        let (positions, waiting_tasks): (Vec<usize>, Vec<WaitingTask>) = due
            .map(|(position, record)| {
                let waiting_task = WaitingTask {
                    job: &record.submission,
                    progress: &record.progress,
                    task: record.task(),
                    fits: &record.fits,
                };
                (position, waiting_task)
            })
            .unzip();
        if waiting_tasks.is_empty() {
            return Vec::new();
        }

        let tasks = self.records.iter().map(|record| (&record.submission.project, record.task()));
        let mut ledger = Ledger::new(&self.statuses, time(now)).with_tasks(tasks);
        let decisions = dispatch(&waiting_tasks, &self.policy.projects, &mut ledger);
        decisions.into_iter().map(|(position, decision)| (positions[position], decision)).collect()
    }
}
