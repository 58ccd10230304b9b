//! Decides which taints a pod tolerates. Nothing here does I/O.

use k8s_openapi::api::core::v1::{Node, Taint};
use tolvo_formats::kubernetes::WHOLE_DEVICES;
use tolvo_model::pool::{PoolAddress, Toleration};

/// Keys that say only that a node has accelerators, besides the resource names of those.
const ACCELERATOR_KEYS: [&str; 5] =
    ["gpu", "accelerator", "nvidia.com/gpu.present", "aws.amazon.com/efa", "vpc.amazonaws.com/efa"];
/// Parts of the keys with which Kubernetes and its add-ons mark a node that is starting, failing or being removed.
const TEMPORARY_KEY_PARTS: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ClusterAutoscaler",
    "cluster-autoscaler.kubernetes.io/",
    "agent-not-ready",
];

fn no_schedule(key: &str, value: Option<&str>) -> Toleration {
    Toleration { key: key.to_owned(), value: value.map(String::from), effect: Some("NoSchedule".to_owned()) }
}

/// Returns what a pod that requests `resource` tolerates, even if the gateway cannot see the nodes.
///
/// Sites name the taint after the whole card, also on nodes that offer only slices or shares of it. AKS uses `sku=gpu`.
pub(crate) fn for_resource(resource: &str) -> Vec<Toleration> {
    let domain = |name: &str| name.split('/').next().map(String::from);
    let whole_devices = WHOLE_DEVICES.iter().map(|(name, ..)| *name);
    let of_same_vendor = whole_devices.filter(|name| *name != resource && domain(name) == domain(resource));

    let by_name = [resource].into_iter().chain(of_same_vendor).map(|key| no_schedule(key, None));
    by_name.chain([no_schedule("sku", Some("gpu"))]).collect()
}

/// Returns what a pod tolerates that claims its devices through DRA. The claim does not show the device's vendor.
pub(crate) fn for_resource_claims() -> Vec<Toleration> {
    WHOLE_DEVICES.iter().flat_map(|(resource, ..)| for_resource(resource)).collect()
}

/// Lists the taints that keep away a pod which does not tolerate them.
fn blocking(node: &Node) -> impl Iterator<Item = &Taint> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    taints.filter(|taint| taint.effect != "PreferNoSchedule")
}

/// Returns the toleration that matches exactly this taint.
pub(crate) fn toleration_of(taint: &Taint) -> Toleration {
    Toleration { key: taint.key.clone(), value: taint.value.clone(), effect: Some(taint.effect.clone()) }
}

/// Lists tolerations for the node's taints that only keep ordinary pods away from its accelerators.
///
/// Any other taint may reserve the node for somebody else, so only the configuration can tolerate it.
pub(crate) fn for_accelerators_of<'a>(
    node: &'a Node,
    resource: &'a str,
) -> impl Iterator<Item = Toleration> + 'a {
    let marks_accelerators = move |taint: &&Taint| {
        let key = taint.key.as_str();
        key == resource
            || WHOLE_DEVICES.iter().any(|(name, ..)| *name == key)
            || ACCELERATOR_KEYS.contains(&key)
            || matches!(taint.value.as_deref(), Some("gpu" | "gaudi"))
    };
    blocking(node).filter(marks_accelerators).map(toleration_of)
}

/// Lists the node's taints that keep away the pods of the pool with this address.
pub(crate) fn untolerated<'a>(node: &'a Node, address: &'a PoolAddress) -> impl Iterator<Item = &'a Taint> {
    blocking(node).filter(|taint| {
        let by_default = address.resource.as_deref().map(for_resource).unwrap_or_default();
        !address.tolerations.iter().chain(&by_default).any(|toleration| tolerates(toleration, taint))
    })
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    toleration.key == taint.key
        && toleration.value.as_deref().is_none_or(|value| value == taint.value.as_deref().unwrap_or_default())
        && toleration.effect.as_ref().is_none_or(|effect| *effect == taint.effect)
}

/// Whether `text`, which is a taint's key or contains one, names a taint that goes away by itself or with its node.
pub(crate) fn is_temporary(text: &str) -> bool {
    TEMPORARY_KEY_PARTS.iter().any(|part| text.contains(part))
}

/// Whether the site has tainted the node to keep ordinary pods away from it.
pub(crate) fn is_reserved(node: &Node) -> bool {
    blocking(node).any(|taint| !is_temporary(&taint.key))
}
