//! Implements the backend's traits. Most calls are passed on to the namespace that they are about.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tolvo_backend::{
    AccessCheck, Backend, Capabilities, Check, CleanupOutcome, ClusterError, ClusterErrorKind, JobFiles,
    Launch, LogRead, LogRequest, OrphanSweep, PollSchedule, PortForwarding, Tunnel, async_trait,
};
use tolvo_model::{
    AttemptName, JobSpec, PortName, State, Timestamp, WaitReason,
    cleanup::PendingCleanup,
    cluster::Inventory,
    identity::RunAs,
    observation::{Observation, SubmitError, SubmitOutcome, WithdrawOutcome},
    record::Attempt,
};

use crate::{
    claim::{ClaimDirectory, Removal},
    cluster::{KubernetesCluster, join_limited},
    manifest,
    names::namespace_of,
    permissions,
};

impl KubernetesCluster {
    /// Observes attempts that are all in the same namespace.
    async fn observe_namespace(&self, attempts: &[&Attempt]) -> Vec<Observation> {
        let Some(first) = attempts.first() else { return Vec::new() };
        let namespace = self.namespace_of(first);
        let observations = namespace.observe(attempts, self.stuck_after).await;

        // Nothing signals a change in why a job waits, such as Kueue's messages.
        let signals_changes = namespace.cache.signals_changes();
        for attempt in attempts {
            if !signals_changes || attempt.state() != State::Running {
                self.schedule.jobs_changed.ask_again(attempt.name.clone());
            }
        }
        observations
    }

    async fn delete_objects(&self, cleanup: &PendingCleanup) -> Result<(), ClusterError> {
        let namespace = self.namespace(&cleanup.access);
        if cleanup.on_claim.is_none() && namespace.holds_files(cleanup.name.as_str()).await? {
            let message = "the job's pod still holds files for its owner to download";
            return Err(ClusterError::new(ClusterErrorKind::NotReady, message));
        }
        Ok(namespace.delete_attempt(cleanup.name.as_str()).await?)
    }
}

#[async_trait]
impl Backend for KubernetesCluster {
    async fn inventory(
        &self,
        grants: &[RunAs],
        previous: Option<&Inventory>,
    ) -> Result<Inventory, ClusterError> {
        self.take_inventory(grants, previous).await
    }

    fn render(&self, launch: &Launch) -> String {
        let job = self.last_known_rules(&launch.assignment).apply(manifest::job(
            launch,
            &self.owner,
            &self.staging,
        ));
        let mut objects = vec![job, manifest::ticket(launch, &self.owner)];
        objects.extend(manifest::dependent_objects(launch));
        serde_saphyr::to_string_multiple(&objects).unwrap_or_else(|error| error.to_string())
    }

    async fn prepare(&self, launch: &Launch) -> Result<(), SubmitError> {
        self.namespace(&launch.assignment.access).prepare(launch).await?;
        self.hold_cache_entries(launch).await
    }

    async fn submit(&self, launches: &[Launch], expires_at: Timestamp) -> Vec<SubmitOutcome> {
        let all_rules = match self.rules_for(launches).await {
            Ok(all_rules) => all_rules,
            Err(error) => {
                let error = SubmitError::later(WaitReason::ClusterUnreachable, error);
                return vec![SubmitOutcome::NotTaken(error); launches.len()];
            }
        };
        let calls = launches.iter().zip(&all_rules).map(|(launch, rules)| async move {
            self.namespace(&launch.assignment.access)
                .create_job(launch, &self.staging, rules, expires_at)
                .await
        });
        join_limited(calls.collect()).await
    }

    async fn observe(&self, attempts: &[&Attempt]) -> Vec<Observation> {
        let mut by_namespace = BTreeMap::<&str, (Vec<usize>, Vec<&Attempt>)>::new();
        for (position, attempt) in attempts.iter().enumerate() {
            let (positions, group) =
                by_namespace.entry(namespace_of(&attempt.assignment.access)).or_default();
            positions.push(position);
            group.push(attempt);
        }

        let (positions, groups): (Vec<_>, Vec<_>) = by_namespace.into_values().unzip();
        let observations = join_all(groups.iter().map(|group| self.observe_namespace(group))).await;
        let by_position: BTreeMap<_, _> =
            positions.into_iter().flatten().zip(observations.into_iter().flatten()).collect();
        by_position.into_values().collect()
    }

    async fn read_logs(&self, requests: &[LogRequest<'_>]) -> Vec<Result<LogRead, ClusterError>> {
        self.log_followers.read(requests, |attempt| self.namespace_of(attempt)).into_iter().map(Ok).collect()
    }

    fn files(&self) -> &dyn JobFiles {
        self
    }

    async fn cancel(&self, attempts: &[&Attempt]) -> Vec<Result<(), ClusterError>> {
        self.cancel_attempts(attempts).await
    }

    async fn withdraw(&self, attempts: &[&Attempt]) -> Vec<Result<WithdrawOutcome, ClusterError>> {
        let calls =
            attempts.iter().map(|attempt| async move { self.namespace_of(attempt).withdraw(attempt).await });
        join_limited(calls.collect()).await
    }

    async fn clean(&self, cleanups: &[&PendingCleanup]) -> Vec<Result<CleanupOutcome, ClusterError>> {
        let deletions =
            join_limited(cleanups.iter().map(|cleanup| self.delete_objects(cleanup)).collect()).await;
        let directories: Vec<_> = cleanups
            .iter()
            .map(|cleanup| ClaimDirectory::new(&cleanup.name, cleanup.on_claim.as_deref()?))
            .collect();
        self.remove_on_claims(deletions.into_iter().zip(directories).collect(), Removal::UnchangedUpload)
            .await
    }

    fn capabilities(&self) -> Capabilities<'_> {
        Capabilities {
            access_check: Some(self),
            directory_holds: Some(self),
            early_staging: Some(self),
            exec: Some(self),
            job_trials: None,
            metered_scheduler: None,
            orphan_sweep: Some(self),
            port_forwarding: Some(self),
            ssh_metrics: None,
            upload_staging: Some(self),
            usage_sampling: Some(self),
            workers: Some(self),
        }
    }

    fn poll_schedule(&self) -> &PollSchedule {
        &self.schedule
    }
}

#[async_trait]
impl PortForwarding for KubernetesCluster {
    async fn connect(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        port: &PortName,
    ) -> Result<Tunnel, ClusterError> {
        let Some(index) = spec.ports.iter().position(|declared| declared == port) else { return Ok(None) };
        self.namespace_of(attempt)
            .forward_port(attempt, 0, manifest::declared_port(&attempt.name, index))
            .await
    }
}

#[async_trait]
impl OrphanSweep for KubernetesCluster {
    async fn sweep(
        &self,
        run_as: &RunAs,
        known: &BTreeSet<AttemptName>,
        cutoff: Timestamp,
    ) -> Result<(), ClusterError> {
        let namespace = self.namespace(run_as);
        if namespace.may_have_orphans(known, cutoff).await? {
            namespace.delete_orphans(known, cutoff).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl AccessCheck for KubernetesCluster {
    async fn check_access(&self, identities: &[RunAs]) -> Vec<Check> {
        let calls = identities.iter().map(|run_as| async move {
            let queue = if let RunAs::Namespace { queue, .. } = run_as { queue.as_deref() } else { None };
            self.namespace(run_as).check_access(queue).await
        });
        let mut checks = join_limited(calls.collect()).await.concat();
        checks.extend(permissions::check_cluster_wide_watches(&self.connection).await);
        checks.extend(self.check_site(identities).await);
        checks
    }
}
