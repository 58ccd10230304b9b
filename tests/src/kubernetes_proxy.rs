//! A proxy between a gateway and the Kubernetes test bed, which shows the gateway's requests.

use std::{fs, path::Path, process::Stdio};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{beds::bed, relay::Relay};

/// `kubectl proxy` takes plain HTTP on loopback and adds the credentials, so the relay before it can read each request.
pub struct KubernetesProxy {
    pub relay: Relay,
    _kubectl: Child,
}

impl KubernetesProxy {
    /// Starts a proxy with the credentials in `kubeconfig`, and rewrites that file so that it leads to the proxy.
    pub async fn replacing(kubeconfig: &Path) -> Self {
        let mut kubectl = Command::new(bed("kubernetes").join("tools/bin/kubectl"))
            .args(["proxy", "--port=0", "--kubeconfig"])
            .arg(kubeconfig)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut greeting = String::new();
        BufReader::new(kubectl.stdout.as_mut().unwrap()).read_line(&mut greeting).await.unwrap();
        let relay = Relay::to(greeting.trim()).await;

        let entries = json!({
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": relay.url}}],
        });
        fs::write(kubeconfig, entries.to_string()).unwrap();
        Self { relay, _kubectl: kubectl }
    }

    /// Returns the method and the URL of each request so far, except for watches and log streams.
    pub fn requests(&self) -> Vec<String> {
        // A body does not end with a newline, so the next request can begin in the middle of a line.
        let request_in = |line: &str| {
            let (before, url) = line.strip_suffix(" HTTP/1.1")?.rsplit_once(' ')?;
            let methods = ["GET", "POST", "PUT", "PATCH", "DELETE"];
            Some(format!("{} {url}", methods.iter().find(|method| before.ends_with(**method))?))
        };
        let is_stream = |request: &String| request.contains("watch=true") || request.contains("/log?");
        self.relay.requests().lines().filter_map(request_in).filter(|request| !is_stream(request)).collect()
    }
}

/// Removes the permissions that only spare the gateway lists, which the last release did not ask for.
pub async fn withhold_optional_watches(namespace: &str) {
    let script = r#"
        kubectl get role tolvo -o json |
            jq '(.rules[] | select(.resources | inside(["jobs", "pods"]) | not) | .verbs) -= ["watch"]' |
            kubectl replace -f -
        while kubectl auth can-i watch events --as "system:serviceaccount:$2:tolvo"; do sleep 0.1; done"#;
    let kubectl = r#"kubectl() { "$bed/tools/bin/kubectl" --kubeconfig "$bed/admin.kubeconfig" -n "$namespace" "$@"; }"#;
    let mut bash = Command::new("bash");
    bash.args(["-euo", "pipefail", "-c", &format!("bed=$1 namespace=$2; {kubectl}{script}"), "bash"]);
    crate::beds::output_of(bash.arg(bed("kubernetes")).arg(namespace), "").await;
}
