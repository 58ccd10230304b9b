//! The blobs that hold the contents of a project's trees.
//!
//! `PROJECT/blobs/XX/DIGEST` holds a blob, where XX is the beginning of its digest. Projects share no blob, so none can
//! find out by a digest what another has.

use std::{collections::BTreeMap, fs, io, path::PathBuf, pin::pin};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::{ObjectStoreExt, path::Path as Key};
use tolvo_archive::{tree::digest_of, unpack_blobs};
use tolvo_model::{Digest, ProjectName};

use super::{blocks::size_on_disk, objects::FileStore};
use crate::{
    error::Error,
    stream::{read_blocking, run_blocking},
    temp_file::available_space,
};

pub(super) const BLOBS: &str = "blobs";
/// The most requests that one task has open to the file store.
pub(super) const MAX_CONCURRENT_REQUESTS: usize = 16;
/// In a directory, the sizes of this many blobs are looked up on one thread.
const FILES_PER_TASK: usize = 512;
const MAX_CONCURRENT_TASKS: usize = 4;

/// Blobs that have arrived, and that their project does not have yet.
pub struct NewBlobs {
    project: ProjectName,
    blobs: Vec<(Digest, Bytes)>,
}

impl NewBlobs {
    /// The bytes that the blobs will count against the project's quota.
    pub fn size_on_disk(&self) -> u64 {
        self.blobs.iter().map(|(_, content)| size_on_disk(content.len() as u64)).sum()
    }
}

fn key(project: &ProjectName, digest: &Digest) -> Key {
    Key::from_iter([project.as_str(), BLOBS, &digest.as_str()[..2], digest.as_str()])
}

impl FileStore {
    /// Reads a batch of blobs into memory.
    pub async fn receive_blobs(
        &self,
        project: &ProjectName,
        packed: impl Stream<Item = io::Result<Bytes>>,
    ) -> Result<NewBlobs, Error> {
        let mut buffer = self.blob_buffers.take();
        let received: BTreeMap<Digest, Bytes> = read_blocking(pin!(packed), move |reader| {
            let ranges = unpack_blobs(reader, &mut buffer.content)?;
            let contents = Bytes::from_owner(buffer);
            Ok(ranges
                .into_iter()
                .map(|range| contents.slice(range))
                .map(|blob| (digest_of(&blob), blob))
                .collect())
        })
        .await?;

        let sizes = self.blob_sizes(project, received.keys().cloned().collect()).await?;
        let is_new =
            |((_, content), stored): &((Digest, Bytes), Option<u64>)| *stored != Some(content.len() as u64);
        let blobs = received.into_iter().zip(sizes).filter(is_new).map(|(blob, _)| blob).collect();
        Ok(NewBlobs { project: project.clone(), blobs })
    }

    pub async fn put_blobs(&self, new: NewBlobs) -> Result<(), Error> {
        if let Some(directory) = self.settings.directory(&self.data_dir)
            && available_space(&directory, self.settings.reserve)? < new.size_on_disk()
        {
            return Err(Error::DiskFull);
        }
        let NewBlobs { project, blobs } = new;
        let put = |(digest, content): (Digest, Bytes)| {
            let key = key(&project, &digest);
            async move { self.objects.put(&key, content.into()).await.map(drop) }
        };
        Ok(stream::iter(blobs).map(put).buffer_unordered(MAX_CONCURRENT_REQUESTS).try_collect().await?)
    }

    /// Returns a blob's content, or `None` if the project has no such blob.
    pub async fn blob(&self, project: &ProjectName, digest: &Digest) -> Result<Option<Bytes>, Error> {
        self.get_small(&key(project, digest)).await
    }

    /// Returns the size of each blob that the project has.
    pub(super) async fn blob_sizes(
        &self,
        project: &ProjectName,
        digests: Vec<Digest>,
    ) -> Result<Vec<Option<u64>>, Error> {
        if let Some(directory) = self.settings.directory(&self.data_dir) {
            let paths: Vec<_> =
                digests.iter().map(|digest| directory.join(key(project, digest).as_ref())).collect();
            return file_sizes(paths).await;
        }
        let size_of = |digest: Digest| async move {
            Ok(self.head(&key(project, &digest)).await?.map(|object| object.size))
        };
        stream::iter(digests).map(size_of).buffered(MAX_CONCURRENT_REQUESTS).try_collect().await
    }
}

/// The object store would start a task for each file, on dozens of threads that the allocator then keeps memory for.
async fn file_sizes(paths: Vec<PathBuf>) -> Result<Vec<Option<u64>>, Error> {
    let size_of = |path: &PathBuf| match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata.len())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::Io(error)),
    };
    let batches = stream::iter(paths).chunks(FILES_PER_TASK);
    let sizes =
        batches.map(|batch| run_blocking(move || batch.iter().map(size_of).collect::<Result<Vec<_>, _>>()));
    sizes.buffered(MAX_CONCURRENT_TASKS).try_concat().await
}
