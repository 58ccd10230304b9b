//! The entries of the cleanup queue, which say what a closed attempt has left in its cluster.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    identity::RunAs,
    names::{AttemptName, ClusterName},
    record::{Assignment, Attempt, Progress},
    steps::AttemptStep,
};

/// An attempt that needs the step [`AttemptStep::CleanUp`]. The entry is stored apart from the job's record, so that
/// the record needs no more work once the log and the outputs are copied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingCleanup {
    pub name: AttemptName,
    pub cluster: ClusterName,
    pub access: RunAs,
    /// How often the attempt was submitted. If it was more than once, a copy may still wait in the cluster's queue.
    pub sends: u32,
    pub sends_expire_at: Timestamp,
    pub ended_at: Timestamp,
    /// Whether the job's record counts the files in the attempt's working directory. If not, cleanup adds them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_measured: bool,
    /// Whether the attempt keeps its resources until it is cleaned up. If so, `keep_finished` does not apply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_resources: bool,
    /// The attempt's assignment, if its working directory is on a claim. Cleanup needs it to start a pod there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_claim: Option<Box<Assignment>>,
}

impl PendingCleanup {
    pub fn of(attempt: &Attempt, ended_at: Timestamp) -> Self {
        Self {
            name: attempt.name.clone(),
            cluster: attempt.assignment.cluster.clone(),
            access: attempt.assignment.access.clone(),
            sends: attempt.sends,
            sends_expire_at: attempt.sends_expire_at,
            ended_at,
            holds_resources: attempt.holds_resources,
            is_measured: attempt.outputs.as_ref().is_some_and(|outputs| outputs.working_files.is_some()),
            on_claim: attempt.assignment.work_claim.is_some().then(|| Box::new(attempt.assignment.clone())),
        }
    }

    /// Returns the time from which `keep_finished` is counted. The queue is ordered by it.
    pub fn kept_since(&self) -> Timestamp {
        if self.holds_resources { Timestamp::MIN } else { self.ended_at }
    }

    /// Returns whether the cleanup is due on a cluster that keeps finished jobs for `keep_finished`. It also waits
    /// until every submission has expired, because the objects that it removes are what stops a late copy from running.
    pub fn may_be_cleaned(&self, keep_finished: Duration, now: Timestamp) -> bool {
        // An attempt that holds resources has arrived, so if it was submitted only once, no copy is on its way.
        let no_copy_can_arrive = self.sends_expire_at <= now || (self.holds_resources && self.sends == 1);
        self.kept_since().checked_add(keep_finished).is_ok_and(|due| due <= now) && no_copy_can_arrive
    }
}

impl Progress {
    /// Returns an entry for each attempt that needs its cleanup, and did not need it in `before`.
    pub fn new_cleanups(&self, before: &Self) -> Vec<PendingCleanup> {
        let needs_cleanup = |attempt: &Attempt| attempt.needs(AttemptStep::CleanUp);
        self.attempts_since(before)
            .filter(|(_, attempt, earlier)| needs_cleanup(attempt) && !earlier.is_some_and(needs_cleanup))
            .filter_map(|(_, attempt, _)| Some(PendingCleanup::of(attempt, attempt.ending()?.at)))
            .collect()
    }
}
