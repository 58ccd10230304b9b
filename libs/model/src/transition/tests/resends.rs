//! The limits on submitting an attempt again.

use super::*;

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

fn queue_is_full() -> SubmitOutcome {
    SubmitOutcome::NotTaken(SubmitError::later(WaitReason::Quota, "the queue is full"))
}

fn no_answer() -> SubmitOutcome {
    SubmitOutcome::Unknown("sbatch printed no job id".into())
}

/// Answers the latest submission with `reply`, and polls until another request is due. Returns that request.
fn answer(job: &mut TestJob, reply: SubmitOutcome) -> AttemptStep {
    job.learn(Fact::Submitted(reply));
    job.observe_absence();
    job.advance_clock(job.attempt().resend_delay().as_secs());
    job.observe_absence();

    let request = job.scheduler_request().unwrap();
    if request == AttemptStep::Resubmit {
        job.decide(Decision::Resubmit);
    }
    request
}

/// Completes the cancel that precedes the failure, and returns the failure's message.
fn rejection(job: &mut TestJob) -> String {
    job.learn(Fact::StopSent);
    job.observe_absence();
    assert_eq!(job.cause(), Cause::Rejected);
    job.task().ending().unwrap().failure().unwrap().message.clone()
}

#[test]
fn a_passing_refusal_is_resent_ever_less_often_and_ends_after_a_week() {
    let mut job = TestJob::submitted();
    while answer(&mut job, queue_is_full()) == AttemptStep::Resubmit {
        assert!(job.now < Timestamp::UNIX_EPOCH + WEEK);
    }
    assert!(job.now >= Timestamp::UNIX_EPOCH + WEEK);
    assert_eq!(job.attempt().resend_delay(), Duration::from_secs(300));
    assert_eq!(rejection(&mut job), "dgx has not taken the job in 7d (the queue is full)");
}

#[test]
fn only_unanswered_submissions_in_a_row_count_towards_their_limit() {
    let mut job = TestJob::submitted();
    for reply in [vec![no_answer(); 19], vec![queue_is_full()], vec![no_answer(); 19]].concat() {
        assert_eq!(answer(&mut job, reply), AttemptStep::Resubmit);
    }
    assert_eq!(answer(&mut job, no_answer()), AttemptStep::Cancel);

    let message = rejection(&mut job);
    assert!(message.starts_with("dgx confirmed none of the last 20 submissions"), "{message}");
    assert!(message.contains("sbatch printed no job id"), "{message}");
}

#[test]
fn the_last_unanswered_submission_runs_if_it_has_arrived() {
    let mut job = TestJob::submitted();
    for _ in 0..19 {
        answer(&mut job, no_answer());
    }
    job.learn(Fact::Submitted(no_answer()));
    job.observe_phase(NativePhase::Running);
    assert_eq!((job.state(), job.scheduler_request()), (State::Running, None));
}
