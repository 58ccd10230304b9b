//! Jobs that are waiting while the configuration or an inventory changes.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tolvo_model::{
    AcceleratorKind, FindingCode, State, WaitReason,
    allow_list::AllowList,
    observation::{NativePhase, SubmitError, SubmitOutcome},
    peer::LentCluster,
    policy::IdentityMapping,
    pool::Pool,
    record::{Job, Update},
    transition::{Change, Fact},
};

use super::{
    jobs::{slice, spec, with_field},
    world::{HOUR, World, pending},
};

fn in_a_workdir() -> Value {
    with_field(slice("1g.10gb", "1h"), "workdir", json!("/data/run"))
}

/// Creates two equal clusters. The project is granted only `a`, although `b` has the higher weight.
fn with_a_spare_cluster() -> World {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.project.grants.remove("b");
    world.policy("b").weight = 9;
    world
}

impl World {
    /// Accepts the job with the site that admission gives it.
    fn admit(&mut self, job: Value) {
        let admitted = self.admission(job.clone());
        let position = self.accept("vision", job);
        self.jobs[position].submission.site = admitted.site;
    }

    /// Runs a round, and returns why the first job is held for lack of a pool.
    #[track_caller]
    fn held_without_a_pool(&mut self) -> String {
        self.dispatch_round();
        let waiting = self.task(0).waiting().unwrap_or_else(|| panic!("{:?}", self.task(0)));
        assert_eq!((self.task(0).state(), waiting.reason), (State::Queued, WaitReason::NoPool));
        waiting.message
    }
}

#[test]
fn a_job_stays_at_its_site_when_another_is_granted_or_made_the_default() {
    let mut world = with_a_spare_cluster();
    world.admit(in_a_workdir());
    world.admit(slice("1g.10gb", "1h"));
    world.grant("b");
    world.project.default_cluster = Some("b".parse().unwrap());
    assert_eq!(world.dispatch_round(), ["a/prod10", "b/prod10"]);
}

#[test]
fn a_job_whose_site_is_gone_waits_for_it_unless_an_update_names_another() {
    let mut world = with_a_spare_cluster();
    world.admit(in_a_workdir());
    world.project.grants.clear();
    world.grant("b");
    assert!(world.held_without_a_pool().contains("depends on files at a"));

    let findings = world.diagnose(0);
    let remedies = json!(findings[0].remedies).to_string();
    assert_eq!(findings[0].code, FindingCode::NoPool);
    assert!(remedies.contains("--cluster b --pool prod10") && remedies.contains("[projects.vision]"));

    let Job { submission, progress } = world.jobs.remove(0);
    let overrides = spec(json!({"placement": {"clusters": ["b"]}}));
    let update = Update { overrides, warnings: Vec::new(), came_too_late: false };
    let progress = progress.apply(&Change::Update(Box::new(update)), world.now).unwrap();
    world.jobs.push(Job::assemble(submission, progress));
    assert_eq!(world.dispatch_round(), ["b/prod10"]);
}

#[test]
fn no_change_rejects_a_job_and_undoing_it_lets_the_job_go_on() {
    type WorldChange = fn(&mut World);
    let changes: [(WorldChange, &str); 8] = [
        (|world| world.project.grants.clear(), "has no pool for it"),
        (|world| world.policies.clear(), "has no pool for it"),
        (|world| world.grant("a").pools = Some(vec!["prod80".parse().unwrap()]), "whole cards"),
        (|world| world.pools("a").clear(), "has no pool for it"),
        (|world| world.pools("a")[0].max_time = "10m".parse().ok(), "the pool's time limit is 10m"),
        (
            |world| {
                world.grant("a").identity = IdentityMapping::Mapped { users: BTreeMap::new(), account: None }
            },
            "no Unix account",
        ),
        (|world| world.policy("a").allowed = AllowList::default(), "does not allow `signal`"),
        (
            |world| world.project.quota.max_accelerators = [(AcceleratorKind::Gpu, 0)].into(),
            "may use 0 of kind gpu",
        ),
    ];
    for (change, reason) in changes {
        let mut world = with_a_spare_cluster();
        world.admit(with_field(slice("1g.10gb", "1h"), "native", json!({"slurm": {"signal": "USR1"}})));
        change(&mut world);
        let message = world.held_without_a_pool();
        assert!(message.contains(reason), "{message}");
        let mut restored = World { jobs: world.jobs, ..with_a_spare_cluster() };
        assert_eq!(restored.dispatch_round(), ["a/prod10"], "{reason}");
    }
}

#[test]
fn a_lowered_budget_holds_a_job_until_it_is_raised() {
    let mut world = with_a_spare_cluster();
    world.admit(slice("3g.40gb", "7h"));
    world.project.quota.accelerator_hours = Some(1.0);
    assert_eq!(world.dispatch_round(), ["budget"]);

    let findings = world.diagnose(0);
    assert_eq!(findings[0].code, FindingCode::HeldForBudget);
    assert!(findings[0].remedies[0].message.contains("Raise `accelerator_hours`"));

    world.project.quota.accelerator_hours = Some(3.0);
    assert_eq!(world.dispatch_round(), ["a/prod40"]);
}

#[test]
fn a_job_that_one_pool_has_refused_outlasts_the_loss_of_the_pool_that_it_waits_for() {
    let mut world = World::with_dgx_clusters(&["a", "b"]);
    world.set_free_devices("b", "prod10", 0, 1);
    world.admit(slice("1g.10gb", "1h"));
    assert_eq!(world.dispatch_round(), ["a/prod10"]);

    world.begin_attempt(0);
    world.record_fact(0, Fact::Submitted(SubmitOutcome::NotTaken(SubmitError::Refused("not here".into()))));
    assert_eq!(world.dispatch_round(), ["held"]);

    world.project.grants.remove("b");
    for _ in 0..2 {
        assert!(world.held_without_a_pool().contains("not here"));
    }
    world.grant("b");
    world.set_free_devices("b", "prod10", 1, 1);
    assert_eq!(world.dispatch_round(), ["b/prod10"]);
}

#[test]
fn a_job_whose_only_pool_stops_fitting_as_it_refuses_the_job_is_rejected() {
    let mut world = World::with_dgx_clusters(&["a"]);
    world.admit(slice("1g.10gb", "1h"));
    assert_eq!(world.dispatch_round(), ["a/prod10"]);

    world.begin_attempt(0);
    world.record_fact(0, Fact::Submitted(SubmitOutcome::NotTaken(SubmitError::Refused("not here".into()))));
    world.project.grants.remove("a");
    world.dispatch_round();
    let failure = world.task(0).ending().and_then(|ending| ending.failure()).unwrap();
    assert_eq!((failure.cause.as_str(), failure.message.as_str()), ("rejected", "not here"));
}

#[test]
fn a_job_stored_without_a_site_follows_its_earlier_attempt_or_else_waits() {
    let mut world = with_a_spare_cluster();
    world.accept("vision", in_a_workdir());
    world.grant("b");
    assert!(world.held_without_a_pool().contains("fits several (a, b)"));

    world.project.grants.remove("b");
    assert_eq!(world.dispatch_round(), ["a/prod10"]);

    world.observe(0, pending(WaitReason::Busy, ""));
    world.grant("b");
    let clusters = |world: &World| -> Vec<String> {
        let fits = world.fits_of(0).unwrap_or_default();
        fits.iter().map(|fit| fit.assignment.cluster.to_string()).collect()
    };
    assert_eq!(clusters(&world), ["a"]);

    world.project.grants.remove("a");
    assert_eq!(clusters(&world), [""; 0]);
}

#[test]
fn a_job_keeps_to_one_cluster_of_its_lender() {
    let mut world = World::with_lender(LentCluster::default());
    world.project.grants.remove("dgx");
    world.admit(in_a_workdir());
    assert_eq!(world.dispatch_round(), ["abroad/hpc:slice"]);

    world.observe(0, NativePhase::Running);

    let mut second = Pool { name: "lab:slice".parse().unwrap(), ..world.pools("abroad")[0].clone() };
    second.address.peer.as_mut().unwrap().cluster = "lab".parse().unwrap();
    world.pools("abroad").push(second);
    let fits = world.fits_of(0).unwrap();
    assert_eq!(fits.iter().map(|fit| fit.assignment.pool.as_str()).collect::<Vec<_>>(), ["hpc:slice"]);
    assert!(world.refusal(in_a_workdir()).contains("several clusters of abroad (hpc, lab)"));
}

#[test]
fn a_job_leaves_a_lender_that_no_longer_has_its_pool() {
    let mut world = World::with_lender(LentCluster::default());
    world.project.grants.remove("dgx");
    world.admit(slice("1g.10gb", "1h"));
    assert_eq!(world.dispatch_round(), ["abroad/hpc:slice"]);

    world.observe(0, pending(WaitReason::NoPool, "at abroad: no pool can run this job"));
    world.pools("abroad").remove(0);
    world.now += HOUR;
    assert_eq!(world.dispatch_round(), ["abroad/hpc:slice"]);

    world.grant("dgx");
    assert_eq!(world.dispatch_round(), ["moving"]);
}
