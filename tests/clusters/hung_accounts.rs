//! One Unix account hangs on the login host. Each test has accounts and an sshd of its own, in front of the Slurm bed.

use std::{collections::BTreeSet, fs, process::Stdio};

use rustix::process::Signal;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, Command},
    sync::RwLockReadGuard,
};
use tolvo_tests::{ConsoleClient, LoginHost, Program, Site, eventually, ok_if, shell};

use crate::{
    bed,
    slurm_bed::{admin, share_the_bed},
};

const MAX_MEMORY_KIB: u64 = 400 << 10;

/// In the project `vision`, `ada` has the account that hangs, and `mel` has one that does not. The project `other`
/// shares the account of `mel`.
struct HangingHost {
    site: Site,
    login: LoginHost,
    hung_account: String,
    _turn: RwLockReadGuard<'static, ()>,
}

impl HangingHost {
    /// `sshd_settings` apply only to the account that hangs.
    async fn start(name: &str, sshd_settings: &str) -> Self {
        let turn = share_the_bed().await;
        let [hung, steady] = ["hung", "steady"].map(|role| format!("{name}-{role}"));
        let settings = format!("Match User {hung}\n{sshd_settings}");
        let login = LoginHost::start("slurm", name, &["hung", "steady", "poller"], &settings).await;

        let site = Site::with_configuration(&format!(
            "[clusters.dgx]
             kind = 'slurm'
             ssh = {}
             [projects.vision]
             members = {{ ada = 'admin', mel = 'member' }}
             clusters.dgx.users = {{ ada = '{hung}', mel = '{steady}' }}
             [projects.other]
             members = {{ oz = 'admin' }}
             clusters.dgx.shared_user = '{steady}'",
            login.ssh_settings()
        ));
        Self { site, login, hung_account: hung, _turn: turn }
    }

    fn program(&self) -> Program {
        Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), &self.site)
    }

    fn tolvo(&self, user: &str) -> Program {
        self.program().logged_in(&self.site, user)
    }

    /// Every new shell of the account records its process id, and hangs.
    fn break_login_script(&self) {
        fs::write(self.login.home("hung").join(".bashrc"), "echo $$ >>~/shells\nsleep 400\n").unwrap();
    }

    fn repair_login_script(&self) {
        fs::remove_file(self.login.home("hung").join(".bashrc")).unwrap();
    }

    /// Returns the process ids of all the shells that have ever hung.
    fn started_shells(&self) -> BTreeSet<String> {
        let shells = fs::read_to_string(self.login.home("hung").join("shells")).unwrap_or_default();
        shells.lines().map(String::from).collect()
    }

    /// Returns those of the started shells whose session still has a process, such as the shell or its `sleep`.
    async fn hanging_shells(&self) -> BTreeSet<String> {
        // Process ids are reused, so only the account's own processes count.
        let account = &self.hung_account;
        let sessions =
            admin(&format!("ps -u {account} -o stat=,sid= | awk '$1 !~ /^Z/ {{ print $2 }}'")).await;
        &self.started_shells() & &sessions.lines().map(String::from).collect()
    }

    async fn wait_for_hanging_shell(&self) -> BTreeSet<String> {
        eventually(async || ok_if(self.hanging_shells().await, |shells| !shells.is_empty())).await
    }

    /// Starts `cat` in a session that the account's owner has opened.
    fn open_own_session(&self) -> Child {
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-o", "BatchMode=yes", "-i"])
            .arg(bed("slurm").join("ssh/id_ed25519"))
            .arg(format!("-oUserKnownHostsFile={}", self.login.known_hosts_file().display()))
            .args(["-p", &self.login.port.to_string(), "-l", &self.hung_account, "127.0.0.1", "cat"]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    }
}

async fn assert_echoes(session: &mut Child) {
    session.stdin.as_mut().unwrap().write_all(b"ping\n").await.unwrap();
    let line = BufReader::new(session.stdout.as_mut().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(line.as_deref(), Some("ping"));
}

#[tokio::test]
async fn other_accounts_run_and_cancel_jobs_before_a_hung_call_has_timed_out() {
    let host = HangingHost::start("others", "").await;
    let gateway = host.program().serve(&host.site).await;
    let ada = host.site.api("ada");
    let mel = host.site.api("mel");
    let hung_job = ada.submit(&shell("echo up; sleep 200")).await;
    let steady_job = mel.submit(&shell("echo up; sleep 200")).await;
    ada.wait_for_log_text(&hung_job, "up").await;
    mel.wait_for_log_text(&steady_job, "up").await;

    host.break_login_script();
    ada.cancel(&hung_job).await.expect(200);
    let first_shells = host.wait_for_hanging_shell().await;
    assert_eq!(host.tolvo("oz").run(&["run", "--", "echo", "hi"]).await.expect(0), "hi\n");
    mel.stop(&steady_job).await;
    assert!(first_shells.is_subset(&host.hanging_shells().await), "the others have waited for the timeout");
    assert!(gateway.peak_memory() < MAX_MEMORY_KIB);

    gateway.signal(Signal::TERM);
    gateway.finish().await;
    admin(&format!("scancel --user {}", host.hung_account)).await;
}

#[tokio::test]
async fn a_gateway_that_stops_leaves_no_hung_shell() {
    let host = HangingHost::start("stop", "").await;
    let gateway = host.program().serve(&host.site).await;
    host.break_login_script();
    host.site.api("ada").submit(&shell("true")).await;
    host.wait_for_hanging_shell().await;

    gateway.signal(Signal::TERM);
    gateway.finish().await;
    eventually(async || ok_if(host.hanging_shells().await, BTreeSet::is_empty)).await;
}

#[tokio::test]
async fn a_hung_login_script_is_reported_by_name_and_only_its_shells_are_ended() {
    let host = HangingHost::start("script", "").await;
    let account = host.hung_account.as_str();
    let gateway = host.program().serve(&host.site).await;
    let ada = host.site.api("ada");
    let mut own_session = host.open_own_session();
    assert_echoes(&mut own_session).await;
    let cancelled = ada.submit(&shell("echo up; sleep 400")).await;
    let running = ada.submit(&shell("echo up; sleep 400")).await;
    for id in [&cancelled, &running] {
        ada.wait_for_log_text(id, "up").await;
    }

    host.break_login_script();
    ada.cancel(&cancelled).await.expect(200);
    let first_shells = host.wait_for_hanging_shell().await;
    let cluster = ada.wait_for_health("dgx", "degraded").await;
    assert_eq!(cluster["unresponsive_accounts"][0]["name"], account);
    assert!(first_shells.is_disjoint(&host.hanging_shells().await));

    let listing = host.tolvo("ada").run(&["clusters"]).await;
    assert!(listing.expect(0).contains("degraded") && listing.stderr.contains(account), "{listing:?}");
    let page =
        ConsoleClient::logged_in(&host.site, "ada").await.get("/projects/vision/clusters").await.page(200);
    assert!(page.contains("degraded") && page.contains(account), "{page}");
    assert!(host.tolvo("ada").run(&["why", &cancelled]).await.expect(0).contains(account));
    let seen_by_others = host.tolvo("oz").run(&["clusters", "--json"]).await.expect(0);
    assert!(seen_by_others.contains("healthy") && !seen_by_others.contains(account), "{seen_by_others}");

    // A new job waits without a shell. Only the probe hangs, and it is ended before the next one starts.
    let queued = ada.submit(&shell("true")).await;
    assert!(ada.wait_for_waiting_reason(&queued, "cluster_unreachable").await.contains(account));
    let probe = eventually(async || ok_if(host.hanging_shells().await, |shells| shells.len() == 1)).await;
    let started = host.started_shells();
    let next = eventually(async || ok_if(&host.started_shells() - &started, |new| !new.is_empty())).await;
    assert_eq!(next.len(), 1);
    assert!(probe.is_disjoint(&host.hanging_shells().await));

    host.repair_login_script();
    ada.wait_for_state(&cancelled, "cancelled").await;
    ada.wait_for_state(&queued, "succeeded").await;
    assert_eq!(ada.wait_for_health("dgx", "healthy").await["unresponsive_accounts"], json!([]));
    assert_eq!(host.hanging_shells().await, BTreeSet::new());
    assert_eq!(ada.job(&running).await["state"], "running");
    assert_echoes(&mut own_session).await;
    assert!(gateway.peak_memory() < MAX_MEMORY_KIB);
    ada.stop(&running).await;
}

/// The slow command is a stand-in for an `authorized_keys` file on a file server that does not answer.
#[tokio::test]
async fn an_account_that_hangs_while_it_logs_in_is_reported_by_name() {
    let slow_keys =
        "AuthorizedKeysFile none\nAuthorizedKeysCommand /bin/sleep 40\nAuthorizedKeysCommandUser nobody";
    let host = HangingHost::start("login", slow_keys).await;
    let _gateway = host.program().serve(&host.site).await;
    let ada = host.site.api("ada");
    let id = ada.submit(&shell("true")).await;

    let finding = ada.wait_for_finding(&id, "account_unresponsive").await;
    let message = finding["message"].as_str().unwrap();
    assert!(message.contains(&host.hung_account) && message.contains("logging in timed out"), "{message}");
    assert_eq!(ada.cluster("dgx").await["health"], "degraded");
    assert_eq!(host.tolvo("oz").run(&["run", "--", "echo", "hi"]).await.expect(0), "hi\n");
    ada.stop(&id).await;
}
