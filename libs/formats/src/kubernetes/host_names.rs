//! Finds the host names that an operator would give a job's pods, which do not exist without it.
//!
//! The name of rank 0 is replaced by a variable. Tolvo has no variable for any other, so those are errors.

use std::ops::Range;

use super::{
    names::{FIRST_NODE_VARIABLE, native_field},
    section::native_options,
};
use crate::{parsed_job::ParsedJob, strict::join};

/// How an operator names the pods of one job.
pub(super) struct HostNames {
    /// What the names of each group of pods begin with, such as `train-worker-`.
    pub(super) prefixes: Vec<String>,
    pub(super) first_node: String,
    /// Text that shows that a shell builds a name from variables, such as `}-master-0`.
    pub(super) computed: Vec<String>,
}

impl HostNames {
    /// Call this once the job has its ConfigMaps.
    pub(super) fn replace(&self, parsed: &mut ParsedJob) {
        let spec = &mut parsed.spec;
        let words = spec.command.iter_mut().map(|word| ("command".to_owned(), word));
        let arguments = spec.args.iter_mut().map(|word| ("args".to_owned(), word));
        let values = spec.env.iter_mut().map(|(name, value)| (join("env", name), value));

        let mut replaced_in = None;
        let mut unusable = Vec::new();
        for (field, text) in words.chain(arguments).chain(values) {
            // A script that compares the name with its own host name would take the wrong branch.
            if !text.to_lowercase().contains("hostname")
                && let Some(replaced) = self.with_first_node_replaced(text)
            {
                *text = replaced;
                replaced_in.get_or_insert_with(|| field.clone());
            }
            unusable.extend(self.first_mention(text).map(|name| (field, name)));
        }

        let options = native_options(parsed);
        for (name, data) in &options.config_maps {
            let mention = data.text.values().find_map(|text| self.first_mention(text));
            unusable.extend(mention.map(|host| (native_field(&join("config_maps", name)), host)));
        }
        let init_containers = options.pod.get("initContainers").map(ToString::to_string).unwrap_or_default();
        unusable.extend(
            self.first_mention(&init_containers).map(|host| (native_field("pod.initContainers"), host)),
        );

        if let Some(field) = replaced_in {
            if !options.expand.iter().any(|variable| variable == FIRST_NODE_VARIABLE) {
                options.expand.push(FIRST_NODE_VARIABLE.to_owned());
            }
            let message =
                format!("the host name `{}` is replaced by that of the job's first pod", self.first_node);
            parsed.warn_changed(parsed.lines.of(&field), message);
        }
        for (field, host) in unusable {
            let message = format!(
                "`{host}` is from a host name that only the operator gives a pod; the first pod's name is in the \
                 variable {FIRST_NODE_VARIABLE}, and each pod's rank in TOLVO_NODE_RANK"
            );
            parsed.error(parsed.lines.of(&field), field, message);
        }
    }

    /// Returns `None` if the text does not name the first node.
    fn with_first_node_replaced(&self, text: &str) -> Option<String> {
        let mut replaced = String::new();
        let mut copied = 0;
        for name in names_starting_with(text, &self.first_node) {
            let domain = &text[name.start + self.first_node.len()..name.end];
            // A domain that ends in a dot goes on with a variable.
            if domain.is_empty() || (domain.starts_with('.') && !domain.ends_with('.')) {
                replaced.extend([&text[copied..name.start], "$(", FIRST_NODE_VARIABLE, ")"]);
                copied = name.end;
            }
        }
        (copied > 0).then(|| replaced + &text[copied..])
    }

    fn first_mention(&self, text: &str) -> Option<String> {
        let has_index = |prefix: &str, name: &Range<usize>| {
            text[name.start + prefix.len()..]
                .starts_with(|next: char| next.is_ascii_digit() || "${%".contains(next))
        };
        let mut prefixes = self.prefixes.iter();
        let written = prefixes
            .find_map(|prefix| names_starting_with(text, prefix).find(|name| has_index(prefix, name)));
        written
            .map(|name| text[name].to_owned())
            .or_else(|| self.computed.iter().find(|part| text.contains(*part)).cloned())
    }
}

fn is_host_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-._".contains(character)
}

/// Lists the whole host names in `text` that begin with `prefix`. A part of a file's path is not a host name.
fn names_starting_with<'a>(text: &'a str, prefix: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut previous_end = 0;
    text.match_indices(prefix).filter_map(move |(start, _)| {
        let before = &text[..start];
        // In `${NAME:-default}`, the hyphen is the shell's.
        let is_inside_word = before.ends_with(is_host_character) && !before.ends_with(":-");
        let is_in_path = before.ends_with('/') && !before.ends_with("//");
        if start < previous_end || is_inside_word || is_in_path {
            return None;
        }
        let after_prefix = start + prefix.len();
        let rest = &text[after_prefix..];
        previous_end =
            after_prefix + rest.find(|character| !is_host_character(character)).unwrap_or(rest.len());
        Some(start..previous_end)
    })
}
