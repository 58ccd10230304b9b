//! Lets a pod reach the nodes of its pool, and keeps it from the devices that it has not requested.

use serde_json::{Value, json};
use tolvo_backend::Launch;
use tolvo_formats::kubernetes::{GAUDI_DEVICES_VARIABLE, NVIDIA_DEVICES_VARIABLE};
use tolvo_model::{AcceleratorKind, Vendor, pool::Toleration, record::Assignment};

use super::{container_list::containers_mut, merge::merge};
use crate::{names::JOB_CONTAINER, taints};

/// A container runtime that gives a container the devices which one of its variables names, without asking the
/// scheduler. The vendors' images set that variable to `all`.
struct DeviceRuntime {
    variable: &'static str,
    /// The value that selects no device.
    no_devices: &'static str,
    /// The domain of the resources that the vendor's device plugin offers.
    resource_prefix: &'static str,
    kind: AcceleratorKind,
    vendor: Vendor,
}

const DEVICE_RUNTIMES: [DeviceRuntime; 2] = [
    DeviceRuntime {
        variable: NVIDIA_DEVICES_VARIABLE,
        no_devices: "void",
        resource_prefix: "nvidia.com/",
        kind: AcceleratorKind::Gpu,
        vendor: Vendor::Nvidia,
    },
    // Gaudi's runtime takes `void` and an empty value to mean all devices.
    DeviceRuntime {
        variable: GAUDI_DEVICES_VARIABLE,
        no_devices: "none",
        resource_prefix: "habana.ai/",
        kind: AcceleratorKind::Gaudi,
        vendor: Vendor::Intel,
    },
];

/// Adds the pool's runtime class, and the tolerations that its nodes require.
pub(super) fn add_node_access(pod: &mut Value, launch: &Launch) {
    let address = &launch.assignment.address;
    if let Some(runtime_class) = &address.runtime_class
        && pod.get("runtimeClassName").is_none()
    {
        pod["runtimeClassName"] = json!(runtime_class);
    }

    add_tolerations(pod, &launch.assignment);
}

/// Adds the pool's tolerations, and those for the taints of the job's devices.
pub(super) fn add_tolerations(pod: &mut Value, assignment: &Assignment) {
    let mut tolerations = assignment.address.tolerations.clone();
    if let Some(resource) = &assignment.address.resource
        && assignment.granted.accelerator.is_some()
    {
        tolerations.extend(taints::for_resource(resource));
    }
    if pod.pointer("/resourceClaims/0").is_some() {
        tolerations.extend(taints::for_resource_claims());
    }
    tolerations.sort();
    tolerations.dedup();
    for toleration in tolerations {
        merge(pod, json!({"tolerations": [toleration_fields(toleration)]}));
    }
}

fn toleration_fields(Toleration { key, value, effect }: Toleration) -> Value {
    let mut fields = match value {
        Some(value) => json!({"key": key, "operator": "Equal", "value": value}),
        None => json!({"key": key, "operator": "Exists"}),
    };
    if let Some(effect) = effect {
        fields["effect"] = json!(effect);
    }
    fields
}

/// Makes sure that each container sees only the devices that Kubernetes has given it.
///
/// A variable in the pod overrides the image's and the device plugin's. It is therefore removed from a container that
/// has such devices, and selects none in every other container. A DRA driver adds its devices without the variable.
pub(super) fn hide_other_devices(pod: &mut Value, launch: &Launch) {
    for container in containers_mut(pod) {
        for runtime in &DEVICE_RUNTIMES {
            if let Some(variables) = container.get_mut("env").and_then(Value::as_array_mut) {
                // Gaudi's runtime reads the first variable whose name begins with this one.
                variables.retain(|entry| {
                    !entry["name"].as_str().is_some_and(|name| name.starts_with(runtime.variable))
                });
            }
            if !runtime.has_devices_in(container, launch) {
                merge(container, json!({"env": [{"name": runtime.variable, "value": runtime.no_devices}]}));
            }
        }
    }
}

impl DeviceRuntime {
    fn has_devices_in(&self, container: &Value, launch: &Launch) -> bool {
        let mut limits = container["resources"]["limits"].as_object().into_iter().flatten();
        let requests_resource =
            limits.any(|(resource, amount)| resource.starts_with(self.resource_prefix) && amount != "0");

        // A pool may offer the vendor's devices under the resource name of another device plugin.
        let is_granted = launch.assignment.granted.accelerator.as_ref().is_some_and(|accelerator| {
            let device = &accelerator.device;
            device.kind == self.kind && device.vendor.is_none_or(|vendor| vendor == self.vendor)
        });
        requests_resource || (is_granted && container["name"] == JOB_CONTAINER)
    }
}
