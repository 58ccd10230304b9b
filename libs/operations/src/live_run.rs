//! The run of a job that its owner is connected to.

use tolvo_model::{
    AttemptName, Role, State,
    names::JobKey,
    record::{Attempt, Job, Progress},
};
use tolvo_store::Topic;

use crate::{Error, Scope, long_poll::RECHECK_INTERVAL};

/// One run of an attempt. If the scheduler requeues the attempt, that starts another run.
#[derive(Clone)]
pub struct LiveRun {
    scope: Scope,
    job: JobKey,
    attempt: AttemptName,
    restarts: u32,
}

impl LiveRun {
    /// Returns once the run has ended.
    pub async fn wait_until_ended(self) {
        let mut changes = self.scope.store().subscribe(Topic::Job(&self.job.id));
        loop {
            let is_running = match self.scope.store().progress(&self.job).await {
                Ok(progress) => progress.is_some_and(|progress| self.is_running(&progress)),
                // An outage of the store says nothing about the job, so the connection stays open.
                Err(_) => true,
            };
            if !is_running {
                return;
            }
            changes.changed(RECHECK_INTERVAL).await;
        }
    }

    fn is_running(&self, progress: &Progress) -> bool {
        progress.attempts().any(|(_, attempt)| {
            attempt.name == self.attempt
                && attempt.restarts == self.restarts
                && attempt.state() == State::Running
        })
    }
}

impl Scope {
    /// Only the job's owner may get into it. Not even an admin may, since whatever runs there acts as the owner.
    /// `action` is what the caller wants to do, as in "reach the ports of".
    pub(crate) async fn load_job_to_enter(&self, id: &str, action: &str) -> Result<Job, Error> {
        self.require_role(Role::Member, &format!("{action} a job"))?;
        let job = self.load_job(&self.job_key(id)?).await?;
        let owner = &job.submission.user;
        if owner != self.user() {
            return Err(Error::Forbidden(format!("only its owner, {owner}, may {action} job {id}")));
        }
        Ok(job)
    }

    /// Returns the running attempt of a task, or of the job's first.
    pub(crate) async fn live_run(&self, job: &Job, task: Option<u32>) -> Result<(Attempt, LiveRun), Error> {
        let id = &job.submission.id;
        let task = self.load_task(job, task).await?;
        let attempt = match (task.live_attempt(), task.state()) {
            (Some(attempt), State::Running) => attempt,
            (_, state) if state.is_final() => return Err(Error::AlreadyEnded(id.clone())),
            (None, State::Running) => {
                return Err(Error::NotReady(format!("the command of job {id} has ended")));
            }
            (_, state) => {
                return Err(Error::NotReady(format!("job {id} is {state}, and can be reached once it runs")));
            }
        };
        // The cluster knows a task in a worker only as that worker.
        let worker = attempt.assignment.in_worker.as_ref().and_then(|place| {
            job.progress.attempts().find_map(|(_, worker)| (worker.name == place.worker).then_some(worker))
        });
        let attempt = worker.unwrap_or(attempt);
        let run = LiveRun {
            scope: self.clone(),
            job: job.submission.key(),
            attempt: attempt.name.clone(),
            restarts: attempt.restarts,
        };
        Ok((attempt.clone(), run))
    }
}
