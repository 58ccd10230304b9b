//! Single output files, ranges of them, and downloads that resume.

use std::fs;

use reqwest::Method;
use serde_json::json;
use tolvo_tests::{Reply, merged};

use crate::{logged_in_cli, shell, site};

#[tokio::test]
async fn any_member_lists_the_outputs_and_fetches_one_file_or_a_range_of_it() {
    let site = site();
    let _gateway = site.start().await;
    let script =
        "mkdir out; seq 6000000 > out/numbers; echo small > 'out/é \"'; : > out/empty; echo private > other";
    let files = json!({"bundle": site.api("ada").upload(&[("a", "")]).await, "outputs": ["out"]});
    let (id, _) = site.api("ada").run(&merged(&shell(script), &files)).await;
    let numbers: String = (1..=6_000_000).map(|number| format!("{number}\n")).collect();

    let api = site.api("mel");
    let listed = api.items(&format!("jobs/{id}/outputs/files")).await;
    assert_eq!(
        json!(listed),
        json!([{"path": "out/empty", "bytes": 0}, {"path": "out/numbers", "bytes": numbers.len()}, {"path": "out/é \"", "bytes": 6}])
    );
    let fetch = async |path: &str, range: &str| {
        let request = api.request(Method::GET, &format!("jobs/{id}/outputs/file")).query(&[("path", path)]);
        Reply::to(if range.is_empty() { request } else { request.header("range", range) }).await
    };
    assert_eq!(fetch("./out/é \"", "").await.text(), "small\n");
    assert_eq!(fetch("out/empty", "").await.status, 200);
    fetch("other", "").await.problem(404, "not_found");
    fetch("out/empty", "bytes=0-").await.problem(416, "invalid_range");
    for (range, part) in [
        ("bytes=3-9", 3..10),
        ("bytes=40000000-40000099", 40_000_000..40_000_100),
        ("bytes=-8", numbers.len() - 8..numbers.len()),
    ] {
        let reply = fetch("out/numbers", range).await;
        assert_eq!((reply.status, reply.text().as_str()), (206, &numbers[part.clone()]));
        assert_eq!(
            reply.headers["content-range"],
            format!("bytes {}-{}/{}", part.start, part.end - 1, numbers.len())
        );
    }

    let tolvo = logged_in_cli(&site, "mel").with_working_directory(site.directory());
    assert!(!tolvo.run(&["download", &id, "--list"]).await.expect(0).contains("other"));
    tolvo.run(&["download", &id, "out/é*", "--to", "one"]).await.expect(0);
    assert_eq!(fs::read_dir(site.directory().join("one/out")).unwrap().count(), 1);
}

#[tokio::test]
async fn an_archive_resumes_only_if_it_is_still_the_same() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let (id, _) = api.run(&merged(&shell("seq 1000 > a"), &json!({"outputs": ["a"]}))).await;
    let path = format!("jobs/{id}/outputs/archive");
    let whole = api.get(&path).await;

    let resume = async |etag: &str| {
        Reply::to(api.request(Method::GET, &path).header("range", "bytes=100-").header("if-range", etag))
            .await
    };
    let rest = resume(whole.headers["etag"].to_str().unwrap()).await;
    assert_eq!((rest.status, &rest.bytes[..]), (206, &whole.bytes[100..]));
    let restarted = resume("\"another\"").await;
    assert_eq!((restarted.status, restarted.bytes), (200, whole.bytes));
}
