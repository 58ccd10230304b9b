//! For a spec that is written the way its flags are.

use tolvo_model::FieldError;

use crate::strict::join;

/// A flag's name, and the field that it sets.
const FIELDS: [(&str, &str); 16] = [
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

/// Maps whose flags take a plain value.
const EXAMPLES: [(&str, &str); 3] =
    [("array", "{indices: 1-100}"), ("notify", "{when: [finished]}"), ("retry", "{max: 2}")];

/// Better words for an error in reading the spec that stands at the path `at`.
pub(crate) fn about(error: &FieldError, at: &str) -> Option<String> {
    let is = |field: &str| error.field == join(at, field);
    let is_misplaced = |(flag, field): &&(&str, &str)| {
        !is(field) && ["", "resources", "placement"].iter().any(|parent| is(&join(parent, flag)))
    };
    let example = EXAMPLES.iter().find(|(field, _)| is(field));
    match (FIELDS.iter().find(is_misplaced), example) {
        (Some((_, field)), _) => Some(format!("a spec calls this `{field}`")),
        (_, Some((_, example))) => Some(format!("expected a map such as `{example}`")),
        _ => is("upload").then(|| "is only a flag, which sends the folder and sets `bundle`".to_owned()),
    }
}
