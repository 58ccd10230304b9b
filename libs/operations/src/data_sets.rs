//! Puts, lists, reads and removes a project's data sets. Members may do this, and peers may not.

use bytes::Bytes;
use tolvo_api::{DataSet, DataSetPage, DataSetQuery, PageQuery, Removed, TreeRequest, TreeUpload};
use tolvo_files::{DataSetVersion, TreeRoot};
use tolvo_model::{ByteSize, DataSetName, DataVersion, Role, validation::nearest};

use crate::{Error, Permission, Scope, paging::page_size};

fn describe(stored: &DataSetVersion, root: &TreeRoot) -> DataSet {
    DataSet {
        name: stored.name.clone(),
        version: stored.version.clone(),
        files: root.files,
        size: ByteSize::from_bytes(root.size),
        user: root.user.clone(),
        created_at: stored.created_at,
        index: Vec::new(),
    }
}

/// Cursors sort as the list does: by name, and then with the newest version first.
fn cursor_of(stored: &DataSetVersion) -> String {
    format!("{} {:019}", stored.name, i64::MAX - stored.created_at.as_microsecond())
}

fn parse_name(text: &str) -> Result<DataSetName, Error> {
    text.parse().map_err(|error| Error::invalid("name", error))
}

impl Scope {
    /// Makes a tree the newest version of a data set, or says which of its blobs are missing.
    #[tracing::instrument(skip_all, fields(project = %self.project_name, user = %self.user()))]
    pub async fn put_data_set(&self, name: &str, request: TreeRequest) -> Result<TreeUpload, Error> {
        self.authorize(Permission::UseDataSets)?;
        let name = parse_name(name)?;
        let root = match self.examine_tree(request, None).await? {
            Ok(root) => root,
            Err(incomplete) => return Ok(incomplete),
        };

        self.operations.files.put_data_set(&self.project_name, &name, &root).await?;
        let (stored, root) = self.find_data_set(&name, Some(&root.digest().to_data_version())).await?;
        let entry = self.caller.audit_entry("put_data_set", format!("{name}@{}", stored.version));
        self.operations.write_audit(Some(&self.project_name), entry).await;
        Ok(TreeUpload { data_set: Some(describe(&stored, &root)), ..TreeUpload::default() })
    }

    pub async fn data_sets(&self, query: PageQuery) -> Result<DataSetPage, Error> {
        self.authorize(Permission::UseDataSets)?;
        let limit = page_size(query.limit)?;
        let files = &self.operations.files;
        let mut versions = files.data_set_versions(&self.project_name, None).await?;
        versions.retain(|stored| Some(cursor_of(stored)) > query.cursor);
        let next_cursor = (versions.len() > limit).then(|| cursor_of(&versions[limit - 1]));

        let mut items = Vec::new();
        for stored in versions.iter().take(limit) {
            items.extend(files.data_set_root(stored).await?.map(|root| describe(stored, &root)));
        }
        Ok(DataSetPage { items, next_cursor })
    }

    pub async fn data_set(&self, name: &str, query: DataSetQuery) -> Result<DataSet, Error> {
        self.authorize(Permission::UseDataSets)?;
        let (stored, root) = self.find_data_set(&parse_name(name)?, query.version.as_ref()).await?;
        Ok(DataSet { index: root.index.clone(), ..describe(&stored, &root) })
    }

    /// Removes the versions that the query selects, or none of them. A member may remove their own, and an admin anybody's.
    pub async fn remove_data_set(&self, name: &str, query: DataSetQuery) -> Result<Removed, Error> {
        self.authorize(Permission::UseDataSets)?;
        let name = parse_name(name)?;
        let files = &self.operations.files;
        self.find_data_set(&name, query.version.as_ref()).await?;
        let mut versions = files.data_set_versions(&self.project_name, Some(&name)).await?;
        versions.retain(|stored| query.version.as_ref().is_none_or(|version| *version == stored.version));

        let mut needed = self.store().needed_files(&self.project_name).await?.data_sets;
        let mut size = 0;
        for stored in &versions {
            let Some(root) = files.data_set_root(stored).await? else { continue };
            if root.user != *self.user() {
                self.require_role(Role::Admin, "remove a version that another user has put")?;
            }
            if let Some(job) = needed.remove(&(name.clone(), stored.version.clone())) {
                return Err(Error::InUse { job, what: "this data set" });
            }
            size += root.size;
        }

        for stored in &versions {
            files.remove_data_set_version(stored).await?;
            self.audit_removal("remove_data_set", &format!("{name}@{}", stored.version)).await;
        }
        self.storage().remove_unused_blobs().await?;
        Ok(Removed { archives: versions.len() as u64, size: ByteSize::from_bytes(size) })
    }

    /// Returns the content of one of the project's blobs.
    pub async fn blob(&self, digest: &str) -> Result<Bytes, Error> {
        self.authorize(Permission::UseDataSets)?;
        let not_found = || Error::NotFound(format!("project {} has no such blob", self.project_name));
        self.operations
            .files
            .blob(&self.project_name, &digest.parse().map_err(|_| not_found())?)
            .await?
            .ok_or_else(not_found)
    }

    /// Finds one version of a data set, or the newest.
    pub(crate) async fn find_data_set(
        &self,
        name: &DataSetName,
        version: Option<&DataVersion>,
    ) -> Result<(DataSetVersion, TreeRoot), Error> {
        let files = &self.operations.files;
        if let Some(found) = files.data_set(&self.project_name, name, version).await? {
            return Ok(found);
        }
        let all = files.data_set_versions(&self.project_name, None).await?;
        Err(Error::NotFound(match version {
            Some(version) if all.iter().any(|stored| stored.name == *name) => {
                format!("the data set `{name}` has no version {version}; `tolvo data ls` lists its versions")
            }
            _ => {
                let advice = match nearest(name.as_str(), all.iter().map(|stored| stored.name.as_str())) {
                    Some(similar) => format!("did you mean `{similar}`?"),
                    None => format!("`tolvo data put {name} DIRECTORY` creates it"),
                };
                format!("project {} has no data set `{name}`; {advice}", self.project_name)
            }
        }))
    }
}
