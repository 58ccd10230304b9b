//! Tests of `tolvo notebook` with a real JupyterLab on Slurm and on Kubernetes.

use futures::{SinkExt, StreamExt};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{net::TcpStream, time::timeout};
use tolvo_model::JobSpec;
use tolvo_tests::{Api, DEADLINE, bed, merged};

use crate::{lab_bed::Lab, slurm_bed::admin};

/// Runs `code` in a new kernel over a WebSocket, as JupyterLab's page does, and returns its first output.
async fn execute_cell(link: &str, code: &str) -> String {
    let (base_url, token) = link.trim().split_once("/lab?token=").unwrap();
    let jupyter = Api::new(base_url, None);
    assert_eq!(jupyter.get("/api/kernels").await.status, 403);
    assert!(jupyter.get(&format!("/lab?token={token}")).await.text().contains("JupyterLab"));

    let kernel =
        jupyter.post(&format!("/api/kernels?token={token}"), &json!({})).await.expect(201)["id"].take();
    let host = base_url.trim_start_matches("http://");
    let url = format!("ws://{host}/api/kernels/{}/channels?token={token}", kernel.as_str().unwrap());
    let connection = TcpStream::connect(host).await.unwrap();
    let (mut socket, _) = tokio_tungstenite::client_async(url, connection).await.unwrap();

    let header = json!({
        "msg_id": "1",
        "msg_type": "execute_request",
        "session": "1",
        "username": "",
        "version": "5.3",
    });
    let request = json!({
        "channel": "shell",
        "header": header,
        "parent_header": {},
        "metadata": {},
        "content": {"code": code, "silent": false},
    });
    socket.send(request.to_string().into()).await.unwrap();

    loop {
        let frame = timeout(DEADLINE, socket.next()).await.unwrap().unwrap().unwrap();
        let message: Value = serde_json::from_slice(&frame.into_data()).unwrap_or_default();
        if let Some(text) = message["content"]["text"].as_str() {
            return text.to_owned();
        }
    }
}

#[tokio::test]
async fn a_notebook_on_a_mig_slice_runs_a_cell_through_port_forwarding_and_can_be_reattached() {
    let Lab { site, tolvo, _bed_guard, .. } = Lab::new().await;
    let gateway = site.start().await;
    let api = site.api("ada");

    let arguments = ["notebook", "--accelerator", "1g.10gb", "--conda", "jupyter", "--local-port", "0"];
    let mut notebook = tolvo.spawn(&arguments);
    let link = notebook.next_line().await;
    let printed =
        execute_cell(&link, "import os; print(6 * 7, os.environ['SLURM_JOB_PARTITION'], end='')").await;
    assert_eq!(printed, "42 prod10");

    notebook.signal(Signal::KILL);
    gateway.stop().await;

    let _gateway = site.start().await;
    let mut reattached = tolvo.spawn(&arguments);
    assert_eq!(
        execute_cell(&reattached.next_line().await, "print('still here', end='')").await,
        "still here"
    );

    let jobs = api.items("jobs").await;
    let id = jobs[0]["id"].as_str().unwrap();
    let token = link.trim().rsplit('=').next().unwrap();
    let log = api.get(&format!("jobs/{id}/logs")).await.text();
    assert_eq!(jobs.len(), 1, "{log}");
    assert!(log.contains("Jupyter Server"), "{log}");
    assert!(!log.contains(token), "{log}");
    assert!(!admin("ps -eww -o args").await.contains(token));
    api.stop(id).await;
    reattached.finish().await.expect(125);

    let without_jupyter = tolvo.run(&["notebook", "--local-port", "0"]).await;
    assert_eq!(without_jupyter.code, Some(127), "{without_jupyter:?}");
    assert!(without_jupyter.stderr.contains("has no jupyter"), "{without_jupyter:?}");
}

#[tokio::test]
async fn a_notebook_in_a_pod_runs_a_cell() {
    let Lab { site, tolvo, _bed_guard, .. } = Lab::new().await;
    site.edit("kind = 'kubernetes',", "kind = 'kubernetes', allow = ['host_path:/*'],");
    let _gateway = site.start().await;
    let api = site.api("ada");

    // The test bed has no image with JupyterLab, so the pod mounts this machine's, and the libraries that it needs.
    let tools = bed("software").join("tools").display().to_string();
    let directories = [("tools", &*tools), ("lib", "/lib"), ("loader", "/lib64")];
    let native = json!({
        "pod": {"volumes": directories.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}}))},
        "container": {"volumeMounts": directories.map(|(name, path)| json!({"name": name, "mountPath": path, "readOnly": true}))},
    });
    let fields = json!({
        "placement": {"clusters": ["eks"]}, "resources": {"cpus_per_task": 0.5, "memory": "512Mi"},
        "env": {"PATH": format!("{tools}/bin:/bin"), "HOME": "/dev/shm"}, "native": {"kubernetes": native},
    });
    let id = api.submit(&merged(&json!(JobSpec::default().into_notebook(Vec::new())), &fields)).await;

    let mut notebook = tolvo.spawn(&["notebook", "--local-port", "0", "last"]);
    let printed = execute_cell(
        &notebook.next_line().await,
        "import os; print('KUBERNETES_PORT' in os.environ, end='')",
    )
    .await;
    assert_eq!(printed, "True");
    api.stop(&id).await;
}
