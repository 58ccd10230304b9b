//! The resource names and node labels under which Kubernetes offers accelerators.

use serde_json::{Map, Value};
use tolvo_model::{AcceleratorKind, AcceleratorRequest, Vendor};

/// The resources that stand for a whole device. The first entry for a kind or a vendor is its default.
pub const WHOLE_DEVICES: [(&str, AcceleratorKind, Vendor); 5] = [
    ("nvidia.com/gpu", AcceleratorKind::Gpu, Vendor::Nvidia),
    ("amd.com/gpu", AcceleratorKind::Gpu, Vendor::Amd),
    ("gpu.intel.com/i915", AcceleratorKind::Gpu, Vendor::Intel),
    ("gpu.intel.com/xe", AcceleratorKind::Gpu, Vendor::Intel),
    ("habana.ai/gaudi", AcceleratorKind::Gaudi, Vendor::Intel),
];
/// The prefix of the resources that stand for a MIG slice, such as `nvidia.com/mig-1g.10gb`.
pub const MIG_PREFIX: &str = "nvidia.com/mig-";
/// The suffix of the resources that stand for a share of a GPU or a slice, under time-slicing or MPS.
pub const SHARED_SUFFIX: &str = ".shared";
/// The variable from which NVIDIA's container runtime learns which GPUs a container gets.
pub const NVIDIA_DEVICES_VARIABLE: &str = "NVIDIA_VISIBLE_DEVICES";
/// The same for Gaudi's container runtime.
pub const GAUDI_DEVICES_VARIABLE: &str = "HABANA_VISIBLE_DEVICES";
/// The node label that names the model of an NVIDIA GPU.
pub const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";

/// Returns the accelerator that `resource` stands for, or `None` for any other resource.
pub(super) fn accelerator_for(resource: &str) -> Option<AcceleratorRequest> {
    let resource = resource.strip_suffix(SHARED_SUFFIX).unwrap_or(resource);
    let (domain, name) = resource.split_once('/')?;
    let of_kind = |kind| AcceleratorRequest { kind: Some(kind), ..AcceleratorRequest::default() };
    match WHOLE_DEVICES.iter().find(|(known, ..)| *known == resource) {
        Some((_, kind @ AcceleratorKind::Gaudi, _)) => Some(of_kind(*kind)),
        Some((_, kind, vendor)) => Some(AcceleratorRequest { vendor: Some(*vendor), ..of_kind(*kind) }),
        None if resource.starts_with(MIG_PREFIX) => {
            Some(AcceleratorRequest::from_site_name(AcceleratorKind::Gpu, name))
                .filter(|request| request.mig.is_some())
        }
        None if resource.contains("fpga") => {
            AcceleratorRequest::for_known_product(name).or(Some(of_kind(AcceleratorKind::Fpga)))
        }
        // Some sites offer each model as a resource of its own, such as `nvidia.com/a100`.
        None if domain == "nvidia.com" => AcceleratorRequest::for_known_product(name),
        None => None,
    }
}

/// Adds to `request` the model or the MIG profile that the pod's node selector or node affinity requires.
pub(super) fn narrow_by_node_labels(request: &mut AcceleratorRequest, pod: &mut Map<String, Value>) {
    let selector = pod.get("nodeSelector").and_then(Value::as_object).into_iter().flatten();
    let product = selector
        .filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)))
        .chain(labels_required_by_affinity(pod))
        .filter_map(|(key, value)| product_in_label(key, value))
        .find(|product| product.kind == request.kind);
    let Some(product) = product else { return };

    request.model = request.model.take().or(product.model);
    request.mig = request.mig.or(product.mig);

    // Sites offer MIG slices either by this label or as resources. The pool knows which, so the label is removed.
    if product.mig.is_some()
        && let Some(Value::Object(selector)) = pod.get_mut("nodeSelector")
    {
        selector.shift_remove(PRODUCT_LABEL);
    }
}

fn product_in_label(key: &str, value: &str) -> Option<AcceleratorRequest> {
    if key == PRODUCT_LABEL {
        return Some(AcceleratorRequest::from_site_name(AcceleratorKind::Gpu, value));
    }
    let is_about_devices = ["gpu", "accelerator", "product"].iter().any(|word| key.contains(word));
    AcceleratorRequest::for_known_product(value).filter(|_| is_about_devices)
}

/// Lists the labels for which the node affinity leaves exactly one value.
fn labels_required_by_affinity(pod: &Map<String, Value>) -> impl Iterator<Item = (&str, &str)> {
    const TERMS: &str = "/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";

    let terms = pod.get("affinity").and_then(|affinity| affinity.pointer(TERMS)?.as_array());
    // Several terms are alternatives, so none of their labels is certain.
    let expressions =
        terms.filter(|terms| terms.len() == 1).and_then(|terms| terms[0]["matchExpressions"].as_array());
    expressions
        .into_iter()
        .flatten()
        .filter(|expression| expression["operator"] == "In" && expression["values"][1].is_null())
        .filter_map(|expression| expression["key"].as_str().zip(expression["values"][0].as_str()))
}
