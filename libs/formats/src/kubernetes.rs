//! Reads Kubernetes manifests, and checks what `native.kubernetes` asks for.

mod container;
mod devices;
mod host_names;
mod job;
mod job_set;
mod names;
mod operator;
mod policy;
mod pytorch_job;
mod quantity;
mod reader;
mod references;
mod resources;
mod section;
mod validation;
mod variables;

pub use self::{
    devices::{
        GAUDI_DEVICES_VARIABLE, MIG_PREFIX, NVIDIA_DEVICES_VARIABLE, PRODUCT_LABEL, SHARED_SUFFIX,
        WHOLE_DEVICES,
    },
    names::{CONTAINER, FIRST_NODE_VARIABLE, PROCESSES_PER_NODE_VARIABLE, QUEUE_LABEL},
    quantity::{millis, with_init_containers},
    reader::is_object,
    references::{Reference, references, rename_references},
};
pub(crate) use self::{
    policy::{SETTINGS, name_error, required_settings},
    reader::{count_jobs, read},
    validation::validate,
};
