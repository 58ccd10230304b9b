//! Interprets a submission that has failed, for every scheduler: was the job refused, and would it be again?

use tolvo_model::{
    WaitReason,
    observation::{SubmitError, SubmitOutcome},
};

use crate::transport::Reply;

/// How much of each output stream is shown. A banner comes first and the cause last, so the end is kept.
const MAX_LINES: usize = 6;
const MAX_BYTES: usize = 800;
/// From this exit code on, the shell or `timeout` reports that a command could not run or was killed.
const FIRST_SHELL_EXIT_CODE: i32 = 124;

/// How one scheduler's submit command reports failures. All phrases are in lower case.
pub(crate) struct RefusalWording {
    /// With these phrases the scheduler refuses a job that it may accept later.
    pub(crate) passing: &'static [&'static str],
    /// These phrases mean that the request or its reply was lost, so the job may exist.
    pub(crate) communication: &'static [&'static str],
    /// Whether a line of the command's output gives a job's id.
    pub(crate) names_a_job: fn(&str) -> bool,
    /// Whether the command itself has ended with this reply, although its exit code is one that the shell uses too.
    pub(crate) is_own_failure: fn(&Reply) -> bool,
}

/// Which of a user's jobs count towards a limit on submitted jobs that applies to that user alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UserLimit {
    AllJobs,
    /// Only the user's jobs under the same scheduler account count.
    JobsOfAccount,
}

/// Interprets a reply that does not confirm the job. It counts as refused only if the command has ended by itself, has
/// said why, and shows no sign that the job may exist.
///
/// A site's own wrapper around the command may use any words, and may print them on either stream.
pub(crate) fn classify(reply: &Reply, wording: &RefusalWording) -> SubmitOutcome {
    let words = site_words(reply);
    if reply.exit_code == 0 {
        return SubmitOutcome::Unknown(format!("the submission gave no job id: {words}"));
    }
    if words.is_empty() {
        return SubmitOutcome::Unknown(reply.error_message());
    }
    if reply.text().lines().any(|line| (wording.names_a_job)(line.trim())) {
        return SubmitOutcome::Unknown(words);
    }

    let searched = format!("{}\n{words}", reply.stderr).to_lowercase();
    let says_any = |phrases: &[&str]| phrases.iter().any(|phrase| searched.contains(phrase));
    let has_ended_by_itself =
        (1..FIRST_SHELL_EXIT_CODE).contains(&reply.exit_code) || (wording.is_own_failure)(reply);

    if says_any(wording.passing) {
        SubmitOutcome::NotTaken(SubmitError::later(WaitReason::Quota, words))
    } else if has_ended_by_itself && !says_any(wording.communication) {
        SubmitOutcome::NotTaken(SubmitError::Refused(words))
    } else {
        SubmitOutcome::Unknown(words)
    }
}

/// Returns the end of what the command has printed on stdout and then on stderr, as one line.
fn site_words(reply: &Reply) -> String {
    let streams = [last_sentences(&reply.text()), last_sentences(&reply.stderr)];
    streams.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("; ")
}

/// Joins the last lines that have words in them, which leaves out the rules and boxes around a site's message.
fn last_sentences(text: &str) -> String {
    let lines: Vec<&str> =
        text.lines().map(str::trim).filter(|line| line.contains(char::is_alphanumeric)).collect();
    let joined = lines[lines.len().saturating_sub(MAX_LINES)..].join("; ");
    joined[joined.ceil_char_boundary(joined.len().saturating_sub(MAX_BYTES))..].to_owned()
}
