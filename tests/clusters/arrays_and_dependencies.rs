//! Tests of job arrays and dependencies across Slurm and Kubernetes.

use std::{collections::BTreeSet, fs};

use rustix::process::Signal;
use serde_json::{Value, json};
use tolvo_tests::{Program, Site, conformance::Target, eventually, merged, ok_if, shell};

use crate::{
    bed, campus_bed,
    kubernetes_bed::{IMAGE, Kubernetes, kubectl, new_namespace},
    slurm_bed::{self, GRANT, SSH_PORT, share_the_bed, ssh_settings, trust_host},
};

/// Returns a site with both clusters, and the name of its Kubernetes namespace.
async fn slurm_and_kubernetes_site() -> (Site, String) {
    let (namespace, kubeconfig) = new_namespace().await;
    let clusters = format!(
        "[clusters.dgx]
         kind = 'slurm'
         ssh = {}
         poll_interval = '500ms'
         max_poll_interval = '4s'
         scheduler_requests_per_minute = 6000
         [clusters.eks]
         kind = 'kubernetes'
         kubeconfig = '{}'
         pools.cpu = {{ default_image = '{IMAGE}', cpus_per_node = 0.15 }}",
        ssh_settings(SSH_PORT),
        kubeconfig.display()
    );
    let site = Site::new(&clusters, &format!("{GRANT}, eks = {{ namespace = '{namespace}' }}"));
    trust_host(&site, SSH_PORT, "host_key.pub");
    (site, namespace)
}

fn small_job(script: &str, overrides: Value) -> Value {
    let spec = merged(&shell(script), &json!({"resources": {"cpus_per_task": 0.05, "memory": "64Mi"}}));
    merged(&spec, &overrides)
}

#[tokio::test]
async fn an_array_spreads_over_both_clusters_and_runs_each_index_once_across_a_gateway_crash() {
    const MAX_PARALLEL: i32 = 12;
    let _bed_guard = share_the_bed().await;
    let (site, namespace) = slurm_and_kubernetes_site().await;
    let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &site);
    let gateway = tolvo.serve(&site).await;
    let api = site.api("ada");

    api.wait_for_health("eks", "healthy").await;
    api.wait_for_health("dgx", "healthy").await;

    // Both clusters run on this machine, so its uptime is a clock that all tasks share.
    let script =
        "read from _ </proc/uptime; sleep 1; read to _ </proc/uptime; echo $TOLVO_TASK_INDEX $from $to";
    let array = json!({"array": {"indices": "1-200", "max_parallel": MAX_PARALLEL}});
    let id = api.submit(&small_job(script, array)).await;
    let until_succeeded = async |count| {
        api.wait_until(&id, |job| job["task_counts"]["succeeded"].as_u64() >= Some(count)).await
    };
    until_succeeded(50).await;
    gateway.signal(Signal::KILL);
    gateway.finish().await;
    let _gateway = tolvo.serve(&site).await;
    for count in [100, 150, 200] {
        until_succeeded(count).await;
    }

    let tasks = api.tasks(&id, "").await;
    // Each entry is a time, and the change in the number of running tasks at that time.
    let mut changes = Vec::new();
    for index in 1..=200 {
        let log = api.selected_log(&id, &format!("task={index}")).await;
        let numbers: Vec<f64> = log.split_whitespace().map(|word| word.parse().expect(&log)).collect();
        assert_eq!(numbers.len(), 3, "task {index}: {log}");
        assert!(numbers[0] == f64::from(index), "task {index}: {log}");
        changes.extend([(numbers[1], 1), (numbers[2], -1)]);
    }
    changes.sort_by(|left, right| left.partial_cmp(right).unwrap());
    let mut running = 0;
    let mut peak_running = 0;
    for (_, change) in changes {
        peak_running = peak_running.max(running);
        running += change;
    }
    assert!((2..=MAX_PARALLEL).contains(&peak_running));

    let clusters: BTreeSet<_> = tasks.iter().map(|task| task["cluster"].as_str().unwrap()).collect();
    assert_eq!(clusters, ["dgx", "eks"].into());

    // The clusters' own records must also show that each command started exactly once.
    let status_files = slurm_bed::attempt_directories(&id)
        .into_iter()
        .filter_map(|directory| fs::read_to_string(directory.join("status")).ok());
    let pods = kubectl(&namespace, "get pods -o jsonpath={..state.terminated.reason}", "").await;
    let slurm_starts = status_files.map(|status| status.matches("start").count()).sum::<usize>();
    assert_eq!(slurm_starts + pods.matches("Completed").count(), 200);
}

#[tokio::test]
async fn a_kubernetes_job_runs_after_a_slurm_job_unless_that_one_fails() {
    let _bed_guard = share_the_bed().await;
    let (site, namespace) = slurm_and_kubernetes_site().await;
    let _gateway = site.start().await;
    let api = site.api("ada");

    let submit_pair = async |exit_code: i32| {
        let first_spec = small_job(
            &format!("sleep 2; cut -d' ' -f1 /proc/uptime; exit {exit_code}"),
            json!({"placement": {"clusters": ["dgx"]}}),
        );
        let first = api.submit(&first_spec).await;
        let after_first = json!({"placement": {"clusters": ["eks"]}, "after": [{"job": first}]});
        let second = api.submit(&small_job("cut -d' ' -f1 /proc/uptime", after_first)).await;
        (first, second)
    };

    let (failing, skipped) = submit_pair(1).await;
    let job = api.wait_for_failure(&skipped, "dependency").await;
    assert!(job["failure"]["message"].as_str().unwrap().contains(&failing));
    assert_eq!(kubectl(&namespace, "get jobs -o name", "").await, "");

    let (first, second) = submit_pair(0).await;
    let logged_uptime = async |id| api.full_log_text(id).await.trim().parse::<f64>().unwrap();
    assert!(logged_uptime(&first).await < logged_uptime(&second).await);
    assert_eq!(api.wait_for_state(&second, "succeeded").await["cluster"], "eks");
}

#[tokio::test]
async fn an_imported_slurm_array_sees_its_variables_and_names_its_files() {
    let _bed_guard = share_the_bed().await;
    let site = slurm_bed::site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let script = "#!/bin/bash\n#SBATCH --array=2-7:3 --output=sweep/%A_%3a.out
        srun echo $SLURM_ARRAY_{JOB_ID,TASK_{ID,COUNT,MIN,MAX,STEP}}";
    let id = api.submit_file(script).await;
    let job = api.wait_for_state(&id, "succeeded").await;
    let (array, _) = job["native_id"].as_str().unwrap().split_once('_').unwrap();
    let written =
        fs::read_to_string(bed("slurm").join(format!("home/alice0/sweep/{array}_005.out"))).unwrap();
    assert_eq!(written, format!("{array} 5 2 2 5 3\n"));

    let one_index =
        merged(&api.job(&id).await["spec"], &json!({"array": {"indices": "5", "part_of": "2-7:3"}}));
    let rerun = api.submit(&one_index).await;
    assert!(api.full_log_text(&rerun).await.ends_with(" 5 2 2 5 3\n"));
}

#[tokio::test]
async fn an_imported_indexed_job_gives_each_pod_its_index() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let index = json!({
        "fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"},
    });
    let container = json!({
        "name": "a",
        "image": IMAGE,
        "command": ["sh", "-c", "echo $JOB_COMPLETION_INDEX $SHARD"],
        "env": [{"name": "SHARD", "valueFrom": index}],
    });
    let spec = json!({
        "completionMode": "Indexed",
        "completions": 2,
        "template": {"spec": {"containers": [container]}},
    });
    let manifest =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "shards"}, "spec": spec});

    let id = api.submit(&manifest).await;
    assert_eq!(
        [api.selected_log(&id, "task=0").await, api.selected_log(&id, "task=1").await],
        ["0 0\n", "1 1\n"]
    );
}

#[tokio::test]
async fn a_slurm_submit_limit_slows_an_array_and_fails_none_of_its_tasks() {
    let site =
        Site::new(&(campus_bed::cluster_section("") + "\nallow = ['qos']"), "dgx.shared_user = 'bob20'");
    let _gateway = site.start().await;
    let api = site.api("ada");

    let overrides = json!({"array": {"indices": "1-5"}, "native": {"slurm": {"qos": "few"}}});
    let id = api.submit(&small_job("sleep 2", overrides)).await;
    eventually(async || {
        let tasks = json!(api.tasks(&id, "").await).to_string();
        ok_if(tasks, |tasks| tasks.contains("QOSMaxSubmitJobPerUserLimit"))
    })
    .await;
    assert_eq!(api.wait_for_state(&id, "succeeded").await["task_counts"]["succeeded"], 5);
}
