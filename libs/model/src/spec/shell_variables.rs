//! The names of variables that mean something to the shells which start a job's command.

/// Whether bash would refuse, change or evaluate a variable of this name. Such variables are passed through
/// `env`. All others are exported, which keeps their values out of every command line.
pub fn is_special_to_bash(name: &str) -> bool {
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
