//! Tests that real Slurm accepts what Tolvo sends to partitions with unusual nodes and limits.

use serde_json::{Value, json};
use tolvo_tests::{Api, Site, SlurmBed, merged, shell};

use crate::slurm_bed::until_native_id;

const BED: SlurmBed = SlurmBed::SHAPES;

/// Waits until Slurm has the job, cancels it, and returns these fields of `squeue`, separated by `|`.
async fn as_queued(api: &Api, id: &str, fields: &[&str]) -> String {
    let native_id = until_native_id(api, id).await;
    let format = fields.join(":|,");
    let row = BED.admin(&format!("squeue -h --all -t all -j {native_id} -O '{format}:|'")).await;
    api.stop(id).await;
    row.trim_end_matches('|').to_owned()
}

fn in_pool(pool: &str, script: &str, resources: Value) -> Value {
    merged(&shell(script), &json!({"placement": {"pools": [pool]}, "resources": resources}))
}

#[tokio::test]
async fn scripts_that_sbatch_accepts_are_queued_as_they_were_written() {
    // Without a hold, a job for a busy slice goes straight to Slurm.
    let site = BED.site("hold_limit = '0s'");
    let _gateway = site.start().await;
    let api = site.api("ada");

    for (options, expected) in [
        ("--partition=cards --gres=gpu:a100:1", "cards|1|gres:gpu:a100:1"),
        ("--gres=gpu:1 --time=10", "main|1|gres:gpu:1"),
        ("--partition=uneven --gres=gpu:1 --mem=600G", "uneven|1|gres:gpu:1"),
        ("--partition=secret --time=5", "secret|1|N/A"),
        ("--partition=members --time=5", "members|1|N/A"),
        ("--partition=cpu --ntasks=96 --mem-per-cpu=100M", "cpu|2|N/A"),
    ] {
        let script = format!("#!/bin/bash\n#SBATCH {options}\nsleep 300\n");
        let plan = api.post_file("plans", script.clone()).await.expect(200);
        let id = api.submit_file(&script).await;

        let queued = as_queued(&api, &id, &["Partition", "NumNodes", "tres-per-node"]).await;
        assert_eq!(queued, expected, "{options}");
        assert_eq!(queued.split('|').nth(1).unwrap(), plan["candidates"][0]["granted"]["nodes"].to_string());
    }
}

#[tokio::test]
async fn a_hidden_partition_is_not_listed_and_that_of_a_group_only_to_its_members() {
    let site = BED.site("");
    let _gateway = site.start().await;

    for (member, is_in_group) in [("ada", true), ("mel", false)] {
        let api = site.api(member);
        let cluster = api.wait_for_health(BED.name, "healthy").await;
        let is_listed =
            |name: &str| cluster["pools"].as_array().unwrap().iter().any(|pool| pool["name"] == name);
        assert_eq!(
            (is_listed("main"), is_listed("secret"), is_listed("members")),
            (true, false, is_in_group)
        );
    }

    let refusal = site.api("mel").post_job(&in_pool("members", "true", json!({}))).await.text();
    assert!(refusal.contains("does not admit your Unix groups"), "{refusal}");
}

#[tokio::test]
async fn a_job_gets_the_memory_and_the_cpus_that_its_plan_predicts() {
    let site = BED.site("");
    let _gateway = site.start().await;
    let api = site.api("ada");

    for (pool, resources, cpus, memory) in [
        ("capped", json!({}), 2, "1500Mi"),
        ("percpu", json!({}), 2, "1000Mi"),
        ("percpu", json!({"memory": "2Gi"}), 6, "2Gi"),
        ("whole", json!({}), 64, "256Gi"),
    ] {
        let spec = in_pool(pool, "true", resources);
        let granted = api.plan(&spec).await["candidates"][0]["granted"].take();
        assert_eq!(
            (granted["cpus"].as_f64(), granted["memory"].as_str()),
            (Some(cpus.into()), Some(memory)),
            "{pool}"
        );

        let id = api.submit(&spec).await;
        assert_eq!(api.wait_for_state(&id, "succeeded").await["allocated"], granted, "{pool}");
    }

    let refusal = api.post_job(&in_pool("capped", "true", json!({"memory": "2Gi"}))).await.text();
    assert!(refusal.contains("memory on each node to 1500Mi"), "{refusal}");
}

#[tokio::test]
async fn a_default_share_fits_uneven_nodes_and_any_size_fits_nodes_without_configured_memory() {
    let site = BED.site("");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let on_both_nodes =
        api.submit(&in_pool("uneven", "true", json!({"accelerator": "gpu:4", "nodes": 2}))).await;
    assert_eq!(as_queued(&api, &on_both_nodes, &["NumCPUs", "MinMemory"]).await, "32|125G");

    let large = api.submit(&in_pool("nomemory", "true", json!({"memory": "64Gi"}))).await;
    assert_eq!(as_queued(&api, &large, &["Partition", "MinMemory"]).await, "nomemory|0");
}

#[tokio::test]
async fn a_job_that_slurm_will_never_start_joins_another_queue_although_it_must_wait_there() {
    // The first pool is declared with a longer time limit than its partition has. The node of the second is down.
    let site = BED.site("pools.wrong = { queue = 'cpu', max_time = '1d' }\npools.down = { queue = 'disks' }");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api.submit(&merged(&shell("true"), &json!({"resources": {"time": "5h"}}))).await;
    let moved = api.wait_until(&id, |job| job["attempts"][1]["native_id"].is_string()).await;
    assert_eq!(moved["attempts"][0]["withdrawn"], true);
    assert_eq!(as_queued(&api, &id, &["Partition"]).await, "disks");
}

#[tokio::test]
async fn the_groups_of_200_accounts_are_read_without_logging_in_as_them() {
    let others: String = (0..200).map(|number| format!(", user{number} = 'unused{number}'")).collect();
    let site = Site::new(&BED.section(""), &format!("shapes.users = {{ ada = 'alice80'{others} }}"));
    let _gateway = site.start().await;

    let cluster = site.api("ada").wait_for_health(BED.name, "healthy").await;
    assert!(cluster["pools"].as_array().unwrap().iter().any(|pool| pool["name"] == "members"));

    let logins = std::fs::read_to_string(BED.path("log/sshd.log")).unwrap();
    assert!(logins.contains(BED.polling_user) && !logins.contains("unused"));
}
