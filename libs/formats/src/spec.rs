//! Reads and validates Tolvo's own job format.

mod hints;

use serde_json::{Value, json};
use tolvo_model::{AcceleratorRequest, Dependency, FieldError, JobSpec};

use crate::{
    native,
    parsed_job::ParsedJob,
    strict::{self, Scalars},
    yaml::Document,
};

/// The key under which a workflow lists its jobs. A single spec never has it.
pub(crate) const JOBS_KEY: &str = "jobs";

/// Reads a spec into its canonical form, or returns every invalid field.
///
/// `site_rules` adds the errors that depend on where the job is submitted.
pub fn read_spec(
    tree: Value,
    site_rules: impl FnOnce(&JobSpec) -> Vec<FieldError>,
) -> Result<JobSpec, Vec<FieldError>> {
    if is_job_list(&tree) {
        return Err(vec![unexpected_workflow()]);
    }

    let mut errors = Vec::new();
    let Some(spec) = read_fields(tree, Scalars::Typed, "", &mut errors) else { return Err(errors) };
    let spec = validate(spec, &mut errors, site_rules);
    if errors.is_empty() { Ok(spec) } else { Err(errors) }
}

/// Reads a partial spec from JSON, without validating it. The fields in `errors` begin with `path`.
pub fn read_overrides(tree: Value, path: &str, errors: &mut Vec<FieldError>) -> JobSpec {
    read_fields(tree, Scalars::Typed, path, errors).unwrap_or_default()
}

/// Reads a partial spec from a configuration file, without validating it.
///
/// In `env` and `labels`, a whole number or a boolean is accepted as text. A fraction is not, because the
/// parser has already lost how it was written.
pub fn read_partial(mut tree: Value, path: &str, errors: &mut Vec<FieldError>) -> JobSpec {
    for key in ["env", "labels"] {
        let entries = tree.get_mut(key).and_then(Value::as_object_mut).into_iter().flatten();
        for (_, value) in entries.filter(|(_, value)| value.is_i64() || value.is_boolean()) {
            *value = Value::String(value.to_string());
        }
    }
    read_fields(tree, Scalars::Text, path, errors).unwrap_or_default()
}

/// Whether the document is a workflow in the form `{"jobs": [...]}`.
pub(crate) fn is_job_list(tree: &Value) -> bool {
    tree.get(JOBS_KEY).is_some()
}

/// The error for a workflow that was given where a single job is expected.
pub(crate) fn unexpected_workflow() -> FieldError {
    FieldError::new(
        "",
        "this is a workflow of several jobs; send it to `POST .../workflows`, or use `tolvo submit`",
    )
}

/// Reads a spec from a YAML document.
///
/// The type of the field decides what a scalar means, so `SEED: 007` is the text `007` and `nodes: "2"` is the
/// number 2.
pub(crate) fn read_document(document: &Document) -> Result<ParsedJob, Vec<FieldError>> {
    let (tree, lines) = document.to_tree_with(keeps_source_text);
    let mut errors = Vec::new();
    match read_fields(tree, Scalars::Text, "", &mut errors) {
        Some(spec) => Ok(ParsedJob { spec, errors, lines, warnings: Vec::new() }),
        None => {
            for error in &mut errors {
                error.line = lines.of(&error.field).or(Some(document.line()));
            }
            Err(errors)
        }
    }
}

/// Whether a number or a boolean at `path` is read as the text that its author typed.
fn keeps_source_text(path: &str, value: &Value, source_text: &str) -> bool {
    match path.split('.').collect::<Vec<_>>()[..] {
        // These fields have the types that Kubernetes gives them.
        ["native", "kubernetes", "pod" | "container", ..] => false,
        // An option is a boolean or an integer only if it prints as it was typed, which `007` does not.
        ["native", "slurm" | "pbs", _] => {
            let prints_as_typed =
                serde_json::from_str::<Value>(source_text).is_ok_and(|typed| typed == *value);
            !((value.is_boolean() || value.is_i64()) && prints_as_typed)
        }
        _ => true,
    }
}

fn read_fields(
    mut tree: Value,
    scalars: Scalars,
    path: &str,
    errors: &mut Vec<FieldError>,
) -> Option<JobSpec> {
    expand_short_forms(&mut tree, path, errors);

    let mut field_errors = Vec::new();
    let spec = strict::read_as(scalars, &[], &tree, path, &mut field_errors);
    for error in &mut field_errors {
        if let Some(message) = hints::clearer_message(error, path) {
            error.message = message;
        }
    }
    errors.extend(field_errors);
    spec
}

/// Rewrites the short forms that a spec allows into the form that its types deserialize.
fn expand_short_forms(tree: &mut Value, path: &str, errors: &mut Vec<FieldError>) {
    if let Some(accelerator) = tree.pointer_mut("/resources/accelerator")
        && let Some(short_form) = accelerator.as_str()
    {
        *accelerator = match short_form.parse::<AcceleratorRequest>() {
            Ok(request) => json!(request),
            Err(error) => {
                errors.push(FieldError::new(strict::join(path, "resources.accelerator"), error));
                Value::Null
            }
        };
    }

    for dependency in tree.get_mut("after").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(short_form) = dependency.as_str() {
            *dependency = json!(Dependency::from(short_form));
        }
    }

    for input in tree.get_mut("inputs").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((source, path)) = input.as_str().and_then(|short_form| short_form.rsplit_once('=')) {
            *input = json!({"from": source, "path": path});
        }
    }

    // The values of a matrix are text, but most parameter sweeps are written as numbers.
    let matrix = tree.get_mut("matrix").and_then(Value::as_object_mut).into_iter().flatten();
    for value in matrix.filter_map(|(_, values)| values.as_array_mut()).flatten() {
        if value.is_number() || value.is_boolean() {
            *value = value.to_string().into();
        }
    }
}

/// Returns the canonical form of `spec`, and adds every rule that it breaks to `errors`.
pub(crate) fn validate(
    spec: JobSpec,
    errors: &mut Vec<FieldError>,
    site_rules: impl FnOnce(&JobSpec) -> Vec<FieldError>,
) -> JobSpec {
    let spec = spec.canonical();

    // A command or script that could not be read is not also reported as missing.
    let is_program_unreadable =
        errors.iter().any(|error| error.field.starts_with("command") || error.field == "script");
    errors.extend(
        spec.check().into_iter().filter(|error| !(is_program_unreadable && error.field == "command")),
    );
    errors.extend(native::check(&spec));
    errors.extend(site_rules(&spec));
    errors.truncate(strict::MAX_ERRORS);
    spec
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(tree: Value) -> Result<JobSpec, Vec<String>> {
        read_spec(tree, |_| Vec::new()).map_err(|errors| errors.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn the_canonical_form_reads_back_unchanged() {
        let tree = json!({
            "name": "tune",
            "command": ["python", "train.py"],
            "image": "registry.example.org/ml/torch:2.4",
            "workdir": "~/repo",
            "env": {"LAYERS": "64,128"},
            "labels": {"experiment": "warmup"},
            "resources": {
                "accelerator": {
                    "kind": "gpu", "vendor": "nvidia", "model": "a100", "mig": "1g.10gb",
                    "min_memory": "10Gi", "count": 1,
                },
                "nodes": 1, "tasks_per_node": 1, "cpus_per_task": 4, "whole_cores": true,
                "memory": "16Gi", "time": "2h",
            },
            "placement": {
                "clusters": ["dgx"], "pools": ["prod10"], "scheduler": "slurm", "queue": "prod10",
                "labels": {"region": "eu"},
            },
            "array": {"indices": "1-9:2", "max_parallel": 3},
            "native": {"slurm": {"qos": "normal", "nice": 5}, "kubernetes": {"host_ipc": true}},
        });
        assert_eq!(json!(read(tree.clone()).unwrap()), tree);
    }

    #[test]
    fn an_accelerator_may_be_a_short_form() {
        let spec = read(json!({"command": ["hl-smi"], "resources": {"accelerator": "gaudi:8"}})).unwrap();
        assert_eq!(json!(spec.resources), json!({"accelerator": {"kind": "gaudi", "count": 8}}));
    }

    #[test]
    fn all_invalid_fields_are_reported_together_with_suggestions() {
        let errors = read(json!({
            "command": "python train.py",
            "imgae": "torch",
            "env": {"SEED": 7, "A-B": "x"},
            "resources": {"memory": 16, "time": "90", "accelerator": {"kind": "guadi"}},
        }));
        assert_eq!(
            errors.unwrap_err(),
            [
                "imgae: unknown key; did you mean `image`?",
                "command: expected a list, found a string",
                "env.SEED: expected a string, found a number",
                "resources.memory: `16` has no unit; write `16Gi` or `16Mi`",
                "resources.time: `90` has no unit; write `90m` or `90h`",
                "resources.accelerator.kind: unknown value `guadi`; did you mean `gaudi`? known values: gpu, gaudi, fpga",
                "env.A-B: a variable's name is letters, digits and `_`, and does not start with a digit",
            ]
        );
    }

    #[test]
    fn a_document_that_is_not_a_map_is_rejected() {
        assert_eq!(read(json!([1])).unwrap_err(), ["expected a map, found a list"]);
    }
}
