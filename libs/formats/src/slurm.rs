//! Reads `#SBATCH` scripts, and turns `native.slurm` into arguments for `sbatch`.

mod directives;
mod layout;
mod native;
mod options;
mod reader;
mod resources;
mod streams;
mod values;

use tolvo_model::spec::layout_options;

#[cfg(test)]
pub(crate) use self::options::all_options;
pub use self::{
    native::{arguments, directive, memory_per_cpu},
    values::{accelerator_kind, time_limit},
};
use crate::batch_format::BatchFormat;

pub(crate) const FORMAT: BatchFormat = BatchFormat {
    read_script: reader::read,
    settings: || options::settings().collect(),
    setting_for: |name, value| (name, native::permission(name, value)),
    name_error: options::name_error,
    value_error: native::value_error,
    is_resource_form: options::is_resource_form,
    layout_options: &[layout_options::NODES, layout_options::TASKS, layout_options::GPUS],
    site_forms: &["gpus-per-node", "mem-per-cpu"],
    opposites: &[["requeue", "no-requeue"], ["exclusive", "oversubscribe"]],
    misspelt_option: options::misspelt_option,
    omit_error: options::omit_error,
    is_stream: options::is_stream,
    streams: streams::streams,
};
