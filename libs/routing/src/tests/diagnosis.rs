use tolvo_model::{
    Cause, Change, Ending, Fact, Failure, Finding, FindingCode as Code, NativePhase, Outcome, Withdrawn,
};

use super::{
    moves::blocked,
    waiting::{HOUR, pending, slice, with},
    *,
};

/// Of the one job that `world` gets, after its cluster has shown it in `phase`.
fn findings(world: &mut World, job: Value, phase: Option<NativePhase>) -> Vec<Finding> {
    let at = world.accept("vision", job);
    world.round();
    phase.into_iter().for_each(|phase| world.see(at, phase));
    let job = world.jobs.remove(at);
    world.reach(|reach| reach.diagnose(&job, false))
}

/// Without the job's id.
fn commands(finding: &Finding) -> Vec<String> {
    let commands = finding.remedies.iter().filter_map(|remedy| remedy.command.as_ref());
    commands.map(|command| command.replace(" 0000000000000000", "")).collect()
}

#[track_caller]
fn assert_says(finding: &Finding, code: Code, parts: &[&str]) {
    let text = json!(finding).to_string();
    assert!(finding.code == code && parts.iter().all(|part| text.contains(part)), "{finding:#?}");
}

#[test]
fn a_reservation_is_named_with_both_cures_and_any_pool_that_is_free() {
    let mut world = World::of_dgxs(&["a", "b"]);
    world.set_aside("a");
    let job = with(slice("1g.10gb", "2h"), "placement", json!({"clusters": ["a"]}));
    for reason in [WaitReason::Scheduling, WaitReason::Priority, WaitReason::NodesUnavailable] {
        let found = findings(&mut world, job.clone(), Some(pending(reason, "")));
        let parts =
            ["has 10 1g.10gb free", "partition prod40", "in about 1h", "limit is 2h", "bf_min_age_reserve"];
        assert_says(&found[0], Code::BlockedByReservation, &parts);
        assert_eq!(
            commands(&found[0]),
            ["tolvo update --time 50m", "tolvo update --cluster b --pool prod10"]
        );
    }
    let short = with(job, "resources", slice("1g.10gb", "50m")["resources"].take());
    assert_says(
        &findings(&mut world, short, Some(pending(WaitReason::Priority, "")))[0],
        Code::AwaitsBackfill,
        &[],
    );
}

#[test]
fn a_held_job_is_told_for_what_and_for_how_long() {
    let mut world = World::of_dgxs(&["a"]);
    world.leave("a", "prod40", 0, 3);
    let found = findings(&mut world, slice("3g.40gb", "1h"), None);
    assert_says(&found[0], Code::HeldForSlice, &["0 of its 1 3g.40gb free", "up to 3h", "hold_limit"]);
}

#[test]
fn a_schedulers_reason_keeps_its_words() {
    let mut world = World::of_dgxs(&["a"]);
    for (reason, code) in [
        (WaitReason::Busy, Code::Busy),
        (WaitReason::Priority, Code::Priority),
        (WaitReason::Quota, Code::SchedulerLimit),
        (WaitReason::CannotStart, Code::CannotStart),
        (WaitReason::Other, Code::Other),
    ] {
        assert_says(
            &findings(&mut world, slice("1g.10gb", "1h"), Some(pending(reason, "Licenses")))[0],
            code,
            &["Licenses"],
        );
    }
    world.pools("a")[0].nodes_up = 0;
    let found = findings(&mut world, slice("1g.10gb", "1h"), Some(pending(WaitReason::NodesUnavailable, "")));
    assert_says(&found[0], Code::NodesUnavailable, &["None of the nodes of a/prod10 is up"]);
}

#[test]
fn an_old_view_and_a_larger_bill_are_told_even_of_a_running_job() {
    let mut world = World::of_dgxs(&["a"]);
    world.accept(
        "vision",
        json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "cpus_per_task": 4, "whole_cores": true}}),
    );
    world.round();
    world.see(0, NativePhase::Running);
    (world.status("a").seen_at, world.status("a").outage) = (Some(world.now), Some("timed out".into()));
    world.now += HOUR;
    let found = world.reach(|reach| reach.diagnose(&world.jobs[0], true));
    assert_says(&found[0], Code::StaleView, &["1h ago", "timed out"]);
    assert_eq!(found[0].remedies.len(), 1, "it cannot be abandoned yet");
    assert_says(&found[1], Code::MoreCpusBilled, &["asks for 4 CPUs and is billed 8"]);
    assert_eq!(commands(&found[1]), [""; 0], "a copy would run beside it");
}

#[test]
fn fewer_cpus_are_offered_only_where_fewer_would_be_billed() {
    let mut world = World::of_dgxs(&["a"]);
    let mut offered = |cores: u32| {
        let job = json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "cpus_per_task": cores, "whole_cores": true}});
        commands(
            &findings(
                &mut world,
                job,
                Some(NativePhase::Ended(Ending::by_exit_code(0, Timestamp::UNIX_EPOCH))),
            )[0],
        )
    };
    assert_eq!([offered(4), offered(1)], [vec!["tolvo rerun --cpus 4"], vec![]]);
}

#[test]
fn no_pool_is_offered_to_which_the_cause_would_follow() {
    let mut world = World::of_dgxs(&["a"]);
    for reason in [WaitReason::Quota, WaitReason::NodesUnavailable, WaitReason::ImagePull] {
        let found = findings(&mut world, wants(json!({"min_memory": "8Gi"})), Some(pending(reason, "")));
        assert!(commands(&found[0]).iter().all(|command| !command.contains("--pool")), "{found:#?}");
    }
}

#[test]
fn a_failed_job_is_offered_more_only_if_a_pool_has_it() {
    let mut world = World::of_dgxs(&["a"]);
    let mut offered = |cause, memory: &str, time: &str| {
        let ending = Ending::new(Outcome::Failed(Failure::new(cause, "it was killed")), world.now);
        let job = json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "memory": memory, "time": time}});
        commands(&findings(&mut world, job, Some(NativePhase::Ended(ending)))[0]).remove(0)
    };
    assert_eq!(offered(Cause::OutOfMemory, "8Gi", "1h"), "tolvo rerun --memory 16Gi");
    assert_eq!(offered(Cause::TimeLimit, "8Gi", "45m"), "tolvo rerun --time 1h30m");
    assert_eq!(offered(Cause::OutOfMemory, "200Gi", "1h"), "tolvo logs --tail-lines 50");
    assert_eq!(offered(Cause::NodeFailure, "8Gi", "1h"), "tolvo rerun");
}

fn failed(cause: Cause) -> Option<NativePhase> {
    Some(NativePhase::Ended(Ending::new(
        Outcome::Failed(Failure::new(cause, "it broke")),
        Timestamp::UNIX_EPOCH,
    )))
}

fn small() -> Value {
    slice("1g.10gb", "1h")
}

fn of_the_first(world: &World) -> Vec<Finding> {
    world.reach(|reach| reach.diagnose(&world.jobs[0], false))
}

#[test]
fn each_cause_of_a_failure_has_its_code_and_a_next_step() {
    for (cause, code, command) in [
        (Cause::ExitCode, Code::ExitCode, "tolvo logs --tail-lines 50"),
        (Cause::Environment, Code::Environment, "tolvo logs --tail-lines 50"),
        (Cause::Lost, Code::Lost, "tolvo logs --tail-lines 50"),
        (Cause::Preempted, Code::Preempted, "tolvo rerun"),
        (Cause::Image, Code::ImagePull, "tolvo show"),
        (Cause::Rejected, Code::Rejected, "tolvo show"),
        (Cause::Dependency, Code::Dependency, "tolvo rerun --no-after"),
    ] {
        let found = findings(&mut World::of_dgxs(&["a"]), small(), failed(cause));
        assert_says(&found[0], code, &["It failed on a/prod10: it broke."]);
        assert_eq!((commands(&found[0])[0].as_str(), found.len()), (command, 1));
    }
}

#[test]
fn each_cause_of_a_wait_keeps_its_words_and_adds_what_would_help() {
    for (code, help) in [
        (Code::Unschedulable, "Its words. a/prod10 has 10 of its 10 1g.10gb free.\""),
        (Code::QosLimit, "sacctmgr modify qos"),
        (Code::AccountLimit, "sacctmgr modify account"),
        (Code::TimeOverLimit, "tolvo cancel"),
        (Code::KueueQuota, "nominalQuota"),
        (Code::UnknownQueue, "LocalQueue"),
        (Code::Evicted, "starts from the beginning"),
        (Code::ImagePull, "pull_secrets"),
        (Code::ResourceQuota, "ResourceQuota"),
        (Code::PodSecurity, "pod-security.kubernetes.io"),
        (Code::ClusterUnreachable, "connection to a"),
        (Code::ClusterDrained, "tolvo admin resume a"),
        (Code::HeldForArray, "array_window"),
        (Code::HeldForQuota, "[projects.vision.quota]"),
        (Code::UnknownAccount, "Correct the account"),
    ] {
        let phase = NativePhase::Pending(Waiting::new(WaitReason::Other, "its words").explained_by(code));
        assert_says(
            &findings(&mut World::of_dgxs(&["a"]), small(), Some(phase))[0],
            code,
            &["Its words.", help],
        );
    }
}

#[test]
fn nodes_that_a_scheduler_calls_unavailable_are_down_or_set_aside_unseen_or_unexplained() {
    for (nodes, waiting_jobs, code, words) in [
        (3, None, Code::NodesUnavailable, "2 of the 3 nodes"),
        (1, None, Code::BlockedByReservation, "which this site does not show"),
        (1, Some(0), Code::Other, "Reserved."),
    ] {
        let mut world = World::of_dgxs(&["a"]);
        (world.pools("a")[0].nodes, world.pools("a")[0].load.waiting_jobs) = (nodes, waiting_jobs);
        let found = findings(&mut world, small(), Some(pending(WaitReason::NodesUnavailable, "Reserved")));
        assert_says(&found[0], code, &[words]);
    }
}

#[test]
fn a_pools_load_says_what_it_goes_by_and_gives_a_wait_only_from_known_limits() {
    let (mut declared, mut seen) = (World::new(), World::of_dgxs(&["a"]));
    seen.pools("a")[0].load.waiting_jobs = Some(2);
    seen.node("a").cpus = Some(0);
    assert_says(&findings(&mut seen, small(), None)[0], Code::HeldForSlice, &["CPUs and memory free"]);
    seen.pools("a")[0].load.shares_nodes = false;
    declared.pools("dgx")[1].load.waiting_jobs = Some(0);
    for (world, end) in
        [(&mut declared, "its declared size and Tolvo's own jobs."), (&mut seen, "free, and 2 in its queue.")]
    {
        let found = findings(world, small(), Some(pending(WaitReason::Busy, "")));
        assert!(found[0].message.ends_with(end), "{found:#?}");
    }
}

#[test]
fn a_pool_that_a_jobs_own_placement_shuts_out_is_offered_with_a_caution_if_its_files_may_stay_behind() {
    let mut world = World::of_dgxs(&["a", "b"]);
    world.leave("a", "prod10", 0, 1);
    world.leave("a", "prod80", 0, 1);
    world.leave("b", "prod40", 0, 1);
    world.leave("b", "prod80", 0, 1);
    let placement = json!({"clusters": ["a"], "pools": ["prod10"], "queue": "prod10"});
    let job = with(wants(json!({"min_memory": "8Gi"})), "placement", placement);
    for (workdir, caution) in [(json!("repo"), ", if its files are there too"), (Value::Null, "")] {
        world.sites.get_mut("a").unwrap().hold_limit = "0s".parse().unwrap();
        let found =
            findings(&mut world, with(job.clone(), "workdir", workdir), Some(pending(WaitReason::Busy, "")));
        let offers: Vec<_> = found[0].remedies.iter().map(|remedy| remedy.message.as_str()).collect();
        assert_eq!(
            offers,
            ["a/prod40 would start it now.", &format!("b/prod10 would start it now{caution}.")]
        );
    }
}

#[test]
fn an_arrays_remedies_name_its_task_and_rerun_only_what_failed() {
    for (indices, rerun) in [("1", "tolvo rerun"), ("1-2", "tolvo rerun --failed")] {
        let mut world = World::of_dgxs(&["a"]);
        world.accept("vision", with(small(), "array", json!({"indices": indices})));
        world.round();
        world.see(0, failed(Cause::ExitCode).unwrap());
        if let Some(rest) = world.jobs[0].progress.tasks.get_mut(1) {
            rest.stage = tolvo_model::Stage::Ended(Ending::by_exit_code(0, world.now));
        }
        let found = of_the_first(&world);
        assert_eq!(commands(&found[0]), ["tolvo logs --task 1 --tail-lines 50"]);
        assert_says(&found[1], Code::TasksFailed, &["1 of its"]);
        assert_eq!(commands(&found[1]), ["tolvo tasks --state failed", rerun]);
    }
}

#[test]
fn a_running_array_says_why_its_other_tasks_wait() {
    let mut world = World::of_dgxs(&["a"]);
    world.accept("vision", with(small(), "array", json!({"indices": "1-3"})));
    for phase in [NativePhase::Running, pending(WaitReason::Quota, "the site's limit")] {
        world.round();
        world.see(0, phase);
        world.jobs[0].progress.tasks.rotate_left(1);
    }
    for (reason, codes) in [
        (WaitReason::HeldForArray, &[Code::SchedulerLimit, Code::HeldForArray][..]),
        (WaitReason::OnHold, &[Code::OnHold]),
    ] {
        world.jobs[0].progress.tasks.sort_by_key(|task| task.index);
        world.jobs[0].progress.tasks[2].stage =
            tolvo_model::Stage::Queued { waiting: Some(Waiting::new(reason, "held")), not_before: None };
        let found = of_the_first(&world);
        assert_eq!(found.iter().map(|it| it.code).collect::<Vec<_>>(), codes);
        assert!(found.iter().all(|it| it.message.starts_with("Other tasks wait.")));
    }
}

#[test]
fn a_retry_a_move_and_a_cancel_from_outside_are_told() {
    let world = || World::of_dgxs(&["a"]);
    let found = findings(&mut world(), with(small(), "retry", json!({"max": 2})), failed(Cause::Preempted));
    assert_says(&found[0], Code::Retried, &["retry 1 of 2", "--attempt 1"]);

    let cancelled = NativePhase::Ended(Ending::new(Outcome::Cancelled, Timestamp::UNIX_EPOCH));
    assert_says(
        &findings(&mut world(), small(), Some(cancelled))[0],
        Code::Other,
        &["not through this gateway"],
    );

    let mut moved = blocked(small());
    moved.now += HOUR;
    moved.round();
    moved.learn(0, Fact::Withdrawn(Withdrawn::NeverStarted));
    moved.see(0, NativePhase::Running);
    assert_says(&of_the_first(&moved)[0], Code::Moved, &["taken back from a/prod10"]);
}

#[test]
fn a_job_that_waits_for_another_or_for_an_operator_says_whom_to_ask() {
    let (mut world, other) = (World::of_dgxs(&["a"]), "1".repeat(16));
    let found = findings(&mut world, with(small(), "after", json!([{"job": other}])), None);
    assert_eq!(commands(&found[0]), [format!("tolvo why {other}")]);
    world.accept("vision", small());
    world.jobs[0].progress = world.jobs[0].progress.apply(&Change::Restored, world.now).unwrap();
    assert_says(&of_the_first(&world)[0], Code::HeldAfterRestore, &["tolvo admin release"]);
}

#[test]
fn a_view_is_old_once_its_inventory_is_overdue() {
    let mut world = World::of_dgxs(&["a"]);
    world.accept("vision", small());
    world.round();
    world.see(0, NativePhase::Running);
    (world.status("a").seen_at, world.status("a").stale_at) = (Some(world.now), Some(world.now + HOUR));
    assert_eq!(of_the_first(&world), []);
    world.now += HOUR * 2;
    assert_says(&of_the_first(&world)[0], Code::StaleView, &["inventory is overdue", "connection to a."]);
}

#[test]
fn a_job_that_is_being_cancelled_waits_for_nothing_else() {
    let plain = slice("1g.10gb", "1h");
    for job in [plain.clone(), with(plain, "array", json!({"indices": "0-2"}))] {
        let mut world = World::of_dgxs(&["a"]);
        let at = world.accept("vision", job);
        world.round();
        world.see(at, pending(WaitReason::Busy, ""));
        let mut job = world.jobs.remove(at);
        job.progress = job.progress.apply(&Change::Cancel, job.submission.created_at).unwrap();
        let found = world.reach(|reach| reach.diagnose(&job, false));
        assert_eq!(found.iter().map(|it| it.code).collect::<Vec<_>>(), [Code::Cancelling]);
    }
}
