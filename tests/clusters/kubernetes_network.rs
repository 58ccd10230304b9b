//! Tests of ranks that reach each other over the test bed's pod network, on one node and on two.

use serde_json::{Value, json};
use tokio::process::Command;
use tolvo_tests::{conformance::Target, merged, repository};

use crate::{
    bed,
    kubernetes_bed::{IMAGE, Kubernetes},
    output_of,
};

/// Returns a script with which rank 1 connects to rank 0, and each prints what the other sends.
fn exchange(rank: &str, address: &str, port: &str) -> String {
    format!(
        "if [ {rank} = 0 ]; then echo from 0 | nc -l -p {port}; \
         else until echo from {rank} | nc {address} {port} 2>/dev/null; do sleep 1; done; fi"
    )
}

async fn assert_ranks_have_met(api: &tolvo_tests::Api, id: &str, suffix: &str) {
    api.wait_for_state(id, "succeeded").await;
    assert_eq!(api.selected_log(id, "node=0").await, format!("from 1\n{suffix}"));
    assert_eq!(api.selected_log(id, "node=1").await, format!("from 0\n{suffix}"));
}

#[tokio::test]
async fn the_ranks_of_a_spec_a_pytorch_job_and_a_job_set_meet_through_the_headless_service() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");
    let template = |script: String| json!({"spec": {"containers": [{"name": "main", "image": IMAGE, "command": ["sh", "-c", script]}]}});

    let script = exchange("$TOLVO_NODE_RANK", "$MASTER_ADDR", "$MASTER_PORT");
    let spec = api.submit(&merged(&bed.shell(&script), &json!({"resources": {"nodes": 2}}))).await;

    let script = exchange("$(RANK)", "$PET_MASTER_ADDR", "$PET_MASTER_PORT");
    let role = json!({"template": template(format!("{script}; echo $WORLD_SIZE $PET_NNODES $((PET_NODE_RANK - RANK))"))});
    let pytorch_job = json!({
        "apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "net", "namespace": "elsewhere"},
        "spec": {"nprocPerNode": "3", "pytorchReplicaSpecs": {"Master": role, "Worker": role}},
    });
    let pytorch_job = api.submit_file(&pytorch_job.to_string()).await;

    let script = exchange("$JOB_COMPLETION_INDEX", "net-all-0-0.net", "4000");
    let jobs = json!({"name": "all", "template": {"spec": {"parallelism": 2, "completions": 2, "template": template(script)}}});
    let job_set = json!({
        "apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": {"name": "net"},
        "spec": {"replicatedJobs": [jobs]},
    });
    let job_set = api.submit_file(&job_set.to_string()).await;

    assert_ranks_have_met(&api, &spec, "").await;
    assert_ranks_have_met(&api, &pytorch_job, "6 2 0\n").await;
    assert_ranks_have_met(&api, &job_set, "").await;
    let warnings = api.job(&pytorch_job).await["warnings"].to_string();
    assert!(warnings.contains(&format!("the job runs in `{}`", bed.namespace)), "{warnings}");
}

async fn control_second_node(action: &str) {
    output_of(
        Command::new(repository().join("tests/beds/kubernetes.sh")).arg(action).arg(bed("kubernetes")),
        "",
    )
    .await;
}

async fn nodes_of(bed: &Kubernetes, job_id: &str) -> Vec<Value> {
    let mut nodes: Vec<Value> =
        bed.objects("pods", job_id).await.iter().map(|pod| pod["spec"]["nodeName"].clone()).collect();
    nodes.sort_by_key(ToString::to_string);
    nodes
}

#[tokio::test]
#[ignore = "it adds a node that other tests would discover; `tests/run full` runs it alone"]
async fn ranks_meet_across_two_nodes_and_a_job_fails_when_its_node_is_lost() {
    control_second_node("add-node").await;
    let bed = Kubernetes::new().await;
    bed.site().edit("allow = [", "allow = ['tolerations', ");
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let two_nodes = json!({"resources": {"nodes": 2}});
    let meeting =
        merged(&bed.shell(&exchange("$TOLVO_NODE_RANK", "$MASTER_ADDR", "$MASTER_PORT")), &two_nodes);
    let intolerant = api.submit(&meeting).await;
    assert_ranks_have_met(&api, &intolerant, "").await;
    assert_eq!(nodes_of(&bed, &intolerant).await, ["127.0.0.1"; 2]);

    // By default a pod stays on a silent node for five minutes.
    let tolerations = json!([
        {"key": "testbed/second", "operator": "Exists"},
        {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1},
    ]);
    let tolerant = json!({"native": {"kubernetes": {"pod": {"tolerations": tolerations, "terminationGracePeriodSeconds": 1}}}});
    let spread = api.submit(&merged(&meeting, &tolerant)).await;
    assert_ranks_have_met(&api, &spread, "").await;
    assert_eq!(nodes_of(&bed, &spread).await, ["127.0.0.1", "127.0.0.2"]);

    let doomed = api.submit(&merged(&merged(&bed.shell("exec sleep 600"), &two_nodes), &tolerant)).await;
    api.wait_for_state(&doomed, "running").await;
    control_second_node("kill-node").await;
    api.wait_for_failure(&doomed, "node_failure").await;
    bed.kubectl("delete node 127.0.0.2").await;
}
