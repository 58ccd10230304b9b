//! Tests the framing of replies, and the file channel, against a real bash.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use super::{
    SHARED_FUNCTIONS,
    script::{Script, without_comments},
};
use crate::{
    testing::reply,
    transport::{
        Account, FileChangeKind, FileChannel, LastRecord, LocalShell, Reply, Scan, SchedulerScripts,
        ShellTransport, StatusSummary, Transport,
    },
};

fn new_script() -> Script {
    Script::new(&without_comments(SHARED_FUNCTIONS), "jobs")
}

fn run_bash(input: &str) -> Vec<u8> {
    let mut bash = Command::new("bash").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    bash.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    bash.wait_with_output().unwrap().stdout
}

#[test]
fn replies_are_exact_whatever_the_login_scripts_print() {
    let awkward = "'\"$$ $(id) `id` \\ !x\n\t\u{1}\u{1b}\u{7f}é *";
    let mut script = new_script();
    script.add_command_with_reply(["printf", "%s\\377", awkward]);
    script.add_command_with_reply(["sh", "-c", "cat; echo no >&2; exit 3"]);

    let output = run_bash(&format!("printf 'WELCOME\\nquota: 3%%'; trap 'echo bye' EXIT\n{}", script.text()));

    let first = Reply { stdout: [awkward.as_bytes(), &[0xff]].concat(), ..Reply::default() };
    assert_eq!(script.parse_replies(&output), Some(vec![first, reply(3, "", "no")]));
}

#[test]
fn truncated_output_gives_no_replies() {
    let mut script = new_script();
    script.add_command_with_reply(["echo", "row"]);
    let output = run_bash(&script.text());

    for length in 0..output.len() {
        assert_eq!(script.parse_replies(&output[..length]), None, "{length}");
    }
}

#[test]
fn a_truncated_script_does_nothing() {
    let mut script = new_script();
    script.add_command_with_reply(["echo", "ran"]);
    let text = script.text();

    assert_eq!(run_bash(&format!("exec 2>&-\n{}", &text[..text.len() - 20])), b"");
}

/// The gateway keeps the shell's input open and sends nothing, as when the network between them is cut.
#[test]
fn the_file_channels_shell_ends_by_itself_when_no_request_comes() {
    let mut script = new_script();
    script.define(include_str!("file_channel.sh"));
    script.add_command(["serve_requests", "0.1"]);

    let mut bash = Command::new("bash").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut input = bash.stdin.take().unwrap();
    input.write_all(script.text_followed_by_data().as_bytes()).unwrap();
    assert!(bash.wait().unwrap().success());
}

#[tokio::test]
async fn a_scan_reports_each_change_once_and_a_new_connection_reports_everything() {
    let job_dir = tempfile::tempdir().unwrap();
    let scripts = SchedulerScripts { login_host: "", wrapper_hooks: "", submit_program: None };
    let transport = ShellTransport::new(LocalShell::new(None), scripts, job_dir.path().display().to_string());
    let mut channel = transport.file_channel(Account::Gateway);
    channel.watch(["tolvo-a", "tolvo-b"].map(|name| name.parse().unwrap()).into());

    let write =
        |name: &str, text: &str| std::fs::write(job_dir.path().join("tolvo-a").join(name), text).unwrap();
    let scan = async |channel: &mut Box<dyn FileChannel>| -> Vec<FileChangeKind> {
        let changes = channel.scan(&[Scan::Starts, Scan::Statuses, Scan::AllSizes]).await.unwrap();
        assert!(changes.iter().all(|change| change.attempt.as_str() == "tolvo-a"));
        changes.into_iter().map(|change| change.kind).collect()
    };
    let status = |version: &str, last_record| {
        FileChangeKind::Status(StatusSummary { version: version.to_owned(), last_record })
    };

    std::fs::create_dir(job_dir.path().join("tolvo-a")).unwrap();
    assert_eq!(scan(&mut channel).await, []);
    write("status", "start 0 1\n");
    assert_eq!(scan(&mut channel).await, [status("0:10", LastRecord::Start)]);
    assert_eq!(scan(&mut channel).await, []);

    for log in ["log", "log.1", "log@0000000000262144"] {
        write(log, "text");
        assert_eq!(scan(&mut channel).await, [FileChangeKind::Output], "{log}");
    }
    write("status", "start 0 1\nexit 2 0 4\n");
    write("scheduler.log", "killed");
    let ended = || [status("1:21", LastRecord::End), FileChangeKind::Notices { size: 6 }];
    assert_eq!(scan(&mut channel).await, ended());

    channel.disconnect();
    assert_eq!(scan(&mut channel).await, Vec::from_iter(ended().into_iter().chain([FileChangeKind::Output])));
    channel.watch(Default::default());
    write("log", "more text");
    assert_eq!(scan(&mut channel).await, []);
}
