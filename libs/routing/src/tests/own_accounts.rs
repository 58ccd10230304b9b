//! The settings that a job may use by default if it runs under its owner's own Unix account.

use serde_json::{Value, json};
use tolvo_model::{
    ClusterKind, UserId,
    identity::{Person, RunAs},
    policy::IdentityMapping,
};

use super::{
    jobs::{import, sbatch, spec},
    world::{World, pool},
};

fn mapped(users: Value) -> IdentityMapping {
    IdentityMapping::Mapped { users: serde_json::from_value(users).unwrap(), account: None }
}

fn qsub(options: &str) -> Value {
    import(&format!("#PBS {options}\ntrue"))
}

/// Adds the PBS cluster `farm`, whose nodes have 4 GPUs under the resource `cards`. `ada` has accounts of her own.
fn world() -> World {
    let mut world = World::new();
    let gpus = json!({"accelerator": {"kind": "gpu", "count_per_node": 4}, "resource": "cards", "cpus_per_node": 24});
    world.add_cluster("farm", ClusterKind::Pbs, vec![pool("gpu", gpus)]);
    for cluster in ["dgx", "farm"] {
        world.grant(cluster).identity = mapped(json!({"ada": "alice", "mel": "bob"}));
    }
    world
}

fn wider_requests() -> [Value; 6] {
    [
        sbatch("--exclusive"),
        sbatch("--reservation=class"),
        sbatch("--licenses=cad:1"),
        sbatch("--gres=nvme:20"),
        qsub("-l place=excl"),
        qsub("-l filesystems=home:work"),
    ]
}

#[test]
fn an_account_that_others_use_too_keeps_the_strict_list() {
    let shared = IdentityMapping::Shared(RunAs::Unix { user: "lab".parse().unwrap(), account: None });
    for job in wider_requests() {
        let mut world = world();
        assert!(world.fits(job.clone()).is_ok(), "{job}");

        for identity in [shared.clone(), mapped(json!({"ada": "lab", "mel": "lab"}))] {
            world.grant("dgx").identity = identity.clone();
            world.grant("farm").identity = identity;
            assert!(world.refusal(job.clone()).contains("under a shared account"), "{job}");
        }
    }
}

#[test]
fn a_peer_keeps_the_strict_list_even_with_an_account_of_its_own() {
    let mut world = world();
    world.grant("dgx").identity = mapped(json!({"peer:a": "guest"}));
    let peer = Person::from(UserId::of_peer(&"a".parse().unwrap()));
    let fits = |options| world.with_router(|router| router.fits(&spec(sbatch(options)), &peer).is_ok());
    assert_eq!(["--qos=low", "--exclusive"].map(fits), [true, false]);
}

#[test]
fn one_resource_of_a_site_can_be_denied_or_all_of_them_allowed() {
    let mut world = world();
    world.policy("farm").denied = ["filesystems"].into_iter().collect();
    let is_refused = |options| world.is_refused(qsub(options));
    assert_eq!(["-l filesystems=a", "-l FileSystems=a", "-l jobfs=1gb"].map(is_refused), [true, true, false]);

    world.grant("farm").identity = mapped(json!({"ada": "lab", "mel": "lab"}));
    world.policy("farm").allowed = ["site-resources"].into_iter().collect();
    let is_refused = |options| world.is_refused(qsub(options));
    assert_eq!(["-l filesystems=a", "-l jobfs=1gb"].map(is_refused), [true, false]);
}

#[test]
fn a_pools_devices_cannot_be_had_as_a_resource_of_the_site() {
    let mut world = world();
    assert!(world.is_refused(qsub("-l select=1:cards=4")) && world.is_refused(qsub("-l cards=4")));

    world.pools("dgx")[3].address.resource = Some("card:big".to_owned());
    assert!(world.is_refused(sbatch("--gres=nvme:1,card:1")));
}

#[test]
fn an_exclusive_job_is_counted_with_all_the_devices_of_its_node() {
    let mut world = world();
    for job in [qsub("-l select=1:ngpus=1,place=excl"), qsub("-n")] {
        assert_eq!(world.assignment(job).granted.accelerator.unwrap().count, 4);
    }
    let granted = world.assignment(sbatch("-p prod10 --exclusive")).granted;
    assert_eq!((granted.accelerator.unwrap().count, json!(granted.cpus)), (10, json!(64)));

    world.project.quota = serde_json::from_value(json!({"max_accelerators": {"gpu": 2}})).unwrap();
    assert!(world.refusal(qsub("-n")).contains("may use 2 of kind gpu"));
}
