//! Explains why an attempt's command has not started yet.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStateWaiting, Pod};
use tolvo_model::{
    Cause, FindingCode, WaitReason, Waiting,
    observation::{NativePhase, StuckDeadline},
};

use super::{needs_root, unschedulable};
use crate::{
    names::{JOB_CONTAINER, STAGE_CONTAINER},
    pod::PodExt,
};

/// Errors in creating a pod that go away by themselves. They must not fail the job, although their event can stay the
/// newest for five minutes, because Kubernetes throttles events.
const TRANSIENT_CREATION_ERRORS: [&str; 2] = ["status unknown for quota", "failed calling webhook"];

pub(super) fn pending(reason: WaitReason, message: &str) -> NativePhase {
    NativePhase::Pending(Waiting::new(reason, message))
}

/// A wait that fails the attempt with `cause` if it lasts longer than `after`.
pub(super) fn stuck(reason: WaitReason, message: &str, cause: Cause, after: Duration) -> NativePhase {
    NativePhase::Stuck(Waiting::new(reason, message), StuckDeadline { cause, after })
}

/// Returns the phase of a Job that lacks a pod, given the Job controller's last error in creating one.
pub(super) fn pod_creation_phase(error: Option<&str>, stuck_after: Duration) -> NativePhase {
    match error {
        None => pending(WaitReason::Scheduling, "waiting for its pod to be created"),
        Some(message) if message.contains("exceeded quota") => NativePhase::Pending(
            Waiting::new(WaitReason::Quota, message).explained_by(FindingCode::ResourceQuota),
        ),
        Some(message) if TRANSIENT_CREATION_ERRORS.iter().any(|text| message.contains(text)) => {
            pending(WaitReason::Other, message)
        }
        Some(message) if message.contains("violates PodSecurity") => {
            let waiting = needs_root::explain_refusal(message).unwrap_or_else(|| {
                Waiting::new(WaitReason::CannotStart, message).explained_by(FindingCode::PodSecurity)
            });
            NativePhase::Stuck(waiting, StuckDeadline { cause: Cause::Rejected, after: stuck_after })
        }
        Some(message) => stuck(WaitReason::CannotStart, message, Cause::Rejected, stuck_after),
    }
}

/// Returns how far a pod has come toward running its command. The result is never `Ended`.
pub(super) fn pod_phase(pod: &Pod, stuck_after: Duration) -> NativePhase {
    if let Some(unscheduled) = pod.condition("PodScheduled", "False") {
        return NativePhase::Pending(unschedulable::explain(pod, unscheduled));
    }
    if pod.is_running(STAGE_CONTAINER) {
        return pending(WaitReason::Staging, "its files are being copied to its node");
    }

    // A waiting init container has the real reason. The job's container says only that it waits for initialization.
    let init_waiting = pod
        .init_container_states()
        .find_map(|(_, state)| state.waiting.as_ref())
        .filter(|_| !pod.has_started());
    let job_state = pod.container_state(JOB_CONTAINER);
    match init_waiting.or(job_state.and_then(|state| state.waiting.as_ref())) {
        Some(waiting) => waiting_container_phase(waiting, stuck_after),
        None if pod.has_started() => NativePhase::Running,
        None if job_state.is_some() => NativePhase::Undecided,
        None => pending(WaitReason::Scheduling, "waiting for a node"),
    }
}

fn waiting_container_phase(waiting: &ContainerStateWaiting, stuck_after: Duration) -> NativePhase {
    let reason = waiting.reason.as_deref().unwrap_or("Waiting");
    let message =
        waiting.message.as_ref().map_or_else(|| reason.to_owned(), |message| format!("{reason}: {message}"));
    if let Some(waiting) = needs_root::explain_refusal(&message) {
        return NativePhase::Stuck(waiting, StuckDeadline { cause: Cause::Rejected, after: stuck_after });
    }
    match reason {
        "InvalidImageName" | "ErrImageNeverPull" => {
            stuck(WaitReason::ImagePull, &message, Cause::Image, Duration::ZERO)
        }
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => {
            stuck(WaitReason::ImagePull, &message, Cause::Image, stuck_after)
        }
        "CreateContainerConfigError" | "CreateContainerError" | "CrashLoopBackOff" => {
            stuck(WaitReason::CannotStart, &message, Cause::Rejected, stuck_after)
        }
        "ContainerCreating" => {
            pending(WaitReason::Starting, "its node is pulling the image and setting it up")
        }
        _ => pending(WaitReason::Starting, &message),
    }
}
