//! Tests of jobs that run on several nodes, and of a node that fails.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tolvo_api::ExecQuery;
use tolvo_model::exec::ExecRequest;
use tolvo_tests::{Api, InsideJob, Site, conformance::Target, eventually, merged, ok_if, shell};

use crate::{
    kubernetes_bed::Kubernetes,
    pbs_bed::Login,
    two_node_bed::{self, admin},
};

/// What the ranks of a two-node job printed about where they ran.
struct Rendezvous {
    job: Value,
    master_address: String,
    /// The description that each rank printed of its node.
    nodes: BTreeSet<String>,
}

fn on_two_nodes(base_spec: &Value, script: &str) -> Value {
    merged(&merged(base_spec, &shell(script)), &json!({"resources": {"nodes": 2}}))
}

/// Runs two jobs on two nodes each. Asserts that the ranks of a job get the same master address and port,
/// and that the jobs get different ports. Each rank prints `node_description`, which its shell expands.
async fn check_rendezvous(api: &Api, base_spec: &Value, node_description: &str) -> Rendezvous {
    let script =
        format!("echo $TOLVO_NODE_RANK $TOLVO_NODE_COUNT $MASTER_ADDR $MASTER_PORT {node_description}");
    let id = api.submit(&on_two_nodes(base_spec, &script)).await;
    let other_id = api.submit(&on_two_nodes(base_spec, &script)).await;

    let printed_words = async |id, rank| {
        let log = api.selected_log(id, &format!("node={rank}")).await;
        log.split_whitespace().map(String::from).collect::<Vec<_>>()
    };
    let rank_0 = printed_words(&id, 0).await;
    let rank_1 = printed_words(&id, 1).await;
    let other_job = printed_words(&other_id, 1).await;
    assert_eq!([&rank_0[..2], &rank_1[..2]], [["0", "2"], ["1", "2"]], "{rank_0:?} {rank_1:?}");
    assert_eq!(rank_0[2..4], rank_1[2..4]);
    assert!(rank_0[3].parse::<u16>().is_ok(), "{rank_0:?} {other_job:?}");
    assert!(rank_0[3] != other_job[3], "{rank_0:?} {other_job:?}");
    api.get(&format!("jobs/{id}/logs?node=2")).await.problem(404, "not_found");

    let array = json!({"array": {"indices": "1-2"}});
    let array = api
        .submit(&merged(&on_two_nodes(base_spec, "echo $TOLVO_TASK_INDEX $TOLVO_NODE_RANK"), &array))
        .await;
    assert_eq!(api.selected_log(&array, "task=2&node=1").await, "2 1\n");
    api.wait_for_state(&array, "succeeded").await;

    Rendezvous {
        job: api.wait_for_state(&id, "succeeded").await,
        master_address: rank_0[2].clone(),
        nodes: [rank_0[4..].join(" "), rank_1[4..].join(" ")].into(),
    }
}

async fn assert_one_failed_rank_ends_the_job(api: &Api, base_spec: &Value) {
    // Rank 1 sleeps before it fails, so that rank 0 has started and its log is being copied.
    let script = "echo up $TOLVO_NODE_RANK; [ $TOLVO_NODE_RANK = 1 ] || exec sleep 600
                  sleep 15; until rm /dev/shm/$TOLVO_JOB_ID 2>/dev/null; do sleep 1; done; sleep 3; exit 7";
    let id = api.submit(&on_two_nodes(base_spec, script)).await;
    let on_second_node = ExecQuery { node: Some(1), ..ExecQuery::default() };
    let print_rank =
        ExecRequest::of_command(["sh", "-c", "echo $TOLVO_NODE_RANK; touch /dev/shm/$TOLVO_JOB_ID"]);
    assert_eq!(
        InsideJob::start(api, &id, &on_second_node, &print_rank).await.finish(b"").await.expect(0),
        "1\n"
    );

    assert_eq!(api.wait_for_failure(&id, "exit_code").await["exit_code"], 7);
    assert!(api.selected_log(&id, "node=0").await.starts_with("up 0\n"));
    assert_eq!(api.selected_log(&id, "node=1").await, "up 1\n");
    let finding = api.wait_for_finding(&id, "exit_code").await;
    assert_eq!(finding["log"], json!({"task": 0, "node": 1, "lines": ["up 1"]}));
    assert!(finding["remedies"][0]["command"].as_str().unwrap().contains("--node 1"), "{finding}");
}

async fn assert_a_cancel_reaches_every_rank(api: &Api, base_spec: &Value) {
    let script = "trap 'sleep 1; echo saved; exit' TERM; echo up; while :; do sleep 1 & wait; done";
    let id = api.submit(&on_two_nodes(base_spec, script)).await;
    for node in ["node=0", "node=1"] {
        eventually(async || {
            ok_if(api.get(&format!("jobs/{id}/logs?{node}")).await.text(), |log| log == "up\n")
        })
        .await;
    }

    api.stop(&id).await;
    for node in ["node=0", "node=1"] {
        let log = api.selected_log(&id, node).await;
        assert!(log.contains("saved\n"), "{node}: {log}");
    }
}

#[tokio::test]
async fn slurm_runs_a_rank_on_each_node() {
    let (site, _bed_guard) = two_node_bed::site().await;
    let _gateway = site.start().await;
    let api = site.api("ada");

    let base_spec = json!({
        "resources": {"accelerator": "1g.10gb:2", "cpus_per_task": 2, "tasks_per_node": 2, "memory": "1Gi"},
    });
    let Rendezvous { job, master_address, nodes } =
        check_rendezvous(&api, &base_spec, "$SLURMD_NODENAME $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE").await;
    assert_eq!(master_address, "localhost");
    assert_eq!(nodes, BTreeSet::from(["dgx 4 2", "dgx2 4 2"].map(String::from)));
    assert_eq!(
        json!([job["allocated"]["nodes"], job["allocated"]["cpus"], job["allocated"]["memory"]]),
        json!([2, 4, "1Gi"])
    );

    assert_one_failed_rank_ends_the_job(&api, &base_spec).await;
    assert_a_cancel_reaches_every_rank(&api, &base_spec).await;

    let nested_srun = api.submit(&on_two_nodes(&json!({}), "srun -N1 -n1 echo inner")).await;
    assert_eq!(api.full_log_text(&nested_srun).await.lines().last(), Some("inner"));

    // Newer Slurm releases would limit each rank to one task's CPUs if `srun` saw `SLURM_CPUS_PER_TASK`.
    let print_srun_environments = "for p in $(pgrep -x srun); do grep -qszx SLURM_JOB_ID=$SLURM_JOB_ID /proc/$p/environ && cat /proc/$p/environ; done";
    let script = format!(
        "{print_srun_environments} | grep -zoE '^SLURM_(CPUS_PER_TASK|OVERLAP)' | sort -zu; echo $SLURM_CPUS_PER_TASK"
    );
    let id =
        api.submit(&merged(&shell(&script), &json!({"resources": {"nodes": 2, "cpus_per_task": 2}}))).await;
    assert_eq!(api.full_log_text(&id).await, "SLURM_OVERLAP\x002\n");

    let three_nodes = merged(&shell("true"), &json!({"resources": {"nodes": 3}}));
    let refusal = api.post_job(&three_nodes).await.problem(422, "cannot_run");
    assert!(refusal.to_string().contains("the pool has 2 nodes"));
}

#[tokio::test]
async fn an_imported_script_runs_once_and_launches_its_own_ranks() {
    let (site, _bed_guard) = two_node_bed::site().await;
    let _gateway = site.start().await;
    let api = site.api("ada");

    let id = api
        .submit_file("#!/bin/bash\n#SBATCH -N 2 -n 4\necho once\nsrun printenv SLURMD_NODENAME | sort -u\n")
        .await;
    assert_eq!(api.full_log_text(&id).await, "once\ndgx\ndgx2\n");
    api.get(&format!("jobs/{id}/logs?node=1")).await.problem(404, "not_found");
}

#[tokio::test]
async fn a_node_failure_is_retried_once_and_both_logs_are_kept() {
    let (site, _bed_guard) = two_node_bed::site().await;
    let _gateway = site.start().await;
    let api = site.api("ada");

    let script = "echo attempt $TOLVO_ATTEMPT on $SLURMD_NODENAME; [ $TOLVO_ATTEMPT = 2 ] || sleep 600";
    let spec = merged(&shell(script), &json!({"retry": {"max": 2}, "native": {"slurm": {"requeue": true}}}));
    let id = api.submit(&spec).await;
    api.wait_for_log_text(&id, "attempt 1").await;

    let native_id = api.job(&id).await["native_id"].as_str().unwrap().to_owned();
    let node = admin(&format!("squeue -h -j {native_id} -o %N")).await;
    admin(&format!("scontrol update nodename={node} state=down reason=test")).await;

    let job = api.wait_for_state(&id, "succeeded").await;
    let [first, second] = &job["attempts"].as_array().unwrap()[..] else { panic!("{job:#}") };
    assert_eq!(json!([first["failure"]["cause"], first["restarts"]]), json!(["node_failure", 0]));
    assert!(first["native_id"] == *native_id);
    assert!(second["native_id"] != *native_id);
    assert_eq!(job["warnings"][0]["field"], "native.slurm.requeue");
    assert!(api.selected_log(&id, "attempt=1").await.starts_with(&format!("attempt 1 on {node}\n")));
    let other_node = if node == "dgx" { "dgx2" } else { "dgx" };
    assert_eq!(api.selected_log(&id, "attempt=2").await, format!("attempt 2 on {other_node}\n"));
}

#[tokio::test]
async fn kubernetes_runs_a_pod_for_each_rank() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");
    let base_spec = bed.base_spec();

    let Rendezvous { job, master_address, nodes } = check_rendezvous(&api, &base_spec, "$(hostname)").await;
    let name = job["native_id"].as_str().unwrap();
    assert_eq!(master_address, format!("{name}-0.{name}"));
    assert_eq!(nodes, BTreeSet::from([format!("{name}-0"), format!("{name}-1")]));

    let service = bed.object("service", job["id"].as_str().unwrap()).await;
    assert_eq!(json!([service["metadata"]["name"], service["spec"]["clusterIP"]]), json!([name, "None"]));
    let get_subdomains = format!(
        "get pods -l tolvo/attempt={} -o jsonpath={{..subdomain}}",
        service["spec"]["selector"]["tolvo/attempt"].as_str().unwrap()
    );
    assert_eq!(bed.kubectl(&get_subdomains).await, format!("{name} {name}"));

    assert_one_failed_rank_ends_the_job(&api, &base_spec).await;
    assert_a_cancel_reaches_every_rank(&api, &base_spec).await;
}

#[tokio::test]
async fn the_pbs_stand_ins_run_a_rank_on_each_node() {
    for server in ["torque", "openpbs"] {
        let login = Login::stand_in(server);
        let site = Site::new(
            &login.cluster("pools.any = { properties = [], nodes = 2 }"),
            &format!("devcloud.shared_user = '{}'", login.user),
        );
        let _gateway = site.start().await;
        let api = site.api("ada");

        let rendezvous = check_rendezvous(&api, &json!({}), "$STANDIN_NODE").await;
        assert_eq!(rendezvous.nodes, ["node1", "node2"].map(String::from).into());
        assert_one_failed_rank_ends_the_job(&api, &json!({})).await;
        assert_a_cancel_reaches_every_rank(&api, &json!({})).await;
    }
}

#[tokio::test]
async fn a_job_is_rejected_when_a_resource_quota_admits_only_some_of_its_pods() {
    let bed = Kubernetes::new().await;
    bed.kubectl("create quota one --hard pods=1").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let id = api.submit(&on_two_nodes(&bed.base_spec(), "sleep 600")).await;
    let failure = api.wait_for_failure(&id, "rejected").await["failure"]["message"].to_string();
    assert!(failure.contains("1 of its 2 pods started"), "{failure}");
    assert_eq!(api.selected_log(&id, "node=1").await, "");
}
