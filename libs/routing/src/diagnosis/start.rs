//! Estimates how much longer a job will wait.

use std::time::Duration;

use tolvo_model::{Timespan, WaitEstimate, WaitReason, record::Job};

use crate::{ranking, router::Router};

impl Router<'_> {
    /// Returns `None` unless the job waits for hardware that other jobs use. The ledger must not count the job itself.
    pub fn remaining_wait(&self, job: &Job) -> Option<WaitEstimate> {
        let ledger = self.ledger;
        let task = job.progress.leading_task()?;
        let waiting = task
            .waiting()
            .filter(|waiting| matches!(waiting.reason, WaitReason::Busy | WaitReason::Priority))?;

        let fits = self.fits_of(job, &job.submission.spec).unwrap_or_default();
        let assignment =
            task.assignment().or_else(|| Some(&ranking::best(fits.iter(), ledger)?.fit.assignment))?;
        // The pool's queue now has the jobs behind this one too, so the estimate from its arrival is the better one.
        let (by_limits, waited) = match assignment.wait_by_limits.zip(task.live_attempt()) {
            Some((wait, attempt)) => (wait, Timespan::between(attempt.created_at, ledger.now).duration()),
            None => (ledger.estimate_start(assignment).expected_wait()?, Duration::ZERO),
        };

        let planned_start = waiting.planned_start.filter(|start| *start > ledger.now);
        let by_scheduler = planned_start.map(|start| Timespan::between(ledger.now, start).duration());
        ledger.correct_wait(assignment, by_limits)?.remaining(waited, by_scheduler)
    }
}
