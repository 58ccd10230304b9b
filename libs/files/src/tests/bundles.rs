//! Tests of stored bundles.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::Write,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, stream};
use tolvo_model::{ByteSize, ProjectName, Timestamp};

use super::{file_store, once};
use crate::{Error, FileStore, Settings, pack_files};

/// One day more than the default of `files.keep`.
const FIFTEEN_DAYS: Duration = Duration::from_hours(15 * 24);

#[tokio::test]
async fn bundles_expire_unless_they_are_needed_or_were_used() {
    let data_dir = tempfile::tempdir().unwrap();
    let store = file_store(&data_dir);
    let project: ProjectName = "vision".parse().unwrap();

    let mut bundles = Vec::new();
    for name in ["unused", "needed", "used"] {
        let packed = pack_files([(name, Vec::new(), false)]).unwrap();
        let unlimited = |_| async { Ok::<(), Error>(()) };
        let received = store.receive_bundle(&project, once(packed), None, unlimited).await.unwrap();
        let id = received.id.clone();
        store.put_bundle(received).await.unwrap();
        let stored = File::open(data_dir.path().join(format!("files/vision/bundles/{id}"))).unwrap();
        stored.set_modified(SystemTime::now() - FIFTEEN_DAYS).unwrap();
        bundles.push(store.bundle(&project, &id));
    }
    bundles[2].record_use().await.unwrap();

    let exist_after_expiry = async |needed: BTreeSet<_>, now| {
        store.expire_bundles(&project, &needed, now).await.unwrap();
        let mut exist = Vec::new();
        for bundle in &bundles {
            exist.push(bundle.size().await.unwrap().is_some());
        }
        exist
    };
    assert_eq!(
        exist_after_expiry([bundles[1].id.clone()].into(), Timestamp::now()).await,
        [false, true, true]
    );
    assert_eq!(exist_after_expiry([].into(), Timestamp::now() + FIFTEEN_DAYS).await, [false; 3]);
}

#[test]
fn opening_the_store_removes_only_the_temporary_files_that_have_no_writer() {
    let data_dir = tempfile::tempdir().unwrap();
    let mut in_use = file_store(&data_dir).create_temp_file().unwrap();
    in_use.write_all(b"a").unwrap();
    let abandoned = data_dir.path().join("files/.incoming/abandoned");
    fs::write(&abandoned, "a").unwrap();

    file_store(&data_dir);
    assert!(in_use.file.path().exists() && !abandoned.exists());
}

#[tokio::test]
async fn the_uploads_of_one_project_get_at_most_half_of_the_space_for_temporary_files() {
    let data_dir = tempfile::tempdir().unwrap();
    let settings = Settings { bundle_limit: Some(ByteSize::from_bytes(u64::MAX)), ..Settings::default() };
    let store = FileStore::open(&settings, data_dir.path()).unwrap();
    let [vision, other]: [ProjectName; 2] = ["vision", "other"].map(|name| name.parse().unwrap());
    let available = store.outputs_limit().bytes();

    // These uploads declare a size and then send nothing, so they claim space without writing.
    let begin = |project, size| {
        let unlimited = |_| async { Ok::<(), Error>(()) };
        Box::pin(store.receive_bundle(project, stream::pending(), Some(size), unlimited))
    };
    let mut first = begin(&vision, available / 3);
    assert!((&mut first).now_or_never().is_none());
    assert!(matches!(begin(&vision, available / 3).now_or_never(), Some(Err(Error::TooManyUploads(_)))));
    assert!(begin(&other, available / 3).now_or_never().is_none());
    assert!(matches!(begin(&other, available / 10 * 9).now_or_never(), Some(Err(Error::DiskFull))));

    drop(first);
    assert!(begin(&vision, available / 3).now_or_never().is_none());
}
