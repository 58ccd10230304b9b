//! Detects the format of a job file, reads it, applies the user's overrides, and validates the result.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tolvo_model::{ClusterKind, ClusterName, FieldError, JobSpec, Warning};

use crate::{
    field_lines::FieldLines,
    kubernetes,
    parsed_job::ParsedJob,
    registry,
    retarget::{KnownCluster, Target, retarget},
    script, spec, strict, text, upload_key,
    yaml::{self, Document},
};

const SCRIPT_EXTENSIONS: [&str; 5] = [".sh", ".bash", ".sbatch", ".slurm", ".pbs"];
const NOTHING_TO_RUN: &str = "the file has nothing to run";
const UNKNOWN_FORMAT: &str = "this is not a job file: a script begins with `#!` or has #SBATCH or #PBS lines, \
                              and YAML begins with a key such as `command:`";

/// A job file, and the changes that the user wants made to it.
#[derive(Clone, Debug, Default)]
pub struct Import<'a> {
    pub content: &'a str,
    /// The file's name. It is the default name of a script's job, as it is for `sbatch` and `qsub`.
    pub filename: Option<&'a str>,
    pub overrides: JobSpec,
    /// Lets the job run on any cluster, instead of only with the scheduler and queue that the file names.
    pub any_cluster: bool,
    /// The clusters that the overrides may name. Naming one has the effect of `any_cluster`, unless it is known
    /// to have the file's scheduler.
    pub clusters: BTreeMap<ClusterName, KnownCluster>,
}

/// A valid spec, with the warnings for its author.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Imported {
    pub spec: JobSpec,
    pub warnings: Vec<Warning>,
    /// The line of the file that each field of the spec came from.
    pub lines: FieldLines,
}

impl Import<'_> {
    /// Reads the file as a single job. Its content decides the format.
    ///
    /// `site_rules` adds the errors that depend on where the job is submitted.
    pub fn read(
        self,
        site_rules: impl FnOnce(&JobSpec) -> Vec<FieldError>,
    ) -> Result<Imported, Vec<FieldError>> {
        text::check_size(self.content.len()).map_err(|error| vec![error])?;
        let parsed = self.parse(&text::normalize(self.content))?;
        self.finish(parsed, site_rules)
    }

    /// Returns the directory that the file names with `upload`. Any error in the file is reported when it is read.
    pub fn upload_directory(&self) -> Option<String> {
        let text = text::normalize(self.content);
        let mut documents = starts_as_yaml(&text).then(|| yaml::parse(&text))?.ok()?;
        upload_key::take(&mut documents).ok()?.map(|(directory, _)| directory)
    }

    /// Parses the documents of a YAML file, without their `upload`.
    pub(crate) fn parse_documents<'t>(&self, text: &'t str) -> Result<Vec<Document<'t>>, Vec<FieldError>> {
        let mut documents = yaml::parse(text).map_err(|error| vec![error])?;
        match upload_key::take(&mut documents).map_err(|error| vec![error])? {
            Some((_, line)) if self.overrides.bundle.is_none() => Err(vec![upload_key::not_uploaded(line)]),
            _ => Ok(documents),
        }
    }

    /// Retargets the job, applies the overrides and validates the result.
    pub(crate) fn finish(
        &self,
        mut parsed: ParsedJob,
        site_rules: impl FnOnce(&JobSpec) -> Vec<FieldError>,
    ) -> Result<Imported, Vec<FieldError>> {
        let target = Target {
            placement: &self.overrides.placement,
            any_cluster: self.any_cluster,
            known_clusters: &self.clusters,
        };
        retarget(&mut parsed, &target);

        let ParsedJob { mut spec, mut errors, mut warnings, mut lines } = parsed;
        remove_overridden_lines(&json!(self.overrides), "", &mut lines);
        spec.override_with(self.overrides.clone());

        let spec = spec::validate(spec, &mut errors, site_rules);
        lines.locate(&mut errors);
        warnings.sort_by_key(|warning| warning.line.unwrap_or(u32::MAX));
        if errors.is_empty() { Ok(Imported { spec, warnings, lines }) } else { Err(errors) }
    }

    fn parse(&self, text: &str) -> Result<ParsedJob, Vec<FieldError>> {
        if script::first_command(text).is_none() {
            return Err(file_error(NOTHING_TO_RUN));
        }
        if starts_as_yaml(text) && !starts_with_command_group(text) {
            return read_yaml(&self.parse_documents(text)?);
        }
        self.parse_script(text)
    }

    fn parse_script(&self, text: &str) -> Result<ParsedJob, Vec<FieldError>> {
        let filename =
            self.filename.and_then(|path| path.rsplit(['/', '\\']).next()).filter(|name| !name.is_empty());
        let has_script_extension =
            filename.is_some_and(|name| SCRIPT_EXTENSIONS.iter().any(|extension| name.ends_with(extension)));

        let scheduler = script::detect_scheduler(text, self.overrides.placement.scheduler);
        let mut parsed = match scheduler.and_then(registry::batch_format) {
            Some(format) => (format.read_script)(text),
            None => {
                let parsed = script::new_job(text, None);
                // The directives of an unsupported scheduler give an error that names it, which is the more useful one.
                if parsed.errors.is_empty() && !has_shebang(text) && !has_script_extension {
                    return Err(file_error(UNKNOWN_FORMAT));
                }
                parsed
            }
        };
        parsed.spec.name = parsed.spec.name.or(filename.map(String::from));
        Ok(parsed)
    }
}

fn file_error(message: &str) -> Vec<FieldError> {
    vec![FieldError::new("", message).at(1)]
}

fn has_shebang(text: &str) -> bool {
    text.trim_start().starts_with("#!")
}

/// Whether the file has no `#!` line, and its first line after the comments looks like YAML or JSON.
pub(crate) fn starts_as_yaml(text: &str) -> bool {
    !has_shebang(text) && script::first_command(text).is_some_and(|(_, line)| looks_like_yaml(line.trim()))
}

fn looks_like_yaml(line: &str) -> bool {
    let is_key = |key: &str| {
        !key.is_empty()
            && key.chars().all(|character| character.is_alphanumeric() || "_-\"'".contains(character))
    };
    let starts_with_key = line.split_once(':').is_some_and(|(key, rest)| {
        is_key(key.trim_end()) && (rest.is_empty() || rest.starts_with(char::is_whitespace))
    });
    let starts_with_indicator =
        ["---", "%YAML", "{", "[", "- "].iter().any(|indicator| line.starts_with(indicator));
    let is_shell_test = line.starts_with("[ ") || line.starts_with("[[ ");
    starts_with_key || (starts_with_indicator && !is_shell_test)
}

/// Whether a lone `{` follows batch directives. There it opens a group of shell commands, not a JSON object.
fn starts_with_command_group(text: &str) -> bool {
    let is_directive = |line: &str| {
        ClusterKind::batch_schedulers().any(|(_, syntax)| line.starts_with(syntax.directive_prefix))
    };
    script::first_command(text).is_some_and(|(number, line)| {
        line.trim() == "{" && text.lines().take(number as usize).any(is_directive)
    })
}

/// Reads either Kubernetes manifests or a single spec.
fn read_yaml(documents: &[Document]) -> Result<ParsedJob, Vec<FieldError>> {
    let trees: Vec<(Value, FieldLines)> = documents.iter().map(Document::to_tree).collect();
    if trees.iter().any(|(tree, _)| kubernetes::is_object(tree)) {
        if kubernetes::count_jobs(&trees) > 1 {
            return Err(vec![spec::unexpected_workflow().at(1)]);
        }
        return kubernetes::read(&trees)?.pop().ok_or_else(|| file_error(NOTHING_TO_RUN));
    }

    let is_job_list = trees.iter().any(|(tree, _)| spec::is_job_list(tree));
    match documents {
        [] => Err(file_error(NOTHING_TO_RUN)),
        [document] if is_job_list => Err(vec![spec::unexpected_workflow().at(document.line())]),
        [document] => spec::read_document(document),
        [_, second, ..] => Err(vec![spec::unexpected_workflow().at(second.line())]),
    }
}

/// Removes the lines of the fields that the overrides set, so that an error in a flag does not point into the file.
fn remove_overridden_lines(overrides: &Value, path: &str, lines: &mut FieldLines) {
    const MAX_KEYS: usize = 1000;

    // A second-level field, such as `resources.accelerator`, is overridden as a whole. Only `native` merges deeper.
    let is_merged = !path.contains('.') || path.starts_with("native");
    match overrides.as_object() {
        Some(fields) if is_merged => {
            for (key, value) in fields.iter().take(MAX_KEYS) {
                remove_overridden_lines(value, &strict::join(path, key), lines);
            }
        }
        _ => lines.remove(path),
    }
}
