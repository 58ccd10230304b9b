//! Reads LocalQueues and Workloads from Kueue.

mod verdict;
mod workload;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
    core::Request,
    runtime::watcher::Config,
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

pub(crate) use self::workload::Workload;
use crate::{
    connection::Connection,
    error::ApiError,
    watch::{Source, WatchCache},
};

const API_GROUP: &str = "kueue.x-k8s.io";
/// The versions of the API, in the order in which they are tried.
const API_VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
const JOB_UID_LABEL: &str = "kueue.x-k8s.io/job-uid";

/// Lists the names of a namespace's LocalQueues. The list is empty if Kueue is not installed.
pub(crate) async fn local_queues(connection: &Connection, namespace: &str) -> Result<Vec<String>, ApiError> {
    Ok(list_local_queues(connection, namespace).await?.iter().map(ResourceExt::name_any).collect())
}

/// Returns the resources that a LocalQueue's ClusterQueue has quota for, or `None` if its status does not list any.
pub(crate) async fn covered_resources(
    connection: &Connection,
    namespace: &str,
    queue: &str,
) -> Result<Option<BTreeSet<String>>, ApiError> {
    let queues = list_local_queues(connection, namespace).await?;
    let local_queue = queues.iter().find(|object| object.name_any() == queue);
    let flavors = local_queue.and_then(|object| object.data["status"]["flavorsReservation"].as_array());
    let resources =
        flavors.into_iter().flatten().filter_map(|flavor| flavor["resources"].as_array()).flatten();
    let names: BTreeSet<String> =
        resources.filter_map(|resource| Some(resource["name"].as_str()?.to_owned())).collect();
    Ok((!names.is_empty()).then_some(names))
}

async fn list_local_queues(connection: &Connection, namespace: &str) -> Result<Vec<DynamicObject>, ApiError> {
    for version in API_VERSIONS {
        match connection.list(api(version, "LocalQueue", namespace), ListParams::default()).await {
            Err(error) if error.status_code() == Some(404) => {}
            queues => return queues,
        }
    }
    Ok(Vec::new())
}

/// The position of each pending Workload of a LocalQueue, by the Workload's name.
type Positions = Arc<HashMap<String, u32>>;

/// The Workloads of one namespace, and their positions in their queues.
pub(crate) struct KueueCache {
    connection: Arc<Connection>,
    namespace: String,
    /// The Workloads in each version of the API, grouped by the uid of their Job.
    workloads: [(&'static str, WatchCache<Workload>); 2],
    /// The positions in each LocalQueue, with the time at which they were read. They cannot be watched.
    positions: Mutex<HashMap<String, (Instant, Positions)>>,
}

impl KueueCache {
    pub(crate) fn new(connection: &Arc<Connection>, namespace: &str) -> Self {
        let workloads = API_VERSIONS.map(|version| {
            let of_jobs = Config::default().labels(JOB_UID_LABEL);
            let source = Source::new(api(version, "Workload", namespace), of_jobs, keep_workload);
            (version, WatchCache::new(connection, source))
        });
        Self {
            connection: connection.clone(),
            namespace: namespace.to_owned(),
            workloads,
            positions: Mutex::default(),
        }
    }

    /// Returns the Workloads of these Jobs, by the Job's uid. The map is empty if they cannot be read. What cannot be
    /// watched may be as old as `max_age`.
    pub(crate) async fn workloads_of(
        &self,
        job_uids: &[String],
        max_age: Duration,
    ) -> HashMap<String, Workload> {
        for (version, cache) in &self.workloads {
            let workloads = cache.read(max_age, |workloads| {
                let explanations = workload::Explanations::of(workloads.values());
                let workload_of =
                    |uid: &String| Some((uid.clone(), explanations.complete(workloads.group(uid).next()?)));
                job_uids.iter().filter_map(workload_of).collect::<HashMap<_, _>>()
            });
            let Ok(mut workloads) = workloads.await else { continue };

            let queues: BTreeSet<String> =
                workloads.values().filter_map(Workload::queue).map(str::to_owned).collect();
            for queue in queues {
                let positions = self.positions(version, queue, max_age).await;
                for workload in workloads.values_mut() {
                    workload.position = workload.position.or(positions.get(&workload.name).copied());
                }
            }
            return workloads;
        }
        HashMap::new()
    }

    pub(crate) fn clear(&self) {
        self.workloads.iter().for_each(|(_, cache)| cache.clear());
    }

    async fn positions(&self, version: &str, queue: String, max_age: Duration) -> Positions {
        let cached = self.positions.lock().get(&queue).cloned();
        if let Some((_, positions)) = cached.filter(|(read_at, _)| read_at.elapsed() < max_age) {
            return positions;
        }
        let positions = Arc::new(queue_positions(&self.connection, version, &self.namespace, &queue).await);
        self.positions.lock().insert(queue, (Instant::now(), positions.clone()));
        positions
    }
}

fn keep_workload(object: DynamicObject) -> Option<(String, Workload)> {
    let job_uid = object.labels().get(JOB_UID_LABEL)?.clone();
    let name = object.name_any();
    let mut workload: Workload = serde_json::from_value(object.data).ok()?;
    workload.name = name;
    Some((job_uid, workload))
}

fn api(version: &str, kind: &str, namespace: &str) -> impl Fn(Client) -> Api<DynamicObject> + use<> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(API_GROUP, version, kind));
    let namespace = namespace.to_owned();
    move |client| Api::namespaced_with(client, &namespace, &resource)
}

/// Returns the position of each pending Workload of a LocalQueue in its ClusterQueue, from 1, by the Workload's name.
/// The map is empty if the positions cannot be read.
async fn queue_positions(
    connection: &Connection,
    version: &str,
    namespace: &str,
    queue: &str,
) -> HashMap<String, u32> {
    let get_summary = async |client: Client| {
        let path = format!("/apis/visibility.{API_GROUP}/{version}/namespaces/{namespace}/localqueues");
        let request = Request::new(path)
            .get_subresource("pendingworkloads", queue)
            .map_err(kube::Error::BuildRequest)?;
        client.request::<Value>(request).await
    };
    let summary = connection.call(get_summary).await.unwrap_or_default();

    let parse = |item: &Value| {
        let name = item["metadata"]["name"].as_str()?;
        let index = u32::try_from(item["positionInClusterQueue"].as_u64()?).ok()?;
        Some((name.to_owned(), index.saturating_add(1)))
    };
    summary["items"].as_array().into_iter().flatten().filter_map(parse).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::{
        io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
        net::TcpListener,
    };
    use tolvo_model::{FindingCode, observation::NativePhase};

    use super::*;
    use crate::kubeconfig::KubeconfigSource;

    /// Mocks both Kueue APIs. The test cluster cannot serve the visibility API, because it is not a custom resource.
    async fn serve_mock_kueue(listener: TcpListener) {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut lines = BufReader::new(&mut stream).lines();
            let request = lines.next_line().await.unwrap().unwrap();
            while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
            let body = if request.contains(
                "/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces/ns/localqueues/team/pendingworkloads",
            ) {
                json!({"items": [{"metadata": {"name": "job-a"}, "positionInClusterQueue": 6, "positionInLocalQueue": 0}]})
            } else {
                let conditions = json!([{"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": "insufficient unused quota"}]);
                let workload = json!({"metadata": {"name": "job-a", "labels": {JOB_UID_LABEL: "uid"}}, "spec": {"queueName": "team"}, "status": {"conditions": conditions}});
                json!({"metadata": {"resourceVersion": "1"}, "items": [workload]})
            };
            stream
                .write_all(format!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").as_bytes())
                .await
                .unwrap();
        }
    }

    #[tokio::test]
    async fn a_pending_workload_reports_its_position_in_the_queue() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(serve_mock_kueue(listener));
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        let entries = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a"}}], "clusters": [{"name": "a", "cluster": {"server": server}}]});
        std::fs::write(&kubeconfig, entries.to_string()).unwrap();
        let connection =
            Connection::new(Some(KubeconfigSource { path: kubeconfig.path().to_owned(), context: None }));

        let cache = KueueCache::new(&Arc::new(connection), "ns");
        let workloads = cache.workloads_of(&["uid".to_owned()], Duration::MAX).await;
        let NativePhase::Pending(waiting) = workloads["uid"].phase(Duration::ZERO) else { panic!() };
        assert_eq!((waiting.finding, waiting.position), (Some(FindingCode::KueueQuota), Some(7)));
    }
}
