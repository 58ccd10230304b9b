//! The findings and remedies that explain a job's state.

use serde_json::{Value, json};
use tolvo_model::{
    Cause, Failure, Finding, FindingCode, Timestamp, WaitReason, Waiting,
    observation::{NativePhase, WithdrawOutcome},
    record::TaskStage,
    status::{Ending, Outcome},
    transition::{Change, Fact},
};

use super::{
    jobs::{requesting, slice, with_field},
    world::{HOUR, World, pending},
};

/// Submits a job, lets its cluster report it in `phase`, and diagnoses it. The job is then removed again.
fn diagnose_new_job(world: &mut World, job: Value, phase: Option<NativePhase>) -> Vec<Finding> {
    let index = world.accept("vision", job);
    world.dispatch_round();
    if let Some(phase) = phase {
        world.observe(index, phase);
    }

    let job = world.jobs.remove(index);
    world.with_router(|router| router.diagnose(&job, false))
}

/// Returns the commands of the finding's remedies, without the job's id.
fn commands(finding: &Finding) -> Vec<String> {
    let commands = finding.remedies.iter().filter_map(|remedy| remedy.command.as_ref());
    commands.map(|command| command.replace(" 0000000000000000", "")).collect()
}

/// Asserts that the finding has `code`, and each of `parts` in its message or its remedies.
#[track_caller]
fn assert_finding(finding: &Finding, code: FindingCode, parts: &[&str]) {
    let text = json!(finding).to_string();
    assert!(finding.code == code && parts.iter().all(|part| text.contains(part)), "{finding:#?}");
}

#[test]
fn a_reservation_is_reported_with_both_remedies_and_any_free_pool() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.reserve_node("a");
    let job = with_field(slice("1g.10gb", "2h"), "placement", json!({"clusters": ["a"]}));
    for reason in [WaitReason::Scheduling, WaitReason::Priority, WaitReason::NodesUnavailable] {
        let findings = diagnose_new_job(&mut world, job.clone(), Some(pending(reason, "")));
        let parts =
            ["has 10 1g.10gb free", "partition prod40", "in about 1h", "limit is 2h", "bf_min_age_reserve"];
        assert_finding(&findings[0], FindingCode::BlockedByReservation, &parts);
        assert_eq!(
            commands(&findings[0]),
            ["tolvo update --time 50m", "tolvo update --cluster b --pool prod10"]
        );
    }
    let short = with_field(job, "resources", slice("1g.10gb", "50m")["resources"].take());
    assert_finding(
        &diagnose_new_job(&mut world, short, Some(pending(WaitReason::Priority, "")))[0],
        FindingCode::AwaitsBackfill,
        &[],
    );
}

#[test]
fn a_held_job_is_told_for_what_and_for_how_long() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.set_free_devices("a", "prod40", 0, 3);
    let findings = diagnose_new_job(&mut world, slice("3g.40gb", "1h"), None);
    assert_finding(
        &findings[0],
        FindingCode::HeldForSlice,
        &["0 of its 1 3g.40gb free", "up to 3h", "hold_limit"],
    );
}

#[test]
fn the_schedulers_own_reason_is_quoted() {
    let mut world = World::with_dgx_clusters(&["a"]);
    for (reason, code) in [
        (WaitReason::Busy, FindingCode::Busy),
        (WaitReason::Priority, FindingCode::Priority),
        (WaitReason::Quota, FindingCode::SchedulerLimit),
        (WaitReason::CannotStart, FindingCode::CannotStart),
        (WaitReason::Other, FindingCode::Other),
    ] {
        assert_finding(
            &diagnose_new_job(&mut world, slice("1g.10gb", "1h"), Some(pending(reason, "Licenses")))[0],
            code,
            &["Licenses"],
        );
    }
    world.pools("a")[0].nodes_up = 0;
    let findings =
        diagnose_new_job(&mut world, slice("1g.10gb", "1h"), Some(pending(WaitReason::NodesUnavailable, "")));
    assert_finding(&findings[0], FindingCode::NodesUnavailable, &["None of the nodes of a/prod10 is up"]);
}

#[test]
fn a_stale_view_and_a_larger_bill_are_reported_for_a_running_job() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.accept(
        "vision",
        json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "cpus_per_task": 4, "whole_cores": true}}),
    );
    world.dispatch_round();
    world.observe(0, NativePhase::Running);
    world.status("a").seen_at = Some(world.now);
    world.status("a").outage = Some("timed out".into());
    world.now += HOUR;
    let findings = world.with_router(|router| router.diagnose(&world.jobs[0], true));
    assert_finding(&findings[0], FindingCode::StaleView, &["1h ago", "timed out"]);
    assert_eq!(findings[0].remedies.len(), 1, "the job cannot be abandoned yet");
    assert_finding(&findings[1], FindingCode::MoreCpusBilled, &["asks for 4 CPUs and is billed 8"]);
    assert_eq!(commands(&findings[1]), [""; 0], "a copy would run beside it");
}

#[test]
fn fewer_cpus_are_offered_only_where_fewer_would_be_billed() {
    let mut world = World::with_dgx_clusters(&["a"]);
    let mut offered = |cores: u32| {
        let job = json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "cpus_per_task": cores, "whole_cores": true}});
        commands(
            &diagnose_new_job(
                &mut world,
                job,
                Some(NativePhase::Ended(Ending::by_exit_code(0, Timestamp::UNIX_EPOCH))),
            )[0],
        )
    };
    assert_eq!([offered(4), offered(1)], [vec!["tolvo rerun --cpus 4"], vec![]]);
}

#[test]
fn no_pool_is_suggested_where_the_same_cause_would_apply() {
    let mut world = World::with_dgx_clusters(&["a"]);
    for reason in [WaitReason::Quota, WaitReason::NodesUnavailable, WaitReason::ImagePull] {
        let findings =
            diagnose_new_job(&mut world, requesting(json!({"min_memory": "8Gi"})), Some(pending(reason, "")));
        assert!(commands(&findings[0]).iter().all(|command| !command.contains("--pool")), "{findings:#?}");
    }
}

#[test]
fn a_failed_job_is_offered_more_only_if_a_pool_has_it() {
    let mut world = World::with_dgx_clusters(&["a"]);
    let mut offered = |cause, memory: &str, time: &str| {
        let ending = Ending::new(Outcome::Failed(Failure::new(cause, "it was killed")), world.now);
        let job = json!({"resources": {"accelerator": {"mig": "1g.10gb"}, "memory": memory, "time": time}});
        commands(&diagnose_new_job(&mut world, job, Some(NativePhase::Ended(ending)))[0]).remove(0)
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

fn small_job() -> Value {
    slice("1g.10gb", "1h")
}

#[test]
fn each_cause_of_a_failure_has_its_code_and_a_next_step() {
    for (cause, code, command) in [
        (Cause::ExitCode, FindingCode::ExitCode, "tolvo logs --tail-lines 50"),
        (Cause::Environment, FindingCode::Environment, "tolvo logs --tail-lines 50"),
        (Cause::Lost, FindingCode::Lost, "tolvo logs --tail-lines 50"),
        (Cause::Preempted, FindingCode::Preempted, "tolvo rerun"),
        (Cause::Image, FindingCode::ImagePull, "tolvo show"),
        (Cause::Rejected, FindingCode::Rejected, "tolvo show"),
        (Cause::Dependency, FindingCode::Dependency, "tolvo rerun --no-after"),
    ] {
        let findings = diagnose_new_job(&mut World::with_dgx_clusters(&["a"]), small_job(), failed(cause));
        assert_finding(&findings[0], code, &["The job failed on a/prod10: it broke."]);
        assert_eq!((commands(&findings[0])[0].as_str(), findings.len()), (command, 1));
    }
}

#[test]
fn each_cause_of_a_wait_quotes_its_reason_and_adds_a_remedy() {
    for (code, help) in [
        (FindingCode::Unschedulable, "Stated reason. a/prod10 has 10 of its 10 1g.10gb free.\""),
        (FindingCode::QosLimit, "sacctmgr modify qos"),
        (FindingCode::AccountLimit, "sacctmgr modify account"),
        (FindingCode::TimeOverLimit, "tolvo cancel"),
        (FindingCode::KueueQuota, "nominalQuota"),
        (FindingCode::UnknownQueue, "LocalQueue"),
        (FindingCode::QueueInactive, "stopPolicy"),
        (FindingCode::Evicted, "starts from the beginning"),
        (FindingCode::ImagePull, "pull_secrets"),
        (FindingCode::ResourceQuota, "ResourceQuota"),
        (FindingCode::PodSecurity, "pod-security.kubernetes.io"),
        (FindingCode::NeedsRoot, "works without root"),
        (FindingCode::UntoleratedTaint, "`tolerations` of the pool prod10"),
        (FindingCode::NoMatchingNode, "`node_selector` of the pool prod10"),
        (FindingCode::TooLargeForNodes, "must ask for less"),
        (FindingCode::ClusterUnreachable, "connection to a"),
        (FindingCode::ClusterDrained, "tolvo admin resume a"),
        (FindingCode::HeldForArray, "array_window"),
        (FindingCode::HeldForQuota, "[projects.vision.quota]"),
        (FindingCode::UnknownAccount, "Correct the account"),
    ] {
        let phase = NativePhase::Pending(Waiting::new(WaitReason::Other, "stated reason").explained_by(code));
        assert_finding(
            &diagnose_new_job(&mut World::with_dgx_clusters(&["a"]), small_job(), Some(phase))[0],
            code,
            &["Stated reason.", help],
        );
    }
}

#[test]
fn unavailable_nodes_are_reported_as_down_or_reserved_or_unexplained() {
    for (nodes, waiting_jobs, code, expected) in [
        (3, None, FindingCode::NodesUnavailable, "2 of the 3 nodes"),
        (1, None, FindingCode::BlockedByReservation, "which this site does not show"),
        (1, Some(0), FindingCode::Other, "Reserved."),
    ] {
        let mut world = World::with_dgx_clusters(&["a"]);
        world.pools("a")[0].nodes = nodes;
        world.pools("a")[0].load.waiting_jobs = waiting_jobs;
        let findings = diagnose_new_job(
            &mut world,
            small_job(),
            Some(pending(WaitReason::NodesUnavailable, "Reserved")),
        );
        assert_finding(&findings[0], code, &[expected]);
    }
}

#[test]
fn a_pools_load_names_its_basis_and_gives_a_wait_only_from_known_limits() {
    let mut declared = World::new();
    let mut seen = World::with_dgx_clusters(&["a"]);
    seen.pools("a")[0].load.waiting_jobs = Some(2);
    seen.node("a").cpus = Some(0);
    assert_finding(
        &diagnose_new_job(&mut seen, small_job(), None)[0],
        FindingCode::HeldForSlice,
        &["CPUs and memory free"],
    );

    seen.pools("a")[0].load.shares_nodes = false;
    declared.pools("dgx")[1].load.waiting_jobs = Some(0);
    for (world, end) in [
        (&mut declared, "its configured size and Tolvo's own jobs."),
        (&mut seen, "free, and 2 in its queue."),
    ] {
        let findings = diagnose_new_job(world, small_job(), Some(pending(WaitReason::Busy, "")));
        assert!(findings[0].message.ends_with(end), "{findings:#?}");
    }
}

#[test]
fn a_pool_outside_the_placement_is_suggested_with_a_caveat_about_the_jobs_files() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.set_free_devices("a", "prod10", 0, 1);
    world.set_free_devices("a", "prod80", 0, 1);
    world.set_free_devices("b", "prod40", 0, 1);
    world.set_free_devices("b", "prod80", 0, 1);
    let placement = json!({"clusters": ["a"], "pools": ["prod10"], "queue": "prod10"});
    let job = with_field(requesting(json!({"min_memory": "8Gi"})), "placement", placement);
    for (workdir, caution) in [(json!("repo"), ", if its files are there too"), (Value::Null, "")] {
        world.policy("a").hold_limit = "0s".parse().unwrap();
        let findings = diagnose_new_job(
            &mut world,
            with_field(job.clone(), "workdir", workdir),
            Some(pending(WaitReason::Busy, "")),
        );
        let offers: Vec<_> = findings[0].remedies.iter().map(|remedy| remedy.message.as_str()).collect();
        assert_eq!(
            offers,
            ["a/prod40 would start the job now.", &format!("b/prod10 would start the job now{caution}.")]
        );
    }
}

#[test]
fn an_arrays_remedies_name_its_task_and_rerun_only_what_failed() {
    for (indices, rerun) in [("1", "tolvo rerun"), ("1-2", "tolvo rerun --failed")] {
        let mut world = World::with_dgx_clusters(&["a"]);
        world.accept("vision", with_field(small_job(), "array", json!({"indices": indices})));
        world.dispatch_round();
        world.observe(0, failed(Cause::ExitCode).unwrap());
        for rest in world.jobs[0].progress.tasks.select_mut(|task| task.index == 2) {
            rest.stage = TaskStage::Ended(Ending::by_exit_code(0, world.now));
        }
        let findings = world.diagnose(0);
        assert_eq!(commands(&findings[0]), ["tolvo logs --task 1 --tail-lines 50"]);
        assert_finding(&findings[1], FindingCode::TasksFailed, &["1 of the job's"]);
        assert_eq!(commands(&findings[1]), ["tolvo tasks --state failed", rerun]);
    }
}

#[test]
fn a_running_array_says_why_its_other_tasks_wait() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.accept("vision", with_field(small_job(), "array", json!({"indices": "1-3"})));
    for phase in [NativePhase::Running, pending(WaitReason::Quota, "the site's limit")] {
        world.dispatch_round();
        world.observe(0, phase);
        let tasks = &mut world.jobs[0].progress.tasks;
        *tasks = tasks.iter().skip(1).chain(tasks.first()).cloned().collect();
    }
    for (reason, codes) in [
        (WaitReason::HeldForArray, &[FindingCode::SchedulerLimit, FindingCode::HeldForArray][..]),
        (WaitReason::OnHold, &[FindingCode::OnHold]),
    ] {
        let mut tasks: Vec<_> = world.jobs[0].progress.tasks.iter().cloned().collect();
        tasks.sort_by_key(|task| task.index);
        world.jobs[0].progress.tasks = tasks.into_iter().collect();
        world.jobs[0].progress.tasks[2].stage =
            TaskStage::Queued { waiting: Some(Waiting::new(reason, "held")), not_before: None };
        let findings = world.diagnose(0);
        assert_eq!(findings.iter().map(|finding| finding.code).collect::<Vec<_>>(), codes);
        assert!(findings.iter().all(|finding| finding.message.starts_with("Other tasks wait.")));
    }
}

#[test]
fn a_retry_a_move_and_a_cancel_from_outside_are_reported() {
    let world = || World::with_dgx_clusters(&["a"]);
    let findings = diagnose_new_job(
        &mut world(),
        with_field(small_job(), "retry", json!({"max": 2})),
        failed(Cause::Preempted),
    );
    assert_finding(&findings[0], FindingCode::Retried, &["retry 1 of 2", "--attempt 1"]);

    let cancelled = NativePhase::Ended(Ending::new(Outcome::Cancelled, Timestamp::UNIX_EPOCH));
    assert_finding(
        &diagnose_new_job(&mut world(), small_job(), Some(cancelled))[0],
        FindingCode::Other,
        &["not through this gateway"],
    );

    let mut moved = World::with_blocked_job(small_job());
    moved.now += HOUR;
    moved.dispatch_round();
    moved.record_fact(0, Fact::Withdrawn(WithdrawOutcome::NeverStarted));
    moved.observe(0, NativePhase::Running);
    assert_finding(&moved.diagnose(0)[0], FindingCode::Moved, &["taken back from a/prod10"]);
}

#[test]
fn a_job_that_waits_for_another_or_for_an_operator_says_whom_to_ask() {
    let mut world = World::with_dgx_clusters(&["a"]);
    let other = "1".repeat(16);
    let findings =
        diagnose_new_job(&mut world, with_field(small_job(), "after", json!([{"job": other}])), None);
    assert_eq!(commands(&findings[0]), [format!("tolvo why {other}")]);

    world.accept("vision", small_job());
    world.jobs[0].progress = world.jobs[0].progress.apply(&Change::Restored, world.now).unwrap();
    assert_finding(&world.diagnose(0)[0], FindingCode::HeldAfterRestore, &["tolvo admin release"]);
}

#[test]
fn a_waiting_job_and_a_plan_are_given_the_age_of_the_inventory() {
    let mut world = World::with_dgx_clusters(&["a"]);
    let seen_at = world.now - HOUR;
    world.status("a").seen_at = Some(seen_at);
    world.accept("vision", small_job());

    assert_eq!(world.best_candidate(small_job()).observed_at, Some(seen_at));
    assert_finding(world.diagnose(0).last().unwrap(), FindingCode::StaleView, &["what is free in a 1h ago"]);
}

#[test]
fn a_view_is_stale_once_its_inventory_is_overdue() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.accept("vision", small_job());
    world.dispatch_round();
    world.observe(0, NativePhase::Running);
    world.status("a").seen_at = Some(world.now);
    world.status("a").stale_at = Some(world.now + HOUR);
    assert_eq!(world.diagnose(0), []);

    world.now += HOUR * 2;
    assert_finding(
        &world.diagnose(0)[0],
        FindingCode::StaleView,
        &["inventory is overdue", "connection to a."],
    );
}

#[test]
fn a_job_that_is_being_cancelled_waits_for_nothing_else() {
    let plain = slice("1g.10gb", "1h");
    for job in [plain.clone(), with_field(plain, "array", json!({"indices": "0-2"}))] {
        let mut world = World::with_dgx_clusters(&["a"]);
        let index = world.accept("vision", job);
        world.dispatch_round();
        world.observe(index, pending(WaitReason::Busy, ""));
        let mut job = world.jobs.remove(index);
        job.progress = job.progress.apply(&Change::Cancel, job.submission.created_at).unwrap();
        let findings = world.with_router(|router| router.diagnose(&job, false));
        assert_eq!(
            findings.iter().map(|finding| finding.code).collect::<Vec<_>>(),
            [FindingCode::Cancelling]
        );
    }
}

#[test]
fn a_job_that_uses_little_of_its_gpu_is_told_so_and_offered_a_slice() {
    let mut world = World::new();
    let index = world.accept("vision", requesting(json!({"model": "a100"})));
    world.dispatch_round();
    world.observe(index, NativePhase::Running);
    let usage = tolvo_model::measurement::AttemptUsage {
        measured_seconds: 3600,
        peak_accelerator_memory_bytes: Some(6 << 30),
        accelerator_idle_seconds: Some(3010),
        ..Default::default()
    };
    world.record_fact(index, Fact::Measured(usage));

    let findings = world.diagnose(index);
    let [idle, smaller] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!(idle.message, "The job's accelerators have been idle for 50m.");
    assert_eq!(
        smaller.message,
        "The job's 6Gi of GPU memory would fit a `1g.10gb` slice, which is free now."
    );
    assert!(smaller.remedies[0].command.as_ref().unwrap().ends_with(" --accelerator 1g.10gb"));
}
