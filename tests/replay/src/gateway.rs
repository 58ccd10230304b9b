//! A stand-in for the gateway. It takes the engine's steps, with the real routing and transition functions.

use std::time::Duration;

use tolvo_model::{
    AttemptName, ClusterKind, ClusterName, JobId, JobSpec, State, UserId, WaitEstimate, WaitReason, Waiting,
    cluster::{ClusterPolicy, ClusterStatus, ClusterStatuses, Inventory},
    identity::RunAs,
    observation::{NativePhase, NativeStatus, Poll, SubmitOutcome, WithdrawOutcome},
    policy::{Grant, IdentityMapping, Policy, Project},
    record::{Progress, Submission, Task},
    steps::{AttemptStep, Step},
    transition::{Change, Decision, Fact},
};
use tolvo_routing::{Fit, Ledger, NoFit, PlacedTasks, Router, WaitingTask, dispatch, needs_decision};

use crate::{Seconds, time};

const INVENTORY_INTERVAL: Seconds = 30;
/// The dispatcher also runs on a timer, because some decisions depend only on elapsed time.
const DISPATCH_INTERVAL: Seconds = 60;

/// A simulated cluster, as the gateway sees it.
pub trait Cluster {
    type Job;

    fn submit(&mut self, job: &Self::Job);

    /// Removes a job from the queue, and returns whether it was still waiting.
    fn withdraw(&mut self, job: &Self::Job) -> bool;

    fn is_waiting(&self, job: &Self::Job) -> bool;

    fn is_running(&self, job: &Self::Job) -> bool;

    /// A counter that increases with every change.
    fn version(&self) -> u64;

    /// Returns what `sinfo` and `squeue` would show, which has time limits but no real run times.
    fn inventory(&self) -> Inventory;
}

/// What Tolvo has said about the wait of a job that could not start at once.
pub struct Prediction<J> {
    pub job: J,
    pub by_time_limits: Duration,
    pub estimate: WaitEstimate,
}

struct Record<J> {
    job: J,
    submission: Submission,
    progress: Progress,
    fits: Result<Vec<Fit>, NoFit>,
    /// The position of the cluster that the job is assigned to.
    cluster: Option<usize>,
}

pub struct Gateway<C: Cluster> {
    policy: Policy,
    statuses: ClusterStatuses,
    placed: PlacedTasks,
    records: Vec<Record<C::Job>>,
    /// The version of each cluster at its last poll.
    polled_versions: Vec<u64>,
    /// The version of each cluster at its last inventory.
    inventory_versions: Vec<u64>,
    needs_dispatch: bool,
    accepted_jobs: u64,
    pub predictions: Vec<Prediction<C::Job>>,
    pub moves: u32,
}

impl<J> Record<J> {
    fn task(&self) -> &Task {
        &self.progress.tasks[0]
    }
}

impl<C: Cluster<Job: Clone>> Gateway<C> {
    pub fn new(clusters: &[C]) -> Self {
        let names = || (0..clusters.len()).map(|number| format!("c{number}").parse::<ClusterName>().unwrap());
        let grants =
            names().map(|name| (name, Grant::new(IdentityMapping::Shared(RunAs::Gateway)))).collect();
        let policy = Policy {
            mail_addresses: None,
            clusters: names().map(|name| (name, ClusterPolicy::new(ClusterKind::Slurm))).collect(),
            projects: [("vision".parse().unwrap(), Project { grants, ..Project::default() })].into(),
            operators: Vec::new(),
        };
        let status_of =
            |cluster: &C| ClusterStatus { inventory: Some(cluster.inventory()), ..ClusterStatus::default() };
        Self {
            policy,
            statuses: names().zip(clusters.iter().map(status_of)).collect(),
            placed: PlacedTasks::default(),
            records: Vec::new(),
            polled_versions: vec![0; clusters.len()],
            inventory_versions: vec![0; clusters.len()],
            needs_dispatch: false,
            accepted_jobs: 0,
            predictions: Vec::new(),
            moves: 0,
        }
    }

    pub fn accept(&mut self, job: C::Job, spec: JobSpec, now: Seconds) {
        let spec = spec.canonical();
        let (name, project) = self.policy.projects.first_key_value().unwrap();
        let ledger = Ledger::new(&self.statuses, time(now));
        let owner = "ada".parse::<UserId>().unwrap().into();
        let fits = Router { project_name: name, project, clusters: &self.policy.clusters, ledger: &ledger }
            .fits(&spec, &owner);
        assert!(fits.is_ok(), "{fits:?}");

        self.accepted_jobs += 1;
        let id = JobId::new(time(now) + Duration::from_micros(self.accepted_jobs), 0);
        let submission = Submission::outline(id, name.clone(), &owner, spec, time(now));
        self.records.push(Record { job, submission, progress: Progress::accepted(), fits, cluster: None });
        self.needs_dispatch = true;
    }

    pub fn step(&mut self, clusters: &mut [C], now: Seconds) {
        for (number, cluster) in clusters.iter().enumerate() {
            let has_job_changes =
                self.polled_versions[number] != cluster.version() && self.poll(number, cluster, now);
            let is_wanted = has_job_changes || now.is_multiple_of(INVENTORY_INTERVAL);
            if self.inventory_versions[number] != cluster.version() && is_wanted {
                let status = self.status_mut(number);
                status.inventory = Some(cluster.inventory());
                status.seen_at = Some(time(now - 1));
                self.inventory_versions[number] = cluster.version();
                self.needs_dispatch = true;
            }
        }

        if std::mem::take(&mut self.needs_dispatch) || now.is_multiple_of(DISPATCH_INTERVAL) {
            for (position, decision) in self.dispatch_round(now) {
                self.record_prediction(position, &decision);
                self.decide(position, decision, now);
                self.take_steps(position, clusters, now);
            }
        }
    }

    fn status_mut(&mut self, cluster: usize) -> &mut ClusterStatus {
        self.statuses.values_mut().nth(cluster).unwrap()
    }

    fn record_prediction(&mut self, position: usize, decision: &Decision) {
        if let Decision::Assign(assignment) = decision
            && let Some(by_time_limits) = assignment.wait_by_limits.map(|wait| wait.duration())
        {
            let estimate =
                self.statuses[&assignment.cluster].waits.estimate(&assignment.pool, by_time_limits);
            self.predictions.push(Prediction {
                job: self.records[position].job.clone(),
                by_time_limits,
                estimate,
            });
        }
    }

    fn decide(&mut self, position: usize, decision: Decision, now: Seconds) {
        self.apply(position, &self.records[position].task().change(decision), now);
    }

    fn record_fact(&mut self, position: usize, fact: Fact, now: Seconds) {
        self.apply(position, &self.records[position].task().live_attempt().unwrap().change(fact), now);
    }

    fn apply(&mut self, position: usize, change: &Change, now: Seconds) {
        let record = &mut self.records[position];
        let Some(next) = record.progress.apply(change, time(now)) else { return };
        self.placed.update(&record.submission.project, Some(&record.progress), Some(&next), &self.policy);
        record.progress = next;
        let cluster = record.task().assignment().map(|assignment| &assignment.cluster);
        record.cluster = self.statuses.keys().position(|name| Some(name) == cluster);
    }

    fn take_steps(&mut self, position: usize, clusters: &mut [C], now: Seconds) {
        let is_request =
            |step: &Step| matches!(step, Step::Submit(_) | Step::Attempt(_, AttemptStep::Withdraw));
        while let record @ Record { cluster: Some(cluster), job, .. } = &self.records[position]
            && let Some(step) = { record.task().due_steps(time(now)).find(is_request) }
        {
            if let Step::Attempt(..) = step {
                let was_waiting = clusters[*cluster].withdraw(job);
                let outcome =
                    if was_waiting { WithdrawOutcome::NeverStarted } else { WithdrawOutcome::Started };
                self.moves += u32::from(was_waiting);
                self.record_fact(position, Fact::Withdrawn(outcome), now);
            } else {
                let name = AttemptName::new(&record.submission.id, 0, record.task().next_attempt_number());
                clusters[*cluster].submit(job);
                self.decide(position, Decision::BeginAttempt(name), now);
                self.record_fact(
                    position,
                    Fact::Submitted(SubmitOutcome::Accepted { native_id: String::new() }),
                    now,
                );
            }
        }
    }

    /// Polls a cluster, and returns whether one of the gateway's own jobs has changed.
    fn poll(&mut self, number: usize, cluster: &C, now: Seconds) -> bool {
        let mut has_changed = false;
        self.polled_versions[number] = cluster.version();
        for position in (0..self.records.len()).rev() {
            let record = &self.records[position];
            if record.cluster != Some(number) {
                continue;
            }
            let is_new =
                || record.task().waiting().is_some_and(|waiting| waiting.reason == WaitReason::Scheduling);
            let has_started = record.progress.state() == State::Running;
            let phase = match (cluster.is_waiting(&record.job), cluster.is_running(&record.job)) {
                (true, _) if is_new() => NativePhase::Pending(Waiting::new(WaitReason::Busy, "")),
                (false, _) if !has_started => NativePhase::Running,
                (false, false) => {
                    let Record { submission, progress, .. } = self.records.remove(position);
                    self.placed.update(&submission.project, Some(&progress), None, &self.policy);
                    has_changed = true;
                    continue;
                }
                _ => continue,
            };

            let observation = NativeStatus::new("", "", phase).into();
            let poll = Poll { observation, asked_at: time(now), last_successful_poll: None };
            self.decide(position, Decision::Observe(poll), now);
            let attempt = self.records[position].task().live_attempt().unwrap();
            self.statuses.values_mut().nth(number).unwrap().waits.record(attempt);
            has_changed = true;
        }
        has_changed
    }

    fn dispatch_round(&mut self, now: Seconds) -> Vec<(usize, Decision)> {
        let due =
            self.records.iter().enumerate().filter(|(_, record)| needs_decision(record.task(), time(now)));
        let (positions, waiting_tasks): (Vec<usize>, Vec<WaitingTask>) = due
            .map(|(position, record)| {
                let Record { submission, progress, fits, .. } = record;
                (position, WaitingTask { job: submission, progress, task: record.task(), fits })
            })
            .unzip();
        if waiting_tasks.is_empty() {
            return Vec::new();
        }

        let mut ledger = self.placed.ledger(&self.statuses, time(now));
        let decisions = dispatch(&waiting_tasks, &self.policy.projects, &mut ledger);
        decisions.into_iter().map(|(position, decision)| (positions[position], decision)).collect()
    }
}
