//! Tests of the OpenAPI document: clients that are generated from it, and a fuzzer that is driven by it.

use serde_json::json;
use tolvo_tests::{Site, bash_with_check_tools, shell};

use crate::output_of;

const CLUSTER: &str = "[clusters.here]\nkind = 'local'\nhome = '.'\npools.cpu = {}";
const TOLVO: &str = env!("CARGO_BIN_EXE_tolvo-under-test");

/// Runs `script` in the site's directory with the API token of `user`, and returns its output.
async fn run_script_as(site: &Site, user: &str, script: &str) -> String {
    let mut bash = bash_with_check_tools(&format!("top=$PWD && cd {}\n{script}", site.directory().display()));
    bash.env("TOLVO_URL", &site.url).env("TOLVO_TOKEN", site.api(user).token.unwrap());
    bash.env("TOLVO_PROJECT", "vision").env("RUN_ID", "1");
    output_of(&mut bash, "").await
}

async fn assert_example_works(script: &str) {
    let site = Site::new(CLUSTER, "here = {}");
    let _gateway = site.start().await;
    assert_eq!(run_script_as(&site, "ada", script).await, "hello\nrefused: cannot_run");
}

#[tokio::test]
async fn the_python_example_works_on_a_generated_client() {
    assert_example_works(
        r#"cp "$top/examples/pipeline.py" .
           openapi-python-client generate --url "$TOLVO_URL/openapi.json" --meta none --output-path tolvo_client >&2
           mypy --strict --follow-imports silent pipeline.py >&2
           python pipeline.py"#,
    )
    .await;
}

#[tokio::test]
async fn the_typescript_example_works_on_a_generated_client() {
    assert_example_works(
        r#"ln -s "$top/tests/node/node_modules" . && cp "$top"/tests/node/{package.json,eslint.config.js} "$top/examples/pipeline.ts" .
           PATH=node_modules/.bin:$PATH
           openapi-typescript "$TOLVO_URL/openapi.json" --output tolvo.d.ts >&2
           eslint pipeline.ts >&2
           tsc --strict --skipLibCheck --module nodenext --target es2022 --types node pipeline.ts >&2
           node pipeline.js"#,
    )
    .await;
}

#[tokio::test]
async fn the_rust_example_works() {
    assert_example_works(env!("CARGO_BIN_EXE_tolvo-example-under-test")).await;
}

#[tokio::test]
async fn examples_and_real_files_match_their_schemas() {
    output_of(&mut bash_with_check_tools(&format!("python tests/python/schemas.py {TOLVO}")), "").await;
}

/// The cluster is drained, so that none of the fuzzer's commands runs. The fuzzer skips the route that
/// resumes the cluster, the event stream, which never ends, and the route that takes only gzip, which it cannot write.
#[tokio::test]
async fn schemathesis_finds_no_server_error_and_no_reply_that_breaks_the_schema() {
    let site = Site::new(CLUSTER, "here = {}");
    site.edit("members = { ada", "members = { opal = 'admin', ada");
    let _gateway = site.start().await;
    let api = site.api("opal");

    let id = api.submit(&shell("echo hello")).await;
    api.wait_for_log_copy(&id).await;
    api.post("/v1/clusters/here/drain", &json!({"reason": "a fuzzer"})).await.expect(200);

    let fixed_parameters =
        format!("[parameters]\n'path.project' = 'vision'\n'path.id' = '{id}'\n'path.cluster' = 'here'\n");
    site.create_directory("", &[("schemathesis.toml", &fixed_parameters)]);
    let max_examples = std::env::var("TOLVO_FUZZ_EXAMPLES").unwrap_or_else(|_| "5".to_owned());
    let peer_token = site.peer("far").await.token.unwrap();
    let script = format!(
        r#"fuzz() {{
               schemathesis run "$TOLVO_URL/openapi.json" --header "Authorization: Bearer $1" "${{@:2}}" --seed 1 --max-examples {max_examples} \
                   --phases examples,fuzzing --generation-database none --suppress-health-check all --no-shrink --no-color \
                   --checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance
           }}
           fuzz {peer_token} --include-path-regex /lending
           fuzz "$TOLVO_TOKEN" --exclude-path-regex '/(lending.*|resume|events|blobs)$'"#
    );
    run_script_as(&site, "opal", &script).await;
}
