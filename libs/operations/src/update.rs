//! Changes the request of a job that has not started.

use tolvo_api::JobUpdate;
use tolvo_model::{
    FieldError, JobSpec, Placement, Resources, Timestamp,
    record::{Job, MAX_UPDATES_KIB, Update},
    size_limits::json_size,
    transition::Change,
};
use tolvo_routing::{Admitted, Ledger, NoFit};

use crate::{Error, Scope, request::validate_spec};

const MAX_UPDATES_PER_JOB: usize = 20;

impl Scope {
    /// Refuses a caller who may not update the job. See [`Self::authorize`] for why a handler calls this.
    pub async fn authorize_update(&self, id: &str) -> Result<(), Error> {
        self.load_job_to_change(id, "update").await.map(drop)
    }

    /// A job that waits in a cluster is withdrawn and placed again, unless only its priority changes.
    #[tracing::instrument(skip(self, update), fields(project = %self.project_name, user = %self.user()))]
    pub async fn update(&self, id: &str, update: JobUpdate) -> Result<tolvo_api::Job, Error> {
        let mut job = self.load_job_to_change(id, "update").await?;
        let key = job.submission.key();
        check_update(&update).map_err(|error| Error::InvalidSpec(vec![error]))?;
        let mut overrides = JobSpec {
            resources: update.resources.unwrap_or_default(),
            placement: update.placement.unwrap_or_default(),
            priority: update.priority,
            array: update.array,
            ..JobSpec::default()
        };

        self.operations.sealer.open_job(&mut job.submission)?;
        let mut spec = job.submission.spec.clone();
        if overrides.array.is_some() && !spec.is_array() {
            return Err(Error::invalid_spec("array", "the job is not an array"));
        }
        spec.override_with(overrides.clone());
        let spec = validate_spec(&spec)?;

        // An update that changes nothing succeeds at any time, so that a request is safe to repeat.
        if spec == job.submission.spec {
            return self.load_job_view(&key).await;
        }
        if !job.progress.is_open_to_updates() {
            return Err(Error::AlreadyStarted(key.id));
        }
        if job.progress.updates.len() >= MAX_UPDATES_PER_JOB {
            return Err(Error::invalid("", format_args!("a job may be updated {MAX_UPDATES_PER_JOB} times")));
        }

        let Admitted { warnings, site: pinned_cluster } = self.admit_update(&job, &spec).await?;
        self.check_budget(&spec, Some(&job)).await?;

        // A submission never changes, so an update that first pins the job to a site must name that cluster.
        // Any other update must leave the placement alone, or the job would lose its place in a queue.
        if overrides.resources != Resources::default() || overrides.placement != Placement::default() {
            overrides.placement.clusters.extend(pinned_cluster);
        }

        let update = Update::new(overrides, warnings);
        if !job.progress.has_room_for(&update) {
            let rule = format!("the updates of one job may have {MAX_UPDATES_KIB} KiB together");
            return Err(Error::invalid("", rule));
        }
        self.check_record_limits(&job.submission.user, json_size(&update)).await?;

        let change = Change::Update(Box::new(update));
        if !self.apply_change("update_job", &job, &change).await? {
            return Err(Error::AlreadyStarted(key.id));
        }
        tracing::info!("updated");
        self.load_job_view(&key).await
    }

    /// Refuses the new spec if no pool can ever run it.
    async fn admit_update(&self, job: &Job, spec: &JobSpec) -> Result<Admitted, Error> {
        let statuses = self.operations.cluster_statuses().await?;
        let ledger = Ledger::new(&statuses, Timestamp::now());
        let router = self.router(&ledger)?;

        let unknown_names = router.unknown_names(spec);
        if !unknown_names.is_empty() {
            return Err(Error::InvalidSpec(unknown_names));
        }
        router.admit_update(job, spec).map_err(|no_fit| match no_fit {
            NoFit::Never(reason) => Error::CannotRun(reason, Vec::new()),
            NoFit::UnseenClusters(unseen) => Error::ClusterUnseen(unseen),
        })
    }
}

/// Refuses an update of an array's indices or workers. Only its `max_parallel` can change.
pub fn check_update(update: &JobUpdate) -> Result<(), FieldError> {
    match &update.array {
        Some(array) if array.indices.is_some() || array.part_of.is_some() => {
            Err(not_updatable("array.indices"))
        }
        Some(array) if array.workers.is_some() => Err(not_updatable("array.workers")),
        Some(array) if array.worker_time.is_some() => Err(not_updatable("array.worker_time")),
        _ => Ok(()),
    }
}

/// Returns the error for a field of a spec that no update can change.
pub fn not_updatable(field: &str) -> FieldError {
    FieldError::new(
        field,
        "cannot be updated; only `resources`, `placement`, `priority` and `array.max_parallel` can",
    )
}
