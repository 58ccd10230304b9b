//! Tests that upload a directory with the CLI, run a job in it and download the results.

use std::fs;

use serde_json::json;
use tokio::process::Command;
use tolvo_tests::{Minio, eventually, merged, shell};

use crate::{lab_bed::Lab, output_of};

/// Uploads one directory to each cluster in turn, and checks the job's output and its downloaded results.
async fn assert_same_result_on_every_cluster(lab: &Lab) {
    let Lab { site, tolvo, .. } = lab;
    let numbers: String = (0..2_000_000).map(|_| format!("{}\n", rand::random::<u32>())).collect();
    let script = "mkdir results && cp numbers results/ && sha256sum numbers > results/sum && cat results/sum";
    let source = site.create_directory("code", &[("work.sh", script), ("numbers", &numbers)]);

    for cluster in ["dgx", "eks", "here"] {
        let options = ["--cluster", cluster, "--upload", &source, "--cpus", "0.2", "--collect", "results/"];
        let arguments = [&["run"][..], &options, &["--", "sh", "work.sh"]].concat();
        let printed = tolvo.run(&arguments).await.expect(0);
        let job = site.api("ada").items("jobs").await.remove(0);
        assert_eq!(job["cluster"], cluster);

        let id = job["id"].as_str().unwrap();
        let destination = site.directory().join(cluster);
        tolvo.run(&["download", id, "--to", destination.to_str().unwrap()]).await.expect(0);
        assert!(fs::read_to_string(destination.join("results/numbers")).unwrap() == numbers);

        let checksum =
            output_of(Command::new("sha256sum").arg("numbers").current_dir(&source), "").await + "\n";
        assert_eq!(fs::read_to_string(destination.join("results/sum")).unwrap(), checksum);
        assert_eq!(printed, checksum);
    }
    assert!(site.store_journal().len() < 1 << 20, "files stay out of Redis");
}

#[tokio::test]
async fn one_directory_and_one_command_line_give_the_same_result_on_every_cluster() {
    let lab = Lab::new().await;
    let _gateway = lab.tolvo.serve(&lab.site).await;
    assert_same_result_on_every_cluster(&lab).await;
}

#[tokio::test]
async fn files_can_be_stored_in_s3() {
    let lab = Lab::new().await;
    let mut minio = Minio::start(&lab.site).await;
    lab.site.edit(
        "[server]",
        &format!("[files]\nkeep = '1h'\n[files.s3]\nprefix = 'a'\n{}\n[server]", minio.settings),
    );
    let mut gateway = lab.site.start().await;
    assert_same_result_on_every_cluster(&lab).await;
    // The path is the bucket, the configured prefix and the project.
    assert!(minio.bucket.join("a/vision/trees").exists());
    assert!(!lab.site.directory().join("data/files").exists());

    lab.site.edit("keep = '1h'", "keep = '1s'");
    gateway.reload(&lab.site.config_file()).await.unwrap();
    // Expiry deletes the last object, and with it the directory.
    eventually(async || fs::metadata(minio.bucket.join("a/vision")).err().ok_or("not expired")).await;

    // Without S3, uploads fail, but a job that has no files still runs.
    minio.process.kill().await.unwrap();
    let api = lab.site.api("ada");
    api.post("bundles", &json!({"files": [{"path": "a", "text": ""}]}))
        .await
        .problem(503, "files_unavailable");
    let id = api.submit(&merged(&shell("true"), &json!({"placement": {"clusters": ["here"]}}))).await;
    api.wait_for_state(&id, "succeeded").await;
}
