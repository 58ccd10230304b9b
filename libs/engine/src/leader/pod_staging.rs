//! Takes the step `StageUpload`: sends its files to a pod whose cluster has no cache for them.

use std::collections::BTreeMap;

use tolvo_backend::{ClusterError, ClusterErrorKind, Layer, StagedFiles};
use tolvo_files::{ArchiveId, ArchiveKind};
use tolvo_model::{
    observation::SubmitError,
    record::{Attempt, Submission, Task},
};

use super::Leader;
use crate::layers::LayerFinder;

impl Leader<'_> {
    pub(super) async fn stage_in_pods(
        &self,
        job: &Submission,
        task: &Task,
        attempt: &Attempt,
    ) -> Result<(), ClusterError> {
        let capabilities = self.backend.capabilities();
        let has_cache =
            capabilities.early_staging.is_some_and(|staging| staging.has_cache(&attempt.assignment));
        let Some(staging) = capabilities.upload_staging.filter(|_| !has_cache) else { return Ok(()) };

        let layers = match self.layers_by_node(job, task, attempt).await {
            Ok(layers) => layers,
            Err(SubmitError::Refused(reason)) => return staging.fail_staging(attempt, &reason).await,
            Err(SubmitError::Later(waiting)) => {
                return Err(ClusterError::new(ClusterErrorKind::NotReady, waiting.message));
            }
        };
        let bundle = job.spec.bundle.as_ref().map(|id| self.engine.files.bundle(&job.project, id));
        match staging.stage(attempt, &StagedFiles { layers, bundle }).await {
            Err(error) if error.kind() == ClusterErrorKind::FilesGone => {
                staging.fail_staging(attempt, &format!("its files could not be copied: {error}")).await
            }
            result => result,
        }
    }

    async fn layers_by_node(
        &self,
        job: &Submission,
        task: &Task,
        attempt: &Attempt,
    ) -> Result<BTreeMap<u32, Vec<Layer>>, SubmitError> {
        let finder = LayerFinder::new(self.engine, job, &attempt.assignment);
        let shared = finder.upload_and_inputs().await?;
        let checkpoint = finder.checkpoint(task).await?;

        let mut by_node = BTreeMap::new();
        for node in 0..attempt.assignment.ranks {
            let mut layers = shared.clone();
            let saved = attempt.saved_files_of(node);
            if saved.is_some() {
                let kind = ArchiveKind::EvictedRun { node };
                layers.push(
                    finder
                        .evicted_run(ArchiveId {
                            job: job.key(),
                            task: task.index,
                            attempt: attempt.number,
                            kind,
                        })
                        .await?,
                );
            }
            // A whole save has the checkpoint too, as it was at the eviction.
            let has_newest_checkpoint = saved.is_some_and(|saved| attempt.is_newest_copy(saved));
            layers.extend(checkpoint.clone().filter(|_| !has_newest_checkpoint));
            by_node.insert(node, layers);
        }
        Ok(by_node)
    }
}
