//! Builds the jobs of a file of manifests, each with the ConfigMaps and Secrets that come with it.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod, Secret},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tolvo_model::{ClusterKind, FieldError, KubernetesOptions, ObjectData, policy::ObjectKind};

use super::{
    host_names::HostNames,
    job,
    job_set::{self, JobSet},
    names::native_field,
    pytorch_job::{self, PyTorchJob},
    references::references,
    section::{Section, native_options},
};
use crate::{
    field_lines::FieldLines,
    parsed_job::ParsedJob,
    strict::{self, join},
};

/// The kinds of object that become a job, each with its API version.
const JOB_KINDS: [(&str, &str); 4] = [
    ("Job", "batch/v1"),
    ("Pod", "v1"),
    ("PyTorchJob", "kubeflow.org/v1"),
    ("JobSet", "jobset.x-k8s.io/v1alpha2"),
];
/// The limit on all jobs of a file together. Each has its own copy of the ConfigMaps and Secrets that it uses.
const MAX_TOTAL_BYTES: usize = 16 << 20;

/// The kinds of object that hold data for the job.
#[derive(Clone, Copy)]
enum DataKind {
    ConfigMap,
    Secret,
}

/// Whether a document is a Kubernetes object and not a spec.
pub fn is_object(tree: &Value) -> bool {
    tree.get("apiVersion").is_some() || (tree.get("kind").is_some() && tree.get("metadata").is_some())
}

/// Returns the number of objects in the documents that each become a job.
pub(crate) fn count_jobs(documents: &[(Value, FieldLines)]) -> usize {
    objects(documents).filter(is_job).count()
}

/// Returns at least one job. A problem that is not about one job is recorded with the first.
pub(crate) fn read(documents: &[(Value, FieldLines)]) -> Result<Vec<ParsedJob>, Vec<FieldError>> {
    let mut shared = ParsedJob::default();
    let mut job_objects = Vec::new();
    let mut unsupported = Vec::new();
    for object in objects(documents) {
        let kind = kind_of(&object).to_owned();
        check_api_version(&object, &kind).map_err(|error| vec![error])?;
        match kind.as_str() {
            _ if is_job(&object) => job_objects.push(object),
            "ConfigMap" => {
                read_data(check_schema::<ConfigMap>(object, &mut shared), DataKind::ConfigMap, &mut shared)
            }
            "Secret" => read_data(check_schema::<Secret>(object, &mut shared), DataKind::Secret, &mut shared),
            "" => {
                shared.error(object.line("apiVersion").or(object.lines.first_line()), "kind", "is required")
            }
            _ => unsupported.push((object.line("kind"), kind)),
        }
    }

    if job_objects.is_empty() {
        for (line, kind) in unsupported {
            let message =
                format!("Tolvo runs a `Job`, a `Pod`, a `PyTorchJob` or a `JobSet`, and this is a `{kind}`");
            shared.error(line, "kind", message);
        }
        if shared.errors.is_empty() {
            shared.error(1, "", "the file holds no Job");
        }
        return Err(shared.errors);
    }

    for (line, kind) in unsupported {
        shared.warn_ignored(line, kind, "besides the Job, Tolvo creates only ConfigMaps and Secrets");
    }
    read_jobs(job_objects, shared)
}

/// Reads each object as a job. `shared` has the file's ConfigMaps and Secrets.
fn read_jobs(objects: Vec<Section>, mut shared: ParsedJob) -> Result<Vec<ParsedJob>, Vec<FieldError>> {
    let data = shared.spec.native.kubernetes.take().unwrap_or_default();
    let config_maps = data.config_maps.keys().map(|name| (ObjectKind::ConfigMap, name.clone()));
    let secrets = data.secrets.keys().map(|name| (ObjectKind::Secret, name.clone()));
    let defined: BTreeSet<(ObjectKind, String)> = config_maps.chain(secrets).collect();
    let mut unused = defined.clone();

    let is_only_job = objects.len() == 1;
    let mut jobs: Vec<ParsedJob> = Vec::new();
    let mut total_bytes = 0;
    for object in objects {
        let line = object.line("kind");
        let has_generated_name =
            object.fields.get("metadata").is_some_and(|metadata| metadata["name"].is_null());
        let mut parsed = ParsedJob::default();
        let host_names = read_job(object, &mut parsed);

        // Kubernetes would make such names differ with a random suffix.
        if has_generated_name && jobs.iter().any(|earlier| earlier.spec.name == parsed.spec.name) {
            parsed.spec.name = parsed.spec.name.map(|name| format!("{name}-{}", jobs.len() + 1));
        }

        let named = references(native_options(&mut parsed));
        let used: BTreeSet<_> = named.into_iter().map(|reference| (reference.kind, reference.name)).collect();
        for (kind, name) in if is_only_job { defined.clone() } else { &used & &defined } {
            let options = native_options(&mut parsed);
            let (source, destination) = match kind {
                ObjectKind::ConfigMap => (&data.config_maps, &mut options.config_maps),
                _ => (&data.secrets, &mut options.secrets),
            };
            destination.extend(source.get(&name).map(|content| (name.clone(), content.clone())));
            let field = data_field(kind, &name);
            parsed.lines.insert_if_known(&field, shared.lines.of(&field));
            unused.remove(&(kind, name));
        }
        if let Some(host_names) = host_names {
            host_names.replace(&mut parsed);
        }
        parsed.spec.native.kubernetes.take_if(|options| **options == KubernetesOptions::default());

        total_bytes += json!(parsed.spec).to_string().len();
        if total_bytes > MAX_TOTAL_BYTES {
            let message =
                format!("the file's jobs have over {} MiB together; split the file", MAX_TOTAL_BYTES >> 20);
            return Err(vec![FieldError::new("", message).at(line)]);
        }
        jobs.push(parsed);
    }

    for (kind, name) in unused {
        let line = shared.lines.of(&data_field(kind, &name));
        shared.warn_ignored(line, name, format_args!("no job of the file uses this {kind:?}"));
    }
    if let Some(first) = jobs.first_mut() {
        first.add_problems_of(shared);
    }
    Ok(jobs)
}

/// Returns the host names that the job's pods would have under its operator, if it was written for one.
fn read_job(object: Section, parsed: &mut ParsedJob) -> Option<HostNames> {
    parsed.spec.imported_from = Some(ClusterKind::Kubernetes);
    parsed.spec.placement.scheduler = Some(ClusterKind::Kubernetes);
    match kind_of(&object) {
        "PyTorchJob" => return pytorch_job::read(check_schema::<PyTorchJob>(object, parsed), parsed),
        "JobSet" => return job_set::read(check_schema::<JobSet>(object, parsed), parsed),
        "Pod" => job::read_pod(check_schema::<Pod>(object, parsed), parsed),
        _ => job::read_job(check_schema::<Job>(object, parsed), parsed),
    }
    None
}

/// Returns the field of the spec that holds a ConfigMap or Secret of the file.
fn data_field(kind: ObjectKind, name: &str) -> String {
    format!("{}.{name}", native_field(kind.grant_key()))
}

fn kind_of<'a>(object: &'a Section) -> &'a str {
    object.fields.get("kind").and_then(Value::as_str).unwrap_or_default()
}

fn is_job(object: &Section) -> bool {
    JOB_KINDS.iter().any(|(kind, _)| *kind == kind_of(object))
}

fn objects(documents: &[(Value, FieldLines)]) -> impl Iterator<Item = Section<'_>> {
    documents.iter().flat_map(|(tree, lines)| objects_in(tree, lines))
}

/// Returns the document itself, or its items if it is a list as `kubectl get` prints it.
fn objects_in<'a>(tree: &Value, lines: &'a FieldLines) -> Vec<Section<'a>> {
    let is_list = tree["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
    match tree["items"].as_array() {
        Some(items) if is_list => items
            .iter()
            .enumerate()
            .map(|(index, item)| Section::new(item.clone(), format!("items[{index}]"), lines))
            .collect(),
        _ => vec![Section::new(tree.clone(), String::new(), lines)],
    }
}

fn check_api_version(object: &Section, kind: &str) -> Result<(), FieldError> {
    let mut versions = JOB_KINDS.into_iter().chain([("ConfigMap", "v1"), ("Secret", "v1")]);
    let Some((_, expected)) = versions.find(|(known, _)| *known == kind) else { return Ok(()) };
    if object.fields.get("apiVersion").is_some_and(|version| version == expected) {
        return Ok(());
    }
    let line = object.line("apiVersion").or(object.line("kind"));
    Err(FieldError::new("apiVersion", format_args!("must be `{expected}` for a {kind}")).at(line))
}

/// Checks the object against the type `T`. The result has no nulls, and its quantities are text.
fn check_schema<'a, T: DeserializeOwned + Serialize>(
    object: Section<'a>,
    parsed: &mut ParsedJob,
) -> Section<'a> {
    let Section { mut fields, path, lines } = object;
    fields.shift_remove("status");
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.shift_remove("managedFields");
    }

    // Like Kubernetes, this skips the line breaks that the `base64` command prints.
    let base64_key = if fields["kind"] == "Secret" { "data" } else { "binaryData" };
    for (_, value) in fields.get_mut(base64_key).and_then(Value::as_object_mut).into_iter().flatten() {
        if let Value::String(encoded) = value {
            encoded.retain(|character| character != '\n');
        }
    }

    let mut errors = Vec::new();
    let typed = strict::read::<T>(&fields.into(), &path, &mut errors);
    lines.locate(&mut errors);
    let base64_prefix = join(&path, &format!("{base64_key}."));
    for FieldError { field, message, line } in errors {
        if field.starts_with(&base64_prefix) {
            // The decoder's own message is not used, because it would quote part of a secret.
            parsed.error(line, field, "is not base64; a Secret takes plain text under `stringData`");
        } else {
            parsed.error(line, field, message);
        }
    }
    let mut checked = json!(typed);
    remove_nulls(&mut checked);
    Section::new(checked, path, lines)
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, child| !child.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

fn read_data(mut object: Section, kind: DataKind, parsed: &mut ParsedJob) {
    let mut metadata = object.take_section("metadata");
    let Some(name) = metadata.take::<String>("name") else {
        metadata.reject("name", parsed, "is required");
        return;
    };

    let (field, text_key, base64_key) = match kind {
        DataKind::ConfigMap => ("config_maps", "data", "binaryData"),
        DataKind::Secret => ("secrets", "stringData", "data"),
    };
    let data = ObjectData {
        text: object.take(text_key).unwrap_or_default(),
        base64: object.take(base64_key).unwrap_or_default(),
        r#type: object.take("type"),
    };
    parsed.lines.insert_if_known(format!("{}.{name}", native_field(field)), metadata.line("name"));

    let objects = match kind {
        DataKind::ConfigMap => &mut native_options(parsed).config_maps,
        DataKind::Secret => &mut native_options(parsed).secrets,
    };
    if objects.insert(name.clone(), data).is_some() {
        metadata.reject("name", parsed, format_args!("`{name}` is defined twice"));
    }
}
