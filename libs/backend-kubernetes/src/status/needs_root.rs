//! Recognizes a job that cannot work because it is not allowed to be root.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tolvo_model::{
    Cause, Failure, FindingCode, WaitReason, Waiting,
    status::{Ending, Outcome},
};

use crate::{names::ASSIGNED_USER_ANNOTATION, pod::PodExt};

/// Parts of the messages with which Pod Security and the kubelet refuse a container that would be root.
const REFUSALS: [&str; 5] = [
    "runAsUser=0",
    "runAsNonRoot=false",
    "image will run as root",
    "runAsUser breaks non-root policy",
    "cannot verify user is non-root",
];
/// What programs print, in lower case, when they lack a permission.
const DENIALS: [&str; 6] =
    ["permission denied", "operation not permitted", "as root", "be root", "are you root", "superuser"];

/// Explains the cluster's refusal of a pod or a container, if it is about root.
pub(super) fn explain_refusal(message: &str) -> Option<Waiting> {
    REFUSALS.iter().any(|text| message.contains(text)).then(|| {
        let message = format!(
            "the job or its image needs root, which its pod may not have. Kubernetes says: {message}"
        );
        Waiting::new(WaitReason::CannotStart, message).explained_by(FindingCode::NeedsRoot)
    })
}

/// Adds to a command's failure that it may need root, if it was denied something as a user that it had not chosen.
pub(super) fn explain_failure(mut ending: Ending, pod: &Pod) -> Ending {
    let log_tail =
        pod.command_exit().and_then(|exit| exit.message.as_deref()).unwrap_or_default().to_lowercase();
    if let Outcome::Failed(failure) = &mut ending.outcome
        && let Some(user) = pod.annotations().get(ASSIGNED_USER_ANNOTATION)
        && failure.cause == Cause::ExitCode
        && DENIALS.iter().any(|text| log_tail.contains(text))
    {
        let message = format!(
            "{}. It was denied a permission as the user {user}, so its image may need root, which jobs do not get in \
             this namespace",
            failure.message.trim_end_matches('.')
        );
        *failure = Failure { finding: Some(FindingCode::NeedsRoot), ..Failure::new(failure.cause, message) };
    }
    ending
}
