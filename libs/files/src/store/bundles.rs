//! Stored bundles, which are the uploaded directories that jobs start in.
//!
//! `PROJECT/bundles/ID` holds a bundle that was sent as an archive, and `PROJECT/trees/ID` the root of one that was sent
//! as a tree. The empty object `PROJECT/used/ID` is written each time a job is about to use it.
//! Expiry needs only the ages of those two objects.

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use object_store::{ObjectMeta, path::Path as Key};
use tolvo_model::{BundleId, ProjectName, Timestamp};

use super::{
    objects::{Download, FileStore, key, modified_at},
    trees::{TREES, TreeRoot},
};
use crate::{error::Error, file_set::FileSet, temp_file::remove_abandoned};

pub(super) const BUNDLES: &str = "bundles";
const USE_MARKERS: &str = "used";

/// One item in the list of a project's bundles.
#[derive(Clone, Debug)]
pub struct StoredBundle {
    pub id: BundleId,
    /// The size of its archive, or of the files of its tree.
    pub size: u64,
    /// When the bundle was last uploaded, or a job was last about to use it.
    pub used_at: Timestamp,
}

/// A reference to a bundle, whose content is read only if a cluster turns out to need it.
#[derive(Clone, Debug)]
pub struct Bundle {
    store: FileStore,
    project: ProjectName,
    pub id: BundleId,
}

impl Bundle {
    /// Returns the size of its archive or of the files of its tree, or `None` if the bundle has expired.
    pub async fn size(&self) -> Result<Option<u64>, Error> {
        Ok(self.files().await?.map(|files| files.size))
    }

    /// Returns `None` if the bundle has expired.
    pub async fn files(&self) -> Result<Option<FileSet>, Error> {
        let Self { store, project, id } = self;
        if let Some(root) = self.tree().await? {
            return Ok(Some(FileSet::of_tree(store, project, root)));
        }
        let key = key(project, BUNDLES, id);
        Ok(store.head(&key).await?.map(|archive| FileSet::of_archive_at(store, project, key, archive.size)))
    }

    /// Returns `None` unless the bundle was sent as a tree.
    pub async fn tree(&self) -> Result<Option<TreeRoot>, Error> {
        self.store.root_at(&key(&self.project, TREES, &self.id)).await
    }

    /// Returns the archive, or `None` unless the bundle was sent as one.
    pub async fn open_archive(&self) -> Result<Option<Download>, Error> {
        self.store.get(&key(&self.project, BUNDLES, &self.id)).await
    }

    /// Restarts the bundle's retention period.
    pub async fn record_use(&self) -> Result<(), Error> {
        self.store.touch(&key(&self.project, USE_MARKERS, &self.id)).await
    }

    /// Removes the bundle if it exists. [`FileStore::remove_unused_blobs`] then frees the space of a tree.
    pub async fn remove(&self) -> Result<(), Error> {
        for directory in [BUNDLES, TREES, USE_MARKERS] {
            self.store.remove(&key(&self.project, directory, &self.id)).await?;
        }
        Ok(())
    }
}

impl FileStore {
    /// Returns a reference to a bundle, without checking that it exists.
    pub fn bundle(&self, project: &ProjectName, id: &BundleId) -> Bundle {
        Bundle { store: self.clone(), project: project.clone(), id: id.clone() }
    }

    /// Lists a project's bundles, ordered by id.
    pub async fn bundles(&self, project: &ProjectName) -> Result<Vec<StoredBundle>, Error> {
        let markers = self.list_by_bundle(project, USE_MARKERS).await?;
        let mut objects = self.list_by_bundle(project, BUNDLES).await?;
        for (object, root) in self.roots_under(project, TREES).await? {
            objects.insert(root.digest().to_bundle_id(), ObjectMeta { size: root.size, ..object });
        }
        let bundles = objects.into_iter().map(|(id, object)| {
            let uploaded_at = modified_at(&object);
            let used_at = markers.get(&id).map_or(uploaded_at, |marker| modified_at(marker).max(uploaded_at));
            StoredBundle { id, size: object.size, used_at }
        });
        Ok(bundles.collect())
    }

    /// Removes the bundles that were last used more than `files.keep` before `now`, except those in `needed`, and
    /// returns their ids. It also removes the temporary files of gateways that crashed.
    pub async fn expire_bundles(
        &self,
        project: &ProjectName,
        needed: &BTreeSet<BundleId>,
        now: Timestamp,
    ) -> Result<Vec<BundleId>, Error> {
        let mut removed = Vec::new();
        // Only these prefixes are listed, so other data in the same directory or bucket is never touched.
        for directory in [BUNDLES, TREES, USE_MARKERS] {
            let mut objects = self.objects.list(Some(&Key::from_iter([project.as_str(), directory])));
            while let Some(object) = objects.try_next().await? {
                let id = object.location.filename().unwrap_or_default();
                if !self.is_past_retention(&object, now) || needed.contains(id) {
                    continue;
                }
                if directory != USE_MARKERS {
                    if self.was_used_recently(project, id, now).await? {
                        continue;
                    }
                    removed.extend(id.parse::<BundleId>());
                }
                self.remove(&object.location).await?;
            }
        }
        remove_abandoned(&self.incoming_dir)?;
        Ok(removed)
    }

    async fn list_by_bundle(
        &self,
        project: &ProjectName,
        directory: &str,
    ) -> Result<BTreeMap<BundleId, ObjectMeta>, Error> {
        let mut objects = self.objects.list(Some(&Key::from_iter([project.as_str(), directory])));
        let mut by_id = BTreeMap::new();
        while let Some(object) = objects.try_next().await? {
            if let Ok(id) = object.location.filename().unwrap_or_default().parse() {
                by_id.insert(id, object);
            }
        }
        Ok(by_id)
    }

    async fn was_used_recently(
        &self,
        project: &ProjectName,
        id: &str,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let marker = self.head(&key(project, USE_MARKERS, id)).await?;
        Ok(marker.is_some_and(|marker| !self.is_past_retention(&marker, now)))
    }
}
