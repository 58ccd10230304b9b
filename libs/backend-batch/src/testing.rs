//! Fixtures for this crate's unit tests.

use serde_json::json;
use tolvo_backend::Launch;
use tolvo_formats::Import;
use tolvo_model::{
    AttemptName, ClusterKind, ClusterName, JobSpec, Timestamp, UserId,
    cluster::{ClusterPolicy, ClusterStatus, Inventory},
    identity::RunAs,
    policy::{Grant, IdentityMapping, Project},
    pool::Pool,
    record::{Assignment, Attempt, AttemptPhase, Progress},
    transition::Decision,
};
use tolvo_routing::{Ledger, Router};

use crate::transport::Reply;

pub(crate) fn reply(exit_code: i32, stdout: &str, stderr: &str) -> Reply {
    Reply { stdout: stdout.into(), stderr: stderr.to_owned(), exit_code }
}

/// Imports a batch script that has these directives.
pub(crate) fn import_script(directives: &str) -> JobSpec {
    let content = format!("{directives}\ntrue\n");
    Import { content: &content, ..Import::default() }.read(|_| Vec::new()).unwrap().spec
}

/// Routes `spec` over the `pools` of a cluster that allows everything, as the dispatcher would. The attempt is named
/// `tolvo-a`. It belongs to the Tolvo user `ada`, and runs in the Unix account `alice`.
pub(crate) fn route(kind: ClusterKind, pools: Vec<Pool>, spec: JobSpec) -> Launch {
    let cluster: ClusterName = "site".parse().unwrap();
    let mapping = IdentityMapping::Shared(RunAs::Unix { user: "alice".parse().unwrap(), account: None });
    let project = Project { grants: [(cluster.clone(), Grant::new(mapping))].into(), ..Project::default() };
    let policy = ClusterPolicy { allowed: ["*"].into_iter().collect(), ..ClusterPolicy::new(kind) };
    let policies = [(cluster.clone(), policy)].into();
    let status = ClusterStatus { inventory: Some(Inventory::declared(pools)), ..ClusterStatus::default() };
    let statuses = [(cluster, status)].into();

    let ledger = Ledger::new(&statuses, Timestamp::UNIX_EPOCH);
    let router = Router {
        project_name: &"vision".parse().unwrap(),
        project: &project,
        clusters: &policies,
        ledger: &ledger,
    };
    let owner: UserId = "ada".parse().unwrap();
    let (verdict, assignment) = router.candidates(&spec, &owner.into()).remove(0);
    let assignment = assignment.unwrap_or_else(|| panic!("{verdict:?}"));

    let job = json!({
        "id": "0".repeat(16), "project": "p", "user": "ada", "spec": spec, "warnings": [],
        "created_at": Timestamp::UNIX_EPOCH,
    });
    let task_index = 0;
    let attempt_number = 1;
    let job = serde_json::from_value(job).unwrap();
    Launch::outline("tolvo-a".parse().unwrap(), job, task_index, attempt_number, assignment)
}

/// Returns the attempt that the engine records before it submits it.
pub(crate) fn recorded_attempt(name: &AttemptName, assignment: &Assignment) -> Attempt {
    let mut progress = Progress::accepted();
    for decision in [Decision::Assign(Box::new(assignment.clone())), Decision::BeginAttempt(name.clone())] {
        progress = progress.apply(&progress.tasks[0].change(decision), Timestamp::now()).unwrap();
    }
    progress.tasks[0].attempts[0].clone()
}

/// Returns the attempt `tolvo-a` of the account `alice`, which its cluster has confirmed.
pub(crate) fn attempt_in_phase(phase: AttemptPhase) -> Attempt {
    let assignment = json!({
        "cluster": "site", "pool": "cpu", "address": {"selector": {}}, "access": {"unix": {"user": "alice"}},
        "may_move": false, "ranks": 1, "user": "ada", "cpus_per_task": 1, "granted": {"nodes": 1},
    });
    let attempt = recorded_attempt(&"tolvo-a".parse().unwrap(), &serde_json::from_value(assignment).unwrap());
    Attempt { phase, native_id: Some("7".to_owned()), ..attempt }
}
