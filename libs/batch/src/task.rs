//! The user's command as a file of quoted values, which the wrapper reads.

use tolvo_backend::Launch;
use tolvo_model::Program;

use crate::call::quote;

pub(crate) struct TaskFiles<'a> {
    pub(crate) task: String,
    /// Empty for a job with a `command`.
    pub(crate) script: &'a str,
}

impl<'a> TaskFiles<'a> {
    pub(crate) fn of(launch: &'a Launch) -> Self {
        let spec = &launch.job.spec;
        let (script, words) = match spec.program() {
            Program::Command(words) => ("", words),
            Program::Script { text, args } => (text, args),
        };
        let variables = |special| -> Vec<String> {
            let chosen = launch.environment().filter(|(name, _)| means_something_to_bash(name) == special);
            chosen.map(|(name, value)| format!("{name}={value}")).collect()
        };
        let task = format!(
            "tolvo_workdir={}\ntolvo_variables=({})\ntolvo_special_variables=({})\ntolvo_command=({})\n",
            quote(&from_home(spec.workdir.as_deref().unwrap_or("~"))),
            quoted(&variables(false)),
            quoted(&variables(true)),
            quoted(words),
        );
        Self { task, script }
    }
}

/// Bash would refuse, change or evaluate these, so the wrapper passes them through `env`. The rest
/// are exported, which keeps their values out of every command line.
fn means_something_to_bash(name: &str) -> bool {
    const PREFIXES: [&str; 5] = ["BASH", "COMP_", "EPOCH", "HIST", "tolvo_"];
    const NAMES: [&str; 18] = [
        "_",
        "DIRSTACK",
        "EUID",
        "EXECIGNORE",
        "FUNCNAME",
        "GROUPS",
        "LINENO",
        "MAILCHECK",
        "OPTERR",
        "OPTIND",
        "PIPESTATUS",
        "PPID",
        "RANDOM",
        "SECONDS",
        "SHELLOPTS",
        "SHLVL",
        "SRANDOM",
        "UID",
    ];
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub(crate) fn quoted(words: &[String]) -> String {
    words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ")
}

/// The wrapper starts from the home. A leading `./` keeps `cd` from reading `-` or `CDPATH`.
fn from_home(workdir: &str) -> String {
    match workdir.strip_prefix("~/") {
        _ if workdir == "~" => ".".to_owned(),
        _ if workdir.starts_with('/') => workdir.to_owned(),
        relative => format!("./{}", relative.unwrap_or(workdir)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_tilde_is_special() {
        for (workdir, path) in
            [("~", "."), ("~/repo", "./repo"), ("-", "./-"), ("/a/~", "/a/~"), ("$HOME", "./$HOME")]
        {
            assert_eq!(from_home(workdir), path);
        }
    }
}
