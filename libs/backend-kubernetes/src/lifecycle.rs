//! Creates and deletes the objects of an attempt.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret, Service},
};
use kube::ResourceExt;
use serde_json::json;
use tolvo_backend::{ClusterError, Launch};
use tolvo_model::{
    AttemptName, Timestamp, WaitReason,
    observation::{SubmitError, SubmitOutcome},
};

use crate::{
    error::ApiError,
    exec::CollectorCommand,
    manifest::{self, SiteRules, StagingConfig},
    names::COLLECT_CONTAINER,
    namespace::{Namespace, NamespacedKind},
    pod::PodExt,
};

/// When objects were created, by their names.
type CreationTimes = HashMap<String, Option<Timestamp>>;

impl Namespace {
    /// Creates every object of the attempt except its Job.
    pub(crate) async fn prepare(&self, launch: &Launch) -> Result<(), SubmitError> {
        self.create_ticket_and_dependents(launch).await.map_err(|error| {
            definite_submit_error(&error).unwrap_or_else(|| ClusterError::from(error).into_submit_error())
        })
    }

    /// The ticket owns the other objects, so Kubernetes deletes them together with it.
    async fn create_ticket_and_dependents(&self, launch: &Launch) -> Result<(), ApiError> {
        let ticket_uid = self.create::<ConfigMap>(manifest::ticket(launch, &self.owner)).await?;
        for mut object in manifest::dependent_objects(launch) {
            object["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": launch.name, "uid": ticket_uid}]);
            match object["kind"].as_str() {
                Some("Secret") => self.create::<Secret>(object).await?,
                Some("Service") => self.create::<Service>(object).await?,
                _ => self.create::<ConfigMap>(object).await?,
            };
        }
        Ok(())
    }

    pub(crate) async fn create_job(
        &self,
        launch: &Launch,
        staging: &StagingConfig,
        rules: &SiteRules,
        expires_at: Timestamp,
    ) -> SubmitOutcome {
        if Timestamp::now() >= expires_at {
            return SubmitOutcome::NotTaken(SubmitError::later(
                WaitReason::Unconfirmed,
                "the request expired before it was sent",
            ));
        }
        match self.create::<Job>(rules.apply(manifest::job(launch, &self.owner, staging))).await {
            Ok(_) => SubmitOutcome::Accepted { native_id: launch.name.to_string() },
            Err(error) => match definite_submit_error(&error) {
                Some(submit_error) => SubmitOutcome::NotTaken(submit_error),
                None => SubmitOutcome::Unknown(ClusterError::from(error).into_message()),
            },
        }
    }

    /// Deletes the ticket. After this, no pod of the attempt can start.
    pub(crate) async fn delete_ticket(&self, attempt: &str) -> Result<(), ApiError> {
        self.delete::<ConfigMap>(attempt).await
    }

    /// Deletes all objects of the attempt, beginning with its ticket.
    pub(crate) async fn delete_attempt(&self, attempt: &str) -> Result<(), ApiError> {
        self.delete_ticket(attempt).await?;
        self.delete::<Job>(attempt).await?;
        // Somebody else may have deleted the Job and orphaned its pods.
        for pod in self.pods_of(attempt).await? {
            self.delete::<Pod>(&pod.name_any()).await?;
        }
        Ok(())
    }

    /// Whether a pod of the attempt has ended its command and still holds its files. No gateway will collect them any
    /// more, so such a pod is told to wait only for the staging timeout.
    pub(crate) async fn holds_files(&self, attempt: &str) -> Result<bool, ApiError> {
        let mut pods = self.pods_running(attempt, COLLECT_CONTAINER).await?;
        pods.retain(Pod::has_ended);
        for pod in &pods {
            if let Err(error) = self.notify(pod, CollectorCommand::Shorten).await {
                tracing::debug!(attempt, error = error.detail(), "cannot shorten a pod's wait");
            }
        }
        Ok(!pods.is_empty())
    }

    /// Whether the cache shows anything that [`Self::delete_orphans`] might delete.
    pub(crate) async fn may_have_orphans(
        &self,
        known: &BTreeSet<AttemptName>,
        cutoff: Timestamp,
    ) -> Result<bool, ApiError> {
        let max_age = self.cache.list_interval();
        let jobs = self.cache.jobs.read(max_age, |jobs| {
            let own_jobs = jobs.values().filter(|job| self.owner.owns(job.labels()));
            own_jobs.map(|job| (job.name_any(), job.creation_timestamp().map(|time| time.0))).collect()
        });
        let jobs: CreationTimes = jobs.await?;
        let tickets = self.cache.tickets.read(max_age, |tickets| {
            tickets.iter().map(|(name, created_at)| (name.to_owned(), *created_at)).collect()
        });
        Ok(!unpaired(&jobs, &tickets.await?, known, cutoff).is_empty())
    }

    /// Deletes each ticket without a Job and each Job without a ticket, if it is older than `cutoff` and not `known`.
    ///
    /// Such a ticket was never used, and such a Job can never start. An unknown Job that has its ticket is left alone,
    /// because it may be real work, for example after the store was restored from a backup.
    pub(crate) async fn delete_orphans(
        &self,
        known: &BTreeSet<AttemptName>,
        cutoff: Timestamp,
    ) -> Result<(), ApiError> {
        let jobs = self.creation_times::<Job>().await?;
        let tickets = self.creation_times::<ConfigMap>().await?;

        for name in unpaired(&jobs, &tickets, known, cutoff) {
            // A pod that holds files which could not be stored has no ticket either, and must stay.
            if self.holds_files(name).await? {
                continue;
            }
            tracing::info!(namespace = self.name, name, "removing an orphan");
            self.delete_attempt(name).await?;
        }
        Ok(())
    }

    /// Returns when each of this gateway's objects of a kind was created, by the object's name.
    async fn creation_times<K: NamespacedKind>(&self) -> Result<CreationTimes, ApiError> {
        let objects: Vec<K> = self.list_by_labels(&self.owner.label_selector()).await?;
        Ok(objects
            .iter()
            .map(|object| (object.name_any(), object.creation_timestamp().map(|time| time.0)))
            .collect())
    }
}

/// Returns the names that have only a Job or only a ticket, are older than `cutoff`, and are not `known`.
fn unpaired<'a>(
    jobs: &'a CreationTimes,
    tickets: &'a CreationTimes,
    known: &BTreeSet<AttemptName>,
    cutoff: Timestamp,
) -> Vec<&'a str> {
    let is_orphan = |(name, created_at): &(&String, &Option<Timestamp>)| {
        let is_paired = jobs.contains_key(*name) && tickets.contains_key(*name);
        let is_old = created_at.is_some_and(|created_at| created_at < cutoff);
        !is_paired && is_old && !known.contains(name.as_str())
    };
    jobs.iter().chain(tickets).filter(is_orphan).map(|(name, _)| name.as_str()).collect()
}

/// Converts an error that proves that the object was not created. Returns `None` if it may have been created anyway.
fn definite_submit_error(error: &ApiError) -> Option<SubmitError> {
    match error.status_code()? {
        403 if error.to_string().contains("quota") => Some(SubmitError::later(WaitReason::Quota, error)),
        401 | 409 | 429 => Some(SubmitError::later(WaitReason::ClusterUnreachable, error)),
        400 | 403 | 404 | 413 | 422 => Some(SubmitError::Refused(error.to_string())),
        _ => None,
    }
}
