//! A gateway with credentials for one new namespace of the Kubernetes test bed.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tolvo_tests::{Api, Site, conformance::Target, eventually, ok_if};
pub use tolvo_tests::{IMAGE, new_namespace};

use crate::{bed, output_of};

const CLUSTER_SECTION: &str = "
    [clusters.eks]
    kind = 'kubernetes'
    kubeconfig = 'eks.kubeconfig'
    allow = ['host_network', 'host_ipc', 'capability:SYS_NICE']
    staging_image = 'localhost/testbed/work:1'
    inventory_interval = '1s'
    stuck_after = '3s'
    [clusters.eks.pools]
    cpu = {}
    # No node matches this pool, so its pods stay Pending. Its tiny size keeps all other jobs out of it.
    nowhere = { node_selector = { no = 'node' }, cpus_per_node = 0.05 }
    card = { accelerator = { kind = 'gpu', count_per_node = 4 } }
    slice = { accelerator = { kind = 'gpu', mig = '1g.10gb', count_per_node = 7 } }
    # This pool declares more devices than the node has.
    overstated = { accelerator = { kind = 'gaudi', count_per_node = 9 } }";

/// What a log has between two runs of an attempt.
pub const RESTART_NOTICE: &str = "\n[tolvo: the job was evicted, and its command starts again here]\n";

pub struct Kubernetes {
    site: Site,
    pub namespace: String,
}

/// A pod whose files nobody has collected would keep its share of the node's two CPUs for a day.
impl Drop for Kubernetes {
    fn drop(&mut self) {
        let _ =
            kubectl_command(&self.namespace, "delete jobs,pods --all --wait=false --grace-period=1").output();
    }
}

/// Runs `kubectl` as the cluster's administrator. `arguments` is split at spaces.
pub async fn kubectl(namespace: &str, arguments: &str, input: &str) -> String {
    output_of(&mut kubectl_command(namespace, arguments).into(), input).await
}

fn kubectl_command(namespace: &str, arguments: &str) -> Command {
    let mut command = Command::new(bed("kubernetes").join("tools/bin/kubectl"));
    command.env("KUBECONFIG", bed("kubernetes").join("admin.kubeconfig"));
    command.env("KUBECACHEDIR", bed("kubernetes").join("state/kubectl-cache"));
    command.args(["--namespace", namespace]).args(arguments.split(' '));
    command
}

impl Kubernetes {
    /// If `TOLVO_TEST_KUEUE` is set, the test bed must run real Kueue, and every job goes through a queue.
    pub async fn new() -> Self {
        if std::env::var_os("TOLVO_TEST_KUEUE").is_none() {
            return Self::with_grant("").await;
        }
        let bed = Self::with_grant(", queue = 'team'").await;
        bed.create_real_queue(&[("cpu", "100"), ("memory", "1Ti")]).await;
        bed
    }

    /// Creates the LocalQueue `team` and a ClusterQueue that is named as the namespace. This needs real Kueue.
    pub async fn create_real_queue(&self, quotas: &[(&str, &str)]) {
        let covered: Vec<&str> = quotas.iter().map(|(resource, _)| *resource).collect();
        let quotas: Vec<Value> =
            quotas.iter().map(|(resource, quota)| json!({"name": resource, "nominalQuota": quota})).collect();
        let cluster_queue = json!({
            "namespaceSelector": {},
            "preemption": {"withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": covered, "flavors": [{"name": self.namespace, "resources": quotas}]}],
        });
        for (kind, name, spec) in [
            ("ResourceFlavor", &*self.namespace, json!({})),
            ("ClusterQueue", &*self.namespace, cluster_queue),
            ("LocalQueue", "team", json!({"clusterQueue": self.namespace})),
        ] {
            let metadata = json!({"name": name});
            self.apply(json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": metadata, "spec": spec})).await;
        }
        self.kubectl("wait localqueue team --for=condition=Active --timeout=120s").await;
    }

    /// Appends `extra_settings` to the project's grant for the cluster.
    pub async fn with_grant(extra_settings: &str) -> Self {
        let (namespace, kubeconfig) = new_namespace().await;
        let site =
            Site::new(CLUSTER_SECTION, &format!("eks = {{ namespace = '{namespace}' {extra_settings} }}"));
        let bed = Self { site, namespace };
        fs::copy(kubeconfig, bed.kubeconfig()).unwrap();
        bed
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.site.directory().join("eks.kubeconfig")
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        kubectl(&self.namespace, arguments, "").await
    }

    pub async fn apply(&self, object: Value) {
        kubectl(&self.namespace, "apply -f -", &object.to_string()).await;
    }

    /// Lists the objects of the given kinds that belong to a Tolvo job.
    pub async fn objects(&self, kinds: &str, job_id: &str) -> Vec<Value> {
        let output = self.kubectl(&format!("get {kinds} -l tolvo/job={job_id} -o json")).await;
        let list: Value = serde_json::from_str(&output).unwrap();
        list["items"].as_array().unwrap().clone()
    }

    /// Waits until the Tolvo job has an object of this kind, and returns it.
    pub async fn object(&self, kind: &str, job_id: &str) -> Value {
        eventually(async || ok_if(self.objects(kind, job_id).await, |objects| !objects.is_empty()))
            .await
            .remove(0)
    }

    pub async fn name_of(&self, kind: &str, job_id: &str) -> String {
        self.object(kind, job_id).await["metadata"]["name"].as_str().unwrap().to_owned()
    }

    /// Creates a claim that is bound to `directory` on the host.
    pub async fn create_claim(&self, name: &str, directory: &str) {
        let size = json!({"storage": "1Gi"});
        let volume = json!({
            "capacity": size,
            "accessModes": ["ReadWriteMany"],
            "hostPath": {"path": directory},
            "claimRef": {"name": name, "namespace": self.namespace},
        });
        let claim = json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": size}, "volumeName": self.namespace});
        let object = |kind, name, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.apply(object("PersistentVolume", self.namespace.as_str(), volume)).await;
        self.apply(object("PersistentVolumeClaim", name, claim)).await;
    }

    /// Suspends a job's Job as Kueue does to evict it, and waits until the Job controller has deleted its pods.
    pub async fn suspend(&self, job_id: &str) {
        self.patch_job(job_id, json!({"suspend": true})).await;
        let is_over = |pod: &Value| {
            pod["metadata"]["deletionTimestamp"].is_string() || pod["status"]["phase"] == "Succeeded"
        };
        let are_deleted = |pods: &Vec<Value>| pods.iter().all(is_over);
        eventually(async || ok_if(self.objects("pods", job_id).await, are_deleted)).await;
    }

    /// Lets a suspended Job run, as Kueue does to admit it.
    pub async fn resume(&self, job_id: &str) {
        self.patch_job(job_id, json!({"suspend": false})).await;
    }

    /// Merges `spec` into the spec of the Kubernetes Job that runs a Tolvo job.
    pub async fn patch_job(&self, job_id: &str, spec: Value) {
        let name = self.name_of("job", job_id).await;
        let patch = json!({"spec": spec});
        self.kubectl(&format!("patch job {name} --type merge -p {patch}")).await;
    }
}

impl Target for Kubernetes {
    fn site(&self) -> &Site {
        &self.site
    }

    /// Requests little CPU, because many tests share the test bed's two real CPUs.
    fn base_spec(&self) -> Value {
        json!({"image": IMAGE, "resources": {"cpus_per_task": 0.1}})
    }

    async fn stay_pending_overlay(&self, _: &Api) -> Value {
        json!({"placement": {"pools": ["nowhere"]}, "resources": {"cpus_per_task": 0.05}})
    }

    async fn native_job_count(&self, job_id: &str) -> usize {
        let jobs = self.objects("jobs", job_id).await.len();
        let pods = self.objects("pods", job_id).await.len();
        // A second copy could be a second Job, or a second pod of the one Job.
        jobs.max(pods)
    }

    async fn has_leftovers(&self, job_id: &str) -> bool {
        !self.objects("jobs,pods,configmaps", job_id).await.is_empty()
    }
}
