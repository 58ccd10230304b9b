//! An sshd and Unix accounts that one test has to itself, in front of a Slurm test bed. The test can break the
//! accounts, and count what they cost, without disturbing or counting any other test.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::{
    net::TcpStream,
    process::{Child, Command},
};

use crate::{bed, eventually, free_port, output_of};

pub struct LoginHost {
    pub port: u16,
    bed: PathBuf,
    /// The name of every account begins with this and a hyphen.
    prefix: String,
    directory: TempDir,
    sshd: Child,
}

impl LoginHost {
    /// Creates the account `PREFIX-ROLE` for each role, unless an earlier run has left it. `sshd_settings` is
    /// appended to sshd's configuration.
    pub async fn start(bed_name: &str, prefix: &str, roles: &[&str], sshd_settings: &str) -> Self {
        let slurm_conf = bed(bed_name).join("etc/slurm.conf");
        Self::start_with_slurm_conf(bed_name, prefix, roles, sshd_settings, &slurm_conf).await
    }

    pub async fn start_with_slurm_conf(
        bed_name: &str,
        prefix: &str,
        roles: &[&str],
        sshd_settings: &str,
        slurm_conf: &Path,
    ) -> Self {
        let bed = bed(bed_name);
        for role in roles {
            create_account(&bed, &format!("{prefix}-{role}")).await;
        }

        let port = free_port();
        let directory = tempfile::tempdir().unwrap();
        let keys = bed.join("ssh").display().to_string();
        let host_key = fs::read_to_string(format!("{keys}/host_key.pub")).expect("the Slurm bed is not up");
        fs::write(directory.path().join("known_hosts"), format!("[127.0.0.1]:{port} {host_key}")).unwrap();
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}
             HostKey {keys}/host_key
             PidFile none
             LogLevel VERBOSE
             AllowUsers {prefix}-*
             AuthenticationMethods publickey
             AuthorizedKeysFile {keys}/id_ed25519.pub
             StrictModes no
             PermitTTY no
             SetEnv SLURM_CONF={}
             {sshd_settings}\n",
            slurm_conf.display()
        );
        fs::write(directory.path().join("sshd_config"), settings).unwrap();

        let mut sshd = Command::new("/usr/sbin/sshd");
        sshd.args(["-D", "-f"])
            .arg(directory.path().join("sshd_config"))
            .arg("-E")
            .arg(directory.path().join("log"));
        let sshd = sshd.kill_on_drop(true).spawn().unwrap();
        eventually(async || TcpStream::connect(("127.0.0.1", port)).await).await;
        Self { port, bed, prefix: prefix.to_owned(), directory, sshd }
    }

    pub fn account(&self, role: &str) -> String {
        format!("{}-{role}", self.prefix)
    }

    pub fn home(&self, role: &str) -> PathBuf {
        self.bed.join("home").join(self.account(role))
    }

    pub fn known_hosts_file(&self) -> PathBuf {
        self.directory.path().join("known_hosts")
    }

    /// Returns a cluster's `ssh` table, with the role `poller` as the polling account.
    pub fn ssh_settings(&self) -> String {
        format!(
            "{{ host = '127.0.0.1', port = {}, user = '{}', key_file = '{}', known_hosts_file = '{}' }}",
            self.port,
            self.account("poller"),
            self.bed.join("ssh/id_ed25519").display(),
            self.known_hosts_file().display()
        )
    }

    /// Counts the lines of sshd's log that contain `text`.
    pub fn count_in_log(&self, text: &str) -> usize {
        fs::read_to_string(self.directory.path().join("log")).unwrap().matches(text).count()
    }

    /// Returns how many commands sshd has started so far.
    pub fn sessions(&self) -> usize {
        self.count_in_log("Starting session")
    }

    /// Returns how many RPCs the accounts have sent to the controller so far, as `sdiag` counts them.
    pub async fn scheduler_requests(&self) -> usize {
        let mut sdiag = Command::new("sdiag");
        let report = output_of(sdiag.env("SLURM_CONF", self.bed.join("etc/slurm.conf")), "").await;
        let own_lines = report.lines().filter(|line| line.trim_start().starts_with(&self.account("")));
        let count = |line: &str| line.split("count:").nth(1)?.split(' ').next()?.parse::<usize>().ok();
        own_lines.map(|line| count(line).unwrap()).sum()
    }

    /// Returns sshd and every process below it.
    pub fn processes(&self) -> Vec<ProcessInfo> {
        process_tree(self.sshd.id().unwrap())
    }
}

#[derive(Clone, Debug)]
pub struct ProcessInfo {
    pub id: u32,
    pub parent: u32,
    pub program: String,
    /// The CPU time of the process, and of all its children that have ended.
    pub cpu_seconds: f64,
}

/// Returns the process `root`, followed by all its descendants.
pub fn process_tree(root: u32) -> Vec<ProcessInfo> {
    let mut tree = Vec::new();
    let mut by_parent = BTreeMap::<u32, Vec<ProcessInfo>>::new();
    for process in fs::read_dir("/proc").unwrap().filter_map(|entry| read_process(&entry.ok()?.path())) {
        if process.id == root {
            tree.push(process)
        } else {
            by_parent.entry(process.parent).or_default().push(process)
        }
    }

    let mut position = 0;
    while let Some(id) = tree.get(position).map(|process| process.id) {
        tree.extend(by_parent.remove(&id).unwrap_or_default());
        position += 1;
    }
    tree
}

fn read_process(directory: &Path) -> Option<ProcessInfo> {
    const TICKS_PER_SECOND: f64 = 100.0;

    let id = directory.file_name()?.to_str()?.parse().ok()?;
    let stat = fs::read_to_string(directory.join("stat")).ok()?;
    let (program, rest) = stat.split_once(" (")?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').collect();
    // These are the user and system times of the process, and then those of its children.
    let ticks: f64 = fields.get(11..15)?.iter().map(|field| field.parse::<f64>().unwrap()).sum();
    Some(ProcessInfo {
        id,
        parent: fields[1].parse().ok()?,
        program: program.to_owned(),
        cpu_seconds: ticks / TICKS_PER_SECOND,
    })
}

async fn create_account(bed: &Path, account: &str) {
    let home = bed.join("home").join(account).display().to_string();
    let script = format!(
        "id {account} || useradd -M -c slurm-testbed -s /bin/bash -p '*' -d {home} {account}
         [[ $(getent passwd {account}) == *:slurm-testbed:* ]]
         usermod -d {home} {account}
         install -d -o {account} -g {account} -m 700 {home}
         rm -f {home}/.bashrc {home}/shells"
    );
    // Other tests add accounts at the same time, and `useradd` gives up if the files stay locked.
    output_of(Command::new("flock").arg(bed.join("home")).args(["bash", "-ec", &script]), "").await;
}
