//! The tests that need no root. They run a real gateway and a real Redis, with `local` clusters.
//!
//! The test configuration has two projects. In `vision`, ada is an admin, mel is a member and vic is a
//! viewer. In `other`, oz is an admin. The operator of the gateway is opal.

mod access;
mod array_downloads;
mod arrays;
mod audit;
mod backups;
mod built_environments;
mod checkpoints;
mod cli;
mod cluster_errors;
mod compatibility;
mod console;
mod console_forms;
mod data_sets;
mod dependencies;
mod dispatch_cost;
mod file_retention;
mod held_requests;
mod import_cycles;
mod inputs;
mod inside_jobs;
mod issuers;
mod job_files;
mod job_references;
mod job_usage;
mod large_jobs;
mod layers;
mod lending;
mod limits;
mod load;
mod local;
mod local_queue;
mod log_api;
mod log_completion;
mod log_memory;
mod mail;
mod manual;
mod notebook_origins;
mod operators;
mod outages;
mod output_files;
mod peers;
mod private_store;
mod profiles;
mod quotas;
mod reconfiguration;
mod redaction;
mod redis;
mod reload;
mod replicas;
mod rerun;
mod rest;
mod retention;
mod schedulers;
mod secrets;
mod setup;
mod simulated_chaos;
mod simulation;
mod storage_quotas;
mod store_migration;
mod sweep_conveniences;
mod telemetry;
mod tokens;
mod tunnels;
mod upload_selection;
mod uploads;
mod usage;
mod viewers;
mod waiting;
mod workers;
mod workload;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tolvo_tests::{Program, Site, merged, shell};

/// A `local` cluster named `here`, with a CPU pool and a pool of one FPGA board.
/// It has its own home directory, because the login scripts of whoever runs the tests can be slow.
const LOCAL_CLUSTER: &str = "
    [clusters.here]
    kind = 'local'
    home = '.'
    pools.cpu = { cpus_per_node = 64 }
    pools.board = { accelerator = { kind = 'fpga', model = 'arria10' } }";

/// Configures a gateway whose project `vision` may use [`LOCAL_CLUSTER`].
fn site() -> Site {
    Site::new(LOCAL_CLUSTER, "here = {}")
}

/// The `tolvo` program, with no login.
fn tolvo_cli(site: &Site) -> Program {
    Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), site)
}

/// The `tolvo` program, logged in as `user`.
fn logged_in_cli(site: &Site, user: &str) -> Program {
    tolvo_cli(site).logged_in(site, user)
}

/// A shell script that blocks until the file `gate` exists. A test creates the file to let its job continue.
fn wait_for_file(gate: &Path) -> String {
    format!("for _ in $(seq 3000); do [ -e '{}' ] && break; sleep 0.05; done", gate.display())
}

/// Lists the directories of this kind in the cache of [`LOCAL_CLUSTER`], including those that are being filled.
fn cache_entries(site: &Site, kind: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(site.directory().join("data/jobs/here/cache")).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(kind))
        .map(|entry| entry.path())
        .collect()
}

/// The spec of a job that needs the cluster's only FPGA board. Such jobs run one at a time.
fn fpga_job(script: &str) -> Value {
    merged(&shell(script), &json!({"resources": {"accelerator": "fpga"}}))
}

/// Writes a self-signed certificate for 127.0.0.1 to `cert.pem` in the site's directory. Its
/// key is `key.pem`.
fn generate_certificate(site: &Site, common_name: &str) {
    let arguments = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout key.pem -out cert.pem \
         -subj /CN={common_name} -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    );
    let output = Command::new("openssl").args(arguments.split(' ')).current_dir(site.directory()).output();
    assert!(output.unwrap().status.success());
}
