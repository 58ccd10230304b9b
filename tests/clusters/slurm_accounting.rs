//! Compares Tolvo's usage reports with Slurm's own accounting.

use futures::future::join_all;
use serde_json::{Value, json};
use tolvo_tests::{Site, eventually, known_load, merged, ok_if, shell};

use crate::campus_bed::{admin, cluster_section};

#[tokio::test]
async fn usage_matches_what_sacct_bills() {
    let site = Site::new(&cluster_section(""), "dgx.shared_user = 'alice20'");
    let _gateway = site.start().await;
    let api = site.api("ada");

    // Each case has a script, its resources, and the number of CPUs that Slurm bills for it.
    let jobs = [
        ("sleep 6", json!({"cpus_per_task": 4, "whole_cores": true}), 8.0),
        ("sleep 5; exit 1", json!({"cpus_per_task": 3, "accelerator": "1g.10gb:2"}), 4.0),
        ("echo up; exec sleep 300", json!({"cpus_per_task": 2, "accelerator": "gpu"}), 2.0),
    ];
    let submit = async |(script, resources, _): &(&str, Value, f64)| {
        api.submit(&merged(&shell(script), &json!({"resources": resources}))).await
    };
    let ids = join_all(jobs.iter().map(submit)).await;
    api.wait_for_log_text(&ids[2], "up").await;
    api.wait_for_state(&ids[0], "succeeded").await;
    api.stop(&ids[2]).await;
    api.wait_for_state(&ids[1], "failed").await;

    let rows = api.items("usage?by=job&from=2020-01-01").await;
    for (id, (_, _, cpus)) in ids.iter().zip(jobs) {
        let sacct = format!("sacct -XnP -j {} -o End,ElapsedRaw,AllocTRES", api.job(id).await["native_id"]);
        let line = eventually(async || ok_if(admin(&sacct).await, |line| line.starts_with('2'))).await;
        let [_, seconds, allocated_tres] = line.split('|').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let allocated = |key: &str| {
            let value = allocated_tres.split(',').find_map(|entry| entry.strip_prefix(key));
            value.map_or(0.0, |value| value.parse::<f64>().unwrap())
        };
        let elapsed_seconds: f64 = seconds.parse().unwrap();

        let row = rows.iter().find(|row| row["job_id"] == *id).unwrap();
        let used_seconds = |field: &str| row[field].as_f64().unwrap() * 3600.0;
        assert_eq!(allocated("cpu="), cpus);
        let cpu_seconds = used_seconds("cpu_hours");
        let gpu_seconds = used_seconds("accelerator_hours") + used_seconds("slice_hours");
        // Tolvo and Slurm may disagree about the run time by two seconds.
        for (reported, count) in [(cpu_seconds, cpus), (gpu_seconds, allocated("gres/gpu="))] {
            assert!((reported - count * elapsed_seconds).abs() <= 2.0 * count, "{row} against {line}");
        }
    }
}

#[tokio::test]
async fn a_known_load_in_a_step_of_its_own_is_measured_as_slurm_accounts_for_it() {
    let site = Site::new(&cluster_section(""), "dgx.shared_user = 'alice20'");
    let _gateway = site.start().await;
    let api = site.api("ada");
    let mut command = known_load::command();
    command.as_array_mut().unwrap().insert(0, json!("srun"));
    let id = api.submit(&json!({"command": command})).await;
    let job = api.wait_for_state(&id, "succeeded").await;
    let usage = &job["attempts"][0]["usage"];
    known_load::assert_measured(usage);

    let query = format!(
        "sacct --noheader --parsable2 --noconvert --format=TotalCPU,MaxRSS -j {}.0",
        job["native_id"].as_str().unwrap()
    );
    let accounted = eventually(async || {
        ok_if(admin(&query).await, |line| line.contains('.') && !line.trim().ends_with('|'))
    })
    .await;
    let (cpu, memory) = accounted.trim().trim_start_matches("00:").split_once('|').unwrap();
    for (figure, text) in [("cpu_seconds", cpu), ("peak_memory_bytes", memory)] {
        let ratio = usage[figure].as_f64().unwrap() / text.parse::<f64>().unwrap();
        assert!((ratio - 1.0).abs() < 0.1, "{usage} and {accounted}");
    }
}
