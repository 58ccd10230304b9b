//! Decides whether a task that is waiting in a cluster should be moved to another pool.

use std::time::Duration;

use tolvo_model::{
    Basis, Timestamp, WaitReason,
    identity::RunAs,
    policy::Project,
    record::{Assignment, Task},
};

use crate::{
    array_window::ArrayWindow,
    estimate::Delay,
    ledger::Ledger,
    ranking::{self, Fit},
};

/// How long a task waits in a cluster before its first move.
const FIRST_MOVE_DELAY: Duration = Duration::from_secs(5);
/// Each move multiplies the delay before the next one by this factor.
const MOVE_BACKOFF_FACTOR: u32 = 4;
const MAX_MOVES: u32 = 3;

/// Returns the time from which the task may be moved, or `None` if it has to stay where it is.
pub(crate) fn movable_from(task: &Task) -> Option<Timestamp> {
    use WaitReason::{Busy, CannotStart, NoPool, NodesUnavailable, Priority, Quota, Scheduling};

    let attempt = task.live_attempt().filter(|_| task.may_be_placed_again())?;
    let reason = task.waiting()?.reason;
    let moves = task.moves().count() as u32;

    // A pool where the task will never start is worth leaving, even if the task is pinned or had no other choice.
    let may_move = attempt.assignment.may_move || matches!(reason, NoPool | CannotStart);
    let could_gain =
        matches!(reason, NoPool | Busy | Priority | NodesUnavailable | Quota | CannotStart | Scheduling);
    if !may_move || !could_gain || moves >= MAX_MOVES {
        return None;
    }
    attempt.created_at.checked_add(FIRST_MOVE_DELAY * MOVE_BACKOFF_FACTOR.pow(moves)).ok()
}

/// Lists those of `fits` whose schedulers have not already refused the task.
pub(crate) fn not_refused<'f>(task: &Task, fits: &'f [Fit]) -> impl Iterator<Item = &'f Fit> + Clone {
    fits.iter().filter(|Fit { assignment, .. }| {
        !task
            .refusals
            .iter()
            .any(|refusal| refusal.cluster == assignment.cluster && refusal.pool == assignment.pool)
    })
}

/// Lists the other pools that would start the task now and suit it at least as well as its current one.
pub(crate) fn alternatives<'f>(
    task: &Task,
    fits: &'f [Fit],
    ledger: &Ledger,
) -> impl Iterator<Item = &'f Fit> {
    let current_fit = task.assignment().and_then(|current| fits.iter().find(|fit| fit.is_same_pool(current)));
    other_pools(task, fits, ledger).filter(move |fit| {
        current_fit.is_none_or(|current_fit| fit.suitability <= current_fit.suitability)
            && ledger.estimate_start(&fit.assignment).starts_now()
    })
}

/// Lists the other pools in which the task is not known to meet the same fate.
fn other_pools<'f>(task: &Task, fits: &'f [Fit], ledger: &Ledger) -> impl Iterator<Item = &'f Fit> {
    let current = task.assignment();
    let wait_reason = task.waiting().map(|waiting| waiting.reason);
    // A pool that the task has left because it could not start there still looks free.
    let was_stuck_in = |fit: &Fit| {
        task.moves().any(|earlier| earlier.stuck_since.is_some() && fit.is_same_pool(&earlier.assignment))
    };

    not_refused(task, fits).filter(move |fit| {
        !was_stuck_in(fit)
            && current.is_none_or(|current| {
                !fit.is_same_pool(current)
                    && !cause_also_applies(wait_reason, current, &fit.assignment, ledger)
            })
    })
}

/// Whether the cause that keeps a task waiting at `current` would also keep it waiting at `other`.
fn cause_also_applies(
    wait_reason: Option<WaitReason>,
    current: &Assignment,
    other: &Assignment,
    ledger: &Ledger,
) -> bool {
    if current.cluster != other.cluster {
        return false;
    }
    match wait_reason {
        // A quota applies to the account or namespace, whichever pool it uses. So does a namespace's policy.
        Some(WaitReason::Quota) => true,
        Some(WaitReason::CannotStart) => matches!(current.access, RunAs::Namespace { .. }),
        // If the inventory shows no cause, the nodes have one that it cannot show, such as a reservation for
        // maintenance.
        _ => {
            let has_hidden_cause =
                matches!(ledger.estimate_start(current).delay, None | Some(Delay::Stalled));
            has_hidden_cause && ledger.share_a_node(current, other)
        }
    }
}

/// Returns the pool that the task should be moved to now, if there is one.
pub(crate) fn destination<'f>(
    task: &Task,
    fits: &'f [Fit],
    project: &Project,
    window: &ArrayWindow,
    ledger: &Ledger,
) -> Option<&'f Fit> {
    if movable_from(task)? > ledger.now {
        return None;
    }
    let current = task.assignment()?;

    // A cluster that does not answer cannot confirm that the job never started.
    ledger.fresh_status(&current.cluster)?;

    // A job that its scheduler has not considered yet is probably about to start, unless its node is reserved.
    let is_reserved = matches!(ledger.estimate_start(current).delay, Some(Delay::Reserved(_)));
    if task.waiting()?.reason == WaitReason::Scheduling && !is_reserved {
        return None;
    }

    let is_worth_trying = |fit: &&Fit| {
        let Assignment { cluster, pool, granted, .. } = &fit.assignment;
        // Room in a quota is given only to jobs that leave Tolvo's queue, so a move must not need more.
        let is_within_quota = !project.limits_placement() || granted.sevenths() <= current.granted.sevenths();
        let is_within_window = *cluster == current.cluster || window.has_room_for(fit);

        // Where other users' jobs cannot be seen, a pool that the task has left still only looks free.
        let has_left_pool = task.moves().any(|earlier| fit.is_same_pool(&earlier.assignment));
        let is_load_hidden =
            ledger.find_pool(cluster, pool).is_none_or(|(inventory, _)| inventory.basis == Basis::Declared);

        is_within_quota && is_within_window && !(has_left_pool && is_load_hidden)
    };
    if task.waiting()?.reason != WaitReason::CannotStart {
        // A job that has waited for long will probably wait for long, so only then is a long copy worth its time.
        let time_waited = ledger.now.duration_since(task.live_attempt()?.created_at).unsigned_abs();
        let is_worth_copying = |fit: &&Fit| fit.copy_time(ledger) <= time_waited;
        let choice = ranking::best(
            alternatives(task, fits, ledger).filter(is_worth_trying).filter(is_worth_copying),
            ledger,
        )?;
        return Some(choice.fit);
    }

    // Any queue is better than one in which the task will never start. A task that depends on its site stays there.
    let is_reachable = |fit: &&Fit| {
        let is_allowed_site = fit.assignment.may_move || fit.assignment.cluster == current.cluster;
        is_allowed_site && ledger.estimate_start(&fit.assignment).accepts_jobs()
    };
    let queues = other_pools(task, fits, ledger).filter(is_worth_trying).filter(is_reachable);
    Some(ranking::best(queues, ledger)?.fit)
}
