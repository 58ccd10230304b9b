//! The `tolvo` command line: its output, exit codes, signals and logins.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt};

use rustix::process::Signal;
use serde_json::Value;
use tolvo_tests::Site;

use crate::{LOCAL_CLUSTER, logged_in_cli, site, tolvo_cli, wait_for_file};

#[tokio::test]
async fn run_prints_only_the_jobs_output_and_exits_with_its_exit_code() {
    let site = site();
    let gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");

    let run = tolvo.run(&["run", "--accelerator", "fpga", "--", "sh", "-c", r"printf 'a\377'; exit 3"]).await;
    assert_eq!(run.code, Some(3));
    assert_eq!(&run.stdout[..], &b"a\xff"[..]);
    assert!(run.stderr.contains("failed on here/board"), "{}", run.stderr);
    assert_eq!(tolvo.run(&["run", "--", "echo", "hi"]).await.expect(0), "hi\n");

    let exits_on_term = "trap 'exit 0' TERM; sleep 60 & wait";
    tolvo.run(&["run", "--time", "3s", "--", "sh", "-c", exits_on_term]).await.expect(125);

    let refused = tolvo.run(&["run", "--accelerator", "gaudi:8", "--", "true"]).await;
    assert!(refused.expect(125).is_empty(), "{}", refused.stderr);
    assert!(refused.stderr.contains("Available accelerators"), "{}", refused.stderr);

    gateway.stop().await;
    let unreachable = tolvo.run(&["ls"]).await;
    assert_eq!(unreachable.code, Some(1), "{unreachable:?}");
    assert!(unreachable.stderr.contains("Check that the gateway is running"), "{unreachable:?}");
}

#[tokio::test]
async fn errors_name_flags_or_a_files_lines_and_give_each_reason_once() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");

    let unknown = tolvo.run(&["submit", "--cluster", "nowhere", "--", "true"]).await;
    unknown.expect(1);
    assert!(unknown.stderr.contains("--cluster"), "{unknown:?}");
    assert!(!unknown.stderr.contains("placement."), "{unknown:?}");

    let too_many = ["--cpus", "999", "--", "true"];
    let plan = tolvo.run(&[&["plan", "--json"][..], &too_many].concat()).await.expect(1);
    let plan: Value = serde_json::from_str(&plan).unwrap();
    let reason = plan["candidates"][0]["reasons"][0]["message"].as_str().unwrap();

    let refused = tolvo.run(&[&["submit"][..], &too_many].concat()).await;
    assert_eq!(refused.stderr.matches(reason).count(), 1, "{refused:?}");
    assert!(refused.stderr.contains("--cpus"), "{refused:?}");
    assert!(!refused.stderr.contains("resources."), "{refused:?}");

    let planned = tolvo.run(&[&["plan"][..], &too_many].concat()).await;
    assert!(planned.expect(1).contains(reason), "{planned:?}");
    assert!(!planned.stderr.contains(reason), "{planned:?}");

    let file = b"command: [a]\nresources:\n  memory: lots\n";
    let invalid = tolvo.run_with_input(&["submit", "-"], file).await;
    assert!(invalid.stderr.contains("line 3: resources.memory: "), "{invalid:?}");
}

#[tokio::test]
async fn job_commands_accept_a_printed_id_and_print_tables_or_json() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");

    let submit =
        ["submit", "--name", "a\u{1b}[2Jb", "--label", "k=v", "--idempotency-key", "once", "--", "seq", "3"];
    let printed = tolvo.run(&submit).await.expect(0);
    let id = printed.trim_end();
    assert_eq!(tolvo.run(&submit).await.expect(0), printed);
    assert_eq!(tolvo.run(&["logs", "-f", id]).await.expect(0), "1\n2\n3\n");
    assert_eq!(tolvo.run(&["wait", id]).await.expect(0), "");
    assert_eq!(tolvo.run(&["logs", "--tail", "1", id]).await.expect(0), "3\n");

    for command in [&["ls", "--state", "succeeded,failed", "--label", "k=v"][..], &["show", id]] {
        let table = tolvo.run(command).await.expect(0);
        assert!(table.contains(&id[10..]), "{table}");
        assert!(table.contains("here/cpu"), "{table}");
        assert!(!table.contains('\u{1b}'), "{table}");
    }

    assert!(tolvo.run(&["clusters"]).await.expect(0).contains("fpga:arria10:1"));
    assert!(tolvo.run(&["ls", "--cluster", "her"]).await.stderr.contains("no cluster her; it has here"));
    assert_eq!(tolvo.run(&["ls", "--cluster", "here", "--state", "failed"]).await.stderr, "");
    assert!(tolvo.run(&["cancel", id]).await.stderr.contains("had already succeeded"));

    site.api("ada").wait_until(id, |job| job["state"] == "succeeded").await;
    for (command, pointer, expected) in [
        (&["show", id][..], "/id", id),
        (&["wait", id], "/state", "succeeded"),
        (&["cancel", id], "/id", id),
        (&["logs", id], "/text", "1\n2\n3\n"),
        (&["ls"], "/items/0/id", id),
        (&["clusters"], "/items/0/name", "here"),
    ] {
        let output = tolvo.run(&[command, &["--json"]].concat()).await.expect(0);
        let document: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(document.pointer(pointer).unwrap(), expected, "{command:?}");
    }

    let timed = tolvo.run(&["submit", "--time", "7m", "--priority", "3", "--", "true"]).await.expect(0);
    let shown = tolvo.run(&["show", timed.trim()]).await.expect(0);
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(shown.contains("time 7m priority 3"), "{shown}");
}

#[tokio::test]
async fn ctrl_c_detaches_unless_asked_to_cancel() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let api = site.api("ada");

    for (flags, is_cancelled) in [(&["run"][..], false), (&["run", "--cancel-on-exit"], true)] {
        let mut run =
            tolvo.spawn(&[flags, &["--", "sh", "-c", "echo $TOLVO_JOB_ID; exec sleep 300"]].concat());
        let id = run.next_line().await.trim_end().to_owned();
        run.signal(Signal::INT);
        let run = run.finish().await;
        run.expect(130);
        assert_eq!(run.stderr.contains(&format!("tolvo logs -f {id}")), !is_cancelled, "{}", run.stderr);
        assert_eq!(api.job(&id).await["cancel_requested"], is_cancelled);
        tolvo.run(&["cancel", &id]).await.expect(0);
        tolvo.run(&["wait", &id]).await.expect(125);
    }
}

#[tokio::test]
async fn run_survives_a_kill_of_the_gateway_and_its_private_redis() {
    let site = site();
    let tolvo = logged_in_cli(&site, "ada");
    let gate = site.directory().join("gate");
    let gateway = tolvo.serve(&site).await;

    let script = format!("echo before; {}; echo after", wait_for_file(&gate));
    let mut run = tolvo.spawn(&["run", "--", "sh", "-c", &script]);
    assert_eq!(run.next_line().await, "before\n");

    gateway.signal(Signal::KILL);
    gateway.finish().await;
    fs::write(gate, "").unwrap();

    let gateway = tolvo.serve(&site).await;
    assert_eq!(run.finish().await.expect(0), "after\n");
    gateway.signal(Signal::TERM);
    gateway.finish().await.expect(0);
}

#[tokio::test]
async fn the_truncation_notice_of_a_long_log_goes_to_stderr() {
    let site = Site::new(&format!("[store]\nlog_limit = '64Ki'\n{LOCAL_CLUSTER}"), "here = {}");
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");

    let id = tolvo.run(&["submit", "--", "seq", "200000"]).await.expect(0);
    site.api("ada").full_log(id.trim_end()).await;
    let logs = tolvo.run(&["logs", id.trim_end()]).await;
    let printed = logs.expect(0);
    assert!(printed.starts_with("1\n"));
    assert!(printed.ends_with("\n200000\n"));
    assert!(!printed.contains("tolvo"));
    assert!(logs.stderr.contains("bytes were dropped"));
}

#[tokio::test]
async fn a_login_is_saved_privately_and_for_its_own_gateway_only() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = tolvo_cli(&site);

    assert!(tolvo.run(&["ls"]).await.stderr.contains("tolvo login"));
    tolvo.run(&["login", &site.url, "--token", "wrong"]).await.expect(1);

    let token = tolvo
        .run(&["admin", "token", "--config", site.config_file().to_str().unwrap(), "--user", "mel"])
        .await
        .expect(0);
    assert_eq!(token.lines().count(), 1);

    tolvo.run(&["login", &site.url, "--token", &token]).await.expect(0);
    let logins = fs::metadata(site.directory().join(".config/tolvo/logins.json")).unwrap();
    assert_eq!(logins.permissions().mode() & 0o777, 0o600);
    tolvo.run(&["ls"]).await.expect(0);

    let other_gateway = tolvo_cli(&site).with_env("TOLVO_URL", &crate::site().url).run(&["ls"]).await;
    assert!(other_gateway.stderr.contains("there is no token for"), "{}", other_gateway.stderr);
    let as_oz = tolvo_cli(&site).with_env("TOLVO_TOKEN", &site.api("oz").token.unwrap());
    assert!(as_oz.run(&["ls", "--project", "vision"]).await.stderr.contains("oz is in no project"));
    as_oz.run(&["ls"]).await.expect(0);
}

#[tokio::test]
async fn an_invalid_configuration_is_reported_before_any_port_opens() {
    let site = Site::new("[store]\nurll = 'x'", "");
    let file = site.config_file().display().to_string();
    let serve = tolvo_cli(&site).run(&["serve", "--config", &file]).await;
    serve.expect(1);
    assert!(serve.stderr.contains(&file));
    assert!(serve.stderr.contains("store.urll: unknown key; did you mean `url`?"));
    assert!(TcpStream::connect(site.url.trim_start_matches("http://")).is_err());
    assert!(!site.directory().join("data").exists());
}
