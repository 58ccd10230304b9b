//! Validates a spec's inputs, outputs and checkpoint, and the environment that it builds.

use super::{MAX_NAME_BYTES, MAX_PATH_BYTES, Validator};
use crate::spec::{InputSource, JobSpec, Program, path_parts};

const MAX_VOLUMES: usize = 16;
const MAX_INPUTS: usize = 32;
const MAX_PATTERNS: usize = 32;
/// Such a text reaches the job in a variable, which Linux limits to 128 KiB.
const MAX_ENVIRONMENT_TEXT_BYTES: usize = 100 * 1024;
const STAY_INSIDE: &str =
    "must be inside the directory where the job starts: no leading `/` or `~`, and no `..`";

impl JobSpec {
    pub(super) fn check_files(&self, validator: &mut Validator) {
        validator.check_unique("volumes", &self.volumes, MAX_VOLUMES);
        if let Some(workdir) = self.workdir.as_ref().filter(|_| !self.has_lasting_workdir()) {
            let rule =
                "must be a directory inside the upload, or one on the cluster that begins with `/` or `~/`";
            validator.require(is_contained_path(workdir), "workdir", rule);
        }

        for (list, patterns) in [("outputs", &self.outputs), ("checkpoint", &self.checkpoint)] {
            if validator.check_count(list, patterns.len(), MAX_PATTERNS) {
                for (position, pattern) in patterns.iter().enumerate() {
                    let field = format!("{list}[{position}]");
                    validator.check_line(&field, pattern, MAX_NAME_BYTES);
                    validator.require(is_contained_path(pattern), &field, STAY_INSIDE);
                }
            }
        }

        let has_outputs_to_copy = self.outputs_to.is_none() || !self.outputs.is_empty();
        validator.require(
            has_outputs_to_copy,
            "outputs_to",
            "has nothing to copy; give the `outputs` field too",
        );
        let resumes_from_checkpoint =
            matches!(self.resume, None | Some(InputSource::Job(_) | InputSource::Bundle(_)));
        validator.require(resumes_from_checkpoint, "resume", "must be `job:ID` or `bundle:ID`");
    }

    pub(super) fn check_inputs(&self, validator: &mut Validator) {
        if !validator.check_count("inputs", self.inputs.len(), MAX_INPUTS) {
            return;
        }
        for (position, input) in self.inputs.iter().enumerate() {
            let field = format!("inputs[{position}].path");
            validator.check_line(&field, &input.path, MAX_NAME_BYTES);
            validator.require(is_contained_path(&input.path), &field, STAY_INSIDE);
            if input.is_copied() {
                continue;
            }

            // A link takes the place of a whole directory, so nothing else can be put in it.
            let link = path_parts(&input.path);
            let other_inputs = self.inputs.iter().enumerate().filter(|(other, _)| *other != position);
            let mut other_paths = other_inputs.map(|(_, other)| &other.path).chain(&self.checkpoint);
            if link.is_empty() {
                validator.refuse(&field, "must be a subdirectory, unless the input is copied");
            } else if let Some(inside) = other_paths.find(|path| path_parts(path).starts_with(&link)) {
                validator.refuse(&field, format_args!("is read-only, so it cannot hold `{inside}` too"));
            }
        }
    }

    pub(super) fn check_built_environment(&self, validator: &mut Validator) {
        for (field, text) in self.environment_texts() {
            validator.check_text(field, text, MAX_ENVIRONMENT_TEXT_BYTES);
            if matches!(self.program(), Program::Entrypoint { .. }) {
                validator
                    .refuse(field, "cannot be used with an image's own entrypoint; give the `command` field");
            }
            if field != "setup" && is_file_name(text) {
                let flag = field.replace('_', "-");
                let message =
                    format!("holds the text of the file, and not its name; `--{flag} FILE` reads a file");
                validator.refuse(field, message);
            }
        }
        let has_one_conda_environment = self.conda.is_none() || self.conda_file.is_none();
        let rule = "give the `conda` field or the `conda_file` field, not both";
        validator.require(has_one_conda_environment, "conda_file", rule);
    }
}

/// Whether `path` is relative and cannot lead out of the directory that it starts in.
fn is_contained_path(path: &str) -> bool {
    !path.starts_with(['/', '~']) && path.split('/').all(|part| part != "..")
}

fn is_file_name(text: &str) -> bool {
    text.len() <= MAX_PATH_BYTES
        && !text.contains(char::is_whitespace)
        && [".txt", ".in", ".yml", ".yaml"].iter().any(|suffix| text.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fields_with_errors(mut fields: Value) -> Vec<String> {
        fields["command"] = json!(["true"]);
        let spec: JobSpec = serde_json::from_value(fields).unwrap();
        spec.check().into_iter().map(|error| error.field).collect()
    }

    #[test]
    fn no_input_or_checkpoint_leaves_the_jobs_directory() {
        for path in ["../a", "/a", "~/a", "a/../../b", ""] {
            let fields = json!({"inputs": [{"from": "job:a", "path": path}], "checkpoint": [path]});
            assert_eq!(fields_with_errors(fields), ["checkpoint[0]", "inputs[0].path"], "{path}");
        }
    }

    #[test]
    fn nothing_is_put_inside_a_read_only_input() {
        let data = json!({"from": "data:a", "path": "./in/"});
        for other in ["in", "in/more"] {
            let inputs = json!([data, {"from": "job:b", "path": other}]);
            assert_eq!(fields_with_errors(json!({"inputs": inputs})), ["inputs[0].path"]);
            assert_eq!(
                fields_with_errors(json!({"inputs": [data], "checkpoint": [other]})),
                ["inputs[0].path"]
            );
        }
        let beside = json!([data, {"from": "job:b", "path": "input"}, {"from": "data:c", "path": "."}]);
        assert_eq!(fields_with_errors(json!({"inputs": beside})), [""; 0]);
    }

    #[test]
    fn a_file_name_in_place_of_its_text_is_refused() {
        assert_eq!(fields_with_errors(json!({"requirements": "requirements.txt"})), ["requirements"]);
        assert_eq!(fields_with_errors(json!({"requirements": "-r requirements.txt"})), [""; 0]);
    }
}
