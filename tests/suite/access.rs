//! Access control for every route. A route of the OpenAPI document that has no case here fails the test.

use reqwest::Method;
use serde_json::{Value, json};
use tolvo_archive::{BlobContent, pack_blobs, tree::digest_of};
use tolvo_model::Timespan;
use tolvo_tests::{Api, Reply, Site, eventually, merged, ok_if};

use crate::{LOCAL_CLUSTER, shell, site};

/// What a caller needs to use a route. The test relies on the order, from `Public` up to `Admin`.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Access {
    Public,
    AnyToken,
    Viewer,
    Member,
    Admin,
    Operator,
    Peer,
}

fn required_access(method: &str, path: &str) -> Access {
    match (method, path.trim_start_matches("/v1/projects/{project}")) {
        ("get", "/healthz" | "/readyz") => Access::Public,
        ("get", "/v1/me" | "/metrics") => Access::AnyToken,
        ("get", "/jobs" | "/jobs/{id}" | "/jobs/{id}/logs" | "/jobs/{id}/logs/chunks") => Access::Viewer,
        ("get", "/audit") => Access::Admin,
        ("get", "/v1/jobs" | "/v1/audit") | ("post", "/v1/jobs/{id}/cancel") => Access::Operator,
        ("post", "/v1/jobs/{id}/release" | "/v1/jobs/{id}/fail" | "/v1/jobs/{id}/abandon") => {
            Access::Operator
        }
        ("post", "/v1/clusters/{cluster}/drain" | "/v1/clusters/{cluster}/resume") => Access::Operator,
        ("get" | "post", "/tokens") | ("delete", "/tokens/{name}") => Access::Member,
        ("get", "/usage" | "/clusters" | "/events" | "/jobs/{id}/diagnosis" | "/jobs/{id}/tasks") => {
            Access::Viewer
        }
        ("get", "" | "/profiles" | "/jobs/{id}/outputs" | "/jobs/{id}/outputs/archive") => Access::Viewer,
        ("get", "/secrets" | "/jobs/{id}/native" | "/bundles/{bundle}") | ("post", "/bundles") => {
            Access::Member
        }
        ("get" | "delete", "/bundles") | ("delete", "/bundles/{bundle}") => Access::Member,
        ("get", "/outputs") | ("delete", "/jobs/{id}/outputs") => Access::Member,
        (
            "get",
            "/jobs/{id}/outputs/files" | "/jobs/{id}/outputs/files/archive" | "/jobs/{id}/outputs/file",
        ) => Access::Viewer,
        ("get", "/data" | "/blobs/{digest}" | "/jobs/{id}/checkpoint") | (_, "/data/{name}") => {
            Access::Member
        }
        ("post", "/trees" | "/blobs") => Access::Member,
        ("put" | "delete", "/secrets/{name}") => Access::Member,
        (
            "get",
            "/jobs/{id}/ports/{name}"
            | "/jobs/{id}/ports/{name}/tunnel"
            | "/jobs/{id}/exec"
            | "/jobs/{id}/samples",
        ) => Access::Member,
        ("get" | "delete", "/jobs/{id}/files") | ("get", "/jobs/{id}/files/archive") => Access::Member,
        ("patch", "/jobs/{id}") | ("post", "/jobs/{id}/rerun") => Access::Member,
        (
            "post",
            "/jobs" | "/jobs/{id}/cancel" | "/workflows" | "/workflows/plans" | "/plans" | "/imports",
        ) => Access::Member,
        (_, lending) if lending.starts_with("/lending") => Access::Peer,
        _ => panic!("{method} {path} has no access case"),
    }
}

/// Sends a request with a body that is valid for the route, and returns the status of the reply.
async fn request_status(api: &Api, method: &str, path: &str) -> u16 {
    let request = api.request(Method::from_bytes(method.to_uppercase().as_bytes()).unwrap(), path);
    if path.ends_with("/blobs") {
        return Reply::to(request.body(pack_blobs(&["a"], BlobContent::Code).unwrap())).await.status;
    }
    let body = match method {
        _ if path.ends_with("/trees") || path.contains("/data/") => json!({"index": [digest_of(b"missing")]}),
        "patch" => json!({}),
        "put" => json!({"value": "a"}),
        _ if path.ends_with("/bundles") => json!({"files": [{"path": "a", "text": ""}]}),
        _ if path.ends_with("/lending/logs") => json!({"logs": []}),
        _ if path.contains("/lending/") => json!({"keys": []}),
        _ if path.ends_with("/rerun") => json!({}),
        _ if path.ends_with("/drain") => json!({"reason": "a test"}),
        _ if path.ends_with("/tokens") => json!({"name": format!("t{}", rand::random::<u32>())}),
        _ if path.ends_with("/imports") => json!({"content": "command: [a]"}),
        _ if path.contains("/workflows") => json!({"jobs": [shell("true")]}),
        _ => shell("true"),
    };
    request.json(&body).send().await.unwrap().status().as_u16()
}

#[tokio::test]
async fn every_route_checks_token_project_and_role() {
    let site = site();
    site.edit("oz = 'admin'", "oz = 'admin', opal = 'admin'");
    let _gateway = site.start().await;

    let bundle = site.api("mel").upload(&[("a", "")]).await;
    let spec = merged(
        &shell("true"),
        &json!({"bundle": bundle, "outputs": ["a"], "checkpoint": ["a"], "ports": ["ci"]}),
    );
    let id = site.api("mel").submit(&spec).await;
    site.api("mel").outputs(&id).await;
    // Removals get a job and an upload of their own, so that the other routes still find their files.
    let spare_job = site.api("mel").submit(&merged(&shell("touch a"), &json!({"outputs": ["a"]}))).await;
    site.api("mel").wait_for_state(&spare_job, "succeeded").await;
    let spare_bundle = site.api("mel").upload(&[("spare", "")]).await;

    let token = site
        .api("opal")
        .post("/v1/projects/other/tokens", &json!({"name": "ci", "role": "admin"}))
        .await
        .expect(201);
    let operator_api_token = Api::new(&site.url, token["token"].as_str().map(String::from));
    let anonymous = Api::new(&site.url, None);
    let foreign = Api::new(&site.url, Site::new("", "").api("ada").token);
    let document = anonymous.get("/openapi.json").await.expect(200);

    for (template, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let required = required_access(method, template);
            let removes_outputs = method == "delete" && template.ends_with("/outputs");
            let path = template
                .replace("{project}", "vision")
                .replace("{id}", if removes_outputs { &spare_job } else { &id })
                .replace("{bundle}", spare_bundle.as_str().unwrap())
                .replace("{digest}", digest_of(b"a").as_str())
                .replace(
                    "/outputs/file",
                    if template.ends_with("/file") { "/outputs/file?path=a" } else { "/outputs/file" },
                )
                .replace("{cluster}", "here")
                .replace("{name}", "ci");
            let removes_a_secret = method == "delete" && template.contains("/secrets/");
            let path = if removes_a_secret { path + "?shared=true" } else { path };
            let is_owner_only = ["/ports/", "{id}/files", "/checkpoint", "/exec", "/samples"]
                .iter()
                .any(|part| template.contains(part))
                || removes_outputs;
            // The job has ended, so a caller who may open a tunnel gets 409.
            let allowed_statuses =
                if ["/tunnel", "/exec", "/samples"].iter().any(|end| template.ends_with(end)) {
                    409..410
                } else {
                    200..300
                };

            let outsider_status = if required == Access::Operator { 403 } else { 404 };
            // An operator may list tokens, but may create only the tokens of peers.
            let is_token_route = template.contains("/tokens");
            let allows_operators = required <= Access::AnyToken
                || required == Access::Operator
                || (is_token_route && method == "get");

            for (caller, api, is_allowed, denied_status) in [
                ("nobody", &anonymous, required == Access::Public, 401),
                ("another gateway's token", &foreign, required == Access::Public, 401),
                ("another project's admin", &site.api("oz"), required <= Access::AnyToken, outsider_status),
                ("an operator", &site.api("opal"), allows_operators, if is_token_route { 403 } else { 404 }),
                (
                    "an operator's pipeline",
                    &operator_api_token,
                    required <= Access::AnyToken,
                    outsider_status,
                ),
                ("a viewer", &site.api("vic"), required <= Access::Viewer, 403),
                ("a member", &site.api("mel"), required <= Access::Member, 403),
                ("an admin", &site.api("ada"), required <= Access::Admin && !is_owner_only, 403),
            ] {
                site.api("mel").post("tokens", &json!({"name": "ci"})).await;
                site.api("mel").set_secret("ci", &json!({"value": "a", "shared": true})).await;
                if template.contains("/bundles") || template.ends_with("/rerun") {
                    site.api("mel").upload(&[("a", "")]).await;
                    site.api("mel").upload(&[("spare", "")]).await;
                }
                if template.contains("/data/") || template.contains("/blobs/") {
                    site.api("mel").put_data_set("ci", &[("a", "a")]).await;
                }
                let status = request_status(api, method, &path).await;
                let is_expected =
                    if is_allowed { allowed_statuses.contains(&status) } else { status == denied_status };
                assert!(is_expected, "{caller}: {method} {path}: {status}");
            }

            if template.contains("{project}/jobs/{id}") {
                let path_in_other_project = path.replace("vision", "other");
                assert_eq!(
                    request_status(&site.api("oz"), method, &path_in_other_project).await,
                    404,
                    "{template}"
                );
            }
            assert_eq!(
                operation["security"] == json!([{}]),
                required == Access::Public,
                "{template} is described wrongly"
            );
        }
    }
}

#[tokio::test]
async fn an_outsider_cannot_tell_that_a_project_exists() {
    let site = site();
    let _gateway = site.start().await;
    let oz = site.api("oz");

    let existing = oz.get("/v1/projects/vision/jobs").await.problem(404, "not_found").to_string();
    let missing = oz.get("/v1/projects/nosuch/jobs").await.expect(404).to_string();
    assert_eq!(existing.replace("vision", "nosuch"), missing);
}

#[tokio::test]
async fn only_an_admin_cancels_somebody_elses_job() {
    let site = site();
    let _gateway = site.start().await;

    let admins_job = site.api("ada").submit(&shell("true")).await;
    let members_job = site.api("mel").submit(&shell("true")).await;
    site.api("mel").cancel(&admins_job).await.problem(403, "forbidden");
    site.api("ada").cancel(&members_job).await.expect(200);
}

#[tokio::test]
async fn a_viewer_sees_neither_scripts_nor_environment_values() {
    let site = site();
    let _gateway = site.start().await;
    let vic = site.api("vic");

    let id = site.api("ada").submit(&json!({"script": "true # hunter2", "env": {"KEY": "hunter2"}})).await;
    for path in ["jobs".to_owned(), format!("jobs/{id}"), format!("jobs/{id}?wait=1m")] {
        let text = vic.get(&path).await.text();
        assert!(text.contains("KEY"), "{text}");
        assert!(!text.contains("hunter2"), "{text}");
    }
    assert_eq!(site.api("mel").job(&id).await["spec"]["env"]["KEY"], "hunter2");
}

#[tokio::test]
async fn an_event_stream_ends_when_its_token_expires() {
    let site = site();
    let _gateway = site.start().await;

    let short_lived = Api::new(&site.url, Some(site.token("ada", Timespan::from_secs(5))));
    let events = short_lived.request(Method::GET, "events").send().await.unwrap().error_for_status().unwrap();
    assert!(!events.bytes().await.unwrap_err().is_timeout());

    let refusal =
        eventually(async || ok_if(short_lived.get("/v1/me").await, |reply| reply.status == 401)).await;
    assert_eq!(refusal.problem(401, "unauthenticated")["detail"], "the token has expired");
    assert_eq!(refusal.headers["www-authenticate"], "Bearer");
}

#[tokio::test]
async fn a_project_can_use_only_the_clusters_and_pools_granted_to_it() {
    let site = Site::new(LOCAL_CLUSTER, "here = { pools = ['cpu'] }");
    let _gateway = site.start().await;
    let ada = site.api("ada");
    let oz = site.api("oz");

    let fpga_spec = merged(&shell("true"), &json!({"resources": {"accelerator": "fpga"}}));
    assert!(!ada.post_job(&fpga_spec).await.problem(422, "cannot_run").to_string().contains("arria10"));
    assert_eq!(ada.cluster("here").await["pools"].as_array().unwrap().len(), 1);
    assert_eq!(
        oz.get("/v1/projects/other/clusters").await.expect(200),
        json!({"items": [], "next_cursor": Value::Null})
    );
    Reply::to(oz.request(Method::POST, "/v1/projects/other/jobs").json(&shell("true")))
        .await
        .problem(422, "cannot_run");
}
