//! Stores uploads and collected files within a project's quota.

use std::io;

use bytes::Bytes;
use futures::Stream;
use tolvo_model::{BundleId, UserId};
use tolvo_store::StorageKind;

use crate::{Error, ProjectStorage, Reservation};

impl ProjectStorage {
    /// Stores an upload of `owner` if it fits in the quota and is safe to unpack. Returns its id and size.
    pub async fn put_bundle(
        &self,
        owner: &UserId,
        packed: impl Stream<Item = io::Result<Bytes>>,
        declared_size: Option<u64>,
    ) -> Result<(BundleId, u64), Error> {
        let reservation = Reservation::new(self, StorageKind::Uploads);
        let reserve = |bytes| reservation.reserve_all(bytes);
        let bundle = match self.files.receive_bundle(&self.project, packed, declared_size, reserve).await {
            Ok(bundle) => bundle,
            Err(error) => {
                reservation.finish(0).await;
                return Err(error);
            }
        };

        let id = bundle.id.clone();
        let size = bundle.size;
        let added_bytes = self.files.put_bundle(bundle).await?;
        reservation.finish(added_bytes).await;
        self.store.add_upload_owner(&self.project, &id, owner).await?;
        Ok((id, size))
    }

    /// Stores a batch of blobs if those that the project lacks fit in its quota.
    pub async fn put_blobs(&self, packed: impl Stream<Item = io::Result<Bytes>>) -> Result<(), Error> {
        let blobs = self.files.receive_blobs(&self.project, packed).await?;
        let size = blobs.size_on_disk();
        if size > 0 {
            let reservation = self.reserve_for_upload(size).await?;
            self.files.put_blobs(blobs).await?;
            reservation.finish(size).await;
        }
        Ok(())
    }

    /// Fails if an upload of `bytes` more would not fit in the quota at present.
    pub async fn check_room(&self, bytes: u64) -> Result<(), Error> {
        self.reserve_for_upload(bytes).await?.finish(0).await;
        Ok(())
    }

    /// Frees the space of the uploads and data sets that have been removed.
    pub async fn remove_unused_blobs(&self) -> Result<(), Error> {
        let result = self.files.remove_unused_blobs(&self.project).await;
        // A removal that has failed may still have removed something.
        if !matches!(result, Ok(false)) {
            self.store.invalidate_storage_count(&self.project).await?;
        }
        Ok(result.map(drop)?)
    }

    async fn reserve_for_upload(&self, bytes: u64) -> Result<Reservation, Error> {
        let reservation = Reservation::new(self, StorageKind::Uploads);
        match reservation.reserve_all(bytes).await {
            Ok(()) => Ok(reservation),
            Err(error) => {
                reservation.finish(0).await;
                Err(error)
            }
        }
    }

    /// Starts an empty reservation for the files of an attempt.
    pub fn begin_collection(&self) -> Reservation {
        Reservation::new(self, StorageKind::Outputs)
    }
}
