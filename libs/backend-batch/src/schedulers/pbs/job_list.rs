//! Asks `qstat -f` for Tolvo's jobs, and parses its answer. Its times have no zone, so the wrapper's are used instead.

use std::collections::BTreeSet;

use tolvo_backend::ClusterError;
use tolvo_model::{Cpus, pool::PbsDialect, record::Attempt};

use super::{
    job_state::{ExitStatus, parse_state},
    records::{Record, parse_size},
};
use crate::{
    scheduler::{JobList, JobState, ListRequest, NativeJob, SiteFeatures, contains_any},
    transport::Reply,
};

/// With these exit codes `qstat` has answered for every job. 35 means that a job has finished and `-x` was not given,
/// and 153 means that a job is unknown.
const COMPLETE_EXIT_CODES: [i32; 3] = [0, 35, 153];
/// These errors only say that a job is no longer listed.
const JOB_ABSENT_MESSAGES: [&str; 2] = ["Unknown Job Id", "Job has finished"];

/// The states of a job that runs or waits, by which `qselect` can select in both dialects.
const SELECTABLE_STATES: [&str; 4] = ["R", "Q", "H", "W"];
/// Each job's id is an argument of `qstat`, and the length of a command line is limited.
const MAX_JOBS_PER_LIST: usize = 4000;

/// Returns the arguments `HISTORY_FLAG [ID | USER/NAME | USER/STATE/ID]...` for each call of `scheduler_list`.
pub(super) fn arguments(request: &ListRequest, features: SiteFeatures) -> Vec<Vec<String>> {
    // An OpenPBS server that keeps no history answers `-x` by listing nothing, and to Torque the flag means XML.
    let history_flag = if features.keeps_history { "-x" } else { "" };
    let with_flag = |jobs: &[String]| [&[history_flag.to_owned()], jobs].concat();
    job_arguments(request).chunks(MAX_JOBS_PER_LIST).map(with_flag).collect()
}

/// Returns the number of requests to the server, if every quiet job is still in its state.
pub(super) fn cost(request: &ListRequest) -> u32 {
    let arguments = job_arguments(request);
    let requests = arguments.iter().map(|job| match job.rsplit_once('/') {
        Some((selection, _id)) if selection.contains('/') => selection,
        _ => job.as_str(),
    });
    requests.collect::<BTreeSet<&str>>().len().try_into().unwrap_or(u32::MAX)
}

fn job_arguments(request: &ListRequest) -> Vec<String> {
    let owner = request.owner.user();
    // A search by name is costly for the server, so it is made only if there may be a copy whose id is not known.
    let may_have_unknown_copy = |attempt: &Attempt| attempt.native_id.is_none() || attempt.sends > 1;
    let selection_by_state = |attempt: &Attempt| {
        let state = attempt.native_state.as_deref().filter(|state| SELECTABLE_STATES.contains(state))?;
        Some(format!("{}/{state}/{}", owner?, attempt.native_id.as_ref()?))
    };

    let mut arguments = Vec::new();
    // The server lists all elements of an array in one request.
    let mut arrays = BTreeSet::new();
    let mut in_full = request.in_full.clone();
    for attempt in request.quiet.iter().copied() {
        // The copy that runs holds the claim, so any other copy no longer matters.
        let is_only_candidate = !may_have_unknown_copy(attempt) || attempt.started_at.is_some();
        match selection_by_state(attempt).filter(|_| is_only_candidate && array_id_of(attempt).is_none()) {
            Some(selection) => arguments.push(selection),
            None => in_full.push(attempt),
        }
    }
    for attempt in in_full {
        match array_id_of(attempt) {
            Some(array) => _ = arrays.insert(array),
            None => arguments.extend(attempt.native_id.clone()),
        }
        if may_have_unknown_copy(attempt)
            && let Some(owner) = owner
        {
            arguments.push(format!("{owner}/{}", attempt.name));
            arrays.extend(name_as_element(attempt).map(|name| format!("{owner}/{name}")));
        }
    }
    arguments.extend(arrays);
    arguments
}

/// Returns the id of the array that the attempt is an element of.
fn array_id_of(attempt: &Attempt) -> Option<String> {
    let (number, rest) = attempt.native_id.as_ref()?.split_once('[')?;
    Some(format!("{number}[]{}", rest.split_once(']')?.1))
}

/// Returns the name by which `qselect` finds the attempt if it is in an array.
fn name_as_element(attempt: &Attempt) -> Option<String> {
    let array = attempt.name.of_native_array(0).filter(|_| attempt.assignment.may_join_array)?;
    Some(match attempt.assignment.address.pbs.as_ref()?.dialect {
        PbsDialect::Torque => format!("{array}-{}", attempt.name.job_and_task()?.1),
        PbsDialect::OpenPbs => array.to_string(),
    })
}

/// A single unknown id makes `qstat` exit with an error, so the jobs that it does list are used whatever its exit code.
pub(super) fn parse(reply: &Reply) -> Result<JobList, ClusterError> {
    let text = reply.text();
    // Only the first lines count, because a job can forge any line inside its record.
    let unchanged_ids =
        text.lines().map_while(|line| line.strip_prefix("Unchanged: ")).map(String::from).collect();
    let mut records = Record::parse_all("Job Id: ", &text);
    let has_answered = COMPLETE_EXIT_CODES.contains(&reply.exit_code);
    if !has_answered && records.is_empty() {
        return Err(reply.to_error());
    }

    records.retain(describes_one_job);
    let jobs: Vec<NativeJob> = records.iter().filter_map(parse_job).collect();
    let is_harmless = |line: &str| line.trim().is_empty() || contains_any(line, &JOB_ABSENT_MESSAGES);
    let incomplete_because = if !has_answered || !reply.stderr.lines().all(is_harmless) {
        Some(reply.error_message())
    } else if jobs.len() < records.len() {
        Some("qstat printed a job that cannot be parsed".to_owned())
    } else {
        None
    };
    Ok(JobList { jobs, unchanged_ids, incomplete_because })
}

/// An array's own record says nothing about any one attempt. Nor does the placeholder that OpenPBS lists for an element
/// that has ended, which has the attributes of its array.
fn describes_one_job(record: &Record) -> bool {
    !record.title.contains("[]") && record.first("job_state") != Some("X")
}

fn parse_job(record: &Record) -> Option<NativeJob> {
    let job_name = record.first("Job_Name")?;
    let state_letter = record.first("job_state")?;
    let owner = record.first("Job_Owner")?;
    let attempt_name = attempt_of_output_path(record);

    let exit_status = ExitStatus::of(record);
    let state = parse_state(state_letter, exit_status, record.last("comment"));
    let state_text = match exit_status {
        Some(status) => format!("{state_letter}, status {}", status.value),
        None => state_letter.to_owned(),
    };

    Some(NativeJob {
        is_matched_by_name_only: attempt_name.is_none(),
        user: owner.rsplit_once('@').map(|(user, _host)| user.to_owned()),
        restarts: restart_count(record, &state),
        exit_code: exit_status.and_then(ExitStatus::exit_code),
        cpus: record.number("Resource_List.ncpus").map(Cpus::whole),
        memory: record.first("Resource_List.mem").and_then(parse_size),
        ..NativeJob::new(attempt_name.unwrap_or(job_name), &record.title, &state_text, state)
    })
}

/// A hook or `qalter` may change a job's name, but its output still goes to the attempt's directory.
/// For an element, this returns the directory of its array.
fn attempt_of_output_path(record: &Record) -> Option<&str> {
    let (directory, file) = record.first("Output_Path")?.rsplit_once('/')?;
    let name = directory.rsplit('/').take(2).find(|name| name.starts_with("tolvo-"));
    name.or(directory.rsplit('/').next()).filter(|_| file.starts_with("scheduler.log"))
}

/// PBS counts a job's starts. Every start led to a requeue, except the latest start of a job that is not waiting.
fn restart_count(record: &Record, state: &JobState) -> u32 {
    let count = record.last("run_count").or(record.last("start_count"));
    let starts: u32 = count.and_then(|count| count.parse().ok()).unwrap_or(0);
    match state {
        JobState::Pending(_) | JobState::Stuck(_) => starts,
        JobState::Running | JobState::Undecided | JobState::Ended(_) => starts.saturating_sub(1),
    }
}
