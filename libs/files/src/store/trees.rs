//! Stores the roots of trees, once all their blobs have arrived.
//!
//! `PROJECT/trees/ID` holds the root of an upload. While blobs are missing, `PROJECT/drafts/ID` holds it instead, which
//! keeps those that have arrived from being removed.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, path::Path as Key};
use serde::{Deserialize, Serialize};
use tolvo_archive::tree::{Tree, tree_digest};
use tolvo_model::{ByteSize, Digest, ProjectName, UserId};

use super::{
    blobs::MAX_CONCURRENT_REQUESTS,
    blocks::size_on_disk,
    objects::{FileStore, key},
};
use crate::{error::Error, stream::run_blocking};

pub(super) const TREES: &str = "trees";
pub(super) const DRAFTS: &str = "drafts";
/// An index is held in memory while its tree is read. This allows a million entries with paths of about 200 bytes.
const MAX_INDEX_BYTES: usize = 256 << 20;
const MAX_CONCURRENT_INDEX_READS: usize = 4;

/// What is stored about a tree besides its blobs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TreeRoot {
    /// The blobs that list the tree's entries.
    pub index: Vec<Digest>,
    pub files: u64,
    /// The total size of the files.
    pub size: u64,
    /// The user who has sent the tree.
    pub user: UserId,
}

impl TreeRoot {
    pub fn digest(&self) -> Digest {
        tree_digest(&self.index)
    }
}

/// How much of a tree its project has.
pub enum TreeState {
    Complete(TreeRoot),
    Incomplete(MissingBlobs),
}

/// The blobs that a project lacks. While any of the index is missing, the others are not known.
pub struct MissingBlobs {
    /// The blobs in the tree's order.
    pub digests: Vec<Digest>,
    /// Their size, as far as it is known.
    pub size: u64,
    /// The bytes that they will count against the project's quota.
    pub size_on_disk: u64,
}

impl FileStore {
    /// Finds out what is missing of the tree with this index. A tree is complete only if it is safe to unpack.
    ///
    /// The tree gets a draft. The caller ends that by storing a complete tree, or with [`Self::remove_draft`].
    pub async fn examine_tree(
        &self,
        project: &ProjectName,
        user: &UserId,
        index: Vec<Digest>,
        size_limit: Option<ByteSize>,
    ) -> Result<TreeState, Error> {
        let draft = TreeRoot { index, files: 0, size: 0, user: user.clone() };
        self.put_root(&key(project, DRAFTS, draft.digest()), &draft).await?;
        self.wait_for_sweeps(project).await?;

        let index_sizes = self.blob_sizes(project, draft.index.clone()).await?;
        let missing_index = draft.index.iter().zip(index_sizes).filter(|(_, size)| size.is_none());
        let digests: Vec<Digest> = missing_index.map(|(digest, _)| digest.clone()).collect();
        if !digests.is_empty() {
            return Ok(TreeState::Incomplete(MissingBlobs { digests, size: 0, size_on_disk: 0 }));
        }

        let tree = self.read_tree(project, &draft.index).await?;
        if let Some(limit) = size_limit.filter(|limit| tree.size() > limit.bytes()) {
            return Err(Error::TooLarge { limit });
        }

        let missing = self.missing_content(project, &tree).await?;
        if missing.digests.is_empty() {
            let tree = run_blocking(move || Ok(tree.validate().map(|()| tree)?)).await?;
            Ok(TreeState::Complete(TreeRoot { files: tree.files(), size: tree.size(), ..draft }))
        } else {
            Ok(TreeState::Incomplete(missing))
        }
    }

    /// Stores a complete tree as an upload.
    pub async fn put_upload_tree(&self, project: &ProjectName, root: &TreeRoot) -> Result<(), Error> {
        self.put_root(&key(project, TREES, root.digest()), root).await?;
        self.remove_draft(project, &root.digest()).await
    }

    pub async fn remove_draft(&self, project: &ProjectName, tree: &Digest) -> Result<(), Error> {
        self.remove(&key(project, DRAFTS, tree)).await
    }

    /// Removes the drafts that `user` has left, or with `None` those of all users.
    pub async fn remove_drafts(&self, project: &ProjectName, user: Option<&UserId>) -> Result<(), Error> {
        for (object, draft) in self.roots_under(project, DRAFTS).await? {
            if user.is_none_or(|user| draft.user == *user) {
                self.remove(&object.location).await?;
            }
        }
        Ok(())
    }

    /// Reads the entries and the list of blobs of the tree with this index.
    pub(crate) async fn read_tree(&self, project: &ProjectName, index: &[Digest]) -> Result<Tree, Error> {
        let read = |digest: Digest| async move { self.blob(project, &digest).await?.ok_or(Error::Expired) };
        let mut blobs = stream::iter(index.to_vec()).map(read).buffered(MAX_CONCURRENT_INDEX_READS);
        let mut tree = Tree::default();
        let mut index_bytes = 0;
        while let Some(blob) = blobs.try_next().await? {
            index_bytes += blob.len();
            if index_bytes > MAX_INDEX_BYTES {
                return Err(Error::InvalidArchive(
                    "the list of its files is over the limit of 256 MiB".to_owned(),
                ));
            }
            tree = run_blocking(move || Ok(tree.read_index_blob(&blob).map(|()| tree)?)).await?;
        }
        Ok(tree)
    }

    async fn missing_content(&self, project: &ProjectName, tree: &Tree) -> Result<MissingBlobs, Error> {
        let digests = tree.blobs.iter().map(|blob| blob.digest.clone()).collect();
        let mut missing = MissingBlobs { digests: Vec::new(), size: 0, size_on_disk: 0 };
        let mut claimed_sizes = BTreeMap::new();
        for (blob, stored_size) in tree.blobs.iter().zip(self.blob_sizes(project, digests).await?) {
            let earlier_claim = claimed_sizes.insert(&blob.digest, blob.size);
            match stored_size.or(earlier_claim) {
                Some(size) if size == blob.size => {}
                Some(_) => {
                    return Err(Error::InvalidArchive(format!("the blob {} has another size", blob.digest)));
                }
                None => {
                    missing.digests.push(blob.digest.clone());
                    missing.size += blob.size;
                    missing.size_on_disk += size_on_disk(blob.size);
                }
            }
        }
        Ok(missing)
    }

    pub(super) async fn put_root(&self, key: &Key, root: &TreeRoot) -> Result<(), Error> {
        let json = serde_json::to_vec(root).map_err(std::io::Error::from)?;
        self.objects.put(key, json.into()).await?;
        Ok(())
    }

    pub(super) async fn root_at(&self, key: &Key) -> Result<Option<TreeRoot>, Error> {
        let Some(json) = self.get_small(key).await? else { return Ok(None) };
        Ok(Some(serde_json::from_slice(&json).map_err(std::io::Error::from)?))
    }

    /// Reads all the roots under one of a project's directories.
    pub(super) async fn roots_under(
        &self,
        project: &ProjectName,
        directory: &str,
    ) -> Result<Vec<(object_store::ObjectMeta, TreeRoot)>, Error> {
        let objects = self.objects.list(Some(&Key::from_iter([project.as_str(), directory]))).err_into();
        let read = |object: object_store::ObjectMeta| async move {
            Ok::<_, Error>(self.root_at(&object.location).await?.map(|root| (object, root)))
        };
        let roots: Vec<_> =
            objects.map_ok(read).try_buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?;
        Ok(roots.into_iter().flatten().collect())
    }
}
