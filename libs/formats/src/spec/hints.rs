//! Clearer error messages for a spec whose author used the names or the values of command-line flags.

use tolvo_model::FieldError;

use crate::strict::join;

/// The names of flags, each with the field of the spec that it sets.
const FIELDS_BY_FLAG: [(&str, &str); 16] = [
    ("accelerator", "resources.accelerator"),
    ("accelerator_memory", "resources.accelerator.min_memory"),
    ("cluster", "placement.clusters"),
    ("collect", "outputs"),
    ("cpus", "resources.cpus_per_task"),
    ("cpus_per_task", "resources.cpus_per_task"),
    ("max_parallel", "array.max_parallel"),
    ("memory", "resources.memory"),
    ("nodes", "resources.nodes"),
    ("pool", "placement.pools"),
    ("pool_label", "placement.labels"),
    ("pool_labels", "placement.labels"),
    ("queue", "placement.queue"),
    ("retry_when", "retry.when"),
    ("scheduler", "placement.scheduler"),
    ("time", "resources.time"),
];

/// Fields that are maps although their flags take a plain value, each with an example.
const MAP_EXAMPLES: [(&str, &str); 3] =
    [("array", "{indices: 1-100}"), ("notify", "{when: [finished]}"), ("retry", "{max: 2}")];

/// Returns a clearer message for `error`, if there is one. `spec_path` is the path of the spec in its document.
pub(super) fn clearer_message(error: &FieldError, spec_path: &str) -> Option<String> {
    let is_about = |field: &str| error.field == join(spec_path, field);
    let is_about_flag =
        |flag: &str| ["", "resources", "placement"].iter().any(|parent| is_about(&join(parent, flag)));

    if let Some((_, field)) =
        FIELDS_BY_FLAG.iter().find(|(flag, field)| is_about_flag(flag) && !is_about(field))
    {
        return Some(format!("in a spec, this field is called `{field}`"));
    }
    if let Some((_, example)) = MAP_EXAMPLES.iter().find(|(field, _)| is_about(field)) {
        return Some(format!("expected a map such as `{example}`"));
    }
    if error.field.starts_with(&join(spec_path, "inputs["))
        && error.message.ends_with("found a string")
        && error.field.ends_with(']')
    {
        return Some("write `SOURCE=DIRECTORY`, such as `data:mnist=data`".to_owned());
    }
    is_about("upload").then(|| {
        "belongs at the top of a YAML file that `tolvo submit` reads, which then sets `bundle`".to_owned()
    })
}
