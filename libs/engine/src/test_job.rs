//! Runs one job on a cluster to check the configuration. It uses no store, so it does not disturb a running gateway.

use std::{slice, time::Duration};

use tokio::time::{Instant, sleep};
use tolvo_backend::{Backend, Check, Launch};
use tolvo_model::{
    AttemptName, State, Timestamp, WaitReason,
    cleanup::PendingCleanup,
    observation::{Poll, SubmitError, SubmitOutcome},
    record::{Assignment, Attempt, Progress, Submission, Task},
    steps::AttemptStep,
    transition::{Change, Decision, Fact},
};

/// This must be shorter than the age at which a running gateway sweeps up objects that no record knows.
const TEST_JOB_TIMEOUT: Duration = Duration::from_secs(120);

/// The record of the test job, which exists only in memory.
struct TestJob {
    progress: Progress,
}

impl TestJob {
    fn task(&self) -> Option<&Task> {
        self.progress.tasks.first()
    }

    fn attempt(&self) -> Option<&Attempt> {
        self.task()?.attempts.first()
    }

    fn apply(&mut self, change: &Change) {
        if let Some(progress) = self.progress.apply(change, Timestamp::now()) {
            self.progress = progress;
        }
    }

    fn decide(&mut self, decision: Decision) {
        if let Some(change) = self.task().map(|task| task.change(decision)) {
            self.apply(&change);
        }
    }

    /// Submits the job. The error says why the cluster did not take it.
    async fn submit(&mut self, backend: &dyn Backend, launch: &Launch) -> Result<(), String> {
        let message_of = |error| match error {
            SubmitError::Refused(message) => message,
            SubmitError::Later(waiting) => waiting.message,
        };
        backend.prepare(launch).await.map_err(message_of)?;
        self.decide(Decision::Assign(launch.assignment.clone().into()));
        self.decide(Decision::BeginAttempt(launch.name.clone()));

        let expires_at = self.attempt().map_or_else(Timestamp::now, |attempt| attempt.sends_expire_at);
        match backend.submit(slice::from_ref(launch), expires_at).await.remove(0) {
            SubmitOutcome::NotTaken(error) => Err(message_of(error)),
            SubmitOutcome::Unknown(message) => Err(message),
            SubmitOutcome::Failed(failure) => Err(failure.message),
            accepted => {
                self.apply(&Change::Learned {
                    attempt: launch.name.clone(),
                    fact: Fact::Submitted(accepted),
                });
                Ok(())
            }
        }
    }

    /// Polls until the job ends or the timeout passes.
    async fn wait_for_end(&mut self, backend: &dyn Backend) {
        let deadline = Instant::now() + TEST_JOB_TIMEOUT;
        while Instant::now() < deadline
            && let Some(attempt) = self.attempt().filter(|attempt| attempt.needs(AttemptStep::Poll))
        {
            sleep(backend.poll_schedule().poll_interval).await;
            let asked_at = Timestamp::now();
            let observation = backend.observe(&[attempt]).await.remove(0);
            self.decide(Decision::Observe(Poll { observation, asked_at, last_successful_poll: None }));
        }
    }

    async fn clean_up(&self, backend: &dyn Backend) {
        let Some(attempt) = self.attempt() else { return };
        if attempt.ending().is_none() {
            backend.cancel(&[attempt]).await;
        }
        backend.clean(&[&PendingCleanup::of(attempt, Timestamp::now())]).await;
    }

    /// Describes how a job that the cluster took has fared. `subject` names the job.
    fn report(&self, subject: &str, job_dir_remedy: Option<&str>) -> Check {
        if let Some(failure) = self.task().and_then(|task| task.ending()?.failure()) {
            return Check::failed(
                format_args!("{subject} failed: {}", failure.message),
                job_dir_remedy.unwrap_or(
                    "its node must share `job_dir` with the login host, or be able to pull the image",
                ),
            );
        }
        let state = self.progress.state();
        if state == State::Succeeded {
            return Check::passed(format_args!("{subject} ran"));
        }

        let waiting = self.task().and_then(Task::waiting);
        let detail = waiting.as_ref().map(|waiting| format!(": {}", waiting.message)).unwrap_or_default();
        let remedy = match waiting.map(|waiting| waiting.reason) {
            Some(WaitReason::ImagePull) => {
                "name an image that it can pull, in the pool's `default_image` or with --image"
            }
            _ => "try again when there is room",
        };
        Check::advice(format_args!("{subject} was taken and is {state}, so it was given up{detail}"), remedy)
    }
}

/// Runs `job` and reports the result. Whatever the result is, the job is then stopped and cleaned up.
/// `job_dir_remedy` replaces the general advice for a job that fails.
pub async fn run_test_job(
    backend: &dyn Backend,
    job: Submission,
    assignment: Assignment,
    job_dir_remedy: Option<&str>,
) -> Check {
    let subject = format!("a job of {} in the pool {}", job.project, assignment.pool);
    let launch = Launch::outline(AttemptName::new(&job.id, 0, rand::random()), job, 0, 1, assignment);
    let mut test_job = TestJob { progress: Progress::accepted() };

    let submitted = test_job.submit(backend, &launch).await;
    if submitted.is_ok() {
        test_job.wait_for_end(backend).await;
    }
    test_job.clean_up(backend).await;

    match submitted {
        Ok(()) => test_job.report(&subject, job_dir_remedy),
        Err(reason) => {
            Check::failed(format_args!("{subject} was not taken: {reason}"), "correct the grant or the pool")
        }
    }
}
