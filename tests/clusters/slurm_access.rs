//! Tests on the strict site that each user's jobs go where their own account may go, within its limits.

use serde_json::{Value, json};
use tolvo_tests::{Api, Site, SlurmBed, eventually, merged, ok_if, shell};

const BED: SlurmBed = SlurmBed::STRICT;

/// `ada` is an ordinary user, and `mel` owns the condo. The site shows the polling account nobody's associations.
fn site(pools: &str) -> Site {
    let job_dir = BED.path("scratch/{user}/tolvo");
    let settings = format!("job_dir = '{}'\nomit = ['mem']\n{pools}", job_dir.display());
    Site::new(&BED.section(&settings), "strict.users = { ada = 'alice60', mel = 'carol60' }")
}

fn job(script: &str, constraint: &str, fields: Value) -> Value {
    merged(&merged(&shell(script), &json!({"native": {"slurm": {"constraint": constraint}}})), &fields)
}

fn on_gpu(model: &str, constraint: &str) -> Value {
    job(
        "echo $SLURM_JOB_PARTITION $SLURMD_NODENAME",
        constraint,
        json!({"resources": {"accelerator": model}}),
    )
}

/// Runs the job to its end, and returns its record and its log.
async fn run(api: &Api, spec: &Value) -> (Value, String) {
    let id = api.submit(spec).await;
    let record = api.wait_for_state(&id, "succeeded").await;
    (record, api.full_log_text(&id).await.trim_end().to_owned())
}

/// Lists the partitions of the pools that the user is shown. An opt-in one is marked with `?`.
async fn listed_partitions(api: &Api) -> Vec<String> {
    let cluster = api.cluster(BED.name).await;
    let describe = |pool: &Value| {
        format!("{}{}", pool["queue"].as_str().unwrap(), if pool["opt_in"] == true { "?" } else { "" })
    };
    let mut partitions: Vec<String> = cluster["pools"].as_array().unwrap().iter().map(describe).collect();
    partitions.dedup();
    partitions
}

#[tokio::test]
async fn a_model_is_found_by_its_feature_and_the_default_time_is_that_of_the_qos() {
    let site = site("pools.debug.opt_in = true");
    let _gateway = site.start().await;
    let api = site.api("ada");

    for (model, constraint, expected) in [
        ("a100", "gpu", "gpu gpu2"),
        ("v100", "gpu", "gpu gpu1"),
        ("a100", "v100|a100", "gpu gpu2"),
        ("gpu", "a100", "gpu gpu2"),
    ] {
        let (record, log) = run(&api, &on_gpu(model, constraint)).await;
        assert_eq!(log, expected, "{model} with {constraint}");
        assert_eq!(record["allocated"]["time"], "4h");
        assert_eq!(record["attempts"].as_array().unwrap().len(), 1, "{record}");
    }

    let refusal = api.post_job(&on_gpu("a100", "v100")).await.text();
    assert!(refusal.contains("satisfies the constraint `v100`"), "{refusal}");
}

#[tokio::test]
async fn a_declared_model_runs_only_on_its_own_nodes() {
    let site = site("pools.cards = { queue = 'gpu', accelerator = { kind = 'gpu', model = 'a100' } }");
    let _gateway = site.start().await;
    let api = site.api("ada");

    assert_eq!(run(&api, &on_gpu("gpu", "gpu")).await.1, "gpu gpu2");
    let script = "#!/bin/bash\n#SBATCH -p gpu --gres=gpu:1 -C gpu\necho $SLURMD_NODENAME\n";
    let id = api.submit_file(script).await;
    assert_eq!(api.full_log_text(&id).await, "gpu2\n");
}

#[tokio::test]
async fn each_user_has_their_own_partitions() {
    let site = site("pools.debug.opt_in = true");
    let _gateway = site.start().await;
    let guest = site.api("ada");
    let owner = site.api("mel");
    let in_pool = |pool: &str, constraint: &str| {
        job("echo $SLURM_JOB_PARTITION", constraint, json!({"placement": {"pools": [pool]}}))
    };

    // Slurm would accept this job and never start it. Tolvo first reads the account's view for it, and so rejects it.
    let id = guest.submit(&in_pool("condo", "gpu")).await;
    let failed = guest.wait_for_failure(&id, "rejected").await;
    assert!(failed.to_string().contains("does not admit the account `vision`"), "{failed}");
    assert_eq!(run(&owner, &in_pool("condo", "gpu")).await.1, "condo");
    assert_eq!(run(&guest, &in_pool("preempt", "gpu")).await.1, "preempt");

    for (api, expected) in [
        (&guest, &["compute", "debug?", "gpu", "preempt?"][..]),
        (&owner, &["compute", "condo", "debug?", "gpu", "long", "preempt?", "staff"]),
    ] {
        eventually(async || ok_if(listed_partitions(api).await, |listed| listed == expected)).await;
    }
    for pool in ["condo", "long", "staff", "course", "service"] {
        guest.post_job(&in_pool(pool, "cpu|gpu")).await.problem(422, "cannot_run");
    }
}

#[tokio::test]
async fn limits_that_the_polling_account_can_see_apply_before_the_first_job() {
    let site = SlurmBed { polling_user: "alice60", ..BED }.site("");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let cluster = api.wait_for_health(BED.name, "healthy").await;
    let compute = cluster["pools"].as_array().unwrap().iter().find(|pool| pool["name"] == "compute").unwrap();
    assert_eq!(compute["max_time"], "4h");

    // Slurm would accept this job, and keep it waiting for ever.
    let too_long = json!({"native": {"slurm": {"qos": "short"}}, "resources": {"time": "1h"}});
    let refusal = api.post_job(&job("true", "cpu", too_long)).await.text();
    assert!(refusal.contains("the QOS `short` is 10m"), "{refusal}");
}
