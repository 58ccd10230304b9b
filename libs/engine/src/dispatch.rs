//! The dispatcher, which takes the steps `Place` and `AwaitDependencies`, and moves waiting tasks to better pools.
//!
//! The decisions themselves come from `tolvo-routing`. The dispatcher never calls a cluster, so no cluster can delay
//! it.

mod blockers;
mod inventory_requests;
mod placed;
mod queue_entry;
mod queue_sync;
mod queues;

use std::{collections::BTreeSet, time::Duration};

use tokio::time::{Instant, sleep};
use tolvo_model::{
    FindingCode, ProjectName, Timestamp,
    names::JobKey,
    policy::Project,
    record::{Job, Submission},
    transition::{Change, Decision},
};
use tolvo_routing::{Fit, Ledger, NoFit, NoPoolFits, Router, WaitingTask, dispatch, needs_decision};
use tolvo_store::{Error, StatusCache, Topic};
use tolvo_telemetry::trace;
use tracing::{Span, info_span};

use self::{
    inventory_requests::InventoryRequests,
    placed::PlacedJobs,
    queue_entry::is_held_by_configuration,
    queue_sync::SyncedQueues,
    queues::{Batch, Queues, RoundKind},
};
use crate::{
    Engine, RESYNC_INTERVAL,
    changes::{Fences, ProposedChange},
    ok_or_log,
};

/// How often a round also sweeps over waiting tasks that have not changed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// After a round that took longer than this, the dispatcher pauses and lets changes accumulate, so that it does not use
/// a whole core.
const THROTTLE_THRESHOLD: Duration = Duration::from_millis(5);
/// The pause is this many times the excess over the threshold.
const THROTTLE_FACTOR: u32 = 3;
const MAX_THROTTLE_PAUSE: Duration = Duration::from_millis(250);

#[derive(PartialEq)]
enum NextRound {
    /// Work is left over.
    Immediately,
    AfterChange,
}

/// What the dispatcher keeps in memory between rounds, so that a round reads only what has changed.
struct Dispatcher {
    waiting: SyncedQueues,
    placed: PlacedJobs,
    clusters: StatusCache,
    inventory_requests: InventoryRequests,
}

pub(crate) async fn run(engine: &Engine) {
    let mut queue_changes = engine.store.subscribe(Topic::Queue);
    let mut cluster_changes = engine.store.subscribe(Topic::ClusterStatuses);
    let mut dispatcher = Dispatcher {
        waiting: SyncedQueues::default(),
        placed: PlacedJobs::new(),
        clusters: StatusCache::default(),
        inventory_requests: InventoryRequests::default(),
    };
    let mut next_sweep = Instant::now();
    loop {
        let started_at = Instant::now();
        let kind = if started_at >= next_sweep {
            next_sweep = started_at + SWEEP_INTERVAL;
            RoundKind::WithSweep
        } else {
            RoundKind::Normal
        };
        if ok_or_log("dispatch", run_round(engine, &mut dispatcher, kind).await)
            == Some(NextRound::Immediately)
        {
            continue;
        }

        if let Some(excess) = started_at.elapsed().checked_sub(THROTTLE_THRESHOLD) {
            sleep(MAX_THROTTLE_PAUSE.min(THROTTLE_FACTOR * excess)).await;
        }
        let is_idle = dispatcher.waiting.queues.is_empty();
        let max_wait = if is_idle { RESYNC_INTERVAL } else { next_sweep - Instant::now() };
        tokio::select! {
            () = queue_changes.changed(max_wait) => {}
            () = cluster_changes.changed(RESYNC_INTERVAL) => {
                if dispatcher.inventory_requests.take_awaited() {
                    next_sweep = Instant::now();
                }
            }
        }
    }
}

async fn run_round(
    engine: &Engine,
    dispatcher: &mut Dispatcher,
    kind: RoundKind,
) -> Result<NextRound, Error> {
    let store = &engine.store;
    let Dispatcher { waiting, placed, clusters, inventory_requests } = dispatcher;
    waiting.apply_events(engine, placed).await?;
    let batch = waiting.queues.next_batch(Timestamp::now(), kind);
    if batch.jobs.is_empty() && kind == RoundKind::Normal {
        return Ok(NextRound::AfterChange);
    }

    // The waiting jobs are read before the placed ones. A job that is placed in between is then counted twice, which is
    // safe, and never missed, which could exceed a quota.
    let keys: Vec<JobKey> = batch.jobs.iter().map(|key| JobKey::clone(key)).collect();
    let (jobs, fences) =
        tokio::try_join!(waiting.read_jobs(store, &keys, placed), take_fences(engine, &keys))?;
    let ((), statuses) = tokio::try_join!(placed.update(engine), clusters.refresh(store))?;
    let now = Timestamp::now();

    if kind == RoundKind::WithSweep {
        blockers::handle_removed_clusters(engine, &placed.on_removed_clusters(), now).await;
    }
    blockers::report_ended_dependencies(engine, &jobs, waiting, placed).await?;
    let mut jobs = blockers::hold_jobs_of_revoked_peers(engine, jobs).await?;
    jobs.retain(|job| job.progress.tasks.iter().any(|task| needs_decision(task, now)));

    let mut competing = BTreeSet::new();
    if !jobs.is_empty() {
        let mut ledger = placed.tasks.ledger(statuses, now);
        add_spending(engine, &mut ledger, &jobs, now).await?;
        let fits: Vec<_> = jobs.iter().map(|job| fitting_pools(job, engine, &ledger)).collect();
        let decisions = decide(engine, &jobs, &fits, &mut ledger, now);
        let destinations = fits.iter().flatten().flatten().map(|fit| &fit.assignment.cluster).collect();
        ok_or_log("request inventories", inventory_requests.send(store, destinations, statuses).await);
        competing = competing_projects(&jobs, &decisions);

        let next = apply_decisions(engine, decisions, &fences, &batch, &mut waiting.queues).await;
        if next == NextRound::Immediately {
            return Ok(next);
        }
    }
    waiting.queues.mark_processed(&batch, &competing);
    Ok(if waiting.queues.has_changes() { NextRound::Immediately } else { NextRound::AfterChange })
}

/// Takes a fencing token for each project of `jobs` that has a quota.
async fn take_fences<'k>(engine: &Engine, jobs: &'k [JobKey]) -> Result<Fences<'k>, Error> {
    let mut fences = Fences::new();
    for JobKey { project, .. } in jobs {
        let has_quota = engine.policy.projects.get(project).is_some_and(Project::limits_placement);
        if has_quota && !fences.contains_key(project) {
            fences.insert(project, engine.store.fence(project).await?);
        }
    }
    Ok(fences)
}

/// Adds what has been spent of the budgets that apply to the `waiting` jobs.
async fn add_spending(
    engine: &Engine,
    ledger: &mut Ledger<'_>,
    waiting: &[Job],
    now: Timestamp,
) -> Result<(), Error> {
    for jobs_of_project in waiting.chunk_by(|a, b| a.submission.project == b.submission.project) {
        let name = &jobs_of_project[0].submission.project;
        if let Some(project) = engine.policy.projects.get(name) {
            let budgets = jobs_of_project.iter().flat_map(|job| project.budgets(&job.submission.user, now));
            ledger.set_spending(name, engine.store.spending(name, budgets.collect()).await?);
        }
    }
    Ok(())
}

/// Returns the projects that have a job which is not held by the project's own quota or configuration.
fn competing_projects<'j>(jobs: &'j [Job], decisions: &[PendingDecision]) -> BTreeSet<&'j ProjectName> {
    let (blocked, others): (Vec<_>, Vec<_>) =
        decisions.iter().partition(|decision| decision.is_held_by_its_project());
    let blocked: BTreeSet<_> = blocked.into_iter().map(|decision| &decision.key.id).collect();
    let others: BTreeSet<_> = others.into_iter().map(|decision| &decision.key.id).collect();

    let submissions = jobs.iter().map(|job| &job.submission);
    let competing = submissions.filter(|job| others.contains(&job.id) || !blocked.contains(&job.id));
    competing.map(|job| &job.project).collect()
}

/// A decision about one task that has not been stored yet.
struct PendingDecision<'j> {
    key: JobKey,
    job: &'j Job,
    change: Change,
    /// Whether the decision only records why the task goes on waiting.
    is_hold: bool,
    /// The span ends when this value is dropped, which is after the decision is stored.
    _span: Option<Span>,
}

impl PendingDecision<'_> {
    fn may_join_array(&self) -> bool {
        matches!(&self.change, Change::Decided { decision: Decision::Assign(assignment), .. } if assignment.may_join_array)
    }

    fn is_held_by_its_project(&self) -> bool {
        use FindingCode::{HeldForBudget, HeldForQuota, NoPool, NotAMember};

        let Change::Decided { decision: Decision::Hold(waiting), .. } = &self.change else { return false };
        matches!(waiting.code(), HeldForQuota | HeldForBudget | NoPool | NotAMember)
    }
}

/// Returns the decisions in the order in which they were made.
fn decide<'j>(
    engine: &Engine,
    jobs: &'j [Job],
    fits: &[Result<Vec<Fit>, NoFit>],
    ledger: &mut Ledger,
    now: Timestamp,
) -> Vec<PendingDecision<'j>> {
    let mut tasks = Vec::new();
    let mut job_of_task = Vec::new();
    for (job, fits) in jobs.iter().zip(fits) {
        for task in &job.progress.tasks {
            if needs_decision(task, now) && !engine.policy.is_on_removed_cluster(task) {
                tasks.push(WaitingTask { job: &job.submission, progress: &job.progress, task, fits });
                job_of_task.push(job);
            }
        }
    }

    let decisions = dispatch(&tasks, &engine.policy.projects, ledger);
    let pending = decisions.into_iter().map(|(position, decision)| {
        let job = job_of_task[position];
        PendingDecision {
            key: job.submission.key(),
            job,
            is_hold: matches!(decision, Decision::Hold(_)),
            _span: start_placement_span(&job.submission, &decision),
            change: tasks[position].task.change(decision),
        }
    });
    pending.collect()
}

fn fitting_pools(job: &Job, engine: &Engine, ledger: &Ledger) -> Result<Vec<Fit>, NoFit> {
    let submission = &job.submission;
    let Some(project) = engine.policy.projects.get(&submission.project) else {
        let message = "its project is no longer configured".to_owned();
        return Err(NoFit::Never(NoPoolFits { message, candidates: Vec::new() }));
    };
    let project = &project.available_to(&submission.user);
    Router { project_name: &submission.project, project, clusters: &engine.policy.clusters, ledger }
        .fits_of(job, &submission.spec)
}

fn start_placement_span(job: &Submission, decision: &Decision) -> Option<Span> {
    let Decision::Assign(assignment) = decision else { return None };
    let parent = job.trace.as_ref()?;
    let span = info_span!(parent: None, "place", job = %job.id, cluster = %assignment.cluster, pool = %assignment.pool);
    Some(trace::with_parent(span, Some(parent)))
}

/// Stores the decisions, up to and including the first that places the last job which the batch has from some queue.
/// The job behind that one was not considered, and may come before the remaining decisions, so those are dropped and a
/// new round starts.
async fn apply_decisions(
    engine: &Engine,
    mut decisions: Vec<PendingDecision<'_>>,
    fences: &Fences<'_>,
    batch: &Batch,
    queues: &mut Queues,
) -> NextRound {
    let first = decisions
        .iter()
        .position(|decision| !decision.is_hold && batch.last_of_queue.contains(&decision.key));
    // The tasks that are going to share a native array are stored together.
    let cutoff = first.map(|first| {
        let joins_first = |next: &&PendingDecision| next.key == decisions[first].key && next.may_join_array();
        first + decisions[first + 1..].iter().take_while(joins_first).count()
    });
    if let Some(last) = cutoff {
        decisions.truncate(last + 1);
    }

    let changes = decisions.iter().map(|decision| ProposedChange {
        job: &decision.key,
        progress: &decision.job.progress,
        change: decision.change.clone(),
    });
    let results = engine.apply_fenced_changes(fences, changes.collect()).await;

    for (decision, after) in decisions.iter().zip(&results) {
        // After a hold the job need not be read again, unless it is an array or now belongs in another queue.
        if let Some(after) = after
            && decision.is_hold
            && after.array.is_none()
            && is_held_by_configuration(after) == is_held_by_configuration(&decision.job.progress)
        {
            queues.record_hold(&decision.key, after.revision);
        }
    }

    // The last decision must have been stored. Otherwise a store that refuses writes would cause a tight loop.
    if cutoff.is_some_and(|last| results[last].is_some()) {
        return NextRound::Immediately;
    }
    NextRound::AfterChange
}
