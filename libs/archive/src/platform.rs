//! What differs between the operating systems that the client runs on. Clusters always run Linux.

use std::{
    fs::Metadata,
    path::{MAIN_SEPARATOR, Path, PathBuf},
};

/// The rules for file names where an archive is unpacked. They are a value and not conditional code, so that
/// the tests can apply each of them on any system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Platform {
    Linux,
    MacOs,
    Windows,
}

impl Platform {
    pub(crate) const HOST: Self = if cfg!(windows) {
        Self::Windows
    } else if cfg!(target_os = "macos") {
        Self::MacOs
    } else {
        Self::Linux
    };

    /// Whether the default file system takes `Data` and `data` for the same name.
    pub(crate) fn ignores_case(self) -> bool {
        self != Self::Linux
    }

    /// Windows lets only privileged users create symbolic links.
    pub(crate) fn has_symlinks(self) -> bool {
        self != Self::Windows
    }

    /// Whether a path from an archive names an ordinary file here, and the same one as on Linux.
    pub(crate) fn allows_path(self, path: &[u8]) -> bool {
        match (self, str::from_utf8(path)) {
            (Self::Linux, _) | (Self::MacOs, Ok(_)) => true,
            (Self::MacOs | Self::Windows, Err(_)) => false,
            // `.` and `..` mean the same everywhere, and the layout rules deal with them.
            (Self::Windows, Ok(path)) => {
                path.split('/').filter(|name| !matches!(*name, "." | "..")).all(is_valid_on_windows)
            }
        }
    }
}

/// Windows reads `\` as a separator and `:` as a drive or a hidden stream, drops trailing dots and spaces, and
/// opens a device for names such as `NUL` or `con.txt`.
fn is_valid_on_windows(name: &str) -> bool {
    let is_forbidden = |character: char| character.is_ascii_control() || r#"\:*?"<>|"#.contains(character);
    !name.contains(is_forbidden) && !name.ends_with(['.', ' ']) && !is_windows_device(name)
}

fn is_windows_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().trim_end().to_ascii_uppercase();
    match stem.strip_prefix("COM").or_else(|| stem.strip_prefix("LPT")) {
        Some(number) => number.chars().count() == 1 && "0123456789¹²³".contains(number),
        None => ["CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"].contains(&stem.as_str()),
    }
}

/// Returns `path` as an archive stores it. On Unix a backslash is part of a name, so it stays.
pub(crate) fn with_forward_slashes(path: &Path) -> PathBuf {
    if MAIN_SEPARATOR == '/' {
        path.to_owned()
    } else {
        path.to_string_lossy().replace(MAIN_SEPARATOR, "/").into()
    }
}

/// Returns the bytes of `path` as an archive stores it.
pub(crate) fn path_bytes(path: &Path) -> Vec<u8> {
    with_forward_slashes(path).into_os_string().into_encoded_bytes()
}

#[cfg(unix)]
pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

    OsStr::from_bytes(bytes).into()
}

/// A path that is not UTF-8 is only ever shown, because [`Platform::allows_path`] refuses it.
#[cfg(not(unix))]
pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

#[cfg(unix)]
pub(crate) fn is_executable(_path: &Path, metadata: &Metadata) -> bool {
    use std::os::unix::fs::PermissionsExt;

    metadata.permissions().mode() & 0o100 != 0
}

/// Windows has no executable bit, so a file counts as executable if it begins like a script or a Linux program.
#[cfg(not(unix))]
pub(crate) fn is_executable(path: &Path, metadata: &Metadata) -> bool {
    use std::{fs::File, io::Read};

    let mut start = Vec::new();
    metadata.is_file()
        && File::open(path).and_then(|file| file.take(4).read_to_end(&mut start)).is_ok()
        && (start.starts_with(b"#!") || start == b"\x7fELF")
}

/// Returns numbers that change whenever a file is written or replaced, even if its modification time is then set back.
#[cfg(unix)]
pub(crate) fn change_stamp(metadata: &Metadata) -> [i64; 3] {
    use std::os::unix::fs::MetadataExt;

    [metadata.ctime(), metadata.ctime_nsec(), metadata.ino().cast_signed()]
}

/// Windows offers only the modification time, which the caller compares anyway.
#[cfg(not(unix))]
pub(crate) fn change_stamp(_metadata: &Metadata) -> [i64; 3] {
    [0; 3]
}

/// Lets those run the file who may read it.
#[cfg(unix)]
pub(crate) fn make_executable(path: &Path) -> std::io::Result<()> {
    use std::{fs, os::unix::fs::PermissionsExt};

    let mode = fs::metadata(path)?.permissions().mode();
    fs::set_permissions(path, fs::Permissions::from_mode(mode | (mode & 0o444) >> 2))
}

#[cfg(not(unix))]
pub(crate) fn make_executable(_path: &Path) -> std::io::Result<()> {
    Ok(())
}

#[cfg(unix)]
pub(crate) use std::os::unix::fs::symlink;

/// [`Platform::has_symlinks`] keeps this from being called.
#[cfg(not(unix))]
pub(crate) fn symlink(_target: &Path, _link: &Path) -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
