//! Recognises a command that has finished although its pod was evicted, so that it is not run again.
//!
//! A kubelet does not update the status of a pod that is terminating. An exit in the grace period shows only in the
//! pod's last state, just before the pod disappears.

use k8s_openapi::api::core::v1::Pod;
use tolvo_model::{Timestamp, record::Attempt, status::Ending};

use super::outcome;
use crate::{names::queue_of, pod::PodExt, snapshot::Snapshot};

/// A run whose command came to its own end, and of which some pods were evicted.
pub(crate) struct FinishedRun {
    pub(super) started_at: Option<Timestamp>,
    pub(super) ending: Ending,
}

pub(crate) fn finished_run(attempt: &Attempt, snapshot: &Snapshot) -> Option<FinishedRun> {
    let name = attempt.name.as_str();
    let last_started = |rank| {
        let candidates = [&snapshot.pods, &snapshot.deleted_pods].map(|pods| pods.get(name)?.get(&rank));
        candidates.into_iter().flatten().filter(|pod| pod.has_started()).max_by_key(|pod| pod.started_at())
    };
    let pods: Vec<&Pod> = (0..attempt.assignment.ranks).filter_map(last_started).collect();
    if !pods.iter().any(|pod| pod.is_deleted()) {
        return None;
    }

    // A command with a checkpoint may have saved it and exited with 0, although its work is not done.
    let exit_code = |pod: &Pod| pod.command_exit().map(|exit| exit.exit_code);
    let started_at = pods.iter().filter_map(|pod| pod.started_at()).min();
    if attempt.assignment.has_checkpoint
        && pods.iter().all(|pod| pod.has_ended())
        && let Some(pod) = pods
            .iter()
            .find(|pod| pod.is_deleted() && !ended_before_eviction(pod) && exit_code(pod) == Some(0))
    {
        return Some(FinishedRun { started_at, ending: outcome::ending(None, Some(pod)) });
    }

    // Where the Job would be run again, an exit with 0 in the grace period counts too, as it does for Kubernetes.
    let conditions = snapshot.jobs.get(name).and_then(|job| job.status.as_ref()?.conditions.as_ref());
    let was_suspended = conditions.into_iter().flatten().any(|condition| condition.type_ == "Suspended");
    let would_restart =
        attempt.stop.is_none() && (was_suspended || queue_of(&attempt.assignment.access).is_some());
    let has_succeeded = |pod: &&Pod| {
        exit_code(pod) == Some(0) && (would_restart || !pod.is_deleted() || ended_before_eviction(pod))
    };

    let deciding_pod = if pods.len() == attempt.assignment.ranks as usize && pods.iter().all(has_succeeded) {
        pods.iter().max_by_key(|pod| finished_at(pod))?
    } else {
        let failed = pods.iter().filter(|pod| exit_code(pod) != Some(0) && ended_before_eviction(pod));
        failed.min_by_key(|pod| finished_at(pod))?
    };
    let ending = outcome::early_ending(&without_eviction(deciding_pod), attempt);
    Some(FinishedRun { started_at, ending })
}

fn finished_at(pod: &Pod) -> Option<Timestamp> {
    Some(pod.command_exit()?.finished_at.as_ref()?.0)
}

/// Whether the command had ended when the pod's deletion was requested.
fn ended_before_eviction(pod: &Pod) -> bool {
    // The deletion timestamp is the end of the grace period. The kubelet's own final deletion has none, and moves it.
    let grace = pod.metadata.deletion_grace_period_seconds.filter(|seconds| *seconds > 0);
    let deadline = pod.metadata.deletion_timestamp.as_ref().map(|time| time.0.as_second());
    let requested_at = deadline.zip(grace).map(|(deadline, grace)| deadline.saturating_sub(grace));
    let ended_at = finished_at(pod).map(Timestamp::as_second);
    ended_at.zip(requested_at).is_some_and(|(ended_at, requested_at)| {
        ended_at < requested_at || (ended_at == requested_at && pod.has_files_to_save())
    })
}

fn without_eviction(pod: &Pod) -> Pod {
    let mut pod = pod.clone();
    pod.metadata.deletion_timestamp = None;
    if let Some(conditions) = pod.status.as_mut().and_then(|status| status.conditions.as_mut()) {
        conditions.retain(|condition| condition.type_ != "DisruptionTarget");
    }
    pod
}
