//! A client for the REST API. It uses plain HTTP and untyped JSON, so that tests see the API as any client
//! does.

use futures::{StreamExt, stream};
use reqwest::{Method, RequestBuilder, header::HeaderMap};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::DuplexStream;
use tolvo_archive::{DigestCache, ExistingFiles, LocalTree, Scan};
use tolvo_client::{Client, ProjectClient, TreeDestination};

use crate::{DEADLINE, eventually, ok_if, site::write_files};

/// Sends requests to one gateway as one user.
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    pub url: String,
    pub token: Option<String>,
}

/// An HTTP response whose body has been read to the end.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub bytes: Vec<u8>,
}

impl Reply {
    /// Sends `request` and reads the response.
    pub async fn to(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Self { status, headers, bytes: response.bytes().await.unwrap().into() }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into_owned()
    }

    /// Asserts the status, and returns the body as JSON.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        serde_json::from_slice(&self.bytes).unwrap()
    }

    /// Asserts that the body is a problem document with this status and code, and returns it.
    #[track_caller]
    pub fn problem(&self, status: u16, code: &str) -> Value {
        let problem = self.expect(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(
            (problem["code"].as_str(), problem["status"].as_u64()),
            (Some(code), Some(status.into())),
            "{problem}"
        );
        problem
    }
}

/// Returns a job spec that runs `script` in a shell.
pub fn shell(script: &str) -> Value {
    json!({"command": ["sh", "-c", script]})
}

/// Merges two JSON values recursively. Where either value is not an object, `overlay` wins.
pub fn merged(base: &Value, overlay: &Value) -> Value {
    let Some(mut map) = base.as_object().cloned() else { return overlay.clone() };
    let Some(overrides) = overlay.as_object() else { return overlay.clone() };
    for (key, value) in overrides {
        map.insert(key.clone(), merged(&base[key], value));
    }
    map.into()
}

impl Api {
    pub fn new(url: &str, token: Option<String>) -> Self {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(DEADLINE);
        Self { http: http.pool_max_idle_per_host(0).build().unwrap(), url: url.to_owned(), token }
    }

    /// Reuses connections between requests. That is off by default, because a gateway restart would break
    /// them.
    pub fn with_keep_alive(self) -> Self {
        Self { http: reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap(), ..self }
    }

    /// Builds an authenticated request. A path that does not begin with `/` is relative to the project
    /// `vision`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let prefix = if path.starts_with('/') { "" } else { "/v1/projects/vision/" };
        let request = self.http.request(method, format!("{}{prefix}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::to(self.request(Method::GET, path)).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::POST, path).json(body)).await
    }

    /// Returns the items on the first page of a list.
    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await.expect(200)["items"].as_array().unwrap().clone()
    }

    pub async fn post_job(&self, spec: &Value) -> Reply {
        Reply::to(self.request(Method::POST, "jobs").json(spec)).await
    }

    /// Posts a job with `key` as its idempotency key.
    pub async fn post_job_with_key(&self, key: &str, spec: &Value) -> Reply {
        Reply::to(self.request(Method::POST, "jobs").header("Idempotency-Key", key).json(spec)).await
    }

    /// Submits a job and returns its id. It retries after a 503, as a client should.
    pub async fn submit_with_retries(&self, key: &str, spec: &Value) -> String {
        let reply =
            eventually(async || ok_if(self.post_job_with_key(key, spec).await, |reply| reply.status != 503))
                .await;
        // The status is 201 for a new job, and 200 if an earlier try already created it.
        reply.expect(reply.status.clamp(200, 201))["id"].as_str().unwrap().to_owned()
    }

    /// Posts a job file to `route`, which is `jobs` or `plans`.
    pub async fn post_file(&self, route: &str, content: impl Into<reqwest::Body>) -> Reply {
        Reply::to(self.request(Method::POST, route).header("content-type", "text/plain").body(content)).await
    }

    /// Submits a job file and returns the job's id.
    pub async fn submit_file(&self, content: &str) -> String {
        self.post_file("jobs", content.to_owned()).await.expect(201)["id"].as_str().unwrap().to_owned()
    }

    pub async fn plan(&self, spec: &Value) -> Value {
        Reply::to(self.request(Method::POST, "plans").json(spec)).await.expect(200)
    }

    /// Submits a job and returns its id.
    pub async fn submit(&self, spec: &Value) -> String {
        self.post_job(spec).await.expect(201)["id"].as_str().unwrap().to_owned()
    }

    pub async fn cancel(&self, id: &str) -> Reply {
        Reply::to(self.request(Method::POST, &format!("jobs/{id}/cancel"))).await
    }

    pub async fn update(&self, id: &str, changes: &Value) -> Reply {
        Reply::to(self.request(Method::PATCH, &format!("jobs/{id}")).json(changes)).await
    }

    /// Waits until the job's diagnosis has a finding with `code`, and returns that finding.
    pub async fn wait_for_finding(&self, id: &str, code: &str) -> Value {
        eventually(async || {
            let findings = self.get(&format!("jobs/{id}/diagnosis")).await.expect(200)["findings"].take();
            let found = findings.as_array().unwrap().iter().find(|finding| finding["code"] == code);
            found.cloned().ok_or(findings)
        })
        .await
    }

    /// Cancels the job and waits until its state is `cancelled`.
    pub async fn stop(&self, id: &str) {
        self.cancel(id).await.expect(200);
        self.wait_for_state(id, "cancelled").await;
    }

    pub async fn job(&self, id: &str) -> Value {
        self.get(&format!("jobs/{id}")).await.expect(200)
    }

    /// Waits until the job satisfies `predicate`, and returns it. Panics at once if the job ends without
    /// satisfying it.
    pub async fn wait_until(&self, id: &str, predicate: impl Fn(&Value) -> bool) -> Value {
        let can_stop_waiting = |job: &Value| predicate(job) || !job["finished_at"].is_null();
        let job = eventually(async || ok_if(self.job(id).await, can_stop_waiting)).await;
        assert!(predicate(&job), "the job ended as {job:#}");
        job
    }

    pub async fn wait_for_state(&self, id: &str, state: &str) -> Value {
        self.wait_until(id, |job| job["state"] == state).await
    }

    /// Waits until the job reports `reason` as its waiting reason, and returns the message.
    pub async fn wait_for_waiting_reason(&self, id: &str, reason: &str) -> String {
        let job = self.wait_until(id, |job| job["waiting"]["reason"] == reason).await;
        job["waiting"]["message"].as_str().unwrap().to_owned()
    }

    /// Waits until the job has failed with `cause`, and returns it.
    pub async fn wait_for_failure(&self, id: &str, cause: &str) -> Value {
        self.wait_until(id, |job| job["state"] == "failed" && job["failure"]["cause"] == cause).await
    }

    /// Waits until the gateway has copied the complete log of the job's first attempt.
    pub async fn wait_for_log_copy(&self, id: &str) {
        eventually(async || ok_if(self.job(id).await, |job| job["attempts"][0]["log_complete"] == true))
            .await;
    }

    /// Waits until the job's log contains `text`.
    pub async fn wait_for_log_text(&self, id: &str, text: &str) {
        eventually(async || {
            ok_if(self.get(&format!("jobs/{id}/logs")).await.text(), |log| log.contains(text))
        })
        .await;
    }

    /// Follows the job's log until it is complete, and returns it.
    pub async fn full_log(&self, id: &str) -> Vec<u8> {
        let reply = self.get(&format!("jobs/{id}/logs?follow=true")).await;
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.bytes
    }

    /// Returns the job's complete log as text.
    pub async fn full_log_text(&self, id: &str) -> String {
        String::from_utf8(self.full_log(id).await).unwrap()
    }

    /// Returns the complete log that `query` selects, such as `task=3`.
    pub async fn selected_log(&self, id: &str, query: &str) -> String {
        let reply = self.get(&format!("jobs/{id}/logs?follow=true&{query}")).await;
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.text()
    }

    /// Lists the job's tasks that match `query`, across all pages.
    pub async fn tasks(&self, id: &str, query: &str) -> Vec<Value> {
        let mut tasks = Vec::new();
        let mut cursor = "0".to_owned();
        loop {
            let page = self.get(&format!("jobs/{id}/tasks?cursor={cursor}&{query}")).await.expect(200);
            tasks.extend(page["items"].as_array().unwrap().iter().cloned());
            let Some(next) = page["next_cursor"].as_str() else { return tasks };
            cursor = next.to_owned();
        }
    }

    /// Uploads pairs of path and content, and returns the bundle's id. A file that begins with `#!` is made
    /// executable.
    pub async fn upload(&self, files: &[(&str, &str)]) -> Value {
        let to_json = |(path, text): &(&str, &str)| {
            let executable = text.starts_with("#!");
            json!({"path": path, "text": text, "executable": executable})
        };
        let files: Vec<Value> = files.iter().map(to_json).collect();
        let mut bundle = self.post("bundles", &json!({"files": files})).await.expect(201);
        bundle["id"].take()
    }

    /// Puts pairs of path and content as a data set, and returns its version.
    pub async fn put_data_set(&self, name: &str, files: &[(&str, &str)]) -> String {
        let directory = tempfile::tempdir().unwrap();
        write_files(directory.path(), files);
        let scan = Scan::of_data_set(directory.path()).unwrap();
        let local = LocalTree::read(scan, &mut DigestCache::default(), |_, _| ()).unwrap();
        let read_blobs =
            |wanted: Vec<_>| stream::iter(wanted).map(|digest| Ok(local.read_blob(&digest).unwrap().into()));

        let name = name.parse().unwrap();
        let sent = self
            .client()
            .send_tree(TreeDestination::DataSet(&name), &local.tree.index(), read_blobs, |_, _| ())
            .await;
        sent.unwrap().reply.value.data_set.unwrap().version.to_string()
    }

    /// Submits a job, asserts that it succeeds, and returns its id and the log of its last attempt.
    pub async fn run(&self, spec: &Value) -> (String, String) {
        let id = self.submit(spec).await;
        let job = self.wait_until(&id, |job| job["finished_at"].is_string()).await;
        let log = self.full_log_text(&id).await;
        assert_eq!(job["state"], "succeeded", "{job:#}\n{log}");
        (id, log)
    }

    /// Waits until the job's outputs are collected. Returns a directory that holds them, and the messages of
    /// any warnings.
    pub async fn outputs(&self, id: &str) -> (TempDir, Vec<String>) {
        let outputs = self.get(&format!("jobs/{id}/outputs?wait=140s")).await.expect(200);
        assert_eq!(outputs["complete"], true, "{:#}", self.job(id).await);
        let directory = tempfile::tempdir().unwrap();
        let archive = self.get(&format!("jobs/{id}/outputs/archive")).await;
        if outputs["files"].as_u64() == Some(0) {
            archive.problem(404, "not_found");
        } else {
            tolvo_archive::unpack(&archive.bytes[..], directory.path(), ExistingFiles::Replace).unwrap();
        }
        let warnings = outputs["warnings"].as_array().unwrap().iter();
        (directory, warnings.map(|warning| warning["message"].as_str().unwrap().to_owned()).collect())
    }

    pub async fn set_secret(&self, name: &str, body: &Value) -> Reply {
        Reply::to(self.request(Method::PUT, &format!("secrets/{name}")).json(body)).await
    }

    /// Returns the typed client for the project `vision`.
    pub fn client(&self) -> ProjectClient {
        let client = Client::new(self.url.parse().unwrap(), self.token.as_deref().unwrap()).unwrap();
        client.project("vision".parse().unwrap())
    }

    /// Opens one forwarded connection to a port of the job.
    pub async fn connect(&self, id: &str, port: &str) -> Result<DuplexStream, tolvo_client::Error> {
        let tunnel =
            self.client().tunnel(&id.parse().unwrap(), &port.parse().unwrap(), &Default::default()).await?;
        let (test_end, tunnel_end) = tokio::io::duplex(1 << 16);
        tokio::spawn(tunnel.carry(tunnel_end));
        Ok(test_end)
    }

    pub async fn cluster(&self, name: &str) -> Value {
        let clusters = self.get("clusters").await.expect(200);
        clusters["items"].as_array().unwrap().iter().find(|cluster| cluster["name"] == name).unwrap().clone()
    }

    pub async fn wait_for_health(&self, name: &str, health: &str) -> Value {
        eventually(async || ok_if(self.cluster(name).await, |cluster| cluster["health"] == health)).await
    }
}
