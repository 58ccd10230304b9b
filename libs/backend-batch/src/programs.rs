//! The programs that Tolvo's shell scripts need on a cluster, whatever its scheduler.

/// The programs that every job needs, on the login host or on its nodes.
pub(crate) const FOR_EVERY_JOB: [&str; 33] = [
    "bash", "cat", "chgrp", "chmod", "cp", "cut", "date", "dd", "env", "find", "getent", "grep", "head",
    "id", "ln", "mkdir", "mktemp", "mv", "readlink", "rm", "rmdir", "sed", "sh", "sleep", "stat", "tail",
    "tee", "timeout", "touch", "tr", "uname", "wc", "xargs",
];

/// The further programs that a job with files or a built environment needs.
pub(crate) const FOR_FILES: [&str; 6] = ["awk", "du", "gzip", "sha256sum", "sort", "tar"];

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, fs, path::Path};

    use super::*;

    /// The utilities that a script is likely to call. Any other word in their place may be a function or a variable.
    /// Python is not among them, because only a job that asks for packages needs it, and a module may provide it.
    const UTILITIES: &str = "awk base64 basename bash bzip2 cat chgrp chmod chown cksum cmp comm cp curl cut date dd df \
        diff dirname du env expr find flock fold gawk getent grep gzip head hostname id inotifywait install ionice jq ln \
        ls md5sum mkdir mkfifo mktemp mv nc nice nl nohup nproc od paste perl pgrep pkill ps readlink \
        realpath rev rm rmdir rsync sed seq setsid sh sha1sum sha256sum shuf sleep sort split ss stat stdbuf sync tac tail \
        tar tee timeout touch tr truncate tty uname uniq wc wget which whoami xargs xz zcat";
    /// The words after which the next word is still the name of a command.
    const PREFIXES: [&str; 11] =
        ["!", "command", "do", "elif", "else", "env", "exec", "if", "then", "until", "while"];

    /// Adds the utilities that the scripts under `path` call. A `local` cluster's scripts run only on the gateway's host.
    fn collect_utilities(path: &Path, used: &mut BTreeSet<String>) {
        if path.is_dir() && !path.ends_with("local") {
            fs::read_dir(path).unwrap().for_each(|entry| collect_utilities(&entry.unwrap().path(), used));
        } else if path.extension().is_some_and(|extension| extension == "sh") {
            // awk has a function with the name of a utility.
            let script = fs::read_to_string(path).unwrap().replace("split(", "(");
            let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
            for command in lines.flat_map(|line| line.split(['|', '&', ';', '(', ')', '{'])) {
                for word in command.split_whitespace().filter(|word| !word.contains('=')) {
                    if UTILITIES.split(' ').any(|utility| utility == word) {
                        used.insert(word.to_owned());
                    }
                    if !PREFIXES.contains(&word) {
                        break;
                    }
                }
            }
        }
    }

    #[test]
    fn every_utility_that_a_script_calls_is_checked() {
        let mut used = BTreeSet::new();
        for directory in ["src", "../backend/src", "../files/src"] {
            collect_utilities(&Path::new(env!("CARGO_MANIFEST_DIR")).join(directory), &mut used);
        }
        assert!(used.contains("find") && used.contains("sed"), "{used:?}");

        used.retain(|name| !FOR_EVERY_JOB.contains(&name.as_str()) && !FOR_FILES.contains(&name.as_str()));
        assert!(used.is_empty(), "list these in programs.rs, and in docs/clusters.md: {used:?}");
    }
}
