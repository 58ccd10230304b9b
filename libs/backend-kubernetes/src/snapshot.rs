//! Reads the objects of some attempts for one poll, either from the cache or directly from the API server.

use std::collections::{BTreeMap, HashMap, HashSet};

use k8s_openapi::api::{batch::v1::Job, core::v1::Pod};
use kube::ResourceExt;
use tolvo_model::record::Attempt;

use crate::{
    autoscaler::{self, ScaleUp},
    cache::MIN_LIST_INTERVAL,
    error::ApiError,
    kueue::Workload,
    names::{ATTEMPT_LABEL, OWNER_LABEL},
    namespace::Namespace,
    pod::PodExt,
};

/// This keeps the URL of a direct read below the 8 KiB that proxies commonly allow.
const MAX_ATTEMPTS_PER_SELECTOR: usize = 100;

/// The objects of some attempts in one namespace.
#[derive(Default)]
pub(crate) struct Snapshot {
    /// The Jobs, by attempt name.
    pub(crate) jobs: HashMap<String, Job>,
    /// The newest pod of each rank, by attempt name.
    pub(crate) pods: HashMap<String, BTreeMap<u32, Pod>>,
    /// The last state of each rank's newest pod that had started and was recently deleted, by attempt name. Only a
    /// watch sees that state.
    pub(crate) deleted_pods: HashMap<String, BTreeMap<u32, Pod>>,
    /// Why the Job controller last failed to create a pod, by attempt name.
    pub(crate) pod_creation_errors: HashMap<String, String>,
    /// What an autoscaler has decided about each pod without a node, by the pod's uid.
    pub(crate) scale_ups: HashMap<String, ScaleUp>,
    /// Kueue's Workloads, by the uid of their Job.
    pub(crate) workloads: HashMap<String, Workload>,
}

impl Snapshot {
    fn new(jobs: Vec<Job>, pods: Vec<Pod>) -> Self {
        let jobs = jobs.into_iter().map(|job| (job.name_any(), job)).collect();
        Self { jobs, pods: newest_by_attempt_and_rank(pods), ..Self::default() }
    }

    fn jobs_with_missing_pods(&self) -> Vec<&str> {
        let lacks_pods = |(name, job): &(&String, &Job)| {
            let wanted = job.spec.as_ref().and_then(|spec| spec.parallelism).unwrap_or(1);
            !is_suspended(job) && self.pods.get(*name).map_or(0, BTreeMap::len) < wanted as usize
        };
        self.jobs.iter().filter(lacks_pods).map(|(name, _)| name.as_str()).collect()
    }
}

pub(crate) fn is_suspended(job: &Job) -> bool {
    job.spec.as_ref().and_then(|spec| spec.suspend) == Some(true)
}

fn newest_by_attempt_and_rank(mut pods: Vec<Pod>) -> HashMap<String, BTreeMap<u32, Pod>> {
    let mut newest = HashMap::<String, BTreeMap<u32, Pod>>::new();
    pods.sort_by_key(ResourceExt::creation_timestamp);
    for pod in pods {
        if let Some(attempt) = pod.labels().get(ATTEMPT_LABEL).cloned() {
            newest.entry(attempt).or_default().insert(pod.rank(), pod);
        }
    }
    newest
}

impl Namespace {
    /// Returns the objects as the cache has them, which may be out of date.
    pub(crate) async fn cached_snapshot(&self, attempts: &[&Attempt]) -> Result<Snapshot, ApiError> {
        let names: Vec<&str> = attempts.iter().map(|attempt| attempt.name.as_str()).collect();
        let jobs = self.cache.jobs.read(MIN_LIST_INTERVAL, |jobs| {
            names.iter().flat_map(|name| jobs.group(name)).cloned().collect()
        });
        let jobs = jobs.await?;
        let pods = self.cache.pods.read(MIN_LIST_INTERVAL, |pods| {
            names.iter().flat_map(|name| pods.group(name)).map(|pod| Pod::clone(pod)).collect()
        });
        Ok(self.add_explanations(Snapshot::new(jobs, pods.await?), &names).await)
    }

    /// Returns the Jobs and pods as they are now. Without attempts, this sends no request.
    pub(crate) async fn direct_snapshot(&self, attempts: &[&Attempt]) -> Result<Snapshot, ApiError> {
        let names: Vec<&str> = attempts.iter().map(|attempt| attempt.name.as_str()).collect();
        let mut jobs = Vec::new();
        let mut pods = Vec::new();
        for batch in names.chunks(MAX_ATTEMPTS_PER_SELECTOR) {
            let selector = format!("{OWNER_LABEL},{ATTEMPT_LABEL} in ({})", batch.join(","));
            jobs.extend(self.list_by_labels::<Job>(&selector).await?);
            pods.extend(self.list_by_labels::<Pod>(&selector).await?);
        }
        Ok(self.add_explanations(Snapshot::new(jobs, pods), &names).await)
    }

    /// Adds what explains a wait or an eviction. The poll succeeds even if none of it can be read.
    async fn add_explanations(&self, mut snapshot: Snapshot, attempts: &[&str]) -> Snapshot {
        let max_age = self.cache.list_interval();

        let suspended: Vec<String> =
            snapshot.jobs.values().filter(|job| is_suspended(job)).filter_map(ResourceExt::uid).collect();
        if !suspended.is_empty() {
            snapshot.workloads = self.cache.kueue.workloads_of(&suspended, max_age).await;
        }

        let incomplete = snapshot.jobs_with_missing_pods();
        if !incomplete.is_empty() {
            let errors = self.cache.creation_errors.read(max_age, |events| {
                let newest_error = |job: &&str| {
                    let event = events.group(job).max_by_key(|event| &event.last_timestamp)?;
                    Some(((*job).to_owned(), event.message.clone()?))
                };
                incomplete.iter().filter_map(newest_error).collect()
            });
            snapshot.pod_creation_errors = errors.await.unwrap_or_default();
        }

        let pods = snapshot.pods.values().flat_map(BTreeMap::values);
        let unscheduled: Vec<String> = pods
            .filter(|pod| pod.condition("PodScheduled", "False").is_some())
            .filter_map(ResourceExt::uid)
            .collect();
        if !unscheduled.is_empty() {
            let decisions = self.cache.autoscaler_events.read(max_age, |events| {
                autoscaler::decisions(unscheduled.iter().flat_map(|uid| events.group(uid)))
            });
            snapshot.scale_ups = decisions.await.unwrap_or_default();
        }

        let attempts: HashSet<&str> = attempts.iter().copied().collect();
        let deleted = self.cache.pods.peek(|pods| {
            let started = pods.deleted().filter(|(name, pod)| attempts.contains(name) && pod.has_started());
            started.map(|(_, pod)| Pod::clone(pod)).collect()
        });
        snapshot.deleted_pods = newest_by_attempt_and_rank(deleted.unwrap_or_default());
        snapshot
    }
}
