//! Arrays, retries and jobs on several nodes.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tolvo_model::{
    Cause, ClusterKind, Failure, Verdict, WaitReason, Waiting,
    observation::{NativePhase, SubmitError, SubmitOutcome},
    pool::{ImageSupport, Pool},
    record::Progress,
    status::{Ending, Outcome},
    transition::{Decision, Fact},
};

use super::{
    jobs::{slice, with_field},
    world::{World, pending, pool},
};
use crate::{WaitingTask, array_window::ArrayWindow, dispatch};

impl World {
    /// Dispatches a new array once, and counts its tasks by their pool or by the reason why they are held.
    fn dispatch_array(&self, job: Value, indices: &str) -> Value {
        let job = with_field(job, "array", json!({"indices": indices}));
        let fits = self.fits(job.clone());
        let job = self.submission("vision", job);
        let progress = &Progress::of(&job.spec);
        let tasks: Vec<_> = progress
            .tasks
            .iter()
            .map(|task| WaitingTask { job: &job, progress, task, fits: &fits })
            .collect();
        let mut counts = BTreeMap::<String, u32>::new();
        for (_, decision) in dispatch(&tasks, &BTreeMap::new(), &mut self.ledger()) {
            let outcome = match decision {
                Decision::Assign(assignment) => format!("{}/{}", assignment.cluster, assignment.pool),
                Decision::Hold(waiting) => waiting.code().to_string(),
                other => panic!("{other:?}"),
            };
            *counts.entry(outcome).or_default() += 1;
        }
        json!(counts)
    }
}

#[test]
fn a_sweep_takes_what_is_free_in_every_cluster() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.set_free_devices("b", "prod10", 3, 1);
    assert_eq!(
        world.dispatch_array(slice("1g.10gb", "1h"), "1-20"),
        json!({"a/prod10": 10, "b/prod10": 3, "held_for_slice": 7})
    );
}

#[test]
fn a_sweep_uses_each_clusters_best_pool_and_no_more_submissions_than_its_window() {
    let mut world = World::new();
    world.add_cluster("farm", ClusterKind::Slurm, vec![pool("plain", json!({"cpus_per_node": 2}))]);
    assert_eq!(world.dispatch_array(json!({}), "1-4"), json!({"dgx/cpu": 2, "farm/plain": 2}));

    let mut world = World::new();
    world.policy("eks").array_window = 3.try_into().unwrap();
    let pods = json!({"image": "torch", "resources": {"accelerator": {"kind": "gaudi"}}});
    assert_eq!(world.dispatch_array(pods, "1-5"), json!({"eks/gaudi": 3, "held_for_array": 2}));
}

#[test]
fn an_imported_array_goes_to_one_pool_all_at_once() {
    let mut world = World::new();
    world.add_cluster("farm", ClusterKind::Slurm, vec![pool("plain", json!({"cpus_per_node": 2}))]);
    let script = json!({"imported_from": "slurm", "script": "#!/bin/sh\ntrue", "command": []});
    let counts = world.dispatch_array(script, "1-100");
    assert_eq!(counts.as_object().unwrap().values().collect::<Vec<_>>(), [100]);
}

#[test]
fn a_retry_goes_elsewhere_unless_only_its_own_pool_has_room() {
    for (free_elsewhere, retried_on) in [(1, "b/prod40"), (0, "a/prod40")] {
        let mut world = World::with_dgx_clusters(&["a", "b"]);
        world.set_free_devices("b", "prod40", free_elsewhere, 1);
        world.accept("vision", with_field(slice("3g.40gb", "1h"), "retry", json!({"max": 1})));
        assert_eq!(world.dispatch_round(), ["a/prod40"]);
        let failure = Outcome::Failed(Failure::new(Cause::Preempted, ""));
        world.observe(0, NativePhase::Ended(Ending::new(failure, world.now)));
        assert_eq!(world.dispatch_round(), ["queued"]);
        world.now += Duration::from_secs(5);
        assert_eq!(world.dispatch_round(), [retried_on]);
    }
}

#[test]
fn every_node_counts_for_room_and_quota_and_only_pods_share_one() {
    let on =
        |nodes: u32, accelerator: Value| json!({"resources": {"nodes": nodes, "accelerator": accelerator}});
    let gaudis = |nodes, count: u32| {
        with_field(on(nodes, json!({"kind": "gaudi", "count": count})), "image", json!("torch"))
    };
    let mut world = World::new();
    assert!(
        world.refusal(on(2, json!({"mig": "1g.10gb"}))).contains("the pool has 1 node, and the job needs 2")
    );
    assert_eq!(
        [gaudis(2, 4), gaudis(3, 4)].map(|job| world.best_candidate(job).verdict),
        [Verdict::Now, Verdict::Never]
    );

    world.accept("vision", gaudis(3, 2));
    world.dispatch_round();
    assert_eq!(
        [gaudis(2, 1), gaudis(3, 1)].map(|job| world.best_candidate(job).verdict),
        [Verdict::Now, Verdict::Later]
    );

    world.project.quota = serde_json::from_value(json!({"max_accelerators": {"gaudi": 7}})).unwrap();
    assert!(world.refusal(gaudis(2, 4)).contains("on each of 2 nodes"));
}

#[test]
fn a_window_holds_the_tasks_that_wait_in_a_cluster_and_closes_at_the_sites_own_limit() {
    let has_room = |size: u32, job: Value, step: fn(&mut World)| {
        let mut world = World::new();
        world.policy("dgx").array_window = size.try_into().unwrap();
        world.accept("vision", job.clone());
        world.dispatch_round();
        step(&mut world);
        ArrayWindow::of(&world.jobs[0].progress).has_room_for(&world.fits(job).unwrap()[0])
    };
    let array = || json!({"array": {"indices": "1-9"}});
    let waits: fn(&mut World) = |world| world.observe(0, pending(WaitReason::Busy, ""));
    assert!(!has_room(1, array(), waits) && has_room(2, array(), waits) && has_room(1, json!({}), waits));
    assert!(has_room(1, array(), |world| world.observe(0, NativePhase::Running)));
    assert!(!has_room(5, array(), |world| {
        world.begin_attempt(0);
        let full = SubmitError::Later(Waiting::new(WaitReason::Quota, ""));
        world.record_fact(0, Fact::Submitted(SubmitOutcome::NotTaken(full)));
    }));
}

#[test]
fn a_retried_cpu_job_takes_no_accelerators_and_no_worse_pool_of_its_cluster() {
    let plain = |name| pool(name, json!({}));
    for (other, retried_on) in [
        (plain("other"), "farm/other"),
        (Pool { accelerated_permille: 500, ..plain("other") }, "farm/first"),
        (pool("other", json!({"accelerator": {"kind": "gpu"}})), "farm/first"),
    ] {
        let mut world = World::new();
        world.project.grants.remove("dgx");
        world.pools("eks")[0].images = ImageSupport::Default("a".into());
        world.add_cluster("farm", ClusterKind::Slurm, vec![plain("first"), other]);
        world.accept("vision", json!({"retry": {"max": 1}}));
        assert_eq!(world.dispatch_round(), ["farm/first"]);
        let failure = Outcome::Failed(Failure::new(Cause::Preempted, ""));
        world.observe(0, NativePhase::Ended(Ending::new(failure, world.now)));
        world.now += Duration::from_secs(5);
        assert_eq!(world.dispatch_round(), [retried_on]);
    }
}
