//! The environment that is built from a job's `requirements`, `conda_file` and `setup`.

use tolvo_files::digest_of;
use tolvo_model::{JobSpec, identity::RunAs};

use crate::{CacheEntry, CacheScope, Launch, build_files::words};

/// The shell function `tolvo_run_once`.
pub const RUN_ONCE_FUNCTIONS: &str = include_str!("run_once.sh");
/// The script that builds and activates an environment. It goes in the variable `TOLVO_BUILD_SCRIPT`.
pub const ENVIRONMENT_SCRIPT: &str = concat!(include_str!("run_once.sh"), include_str!("environment.sh"));
/// With `sh -c`, this runs [`ENVIRONMENT_SCRIPT`]. It prefers bash, which the hooks of many conda packages need.
pub const ENVIRONMENT_LAUNCHER: &str =
    r#"exec "$(command -v bash || echo sh)" -c "$TOLVO_BUILD_SCRIPT" tolvo "$@""#;
/// The script reports a failure with a line that consists of this text and a message.
pub const ENVIRONMENT_FAILURE_PREFIX: &str = "environment the job's environment";

/// Installers read their settings from variables whose names begin like this.
const INSTALLER_PREFIXES: [&str; 4] = ["PIP_", "UV_", "CONDA_", "MAMBA_"];

/// Whether one of the job's variables may change what is built.
pub fn affects_build(spec: &JobSpec, variable: &str) -> bool {
    let mentions_variable = |(_, text): (&str, &str)| {
        text.contains(&format!("${variable}")) || text.contains(&format!("${{{variable}"))
    };
    let is_for_installer = INSTALLER_PREFIXES.iter().any(|prefix| variable.starts_with(prefix));
    spec.builds_environment() && (is_for_installer || spec.environment_texts().any(mentions_variable))
}

impl Launch {
    /// Returns the cache entry of the job's environment, if it has one to build.
    pub fn environment_entry(&self) -> Option<CacheEntry> {
        let spec = &self.job.spec;
        if !spec.builds_environment() {
            return None;
        }
        let texts: Vec<_> = spec.environment_texts().collect();
        let variables: Vec<_> = self.task_variables().filter(|(name, _)| affects_build(spec, name)).collect();
        // A pod can write to its environment, and a namespace is not one person's, as a Unix account can be.
        let owner = matches!(self.assignment.access, RunAs::Namespace { .. })
            .then(|| (&self.job.user, self.job.on_behalf_of()));

        let base = (&self.assignment.image, &spec.modules, &spec.conda);
        let description = format!("{:?}", (texts, variables, base, &self.build_files.digest, owner));
        let scope = CacheScope::of(&self.job.project, &self.assignment);
        Some(scope.entry("environment", &digest_of(description.as_bytes())))
    }

    /// Returns the variables of [`ENVIRONMENT_SCRIPT`] that are the same on every kind of cluster.
    pub fn build_variables(&self) -> Vec<(&'static str, String)> {
        let spec = &self.job.spec;
        let setup_uses_pip = spec.setup.is_some() && words(spec).any(|word| matches!(word, "pip" | "pip3"));
        let has_base = self.assignment.image.is_some() || spec.conda.is_some() || !spec.modules.is_empty();
        let python = match (spec.requirements.is_some() || setup_uses_pip, has_base) {
            _ if spec.conda_file.is_some() => "",
            (false, _) => "",
            (true, true) => "layered",
            (true, false) if setup_uses_pip => "with-pip",
            (true, false) => "own",
        };

        vec![
            ("TOLVO_BUILD_FILES", self.build_files.names.join("\n")),
            ("TOLVO_BUILD_CONDA_FILE", spec.conda_file.clone().unwrap_or_default()),
            ("TOLVO_BUILD_REQUIREMENTS", spec.requirements.clone().unwrap_or_default()),
            ("TOLVO_BUILD_SETUP", spec.setup.clone().unwrap_or_default()),
            ("TOLVO_BUILD_PYTHON", python.to_owned()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn only_one_of_the_waiting_jobs_takes_over_from_one_that_was_killed() {
        let script = r#"cd "$(mktemp -d)" && mkdir -p once/1 || exit
            tolvo_max_silent_seconds=4
            build() { sleep 2; echo built; }
            for job in 1 2 3 4 5 6; do (tolvo_run_once once build && echo ready) & done | sort | uniq -c
            rm -r "$PWD""#;
        let output =
            Command::new("sh").arg("-c").arg(format!("{RUN_ONCE_FUNCTIONS}{script}")).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).split_whitespace().collect::<Vec<_>>(),
            ["1", "built", "6", "ready"]
        );
    }
}
