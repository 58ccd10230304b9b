//! Tests that a job gets the environment of its account's own login, with real bash, zsh, tcsh and fish.

use std::fs;

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tolvo_tests::{Api, eventually, merged, shell};

use crate::logins_bed::{Logins, home_of, type_in_terminal};

/// The end of a job script that prints what the login scripts have set.
const REPORT: &str = "echo \"$AT_LOGIN|$MYVAR|$(umask)|$(ulimit -Sn)\"; mytool";
const INTERACTIVE_SETTINGS: &str = "yes|two  words|0027|777\nmytool ran\n";

async fn log_of_success(api: &Api, id: &str) -> String {
    let log = api.full_log_text(id).await;
    let job = api.wait_until(id, |job| job["finished_at"].is_string()).await;
    assert_eq!(job["state"], "succeeded", "{log}{job:#}");
    log
}

async fn run_script(api: &Api, script: &str) -> String {
    log_of_success(api, &api.submit_file(script).await).await
}

/// Submits the same script with Tolvo and with `sbatch` in a terminal, and compares what the two jobs print.
async fn assert_same_as_from_a_terminal(logins: &Logins, member: &str) {
    let script = format!("#!/bin/bash\n#SBATCH --partition=cpu\necho \"$PATH\"; {REPORT}\n");
    let log = run_script(&logins.site.api(member), &script).await;
    assert!(log.ends_with(INTERACTIVE_SETTINGS), "{member}: {log}");

    let home = home_of(member);
    fs::write(home.join("report.sh"), script).unwrap();
    type_in_terminal(member, "sbatch --wait --output=report.out report.sh").await;
    assert_eq!(log, fs::read_to_string(home.join("report.out")).unwrap(), "{member}");
}

#[tokio::test]
async fn a_slurm_job_gets_what_sbatch_in_a_terminal_gives_it_with_any_login_shell() {
    let members = ["tcsh", "bash", "zsh", "fish"];
    let logins = Logins::slurm(&members).await;
    let _gateway = logins.site.start().await;

    join_all(members.map(|member| assert_same_as_from_a_terminal(&logins, member))).await;
}

#[tokio::test]
async fn a_slurm_job_gets_the_environment_of_the_shell_that_a_login_script_switches_to() {
    let members = ["to-zsh", "to-fish", "to-bash", "always-zsh"];
    let logins = Logins::slurm(&members).await;
    let _gateway = logins.site.start().await;

    join_all(members.map(|member| assert_same_as_from_a_terminal(&logins, member))).await;

    // An upload follows its script on the shell's input, which zsh must not have read ahead.
    let api = logins.site.api("always-zsh");
    let bundle = api.upload(&[("data", "uploaded\n")]).await;
    let id = api.submit(&merged(&shell("cat data"), &json!({"bundle": bundle}))).await;
    assert_eq!(log_of_success(&api, &id).await, "uploaded\n");
}

#[tokio::test]
async fn login_scripts_that_print_read_and_fail_still_set_the_environment() {
    let logins = Logins::slurm(&["noisy"]).await;
    let _gateway = logins.site.start().await;
    let api = logins.site.api("noisy");

    let id = api.submit(&shell(REPORT)).await;
    assert_eq!(log_of_success(&api, &id).await, INTERACTIVE_SETTINGS);
}

#[tokio::test]
async fn a_job_runs_and_says_so_if_the_login_ends_or_waits_for_ever() {
    let logins = Logins::slurm(&["exits", "waits"]).await;
    let _gateway = logins.site.start().await;

    let cases = [
        ("exits", "so the job runs with the environment of /etc/profile\n[]\n"),
        ("waits", "so the job runs with what they set in a non-interactive one\n[yes]\n"),
    ];
    join_all(cases.map(async |(member, ending)| {
        let api = logins.site.api(member);
        let id = api.submit(&shell("echo \"[$AT_LOGIN$TOLVO_LOGIN_WARNING]\"")).await;
        let log = log_of_success(&api, &id).await;
        assert!(log.starts_with("tolvo: ") && log.ends_with(ending), "{member}: {log}");
    }))
    .await;
}

#[tokio::test]
async fn a_job_fails_if_its_shell_exits_before_the_command_has_started() {
    let logins = Logins::slurm(&["ends-jobs"]).await;
    logins.site.edit("kind = 'slurm'", "kind = 'slurm'\nlost_after = '5s'");
    let _gateway = logins.site.start().await;
    let api = logins.site.api("ends-jobs");

    let id = api.submit(&shell("echo ran")).await;
    let job = api.wait_for_failure(&id, "environment").await;
    assert!(job["failure"]["message"].as_str().unwrap().contains("BASH_ENV"), "{job:#}");
    assert_eq!(api.full_log_text(&id).await, "");
}

/// Micromamba's `shell init` has written its block at the end of Debian's `.bashrc`, as `conda init` does.
async fn assert_conda_is_found(logins: Logins) {
    let _gateway = logins.site.start().await;
    let api = logins.site.api("bash");

    let id = api.submit(&merged(&shell("echo $CONDA_PREFIX"), &json!({"conda": "jupyter"}))).await;
    let prefix = home_of("bash").join("micromamba/envs/jupyter").canonicalize().unwrap();
    assert_eq!(log_of_success(&api, &id).await, format!("{}\n", prefix.display()));
}

/// Lmod is set up in `.zshrc`, and zsh cannot pass its `module` function on to bash.
async fn assert_modules_are_found(logins: Logins) {
    let _gateway = logins.site.start().await;
    let api = logins.site.api("zsh");

    let id = api.submit(&merged(&shell("echo $GREETING"), &json!({"modules": ["greeting"]}))).await;
    assert_eq!(log_of_success(&api, &id).await, "hello from 1.2\n");
}

#[tokio::test]
async fn tools_that_only_an_interactive_shell_sets_up_are_found_under_slurm() {
    assert_conda_is_found(Logins::slurm(&["bash"]).await).await;
    assert_modules_are_found(Logins::slurm(&["zsh"]).await).await;
}

#[tokio::test]
async fn tools_that_only_an_interactive_shell_sets_up_are_found_under_the_pbs_stand_in() {
    assert_conda_is_found(Logins::pbs(&["bash"]).await).await;
    assert_modules_are_found(Logins::pbs(&["zsh"]).await).await;
}

#[tokio::test]
async fn a_job_of_the_pbs_stand_in_gets_a_plain_login_unless_its_script_exports_all_variables() {
    let members = ["to-zsh", "fish", "tcsh"];
    let logins = Logins::pbs(&members).await;
    let _gateway = logins.site.start().await;

    // tcsh sets `prompt` whenever it reads commands from its input, as it does under PBS.
    let plain_logins = ["yes||/usr/bin/bash\n", "yes||/usr/bin/fish\n", "yes|two  words|/usr/bin/tcsh\n"];
    join_all(members.into_iter().zip(plain_logins).map(async |(member, plain_login)| {
        let api = logins.site.api(member);
        let plain = run_script(&api, "#!/bin/bash\n#PBS -N plain\necho \"$AT_LOGIN|$MYVAR|$SHELL\"\n").await;
        assert_eq!(plain, plain_login, "{member}");

        let exported = run_script(&api, &format!("#!/bin/bash\n#PBS -V\n{REPORT}\n")).await;
        assert_eq!(exported, INTERACTIVE_SETTINGS, "{member}");
    }))
    .await;
}

#[tokio::test]
async fn a_port_on_a_node_without_perl_listens_on_loopback_and_is_reached_through_the_job() {
    let logins = Logins::slurm(&["noperl"]).await;
    let _gateway = logins.site.start().await;
    let api = logins.site.api("noperl");
    let script = "echo $TOLVO_LISTEN_HOST $(cut -d ' ' -f 2 ../ports) > page
                  exec busybox httpd -f -p $TOLVO_LISTEN_HOST:$TOLVO_PORT_WEB";
    let id = api
        .submit(&merged(&shell(script), &json!({"bundle": api.upload(&[("a", "")]).await, "ports": ["web"]})))
        .await;

    let mut connection =
        eventually(async || api.connect(&id, "web").await.map_err(|error| error.to_string())).await;
    connection.write_all(b"GET /page HTTP/1.0\r\n\r\n").await.unwrap();
    let mut reply = String::new();
    connection.read_to_string(&mut reply).await.unwrap();
    assert!(reply.ends_with("\r\n\r\n127.0.0.1 -\n"), "{reply}");
    api.stop(&id).await;
}
