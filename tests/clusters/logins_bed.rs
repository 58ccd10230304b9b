//! A gateway in front of the login host whose accounts have different shells and login scripts.

use std::{path::PathBuf, process::Stdio};

use tokio::{io::AsyncWriteExt, process::Command, sync::RwLockReadGuard};
use tolvo_tests::{Site, SlurmBed};

use crate::slurm_bed::share_the_bed;

const LOGIN_HOST: SlurmBed =
    SlurmBed { name: "logins", ssh_port: 16970, polling_user: "login-tcsh", grant: "" };

/// A site whose members are named as in `tests/beds/logins.sh`. The member `zsh` has the account `login-zsh`.
pub struct Logins {
    pub site: Site,
    _bed_guard: RwLockReadGuard<'static, ()>,
}

impl Logins {
    /// Reaches the real Slurm of the main test bed, and polls it as the account of the first member.
    pub async fn slurm(members: &[&str]) -> Self {
        Self::new(members, &Self::section(members, "")).await
    }

    /// Reaches the stand-in for OpenPBS, and polls it as the account of the first member.
    pub async fn pbs(members: &[&str]) -> Self {
        let section = Self::section(members, "pools.any = { properties = [], default_time = '10m' }");
        Self::new(members, &section.replace("kind = 'slurm'", "kind = 'pbs'")).await
    }

    fn section(members: &[&str], settings: &str) -> String {
        LOGIN_HOST.section(settings).replace(LOGIN_HOST.polling_user, &format!("login-{}", members[0]))
    }

    async fn new(members: &[&str], cluster_section: &str) -> Self {
        let mut sections = format!("{cluster_section}\n[projects.vision]\n");
        for member in members {
            sections.push_str(&format!("members.{member} = 'admin'\n"));
            sections.push_str(&format!("clusters.logins.users.{member} = 'login-{member}'\n"));
        }
        Self { _bed_guard: share_the_bed().await, site: Site::with_configuration(&sections) }
    }
}

pub fn home_of(member: &str) -> PathBuf {
    LOGIN_HOST.path(&format!("home/login-{member}"))
}

/// Logs in as a person would, with a terminal, and types `line`.
pub async fn type_in_terminal(member: &str, line: &str) {
    let mut ssh = Command::new("ssh");
    ssh.args(["-tt", "-l", &format!("login-{member}"), "-F"])
        .arg(LOGIN_HOST.path("ssh/config"))
        .arg("logins");
    ssh.env("TERM", "xterm").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut session = ssh.kill_on_drop(true).spawn().unwrap();

    // The input stays open, as a keyboard does.
    let mut keyboard = session.stdin.take().unwrap();
    keyboard.write_all(format!("{line}; exit\n").as_bytes()).await.unwrap();
    let output = session.wait_with_output().await.unwrap();
    assert!(output.status.success(), "{member}: {}", String::from_utf8_lossy(&output.stdout));
}
