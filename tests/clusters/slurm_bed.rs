//! A gateway in front of the main Slurm test bed.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tolvo_tests::{Api, Site, SlurmBed, conformance::Target, eventually, ok_if};

use crate::bed;

pub const SSH_PORT: u16 = 16820;
pub const GRANT: &str = "dgx = { users = { ada = 'alice0', mel = 'bob0' } }";

/// Most tests hold this lock for reading. A test that disturbs the whole cluster holds it for writing.
static BED_LOCK: RwLock<()> = RwLock::const_new(());

pub async fn share_the_bed() -> RwLockReadGuard<'static, ()> {
    BED_LOCK.read().await
}

pub async fn have_the_bed_alone() -> RwLockWriteGuard<'static, ()> {
    BED_LOCK.write().await
}

/// Returns the cluster's `ssh` table. The gateway polls as `bob0` while most jobs run as `alice0`, so a
/// test notices a job that runs under the wrong account.
pub fn ssh_settings(port: u16) -> String {
    let key_directory = bed("slurm").join("ssh");
    let keys = key_directory.display();
    format!(
        "{{ host = '127.0.0.1', port = {port}, user = 'bob0', key_file = '{keys}/id_ed25519', known_hosts_file = 'known hosts' }}"
    )
}

/// Writes a known-hosts file that expects the public key in `key_file` on `port`.
pub fn trust_host(site: &Site, port: u16, key_file: &str) {
    let key = fs::read_to_string(bed("slurm").join("ssh").join(key_file)).expect("the Slurm bed is not up");
    fs::write(site.directory().join("known hosts"), format!("[127.0.0.1]:{port} {key}")).unwrap();
}

/// Returns a site that reaches the cluster on `port`. `settings` is appended to the cluster's section.
pub fn site_at(port: u16, settings: &str) -> Site {
    let cluster = format!(
        "[clusters.dgx]
         kind = 'slurm'
         ssh = {}
         allow = ['hold', 'deadline']
         poll_interval = '500ms'
         max_poll_interval = '4s'
         scheduler_requests_per_minute = 6000
         inventory_interval = '3s'
         lost_after = '5s'
         stuck_after = '2s'
         {settings}",
        ssh_settings(port)
    );
    let site = Site::new(&cluster, GRANT);
    trust_host(&site, port, "host_key.pub");
    site
}

pub fn site() -> Site {
    site_at(SSH_PORT, "")
}

/// Runs a Slurm command as the cluster's administrator.
pub async fn admin(command: &str) -> String {
    SlurmBed::MAIN.admin(command).await
}

/// Waits until the job has been submitted to its scheduler, and returns the scheduler's id for it.
pub async fn until_native_id(api: &Api, id: &str) -> String {
    let job = api.wait_until(id, |job| job["native_id"].is_string()).await;
    job["native_id"].as_str().unwrap().to_owned()
}

/// Waits until Slurm no longer lists the job, not even as finished.
pub async fn until_forgotten(job_id: &str) {
    eventually(async || ok_if(admin("squeue -h -t all -o %j").await, |names| !names.contains(job_id))).await;
}

/// Lists the directories of the job's attempts.
pub fn attempt_directories(job_id: &str) -> Vec<PathBuf> {
    SlurmBed::MAIN.attempt_directories(job_id)
}

/// Counts the Slurm jobs that were submitted for a Tolvo job.
pub async fn count_native_jobs(job_id: &str) -> usize {
    SlurmBed::MAIN.count_native_jobs(job_id).await
}

pub struct Slurm {
    site: Site,
    _bed_guard: RwLockReadGuard<'static, ()>,
}

impl Slurm {
    pub async fn new() -> Self {
        Self { _bed_guard: share_the_bed().await, site: site() }
    }
}

impl Target for Slurm {
    fn site(&self) -> &Site {
        &self.site
    }

    fn base_spec(&self) -> Value {
        json!({})
    }

    async fn stay_pending_overlay(&self, _: &Api) -> Value {
        json!({"native": {"slurm": {"hold": true}}})
    }

    async fn native_job_count(&self, job_id: &str) -> usize {
        count_native_jobs(job_id).await
    }

    async fn has_leftovers(&self, job_id: &str) -> bool {
        !attempt_directories(job_id).is_empty()
    }
}

/// Runs a cleanup command when it is dropped, so the test bed is restored even if the test fails.
pub struct Undo(pub String);

impl Drop for Undo {
    fn drop(&mut self) {
        let mut shell = std::process::Command::new("bash");
        shell.args(["-c", &self.0]).env("SLURM_CONF", bed("slurm").join("etc/slurm.conf")).status().unwrap();
    }
}
