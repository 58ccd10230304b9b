//! A gateway in front of a PBS stand-in, or of the real login host that `TOLVO_TEST_PBS_*` names.

use std::{env, fs};

use serde_json::{Value, json};
use tokio::process::Command;
use tolvo_tests::{Api, Site, conformance::Target};

use crate::{bed, slurm_bed::SSH_PORT};

/// The names of the stand-in servers. Those that end in `-forgets` keep no history of finished jobs.
pub const STAND_INS: [&str; 4] = ["torque", "openpbs", "torque-forgets", "openpbs-forgets"];

/// An SSH login on a host that has the PBS commands.
#[derive(Clone)]
pub struct Login {
    host: String,
    port: String,
    pub user: String,
    key: String,
    known_hosts: String,
}

impl Login {
    pub fn stand_in(server: &str) -> Self {
        let ssh_file = |name| bed("slurm").join("ssh").join(name).display().to_string();
        let key = ssh_file("id_ed25519");
        let known_hosts = ssh_file("known_hosts");
        Self {
            host: "127.0.0.1".to_owned(),
            port: SSH_PORT.to_string(),
            user: format!("pbs-{server}"),
            key,
            known_hosts,
        }
    }

    /// Returns the login on a real PBS host, if the environment names one.
    fn from_environment() -> Option<Self> {
        let host = env::var("TOLVO_TEST_PBS_HOST").ok()?;
        let [port, user, key, known_hosts] = ["PORT", "USER", "KEY", "KNOWN_HOSTS"].map(|name| {
            env::var(format!("TOLVO_TEST_PBS_{name}"))
                .unwrap_or_else(|_| panic!("set TOLVO_TEST_PBS_{name} too"))
        });
        Some(Self { host, port, user, key, known_hosts })
    }

    /// Returns the cluster's section of the configuration, with `settings` appended.
    pub fn cluster(&self, settings: &str) -> String {
        let Self { host, port, user, key, known_hosts } = self;
        format!(
            "[clusters.devcloud]
             kind = 'pbs'
             ssh = {{ host = '{host}', port = {port}, user = '{user}', key_file = '{key}', known_hosts_file = '{known_hosts}' }}
             allow = ['hold']
             poll_interval = '500ms'
             max_poll_interval = '4s'
             scheduler_requests_per_minute = 6000
             lost_after = '10s'
             stuck_after = '2s'
             {settings}"
        )
    }

    /// Returns the arguments with which a job was submitted to this login's stand-in server.
    pub fn submit_arguments(&self, native_id: &str) -> String {
        let job = bed("pbs").join(self.user.trim_start_matches("pbs-")).join("jobs").join(native_id);
        fs::read_to_string(job.join("submit_args"))
            .or_else(|_| fs::read_to_string(job.join("Submit_arguments")))
            .unwrap()
    }

    /// Runs `command` in a login shell. Returns its exit code, stdout and stderr, without any login banner.
    pub async fn run(&self, command: &str) -> (i32, String, String) {
        let script = format!("echo BEGIN; echo BEGIN >&2; {command}").replace('\'', r"'\''");
        let mut ssh = Command::new("ssh");
        ssh.args(["-nF/dev/null", "-oBatchMode=yes", "-i", &self.key, "-p", &self.port, "-l", &self.user]);
        ssh.arg(format!("-oUserKnownHostsFile={}", self.known_hosts))
            .arg(&self.host)
            .arg(format!("bash -lc '{script}'"));
        let output = ssh.output().await.unwrap();

        let after_banner = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            let (_banner, rest) = text.split_once("BEGIN\n").unwrap_or_else(|| panic!("{output:?}"));
            rest.to_owned()
        };
        (output.status.code().unwrap(), after_banner(&output.stdout), after_banner(&output.stderr))
    }
}

pub struct Pbs {
    site: Site,
    pub login: Login,
    /// The name of the stand-in server, or `None` for a real server.
    stand_in: Option<String>,
}

impl Pbs {
    /// Configures one pool that matches any node and allocates single CPUs. `pool_settings` is appended to
    /// the pool's table.
    pub fn new(server: &str, pool_settings: &str) -> Self {
        let stand_in = Login::from_environment().is_none().then(|| server.to_owned());
        let login = Login::from_environment().unwrap_or_else(|| Login::stand_in(server));
        let cluster = login
            .cluster(&format!("pools.any = {{ properties = [], default_time = '10m' {pool_settings} }}"));
        Self {
            site: Site::new(&cluster, &format!("devcloud.shared_user = '{}'", login.user)),
            login,
            stand_in,
        }
    }

    /// Lists the job's attempts that still have a directory on the login host.
    async fn attempt_names(&self, job_id: &str) -> Vec<String> {
        let (_, directories, _) = self.login.run("ls .tolvo/jobs").await;
        directories.lines().filter(|name| name.contains(job_id)).map(String::from).collect()
    }
}

impl Target for Pbs {
    fn site(&self) -> &Site {
        &self.site
    }

    fn base_spec(&self) -> Value {
        json!({"resources": {"memory": "512Mi"}})
    }

    async fn stay_pending_overlay(&self, _: &Api) -> Value {
        json!({"native": {"pbs": {"hold": true}}})
    }

    /// A real server shows its users no accounting, and may keep no job history. On such a server, a
    /// forgotten job is counted by its claim file, so a second copy that was also forgotten is missed.
    async fn native_job_count(&self, job_id: &str) -> usize {
        if let Some(server) = &self.stand_in {
            let accounting = fs::read_to_string(bed("pbs").join(server).join("accounting")).unwrap();
            return accounting.matches(job_id).count();
        }

        let mut copies = 0;
        for name in self.attempt_names(job_id).await {
            let list_ids = format!("{{ qselect -N {name}; readlink .tolvo/jobs/{name}/claim; }} | sort -u");
            let (_, ids, _) = self.login.run(&list_ids).await;
            copies += ids.lines().filter(|id| *id != "stopped").count();
        }
        copies
    }

    async fn has_leftovers(&self, job_id: &str) -> bool {
        !self.attempt_names(job_id).await.is_empty()
    }
}
