//! Determines how an attempt ended, and why it failed.

use k8s_openapi::api::{
    batch::v1::{Job, JobCondition},
    core::v1::{ContainerStateTerminated, Pod},
};
use tolvo_backend::ENVIRONMENT_FAILURE_PREFIX;
use tolvo_model::{
    Cause, Failure, Timestamp,
    record::Attempt,
    status::{Ending, Outcome},
};

use crate::{names::STAGE_CONTAINER, pod::PodExt};

const TIME_LIMIT: &str = "the job reached its time limit";
pub(super) const TIME_LIMIT_BEFORE_START: &str =
    "the job reached its time limit before its command began; in a pod, pulling the image counts too";

/// Returns the condition that says how the Job ended.
///
/// `SuccessCriteriaMet` and `FailureTarget` are set early, so they count only when all pods have ended.
pub(super) fn final_condition<'a>(job: &'a Job, pods: &[&Pod]) -> Option<&'a JobCondition> {
    let pods_have_ended = !pods.is_empty() && pods.iter().all(|pod| pod.has_ended());
    let is_final = |condition: &JobCondition| match condition.type_.as_str() {
        "Complete" | "Failed" => true,
        "SuccessCriteriaMet" | "FailureTarget" => pods_have_ended,
        _ => false,
    };
    let conditions = job.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|condition| condition.status == "True" && is_final(condition))
}

pub(super) fn is_failure(condition: &JobCondition) -> bool {
    matches!(condition.type_.as_str(), "Failed" | "FailureTarget")
}

/// Returns how the command ended in a pod that has no final phase yet.
///
/// A collector enforces the time limit. Kubernetes does not know that, so only the run time shows it.
pub(super) fn early_ending(pod: &Pod, attempt: &Attempt) -> Ending {
    let ending = ending(None, Some(pod));
    // Without a collector the limit is the pod's deadline, which Kubernetes reports only once a sidecar has exited too.
    let accepted_at = pod.status.as_ref().and_then(|status| status.start_time.as_ref()).map(|time| time.0);
    let counted_from = if attempt.assignment.has_files { pod.started_at() } else { accepted_at };
    let run_time = counted_from.map(|start| ending.at.duration_since(start).unsigned_abs());
    let has_no_other_cause = ending.failure().is_none_or(|failure| failure.cause == Cause::ExitCode);
    match run_time.zip(attempt.assignment.stop_time()) {
        Some((run_time, limit)) if run_time >= limit.duration() && has_no_other_cause => {
            Ending { outcome: Outcome::Failed(Failure::new(Cause::TimeLimit, TIME_LIMIT)), ..ending }
        }
        _ => ending,
    }
}

/// Returns how the attempt ended, from the Job's final condition and its most relevant pod.
///
/// The cause is taken from the pod if possible, because the Job only says `BackoffLimitExceeded`.
pub(super) fn ending(condition: Option<&JobCondition>, pod: Option<&Pod>) -> Ending {
    let exit = pod
        .and_then(Pod::command_exit)
        .filter(|exit| exit.reason.as_deref() != Some("ContainerStatusUnknown"));
    let exit_code = exit.map(|exit| exit.exit_code);
    let exited_at = exit.and_then(|exit| exit.finished_at.as_ref());
    let condition_set_at = condition.and_then(|condition| condition.last_transition_time.as_ref());
    let at = exited_at.or(condition_set_at).map_or_else(Timestamp::now, |time| time.0);

    let job_succeeded = condition.is_some_and(|condition| !is_failure(condition));
    match (failure(condition, pod, exit), exit_code) {
        (Some(failure), _) if !job_succeeded || failure.cause == Cause::OutOfMemory => {
            Ending { outcome: Outcome::Failed(failure), exit_code, at }
        }
        _ if job_succeeded => Ending::by_exit_code(0, at),
        (_, Some(code)) if code != 0 || condition.is_none() => Ending::by_exit_code(code, at),
        _ => {
            let message =
                condition.and_then(|condition| condition.message.as_deref()).unwrap_or("the pod failed");
            Ending { outcome: Outcome::Failed(Failure::new(Cause::Lost, message)), exit_code, at }
        }
    }
}

/// Looks for a cause of failure that takes precedence over the command's exit code.
fn failure(
    condition: Option<&JobCondition>,
    pod: Option<&Pod>,
    exit: Option<&ContainerStateTerminated>,
) -> Option<Failure> {
    let pod_reason = pod.and_then(|pod| pod.status.as_ref()?.reason.as_deref());
    let job_reason = condition.and_then(|condition| condition.reason.as_deref());
    if [pod_reason, job_reason].contains(&Some("DeadlineExceeded")) {
        let never_started = pod.is_some_and(|pod| !pod.has_started());
        return Some(Failure::new(
            Cause::TimeLimit,
            if never_started { TIME_LIMIT_BEFORE_START } else { TIME_LIMIT },
        ));
    }

    // This is a failure even if only a child was killed and the command exited with 0, because its work is incomplete.
    if exit.is_some_and(|exit| exit.reason.as_deref() == Some("OOMKilled")) {
        let message = "a process of the job was killed for using more memory than the job has";
        return Some(Failure::new(Cause::OutOfMemory, message));
    }

    if let Some(failure) = pod.and_then(eviction) {
        return Some(failure);
    }
    match pod {
        Some(pod) if !pod.is_deleted() => startup_failure(pod, exit),
        _ => Some(Failure::new(
            Cause::Preempted,
            "the pod was deleted or evicted before the command had ended",
        )),
    }
}

/// Returns the failure of a pod that its node or the control plane ended.
fn eviction(pod: &Pod) -> Option<Failure> {
    let status = pod.status.as_ref()?;
    if let Some(reason) = status.reason.as_deref() {
        let message = status.message.as_deref().unwrap_or(reason);
        let cause = match reason {
            "Evicted" if message.contains("memory") => Cause::OutOfMemory,
            "Evicted" | "Preempting" => Cause::Preempted,
            _ => Cause::NodeFailure,
        };
        return Some(Failure::new(cause, message));
    }

    let disruption = pod.condition("DisruptionTarget", "True")?;
    let node_is_gone = disruption.reason.as_deref().is_some_and(|reason| reason.starts_with("DeletionBy"));
    let cause = if node_is_gone { Cause::NodeFailure } else { Cause::Preempted };
    Some(Failure::new(cause, disruption.message.as_deref().unwrap_or("the pod was evicted")))
}

/// Returns the failure of a pod whose command never ran.
fn startup_failure(pod: &Pod, exit: Option<&ContainerStateTerminated>) -> Option<Failure> {
    let staging = pod.container_state(STAGE_CONTAINER).and_then(|state| state.terminated.as_ref());
    if let Some(staging) = staging.filter(|staging| staging.exit_code != 0) {
        let last_line = staging.message.as_deref().and_then(|message| message.trim().lines().last());
        let message =
            format!("its files could not be put in place: {}", last_line.unwrap_or("no cause was given"));
        return Some(Failure::new(Cause::Environment, message));
    }

    if exit
        .and_then(|exit| exit.message.as_ref())
        .is_some_and(|message| message.starts_with(ENVIRONMENT_FAILURE_PREFIX))
    {
        return Some(Failure::new(
            Cause::Environment,
            "the job's environment could not be built; its log has the cause",
        ));
    }

    let message = match exit {
        Some(exit) if exit.reason.as_deref() == Some("StartError") => {
            format!("the command could not be started: {}", exit.message.as_deref().unwrap_or_default())
        }
        Some(_) => return None,
        None => {
            let mut exit_codes = pod
                .init_container_states()
                .filter_map(|(name, state)| Some((name, state.terminated.as_ref()?.exit_code)));
            let (name, code) = exit_codes.find(|(_, code)| *code != 0)?;
            format!("the init container `{name}` exited with code {code}")
        }
    };
    Some(Failure::new(Cause::ExitCode, message))
}
