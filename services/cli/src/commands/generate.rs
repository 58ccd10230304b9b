//! `tolvo completions` and `tolvo manuals`, which generate files from the definition of the command line.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::{Shell, env::Shells};

use crate::{args::Cli, completion::COMPLETION_VARIABLE, output};

pub(super) fn completions(shell: Shell) -> Result<()> {
    let name = shell.to_string();
    let shells = Shells::builtins();
    let completer = shells.completer(&name).with_context(|| format!("there is no completion for {name}"))?;

    // The script asks the program for each completion, so it stays right after an upgrade.
    let mut script = Vec::new();
    completer.write_registration(COMPLETION_VARIABLE, "tolvo", "tolvo", "tolvo", &mut script)?;
    if shell == Shell::Zsh {
        // From a file in its `fpath`, zsh runs the script at the first completion, which must not be lost.
        script.extend(b"[[ $funcstack[1] != _tolvo ]] || _clap_dynamic_completer_tolvo \"$@\"\n");
    }
    Ok(output::write(&script)?)
}

pub(super) fn manuals(directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    Ok(clap_mangen::generate_to(Cli::command(), directory)?)
}
