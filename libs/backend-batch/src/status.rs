//! Works out an attempt's status from the scheduler's job list and the files in the attempt's directory.

use std::time::Duration;

use tolvo_backend::ClusterError;
use tolvo_model::{
    ByteSize, Cause, Cpus, Failure, State, Timestamp,
    identity::RunAs,
    measurement::AttemptUsage,
    native_array::ElementId,
    observation::{NativePhase, NativeStatus, Observation, StuckDeadline},
    record::{Allocation, Attempt},
    status::{Ending, Outcome},
};

use crate::{
    attempt_files::{AttemptDirectories, AttemptFiles, Claim, RunRecord},
    scheduler::{EndReason, JobState, NativeJob},
};

/// The wrapper exits with 96 if it cannot use its directory. A scheduler reports 254 if it cannot run the wrapper.
const LAUNCH_FAILURE_CODES: [i32; 2] = [96, 254];
/// The wrapper exits with this code if another copy of the attempt, or the gateway, holds the claim.
const CLAIM_TAKEN_CODE: i32 = 97;
/// The wrapper exits with this code if it has stopped a job with a checkpoint before its time limit.
const TIME_LIMIT_CODE: i32 = 98;
/// A scheduler may list a job as preempted or failed for a moment before it requeues the job.
const MAX_REQUEUE_DELAY: Duration = Duration::from_secs(10);

/// How long to wait before concluding that something is wrong with a job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeouts {
    /// The time that a file written on a node may take to become visible on the login host.
    pub(crate) file_visibility: Duration,
    /// The time that somebody has to fix whatever keeps a job from ever starting.
    pub(crate) stuck: Duration,
}

/// Everything that one poll has learned about one attempt.
pub(crate) struct PollData<'a> {
    pub(crate) attempt: &'a Attempt,
    /// The native jobs that appear to belong to the attempt.
    pub(crate) jobs: &'a [NativeJob],
    /// The reason why `jobs` may be incomplete, if there is one.
    pub(crate) incomplete_because: Option<&'a str>,
    /// These must be read after the job list, so that a job that has left the list has its files in place.
    pub(crate) directories: Result<&'a AttemptDirectories, &'a ClusterError>,
    pub(crate) timeouts: Timeouts,
}

impl PollData<'_> {
    pub(crate) fn observation(&self) -> Observation {
        let no_files = AttemptFiles::default();
        let files = self.directories.ok().and_then(|all| all.by_attempt.get(self.attempt.name.as_str()));
        let files = files.unwrap_or(&no_files);

        if let Some(job) = self.authoritative_job(files) {
            return self.status_of_listed_job(job, files).into();
        }
        // An attempt counts as absent only if both the list and the files were read without any error.
        if let Some(reason) = self.incomplete_because {
            return Observation::PollFailed(reason.to_owned());
        }
        match self.directories {
            Ok(_) => self.observation_from_files(files),
            Err(error) => Observation::PollFailed(error.to_string()),
        }
    }

    /// Returns the native job that holds the claim. Before any does, returns the copy that has progressed furthest.
    fn authoritative_job(&self, files: &AttemptFiles) -> Option<&NativeJob> {
        let mut own_jobs = self.jobs.iter().filter(|job| self.has_expected_owner(job));
        if let Some(Claim::Owner(id)) = &files.claim {
            return own_jobs.find(|job| job.has_id(id));
        }

        let recorded_id = self.attempt.native_id.as_deref();
        let is_recorded = |job: &NativeJob| recorded_id.is_some_and(|id| job.has_id(id));
        own_jobs
            .filter(|job| !job.is_matched_by_name_only || recorded_id.is_none() || is_recorded(job))
            .filter(|job| job.exit_code != Some(CLAIM_TAKEN_CODE))
            .min_by_key(|job| (distance_from_success(&job.state), !is_recorded(job)))
    }

    /// The owner is checked because ids are reused, and because anybody may give a job our name or our command.
    fn has_expected_owner(&self, job: &NativeJob) -> bool {
        match (&self.attempt.assignment.access, &job.user) {
            (RunAs::Unix { user, .. }, Some(owner)) => is_same_account(user.as_str(), owner),
            _ => true,
        }
    }

    fn status_of_listed_job(&self, job: &NativeJob, files: &AttemptFiles) -> NativeStatus {
        let phase = self.phase_of_listed_job(job, files);
        let run = files.last_run.as_ref();

        // Until a job starts, the scheduler lists its request and an estimate of its start. Neither may be reported.
        let has_started = match phase {
            NativePhase::Pending(_) | NativePhase::Stuck(..) => false,
            NativePhase::Running => true,
            _ => {
                run.is_some()
                    || matches!(job.state, JobState::Ended(EndReason::Completed | EndReason::Exited))
            }
        };
        let started_at = job.started_at.or(run.map(|run| run.started_at));

        NativeStatus {
            restarts: Some(job.restarts),
            started_at: started_at.filter(|_| has_started),
            allocated: has_started.then(|| self.allocation_of(job)),
            nodes: files.nodes.clone(),
            usage: self.final_usage(files),
            ..NativeStatus::new(&job.id, &job.state_text, phase)
        }
    }

    fn phase_of_listed_job(&self, job: &NativeJob, files: &AttemptFiles) -> NativePhase {
        let run = files.last_run.as_ref();
        let has_launch_failure_code = job.exit_code.is_some_and(|code| LAUNCH_FAILURE_CODES.contains(&code));

        match &job.state {
            JobState::Pending(waiting) => NativePhase::Pending(waiting.clone()),
            JobState::Stuck(waiting) => {
                let deadline = StuckDeadline { cause: Cause::Rejected, after: self.timeouts.stuck };
                NativePhase::Stuck(waiting.clone(), deadline)
            }
            // The job's wrapper is about to find that the claim is taken, and to exit.
            JobState::Running if files.claim == Some(Claim::Stopped) => NativePhase::Undecided,
            JobState::Running => NativePhase::Running,
            JobState::Ended(EndReason::Exited) if has_launch_failure_code && run.is_none() => {
                NativePhase::Ended(ending(
                    &EndReason::launch_failure(),
                    ExitCodes::default(),
                    files,
                    self.now(),
                ))
            }
            // On NFS the wrapper's own record of this may be late, and the job must not lose its retry.
            JobState::Ended(EndReason::Exited)
                if job.exit_code == Some(TIME_LIMIT_CODE) && self.attempt.assignment.has_checkpoint =>
            {
                let late = || Failure::new(Cause::TimeLimit, "the job was stopped before its time limit");
                let failure = files.setup_failure.clone().unwrap_or_else(late);
                NativePhase::Ended(Ending::new(
                    Outcome::Failed(failure),
                    job.ended_at.unwrap_or_else(|| self.now()),
                ))
            }
            JobState::Ended(EndReason::Completed) if run.is_none() => self.phase_without_start_record(files),
            JobState::Ended(reason) if !self.may_still_be_requeued(job) => {
                let exit = run.filter(|run| run.restart == job.restarts).and_then(|run| run.exit.as_ref());
                let codes = ExitCodes { recorded: exit.map(|exit| exit.code), listed: job.exit_code };
                let ended_at = job.ended_at.or(exit.map(|exit| exit.at)).unwrap_or_else(|| self.now());
                NativePhase::Ended(ending(reason, codes, files, ended_at))
            }
            JobState::Ended(_) | JobState::Undecided => NativePhase::Undecided,
        }
    }

    /// Handles a job that the scheduler lists as completed, although the wrapper has recorded no start.
    ///
    /// The scheduler reports a success whenever the job's shell exits with 0, which also happens when a login script
    /// replaces that shell with another. But on NFS, the record of a command that did run may simply be late.
    fn phase_without_start_record(&self, files: &AttemptFiles) -> NativePhase {
        if files.claim == Some(Claim::Stopped) {
            return NativePhase::Ended(Ending::new(Outcome::Cancelled, self.now()));
        }
        if self.directories.is_err() {
            return NativePhase::Undecided;
        }

        let message = "the job ended before its command was started. Does a login script on the node, or the \
                       file that BASH_ENV names, run `exec` or `exit`?";
        NativePhase::Unconfirmed {
            otherwise: Failure::new(Cause::Environment, message),
            within: self.timeouts.file_visibility,
        }
    }

    fn may_still_be_requeued(&self, job: &NativeJob) -> bool {
        let is_recent = |time| self.now().duration_since(time).unsigned_abs() < MAX_REQUEUE_DELAY;
        job.may_be_requeued && job.ended_at.is_some_and(is_recent)
    }

    /// Handles an attempt that the scheduler does not list, so that only its files can say what happened.
    fn observation_from_files(&self, files: &AttemptFiles) -> Observation {
        let claim_owner = match &files.claim {
            Some(Claim::Owner(id)) => Some(id),
            Some(Claim::Stopped) | None => None,
        };
        if let Some(native_id) = self.element_cancelled_while_waiting(files) {
            let ending = Ending::new(Outcome::Cancelled, self.now());
            return NativeStatus::new(native_id, "cancelled", NativePhase::Ended(ending)).into();
        }
        let reason = end_reason_from_files(files);

        // A job that is killed during its login scripts has not got as far as taking the claim.
        let failed_before_claim = files.claim.is_none() && matches!(reason, Some(EndReason::Failed(_)));
        let native_id = if failed_before_claim { self.attempt.native_id.as_ref() } else { claim_owner };
        let Some((native_id, reason)) = native_id.zip(reason) else {
            return Observation::Absent { trace: claim_owner.cloned(), grace: self.timeouts.file_visibility };
        };

        let run = files.last_run.as_ref();
        let exit = run.and_then(|run| run.exit.as_ref());
        let codes = ExitCodes { recorded: exit.map(|exit| exit.code), listed: None };
        let ended_at = exit.map_or_else(|| self.estimated_end(run), |exit| exit.at);
        let phase = NativePhase::Ended(ending(&reason, codes, files, ended_at));

        let status = NativeStatus {
            restarts: run.map(|run| run.restart),
            started_at: run.map(|run| run.started_at),
            allocated: self.attempt.allocated.is_none().then(|| self.attempt.assignment.granted.clone()),
            nodes: files.nodes.clone(),
            usage: self.final_usage(files),
            ..NativeStatus::new(native_id, "ended", phase)
        };
        status.into()
    }

    /// Slurm and OpenPBS keep no record of a waiting element that somebody cancels. Returns the element's id if it has been
    /// gone for so long that the files of a start would show.
    fn element_cancelled_while_waiting(&self, files: &AttemptFiles) -> Option<&str> {
        let attempt = self.attempt;
        let absence = Timestamp::now().duration_since(attempt.absent_since?).unsigned_abs();
        let has_left_no_trace = attempt.state() == State::Pending && *files == AttemptFiles::default();
        let native_id = attempt.native_id.as_deref().filter(|id| ElementId::parse(id).is_some());
        native_id.filter(|_| has_left_no_trace && absence >= self.timeouts.file_visibility)
    }

    fn final_usage(&self, files: &AttemptFiles) -> Option<AttemptUsage> {
        AttemptUsage::of_nodes(&files.last_samples, self.attempt.assignment.granted.nodes)
    }

    /// Estimates when a job ended that was killed before it could record its exit. If the gateway has been down, that
    /// may have been long ago, but it was not after the job's time limit.
    fn estimated_end(&self, run: Option<&RunRecord>) -> Timestamp {
        let now = self.now();
        let Some(run) = run else { return now };
        if let Some(signalled_at) = run.signalled_at {
            return signalled_at;
        }

        let allocation = self.attempt.allocation();
        let limit_reached_at =
            allocation.time.and_then(|limit| run.started_at.checked_add(limit.duration()).ok());
        limit_reached_at.map_or(now, |time| time.min(now))
    }

    /// Returns what the scheduler gave the job on each node. Whatever it does not list is taken from the assignment.
    fn allocation_of(&self, job: &NativeJob) -> Allocation {
        let granted = self.attempt.assignment.granted.clone();
        let nodes = u64::from(granted.nodes.max(1));
        Allocation {
            cpus: job.cpus.map(|total| Cpus::from_millis(total.millis() / nodes)).or(granted.cpus),
            memory: job.memory.map(|total| ByteSize::from_bytes(total.bytes() / nodes)).or(granted.memory),
            time: job.time_limit.or(granted.time),
            ..granted
        }
    }

    /// Returns the login host's time if it is known, and otherwise the gateway's.
    fn now(&self) -> Timestamp {
        self.directories.map_or_else(|_| Timestamp::now(), |directories| directories.read_at)
    }
}

/// Ranks the copies of an attempt. The copy with the lowest rank is the one to report.
fn distance_from_success(state: &JobState) -> u8 {
    match state {
        JobState::Ended(EndReason::Completed) => 0,
        JobState::Running => 1,
        JobState::Undecided => 2,
        JobState::Pending(_) | JobState::Stuck(_) => 3,
        JobState::Ended(_) => 4,
    }
}

/// A directory service may spell an account in another case or with its domain, as in `ada@lab` or `LAB\ada`.
fn is_same_account(first: &str, second: &str) -> bool {
    fn without_domain(account: &str) -> &str {
        let name = account.rsplit('\\').next().unwrap_or(account);
        name.split('@').next().unwrap_or(name)
    }
    without_domain(first).eq_ignore_ascii_case(without_domain(second))
}

/// Returns how the job ended according to its files, or `None` if they show no end.
fn end_reason_from_files(files: &AttemptFiles) -> Option<EndReason> {
    let Some(run) = &files.last_run else { return files.notice.clone() };

    // The scheduler's last notice may be about an earlier run, unless this run was interrupted too or is the first.
    let was_interrupted = run.signalled_at.is_some() || run.exit.as_ref().is_none_or(|exit| exit.code > 128);
    if files.notice.is_some() && (was_interrupted || run.restart == 0) {
        return files.notice.clone();
    }

    if run.signalled_at.is_some() {
        // A limit would have left a notice in the scheduler's log. If that log has none, somebody cancelled the job.
        return files.has_scheduler_log.then_some(EndReason::Cancelled);
    }
    let exit = run.exit.as_ref()?;
    Some(if exit.code == 0 { EndReason::Completed } else { EndReason::Exited })
}

/// A job's exit code, from its two possible sources.
#[derive(Clone, Copy, Default)]
struct ExitCodes {
    /// The code that the wrapper recorded.
    recorded: Option<i32>,
    /// The code that the scheduler lists. It is only a fallback for a job that ended by itself, because the scheduler
    /// makes up a code for a job that it has killed.
    listed: Option<i32>,
}

/// Builds the ending of a job. The scheduler's reason takes precedence over the exit code.
fn ending(reason: &EndReason, codes: ExitCodes, files: &AttemptFiles, at: Timestamp) -> Ending {
    let with_recorded_code =
        |outcome| Ending { outcome, exit_code: codes.recorded, at }.on_node(files.failed_node);

    // Some schedulers list a job that they killed at a limit, or for a failed node, like any other job that was killed.
    if matches!(reason, EndReason::Exited | EndReason::Cancelled)
        && let Some(failure) = kill_reason_in_notice(files)
    {
        return with_recorded_code(Outcome::Failed(failure.clone()));
    }

    match reason {
        EndReason::Completed => Ending::by_exit_code(0, at),
        EndReason::Cancelled => with_recorded_code(Outcome::Cancelled),
        EndReason::Failed(failure) => with_recorded_code(Outcome::Failed(failure.clone())),
        EndReason::Exited => match (&files.setup_failure, codes.recorded.or(codes.listed)) {
            (Some(failure), _) => Ending::new(Outcome::Failed(failure.clone()), at),
            (None, Some(code @ 1..)) => Ending::by_exit_code(code, at).on_node(files.failed_node),
            (None, _) => {
                let failure = Failure::new(Cause::ExitCode, "the scheduler says that the job failed");
                Ending::new(Outcome::Failed(failure), at)
            }
        },
    }
}

/// Returns the failure in the scheduler's notice, if that explains why the job's last run was killed.
fn kill_reason_in_notice(files: &AttemptFiles) -> Option<&Failure> {
    let Some(EndReason::Failed(failure)) = &files.notice else { return None };
    let applies = match failure.cause {
        Cause::OutOfMemory | Cause::TimeLimit => true,
        // After a requeue, a notice about a node is about an earlier run.
        Cause::NodeFailure => files.last_run.as_ref().is_none_or(|run| run.restart == 0),
        _ => false,
    };
    applies.then_some(failure)
}

#[cfg(test)]
mod tests;
