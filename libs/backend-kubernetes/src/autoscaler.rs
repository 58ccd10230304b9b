//! Reads what Karpenter and the Cluster Autoscaler say about pods that have no node. Nothing here does I/O.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::Event;

/// Selects the events of pods, without the many that the kubelets and the scheduler write.
pub(crate) const EVENT_SELECTOR: &str = "involvedObject.kind=Pod,source!=kubelet,source!=default-scheduler";

/// An autoscaler's decision about a pod, with its own message.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ScaleUp {
    Started(String),
    Declined(String),
}

/// Returns the latest decision about each pod, by the pod's uid.
pub(crate) fn decisions<'a>(events: impl IntoIterator<Item = &'a Event>) -> HashMap<String, ScaleUp> {
    let mut events: Vec<&Event> = events.into_iter().collect();
    events.sort_by_key(|event| {
        let last_seen = event.last_timestamp.as_ref().map(|time| time.0);
        last_seen.or(event.event_time.as_ref().map(|time| time.0))
    });
    events.into_iter().filter_map(|event| event.involved_object.uid.clone().zip(decision(event))).collect()
}

fn decision(event: &Event) -> Option<ScaleUp> {
    let message = event.message.clone()?;
    match event.reason.as_deref()? {
        "TriggeredScaleUp" => Some(ScaleUp::Started(message)),
        "NotTriggerScaleUp" | "FailedScaleUp" => Some(ScaleUp::Declined(message)),
        // Karpenter also nominates nodes that it has not created. It shares the second reason with schedulers.
        "Nominated" if message.contains("nodeclaim/") => Some(ScaleUp::Started(message)),
        "FailedScheduling" if message.starts_with("Failed to schedule pod") => {
            Some(ScaleUp::Declined(message))
        }
        _ => None,
    }
}
