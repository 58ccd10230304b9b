//! What is free, and how long a job would wait for the rest.

use std::time::Duration;

use serde_json::{Value, json};
use tolvo_model::{
    Basis, ReasonCode, Timespan, Timestamp, Verdict, WaitReason, identity::RunAs, observation::NativePhase,
    policy::IdentityMapping, status::Ending,
};

use super::{
    jobs::{gaudi, slice, with_field},
    world::{HOUR, World, pending},
};
use crate::{Capacity, Ledger, PlacedTasks};

fn slices(count: u32, time: &str) -> Value {
    json!({"resources": {"accelerator": {"mig": "1g.10gb", "count": count}, "time": time}})
}

impl World {
    /// Returns why the job cannot start now in its best pool.
    fn delay_message(&self, job: Value) -> String {
        self.best_candidate(job).reasons.into_iter().map(|reason| reason.message).collect()
    }

    /// Returns the expected wait for `count` 1g.10gb slices.
    fn expected_wait(&self, count: u32) -> String {
        self.best_candidate(slices(count, "1h")).expected_wait.unwrap().to_string()
    }

    /// Returns what is free in a pool of the cluster `a`.
    fn capacity(&self, pool: &str) -> Capacity {
        self.ledger().capacity(&"a".parse().unwrap(), &pool.parse().unwrap(), None).unwrap()
    }

    /// Submits and places a job, and lets its cluster report it in `phase`.
    fn start(&mut self, job: Value, phase: NativePhase) {
        let index = self.accept("vision", job);
        self.dispatch_round();
        self.observe(index, phase);
    }
}

#[test]
fn a_delay_says_what_is_lacking() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.status("a").stale_at = Some(world.now + HOUR);
    world.set_free_devices("a", "prod10", 2, 1);
    world.pools("a")[0].nodes = 2;
    assert_eq!(world.delay_message(slices(3, "1h")), "the pool has 2 free, and the job needs 3");

    let on_two = json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "nodes": 2}});
    assert_eq!(world.delay_message(on_two), "the pool has no room for 2 nodes of the job at once");

    world.node("a").cpus = Some(0);
    assert_eq!(world.delay_message(slices(1, "1h")), "no node has all that the job needs free");

    world.pools("a")[0].load.waiting_devices = 2;
    assert_eq!(
        world.delay_message(slices(1, "1h")),
        "the pool has 2 free, other jobs wait for 2, and the job needs 1"
    );
}

#[test]
fn the_expected_wait_covers_the_releases_and_the_jobs_ahead() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.policy("a").hold_limit = "0s".parse().unwrap();
    world.set_free_devices("a", "prod10", 3, 9);
    for time in ["3h", "1h", "2h"] {
        world.start(slices(1, time), NativePhase::Running);
    }
    assert_eq!([1, 2, 3, 4].map(|count| world.expected_wait(count)), ["1h", "2h", "3h", "9h"]);

    world.start(slices(5, "4h"), pending(WaitReason::Busy, ""));
    assert_eq!(world.expected_wait(1), "3h", "20 hours of slices are ahead, on 10 slices");
}

#[test]
fn a_job_takes_its_cpus_and_its_memory_from_its_node() {
    let needing = |cpus: u32, memory: &str| json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "cpus_per_task": cpus, "memory": memory}});
    let mut world = World::with_dgx_clusters(&["a"]);
    world.node("a").cpus = Some(10_000);
    world.node("a").memory = Some(10 << 30);
    world.start(needing(6, "6Gi"), NativePhase::Running);
    assert_eq!(world.capacity("prod10").free_cpus, Some(4));

    let verdicts = [needing(4, "4Gi"), needing(6, "4Gi"), needing(4, "5Gi")]
        .map(|job| world.best_candidate(job).verdict);
    assert_eq!(verdicts, [Verdict::Now, Verdict::Later, Verdict::Later]);
}

#[test]
fn a_job_is_counted_unless_the_inventory_shows_it_or_it_is_on_hold() {
    use WaitReason::{Busy, OnHold, Scheduling};
    for (reason, is_inventory_newer, basis, waiting_devices, free) in [
        (Busy, false, Basis::Nodes, 0, 0),
        (OnHold, false, Basis::Nodes, 0, 1),
        (Busy, true, Basis::Nodes, 0, 1),
        (Busy, true, Basis::Declared, 0, 0),
        (Scheduling, true, Basis::Nodes, 0, 0),
        (Scheduling, true, Basis::Nodes, 1, 1),
    ] {
        let mut world = World::with_dgx_clusters(&["a"]);
        world.start(slice("3g.40gb", "1h"), pending(reason, ""));
        world.status("a").seen_at = is_inventory_newer.then_some(world.now);
        world.inventory("a").basis = basis;
        world.pools("a")[1].load.waiting_devices = waiting_devices;
        assert_eq!(
            world.capacity("prod40").free_devices,
            free,
            "{reason} {is_inventory_newer} {basis:?} {waiting_devices}"
        );
    }
}

#[test]
fn a_job_that_waits_in_a_seemingly_free_pool_marks_it_as_delayed() {
    for (reason, expected) in [
        (WaitReason::Priority, "another job is waiting there already"),
        (WaitReason::Quota, "a quota on a has no room for the job"),
    ] {
        let mut world = World::with_dgx_clusters(&["a", "b"]);
        world.start(slices(1, "1h"), pending(reason, ""));
        let on = |cluster: &str| {
            world.delay_message(with_field(slices(1, "1h"), "placement", json!({"clusters": [cluster]})))
        };
        assert_eq!([on("a"), on("b")], [expected, ""]);
    }
}

#[test]
fn a_job_is_subtracted_from_a_namespace_quota_until_the_inventory_shows_it() {
    let mut world = World::new();
    world.grant("eks").identity =
        IdentityMapping::Shared(RunAs::Namespace { namespace: "ns".into(), queue: None });
    world.inventory("eks").quotas.insert("ns".into(), [("pods".to_owned(), 1000)].into());
    world.start(gaudi(1), NativePhase::Running);
    assert_eq!(world.best_candidate(gaudi(1)).verdict, Verdict::Later);

    world.status("eks").seen_at = Some(world.now);
    assert_eq!(world.best_candidate(gaudi(1)).verdict, Verdict::Now);
}

#[test]
fn a_node_that_is_set_aside_is_used_last() {
    let mut world = World::with_dgx_clusters(&["a"]);
    let open = world.node("a").clone();
    world.reserve_node("a");
    world.inventory("a").nodes.push(open);
    world.start(slices(10, "2h"), NativePhase::Running);
    assert_eq!(world.capacity("prod10").set_aside_devices, 10);
    assert_eq!(world.best_candidate(slices(1, "2h")).reasons[0].code, ReasonCode::SetAside);
}

#[test]
fn totals_that_follow_each_change_equal_totals_that_are_counted_afresh() {
    let phases = [
        pending(WaitReason::Scheduling, "new"),
        pending(WaitReason::Busy, "busy"),
        pending(WaitReason::Quota, "over quota"),
        pending(WaitReason::OnHold, "held"),
        NativePhase::Running,
        NativePhase::Ended(Ending::by_exit_code(0, Timestamp::UNIX_EPOCH)),
    ];
    let project = "vision".parse().unwrap();
    let quota =
        serde_json::from_value(json!({"max_active_jobs": 99, "max_accelerators": {"gpu": 99}})).unwrap();
    let summarise = |world: &World, ledger: &Ledger| {
        let pools = ["a", "b"].map(|cluster| {
            let cluster = cluster.parse().unwrap();
            (
                ledger.tasks_in(&cluster),
                ledger.find_pool(&cluster, &"prod10".parse().unwrap()).unwrap().0.clone(),
            )
        });
        let next = world.fits(slices(1, "1h")).unwrap().remove(0).assignment;
        (pools, ledger.allowances(&project, &quota, None, 0), ledger.estimate_start(&next).starts_now())
    };

    for basis in [Basis::Nodes, Basis::Declared] {
        let mut world = World::with_dgx_clusters(&["a", "b"]);
        world.policy("a").hold_limit = Timespan::from_secs(0);
        world.inventory("a").basis = basis;
        let mut placed = PlacedTasks::default();

        for step in 0..150 {
            let before: Vec<_> = world.jobs.iter().map(|job| job.progress.tasks[0].clone()).collect();
            if step % 3 == 0 {
                world.accept("vision", slices(1 + step as u32 % 2, "1h"));
                world.dispatch_round();
            } else {
                world.observe(step * 7 % world.jobs.len(), phases[step * step / 5 % phases.len()].clone());
            }
            if step % 10 == 0 {
                world.status("a").seen_at = Some(world.now + Duration::from_secs(step as u64));
            }

            for (index, job) in world.jobs.iter().enumerate() {
                let task = &job.progress.tasks[0];
                if before.get(index) != Some(task) {
                    before.get(index).inspect(|old| placed.remove(&project, old));
                    placed.add(&project, task);
                }
            }
            let incremental = placed.ledger(&world.statuses, world.now);
            assert_eq!(summarise(&world, &incremental), summarise(&world, &world.ledger()), "step {step}");
        }
        assert!(world.ledger().tasks_in(&"a".parse().unwrap()) > 3);
    }
}

#[test]
fn a_short_queue_of_long_jobs_is_better_than_a_long_queue_of_short_ones() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    for (cluster, waiting_jobs, hours_of_each) in [("a", 8, 1), ("b", 1, 100)] {
        world.policy(cluster).hold_limit = "0s".parse().unwrap();
        world.set_free_devices(cluster, "prod10", 0, 1);
        let load =
            &mut world.pools(cluster).iter_mut().find(|pool| pool.name.as_str() == "prod10").unwrap().load;
        load.waiting_jobs = Some(waiting_jobs);
        load.waiting_devices = waiting_jobs;
        load.waiting_seconds = u64::from(waiting_jobs) * hours_of_each * 3600;
    }
    assert_eq!(world.chosen_pool(slices(1, "1h")), "b/prod10");
}
