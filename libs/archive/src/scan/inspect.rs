//! Asks the file system about one entry of a directory.

use std::{fs, io, path::Path, time::SystemTime};

use crate::{
    error::Error,
    layout::{EntryError, EntryKind},
    platform::{change_stamp, is_executable},
    write::Attributes,
};

/// What shows that a file has changed, without reading it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileStamp {
    pub(crate) modified: SystemTime,
    pub(crate) change_stamp: [i64; 3],
}

/// What the file system says about one path.
#[derive(Clone)]
pub(super) struct Inspected {
    pub(super) kind: Result<EntryKind, EntryError>,
    pub(super) attributes: Attributes,
    pub(super) stamp: FileStamp,
}

pub(super) fn inspect(path: &Path) -> Result<Inspected, Error> {
    let unreadable = |error: io::Error| Error::unreadable(path, error);
    let metadata = fs::symlink_metadata(path).map_err(unreadable)?;
    let mut attributes = Attributes::UPLOADED;
    let kind = if metadata.is_file() {
        attributes.size = metadata.len();
        attributes.is_executable = is_executable(path, &metadata);
        Ok(EntryKind::File)
    } else if metadata.is_dir() {
        Ok(EntryKind::Directory)
    } else if metadata.is_symlink() {
        Ok(EntryKind::Symlink(fs::read_link(path).map_err(unreadable)?))
    } else {
        Err(EntryError::UnsupportedType)
    };
    let modified = metadata.modified().map_err(unreadable)?;
    Ok(Inspected { kind, attributes, stamp: FileStamp { modified, change_stamp: change_stamp(&metadata) } })
}
