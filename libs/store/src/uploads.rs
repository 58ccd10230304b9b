//! Who owns each upload. The uploads themselves are in the file store.

use tolvo_model::{BundleId, ProjectName, UserId};

use crate::{Error, READ_AT_ONCE, Store, keys, writes::WriteBatch};

impl Store {
    /// Makes `user` the owner of an upload, unless it already has one.
    pub async fn add_upload_owner(
        &self,
        project: &ProjectName,
        upload: &BundleId,
        user: &UserId,
    ) -> Result<(), Error> {
        let mut writes = WriteBatch::unconditional([]);
        writes.add("HSETNX", keys::upload_owners(project), (upload.as_str(), user.as_str()));
        writes.commit(self).await
    }

    /// Returns the owner of each upload. An upload has none if an earlier release stored it, or after a restore.
    pub async fn upload_owners(
        &self,
        project: &ProjectName,
        uploads: &[&BundleId],
    ) -> Result<Vec<Option<UserId>>, Error> {
        let mut owners = Vec::new();
        for batch in uploads.chunks(READ_AT_ONCE) {
            let mut read = redis::cmd("HMGET");
            read.arg(keys::upload_owners(project));
            for upload in batch {
                read.arg(upload.as_str());
            }
            let names: Vec<Option<String>> = read.query_async(&mut self.redis()).await?;
            for name in names {
                owners.push(name.as_deref().map(str::parse).transpose()?);
            }
        }
        Ok(owners)
    }

    /// Records that uploads have been removed from the file store.
    pub async fn forget_uploads(&self, project: &ProjectName, uploads: &[BundleId]) -> Result<(), Error> {
        for batch in uploads.chunks(READ_AT_ONCE) {
            let ids: Vec<&str> = batch.iter().map(BundleId::as_str).collect();
            let mut writes = WriteBatch::unconditional([]);
            writes.add("HDEL", keys::upload_owners(project), ids);
            writes.commit(self).await?;
        }
        if uploads.is_empty() { Ok(()) } else { self.invalidate_storage_count(project).await }
    }
}
