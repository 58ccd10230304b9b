//! Words errors and warnings in the terms of the command line.
//!
//! The gateway names the fields of its API. The user gave flags, so each field is replaced by its flag. Errors
//! about a job file keep the file's own fields and lines.

use std::sync::LazyLock;

use anyhow::anyhow;
use serde_json::{Value, json};
use tolvo_api::Problem;
use tolvo_client::JobRequest;
use tolvo_model::{FieldError, Warning, validation::FieldNames};

use crate::output;

/// Each field of a job's spec that has a flag, with that flag.
const JOB_FLAGS: &[(&str, &str)] = &[
    ("after", "--after"),
    ("any_cluster", "--any-cluster"),
    ("array", "--array"),
    ("array.indices", "--array"),
    ("array.max_parallel", "--max-parallel"),
    ("array.worker_time", "--worker-time"),
    ("array.workers", "--workers"),
    ("bundle", "--upload"),
    ("checkpoint", "--checkpoint"),
    ("conda", "--conda"),
    ("conda_file", "--conda-file"),
    ("env", "--env"),
    ("image", "--image"),
    ("inputs", "--input"),
    ("interactive", "--interactive"),
    ("labels", "--label"),
    ("matrix", "--matrix"),
    ("modules", "--module"),
    ("name", "--name"),
    ("native", "--native"),
    ("notify", "--notify"),
    ("notify.when", "--notify"),
    ("outputs", "--collect"),
    ("outputs_to", "--outputs-to"),
    ("placement.clusters", "--cluster"),
    ("placement.labels", "--pool-label"),
    ("placement.on_site", "--on-site"),
    ("placement.pools", "--pool"),
    ("placement.queue", "--queue"),
    ("placement.scheduler", "--scheduler"),
    ("ports", "--port"),
    ("priority", "--priority"),
    ("profile", "--profile"),
    ("requirements", "--requirements"),
    ("resources.accelerator", "--accelerator"),
    ("resources.accelerator.min_memory", "--accelerator-memory"),
    ("resources.cpus_per_task", "--cpus"),
    ("resources.memory", "--memory"),
    ("resources.nodes", "--nodes"),
    ("resources.tasks_per_node", "--tasks-per-node"),
    ("resources.time", "--time"),
    ("resources.whole_cores", "--whole-cores"),
    ("retry", "--retry"),
    ("retry.max", "--retry"),
    ("retry.when", "--retry-when"),
    ("secrets", "--secret"),
    ("setup", "--setup"),
    ("substitute", "--substitute"),
    ("volumes", "--volume"),
    ("workdir", "--workdir"),
];

/// The same for the parameters and fields of other requests.
const REQUEST_FLAGS: &[(&str, &str)] = &[
    ("Idempotency-Key", "--idempotency-key"),
    ("attempt", "--attempt"),
    ("by", "--by"),
    ("cluster", "--cluster"),
    ("cursor", "--cursor"),
    ("expires_in", "--expires-in"),
    ("from", "--from"),
    ("label", "--label"),
    ("limit", "--limit"),
    ("native_id", "--native-id"),
    ("no_after", "--no-after"),
    ("node", "--node"),
    ("peer", "--peer"),
    ("reason", "--reason"),
    ("resume", "--resume"),
    ("role", "--role"),
    ("shared", "--shared"),
    ("state", "--state"),
    ("tail_lines", "--tail-lines"),
    ("task", "--task"),
    ("tasks", "--tasks"),
    ("to", "--to"),
    ("user", "--user"),
];

static FLAG_NAMES: LazyLock<FieldNames> =
    LazyLock::new(|| JOB_FLAGS.iter().chain(REQUEST_FLAGS).copied().collect());

/// Replaces the fields that a message of the gateway mentions by their flags.
pub(crate) fn with_flag_names(message: &str) -> String {
    FLAG_NAMES.rewrite(message)
}

pub(crate) fn print_warnings(warnings: &[Warning]) {
    for warning in warnings {
        output::warn(with_flag_names(&warning.to_string()));
    }
}

/// Returns the message to print for an error that ends a command.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    match error.downcast_ref() {
        Some(error) => InputSource::Flags.describe(error),
        None => error.to_string(),
    }
}

/// Where the fields of a request came from. It decides whether an error names a flag or a field.
pub(crate) enum InputSource {
    Flags,
    /// The fields came from a job file, except for those in `overrides`, which flags have set.
    File {
        overrides: Value,
    },
}

impl InputSource {
    pub(crate) fn of(request: &JobRequest) -> Self {
        match request {
            JobRequest::Spec(_) => Self::Flags,
            JobRequest::File(file) => Self::File { overrides: json!(file.overrides) },
        }
    }

    /// Returns the message for a request that failed.
    pub(crate) fn describe(&self, error: &tolvo_client::Error) -> String {
        match error {
            tolvo_client::Error::Problem(problem) => {
                self.describe_refusal(&problem.detail, &field_errors(problem))
            }
            other => other.to_string(),
        }
    }

    /// The error for a job that the client itself has found to be invalid.
    pub(crate) fn invalid_job(&self, errors: &[FieldError]) -> anyhow::Error {
        anyhow!(self.describe_refusal("the job is invalid", errors))
    }

    /// Returns `summary`, followed by a line for each error that the summary does not state already.
    pub(crate) fn describe_refusal(&self, summary: &str, errors: &[FieldError]) -> String {
        let (mut message, unstated) = self.annotate(summary, errors);
        for error in &unstated {
            message += &format!("\n  {}", self.translate(error));
        }
        message
    }

    /// Puts the flag or line of each error that `text` states behind that statement, in parentheses.
    /// Returns the new text, with flags for fields, and the errors that it does not state.
    pub(crate) fn annotate(&self, text: &str, errors: &[FieldError]) -> (String, Vec<FieldError>) {
        let mut text = text.to_owned();
        let mut unstated = Vec::new();

        for error in errors {
            let Some(start) = text.find(&error.message) else {
                unstated.push(error.clone());
                continue;
            };
            let FieldError { field, message, line } = self.translate(error);
            let location = match line {
                Some(line) if field.is_empty() => format!(" (line {line})"),
                Some(line) => format!(" (line {line}: {field})"),
                None if message.contains(&field) => continue,
                None => format!(" ({field})"),
            };
            text.insert_str(start + error.message.len(), &location);
        }
        (with_flag_names(&text), unstated)
    }

    fn translate(&self, error: &FieldError) -> FieldError {
        let Self::File { overrides } = self else { return FLAG_NAMES.translate(error) };
        match value_at(overrides, &error.field) {
            None if !error.field.starts_with("overrides.") => error.clone(),
            // Flags can add to a file's lists and maps, so a line says that the faulty item is the file's.
            Some(Value::Array(_) | Value::Object(_)) => FLAG_NAMES.translate(error),
            // A flag has replaced the file's value, so the line does not apply.
            _ => FLAG_NAMES.translate(&error.clone().at(None)),
        }
    }
}

/// Returns a problem's errors, and adds one for each reason in its text that a field of the job has caused.
/// The gateway itself lists such a reason as an error only if it has a line in a job file.
fn field_errors(problem: &Problem) -> Vec<FieldError> {
    let mut errors = problem.errors.clone();
    for reason in problem.candidates.first().into_iter().flat_map(|nearest| &nearest.reasons) {
        let is_listed = errors.iter().any(|error| error.message == reason.message);
        if let Some(field) = &reason.field
            && !is_listed
            && problem.detail.contains(&reason.message)
        {
            errors.push(FieldError::new(field, &reason.message));
        }
    }
    errors
}

/// Returns the value that `overrides` has for the field at `path`, such as `resources.memory` or `outputs[2]`.
fn value_at<'a>(overrides: &'a Value, path: &str) -> Option<&'a Value> {
    let without_index = path.split('[').next().unwrap_or(path);
    let pointer = format!("/{}", without_index.replace('.', "/"));
    overrides.pointer(&pointer).filter(|value| !value.is_null())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::args::Cli;

    fn has_flag(command: &clap::Command, flag: &str) -> bool {
        let mut names = command.get_arguments().filter_map(clap::Arg::get_long_and_visible_aliases).flatten();
        names.any(|name| flag.strip_prefix("--") == Some(name))
            || command.get_subcommands().any(|subcommand| has_flag(subcommand, flag))
    }

    #[test]
    fn every_flag_that_errors_name_exists() {
        let cli = Cli::command();
        for (_, flag) in JOB_FLAGS {
            assert!(has_flag(cli.find_subcommand("run").unwrap(), flag), "{flag}");
        }
        for (_, flag) in REQUEST_FLAGS {
            assert!(has_flag(&cli, flag), "{flag}");
        }
    }

    #[test]
    fn a_problem_of_the_gateway_names_flags() {
        let problem = json!({
            "type": "", "title": "", "status": 422, "code": "invalid_spec", "detail": "the job is invalid",
            "errors": [
                {"field": "outputs[1]", "message": "must be relative"},
                {"field": "conda", "message": "conflicts with the `image` field"},
                {"field": "limit", "message": "is over 1000"},
            ],
        });
        let error = tolvo_client::Error::Problem(serde_json::from_value(problem).unwrap());
        assert_eq!(
            describe(&error.into()),
            "the job is invalid\n  --collect: must be relative\n  --conda: conflicts with --image\n  --limit: is over 1000"
        );
    }

    #[test]
    fn a_job_files_errors_keep_its_fields_and_lines() {
        let source = InputSource::File { overrides: json!({"resources": {"time": "9d"}}) };
        let errors = [
            FieldError::new("resources.memory", "is too large").at(3),
            FieldError::new("image", "is required"),
            FieldError::new("resources.time", "is too long").at(2),
        ];
        assert_eq!(
            source.invalid_job(&errors).to_string(),
            "the job is invalid\n  line 3: resources.memory: is too large\n  image: is required\n  --time: is too long"
        );
    }

    #[test]
    fn each_reason_of_a_refusal_is_printed_once_with_its_place() {
        let summary = "no pool fits: it has 8Gi; it is not in `placement.pools`; it allows 1h.";
        let errors = [
            FieldError::new("resources.memory", "it has 8Gi"),
            FieldError::new("placement.pools", "it is not in `placement.pools`"),
            FieldError::new("resources.time", "it allows 1h").at(2),
            FieldError::new("volumes", "it lacks `data`"),
        ];
        assert_eq!(
            InputSource::Flags.describe_refusal(summary, &errors),
            "no pool fits: it has 8Gi (--memory); it is not in --pool; it allows 1h (line 2: resources.time).\n  \
             --volume: it lacks `data`"
        );
    }
}
