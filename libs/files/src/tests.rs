//! Helpers for this crate's tests.

mod bundles;
mod collection;
mod resumed_collection;

use std::fs;

use futures::{StreamExt, stream};
use tempfile::TempDir;
use tolvo_model::ByteSize;

use crate::{ByteStream, FileStore, Settings};

fn directory_with(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    directory
}

/// Opens a store that keeps at most 100 bytes of a task's files.
fn file_store(data_dir: &TempDir) -> FileStore {
    let settings = Settings {
        bundle_limit: Some(ByteSize::from_mib(1)),
        outputs_limit: Some(ByteSize::from_bytes(100)),
        ..Settings::default()
    };
    FileStore::open(&settings, data_dir.path()).unwrap()
}

/// Returns a stream of one chunk.
fn once(bytes: Vec<u8>) -> ByteStream {
    stream::iter([Ok(bytes.into())]).boxed()
}
