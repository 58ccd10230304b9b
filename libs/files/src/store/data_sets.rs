//! A project's data sets.
//!
//! `PROJECT/data/NAME/TIME-VERSION` holds the root of one version, where TIME is when it was put, in microseconds.

use std::cmp::Reverse;

use futures::TryStreamExt;
use object_store::path::Path as Key;
use tolvo_model::{DataSetName, DataVersion, ProjectName, Timestamp};

use super::{objects::FileStore, trees::TreeRoot};
use crate::error::Error;

pub(super) const DATA_SETS: &str = "data";

/// One version of a data set.
#[derive(Clone, Debug)]
pub struct DataSetVersion {
    pub name: DataSetName,
    pub version: DataVersion,
    pub created_at: Timestamp,
    key: Key,
}

impl DataSetVersion {
    fn parse(key: Key) -> Option<Self> {
        let mut parts = key.as_ref().rsplit('/');
        let (time, version) = parts.next()?.split_once('-')?;
        Some(Self {
            name: parts.next()?.parse().ok()?,
            version: version.parse().ok()?,
            created_at: Timestamp::from_microsecond(time.parse().ok()?).ok()?,
            key: key.clone(),
        })
    }
}

impl FileStore {
    /// Lists the versions of one data set, or of all. They are sorted by name, and the newest of each comes first.
    pub async fn data_set_versions(
        &self,
        project: &ProjectName,
        name: Option<&DataSetName>,
    ) -> Result<Vec<DataSetVersion>, Error> {
        let prefix: Key =
            [project.as_str(), DATA_SETS].into_iter().chain(name.map(DataSetName::as_str)).collect();
        let objects: Vec<_> = self.objects.list(Some(&prefix)).try_collect().await?;
        let mut versions: Vec<_> =
            objects.into_iter().filter_map(|object| DataSetVersion::parse(object.location)).collect();
        versions.sort_by_key(|version| (version.name.clone(), Reverse(version.created_at)));
        Ok(versions)
    }

    /// Finds one version of a data set, or the newest.
    pub async fn data_set(
        &self,
        project: &ProjectName,
        name: &DataSetName,
        version: Option<&DataVersion>,
    ) -> Result<Option<(DataSetVersion, TreeRoot)>, Error> {
        let versions = self.data_set_versions(project, Some(name)).await?;
        let found =
            versions.into_iter().find(|found| version.is_none_or(|version| found.version == *version));
        let Some(found) = found else { return Ok(None) };
        Ok(self.data_set_root(&found).await?.map(|root| (found, root)))
    }

    /// Returns `None` if the version has been removed since it was listed.
    pub async fn data_set_root(&self, version: &DataSetVersion) -> Result<Option<TreeRoot>, Error> {
        self.root_at(&version.key).await
    }

    /// Makes a complete tree the newest version of a data set.
    pub async fn put_data_set(
        &self,
        project: &ProjectName,
        name: &DataSetName,
        root: &TreeRoot,
    ) -> Result<(), Error> {
        let version = root.digest().to_data_version();
        let earlier = self.data_set_versions(project, Some(name)).await?;
        let same_content = || earlier.iter().filter(|earlier| earlier.version == version);
        for stored in same_content() {
            // A version has only a part of its digest, and a job must never get other content under the same version.
            if self.data_set_root(stored).await?.is_some_and(|stored| stored.index != root.index) {
                return Err(Error::InvalidArchive(format!(
                    "other content has the version {version} already"
                )));
            }
        }

        let newest = earlier.first();
        if newest.is_none_or(|newest| newest.version != version) {
            // Another replica's clock may be ahead.
            let after_newest = newest.map_or(0, |newest| newest.created_at.as_microsecond() + 1);
            let time = Timestamp::now().as_microsecond().max(after_newest);
            let key =
                Key::from_iter([project.as_str(), DATA_SETS, name.as_str(), &format!("{time}-{version}")]);
            self.put_root(&key, root).await?;
            for stored in same_content() {
                self.remove(&stored.key).await?;
            }
        }
        self.remove_draft(project, &root.digest()).await
    }

    /// Removes a version. [`Self::remove_unused_blobs`] then frees its space.
    pub async fn remove_data_set_version(&self, version: &DataSetVersion) -> Result<(), Error> {
        self.remove(&version.key).await
    }
}
