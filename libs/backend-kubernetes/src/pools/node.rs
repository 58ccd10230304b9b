//! Questions about one node.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tolvo_model::pool::PoolAddress;

use crate::taints;

/// Lists the node's allocatable resources with their amounts, without those that are zero.
pub(super) fn allocatable(node: &Node) -> impl Iterator<Item = (&str, &str)> {
    let amounts = node.status.iter().flat_map(|status| status.allocatable.iter().flatten());
    amounts.map(|(name, amount)| (name.as_str(), amount.0.as_str())).filter(|(_, amount)| *amount != "0")
}

pub(crate) fn allocatable_amount<'a>(node: &'a Node, resource: &str) -> Option<&'a str> {
    allocatable(node).find(|(name, _)| *name == resource).map(|(_, amount)| amount)
}

/// Whether the node is ready and not cordoned.
pub(crate) fn is_up(node: &Node) -> bool {
    let is_cordoned = node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true);
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    !is_cordoned && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether the node has the labels and the device resource of the pool with this address.
pub(crate) fn belongs_to(node: &Node, address: &PoolAddress) -> bool {
    address.selector.iter().all(|(key, value)| node.labels().get(key) == Some(value))
        && address.resource.as_ref().is_none_or(|resource| allocatable_amount(node, resource).is_some())
}

/// Whether the scheduler would place the pods of the pool with this address on the node, given room.
pub(crate) fn accepts_pods_of(node: &Node, address: &PoolAddress) -> bool {
    is_up(node) && belongs_to(node, address) && taints::untolerated(node, address).next().is_none()
}
