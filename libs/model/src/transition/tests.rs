//! Tests of the transition function. This file has the shared fixture, and the tests of submitting, polling and
//! cancelling.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use super::{
    attempt::{SUBMISSION_VALIDITY, pending_in_scheduler},
    *,
};
use crate::{
    identity::RunAs,
    observation::{
        NativePhase, NativeStatus, Observation, Poll, StuckDeadline, SubmitError, SubmitOutcome,
        WithdrawOutcome,
    },
    pool::PoolAddress,
    record::{Allocation, Assignment, Attempt, AttemptPhase, Collected, OngoingFailure, TaskStage, Update},
    status::{Cause, Failure, State, WaitReason, Waiting},
    steps::{AttemptStep, Step},
    units::{ByteSize, Cpus},
};

mod arrays;
mod dependencies;
mod facts;
mod recovery;
mod resends;
mod retry;
mod steps;
mod usage;
mod withdrawal;
mod workers;

const GRACE: Duration = Duration::from_secs(60);

/// A job's record and a simulated clock. The methods act on the job's first task.
#[derive(Clone)]
struct TestJob {
    progress: Progress,
    now: Timestamp,
}

impl TestJob {
    fn accepted() -> Self {
        Self { progress: Progress::accepted(), now: Timestamp::UNIX_EPOCH }
    }

    fn submitted() -> Self {
        let mut job = Self::accepted();
        job.decide(Decision::Assign(Box::new(assignment())));
        job.decide(Decision::BeginAttempt("tolvo-a".parse().unwrap()));
        job
    }

    fn running() -> Self {
        let mut job = Self::submitted();
        job.learn(Fact::Submitted(SubmitOutcome::Accepted { native_id: "7".into() }));
        job.observe_phase(NativePhase::Running);
        job
    }

    fn task(&self) -> &Task {
        &self.progress.tasks[0]
    }

    fn attempt(&self) -> &Attempt {
        self.task().attempts.last().unwrap()
    }

    fn state(&self) -> State {
        self.progress.state()
    }

    fn cause(&self) -> Cause {
        self.task().ending().unwrap().failure().unwrap().cause
    }

    fn advance_clock(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    /// Returns whether the dispatcher may place the task at the current time.
    fn may_be_placed(&self) -> bool {
        self.task().dispatch_due().is_some_and(|due| due <= self.now)
    }

    /// Returns the request that is due to be sent to the scheduler for the live attempt.
    fn scheduler_request(&self) -> Option<AttemptStep> {
        self.task().due_steps(self.now).find_map(|step| match step {
            Step::Submit(_) => panic!("the task is about to get a new attempt"),
            Step::Attempt(
                attempt,
                step @ (AttemptStep::Resubmit | AttemptStep::Cancel | AttemptStep::Withdraw),
            ) => {
                assert_eq!(attempt, self.attempt());
                Some(step)
            }
            _ => None,
        })
    }

    fn apply(&mut self, change: &Change) -> bool {
        let next = self.progress.apply(change, self.now);
        next.map(|next| self.progress = next).is_some()
    }

    fn decide(&mut self, decision: Decision) -> bool {
        self.apply(&self.task().change(decision))
    }

    fn learn(&mut self, fact: Fact) -> bool {
        self.apply(&self.attempt().change(fact))
    }

    fn poll_change(&self, observation: Observation) -> Change {
        self.task().change(Decision::Observe(Poll {
            observation,
            asked_at: self.now,
            last_successful_poll: None,
        }))
    }

    fn observe(&mut self, observation: Observation) -> bool {
        self.apply(&self.poll_change(observation))
    }

    fn observe_phase(&mut self, phase: NativePhase) -> bool {
        self.observe(NativeStatus::new("7", "STATE", phase).into())
    }

    fn observe_absence(&mut self) {
        self.observe(Observation::Absent { trace: None, grace: GRACE });
    }
}

fn job_with_spec(spec: Value) -> TestJob {
    TestJob { progress: Progress::of(&serde_json::from_value(spec).unwrap()), now: Timestamp::UNIX_EPOCH }
}

fn failed(cause: Cause) -> NativePhase {
    NativePhase::Ended(Ending::new(Outcome::Failed(Failure::new(cause, "it broke")), Timestamp::UNIX_EPOCH))
}

fn assignment() -> Assignment {
    Assignment {
        cluster: "dgx".parse().unwrap(),
        pool: "cpu".parse().unwrap(),
        address: PoolAddress::default(),
        access: RunAs::Gateway,
        user: "ada".parse().unwrap(),
        on_behalf_of: None,
        rate: None,
        image: None,
        pod_defaults: None,
        pull_secrets: Vec::new(),
        volumes: [].into(),
        has_checkpoint: false,
        wait_by_limits: None,
        may_join_array: false,
        in_worker: None,
        has_ports_without_exec: false,
        has_files: false,
        work_claim: None,
        cpus_per_task: Cpus::ONE,
        left_out: Vec::new(),
        site_options: Default::default(),
        may_move: true,
        ranks: 1,
        granted: Allocation {
            nodes: 1,
            cpus: Some(Cpus::ONE),
            memory: Some(ByteSize::from_gib(1)),
            accelerator: None,
            extra: BTreeMap::new(),
            time: None,
        },
    }
}

fn busy() -> Waiting {
    Waiting::new(WaitReason::Busy, "busy")
}

fn exited(code: i32) -> NativePhase {
    NativePhase::Ended(Ending::by_exit_code(code, Timestamp::UNIX_EPOCH))
}

#[test]
fn a_final_state_never_changes() {
    let mut job = TestJob::running();
    job.observe_phase(exited(3));
    assert_eq!((job.state(), job.task().ending().unwrap().exit_code), (State::Failed, Some(3)));
    assert!(!job.observe_phase(NativePhase::Running));
    assert!(!job.observe_phase(exited(0)));
    assert!(!job.apply(&Change::Cancel));
}

#[test]
fn a_repeated_observation_changes_nothing() {
    let mut job = TestJob::running();
    job.advance_clock(5);
    assert!(!job.observe_phase(NativePhase::Running));
}

#[test]
fn a_poll_from_before_the_last_change_is_dropped() {
    let mut job = TestJob::submitted();
    let observation = NativeStatus::new("7", "PENDING", NativePhase::Pending(busy())).into();
    let slow_poll = job.poll_change(observation);
    job.observe_phase(NativePhase::Running);
    assert!(!job.apply(&slow_poll));
    assert_eq!(job.state(), State::Running);
}

#[test]
fn a_failed_poll_only_marks_the_attempt_as_stale() {
    let mut job = TestJob::running();
    let last_good = job.now;
    for _ in 0..3 {
        job.advance_clock(3600);
        job.observe(Observation::PollFailed("timed out".into()));
    }
    assert_eq!(job.state(), State::Running);
    assert_eq!(job.attempt().stale, Some(OngoingFailure { since: last_good, message: "timed out".into() }));
    job.observe_phase(NativePhase::Running);
    assert_eq!(job.attempt().stale, None);
}

#[test]
fn lost_needs_an_unbroken_series_of_successful_polls() {
    let mut job = TestJob::running();
    job.observe_absence();
    job.advance_clock(59);
    job.observe(Observation::PollFailed("down".into()));
    job.advance_clock(59);
    job.observe_absence();
    assert_eq!(job.state(), State::Running);
    job.advance_clock(60);
    job.observe_absence();
    assert_eq!(job.cause(), Cause::Lost);
}

#[test]
fn a_poll_that_is_stored_late_does_not_use_up_the_grace_period() {
    let mut job = TestJob::running();
    job.observe_absence();
    let stalled = job.poll_change(Observation::Absent { trace: None, grace: GRACE });
    job.advance_clock(3600);
    job.apply(&stalled);
    assert_eq!(job.state(), State::Running);
}

#[test]
fn a_requeue_stays_inside_the_attempt() {
    let mut job = TestJob::running();
    job.observe_phase(NativePhase::Pending(busy()));
    assert_eq!((job.state(), job.attempt().restarts), (State::Pending, 1));
    job.observe_phase(NativePhase::Running);
    assert_eq!((job.state(), job.task().attempts.len()), (State::Running, 1));
}

#[test]
fn an_unconfirmed_attempt_is_looked_for_before_it_is_sent_again() {
    let mut job = TestJob::submitted();
    job.learn(Fact::Submitted(SubmitOutcome::Unknown("timed out".into())));
    job.advance_clock(3600);
    assert_eq!(job.scheduler_request(), None);
    for _ in 0..2 {
        job.observe_absence();
        assert_eq!(job.scheduler_request(), None);
        job.advance_clock(1);
    }
    job.observe_absence();
    assert_eq!(job.scheduler_request(), Some(AttemptStep::Resubmit));
    job.decide(Decision::Resubmit);
    assert_eq!((job.attempt().sends, job.task().attempts.len()), (2, 1));
    assert!(job.attempt().sends_expire_at > job.now);
}

#[test]
fn an_attempt_that_left_a_trace_is_never_sent_again() {
    let mut job = TestJob::submitted();
    for _ in 0..2 {
        job.observe(Observation::Absent { trace: Some("7".into()), grace: GRACE });
        assert_eq!(job.scheduler_request(), None);
        job.advance_clock(60);
    }
    assert_eq!(job.cause(), Cause::Lost);
}

#[test]
fn a_copy_that_ran_between_two_polls_gets_the_whole_grace_period() {
    let mut recorded_as_another = TestJob::submitted();
    recorded_as_another.learn(Fact::Submitted(SubmitOutcome::Accepted { native_id: "7".into() }));
    for mut job in [TestJob::submitted(), recorded_as_another] {
        let trace = || Observation::Absent { trace: Some("8".into()), grace: GRACE };
        job.observe_absence();
        for seconds in [60, 59] {
            job.advance_clock(seconds);
            job.observe(trace());
            assert_eq!((job.state(), job.attempt().native_id.as_deref()), (State::Pending, Some("8")));
        }
        job.advance_clock(1);
        job.observe(trace());
        assert_eq!(job.cause(), Cause::Lost);
    }
}

#[test]
fn a_refusal_frees_the_task_only_if_no_other_copy_can_arrive() {
    let refused = Fact::Submitted(SubmitOutcome::NotTaken(SubmitError::Refused("no such account".into())));
    let mut once = TestJob::submitted();
    once.learn(refused.clone());
    assert_eq!(
        (&once.task().stage, once.task().refusals[0].message.as_str()),
        (&TaskStage::QUEUED, "no such account")
    );

    let mut twice = TestJob::submitted();
    twice.observe_absence();
    twice.advance_clock(2);
    twice.observe_absence();
    twice.decide(Decision::Resubmit);
    twice.learn(refused);
    assert_eq!(twice.scheduler_request(), Some(AttemptStep::Cancel));
    twice.learn(Fact::StopSent);
    twice.observe_absence();
    assert_eq!(twice.cause(), Cause::Rejected);
}

#[test]
fn a_cluster_that_cannot_be_prepared_is_recorded_as_a_refusal() {
    let mut job = TestJob::accepted();
    job.decide(Decision::Hold(busy()));
    assert_eq!(job.task().waiting(), Some(busy()));
    job.decide(Decision::Assign(Box::new(assignment())));
    job.decide(Decision::Unassign(SubmitError::Refused("no such namespace".into())));
    assert_eq!(
        (&job.task().stage, &*job.task().refusals[0].message),
        (&TaskStage::QUEUED, "no such namespace")
    );
}

#[test]
fn an_attempt_that_cannot_be_sent_again_waits_or_is_cancelled() {
    let mut job = TestJob::submitted();
    job.decide(Decision::CannotResubmit(SubmitError::Later(busy())));
    assert_eq!(job.attempt().phase, AttemptPhase::Missed(Some(busy())));
    job.decide(Decision::CannotResubmit(SubmitError::Refused("its secret has gone".into())));
    assert_eq!(job.scheduler_request(), Some(AttemptStep::Cancel));
    job.learn(Fact::StopSent);
    job.observe_absence();
    assert_eq!(job.cause(), Cause::Rejected);
}

#[test]
fn attempts_are_numbered_from_one() {
    let mut job = TestJob::accepted();
    for number in 1..=3 {
        job.decide(Decision::Assign(Box::new(assignment())));
        job.decide(Decision::BeginAttempt(format!("tolvo-{number}").parse().unwrap()));
        assert_eq!(job.attempt().number, number);
        job.learn(Fact::Submitted(SubmitOutcome::NotTaken(SubmitError::Refused("no".into()))));
    }
}

#[test]
fn only_what_a_user_or_a_cluster_acts_on_must_survive_a_failover() {
    let job = TestJob::submitted();
    let [resend, hold] =
        [Decision::Resubmit, Decision::Hold(busy())].map(|decision| job.task().change(decision));
    let changes = [Change::Cancel, resend, hold, job.attempt().change(Fact::LogCopied)];
    assert_eq!(changes.map(|change| change.must_survive_failover()), [true, true, false, false]);
}

#[test]
fn cancelling_a_job_is_recorded_even_if_each_task_is_being_cancelled_already() {
    let mut job = TestJob::running();
    job.apply(&Change::CancelTasks("0".parse().unwrap()));
    assert!(job.apply(&Change::Cancel) && job.progress.cancel_requested);
    assert!(!job.apply(&Change::Cancel));
}

#[test]
fn cancelling_in_tolvos_queue_is_immediate() {
    let mut job = TestJob::accepted();
    let assign = job.task().change(Decision::Assign(Box::new(assignment())));
    job.apply(&Change::Cancel);
    assert!(!job.apply(&assign));
    assert_eq!(job.state(), State::Cancelled);
}

#[test]
fn cancelled_needs_the_clusters_confirmation() {
    let mut job = TestJob::running();
    job.apply(&Change::Cancel);
    job.learn(Fact::StopSent);
    assert_eq!((job.state(), job.scheduler_request()), (State::Running, None));
    job.advance_clock(15);
    assert_eq!(job.scheduler_request(), Some(AttemptStep::Cancel));
    job.observe_phase(exited(143));
    assert_eq!(job.state(), State::Cancelled);
}

#[test]
fn a_stop_that_is_seen_before_it_is_known_to_be_sent_still_counts() {
    for (code, state) in [(143, State::Cancelled), (128, State::Failed), (3, State::Failed)] {
        let mut job = TestJob::running();
        job.apply(&Change::Cancel);
        job.observe_phase(exited(code));
        assert_eq!(job.state(), state);
    }
}

#[test]
fn a_cluster_that_is_not_ready_is_retried_with_a_growing_delay() {
    let mut job = TestJob::accepted();
    for pause in [2, 4, 8] {
        job.decide(Decision::Assign(Box::new(assignment())));
        job.decide(Decision::Unassign(SubmitError::Later(busy())));
        job.advance_clock(pause - 1);
        assert!(!job.may_be_placed());
        job.advance_clock(1);
        assert!(job.may_be_placed());
    }
}

#[test]
fn a_cancel_that_comes_too_late_leaves_the_true_result() {
    let mut job = TestJob::running();
    job.apply(&Change::Cancel);
    job.learn(Fact::StopSent);
    job.observe_phase(exited(0));
    assert_eq!(job.state(), State::Succeeded);
}

#[test]
fn a_stuck_attempt_fails_only_after_its_grace_and_its_removal() {
    let stuck = NativePhase::Stuck(busy(), StuckDeadline { cause: Cause::Image, after: GRACE });
    let mut job = TestJob::submitted();
    job.observe_phase(stuck.clone());
    job.advance_clock(59);
    job.observe_phase(NativePhase::Pending(busy()));
    job.advance_clock(59);
    job.observe_phase(stuck.clone());
    assert_eq!(job.attempt().stop, None);
    job.advance_clock(60);
    job.observe_phase(stuck);
    assert_eq!(job.state(), State::Pending);
    job.learn(Fact::StopSent);
    job.observe_absence();
    assert_eq!(job.cause(), Cause::Image);
}

#[test]
fn cleanup_waits_for_the_log_and_for_every_copy_to_expire() {
    let mut job = TestJob::running();
    let running = job.progress.clone();
    job.observe_phase(exited(0));
    assert_eq!(job.progress.new_cleanups(&running), []);
    job.learn(Fact::LogCopied);
    let [cleanup] = &job.progress.new_cleanups(&running)[..] else { panic!() };
    assert!(!cleanup.may_be_cleaned(Duration::ZERO, job.now));
    let with_sidecar =
        |sends| crate::cleanup::PendingCleanup { holds_resources: true, sends, ..cleanup.clone() };
    assert!(with_sidecar(1).may_be_cleaned(Duration::from_secs(3600), job.now));
    assert!(!with_sidecar(2).may_be_cleaned(Duration::ZERO, job.now));
    job.advance_clock(SUBMISSION_VALIDITY.as_secs());
    assert!(cleanup.may_be_cleaned(Duration::ZERO, job.now));
    assert!(!cleanup.may_be_cleaned(Duration::from_secs(3600), job.now));
}
