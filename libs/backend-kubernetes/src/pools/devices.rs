//! Reads from a node's labels which accelerators it has, and which labels select nodes like it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tolvo_formats::kubernetes::{MIG_PREFIX, PRODUCT_LABEL, SHARED_SUFFIX, WHOLE_DEVICES};
use tolvo_model::{AcceleratorKind, Device, pool::PoolAddress};

use super::node::belongs_to;

/// The labels in which Karpenter, EKS Auto Mode and GKE name a GPU's model. Their autoscalers know these labels
/// before a node exists. NVIDIA's feature discovery sets its own only on a running node.
const CLOUD_MODEL_LABELS: [&str; 4] = [
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
    "cloud.google.com/gke-accelerator",
];
const GKE_SLICE_LABEL: &str = "cloud.google.com/gke-gpu-partition-size";
const GKE_SHARING_LABEL: &str = "cloud.google.com/gke-gpu-sharing-strategy";
/// The labels in which they tell apart the variants of one model.
const CLOUD_VARIANT_LABELS: [&str; 4] = [
    "karpenter.k8s.aws/instance-gpu-memory",
    "eks.amazonaws.com/instance-gpu-memory",
    GKE_SLICE_LABEL,
    GKE_SHARING_LABEL,
];
/// Every autoscaler knows this label. It determines the GPU only at the providers below.
const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
const PROVIDERS_WITH_FIXED_TYPES: [&str; 2] = ["aws://", "azure://"];
/// Labels with which the vendors' feature discovery marks a node that has an accelerator.
const PRESENCE_LABELS: [&str; 4] = [
    "nvidia.com/gpu.present",
    "feature.node.kubernetes.io/pci-10de.present",
    "feature.node.kubernetes.io/amd-gpu",
    "intel.feature.node.kubernetes.io/gaudi",
];
/// Feature discovery appends this to the product of a GPU that is shared under its usual resource name.
const SHARED_PRODUCT_SUFFIX: &str = "-SHARED";

fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.labels().get(key).map(String::as_str)
}

fn cloud_model(node: &Node) -> Option<&str> {
    CLOUD_MODEL_LABELS.iter().find_map(|key| label(node, key))
}

fn without_shared_suffix(resource: &str) -> &str {
    resource.strip_suffix(SHARED_SUFFIX).unwrap_or(resource)
}

/// Returns the key of the label in which feature discovery gives a property of `resource`, such as its `product`.
fn property_key(resource: &str, property: &str) -> String {
    format!("{}.{property}", without_shared_suffix(resource))
}

/// Whether the node's labels show an accelerator, whether or not a device plugin offers it.
pub(super) fn has_accelerator_labels(node: &Node) -> bool {
    label(node, PRODUCT_LABEL).or(cloud_model(node)).is_some()
        || PRESENCE_LABELS.iter().any(|key| label(node, key) == Some("true"))
}

/// Returns the device that `resource` stands for on this node, or `None` if it is not an accelerator.
pub(super) fn device_for(resource: &str, node: &Node) -> Option<Device> {
    let resource = without_shared_suffix(resource);
    let card = product_name(node)
        .filter(|_| resource.starts_with("nvidia.com/"))
        .map(|product| Device::from_site_name(AcceleratorKind::Gpu, &product));
    if let Some(profile) = resource.strip_prefix(MIG_PREFIX) {
        let slice = Device::from_site_name(AcceleratorKind::Gpu, profile);
        return Some(Device { model: card.and_then(|card| card.model), ..slice })
            .filter(|slice| slice.mig.is_some());
    }
    let (_, kind, vendor) = WHOLE_DEVICES.iter().find(|(name, ..)| *name == resource)?;
    Some(Device { vendor: Some(*vendor), ..card.unwrap_or_else(|| Device::of_kind(*kind)) })
}

fn product_name(node: &Node) -> Option<String> {
    if let Some(product) = label(node, PRODUCT_LABEL) {
        return Some(product.trim_end_matches(SHARED_PRODUCT_SUFFIX).to_owned());
    }
    let model = cloud_model(node)?;
    Some(label(node, GKE_SLICE_LABEL).map_or_else(|| model.to_owned(), |slice| format!("{model}-{slice}")))
}

/// Whether the units of `resource` are shares of a device, which time-slicing or MPS gives to several pods at once.
pub(super) fn is_shared(resource: &str, node: &Node) -> bool {
    let product = label(node, &property_key(resource, "product"));
    resource.ends_with(SHARED_SUFFIX)
        || product.is_some_and(|product| product.ends_with(SHARED_PRODUCT_SUFFIX))
        || label(node, GKE_SHARING_LABEL).is_some()
}

/// Returns how many units of `resource` stand for one device.
pub(super) fn units_per_device(resource: &str, node: &Node) -> u64 {
    let replicas = label(node, &property_key(resource, "replicas")).filter(|_| is_shared(resource, node));
    replicas.and_then(|replicas| replicas.parse().ok()).unwrap_or(1).max(1)
}

/// Returns the labels that select, among `nodes`, those on which `resource` is the same device as on `node`.
///
/// It prefers labels that an autoscaler knows, because an autoscaler adds no node for any other label.
pub(super) fn selector(resource: &str, node: &Node, nodes: &[Node]) -> BTreeMap<String, String> {
    if !resource.starts_with("nvidia.com/") {
        return BTreeMap::new();
    }
    let keys = if cloud_model(node).is_some() {
        [CLOUD_MODEL_LABELS, CLOUD_VARIANT_LABELS].concat()
    } else if has_fixed_instance_type(node) && label(node, PRODUCT_LABEL).is_some() {
        vec![INSTANCE_TYPE_LABEL]
    } else {
        vec![PRODUCT_LABEL]
    };
    let labels = keys.into_iter().filter_map(|key| Some((key.to_owned(), label(node, key)?.to_owned())));
    let mut address = PoolAddress {
        resource: Some(resource.to_owned()),
        selector: labels.collect(),
        ..PoolAddress::default()
    };

    // Nodes with the same hardware can offer it whole, sliced or shared, which only the product's label shows.
    let product_key = property_key(resource, "product");
    if let Some(product) = label(node, &product_key) {
        let is_hidden_slice = product.contains("-MIG-") && !resource.starts_with(MIG_PREFIX);
        let selects_other_product = |other: &Node| {
            label(other, &product_key).is_some_and(|name| name != product) && belongs_to(other, &address)
        };
        if is_hidden_slice
            || product.ends_with(SHARED_PRODUCT_SUFFIX)
            || nodes.iter().any(selects_other_product)
        {
            address.selector.insert(product_key, product.to_owned());
        }
    }
    address.selector
}

fn has_fixed_instance_type(node: &Node) -> bool {
    let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
    PROVIDERS_WITH_FIXED_TYPES.iter().any(|provider| provider_id.starts_with(provider))
        && label(node, INSTANCE_TYPE_LABEL).is_some()
}
