//! Receives directories as trees, of which only the blobs that the project lacks are sent.

use std::io;

use bytes::Bytes;
use futures::Stream;
use tolvo_api::{Bundle, TreeRequest, TreeUpload};
use tolvo_files::{MissingBlobs, TreeRoot, TreeState, tree_digest};
use tolvo_model::ByteSize;

use crate::{Error, Permission, Scope};

const MAX_LISTED_BLOBS: usize = 50_000;

impl Scope {
    /// Stores a batch of blobs. They are removed again unless a tree needs them.
    pub async fn put_blobs(&self, batch: impl Stream<Item = io::Result<Bytes>>) -> Result<(), Error> {
        self.authorize(Permission::UploadBundle)?;
        Ok(self.storage().put_blobs(batch).await?)
    }

    /// Stores a tree as an upload, or says which of its blobs are missing.
    #[tracing::instrument(skip_all, fields(project = %self.project_name, user = %self.user()))]
    pub async fn upload_tree(&self, request: TreeRequest) -> Result<TreeUpload, Error> {
        self.authorize(Permission::UploadBundle)?;
        let files = &self.operations.files;
        match self.bundle(tree_digest(&request.index).as_str()).await {
            Err(Error::NotFound(_)) => {}
            stored => return Ok(TreeUpload { bundle: Some(stored?), ..TreeUpload::default() }),
        }
        let root = match self.examine_tree(request, files.bundle_limit()).await? {
            Ok(root) => root,
            Err(incomplete) => return Ok(incomplete),
        };

        let id = root.digest().to_bundle_id();
        files.put_upload_tree(&self.project_name, &root).await?;
        self.store().add_upload_owner(&self.project_name, &id, self.user()).await?;
        self.operations
            .write_audit(Some(&self.project_name), self.caller.audit_entry("upload_bundle", &id))
            .await;
        Ok(TreeUpload {
            bundle: Some(Bundle { id, size: ByteSize::from_bytes(root.size) }),
            ..TreeUpload::default()
        })
    }

    /// Returns the tree's root, or the reply that asks for its missing blobs. A tree that cannot fit is refused at once.
    pub(crate) async fn examine_tree(
        &self,
        request: TreeRequest,
        limit: Option<ByteSize>,
    ) -> Result<Result<TreeRoot, TreeUpload>, Error> {
        self.require_shared_file_store().await?;
        if request.index.is_empty() {
            return Err(Error::invalid("index", "must have at least one blob"));
        }
        match self
            .operations
            .files
            .examine_tree(&self.project_name, self.user(), request.index, limit)
            .await?
        {
            TreeState::Complete(root) => Ok(Ok(root)),
            TreeState::Incomplete(MissingBlobs { mut digests, size, size_on_disk }) => {
                if size_on_disk > 0 {
                    self.storage().check_room(size_on_disk).await?;
                }
                digests.truncate(MAX_LISTED_BLOBS);
                Ok(Err(TreeUpload {
                    missing: digests,
                    missing_size: ByteSize::from_bytes(size),
                    ..TreeUpload::default()
                }))
            }
        }
    }
}
