//! Opens the file store, and reads and writes its objects.

use std::{
    fs::{DirBuilder, File},
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Arc,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::{
    GetOptions, GetRange, GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload,
    local::LocalFileSystem, path::Path as Key,
};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;
use tolvo_archive::tree::MAX_BLOB_BYTES;
use tolvo_model::{ByteSize, ProjectName, Timespan, Timestamp};

use super::{activity::Activity, blob_buffers::BlobBuffers, bucket_connections::Buckets, settings::Settings};
use crate::{
    error::Error,
    stream::{ByteStream, CHUNK_SIZE, run_blocking},
    temp_file::{available_space, remove_abandoned},
};

/// The smallest part that S3 accepts in a multipart upload.
const MIN_PART_BYTES: u64 = 5 << 20;
/// The most parts that S3 accepts in a multipart upload.
const MAX_PARTS: u64 = 10_000;
/// The size of the largest object that S3 accepts.
pub(super) const MAX_UPLOAD_BYTES: u64 = 5 << 40;
/// The directory for archives that are still being written. No project can have this name.
pub(super) const INCOMING_DIRECTORY: &str = ".incoming";

/// A handle to the file store. Clones share their connections.
#[derive(Clone, Debug)]
pub struct FileStore {
    pub(super) objects: Arc<dyn ObjectStore>,
    pub(super) data_dir: Arc<Path>,
    /// Uploads and output archives are written in this directory before they are stored.
    pub(crate) incoming_dir: Arc<Path>,
    pub(super) settings: Arc<Settings>,
    pub(super) activity: Arc<Activity>,
    pub(super) buckets: Arc<Buckets>,
    pub(super) blob_buffers: BlobBuffers,
}

/// The content of a stored object.
pub struct Download {
    pub size: u64,
    pub bytes: ByteStream,
}

impl FileStore {
    /// Opens the store, creates its directories if they are missing, and removes the temporary files of a crash.
    pub fn open(settings: &Settings, data_dir: &Path) -> Result<Self, Error> {
        let objects: Arc<dyn ObjectStore>;
        let incoming_dir;
        if let Some(s3) = &settings.s3 {
            objects = Arc::new(s3.connect()?);
            incoming_dir = data_dir.join(INCOMING_DIRECTORY);
        } else {
            let directory = settings.folder_or_default(data_dir);
            create_private_directory(&directory)?;
            let local = LocalFileSystem::new_with_prefix(&directory)?;
            objects = Arc::new(local.with_automatic_cleanup(true).with_fsync(true));
            incoming_dir = directory.join(INCOMING_DIRECTORY);
        }

        create_private_directory(data_dir)?;
        create_private_directory(&incoming_dir)?;
        remove_abandoned(&incoming_dir)?;
        Ok(Self {
            objects,
            data_dir: data_dir.into(),
            incoming_dir: incoming_dir.into(),
            settings: Arc::new(settings.clone()),
            activity: Arc::default(),
            blob_buffers: BlobBuffers::default(),
            buckets: Arc::new(Buckets::connect(&settings.buckets)?),
        })
    }

    /// Checks that the store is writable, by writing an object and removing it.
    pub async fn self_test(&self) -> Result<(), Error> {
        let key = Key::from(".check");
        self.touch(&key).await?;
        Ok(self.objects.delete(&key).await?)
    }

    /// The setting `files.bundle_limit`.
    pub fn bundle_limit(&self) -> Option<ByteSize> {
        self.settings.bundle_limit
    }

    /// The size above which no project can store an upload at this moment, whatever its quota is.
    pub fn largest_possible_upload(&self) -> ByteSize {
        let free_bytes = self.space_for_logs().ok().flatten().unwrap_or(MAX_UPLOAD_BYTES);
        self.settings.bundle_limit.unwrap_or(ByteSize::from_mib(free_bytes >> 20))
    }

    /// The maximum size that can be stored for one task at this moment.
    /// Free disk space limits it with S3 too, because archives are written to the disk first.
    pub fn outputs_limit(&self) -> ByteSize {
        // If the free space is unknown, a write fails with a better error than a limit of zero would give.
        let free_bytes = available_space(&self.incoming_dir, self.settings.reserve).unwrap_or(u64::MAX);
        let free_space = ByteSize::from_mib(free_bytes >> 20);
        self.settings.outputs_limit.map_or(free_space, |limit| limit.min(free_space))
    }

    /// The setting `files.keep`.
    pub fn retention_period(&self) -> Timespan {
        self.settings.keep
    }

    /// Whether the object was last written more than `files.keep` before `now`.
    pub(super) fn is_past_retention(&self, object: &ObjectMeta, now: Timestamp) -> bool {
        let keep_seconds = i64::try_from(self.settings.keep.whole_secs()).unwrap_or(i64::MAX);
        object.last_modified.timestamp().saturating_add(keep_seconds) < now.as_second()
    }

    pub(super) async fn head(&self, key: &Key) -> Result<Option<ObjectMeta>, Error> {
        none_if_missing(self.objects.head(key).await)
    }

    pub(crate) async fn get(&self, key: &Key) -> Result<Option<Download>, Error> {
        self.get_from(key, 0).await
    }

    /// Opens an object at `offset`. The size of the download is that of the whole object.
    pub(super) async fn get_from(&self, key: &Key, offset: u64) -> Result<Option<Download>, Error> {
        let options =
            GetOptions { range: (offset > 0).then_some(GetRange::Offset(offset)), ..GetOptions::default() };
        let Some(object) = none_if_missing(self.objects.get_opts(key, options).await)? else {
            return Ok(None);
        };
        let bytes = match object.payload {
            // The library would read a file in pieces of 8 KiB, with a change of thread for each.
            GetResultPayload::File(mut file, _) => {
                file.seek(SeekFrom::Start(offset))?;
                ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_SIZE).boxed()
            }
            GetResultPayload::Stream(bytes) => bytes.map_err(io::Error::other).boxed(),
        };
        Ok(Some(Download { size: object.meta.size, bytes }))
    }

    /// Reads a whole object into memory.
    pub(super) async fn get_small(&self, key: &Key) -> Result<Option<Bytes>, Error> {
        let Some(object) = none_if_missing(self.objects.get(key).await)? else { return Ok(None) };
        let GetResultPayload::File(mut file, _) = object.payload else {
            return Ok(Some(object.bytes().await?));
        };
        if object.meta.size == MAX_BLOB_BYTES {
            let mut buffer = self.blob_buffers.take();
            return run_blocking(move || {
                file.read_to_end(&mut buffer.content)?;
                Ok(Some(Bytes::from_owner(buffer)))
            })
            .await;
        }
        // The allocator keeps freed memory for each thread, so the buffer is not made on one of the many that block.
        let mut content = Vec::with_capacity(object.meta.size as usize);
        run_blocking(move || Ok(file.read_to_end(&mut content).map(|_| Some(content.into()))?)).await
    }

    /// Writes an empty object, whose modification time records an event.
    pub(super) async fn touch(&self, key: &Key) -> Result<(), Error> {
        self.objects.put(key, PutPayload::new()).await?;
        Ok(())
    }

    /// Removes an object if it exists.
    pub(super) async fn remove(&self, key: &Key) -> Result<(), Error> {
        none_if_missing(self.objects.delete(key).await)?;
        Ok(())
    }

    /// Stores the whole of `file`, with only one part in memory at a time.
    pub(super) async fn put(&self, key: &Key, mut file: File) -> Result<(), Error> {
        file.rewind()?;
        let size = file.metadata()?.len();
        let mut file = tokio::fs::File::from_std(file);

        let part_size = part_size(size);
        if size <= part_size {
            self.objects.put(key, read_part(&mut file, size).await?).await?;
            return Ok(());
        }

        let mut upload = self.objects.put_multipart(key).await?;
        let send_parts = async {
            for start in (0..size).step_by(part_size as usize) {
                let part = read_part(&mut file, part_size.min(size - start)).await?;
                upload.put_part(part).await?;
            }
            upload.complete().await?;
            Ok(())
        };
        let result = send_parts.await;
        if result.is_err() {
            let _ = upload.abort().await;
        }
        result
    }
}

pub(super) fn key(project: &ProjectName, directory: &str, id: impl AsRef<str>) -> Key {
    Key::from_iter([project.as_str(), directory, id.as_ref()])
}

/// Returns the smallest size of parts in which S3 accepts an object of `size` bytes.
pub(super) fn part_size(size: u64) -> u64 {
    MIN_PART_BYTES.max(size.div_ceil(MAX_PARTS))
}

/// Reads `size` bytes into many small buffers, because the allocator reuses those more readily than a large one.
async fn read_part(file: &mut tokio::fs::File, size: u64) -> io::Result<PutPayload> {
    let mut buffers = Vec::new();
    for start in (0..size).step_by(CHUNK_SIZE) {
        let mut buffer = vec![0; CHUNK_SIZE.min((size - start) as usize)];
        file.read_exact(&mut buffer).await?;
        buffers.push(Bytes::from(buffer));
    }
    Ok(buffers.into_iter().collect())
}

pub(super) fn modified_at(object: &ObjectMeta) -> Timestamp {
    Timestamp::from_second(object.last_modified.timestamp()).unwrap_or_default()
}

pub(super) fn none_if_missing<T>(result: object_store::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Creates a directory that only the gateway's user can read, unless it exists. The error names the path.
pub(super) fn create_private_directory(path: &Path) -> io::Result<()> {
    let result = DirBuilder::new().recursive(true).mode(0o700).create(path);
    result.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}
