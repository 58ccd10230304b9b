//! Describes what a job has used beside what it was granted.

use tolvo_model::{ByteSize, Timespan, measurement::AttemptUsage, wire::Allocation};

use crate::output::comma_separated;

pub(crate) fn size(bytes: u64) -> String {
    ByteSize::from_bytes(bytes).roughly()
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Returns ` of GRANTED`, or nothing if the job has no fixed amount.
pub(crate) fn out_of(granted: Option<impl std::fmt::Display>) -> String {
    granted.map(|granted| format!(" of {granted}")).unwrap_or_default()
}

/// Returns `None` if nothing was measured.
pub(crate) fn describe(usage: &AttemptUsage, granted: &Allocation) -> Option<String> {
    let device_memory = granted.accelerator.as_ref().and_then(|accelerator| accelerator.device.memory);
    let figures = [
        usage.busy_cpus(granted.nodes).map(|busy| format!("{busy:.1}{} CPUs", out_of(granted.cpus))),
        usage
            .peak_memory_bytes
            .map(|peak| format!("at most {}{} of memory", size(peak), out_of(granted.memory))),
        usage.accelerator_utilization.map(|share| format!("accelerators {} busy", percent(share))),
        usage
            .peak_accelerator_memory_bytes
            .map(|peak| format!("at most {}{} on each", size(peak), out_of(device_memory))),
    ];
    Some(format!(
        "{}, over {}",
        comma_separated(figures.into_iter().flatten())?,
        Timespan::from_secs(usage.measured_seconds)
    ))
}
