//! Ranking, holding and the order of jobs, on DGX nodes whose slices share one node.

use serde_json::json;
use tolvo_model::{
    ClusterKind, ReasonCode, Timespan, Verdict, WaitReason,
    cluster::Drain,
    identity::RunAs,
    observation::{NativePhase, SubmitError, SubmitOutcome},
    policy::IdentityMapping,
    pool::Pool,
    record::TaskStage,
    transition::Fact,
};

use super::{
    jobs::{ada, gaudi, requesting, slice, with_field},
    world::{HOUR, World, default_hold_limit, pool},
};

#[test]
fn starting_now_comes_first_then_size_then_wait_then_weight() {
    let mut world = World::with_dgx_clusters(&["a", "b", "c"]);
    let best = |world: &World| {
        let best = world.best_candidate(requesting(json!({"min_memory": "8Gi"})));
        format!("{}/{} {}", best.cluster, best.pool, best.verdict)
    };
    world.policy("b").weight = 2;
    assert_eq!(best(&world), "b/prod10 now");

    world.set_free_devices("b", "prod10", 0, 3);
    assert_eq!(best(&world), "a/prod10 now");

    world.set_free_devices("a", "prod10", 0, 3);
    world.set_free_devices("c", "prod10", 0, 2);
    assert_eq!(best(&world), "b/prod40 now");

    for cluster in ["a", "b", "c"] {
        world.set_free_devices(cluster, "prod40", 0, 1);
        world.set_free_devices(cluster, "prod80", 0, 1);
    }
    assert_eq!(best(&world), "c/prod10 later");
}

#[test]
fn a_burst_spreads_and_does_not_pile_onto_one_free_slice() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    for mig in ["3g.40gb", "3g.40gb", "3g.40gb", "1g.10gb", "1g.10gb"] {
        world.accept("vision", slice(mig, "1h"));
    }
    let placed = ["a/prod40", "b/prod40", "held", "a/prod10", "b/prod10"];
    assert_eq!(world.dispatch_round(), placed);

    world.observe(0, NativePhase::Running);
    assert_eq!(
        world.dispatch_round(),
        placed,
        "the inventory is older than the job, and still shows its slice as free"
    );
}

#[test]
fn a_node_that_is_set_aside_takes_only_a_job_that_ends_in_time() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.reserve_node("a");
    let verdict = |time| {
        let best = world.best_candidate(slice("1g.10gb", time));
        (best.verdict, best.reasons.first().map(|reason| reason.code))
    };
    assert_eq!(
        [verdict("2h"), verdict("50m")],
        [(Verdict::Later, Some(ReasonCode::SetAside)), (Verdict::Now, None)]
    );
}

#[test]
fn a_cluster_that_is_down_or_overdue_is_passed_over_until_it_answers() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.status("a").outage = Some("no route".into());
    assert_eq!(world.chosen_pool(slice("1g.10gb", "1h")), "b/prod10");

    world.status("a").outage = None;
    world.status("a").stale_at = Some(world.now);
    assert_eq!(world.chosen_pool(slice("1g.10gb", "1h")), "b/prod10");

    world.status("a").stale_at = None;
    assert_eq!(world.chosen_pool(slice("1g.10gb", "1h")), "a/prod10");
}

#[test]
fn a_new_job_waits_for_an_outdated_load_to_be_read_again_but_only_briefly() {
    let held = || {
        let mut world = World::with_dgx_clusters(&["a"]);
        world.status("a").is_load_outdated = true;
        world.accept("vision", slice("1g.10gb", "1h"));
        world.dispatch_round();
        assert_eq!(world.task(0).waiting().unwrap().message, "asking a what is free");
        world
    };

    let mut answered = held();
    answered.status("a").is_load_outdated = false;
    let mut silent = held();
    silent.now += std::time::Duration::from_secs(3);
    for mut world in [answered, silent] {
        world.dispatch_round();
        assert!(world.task(0).assignment().is_some());
    }
}

#[test]
fn a_job_is_held_until_its_slice_is_free_or_the_hold_limit_has_passed() {
    let held = || {
        let mut world = World::with_dgx_clusters(&["a"]);
        world.set_free_devices("a", "prod40", 0, 99);
        world.accept("vision", slice("3g.40gb", "1h"));
        assert_eq!(world.dispatch_round(), ["held"]);
        world
    };
    let changes: [fn(&mut World); 4] = [
        |world| world.set_free_devices("a", "prod40", 1, 0),
        |world| world.now += default_hold_limit(),
        |world| world.policy("a").hold_limit = Timespan::from_secs(0),
        |world| world.pools("a")[1].load.shares_nodes = false,
    ];
    for change in changes {
        let mut world = held();
        change(&mut world);
        assert_eq!(world.dispatch_round(), ["a/prod40"]);
    }
}

#[test]
fn projects_get_devices_by_their_share_and_jobs_by_priority_then_age() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.set_free_devices("a", "prod10", 5, 1);
    for (project, priority) in
        [("vision", 0), ("vision", 1), ("vision", 1)].into_iter().chain([("big", 0); 5])
    {
        world.accept(project, with_field(slice("1g.10gb", "1h"), "priority", json!(priority)));
    }
    let placed: Vec<bool> = world.dispatch_round().iter().map(|summary| summary != "held").collect();
    assert_eq!(placed, [false, true, false, true, true, true, true, false]);
}

#[test]
fn small_jobs_pass_a_large_one_but_not_for_ever() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.set_free_devices("a", "prod10", 3, 99);
    world.accept("vision", requesting(json!({"mig": "1g.10gb", "count": 4})));
    world.accept("vision", slice("1g.10gb", "1h"));
    assert_eq!(world.dispatch_round(), ["held", "a/prod10"]);

    world.now += default_hold_limit() / 2;
    world.accept("big", with_field(slice("1g.10gb", "1h"), "priority", json!(1)));
    assert_eq!(world.dispatch_round(), ["held", "a/prod10", "held"]);
}

#[test]
fn a_refused_job_tries_the_next_pool_and_fails_with_the_first_refusal() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.accept("vision", slice("1g.10gb", "1h"));
    for pool in ["a/prod10", "b/prod10"] {
        assert_eq!(world.dispatch_round(), [pool]);
        world.begin_attempt(0);
        world.record_fact(
            0,
            Fact::Submitted(SubmitOutcome::NotTaken(SubmitError::Refused(format!("not in {pool}")))),
        );
    }
    world.dispatch_round();
    let TaskStage::Ended(ending) = &world.task(0).stage else { panic!("{:?}", world.task(0)) };
    assert_eq!(ending.failure().unwrap().message, "not in a/prod10");
}

#[test]
fn a_namespace_has_its_declared_size_within_its_quota_less_our_own_jobs() {
    let mut world = World::new();
    let access = RunAs::Namespace { namespace: "ns".into(), queue: None };
    world.grant("eks").identity = IdentityMapping::Shared(access.clone());
    let free = |world: &World| {
        world
            .ledger()
            .capacity(&"eks".parse().unwrap(), &"gaudi".parse().unwrap(), Some(&access))
            .unwrap()
            .free_devices
    };
    world.accept("vision", gaudi(2));
    world.dispatch_round();
    assert_eq!(free(&world), 6);

    world.inventory("eks").quotas.insert("ns".into(), [(String::new(), 3000)].into());
    assert_eq!(free(&world), 1);
    assert_eq!(world.best_candidate(gaudi(2)).reasons[0].code, ReasonCode::Quota);
}

#[test]
fn a_short_job_is_not_held_behind_a_queue_that_backfill_lets_it_pass() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.reserve_node("a");
    world.pools("a")[0].load.waiting_devices = 10;
    world.accept("vision", slice("1g.10gb", "2h"));
    world.accept("vision", slice("1g.10gb", "50m"));
    assert_eq!(world.dispatch_round(), ["held", "a/prod10"]);
}

#[test]
fn jobs_do_not_pile_up_in_slurm_while_their_node_is_down() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.pools("a")[1].nodes_up = 0;
    world.accept("vision", slice("3g.40gb", "1h"));
    assert_eq!(world.dispatch_round(), ["held"]);
}

#[test]
fn a_held_job_is_told_what_it_is_held_for() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.now += HOUR * 1000;
    world.set_free_devices("a", "prod10", 3, 99);
    world.pools("a")[1].nodes_up = 0;
    world.accept("vision", requesting(json!({"mig": "1g.10gb", "count": 4})));
    world.dispatch_round();
    world.now += default_hold_limit() / 2;
    world.accept("vision", slice("1g.10gb", "1h"));
    world.accept("vision", slice("3g.40gb", "1h"));
    world.dispatch_round();
    for (job, expected) in
        ["until 1g.10gb:4 is free", "kept for an older job", "a node of its pool"].iter().enumerate()
    {
        let message = world.task(job).waiting().unwrap().message;
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn only_a_job_that_needs_several_devices_comes_before_a_higher_priority() {
    for (nodes, expected) in [(1, ["held", "a/prod10"]), (2, ["held", "held"])] {
        let mut world = World::with_dgx_clusters(&["a"]);
        world.pools("a")[0].nodes = 2;
        world.set_free_devices("a", "prod10", 0, 99);
        world.accept("vision", json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "nodes": nodes}}));
        world.dispatch_round();
        world.now += default_hold_limit() / 2;
        world.set_free_devices("a", "prod10", 1, 99);
        world.accept("vision", with_field(slice("1g.10gb", "1h"), "priority", json!(1)));
        assert_eq!(world.dispatch_round(), expected);
    }
}

#[test]
fn a_job_is_held_while_its_cluster_is_drained_or_its_owner_is_no_member() {
    let mut drained = World::with_dgx_clusters(&["a"]);
    drained.status("a").drain = Some(Drain { reason: "an upgrade".into(), since: drained.now });
    drained.accept("vision", slice("1g.10gb", "1h"));

    let mut owner_removed = World::with_dgx_clusters(&["a"]);
    owner_removed.accept("vision", slice("1g.10gb", "1h"));
    owner_removed.jobs[0].submission.member_as = vec![ada().user];
    for (mut world, reason) in [(drained, WaitReason::ClusterDrained), (owner_removed, WaitReason::OnHold)] {
        world.dispatch_round();
        assert_eq!(world.task(0).waiting().unwrap().reason, reason);
    }
}

#[test]
fn the_most_suitable_pool_is_taken_unless_it_is_closed_or_has_no_node_up() {
    type WorldChange = fn(&mut World);
    let changes: [(WorldChange, &str); 3] = [
        (|_| (), "farm/usual"),
        (|world| world.status("farm").outage = Some("no route".into()), "dgx/cpu"),
        (|world| world.pools("farm").iter_mut().for_each(|pool| pool.nodes_up = 0), "dgx/cpu"),
    ];
    for (change, expected) in changes {
        let mut world = World::new();
        let usual = Pool { is_default: true, ..pool("usual", json!({})) };
        world.add_cluster("farm", ClusterKind::Slurm, vec![pool("other", json!({})), usual]);
        change(&mut world);
        assert_eq!(world.chosen_pool(json!({})), expected);
    }
}

#[test]
fn a_cpu_job_waits_for_a_cpu_pool_and_leaves_accelerator_nodes_free() {
    let mut world = World::new();
    world.add_cluster("farm", ClusterKind::Slurm, vec![pool("plain", json!({"cpus_per_node": 1}))]);
    world.node("farm").cpus = Some(0);
    assert_eq!(world.chosen_pool(json!({})), "farm/plain");
}

#[test]
fn the_project_that_holds_less_goes_first() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.accept("vision", requesting(json!({"mig": "1g.10gb", "count": 2})));
    world.accept("speech", slice("1g.10gb", "1h"));
    world.dispatch_round();
    for project in ["vision", "speech"] {
        world.accept(project, slice("3g.40gb", "1h"));
    }
    assert_eq!(world.dispatch_round()[2..], ["held", "a/prod40"]);
}
