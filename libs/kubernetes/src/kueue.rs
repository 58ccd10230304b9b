//! Why Kueue holds a Job back, from its Workload.

use std::{collections::HashMap, time::Duration};

use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use serde::Deserialize;
use tolvo_model::{Cause, Doom, NativePhase, WaitReason, Waiting};

use crate::connection::Connection;

const GROUP: &str = "kueue.x-k8s.io";
const VERSIONS: [&str; 2] = ["v1beta2", "v1beta1"];
const JOB_LABEL: &str = "kueue.x-k8s.io/job-uid";
/// Kueue keeps these pending for ever, with the same reason as a job that only has to wait.
const NEVER_ADMITTED: [&str; 3] = ["> maximum capacity", "unavailable in ClusterQueue", "doesn't exist"];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Workload {
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
struct Spec {
    active: Option<bool>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

/// By the uid of their Job. Empty where Kueue is missing or they may not be read.
pub(crate) async fn workloads(connection: &Connection, namespace: &str) -> HashMap<String, Workload> {
    for version in VERSIONS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, "Workload"));
        let list = async |client| {
            let api = Api::<DynamicObject>::namespaced_with(client, namespace, &resource);
            api.list(&ListParams::default().labels(JOB_LABEL)).await
        };
        if let Ok(list) = connection.call(list).await {
            let read = |it: DynamicObject| {
                Some((it.labels().get(JOB_LABEL)?.clone(), serde_json::from_value(it.data).ok()?))
            };
            return list.into_iter().filter_map(read).collect();
        }
    }
    HashMap::new()
}

impl Workload {
    fn condition(&self, r#type: &str, status: &str) -> Option<&Condition> {
        self.status
            .conditions
            .iter()
            .find(|condition| condition.r#type == r#type && condition.status == status)
    }

    /// The phase of a suspended Job that has this Workload.
    pub(crate) fn phase(&self, stuck_after: Duration) -> NativePhase {
        let evicted = self.condition("Evicted", "True");
        let unreserved = self.condition("QuotaReserved", "False");
        let words = evicted.iter().chain(&unreserved).map(|it| format!("{}: {}", it.reason, it.message));
        let words = words.collect::<Vec<_>>().join("; ");
        let waiting = |reason| Waiting::new(reason, format!("Kueue: {words}"));
        let stuck =
            |cause| NativePhase::Stuck(waiting(WaitReason::CannotStart), Doom { cause, after: stuck_after });
        // The message covers every flavor, and one that only has to wait is enough.
        let is_hopeless =
            NEVER_ADMITTED.iter().any(|sign| words.contains(sign)) && !words.contains("unused quota");
        match (evicted, unreserved) {
            // A deactivated Workload's Job stays suspended and never fails.
            (Some(_), _) if self.spec.active == Some(false) => {
                stuck(if words.contains("MaximumExecutionTime") {
                    Cause::TimeLimit
                } else {
                    Cause::Preempted
                })
            }
            (_, Some(_)) if is_hopeless => stuck(Cause::Rejected),
            (Some(_), _) => NativePhase::Pending(waiting(WaitReason::Requeued)),
            (None, Some(_)) => NativePhase::Pending(waiting(WaitReason::Quota)),
            (None, None) if self.spec.active == Some(false) => NativePhase::Pending(Waiting::new(
                WaitReason::Held,
                "Kueue: its Workload has been deactivated",
            )),
            (None, None) if self.condition("Admitted", "True").is_some() => NativePhase::Pending(
                Waiting::new(WaitReason::Starting, "Kueue has admitted it and is about to start it"),
            ),
            (None, None) => {
                NativePhase::Pending(Waiting::new(WaitReason::Scheduling, "waiting for Kueue to admit it"))
            }
        }
    }
}
