//! What the adapters share in order to measure what a job uses.

use tolvo_model::{
    hardware::{AcceleratorKind, Vendor},
    record::Allocation,
};

/// The shell functions `tolvo_query_devices` and `tolvo_add_sample`.
pub const SAMPLE_FUNCTIONS: &str = include_str!("sample.sh");

/// Returns the arguments of `tolvo_query_devices`, or `None` if the job has no devices that can be measured.
/// `nvidia-smi` reports only on the whole card that a MIG slice is part of.
pub fn sampled_devices(granted: &Allocation) -> Option<[String; 2]> {
    let accelerator = granted.accelerator.as_ref().filter(|accelerator| accelerator.device.mig.is_none())?;
    let kind = match (accelerator.device.kind, accelerator.device.vendor) {
        (AcceleratorKind::Gpu, Some(Vendor::Nvidia) | None) => "nvidia",
        (AcceleratorKind::Gaudi, _) => "gaudi",
        _ => return None,
    };
    Some([kind.to_owned(), accelerator.count.to_string()])
}
