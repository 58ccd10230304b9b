//! Submits an attempt to the lender.

use tolvo_api::{LoanRequest, ProblemCode};
use tolvo_backend::{ClusterError, Launch, LayerKind};
use tolvo_client::Error;
use tolvo_model::{
    FindingCode, Input, InputSource, JobSpec, OnBehalfOf, Timestamp, WaitReason, Waiting,
    identity::Origin,
    observation::{SubmitError, SubmitOutcome},
};

use crate::{cluster::PeerCluster, connection::account_of, status::translate_waiting};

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
    refer_to_sent_files(&mut spec, launch);
    Some(spec)
}

/// Replaces each source of files with the upload that the lender has got for it. A plan has no layers, and keeps its sources.
fn refer_to_sent_files(spec: &mut JobSpec, launch: &Launch) {
    spec.resume = None;
    for layer in &launch.layers {
        let Some(id) = &layer.sent_as else { continue };
        match layer.kind {
            LayerKind::Upload => spec.bundle = Some(id.clone()),
            LayerKind::Checkpoint => spec.resume = Some(InputSource::Bundle(id.clone())),
            LayerKind::Input | LayerKind::Data => {
                for input in spec.inputs.iter_mut().filter(|input| input.from.to_string() == layer.label) {
                    let copy = Some(input.is_copied());
                    *input = Input {
                        from: InputSource::Bundle(id.clone()),
                        path: input.path.clone(),
                        copy,
                        size: None,
                    };
                }
            }
        }
    }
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
    /// Checks that the lender is reachable.
    ///
    /// The check comes before the attempt is recorded, because a recorded attempt cannot move until the lender answers.
    pub(crate) async fn prepare_loan(&self, launch: &Launch) -> Result<(), SubmitError> {
        let session = self.lender.refresh_session().await.map_err(ClusterError::into_submit_error)?;
        session.check_account(account_of(&launch.assignment)).map_err(ClusterError::into_submit_error)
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
    pub(crate) fn definite_submit_error(&self, error: &Error) -> Option<SubmitError> {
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
