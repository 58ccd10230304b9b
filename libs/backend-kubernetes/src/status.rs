//! Derives the status of an attempt from its Job and its pods. Nothing here does I/O.

mod eviction;
mod finished_ranks;
mod needs_root;
mod outcome;
#[cfg(test)]
mod tests;
mod unschedulable;
mod waiting;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use tolvo_model::{
    Cause, Failure, State, Timestamp, WaitReason, Waiting,
    observation::{NativePhase, NativeStatus},
    record::Attempt,
    status::{Ending, Outcome},
};

pub(crate) use self::{eviction::finished_run, finished_ranks::finished_early};
use crate::{
    pod::PodExt,
    snapshot::{Snapshot, is_suspended},
};

/// The name of a state as users see it, and the phase that the engine acts on.
type NamedPhase = (&'static str, NativePhase);

const TERMINATING: NamedPhase = ("Terminating", NativePhase::Undecided);

/// Returns the attempt's status, or `None` if neither its Job nor any of its pods exists.
pub(crate) fn of_attempt(
    attempt: &Attempt,
    snapshot: &Snapshot,
    stuck_after: Duration,
    now: Timestamp,
) -> Option<NativeStatus> {
    let name = attempt.name.as_str();
    if let Some(run) = finished_run(attempt, snapshot) {
        let status = NativeStatus::new(name, "Evicted", NativePhase::Ended(run.ending));
        let allocated = Some(attempt.assignment.granted.clone());
        return Some(NativeStatus { started_at: run.started_at, allocated, ..status });
    }

    let job = snapshot.jobs.get(name);
    let pods: Vec<&Pod> = snapshot.pods.get(name).into_iter().flat_map(BTreeMap::values).collect();
    let started_at = pods.iter().filter_map(|pod| pod.started_at()).min();

    let has_files_to_save =
        pods.iter().any(|pod| pod.has_files_to_save() || finished_early(attempt, pod, now));

    let main_pod = pods.iter().copied().min_by_key(|pod| relevance(pod, stuck_after));
    let objects = AttemptObjects { attempt, snapshot, pods, main_pod, stuck_after };
    let (state, phase) = match (job, main_pod) {
        (None, None) => return None,
        (job, Some(pod)) if objects.is_on_dead_node(pod, now) && !job.is_some_and(is_suspended) => {
            let failure =
                Failure::new(Cause::NodeFailure, "its pod was deleted, and its node has not answered since");
            ("Terminating", NativePhase::Ended(Ending::new(Outcome::Failed(failure), now)))
        }
        // The Job was deleted. Its pod is deleted too, unless the deletion asked to orphan it.
        (None, Some(pod)) if objects.all_pods_ended() && !pod.is_deleted() => {
            ("Orphaned", NativePhase::Ended(outcome::ending(None, Some(pod))))
        }
        (None, Some(_)) => TERMINATING,
        (Some(job), _) if job.metadata.deletion_timestamp.is_some() => TERMINATING,
        (Some(job), _) => match objects.ended_phase(job) {
            Some(ended) => ended,
            None if is_suspended(job) => ("Suspended", objects.suspended_phase(job)),
            None => objects.active_phase(),
        },
    };

    let holds_resources =
        matches!(phase, NativePhase::Ended(_)) && objects.pods.iter().any(|pod| pod.has_live_sidecar());
    let phase = objects.with_details(phase);
    let allocated = started_at.map(|_| attempt.assignment.granted.clone());
    let node_names: Vec<&str> = objects.pods.iter().filter_map(|pod| pod.node_name()).collect();
    Some(NativeStatus {
        nodes: started_at.map(|_| node_names.join(",")).filter(|names| !names.is_empty()),
        started_at,
        allocated,
        holds_resources,
        has_files_to_save,
        ..NativeStatus::new(name, state, phase)
    })
}

/// What a snapshot holds for one attempt.
struct AttemptObjects<'a> {
    attempt: &'a Attempt,
    snapshot: &'a Snapshot,
    pods: Vec<&'a Pod>,
    /// The pod whose state is reported as the attempt's. See [`relevance`].
    main_pod: Option<&'a Pod>,
    stuck_after: Duration,
}

impl AttemptObjects<'_> {
    /// Adds what is known about the main pod's wait for a node, or about its need for root.
    fn with_details(&self, phase: NativePhase) -> NativePhase {
        let Some(pod) = self.main_pod else { return phase };
        let scale_up = pod.metadata.uid.as_ref().and_then(|uid| self.snapshot.scale_ups.get(uid));
        match (phase, scale_up) {
            (NativePhase::Pending(wait), Some(scale_up)) if !pod.is_bound() && !pod.is_deleted() => {
                NativePhase::Pending(unschedulable::with_scale_up(wait, scale_up))
            }
            (NativePhase::Ended(ending), _) => {
                let node = (self.attempt.assignment.ranks > 1).then(|| pod.rank());
                NativePhase::Ended(needs_root::explain_failure(ending, pod).on_node(node))
            }
            (phase, _) => phase,
        }
    }

    fn all_pods_ended(&self) -> bool {
        self.pods.iter().all(|pod| pod.has_ended())
    }

    fn has_all_pods(&self) -> bool {
        self.pods.len() >= self.attempt.assignment.ranks as usize
    }

    /// Whether the pod was deleted long ago and has still not ended.
    fn is_on_dead_node(&self, pod: &Pod, now: Timestamp) -> bool {
        // The deletion timestamp is the end of the pod's grace period.
        let deadline = pod
            .metadata
            .deletion_timestamp
            .as_ref()
            .and_then(|time| time.0.checked_add(self.stuck_after).ok());
        deadline.is_some_and(|deadline| deadline < now) && !pod.has_ended()
    }

    /// Returns the final phase, if the attempt has ended.
    fn ended_phase(&self, job: &Job) -> Option<NamedPhase> {
        // The pod, and so the Job, may end much later than the job's container.
        if let Some(pod) = self.main_pod
            && let Some(exit) = pod.early_exit()
            && (exit.exit_code != 0 || (self.all_pods_ended() && self.has_all_pods()))
            && !pod.is_deleted()
            && !is_suspended(job)
        {
            let ending = outcome::early_ending(pod, self.attempt);
            let state = if ending.state() == State::Succeeded { "Complete" } else { "Failed" };
            return Some((state, NativePhase::Ended(ending)));
        }

        if let Some(condition) = outcome::final_condition(job, &self.pods) {
            let state = if outcome::is_failure(condition) { "Failed" } else { "Complete" };
            return Some((state, NativePhase::Ended(outcome::ending(Some(condition), self.main_pod))));
        }

        // The Job controller would take another second to report this end.
        let pod = self.main_pod?;
        let has_ended = self.has_all_pods()
            && !is_suspended(job)
            && self.pods.iter().all(|pod| pod.has_ended_by_itself());
        let ending = has_ended.then(|| outcome::ending(None, Some(pod)))?;
        let state = if ending.state() == State::Succeeded { "Complete" } else { "Failed" };
        Some((state, NativePhase::Ended(ending)))
    }

    fn suspended_phase(&self, job: &Job) -> NativePhase {
        match job.metadata.uid.as_ref().and_then(|uid| self.snapshot.workloads.get(uid)) {
            // Kueue explains only one of several identical Workloads. When that one has been deleted, the others must
            // not start their `stuck_after` again while Kueue turns to the next.
            Some(workload) if workload.is_unexplained() && self.attempt.stuck_since.is_some() => {
                NativePhase::Undecided
            }
            Some(workload) => workload.phase(self.stuck_after),
            None => {
                waiting::pending(WaitReason::OnHold, "the Job is suspended, as it is until Kueue admits it")
            }
        }
    }

    /// Returns the phase of a Job that has not ended and is not suspended.
    fn active_phase(&self) -> NamedPhase {
        let Some(pod) = self.main_pod else { return ("Pending", self.missing_pods_phase()) };

        // After one of several pods has failed, the Job controller ends the others.
        if pod.is_deleted() || (pod.has_failed() && self.attempt.assignment.ranks > 1) {
            return TERMINATING;
        }
        if !self.has_all_pods() && self.attempt.state() < State::Running {
            return ("Pending", self.missing_pods_phase());
        }
        match waiting::pod_phase(pod, self.stuck_after) {
            phase @ (NativePhase::Running | NativePhase::Undecided) => ("Running", phase),
            phase => ("Pending", phase),
        }
    }

    /// Returns the phase of a Job for which some or all pods have not been created.
    fn missing_pods_phase(&self) -> NativePhase {
        let creation_error = self.snapshot.pod_creation_errors.get(self.attempt.name.as_str());
        let started = self.pods.iter().filter(|pod| pod.has_started()).count();
        match waiting::pod_creation_phase(creation_error.map(String::as_str), self.stuck_after) {
            // The started pods hold the quota that the others are waiting for, so the wait may never end.
            NativePhase::Pending(wait) if wait.reason == WaitReason::Quota && started > 0 => {
                let ranks = self.attempt.assignment.ranks;
                let message = format!(
                    "{started} of its {ranks} pods started, and the rest cannot be created: {}",
                    wait.message
                );
                waiting::stuck(WaitReason::CannotStart, &message, Cause::Rejected, self.stuck_after)
            }
            phase => phase,
        }
    }
}

/// The states of a pod, in order from the one that says most about its attempt to the one that says least.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Relevance {
    Failed,
    Disrupted,
    Deleted,
    Stuck,
    Staging,
    Pending,
    Running,
    Succeeded,
}

/// A sort key by which the first pod is the one that failed first, or else the one that has made the least progress.
fn relevance(pod: &Pod, stuck_after: Duration) -> (Relevance, Option<i64>) {
    let relevance = match waiting::pod_phase(pod, stuck_after) {
        _ if pod.has_failed() && !pod.is_deleted() => Relevance::Failed,
        _ if pod.is_deleted() && pod.condition("DisruptionTarget", "True").is_some() => Relevance::Disrupted,
        _ if pod.is_deleted() => Relevance::Deleted,
        _ if pod.has_ended() => Relevance::Succeeded,
        NativePhase::Stuck(..) => Relevance::Stuck,
        NativePhase::Pending(Waiting { reason: WaitReason::Staging, .. }) => Relevance::Staging,
        NativePhase::Pending(_) => Relevance::Pending,
        _ => Relevance::Running,
    };

    // An attempt fails with its first pod, but succeeds only with its last.
    let finished_at =
        pod.command_exit().and_then(|exit| exit.finished_at.as_ref()).map(|time| time.0.as_second());
    (relevance, finished_at.map(|seconds| if pod.has_failed() { seconds } else { -seconds }))
}
