//! Parses the list of a cluster's modules, conda environments and container runtime.

use tolvo_model::software::Software;

const MAX_LINES: usize = 40_000;

/// Parses the reply to `Operation::DiscoverSoftware`. Lines without the prefix `tolvo` come from the login scripts.
pub(crate) fn parse(text: &str) -> Software {
    let mut software = Software::default();
    for line in text.lines().filter_map(|line| line.strip_prefix("tolvo ")).take(MAX_LINES) {
        let (keyword, value) = line.split_once(' ').unwrap_or((line, ""));
        match keyword {
            "apptainer" => software.apptainer = true,
            "pyxis" => software.pyxis = true,
            "conda" => software.conda = Some(["base".to_owned()].into()),
            "modules" => software.modules = Some([].into()),
            "environment" if let Some(environments) = &mut software.conda => {
                environments.insert(value.to_owned());
            }
            "module" if let Some(modules) = &mut software.modules => modules.extend(module_name(value)),
            _ => {}
        }
    }
    software.apptainer |= software.lists_module("apptainer") || software.lists_module("singularity");
    software
}

/// Returns the module that a line of `module -t avail` names. That list also has headings that end in a colon,
/// directories that end in a slash, and marks such as `(default)` after a name.
fn module_name(line: &str) -> Option<String> {
    let name = line.split(['(', '<']).next()?.trim();
    let is_name = !name.is_empty() && !name.ends_with([':', '/']) && !name.contains(char::is_whitespace);
    is_name.then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_module_names_are_taken_from_a_terse_list() {
        let lines = [
            "modules",
            "module /opt/modules:",
            "module gcc/",
            "module gcc/12.2(default)",
            "module singularity/3.11 <L>",
            "module ERROR: Invalid command 'spider'",
        ];
        let software = parse(&format!("Welcome, conda\ntolvo {}", lines.join("\ntolvo ")));

        let modules = ["gcc/12.2", "singularity/3.11"].map(String::from).into();
        assert_eq!(software, Software { modules: Some(modules), conda: None, apptainer: true, pyxis: false });
    }
}
