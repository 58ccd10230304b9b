//! Copies the outputs of a task that has succeeded to its job's `outputs_to`.

use std::path::PathBuf;

use tolvo_files::{ArchiveId, BucketAccess, Error};
use tolvo_model::{
    JobSpec, State, Warning, WarningCode,
    record::{Attempt, Collected},
};

use super::{Leader, collect::STORE_TIMEOUT};

impl Leader<'_> {
    /// Adds to `collected` what could not be copied. An error means that a later try may succeed.
    pub(super) async fn export_outputs(
        &self,
        spec: &JobSpec,
        attempt: &Attempt,
        archive: &ArchiveId,
        collected: &mut Collected,
    ) -> Result<(), Error> {
        let Some(destination) = spec.outputs_to.as_ref().filter(|_| attempt.state() == State::Succeeded)
        else {
            return Ok(());
        };
        if collected.is_partial {
            collected.not_exported =
                Some(format!("some outputs were left out, so none was copied to {destination}"));
            return Ok(());
        }
        if collected.files == 0 {
            return Ok(());
        }

        let files = &self.engine.files;
        let subdirectory = if spec.is_array() { archive.task.to_string().into() } else { PathBuf::new() };
        let export = async {
            let directory = files.bucket(&archive.job.project, destination, BucketAccess::Write)?;
            files.export_archive(archive, directory, subdirectory).await
        };
        match export.await {
            Ok(links) => collected.warnings.extend(links.first().map(|link| {
                let message =
                    format!("symbolic links, such as `{}`, are not copied to {destination}", link.display());
                Warning::new(WarningCode::OutputMissing, message).about("outputs_to")
            })),
            Err(Error::Bucket(reason)) => collected.not_exported = Some(reason),
            Err(error @ Error::BucketUnavailable { .. }) if self.has_failed_for(attempt, STORE_TIMEOUT) => {
                collected.not_exported = Some(error.to_string());
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
