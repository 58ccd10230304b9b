//! Saves an attempt's checkpoint when the attempt has ended, and at an interval while it runs in a pod with no lasting disk.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use tolvo_backend::{DirectoryHolds, NodeCheckpoint};
use tolvo_files::{ArchiveId, ArchiveKind, CheckpointOutcome, CheckpointWriter, Disk, FileScript, Listing};
use tolvo_model::{
    AttemptName, Cause, Digest, JobSpec, State, Timestamp,
    record::{Attempt, Checkpoint, Job, Task},
    steps::AttemptStep,
    transition::Fact,
};
use tolvo_storage_quota::{ProjectStorage, Reservation};

use super::{Leader, account::AccountLeader, queue::QueueKind, transfer_error::TransferError};
use crate::{ok_or_log, work::WorkItem};

const MAX_CONCURRENT_SAVES: usize = 3;
/// A save that finds its files being written is tried again this often within one interval.
const TRIES_PER_INTERVAL: u32 = 10;
const MIN_PAUSE: Duration = Duration::from_millis(500);
const EXIT_CODE_OF_KILL: i32 = 137;

/// What has become of the checkpoint of an attempt that has ended.
#[derive(PartialEq)]
pub(super) enum FinalCheckpoint {
    /// The files are in the file store as the command left them.
    Stored,
    /// The next attempt, if there is one, starts with an earlier checkpoint or finds the files in its `workdir`.
    NotNeeded,
    /// The reason is for users.
    Failed(String),
}

/// The last save of a running attempt, or the time at which the attempt was first seen.
struct LastSave {
    at: Instant,
    /// A digest of the sizes and times of the files, for each node.
    fingerprints: Vec<Option<Digest>>,
}

pub(super) fn disk_of(attempt: &Attempt, spec: &JobSpec) -> Disk {
    if attempt.assignment.has_lasting_disk() {
        Disk::Persistent
    } else {
        Disk::Ephemeral { workdir: spec.path_from_top(".") }
    }
}

impl AccountLeader<'_> {
    pub(super) async fn checkpoint_loop(self) {
        let Some(holds) = self.leader.backend.capabilities().directory_holds else { return };
        let interval = holds.checkpoint_interval();
        let mut last_saves = BTreeMap::<AttemptName, LastSave>::new();
        loop {
            sleep((interval / TRIES_PER_INTERVAL).max(MIN_PAUSE)).await;
            let jobs = self.queues.get(QueueKind::Poll).jobs();
            let mut running = self.due(&jobs, AttemptStep::Poll);
            running.retain(|WorkItem { attempt, .. }| {
                attempt.state() == State::Running
                    && attempt.assignment.has_checkpoint
                    && !attempt.assignment.has_lasting_disk()
            });

            let mut saves = Vec::new();
            for item in running {
                let last = last_saves.remove(&item.attempt.name);
                let mut last = last.unwrap_or(LastSave { at: Instant::now(), fingerprints: Vec::new() });
                saves.push(async move {
                    if last.at.elapsed() >= interval {
                        ok_or_log(
                            "save a checkpoint",
                            self.leader.save_while_running(holds, item, &mut last).await,
                        );
                    }
                    (item.attempt.name.clone(), last)
                });
            }
            last_saves = stream::iter(saves).buffer_unordered(MAX_CONCURRENT_SAVES).collect().await;
        }
    }
}

/// The checkpoint of one attempt, on its way to the file store.
struct CheckpointSave<'a> {
    leader: &'a Leader<'a>,
    job: &'a Job,
    task: &'a Task,
    attempt: &'a Attempt,
}

impl Leader<'_> {
    pub(super) async fn save_final_checkpoint(
        &self,
        job: &Job,
        task: &Task,
        attempt: &Attempt,
    ) -> Result<FinalCheckpoint, TransferError> {
        if !attempt.assignment.has_checkpoint || attempt.started_at.is_none() {
            return Ok(FinalCheckpoint::NotNeeded);
        }
        // A command that was killed may have been writing, so a save from before is safer.
        let was_killed = attempt.ending().is_some_and(|ending| {
            ending.exit_code == Some(EXIT_CODE_OF_KILL)
                || ending.failure().is_some_and(|failure| failure.cause == Cause::OutOfMemory)
        });
        if was_killed && !attempt.assignment.has_lasting_disk() && task.last_checkpoint().is_some() {
            return Ok(FinalCheckpoint::NotNeeded);
        }

        let lock = self.checkpoint_locks.get(attempt.name.clone());
        let _guard = lock.lock().await;
        let save = CheckpointSave { leader: self, job, task, attempt };
        if job.submission.spec.has_lasting_workdir() {
            save.examine_in_workdir().await
        } else {
            save.store_final().await
        }
    }

    async fn save_while_running(
        &self,
        holds: &dyn DirectoryHolds,
        item: WorkItem<'_>,
        last: &mut LastSave,
    ) -> Result<(), TransferError> {
        let WorkItem { task, attempt, .. } = item;
        let Some(job) = self.store.job_summary(item.job, Some(item.progress)).await? else { return Ok(()) };
        let spec = &job.submission.spec;
        let lock = self.checkpoint_locks.get(attempt.name.clone());
        let _guard = lock.lock().await;

        let script = FileScript::fingerprint(&spec.path_from_top("."), &spec.checkpoint);
        let mut fingerprints = Vec::new();
        for node in 0..attempt.assignment.ranks {
            let Some(reply) = holds.read_running(attempt, node, &script).await? else { return Ok(()) };
            let listing = Listing::from_reply(reply).await?;
            if !listing.errors.is_empty() {
                return Ok(());
            }
            fingerprints.push(listing.digest);
        }

        if fingerprints != last.fingerprints {
            let save = CheckpointSave { leader: self, job: &job, task, attempt };
            let (mut writer, reservation) = save.begin().await?;
            for (node, changed_since) in save.nodes() {
                let Some(reply) = holds.read_running(attempt, node, &writer.script_while_running()).await?
                else {
                    return Ok(());
                };
                writer = writer.add_reply(reply, changed_since).await?;
            }
            if let FinalCheckpoint::Failed(reason) = save.finish(writer, reservation).await? {
                tracing::debug!(job = %item.job, reason, "a checkpoint was not saved");
                return Ok(());
            }
        }
        *last = LastSave { at: Instant::now(), fingerprints };
        Ok(())
    }
}

impl CheckpointSave<'_> {
    fn archive(&self, attempt: &Attempt, kind: ArchiveKind) -> ArchiveId {
        ArchiveId { job: self.job.submission.key(), task: self.task.index, attempt: attempt.number, kind }
    }

    /// Lists the nodes in the order that [`CheckpointWriter`] needs, each with the time before which its files are old.
    fn nodes(&self) -> Vec<(u32, Option<Timestamp>)> {
        (0..self.attempt.assignment.ranks)
            .rev()
            .map(|node| (node, self.attempt.started_at.filter(|_| node > 0)))
            .collect()
    }

    async fn begin(&self) -> Result<(CheckpointWriter, Reservation), TransferError> {
        let engine = self.leader.engine;
        let submission = &self.job.submission;
        let reservation =
            ProjectStorage::new(&engine.store, &engine.files, &engine.policy, &submission.project)
                .begin_collection();
        let disk = disk_of(self.attempt, &submission.spec);
        let writer = CheckpointWriter::new(
            &engine.files,
            &submission.spec.checkpoint,
            &disk,
            reservation.room().await?.bytes,
        )?;
        Ok((writer, reservation))
    }

    async fn store_final(&self) -> Result<FinalCheckpoint, TransferError> {
        let Self { leader, attempt, job, .. } = self;
        let (writer, reservation) = self.begin().await?;
        let mut writer = writer.resuming(&self.archive(attempt, ArchiveKind::Checkpoint)).await?;
        for (node, changed_since) in self.nodes() {
            writer = match leader
                .backend
                .files()
                .collect_checkpoint(attempt, &job.submission.spec, node, &writer.script())
                .await?
            {
                NodeCheckpoint::ScriptReply(reply) => writer.add_reply(reply, changed_since).await?,
                NodeCheckpoint::Archive(archive) => writer.add_archive(archive).await?,
                NodeCheckpoint::NotStored(reason) => return Ok(FinalCheckpoint::Failed(reason)),
                NodeCheckpoint::Nothing | NodeCheckpoint::Examined(_) => writer,
                NodeCheckpoint::Gone => {
                    let is_usable =
                        attempt.saved_files_of(node).is_some_and(|saved| attempt.is_newest_copy(saved));
                    let saved = leader
                        .engine
                        .files
                        .archive(&self.archive(attempt, ArchiveKind::EvictedRun { node }))
                        .await?;
                    let Some(saved) = saved.filter(|_| is_usable) else {
                        return Ok(FinalCheckpoint::NotNeeded);
                    };
                    writer.add_evicted_run(saved.bytes, changed_since).await?
                }
            };
        }
        self.finish(writer, reservation).await
    }

    async fn examine_in_workdir(&self) -> Result<FinalCheckpoint, TransferError> {
        let spec = &self.job.submission.spec;
        let script = FileScript::digest(&spec.checkpoint);
        let checkpoint =
            match self.leader.backend.files().collect_checkpoint(self.attempt, spec, 0, &script).await? {
                NodeCheckpoint::Examined(checkpoint) => Some(checkpoint),
                NodeCheckpoint::ScriptReply(reply) => {
                    let Listing { digest, files, bytes, .. } = Listing::from_reply(reply).await?;
                    let saved_at = Timestamp::now();
                    digest.filter(|_| files > 0).map(|digest| Checkpoint {
                        digest,
                        files,
                        bytes,
                        saved_at,
                        is_stored: false,
                    })
                }
                _ => None,
            };
        if let Some(checkpoint) = checkpoint {
            self.record(checkpoint).await?;
        }
        Ok(FinalCheckpoint::NotNeeded)
    }

    /// Stores the checkpoint if it is whole, and only then removes the one before it.
    async fn finish(
        &self,
        writer: CheckpointWriter,
        reservation: Reservation,
    ) -> Result<FinalCheckpoint, TransferError> {
        let (checkpoint, stored_bytes) =
            match writer.store(&self.archive(self.attempt, ArchiveKind::Checkpoint)).await? {
                CheckpointOutcome::Stored(checkpoint, stored_bytes) => (checkpoint, stored_bytes),
                CheckpointOutcome::NoFiles => return Ok(FinalCheckpoint::NotNeeded),
                CheckpointOutcome::Incomplete(reason) => return Ok(FinalCheckpoint::Failed(reason)),
            };
        reservation.finish(stored_bytes).await;
        self.record(checkpoint).await?;

        let earlier = self
            .task
            .attempts
            .iter()
            .filter(|earlier| earlier.number < self.attempt.number && earlier.checkpoint.is_some());
        for earlier in earlier {
            self.leader.engine.files.remove_archive(&self.archive(earlier, ArchiveKind::Checkpoint)).await?;
        }
        if self.task.last_checkpoint().is_some() {
            self.leader.store.invalidate_storage_count(&self.job.submission.project).await?;
        }
        Ok(FinalCheckpoint::Stored)
    }

    async fn record(&self, checkpoint: Checkpoint) -> Result<(), TransferError> {
        let change = self.attempt.change(Fact::CheckpointSaved(checkpoint));
        self.leader.store.apply(&self.job.submission.key(), &self.job.progress, &change).await?;
        Ok(())
    }
}
