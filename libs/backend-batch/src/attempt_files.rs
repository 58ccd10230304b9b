//! Parses what the wrapper and the scheduler have left in attempts' directories.

use std::collections::HashMap;

use tolvo_backend::ClusterError;
use tolvo_model::{Cause, Failure, Timestamp, measurement::NodeSamples};

use crate::{
    scheduler::{EndReason, Scheduler, contains_any, invalid_reply},
    time::parse_epoch,
    transport::{Reply, last_lines},
};

/// The phrases with which schedulers and their cgroup plugins report that a job ran out of memory. They correspond to
/// `out_of_memory_pattern` in `operations.sh`.
const OUT_OF_MEMORY_PHRASES: [&str; 7] = [
    "exceeded memory",
    "exceeded job memory",
    "exceeded virtual memory",
    "mem limit exceeded",
    "memsw limit exceeded",
    "oom-kill",
    "oom_kill",
];

/// The directories of one account's attempts.
#[derive(Debug)]
pub(crate) struct AttemptDirectories {
    /// When the files were read, by the login host's clock. The scheduler's times come from that clock too.
    pub(crate) read_at: Timestamp,
    /// The files by the attempt's name. An attempt with nothing to report has no entry.
    pub(crate) by_attempt: HashMap<String, AttemptFiles>,
}

/// What the files in one attempt's directory say.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AttemptFiles {
    pub(crate) claim: Option<Claim>,
    /// The most recent time that the wrapper started the command.
    pub(crate) last_run: Option<RunRecord>,
    /// Whether `scheduler.log` exists. A scheduler may deliver that file only after the job's end, and may fail to.
    pub(crate) has_scheduler_log: bool,
    /// The meaning of the last notice in `scheduler.log`.
    pub(crate) notice: Option<EndReason>,
    /// Why the wrapper could not start the command, or has stopped it.
    pub(crate) setup_failure: Option<Failure>,
    /// The rank of the node that failed first in the last run.
    pub(crate) failed_node: Option<u32>,
    /// The names of the last run's nodes.
    pub(crate) nodes: Option<String>,
    /// The last sample of each node, once the last run has ended.
    pub(crate) last_samples: Vec<NodeSamples>,
}

/// The holder of an attempt's claim, which decides whether a copy of the attempt may run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Claim {
    /// Only the native job with this id may run the command.
    Owner(String),
    /// The gateway took the claim first, so no job may run the command.
    Stopped,
}

/// The wrapper's record of one run of the command.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunRecord {
    /// How often the job had been requeued before this run.
    pub(crate) restart: u32,
    pub(crate) started_at: Timestamp,
    /// When the wrapper received SIGTERM. After that, even exit code 0 does not mean that the work is done.
    pub(crate) signalled_at: Option<Timestamp>,
    pub(crate) exit: Option<ExitRecord>,
}

/// The wrapper's record of the command's end.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ExitRecord {
    pub(crate) at: Timestamp,
    pub(crate) code: i32,
    /// The number of bytes that the log has when it is complete.
    pub(crate) log_size: u64,
}

impl AttemptDirectories {
    /// Parses the reply to `FileChannel::read_attempt_files`. Any error output fails the whole read, because a file that
    /// could not be read must not be taken for one that does not exist.
    pub(crate) fn parse(reply: &Reply, scheduler: &dyn Scheduler) -> Result<Self, ClusterError> {
        if reply.exit_code != 0 || !reply.stderr.is_empty() {
            return Err(reply.to_error());
        }

        let text = reply.text();
        let mut lines = text.lines();
        let read_at = lines.next().and_then(parse_epoch);
        let read_at = read_at.ok_or_else(|| invalid_reply("the login host did not report its time"))?;

        let mut by_attempt = HashMap::<String, AttemptFiles>::new();
        for (name, line) in lines.filter_map(|line| line.split_once(' ')) {
            by_attempt.entry(name.to_owned()).or_default().add_line(line, scheduler);
        }
        Ok(Self { read_at, by_attempt })
    }
}

impl AttemptFiles {
    /// Adds a line of the form `KIND TEXT`. A garbled line, such as a full disk leaves, is ignored.
    fn add_line(&mut self, line: &str, scheduler: &dyn Scheduler) {
        let Some((kind, text)) = line.split_once(' ') else { return };
        match kind {
            "claim" if text == "stopped" => self.claim = Some(Claim::Stopped),
            "claim" => self.claim = Some(Claim::Owner(text.to_owned())),
            "start" if let Some(run) = RunRecord::parse_start(text) => {
                self.last_run = Some(run);
                self.failed_node = None;
                self.last_samples.clear();
            }
            "nodes" => self.nodes = Some(text.to_owned()),
            "sample" if let Some((rank, line)) = text.split_once(' ') => {
                self.last_samples
                    .extend(rank.parse().ok().and_then(|rank| NodeSamples::parse(rank, line.lines())));
            }
            "failed-node" => self.failed_node = text.parse().ok(),
            "signal" if let Some(run) = &mut self.last_run => {
                run.signalled_at = Some(parse_epoch(text).unwrap_or(run.started_at));
            }
            "exit" if let Some(run) = &mut self.last_run => run.exit = ExitRecord::parse(line),
            "has" if text == "scheduler.log" => self.has_scheduler_log = true,
            "unready" if let Some((cause, message)) = text.split_once(' ') => {
                let cause = match cause {
                    "image" => Cause::Image,
                    "time_limit" => Cause::TimeLimit,
                    _ => Cause::Environment,
                };
                self.setup_failure = Some(Failure::new(cause, last_lines(message)));
            }
            // A notice about memory is final, because a scheduler may follow it with a plain "cancelled".
            "note" if !self.ran_out_of_memory() => {
                self.notice = parse_out_of_memory(text).or_else(|| scheduler.parse_notice(text));
            }
            _ => {}
        }
    }

    fn ran_out_of_memory(&self) -> bool {
        matches!(&self.notice, Some(EndReason::Failed(Failure { cause: Cause::OutOfMemory, .. })))
    }
}

impl RunRecord {
    /// Parses the `RESTART TIME` that follows `start` in the file `status`.
    fn parse_start(text: &str) -> Option<Self> {
        let (restart, time) = text.split_once(' ')?;
        Some(Self {
            restart: restart.parse().ok()?,
            started_at: parse_epoch(time)?,
            signalled_at: None,
            exit: None,
        })
    }
}

impl ExitRecord {
    /// Parses the line `exit TIME CODE LOG_SIZE` of the file `status`.
    pub(crate) fn parse(line: &str) -> Option<Self> {
        let fields: Vec<&str> = line.split(' ').collect();
        let ["exit", time, code, log_size] = fields[..] else { return None };
        Some(Self { at: parse_epoch(time)?, code: code.parse().ok()?, log_size: log_size.parse().ok()? })
    }
}

fn parse_out_of_memory(notice: &str) -> Option<EndReason> {
    let is_about_memory = contains_any(&notice.to_ascii_lowercase(), &OUT_OF_MEMORY_PHRASES);
    is_about_memory.then(|| EndReason::out_of_memory_with(notice))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wording_of_a_memory_kill_is_recognised() {
        for notice in [
            "slurmstepd: error: Exceeded job memory limit",
            "slurmstepd: error: StepId=7.batch exceeded virtual memory limit (9 > 8), being killed",
            "Cgroup memsw limit exceeded: Killed process 41 (python)",
        ] {
            let reason = parse_out_of_memory(notice);
            assert!(matches!(reason, Some(EndReason::Failed(Failure { cause: Cause::OutOfMemory, .. }))));
        }
    }
}
