//! Interprets Slurm's job states, its reasons for waiting, and the notices that it writes to a job's output.

use tolvo_model::{Cause, FindingCode, WaitReason, Waiting};

use crate::scheduler::{EndReason, JobState, contains_any};

/// Slurm's error number for a failed launch, as it appears in the place of a signal in a job's exit status.
pub(super) const LAUNCH_FAILURE_SIGNAL: i32 = 53;

/// The reasons that mean that a job can never start as it was submitted.
const INVALID_JOB_REASONS: [&str; 5] =
    ["PartitionNodeLimit", "PartitionConfig", "BadConstraints", "DependencyNeverSatisfied", "InvalidQOS"];
/// Parts of the reasons that mean that a job exceeds a limit all by itself. Unless the QOS has the flag `DenyOnLimit`,
/// Slurm accepts such a job and keeps it pending for ever.
const PER_JOB_LIMIT_PHRASES: [&str; 5] = ["PerJob", "PerNode", "QOSMin", "NotAllowed", "permitted to use"];
const NODES_UNAVAILABLE_PREFIXES: [&str; 5] =
    ["Nodes required", "ReqNodeNotAvail", "NodeDown", "PartitionDown", "PartitionInactive"];

/// Interprets the fields `State` and `Reason` of `squeue`, and the signal in the job's exit status.
pub(super) fn parse_state(state: &str, reason: &str, signal: i32) -> JobState {
    let pending = |reason, message: &str| JobState::Pending(Waiting::new(reason, message));
    let failed = |cause, message: &str| JobState::Ended(EndReason::failed(cause, message));

    match state.split(' ').next().unwrap_or_default() {
        "PENDING" => parse_pending_reason(reason),
        "CONFIGURING" => pending(WaitReason::Starting, "its node is being set up"),
        "REQUEUED" | "REQUEUE_FED" => {
            pending(WaitReason::Requeued, "Slurm has put the job back in the queue")
        }
        "REQUEUE_HOLD" | "SPECIAL_EXIT" | "RESV_DEL_HOLD" => {
            pending(WaitReason::OnHold, &format!("held: {state}"))
        }
        "RUNNING" => JobState::Running,
        "COMPLETED" => JobState::Ended(EndReason::Completed),
        "CANCELLED" => JobState::Ended(EndReason::Cancelled),
        "FAILED" if signal == LAUNCH_FAILURE_SIGNAL => JobState::Ended(EndReason::launch_failure()),
        "FAILED" => JobState::Ended(EndReason::Exited),
        "TIMEOUT" => JobState::Ended(EndReason::time_limit()),
        "OUT_OF_MEMORY" => JobState::Ended(EndReason::out_of_memory()),
        "PREEMPTED" => JobState::Ended(EndReason::preempted()),
        "NODE_FAIL" => JobState::Ended(EndReason::node_failure()),
        "DEADLINE" => failed(Cause::TimeLimit, "the job could not end before its deadline"),
        "BOOT_FAIL" => failed(Cause::NodeFailure, "the job's node did not boot"),
        _ => JobState::Undecided,
    }
}

fn parse_pending_reason(reason: &str) -> JobState {
    match reason_to_never_start(reason) {
        Some(waiting) => JobState::Stuck(waiting),
        None => JobState::Pending(reason_to_wait(reason)),
    }
}

/// Explains a wait in plain words, followed by Slurm's own reason.
fn explain(kind: WaitReason, explanation: &str, slurm_reason: &str) -> Waiting {
    Waiting::new(kind, format!("{explanation} (Slurm: {slurm_reason})"))
}

fn reason_to_never_start(reason: &str) -> Option<Waiting> {
    let cannot_start = |explanation| explain(WaitReason::CannotStart, explanation, reason);
    if reason == "PartitionTimeLimit" {
        Some(
            cannot_start("its time limit is too long for its partition")
                .explained_by(FindingCode::TimeOverLimit),
        )
    } else if INVALID_JOB_REASONS.contains(&reason) {
        Some(cannot_start("the job cannot start as it is"))
    } else if contains_any(reason, &PER_JOB_LIMIT_PHRASES) {
        Some(cannot_start("its QOS or account does not allow such a job"))
    } else {
        None
    }
}

fn reason_to_wait(reason: &str) -> Waiting {
    let waiting = |kind, explanation| explain(kind, explanation, reason);
    let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| reason.starts_with(prefix));

    match reason {
        "None" => Waiting::new(WaitReason::Scheduling, "waiting for the scheduler"),
        "Resources" => waiting(WaitReason::Busy, "the hardware that it needs is busy"),
        "Priority" => waiting(WaitReason::Priority, "other jobs are ahead of it"),
        // Slurm refuses a job with a wrong account when it is submitted. Release 23.11 gives this reason to valid jobs
        // while they wait, if the site has no accounting.
        "InvalidAccount" => waiting(
            WaitReason::Priority,
            "it waits for its turn, unless its account was removed after it was submitted",
        ),
        "BeginTime" => waiting(WaitReason::Requeued, "it may not start yet, as after a requeue"),
        "JobHeldUser" | "JobHeldAdmin" => waiting(WaitReason::OnHold, "it is on hold"),
        "Dependency" => waiting(WaitReason::OnHold, "it waits for another job"),
        _ if starts_with_any(&["QOS", "Max"]) => {
            waiting(WaitReason::Quota, "a limit of its QOS holds it back").explained_by(FindingCode::QosLimit)
        }
        _ if reason.starts_with("Assoc") => {
            waiting(WaitReason::Quota, "a limit of its account holds it back")
                .explained_by(FindingCode::AccountLimit)
        }
        _ if starts_with_any(&NODES_UNAVAILABLE_PREFIXES) => {
            waiting(WaitReason::NodesUnavailable, "its nodes are down or set aside for another job")
        }
        _ => Waiting::new(WaitReason::Other, format!("Slurm: {reason}")),
    }
}

/// Interprets a notice such as `*** JOB 83 ON dgx CANCELLED AT ... DUE TO TIME LIMIT ***`.
pub(super) fn parse_notice(notice: &str) -> Option<EndReason> {
    let notice = notice.to_ascii_lowercase();
    if notice.contains("time limit") {
        Some(EndReason::time_limit())
    } else if notice.contains("node failure") {
        Some(EndReason::node_failure())
    } else if notice.contains("preemption") {
        Some(EndReason::preempted())
    } else if notice.contains("cancelled") && !contains_any(&notice, &["requeue", "task failure"]) {
        Some(EndReason::Cancelled)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_word_of_a_state_counts_and_an_unknown_state_decides_nothing() {
        assert_eq!(parse_state("CANCELLED by 1001", "None", 0), JobState::Ended(EndReason::Cancelled));
        for state in ["COMPLETING", "SUSPENDED", "STAGE_OUT", "SOMETHING_NEW"] {
            assert_eq!(parse_state(state, "None", 0), JobState::Undecided);
        }
    }

    #[test]
    fn the_notices_of_newer_releases_are_understood() {
        let parse = |cause: &str| {
            let time = "2026-12-31T12:10:53";
            parse_notice(&format!("[{time}.253] error: *** JOB 7 ON dgx CANCELLED AT {time} DUE {cause} ***"))
        };
        assert_eq!(parse("TO TIME LIMIT"), Some(EndReason::time_limit()));
        assert_eq!(parse("to SIGNAL Terminated"), Some(EndReason::Cancelled));
        // Nobody has cancelled this job, so its exit code says how it ended.
        assert_eq!(parse("TO TASK FAILURE"), None);
    }

    #[test]
    fn a_wait_message_includes_slurms_own_reason() {
        for (reason, expected) in [
            ("Nodes required for job are DOWN, DRAINED, REBOOTING or reserved", WaitReason::NodesUnavailable),
            ("QOSMaxGRESPerUser", WaitReason::Quota),
            ("QOSMaxNodePerUserLimit", WaitReason::Quota),
            ("InvalidAccount", WaitReason::Priority),
            ("Licenses", WaitReason::Other),
        ] {
            let JobState::Pending(waiting) = parse_pending_reason(reason) else { panic!("{reason}") };
            assert_eq!(waiting.reason, expected, "{reason}");
            assert!(waiting.message.contains(reason), "{reason}");
        }
    }

    #[test]
    fn a_job_that_exceeds_a_limit_by_itself_is_stuck() {
        let sentence = "Job's QOS not permitted to use this partition (gpu allows high not normal)";
        for reason in ["PartitionTimeLimit", "QOSMaxWallDurationPerJobLimit", "QOSMinGRES", sentence] {
            assert!(matches!(parse_pending_reason(reason), JobState::Stuck(_)), "{reason}");
        }
    }
}
