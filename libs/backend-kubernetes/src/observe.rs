//! Answers a poll from the cache, and confirms with a direct read each result that could not be undone.
//!
//! Jobs and pods have separate watches, and either can lag. A late event must only ever delay a result.

use std::time::Duration;

use k8s_openapi::api::{batch::v1::Job, core::v1::Event};
use tolvo_backend::ClusterError;
use tolvo_model::{
    State, Timestamp,
    observation::{NativePhase, NativeStatus, Observation},
    record::Attempt,
};

use crate::{
    error::ApiError,
    namespace::Namespace,
    pod::PodExt,
    snapshot::{Snapshot, is_suspended},
    status,
};

impl Namespace {
    /// Observes attempts that are all in this namespace.
    pub(crate) async fn observe(&self, attempts: &[&Attempt], stuck_after: Duration) -> Vec<Observation> {
        let cached = match self.cached_snapshot(attempts).await {
            Ok(snapshot) => snapshot,
            Err(error) => return vec![poll_failure(error); attempts.len()],
        };
        let now = Timestamp::now();
        let trusted_status = |attempt: &&Attempt| {
            status::of_attempt(attempt, &cached, stuck_after, now)
                .filter(|status| !needs_confirmation(attempt, status, &cached, now))
        };
        let statuses: Vec<Option<NativeStatus>> = attempts.iter().map(trusted_status).collect();

        let unconfirmed: Vec<&Attempt> = attempts
            .iter()
            .zip(&statuses)
            .filter_map(|(attempt, status)| status.is_none().then_some(*attempt))
            .collect();
        if unconfirmed.iter().any(|attempt| attempt.stuck_since.is_some() && attempt.stop.is_none()) {
            self.cache.clear_explanations();
        }
        let direct = self.direct_snapshot(&unconfirmed).await;

        let mut observations = Vec::new();
        for (attempt, status) in attempts.iter().zip(statuses) {
            observations.push(match (status, &direct) {
                (Some(status), _) => self.conclude(attempt, status, &cached).await,
                (None, Err(error)) => poll_failure(error.clone()),
                (None, Ok(direct)) => match status::of_attempt(attempt, direct, stuck_after, now) {
                    Some(status) => self.conclude(attempt, status, direct).await,
                    None => self.observe_missing(attempt).await.unwrap_or_else(poll_failure),
                },
            });
        }
        observations
    }

    /// An attempt's end is reported only once its command cannot start again.
    async fn conclude(&self, attempt: &Attempt, status: NativeStatus, snapshot: &Snapshot) -> Observation {
        let prevented = self.prevent_restart(attempt, &status, snapshot).await;
        prevented.map_or_else(poll_failure, |()| status.into())
    }

    /// Observes an attempt for which a direct read has found neither a Job nor a pod.
    async fn observe_missing(&self, attempt: &Attempt) -> Result<Observation, ApiError> {
        let absent = |trace| Observation::Absent { trace, grace: Duration::ZERO };
        if attempt.native_id.is_some() {
            return Ok(absent(attempt.native_id.clone()));
        }

        // The Job's creation was never confirmed. Its events show whether it existed and has been deleted since.
        let selector = format!("involvedObject.kind=Job,involvedObject.name={}", attempt.name);
        if self.list_by_fields::<Event>(&selector).await?.is_empty() {
            return Ok(absent(None));
        }
        // The Job may also have been created after it was looked for.
        Ok(match self.find::<Job>(attempt.name.as_str()).await? {
            Some(_) => Observation::PollFailed("the job has only just arrived".to_owned()),
            None => absent(Some(attempt.name.to_string())),
        })
    }
}

fn poll_failure(error: ApiError) -> Observation {
    Observation::PollFailed(ClusterError::from(error).into_message())
}

/// Whether a status from the cache would end the attempt, stop it or count a restart, and could be out of date.
fn needs_confirmation(attempt: &Attempt, status: &NativeStatus, cached: &Snapshot, now: Timestamp) -> bool {
    let is_running = attempt.state() == State::Running;
    match &status.phase {
        NativePhase::Ended(_) => !has_only_final_pods(attempt, cached),
        NativePhase::Stuck(_, deadline) => {
            let stops_at = attempt.stuck_since.and_then(|since| since.checked_add(deadline.after).ok());
            is_running || (attempt.stop.is_none() && stops_at.is_some_and(|time| time <= now))
        }
        NativePhase::Pending(_) => is_running,
        // The cache may still show the run that a requeue has ended.
        NativePhase::Running => !is_running && attempt.started_at.is_some(),
        NativePhase::Undecided | NativePhase::Unconfirmed { .. } | NativePhase::Refused(_) => false,
    }
}

/// Whether every pod of the attempt has ended by itself. No later event can then change how the attempt ended.
fn has_only_final_pods(attempt: &Attempt, cached: &Snapshot) -> bool {
    let name = attempt.name.as_str();
    cached.jobs.get(name).is_some_and(|job| !is_suspended(job))
        && cached.pods.get(name).is_some_and(|pods| {
            pods.len() >= attempt.assignment.ranks as usize && pods.values().all(PodExt::has_ended_by_itself)
        })
}
