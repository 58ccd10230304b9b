//! Parses the running and pending jobs of all users, to measure the load. No name of a user or a job is requested.

use tolvo_formats::slurm;
use tolvo_model::Timestamp;

use super::{format::split_fields, hostlist};
use crate::time::{parse_epoch, parse_time_limit};

pub(super) const FIELDS: [&str; 15] = [
    "Partition",
    "State",
    "NodeList",
    "SchedNodes",
    "EligibleTime",
    "StartTime",
    "EndTime",
    "TimeLimit",
    "NumCPUs",
    "NumTasks",
    "tres-per-node",
    "tres-per-job",
    "tres-per-task",
    "Reason",
    "Feature",
];
/// The run time that is assumed for a job with no time limit.
const DEFAULT_RUN_SECONDS: u64 = 24 * 3600;

/// A job that uses resources, or waits for nothing but resources.
pub(super) struct QueuedJob<'a> {
    pub(super) partitions: Vec<&'a str>,
    /// The nodes that the job runs on, or that backfill has chosen for it.
    pub(super) nodes: Vec<String>,
    pub(super) devices: Option<GresRequest<'a>>,
    pub(super) cpus: u32,
    /// The job's time limit.
    pub(super) seconds: u64,
    pub(super) state: QueueState,
    constraint: &'a str,
}

impl QueuedJob<'_> {
    /// Lists the features that each of the job's nodes must have. A constraint with alternatives gives none.
    pub(super) fn required_features(&self) -> impl Iterator<Item = &str> {
        let is_plain = !self.constraint.contains(['|', '(', '[', '*', '!']);
        self.constraint.split(['&', ',']).filter(move |name| is_plain && !name.is_empty())
    }
}

/// The accelerators that a job has asked for.
#[derive(Clone, Copy)]
pub(super) struct GresRequest<'a> {
    /// The name as the job gives it, which may lack a type.
    pub(super) name: &'a str,
    pub(super) count: u32,
}

#[derive(Clone, Copy)]
pub(super) enum QueueState {
    Running {
        ends_at: Option<Timestamp>,
    },
    Waiting {
        /// Whether the job is at the head of its queue, which Slurm shows with the reason `Resources`.
        is_first: bool,
        eligible_since: Option<Timestamp>,
        expected_start: Option<Timestamp>,
    },
}

/// Leaves out the jobs that wait for something other than resources, because they do not compete for any.
pub(super) fn parse(squeue: &str) -> Vec<QueuedJob<'_>> {
    squeue.lines().filter_map(parse_job).collect()
}

fn parse_job(line: &str) -> Option<QueuedJob<'_>> {
    let [
        partitions,
        state,
        allocated_nodes,
        scheduled_nodes,
        eligible_time,
        start_time,
        end_time,
        time_limit,
        cpus,
        tasks,
        tres_per_node,
        tres_per_job,
        tres_per_task,
        reason,
        constraint,
    ] = split_fields(line)?;

    let is_running = state == "RUNNING";
    let state = if is_running {
        QueueState::Running { ends_at: parse_epoch(end_time) }
    } else if matches!(reason, "Resources" | "Priority" | "None" | "InvalidAccount")
        || reason.starts_with("Nodes required")
    {
        QueueState::Waiting {
            is_first: reason == "Resources",
            eligible_since: parse_epoch(eligible_time),
            expected_start: parse_epoch(start_time),
        }
    } else {
        return None;
    };

    let devices_of_all_tasks = || {
        let per_task = parse_gres_request(tres_per_task)?;
        Some(GresRequest { count: per_task.count.saturating_mul(tasks.parse().unwrap_or(1)), ..per_task })
    };
    Some(QueuedJob {
        partitions: partitions.split(',').collect(),
        nodes: hostlist::expand(if is_running { allocated_nodes } else { scheduled_nodes }),
        devices: parse_gres_request(tres_per_node)
            .or_else(|| parse_gres_request(tres_per_job))
            .or_else(devices_of_all_tasks),
        cpus: cpus.parse().unwrap_or(1),
        seconds: parse_time_limit(time_limit).map_or(DEFAULT_RUN_SECONDS, |limit| limit.whole_secs()),
        state,
        constraint,
    })
}

/// Finds the first accelerator in a list of entries such as `gres:gpu:1g.10gb:2`, `gres/gpu=2` or `gres:gpu`.
fn parse_gres_request(list: &str) -> Option<GresRequest<'_>> {
    let entry = list.split(',').find(|entry| slurm::accelerator_kind(entry).is_some())?;
    let entry = entry.trim_start_matches("gres:").trim_start_matches("gres/");

    if let Some((name, count)) = entry.rsplit_once([':', '='])
        && let Ok(count) = count.parse()
    {
        return Some(GresRequest { name, count });
    }
    Some(GresRequest { name: entry, count: 1 })
}
