//! Puts a task's values into its command, and warns about a command that expects a shell to do that.

use super::{job::JobSpec, program::Program};
use crate::{FieldError, Warning, WarningCode};

const TASK_INDEX: &str = "TOLVO_TASK_INDEX";
/// The most text that the placeholders of one task may stand for.
const MAX_SUBSTITUTED_BYTES: usize = 256 << 10;
/// With one of these programs in it, a command may expand variables by itself.
const SHELLS: [&str; 11] = ["sh", "ash", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "fish", "perl", "make"];

/// Returns the name at the start of `text`, and the text after it.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(
        text.find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
            .unwrap_or(text.len()),
    )
}

/// Replaces each `{NAME}` for which there is a value. A value is never searched itself, and `${NAME}` is left to a shell.
fn substitute<'a>(word: &str, mut value_of: impl FnMut(&str) -> Option<&'a str>) -> String {
    let mut pieces = word.split('{');
    let mut previous = pieces.next().unwrap_or_default();
    let mut result = previous.to_owned();
    for piece in pieces {
        let (name, rest) = split_name(piece);
        let placeholder = rest.strip_prefix('}').filter(|_| !previous.ends_with('$'));
        match placeholder.and_then(|rest| Some((value_of(name)?, rest))) {
            Some((value, rest)) => result.extend([value, rest]),
            None => result.extend(["{", piece]),
        }
        previous = piece;
    }
    result
}

impl JobSpec {
    /// Replaces the placeholders with the values of one task, if the spec asks for that.
    pub fn substitute_for(&mut self, task: u32) {
        if !std::mem::take(&mut self.substitute) {
            return;
        }
        (self.command, self.args) =
            (self.with_values_of(task, &self.command), self.with_values_of(task, &self.args));
    }

    /// Returns the command of one task, or the arguments of its script.
    pub fn words_of(&self, task: u32) -> Vec<String> {
        let (Program::Command(words)
        | Program::Entrypoint { args: words }
        | Program::Script { args: words, .. }) = self.program();
        if self.substitute { self.with_values_of(task, words) } else { words.to_vec() }
    }

    fn with_values_of(&self, task: u32, words: &[String]) -> Vec<String> {
        let index = task.to_string();
        let values: Vec<_> = self.parameters(task).chain([(TASK_INDEX, index.as_str())]).collect();
        let value_of = |name: &str| values.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        words.iter().map(|word| substitute(word, value_of)).collect()
    }

    /// Lists the name in each placeholder that has a value, as often as it appears.
    fn placeholders(&self) -> Vec<String> {
        let mut names = Vec::new();
        for word in self.command.iter().chain(&self.args) {
            substitute(word, |name| {
                names.extend((name == TASK_INDEX || self.matrix.contains_key(name)).then(|| name.to_owned()));
                None
            });
        }
        names
    }

    /// Refuses `substitute` if it would do nothing, or would make a command too long.
    pub fn check_placeholders(&self) -> Result<(), FieldError> {
        if !self.substitute {
            return Ok(());
        }
        let names = self.placeholders();
        if names.is_empty() {
            let known: Vec<_> = self.matrix.keys().map(String::as_str).chain([TASK_INDEX]).collect();
            let message = format!("the command has no placeholder; write {{{}}}", known.join("} or {"));
            return Err(FieldError::new("substitute", message));
        }

        let bytes_for = |(name, values): (&String, &Vec<String>)| {
            names.iter().filter(|used| *used == name).count()
                * values.iter().map(String::len).max().unwrap_or(0)
        };
        if self.matrix.iter().map(bytes_for).sum::<usize>() > MAX_SUBSTITUTED_BYTES {
            return Err(FieldError::new("substitute", "would add more than 256 KiB to a task's command"));
        }
        Ok(())
    }

    /// Whether the program's name looks like a whole command line that was quoted as one word.
    pub fn has_quoted_command(&self) -> bool {
        let Program::Command([program, ..]) = self.program() else { return false };
        program.contains(char::is_whitespace) && !program.starts_with('/')
    }

    /// Returns a variable of the job that an argument mentions, although no shell will expand it.
    fn unexpanded_variable(&self) -> Option<&str> {
        let is_shell = |word: &String| word.rsplit('/').next().is_some_and(|name| SHELLS.contains(&name));
        if self.command.iter().any(is_shell) {
            return None;
        }
        let is_set = |name: &&str| {
            name.starts_with("TOLVO_")
                || self.matrix.contains_key(*name)
                || self.env.contains_key(*name)
                || self.secrets.contains_key(*name)
        };
        let after_dollars = self.command.iter().chain(&self.args).flat_map(|word| word.split('$').skip(1));
        after_dollars.map(|text| split_name(text.trim_start_matches('{')).0).find(is_set)
    }

    /// Warns about a command that would work only in a shell, or only with `substitute`.
    pub fn command_warning(&self) -> Option<Warning> {
        let message = if self.has_quoted_command() {
            "the program's name has a space, and no shell will split it; to run a command line, write `sh -c '...'`".to_owned()
        } else if let Some(name) = self.unexpanded_variable() {
            let alternative = (name == TASK_INDEX || self.matrix.contains_key(name))
                .then(|| format!(", or write {{{name}}} and set the `substitute` field"));
            format!(
                "no shell expands ${name}, so the program gets that text; use `sh -c '...'`{}",
                alternative.unwrap_or_default()
            )
        } else {
            let name = self.placeholders().into_iter().next().filter(|_| !self.substitute)?;
            format!(
                "the program gets the text {{{name}}}; to give it the task's value, set the `substitute` field"
            )
        };
        Some(Warning::new(WarningCode::NoShell, message))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(command: &[&str], substitute: bool) -> JobSpec {
        let matrix: Value = json!({"LR": ["0.1", "{SEED} $(x)"], "SEED": ["7"]});
        serde_json::from_value(json!({"command": command, "matrix": matrix, "substitute": substitute}))
            .unwrap()
    }

    #[test]
    fn only_known_placeholders_are_replaced_and_only_on_request() {
        let command =
            ["run", "--lr={LR}", "{{SEED}}-{TOLVO_TASK_INDEX}", "{\"a\": 1}", "{lr}", "${LR}", "{LR", "{"];
        let mut substituted = spec(&command, true);
        substituted.substitute_for(1);
        assert_eq!(substituted.command[..3], ["run", "--lr={SEED} $(x)", "{7}-1"]);
        assert_eq!(substituted.command[3..], command[3..]);

        let mut unchanged = spec(&command, false);
        unchanged.substitute_for(1);
        assert_eq!(unchanged.command, command);
    }

    #[test]
    fn a_substitution_that_does_nothing_or_too_much_is_refused() {
        let message = |command: &[&str]| spec(command, true).check_placeholders().unwrap_err().message;
        assert!(message(&["run", "{lr}"]).ends_with("write {LR} or {SEED} or {TOLVO_TASK_INDEX}"));
        assert!(message(&["run", &"{LR}".repeat(30_000)]).contains("256 KiB"));
    }

    #[test]
    fn only_a_command_that_expects_a_shell_gets_a_warning() {
        for (command, expected) in [
            (&["python", "--lr", "$LR"][..], Some("no shell expands $LR")),
            (&["python", "--seed=${SEED}"], Some("no shell expands $SEED")),
            (&["python train.py"], Some("sh -c")),
            (&["python", "{LR}"], Some("gets the text {LR}")),
            (&["env", "/bin/bash", "-c", "echo $LR ${LR}"], None),
            (&["awk", "{print $NF}"], None),
            (&["/opt/my tools/run"], None),
        ] {
            let message = spec(command, false).command_warning().map(|warning| warning.message);
            assert_eq!(message.is_some(), expected.is_some(), "{command:?}");
            assert!(message.unwrap_or_default().contains(expected.unwrap_or_default()), "{command:?}");
        }
    }
}
