//! Validates a spec against the rules that apply on every cluster.

mod files;

use std::fmt::Display;

use super::{
    array::parse_nonempty_indices, indices::MAX_TASKS, job::JobSpec, notify::Occasion, ordering::Retry,
};
use crate::{units::Timespan, validation::FieldError};

const MAX_NAME_BYTES: usize = 256;
const MAX_PATH_BYTES: usize = 1024;
const MAX_LABELS: usize = 32;
const MAX_LABEL_BYTES: usize = 128;
const MAX_ARGUMENTS: usize = 4096;
const MAX_VARIABLES: usize = 256;
const MAX_DEPENDENCIES: usize = 100;
const MAX_MODULES: usize = 64;
const MAX_SECRETS: usize = 32;
const MAX_PORTS: usize = 8;
const MAX_NODES: u32 = 1024;
/// Linux refuses to start a program that has an argument or variable of more than 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 100 * 1024;
const MAX_SCRIPT_BYTES: usize = 1 << 20;
const MAX_TIME: Timespan = Timespan::from_secs(365 * 24 * 3600);

/// Collects the errors in a spec, so that the user sees all of them at once.
#[derive(Default)]
struct Validator {
    errors: Vec<FieldError>,
}

impl Validator {
    fn refuse(&mut self, field: &str, message: impl Display) {
        self.errors.push(FieldError::new(field, message));
    }

    /// Reports `message` unless `condition` holds.
    fn require(&mut self, condition: bool, field: &str, message: impl Display) {
        if !condition {
            self.refuse(field, message);
        }
    }

    fn check_text(&mut self, field: &str, text: &str, max_bytes: usize) {
        self.require(text.len() <= max_bytes, field, format_args!("is over the limit of {max_bytes} bytes"));
        self.require(!text.contains('\0'), field, "holds a NUL character, which no program can receive");
    }

    fn check_line(&mut self, field: &str, text: &str, max_bytes: usize) {
        self.check_text(field, text, max_bytes);
        self.require(!text.is_empty(), field, "is empty; leave it out instead");
        self.require(!text.contains(['\n', '\r']), field, "must be one line");
    }

    /// Checks a value that is passed to a program as an argument, and so must not look like an option.
    fn check_operand(&mut self, field: &str, text: &str, max_bytes: usize) {
        self.check_line(field, text, max_bytes);
        self.require(!text.starts_with('-'), field, "must not begin with `-`");
    }

    fn check_variable_name(&mut self, field: &str, name: &str) {
        let rule = "a variable's name is letters, digits and `_`, and does not start with a digit";
        self.require(is_variable_name(name), field, rule);
        self.require(!is_set_by_tolvo(name), field, "Tolvo sets this variable itself");
    }

    fn check_unique<T: PartialEq + Display>(&mut self, field: &str, items: &[T], limit: usize) {
        if !self.check_count(field, items.len(), limit) {
            return;
        }
        for (position, item) in items.iter().enumerate() {
            if items[..position].contains(item) {
                self.refuse(&format!("{field}[{position}]"), format_args!("`{item}` is given twice"));
            }
        }
    }

    /// Returns whether `count` is within the limit. If it is not, callers skip the entries, so that a huge list does not
    /// cause a huge number of errors.
    fn check_count(&mut self, field: &str, count: usize, limit: usize) -> bool {
        self.require(count <= limit, field, format_args!("has {count} entries; the limit is {limit}"));
        count <= limit
    }
}

impl JobSpec {
    /// Returns every error in this spec. The spec is valid if there are none.
    pub fn check(&self) -> Vec<FieldError> {
        let mut validator = Validator::default();
        self.check_program(&mut validator);
        self.check_settings(&mut validator);
        self.check_environment(&mut validator);
        self.check_files(&mut validator);
        self.check_inputs(&mut validator);
        self.check_built_environment(&mut validator);
        self.check_resources(&mut validator);
        self.check_tasks(&mut validator);
        self.check_ordering(&mut validator);
        validator.errors
    }

    fn check_program(&self, validator: &mut Validator) {
        match (self.command.first(), &self.script) {
            (None, None) if self.imported_from.is_some_and(|kind| kind.descriptor().runs_pods) => {
                validator.require(
                    self.image.is_some(),
                    "image",
                    "is required unless the `command` field is given",
                );
            }
            (None, None) => validator.refuse("command", "give the `command` field or the `script` field"),
            (Some(_), Some(_)) => {
                validator.refuse("script", "give the `command` field or the `script` field, not both")
            }
            (Some(program), None) => {
                validator.require(!program.is_empty(), "command[0]", "the program's name is empty");
                validator.require(
                    self.args.is_empty(),
                    "args",
                    "applies only to a script; add the arguments to the `command` field",
                );
            }
            (None, Some(script)) => {
                validator.check_text("script", script, MAX_SCRIPT_BYTES);
                validator.require(!script.trim().is_empty(), "script", "is empty");
            }
        }

        for (field, arguments) in [("command", &self.command), ("args", &self.args)] {
            if validator.check_count(field, arguments.len(), MAX_ARGUMENTS) {
                for (position, argument) in arguments.iter().enumerate() {
                    validator.check_text(&format!("{field}[{position}]"), argument, MAX_ARGUMENT_BYTES);
                }
            }
        }
    }

    fn check_settings(&self, validator: &mut Validator) {
        if let Some(name) = &self.name {
            validator.check_text("name", name, MAX_NAME_BYTES);
        }

        if let Some(image) = &self.image {
            validator.check_operand("image", image, MAX_PATH_BYTES);
            validator.require(!image.contains(char::is_whitespace), "image", "must not hold spaces");
        }

        if let Some(workdir) = &self.workdir {
            validator.check_line("workdir", workdir, MAX_PATH_BYTES);
        }

        if let Some(queue) = &self.placement.queue {
            validator.check_line("placement.queue", queue, MAX_NAME_BYTES);
        }

        if validator.check_count("env", self.env.len(), MAX_VARIABLES) {
            for (name, value) in &self.env {
                let field = format!("env.{name}");
                validator.check_variable_name(&field, name);
                validator.check_text(&field, value, MAX_ARGUMENT_BYTES);
            }
        }

        for (field, labels) in [("labels", &self.labels), ("placement.labels", &self.placement.labels)] {
            if validator.check_count(field, labels.len(), MAX_LABELS) {
                for (key, value) in labels {
                    let field = format!("{field}.{key}");
                    let rule = "a label's key is 1 to 128 letters, digits and `-_./`";
                    validator.require(consists_of(key, MAX_LABEL_BYTES, "-_./"), &field, rule);
                    validator.check_text(&field, value, MAX_LABEL_BYTES);
                }
            }
        }
    }

    fn check_environment(&self, validator: &mut Validator) {
        if validator.check_count("modules", self.modules.len(), MAX_MODULES) {
            for (position, module) in self.modules.iter().enumerate() {
                // The shell evaluates the output of the `module` command, so a name must have no special characters.
                let is_valid = consists_of(module, MAX_NAME_BYTES, "-_./+@:=") && !module.starts_with('-');
                let rule = "a module's name is letters, digits and `-_./+@:=`; give each one by itself";
                validator.require(is_valid, &format!("modules[{position}]"), rule);
            }
        }

        if let Some(conda) = &self.conda {
            validator.check_operand("conda", conda, MAX_PATH_BYTES);
            validator.require(
                self.image.is_none(),
                "conda",
                "give the `conda` field or the `image` field, not both",
            );
        }

        if validator.check_count("secrets", self.secrets.len(), MAX_SECRETS) {
            for name in self.secrets.keys() {
                let field = format!("secrets.{name}");
                validator.check_variable_name(&field, name);
                validator.require(!self.env.contains_key(name), &field, "is also set in the `env` field");
                validator.require(
                    !self.matrix.contains_key(name),
                    &field,
                    "is also set in the `matrix` field",
                );
            }
        }

        validator.check_unique("ports", &self.ports, MAX_PORTS);
        if let Some(notify) = &self.notify {
            validator.check_unique("notify.when", &notify.when, Occasion::ALL.len());
        }
    }

    fn check_tasks(&self, validator: &mut Validator) {
        let combinations = self.combinations();
        if let Some(count) = combinations.filter(|count| *count > MAX_TASKS) {
            let count = if count == u64::MAX { "too many".to_owned() } else { count.to_string() };
            validator.refuse("matrix", format_args!("has {count} combinations; the limit is {MAX_TASKS}"));
        } else if validator.check_count("matrix", self.matrix.len(), MAX_VARIABLES) {
            for (name, values) in &self.matrix {
                let field = format!("matrix.{name}");
                validator.check_variable_name(&field, name);
                validator.require(!values.is_empty(), &field, "has no values, so there would be no task");
                validator.require(!self.env.contains_key(name), &field, "is also set in the `env` field");
                for value in values {
                    validator.check_text(&field, value, MAX_ARGUMENT_BYTES);
                }
            }
        }

        let Some(array) = &self.array else { return };
        if let Some(Err(error)) = array.part_of.as_deref().map(parse_nonempty_indices) {
            validator.refuse("array.part_of", error);
        }
        match (array.indices.as_deref().map(parse_nonempty_indices), combinations) {
            (Some(Err(error)), _) => validator.refuse("array.indices", error),
            (Some(Ok(indices)), Some(count @ 1..)) => validator.require(
                indices.last().is_some_and(|last| u64::from(last) < count),
                "array.indices",
                format_args!("picks among the matrix's combinations, which are numbered 0 to {}", count - 1),
            ),
            (None, None) => {
                validator.refuse("array.indices", "is required unless the `matrix` field is given")
            }
            _ => {}
        }
    }

    fn check_ordering(&self, validator: &mut Validator) {
        if validator.check_count("after", self.after.len(), MAX_DEPENDENCIES) {
            for (position, dependency) in self.after.iter().enumerate() {
                validator.check_line(&format!("after[{position}].job"), &dependency.job, MAX_NAME_BYTES);
            }
        }

        let Some(retry) = &self.retry else { return };
        validator.require(
            retry.max.is_some(),
            "retry.max",
            "is required: how many more attempts a task may have",
        );
        validator.require(
            retry.max() <= Retry::MAX,
            "retry.max",
            format_args!("is over the limit of {}", Retry::MAX),
        );
        let causes = Retry::CAUSES.map(|cause| cause.as_str()).join(", ");
        if validator.check_count("retry.when", retry.when.len(), Retry::CAUSES.len()) {
            for (position, cause) in retry.when.iter().enumerate() {
                let field = format!("retry.when[{position}]");
                validator.require(
                    Retry::CAUSES.contains(cause),
                    &field,
                    format_args!("must be one of {causes}"),
                );
            }
        }
    }

    fn check_resources(&self, validator: &mut Validator) {
        let resources = &self.resources;
        let accelerator = resources.accelerator.as_ref();
        let worker_time = self.array.as_ref().and_then(|array| array.worker_time);
        for (field, amount) in [
            ("resources.nodes", resources.nodes.map(u64::from)),
            ("resources.tasks_per_node", resources.tasks_per_node.map(u64::from)),
            ("resources.memory", resources.memory.map(|memory| memory.bytes())),
            ("resources.time", resources.time.map(|time| time.whole_secs())),
            ("array.max_parallel", self.array.as_ref().and_then(|array| array.max_parallel).map(u64::from)),
            ("array.worker_time", worker_time.map(|time| time.whole_secs())),
            ("resources.accelerator.count", accelerator.map(|request| request.count().into())),
        ] {
            validator.require(amount != Some(0), field, "must be more than zero");
        }

        validator.require(
            resources.nodes() <= MAX_NODES,
            "resources.nodes",
            format_args!("is over the limit of {MAX_NODES}"),
        );
        for (field, time) in [("resources.time", resources.time), ("array.worker_time", worker_time)] {
            validator.require(time <= Some(MAX_TIME), field, format_args!("is over the limit of {MAX_TIME}"));
        }
        if let Some(contradiction) = accelerator.and_then(|request| request.contradiction()) {
            validator.refuse("resources.accelerator", contradiction);
        }
    }
}

/// Whether `text` has 1 to `max_bytes` characters, which are all letters, digits or in `punctuation`.
fn consists_of(text: &str, max_bytes: usize, punctuation: &str) -> bool {
    (1..=max_bytes).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_variable_name(name: &str) -> bool {
    consists_of(name, MAX_NAME_BYTES, "_") && !name.starts_with(|c: char| c.is_ascii_digit())
}

/// Whether Tolvo sets this environment variable in jobs.
fn is_set_by_tolvo(name: &str) -> bool {
    const NAMES: [&str; 8] =
        ["ENV", "JOB_ID", "TASK_INDEX", "ATTEMPT", "NODE_RANK", "NODE_COUNT", "ACCESS_TOKEN", "LISTEN_HOST"];
    name.strip_prefix("TOLVO_")
        .is_some_and(|rest| NAMES.contains(&rest) || rest.starts_with("VOLUME_") || rest.starts_with("PORT_"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(document: Value) -> JobSpec {
        serde_json::from_value(document).unwrap()
    }

    fn fields(errors: Vec<FieldError>) -> Vec<String> {
        errors.into_iter().map(|error| error.field).collect()
    }

    #[test]
    fn reports_every_error_at_once() {
        let spec = spec(json!({
            "command": ["echo", "a\u{0}b"],
            "args": ["x"],
            "env": {"1A": "", "TOLVO_JOB_ID": "mine"},
            "labels": {"a b": "c"},
            "resources": {"time": "0s", "accelerator": {"model": "a100", "vendor": "amd"}},
        }));
        assert_eq!(
            fields(spec.check()),
            [
                "args",
                "command[1]",
                "env.1A",
                "env.TOLVO_JOB_ID",
                "labels.a b",
                "resources.time",
                "resources.accelerator",
            ]
        );
    }

    #[test]
    fn needs_exactly_one_program() {
        assert_eq!(fields(spec(json!({})).check()), ["command"]);
        assert_eq!(fields(spec(json!({"command": ["a"], "script": "b"})).check()), ["script"]);
        assert_eq!(spec(json!({"script": "b", "args": ["c"]})).check(), []);
    }

    #[test]
    fn a_job_has_at_least_one_task_and_not_too_many() {
        let thousand: Vec<String> = (0..1000).map(|value| value.to_string()).collect();
        for (mut document, field) in [
            (json!({"array": {"indices": ""}}), "array.indices"),
            (json!({"array": {"indices": "0-100000"}}), "array.indices"),
            (json!({"array": {"max_parallel": 2}}), "array.indices"),
            (json!({"array": {"indices": "1-2"}, "matrix": {"A": ["a", "b"]}}), "array.indices"),
            (json!({"matrix": {"A": []}}), "matrix.A"),
            (json!({"matrix": {"A": ["a"]}, "env": {"A": "b"}}), "matrix.A"),
            (json!({"matrix": {"A": thousand, "B": thousand}}), "matrix"),
            (json!({"retry": {"when": ["lost"]}}), "retry.max"),
            (json!({"retry": {"max": 1, "when": ["preemted"]}}), "retry.when[0]"),
        ] {
            document["command"] = json!(["a"]);
            assert_eq!(fields(spec(document).check()), [field]);
        }
    }

    #[test]
    fn a_script_saved_on_windows_reads_like_a_clean_one() {
        let saved = spec(json!({"script": "\u{feff}#!/bin/sh\r\nprintf 'a\rb'\r\r\ntrue"})).canonical();
        assert_eq!(saved.script.as_deref(), Some("#!/bin/sh\nprintf 'a\rb'\ntrue"));
        assert_eq!(saved.clone().canonical(), saved);
    }
}
