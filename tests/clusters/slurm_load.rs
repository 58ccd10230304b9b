//! Tests of the load that the gateway puts on a Slurm cluster.

use std::{fs, time::Instant};

use futures::future::join_all;
use serde_json::json;
use tolvo_tests::{eventually, merged, ok_if, shell};

use crate::{
    bed,
    slurm_bed::{admin, have_the_bed_alone, site},
};

#[tokio::test]
async fn many_jobs_and_readers_cost_one_connection_and_only_queries_that_the_controller_filters() {
    const JOBS: usize = 450;
    let _bed_guard = have_the_bed_alone().await;
    let sshd_log = || fs::read_to_string(bed("slurm").join("log/sshd.log")).unwrap();
    let site = site();
    let log_offset = sshd_log().len();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let held = merged(&shell("true"), &json!({"native": {"slurm": {"hold": true}}}));
    let ids = join_all((0..JOBS).map(|_| api.submit(&held))).await;
    let count_jobs = async |query: &str| {
        api.get(&format!("jobs?limit=1000&{query}")).await.expect(200)["items"].as_array().unwrap().len()
    };
    eventually(async || ok_if(count_jobs("state=pending").await, |count| *count == JOBS)).await;
    assert_eq!(admin("squeue -h -t pending | wc -l").await, JOBS.to_string());

    let count_queries = async || {
        let count = admin("sdiag | sed -n 's/.*REQUEST_JOB_USER_INFO .*count:\\([0-9]*\\).*/\\1/p'").await;
        count.parse::<u128>().unwrap_or(0)
    };
    let started = Instant::now();
    let queries_before = count_queries().await;
    for id in &ids {
        api.job(id).await;
    }
    let new_queries =
        eventually(async || ok_if(count_queries().await - queries_before, |new_queries| *new_queries >= 3))
            .await;
    assert!(
        new_queries <= started.elapsed().as_millis() / 500 + 2,
        "{new_queries} queries in {:?}",
        started.elapsed()
    );

    join_all(ids.iter().map(|id| api.cancel(id))).await;
    eventually(async || ok_if(count_jobs("state=cancelled").await, |count| *count == JOBS)).await;
    let new_log_lines = sshd_log().split_off(log_offset);
    assert_eq!(new_log_lines.matches("Accepted publickey for alice0").count(), 1);
    assert_eq!(new_log_lines.matches("no more sessions").count(), 0);
}
