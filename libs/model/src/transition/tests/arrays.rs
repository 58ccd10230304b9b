//! Tests of how arrays open, end and settle their tasks.

use super::*;

impl TestJob {
    /// Takes a queued task through one attempt, and then splits off the settled tasks as the store does.
    pub(super) fn run(&mut self, index: u32, end: NativePhase) {
        let name: AttemptName = format!("tolvo-{}", self.progress.revision).parse().unwrap();
        let observation = NativeStatus::new("7", "STATE", end).into();
        let poll = Decision::Observe(Poll { observation, asked_at: self.now, last_successful_poll: None });
        for decision in [Decision::Assign(Box::new(assignment())), Decision::BeginAttempt(name.clone()), poll]
        {
            assert!(self.apply(&self.progress.task(index).unwrap().change(decision)));
        }
        self.apply(&Change::Learned { attempt: name, fact: Fact::LogCopied });
        self.progress.split_off_settled();
    }

    fn unfinished_indices(&self) -> Vec<u32> {
        self.progress.tasks.iter().filter(|task| task.ending().is_none()).map(|task| task.index).collect()
    }
}

#[test]
fn the_record_of_an_array_is_as_small_for_many_tasks_as_for_few() {
    let size =
        |indices| json!(job_with_spec(json!({"array": {"indices": indices}})).progress).to_string().len();
    assert_eq!(size("1-100000"), size("1-100") + "000".len());

    let mut job = job_with_spec(json!({"array": {"indices": "1-500", "max_parallel": 2}}));
    for index in 1..=500 {
        assert_eq!((job.unfinished_indices()[0], job.state()), (index, State::Queued));
        assert!(job.unfinished_indices().len() <= 2 && job.progress.tasks.len() <= 4);
        job.run(index, exited(i32::from(index % 100 == 0)));
    }
    let counts = job.progress.counts();
    assert_eq!((job.state(), counts.total, counts.succeeded, counts.failed), (State::Failed, 500, 495, 5));
    assert_eq!(job.progress.leading_task().unwrap().index, 100);
}

#[test]
fn some_tasks_are_cancelled_whether_or_not_they_are_open() {
    let mut job = job_with_spec(json!({"array": {"indices": "1-6", "max_parallel": 2}}));
    let cancel = Change::CancelTasks("2,4-5,9".parse().unwrap());
    assert!(job.apply(&cancel) && !job.apply(&cancel));
    assert_eq!(job.progress.any_task(5).unwrap().state(), State::Cancelled);
    for index in [1, 3, 6] {
        assert_eq!(job.unfinished_indices()[0], index);
        job.run(index, exited(0));
    }
    assert_eq!((job.state(), job.progress.counts().cancelled), (State::Cancelled, 3));
}

#[test]
fn an_array_that_is_cancelled_or_rejected_ends_in_one_step() {
    let array = || job_with_spec(json!({"array": {"indices": "1-100000", "max_parallel": 1}}));
    let mut cancelled = array();
    let mut rejected = array();
    cancelled.run(1, exited(1));
    cancelled.apply(&Change::Cancel);
    assert_eq!((cancelled.state(), cancelled.progress.counts().cancelled), (State::Cancelled, 99_999));
    rejected.decide(Decision::Reject("no pool".into()));
    assert_eq!((rejected.cause(), rejected.progress.counts().failed), (Cause::Rejected, 100_000));
}

#[test]
fn an_update_reaches_the_tasks_that_have_not_started() {
    let mut job = job_with_spec(json!({"array": {"indices": "1-3", "max_parallel": 1}}));
    job.run(1, NativePhase::Running);
    let overrides = serde_json::from_value(json!({"resources": {"time": "1m"}})).unwrap();
    assert!(job.apply(&Change::Update(Box::new(Update {
        overrides,
        warnings: Vec::new(),
        came_too_late: false
    }))));
    assert_eq!((job.state(), &job.attempt().withdrawal), (State::Running, &None));
}

#[test]
fn tasks_that_pause_before_a_retry_hold_up_no_others() {
    let mut job = job_with_spec(json!({"array": {"indices": "1-100"}, "retry": {"max": 1}}));
    (1..100).for_each(|index| job.run(index, failed(Cause::Preempted)));
    assert!(job.progress.task(100).unwrap().dispatch_due().is_some_and(|due| due <= job.now));
}

#[test]
fn an_array_opens_a_few_tasks_at_a_time_and_only_so_many_in_all() {
    let mut job = job_with_spec(json!({"array": {"indices": "1-2000"}}));
    job.decide(Decision::Hold(busy()));
    assert_eq!(job.unfinished_indices().len(), 32);
    let assign = |task: &Task| task.change(Decision::Assign(Box::new(assignment())));
    while let Some((next, _)) =
        job.progress.apply_all(&job.progress.tasks.iter().map(assign).collect::<Vec<_>>(), job.now)
    {
        job.progress = next;
    }
    assert_eq!(job.unfinished_indices().len(), 31 * 32);
}

#[test]
fn a_newly_opened_task_is_ready_from_then_and_inherits_refusals() {
    let mut job = job_with_spec(json!({"array": {"indices": "1-2", "max_parallel": 1}}));
    job.decide(Decision::Assign(Box::new(assignment())));
    job.decide(Decision::Unassign(SubmitError::Refused("no".into())));
    job.advance_clock(60);
    job.run(1, exited(0));
    let second = job.progress.task(2).unwrap();
    assert_eq!((second.ready_at, second.refusals.len()), (Some(job.now), 1));
}

#[test]
fn unopened_tasks_that_end_keep_their_order_and_their_own_endings() {
    let mut job = job_with_spec(json!({"array": {"indices": "1-9", "max_parallel": 1}}));
    job.apply(&Change::CancelTasks("5-6".parse().unwrap()));
    assert_eq!(job.progress.task(5).map(Task::state), Some(State::Cancelled));
    job.decide(Decision::Reject("no pool".into()));
    let counts = job.progress.counts();
    assert_eq!((counts.cancelled, counts.failed), (2, 7));
    assert!(job.progress.tasks.iter().is_sorted_by_key(|task| task.index));
}
