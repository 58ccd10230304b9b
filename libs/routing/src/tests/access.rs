//! Which pools a user's own account may use, and within which limits.

use std::sync::Arc;

use serde_json::{Value, json};
use tolvo_model::{
    ClusterKind, Timespan, Timestamp,
    access::{Observed, SiteAccess},
    identity::RunAs,
    policy::IdentityMapping,
    pool::Pool,
    software::Software,
};

use super::{
    jobs::{ada, sbatch, with_field},
    world::{HOUR, World, pool},
};

/// A Slurm cluster whose idle partitions have these rules, and a time limit of two days. The first is listed first, and
/// so wins a tie. Jobs run as `alice`, who is in the group `staff`. Her default account is `lab`.
fn world_with(partitions: &[(&str, Value)]) -> World {
    let partition = |name: &str| {
        let mut partition = pool(name, json!({"cpus_per_node": 64, "max_time": "2d"}));
        partition.address.queue = Some(name.to_owned());
        partition
    };
    let mut world = World::empty();
    world.add_cluster(
        "hpc",
        ClusterKind::Slurm,
        partitions.iter().map(|(name, _)| partition(name)).collect(),
    );
    world.grant("hpc").identity =
        IdentityMapping::Shared(RunAs::Unix { user: "alice".parse().unwrap(), account: None });
    world.allow_everywhere("*");

    let observed = |value: Value| json!({"value": value, "read_at": Timestamp::UNIX_EPOCH});
    let associations = json!([
        {"account": "lab", "parents": ["physics"], "is_default": true, "qos": ["normal", "long"], "default_qos": "normal"},
        {"account": "course", "qos": ["free"], "default_qos": "free", "limits": {"time": "1h"}},
    ]);
    let queues: serde_json::Map<_, _> =
        partitions.iter().map(|(name, rules)| (name.to_string(), rules.clone())).collect();
    let access = json!({
        "queues": queues,
        "accounting": "limits_enforced",
        "qos": {
            "normal": {"limits": {"time": "4h"}},
            "long": {"limits": {"time": "7d"}, "overrides_partition_time": true, "overrides_partition_qos": true},
            "brief": {"limits": {"time": "30m"}},
            "scavenge": {"is_preemptible": true},
        },
        "users": {"alice": {"groups": observed(json!(["staff"])), "associations": observed(json!({"listed": associations}))}},
        "polling_user": "tolvo",
    });
    world.inventory("hpc").access = serde_json::from_value(access).unwrap();
    world
}

fn access(world: &mut World) -> &mut SiteAccess {
    Arc::make_mut(&mut world.inventory("hpc").access)
}

fn with_options(options: Value) -> Value {
    json!({"native": {"slurm": options}})
}

fn naming(pool: &str) -> Value {
    json!({"placement": {"pools": [pool]}})
}

/// Lists what `tolvo clusters` would show. An opt-in pool is marked with `?`.
fn listed(world: &World) -> Vec<String> {
    world.with_router(|router| {
        let pools = router.usable_pools(&"hpc".parse().unwrap(), &ada());
        pools
            .iter()
            .map(|usable| format!("{}{}", usable.pool.name, if usable.is_opt_in { "?" } else { "" }))
            .collect()
    })
}

#[test]
fn a_job_goes_only_to_a_partition_that_admits_its_user() {
    for (rules, is_admitted) in [
        (json!({"accounts": {"only": ["astro"]}}), false),
        (json!({"accounts": {"only": ["physics"]}}), true),
        (json!({"accounts": {"except": ["physics", "course"]}}), false),
        (json!({"qos": {"only": ["urgent"]}}), false),
        (json!({"qos": {"except": ["free"]}}), true),
        (json!({"groups": {"only": ["admins"]}}), false),
        (json!({"groups": {"only": ["admins", "staff"]}}), true),
        (json!({"users": {"only": []}}), false),
        (json!({"users": {"only": ["alice"]}, "groups": {"only": ["admins"]}}), false),
        (
            json!({"users": {"only": ["bob"]}, "groups": {"only": ["staff"]}, "admits_user_or_group": true}),
            true,
        ),
        (json!({"needs_reservation": true}), false),
    ] {
        let world = world_with(&[("first", rules.clone()), ("open", json!({}))]);
        assert_eq!(world.chosen_pool(json!({})) == "hpc/first", is_admitted, "{rules}");
        assert_eq!(world.is_refused(naming("first")), !is_admitted, "{rules}");
        assert_eq!(listed(&world).len() == 2, is_admitted, "{rules}");
    }
}

#[test]
fn a_partition_that_needs_another_account_or_qos_is_a_last_resort_until_the_job_names_that() {
    for (rules, options, needed) in [
        (json!({"accounts": {"only": ["course"]}}), json!({"account": "course"}), "the account `course`"),
        (json!({"qos": {"only": ["long"]}}), json!({"qos": "long"}), "the QOS `long`"),
    ] {
        let world = world_with(&[("first", rules), ("open", json!({}))]);
        assert_eq!(world.chosen_pool(json!({})), "hpc/open");
        assert!(world.warnings(naming("first")).contains(needed), "{needed}");
        assert_eq!(world.chosen_pool(with_options(options)), "hpc/first");
        assert_eq!(listed(&world), ["first", "open"]);
    }

    let world = world_with(&[("course", json!({"needs_reservation": true}))]);
    assert_eq!(world.chosen_pool(with_options(json!({"reservation": "monday"}))), "hpc/course");
}

#[test]
fn the_default_time_is_within_the_limit_that_slurm_would_apply() {
    let time = |world: &World, options: Value| {
        world.assignment(with_options(options)).granted.time.unwrap().to_string()
    };

    let mut world = world_with(&[("open", json!({"max_time": "2d"}))]);
    assert_eq!(time(&world, json!({})), "4h");
    assert_eq!(time(&world, json!({"account": "course"})), "1h");
    assert_eq!(time(&world, json!({"qos": "long"})), "2d");

    let lasting = |time: &str, qos: &str| {
        with_field(with_options(json!({"qos": qos})), "resources", json!({"time": time}))
    };
    assert!(world.refusal(lasting("5h", "normal")).contains("the QOS `normal` is 4h"));
    assert_eq!(world.chosen_pool(lasting("5d", "long")), "hpc/open");

    access(&mut world).accounting = serde_json::from_value(json!("recorded")).unwrap();
    assert_eq!(time(&world, json!({})), "2d");

    let with_partition_qos = world_with(&[("debug", json!({"partition_qos": "brief"}))]);
    assert_eq!(time(&with_partition_qos, json!({})), "30m");
    assert_eq!(time(&with_partition_qos, json!({"qos": "long"})), "2d");
}

#[test]
fn the_scheduler_chooses_the_time_if_its_limits_cannot_be_read() {
    let mut world = world_with(&[("open", json!({}))]);
    assert!(!world.assignment(json!({})).address.omits_time);

    let alice = access(&mut world).users.get_mut("alice").unwrap();
    alice.associations.as_mut().unwrap().value = serde_json::from_value(json!("unreadable")).unwrap();
    let assignment = world.assignment(json!({}));
    assert!(assignment.address.omits_time);
    assert_eq!(assignment.granted.time, Some(Timespan::from_secs(2 * 86_400)));
    assert!(!world.assignment(json!({"resources": {"time": "1h"}})).address.omits_time);
}

#[test]
fn facts_that_are_missing_or_old_refuse_no_job() {
    for rules in [json!({"accounts": {"only": ["astro"]}}), json!({"groups": {"only": ["admins"]}})] {
        let partitions = [("closed", rules), ("open", json!({}))];
        let mut old = world_with(&partitions);
        old.now += HOUR;
        let mut missing = world_with(&partitions);
        access(&mut missing).users.clear();

        for world in [old, missing] {
            assert_eq!(world.chosen_pool(json!({})), "hpc/open");
            assert!(world.warnings(naming("closed")).contains("may not take the job"));
            assert_eq!(listed(&world), ["open"]);
        }
    }
}

#[test]
fn an_opt_in_pool_takes_only_jobs_that_name_it_or_its_queue() {
    let mut world = world_with(&[("debug", json!({})), ("open", json!({}))]);
    world.pools("hpc")[0].opt_in = Some(true);
    world.grant("hpc").pools = Some(vec!["debug".parse().unwrap(), "open".parse().unwrap()]);

    assert_eq!(world.chosen_pool(json!({})), "hpc/open");
    assert_eq!(world.chosen_pool(naming("debug")), "hpc/debug");
    assert_eq!(world.chosen_pool(sbatch("-p debug")), "hpc/debug");
    assert_eq!(listed(&world), ["debug?", "open"]);

    world.pools("hpc").pop();
    assert!(world.refusal(json!({})).contains("takes only jobs that name it"));
}

#[test]
fn a_preemptible_partition_is_opt_in_if_the_user_has_another() {
    let preemptible = || ("low", json!({"is_outranked": true}));
    let mut world = world_with(&[preemptible(), ("open", json!({}))]);
    assert_eq!(listed(&world), ["low?", "open"]);
    assert_eq!(world.chosen_pool(json!({})), "hpc/open");
    assert_eq!(world.chosen_pool(naming("low")), "hpc/low");

    let low = world.pools("hpc")[0].clone();
    world.pools("hpc")[0] = Pool { is_default: true, ..low.clone() };
    assert_eq!(world.chosen_pool(json!({})), "hpc/open");
    world.pools("hpc")[0] = Pool { opt_in: Some(false), ..low };
    assert_eq!(world.chosen_pool(json!({})), "hpc/low");

    let guest = world_with(&[preemptible(), ("condo", json!({"accounts": {"only": ["astro"]}}))]);
    assert_eq!(guest.chosen_pool(json!({})), "hpc/low");

    let by_qos = world_with(&[("low", json!({"qos": {"only": ["scavenge"]}})), ("open", json!({}))]);
    assert_eq!(by_qos.chosen_pool(with_options(json!({"qos": "scavenge"}))), "hpc/open");
}

#[test]
fn a_tool_that_the_polling_account_lacks_is_judged_by_the_users_own_account() {
    let mut world = world_with(&[("open", json!({}))]);
    let job = || json!({"image": "torch"});
    assert!(world.warnings(job()).contains("unless your account has its own"));

    let set_own = |world: &mut World, apptainer: bool| {
        let value = Software { apptainer, ..Software::default() };
        access(world).users.get_mut("alice").unwrap().software =
            Some(Observed { value, read_at: Timestamp::UNIX_EPOCH });
    };
    set_own(&mut world, true);
    assert_eq!(world.warnings(job()), "");
    set_own(&mut world, false);
    assert!(world.is_refused(job()));
    world.now += HOUR;
    assert!(!world.is_refused(job()));

    access(&mut world).polling_user = "alice".parse().ok();
    assert!(world.is_refused(job()));
}
