//! Reads `#PBS` scripts in the dialects of Torque and OpenPBS, and says how `native.pbs` is passed to `qsub`.

mod native;
mod node_request;
mod options;
mod reader;
mod resources;
mod streams;
mod values;

use tolvo_model::spec::layout_options;

pub use self::{
    native::{Destination, destination, directive},
    values::{is_gpu_type_resource, size},
};
use crate::batch_format::BatchFormat;

pub(crate) const FORMAT: BatchFormat = BatchFormat {
    read_script: reader::read,
    settings: || native::settings().collect(),
    setting_for: native::setting_for,
    name_error: native::name_error,
    value_error: native::value_error,
    is_resource_form: |_| false,
    layout_options: &[layout_options::PROCESSORS],
    site_forms: &[],
    opposites: &[],
    misspelt_option: native::misspelt_option,
    omit_error: native::omit_error,
    is_stream: |name| destination(name) == Destination::Wrapper,
    streams: streams::streams,
};
