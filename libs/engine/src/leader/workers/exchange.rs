//! Works out from a job's record what to ask of one of its workers. Nothing here does I/O.

use tolvo_backend::workers::{Exchange, Offer};
use tolvo_model::{
    AttemptName, JobSpec, State,
    record::{Attempt, Progress},
    workers::StartedWorker,
};

/// Whether the worker will write no further record.
pub(super) fn has_ended(worker: &Attempt, started: &StartedWorker) -> bool {
    started.has_ended || worker.has_lost_its_process()
}

/// Returns the next exchange, without the logs that it is to read.
pub(super) fn plan(
    progress: &Progress,
    worker: &Attempt,
    started: &StartedWorker,
    spec: &JobSpec,
) -> Exchange {
    let open = progress.open_attempts_in(&worker.name);
    let unstored: Vec<u32> = started.unstored.iter().copied().collect();
    let Demands { withdraw, stop, .. } = Demands::of(progress, &worker.name);
    let mut exchange = Exchange {
        directory_id: Some(started.directory_id),
        records_read: started.records_read,
        ..Exchange::default()
    };
    if has_ended(worker, started) {
        return Exchange { withdraw, finish: open.is_empty().then_some(unstored), ..exchange };
    }

    let mut offer = Offer::new(spec, spec.task_time(worker.allocated_time()), worker.deadline());
    offer.remove_tasks_before(open.keys().next().copied().unwrap_or(started.next_sequence), &unstored);
    // A task that is to be withdrawn is offered too. Its claim decides, and the withdrawal may fail.
    for (sequence, (task, attempt)) in open.iter().filter(|(_, (_, attempt))| attempt.waits_in_a_worker()) {
        offer.add_task(spec, *sequence, task.index, attempt.number);
    }
    if started.is_closing {
        offer.add_end();
    }
    exchange.offer = Some(offer);
    Exchange { withdraw, stop, ..exchange }
}

/// What a record demands of a worker, apart from running its tasks. A change to it needs an exchange at once.
#[derive(PartialEq)]
pub(super) struct Demands {
    withdraw: Vec<u32>,
    stop: Vec<u32>,
    is_closing: bool,
    has_lost_its_process: bool,
    /// Whether the worker has nothing to do although tasks wait, or has no open task left and is to be closed.
    is_unoccupied: bool,
}

impl Demands {
    pub(super) fn of(progress: &Progress, worker: &AttemptName) -> Self {
        let open = progress.open_attempts_in(worker);
        let is_closing = progress
            .workers()
            .and_then(|workers| workers.started.get(worker))
            .is_some_and(|started| started.is_closing);
        let has_tasks_to_hand_out = progress.tasks_to_hand_out() > 0;
        let is_running = open.values().any(|(_, attempt)| attempt.state() == State::Running);

        // Near the end, half of the tasks that wait behind a running one go to a worker that has nothing to do.
        let waiting: Vec<_> = open.iter().filter(|(_, (_, attempt))| attempt.waits_in_a_worker()).collect();
        let shares = is_running && !has_tasks_to_hand_out && !progress.idle_workers().is_empty();
        let kept = if is_closing {
            0
        } else if shares {
            waiting.len() / 2
        } else {
            waiting.len()
        };
        let withdrawn = waiting
            .iter()
            .enumerate()
            .filter(|(position, (_, (_, attempt)))| *position >= kept || attempt.stop.is_some());

        let stopped =
            open.iter().filter(|(_, (_, attempt))| attempt.stop.is_some() && attempt.ending().is_none());
        Self {
            withdraw: withdrawn.map(|(_, (sequence, _))| **sequence).collect(),
            stop: stopped.map(|(sequence, _)| *sequence).collect(),
            is_closing,
            has_lost_its_process: progress
                .attempts()
                .any(|(_, attempt)| attempt.name == *worker && attempt.has_lost_its_process()),
            is_unoccupied: open.is_empty() && (is_closing || has_tasks_to_hand_out),
        }
    }
}
