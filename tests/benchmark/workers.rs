//! Compares workers with `sbatch --array`, with HyperQueue and with an Indexed Job.

use std::time::Instant;

use serde_json::{Value, json};
use tolvo_tests::{IMAGE, Site, merged, new_namespace, output_of};

use crate::{
    arrays::seconds_with_sbatch,
    gateway::Gateway,
    kubernetes::kubectl,
    report::{Report, Target},
    slurm_bed::{self, USER, admin, clear_queue},
};

const WORKERS: u32 = 4;
const TASKS: u32 = 10_000;
/// `sbatch --array` would take hours for as many tasks as the others get.
const SBATCH_TASKS: u32 = 100;
const OUTPUT_TASKS: u32 = 300;
const POD_TASKS: u32 = 200;
const HYPERQUEUE: &str = "hyperqueue==0.27.0";

pub async fn measure_on_slurm(report: &mut Report) {
    clear_queue().await;
    let sbatch = f64::from(SBATCH_TASKS) / seconds_with_sbatch(&format!("1-{SBATCH_TASKS}%{WORKERS}")).await;
    let site = Site::new(&slurm_bed::section(), &format!("dgx.shared_user = '{USER}'"));
    let hyperqueue = f64::from(TASKS) / seconds_with_hyperqueue(&site).await;

    let gateway = Gateway::start(site).await;
    let fields = json!({"resources": {"memory": "64Mi"}, "placement": {"pools": ["cpu"]}});
    let seconds = seconds_with_workers(&gateway, TASKS, WORKERS, &fields).await;
    let tenfold_seconds = seconds_with_workers(&gateway, 10 * TASKS, WORKERS, &fields).await;
    let memory = gateway.redis_info("used_memory").await / f64::from(11 * TASKS);
    let with_output = merged(&fields, &json!({"command": ["touch", "out"], "outputs": ["out"]}));
    let output_seconds = seconds_with_workers(&gateway, OUTPUT_TASKS, WORKERS, &with_output).await;
    gateway.stop().await;

    let (work, rate) = ("Tasks of `true` with 4 workers", f64::from(TASKS) / seconds);
    report.compare(work, " a second", ("`sbatch --array` with `%4`", sbatch), rate, Target::AtLeast(100.0));
    report.compare(work, " a second", ("HyperQueue", hyperqueue), rate, Target::AtLeast(0.5));
    let [cost, tenfold_cost] =
        [seconds, tenfold_seconds / 10.0].map(|seconds| seconds * 1000.0 / f64::from(TASKS));
    report.compare(
        "Time for each of 100,000 tasks",
        " ms",
        ("10,000 tasks", cost),
        tenfold_cost,
        Target::AtMost(1.2),
    );
    report.record(
        "Tasks that each leave an output",
        " a second",
        f64::from(OUTPUT_TASKS) / output_seconds,
        None,
    );
    report.record("Redis's memory for each task", " bytes", memory, None);
}

pub async fn measure_on_kubernetes(report: &mut Report) {
    let (namespace, kubeconfig) = new_namespace().await;
    let resources = json!({"cpu": "500m", "memory": "64Mi"});
    let container =
        json!({"name": "job", "image": IMAGE, "command": ["true"], "resources": {"limits": resources}});
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    let spec = json!({"completionMode": "Indexed", "completions": POD_TASKS, "parallelism": 2, "template": template});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "indexed"}, "spec": spec});

    let start = Instant::now();
    output_of(&mut kubectl(&namespace, "create -f -"), &job.to_string()).await;
    while !kubectl(&namespace, "wait job/indexed --for=condition=Complete")
        .output()
        .await
        .unwrap()
        .status
        .success()
    {
        assert!(start.elapsed().as_secs() < 1800, "the Indexed Job has not completed");
    }
    let baseline = start.elapsed().as_secs_f64();
    output_of(&mut kubectl(&namespace, "delete job indexed --cascade=foreground"), "").await;

    let cluster = format!(
        "[clusters.eks]\nkind = 'kubernetes'\nkubeconfig = {kubeconfig:?}\nstaging_image = '{IMAGE}'\npools.cpu = {{}}"
    );
    let gateway = Gateway::start(Site::new(&cluster, &format!("eks.namespace = '{namespace}'"))).await;
    let fields = json!({"image": IMAGE, "resources": {"cpus_per_task": 0.5, "memory": "64Mi"}});
    let seconds = seconds_with_workers(&gateway, POD_TASKS, 2, &fields).await;
    gateway.stop().await;
    report.compare(
        "200 tasks of `true`, 2 at a time",
        " s",
        ("an Indexed Job", baseline),
        seconds,
        Target::AtMost(0.1),
    );
}

/// The time includes the workers' wait in their scheduler.
async fn seconds_with_workers(gateway: &Gateway, tasks: u32, workers: u32, fields: &Value) -> f64 {
    let spec = json!({"command": ["true"], "array": {"indices": format!("1-{tasks}"), "workers": workers}});
    let start = Instant::now();
    let id = gateway.api.submit(&merged(&spec, fields)).await;
    loop {
        let job = gateway.api.get(&format!("jobs/{id}?wait=20s")).await.expect(200);
        if job["finished_at"].is_string() {
            assert_eq!(job["task_counts"]["succeeded"], tasks);
            return start.elapsed().as_secs_f64();
        }
    }
}

/// HyperQueue's server and its worker run on this machine, and are ready before the time starts. As by default, each task
/// gets files for its output.
async fn seconds_with_hyperqueue(site: &Site) -> f64 {
    let directory = site.create_directory("hyperqueue", &[("run.py", include_str!("run_hyperqueue.py"))]);
    admin(&format!("cd {directory}; python3 -m venv venv; venv/bin/pip -q install {HYPERQUEUE}")).await;
    let printed = admin(&format!("cd {directory}; venv/bin/python run.py {TASKS} {WORKERS}")).await;
    printed.lines().last().unwrap().parse().unwrap()
}
