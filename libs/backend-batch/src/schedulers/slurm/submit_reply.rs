//! Interprets the reply of `sbatch`.

use tolvo_model::observation::SubmitOutcome;

use crate::{
    refusal::{self, RefusalWording, UserLimit},
    transport::Reply,
};

const WORDING: RefusalWording = RefusalWording {
    passing: &[
        "maxsubmit",
        "grpsubmit",
        "rate limit",
        "temporarily unable",
        "temporarily unavailable",
        "submissions disabled",
        "partition not available",
        "in standby mode",
    ],
    communication: &[
        "timed out",
        "send failure",
        "receive failure",
        "missing socket",
        "unable to contact",
        "zero bytes",
        "unexpected message",
        "communication",
        "connection",
        "authentication error",
    ],
    names_a_job: |line| job_id(line).is_some() || line.contains("Submitted batch job"),
    // `sbatch` exits with 255 if it cannot read an option.
    is_own_failure: |reply| reply.exit_code == 255,
};

pub(super) fn parse(reply: &Reply) -> SubmitOutcome {
    // A site's own wrapper may print other lines before the id.
    match reply.text().lines().last().and_then(job_id) {
        Some(id) if reply.exit_code == 0 => SubmitOutcome::Accepted { native_id: id.to_string() },
        _ => refusal::classify(reply, &WORDING),
    }
}

/// Parses what `--parsable` prints, which is `ID` or `ID;CLUSTER`.
fn job_id(line: &str) -> Option<u64> {
    line.split(';').next()?.parse().ok()
}

pub(super) fn user_limit(refusal: &str) -> Option<UserLimit> {
    if refusal.contains("AssocMaxSubmitJobLimit") {
        Some(UserLimit::JobsOfAccount)
    } else {
        refusal.contains("QOSMaxSubmitJobPerUserLimit").then_some(UserLimit::AllJobs)
    }
}

#[cfg(test)]
mod tests {
    use tolvo_model::observation::SubmitError;

    use super::*;
    use crate::testing::reply;

    fn failure(exit_code: i32, cause: &str) -> SubmitOutcome {
        parse(&reply(exit_code, "", &format!("sbatch: error: Batch job submission failed: {cause}")))
    }

    #[test]
    fn only_digits_are_a_job_id() {
        for output in ["42\n", "42;testbed\n", "your quota is fine\n42\n"] {
            assert_eq!(parse(&reply(0, output, "")), SubmitOutcome::Accepted { native_id: "42".into() });
        }
        for output in ["", "Submitted batch job 42 on cluster testbed\n"] {
            assert!(matches!(parse(&reply(0, output, "")), SubmitOutcome::Unknown(_)));
        }
    }

    #[test]
    fn a_communication_error_is_never_a_refusal() {
        for cause in [
            "Socket timed out on send/recv operation",
            "Message receive failure",
            "Unable to contact slurm controller (connect failure)",
        ] {
            assert!(matches!(failure(1, cause), SubmitOutcome::Unknown(_)), "{cause}");
        }
        assert!(matches!(parse(&reply(137, "", "")), SubmitOutcome::Unknown(_)));
        assert!(matches!(
            parse(&reply(127, "", "bash: sbatch: command not found")),
            SubmitOutcome::Unknown(_)
        ));
    }

    #[test]
    fn a_refusal_includes_slurms_own_message() {
        for (exit_code, cause) in
            [(1, "Requested node configuration is not available"), (255, "Invalid --time specification")]
        {
            let SubmitOutcome::NotTaken(SubmitError::Refused(message)) = failure(exit_code, cause) else {
                panic!("{cause}")
            };
            assert!(message.ends_with(cause), "{message}");
        }
    }

    #[test]
    fn a_submit_limit_is_a_temporary_refusal() {
        for limit in [
            "QOSMaxSubmitJobPerUserLimit",
            "AssocGrpSubmitJobsLimit",
            "Rate limit exceeded, please retry later",
        ] {
            let errors =
                format!("sbatch: error: {limit}\nsbatch: error: Batch job submission failed: Job violates");
            assert!(matches!(parse(&reply(1, "", &errors)), SubmitOutcome::NotTaken(SubmitError::Later(_))));
        }
    }

    #[test]
    fn a_wrappers_refusal_on_stdout_is_lasting_and_is_quoted_without_its_rules() {
        let output = "-----\nChecking the project...FAILED\n\nProject p12 has no hours left.\n-----\n";
        assert_eq!(
            parse(&reply(1, output, "see the user guide")),
            SubmitOutcome::NotTaken(SubmitError::Refused(
                "Checking the project...FAILED; Project p12 has no hours left.; see the user guide".into()
            ))
        );

        let passing = parse(&reply(2, "Submissions disabled until noon", ""));
        assert!(matches!(passing, SubmitOutcome::NotTaken(SubmitError::Later(_))));
    }

    #[test]
    fn a_wrapper_that_may_have_submitted_the_job_has_not_refused_it() {
        for (exit_code, output) in [
            (1, "42\ncannot write the site's log"),
            (1, "Submitted batch job 42"),
            (143, "checking"),
            (1, ""),
        ] {
            assert!(matches!(parse(&reply(exit_code, output, "")), SubmitOutcome::Unknown(_)), "{output}");
        }
        let SubmitOutcome::Unknown(message) = parse(&reply(0, "No hours left", "")) else { panic!() };
        assert!(message.ends_with("No hours left"), "{message}");
    }

    #[test]
    fn only_a_limit_on_one_user_can_be_checked_against_that_users_jobs() {
        assert_eq!(
            ["AssocMaxSubmitJobLimit", "QOSMaxSubmitJobPerUserLimit", "AssocGrpSubmitJobsLimit"]
                .map(user_limit),
            [Some(UserLimit::JobsOfAccount), Some(UserLimit::AllJobs), None]
        );
    }
}
