//! Tests of [`Task::next_steps`]: a table of situations, and properties that must hold after any random history.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;
use crate::names::JobId;

const SEEDS: u64 = 1500;
const MAX_RANDOM_CHANGES: usize = 60;
/// Far more rounds than the longest job of these tests needs.
const MAX_ROUNDS: usize = 200;

/// Describes the first task's due steps. A step of an attempt is followed by that attempt's number.
fn describe_due_steps(job: &TestJob) -> String {
    let describe = |step: Step<'_>| match step {
        Step::Place { .. } => "Place".to_owned(),
        Step::Submit(_) => "Submit".to_owned(),
        Step::Attempt(attempt, step) => format!("{step:?}:{}", attempt.number),
        other => format!("{other:?}"),
    };
    job.task().due_steps(job.now).map(describe).collect::<Vec<_>>().join(" ")
}

fn dependency() -> JobId {
    JobId::new(Timestamp::UNIX_EPOCH, 0)
}

fn poll(observation: Observation, now: Timestamp) -> Decision {
    Decision::Observe(Poll { observation, asked_at: now, last_successful_poll: None })
}

fn seen(phase: NativePhase, now: Timestamp) -> Decision {
    poll(NativeStatus::new("7", "STATE", phase).into(), now)
}

fn staging() -> NativePhase {
    NativePhase::Pending(Waiting::new(WaitReason::Staging, "waiting for the upload"))
}

/// Makes one thing happen to the job's first task.
fn apply_event(job: &mut TestJob, event: &str) {
    let assign =
        |has_files, ranks| Decision::Assign(Box::new(Assignment { has_files, ranks, ..assignment() }));
    let took_effect = match event {
        "assign" => job.decide(assign(false, 1)),
        "assign-with-files" => job.decide(assign(true, 1)),
        "assign-two-nodes" => job.decide(assign(true, 2)),
        "unassign" => job.decide(Decision::Unassign(SubmitError::Later(busy()))),
        "begin" => {
            job.decide(Decision::BeginAttempt(format!("tolvo-{}", job.progress.revision).parse().unwrap()))
        }
        "absent" => job.observe(Observation::Absent { trace: None, grace: GRACE }),
        "poll-fails" => job.observe(Observation::PollFailed("down".into())),
        "pending" => job.observe_phase(NativePhase::Pending(busy())),
        "staging" => job.observe_phase(staging()),
        "running" => job.observe_phase(NativePhase::Running),
        "succeeds" => job.observe_phase(exited(0)),
        "preempted" => job.observe_phase(failed(Cause::Preempted)),
        "move" => job.decide(Decision::Move(Box::new(assignment()))),
        "withdrawn" => job.learn(Fact::Withdrawn(WithdrawOutcome::NeverStarted)),
        "cancel" => job.apply(&Change::Cancel),
        "cancel-sent" => job.learn(Fact::StopSent),
        "log-copied" => job.learn(Fact::LogCopied),
        "collected" => job.learn(Fact::Collected(Collected::default())),
        "restore" => job.apply(&Change::Restored),
        "abandon" => job.apply(&Change::Resolve(Resolution::Abandon)),
        "wait" => {
            job.advance_clock(15);
            true
        }
        _ => panic!("unknown event {event}"),
    };
    assert!(took_effect, "{event} had no effect");
}

#[test]
fn each_history_leads_to_the_expected_steps() {
    let table = [
        ("", "Place"),
        ("cancel", ""),
        ("restore", "AwaitOperator"),
        ("assign", "Submit"),
        ("assign restore", "AwaitOperator"),
        ("assign unassign", ""),
        ("assign unassign wait", "Place"),
        ("assign begin", "Poll:1"),
        ("assign begin absent wait absent", "Poll:1 Resubmit:1"),
        ("assign begin absent wait absent restore", "Poll:1"),
        ("assign begin absent wait absent move", "Poll:1 Withdraw:1"),
        ("assign begin absent wait absent cancel", "Poll:1 Cancel:1"),
        ("assign begin pending", "Poll:1"),
        ("assign begin staging", "Poll:1 StageUpload:1"),
        ("assign begin pending move", "Poll:1 Withdraw:1"),
        ("assign begin pending move cancel", "Poll:1 Cancel:1"),
        ("assign begin pending move withdrawn", "Submit CopyLog:1 EnforceCopyTimeout:1"),
        ("assign begin running", "Poll:1 CopyLog:1"),
        ("assign begin running pending", "Poll:1 CopyLog:1"),
        ("assign begin running cancel", "Poll:1 Cancel:1 CopyLog:1"),
        ("assign begin running cancel cancel-sent", "Poll:1 CopyLog:1"),
        ("assign begin running cancel cancel-sent wait", "Poll:1 Cancel:1 CopyLog:1"),
        ("assign begin running poll-fails abandon", "CopyLog:1 AbandonCopy:1"),
        ("assign begin running succeeds", "CopyLog:1 EnforceCopyTimeout:1"),
        ("assign begin running succeeds log-copied", "CleanUp:1"),
        ("assign begin running preempted wait", "Place CopyLog:1 EnforceCopyTimeout:1"),
        ("assign begin running preempted log-copied wait assign begin", "CleanUp:1 Poll:2"),
        ("assign-with-files begin running", "Poll:1 CopyLog:1"),
        ("assign-two-nodes begin running", "Poll:1 CopyLog:1 ExtendFileHold:1"),
        ("assign-with-files begin running succeeds", "CopyLog:1 ExtendFileHold:1 EnforceCopyTimeout:1"),
        (
            "assign-with-files begin running succeeds log-copied",
            "ExtendFileHold:1 CollectFiles:1 EnforceCopyTimeout:1",
        ),
        ("assign-with-files begin running succeeds log-copied collected", "CleanUp:1"),
        ("assign-with-files begin pending cancel cancel-sent absent log-copied", "CleanUp:1"),
    ];
    for (history, expected) in table {
        let mut job = job_with_spec(json!({"retry": {"max": 1}}));
        for event in history.split_whitespace() {
            apply_event(&mut job, event);
        }
        assert_eq!(describe_due_steps(&job), expected, "after `{history}`");
    }
}

#[test]
fn a_blocked_task_watches_its_dependencies_even_while_it_is_held_after_a_restore() {
    let mut job = job_with_spec(json!({"after": [{"job": dependency()}]}));
    assert_eq!(describe_due_steps(&job), "AwaitDependencies");
    job.apply(&Change::Restored);
    assert_eq!(describe_due_steps(&job), "AwaitDependencies AwaitOperator");
}

/// A job that goes through a random history, with its invariants checked after every change.
struct Simulation {
    seed: u64,
    random: StdRng,
    job: TestJob,
    /// The attempts that have entered the cleanup queue.
    cleanups: BTreeSet<AttemptName>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut spec = json!({"retry": {"max": 1}});
        if random.random_bool(0.3) {
            spec["array"] = json!({"indices": "1-4", "max_parallel": 2});
        }
        if random.random_bool(0.2) {
            spec["after"] = json!([{"job": dependency()}]);
        }
        Self { seed, random, job: job_with_spec(spec), cleanups: BTreeSet::new() }
    }

    fn choose<T>(&mut self, mut options: Vec<T>) -> T {
        options.swap_remove(self.random.random_range(0..options.len()))
    }

    fn random_assignment(&mut self) -> Box<Assignment> {
        let has_files = self.random.random_bool(0.5);
        Box::new(Assignment { has_files, ranks: self.random.random_range(1..=2), ..assignment() })
    }

    /// Returns the change that the engine stores when `step` succeeds, or `None` if the step changes no record.
    fn success_of(&mut self, task: &Task, step: Step<'_>) -> Option<Change> {
        Some(match step {
            Step::AwaitDependencies => Change::DependencyState { job: dependency(), state: State::Succeeded },
            Step::AwaitOperator => Change::Resolve(Resolution::Release),
            Step::Place { .. } => task.change(Decision::Assign(self.random_assignment())),
            Step::Submit(_) => task.change(Decision::BeginAttempt(
                format!("tolvo-{}", self.job.progress.revision).parse().unwrap(),
            )),
            Step::Attempt(attempt, step) => match step {
                AttemptStep::Poll if attempt.started_at.is_some() => {
                    task.change(seen(exited(0), self.job.now))
                }
                AttemptStep::Poll => task.change(seen(NativePhase::Running, self.job.now)),
                AttemptStep::Resubmit => task.change(Decision::Resubmit),
                AttemptStep::Cancel => attempt.change(Fact::StopSent),
                AttemptStep::Withdraw => attempt.change(Fact::Withdrawn(WithdrawOutcome::NeverStarted)),
                AttemptStep::CopyLog => attempt.change(Fact::LogCopied),
                AttemptStep::CollectFiles => attempt.change(Fact::Collected(Collected::default())),
                AttemptStep::StageUpload
                | AttemptStep::ExtendFileHold
                | AttemptStep::SaveFiles
                | AttemptStep::ServeWorker
                | AttemptStep::EnforceCopyTimeout
                | AttemptStep::AbandonCopy
                | AttemptStep::CleanUp => return None,
            },
        })
    }

    /// Returns a fault, or an action of a user or an operator. It need not fit the task's situation.
    fn random_disturbance(&mut self, task: &Task) -> Change {
        let now = self.job.now;
        let overrides = serde_json::from_value(json!({"resources": {"time": "1m"}})).unwrap();
        let mut options = vec![
            Change::Cancel,
            Change::Recall,
            Change::Restored,
            Change::Resolve(Resolution::Fail),
            Change::Resolve(Resolution::Abandon),
            Change::Update(Box::new(Update { overrides, warnings: Vec::new(), came_too_late: false })),
        ];
        let errors = [SubmitError::Refused("no".into()), SubmitError::Later(busy())];
        let absent = poll(Observation::Absent { trace: None, grace: GRACE }, now);
        let mut decisions = vec![
            Decision::Move(self.random_assignment()),
            poll(Observation::PollFailed("down".into()), now),
            seen(NativePhase::Pending(busy()), now),
            seen(
                NativePhase::Stuck(busy(), StuckDeadline { cause: Cause::Image, after: Duration::ZERO }),
                now,
            ),
            seen(NativePhase::Refused("no".into()), now),
            seen(staging(), now),
            seen(failed(Cause::Preempted), now),
        ];
        // A resubmit needs two absences in a row, so those are made more likely.
        decisions.extend(vec![absent; 8]);
        decisions.extend(errors.clone().map(Decision::Unassign));
        options.extend(decisions.into_iter().map(|decision| task.change(decision)));

        if let Some(attempt) = task.attempts.last() {
            let mut facts = vec![
                Fact::Submitted(SubmitOutcome::Accepted { native_id: "7".into() }),
                Fact::Submitted(SubmitOutcome::Unknown("timed out".into())),
                Fact::Withdrawn(WithdrawOutcome::Started),
                Fact::CopyFailed("down".into()),
            ];
            facts.extend(errors.map(|error| Fact::Submitted(SubmitOutcome::NotTaken(error))));
            options.extend(facts.into_iter().map(|fact| attempt.change(fact)));
        }
        self.choose(options)
    }

    fn apply(&mut self, change: &Change) {
        let before = self.job.progress.clone();
        self.job.apply(change);
        for cleanup in self.job.progress.new_cleanups(&before) {
            assert!(self.cleanups.insert(cleanup.name), "seed {}: an attempt is cleaned up twice", self.seed);
        }
        for task in &self.job.progress.tasks {
            check_invariants(task, self.seed);
        }
    }

    /// Applies a disturbance to a random task, or takes one of its due steps.
    fn apply_random_change(&mut self) {
        let task = self.choose(self.job.progress.tasks.iter().cloned().collect());
        let steps: Vec<Step> = task.due_steps(self.job.now).collect();
        let change = if steps.is_empty() || self.random.random_bool(0.65) {
            Some(self.random_disturbance(&task))
        } else {
            let step = self.choose(steps);
            self.success_of(&task, step)
        };
        if let Some(change) = change {
            self.apply(&change);
        }
        let seconds = self.choose(vec![0, 3, 70]);
        self.job.advance_clock(seconds);
    }

    /// Takes every due step of every task, as the engine does when nothing goes wrong.
    fn take_due_steps(&mut self) {
        for task in &self.job.progress.tasks.clone() {
            for step in task.due_steps(self.job.now) {
                if let Some(change) = self.success_of(task, step) {
                    self.apply(&change);
                }
            }
        }
        self.job.advance_clock(20);
    }
}

fn check_invariants(task: &Task, seed: u64) {
    let has_work = task.next_steps().any(|step| !matches!(step, Step::Attempt(_, AttemptStep::CleanUp)));
    assert!(task.ending().is_some() || has_work, "seed {seed}: nothing drives {task:#?}");

    // A task is in one place at a time, so it is never placed or submitted while an attempt is live.
    let is_location = |step: &Step| {
        matches!(
            step,
            Step::AwaitDependencies
                | Step::Place { .. }
                | Step::Submit(_)
                | Step::Attempt(_, AttemptStep::Poll)
        )
    };
    let max_locations = usize::from(task.ending().is_none());
    assert!(task.next_steps().filter(is_location).count() <= max_locations, "seed {seed}: {task:#?}");

    for attempt in &task.attempts {
        let steps: Vec<AttemptStep> = task
            .next_steps()
            .filter_map(|step| match step {
                Step::Attempt(owner, step) if owner.number == attempt.number => Some(step),
                _ => None,
            })
            .collect();
        let context = || format!("seed {seed}: {steps:?} for {attempt:#?}");

        if attempt.is_closed() {
            assert_eq!(steps, [AttemptStep::CleanUp], "{}", context());
        } else {
            let closing_steps = [AttemptStep::Poll, AttemptStep::CopyLog, AttemptStep::CollectFiles];
            assert!(closing_steps.iter().any(|step| steps.contains(step)), "{}", context());
            assert!(!steps.contains(&AttemptStep::CleanUp), "{}", context());
        }
        // The store's list of placed jobs depends on this.
        assert_eq!(steps.contains(&AttemptStep::Poll), task.live_attempt() == Some(attempt), "{}", context());
        assert!(!(task.is_unverified && steps.contains(&AttemptStep::Resubmit)), "{}", context());
    }
}

#[test]
fn after_any_history_taking_the_steps_closes_every_attempt_and_cleans_it_up_once() {
    let mut steps_seen = BTreeSet::new();
    for seed in 0..SEEDS {
        let mut simulation = Simulation::new(seed);
        for _ in 0..simulation.random.random_range(0..MAX_RANDOM_CHANGES) {
            simulation.apply_random_change();
            for step in simulation.job.progress.tasks.iter().flat_map(Task::next_steps) {
                if let Step::Attempt(_, step) = step {
                    steps_seen.insert(step);
                }
            }
        }

        let mut rounds = 0;
        while !simulation.job.progress.tasks.iter().all(Task::is_settled) {
            assert!(rounds < MAX_ROUNDS, "seed {seed}: the job does not end: {:#?}", simulation.job.progress);
            simulation.take_due_steps();
            rounds += 1;
        }

        let progress = &simulation.job.progress;
        let attempts: BTreeSet<AttemptName> =
            progress.attempts().map(|(_, attempt)| attempt.name.clone()).collect();
        assert_eq!(simulation.cleanups, attempts, "seed {seed}");
        assert_eq!(progress.counts().ended(), progress.counts().total, "seed {seed}");
    }
    assert_eq!(steps_seen.len(), 11, "the histories reach only these kinds of step: {steps_seen:?}");
}
