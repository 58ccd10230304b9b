//! When a job that is waiting in a cluster is moved to another pool.

use std::time::Duration;

use serde_json::json;
use tolvo_model::{
    Basis, Cause, PoolName, WaitReason, Waiting,
    observation::{NativePhase, StuckDeadline, WithdrawOutcome},
    pool::NodeCapacity,
    transition::Fact,
};

use super::{
    jobs::{requesting, slice, with_field},
    world::{HOUR, World, pending},
};

#[test]
fn moves_come_ever_more_slowly_and_then_stop() {
    let mut world = World::with_blocked_job(slice("1g.10gb", "2h"));
    let mut delays = Vec::new();
    for second in 0..3600 {
        world.now += Duration::from_secs(1);
        if world.dispatch_round() == ["moving"] {
            delays.push(second + 1 - delays.iter().sum::<u32>());
            world.record_fact(0, Fact::Withdrawn(WithdrawOutcome::NeverStarted));
            world.observe(0, pending(WaitReason::Priority, ""));
        }
    }
    assert_eq!(delays, [5, 20, 80]);
}

#[test]
fn a_job_stays_if_it_is_tied_or_nowhere_else_would_start_it() {
    let job = || slice("1g.10gb", "2h");
    let mut all_busy = World::with_blocked_job(job());
    all_busy.reserve_node("b");
    let mut unreachable = World::with_blocked_job(job());
    unreachable.status("a").outage = Some("no route".into());
    let has_workdir = World::with_blocked_job(with_field(job(), "workdir", json!("~/repo")));
    let names_cluster = World::with_blocked_job(with_field(job(), "placement", json!({"clusters": ["a"]})));

    for mut world in [has_workdir, names_cluster, all_busy, unreachable] {
        world.now += Duration::from_secs(60);
        assert_eq!(world.dispatch_round(), ["a/prod10"]);
    }
}

#[test]
fn a_job_moves_within_its_cluster_only_if_the_cause_does_not_apply_there() {
    use WaitReason::{Busy, CannotStart, NodesUnavailable, Quota};
    for (reason, shares_a_node, free, moves) in [
        (Quota, false, 10, false),
        (Busy, true, 0, true),
        (NodesUnavailable, true, 10, false),
        (NodesUnavailable, false, 10, true),
        (CannotStart, true, 10, true),
    ] {
        let mut world = World::with_dgx_clusters(&["a"]);
        let node = world.node("a").clone();
        if !shares_a_node {
            let alone = |pool: &PoolName| NodeCapacity { pools: vec![pool.clone()], ..node.clone() };
            world.inventory("a").nodes = node.pools.iter().map(alone).collect();
        }
        world.accept("vision", requesting(json!({"min_memory": "8Gi"})));
        assert_eq!(world.dispatch_round(), ["a/prod10"]);
        world.observe(0, pending(reason, ""));
        world.set_free_devices("a", "prod10", free, 9);
        world.now += HOUR;
        assert_eq!(world.dispatch_round() == ["moving"], moves, "{reason} {shares_a_node}");
    }
}

#[test]
fn a_job_that_its_scheduler_has_not_looked_at_moves_only_off_a_node_that_is_set_aside() {
    let mut world = World::with_blocked_job(slice("1g.10gb", "2h"));
    world.observe(0, pending(WaitReason::Scheduling, ""));
    world.now += Duration::from_secs(60);
    assert_eq!(world.dispatch_round(), ["a/prod10"]);

    world.reserve_node("a");
    assert_eq!(world.dispatch_round(), ["moving"]);
}

#[test]
fn a_move_takes_no_more_of_a_quota() {
    for (free_there, expected) in [(0, "a/prod10"), (1, "moving")] {
        let mut world = World::with_blocked_job(requesting(json!({"min_memory": "8Gi"})));
        world.project.quota = serde_json::from_value(json!({"max_accelerators": {"gpu": 9}})).unwrap();
        world.set_free_devices("b", "prod10", free_there, 9);
        world.now += HOUR;
        assert_eq!(world.dispatch_round(), [expected]);
    }
}

#[test]
fn a_job_does_not_go_back_to_a_pool_that_is_only_guessed_to_be_free() {
    let mut world = World::with_blocked_job(slice("1g.10gb", "2h"));
    world.inventory("a").basis = Basis::Declared;
    world.now += HOUR;
    assert_eq!(world.dispatch_round(), ["moving"]);

    world.record_fact(0, Fact::Withdrawn(WithdrawOutcome::NeverStarted));
    world.observe(0, pending(WaitReason::Priority, ""));
    world.now += HOUR;
    assert_eq!(world.dispatch_round(), ["b/prod10"]);
}

#[test]
fn only_a_job_with_several_pools_and_no_tie_may_move() {
    let world = World::with_dgx_clusters(&["a"]);
    let any_size = || requesting(json!({"min_memory": "8Gi"}));
    let jobs = [any_size(), with_field(any_size(), "workdir", json!("repo")), slice("1g.10gb", "1h")];
    assert_eq!(jobs.map(|job| world.assignment(job).may_move), [true, false, false]);
}

#[test]
fn a_job_that_cannot_start_joins_a_busy_queue_of_its_site_and_does_not_return() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.project.default_cluster = Some("a".parse().unwrap());
    world.accept("vision", with_field(requesting(json!({"min_memory": "8Gi"})), "workdir", json!("~/repo")));
    assert_eq!(world.dispatch_round(), ["a/prod10"]);

    let deadline = StuckDeadline { cause: Cause::Rejected, after: HOUR };
    world.observe(0, NativePhase::Stuck(Waiting::new(WaitReason::CannotStart, ""), deadline));
    world.set_free_devices("a", "prod40", 0, 9);
    world.set_free_devices("a", "prod80", 0, 9);
    world.now += Duration::from_secs(60);
    assert_eq!(world.dispatch_round(), ["moving"]);

    world.record_fact(0, Fact::Withdrawn(WithdrawOutcome::NeverStarted));
    world.observe(0, NativePhase::Stuck(Waiting::new(WaitReason::CannotStart, ""), deadline));
    assert_eq!(world.dispatch_round(), ["a/prod40"]);

    // The first pool is idle, and yet the job goes on to the last one.
    world.now += Duration::from_secs(60);
    assert_eq!(world.dispatch_round(), ["moving"]);
    world.record_fact(0, Fact::Withdrawn(WithdrawOutcome::NeverStarted));
    assert_eq!(world.dispatch_round(), ["a/prod80"]);
}
