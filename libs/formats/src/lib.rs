//! Reads the job files that people write, and reports all of their problems at once. Nothing here does I/O.
//!
//! The modules form layers, and each uses only the layers before it:
//!
//! 1. Text and documents: `text`, `json`, `yaml`, [`strict`] and `field_lines`.
//! 2. What all schedulers share: `parsed_job`, `setting`, [`streams`], `script` and `batch_format`.
//! 3. One directory for each scheduler: [`slurm`], [`pbs`] and [`kubernetes`]. Each has one table of its options,
//!    which decides how a file is read, what a cluster can allow, and what is passed to the scheduler.
//! 4. `registry`, which maps a kind of cluster to its directory.
//! 5. The entry points: [`native`], [`site_options`], [`read_spec`], [`Import`] and [`workflow`].

mod batch_format;
mod field_lines;
mod import;
mod json;
pub mod kubernetes;
pub mod native;
mod parsed_job;
pub mod pbs;
mod registry;
mod retarget;
mod script;
mod setting;
pub mod site_options;
pub mod slurm;
mod spec;
pub mod streams;
pub mod strict;
#[cfg(test)]
mod tests;
mod text;
mod upload_key;
pub mod workflow;
mod yaml;

pub use field_lines::FieldLines;
pub use import::{Import, Imported};
pub use json::parse_json;
pub use retarget::KnownCluster;
pub use setting::RequiredSetting;
pub use spec::{read_overrides, read_partial, read_spec};
pub use text::{MAX_FILE_SIZE, decode, pasted_character_hint};
pub use yaml::to_yaml;
