//! Explains why the scheduler has found no node for a pod.
//!
//! The scheduler's message counts the nodes by the first test that each has failed. It tests for a cordon, then for
//! taints, then for labels, and then for room:
//!
//! ```text
//! 0/3 nodes are available: 1 Insufficient cpu, 2 node(s) had untolerated taint {a: b}. preemption: 0/3 nodes are
//! available: 1 No preemption victims found for incoming pod, 2 Preemption is not helpful for scheduling.
//! ```

use k8s_openapi::api::core::v1::{Pod, PodCondition};
use tolvo_model::{FindingCode, WaitReason, Waiting};

use crate::{autoscaler::ScaleUp, taints};

/// Parts of the reasons that go away when other pods end.
const CONTENTION: [&str; 6] = [
    "Too many pods",
    "free ports",
    "anti-affinity",
    "topology spread",
    "cannot allocate all claims",
    "max volume count",
];

/// Why some of the nodes cannot take the pod. The most likely cause of the wait comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Busy,
    TooFewCpusOrMemory,
    Down,
    Taint,
    /// Every node without devices has too few, so this says less than a taint on the other nodes does.
    TooFewDevices,
    Labels,
    Unknown,
}

/// Explains the pod's condition `PodScheduled=False`.
pub(super) fn explain(pod: &Pod, condition: &PodCondition) -> Waiting {
    let message = condition.message.as_deref().unwrap_or("the scheduler has found no node for it");
    if matches!(condition.reason.as_deref(), Some("SchedulingGated" | "SchedulerError")) {
        return Waiting::new(WaitReason::Scheduling, message);
    }
    // A missing or unbound volume claim would block the pod in every pool of this cluster.
    if message.to_lowercase().contains("persistentvolumeclaim") {
        return Waiting::new(WaitReason::CannotStart, message).explained_by(FindingCode::Unschedulable);
    }

    let (filters, preemption) = message.split_once("preemption: ").unwrap_or((message, ""));
    let filters = filters.replace("no new claims to deallocate,", "");
    let filters = filters.trim_end_matches([' ', '.']);
    // Since Kubernetes 1.33, preemption is "not helpful" on a node that would be too small even if it were empty.
    let would_fit_empty_node = !preemption.contains("not helpful")
        || preemption.contains("victims")
        || preemption.contains("Insufficient");

    let reasons = filters.split_once(": ").map_or(filters, |(_, reasons)| reasons).split(", ");
    let mut obstacles: Vec<Obstacle> =
        reasons.filter_map(|reason| obstacle(reason, would_fit_empty_node)).collect();
    obstacles.sort();
    // A node that lacks the devices too is not one of the pool's, so its size does not matter.
    if obstacles.contains(&Obstacle::TooFewDevices) {
        obstacles.retain(|obstacle| *obstacle != Obstacle::TooFewCpusOrMemory);
    }
    obstacles.dedup();

    let (reason, finding) = match obstacles.first() {
        Some(Obstacle::Busy) => {
            return Waiting::new(WaitReason::Busy, filters).explained_by(FindingCode::Unschedulable);
        }
        Some(Obstacle::Unknown) | None => {
            return Waiting::new(WaitReason::NodesUnavailable, filters)
                .explained_by(FindingCode::Unschedulable);
        }
        Some(Obstacle::Down) => (WaitReason::NodesUnavailable, FindingCode::NodesUnavailable),
        Some(Obstacle::Taint) => (WaitReason::NodesUnavailable, FindingCode::UntoleratedTaint),
        Some(Obstacle::Labels) => (WaitReason::NodesUnavailable, FindingCode::NoMatchingNode),
        Some(Obstacle::TooFewCpusOrMemory | Obstacle::TooFewDevices) => {
            (WaitReason::NodesUnavailable, FindingCode::TooLargeForNodes)
        }
    };
    let causes: Vec<String> = obstacles.iter().filter_map(|obstacle| describe(*obstacle, pod)).collect();
    let message = format!("every node {}. The scheduler says: {filters}", causes.join(", or "));
    Waiting::new(reason, message).explained_by(finding)
}

/// Classifies one of the scheduler's reasons. Returns `None` for the control plane, where no job belongs.
fn obstacle(reason: &str, would_fit_empty_node: bool) -> Option<Obstacle> {
    let lacked_resource = reason.split_once("Insufficient ").map(|(_, resource)| resource);
    Some(match lacked_resource {
        Some(_) if would_fit_empty_node => Obstacle::Busy,
        Some(resource) if resource.contains('/') => Obstacle::TooFewDevices,
        Some(_) => Obstacle::TooFewCpusOrMemory,
        None if CONTENTION.iter().any(|text| reason.contains(text)) => Obstacle::Busy,
        None if reason.contains("node-role.kubernetes.io/") => return None,
        None if reason.contains("were unschedulable") || taints::is_temporary(reason) => Obstacle::Down,
        None if reason.contains("taint") => Obstacle::Taint,
        None if reason.contains("node affinity/selector") => Obstacle::Labels,
        None => Obstacle::Unknown,
    })
}

/// Says what is wrong with a node that has this obstacle.
fn describe(obstacle: Obstacle, pod: &Pod) -> Option<String> {
    Some(match obstacle {
        Obstacle::Busy | Obstacle::Unknown => return None,
        Obstacle::TooFewCpusOrMemory | Obstacle::TooFewDevices => "is too small for the job's pod".to_owned(),
        Obstacle::Down => "is down, cordoned or not ready yet".to_owned(),
        Obstacle::Taint => "has a taint that the job's pod does not tolerate".to_owned(),
        Obstacle::Labels => {
            let selector = pod.spec.iter().flat_map(|spec| spec.node_selector.iter().flatten());
            let labels: Vec<String> = selector.map(|(key, value)| format!("{key}={value}")).collect();
            let listed = if labels.is_empty() { String::new() } else { format!(" ({})", labels.join(", ")) };
            format!("lacks the labels that the job's pod selects{listed}")
        }
    })
}

/// Adds an autoscaler's decision about the pod to the explanation of its wait.
pub(super) fn with_scale_up(waiting: Waiting, scale_up: &ScaleUp) -> Waiting {
    match scale_up {
        ScaleUp::Started(message) => {
            let message = format!("a node is being added for the job. The autoscaler says: {message}");
            Waiting::new(WaitReason::NodesUnavailable, message).explained_by(FindingCode::NodeStarting)
        }
        ScaleUp::Declined(message) => {
            let message =
                format!("{}. The autoscaler adds no node: {message}", waiting.message.trim_end_matches('.'));
            Waiting { finding: waiting.finding, ..Waiting::new(waiting.reason, message) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOPELESS: &str = "3 Preemption is not helpful for scheduling";
    const OCCUPIED: &str =
        "1 No preemption victims found for incoming pod, 2 Preemption is not helpful for scheduling";

    #[test]
    fn only_a_node_that_other_pods_fill_makes_a_job_busy() {
        use FindingCode::{
            NoMatchingNode, NodesUnavailable, TooLargeForNodes, Unschedulable, UntoleratedTaint,
        };

        let taint = "1 node(s) had untolerated taint {team: a}";
        let control_plane = "1 node(s) had untolerated taint {node-role.kubernetes.io/control-plane: }";
        let labels = "2 node(s) didn't match Pod's node affinity/selector";
        let no_gpu = "2 Insufficient nvidia.com/gpu";
        for (reasons, preemption, finding, is_busy) in [
            (vec![no_gpu, taint], OCCUPIED, Unschedulable, true),
            (vec![no_gpu], "not eligible due to preemptionPolicy=Never", Unschedulable, true),
            (vec!["1 Too many pods", labels], OCCUPIED, Unschedulable, true),
            (vec![no_gpu, taint], HOPELESS, UntoleratedTaint, false),
            (vec!["2 Insufficient cpu", no_gpu, taint], HOPELESS, UntoleratedTaint, false),
            (vec!["3 node(s) had untolerated taint(s)"], HOPELESS, UntoleratedTaint, false),
            (vec![no_gpu, control_plane], HOPELESS, TooLargeForNodes, false),
            (vec!["2 Insufficient memory", taint], HOPELESS, TooLargeForNodes, false),
            (vec![control_plane, labels], HOPELESS, NoMatchingNode, false),
            (vec![labels, "1 node(s) were unschedulable"], HOPELESS, NodesUnavailable, false),
            (
                vec!["3 node(s) had untolerated taint {node.kubernetes.io/not-ready: }"],
                HOPELESS,
                NodesUnavailable,
                false,
            ),
            (vec!["3 node(s) had volume node affinity conflict"], HOPELESS, Unschedulable, false),
        ] {
            let message =
                format!("0/3 nodes are available: {}. preemption: {preemption}.", reasons.join(", "));
            let condition = PodCondition { message: Some(message.clone()), ..PodCondition::default() };
            let waiting = explain(&Pod::default(), &condition);
            assert_eq!((waiting.code(), waiting.reason == WaitReason::Busy), (finding, is_busy), "{message}");
        }
    }
}
