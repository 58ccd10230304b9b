//! A day's work with only `tolvo`: a folder in, results out, secrets unseen, and a notebook.

use std::{fs, os::unix::fs::PermissionsExt, process::Stdio};

use futures::{SinkExt, StreamExt};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{net::TcpStream, process::Command, time::timeout};
use tolvo_tests::{Api, DEADLINE, eventually, free_port, merged, shell};

use crate::{
    bed,
    kubernetes_bed::kubectl,
    lab_bed::Lab,
    output_of,
    slurm_bed::{admin, native_id},
};

async fn the_same_result_everywhere(Lab { site, tolvo, .. }: &Lab) {
    let numbers: String = (0..2_000_000).map(|_| format!("{}\n", rand::random::<u32>())).collect();
    let script = "mkdir results && cp numbers results/ && sha256sum numbers > results/sum && cat results/sum";
    let code = site.make_folder("code", &[("work.sh", script), ("numbers", &numbers)]);
    for cluster in ["dgx", "eks", "here"] {
        let line = [
            "run",
            "--cluster",
            cluster,
            "--upload",
            &code,
            "--cpus",
            "0.2",
            "--collect",
            "results/",
            "--",
            "sh",
            "work.sh",
        ];
        let (printed, to) = (tolvo.run(&line).await.expect(0), site.folder().join(cluster));
        let job = site.api("ada").items("jobs").await.remove(0);
        assert_eq!(job["cluster"], cluster);
        tolvo.run(&["download", job["id"].as_str().unwrap(), "--to", to.to_str().unwrap()]).await.expect(0);
        assert!(fs::read_to_string(to.join("results/numbers")).unwrap() == numbers);
        let sum = output_of(Command::new("sha256sum").arg("numbers").current_dir(&code), "").await + "\n";
        assert_eq!([fs::read_to_string(to.join("results/sum")).unwrap(), printed], [sum.clone(), sum]);
    }
    assert!(site.store_journal().len() < 1 << 20, "files stay out of Redis");
}

#[tokio::test]
async fn one_folder_and_one_command_line_give_the_same_result_on_every_cluster() {
    let lab = Lab::new().await;
    let _gateway = lab.tolvo.serve(&lab.site).await;
    the_same_result_everywhere(&lab).await;
}

#[tokio::test]
async fn files_may_be_kept_in_s3() {
    let (lab, port) = (Lab::new().await, free_port());
    let data = lab.site.folder().join("minio");
    fs::create_dir_all(data.join("tolvo")).unwrap();
    let mut minio = Command::new(bed("software").join("tools/bin/minio"));
    minio.args(["server", "--address", &format!("127.0.0.1:{port}")]).arg(&data).env("HOME", &data);
    minio.envs([
        ("MINIO_ROOT_USER", "gateway"),
        ("MINIO_ROOT_PASSWORD", "open sesame"),
        ("MINIO_BROWSER", "off"),
        ("MINIO_UPDATE", "off"),
    ]);
    let mut minio = minio.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let endpoint = format!("http://127.0.0.1:{port}");
    let health = Api::new(&endpoint, None);
    eventually(async || {
        health.request(reqwest::Method::GET, "/minio/health/cluster").send().await?.error_for_status()
    })
    .await;
    fs::write(lab.site.folder().join("s3.key"), "open sesame\r\n").unwrap();
    let s3 = format!(
        "bucket = 'tolvo'\nprefix = 'a'\nendpoint = '{endpoint}'\naccess_key_id = 'gateway'\nsecret_key_file = 's3.key'"
    );
    lab.site.edit("[server]", &format!("[files]\nkeep = '1h'\n[files.s3]\n{s3}\n[server]"));
    let mut gateway = lab.site.start().await;
    the_same_result_everywhere(&lab).await;
    assert!(data.join("tolvo/a/vision/bundles").exists() && !lab.site.folder().join("data/files").exists());

    lab.site.edit("keep = '1h'", "keep = '1s'");
    gateway.reload(&lab.site.config_file()).await.unwrap();
    eventually(async || fs::metadata(data.join("tolvo/a/vision")).err().ok_or("not expired")).await;
    minio.kill().await.unwrap();
    let api = lab.site.api("ada");
    api.post("bundles", &json!({"files": [{"path": "a", "text": ""}]}))
        .await
        .problem(503, "files_unavailable");
    api.until_state(
        &api.submit(&merged(&shell("true"), &json!({"placement": {"clusters": ["here"]}}))).await,
        "succeeded",
    )
    .await;
}

#[tokio::test]
async fn no_secrets_value_can_be_found() {
    let Lab { site, tolvo, namespace, _turn } = Lab::new().await;
    let (value, api, log) =
        (format!("hf_{:x}", rand::random::<u128>()), site.api("ada"), site.folder().join("log"));
    let _gateway = tolvo.serve_logging(&site, "debug", fs::File::create(&log).unwrap()).await;
    tolvo.run_with_input(&["secret", "set", "hf"], value.as_bytes()).await.expect(0);
    let mut texts = Vec::new();
    for (cluster, image) in [("dgx", None), ("dgx", Some("~/work.sif")), ("eks", None)] {
        let more = json!({"secrets": {"HF_TOKEN": "hf"}, "image": image, "placement": {"clusters": [cluster]}, "resources": {"cpus_per_task": 0.1}});
        let spec = merged(&shell("echo length ${#HF_TOKEN}; exec sleep 600"), &more);
        let id = api.submit(&spec).await;
        api.until_logged(&id, &format!("length {}\n", value.len())).await;
        let native = native_id(&api, &id).await;
        texts.push(match cluster {
            "eks" => kubectl(&namespace, "get jobs,pods,configmaps,events -o json", "").await,
            _ => {
                let folder = bed("software")
                    .join("home/.tolvo/jobs")
                    .join(api.job(&id).await["attempts"][0]["native_name"].as_str().unwrap());
                assert_eq!(fs::metadata(folder.join("secrets")).unwrap().permissions().mode() & 0o777, 0o600);
                admin(&format!(
                    "scontrol -dd show job {native}; scontrol write batch_script {native} -; cat {}/task",
                    folder.display()
                ))
                .await
            }
        });
        texts.extend([
            api.plan(&spec).await.to_string(),
            api.job(&id).await.to_string(),
            admin("ps -eww -o args").await,
        ]);
        api.stop(&id).await;
    }
    let secret = json!({"secrets": {"own": {"text": {"key": value}}}, "container": {"envFrom": [{"secretRef": {"name": "own"}}]}});
    let id = api
        .submit(&merged(
            &shell("echo length ${#key}"),
            &json!({"native": {"kubernetes": secret}, "resources": {"cpus_per_task": 0.1}}),
        ))
        .await;
    assert_eq!(api.whole_text(&id).await, format!("length {}\n", value.len()));

    texts.extend([site.store_journal(), fs::read_to_string(log).unwrap(), api.get("audit").await.text()]);
    for text in texts {
        assert!(text.len() > 200 && !text.contains(&value), "{text}");
    }
}

/// As JupyterLab's page does it.
async fn execute(link: &str, code: &str) -> String {
    let (base, token) = link.trim().split_once("/lab?token=").unwrap();
    let jupyter = Api::new(base, None);
    assert_eq!(jupyter.get("/api/kernels").await.status, 403);
    assert!(jupyter.get(&format!("/lab?token={token}")).await.text().contains("JupyterLab"));
    let kernel =
        jupyter.post(&format!("/api/kernels?token={token}"), &json!({})).await.expect(201)["id"].take();
    let host = base.trim_start_matches("http://");
    let url = format!("ws://{host}/api/kernels/{}/channels?token={token}", kernel.as_str().unwrap());
    let (mut socket, _) =
        tokio_tungstenite::client_async(url, TcpStream::connect(host).await.unwrap()).await.unwrap();
    let header = json!({"msg_id": "1", "msg_type": "execute_request", "session": "1", "username": "", "version": "5.3"});
    let request = json!({"channel": "shell", "header": header, "parent_header": {}, "metadata": {}, "content": {"code": code, "silent": false}});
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
async fn jupyterlab_on_a_slice_executes_a_cell_through_the_tunnel_and_can_be_attached_again() {
    let Lab { site, tolvo, _turn, .. } = Lab::new().await;
    let (gateway, api) = (site.start().await, site.api("ada"));
    let line = ["notebook", "--accelerator", "1g.10gb", "--conda", "jupyter", "--local-port", "0"];
    let mut notebook = tolvo.spawn(&line);
    let link = notebook.next_line().await;
    let printed = execute(&link, "import os; print(6 * 7, os.environ['SLURM_JOB_PARTITION'], end='')").await;
    assert_eq!(printed, "42 prod10");
    notebook.signal(Signal::KILL);
    gateway.stop().await;

    let (_gateway, mut again) = (site.start().await, tolvo.spawn(&line));
    assert_eq!(execute(&again.next_line().await, "print('still here', end='')").await, "still here");
    let jobs = api.items("jobs").await;
    let (id, token) = (jobs[0]["id"].as_str().unwrap(), link.trim().rsplit('=').next().unwrap());
    let log = api.get(&format!("jobs/{id}/logs")).await.text();
    assert!(jobs.len() == 1 && log.contains("Jupyter Server") && !log.contains(token), "{log}");
    assert!(!admin("ps -eww -o args").await.contains(token));
    api.stop(id).await;
    again.finish().await.expect(125);

    let without = tolvo.run(&["notebook", "--local-port", "0"]).await;
    assert!(without.code == Some(127) && without.stderr.contains("has no jupyter"), "{without:?}");
}
