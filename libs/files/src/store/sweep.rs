//! Removes the blobs that no tree needs any more.
//!
//! A sweep and a new tree that needs an old blob must not miss each other. The sweep therefore writes a marker under
//! `PROJECT/sweeps` before it reads the roots, and a tree writes its draft before it looks for such markers. Either the
//! sweep sees the draft, or the tree waits for the sweep and then finds the blob missing.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, TryStreamExt, future, stream};
use object_store::path::Path as Key;
use tokio::time::{Instant, sleep, timeout};
use tolvo_archive::tree::Tree;
use tolvo_model::{Digest, ProjectName, Timestamp};

use super::{
    blobs::{BLOBS, MAX_CONCURRENT_REQUESTS},
    data_sets::DATA_SETS,
    objects::{FileStore, key, modified_at},
    trees::{DRAFTS, TREES},
};
use crate::error::Error;

const SWEEP_MARKERS: &str = "sweeps";
/// An interrupted transfer can be resumed for this long after its last request.
const DRAFT_LIFETIME: Duration = Duration::from_hours(48);
const BLOBS_PER_ROUND: usize = 1000;
/// A round gives up after this time, and a marker that is three times as old was left by a gateway that crashed.
const ROUND_TIMEOUT: Duration = Duration::from_secs(60);
const MARKER_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_WAIT_FOR_SWEEP: Duration = Duration::from_secs(20);

/// The blobs that some tree needs.
#[derive(Default)]
struct UsedBlobs {
    all: HashSet<Digest>,
    /// The blobs of indexes that have been read, which need not be read again.
    read: HashSet<Digest>,
}

impl UsedBlobs {
    fn has(&self, key: &Key) -> bool {
        key.filename().is_some_and(|name| self.all.contains(name))
    }
}

impl FileStore {
    /// Removes old drafts, and the blobs that no upload, data set or draft needs. Returns whether there were such blobs.
    pub async fn remove_unused_blobs(&self, project: &ProjectName) -> Result<bool, Error> {
        let drafts = self.objects.list(Some(&Key::from_iter([project.as_str(), DRAFTS])));
        for draft in drafts.try_collect::<Vec<_>>().await? {
            if modified_at(&draft) + DRAFT_LIFETIME < Timestamp::now() {
                self.remove(&draft.location).await?;
            }
        }

        let mut used = UsedBlobs::default();
        self.find_used_blobs(project, &mut used).await?;
        let blobs =
            self.objects.list(Some(&Key::from_iter([project.as_str(), BLOBS]))).map_ok(|blob| blob.location);
        let unused: Vec<Key> = blobs.try_filter(|blob| future::ready(!used.has(blob))).try_collect().await?;

        for (round, blobs) in unused.chunks(BLOBS_PER_ROUND).enumerate() {
            if round > 0 {
                // The pause lets the trees that wait go on.
                sleep(2 * MARKER_POLL_INTERVAL).await;
            }
            let marker = key(project, SWEEP_MARKERS, rand::random::<u64>().to_string());
            self.touch(&marker).await?;
            let result = timeout(ROUND_TIMEOUT, self.remove_if_still_unused(project, blobs, &mut used)).await;
            self.remove(&marker).await?;
            result.map_err(std::io::Error::from)??;
        }
        Ok(!unused.is_empty())
    }

    /// Returns once no sweep that began before this call can remove a blob any more.
    pub(super) async fn wait_for_sweeps(&self, project: &ProjectName) -> Result<(), Error> {
        let deadline = Instant::now() + MAX_WAIT_FOR_SWEEP;
        let markers = self.objects.list(Some(&Key::from_iter([project.as_str(), SWEEP_MARKERS])));
        for marker in markers.try_collect::<Vec<_>>().await? {
            if modified_at(&marker) + 3 * ROUND_TIMEOUT < Timestamp::now() {
                self.remove(&marker.location).await?;
            }
            while self.head(&marker.location).await?.is_some() {
                if Instant::now() >= deadline {
                    return Err(Error::Busy);
                }
                sleep(MARKER_POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    async fn remove_if_still_unused(
        &self,
        project: &ProjectName,
        blobs: &[Key],
        used: &mut UsedBlobs,
    ) -> Result<(), Error> {
        self.find_used_blobs(project, used).await?;
        let unused: Vec<Key> = blobs.iter().filter(|blob| !used.has(blob)).cloned().collect();
        let remove = |blob: Key| async move { self.remove(&blob).await };
        stream::iter(unused).map(remove).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await
    }

    async fn find_used_blobs(&self, project: &ProjectName, used: &mut UsedBlobs) -> Result<(), Error> {
        // The drafts come first, because a tree is stored before its draft is removed.
        for directory in [DRAFTS, TREES, DATA_SETS] {
            for digest in
                self.roots_under(project, directory).await?.into_iter().flat_map(|(_, root)| root.index)
            {
                used.all.insert(digest.clone());
                if used.read.contains(&digest) {
                    continue;
                }
                let Some(content) = self.blob(project, &digest).await? else { continue };
                // Only a draft can have an index that is malformed, and that draft will never be complete.
                let mut part = Tree::default();
                let _ = part.read_index_blob(&content);
                used.all.extend(part.blobs.into_iter().map(|blob| blob.digest));
                used.read.insert(digest);
            }
        }
        Ok(())
    }
}
