//! Accesses the `baseline` Slurm test bed without Tolvo: through Slurm's commands, SSH and slurmrestd.

use std::{fs, path::PathBuf, process::Stdio};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::{Child, Command};
use tolvo_tests::{Api, Reply, bed, eventually, ok_if, output_of};

use crate::wrk::Load;

pub const USER: &str = "alice50";
pub const SECOND_USER: &str = "bob50";
const SLURMRESTD_URL: &str = "http://127.0.0.1:16876";
const API_PREFIX: &str = "/slurm/v0.0.38";

pub fn ssh_settings(user: &str) -> String {
    let keys = bed("baseline").join("ssh").display().to_string();
    format!(
        "{{ host = '127.0.0.1', port = 16870, user = '{user}', key_file = '{keys}/id_ed25519', known_hosts_file = '{keys}/known_hosts' }}"
    )
}

/// Returns the gateway's configuration section for this cluster, with the default poll intervals.
pub fn section() -> String {
    format!("[clusters.dgx]\nkind = 'slurm'\nallow = ['hold']\nssh = {}\n", ssh_settings(USER))
}

/// Returns the spec of a held job. Jobs are held so that none takes CPU time from what is being measured.
pub fn held_job(number: usize) -> Value {
    json!({"name": format!("job {number}"), "command": ["true"], "native": {"slurm": {"hold": true}}})
}

/// While this value lives, every new shell of [`SECOND_USER`] hangs for a minute.
pub struct HungLogins {
    bashrc: PathBuf,
    original: Vec<u8>,
}

pub fn hang_logins_of_second_user() -> HungLogins {
    let bashrc = bed("baseline").join("home").join(SECOND_USER).join(".bashrc");
    let original = fs::read(&bashrc).unwrap_or_default();
    fs::write(&bashrc, "sleep 60\n").unwrap();
    HungLogins { bashrc, original }
}

impl Drop for HungLogins {
    fn drop(&mut self) {
        fs::write(&self.bashrc, &self.original).unwrap();
    }
}

/// Runs a shell command as the cluster's administrator.
pub async fn admin(line: &str) -> String {
    let mut bash = Command::new("bash");
    bash.args(["-ec", line]).env("SLURM_CONF", bed("baseline").join("etc/slurm.conf"));
    output_of(&mut bash, "").await
}

pub async fn job_ids() -> Vec<String> {
    admin("squeue -h -t all -o %i").await.lines().map(String::from).collect()
}

/// Cancels all jobs, and waits until Slurm has purged them, because they slow it down until then.
pub async fn clear_queue() {
    admin(&format!("scancel --user={USER}")).await;
    eventually(async || ok_if(job_ids().await.len(), |remaining| *remaining == 0)).await;
    admin(&format!("rm -rf ~{USER}/.tolvo")).await;
}

/// Returns how many calls [`USER`] has made to the controller so far, as `sdiag` counts them.
pub async fn controller_calls() -> f64 {
    let report = admin("sdiag").await;
    let line = report.lines().find(|line| line.trim_start().starts_with(USER)).unwrap_or("count:0");
    line.split("count:").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap()
}

const SBATCH: &str = "sbatch --hold --output=/dev/null --wrap=true";

/// Runs `sbatch` `count` times in sequence, directly on the login host.
pub async fn sbatch(count: usize) {
    admin(&format!("cd ~{USER}; runuser -u {USER} -- bash -ec 'for _ in {{1..{count}}}; do {SBATCH}; done'"))
        .await;
}

/// An SSH master connection that later commands reuse.
pub struct SharedSsh {
    _master: Child,
}

impl SharedSsh {
    fn command() -> Command {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F")
            .arg(bed("baseline").join("ssh/config"))
            .arg("-S")
            .arg(bed("baseline").join("run/shared"));
        ssh
    }

    pub async fn open() -> Self {
        drop(std::fs::remove_file(bed("baseline").join("run/shared")));
        let master =
            Self::command().args(["-MN", "dgx"]).stdin(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let check = async || Self::command().args(["-O", "check", "dgx"]).output().await.unwrap();
        eventually(async || ok_if(check().await, |output| output.status.success())).await;
        Self { _master: master }
    }

    pub async fn sbatch(&self) {
        assert!(output_of(Self::command().args(["dgx", SBATCH]), "").await.contains("Submitted batch job"));
    }
}

pub struct Slurmrestd {
    token: String,
    api: Api,
}

impl Slurmrestd {
    pub async fn log_in() -> Self {
        let token = admin(&format!("scontrol token username={USER}")).await.replace("SLURM_JWT=", "");
        Self { token, api: Api::new(SLURMRESTD_URL, None).with_keep_alive() }
    }

    fn load(&self, requests: Vec<String>, text: &'static str) -> Load {
        let headers =
            vec![format!("X-SLURM-USER-NAME: {USER}"), format!("X-SLURM-USER-TOKEN: {}", self.token)];
        Load { url: SLURMRESTD_URL.to_owned(), headers, requests, expected: (200, text) }
    }

    pub fn reading(&self, ids: &[String]) -> Load {
        self.load(ids.iter().map(|id| format!("{API_PREFIX}/job/{id}")).collect(), "PENDING")
    }

    pub fn submitting(&self) -> Load {
        let job = json!({"hold": true, "current_working_directory": "/tmp", "environment": {"PATH": "/bin"}});
        let body = json!({"script": "#!/bin/sh\ntrue", "job": job});
        self.load(vec![format!("{API_PREFIX}/job/submit\t{body}")], "job_id")
    }

    pub async fn list(&self) -> Reply {
        let request = self.api.request(Method::GET, &format!("{API_PREFIX}/jobs"));
        Reply::to(request.header("X-SLURM-USER-NAME", USER).header("X-SLURM-USER-TOKEN", &self.token)).await
    }
}
