//! Tests of arrays with workers, whose clusters are simulated.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::{
    names::JobId,
    usage::Charge,
    workers::{ExitCause, FIRST_WORKER_INDEX, HandOut, WorkerChange, WorkerRecord, WorkerReport},
};

const TASKS: u32 = 40;
const WORKERS: usize = 3;

struct Simulation {
    job: TestJob,
    id: JobId,
    random: StdRng,
    /// The task of each command that has started.
    runs: Vec<u32>,
    charges: Vec<Charge>,
}

impl Simulation {
    fn new(seed: u64, overrides: Value) -> Self {
        let mut spec = overrides;
        spec["array"] = json!({"indices": format!("1-{TASKS}"), "workers": WORKERS});
        let id = JobId::new(Timestamp::UNIX_EPOCH, 0);
        Self {
            job: job_with_spec(spec),
            id,
            random: StdRng::seed_from_u64(seed),
            runs: Vec::new(),
            charges: Vec::new(),
        }
    }

    fn apply(&mut self, change: &Change) {
        let before = self.job.progress.clone();
        self.job.apply(change);
        let progress = &mut self.job.progress;
        self.charges.extend(progress.new_charges(&before, &self.id));
        progress.split_off_settled();

        let counts = progress.counts();
        assert_eq!(counts.total, u64::from(TASKS));
        assert_eq!(progress.state().is_final(), counts.ended() == counts.total, "{progress:#?}");
        let allocations =
            progress.tasks.iter().filter(|task| task.is_worker() && task.live_attempt().is_some());
        assert!(allocations.count() <= WORKERS);
    }

    fn observe(&self, worker: &Task, phase: NativePhase) -> Change {
        let status =
            NativeStatus { started_at: Some(self.job.now), ..NativeStatus::new("7", "STATE", phase) };
        let poll = Poll { observation: status.into(), asked_at: self.job.now, last_successful_poll: None };
        worker.change(Decision::Observe(poll))
    }

    /// Takes random steps until none is left. A running worker ends by itself with the chance `failure_rate`.
    fn run(&mut self, failure_rate: f64, mut disturb: impl FnMut(usize) -> Option<Change>) {
        for round in 0..100_000 {
            self.job.advance_clock(1);
            if let Some(change) = disturb(round) {
                self.apply(&change);
            }
            let tasks = self.job.progress.tasks.clone();
            let is_work = |(_, step): &(&Task, Step)| !matches!(step, Step::Attempt(_, AttemptStep::CleanUp));
            let steps = tasks.iter().flat_map(|task| task.next_steps().map(move |step| (task, step)));
            let steps: Vec<_> = steps.filter(is_work).collect();
            if steps.is_empty() && !self.job.progress.awaits_an_operator() {
                return assert!(self.job.state().is_final(), "{:#?}", self.job.progress);
            }
            let chosen = steps.get(self.random.random_range(..steps.len().max(1)));
            let change = match chosen {
                Some((task, step)) => self.take(task, *step, failure_rate),
                None => Some(Change::Resolve(Resolution::Release)),
            };
            change.iter().for_each(|change| self.apply(change));
        }
        panic!("the job has not ended: {:#?}", self.job.progress);
    }

    fn take(&mut self, task: &Task, step: Step, failure_rate: f64) -> Option<Change> {
        let Step::Attempt(attempt, step) = step else {
            return Some(match step {
                Step::Place { .. } => {
                    task.change(Decision::Assign(Box::new(Assignment { has_files: true, ..assignment() })))
                }
                Step::Submit(_) => task.change(Decision::BeginAttempt(AttemptName::new(
                    &self.id,
                    task.index,
                    task.next_attempt_number(),
                ))),
                _ => Change::Resolve(Resolution::Release),
            });
        };
        let started = self.job.progress.workers()?.started.get(&attempt.name).cloned();
        Some(match step {
            AttemptStep::Poll
                if attempt.stop.is_some()
                    || !attempt.serves_tasks
                    || started.is_some_and(|started| started.has_ended) =>
            {
                self.observe(task, exited(0))
            }
            AttemptStep::Poll if attempt.started_at.is_none() => self.observe(task, NativePhase::Running),
            AttemptStep::Poll if self.random.random_bool(failure_rate) => {
                self.observe(task, failed(Cause::Preempted))
            }
            AttemptStep::Withdraw => attempt.change(Fact::Withdrawn(WithdrawOutcome::NeverStarted)),
            AttemptStep::CopyLog => attempt.change(Fact::LogCopied),
            AttemptStep::CollectFiles => attempt.change(Fact::Collected(Collected::default())),
            AttemptStep::ServeWorker => {
                Change::Worker { worker: attempt.name.clone(), change: self.serve(attempt) }
            }
            _ => return None,
        })
    }

    /// Acts as a worker and as its leader together.
    fn serve(&mut self, worker: &Attempt) -> WorkerChange {
        let progress = &self.job.progress;
        let Some(started) = progress.workers().unwrap().started.get(&worker.name) else {
            return WorkerChange::Ready { directory_id: 1 };
        };
        let open = progress.open_attempts_in(&worker.name);
        let is_final = started.has_ended || worker.has_lost_its_process();
        if is_final && open.is_empty() {
            return WorkerChange::Closed;
        } else if self.random.random_bool(0.3) {
            return WorkerChange::HandOut(HandOut { window: 4, time_limit: None, has_own_directory: true });
        }

        let with = |predicate: &dyn Fn(&Attempt) -> bool| -> Vec<u32> {
            open.iter()
                .filter(|(_, (_, attempt))| predicate(attempt))
                .map(|(sequence, _)| *sequence)
                .collect()
        };
        let withdrawn =
            with(&|attempt| attempt.waits_in_a_worker() && (started.is_closing || attempt.stop.is_some()));
        let next =
            with(&Attempt::waits_in_a_worker).into_iter().find(|sequence| !withdrawn.contains(sequence));
        let at = self.job.now;
        let record = match (with(&|attempt| attempt.state() == State::Running).first(), next) {
            _ if is_final => None,
            (Some(&sequence), _) => {
                let has_files = self.random.random();
                // The scheduler's TERM reaches the task before its worker.
                let code = if worker.stop.is_some() { 143 } else { 0 };
                Some(WorkerRecord::Exited { sequence, at, code, cause: ExitCause::Own, has_files })
            }
            (None, Some(sequence)) => {
                self.runs.push(open[&sequence].0.index);
                Some(WorkerRecord::Started { sequence, at })
            }
            (None, None) => started.is_closing.then_some(WorkerRecord::WorkerEnded),
        };
        WorkerChange::Reported(WorkerReport {
            range: started.records_read..started.records_read + u64::from(record.is_some()),
            records: record.into_iter().collect(),
            withdrawn,
            copied_logs: with(&|attempt| attempt.ending().is_some()),
            is_final,
        })
    }
}

#[test]
fn each_task_runs_once_while_workers_fail_and_only_workers_are_charged() {
    for seed in 0..30 {
        let mut simulation = Simulation::new(seed, json!({}));
        simulation.run(0.05, |_| None);
        simulation.runs.sort_unstable();
        assert_eq!(simulation.runs, Vec::from_iter(1..=TASKS), "seed {seed}");

        let workers = simulation.job.progress.workers().unwrap().opened;
        assert!(simulation.job.progress.counts().failed <= u64::from(workers), "seed {seed}");
        assert!(simulation.charges.len() >= WORKERS, "seed {seed}");
        assert!(simulation.charges.iter().all(|charge| charge.task >= FIRST_WORKER_INDEX), "seed {seed}");
    }
}

#[test]
fn a_retry_runs_the_task_of_a_preempted_worker_again() {
    for seed in 0..30 {
        let mut simulation = Simulation::new(seed, json!({"retry": {"max": 20}}));
        simulation.run(0.05, |_| None);
        assert_eq!(simulation.job.progress.counts().succeeded, u64::from(TASKS), "seed {seed}");
    }
}

#[test]
fn a_job_ends_whenever_it_is_cancelled_updated_or_restored() {
    let update = |overrides| {
        Change::Update(Box::new(Update::new(serde_json::from_value(overrides).unwrap(), Vec::new())))
    };
    let changes = [
        Change::Cancel,
        Change::CancelTasks("2-30".parse().unwrap()),
        Change::Restored,
        update(json!({"resources": {"time": "1m"}})),
        update(json!({"array": {"max_parallel": 1}})),
    ];
    for (seed, change) in (0..150).zip(changes.iter().cycle()) {
        let mut simulation = Simulation::new(seed, json!({}));
        simulation.run(0.0, |round| (round == seed as usize * 3).then(|| change.clone()));
        let runs = simulation.runs.len();
        simulation.runs.sort_unstable();
        simulation.runs.dedup();
        assert_eq!(simulation.runs.len(), runs, "seed {seed}");
        assert_eq!(simulation.job.progress.counts().failed, 0, "seed {seed}");
    }
}

#[test]
fn the_tasks_fail_after_three_rounds_of_workers_that_start_none() {
    let mut simulation = Simulation::new(0, json!({}));
    for _ in 0..100 {
        let tasks = simulation.job.progress.tasks.clone();
        for (task, step) in tasks.iter().flat_map(|task| task.next_steps().map(move |step| (task, step))) {
            let change = match step {
                Step::Attempt(_, AttemptStep::Poll) => Some(simulation.observe(task, exited(1))),
                step => simulation.take(task, step, 0.0),
            };
            change.iter().for_each(|change| simulation.apply(change));
        }
    }
    let progress = &simulation.job.progress;
    assert_eq!(progress.counts().failed, u64::from(TASKS));
    assert!((3..=3 * WORKERS as u32).contains(&progress.workers().unwrap().opened));
}

#[test]
fn a_worker_has_time_for_several_tasks_within_the_pools_limit() {
    let time = |text: &str| text.parse().ok();
    for (task, worker, default, max, expected) in [
        ("", "", "1h", "1d", ["2h", "1h"]),
        ("", "", "1h", "1h", ["1h", "30m"]),
        ("", "", "", "", ["", ""]),
        ("1m", "", "1d", "", ["1h", "1m"]),
        ("2h", "", "", "5h", ["5h", "2h"]),
        ("6h", "", "", "5h", ["6h", "6h"]),
        ("", "10m", "1h", "", ["10m", "5m"]),
    ] {
        let fields =
            json!({"resources": {"time": time(task)}, "array": {"workers": 1, "worker_time": time(worker)}});
        let spec: JobSpec = serde_json::from_value(fields).unwrap();
        let allocation = spec.allocation_time(time(default), time(max));
        assert_eq!(
            [allocation, spec.task_time(allocation)],
            expected.map(time),
            "{task} {worker} {default} {max}"
        );
    }
}
