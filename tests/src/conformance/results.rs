//! Conformance cases for results. A job's owner can download the files that it wrote, whether or not they
//! were named as outputs.

use std::{fs, path::Path};

use reqwest::Method;
use serde_json::json;
use tokio::process::Command;
use tolvo_api::FilesQuery;
use tolvo_archive::ExistingFiles;
use tolvo_client::FileSource;
use tolvo_model::{Timestamp, cleanup::PendingCleanup};

use super::{Target, recorded_attempt};
use crate::{Api, Fault, Faults, Reply, eventually, merged, ok_if, output_of};

/// Returns the size of the checkpoint that the job writes. `tests/run full` sets it to 2048.
fn checkpoint_mebibytes() -> u64 {
    std::env::var("TOLVO_CHECKPOINT_MIB").map_or(3, |mebibytes| mebibytes.parse().unwrap())
}

/// Runs the cleanup that the engine would run a few minutes after the end of the last job that `faults` saw.
pub async fn run_cleanup(faults: &Faults) {
    let cleanup = PendingCleanup::of(&recorded_attempt(faults), Timestamp::now());
    eventually(async || faults.backend().clean(&[&cleanup]).await.remove(0)).await;
}

/// Downloads a job's files through a temporary file, since a checkpoint may not fit in memory. Returns the
/// omissions that the archive reports.
pub async fn download_files(api: &Api, id: &str, paths: &[&str], destination: &Path) -> Vec<String> {
    let query = FilesQuery { path: paths.iter().map(ToString::to_string).collect(), ..FilesQuery::default() };
    let archive = tokio::fs::File::from(tempfile::tempfile().unwrap());
    api.client()
        .download_files(&id.parse().unwrap(), FileSource::WorkingDirectory, &query, &archive, |_, _| ())
        .await
        .unwrap();
    tolvo_archive::unpack(archive.into_std().await, destination, ExistingFiles::Replace).unwrap().omissions
}

pub async fn results_outlive_cleanup(target: &impl Target) {
    let faults = Faults::default();
    let _gateway = target.site().start_with(&faults).await;
    let api = target.site().api("ada");
    let bytes = checkpoint_mebibytes() << 20;
    let script = format!(
        "mkdir ckpt; head -c {bytes} /dev/urandom > ckpt/last.pt; sha256sum ckpt/last.pt; echo new > notes; touch src/train.py"
    );
    let bundle = api.upload(&[("src/train.py", "print()"), ("notes", "old\n")]).await;
    let mut spec = merged(&target.shell(&script), &json!({"bundle": bundle}));
    // A pod with the usual tenth of a CPU would take minutes to write and hash a large checkpoint.
    if checkpoint_mebibytes() > 100 {
        spec["resources"]["cpus_per_task"] = json!(1);
    }
    let id = api.submit(&spec).await;
    let job = api.wait_for_state(&id, "succeeded").await;
    assert_eq!(job["files"][0]["files"], 2, "{job:#}");
    run_cleanup(&faults).await;

    let files = format!("jobs/{id}/files");
    let listed = api.get(&files).await.expect(200)["items"].take();
    assert_eq!(listed, json!([{"path": "ckpt/last.pt", "bytes": bytes}, {"path": "notes", "bytes": 4}]));
    let full_download = tempfile::tempdir().unwrap();
    assert_eq!(download_files(&api, &id, &[], full_download.path()).await, [""; 0]);
    let digest =
        output_of(Command::new("sha256sum").arg("ckpt/last.pt").current_dir(&full_download), "").await;
    assert_eq!(digest, api.full_log_text(&id).await.trim());

    let partial_download = tempfile::tempdir().unwrap();
    let omissions = download_files(&api, &id, &["notes", "nothing"], partial_download.path()).await;
    assert_eq!(omissions, ["`nothing` matches no file that the job left"]);
    assert_eq!(fs::read_to_string(partial_download.path().join("notes")).unwrap(), "new\n");
    assert_eq!(fs::read_dir(&partial_download).unwrap().count(), 1);
    target.site().api("mel").get(&format!("{files}/archive")).await.problem(403, "forbidden");

    Reply::to(api.request(Method::DELETE, &files)).await.expect(200);
    eventually(async || ok_if(api.job(&id).await, |job| job["files"] == json!([]))).await;
    eventually(async || ok_if(api.get(&files).await, |reply| reply.status == 404)).await;
    eventually(async || ok_if(target.has_leftovers(&id).await, |has_leftovers| !has_leftovers)).await;
}

pub async fn truncated_archive_is_collected_again(target: &impl Target) {
    let faults = Faults::armed_with(Fault::TruncateOutputs);
    let _gateway = target.site().start_with(&faults).await;
    let api = target.site().api("ada");
    let files = json!({"bundle": api.upload(&[("a", "")]).await, "outputs": ["result"]});
    let id = api.submit(&merged(&target.shell("seq 100000 > result"), &files)).await;
    api.wait_for_state(&id, "succeeded").await;
    faults.wait_until_triggered().await;
    // The outputs are there as soon as the job reads as succeeded.
    assert_eq!(api.get(&format!("jobs/{id}/outputs/archive")).await.status, 200);
    let (directory, warnings) = api.outputs(&id).await;
    assert_eq!(
        (fs::read_to_string(directory.path().join("result")).unwrap().lines().count(), warnings),
        (100_000, Vec::new())
    );
}
