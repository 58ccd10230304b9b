//! Reaches the Slurm test beds that accept a plain SSH key.

use std::path::PathBuf;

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
        let mut bash = Command::new("bash");
        bash.args(["-ec", command]).env("SLURM_CONF", self.path("etc/slurm.conf"));
        output_of(&mut bash, "").await
    }
}
