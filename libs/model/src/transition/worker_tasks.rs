//! How tasks are handed to a worker, and how its records change them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{arrays::MAX_UNSETTLED_TASKS, attempt::is_plausible};
use crate::{
    names::AttemptName,
    record::{Allocation, Assignment, Attempt, AttemptPhase, Collected, Progress, Task, TaskStage},
    status::{Cause, Ending, Failure, Outcome, WaitReason, Waiting},
    workers::{
        ExitCause, HandOut, InWorker, StartedWorker, TaskRole, WorkerChange, WorkerRecord, WorkerReport,
    },
};

/// A worker gets no task while this many of its finished ones wait for their logs or files to be copied.
const MAX_UNCOPIED_TASKS: usize = 16;
/// A signal this close to the end of an allocation's time is taken for its time limit.
const TIME_LIMIT_SLACK_SECONDS: i64 = 5;

/// The index of the task and the name of the attempt, for each sequence number.
type OpenAttempts = BTreeMap<u32, (u32, AttemptName)>;

impl Progress {
    pub(super) fn apply_worker_change(
        &mut self,
        name: &AttemptName,
        change: &WorkerChange,
        now: Timestamp,
    ) -> bool {
        let serving = self.attempts().find(|(_, attempt)| attempt.name == *name && attempt.serves_tasks);
        let Some((index, worker)) = serving.map(|(task, attempt)| (task.index, attempt.clone())) else {
            return false;
        };
        match change {
            WorkerChange::Ready { directory_id } => {
                let is_new = worker.ending().is_none() && self.started_worker(name).is_none();
                let Some(workers) = self.workers_mut().filter(|_| is_new) else { return false };
                let started = StartedWorker { directory_id: *directory_id, ..StartedWorker::default() };
                workers.started.insert(name.clone(), started);
                true
            }
            WorkerChange::Reported(report) => self.apply_report(index, &worker, report, now),
            WorkerChange::HandOut(hand_out) => self.hand_out(&worker, hand_out, now),
            WorkerChange::DirectoryGone => {
                self.give_up_tasks(&worker, now);
                self.close_worker(index, name, now)
            }
            WorkerChange::Closed => {
                self.open_attempts_in(name).is_empty() && self.close_worker(index, name, now)
            }
        }
    }

    /// Remembers the tasks whose files have failed to be stored since `before`, so that their worker keeps those files.
    pub(super) fn record_unstored_files(&mut self, before: &Self) {
        let unstored = self.attempts_since(before).filter_map(|(_, attempt, _)| {
            attempt.outputs.as_ref()?.not_stored.as_ref().and(attempt.assignment.in_worker.clone())
        });
        for place in unstored.collect::<Vec<_>>() {
            if let Some(worker) = self.started_worker(&place.worker) {
                worker.unstored.insert(place.sequence);
            }
        }
    }

    fn started_worker(&mut self, name: &AttemptName) -> Option<&mut StartedWorker> {
        self.workers_mut()?.started.get_mut(name)
    }

    fn open_attempts(&self, worker: &AttemptName) -> OpenAttempts {
        let open = self.open_attempts_in(worker).into_iter();
        open.map(|(sequence, (task, attempt))| (sequence, (task.index, attempt.name.clone()))).collect()
    }

    /// Runs `modify` on an attempt. Its second argument is the task's `is_unverified`.
    fn modify_attempt(
        &mut self,
        target: Option<&(u32, AttemptName)>,
        now: Timestamp,
        modify: impl FnOnce(&mut Attempt, &mut bool),
    ) -> bool {
        let Some((position, name)) =
            target.and_then(|(index, name)| Some((self.tasks.position(*index)?, name)))
        else {
            return false;
        };
        self.modify_task(position, now, |task| {
            if let Some(attempt) = task.attempts.iter_mut().find(|attempt| attempt.name == *name) {
                modify(attempt, &mut task.is_unverified);
            }
        })
    }

    fn apply_report(&mut self, index: u32, worker: &Attempt, report: &WorkerReport, now: Timestamp) -> bool {
        let is_next = |started: &&mut StartedWorker| started.records_read == report.range.start;
        let Some(started) = self.started_worker(&worker.name).filter(is_next) else { return false };
        started.records_read = report.range.end;
        started.has_ended |= report.records.contains(&WorkerRecord::WorkerEnded);
        started.is_closing |= started.has_ended;

        let open = self.open_attempts(&worker.name);
        let believed = |time: &Timestamp| if is_plausible(*time, now) { *time } else { now };
        let mut has_changed = !report.range.is_empty();
        for record in &report.records {
            match record {
                WorkerRecord::Started { sequence, at } => {
                    if let Some(workers) = self.workers_mut()
                        && workers.unproven.remove(&index).is_some()
                    {
                        workers.failed_rounds = 0;
                    }
                    self.modify_attempt(open.get(sequence), now, |attempt, is_unverified| {
                        *is_unverified = false;
                        attempt.start_in(worker, believed(at));
                    });
                }
                WorkerRecord::Exited { sequence, at, code, cause, has_files } => {
                    self.modify_attempt(open.get(sequence), now, |attempt, is_unverified| {
                        *is_unverified = false;
                        attempt.exit_in(
                            worker,
                            Ending::by_exit_code(*code, believed(at)),
                            *cause,
                            *has_files,
                        );
                    });
                }
                WorkerRecord::WorkerEnded => {}
            }
        }

        for (index, name) in report.withdrawn.iter().filter_map(|sequence| open.get(sequence)) {
            if let Some(position) = self.tasks.position(*index) {
                has_changed |= self.modify_task(position, now, |task| task.take_back(name, now));
            }
        }
        for target in open.values().filter(|_| report.is_final) {
            has_changed |= self.modify_attempt(Some(target), now, |attempt, _| {
                // A task that could not be withdrawn has been claimed.
                attempt.start_in(worker, now);
                attempt.end_with(worker, "its worker ended while it ran", now);
            });
        }
        for sequence in &report.copied_logs {
            has_changed |= self.modify_attempt(open.get(sequence), now, |attempt, _| {
                attempt.log_is_copied |= attempt.ending().is_some();
                attempt.copy_error = None;
            });
        }
        has_changed
    }

    fn give_up_tasks(&mut self, worker: &Attempt, now: Timestamp) {
        for target in self.open_attempts(&worker.name).values() {
            self.modify_attempt(Some(target), now, |attempt, _| {
                let situation = match attempt.started_at {
                    Some(_) => "its worker ended while it ran",
                    None => "it may have started, and its worker ended with no word of that",
                };
                attempt.end_with(worker, situation, now);
                attempt.log_is_copied = true;
                if attempt.outputs.is_none() {
                    attempt.outputs = Some(Collected::nothing(attempt, "its worker's directory is gone"));
                }
            });
        }
    }

    fn close_worker(&mut self, index: u32, name: &AttemptName, now: Timestamp) -> bool {
        if let Some(workers) = self.workers_mut() {
            workers.started.remove(name);
            // The job depends on its replacement, whatever has become of the workers in other pools.
            if !workers.unproven.contains_key(&index) {
                workers.failed_rounds = 0;
            }
        }
        self.modify_attempt(Some(&(index, name.clone())), now, |attempt, _| attempt.serves_tasks = false)
    }

    fn hand_out(&mut self, worker: &Attempt, hand_out: &HandOut, now: Timestamp) -> bool {
        let is_open = |started: &&mut StartedWorker| !started.is_closing;
        let Some(first) =
            self.started_worker(&worker.name).filter(is_open).map(|started| started.next_sequence)
        else {
            return false;
        };
        let count = self.count_to_hand_out(&worker.name, hand_out.window);

        let is_due = |task: &&Task| {
            task.awaits_a_worker()
                && matches!(task.stage, TaskStage::Queued { not_before, .. } if not_before <= Some(now))
        };
        let mut tasks: Vec<Task> = self.tasks.iter().filter(is_due).take(count).cloned().collect();
        if let Some(array) = self.array.as_mut().filter(|array| !array.is_unverified) {
            let indices = std::iter::from_fn(|| array.unopened.pop_first()).take(count - tasks.len());
            tasks.extend(
                indices.map(|index| Task {
                    role: TaskRole::RunsInWorker,
                    ..Task::new(index, TaskStage::QUEUED)
                }),
            );
        }

        let mut sequence = first;
        for mut task in tasks {
            task.attempts.push(attempt_in(worker, &task, sequence, hand_out, now));
            task.stage = TaskStage::Attempted;
            task.version += 1;
            self.tasks.insert(task);
            sequence += 1;
        }
        if let Some(started) = self.started_worker(&worker.name) {
            started.next_sequence = sequence;
        }
        sequence > first
    }

    /// A worker gets tasks in advance only from its share of those that the idle workers do not need.
    fn count_to_hand_out(&self, worker: &AttemptName, window: usize) -> usize {
        let open = self.open_attempts_in(worker);
        let unfinished = open.values().filter(|(_, attempt)| attempt.ending().is_none()).count();
        if open.len() - unfinished >= MAX_UNCOPIED_TASKS {
            return 0;
        }

        let workers = self.workers().map_or(1, |workers| u64::from(workers.limit).max(1));
        let spare = self.tasks_to_hand_out().saturating_sub(self.idle_workers().len() as u64);
        let share = usize::try_from(spare / workers).unwrap_or(usize::MAX);
        let window = window.min(MAX_UNSETTLED_TASKS / workers as usize);
        window.saturating_sub(unfinished).min(share).max(usize::from(unfinished == 0))
    }
}

fn attempt_in(worker: &Attempt, task: &Task, sequence: u32, hand_out: &HandOut, now: Timestamp) -> Attempt {
    let number = task.next_attempt_number();
    let place =
        InWorker { worker: worker.name.clone(), sequence, has_own_directory: hand_out.has_own_directory };
    // An array can have 100,000 of these, so what only a submission needs is left out.
    let assignment = Assignment {
        in_worker: Some(Box::new(place)),
        granted: Allocation { time: hand_out.time_limit, ..worker.allocation().clone() },
        address: Default::default(),
        pod_defaults: None,
        pull_secrets: Vec::new(),
        volumes: BTreeMap::new(),
        site_options: Default::default(),
        wait_by_limits: None,
        may_move: false,
        ..worker.assignment.clone()
    };
    Attempt {
        phase: AttemptPhase::Pending(Waiting::new(
            WaitReason::HeldForArray,
            "waiting for its turn in a worker",
        )),
        native_id: worker.native_id.clone(),
        ..Attempt::new(number, worker.name.for_task(task.index, number), assignment, now)
    }
}

impl Task {
    /// Removes an attempt that its worker will never start.
    fn take_back(&mut self, name: &AttemptName, now: Timestamp) {
        if self.attempts.pop_if(|attempt| attempt.name == *name && attempt.waits_in_a_worker()).is_some() {
            self.stage = if self.cancel_requested {
                TaskStage::Ended(Ending::new(Outcome::Cancelled, now))
            } else {
                TaskStage::QUEUED
            };
        }
    }
}

impl Attempt {
    fn start_in(&mut self, worker: &Self, at: Timestamp) {
        if self.waits_in_a_worker() {
            self.phase = AttemptPhase::Running;
            self.started_at = Some(at);
            self.nodes.clone_from(&worker.nodes);
        }
    }

    /// `own` is the ending that the command's exit code alone would mean.
    fn exit_in(&mut self, worker: &Self, own: Ending, cause: ExitCause, has_files: bool) {
        if self.phase != AttemptPhase::Running {
            return;
        }
        let failed = |cause, message| Outcome::Failed(Failure::new(cause, message));
        let is_at_workers_limit = worker
            .deadline()
            .is_some_and(|deadline| deadline.duration_since(own.at).as_secs() <= TIME_LIMIT_SLACK_SECONDS);
        let outcome = match (cause, &self.stop) {
            (ExitCause::Own, _) if own.outcome == Outcome::Succeeded => Outcome::Succeeded,
            // When a whole job is cancelled, the scheduler's signal may end the task before its worker knows why.
            (_, Some(stop)) => stop.outcome.clone(),
            (ExitCause::Own, None) => own.outcome.clone(),
            (ExitCause::Stopped, None) => Outcome::Cancelled,
            (ExitCause::TimeLimit, None) => failed(Cause::TimeLimit, "the task reached its time limit"),
            (ExitCause::Interrupted, None) if is_at_workers_limit => {
                failed(Cause::TimeLimit, "the task's worker reached its time limit")
            }
            (ExitCause::Interrupted, None) => failed(Cause::Preempted, "the task's worker was told to stop"),
        };
        self.phase = AttemptPhase::Ended(Ending { outcome, ..own });
        if !has_files {
            self.outputs = Some(Collected::default());
        }
    }

    /// Ends an attempt that has no result, with the cause of its worker's end.
    fn end_with(&mut self, worker: &Self, situation: &str, now: Timestamp) {
        if self.ending().is_some() {
            return;
        }
        let failure = match worker.ending().map(|ending| ending.failure()) {
            // A worker that is killed by hand or by its node has only an exit code.
            Some(Some(failure)) if failure.cause == Cause::ExitCode => {
                Failure::new(Cause::NodeFailure, format!("{situation}: {}", failure.message))
            }
            Some(Some(failure)) => Failure::new(failure.cause, format!("{situation}: {}", failure.message)),
            _ => Failure::new(Cause::Preempted, situation),
        };
        let outcome = self.stop.as_ref().map_or(Outcome::Failed(failure), |stop| stop.outcome.clone());
        self.phase = AttemptPhase::Ended(Ending::new(outcome, now));
    }
}
