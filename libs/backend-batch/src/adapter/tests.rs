//! Takes real jobs through the adapter, the shell transport and the wrapper, on the local scheduler.

use std::{path::Path, time::Duration};

use serde_json::json;
use tolvo_backend::{Backend, CleanupOutcome, Launch, LogRequest};
use tolvo_model::{
    ClusterKind, Timestamp,
    cleanup::PendingCleanup,
    observation::{NativePhase, Observation, SubmitOutcome},
    record::Attempt,
};

use super::BatchCluster;
use crate::testing::{recorded_attempt, route};

fn local_cluster(home: &Path, job_dir: &Path) -> BatchCluster {
    let settings = json!({"home": home, "pools": {"cpu": {}}});
    BatchCluster::local(serde_json::from_value(settings).unwrap(), job_dir)
}

/// Routes a shell command to the cluster, and returns its launch and its recorded attempt.
async fn begin_attempt(cluster: &BatchCluster, command: &str) -> (Launch, Attempt) {
    let pools = cluster.inventory(&[], None).await.unwrap().pools;
    let spec = serde_json::from_value(json!({"command": ["sh", "-c", command]})).unwrap();
    let launch = route(ClusterKind::Local, pools, spec);
    let attempt = recorded_attempt(&launch.name, &launch.assignment);
    (launch, attempt)
}

async fn submit(cluster: &BatchCluster, launch: Launch) -> SubmitOutcome {
    cluster.submit(&[launch], Timestamp::now() + Duration::from_secs(600)).await.remove(0)
}

async fn wait_for_exit_code(cluster: &BatchCluster, attempt: &Attempt) -> Option<i32> {
    for _ in 0..1200 {
        tokio::time::sleep(Duration::from_millis(50)).await;
        if let Observation::Seen(status) = cluster.observe(&[attempt]).await.remove(0)
            && let NativePhase::Ended(ending) = status.phase
        {
            return ending.exit_code;
        }
    }
    panic!("the job has not ended");
}

#[tokio::test]
async fn a_job_runs_is_read_and_is_cleaned_up() {
    let home = tempfile::tempdir().unwrap();
    let job_dir = home.path().join("jobs");
    let cluster = local_cluster(home.path(), &job_dir);
    let (launch, attempt) = begin_attempt(&cluster, "echo attempt $TOLVO_ATTEMPT; exit 3").await;

    assert!(matches!(submit(&cluster, launch).await, SubmitOutcome::Accepted { .. }));
    assert_eq!(wait_for_exit_code(&cluster, &attempt).await, Some(3));

    let read = cluster.read_logs(&[LogRequest { attempt: &attempt, node: 0, cursor: "" }]).await.remove(0);
    assert_eq!(read.unwrap().bytes, b"attempt 1\n");

    let cleaned = cluster.clean(&[&PendingCleanup::of(&attempt, Timestamp::now())]).await.remove(0);
    assert_eq!(cleaned.unwrap(), CleanupOutcome::NothingRemains);
    assert!(!job_dir.join(attempt.name.as_str()).exists());
}

#[tokio::test]
async fn a_cancelled_attempt_is_never_submitted() {
    let home = tempfile::tempdir().unwrap();
    let cluster = local_cluster(home.path(), &home.path().join("jobs"));
    let (launch, attempt) = begin_attempt(&cluster, "true").await;

    cluster.cancel(&[&attempt]).await.remove(0).unwrap();
    assert!(matches!(submit(&cluster, launch).await, SubmitOutcome::NotTaken(_)));
}

#[tokio::test]
async fn an_unusable_job_directory_is_reported_without_its_path() {
    let home = tempfile::tempdir().unwrap();
    let regular_file = home.path().join("private");
    std::fs::write(&regular_file, "").unwrap();
    let cluster = local_cluster(home.path(), &regular_file.join("jobs"));
    let (launch, attempt) = begin_attempt(&cluster, "true").await;

    let delivery = submit(&cluster, launch).await;
    let observation = cluster.observe(&[&attempt]).await.remove(0);
    for shown_to_users in [format!("{delivery:?}"), format!("{observation:?}")] {
        assert!(shown_to_users.contains("<path>") && !shown_to_users.contains("private"), "{shown_to_users}");
    }
}
