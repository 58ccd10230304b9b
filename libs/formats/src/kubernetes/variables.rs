//! Reads a container's command and environment variables.
//!
//! Kubernetes expands `$(NAME)` in them and turns `$$` into `$`, but the text of a spec reaches the job literally.
//! Every reference whose value is in the manifest is therefore expanded here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{
    names::{is_set_for_operator, native_field},
    section::{Section, native_options},
};
use crate::{parsed_job::ParsedJob, strict::join};

/// The limit on all expansions together. Variables that refer to one another could otherwise double without end.
const MAX_EXPANDED_BYTES: usize = 2 << 20;

#[derive(Default)]
struct Expander {
    /// The variables whose values are in the manifest.
    values: BTreeMap<String, String>,
    /// The names that were referred to and have no value here. Only the running pod can know them.
    unresolved: BTreeSet<String>,
    expanded_bytes: usize,
}

impl Expander {
    fn expand(&mut self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while !self.is_over_limit()
            && let Some((literal, after_dollar)) = rest.split_once('$')
        {
            let mut replacement = "$";
            rest = after_dollar.strip_prefix('$').unwrap_or(after_dollar);
            if let Some((name, after_reference)) = split_reference(after_dollar) {
                if let Some(value) = self.values.get(name) {
                    replacement = value;
                    rest = after_reference;
                } else {
                    self.unresolved.insert(name.to_owned());
                }
            }
            self.expanded_bytes += replacement.len();
            expanded.extend([literal, replacement]);
        }
        expanded + rest
    }

    fn is_over_limit(&self) -> bool {
        self.expanded_bytes > MAX_EXPANDED_BYTES
    }
}

/// Splits `(NAME)REST` into the name and the rest. A name cannot hold a `$`.
fn split_reference(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('(')?;
    let (name, rest) = inside.split_at(inside.find([')', '$'])?);
    Some((name, rest.strip_prefix(')')?))
}

/// An entry of `env` that stays under `native`, because it has a `valueFrom` or a name that a shell cannot use.
struct NativeVariable {
    /// The entry's position in the manifest's `env`.
    index: usize,
    name: String,
    entry: Value,
}

pub(super) fn read(container: &mut Section, parsed: &mut ParsedJob) {
    let mut expander = Expander::default();
    let native_variables = read_env(container, &mut expander, parsed);
    read_command(container, &mut expander, parsed);
    if expander.is_over_limit() {
        let message =
            format!("is over the limit of {} MiB once its variables are expanded", MAX_EXPANDED_BYTES >> 20);
        container.reject("env", parsed, message);
    }

    let native_names: BTreeSet<&str> =
        native_variables.iter().map(|variable| variable.name.as_str()).collect();
    let operator = native_options(parsed).operator;
    let pod_may_define = |name: &String| {
        native_names.contains(name.as_str())
            || operator.is_some_and(|operator| is_set_for_operator(operator, name))
            || name == "JOB_COMPLETION_INDEX"
            || container.fields.contains_key("envFrom")
    };
    native_options(parsed).expand = expander.unresolved.into_iter().filter(pod_may_define).collect();
    parsed.spec.env = expander.values;

    for (position, variable) in native_variables.iter().enumerate() {
        let field = native_field(&format!("container.env[{position}]"));
        container.record_lines(&format!("env[{}]", variable.index), &field, parsed);
    }
    if !native_variables.is_empty() {
        let entries = native_variables.into_iter().map(|variable| variable.entry).collect();
        native_options(parsed).container.insert("env".to_owned(), entries);
    }
}

/// Adds the plain variables to `expander`, and returns the others.
fn read_env(container: &mut Section, expander: &mut Expander, parsed: &mut ParsedJob) -> Vec<NativeVariable> {
    let mut native_variables = Vec::new();
    for (index, mut entry) in container.take::<Vec<Value>>("env").unwrap_or_default().into_iter().enumerate()
    {
        let name = entry["name"].as_str().unwrap_or_default().to_owned();
        let is_shell_name =
            name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_');
        if is_shell_name && entry.get("valueFrom").is_none() {
            parsed.lines.insert_if_known(join("env", &name), container.line(&format!("env[{index}]")));
            let value = expander.expand(entry["value"].as_str().unwrap_or_default());
            expander.values.insert(name, value);
            continue;
        }

        // In the pod this entry comes before the plain variables, so Kubernetes could not expand references to them.
        if let Some(Value::String(value)) = entry.get_mut("value") {
            *value = expander.expand(value).replace('$', "$$");
        }
        expander.values.remove(&name);
        native_variables.push(NativeVariable { index, name, entry });
    }
    native_variables
}

/// Reads `command` and `args`. Without a command, the arguments stay apart, for the image's entry point.
fn read_command(container: &mut Section, expander: &mut Expander, parsed: &mut ParsedJob) {
    let mut take_expanded = |key: &str| -> Vec<String> {
        let words: Vec<String> = container.take_for(key, key, parsed).unwrap_or_default();
        words.iter().map(|word| expander.expand(word)).collect()
    };
    let args = take_expanded("args");
    let command = take_expanded("command");

    if command.is_empty() {
        parsed.spec.args = args;
    } else {
        parsed.spec.command = [command, args].concat();
    }
}
