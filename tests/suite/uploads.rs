//! Uploads and downloads through the command line.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    process::Command,
};

use reqwest::Method;
use serde_json::json;
use tolvo_tests::{Reply, eventually, merged, ok_if, write_random_file};

use crate::{cache_entries, logged_in_cli, shell, site, wait_for_file};

#[tokio::test]
async fn a_sweep_and_its_rerun_upload_the_directory_once_and_each_task_has_its_own_outputs() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");

    let script = "ls -A > listing; echo $RATE >> listing; [ $RATE != b ] || rm listing";
    let code =
        site.create_directory("code", &[("run.sh", script), (".gitignore", "*.ckpt"), ("old.ckpt", "")]);
    symlink("/etc", format!("{code}/far")).unwrap();
    let arguments =
        ["submit", "--upload", &code, "--matrix", "RATE=a,b,c", "--collect", "listing", "--", "sh", "run.sh"];
    let first = tolvo.run(&arguments).await;
    assert!(first.stderr.contains("uploaded"), "{first:?}");
    assert!(first.stderr.contains("`far` is a link"), "{first:?}");

    let rerun = tolvo.run(&["rerun", first.expect(0).trim(), "--upload", &code]).await;
    assert!(rerun.stderr.contains("already"), "{rerun:?}");
    let audit = site.api("ada").items("audit").await;
    let uploads = audit.into_iter().filter(|record| record["action"] == "upload_bundle");
    assert_eq!(uploads.count(), 1);

    let job = rerun.expect(0);
    let destination = site.directory().join("results");
    tolvo.run(&["wait", job.trim()]).await.expect(0);
    let fetched = tolvo.run(&["download", job.trim(), "--to", destination.to_str().unwrap()]).await;
    fetched.expect(0);
    assert!(fetched.stderr.contains("task 1: the output `listing` matches no file"), "{fetched:?}");
    assert_eq!(
        fs::read_to_string(destination.join("2/listing")).unwrap(),
        ".gitignore\nlisting\nrun.sh\nc\n"
    );
}

#[tokio::test]
async fn an_upload_or_output_over_its_limit_is_named() {
    let site = site();
    site.edit("[server]", "[files]\nbundle_limit = '1Mi'\noutputs_limit = '1Mi'\n[server]");
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada");

    let code = site.create_directory("code", &[("a.py", "")]);
    write_random_file(format!("{code}/weights.pt"), "2M");
    let refused = tolvo.run(&["run", "--upload", &code, "--", "true"]).await;
    refused.expect(125);
    assert!(refused.stderr.contains("2Mi  weights.pt"), "{refused:?}");
    assert!(refused.stderr.contains("tolvo data put"), "{refused:?}");

    let chunks = futures::stream::iter(vec![vec![0_u8; 1 << 19]; 3].into_iter().map(Ok::<_, std::io::Error>));
    Reply::to(api.request(Method::POST, "bundles").body(reqwest::Body::wrap_stream(chunks)))
        .await
        .problem(413, "too_large");
    assert!(api.items("jobs").await.is_empty());

    fs::remove_file(format!("{code}/weights.pt")).unwrap();
    let script = "head -c 2000000 /dev/zero > big; echo 1 > small";
    let run = tolvo
        .run(&["run", "--upload", &code, "--collect", "big", "--collect", "small", "--", "sh", "-c", script])
        .await;
    run.expect(0);
    assert!(run.stderr.contains("`big` is left out: it has 2M,"), "{run:?}");
    assert!(run.stderr.contains("1 file, 2B"), "{run:?}");
}

#[tokio::test]
async fn only_a_safe_archive_from_the_same_project_can_be_used() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    let code = site.create_directory("code", &[("a", "")]);
    let escaping_archive =
        Command::new("tar").args(["-czP", "../code/a"]).current_dir(code).output().unwrap().stdout;
    for (body, reason) in [
        (escaping_archive, "`../code/a` leads out"),
        (b"PK\x03\x04 a zip file".to_vec(), "not a complete .tar.gz"),
    ] {
        let problem =
            Reply::to(api.request(Method::POST, "bundles").body(body)).await.problem(400, "invalid_request");
        assert!(problem["detail"].as_str().unwrap().contains(reason), "{problem}");
    }

    api.post("bundles", &json!({"files": [{"path": "/etc/a", "text": ""}]}))
        .await
        .problem(400, "invalid_request");

    let other_projects_bundle = site
        .api("oz")
        .post("/v1/projects/other/bundles", &json!({"files": [{"path": "a", "base64": "AA=="}]}))
        .await;
    let spec = merged(&shell("true"), &json!({"bundle": other_projects_bundle.expect(201)["id"]}));
    assert_eq!(api.post_job(&spec).await.problem(422, "invalid_spec")["errors"][0]["field"], "bundle");
    for field in [json!({"outputs": ["../a"]}), json!({"outputs": ["/a"]}), json!({"workdir": "../a"})] {
        let problem = api.post("plans", &merged(&spec, &field)).await.problem(422, "invalid_spec");
        assert!(problem["errors"][0]["message"].as_str().unwrap().contains("inside"), "{problem}");
    }
}

#[tokio::test]
async fn files_expire_unless_a_waiting_job_needs_them() {
    let site = site();
    site.edit("[server]", "[files]\nkeep = '5s'\n[server]");
    let _gateway = site.start().await;
    let api = site.api("ada");
    let gate = site.directory().join("gate");

    let first = api.submit(&shell(&wait_for_file(&gate))).await;
    let files = json!({"bundle": api.upload(&[("a", "")]).await, "outputs": ["a"], "after": [first]});
    let second = api.submit(&merged(&shell("test -f a"), &files)).await;
    let bundle_count =
        || fs::read_dir(site.directory().join("data/files/vision/bundles")).into_iter().flatten().count();
    api.upload(&[("unused", "")]).await;
    eventually(async || ok_if(bundle_count(), |count| *count == 1)).await;

    fs::write(gate, "").unwrap();
    api.wait_for_state(&second, "succeeded").await;
    let archive = format!("jobs/{second}/outputs/archive");
    assert_eq!(api.get(&archive).await.status, 200);

    eventually(async || {
        ok_if(site.api("mel").get(&archive).await.text(), |text| text.contains("have expired"))
    })
    .await;
    eventually(async || ok_if(bundle_count(), |count| *count == 0)).await;
}

#[tokio::test]
async fn a_large_upload_uses_little_gateway_memory() {
    let site = site();
    let tolvo = logged_in_cli(&site, "ada");
    let gateway = tolvo.serve(&site).await;

    let code = site.create_directory("code", &[("a", "")]);
    let run = async |command| {
        tolvo.run(&["run", "--upload", &code, "--collect", "a", "--", "sh", "-c", command]).await.expect(0)
    };

    run("true").await;
    let memory_before = gateway.peak_memory();
    write_random_file(format!("{code}/a"), "104800000");
    assert_eq!(run("wc -c < a").await, "104800000\n");

    let growth = gateway.peak_memory() - memory_before;
    println!("the gateway's peak grew by {growth} KiB");
    assert!(growth < 50 << 10, "{growth} KiB");
}

#[tokio::test]
async fn after_an_edit_only_that_file_is_sent_to_the_gateway_and_to_the_cluster() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let code = site.create_directory("code", &[("run.sh", "echo one; ls"), ("old", "x")]);
    write_random_file(format!("{code}/weights"), "5M");
    let run = async || tolvo.run(&["run", "--upload", &code, "--", "sh", "run.sh"]).await;
    assert_eq!(run().await.expect(0), "one\nold\nrun.sh\nweights\n");

    fs::write(format!("{code}/run.sh"), "echo two; ls").unwrap();
    fs::remove_file(format!("{code}/old")).unwrap();
    let second = run().await;
    assert_eq!(second.expect(0), "two\nrun.sh\nweights\n");
    assert!(second.stderr.contains("of which 12B had to be sent"), "{second:?}");

    // The cluster has made the second entry of its cache from the first, so they share the large file.
    let entries = cache_entries(&site, "upload");
    let inodes: Vec<u64> =
        entries.iter().map(|entry| entry.join("files/weights").metadata().unwrap().ino()).collect();
    assert_eq!(inodes, [inodes[0]; 2]);
}

#[tokio::test]
async fn an_upload_is_copied_into_a_lasting_directory_and_deletes_nothing_there() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let code = site.create_directory("code", &[("src/run.sh", "echo one >> results")]);
    let arguments = ["run", "--upload", &code, "--workdir", "~/runs/x", "--", "sh", "src/run.sh"];
    tolvo.run(&arguments).await.expect(0);

    site.create_directory("code", &[("src/run.sh", "echo two >> results")]);
    let job = tolvo.run(&[&["submit"], &arguments[1..]].concat()).await.expect(0);
    tolvo.run(&["wait", job.trim()]).await.expect(0);
    tolvo.run(&["clean", job.trim()]).await.expect(0);
    assert_eq!(fs::read_to_string(site.directory().join("runs/x/results")).unwrap(), "one\ntwo\n");
}
