//! Parses the queues that `qstat -Qf` lists.

use tolvo_model::{Timespan, access::QueueRules};

use super::{queue_rules, records::Record};
use crate::time::parse_time_limit;

pub(super) struct Queue {
    pub(super) name: String,
    pub(super) is_default: bool,
    pub(super) waiting_jobs: Option<u32>,
    /// The queues to which a routing queue passes its jobs.
    pub(super) destinations: Vec<String>,
    pub(super) max_time: Option<Timespan>,
    pub(super) default_time: Option<Timespan>,
    pub(super) rules: QueueRules,
}

/// Returns the queues that users can submit to. A disabled queue is included, because that only delays a job.
pub(super) fn parse(server: &Record, listing: &str) -> Vec<Queue> {
    let mut records = Record::parse_all("Queue: ", listing);
    records.retain(|queue| !queue.is_true("from_route_only"));

    let first_enabled = records.iter().find(|queue| queue.is_true("enabled"));
    let default_queue = server.first("default_queue").or(first_enabled.map(|queue| queue.title.as_str()));

    let parse_queue = |queue: &Record| {
        let time_limit = |name| queue.first(name).or(server.first(name)).and_then(parse_time_limit);
        Queue {
            name: queue.title.clone(),
            is_default: Some(queue.title.as_str()) == default_queue,
            waiting_jobs: queue.first("state_count").and_then(parse_queued_count),
            destinations: queue.list("route_destinations").map(String::from).collect(),
            max_time: time_limit("resources_max.walltime"),
            default_time: time_limit("resources_default.walltime"),
            rules: queue_rules::parse(server, queue),
        }
    };
    records.iter().map(parse_queue).collect()
}

/// Finds the number of queued jobs in a value such as `Transit:0 Queued:3 Held:0`.
fn parse_queued_count(state_counts: &str) -> Option<u32> {
    state_counts.split(' ').find_map(|count| count.strip_prefix("Queued:")?.parse().ok())
}
