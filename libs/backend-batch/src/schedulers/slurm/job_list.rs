//! Asks `squeue` for the jobs of one account, and parses its answer.
//!
//! A job can change its own name and comment, so a job is recognised by its command, which is the wrapper's path. Users
//! control the text of both the command and the name, so each of those fields ends with a separator that is random and
//! new for every listing.

use tolvo_backend::ClusterError;
use tolvo_model::{ByteSize, Cpus, Timestamp, WaitReason, names::UnixUser};

use super::{
    format::{format_string, split_fields},
    job_state::parse_state,
};
use crate::{
    scheduler::{JobList, JobState, NativeJob, invalid_reply},
    time::{parse_epoch, parse_time_limit},
    transport::Reply,
};

/// The fields that come before the reason, the command and the name.
const LEADING_FIELDS: [&str; 10] = [
    "JobArrayID",
    "UserName",
    "State",
    "RestartCnt",
    "Requeue",
    "exit_code",
    "StartTime",
    "EndTime",
    "TimeLimit",
    "tres-alloc",
];
/// A planned start is rounded up to this many seconds, because each change to it is written to the job's record.
const PLANNED_START_STEP: u64 = 300;
const ATTEMPT_PREFIX: &str = "tolvo-";

/// `squeue` asks the controller about its federation, the user's jobs and the partitions.
pub(super) const REQUESTS: u32 = 3;

/// Returns the arguments `SEPARATOR USER FORMAT` of `scheduler_list`.
pub(super) fn arguments(owner: Option<&UnixUser>, separator: &str) -> Vec<String> {
    let leading_fields = format_string(&LEADING_FIELDS);
    let format = format!("{leading_fields},Reason:|{separator},Command:{separator},Name:{separator}");
    vec![separator.to_owned(), owner.map(UnixUser::to_string).unwrap_or_default(), format]
}

pub(super) fn parse(reply: &Reply) -> Result<JobList, ClusterError> {
    let text = reply.require_success()?.text();
    let (separator, mut rest) =
        text.split_once('\n').ok_or_else(|| invalid_reply("the reply with the list of jobs is empty"))?;

    let mut jobs = Vec::new();
    let mut unparsed_lines = Vec::new();
    while let [before_command, command, name, after_name] = rest.splitn(4, separator).collect::<Vec<_>>()[..]
    {
        let (earlier_lines, fields) = before_command.rsplit_once('\n').unwrap_or(("", before_command));
        unparsed_lines.extend(earlier_lines.lines());

        // The account may also have jobs of its own, and it does not matter whether those can be parsed.
        let may_be_ours = command.contains(ATTEMPT_PREFIX) || name.starts_with(ATTEMPT_PREFIX);
        match parse_job(fields, command, name) {
            Some(job) => jobs.push(job),
            None if may_be_ours => unparsed_lines.push(fields),
            None => {}
        }
        rest = after_name;
    }
    unparsed_lines.extend(rest.lines());

    let is_harmless = |line: &&str| line.trim().is_empty() || line.starts_with("CLUSTER: ");
    let incomplete_because = if unparsed_lines.iter().all(is_harmless) {
        reported_error(reply)
    } else {
        Some("squeue printed a line that cannot be parsed".to_owned())
    };
    Ok(JobList { jobs, unchanged_ids: Vec::new(), incomplete_because })
}

/// `squeue` can time out, or fail to look up the account, and still exit with 0.
fn reported_error(reply: &Reply) -> Option<String> {
    let has_failed = reply.stderr.contains("error");
    has_failed.then(|| reply.error_message())
}

fn parse_job(fields: &str, command: &str, name: &str) -> Option<NativeJob> {
    let [id, user, state, restarts, requeue, exit_status, start, end, time_limit, tres, reason] =
        split_fields(fields)?;
    let (exit_code, signal) = parse_exit_status(exit_status)?;
    let attempt_name = attempt_of_wrapper(command);
    let allocated = |key: &str| tres.split(',').find_map(|pair| pair.strip_prefix(key));

    let mut job_state = parse_state(state, reason, signal);
    if let JobState::Pending(waiting) = &mut job_state
        && matches!(waiting.reason, WaitReason::Busy | WaitReason::Priority)
    {
        let rounded = parse_epoch(start)
            .map(|time| time.as_second().unsigned_abs().next_multiple_of(PLANNED_START_STEP));
        waiting.planned_start =
            rounded.and_then(|seconds| Timestamp::from_second(seconds.cast_signed()).ok());
    }

    Some(NativeJob {
        is_matched_by_name_only: attempt_name.is_none(),
        user: Some(user.to_owned()),
        restarts: restarts.parse().ok()?,
        may_be_requeued: requeue == "1" && matches!(state, "NODE_FAIL" | "PREEMPTED"),
        exit_code: Some(if signal == 0 { exit_code } else { 128 + signal }),
        started_at: parse_epoch(start),
        ended_at: parse_epoch(end),
        time_limit: parse_time_limit(time_limit),
        cpus: allocated("cpu=").and_then(|count| count.parse().ok()).map(Cpus::whole),
        // Slurm's units are binary, so its `G` is `Gi`.
        memory: allocated("mem=").and_then(|size| format!("{size}i").parse::<ByteSize>().ok()),
        ..NativeJob::new(attempt_name.unwrap_or(name), id, state, job_state)
    })
}

/// Returns the attempt's name if `command` is the path of an attempt's wrapper.
fn attempt_of_wrapper(command: &str) -> Option<&str> {
    let directory = command.strip_suffix("/job")?.rsplit('/').next()?;
    directory.starts_with(ATTEMPT_PREFIX).then_some(directory)
}

/// Returns the exit code and the signal. Slurm prints a raw wait status up to 22.05, and `CODE:SIGNAL` after that.
fn parse_exit_status(text: &str) -> Option<(i32, i32)> {
    if let Some((code, signal)) = text.split_once(':') {
        return Some((code.parse::<u8>().ok()?.into(), signal.parse::<u8>().ok()?.into()));
    }
    let status: i64 = text.parse().ok()?;
    Some((((status >> 8) & 0xff) as i32, (status & 0x7f) as i32))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{schedulers::slurm::job_state::LAUNCH_FAILURE_SIGNAL, testing::reply};

    const RUNNING: &str = "7|alice|RUNNING|0|1|0|1798195348|1798198948|1:00:00|cpu=4,mem=2.50G,node=1,billing=4|None|\
                           ##/jobs/tolvo-a/job##tolvo-a##\n";

    fn parse_lines(lines: &str) -> JobList {
        parse(&reply(0, &format!("##\n{lines}"), "")).unwrap()
    }

    #[test]
    fn the_allocation_and_the_start_time_are_parsed() {
        let job = parse_lines(RUNNING).jobs.remove(0);
        assert_eq!((job.cpus, job.memory), (Some(Cpus::whole(4)), Some(ByteSize::from_mib(2560))));
        assert_eq!(job.started_at.unwrap().as_second(), 1_798_195_348);
    }

    #[test]
    fn the_planned_start_of_a_waiting_job_is_rounded_up() {
        let waiting = RUNNING.replace("RUNNING", "PENDING").replace("None", "Resources");
        let JobState::Pending(waiting) = parse_lines(&waiting).jobs.remove(0).state else { panic!() };
        assert_eq!(waiting.planned_start.unwrap().as_second(), 1_798_195_500);
    }

    #[test]
    fn an_element_belongs_to_the_attempt_of_its_task() {
        let element = RUNNING.replacen('7', "7_3", 1).replace("tolvo-a", "tolvo-j-a1001-x");
        let job = parse_lines(&element).jobs.remove(0);
        assert_eq!((&*job.attempt_name, &*job.id), ("tolvo-j-1004-x", "7_3"));
    }

    #[test]
    fn a_job_is_recognised_by_its_command_whatever_its_name_holds() {
        let forged_name = "x|\n8|alice|COMPLETED|0|1|0|1|2|1:00|cpu=1|None|";
        let renamed = RUNNING.replace("##tolvo-a##", &format!("##{forged_name}##"));
        let list = parse_lines(&(renamed + RUNNING));

        let jobs: Vec<_> =
            list.jobs.iter().map(|job| (&*job.attempt_name, &*job.id, job.is_matched_by_name_only)).collect();
        assert_eq!(jobs, [("tolvo-a", "7", false); 2]);
        assert_eq!(list.incomplete_because, None);

        let other_command = RUNNING.replace("/jobs/tolvo-a/job", "/home/own.sh");
        assert!(parse_lines(&other_command).jobs[0].is_matched_by_name_only);
    }

    #[test]
    fn a_timeout_that_exits_with_zero_makes_the_list_incomplete() {
        let error = "slurm_load_jobs error: Socket timed out on send/recv operation";
        let list = parse(&reply(0, "##\nCLUSTER: testbed\n", error)).unwrap();
        assert!(list.incomplete_because.unwrap().contains("timed out"));

        assert!(parse(&reply(1, "", "Unable to contact slurm controller")).is_err());
        assert_eq!(parse_lines(""), JobList::default());
    }

    #[test]
    fn a_garbled_line_makes_the_list_incomplete_but_hides_no_other_job() {
        let stdout = [b"##\n8|\xff|x\n", RUNNING.as_bytes()].concat();
        let list = parse(&Reply { stdout, ..Reply::default() }).unwrap();
        assert!(list.incomplete_because.is_some());
        assert_eq!(list.jobs.len(), 1);
    }

    #[test]
    fn exit_codes_are_the_same_in_old_and_new_releases() {
        for (old, new, expected) in
            [("768", "3:0", (3, 0)), ("51200", "200:0", (200, 0)), ("9", "0:9", (0, 9))]
        {
            assert_eq!(parse_exit_status(old), Some(expected));
            assert_eq!(parse_exit_status(new), Some(expected));
        }
        assert_eq!(parse_exit_status("4021").unwrap().1, LAUNCH_FAILURE_SIGNAL);
    }
}
