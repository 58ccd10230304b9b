//! Recognises a pod whose command has succeeded while the other ranks of its job still run.
//!
//! Such a pod only holds its files, so it is not ready. Kueue requeues a Job unless each of its pods is ready or has
//! succeeded, which would run the finished command again. The gateway therefore saves the files, and lets the pod end.

use k8s_openapi::api::core::v1::Pod;
use tolvo_model::{Timestamp, record::Attempt};

use crate::{names::queue_of, pod::PodExt};

/// Ranks mostly end together, and their files are then collected once and not saved first.
const SAVE_DELAY_SECONDS: i64 = 5;

/// Returns whether the files of `pod` are to be saved now, although its attempt goes on.
pub(crate) fn finished_early(attempt: &Attempt, pod: &Pod, now: Timestamp) -> bool {
    let finished_at =
        pod.command_exit().filter(|exit| exit.exit_code == 0).and_then(|exit| exit.finished_at.as_ref());
    // If the files did not fit, the pod stays, because it has the only whole copy.
    let could_not_be_stored = attempt
        .saved_files_of(pod.rank())
        .is_some_and(|saved| saved.not_stored.is_some() && Some(saved.saved_at) > pod.started_at());

    attempt.assignment.ranks > 1
        && queue_of(&attempt.assignment.access).is_some()
        && pod.holds_only_copy_of_files()
        && finished_at.is_some_and(|time| now.duration_since(time.0).as_secs() >= SAVE_DELAY_SECONDS)
        && !could_not_be_stored
}
