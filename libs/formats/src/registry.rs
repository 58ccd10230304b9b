//! The one place in this crate that maps a scheduler to the code for its job files and native settings.

use tolvo_model::{ClusterKind, JobSpec};

use crate::{batch_format::BatchFormat, pbs, slurm, streams::Streams};

/// The form that a scheduler's job files and native settings take.
pub(crate) enum NativeFormat {
    /// Batch scripts, with a flat table of options.
    Batch(BatchFormat),
    /// Kubernetes manifests, with pod settings.
    Pod,
    /// The cluster has no native settings to allow, for the given reason.
    Unsupported(&'static str),
}

pub(crate) fn native_format(kind: ClusterKind) -> NativeFormat {
    match kind {
        ClusterKind::Slurm => NativeFormat::Batch(slurm::FORMAT),
        ClusterKind::Pbs => NativeFormat::Batch(pbs::FORMAT),
        ClusterKind::Kubernetes => NativeFormat::Pod,
        ClusterKind::Local => NativeFormat::Unsupported("a local cluster has no native settings"),
        ClusterKind::Peer => NativeFormat::Unsupported("the lender decides what jobs may ask for"),
    }
}

/// Returns the scheduler's format if it is a batch scheduler.
pub(crate) fn batch_format(kind: ClusterKind) -> Option<BatchFormat> {
    match native_format(kind) {
        NativeFormat::Batch(format) => Some(format),
        NativeFormat::Pod | NativeFormat::Unsupported(_) => None,
    }
}

impl Streams {
    /// Returns the files that the job's streams go to on a cluster of this kind.
    pub fn of(spec: &JobSpec, kind: ClusterKind, array_index: Option<u32>) -> Self {
        batch_format(kind).map(|format| (format.streams)(spec, array_index)).unwrap_or_default()
    }
}
