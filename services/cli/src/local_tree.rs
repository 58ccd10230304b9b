//! Reads a directory on this machine as a tree, and sends the parts of it that the gateway lacks.

use std::{
    env, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use tokio::task::{block_in_place, spawn_blocking};
use tolvo_archive::{DigestCache, LocalTree, Scan, tree::digest_of};
use tolvo_client::{ProjectClient, SentTree, TreeDestination};
use tolvo_model::{ByteSize, Digest};

use crate::{job_files::count_and_size, progress, requests::with_transfer_retries};

const MAX_CONCURRENT_READS: usize = 2;

/// Computes the digests of the files that have changed since the directory was last read.
pub(crate) fn read(scan: Scan) -> Result<Arc<LocalTree>> {
    let name = digest_of(scan.root().as_os_str().as_encoded_bytes());
    // Saving a cache inside the directory would change a file between its reading and its sending.
    let cache_file = cache_directory()
        .map(|directory| directory.join("digests").join(name.as_str()))
        .filter(|file| !is_inside(file, scan.root()));
    let mut cache = cache_file.as_deref().map(DigestCache::load).unwrap_or_default();

    let bar = progress::transfer_bar("reading")?;
    let tree = block_in_place(|| {
        LocalTree::read(scan, &mut cache, |done, total| progress::update(&bar, done, total))
    })?;
    if let Some(file) = cache_file {
        cache.save(&file);
    }
    Ok(Arc::new(tree))
}

/// `directory` must be canonical, and `path` need not exist.
fn is_inside(path: &Path, directory: &Path) -> bool {
    path.ancestors().find_map(|path| path.canonicalize().ok()).is_some_and(|path| path.starts_with(directory))
}

fn cache_directory() -> Option<PathBuf> {
    let variable = if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_CACHE_HOME" };
    let configured = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(configured.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("tolvo"))
}

pub(crate) async fn send(
    client: &ProjectClient,
    local: &Arc<LocalTree>,
    destination: TreeDestination<'_>,
) -> Result<SentTree> {
    let read_blob = |digest: Digest| {
        let local = local.clone();
        async move {
            Ok(spawn_blocking(move || local.read_blob(&digest)).await?.map_err(io::Error::other)?.into())
        }
    };
    let read_blobs = |wanted: Vec<Digest>| stream::iter(wanted).map(read_blob).buffered(MAX_CONCURRENT_READS);

    let bar = progress::transfer_bar("uploading")?;
    let on_progress = |done, total| progress::update(&bar, done, total);
    Ok(with_transfer_retries(client)
        .send_tree(destination, &local.tree.index(), read_blobs, on_progress)
        .await?)
}

/// Describes a transfer, as in "3 files (2Gi), of which 4Mi had to be sent".
pub(crate) fn describe(local: &LocalTree, sent_bytes: u64) -> String {
    let contents = count_and_size(local.tree.files(), ByteSize::from_bytes(local.tree.size()));
    match sent_bytes {
        0 => format!("{contents}, which the gateway had already"),
        bytes if bytes >= local.tree.size() => contents,
        bytes => format!("{contents}, of which {} had to be sent", ByteSize::from_bytes(bytes).roughly()),
    }
}
