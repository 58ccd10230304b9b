//! Tests of states that the test cluster cannot produce. All others are tested against real Kubernetes.

use serde_json::{Value, json};
use tolvo_model::{observation::StuckDeadline, record::Progress, transition::Decision};

use super::{outcome::TIME_LIMIT_BEFORE_START, waiting::pod_creation_phase, *};
use crate::{manifest::tests::launch, names::JOB_CONTAINER};

const STUCK_AFTER: Duration = Duration::from_secs(120);

fn phase(job: Value, pod: Option<Value>, workload: Value) -> NativePhase {
    let launch = launch(json!({}));
    let steps = [Decision::Assign(Box::new(launch.assignment)), Decision::BeginAttempt(launch.name)];
    let progress = steps.into_iter().fold(Progress::accepted(), |progress, step| {
        progress.apply(&progress.tasks[0].change(step), Timestamp::UNIX_EPOCH).unwrap()
    });
    let name = || "tolvo-a".to_owned();
    let snapshot = Snapshot {
        jobs: [(name(), serde_json::from_value(job).unwrap())].into(),
        pods: pod
            .map(|pod| (name(), [(0, serde_json::from_value(pod).unwrap())].into()))
            .into_iter()
            .collect(),
        workloads: [("uid".to_owned(), serde_json::from_value(workload).unwrap())].into(),
        ..Snapshot::default()
    };
    of_attempt(
        &progress.tasks[0].attempts[0],
        &snapshot,
        STUCK_AFTER,
        "2026-01-01T01:00:00Z".parse().unwrap(),
    )
    .unwrap()
    .phase
}

fn job_with(condition: &str) -> Value {
    json!({"status": {"conditions": [{"type": condition, "status": "True", "reason": "BackoffLimitExceeded"}]}})
}

fn suspended(workload: Value) -> NativePhase {
    phase(json!({"metadata": {"uid": "uid"}, "spec": {"suspend": true, "template": {}}}), None, workload)
}

fn conditions(r#type: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"conditions": [{"type": r#type, "status": status, "reason": reason, "message": message}]})
}

#[test]
fn a_pod_that_has_succeeded_ends_its_attempt_unless_it_is_being_deleted() {
    let ended = json!({"name": JOB_CONTAINER, "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": {"exitCode": 0}}});
    let pod = |metadata| {
        Some(json!({"metadata": metadata, "status": {"phase": "Succeeded", "containerStatuses": [ended]}}))
    };
    assert!(
        matches!(phase(json!({}), pod(json!({})), json!({})), NativePhase::Ended(ending) if ending.state() == State::Succeeded)
    );
    let deleted = pod(json!({"deletionTimestamp": "2026-01-01T00:59:00Z"}));
    assert_eq!(phase(json!({}), deleted, json!({})), NativePhase::Undecided);
}

#[test]
fn an_exit_ends_the_attempt_before_the_final_phase_unless_the_kubelet_has_stopped_the_pod() {
    let ended = json!({"name": JOB_CONTAINER, "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": {"terminated": {"exitCode": 0}}});
    let has_ended_with_sandbox = |is_ready: &str| {
        let sandbox = json!({"type": "PodReadyToStartContainers", "status": is_ready});
        let status = json!({"phase": "Running", "conditions": [sandbox], "containerStatuses": [ended]});
        matches!(phase(json!({}), Some(json!({"status": status})), json!({})), NativePhase::Ended(_))
    };
    assert!(has_ended_with_sandbox("True"));
    assert!(!has_ended_with_sandbox("False"));
}

#[test]
fn evictions_and_node_failures_have_their_own_causes() {
    let disrupted = |reason| json!({"phase": "Failed", "conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]});
    for (status, cause) in [
        (disrupted("DeletionByTaintManager"), Cause::NodeFailure),
        (disrupted("PreemptionByScheduler"), Cause::Preempted),
        (json!({"phase": "Failed", "reason": "UnexpectedAdmissionError"}), Cause::NodeFailure),
        (
            json!({"phase": "Failed", "reason": "Evicted", "message": "low on resource: memory"}),
            Cause::OutOfMemory,
        ),
    ] {
        let NativePhase::Ended(ending) =
            phase(job_with("Failed"), Some(json!({"status": status})), json!({}))
        else {
            panic!()
        };
        assert_eq!((ending.failure().unwrap().cause, ending.exit_code), (cause, None));
    }
}

#[test]
fn a_pod_that_a_dead_node_never_finishes_deleting_has_failed() {
    let deleted_at =
        |time| Some(json!({"metadata": {"deletionTimestamp": time}, "status": {"phase": "Running"}}));
    assert_eq!(
        phase(job_with("FailureTarget"), deleted_at("2026-01-01T00:59:00Z"), json!({})),
        NativePhase::Undecided
    );
    let overdue = phase(job_with("FailureTarget"), deleted_at("2026-01-01T00:50:00Z"), json!({}));
    assert!(
        matches!(overdue, NativePhase::Ended(ending) if ending.failure().unwrap().cause == Cause::NodeFailure)
    );
}

#[test]
fn an_early_condition_counts_only_once_the_pod_has_stopped() {
    let running = json!({"status": {"phase": "Running", "containerStatuses": [{
        "name": "job", "image": "", "imageID": "", "ready": true, "restartCount": 0,
        "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}},
    }]}});
    assert_eq!(phase(job_with("FailureTarget"), Some(running), json!({})), NativePhase::Running);
}

#[test]
fn a_complete_job_whose_pod_was_garbage_collected_has_succeeded() {
    assert!(
        matches!(phase(job_with("Complete"), None, json!({})), NativePhase::Ended(ending) if ending.state() == State::Succeeded)
    );
}

#[test]
fn kueue_admission_alone_is_not_running() {
    let admitted = suspended(json!({"status": conditions("Admitted", "True", "Admitted", "")}));
    assert!(matches!(admitted, NativePhase::Pending(Waiting { reason: WaitReason::Starting, .. })));
}

#[test]
fn a_workload_that_kueue_can_never_admit_is_stuck() {
    let unreserved = |message| json!({"status": conditions("QuotaReserved", "False", "Pending", message)});
    for (workload, expected) in [
        (
            unreserved("insufficient quota for cpu in flavor f, request > maximum capacity (9 > 8)"),
            Cause::Rejected,
        ),
        (unreserved("LocalQueue typo doesn't exist"), Cause::Rejected),
        (
            unreserved("couldn't assign flavors to pod set main: flavor f doesn't match node affinity"),
            Cause::Rejected,
        ),
        (unreserved("workload namespace doesn't match ClusterQueue selector"), Cause::Rejected),
        (unreserved("insufficient quota for cpu in flavor f in ClusterQueue"), Cause::Rejected),
        (json!({"status": conditions("Finished", "True", "FailedToStart", "")}), Cause::Rejected),
        (deactivated("DeactivatedDueToAdmissionCheck"), Cause::Rejected),
        (deactivated("DeactivatedDueToMaximumExecutionTimeExceeded"), Cause::TimeLimit),
    ] {
        assert!(
            matches!(suspended(workload), NativePhase::Stuck(_, StuckDeadline { cause, .. }) if cause == expected)
        );
    }
    assert!(matches!(
        suspended(unreserved("flavor a > maximum capacity, insufficient unused quota in flavor b")),
        NativePhase::Pending(_)
    ));
}

fn deactivated(reason: &str) -> Value {
    json!({"spec": {"active": false}, "status": conditions("Evicted", "True", reason, "")})
}

#[test]
fn a_workload_that_an_administrator_deactivated_is_on_hold() {
    let held = suspended(deactivated("Deactivated"));
    assert!(matches!(held, NativePhase::Pending(Waiting { reason: WaitReason::OnHold, .. })));
}

#[test]
fn a_transient_error_in_creating_the_pod_keeps_the_job_pending() {
    for message in [
        "pods \"a\" is forbidden: status unknown for quota: q",
        "Internal error occurred: failed calling webhook \"w\"",
    ] {
        assert!(matches!(pod_creation_phase(Some(message), STUCK_AFTER), NativePhase::Pending(_)));
    }
}

#[test]
fn a_time_limit_before_the_command_started_has_its_own_message() {
    let pod = json!({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}});
    let ended = phase(job_with("Failed"), Some(pod), json!({}));
    assert!(
        matches!(ended, NativePhase::Ended(ending) if ending.failure().unwrap().message == TIME_LIMIT_BEFORE_START)
    );
}
