//! `tolvo data`, and how data sets reach a cluster.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
    process::Command,
    time::Duration,
};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tolvo_archive::{BlobContent, pack_blobs, tree::digest_of};
use tolvo_tests::{
    DEADLINE, Faults, Reply, Site, conformance::run_cleanup, eventually, merged, ok_if, write_random_file,
};

use crate::{LOCAL_CLUSTER, cache_entries, logged_in_cli, shell, site, wait_for_file};

fn reading(source: &str, script: &str) -> Value {
    merged(&shell(script), &json!({"inputs": [format!("{source}=in")]}))
}

fn sha256sum(path: impl AsRef<Path>) -> String {
    let output = Command::new("sha256sum").stdin(fs::File::open(path).unwrap()).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Polls so often that a transfer cannot get much further before this returns.
async fn as_soon_as(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            sleep(Duration::from_millis(1)).await;
        }
    };
    timeout(DEADLINE, wait).await.unwrap();
}

fn count_entries(directory: impl AsRef<Path>) -> usize {
    fs::read_dir(directory).into_iter().flatten().count()
}

#[tokio::test]
async fn versions_are_put_listed_fetched_and_removed_and_a_job_records_the_one_that_it_read() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("mel");
    let tolvo = logged_in_cli(&site, "mel").with_working_directory(site.directory());
    let source =
        site.create_directory("source", &[("labels.csv", "1\n"), (".gitignore", "*.csv"), ("empty", "")]);
    write_random_file(format!("{source}/images"), "9M");

    let first = tolvo.run(&["data", "put", "mnist", "source"]).await.expect(0);
    assert_eq!(tolvo.run(&["data", "put", "mnist", "source/"]).await.expect(0), first);
    fs::write(format!("{source}/labels.csv"), "2\n").unwrap();
    let second = tolvo.run(&["data", "put", "mnist", "source"]).await;
    assert!(second.stderr.contains("of which 2B had to be sent"), "{second:?}");
    let listed: Vec<String> = api
        .items("data")
        .await
        .iter()
        .map(|item| format!("data:mnist@{}\n", item["version"].as_str().unwrap()))
        .collect();
    assert_eq!(listed, [second.expect(0), first.clone()]);
    assert!(tolvo.run(&["data", "ls"]).await.expect(0).contains(&first.trim()[11..]));

    let (id, log) = api.run(&reading("data:mnist", "cat in/labels.csv; stat -c %A in/labels.csv")).await;
    assert_eq!(log, "2\n-r--r--r--\n");
    assert_eq!(api.job(&id).await["spec"]["inputs"][0]["from"], listed[0].trim());
    assert_eq!(api.run(&reading(first.trim(), "cat in/labels.csv")).await.1, "1\n");

    tolvo.run(&["data", "get", first.trim()]).await.expect(0);
    assert_eq!(sha256sum(site.directory().join("mnist/images")), sha256sum(format!("{source}/images")));
    let kept = tolvo.run(&["data", "get", "mnist"]).await;
    assert!(kept.code == Some(1) && kept.stderr.contains("mnist/labels.csv was kept"), "{kept:?}");
    tolvo.run(&["data", "get", "mnist", "--overwrite"]).await.expect(0);
    assert_eq!(fs::read_to_string(site.directory().join("mnist/labels.csv")).unwrap(), "2\n");
    assert_eq!(count_entries(site.directory().join("mnist")), 4);

    tolvo.run(&["data", "rm", first.trim()]).await.expect(0);
    tolvo.run(&["data", "get", "mnist", "again"]).await.expect(0);
    tolvo.run(&["data", "rm", "mnist"]).await.expect(0);
    assert_eq!(api.get("usage").await.expect(200)["storage"]["uploads"], "0B");
}

#[tokio::test]
async fn mistakes_are_named_and_store_nothing() {
    let site = site();
    site.edit("[projects.other]", "quota.storage = '2Mi'\n[projects.other]");
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada").with_working_directory(site.directory());
    api.put_data_set("mnist", &[("a", "a")]).await;

    symlink("/etc/passwd", Path::new(&site.create_directory("linked", &[("a", "")])).join("far")).unwrap();
    write_random_file(Path::new(&site.create_directory("large", &[("a", "")])).join("a"), "3M");
    for (arguments, expected) in [
        ("data put x linked", "`far` is a link"),
        ("data put x large", "storage quota of 2Mi"),
        ("data put x nowhere", "nowhere"),
        ("data put x large/a", "is a file"),
        ("data get mnsit", "did you mean `mnist`?"),
        ("submit --input data:mnist@0123456789abcdef=in -- true", "has no version 0123456789abcdef"),
        ("submit --input data:mnist -- true", "--input: write `SOURCE=DIRECTORY`"),
        ("submit --input mnist=in -- true", "a source is `job:ID`, `data:NAME`"),
        ("submit --input data:mnist=../in -- true", "must be inside"),
        ("submit --input s3://elsewhere/a=in -- true", "may not read s3://elsewhere/a"),
    ] {
        let refused = tolvo.run(&arguments.split(' ').collect::<Vec<_>>()).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(expected), "{arguments}: {refused:?}");
    }
    assert_eq!((api.items("data").await.len(), api.items("jobs").await.len()), (1, 0));
}

#[tokio::test]
async fn a_version_stays_while_a_job_needs_it_and_only_its_author_or_an_admin_removes_it() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let remove = async |user| Reply::to(site.api(user).request(Method::DELETE, "data/mnist")).await;
    api.put_data_set("mnist", &[("a", "a")]).await;
    remove("mel").await.problem(403, "forbidden");

    let gate = site.directory().join("gate");
    let first = api.submit(&shell(&wait_for_file(&gate))).await;
    let reader = api.submit(&merged(&reading("data:mnist", "cat in/a"), &json!({"after": [first]}))).await;
    assert!(remove("ada").await.problem(409, "in_use")["detail"].as_str().unwrap().contains(&reader));
    fs::write(gate, "").unwrap();
    api.wait_for_state(&reader, "succeeded").await;
    assert_eq!(remove("ada").await.expect(200)["archives"], 1);
}

#[tokio::test]
async fn no_project_learns_of_anothers_content_and_no_tree_leads_out_of_its_directory() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    api.put_data_set("secret", &[("a", "the content")]).await;
    let index = api.get("data/secret").await.expect(200)["index"].take();
    let content = digest_of(b"the content");
    assert_eq!(api.get(&format!("blobs/{content}")).await.text(), "the content");

    let oz = site.api("oz");
    oz.get(&format!("/v1/projects/other/blobs/{content}")).await.problem(404, "not_found");
    assert_eq!(
        oz.post("/v1/projects/other/trees", &json!({"index": index})).await.expect(200)["missing"],
        index
    );
    let peer = site.peer("far").await;
    peer.get(&format!("blobs/{content}")).await.problem(403, "forbidden");
    peer.get("data").await.problem(403, "forbidden");

    let listing = api.get(&format!("blobs/{}", index[0].as_str().unwrap())).await.text();
    let escaping = listing.replacen("\0a\0", "\0../a\0", 1);
    assert_ne!(escaping, listing);
    let batch = pack_blobs(&[&escaping], BlobContent::Code).unwrap();
    assert_eq!(Reply::to(api.request(Method::POST, "blobs").body(batch)).await.status, 204);
    let refusal = api
        .post("trees", &json!({"index": [digest_of(escaping.as_bytes())]}))
        .await
        .problem(400, "invalid_request");
    assert!(refusal["detail"].as_str().unwrap().contains("leads out"), "{refusal}");
}

#[tokio::test]
async fn each_transfer_that_is_killed_halfway_resumes_and_gives_the_same_digest() {
    let site = site();
    let tolvo = logged_in_cli(&site, "ada").with_working_directory(site.directory());
    let gateway = tolvo.serve(&site).await;
    let api = site.api("ada");
    let source = Path::new(&site.create_directory("source", &[("large", "")])).join("large");
    write_random_file(&source, "256M");
    let digest = sha256sum(&source);

    let put = tolvo.spawn(&["data", "put", "large", "source"]);
    as_soon_as(|| count_entries(site.directory().join("data/files/vision/blobs")) >= 16).await;
    put.signal(Signal::KILL);
    assert!(api.items("data").await.is_empty());
    let resumed = tolvo.run(&["data", "put", "large", "source"]).await;
    assert!(resumed.code == Some(0) && resumed.stderr.contains("had to be sent"), "{resumed:?}");

    let id = api.submit(&reading("data:large", "sha256sum < in/large")).await;
    let cached_file = || cache_entries(&site, "data").first()?.join("files/large").metadata().ok();
    as_soon_as(|| cached_file().is_some_and(|file| file.len() > 64 << 20)).await;
    gateway.signal(Signal::KILL);
    gateway.finish().await;
    // An open file keeps its number from being given to another.
    let partial = fs::File::open(cache_entries(&site, "data")[0].join("files/large")).unwrap();
    assert!(partial.metadata().unwrap().len() < 256 << 20);
    let _gateway = tolvo.serve(&site).await;
    assert_eq!(api.full_log_text(&id).await, digest);
    assert_eq!(cached_file().unwrap().ino(), partial.metadata().unwrap().ino());

    let get = tolvo.spawn(&["data", "get", "large", "copy"]);
    let fetched_bytes =
        || fs::read_dir(site.directory().join("copy/.tolvo-partial")).ok()?.next()?.ok()?.metadata().ok();
    as_soon_as(|| fetched_bytes().is_some_and(|file| file.len() > 64 << 20)).await;
    get.signal(Signal::KILL);
    get.finish().await;
    let resumed = tolvo.run(&["data", "get", "large", "copy"]).await;
    assert!(resumed.code == Some(0) && !resumed.stderr.contains("of which 256Mi"), "{resumed:?}");
    assert_eq!(sha256sum(site.directory().join("copy/large")), digest);
}

#[tokio::test]
async fn a_full_cache_loses_its_unused_entries_and_keeps_those_of_running_jobs() {
    let site = site();
    site.edit("kind = 'local'", "kind = 'local'\ncache_size = '1Mi'");
    let faults = Faults::default();
    let _gateway = site.start_with(&faults).await;
    let api = site.api("ada");
    for name in ["held", "unused", "new"] {
        api.put_data_set(name, &[(name, &name.repeat(200_000))]).await;
    }

    let gate = site.directory().join("gate");
    let running =
        api.submit(&reading("data:held", &format!("{}; wc -c < in/held", wait_for_file(&gate)))).await;
    api.wait_for_state(&running, "running").await;
    api.run(&reading("data:unused", "true")).await;
    run_cleanup(&faults).await;

    // A cluster keeps every entry for a few minutes after its last use.
    let mut age = Command::new("find");
    age.arg(site.directory().join("data/jobs/here/cache")).args([
        "-exec",
        "touch",
        "-h",
        "-d",
        "1 hour ago",
        "{}",
        "+",
    ]);
    assert!(age.status().unwrap().success());
    api.run(&reading("data:new", "true")).await;
    let has =
        |name: &str| cache_entries(&site, "data").iter().any(|entry| entry.join("files").join(name).exists());
    eventually(async || {
        ok_if([has("held"), has("unused"), has("new")], |found| *found == [true, false, true])
    })
    .await;
    fs::write(gate, "").unwrap();
    assert_eq!(api.full_log_text(&running).await, "800000\n");
}

#[tokio::test]
async fn a_job_prefers_the_cluster_that_has_its_data() {
    let second = LOCAL_CLUSTER.replace("here", "there").replace("'.'", "'there'");
    let site = Site::new(&format!("{LOCAL_CLUSTER}{second}"), "here = {}, there = {}");
    site.create_directory("there", &[("a", "")]);
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada");

    for cluster in ["there", "here"] {
        let source = site.create_directory(&format!("for-{cluster}"), &[("large", "")]);
        fs::File::create(format!("{source}/large"))
            .unwrap()
            .set_len(if cluster == "here" { 100 << 20 } else { 101 << 20 })
            .unwrap();
        tolvo.run(&["data", "put", cluster, &source]).await.expect(0);

        let spec = reading(&format!("data:{cluster}"), "true");
        api.run(&merged(&spec, &json!({"placement": {"clusters": [cluster]}}))).await;
        let (id, _) = api.run(&spec).await;
        assert_eq!(api.job(&id).await["cluster"], cluster);
    }
}
