//! Takes the step `SaveFiles`: stores the files of those pods that end before their attempt does, as in an eviction.

use futures::{StreamExt, stream};
use tolvo_backend::DirectoryHolds;
use tolvo_files::{ArchiveId, ArchiveKind, Disk, OutputCollector};
use tolvo_model::{
    Timestamp,
    record::{Attempt, Job, SavedFiles},
    transition::Fact,
};
use tolvo_storage_quota::ProjectStorage;

use super::{Leader, transfer_error::TransferError};
use crate::changes::ProposedChange;

/// The grace periods of all nodes run at the same time.
const MAX_CONCURRENT_NODES: usize = 8;

impl Leader<'_> {
    pub(super) async fn save_files(
        &self,
        job: &Job,
        task: u32,
        attempt: &Attempt,
    ) -> Result<(), TransferError> {
        let Some(holds) = self.backend.capabilities().directory_holds else { return Ok(()) };
        let saves: Vec<_> = (0..attempt.assignment.ranks)
            .map(|node| self.save_node(holds, job, (task, attempt), node))
            .collect();
        let results: Vec<_> = stream::iter(saves).buffer_unordered(MAX_CONCURRENT_NODES).collect().await;
        results.into_iter().collect()
    }

    async fn save_node(
        &self,
        holds: &dyn DirectoryHolds,
        job: &Job,
        (task, attempt): (u32, &Attempt),
        node: u32,
    ) -> Result<(), TransferError> {
        let engine = self.engine;
        let key = job.submission.key();
        let storage = ProjectStorage::new(&engine.store, &engine.files, &engine.policy, &key.project);
        let reservation = storage.begin_collection();
        let disk = Disk::Ephemeral { workdir: ".".to_owned() };
        let collector =
            OutputCollector::new(&engine.files, &[], disk)?.within_quota(reservation.room().await?);

        let Some(reply) = holds.read_for_saving(attempt, node, &collector.other_files_script()).await? else {
            reservation.finish(0).await;
            return Ok(());
        };
        let kind = ArchiveKind::EvictedRun { node };
        let archive = ArchiveId { job: key.clone(), task, attempt: attempt.number, kind };
        let (stored_bytes, not_stored) = collector.save_evicted_run(&archive, reply).await?;
        reservation.finish(stored_bytes).await;

        let saved = SavedFiles { node, saved_at: Timestamp::now(), not_stored };
        let change = attempt.change(Fact::FilesSaved(saved.clone()));
        let results =
            engine.apply_changes(vec![ProposedChange { job: &key, progress: &job.progress, change }]).await;
        if results.iter().all(Option::is_some) {
            holds.release_saved(attempt, &saved).await?;
        }
        Ok(())
    }
}
