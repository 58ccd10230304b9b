//! Explains from a Workload's conditions why Kueue keeps its Job suspended. Nothing here does I/O.

use std::{collections::HashMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use tolvo_model::{
    Cause, FindingCode, WaitReason, Waiting,
    observation::{NativePhase, StuckDeadline},
};

use super::verdict::Verdict;

/// The start of the message of Kueue's scheduler, which depends only on what a Workload requests.
const SCHEDULER_MESSAGE: &str = "couldn't assign flavors";

/// The fields of a Kueue Workload that Tolvo reads.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Workload {
    spec: Spec,
    status: Status,
    #[serde(skip)]
    pub(super) name: String,
    /// The position in the ClusterQueue, from 1. It comes from Kueue's visibility API.
    #[serde(skip)]
    pub(super) position: Option<u32>,
}

/// The fields that decide whether Kueue admits a Workload. Workloads are *identical* if these are equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    active: Option<bool>,
    queue_name: Option<String>,
    priority: Option<i32>,
    pod_sets: Vec<PodSet>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSet {
    count: u32,
    topology_request: Value,
    template: PodTemplate,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct PodTemplate {
    spec: PodShape,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodShape {
    init_containers: Vec<ContainerShape>,
    containers: Vec<ContainerShape>,
    node_selector: Value,
    affinity: Value,
    tolerations: Value,
    runtime_class_name: Value,
    resource_claims: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
struct ContainerShape {
    resources: Value,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

/// What Kueue's scheduler has said about each set of identical Workloads.
///
/// The scheduler evaluates only one Workload of such a set. The others have no condition, or keep an outdated one.
pub(super) struct Explanations<'a>(HashMap<&'a Spec, (Verdict, &'a Workload)>);

impl<'a> Explanations<'a> {
    pub(super) fn of(workloads: impl Iterator<Item = &'a Workload>) -> Self {
        let mut explained = HashMap::<&Spec, (Verdict, &Workload)>::new();
        for workload in workloads.filter(|workload| workload.is_pending()) {
            let Some(condition) = workload.condition("QuotaReserved", "False") else { continue };
            if !condition.message.starts_with(SCHEDULER_MESSAGE) {
                continue;
            }
            // The name breaks a tie, so that the chosen message does not vary from one poll to the next.
            let verdict = Verdict::of(&condition.message);
            let chosen = explained.entry(&workload.spec).or_insert((verdict, workload));
            if (verdict, &workload.name) < (chosen.0, &chosen.1.name) {
                *chosen = (verdict, workload);
            }
        }
        Self(explained)
    }

    /// Returns a copy of the Workload, with the scheduler's message about it or about an identical one.
    pub(super) fn complete(&self, workload: &Workload) -> Workload {
        let mut completed = workload.clone();
        let explained = self.0.get(&workload.spec).filter(|_| workload.is_pending());
        if let Some(condition) = explained.and_then(|(_, other)| other.condition("QuotaReserved", "False")) {
            completed.status.conditions.retain(|own| own.r#type != condition.r#type);
            completed.status.conditions.push(condition.clone());
        }
        completed
    }
}

impl Workload {
    pub(super) fn queue(&self) -> Option<&str> {
        self.spec.queue_name.as_deref()
    }

    /// Whether Kueue has said nothing about the Workload yet.
    pub(crate) fn is_unexplained(&self) -> bool {
        self.status.conditions.iter().all(|condition| condition.r#type == "PodsReady")
            && self.spec.active != Some(false)
    }

    fn is_pending(&self) -> bool {
        self.condition("QuotaReserved", "True").is_none() && self.condition("Finished", "True").is_none()
    }

    /// Returns the phase of the suspended Job that has this Workload.
    pub(crate) fn phase(&self, stuck_after: Duration) -> NativePhase {
        let failed_to_start =
            self.condition("Finished", "True").filter(|condition| condition.reason == "FailedToStart");
        let evicted = self.condition("Evicted", "True");
        let unreserved = self.condition("QuotaReserved", "False");
        let explanation = describe([failed_to_start, evicted, unreserved]);

        let waiting = |reason, finding| Waiting {
            finding,
            position: self.position,
            ..Waiting::new(reason, format!("Kueue: {explanation}"))
        };
        let stuck = |cause| {
            let lacks_queue = explanation.contains("LocalQueue") && explanation.contains("doesn't exist");
            let waiting = waiting(WaitReason::CannotStart, lacks_queue.then_some(FindingCode::UnknownQueue));
            NativePhase::Stuck(waiting, StuckDeadline { cause, after: stuck_after })
        };

        if failed_to_start.is_some() {
            return stuck(Cause::Rejected);
        }
        // The Job of a deactivated Workload stays suspended and never fails. If Kueue deactivated the Workload, and
        // not an administrator, the reason for the eviction names the cause.
        if self.spec.active == Some(false) {
            return match evicted.and_then(|condition| condition.reason.split_once("DueTo")) {
                Some((_, "MaximumExecutionTimeExceeded")) => stuck(Cause::TimeLimit),
                Some((_, "AdmissionCheck")) => stuck(Cause::Rejected),
                Some(_) => stuck(Cause::Preempted),
                None => NativePhase::Pending(Waiting::new(
                    WaitReason::OnHold,
                    "Kueue: its Workload has been deactivated",
                )),
            };
        }
        let verdict = unreserved.map(|condition| Verdict::of(&describe([Some(condition)])));
        if verdict == Some(Verdict::Inadmissible) {
            return stuck(Cause::Rejected);
        }

        NativePhase::Pending(if verdict == Some(Verdict::InactiveQueue) {
            let reason = if evicted.is_some() { WaitReason::Requeued } else { WaitReason::Quota };
            waiting(reason, Some(FindingCode::QueueInactive))
        } else if evicted.is_some() {
            waiting(WaitReason::Requeued, Some(FindingCode::Evicted))
        } else if verdict == Some(Verdict::AwaitsQuota) {
            waiting(WaitReason::Quota, Some(FindingCode::KueueQuota))
        } else if verdict.is_some() {
            waiting(WaitReason::Other, None)
        } else if self.condition("Admitted", "True").is_some() {
            Waiting::new(WaitReason::Starting, "Kueue has admitted it and is about to start it")
        } else {
            Waiting {
                position: self.position,
                ..Waiting::new(WaitReason::Scheduling, "waiting for Kueue to admit it")
            }
        })
    }

    fn condition(&self, condition_type: &str, status: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == condition_type && condition.status == status)
    }
}

fn describe<const N: usize>(conditions: [Option<&Condition>; N]) -> String {
    let parts: Vec<String> = conditions
        .into_iter()
        .flatten()
        .map(|condition| format!("{}: {}", condition.reason, condition.message))
        .collect();
    parts.join("; ")
}
