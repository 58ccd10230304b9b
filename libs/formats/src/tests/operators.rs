//! Reading PyTorchJobs and JobSets.

use super::*;

fn template(container: &str) -> String {
    format!("{{spec: {{containers: [{{name: pytorch, image: fit, {container}}}]}}}}")
}

/// Returns a PyTorchJob whose roles are on the lines from 6 on, and whose other fields follow them.
fn pytorch_job(roles: &[(&str, u32, &str)], fields: &str) -> String {
    let role = |(name, replicas, container): &(&str, u32, &str)| {
        format!("    {name}: {{replicas: {replicas}, template: {}}}\n", template(container))
    };
    let roles: String = roles.iter().map(role).collect();
    format!(
        "apiVersion: kubeflow.org/v1\nkind: PyTorchJob\nmetadata: {{name: net}}\nspec:\n  pytorchReplicaSpecs:\n{roles}  {fields}\n"
    )
}

/// Returns a JobSet whose groups each have a name, a number of Jobs, a number of pods in each, and a container.
fn job_set(groups: &[(&str, u32, u32, &str)], fields: &str) -> String {
    let group = |(name, jobs, pods, container): &(&str, u32, u32, &str)| {
        let job = format!("parallelism: {pods}, completions: {pods}, template: {}", template(container));
        format!("  - {{name: {name}, replicas: {jobs}, template: {{spec: {{{job}}}}}}}\n")
    };
    let groups: String = groups.iter().map(group).collect();
    format!(
        "apiVersion: jobset.x-k8s.io/v1alpha2\nkind: JobSet\nmetadata: {{name: net}}\nspec:\n  replicatedJobs:\n{groups}  {fields}\n"
    )
}

fn from_label(variable: &str, label: &str) -> String {
    format!("{{name: {variable}, valueFrom: {{fieldRef: {{fieldPath: \"metadata.labels['{label}']\"}}}}}}")
}

#[test]
fn a_master_and_its_workers_become_one_job_with_a_node_for_each() {
    let worker = "command: [fit, '--rank=$(RANK)'], resources: {limits: {nvidia.com/gpu: 4}}";
    let master = format!(
        "{worker}, ports: [{{name: pytorchjob-port, containerPort: 1}}], env: [{{name: RANK, value: '0'}}]"
    );
    let fields = "nprocPerNode: '4'\n  runPolicy: {activeDeadlineSeconds: 60, backoffLimit: 3}";
    let text = pytorch_job(&[("Master", 1, &master), ("Worker", 2, worker)], fields);

    let spec = spec(&text);
    let resources = &spec["resources"];
    assert_eq!(
        json!([resources["nodes"], resources["time"], resources["accelerator"]["count"]]),
        json!([3, "1m", 4])
    );
    assert_eq!(spec["env"], json!({"PET_NPROC_PER_NODE": "4"}));
    assert_eq!(spec["native"]["kubernetes"], json!({"operator": "PyTorchJob", "expand": ["RANK"]}));
    assert_messages(&warnings(&text), &["line 6: `RANK` is ignored", "line 9: `backoffLimit` is ignored"]);
}

#[test]
fn an_elastic_job_keeps_its_rendezvous_and_gets_a_fixed_size() {
    let policy = "elasticPolicy: {minReplicas: 1, maxReplicas: 4, maxRestarts: 5, rdzvId: a$(RANK)}";
    let text = pytorch_job(&[("Worker", 2, "command: [torchrun]")], policy);
    let env = &spec(&text)["env"];
    assert_eq!(env["PET_RDZV_ENDPOINT"], "$(TOLVO_FIRST_NODE):$(MASTER_PORT)");
    assert_eq!(
        [&env["PET_RDZV_BACKEND"], &env["PET_MAX_RESTARTS"], &env["PET_NPROC_PER_NODE"]],
        ["c10d", "5", "auto"]
    );
    assert_eq!(spec(&text)["native"]["kubernetes"]["expand"], json!(["MASTER_PORT", "TOLVO_FIRST_NODE"]));
    assert_messages(&warnings(&text), &["line 7: the job has 2 nodes from start to end"]);
}

#[test]
fn either_index_of_a_job_set_becomes_the_rank() {
    let container =
        format!("command: [fit], env: [{}]", from_label("JOB", "jobset.sigs.k8s.io/job-global-index"));
    let rank = "$(TOLVO_NODE_RANK)";
    for (groups, job_index, pod_index) in [
        (vec![("all", 1, 3, container.as_str())], "0", rank),
        (vec![("all", 3, 1, container.as_str())], rank, "0"),
        (vec![("head", 1, 1, container.as_str()), ("rest", 2, 1, container.as_str())], rank, "0"),
    ] {
        let spec = spec(&job_set(&groups, ""));
        assert_eq!(spec["resources"]["nodes"], 3);
        assert_eq!(spec["env"], json!({"JOB": job_index, "JOB_COMPLETION_INDEX": pod_index}));
        assert_eq!(
            spec["native"]["kubernetes"],
            json!({"operator": "JobSet", "expand": ["TOLVO_NODE_RANK"]})
        );
    }
}

#[test]
fn the_first_pods_host_name_is_replaced_however_it_is_written() {
    for (written, expected) in [
        ("net-all-0-0.net", "$(TOLVO_FIRST_NODE)"),
        ("tcp://net-all-0-0.net.lab.svc.cluster.local:99", "tcp://$(TOLVO_FIRST_NODE):99"),
        ("$(SET)-all-0-0.$(SET)", "$(TOLVO_FIRST_NODE)"),
        ("${HEAD:-net-all-0-0.net}", "${HEAD:-$(TOLVO_FIRST_NODE)}"),
        ("/runs/net-all-0-0/log", "/runs/net-all-0-0/log"),
        ("resnet-all-0-0", "resnet-all-0-0"),
    ] {
        let container =
            format!("args: ['{written}'], env: [{}]", from_label("SET", "jobset.sigs.k8s.io/jobset-name"));
        assert_eq!(spec(&job_set(&[("all", 1, 2, &container)], ""))["args"], json!([expected]));
    }
}

#[test]
fn what_cannot_be_kept_is_named_with_its_line() {
    let one = "command: [a]";
    let index = format!("env: [{}]", from_label("I", "training.kubeflow.org/replica-index"));
    for (text, message) in [
        (
            pytorch_job(&[("Master", 1, one), ("Worker", 2, "command: [b]")], ""),
            "line 7: spec.pytorchReplicaSpecs.Worker.template.spec.containers[0].command[0]: differs from",
        ),
        (
            pytorch_job(&[("Master", 2, one)], ""),
            "line 6: spec.pytorchReplicaSpecs.Master.replicas: must be 1",
        ),
        (pytorch_job(&[("Worker", 0, one)], ""), "needs a `Master` or a `Worker`"),
        (
            pytorch_job(&[("Worker", 2, one), ("Launcher", 1, one)], ""),
            "line 7: spec.pytorchReplicaSpecs.Launcher",
        ),
        (pytorch_job(&[("Master", 1, &index), ("Worker", 1, &index)], ""), "only the operator sets"),
        (
            pytorch_job(&[("Worker", 2, "args: [net-worker-1]")], ""),
            "line 6: args: `net-worker-1` is from a host name",
        ),
        (pytorch_job(&[("Worker", 2, "args: ['[ $HOSTNAME = net-worker-0 ]']")], ""), "is from a host name"),
        (job_set(&[("all", 1, 2, "args: ['${SET}-all-0-0.${SET}']")], ""), "is from a host name"),
        (job_set(&[("all", 2, 2, one)], ""), "has 2 Jobs of up to 2 pods"),
        (
            job_set(&[("all", 2, 1, one)], "successPolicy: {operator: Any}"),
            "line 7: spec.successPolicy: cannot be kept",
        ),
        (
            job_set(&[("all", 1, 2, one)], "coordinator: {replicatedJob: all, podIndex: 1}"),
            "must be the first pod",
        ),
        (
            job_set(&[("all", 1, 2, one)], "").replace("completions: 2", "completions: 8"),
            "must equal `parallelism`",
        ),
        (
            job_set(&[("all", 1, 2, one)], "").replace("replicas: 1", "dependsOn: [{name: a}]"),
            "dependsOn: cannot be kept",
        ),
    ] {
        let errors = errors(&text);
        assert!(errors.iter().any(|error| error.contains(message)), "{message}: {errors:#?}");
    }
}

#[test]
fn such_a_job_is_not_sent_to_another_scheduler_without_its_variables() {
    let content = pytorch_job(&[("Worker", 2, "command: [torchrun]")], "");
    let errors = read_with(Import { content: &content, any_cluster: true, ..Import::default() }).unwrap_err();
    assert_messages(&errors, &["a PyTorchJob gets the variables that its code expects only on Kubernetes"]);
}
