//! Asks git which files it tracks.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use crate::platform::path_from_bytes;

/// Whether the directory is the top of a work tree. In a submodule, `.git` is a file.
pub(super) fn is_repository(directory: &Path) -> bool {
    directory.join(".git").exists()
}

/// Lists the tracked paths under `directory`, each joined to it. A submodule is listed as one path.
/// The error is a message for the user.
pub(super) fn tracked_paths(directory: &Path) -> Result<Vec<PathBuf>, String> {
    let failure = |cause: &str| format!("git cannot list the files of {}: {cause}", directory.display());
    let output = Command::new("git")
        // The configuration of a downloaded repository could name any program as its file system monitor.
        .args(["-c", "core.fsmonitor=", "ls-files", "-z"])
        .current_dir(directory)
        // Git sets these for its hooks, where they would point every call at one repository.
        .env_remove("GIT_DIR")
        .env_remove("GIT_WORK_TREE")
        .env_remove("GIT_INDEX_FILE")
        .output()
        .map_err(|error| failure(&error.to_string()))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(failure(stderr.lines().next().unwrap_or_default()));
    }

    let names = output.stdout.split(|byte| *byte == 0).filter(|name| !name.is_empty());
    Ok(names.map(|name| directory.join(path_from_bytes(name))).collect())
}
