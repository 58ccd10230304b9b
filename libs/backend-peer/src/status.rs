//! Translates what the lender says about a loan into the terms of this gateway's engine. Nothing here does I/O.

use std::time::Duration;

use tolvo_api::Loan;
use tolvo_backend::{ClusterError, ClusterErrorKind};
use tolvo_model::{
    Cause, ClusterName, Failure, State, WaitReason, Waiting,
    observation::{NativePhase, NativeStatus, Observation, WithdrawOutcome},
    record::Attempt,
    status::{Ending, Outcome},
};

use crate::loans::LoanResult;

/// How long a job must be missing before it counts as lost. A lender forgets a job only if its store has lost it, and
/// a failover may still bring it back.
const LOST_AFTER: Duration = Duration::from_secs(90);

pub(crate) fn observation(lender: &ClusterName, result: LoanResult) -> Observation {
    match result {
        Ok(Some(Loan { poll_error: Some(error), .. })) => {
            Observation::PollFailed(format!("{lender} cannot poll its own cluster: {error}"))
        }
        Ok(Some(loan)) => native_status(lender, loan).into(),
        Ok(None) => Observation::Absent { trace: None, grace: LOST_AFTER },
        Err(error) => Observation::PollFailed(error.into_message()),
    }
}

fn native_status(lender: &ClusterName, loan: Loan) -> NativeStatus {
    let phase = phase(lender, &loan).unwrap_or(NativePhase::Undecided);
    NativeStatus {
        accounts_for_stops: true,
        restarts: Some(loan.restarts),
        earlier_runs: Some(loan.earlier_runs.into_iter().map(Into::into).collect()),
        started_at: loan.started_at,
        allocated: loan.allocated.map(Into::into),
        nodes: loan.nodes,
        usage: loan.usage,
        ..NativeStatus::new(loan.job_id.as_str(), loan.state.as_str(), phase)
    }
}

/// Returns `None` if the loan lacks the reason for its wait or the time of its end.
fn phase(lender: &ClusterName, loan: &Loan) -> Option<NativePhase> {
    let outcome = match loan.state {
        State::Queued | State::Pending => {
            return Some(NativePhase::Pending(translate_waiting(lender, loan.waiting.clone()?)));
        }
        State::Running => return Some(NativePhase::Running),
        State::Succeeded => Outcome::Succeeded,
        State::Cancelled => Outcome::Cancelled,
        State::Failed => match &loan.failure {
            Some(failure) if loan.never_started == Some(true) => {
                return Some(NativePhase::Refused(format!("{lender} refuses it: {}", failure.message)));
            }
            Some(failure) => Outcome::Failed(failure.clone()),
            None => Outcome::Failed(Failure::new(Cause::Other, "the lender gives no cause")),
        },
    };
    Some(NativePhase::Ended(Ending { outcome, exit_code: loan.exit_code, at: loan.finished_at? }))
}

/// Converts the reason for which a job waits at the lender.
///
/// Some reasons describe a gateway's own work, such as submitting. This gateway's engine would take those to be about
/// itself, so they become the nearest reason that a cluster could give.
pub(crate) fn translate_waiting(lender: &ClusterName, waiting: Waiting) -> Waiting {
    let reason = match waiting.reason {
        WaitReason::Submitting | WaitReason::Unconfirmed | WaitReason::Moving => WaitReason::Scheduling,
        WaitReason::ClusterUnreachable | WaitReason::ClusterDrained => WaitReason::NodesUnavailable,
        WaitReason::Staging => WaitReason::Starting,
        reason => reason,
    };
    let message = match reason {
        WaitReason::Quota => format!("a quota at {lender} holds it back: {}", waiting.message),
        _ => format!("at {lender}: {}", waiting.message),
    };
    Waiting {
        reason,
        message,
        finding: Some(waiting.code()),
        position: waiting.position,
        planned_start: waiting.planned_start,
    }
}

/// Interprets the lender's answer to a withdrawal.
pub(crate) fn withdrawal_result(
    attempt: &Attempt,
    loan: Option<Loan>,
) -> Result<WithdrawOutcome, ClusterError> {
    let Some(loan) = loan else {
        // A job that the lender once confirmed and has since lost may have run.
        return Ok(if attempt.native_id.is_some() {
            WithdrawOutcome::Started
        } else {
            WithdrawOutcome::NeverStarted
        });
    };
    match loan.never_started {
        Some(true) => Ok(WithdrawOutcome::NeverStarted),
        Some(false) => Ok(WithdrawOutcome::Started),
        None => Err(ClusterError::new(ClusterErrorKind::NotReady, "the lender is still withdrawing the job")),
    }
}
