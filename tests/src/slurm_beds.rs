//! Reaches the Slurm test beds that accept a plain SSH key.

use std::{fs, path::PathBuf};

use tokio::process::Command;

use crate::{Site, bed, output_of};

/// A test bed with real Slurm. Its script in `tests/beds` describes its users, nodes and partitions.
#[derive(Clone, Copy)]
pub struct SlurmBed {
    /// The name of the test bed, which is also the name of its cluster in a gateway's configuration.
    pub name: &'static str,
    pub ssh_port: u16,
    /// The Unix account that a gateway polls as.
    pub polling_user: &'static str,
    /// The grant that maps the members `ada` and `mel` to Unix accounts.
    pub grant: &'static str,
}

impl SlurmBed {
    /// The main test bed, on which most tests run.
    pub const MAIN: Self = Self {
        name: "slurm",
        ssh_port: 16820,
        polling_user: "bob0",
        grant: "slurm.users = { ada = 'alice0', mel = 'bob0' }",
    };

    /// The site with the rules of a national centre.
    pub const STRICT: Self = Self {
        name: "strict",
        ssh_port: 16880,
        polling_user: "tolvo60",
        grant: "strict.users = { ada = 'alice60', mel = 'bob60' }",
    };

    /// The cluster with many shapes of node and partition.
    pub const SHAPES: Self = Self {
        name: "shapes",
        ssh_port: 16900,
        polling_user: "bob80",
        grant: "shapes.users = { ada = 'alice80', mel = 'bob80' }",
    };

    /// Slurm 24.11, with the node and the partitions of the main test bed.
    pub const RELEASE_24_11: Self = Self {
        name: "slurm-24-11",
        ssh_port: 16920,
        polling_user: "bob100",
        grant: "slurm-24-11.users = { ada = 'alice100' }",
    };

    /// Slurm 26.05, with the node and the partitions of the main test bed.
    pub const RELEASE_26_05: Self = Self {
        name: "slurm-26-05",
        ssh_port: 16940,
        polling_user: "bob120",
        grant: "slurm-26-05.users = { ada = 'alice120' }",
    };

    /// Returns the full path of a file or directory in the test bed.
    pub fn path(&self, relative: &str) -> PathBuf {
        bed(self.name).join(relative)
    }

    /// Returns the cluster's section of a configuration, with `settings` appended.
    pub fn section(&self, settings: &str) -> String {
        let Self { name, ssh_port, polling_user, .. } = self;
        format!(
            "[clusters.{name}]
             kind = 'slurm'
             ssh = {{ host = '127.0.0.1', port = {ssh_port}, user = '{polling_user}', key_file = '{0}/id_ed25519', known_hosts_file = '{0}/known_hosts' }}
             {settings}",
            self.path("ssh").display()
        )
    }

    /// Returns a site with this cluster and its default grant. `settings` is appended to the cluster's
    /// section.
    pub fn site(&self, settings: &str) -> Site {
        Site::new(&self.section(settings), self.grant)
    }

    /// Runs a shell command as the cluster's administrator, and returns its output.
    pub async fn admin(&self, command: &str) -> String {
        // A test bed that has Slurm commands of its own has a script that puts them in place.
        let has_own_commands = self.path("root").exists();
        let mut shell = if has_own_commands {
            let mut script = Command::new(format!("{}/beds/{}.sh", env!("CARGO_MANIFEST_DIR"), self.name));
            script.arg("run").arg(bed(self.name)).arg("bash");
            script
        } else {
            Command::new("bash")
        };
        output_of(shell.args(["-ec", command]).env("SLURM_CONF", self.path("etc/slurm.conf")), "").await
    }

    /// Lists the directories of the job's attempts in the homes of all users.
    pub fn attempt_directories(&self, job_id: &str) -> Vec<PathBuf> {
        let entries = |directory: PathBuf| {
            fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path())
        };
        entries(self.path("home"))
            .flat_map(|home| entries(home.join(".tolvo/jobs")))
            .filter(|path| path.to_str().unwrap().contains(job_id))
            .collect()
    }

    /// Counts the Slurm jobs that were submitted for a Tolvo job, both in the queue and in the completion log.
    pub async fn count_native_jobs(&self, job_id: &str) -> usize {
        let log = self.path("log/jobs.log");
        let list_jobs = format!("squeue -h -t all -o 'JobId=%i %j'; cat {}", log.display());
        let count = format!("{{ {list_jobs}; }} | grep -a tolvo-{job_id} | cut -d' ' -f1 | sort -u | wc -l");
        self.admin(&count).await.parse().unwrap()
    }
}
