//! Helpers that the tests share: a gateway in a temporary directory, HTTP clients for its API and console,
//! fault injection, and the conformance suite that every backend must pass.

mod api;
mod archives;
mod beds;
pub mod conformance;
mod console_client;
mod exec;
mod faults;
pub mod known_load;
mod kubernetes_proxy;
mod login_host;
mod manual;
mod minio;
mod program;
mod python_package;
mod redis;
mod relay;
pub mod simulated;
mod site;
mod slurm_beds;
pub mod training;
mod viewer;
pub mod worker_checks;

use std::time::Duration;

pub use api::{Api, Reply, merged, shell};
pub use archives::{Archives, write_random_file};
pub use beds::{IMAGE, bash_with_check_tools, bed, new_namespace, node_script, output_of};
pub use console_client::{ConsoleClient, check_demo};
pub use exec::InsideJob;
pub use faults::{Fault, Faults};
pub use kubernetes_proxy::{KubernetesProxy, withhold_optional_watches};
pub use login_host::{LoginHost, ProcessInfo, process_tree};
pub use manual::{Page, repository};
pub use minio::Minio;
pub use program::{Finished, Program, Running};
pub use python_package::write_wheel;
pub use redis::{Redis, Sentinels};
pub use relay::{LinkState, Relay};
pub use site::{Site, free_port};
pub use slurm_beds::SlurmBed;
use tokio::time::{Instant, sleep};
pub use viewer::{ECHOED_MARKER, PRIVATE_MARKER, ViewerCrawl};

/// How long a test waits for anything. Tests assert order and never speed, so this timeout only ends a test
/// that would otherwise hang.
pub const DEADLINE: Duration = Duration::from_secs(150);

/// A shell expression that a job can pass to `kill` to signal the process group of Tolvo's job wrapper.
pub const WRAPPER_PROCESS_GROUP: &str = "-$(cut -d' ' -f5 /proc/$PPID/stat)";

/// Returns the configuration section for a peer gateway at `url`. Save the peer's token under the same `name`
/// with [`Site::save_token`].
pub fn peer_section(name: &str, url: &str) -> String {
    format!(
        "\n[clusters.{name}]\nkind = 'peer'\nurl = '{url}'\ntoken_file = '{name}.token'\ninventory_interval = '1s'\n"
    )
}

/// Returns the path of a job file in `tests/jobs`.
pub fn sample_job_path(name: &str) -> String {
    format!("{}/jobs/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Polls `check` until it returns `Ok`. After [`DEADLINE`], it panics and shows the last `Err`.
pub async fn eventually<T, E: std::fmt::Debug>(mut check: impl AsyncFnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        match check().await {
            Ok(value) => return value,
            Err(last_error) => {
                assert!(Instant::now() < deadline, "gave up waiting; last saw {last_error:#?}")
            }
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Returns `Ok(value)` if `value` satisfies `predicate`, and `Err(value)` otherwise. Use it with
/// [`eventually`].
pub fn ok_if<T>(value: T, predicate: impl FnOnce(&T) -> bool) -> Result<T, T> {
    if predicate(&value) { Ok(value) } else { Err(value) }
}
