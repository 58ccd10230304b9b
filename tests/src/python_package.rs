//! A Python package that pip can install without a network.

use std::{path::Path, process::Command};

use crate::site::write_files;

/// Writes a wheel of the package `greeter` to `directory`, and returns the file's name.
pub fn write_wheel(directory: impl AsRef<Path>) -> &'static str {
    const NAME: &str = "greeter-1.0-py3-none-any.whl";

    let source = tempfile::tempdir().unwrap();
    let files = [
        ("greeter.py", "GREETING = 'hello'\n"),
        ("greeter-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n"),
        ("greeter-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"),
        ("greeter-1.0.dist-info/RECORD", ""),
    ];
    write_files(source.path(), &files);
    let mut zip = Command::new("python3");
    zip.args(["-m", "zipfile", "-c"])
        .arg(directory.as_ref().join(NAME))
        .args(["greeter.py", "greeter-1.0.dist-info"]);
    assert!(zip.current_dir(&source).status().unwrap().success());
    NAME
}
