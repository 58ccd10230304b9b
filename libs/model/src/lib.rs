//! Tolvo's domain model. Nothing in this crate does I/O or reads a clock.
//!
//! The crate root exports the types that `tolvo-client` takes and returns. Programs import them from there, so their
//! paths and their JSON are stable. Every other type is internal, and is reached through its module.
//!
//! - Values that the API and the store share: [`names`], [`units`], [`hardware`], [`spec`] and [`status`].
//! - Types that only the API has: [`wire`], [`verdict`], [`finding`] and the errors in [`validation`].
//! - What is stored about a job: [`record`], which changes only through [`transition`], and the
//!   [`steps`] that a record needs next.
//! - What is known about a cluster: [`cluster`], [`pool`], [`access`], [`software`], [`locality`],
//!   [`peer`] and [`schedulers`].
//! - Who may do what: [`policy`] and [`identity`].
//!
//! A stored type must not implement `ToSchema`. API documents require that trait of all their fields, so the compiler
//! then keeps the type out of the API, and it stays free to change.

pub mod access;
pub mod allow_list;
pub mod array;
pub mod cleanup;
pub mod cluster;
mod conversions;
pub mod encoding;
pub mod exec;
pub mod finding;
pub mod hardware;
pub mod identity;
pub mod kept_files;
pub mod label_syntax;
pub mod locality;
pub mod measurement;
pub mod names;
pub mod native_array;
pub mod observation;
pub mod peer;
pub mod pod_defaults;
pub mod policy;
pub mod pool;
pub mod record;
pub mod schedulers;
pub mod secret;
pub mod site_options;
pub mod size_limits;
pub mod software;
pub mod spec;
pub mod status;
pub mod steps;
pub mod tasks_file;
mod text;
pub mod transition;
pub mod units;
pub mod usage;
pub mod validation;
pub mod verdict;
pub mod volume;
pub mod waits;
pub mod wire;
pub mod workers;

pub use finding::{Actor, Finding, FindingCode, LogExcerpt, Remedy};
pub use hardware::{Accelerator, AcceleratorKind, AcceleratorRequest, Device, MigProfile, Model, Vendor};
pub use identity::OnBehalfOf;
pub use jiff::{Timestamp, civil::Date};
pub use kept_files::FileLocation;
pub use names::{
    AttemptName, BundleId, ClusterName, DataSetName, DataVersion, Digest, GatewayId, IssuerName, JobId,
    PoolName, PortName, ProfileName, ProjectName, SecretName, TokenName, UserId, VolumeName,
};
pub use policy::{Allowance, Period, Role};
pub use pool::Basis;
pub use schedulers::ClusterKind;
pub use spec::{
    ArraySpec, BucketPath, Condition, Dependency, DeviceClaim, HIDDEN, Indices, Input, InputSource, JobSpec,
    KubernetesOptions, Native, Notify, ObjectData, Occasion, Operator, OptionValue, Options, Placement,
    Profile, Program, Resources, Retry,
};
pub use status::{Cause, Failure, State, WaitReason, Waiting, Warning, WarningCode};
pub use transition::Resolution;
pub use units::{ByteSize, Cpus, Quantity, Timespan};
pub use validation::{FieldError, ParseError};
pub use verdict::{Candidate, Reason, ReasonCode, Verdict};
pub use wire::{Allocation, Drain, Origin, Rate, Run, SchedulerDefaults, Software, TaskCounts};

/// Items that the exported macros refer to.
#[doc(hidden)]
pub mod macro_support {
    pub use serde;

    pub use crate::text::{deserialize_text, string_schema};
}
pub use waits::WaitEstimate;
