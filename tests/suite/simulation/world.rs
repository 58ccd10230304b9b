//! The simulation's event loop. It has two replicas, and both act as the leader.

use std::time::Duration;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use tolvo_model::{
    AttemptName, ClusterKind, JobSpec, Timestamp,
    cleanup::PendingCleanup,
    cluster::{ClusterPolicy, ClusterStatus, Inventory},
    identity::{Person, RunAs},
    observation::{Observation, Poll, SubmitOutcome},
    policy::{Grant, IdentityMapping, Project},
    pool::Pool,
    record::{Assignment, Progress, Task},
    steps::{AttemptStep, Step},
    transition::{Change, Decision, Fact},
};
use tolvo_routing::{Ledger, Router};

use super::{
    Safeguard,
    checks::{self, Invariants},
    cluster::{Cluster, TaskId},
};

const STEPS_WITH_FAULTS: u32 = 2400;
const MAX_STEPS_WITHOUT_FAULTS: u32 = 20_000;

/// The next action of one of a replica's loops. It is based on a record that the replica read earlier.
enum Work {
    Store(Change),
    /// Stores the decision to submit, and submits only if the write is confirmed.
    StoreThenSubmit(Change),
    Submit(AttemptName, Timestamp),
    Poll(Task),
    /// Stores the result of a failed poll, and checks that it changes no state.
    StoreFailedPoll(Change),
    Cancel(AttemptName),
    Withdraw(AttemptName),
    Clean(AttemptName),
}

struct ScheduledWork {
    /// The replica that does the work. It is `None` for a request that is still in flight after
    /// its replica died.
    replica: Option<u8>,
    task: TaskId,
    due: Timestamp,
    work: Work,
}

pub struct World {
    random: StdRng,
    disabled: Option<Safeguard>,
    injects_faults: bool,
    now: Timestamp,
    records: Vec<Progress>,
    cleanups: Vec<PendingCleanup>,
    invariants: Invariants,
    scheduled: Vec<ScheduledWork>,
    cluster: Cluster,
    assignment: Box<Assignment>,
}

fn route_default_job() -> Box<Assignment> {
    let name = || "dgx".parse().unwrap();
    let grant = Grant::new(IdentityMapping::Shared(RunAs::Gateway));
    let project = Project { grants: [(name(), grant)].into(), ..Project::default() };
    let inventory = Some(Inventory::declared(vec![Pool::new("cpu".parse().unwrap())]));
    let statuses = [(name(), ClusterStatus { inventory, ..ClusterStatus::default() })].into();
    let policies = [(name(), ClusterPolicy::new(ClusterKind::Slurm))].into();
    let ledger = Ledger::new(&statuses, Timestamp::UNIX_EPOCH);
    let router = Router {
        project_name: &"vision".parse().unwrap(),
        project: &project,
        clusters: &policies,
        ledger: &ledger,
    };
    let person = Person { user: "ada".parse().unwrap(), unix_user: None, email: None, origin: None };
    let fits = router.fits(&JobSpec::default(), &person);
    Box::new(fits.unwrap().remove(0).assignment)
}

impl World {
    pub fn new(seed: u64, disabled: Option<Safeguard>) -> Self {
        Self {
            random: StdRng::seed_from_u64(seed),
            disabled,
            injects_faults: true,
            now: Timestamp::UNIX_EPOCH,
            records: checks::jobs(disabled),
            cleanups: Vec::new(),
            invariants: Invariants::default(),
            scheduled: Vec::new(),
            cluster: Cluster::new(disabled),
            assignment: route_default_job(),
        }
    }

    /// Runs with faults, and then without them until every job has ended. Returns the first
    /// violated invariant.
    pub fn run(mut self) -> Result<(), String> {
        (0..STEPS_WITH_FAULTS).try_for_each(|_| self.step())?;

        self.injects_faults = false;
        self.cluster.is_down = false;
        for _ in 0..MAX_STEPS_WITHOUT_FAULTS {
            self.step()?;
            let is_done = |record: &Progress| record.tasks.iter().all(Task::is_settled);
            if self.scheduled.is_empty() && self.cleanups.is_empty() && self.records.iter().all(is_done) {
                return Invariants::check_final_counts(&self.records, &self.cluster.truth);
            }
        }
        Err(format!("a job never ended: {:#?}", self.records))
    }

    fn should_inject_fault(&mut self, chance: f64) -> bool {
        self.injects_faults && self.random.random_bool(chance)
    }

    fn step(&mut self) -> Result<(), String> {
        self.now += Duration::from_millis(self.random.random_range(0..1500));
        let job = self.random.random_range(0..self.records.len());
        let replica = self.random.random_range(0..2);
        let tasks: Vec<Task> = self.records[job].tasks.iter().cloned().collect();
        let task = tasks.choose(&mut self.random).unwrap().clone();

        self.cluster.is_down ^= self.should_inject_fault(if self.cluster.is_down { 0.03 } else { 0.01 });
        if self.should_inject_fault(0.0005) {
            self.store(job, &Change::Cancel)?;
        }
        if self.should_inject_fault(0.002) {
            let index = self.random.random_range(1..8);
            self.store(job, &Change::CancelTasks([index].into_iter().collect()))?;
        }
        if self.should_inject_fault(0.02) {
            self.crash(replica);
        }

        if self.random.random_bool(0.05) {
            self.cluster.tick(&mut self.random, self.now);
        }
        if let Some(work) = self.next_work(job, &task) {
            self.schedule(Some(replica), (job, task.index), work);
        }

        let due: Vec<_> = self.scheduled.extract_if(.., |scheduled| scheduled.due <= self.now).collect();
        for ScheduledWork { replica, task, work, .. } in due {
            if let (Some(next), Some(_)) = (self.perform(task, work)?, replica) {
                self.schedule(replica, task, next);
            }
        }
        self.invariants.check_runs(&self.cluster.truth)
    }

    /// Drops the replica's scheduled work. Its submissions are already in flight, so they still arrive.
    fn crash(&mut self, replica: u8) {
        self.scheduled.retain_mut(|scheduled| {
            let is_affected = scheduled.replica.take_if(|owner| *owner == replica).is_some();
            !is_affected || matches!(scheduled.work, Work::Submit(..))
        });
    }

    /// Schedules work after a random delay. As a fault, a replica sometimes stalls for up to ten minutes.
    fn schedule(&mut self, replica: Option<u8>, task: TaskId, work: Work) {
        let max_delay_ms = if self.should_inject_fault(0.1) { 600_000 } else { 2000 };
        let due = self.now + Duration::from_millis(self.random.random_range(0..max_delay_ms));
        self.scheduled.push(ScheduledWork { replica, task, due, work });
    }

    /// Decides what a task needs next, as the engine's loops do.
    fn next_work(&mut self, job: usize, task: &Task) -> Option<Work> {
        if let Some((awaited, _)) = self.records[job].awaits.first() {
            let (_, record) =
                self.records.iter().enumerate().find(|(other, _)| checks::job_id(*other) == *awaited)?;
            return Some(Work::Store(Change::DependencyState {
                job: awaited.clone(),
                state: record.state(),
            }));
        }

        let cleanable = self.cleanups.iter().find(|cleanup| cleanup.may_be_cleaned(Duration::ZERO, self.now));
        if let Some(cleanup) = cleanable.filter(|_| self.random.random_bool(0.2)) {
            return Some(Work::Clean(cleanup.name.clone()));
        }
        if self.should_inject_fault(0.01) {
            return Some(Work::Store(task.change(Decision::Move(self.assignment.clone()))));
        }
        if task.dispatch_due().is_some_and(|due| due <= self.now) {
            return Some(Work::Store(task.change(Decision::Assign(self.assignment.clone()))));
        }
        if task.live_attempt().is_some() && self.random.random_bool(0.5) {
            return Some(Work::Poll(task.clone()));
        }

        let steps: Vec<Step> = task.due_steps(self.now).collect();
        let scheduler_request = steps.iter().find_map(|step| match step {
            Step::Submit(_) => {
                let name = AttemptName::new(&checks::job_id(job), task.index, self.random.random());
                Some(Work::StoreThenSubmit(task.change(Decision::BeginAttempt(name))))
            }
            Step::Attempt(_, AttemptStep::Resubmit) => {
                Some(Work::StoreThenSubmit(task.change(Decision::Resubmit)))
            }
            Step::Attempt(attempt, AttemptStep::Cancel) => Some(Work::Cancel(attempt.name.clone())),
            Step::Attempt(attempt, AttemptStep::Withdraw) => Some(Work::Withdraw(attempt.name.clone())),
            _ => None,
        });
        scheduler_request.or_else(|| {
            steps.iter().find_map(|step| match step {
                Step::Attempt(attempt, AttemptStep::CopyLog) if attempt.ending().is_some() => {
                    Some(Work::Store(attempt.change(Fact::LogCopied)))
                }
                _ => None,
            })
        })
    }

    /// Does the work, and returns the work that follows from it.
    fn perform(&mut self, id @ (job, index): TaskId, work: Work) -> Result<Option<Work>, String> {
        let store_fact = |attempt, fact| Some(Work::Store(Change::Learned { attempt, fact }));
        let request_is_lost = self.cluster.is_down || self.should_inject_fault(0.15);
        let reply_is_lost = self.should_inject_fault(0.15);
        Ok(match work {
            Work::Store(change) => self.store(job, &change).map(|_| None)?,
            Work::StoreThenSubmit(change) => {
                let is_confirmed = self.store(job, &change)? && !reply_is_lost;
                let attempt = self.records[job]
                    .task(index)
                    .and_then(|task| task.attempts.last())
                    .filter(|_| is_confirmed);
                attempt.map(|attempt| Work::Submit(attempt.name.clone(), attempt.sends_expire_at))
            }
            Work::Submit(name, expires_at) => {
                let outcome =
                    (!request_is_lost).then(|| self.cluster.submit(id, &name, expires_at, self.now));
                let reply = outcome.filter(|_| !reply_is_lost);
                store_fact(name, Fact::Submitted(reply.unwrap_or(SubmitOutcome::Unknown(String::new()))))
            }
            Work::Poll(task) => {
                let observation = match request_is_lost {
                    false => self.cluster.observe(&task.live_attempt().unwrap().name, self.now),
                    true if self.disabled != Some(Safeguard::FailedPollIsIgnored) => {
                        Observation::PollFailed(String::new())
                    }
                    true => Observation::Absent { trace: None, grace: Duration::from_secs(90) },
                };
                let change = task.change(Decision::Observe(Poll {
                    observation,
                    asked_at: self.now,
                    last_successful_poll: None,
                }));
                Some(if request_is_lost { Work::StoreFailedPoll(change) } else { Work::Store(change) })
            }
            Work::StoreFailedPoll(change) => {
                let before = self.records[job].counts();
                self.records[job] = self.applied(job, &change).unwrap_or_else(|| self.records[job].clone());
                return if self.records[job].counts() == before {
                    Ok(None)
                } else {
                    Err("a failed poll changed a state".into())
                };
            }
            Work::Cancel(_) | Work::Withdraw(_) | Work::Clean(_) if request_is_lost => None,
            Work::Withdraw(name) => {
                let outcome = self.cluster.withdraw(&name);
                store_fact(name, Fact::Withdrawn(outcome)).filter(|_| !reply_is_lost)
            }
            Work::Cancel(name) => {
                self.cluster.cancel(&name);
                store_fact(name, Fact::StopSent)
            }
            Work::Clean(name) => {
                self.cluster.clean(&name);
                self.cleanups.retain(|cleanup| cleanup.name != name || reply_is_lost);
                None
            }
        })
    }

    fn applied(&self, job: usize, change: &Change) -> Option<Progress> {
        let record = &self.records[job];
        match change {
            Change::Decided { task, decision, .. } if self.disabled == Some(Safeguard::VersionCheck) => {
                record.apply(&record.task(*task)?.change(decision.clone()), self.now)
            }
            _ => record.apply(change, self.now),
        }
    }

    /// Applies a change to a job's record, and returns whether it was accepted.
    fn store(&mut self, job: usize, change: &Change) -> Result<bool, String> {
        let Some(mut after) = self.applied(job, change) else { return Ok(false) };
        self.invariants.check_write(job, &self.records, &after, &self.cluster.truth)?;
        self.cleanups.extend(after.new_cleanups(&self.records[job]));
        after.split_off_settled();
        self.records[job] = after;
        Ok(true)
    }
}
