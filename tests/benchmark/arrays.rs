//! Compares an array of short tasks with `sbatch --array`.

use std::{collections::BTreeSet, time::Instant};

use serde_json::json;
use tolvo_tests::Site;

use crate::{
    gateway::Gateway,
    report::{Report, Target},
    slurm_bed::{self, USER, admin, clear_queue},
};

const TASKS: u32 = 500;

pub async fn measure(report: &mut Report) {
    clear_queue().await;
    let baseline = seconds_with_sbatch(&format!("1-{TASKS}")).await;
    clear_queue().await;

    let gateway =
        Gateway::start(Site::new(&slurm_bed::section(), &format!("dgx.shared_user = '{USER}'"))).await;
    let spec = json!({
        "command": ["true"],
        "array": {"indices": format!("1-{TASKS}")},
        "resources": {"memory": "64Mi"},
        "placement": {"pools": ["cpu"]},
    });
    let start = Instant::now();
    let job = gateway.api.post_job(&spec).await.expect(201);
    let id = job["id"].as_str().unwrap().to_owned();
    gateway.watch("vision", job, |job| job["state"] == "succeeded").await;
    let seconds = start.elapsed().as_secs_f64();

    let tasks = gateway.api.tasks(&id, "").await;
    let submissions: BTreeSet<_> =
        tasks.iter().map(|task| task["native_id"].as_str().unwrap().split('_').next()).collect();
    gateway.stop().await;

    report.compare("500 tasks of `true`", " s", ("`sbatch --array`", baseline), seconds, Target::AtMost(1.1));
    report.record("Submissions for those tasks", "", submissions.len() as f64, Some(Target::AtMost(25.0)));
}

/// `sbatch --wait` looks at the job less and less often, so the queue is read instead.
pub async fn seconds_with_sbatch(indices: &str) -> f64 {
    let sbatch = format!("sbatch --array={indices} --partition=cpu --mem=64M --output=/dev/null --wrap=true");
    let start = Instant::now();
    admin(&format!(
        "cd ~{USER}; runuser -u {USER} -- {sbatch}; while squeue -h | grep -q .; do sleep 0.25; done"
    ))
    .await;
    start.elapsed().as_secs_f64()
}
