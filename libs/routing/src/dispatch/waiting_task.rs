//! Decides whether one waiting task is placed, held, moved or rejected.

use std::{cmp::Reverse, time::Duration};

use tolvo_model::{
    Cause, FindingCode, State, Timespan, Timestamp, WaitReason, Waiting,
    policy::Project,
    record::{Assignment, Progress, Submission, Task, TaskStage},
    schedulers::PolicyDefaults,
    transition::Decision,
};

use crate::{
    array_window::ArrayWindow,
    estimate::Delay,
    ledger::Ledger,
    moves,
    quota::QuotaExcess,
    ranking::{self, Choice, Fit},
    refusal::NoFit,
};

/// The longest time for which a new task waits for an inventory, so that a slow cluster cannot delay it much.
const MAX_WAIT_FOR_INVENTORY: Duration = Duration::from_secs(3);

/// A task that is waiting, either in Tolvo's queue or in a cluster's.
pub struct WaitingTask<'a> {
    pub job: &'a Submission,
    /// The progress of the whole job, which for an array includes its other tasks.
    pub progress: &'a Progress,
    pub task: &'a Task,
    /// The result of routing the job.
    pub fits: &'a Result<Vec<Fit>, NoFit>,
}

/// Returns how long smaller jobs may take what a held job is waiting for: a quarter of the hold limit.
fn starvation_threshold(hold_limit: Timespan) -> Duration {
    hold_limit.duration() / 4
}

fn hold(reason: WaitReason, message: impl Into<String>) -> Decision {
    Decision::Hold(Waiting::new(reason, message.into()))
}

fn hold_with_finding(reason: WaitReason, finding: FindingCode, message: String) -> Decision {
    Decision::Hold(Waiting::new(reason, message).explained_by(finding))
}

impl<'a> WaitingTask<'a> {
    /// Returns the key that orders the tasks of one project. The task with the largest key goes first.
    ///
    /// Each task has its own age, because a long array would otherwise keep all later jobs waiting. Free
    /// capacity goes to an array's next task before another of its tasks is moved there.
    pub(super) fn urgency(&self) -> impl Ord + use<'a> {
        let Self { job, task, .. } = *self;
        let would_move = job.spec.is_array() && task.live_attempt().is_some();
        (job.spec.priority.unwrap_or(0), Reverse((would_move, self.waiting_since(), &job.id, task.index)))
    }

    /// Whether the task needs several devices, and smaller jobs have been taking them for too long.
    pub(super) fn is_starving(&self, ledger: &Ledger) -> bool {
        self.fits.iter().flatten().any(|fit| self.is_starving_in(fit, ledger))
    }

    /// Decides on the task, and adds a placement or a move to `window` and `ledger`. Returns `None` if the
    /// task stays in its cluster.
    pub(super) fn decide(
        &self,
        project: &Project,
        window: &mut ArrayWindow,
        ledger: &mut Ledger,
    ) -> Option<Decision> {
        let decision = if matches!(self.task.stage, TaskStage::Queued { .. }) {
            self.decide_queued(project, window, ledger)
        } else {
            let destination =
                moves::destination(self.task, self.fits.as_ref().ok()?, project, window, ledger)?;
            Decision::Move(self.with_expected_wait(&destination.assignment, ledger))
        };

        if let Decision::Assign(assignment) | Decision::Move(assignment) = &decision {
            ledger.add_assignment(&self.job.project, assignment);
            window.add_task(assignment);
        }
        Some(decision)
    }

    /// The tasks of a native array must have equal assignments, so they get no estimate.
    fn with_expected_wait(&self, assignment: &Assignment, ledger: &Ledger) -> Box<Assignment> {
        let wait_by_limits =
            ledger.estimate_start(assignment).expected_wait().filter(|_| !assignment.may_join_array);
        Box::new(Assignment { wait_by_limits, ..assignment.clone() })
    }

    fn decide_queued(&self, project: &Project, window: &ArrayWindow, ledger: &mut Ledger) -> Decision {
        match self.fits {
            Ok(_) if project.has_removed_owner_of(self.job) => {
                let message = format!(
                    "the job is held, since {} may no longer submit jobs to the project",
                    self.job.user
                );
                hold_with_finding(WaitReason::OnHold, FindingCode::NotAMember, message)
            }
            Ok(fits) => self.place(fits, project, window, ledger),
            Err(NoFit::UnseenClusters(unseen)) => hold(WaitReason::ClusterUnreachable, unseen.to_string()),
            // A refusal can itself show that no pool fits, as when the job's account turns out to lack a tool.
            Err(NoFit::Never(_)) if !self.task.refusals.is_empty() => self.decide_refused_everywhere(),
            // The job fitted a pool when it was admitted, and will fit again if the change is undone.
            Err(NoFit::Never(refusal)) => hold(WaitReason::NoPool, &refusal.message),
        }
    }

    /// Assigns the task to the best pool, or holds it in Tolvo's queue.
    fn place(&self, fits: &[Fit], project: &Project, window: &ArrayWindow, ledger: &mut Ledger) -> Decision {
        let eligible: Vec<&Fit> = moves::not_refused(self.task, fits)
            .filter(|fit| ledger.excess(&self.job.project, project, &fit.assignment).is_none())
            .collect();
        let Some(best_eligible) = ranking::best(eligible.iter().copied(), ledger) else {
            return self.decide_without_eligible_pool(fits, project, ledger);
        };

        if let Some(decision) = self.hold_for_inventory(&eligible, ledger) {
            return decision;
        }

        let within_window = eligible.iter().copied().filter(|fit| window.has_room_for(fit));
        let choice = match self.choose_pool(within_window, ledger) {
            Some(choice) => choice,
            None if best_eligible.estimate.accepts_jobs() => {
                let cluster = &best_eligible.fit.assignment.cluster;
                let message = format!("the task is held until fewer of its array's tasks wait in {cluster}");
                return hold(WaitReason::HeldForArray, message);
            }
            None => best_eligible,
        };

        let assignment = &choice.fit.assignment;
        match &choice.estimate.delay {
            Some(delay @ Delay::Unreachable) => {
                hold(WaitReason::ClusterUnreachable, delay.to_reason(assignment, ledger.statuses).message)
            }
            Some(delay @ Delay::Drained) => {
                hold(WaitReason::ClusterDrained, delay.to_reason(assignment, ledger.statuses).message)
            }
            _ => self
                .hold_for_slice(&choice, ledger)
                .unwrap_or_else(|| Decision::Assign(self.with_expected_wait(assignment, ledger))),
        }
    }

    /// Holds a new task for a moment if its placement depends on a load that is outdated, and about to be read again.
    fn hold_for_inventory(&self, eligible: &[&Fit], ledger: &Ledger) -> Option<Decision> {
        if self.time_waited(ledger) >= MAX_WAIT_FOR_INVENTORY {
            return None;
        }
        let awaited = eligible.iter().map(|fit| &fit.assignment).find(|assignment| {
            let pool = ledger.find_pool(&assignment.cluster, &assignment.pool);
            let depends_on_load = eligible.len() > 1 || pool.is_some_and(|(_, pool)| pool.load.shares_nodes);
            depends_on_load
                && ledger.fresh_status(&assignment.cluster).is_some_and(|status| status.is_load_outdated)
        })?;
        Some(hold(WaitReason::Scheduling, format!("asking {} what is free", awaited.cluster)))
    }

    /// Chooses the best of `fits` whose cluster accepts jobs.
    fn choose_pool<'f>(
        &self,
        fits: impl Iterator<Item = &'f Fit> + Clone,
        ledger: &Ledger,
    ) -> Option<Choice<'f>> {
        // A cluster to which the task could just not be sent, as when its account cannot log in, is tried last.
        let failed_cluster = self.task.unready_clusters.first();
        let preferred = fits.clone().filter(|fit| failed_cluster != Some(&fit.assignment.cluster));
        let accepts_jobs = |choice: &Choice| choice.estimate.accepts_jobs();

        self.choose_pool_for_retry(preferred.clone(), ledger)
            .or_else(|| ranking::best(preferred, ledger))
            .filter(accepts_jobs)
            .or_else(|| ranking::best(fits, ledger).filter(accepts_jobs))
    }

    /// Chooses, for a retry, another pool than the one in which the task failed. Returns `None` if the task
    /// is no retry, or if the other pool has no room and the old one has.
    fn choose_pool_for_retry<'f>(
        &self,
        fits: impl Iterator<Item = &'f Fit> + Clone,
        ledger: &Ledger,
    ) -> Option<Choice<'f>> {
        let failed = self.task.attempts.last()?;
        if self.task.retries == 0 || failed.state() != State::Failed {
            return None;
        }
        // A job with a checkpoint is expected to reach its time limit, which says nothing against the pool.
        if failed.assignment.has_checkpoint && failed.ending()?.failure()?.cause == Cause::TimeLimit {
            return None;
        }
        let old = fits.clone().find(|fit| fit.is_same_pool(&failed.assignment) && fit.assignment.may_move)?;

        // A job that ran on CPUs does not move to accelerators, nor to a less suitable pool of the same cluster.
        let others = fits.filter(|fit| {
            !fit.is_same_pool(&old.assignment)
                && (old.has_accelerators() || !fit.has_accelerators())
                && (fit.assignment.cluster != old.assignment.cluster || fit.suitability <= old.suitability)
        });
        let other = ranking::best(others, ledger)?;

        let old_has_room = ledger.estimate_start(&old.assignment).starts_now();
        let is_better = other.estimate.starts_now() || (!old_has_room && other.estimate.accepts_jobs());
        is_better.then_some(other)
    }

    /// Decides on a task that every pool has either refused or would take over a quota.
    fn decide_without_eligible_pool(&self, fits: &[Fit], project: &Project, ledger: &mut Ledger) -> Decision {
        // The excess that is reported is the one that is most likely to end soon.
        let mildest_excess = moves::not_refused(self.task, fits)
            .filter_map(|fit| Some((fit, ledger.excess(&self.job.project, project, &fit.assignment)?)))
            .min_by_key(|(fit, excess)| (excess.is_budget(), fit.assignment.granted.sevenths()));

        match mildest_excess {
            Some((fit, QuotaExcess::Temporary { message, is_project_limit })) => {
                // A job that has waited long is counted as if it ran, so that smaller jobs stop taking the
                // room in the quota that it is waiting for.
                let threshold = starvation_threshold(PolicyDefaults::STANDARD.hold_limit);
                if is_project_limit && self.time_waited(ledger) >= threshold {
                    ledger.add_usage(&self.job.project, &fit.assignment);
                }
                hold_with_finding(WaitReason::Quota, FindingCode::HeldForQuota, message)
            }
            // The message leaves out the usage, because each change to it would be a write to the store.
            Some((_, QuotaExcess::Budget { limit, .. })) => {
                let message = format!("{limit}, and too few are left for this job's time limit");
                hold_with_finding(WaitReason::Quota, FindingCode::HeldForBudget, message)
            }
            None => self.decide_refused_everywhere(),
        }
    }

    /// Rejects a task that every pool that fits it has refused, unless another pool may come back.
    ///
    /// A refusal clears the task's reason for waiting. A task that has got a new reason since then was
    /// waiting for a pool that had not refused it, and that pool may fit again.
    fn decide_refused_everywhere(&self) -> Decision {
        let first_refusal =
            self.task.refusals.first().map(|refusal| refusal.message.clone()).unwrap_or_default();
        match &self.task.stage {
            TaskStage::Queued { waiting: Some(waiting), .. } if waiting.reason != WaitReason::OnHold => {
                let message =
                    format!("the pools that have not refused the job no longer fit it ({first_refusal})");
                hold(WaitReason::NoPool, message)
            }
            _ => Decision::Reject(first_refusal),
        }
    }

    /// Holds a task whose devices are busy and share their nodes with other devices, for at most the
    /// cluster's hold limit. In the scheduler's queue, it would have a whole node reserved, and so block the
    /// jobs that want the other devices.
    fn hold_for_slice(&self, choice: &Choice, ledger: &mut Ledger) -> Option<Decision> {
        let Choice { fit, estimate } = choice;
        let assignment = &fit.assignment;
        let accelerator = assignment.granted.accelerator.as_ref()?;
        let (_, pool) = ledger.find_pool(&assignment.cluster, &assignment.pool)?;

        let has_no_node_up = estimate.delay == Some(Delay::NodesUnavailable);
        let would_block_others = pool.load.shares_nodes && (estimate.is_busy() || has_no_node_up);
        if !would_block_others || self.time_waited(ledger) >= fit.hold_limit.duration() {
            return None;
        }

        let message = if has_no_node_up {
            "the job is held until a node of its pool is up".to_owned()
        } else if ledger.earmarked(assignment) > 0 {
            format!("the job is held, since {} is being kept for an older job", accelerator.device)
        } else if estimate.delay == Some(Delay::NoRoomOnNodes) {
            format!("the job is held until a node has its CPUs and memory free beside {accelerator}")
        } else {
            format!("the job is held until {accelerator} is free, so that it blocks no other job")
        };
        if self.is_starving_in(fit, ledger) {
            ledger.earmark(assignment);
        }
        Some(hold_with_finding(WaitReason::Busy, FindingCode::HeldForSlice, message))
    }

    fn is_starving_in(&self, fit: &Fit, ledger: &Ledger) -> bool {
        let granted = &fit.assignment.granted;
        let needs_several_devices = granted
            .accelerator
            .as_ref()
            .is_some_and(|accelerator| accelerator.count > 1 || granted.nodes > 1);
        let is_held =
            self.task.waiting().is_some_and(|waiting| waiting.finding == Some(FindingCode::HeldForSlice));
        needs_several_devices && is_held && self.time_waited(ledger) >= starvation_threshold(fit.hold_limit)
    }

    fn waiting_since(&self) -> Timestamp {
        self.task.ready_at.unwrap_or(self.job.created_at)
    }

    fn time_waited(&self, ledger: &Ledger) -> Duration {
        ledger.now.duration_since(self.waiting_since()).unsigned_abs()
    }
}
