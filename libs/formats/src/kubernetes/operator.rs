//! Reads the pods of a manifest that was written for an operator as one job on several nodes.

use serde_json::{Value, json};
use tolvo_model::Operator;

use super::{
    job,
    section::{Section, native_options},
};
use crate::{parsed_job::ParsedJob, strict::join};

/// The prefixes of the labels and annotations that an operator or the Job controller puts on a pod.
const OPERATOR_PREFIXES: [&str; 3] =
    ["training.kubeflow.org/", "jobset.sigs.k8s.io/", "batch.kubernetes.io/"];

/// The pods of such a manifest.
pub(super) struct Replicas<'a> {
    pub(super) operator: Operator,
    /// The template of each group of pods. Rank 0 is in the first.
    pub(super) templates: Vec<Section<'a>>,
    pub(super) count: u64,
    /// The labels and annotations that the operator would give each pod, as far as Tolvo has a value for them.
    pub(super) metadata: Vec<(&'static str, String)>,
    /// The variables that the operator would add. A variable that the container has already keeps its value.
    pub(super) variables: Vec<(&'static str, String)>,
}

impl Replicas<'_> {
    pub(super) fn read(self, parsed: &mut ParsedJob) {
        let mut templates = self.templates.into_iter();
        let Some(mut first) = templates.next() else { return };
        for other in templates {
            compare_templates(&first, &other, parsed);
        }

        replace_operator_fields(&mut first, &self.metadata, parsed);
        if let Some(Value::Object(container)) = first_container(&mut first)
            && let Value::Array(variables) = container.entry("env").or_insert(json!([]))
        {
            for (name, value) in self.variables {
                if variables.iter().all(|variable| variable["name"] != name) {
                    variables.push(json!({"name": name, "value": value}));
                }
            }
        }

        native_options(parsed).operator = Some(self.operator);
        parsed.spec.resources.nodes = Some(self.count.try_into().unwrap_or(u32::MAX));
        parsed.lines.insert_if_known("resources.nodes", first.lines.of(&first.path));
        job::read_template(first, parsed);
    }
}

/// Returns text as the value of a variable, in which Kubernetes expands nothing.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub(super) fn first_container<'a>(template: &'a mut Section) -> Option<&'a mut Value> {
    template.fields.get_mut("spec")?.pointer_mut("/containers/0")
}

fn compare_templates(first: &Section, other: &Section, parsed: &mut ParsedJob) {
    let difference = |key: &str| {
        let [own, others] = [first, other].map(|template| template.fields.get(key).unwrap_or(&Value::Null));
        first_difference(own, others, key.to_owned())
    };
    if let Some(path) = difference("spec") {
        let message = format!(
            "differs from `{}`; Tolvo runs the same pod on every node, so make the two equal, and let the command \
             choose its part by its rank",
            join(&first.path, &path)
        );
        other.reject(&path, parsed, message);
    }
    if let Some(path) = difference("metadata") {
        let reason = format!("all pods get the labels and annotations of `{}`", first.path);
        parsed.warn_ignored(other.line(&path), join(&other.path, "metadata"), reason);
    }
}

/// Returns the path of the first place where two values differ. Both are at `path`.
fn first_difference(first: &Value, second: &Value, path: String) -> Option<String> {
    match (first, second) {
        _ if first == second => None,
        (Value::Object(own), Value::Object(others)) => {
            let mut keys = own.keys().chain(others.keys());
            keys.find_map(|key| first_difference(&first[key], &second[key], join(&path, key)))
        }
        (Value::Array(own), Value::Array(others)) => (0..own.len().max(others.len()))
            .find_map(|index| first_difference(&first[index], &second[index], format!("{path}[{index}]")))
            .or(Some(path)),
        _ => Some(path),
    }
}

/// Returns the label or annotation of an operator that a `fieldPath` refers to, if it does.
fn operator_key(field_path: &str) -> Option<&str> {
    let key = field_path.split_once("['")?.1.strip_suffix("']")?;
    OPERATOR_PREFIXES.iter().any(|prefix| key.starts_with(prefix)).then_some(key)
}

/// Gives a value to each variable that reads one of the operator's labels, and rejects any other use of those labels.
fn replace_operator_fields(template: &mut Section, known: &[(&str, String)], parsed: &mut ParsedJob) {
    let variables = first_container(template).and_then(|container| container.get_mut("env")?.as_array_mut());
    for variable in variables.into_iter().flatten() {
        let key =
            variable.pointer("/valueFrom/fieldRef/fieldPath").and_then(Value::as_str).and_then(operator_key);
        if let Some((_, value)) = known.iter().find(|(name, _)| Some(*name) == key) {
            *variable = json!({"name": variable["name"], "value": value});
        }
    }

    let mut remaining = Vec::new();
    find_operator_fields(template.fields.get("spec").unwrap_or(&Value::Null), "spec", &mut remaining);
    for (path, key) in remaining {
        let message =
            format!("only the operator sets `{key}`; the pod's rank is in the variable TOLVO_NODE_RANK");
        template.reject(&path, parsed, message);
    }
}

fn find_operator_fields<'a>(value: &'a Value, path: &str, found: &mut Vec<(String, &'a str)>) {
    if let Some(key) = value["fieldPath"].as_str().and_then(operator_key) {
        found.push((join(path, "fieldPath"), key));
    }
    for (key, child) in value.as_object().into_iter().flatten() {
        find_operator_fields(child, &join(path, key), found);
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        find_operator_fields(item, &format!("{path}[{index}]"), found);
    }
}
