//! Checks the dependencies between crates against the layers that `docs/architecture.md` describes.

use std::{collections::BTreeMap, process::Command};

use serde_json::Value;
use tolvo_tests::repository;

/// For each crate, the workspace crates that it may depend on. Every crate may also depend on `model`.
const ALLOWED_DEPENDENCIES: [(&str, &str); 20] = [
    ("model", ""),
    ("api", ""),
    ("formats", ""),
    ("routing", "formats"),
    ("archive", ""),
    ("files", "archive"),
    ("oidc", ""),
    ("auth", "oidc"),
    ("telemetry", ""),
    ("store", "files telemetry"),
    ("storage-quota", "files store"),
    ("client", "api archive"),
    ("backend", "files"),
    ("backend-batch", "backend files formats"),
    ("backend-kubernetes", "backend files formats"),
    ("backend-peer", "api backend client files formats"),
    ("engine", "auth backend files routing storage-quota store telemetry"),
    ("operations", "api auth backend files formats oidc routing storage-quota store telemetry"),
    (
        "gateway",
        "api auth backend backend-batch backend-kubernetes backend-peer engine files formats operations routing store telemetry",
    ),
    ("tolvo", "api archive auth backend-kubernetes client formats gateway oidc telemetry"),
];

/// Libraries that only certain crates may use, each with those crates.
const RESTRICTED_LIBRARIES: [(&str, &str); 8] = [
    ("actix-web", "gateway"),
    ("anyhow", "tolvo"),
    ("kube", "backend-kubernetes"),
    ("lettre", "engine"),
    ("object_store", "files"),
    ("openssh", "backend-batch"),
    ("redis", "store"),
    ("reqwest", "client oidc tolvo"),
];

const CRATES_WITHOUT_IO: [&str; 4] = ["api", "formats", "model", "routing"];

/// The dependencies of each published crate, without its dev and build dependencies.
fn dependencies() -> BTreeMap<String, Vec<String>> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(repository());
    let metadata: Value = serde_json::from_slice(&cargo.output().unwrap().stdout).unwrap();
    let name = |item: &Value| item["name"].as_str().unwrap().to_owned();
    let published =
        metadata["packages"].as_array().unwrap().iter().filter(|package| package["publish"].is_null());
    published
        .map(|package| {
            let declared = package["dependencies"].as_array().unwrap();
            let normal = declared.iter().filter(|dependency| dependency["kind"].is_null());
            (name(package).replace("tolvo-", ""), normal.map(name).collect())
        })
        .collect()
}

fn list_contains(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

#[test]
fn crates_depend_only_on_what_their_layer_allows() {
    let crates = dependencies();
    let allowed = BTreeMap::from(ALLOWED_DEPENDENCIES);
    let restricted = BTreeMap::from(RESTRICTED_LIBRARIES);
    assert!(crates.keys().eq(allowed.keys()), "{:?}", crates.keys());

    let edges = crates.iter().flat_map(|(name, dependencies)| {
        dependencies.iter().map(move |dependency| (name.as_str(), dependency.as_str()))
    });
    for (dependent, dependency) in edges {
        let is_allowed = match dependency.strip_prefix("tolvo-") {
            Some(workspace_crate) => {
                workspace_crate == "model" || list_contains(allowed[dependent], workspace_crate)
            }
            None if dependency == "tokio" => !CRATES_WITHOUT_IO.contains(&dependent),
            None => restricted.get(dependency).is_none_or(|owners| list_contains(owners, dependent)),
        };
        assert!(is_allowed, "{dependent} must not use {dependency}");
    }
}
