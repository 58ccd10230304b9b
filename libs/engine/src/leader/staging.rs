//! Copies the files of one account's jobs to its cluster, and builds their environments, before they are submitted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};
use tolvo_backend::{
    BuildFiles, CacheEntry, ClusterError, EarlyStaging, Launch, Layer, LayerKind, StagedLayer,
};
use tolvo_files::TransferProgress;
use tolvo_model::{
    ByteSize, InputSource, JobId, PoolName, WaitReason, locality::CachedData, observation::SubmitError,
    record::Task,
};

use super::Leader;
use crate::{
    layers::LayerFinder,
    single_flight::{SharedByKey, SingleFlight},
};

/// Large and small transfers have separate limits, so that a data set does not delay an edited script.
const MAX_CONCURRENT_TRANSFERS: usize = 2;
const MAX_CONCURRENT_BUILDS: usize = 2;
const MIN_LARGE_BYTES: u64 = 64 << 20;
/// A cluster keeps an unused layer for two minutes. If copying all layers takes longer than this, they are checked again.
const MAX_STAGING_TIME: Duration = Duration::from_secs(30);
const MAX_PASSES: u32 = 3;
/// A pool that has answered this often in a row that it cannot take some files is not tried again for their job.
const MAX_FAILURES: u32 = 10;
const MAX_COUNTED_ENTRIES: usize = 1000;
const PROGRESS_STEP_PERCENT: u64 = 5;

/// What a launch needs besides its record and its secrets.
#[derive(Clone, Default)]
pub(super) struct LaunchFiles {
    pub(super) layers: Vec<Layer>,
    pub(super) build_files: BuildFiles,
    pub(super) failed_build: Option<String>,
}

/// What a job is waiting for while its files are prepared.
#[derive(Default)]
pub(super) enum Activity {
    #[default]
    Finding,
    Copying {
        label: String,
        size: u64,
        progress: Arc<TransferProgress>,
    },
    Building,
}

impl Activity {
    /// The text changes rarely, because each change is written to the job's record.
    pub(super) fn describe(&self, leader: &Leader) -> String {
        let cluster = leader.cluster;
        match self {
            Self::Finding => "its files are being looked up".to_owned(),
            Self::Building => format!("its environment is being built on the login host of {cluster}"),
            Self::Copying { label, size, progress } => {
                let percent = (progress.done().saturating_mul(100) / size.max(&1)).min(99);
                let rounded = percent - percent % PROGRESS_STEP_PERCENT;
                format!(
                    "{label} is being copied to {cluster}: {rounded}% of {}",
                    ByteSize::from_bytes(*size).roughly()
                )
            }
        }
    }
}

pub(super) struct Stager<'l> {
    leader: &'l Leader<'l>,
    lookups: SingleFlight<(JobId, PoolName), Result<LaunchFiles, SubmitError>>,
    transfers: SingleFlight<CacheEntry, Result<StagedLayer, SubmitError>>,
    progress: SharedByKey<CacheEntry, TransferProgress>,
    builds: SingleFlight<CacheEntry, Result<Option<String>, SubmitError>>,
    small_transfers: Semaphore,
    large_transfers: Semaphore,
    build_permits: Semaphore,
    /// The entries that the account's cache had when it was last listed.
    cached: Mutex<BTreeSet<String>>,
    failures: Mutex<BTreeMap<CacheEntry, u32>>,
}

impl<'l> Stager<'l> {
    pub(super) fn new(leader: &'l Leader<'l>) -> Self {
        Self {
            leader,
            lookups: SingleFlight::default(),
            transfers: SingleFlight::default(),
            progress: SharedByKey::default(),
            builds: SingleFlight::default(),
            small_transfers: Semaphore::new(MAX_CONCURRENT_TRANSFERS),
            large_transfers: Semaphore::new(MAX_CONCURRENT_TRANSFERS),
            build_permits: Semaphore::new(MAX_CONCURRENT_BUILDS),
            cached: Mutex::default(),
            failures: Mutex::default(),
        }
    }

    /// Finds the files of the task's next attempt. If its cluster has a cache for them, they are copied there.
    pub(super) async fn prepare(
        &self,
        mut launch: Launch,
        task: &Task,
        activity: &Mutex<Activity>,
    ) -> Result<LaunchFiles, SubmitError> {
        let finder = LayerFinder::new(self.leader.engine, &launch.job, &launch.assignment);
        let lookup = (launch.job.id.clone(), launch.assignment.pool.clone());
        let mut files = self.lookups.run(lookup, look_up(&finder, &launch)).await?;
        files.layers.extend(finder.checkpoint(task).await?);

        let staging = self.leader.backend.capabilities().early_staging;
        let Some(staging) = staging.filter(|staging| staging.has_cache(&launch.assignment)) else {
            return Ok(files);
        };
        launch.layers.clone_from(&files.layers);
        launch.build_files = files.build_files.clone();
        for _ in 0..MAX_PASSES {
            let started_at = Instant::now();
            for layer in &mut files.layers {
                if let StagedLayer::Uploaded(id) = self.stage(staging, &launch, layer, activity).await? {
                    layer.sent_as = Some(id);
                }
            }
            if let Some(entry) = launch.environment_entry().filter(|_| files.failed_build.is_none()) {
                *activity.lock() = Activity::Building;
                files.failed_build = self.builds.run(entry, self.build(staging, &launch)).await?;
            }
            if started_at.elapsed() < MAX_STAGING_TIME {
                break;
            }
        }
        Ok(files)
    }

    async fn build(
        &self,
        staging: &dyn EarlyStaging,
        launch: &Launch,
    ) -> Result<Option<String>, SubmitError> {
        let _permit = self.build_permits.acquire().await;
        staging.build_environment(&self.leader.engine.add_secrets(launch.clone()).await?).await
    }

    async fn stage(
        &self,
        staging: &dyn EarlyStaging,
        launch: &Launch,
        layer: &Layer,
        activity: &Mutex<Activity>,
    ) -> Result<StagedLayer, SubmitError> {
        let progress = self.progress.get(layer.entry());
        *activity.lock() = Activity::Copying {
            label: layer.label.clone(),
            size: layer.files.size,
            progress: progress.clone(),
        };
        self.transfers.run(layer.entry(), self.transfer(staging, launch, layer, &progress)).await
    }

    async fn transfer(
        &self,
        staging: &dyn EarlyStaging,
        launch: &Launch,
        layer: &Layer,
        progress: &Arc<TransferProgress>,
    ) -> Result<StagedLayer, SubmitError> {
        let entry = layer.entry();
        let account = &launch.assignment.access;
        // Routing prefers the cluster from now on, because waiting for this transfer is faster than starting another.
        if let Ok(source @ InputSource::Data { .. }) = layer.label.parse() {
            let data = CachedData {
                project: launch.job.project.clone(),
                account: account.clone(),
                source,
                entry: entry.to_string(),
            };
            self.leader.update_locality(|locality| locality.add(data)).await;
        }

        let is_large = layer.files.size >= MIN_LARGE_BYTES && !self.cached.lock().contains(entry.as_str());
        let permit = if is_large { &self.large_transfers } else { &self.small_transfers }.acquire().await;
        let started_at = Instant::now();
        let result = staging.stage_layer(launch, layer, progress).await;
        let time = started_at.elapsed();
        drop(permit);

        if let Ok(StagedLayer::Cached { entries }) = &result {
            *self.cached.lock() = entries.iter().cloned().chain([entry.to_string()]).collect();
        }
        let is_gone = |name: &str| match &result {
            Ok(StagedLayer::Cached { entries }) => {
                !entries.contains(name) && !self.transfers.is_held(|entry| entry.as_str() == name)
            }
            Ok(StagedLayer::Uploaded(_)) => false,
            Err(_) => name == entry.as_str(),
        };
        let update = self.leader.update_locality(|locality| {
            locality.forget(account, is_gone);
            if result.is_ok() {
                locality.record_transfer(progress.sent(), time);
            }
        });
        update.await;
        self.count_failures(entry, result)
    }

    fn count_failures(
        &self,
        entry: CacheEntry,
        result: Result<StagedLayer, SubmitError>,
    ) -> Result<StagedLayer, SubmitError> {
        let mut failures = self.failures.lock();
        let count = failures.remove(&entry).unwrap_or(0) + 1;
        match result {
            Err(SubmitError::Later(waiting)) if waiting.reason == WaitReason::Staging => {
                if count >= MAX_FAILURES {
                    return Err(SubmitError::Refused(waiting.message));
                }
                if failures.len() >= MAX_COUNTED_ENTRIES {
                    failures.pop_first();
                }
                failures.insert(entry, count);
                Err(SubmitError::Later(waiting))
            }
            other => other,
        }
    }
}

/// Finds what all tasks of a job have in common.
async fn look_up(finder: &LayerFinder<'_>, launch: &Launch) -> Result<LaunchFiles, SubmitError> {
    let layers = finder.upload_and_inputs().await?;
    let upload = layers.iter().find(|layer| layer.kind == LayerKind::Upload).map(|layer| &layer.files);
    let build_files = BuildFiles::of(&launch.job.spec, upload).await;
    let build_files =
        build_files.map_err(|error| ClusterError::from(error).into_staging_error("its upload"))?;
    Ok(LaunchFiles { layers, build_files, failed_build: None })
}
