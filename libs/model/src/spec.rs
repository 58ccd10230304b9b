//! The job spec, in which a user says what to run, with which resources, and where.
//!
//! The same types are used in the API and in stored records, because a job is shown as it was submitted.

mod array;
mod check;
mod files;
mod indices;
mod inputs;
mod interactive;
mod job;
mod layout;
pub mod layout_options;
mod native;
mod notebook;
mod notify;
mod ordering;
mod overrides;
mod placeholders;
mod placement;
mod profile;
mod program;
mod resources;
mod shell_variables;
mod tasks;
mod workers;

pub use array::ArraySpec;
pub use indices::Indices;
pub use inputs::{BucketPath, Input, InputSource, path_parts};
pub use job::JobSpec;
pub use layout::NodeCounts;
pub use native::{DeviceClaim, KubernetesOptions, Native, ObjectData, Operator, OptionValue, Options};
pub use notify::{Notify, Occasion};
pub use ordering::{Condition, Dependency, Retry};
pub use placement::Placement;
pub use profile::Profile;
pub use program::Program;
pub use resources::Resources;
pub use shell_variables::is_special_to_bash;

/// Replaces text that the reader is not allowed to see.
pub const HIDDEN: &str = "[hidden]";

/// Lets serde omit a field that has its default value.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
