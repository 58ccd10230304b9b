//! Removes from a reply what a viewer may not see: a command's arguments, scripts, the values of `env`,
//! `matrix` and `native`, and any text that could quote one of those.
//!
//! A scheduler or container runtime can quote a value in part or in its own escaping, so searching a message
//! for the values would miss some. A message is therefore replaced unless it is known to quote nothing.

use tolvo_api::{Attempt, Job, Task};
use tolvo_model::{
    Cause, Failure, FindingCode, HIDDEN, JobSpec, WaitReason, Waiting, Warning, WarningCode,
    record::{AttemptPhase, Progress, TaskStage},
    status::{Ending, Outcome},
};

/// Replaces a message when its code alone says nothing useful.
const HIDDEN_MESSAGE: &str = "the cluster's message is hidden from viewers";

/// `has_env` says whether the job has variables, which the spec of a summary does not show.
pub(crate) fn redact_job(job: &mut Job, has_env: bool) {
    hide_values(&mut job.spec, has_env);
    job.warnings.retain(is_visible);
    job.waiting.iter_mut().for_each(redact_waiting);
    job.failure.iter_mut().for_each(|failure| redact_failure(failure, job.exit_code));
    job.attempts.iter_mut().for_each(redact_attempt);
}

pub(crate) fn redact_task(task: &mut Task) {
    task.parameters.values_mut().for_each(hide);
    task.waiting.iter_mut().for_each(redact_waiting);
    task.failure.iter_mut().for_each(|failure| redact_failure(failure, task.exit_code));
    task.attempts.iter_mut().for_each(redact_attempt);
}

/// Redacts the messages of a loaded record, so that a diagnosis made from it cannot quote them.
pub(crate) fn redact_progress(progress: &mut Progress) {
    for task in progress.tasks.select_mut(|_| true) {
        match &mut task.stage {
            TaskStage::Blocked(waiting) => redact_waiting(waiting),
            TaskStage::Queued { waiting, .. } => waiting.iter_mut().for_each(redact_waiting),
            TaskStage::Ended(ending) => redact_ending(ending),
            TaskStage::Assigned(_) | TaskStage::Attempted | TaskStage::Collecting => {}
        }
        for refusal in &mut task.refusals {
            HIDDEN_MESSAGE.clone_into(&mut refusal.message);
        }
        for attempt in &mut task.attempts {
            match &mut attempt.phase {
                AttemptPhase::Sent(waiting) | AttemptPhase::Missed(waiting) => {
                    waiting.iter_mut().for_each(redact_waiting)
                }
                AttemptPhase::Pending(waiting) => redact_waiting(waiting),
                AttemptPhase::Ended(ending) => redact_ending(ending),
                AttemptPhase::Running => {}
            }
        }
    }
}

/// Hides the values in a spec, and keeps their names.
pub(crate) fn redact_spec(spec: &mut JobSpec) {
    let has_env = !spec.env.is_empty();
    hide_values(spec, has_env);
}

fn hide_values(spec: &mut JobSpec, has_env: bool) {
    let is_program_visible = is_program_visible(spec, has_env);
    // Every field is named, so that a new one cannot be shown by oversight.
    let JobSpec {
        command,
        script,
        args,
        env,
        matrix,
        native,
        requirements,
        conda_file,
        setup,
        substitute: _,
        interactive: _,
        name: _,
        profile: _,
        image: _,
        modules: _,
        conda: _,
        bundle: _,
        workdir: _,
        secrets: _,
        volumes: _,
        inputs: _,
        checkpoint: _,
        resume: _,
        outputs: _,
        outputs_to: _,
        ports: _,
        notify: _,
        labels: _,
        resources: _,
        placement: _,
        priority: _,
        array: _,
        after: _,
        retry: _,
        imported_from: _,
    } = spec;

    let visible_words = if is_program_visible { 1 } else { 0 };
    hide_from(command, visible_words);
    hide_from(args, 0);
    let texts = [script, requirements, conda_file, setup].into_iter().flatten();
    texts.chain(env.values_mut()).chain(matrix.values_mut().flatten()).for_each(hide);
    native.hide_contents();
}

/// The first word of a command is shown only if it looks like a path, since people also put a whole command
/// line or `KEY=value` there. Importing a manifest expands `$(NAME)` in that word and leaves no trace of it,
/// so the word is also hidden for every job that could be such an import: one with variables, and with an image
/// or the conda environment that replaced it.
fn is_program_visible(spec: &JobSpec, has_env: bool) -> bool {
    let is_path =
        |word: &String| word.chars().all(|letter| letter.is_alphanumeric() || "/._-+".contains(letter));
    let may_be_expanded = has_env && (spec.image.is_some() || spec.conda.is_some());
    spec.command.first().is_some_and(is_path) && !may_be_expanded
}

/// Replaces all the words from `start` on with one placeholder.
fn hide_from(words: &mut Vec<String>, start: usize) {
    if words.len() > start {
        words.truncate(start);
        words.push(HIDDEN.to_owned());
    }
}

fn hide(text: &mut String) {
    HIDDEN.clone_into(text);
}

/// Whether a viewer may see a warning. The hidden ones quote the job file, a native setting or a cluster's error.
fn is_visible(warning: &Warning) -> bool {
    match warning.code {
        WarningCode::NoWorkdir | WarningCode::UnlistedSoftware | WarningCode::NoMail => true,
        WarningCode::RoundedUp | WarningCode::OutputMissing | WarningCode::OutputTooLarge => {
            warning.field.is_some()
        }
        _ => false,
    }
}

fn redact_attempt(attempt: &mut Attempt) {
    attempt.failure.iter_mut().for_each(|failure| redact_failure(failure, attempt.exit_code));
}

fn redact_ending(ending: &mut Ending) {
    if let Outcome::Failed(failure) = &mut ending.outcome {
        redact_failure(failure, ending.exit_code);
    }
}

fn redact_failure(failure: &mut Failure, exit_code: Option<i32>) {
    failure.message = match (failure.cause, exit_code) {
        // The gateway writes this message, from job ids and states.
        (Cause::Dependency, _) => return,
        (Cause::ExitCode, Some(code)) => format!("the command exited with code {code}"),
        (Cause::Other, _) => HIDDEN_MESSAGE.to_owned(),
        (cause, _) => as_clause(cause.description()),
    };
}

fn redact_waiting(waiting: &mut Waiting) {
    waiting.message = match (waiting.reason, waiting.finding) {
        // The gateway writes these messages, from job ids, pool names and counts.
        (
            WaitReason::AwaitsDependency
            | WaitReason::HeldForArray
            | WaitReason::HeldAfterRestore
            | WaitReason::ClusterDrained
            | WaitReason::Moving,
            _,
        )
        | (_, Some(FindingCode::HeldForQuota | FindingCode::HeldForBudget | FindingCode::HeldForSlice)) => {
            return;
        }
        (WaitReason::Other, _) => HIDDEN_MESSAGE.to_owned(),
        (reason, _) => as_clause(reason.description()),
    };
}

/// Turns a sentence into a message. Messages begin in lower case and have no full stop, so that they can
/// stand inside another sentence.
fn as_clause(sentence: &str) -> String {
    let mut letters = sentence.trim_end_matches('.').chars();
    if sentence.starts_with("Tolvo") {
        return letters.collect();
    }
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}
