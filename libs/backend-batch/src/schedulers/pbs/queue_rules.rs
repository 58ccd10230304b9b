//! Works out who may use a queue, and what it allows one job.

use std::collections::BTreeSet;

use tolvo_model::access::{AccessList, JobLimits, QueueRules};

use super::records::{Record, parse_size};

pub(super) fn parse(server: &Record, queue: &Record) -> QueueRules {
    // A queue's own limit replaces the server's.
    let maximum = |resource: &str| {
        let name = format!("resources_max.{resource}");
        queue.first(&name).or_else(|| server.first(&name))
    };
    let max_count = |resource: &str| maximum(resource)?.parse::<u32>().ok();

    QueueRules {
        users: access_list(queue, "acl_user_enable", "acl_users", str::to_owned),
        groups: access_list(queue, "acl_group_enable", "acl_groups", str::to_lowercase),
        admits_user_or_group: queue.is_true("acl_logic_or") || server.is_true("acl_logic_or"),
        limits: JobLimits {
            nodes: max_count("nodect"),
            min_nodes: queue.number("resources_min.nodect").filter(|nodes| *nodes > 1),
            cpus: max_count("ncpus").or_else(|| max_count("procct")),
            memory: maximum("mem").and_then(parse_size),
            gpus: max_count("ngpus"),
            ..JobLimits::default()
        },
        ..QueueRules::default()
    }
}

/// Parses a list of entries `[+|-]NAME[@HOST]`. An entry without a name says whether everybody else is admitted.
///
/// The submitting host is not known here. An entry for one host therefore counts if it admits, and is ignored if it
/// denies, which leaves the decision to PBS.
fn access_list(queue: &Record, switch: &str, attribute: &str, normalize: fn(&str) -> String) -> AccessList {
    if !queue.is_true(switch) || queue.first(attribute).is_none() {
        return AccessList::All;
    }

    let mut admitted = BTreeSet::new();
    let mut denied = BTreeSet::new();
    let mut admits_others = false;
    for entry in queue.list(attribute).map(str::trim) {
        let (name, host) = entry.split_once('@').unwrap_or((entry, "*"));
        match (name.strip_prefix('-'), name.trim_start_matches('+')) {
            (Some(denied_name), _) if host == "*" => _ = denied.insert(normalize(denied_name)),
            (Some(_), _) => {}
            (None, "" | "*") => admits_others = true,
            (None, admitted_name) => _ = admitted.insert(normalize(admitted_name)),
        }
    }

    match (admits_others, &denied - &admitted) {
        (false, _) => AccessList::Only(admitted),
        (true, denied) if denied.is_empty() => AccessList::All,
        (true, denied) => AccessList::Except(denied),
    }
}
