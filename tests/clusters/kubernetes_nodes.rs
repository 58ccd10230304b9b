//! Tests that change a cluster's nodes. They would disturb all others, so they run in turn on a cluster of their own.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use serde_json::{Value, json};
use tokio::process::Command;
use tolvo_model::Timestamp;
use tolvo_tests::{IMAGE, Program, Site, eventually, merged, ok_if, shell};

use crate::{bed, output_of};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/beds/kubernetes.sh");
const PORT: &str = "16463";
const NODE: &str = "127.0.0.1";

const DECLARED_POOLS: &str = "
    [clusters.eks.pools]
    slice = { accelerator = { kind = 'gpu', mig = '1g.10gb', count_per_node = 7 } }
    cpu = {}
    tolerant = { tolerations = ['nvidia.com/gpu=present'], runtime_class = 'vendor' }
    misspelt = { tolerations = ['nvidia.com/gpu'], node_selector = { zone = 'nowhere' } }
    overstated = { accelerator = { kind = 'gpu', count_per_node = 5 } }";

/// A second instance of the Kubernetes test bed. Dropping it stops the cluster.
struct OwnCluster(PathBuf);

impl OwnCluster {
    async fn start() -> Self {
        let cluster = Self(bed("kubernetes-nodes"));
        fs::create_dir_all(&cluster.0).unwrap();
        for tools in ["tools", "dns"].into_iter().filter(|tools| !cluster.0.join(tools).is_symlink()) {
            symlink(bed("kubernetes").join(tools), cluster.0.join(tools)).unwrap();
        }
        for action in ["down", "up"] {
            output_of(&mut cluster.script(action), "").await;
        }
        cluster
    }

    fn script(&self, action: &str) -> Command {
        let mut script = Command::new(SCRIPT);
        script.arg(action).arg(&self.0).env("KUBERNETES_TESTBED_PORT", PORT);
        script
    }

    /// Runs `kubectl` as the administrator. `arguments` is split at spaces.
    async fn kubectl_with_input(&self, arguments: &str, input: &str) -> String {
        let mut command = Command::new(self.0.join("tools/bin/kubectl"));
        command
            .env("KUBECONFIG", self.0.join("admin.kubeconfig"))
            .env("KUBECACHEDIR", self.0.join("state/cache"));
        output_of(command.args(["--namespace", "vision"]).args(arguments.split(' ')), input).await
    }

    async fn kubectl(&self, arguments: &str) -> String {
        self.kubectl_with_input(arguments, "").await
    }

    async fn create(&self, object: Value) {
        self.kubectl_with_input("create -f -", &object.to_string()).await;
    }

    /// Waits until the Tolvo job has an object of this kind, and returns it.
    async fn object(&self, kind: &str, job_id: &str) -> Value {
        eventually(async || {
            let list = self.kubectl(&format!("get {kind} -l tolvo/job={job_id} -o json")).await;
            ok_if(serde_json::from_str::<Value>(&list).unwrap()["items"][0].clone(), Value::is_object)
        })
        .await
    }

    /// Configures a gateway with the credentials of `user`, which is `admin` or the namespace `vision`.
    fn site(&self, user: &str, pools: &str, grant: &str) -> Site {
        let kubeconfig = self.0.join(format!("{user}.kubeconfig"));
        let section = format!(
            "[clusters.eks]\nkind = 'kubernetes'\nkubeconfig = {kubeconfig:?}\nstaging_image = '{IMAGE}'\n{pools}"
        );
        Site::new(&section, &format!("eks = {{ namespace = 'vision' {grant} }}"))
    }
}

impl Drop for OwnCluster {
    fn drop(&mut self) {
        let stopped = self.script("down").into_std().status();
        assert!(std::thread::panicking() || stopped.unwrap().success());
    }
}

fn cli(site: &Site) -> Program {
    Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), site)
}

fn job_in(pool: &str, script: &str, accelerator: Option<&str>) -> Value {
    let resources = json!({"cpus_per_task": 0.1, "accelerator": accelerator});
    merged(&shell(script), &json!({"image": IMAGE, "placement": {"pools": [pool]}, "resources": resources}))
}

#[tokio::test]
async fn a_cluster_with_tainted_gpu_nodes_runs_jobs_and_explains_their_waits() {
    let cluster = OwnCluster::start().await;
    output_of(cluster.script("project").arg("vision"), "").await;
    cluster.kubectl("label namespace vision pod-security.kubernetes.io/enforce=restricted").await;
    cluster.kubectl(&format!("taint node {NODE} nvidia.com/gpu=present:NoSchedule")).await;
    let runtime_class = json!({
        "apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "vendor"}, "handler": "runc",
    });
    cluster.create(runtime_class).await;

    let site = cluster.site("vision", DECLARED_POOLS, "");
    let gateway = site.start().await;
    tokio::join!(
        a_slice_job_returns_its_files(&site),
        a_pools_tolerations_and_runtime_class_reach_the_pod(&cluster, &site),
        a_taint_a_selector_and_a_size_are_told_from_busy_devices(&site),
        an_autoscalers_decisions_are_shown(&cluster, &site),
    );
    gateway.stop().await;

    discovery_reads_taints_shares_and_dra_devices(&cluster).await;
    a_discovered_gaudi_pool_requests_only_what_its_queue_covers(&cluster).await;
}

async fn a_slice_job_returns_its_files(site: &Site) {
    let directory = site.create_directory("project", &[("train.sh", "id -u; cat in > out"), ("in", "data")]);
    let tolvo = cli(site).logged_in(site, "mel").with_working_directory(&directory);

    let command =
        ["run", "--upload", ".", "--accelerator", "1g.10gb", "--image", IMAGE, "--", "sh", "train.sh"];
    assert_eq!(tolvo.run(&command).await.expect(0), "1000\n");

    let jobs = site.api("mel").items("jobs").await;
    let id = jobs.iter().find(|job| job["user"] == "mel").unwrap()["id"].as_str().unwrap();
    tolvo.run(&["download", id, "--to", "."]).await.expect(0);
    assert_eq!(fs::read_to_string(format!("{directory}/out")).unwrap(), "data");
}

async fn a_pools_tolerations_and_runtime_class_reach_the_pod(cluster: &OwnCluster, site: &Site) {
    let api = site.api("ada");
    let id = api.submit(&job_in("tolerant", "true", None)).await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(cluster.object("pods", &id).await["spec"]["runtimeClassName"], "vendor");
}

/// Waits until the job has the finding, and checks that `tolvo why` prints each of the `expected` texts.
async fn assert_why(site: &Site, id: &str, finding: &str, expected: &[&str]) {
    site.api("ada").wait_for_finding(id, finding).await;
    let why = cli(site).logged_in(site, "ada").run(&["why", id]).await.expect(0);
    println!("{why}");
    let unwrapped = why.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(expected.iter().all(|text| unwrapped.contains(text)), "{why}");
}

async fn a_taint_a_selector_and_a_size_are_told_from_busy_devices(site: &Site) {
    let api = site.api("ada");
    for (pool, accelerator, finding, expected) in [
        ("cpu", None, "untolerated_taint", ["has a taint", "`tolerations` of the pool cpu"]),
        ("misspelt", None, "no_matching_node", ["zone=nowhere", "`node_selector` of the pool misspelt"]),
        ("overstated", Some("gpu:5"), "too_large_for_nodes", ["too small", "Insufficient nvidia.com/gpu"]),
    ] {
        let id = api.submit(&job_in(pool, "true", accelerator)).await;
        assert_why(site, &id, finding, &expected).await;
        api.wait_for_waiting_reason(&id, "nodes_unavailable").await;
        api.stop(&id).await;
    }

    let holder = api.submit(&job_in("overstated", "echo up; exec sleep 300", Some("gpu:4"))).await;
    api.wait_for_log_text(&holder, "up").await;
    let waiter = api.submit(&job_in("overstated", "true", Some("gpu:1"))).await;
    assert_why(site, &waiter, "unschedulable", &["Insufficient nvidia.com/gpu"]).await;
    api.wait_for_waiting_reason(&waiter, "busy").await;
    api.stop(&holder).await;
    api.wait_for_state(&waiter, "succeeded").await;
}

/// No autoscaler runs here. The test writes the events that Karpenter and the Cluster Autoscaler write.
async fn an_autoscalers_decisions_are_shown(cluster: &OwnCluster, site: &Site) {
    let api = site.api("ada");
    let id = api.submit(&job_in("misspelt", "true", None)).await;
    let pod = cluster.object("pods", &id).await["metadata"].take();

    let events = [
        ("karpenter", "Nominated", "Pod should schedule on: nodeclaim/gpu-1", "node_starting"),
        (
            "karpenter",
            "FailedScheduling",
            "Failed to schedule pod, incompatible requirements",
            "no_matching_node",
        ),
        (
            "cluster-autoscaler",
            "TriggeredScaleUp",
            "pod triggered scale-up: [{gpu 0->1 (max: 4)}]",
            "node_starting",
        ),
        ("cluster-autoscaler", "NotTriggerScaleUp", "1 max node group size reached", "no_matching_node"),
    ];
    let start = Timestamp::now().as_second();
    for (second, (component, reason, message, finding)) in (start..).zip(events) {
        let subject = json!({"kind": "Pod", "namespace": "vision", "name": pod["name"], "uid": pod["uid"]});
        let event = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "autoscaler-"},
            "involvedObject": subject, "source": {"component": component}, "reason": reason, "message": message,
            "lastTimestamp": Timestamp::from_second(second).unwrap(),
        });
        cluster.create(event).await;
        let decision = if finding == "node_starting" { "node is being added" } else { "adds no node" };
        assert_why(site, &id, finding, &[decision, message]).await;
    }
    api.stop(&id).await;
}

/// The added nodes have no kubelet, so they are only discovered.
async fn discovery_reads_taints_shares_and_dra_devices(cluster: &OwnCluster) {
    for (name, resource, taints) in [
        ("shared", "nvidia.com/gpu.shared", json!([])),
        ("reserved", "amd.com/gpu", json!([{"key": "team", "value": "astro", "effect": "NoSchedule"}])),
        ("dra", "pods", json!([])),
    ] {
        let amounts = json!({"cpu": "8", "memory": "32Gi", resource: "8"});
        let node = json!({
            "apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": {"taints": taints},
            "status": {"capacity": amounts, "allocatable": amounts},
        });
        cluster.create(node).await;
    }
    let pool = json!({"name": "dra", "generation": 1, "resourceSliceCount": 1});
    let spec =
        json!({"driver": "gpu.nvidia.com", "nodeName": "dra", "pool": pool, "devices": [{"name": "gpu-0"}]});
    let slice = json!({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "dra"}, "spec": spec});
    cluster.create(slice).await;
    cluster.kubectl(&format!("taint node {NODE} dedicated=gpu:NoSchedule")).await;

    let site = cluster.site("admin", "", "");
    let gateway = site.start().await;
    let api = site.api("ada");
    let pools = api.wait_for_health("eks", "healthy").await["pools"].take();
    let names: Vec<&Value> = pools.as_array().unwrap().iter().map(|pool| &pool["name"]).collect();
    assert_eq!(names, ["gaudi", "gpu:nvidia", "1g.10gb", "gpu:amd", "gpu:nvidia-shared"]);

    let id = api.submit(&job_in("1g.10gb", "true", Some("1g.10gb"))).await;
    api.wait_for_state(&id, "succeeded").await;

    let report = admin_check(&site).await;
    for text in ["[\"team=astro:NoSchedule\"]", "such as dra,", "vision enforces the `restricted`"] {
        assert!(report.contains(text), "{report}");
    }
    gateway.stop().await;
}

async fn admin_check(site: &Site) -> String {
    let finished = cli(site).run(&["admin", "check", "--config", site.config_file().to_str().unwrap()]).await;
    let report = String::from_utf8(finished.stdout).unwrap();
    println!("{report}");
    report
}

/// Kueue is a stand-in here. The test writes the LocalQueue's status, and reads the suspended Job.
async fn a_discovered_gaudi_pool_requests_only_what_its_queue_covers(cluster: &OwnCluster) {
    let covered =
        ["cpu", "memory", "habana.ai/gaudi", "hugepages-2Mi"].map(|name| json!({"name": name, "total": "0"}));
    let queue = json!({
        "apiVersion": "kueue.x-k8s.io/v1beta1", "kind": "LocalQueue", "metadata": {"name": "team"},
        "status": {"flavorsReservation": [{"name": "default", "resources": covered}]},
    });
    cluster.create(queue).await;

    let site = cluster.site("admin", "", ", queue = 'team'");
    let _gateway = site.start().await;
    let api = site.api("ada");
    api.wait_for_health("eks", "healthy").await;

    let plain = job_in("gaudi", "true", Some("gaudi:8"));
    let with_efa =
        merged(&plain, &json!({"native": {"kubernetes": {"extra": {"vpc.amazonaws.com/efa": "1"}}}}));
    for (spec, efa) in [(plain, Value::Null), (with_efa, json!("1"))] {
        let job = cluster.object("jobs", &api.submit(&spec).await).await;
        let resources = &job["spec"]["template"]["spec"]["containers"][0]["resources"];
        for amounts in [&resources["requests"], &resources["limits"]] {
            assert_eq!(amounts["vpc.amazonaws.com/efa"], efa);
            assert!(amounts["hugepages-2Mi"].is_string(), "{amounts}");
        }
    }
    assert!(admin_check(&site).await.contains("no quota for vpc.amazonaws.com/efa of the pool gaudi"));
}
