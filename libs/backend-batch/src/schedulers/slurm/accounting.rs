//! Asks `sacctmgr` for users' associations and for the site's QOS, and parses its answers.

use std::collections::{BTreeMap, BTreeSet};

use tolvo_model::{
    ByteSize,
    access::{Association, JobLimits, Qos, SiteAccess},
    names::UnixUser,
};

use crate::{
    scheduler::AccountingAnswer,
    time::parse_time_limit,
    transport::{Reply, SchedulerQuery},
};

/// Slurm gives a job this QOS if its association has several and no default.
const FALLBACK_QOS: &str = "normal";
/// Accounts form a tree. This bound only keeps a garbled listing from causing an endless loop.
const MAX_ACCOUNT_DEPTH: usize = 32;

pub(super) fn queries(site: &SiteAccess, users: &[UnixUser]) -> Vec<SchedulerQuery> {
    let cluster = &site.accounting_cluster;
    let names: Vec<&str> = users.iter().map(UnixUser::as_str).collect();
    let mut queries = vec![
        SchedulerQuery::with_format("associations", format!("{cluster} {}", names.join(","))),
        SchedulerQuery::new("qos"),
    ];
    if site.account_rules_cover_subaccounts && site.queues.values().any(|rules| !rules.accounts.admits_all())
    {
        queries.push(SchedulerQuery::with_format("accounts", cluster.clone()));
    }
    queries
}

pub(super) fn parse(replies: &[Reply]) -> Option<AccountingAnswer> {
    let texts: Option<Vec<_>> =
        replies.iter().map(|reply| Some(reply.require_success().ok()?.text())).collect();
    let texts = texts?;
    let [associations, qos, accounts @ ..] = &texts[..] else { return None };
    let parents: BTreeMap<&str, &str> =
        accounts.iter().flat_map(|text| text.lines()).filter_map(|line| line.split_once('|')).collect();

    let mut answer = AccountingAnswer { associations: BTreeMap::new(), qos: parse_qos(qos) };
    for (user, association) in associations.lines().filter_map(|line| parse_association(line, &parents)) {
        answer.associations.entry(user).or_default().push(association);
    }
    Some(answer)
}

fn split<const N: usize>(line: &str) -> Option<[&str; N]> {
    line.split('|').collect::<Vec<_>>().try_into().ok()
}

fn parse_association(line: &str, parents: &BTreeMap<&str, &str>) -> Option<(UnixUser, Association)> {
    let [user, default_account, account, partition, qos, default_qos, max_wall, per_job, per_node] =
        split(line)?;
    if account.is_empty() {
        return None;
    }

    let qos: Vec<String> =
        qos.split(',').filter(|name| !name.is_empty()).map(str::to_ascii_lowercase).collect();
    let default_qos = match (default_qos, &qos[..]) {
        ("", [only]) => only.clone(),
        ("", _) => FALLBACK_QOS.to_owned(),
        (name, _) => name.to_ascii_lowercase(),
    };
    let parent_of = |name: &str| parents.get(name).copied().filter(|parent| !parent.is_empty());
    let ancestors = std::iter::successors(parent_of(account), |name| parent_of(name));

    let association = Association {
        account: account.to_ascii_lowercase(),
        parents: ancestors.take(MAX_ACCOUNT_DEPTH).map(str::to_ascii_lowercase).collect(),
        is_default: account == default_account,
        partition: (!partition.is_empty()).then(|| partition.to_owned()),
        qos,
        default_qos,
        limits: parse_limits(max_wall, per_job, per_node),
    };
    Some((user.parse().ok()?, association))
}

fn parse_qos(listing: &str) -> BTreeMap<String, Qos> {
    let rows: Vec<[&str; 8]> = listing.lines().filter_map(split).collect();
    let preempted: BTreeSet<&str> =
        rows.iter().flat_map(|[_, _, preempts, ..]| preempts.split(',')).collect();

    let mut by_name = BTreeMap::new();
    for [name, flags, _, preempt_mode, max_wall, per_job, per_node, per_user] in rows {
        let has_flag = |wanted: &str| flags.split(',').any(|flag| flag.eq_ignore_ascii_case(wanted));
        let qos = Qos {
            // One job cannot have more than all of its user's jobs together.
            limits: parse_limits(max_wall, per_job, per_node).and(parse_limits("", per_user, "")),
            overrides_partition_qos: has_flag("OverPartQOS"),
            overrides_partition_time: has_flag("PartitionTimeLimit"),
            overrides_partition_max_nodes: has_flag("PartitionMaxNodes"),
            overrides_partition_min_nodes: has_flag("PartitionMinNodes"),
            is_preemptible: preempted.contains(name) && !preempt_mode.eq_ignore_ascii_case("off"),
        };
        // The limits of a relative QOS are percentages of a partition, so only its time limit is an amount.
        let limits = if has_flag("Relative") { parse_limits(max_wall, "", "") } else { qos.limits };
        by_name.insert(name.to_ascii_lowercase(), Qos { limits, ..qos });
    }
    by_name
}

/// `per_job` and `per_node` are lists such as `cpu=64,gres/gpu=4,mem=250G`.
fn parse_limits(max_wall: &str, per_job: &str, per_node: &str) -> JobLimits {
    fn amount<'a>(list: &'a str, name: &str) -> Option<&'a str> {
        list.split(',').find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
    }
    let count = |list: &str, name: &str| amount(list, name)?.parse::<u32>().ok();
    let memory = |list: &str| {
        let size = amount(list, "mem")?;
        // Slurm's units are binary, and a plain number is in mebibytes.
        size.parse().map(ByteSize::from_mib).ok().or_else(|| format!("{size}i").parse().ok())
    };

    JobLimits {
        time: parse_time_limit(max_wall),
        nodes: count(per_job, "node"),
        cpus: count(per_job, "cpu"),
        cpus_per_node: count(per_node, "cpu"),
        memory: memory(per_job),
        memory_per_node: memory(per_node),
        gpus: count(per_job, "gres/gpu"),
        gpus_per_node: count(per_node, "gres/gpu"),
        ..JobLimits::default()
    }
}

#[cfg(test)]
mod tests {
    use tolvo_model::Timespan;

    use super::*;
    use crate::testing::reply;

    #[test]
    fn associations_and_qos_are_parsed_with_their_defaults_and_limits() {
        let associations = "alice|lab|lab||normal,long||03:00:00|gres/gpu:a100=1,gres/gpu=2|\n\
                            alice|lab|course|teach|short||||\n\
                            dave||||||||\n";
        let qos = "normal|DenyOnLimit|scavenge|cluster|1-00:00:00|cpu=64,mem=1.50T|mem=250G|cpu=32\n\
                   scavenge|OverPartQOS,PartitionTimeLimit||cluster||||\n\
                   half|Relative||cluster||cpu=50||\n";
        let accounts = "root|\nphysics|root\nlab|physics\n";
        let answer = parse(&[associations, qos, accounts].map(|text| reply(0, text, ""))).unwrap();

        assert_eq!(answer.associations.len(), 1);
        let [lab, course] = &answer.associations["alice"][..] else { panic!("alice has two associations") };
        assert_eq!((lab.is_default, lab.default_qos.as_str()), (true, "normal"));
        assert_eq!(lab.parents, ["physics", "root"]);
        assert_eq!((lab.limits.time, lab.limits.gpus), (Some(Timespan::from_secs(3 * 3600)), Some(2)));
        assert_eq!((course.is_default, course.default_qos.as_str()), (false, "short"));
        assert_eq!(course.partition.as_deref(), Some("teach"));

        let expected = JobLimits {
            time: Some(Timespan::from_secs(86_400)),
            cpus: Some(32),
            memory: Some(ByteSize::from_gib(1536)),
            memory_per_node: Some(ByteSize::from_gib(250)),
            ..JobLimits::default()
        };
        assert_eq!(answer.qos["normal"], Qos { limits: expected, ..Qos::default() });
        let scavenge = &answer.qos["scavenge"];
        assert!(
            scavenge.is_preemptible && scavenge.overrides_partition_qos && scavenge.overrides_partition_time
        );
        assert!(answer.qos["half"].limits.is_unlimited());
    }

    #[test]
    fn a_database_that_does_not_answer_gives_no_result() {
        assert!(parse(&[reply(1, "", "Connection refused"), reply(0, "", "")]).is_none());
    }
}
