//! Takes the step `CollectFiles` for one attempt: stores its outputs, measures its directory, and records the result.

use std::{borrow::Cow, time::Duration};

use tolvo_backend::{ClusterError, NodeFiles};
use tolvo_files::{ArchiveId, ArchiveKind, OutputCollector, StoredOutputs};
use tolvo_model::{
    JobSpec, Timestamp, Warning, WarningCode,
    kept_files::WorkingFiles,
    record::{Attempt, Collected, Job, Task},
    spec::path_parts,
    transition::Fact,
};
use tolvo_storage_quota::{ProjectStorage, Reservation};

use super::{
    Leader,
    checkpoints::{FinalCheckpoint, disk_of},
    transfer_error::TransferError,
};
use crate::{changes::ProposedChange, ok_or_log};

/// How often the files are read if `tar` reports errors. The last try is stored despite its errors.
const MAX_TRIES: u32 = 3;
/// If the gateway cannot store a pod's files for this long, they are left in the pod for their owner to download.
pub(super) const STORE_TIMEOUT: Duration = Duration::from_mins(10);
/// If a directory cannot be measured for this long, its task ends without that. Cleanup measures it later.
const MEASURE_TIMEOUT: Duration = Duration::from_mins(1);

impl Leader<'_> {
    pub(super) async fn collect_and_record(
        &self,
        job: &Job,
        task: &Task,
        attempt: &Attempt,
    ) -> Result<(), TransferError> {
        let key = job.submission.key();
        let archive = ArchiveId {
            job: key.clone(),
            task: task.index,
            attempt: attempt.number,
            kind: ArchiveKind::Outputs,
        };
        let record = |fact| {
            let change = attempt.change(fact);
            self.engine.apply_changes(vec![ProposedChange { job: &key, progress: &job.progress, change }])
        };

        let result = self.collect(job, task, attempt, &archive).await;
        let has_used_saved_files = result.is_ok() && !attempt.saved_files.is_empty();
        let collected = match result {
            Ok(collected) => collected,
            Err(error @ TransferError::Files(_))
                if !attempt.assignment.has_lasting_disk() && self.has_failed_for(attempt, STORE_TIMEOUT) =>
            {
                Collected::nothing(attempt, error.user_message())
            }
            Err(error) => {
                record(Fact::CopyFailed(error.user_message())).await;
                return Err(error);
            }
        };
        let is_all_stored = collected.not_stored.is_none();
        let is_recorded = record(Fact::Collected(collected)).await.iter().all(Option::is_some);
        if is_recorded && has_used_saved_files {
            ok_or_log("remove an evicted run's files", self.remove_saved_files(attempt, &archive).await);
        }

        // The worker of a task has its own hold.
        match self.backend.capabilities().directory_holds.filter(|_| attempt.assignment.in_worker.is_none()) {
            Some(holds) if is_recorded && is_all_stored => Ok(holds.release(attempt).await?),
            // The pod may have the only copy, so its owner gets the pod's full timeout to download from it.
            Some(holds) => Ok(holds.extend(attempt).await?),
            None => Ok(()),
        }
    }

    async fn remove_saved_files(&self, attempt: &Attempt, archive: &ArchiveId) -> Result<(), TransferError> {
        for saved in &attempt.saved_files {
            let kind = ArchiveKind::EvictedRun { node: saved.node };
            self.engine.files.remove_archive(&ArchiveId { kind, ..archive.clone() }).await?;
        }
        Ok(self.store.invalidate_storage_count(&archive.job.project).await?)
    }

    /// Returns whether copying has been failing for `timeout`, or for the cluster's `copy_timeout` if that is shorter.
    pub(super) fn has_failed_for(&self, attempt: &Attempt, timeout: Duration) -> bool {
        attempt.copy_error_older_than(timeout.min(self.times.copy_timeout), Timestamp::now()).is_some()
    }

    async fn collect(
        &self,
        job: &Job,
        task: &Task,
        attempt: &Attempt,
        archive: &ArchiveId,
    ) -> Result<Collected, TransferError> {
        let mut spec = Cow::Borrowed(&job.submission.spec);
        if task.is_worker() {
            spec.to_mut().reduce_to_worker();
        }
        let spec = &*spec;
        let checkpoint = self.save_final_checkpoint(job, task, attempt).await?;
        // A long chain of pods would otherwise store a copy of its checkpoint for each attempt.
        let checkpoint_is_separate = checkpoint == FinalCheckpoint::Stored
            && !attempt.assignment.has_lasting_disk()
            && attempt.saved_files.is_empty()
            && !spec.checkpoint_may_be_an_output()
            && job.progress.retry.as_ref().is_some_and(|retry| task.may_be_retried(retry));
        let excluded = if checkpoint_is_separate { &spec.checkpoint[..] } else { &[] };

        let mut collected = Collected {
            checkpoint_is_separate,
            ..self.store_files(job, spec, attempt, archive, excluded).await?
        };
        if let FinalCheckpoint::Failed(reason) = checkpoint {
            let message = format!("the checkpoint could not be stored: {reason}");
            collected.warnings.push(Warning::new(WarningCode::OutputMissing, message).about("checkpoint"));
            collected.checkpoint_error = Some(reason);
        }
        self.export_outputs(spec, attempt, archive, &mut collected).await?;
        Ok(collected)
    }

    /// Stores the named outputs, and a pod's other files except those that match `excluded`.
    async fn store_files(
        &self,
        job: &Job,
        spec: &JobSpec,
        attempt: &Attempt,
        archive: &ArchiveId,
        excluded: &[String],
    ) -> Result<Collected, TransferError> {
        let measured =
            self.measure(attempt).await?.map(|files| self.times.with_expiry(files, &job.submission.user));

        if spec.outputs.is_empty() && attempt.assignment.has_lasting_disk() {
            return Ok(Collected { working_files: measured, ..Collected::default() });
        }

        let engine = self.engine;
        let storage = ProjectStorage::new(&engine.store, &engine.files, &engine.policy, &archive.job.project);
        let reservation = storage.begin_collection();
        let mut collector = self.read_nodes(attempt, spec, archive, &reservation, excluded).await?;
        for _ in 1..MAX_TRIES {
            if collector.saw_tar_errors() {
                drop(collector);
                collector = self.read_nodes(attempt, spec, archive, &reservation, excluded).await?;
            }
        }

        let StoredOutputs { mut collected, stored_bytes } = collector.store(archive).await?;
        if attempt.lost_files_in_a_restart() {
            let message =
                "the job was evicted, and started again without some files that could not be saved in time";
            collected.warnings.push(Warning::new(WarningCode::OutputMissing, message));
        }
        reservation.finish(stored_bytes).await;
        Ok(Collected { working_files: measured.or(collected.working_files.clone()), ..collected })
    }

    async fn measure(&self, attempt: &Attempt) -> Result<Option<WorkingFiles>, ClusterError> {
        match self.backend.files().measure(attempt).await {
            Err(_) if self.has_failed_for(attempt, MEASURE_TIMEOUT) => Ok(None),
            result => result,
        }
    }

    /// Reads the named outputs of every node. From a disk that does not outlive the job, it also reads all other files
    /// that the job wrote.
    async fn read_nodes(
        &self,
        attempt: &Attempt,
        spec: &JobSpec,
        archive: &ArchiveId,
        reservation: &Reservation,
        excluded: &[String],
    ) -> Result<OutputCollector, TransferError> {
        let has_lasting_disk = attempt.assignment.has_lasting_disk();
        let linked_inputs = spec.inputs.iter().filter(|input| !input.is_copied());
        let mut collector = OutputCollector::new(&self.engine.files, &spec.outputs, disk_of(attempt, spec))?
            .within_quota(reservation.room().await?)
            .ignoring_links(
                linked_inputs.map(|input| path_parts(&input.path).into_iter().collect()).collect(),
            )
            .excluding(excluded)
            .resuming(archive)
            .await?;
        let files = self.backend.files();

        // The named outputs of all nodes come first, so that the other files cannot use up the size limit.
        if !spec.outputs.is_empty() {
            for node in 0..attempt.assignment.ranks {
                match files.collect(attempt, spec, node, &collector.outputs_script()).await? {
                    NodeFiles::ScriptReply(reply) => collector = collector.add_outputs(node, reply).await?,
                    NodeFiles::Collected(archive, summary) => {
                        collector = collector.add_collected(archive, *summary).await?;
                    }
                    NodeFiles::SharedWithFirstNode => {}
                    NodeFiles::Gone(reason) => {
                        collector = self.add_saved_files(collector, attempt, node, archive, &reason).await?;
                    }
                }
            }
        }

        if !has_lasting_disk {
            for node in 0..attempt.assignment.ranks {
                match files.collect(attempt, spec, node, &collector.other_files_script()).await? {
                    NodeFiles::ScriptReply(reply) => {
                        collector = collector.add_other_files(node, reply).await?
                    }
                    NodeFiles::Collected(..) | NodeFiles::SharedWithFirstNode => {}
                    NodeFiles::Gone(reason) => {
                        let other_files = ArchiveId { kind: ArchiveKind::OtherFiles, ..archive.clone() };
                        collector =
                            self.add_saved_files(collector, attempt, node, &other_files, &reason).await?;
                    }
                }
            }
        }
        Ok(collector)
    }

    /// Fills the archive `target` with what was saved from a node whose pod is gone for `reason`.
    async fn add_saved_files(
        &self,
        mut collector: OutputCollector,
        attempt: &Attempt,
        node: u32,
        target: &ArchiveId,
        reason: &str,
    ) -> Result<OutputCollector, TransferError> {
        let source = ArchiveId { kind: ArchiveKind::EvictedRun { node }, ..target.clone() };
        let Some((saved, download)) =
            attempt.saved_files_of(node).zip(self.engine.files.archive(&source).await?)
        else {
            collector.record_lost_node(reason);
            return Ok(collector);
        };

        if let Some(missing) = attempt.started_at.and_then(|start| saved.missing_from_run(start)) {
            collector.record_lost_node(missing);
        }
        Ok(collector.add_evicted_run(node, target.kind, download.bytes).await?)
    }
}
