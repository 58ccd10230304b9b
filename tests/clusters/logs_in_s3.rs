//! Logs that do not fit in Redis, with MinIO as the file store.

use tolvo_tests::{Minio, Site, eventually, ok_if, shell};

#[tokio::test]
async fn logs_move_to_a_bucket_and_expire_there_and_short_ones_outlast_its_outage() {
    let site = Site::new(
        "[clusters.here]\nkind = 'local'\nhome = '.'\npools.cpu = { cpus_per_node = 4 }",
        "here = {}",
    );
    let mut minio = Minio::start(&site).await;
    site.edit("[server]", &format!("[store]\nlog_memory = '1Mi'\n[files.s3]\n{}\n[server]", minio.settings));

    let gateway = site.start().await;
    let api = site.api("ada");
    let id = api.submit(&shell("seq 1000000")).await;
    let output: String = (1..=1_000_000).map(|number| format!("{number}\n")).collect();
    api.wait_for_log_copy(&id).await;
    assert!(api.full_log_text(&id).await == output);
    assert!(api.selected_log(&id, "tail_lines=999990").await == output[output.find("11\n").unwrap()..]);
    let objects = minio.bucket.join(".logs/vision").join(&id);
    assert!(objects.exists());
    gateway.stop().await;

    site.edit("[store]", "[store]\nkeep_logs = '1s'");
    let gateway = site.start().await;
    eventually(async || ok_if(objects.exists(), |exists| !exists)).await;
    gateway.stop().await;

    site.edit("keep_logs = '1s'", "");
    minio.process.kill().await.unwrap();
    let _gateway = site.start().await;
    let waiting = api.submit(&shell("seq 1000000")).await;
    let copy_error = async || api.job(&waiting).await["attempts"][0]["copy_error"].to_string();
    eventually(async || ok_if(copy_error().await, |error| error.contains("file store is unavailable"))).await;
    assert_eq!(api.full_log_text(&api.submit(&shell("echo short")).await).await, "short\n");
}
