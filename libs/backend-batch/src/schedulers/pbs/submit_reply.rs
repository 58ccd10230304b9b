//! Interprets the reply of `qsub`.

use tolvo_model::observation::{SubmitError, SubmitOutcome};

use crate::{
    refusal::{self, RefusalWording, UserLimit},
    scheduler::contains_any,
    transport::Reply,
};

const COMMAND_NOT_FOUND_CODE: i32 = 127;

const WORDING: RefusalWording = RefusalWording {
    passing: &[
        "not enabled",
        "maximum number of jobs",
        "would exceed",
        "max_queuable",
        "too busy",
        "shutting down",
    ],
    communication: &[
        "connect",
        "socket",
        "time out",
        "communicat",
        "end of file",
        "timed out",
        "timeout",
        "premature end",
        "protocol",
        "system error",
    ],
    names_a_job: is_job_id,
    // The exit code of `qsub` is the low byte of the server's error number, so it can be any.
    is_own_failure: |reply| reply.stderr.contains("qsub:") && reply.exit_code != COMMAND_NOT_FOUND_CODE,
};

pub(super) fn parse(reply: &Reply) -> SubmitOutcome {
    let output = reply.text();
    // The whole id is kept, because PBS does not accept a shortened one. A site's submit filter may print lines first.
    let id = output.lines().last().map(str::trim).filter(|line| is_job_id(line));

    match (reply.exit_code, id) {
        (0, Some(id)) => SubmitOutcome::Accepted { native_id: id.to_owned() },
        (1.., None) if reply.stderr.to_ascii_lowercase().contains("usage: qsub") => {
            // The cause comes before the usage text.
            let cause = reply.stderr.lines().next().unwrap_or_default();
            SubmitOutcome::NotTaken(SubmitError::Refused(cause.to_owned()))
        }
        _ => refusal::classify(reply, &WORDING),
    }
}

pub(super) fn user_limit(refusal: &str) -> Option<UserLimit> {
    contains_any(refusal, &["per-user limit", "for user", "exceed user"]).then_some(UserLimit::AllJobs)
}

/// Whether `text` has the form `NUMBER` or `NUMBER.SERVER`. The number of an array is followed by `[]`.
fn is_job_id(text: &str) -> bool {
    let (number, server) = text.split_once('.').unwrap_or((text, ""));
    let is_host_character =
        |character: char| character.is_ascii_alphanumeric() || "-_.:@".contains(character);
    number.trim_end_matches("[]").parse::<u64>().is_ok() && server.chars().all(is_host_character)
}
