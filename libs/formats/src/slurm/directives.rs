//! Parses the words of `#SBATCH` lines into options with their values.

use std::{collections::BTreeMap, fmt};

use tolvo_model::{ClusterKind, OptionValue, WarningCode};

use super::options::{self, Argument, Handling, OptionDefinition};
use crate::{
    parsed_job::ParsedJob,
    script::{self, Directive},
};

const MAX_PLUGIN_OPTIONS: usize = 100;
const STRAY_EQUALS_SIGN: &str = "has a stray `=`; write `--option=value` with no spaces, or `-o value`";

/// An option as it appears in a script. It is displayed as its long name, such as `--time`.
pub(super) struct ScriptOption {
    pub(super) definition: &'static OptionDefinition,
    pub(super) value: Option<String>,
    pub(super) line: u32,
}

/// The options of a script, by long name. If an option is repeated, the last one counts.
pub(super) type ScriptOptions = BTreeMap<&'static str, ScriptOption>;

impl ScriptOption {
    /// Returns the value, or an empty string if there is none.
    pub(super) fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }

    /// Records an error about this option.
    pub(super) fn reject(&self, parsed: &mut ParsedJob, message: impl fmt::Display) {
        parsed.error(self.line, self.to_string(), message);
    }

    /// Returns the value of `result`, or records its error as one about this option.
    pub(super) fn ok_or_reject<T>(
        &self,
        parsed: &mut ParsedJob,
        result: Result<T, impl fmt::Display>,
    ) -> Option<T> {
        result.map_err(|message| self.reject(parsed, message)).ok()
    }

    /// Stores this option under `native.slurm`.
    pub(super) fn set_native(&self, parsed: &mut ParsedJob, value: OptionValue) {
        set_native(parsed, self.line, self.definition.name, value);
    }
}

impl fmt::Display for ScriptOption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "--{}", self.definition.name)
    }
}

struct SyntaxError {
    /// The option as it was typed, or nothing if the word is not an option.
    option: String,
    message: String,
}

impl SyntaxError {
    fn new(option: impl Into<String>, message: impl Into<String>) -> Self {
        Self { option: option.into(), message: message.into() }
    }
}

pub(super) fn read(text: &str, parsed: &mut ParsedJob) -> ScriptOptions {
    let mut options = ScriptOptions::new();
    let mut plugin_options = 0;
    for Directive { line, words } in script::read_directives(text, ClusterKind::Slurm, parsed) {
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next() {
            if let Some((name, attached)) = plugin_option(&word) {
                plugin_options += 1;
                if plugin_options > MAX_PLUGIN_OPTIONS {
                    let message =
                        format!("the script is over the limit of {MAX_PLUGIN_OPTIONS} options of plugins");
                    parsed.error(line, "", message);
                    return options;
                }
                // Only the plugin knows whether its option takes a value, but nothing else could follow without a dash.
                let value =
                    attached.map(String::from).or_else(|| words.next_if(|next| !next.starts_with('-')));
                add_plugin_option(name, value.as_deref(), line, parsed);
                continue;
            }
            match parse_word(&word, &mut words, line) {
                Ok(found) => {
                    for option in found {
                        insert(&mut options, option, parsed);
                    }
                }
                // The rest of the line is skipped, because it may be the value of the invalid option.
                Err(error) => {
                    parsed.error(line, error.option, error.message);
                    break;
                }
            }
        }
    }
    options
}

/// Returns the name and the attached value of a long option that `sbatch` itself does not have.
fn plugin_option(word: &str) -> Option<(&str, Option<&str>)> {
    let (name, attached) = script::split_name_and_value(word.strip_prefix("--")?);
    let is_plugin_name =
        name.starts_with(char::is_alphanumeric) && matches!(options::resolve_long_name(name), Ok(None));
    is_plugin_name.then_some((name, attached))
}

fn add_plugin_option(name: &str, value: Option<&str>, line: u32, parsed: &mut ParsedJob) {
    let option = format!("--{name}");
    if value == Some("") {
        return parsed.warn_ignored(line, option, "its value is empty");
    }
    if value.is_some_and(|value| value.starts_with('=')) {
        return parsed.error(line, option, STRAY_EQUALS_SIGN);
    }

    let message = format!(
        "`{option}` is read as an option of a site's plugin, which the cluster must allow{}",
        options::suggestion(name, "--")
    );
    parsed.warn(line, WarningCode::NotPortable, message);
    script::warn_of_variables(parsed, line, &option, value.unwrap_or_default());
    set_native(parsed, line, name, value.map_or(OptionValue::ON, OptionValue::from));
}

/// Stores an option of a script under `native.slurm`.
pub(super) fn set_native(parsed: &mut ParsedJob, line: u32, name: &str, value: OptionValue) {
    parsed.lines.insert(format!("native.slurm.{name}"), line);
    parsed.spec.native.slurm.get_or_insert_default().insert(name.to_owned(), value);
}

fn insert(options: &mut ScriptOptions, option: ScriptOption, parsed: &mut ParsedJob) {
    // An empty value is not an error, because script templates often leave some blank.
    if option.value.as_deref() == Some("") {
        parsed.warn_ignored(option.line, &option, "its value is empty");
        return;
    }

    // These two options are opposites, so the later one replaces the earlier.
    if matches!(option.definition.name, "requeue" | "no-requeue") {
        options.remove("requeue");
        options.remove("no-requeue");
    }
    options.insert(option.definition.name, option);
}

/// Parses one long option, or a group of short ones such as `-Hp`. A separate value is taken from `following`.
fn parse_word(
    word: &str,
    following: &mut impl Iterator<Item = String>,
    line: u32,
) -> Result<Vec<ScriptOption>, SyntaxError> {
    if let Some(long) = word.strip_prefix("--").filter(|long| !long.is_empty()) {
        let (name, attached) = script::split_name_and_value(long);
        let definition = options::resolve_long_name(name)
            .and_then(|found| found.ok_or_else(|| "sbatch has no such option".to_owned()))
            .map_err(|message| SyntaxError::new(format!("--{name}"), message))?;
        let value = take_value(definition, attached, following)?;
        return Ok(vec![ScriptOption { definition, value, line }]);
    }

    if ["hetjob", "packjob"].contains(&word.to_ascii_lowercase().as_str()) {
        return Err(SyntaxError::new(
            word,
            "a heterogeneous job is not supported; every node must get the same resources",
        ));
    }
    let Some(letters) = word.strip_prefix('-').filter(|letters| !letters.is_empty()) else {
        return Err(SyntaxError::new("", script::not_an_option(word)));
    };
    let (name, _) = script::split_name_and_value(letters);
    if letters.len() > 2 && options::by_name(name).is_some() {
        return Err(SyntaxError::new(word, format!("a long option has two dashes: `-{word}`")));
    }

    let mut found = Vec::new();
    for (offset, letter) in letters.char_indices() {
        let definition = options::by_short_name(letter)
            .ok_or_else(|| SyntaxError::new(format!("-{letter}"), "sbatch has no such option"))?;
        if definition.argument == Argument::NoValue {
            found.push(ScriptOption { definition, value: None, line });
            continue;
        }
        let attached = Some(&letters[offset + letter.len_utf8()..]).filter(|value| !value.is_empty());
        let value = take_value(definition, attached, following)?;
        found.push(ScriptOption { definition, value, line });
        break;
    }
    Ok(found)
}

/// Returns an option's value: the one attached to it, or else the following word if a value is required.
fn take_value(
    definition: &OptionDefinition,
    attached: Option<&str>,
    following: &mut impl Iterator<Item = String>,
) -> Result<Option<String>, SyntaxError> {
    let error = |message: &str| Err(SyntaxError::new(format!("--{}", definition.name), message));
    let attached = attached.map(String::from);
    let may_be_empty = !matches!(definition.handling, Handling::Resource | Handling::ResourceForm);

    match definition.argument {
        Argument::NoValue if attached.is_some() => error("takes no value"),
        Argument::NoValue | Argument::Optional => Ok(attached),
        Argument::Required => match attached.or_else(|| following.next()) {
            Some(value) if value.starts_with('=') => error(STRAY_EQUALS_SIGN),
            Some(value) if may_be_empty || !value.is_empty() => Ok(Some(value)),
            _ => error("needs a value"),
        },
    }
}
