//! Submits an attempt to the lender.

use std::io;

use futures::{TryStreamExt, stream};
use tolvo_api::{LoanRequest, ProblemCode};
use tolvo_backend::{BUNDLE_EXPIRED, ClusterError, Launch, open_bundle};
use tolvo_client::Error;
use tolvo_files::Bundle;
use tolvo_model::{
    FindingCode, JobSpec, OnBehalfOf, Timestamp, WaitReason, Waiting,
    identity::Origin,
    observation::{SubmitError, SubmitOutcome},
};

use crate::{
    cluster::PeerCluster,
    connection::{Session, account_of},
    status::translate_waiting,
};

/// Returns the spec that the lender receives, or `None` if the attempt is not assigned to a borrowed pool.
pub(crate) fn spec_for_lender(launch: &Launch) -> Option<JobSpec> {
    let address = launch.assignment.address.peer.as_ref()?;
    let env = launch.task_variables().map(|(name, value)| (name.to_owned(), value)).collect();
    let mut spec = JobSpec { env, ..launch.job.spec.for_a_lender(address) };

    // The borrower has counted the job with this many nodes, so the lender must not choose another number.
    spec.fix_layout(launch.assignment.granted.nodes);
    if spec.is_imported_script() && launch.assignment.address.has_mixed_devices {
        settle_device_type(&mut spec, launch);
    }
    Some(spec)
}

/// Tells the lender whether a script that names no type of device may get any type that its queue has.
fn settle_device_type(spec: &mut JobSpec, launch: &Launch) {
    let assignment = &launch.assignment;
    let Some(request) = spec.resources.accelerator.as_mut().filter(|request| request.is_untyped()) else {
        return;
    };
    let Some(granted) = &assignment.granted.accelerator else { return };

    // Routing has removed these from the granted device if the scheduler may choose.
    request.model.clone_from(&granted.device.model);
    request.mig = granted.device.mig;
    if request.is_untyped()
        && launch.job.spec.placement.pools.is_empty()
        && assignment.address.queue.is_some()
    {
        spec.placement.pools.clear();
        spec.placement.queue.clone_from(&assignment.address.queue);
    }
}

impl PeerCluster {
    /// Checks that the lender is reachable, and sends it the job's bundle.
    ///
    /// The check comes before the attempt is recorded, because a recorded attempt cannot move until the lender answers.
    pub(crate) async fn prepare_loan(&self, launch: &Launch) -> Result<(), SubmitError> {
        let session = self.lender.refresh_session().await.map_err(ClusterError::into_submit_error)?;
        session.check_account(account_of(&launch.assignment)).map_err(ClusterError::into_submit_error)?;
        match &launch.bundle {
            Some(bundle) => self.upload_if_missing(&session, bundle).await,
            None => Ok(()),
        }
    }

    async fn upload_if_missing(&self, session: &Session, bundle: &Bundle) -> Result<(), SubmitError> {
        let to_submit_error = |error: Error| {
            self.definite_submit_error(&error)
                .unwrap_or_else(|| self.lender.cluster_error(&error).into_submit_error())
        };
        let lender_has_bundle = async || session.client.has_bundle(&bundle.id).await.map_err(to_submit_error);
        if lender_has_bundle().await? {
            return Ok(());
        }

        // Another task may upload the same bundle while this one waits for the lock.
        let _guard = self.upload_lock.lock().await;
        if lender_has_bundle().await? {
            return Ok(());
        }

        let size = bundle
            .size()
            .await
            .map_err(|error| SubmitError::later(WaitReason::Submitting, ClusterError::from(error)))?;
        let size = size.ok_or(SubmitError::Refused(BUNDLE_EXPIRED.to_owned()))?;
        let open_body = || {
            let bundle = bundle.clone();
            let open = async move {
                open_bundle(&bundle).await.map(|download| download.bytes).map_err(io::Error::other)
            };
            stream::once(open).try_flatten()
        };
        session.client.upload(size, open_body).await.map(drop).map_err(to_submit_error)
    }

    pub(crate) async fn submit_loan(&self, launch: &Launch, expires_at: Timestamp) -> SubmitOutcome {
        let session = match self.lender.session_for(&launch.assignment).await {
            Ok(session) => session,
            Err(error) => return SubmitOutcome::NotTaken(error.into_submit_error()),
        };
        let Some(spec) = spec_for_lender(launch) else {
            return SubmitOutcome::NotTaken(SubmitError::Refused(
                "the job's pool is not a borrowed one".to_owned(),
            ));
        };

        let secrets =
            launch.secrets.iter().map(|(name, value)| (name.clone(), value.reveal().to_owned())).collect();
        let request = LoanRequest { spec, origin: self.origin_of(launch).into(), secrets, expires_at };
        match session.client.borrow(&request, &launch.name, launch.job.trace.as_deref()).await {
            Ok(loan) => SubmitOutcome::Accepted { native_id: loan.value.job_id.to_string() },
            Err(error) => match self.definite_submit_error(&error) {
                Some(submit_error) => SubmitOutcome::NotTaken(submit_error),
                None => SubmitOutcome::Unknown(self.lender.cluster_error(&error).into_message()),
            },
        }
    }

    /// Says whose job this is. A job that was itself borrowed keeps its origin, with this gateway added to its route.
    fn origin_of(&self, launch: &Launch) -> Origin {
        if let Some(mut origin) = launch.job.origin.clone() {
            origin.via.push(self.own_id.clone());
            return origin;
        }
        Origin {
            on_behalf_of: OnBehalfOf { gateway: self.own_id.clone(), user: launch.job.user.clone() },
            via: Vec::new(),
            job_id: launch.job.id.clone(),
            task: launch.task,
            attempt: launch.attempt,
        }
    }

    /// Converts an error that proves that the lender has stored nothing. Returns `None` for any other error.
    fn definite_submit_error(&self, error: &Error) -> Option<SubmitError> {
        let Error::Problem(problem) = error else { return None };
        let lender = &self.lender.name;
        match problem.code {
            ProblemCode::QuotaExceeded => {
                let waiting =
                    Waiting::new(WaitReason::Quota, &problem.detail).explained_by(FindingCode::HeldForQuota);
                Some(SubmitError::Later(translate_waiting(lender, waiting)))
            }
            ProblemCode::Unauthenticated
            | ProblemCode::RateLimited
            | ProblemCode::NotReady
            | ProblemCode::ClusterUnseen => Some(self.lender.cluster_error(error).into_submit_error()),
            ProblemCode::InvalidRequest
            | ProblemCode::InvalidSpec
            | ProblemCode::CannotRun
            | ProblemCode::TooLarge
            | ProblemCode::IdempotencyConflict => {
                let field_errors: String = problem.errors.iter().map(|error| format!("; {error}")).collect();
                Some(SubmitError::Refused(format!("{lender} refuses it: {}{field_errors}", problem.detail)))
            }
            _ => None,
        }
    }
}
