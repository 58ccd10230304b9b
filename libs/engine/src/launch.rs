//! Completes a [`Launch`] with its secrets, which are not in the job's record.

use tolvo_backend::Launch;
use tolvo_model::{WaitReason, observation::SubmitError};

use crate::Engine;

fn retry_later(error: impl ToString) -> SubmitError {
    SubmitError::later(WaitReason::Submitting, error)
}

impl Engine {
    /// The secrets are read just before the submission, so a job that has waited gets their newest values.
    pub(crate) async fn add_secrets(&self, mut launch: Launch) -> Result<Launch, SubmitError> {
        let Launch { job, secrets, .. } = &mut launch;
        if job.is_summary() {
            return Err(retry_later(
                "the gateway has read only a summary of the job, which cannot be launched",
            ));
        }
        *secrets = self
            .sealer
            .open_job(job)
            .map_err(|error| SubmitError::Refused(format!("part of the job is sealed, and {error}")))?;

        // A peer's job brings its own secrets, and gets none of the project's.
        if !job.user.is_peer() {
            for (variable, name) in &job.spec.secrets {
                let stored = self
                    .store
                    .secret_for(&job.project, &job.user, name)
                    .await
                    .map_err(|_| retry_later("its secrets cannot be read at present"))?
                    .ok_or_else(|| SubmitError::Refused(format!("the secret `{name}` has been removed")))?;
                let value =
                    self.sealer.open(&stored.seal_context(&job.project), &stored.value).map_err(|error| {
                        SubmitError::Refused(format!("set the secret `{name}` again, since {error}"))
                    })?;
                secrets.insert(variable.clone(), value);
            }
        }
        Ok(launch)
    }
}
