//! Reaches the working directories on a grant's claim.
//!
//! The gateway cannot mount a claim. While an attempt's own pod waits for collection, it reads the files there. After
//! that it starts a small pod, which exits by itself when it is no longer used.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::TryStreamExt;
use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use tokio::time::{Instant, sleep};
use tolvo_backend::{CleanupOutcome, ClusterError, ClusterErrorKind};
use tolvo_files::{ByteStream, FileScript};
use tolvo_model::{
    AttemptName,
    record::{Assignment, Attempt, WorkClaim},
};

use crate::{
    admission::Answers,
    cluster::{KubernetesCluster, join_limited},
    exec::CollectorCommand,
    manifest::{ClaimJob, ClaimScope},
    names::{CLAIM_CONTAINER, CLAIM_JOB_LABEL, attempt_directory, namespace_of},
    pod::PodExt,
};

const POD_START_TIMEOUT: Duration = Duration::from_secs(25);
const POD_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// An attempt's directory on a claim.
#[derive(Clone, Copy)]
pub(crate) struct ClaimDirectory<'a> {
    attempt: &'a AttemptName,
    assignment: &'a Assignment,
    claim: &'a WorkClaim,
}

impl<'a> ClaimDirectory<'a> {
    /// Returns `None` if the attempt's working directory is not on a claim.
    pub(crate) fn new(attempt: &'a AttemptName, assignment: &'a Assignment) -> Option<Self> {
        Some(Self { attempt, assignment, claim: assignment.work_claim.as_ref()? })
    }

    pub(crate) fn of(attempt: &'a Attempt) -> Option<Self> {
        Self::new(&attempt.name, &attempt.assignment)
    }

    /// Returns the working directory as users see it: the claim's name, and the path in the claim.
    pub(crate) fn display_path(self) -> String {
        format!("{}:{}/work", self.claim.name, attempt_directory(self.attempt))
    }
}

/// Which files are removed from a directory.
#[derive(Clone, Copy)]
pub(crate) enum Removal {
    UnchangedUpload,
    Everything,
}

impl KubernetesCluster {
    /// Runs `script` in the directory `start` of the working directory. Returns `None` if the working directory is gone.
    pub(crate) async fn select_on_claim(
        &self,
        attempt: &Attempt,
        start: &str,
        script: &FileScript,
    ) -> Result<Option<ByteStream>, ClusterError> {
        let Some(directory) = ClaimDirectory::of(attempt).filter(|_| attempt.started_at.is_some()) else {
            return Ok(None);
        };
        let namespace = self.namespace_of(attempt);

        // Once the files are collected, the attempt's own pods are about to exit.
        if attempt.has_files_to_collect()
            && let Some((pod, others)) = namespace.collectors(attempt.name.as_str()).await?.split_first()
        {
            self.stop_other_ranks(attempt, others).await?;
            return namespace.gather(pod, start, script).await.map(Some);
        }

        // The directory is looked for first, because a pod that mounts a missing directory creates it.
        let pod = self.claim_pod(directory, ClaimScope::Whole).await?;
        if namespace.ask(&pod, CLAIM_CONTAINER, vec!["exists", &attempt_directory(&attempt.name)]).await?
            != "yes"
        {
            return Ok(None);
        }
        let pod = self.claim_pod(directory, ClaimScope::JobOf(&attempt.name)).await?;
        let mut arguments = vec!["select", attempt.name.as_str(), start, script.source()];
        arguments.extend(script.arguments().iter().map(String::as_str));
        namespace.stream(&pod, CLAIM_CONTAINER, arguments).await.map(Some)
    }

    /// Waits until no rank writes to the shared directory any more. Some may still run after another has failed.
    async fn stop_other_ranks(&self, attempt: &Attempt, others: &[Pod]) -> Result<(), ClusterError> {
        let namespace = self.namespace_of(attempt);
        let running: Vec<&Pod> = others.iter().filter(|pod| !pod.has_ended()).collect();
        if !running.is_empty() {
            namespace.notify_collectors(attempt, CollectorCommand::Stop).await?;
        }
        for pod in running {
            // A collector runs a script only when its command has stopped.
            let reply = namespace.gather(pod, "", &FileScript::measure()).await?;
            reply.try_for_each(async |_| Ok(())).await.map_err(|error| {
                ClusterError::new(ClusterErrorKind::NotReady, "a node has not stopped yet").with_source(error)
            })?;
        }
        Ok(())
    }

    /// Removes files from the directories that are on a claim, and says whether any remain in each. A directory comes
    /// with the result of ending its pods, and is left alone if that has failed. The results are in the same order.
    pub(crate) async fn remove_on_claims(
        &self,
        directories: Vec<(Result<(), ClusterError>, Option<ClaimDirectory<'_>>)>,
        removal: Removal,
    ) -> Vec<Result<CleanupOutcome, ClusterError>> {
        // Each pod is waited for once, however many directories need it.
        let mut pods = BTreeMap::new();
        let mut removals = Vec::new();
        for (pods_ended, directory) in directories {
            let mut target = None;
            if let Some(directory) = directory.filter(|_| pods_ended.is_ok()) {
                let key = (
                    namespace_of(&directory.assignment.access),
                    self.claim_job(directory, ClaimScope::Whole).name,
                );
                let pod = match pods.entry(key) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(unknown) => {
                        let pod = self.claim_pod(directory, ClaimScope::Whole).await;
                        unknown.insert(pod.map(Arc::new).map_err(|error| error.detail()))
                    }
                };
                target = Some((directory, pod.clone()));
            }

            removals.push(async move {
                pods_ended?;
                let Some((directory, pod)) = target else { return Ok(CleanupOutcome::NothingRemains) };
                let pod = pod.map_err(|detail| ClusterError::new(ClusterErrorKind::NotReady, detail))?;
                self.remove_in_pod(&pod, directory, removal).await
            });
        }
        join_limited(removals).await
    }

    async fn remove_in_pod(
        &self,
        pod: &Pod,
        directory: ClaimDirectory<'_>,
        removal: Removal,
    ) -> Result<CleanupOutcome, ClusterError> {
        let namespace = self.namespace(&directory.assignment.access);
        let subcommand = match removal {
            Removal::UnchangedUpload => "prune",
            Removal::Everything => "remove",
        };
        let path = attempt_directory(directory.attempt);
        let cache_size = (self.staging.cache_size.bytes() / 1024).to_string();
        let remaining = namespace.ask(pod, CLAIM_CONTAINER, vec![subcommand, &path, &cache_size]).await?;

        // A pod that has mounted the job's directory would not see the one that a later task creates in its place.
        if remaining == "nothing" {
            namespace
                .delete::<Job>(&self.claim_job(directory, ClaimScope::JobOf(directory.attempt)).name)
                .await?;
        }
        Ok(if remaining == "attempt" { CleanupOutcome::FilesRemain } else { CleanupOutcome::NothingRemains })
    }

    fn claim_job(&self, directory: ClaimDirectory, scope: ClaimScope) -> ClaimJob {
        ClaimJob::new(directory.assignment, directory.claim, scope, &self.staging)
    }

    /// Returns a running pod that has the claim mounted, and starts one if necessary.
    pub(crate) async fn claim_pod(
        &self,
        directory: ClaimDirectory<'_>,
        scope: ClaimScope<'_>,
    ) -> Result<Pod, ClusterError> {
        let namespace = self.namespace(&directory.assignment.access);
        let job = self.claim_job(directory, scope);
        let selector = format!("{CLAIM_JOB_LABEL}={}", job.name);
        let deadline = Instant::now() + POD_START_TIMEOUT;
        loop {
            let mut pods: Vec<Pod> = namespace.list_by_labels(&selector).await?;
            pods.retain(|pod| !pod.is_deleted());
            // A pod may have exited since its status was written. One that answers starts its idle time again.
            if let Some(pod) = pods.iter().find(|pod| pod.is_running(CLAIM_CONTAINER))
                && namespace.ask(pod, CLAIM_CONTAINER, vec!["exists", "."]).await.is_ok()
            {
                return Ok(pod.clone());
            }
            if Instant::now() >= deadline {
                return Err(not_started(&job.name, directory.claim, pods.last()));
            }
            // The name stays in use until Kubernetes has removed a Job that has just ended.
            if pods.is_empty() && namespace.find::<Job>(&job.name).await?.is_none() {
                let rules = self.namespace_rules(directory.assignment, &mut Answers::default()).await?;
                namespace.create::<Job>(rules.apply(job.manifest.clone())).await?;
            }
            sleep(POD_POLL_INTERVAL).await;
        }
    }
}

fn not_started(job: &str, claim: &WorkClaim, pod: Option<&Pod>) -> ClusterError {
    let reason = match pod {
        None => "it waits for Kueue or a quota, or a policy has refused its pod",
        Some(pod) => {
            let unscheduled =
                pod.condition("PodScheduled", "False").and_then(|condition| condition.message.as_deref());
            let waiting = pod
                .container_state(CLAIM_CONTAINER)
                .and_then(|state| state.waiting.as_ref()?.reason.as_deref());
            unscheduled.or(waiting).unwrap_or("its pod does not answer")
        }
    };
    let message =
        format!("the Job `{job}`, which reads the claim `{}`, has not started yet: {reason}", claim.name);
    ClusterError::new(ClusterErrorKind::NotReady, message)
}
