//! The `options` and `omit` of a cluster, a pool and a grant.

use serde_json::{Value, json};
use tolvo_model::{
    identity::RunAs, policy::IdentityMapping, pool::SchedulerDefaults, site_options::SiteOptions,
};

use super::{jobs::sbatch, world::World};

fn site(keys: Value) -> SiteOptions {
    serde_json::from_value(keys).unwrap()
}

fn with_cluster_keys(keys: Value) -> World {
    let mut world = World::new();
    world.policy("dgx").site_options = site(keys);
    world
}

#[test]
fn a_grant_outranks_a_pool_which_outranks_the_cluster() {
    let mut world =
        with_cluster_keys(json!({"options": {"qos": "a", "nice": 1, "wckey": "a"}, "omit": ["constraint"]}));
    let of_pool = site(json!({"options": {"qos": "b", "constraint": "gpu", "nice": 2}, "omit": ["wckey"]}));
    world.policy("dgx").pool_options.insert("prod80".parse().unwrap(), of_pool);
    world.grant("dgx").site_options = site(json!({"options": {"qos": "c"}}));

    let applied = |partition| json!(world.assignment(sbatch(partition)).site_options);
    assert_eq!(
        applied("-p prod80"),
        json!({"options": {"qos": "c", "nice": 2, "constraint": "gpu"}, "omit": ["wckey"]})
    );
    assert_eq!(
        applied("-p cpu"),
        json!({"options": {"qos": "c", "nice": 1, "wckey": "a"}, "omit": ["constraint"]})
    );
}

#[test]
fn the_author_is_told_which_of_the_jobs_options_do_not_apply() {
    let world = with_cluster_keys(
        json!({"options": {"qos": "normal", "no-requeue": true, "constraint": "gpu"}, "omit": ["hold"]}),
    );
    assert_eq!(
        world.warnings(sbatch("-D/a -q high --requeue --hold -C cpu")),
        "dgx gives every job `constraint=gpu`, in place of `constraint=cpu`\n\
         `hold` is left out: dgx does not take it\n\
         dgx gives every job `qos=normal`, in place of `qos=high`\n\
         dgx gives every job `no-requeue`, in place of `requeue`\n"
    );
    assert_eq!(world.warnings(sbatch("-D/a -q normal -C gpu&hbm80g")), "");
    assert!(world.warnings(sbatch("-D/a -C gpu|cpu")).contains("in place of"));
}

#[test]
fn a_sites_option_needs_no_entry_in_the_allow_list_and_is_counted() {
    let world = with_cluster_keys(json!({"options": {"exclusive": true, "uenv": "base"}}));
    assert_eq!(json!(world.assignment(json!({})).granted.cpus), 64);
    assert!(world.is_refused(sbatch("--view=a")));
    assert!(world.is_refused(json!({"native": {"pbs": {}}})));
}

#[test]
fn a_sites_account_is_billed_unless_the_grant_names_one() {
    let mut world = with_cluster_keys(json!({"options": {"account": "site"}}));
    for (granted, billed) in [(None, "site"), (Some("lab"), "lab")] {
        let run_as = |account: Option<&str>| RunAs::Unix {
            user: "ada".parse().unwrap(),
            account: account.map(String::from),
        };
        world.grant("dgx").identity = IdentityMapping::Shared(run_as(granted));
        assert_eq!(world.assignment(sbatch("-A mine")).access, run_as(Some(billed)));
    }
}

#[test]
fn a_job_whose_memory_or_time_is_not_sent_is_counted_with_the_defaults_and_must_still_fit() {
    let mut world = with_cluster_keys(json!({"omit": ["mem", "time"]}));
    world.pools("dgx")[0].scheduler_defaults =
        SchedulerDefaults { memory_per_cpu: "3Gi".parse().ok(), ..Default::default() };
    let job = sbatch("-D/a -c2 --mem=1G -t5");

    assert_eq!(
        json!(world.assignment(job.clone()).granted),
        json!({"nodes": 1, "cpus": 2, "memory": "6Gi", "time": "1d"})
    );
    let warnings = world.warnings(job);
    assert!(warnings.contains("the default, which is 6Gi") && warnings.contains("which is 1d"), "{warnings}");

    assert_eq!(json!(world.assignment(sbatch("-c2 --mem-per-cpu=1G")).granted.memory), "2Gi");
    assert!(world.is_refused(sbatch("--mem=1T")));
}
