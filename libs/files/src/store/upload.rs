//! Receives an upload into a temporary file, and checks it.

use std::{
    io::{self, Write},
    pin::pin,
    sync::Arc,
};

use bytes::Bytes;
use futures::Stream;
use tolvo_model::{BundleId, ByteSize, ProjectName};

use super::{
    activity::DiskClaim,
    blocks::size_on_disk,
    bundles::BUNDLES,
    objects::{FileStore, MAX_UPLOAD_BYTES, key},
};
use crate::{
    error::Error,
    stream::{next_chunk, run_blocking},
    temp_file::TempArchiveFile,
};

/// An unpacked bundle may be this many times as large as the limit for a packed one or, without a limit, as itself.
const MAX_EXPANSION: u64 = 20;
/// A smaller archive may unpack to as much as one of this size.
const MIN_EXPANSION_BASE: ByteSize = ByteSize::from_mib(100);

/// An upload that is safe to unpack, and is not stored yet.
pub struct ReceivedBundle {
    pub id: BundleId,
    pub size: u64,
    project: ProjectName,
    file: TempArchiveFile,
    claim: Arc<DiskClaim>,
}

impl FileStore {
    /// Writes an upload to a temporary file, and checks that all of it is safe to unpack.
    ///
    /// Before the file grows, `reserve` is called with the total size that it may then reach. If the sender has
    /// declared the size, that happens once, before anything is read.
    pub async fn receive_bundle<E: From<Error>, F: Future<Output = Result<(), E>>>(
        &self,
        project: &ProjectName,
        packed: impl Stream<Item = io::Result<Bytes>>,
        declared_size: Option<u64>,
        reserve: impl Fn(u64) -> F,
    ) -> Result<ReceivedBundle, E> {
        let limit = self.bundle_limit().unwrap_or(ByteSize::from_bytes(MAX_UPLOAD_BYTES));
        let claim = self.new_disk_claim(project);
        let mut packed = pin!(packed);
        let mut file = self.create_temp_file()?;

        let mut size = 0;
        let mut reserved = 0;
        let mut chunk = Bytes::new();
        loop {
            size += chunk.len() as u64;
            // An upload of unknown size reserves an eighth more than it has, so that it rarely has to ask again.
            let expected = declared_size.unwrap_or((size + size / 8).min(limit.bytes()));
            let expected = expected.max(size);
            if expected > limit.bytes() {
                return Err(Error::TooLarge { limit }.into());
            }
            if reserved == 0 || size > reserved {
                reserved = size_on_disk(expected.max(1));
                reserve(reserved).await?;
                self.grow_disk_claim(&claim, reserved)?;
            }

            file = append(file, chunk).await?;
            claim.record_written(size);
            match next_chunk(&mut packed).await? {
                Some(next) => chunk = next,
                None => break,
            }
        }

        let max_unpacked_size = self
            .bundle_limit()
            .unwrap_or(ByteSize::from_bytes(size).max(MIN_EXPANSION_BASE))
            .times(MAX_EXPANSION);
        let (id, file) = run_blocking(move || {
            let content = file.file.reopen()?;
            tolvo_archive::validate(&content, max_unpacked_size)?;
            Ok((tolvo_archive::bundle_id(&content)?, file))
        })
        .await?;
        Ok(ReceivedBundle { id, size, project: project.clone(), file, claim })
    }

    /// Stores an upload. Returns the bytes that it adds to its project's storage, which are none for a repeated one.
    pub async fn put_bundle(&self, bundle: ReceivedBundle) -> Result<u64, Error> {
        let ReceivedBundle { id, size, project, file, claim } = bundle;
        let key = key(&project, BUNDLES, &id);
        let is_new = self.head(&key).await?.is_none();
        self.put_temp_file(&key, file).await?;
        drop(claim);
        Ok(if is_new { size_on_disk(size) } else { 0 })
    }
}

async fn append(mut file: TempArchiveFile, chunk: Bytes) -> Result<TempArchiveFile, Error> {
    run_blocking(move || match file.write_all(&chunk) {
        Ok(()) => Ok(file),
        Err(error) if error.kind() == io::ErrorKind::StorageFull => Err(Error::DiskFull),
        Err(error) => Err(error.into()),
    })
    .await
}
