//! Presents any set of files as a tree, so that another gateway can be sent only the blobs that it lacks.

use std::{
    collections::BTreeSet,
    io::{self, Read},
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tolvo_archive::tree::{self, Blob, Tree, digest_of};
use tolvo_model::Digest;

use super::{FileSet, Source};
use crate::{
    error::Error,
    stream::{ByteStream, run_blocking},
};

const MAX_CONCURRENT_READS: usize = 2;

/// The tree of a set of files. Its blobs are made when they are read, and are never stored.
pub struct OutgoingTree {
    files: FileSet,
    /// The blobs of the index.
    pub index: Vec<Vec<u8>>,
    blobs: Arc<[Blob]>,
}

impl OutgoingTree {
    /// Unless the files are a tree already, this reads them all.
    pub async fn of(files: &FileSet) -> Result<Self, Error> {
        let tree = match &*files.source {
            Source::Tree(index) => files.store.read_tree(&files.project, index).await?,
            Source::Archives { .. } | Source::Bucket { .. } => {
                let entries = files.entries().await?;
                let files = files.clone();
                run_blocking(move || {
                    let mut blobs = Vec::new();
                    for_each_blob(&files, tree::blob_sizes(&entries), |content| {
                        blobs.push(Blob { digest: digest_of(&content), size: content.len() as u64 });
                        Ok(())
                    })?;
                    Ok(Tree { entries, blobs })
                })
                .await?
            }
        };
        Ok(Self { files: files.clone(), index: tree.index(), blobs: tree.blobs.into() })
    }

    /// Streams these blobs, one in each item.
    pub fn read_blobs(&self, wanted: Vec<Digest>) -> ByteStream {
        let files = self.files.clone();
        if files.is_tree() {
            let read = move |digest: Digest| {
                let FileSet { store, project, .. } = files.clone();
                async move {
                    store
                        .blob(&project, &digest)
                        .await
                        .and_then(|blob| blob.ok_or(Error::Expired))
                        .map_err(io::Error::other)
                }
            };
            return stream::iter(wanted).map(read).buffered(MAX_CONCURRENT_READS).boxed();
        }

        let (sender, mut receiver) = mpsc::channel(1);
        let blobs = self.blobs.clone();
        tokio::task::spawn_blocking(move || {
            let mut wanted: BTreeSet<Digest> = wanted.into_iter().collect();
            let mut digests = blobs.iter().map(|blob| &blob.digest);
            let result = for_each_blob(&files, blobs.iter().map(|blob| blob.size).collect(), |content| {
                if digests.next().is_some_and(|digest| wanted.remove(digest)) {
                    sender.blocking_send(Ok(Bytes::from(content))).map_err(|_| io::ErrorKind::BrokenPipe)?;
                }
                Ok(())
            });
            if let Err(error) = result {
                let _ = sender.blocking_send(Err(io::Error::other(error)));
            }
        });
        stream::poll_fn(move |context| receiver.poll_recv(context)).boxed()
    }
}

/// Cuts the contents of all files into blobs of these sizes.
fn for_each_blob(
    files: &FileSet,
    sizes: Vec<u64>,
    mut visit: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> Result<(), Error> {
    let mut sizes = sizes.into_iter().peekable();
    let mut blob = Vec::new();
    files.for_each_entry(|_, content| {
        let mut content = content.read_from(0)?;
        while let Some(size) = sizes.peek() {
            content.by_ref().take(size - blob.len() as u64).read_to_end(&mut blob)?;
            if (blob.len() as u64) < *size {
                break;
            }
            visit(std::mem::take(&mut blob))?;
            sizes.next();
        }
        Ok(())
    })
}
