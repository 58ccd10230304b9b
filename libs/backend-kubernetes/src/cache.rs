//! Which objects the backend caches, for each namespace and for the whole cluster.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Event, Node, Pod, PodSpec, ResourceQuota},
};
use kube::{Api, Client, ResourceExt, core::PartialObjectMeta, runtime::watcher::Config};
use parking_lot::Mutex;
use tokio::time::Instant;
use tolvo_backend::PollSchedule;
use tolvo_model::Timestamp;

use crate::{
    autoscaler,
    connection::Connection,
    kueue::KueueCache,
    load::PodRequests,
    names::{ATTEMPT_LABEL, OWNER_LABEL, Owner},
    watch::{Notice, Source, WatchCache},
};

/// How often Jobs and pods are listed while they cannot be watched, and other objects while jobs are changing.
pub(crate) const MIN_LIST_INTERVAL: Duration = Duration::from_secs(2);
/// How often objects that cannot be watched are listed while no job changes.
const MAX_LIST_INTERVAL: Duration = Duration::from_secs(60);

/// When a permission was last reviewed, and whether the gateway had it.
#[derive(Clone, Copy)]
pub(crate) struct PermissionReview {
    pub(crate) reviewed_at: Instant,
    pub(crate) is_allowed: bool,
}

pub(crate) struct NamespaceCache {
    /// Tolvo's Jobs, grouped by attempt.
    pub(crate) jobs: WatchCache<Job>,
    /// Tolvo's pods, grouped by attempt.
    pub(crate) pods: WatchCache<Arc<Pod>>,
    /// When each of this gateway's tickets was created, grouped by attempt.
    pub(crate) tickets: WatchCache<Option<Timestamp>>,
    /// The Job controller's errors in creating pods, grouped by the Job's name.
    pub(crate) creation_errors: WatchCache<Event>,
    /// The events that autoscalers may have written about pods, grouped by the pod's uid.
    pub(crate) autoscaler_events: WatchCache<Event>,
    pub(crate) quotas: WatchCache<ResourceQuota>,
    pub(crate) kueue: KueueCache,
    /// The reviews by verb and resource.
    pub(crate) permissions: Mutex<HashMap<(&'static str, &'static str), PermissionReview>>,
}

impl NamespaceCache {
    fn new(connection: &Arc<Connection>, schedule: &Arc<PollSchedule>, owner: &Owner, name: &str) -> Self {
        // Any owner matches, because a restored store may know jobs that were submitted under another gateway id.
        let of_any_owner = Config::default().labels(OWNER_LABEL);
        let jobs = Source::new(namespaced(name), of_any_owner.clone(), keep_job);
        let pods = Source::new(namespaced(name), of_any_owner, keep_pod).keeping_deleted();
        let tickets = Source::new(
            namespaced(name),
            Config::default().labels(&owner.label_selector()),
            |ticket: PartialObjectMeta<ConfigMap>| {
                Some((ticket.name_any(), ticket.creation_timestamp().map(|time| time.0)))
            },
        );
        let creation_errors = Source::new(
            namespaced(name),
            Config::default().fields("involvedObject.kind=Job,reason=FailedCreate"),
            |event: Event| Some((event.involved_object.name.clone()?, without_managed_fields(event))),
        );
        let autoscaler_events = Source::new(
            namespaced(name),
            Config::default().fields(autoscaler::EVENT_SELECTOR),
            |event: Event| Some((event.involved_object.uid.clone()?, without_managed_fields(event))),
        );
        let quotas = Source::new(namespaced(name), Config::default(), |quota: ResourceQuota| {
            Some((quota.name_any(), quota))
        });

        Self {
            jobs: WatchCache::new(connection, jobs.retrying_refusals().with_listener(signal(schedule))),
            pods: WatchCache::new(connection, pods.retrying_refusals().with_listener(signal(schedule))),
            tickets: WatchCache::new(connection, tickets),
            creation_errors: WatchCache::new(connection, creation_errors),
            autoscaler_events: WatchCache::new(connection, autoscaler_events),
            quotas: WatchCache::new(connection, quotas),
            kueue: KueueCache::new(connection, name),
            permissions: Mutex::default(),
        }
    }

    /// Whether every change to a Job or a pod is signalled to the engine.
    pub(crate) fn signals_changes(&self) -> bool {
        self.jobs.is_watched() && self.pods.is_watched()
    }

    /// Returns how old a copy of the other objects may be if they cannot be watched. They mostly change soon after a
    /// Job or a pod does, so the time between two reads doubles while those are quiet.
    pub(crate) fn list_interval(&self) -> Duration {
        let changed_at = self.jobs.changed_at().max(self.pods.changed_at());
        changed_at
            .map_or(MAX_LIST_INTERVAL, |time| time.elapsed() / 2)
            .clamp(MIN_LIST_INTERVAL, MAX_LIST_INTERVAL)
    }

    /// Has the next poll list the objects that explain why a job waits.
    pub(crate) fn clear_explanations(&self) {
        self.creation_errors.clear();
        self.kueue.clear();
    }

    fn clear(&self) {
        self.jobs.clear();
        self.pods.clear();
        self.tickets.clear();
        self.autoscaler_events.clear();
        self.quotas.clear();
        self.clear_explanations();
    }
}

pub(crate) struct ClusterCache {
    pub(crate) nodes: WatchCache<Node>,
    /// The requests of all unfinished pods, grouped by namespace.
    pub(crate) pods: WatchCache<Arc<PodRequests>>,
    connection: Arc<Connection>,
    schedule: Arc<PollSchedule>,
    owner: Owner,
    namespaces: Mutex<HashMap<String, Arc<NamespaceCache>>>,
}

impl ClusterCache {
    pub(crate) fn new(connection: &Arc<Connection>, schedule: &Arc<PollSchedule>, owner: &Owner) -> Self {
        let unfinished = Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let pods = Source::new(Api::all, unfinished, |pod: Pod| {
            Some((pod.namespace()?, Arc::new(PodRequests::of(&pod))))
        });
        Self {
            nodes: WatchCache::new(connection, Source::new(Api::all, Config::default(), keep_node)),
            pods: WatchCache::new(connection, pods),
            connection: connection.clone(),
            schedule: schedule.clone(),
            owner: owner.clone(),
            namespaces: Mutex::default(),
        }
    }

    pub(crate) fn namespace(&self, name: &str) -> Arc<NamespaceCache> {
        let create = || Arc::new(NamespaceCache::new(&self.connection, &self.schedule, &self.owner, name));
        self.namespaces.lock().entry(name.to_owned()).or_insert_with(create).clone()
    }

    pub(crate) fn namespaces(&self) -> HashMap<String, Arc<NamespaceCache>> {
        self.namespaces.lock().clone()
    }

    /// Ends every watch, so that nothing is known again until the API server has answered.
    pub(crate) fn clear(&self) {
        self.nodes.clear();
        self.pods.clear();
        self.namespaces().values().for_each(|namespace| namespace.clear());
    }
}

fn namespaced<K>(namespace: &str) -> impl Fn(Client) -> Api<K> + use<K>
where
    K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>,
{
    let namespace = namespace.to_owned();
    move |client| Api::namespaced(client, &namespace)
}

/// Returns a listener that has the engine poll the attempts whose objects have changed.
fn signal(schedule: &Arc<PollSchedule>) -> impl Fn(Notice) + use<> {
    let schedule = schedule.clone();
    move |notice| match notice {
        Notice::Changed(attempt) => {
            if let Ok(attempt) = attempt.parse() {
                schedule.jobs_changed.signal(attempt);
            }
        }
        Notice::WatchEnded => schedule.jobs_changed.signal_all(),
    }
}

fn keep_job(mut job: Job) -> Option<(String, Job)> {
    remove_variables(job.spec.as_mut().and_then(|spec| spec.template.spec.as_mut()));
    Some((job.name_any(), without_managed_fields(job)))
}

fn keep_pod(mut pod: Pod) -> Option<(String, Arc<Pod>)> {
    remove_variables(pod.spec.as_mut());
    Some((pod.labels().get(ATTEMPT_LABEL)?.clone(), Arc::new(without_managed_fields(pod))))
}

fn keep_node(mut node: Node) -> Option<(String, Node)> {
    if let Some(status) = &mut node.status {
        status.images = None;
    }
    Some((node.name_any(), without_managed_fields(node)))
}

/// A job's variables can take a megabyte, and no status depends on them.
fn remove_variables(spec: Option<&mut PodSpec>) {
    for container in spec.into_iter().flat_map(|spec| &mut spec.containers) {
        container.env = None;
    }
}

fn without_managed_fields<K: kube::Resource>(mut object: K) -> K {
    object.meta_mut().managed_fields = None;
    object
}
