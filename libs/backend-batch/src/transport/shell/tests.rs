//! Tests the framing of replies against a real bash.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use super::{
    SHARED_FUNCTIONS,
    script::{Script, without_comments},
};
use crate::{testing::reply, transport::Reply};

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
