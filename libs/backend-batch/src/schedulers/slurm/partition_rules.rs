//! Works out who may use each partition, and what it allows one job.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::access::{AccessList, Accounting, JobLimits, QueueRules, SiteAccess};

use super::{config::SlurmConfig, nodes::Node};

/// From this release on, `AllowAccounts` and `DenyAccounts` also apply to subaccounts.
const FIRST_RELEASE_WITH_SUBACCOUNT_RULES: u32 = 23;

pub(super) fn site_access(nodes: &[Node], config: &SlurmConfig) -> SiteAccess {
    let outranked = outranked_partitions(nodes, config);
    let mut queues = BTreeMap::new();
    for node in nodes {
        let name = node.partition.as_str();
        if !queues.contains_key(name) {
            let rules = QueueRules {
                is_outranked: outranked.contains(name),
                max_time: node.max_time,
                ..rules(name, config)
            };
            queues.insert(name.to_owned(), rules);
        }
    }

    let release = config.cluster_value("slurm_version").split('.').next().and_then(|year| year.parse().ok());
    SiteAccess {
        queues,
        accounting: accounting(config),
        accounting_cluster: config.cluster_value("clustername").to_owned(),
        account_rules_cover_subaccounts: release >= Some(FIRST_RELEASE_WITH_SUBACCOUNT_RULES),
        ..SiteAccess::default()
    }
}

fn accounting(config: &SlurmConfig) -> Accounting {
    let enforced = config.cluster_value("accountingstorageenforce");
    if !config.cluster_value("accountingstoragetype").ends_with("slurmdbd") {
        Accounting::Unused
    } else if enforced.contains("limits") {
        Accounting::LimitsEnforced
    } else if enforced.contains("associations") {
        Accounting::AssociationsEnforced
    } else {
        Accounting::Recorded
    }
}

fn rules(partition: &str, config: &SlurmConfig) -> QueueRules {
    let value = |name| config.value(partition, name);
    let count = |name| value(name).parse::<u32>().ok();
    let (memory_per_node, memory_per_cpu) = config.memory_limits(partition);

    QueueRules {
        // Jobs never run as root.
        users: if value("rootonly") == "yes" { AccessList::Only(BTreeSet::new()) } else { AccessList::All },
        groups: access_list(value("allowgroups"), ""),
        accounts: access_list(value("allowaccounts"), value("denyaccounts")),
        qos: access_list(value("allowqos"), value("denyqos")),
        partition_qos: Some(value("qos")).filter(|name| !["", "n/a"].contains(name)).map(String::from),
        needs_reservation: value("reqresv") == "yes",
        limits: JobLimits {
            nodes: count("maxnodes"),
            min_nodes: count("minnodes").filter(|nodes| *nodes > 1),
            cpus_per_node: count("maxcpuspernode"),
            memory_per_node,
            memory_per_cpu,
            ..JobLimits::default()
        },
        ..QueueRules::default()
    }
}

/// Slurm ignores the list of denied names if there is a list of allowed ones.
fn access_list(allowed: &str, denied: &str) -> AccessList {
    let names = |list: &str| list.split(',').map(String::from).collect();
    match (allowed, denied) {
        ("" | "all", "") => AccessList::All,
        ("" | "all", _) => AccessList::Except(names(denied)),
        _ => AccessList::Only(names(allowed)),
    }
}

/// Lists the partitions whose jobs can be preempted by those of another.
///
/// Every partition shows the cluster's `PreemptMode` unless it has its own. The mode therefore matters only where a
/// partition of a higher tier has some of the same nodes.
fn outranked_partitions<'a>(nodes: &'a [Node], config: &SlurmConfig) -> BTreeSet<&'a str> {
    if !config.cluster_value("preempttype").ends_with("partition_prio") {
        return BTreeSet::new();
    }

    let mut highest_tiers = BTreeMap::<&str, u32>::new();
    for node in nodes {
        let highest = highest_tiers.entry(&node.name).or_default();
        *highest = config.priority_tier(&node.partition).max(*highest);
    }

    let is_outranked = |node: &&Node| {
        let mode = config.value(&node.partition, "preemptmode");
        mode.split(',').any(|action| ["cancel", "requeue", "suspend"].contains(&action))
            && highest_tiers.get(node.name.as_str()) > Some(&config.priority_tier(&node.partition))
    };
    nodes.iter().filter(is_outranked).map(|node| node.partition.as_str()).collect()
}
