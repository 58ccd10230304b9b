//! Who may get into a running job, and the commands that do.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use tolvo_api::ExecQuery;
use tolvo_model::exec::{ExecOutput, ExecRequest};
use tolvo_tests::{Api, InsideJob, Program, Site, eventually, free_port, merged, ok_if};

use crate::{logged_in_cli, shell, site, tolvo_cli};

async fn start_job(site: &Site) -> String {
    let api = site.api("ada");
    let fields = json!({"name": "box", "bundle": api.upload(&[("code", "uploaded\n")]).await});
    api.submit(&merged(&shell("exec sleep 600"), &fields)).await
}

#[tokio::test]
async fn only_the_owner_and_a_token_made_for_it_get_in_and_each_connection_is_audited() {
    let site = site();
    let _gateway = site.start().await;
    let (api, mel) = (site.api("ada"), site.api("mel"));
    let id = mel.submit(&shell("exec sleep 600")).await;
    mel.wait_for_state(&id, "running").await;
    for user in ["ada", "vic"] {
        logged_in_cli(&site, user).run(&["exec", &id, "--", "true"]).await.expect(125);
    }
    let adas = start_job(&site).await;
    assert!(logged_in_cli(&site, "mel").run(&["shell", &adas]).await.stderr.contains("only its owner"));

    let tolvo = logged_in_cli(&site, "mel");
    let plain = tolvo.run(&["token", "create", "plain"]).await.expect(0);
    let pipeline = tolvo_cli(&site).with_env("TOLVO_URL", &site.url).with_env("TOLVO_TOKEN", plain.trim());
    for command in [&["exec", &id, "--", "true"][..], &["run", "-i", "--", "true"]] {
        assert!(pipeline.run(command).await.stderr.contains("--exec"), "{command:?}");
    }

    let token = tolvo.run(&["token", "create", "deep", "--exec"]).await.expect(0);
    let deep = Api::new(&site.url, Some(token.trim().to_owned()));
    let mut open =
        InsideJob::start(&deep, &id, &ExecQuery::default(), &ExecRequest::of_command(["cat"])).await;
    tolvo.run(&["token", "revoke", "deep"]).await.expect(0);
    assert!(
        matches!(open.next().await, Some(ExecOutput::Failed(reason)) if reason.contains("access has ended"))
    );

    let audit = api.items("audit").await;
    let allowed: Vec<_> =
        audit.iter().filter(|entry| entry["action"] == "exec" && entry["token"] == "deep").collect();
    assert_eq!(allowed.iter().map(|entry| &entry["target"]).collect::<Vec<_>>(), [&id]);
    mel.stop(&id).await;
    api.stop(&adas).await;
}

#[tokio::test]
async fn a_cluster_can_turn_exec_off() {
    let site = site();
    site.edit("kind = 'local'", "kind = 'local'\nexec = false");
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let id = start_job(&site).await;
    assert!(tolvo.run(&["exec", &id, "--", "true"]).await.stderr.contains("turned off"));
    assert!(tolvo.run(&["run", "-it", "--", "sh"]).await.stderr.contains("no interactive jobs"));
    site.api("ada").stop(&id).await;
}

#[tokio::test]
async fn standard_input_reaches_exec_and_run_with_i_and_is_otherwise_reported() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");
    let id = start_job(&site).await;
    assert_eq!(
        tolvo.run_with_input(&["exec", "box", "--", "cat", "code", "-"], b"typed").await.expect(0),
        "uploaded\ntyped"
    );
    assert_eq!(
        tolvo.run_with_input(&["shell", "last"], b"echo $TOLVO_JOB_ID; exit 4").await.expect(4).trim(),
        id
    );
    tolvo.run(&["exec", "box", "--", "no-such-program"]).await.expect(127);
    assert!(tolvo.run(&["exec", "box", "--node", "1", "--", "true"]).await.stderr.contains("--node"));
    site.api("ada").stop(&id).await;

    assert_eq!(
        tolvo.run_with_input(&["run", "-i", "--", "sh", "-c", "cat; exit 5"], b"hello").await.expect(5),
        "hello"
    );
    assert!(tolvo.run_with_input(&["run", "--", "cat"], b"hello").await.stderr.contains("`tolvo run -i`"));
    assert!(!tolvo.run_with_input(&["run", "--", "cat"], b"").await.stderr.contains("warning"));
    assert!(
        tolvo.run(&["run", "-i", "--array", "1-2", "--", "cat"]).await.stderr.contains("cannot be an array")
    );
}

#[tokio::test]
async fn files_and_directories_are_copied_in_both_directions() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada").with_working_directory(site.directory());
    let id = start_job(&site).await;
    site.create_directory("my data", &[("a", "1"), ("-sub/b c", "2"), ("run", "#!/bin/sh")]);
    fs::set_permissions(site.directory().join("my data/run"), fs::Permissions::from_mode(0o755)).unwrap();

    for (source, destination) in
        [("my data", "box:"), ("my data", "box:"), ("my data/a", "box:-renamed"), ("my data/-sub", "box:new")]
    {
        tolvo.run(&["cp", source, destination]).await.expect(0);
    }
    let listing = InsideJob::run(&api, &id, "find . -type f | LC_ALL=C sort").await.expect(0);
    assert_eq!(listing, "./-renamed\n./code\n./my data/-sub/b c\n./my data/a\n./my data/run\n./new/b c\n");

    for (source, destination) in
        [("box:my data", "back"), ("box:code", "back"), ("box:my data/run", "program")]
    {
        tolvo.run(&["cp", source, destination]).await.expect(0);
    }
    let read = |path| fs::read_to_string(site.directory().join(path)).unwrap();
    assert_eq!([read("back/-sub/b c"), read("back/code")], ["2", "uploaded\n"]);
    assert_ne!(fs::metadata(site.directory().join("program")).unwrap().permissions().mode() & 0o100, 0);

    for (source, destination, cause) in [
        ("box:missing", "program", "No such file"),
        ("program", "box:missing/", "not a directory"),
        ("a", "b", "exactly one"),
    ] {
        let refused = tolvo.run(&["cp", source, destination]).await;
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{refused:?}");
    }
    assert_eq!(read("program"), "#!/bin/sh");
    api.stop(&id).await;
}

#[tokio::test]
async fn openssh_runs_commands_forwards_a_port_and_carries_rsync() {
    let site = site();
    let _gateway = site.start().await;
    let id = start_job(&site).await;
    InsideJob::run(&site.api("ada"), &id, "true").await.expect(0);
    let config = site.directory().join("ssh-config").display().to_string();
    fs::write(&config, logged_in_cli(&site, "ada").run(&["ssh-config"]).await.expect(0)).unwrap();
    let program =
        |name| Program::new(name, &site).logged_in(&site, "ada").with_working_directory(site.directory());

    let finished = program("ssh")
        .run_with_input(&["-F", &config, "box.tolvo", "cat code -; echo errors >&2; exit 3"], b"typed")
        .await;
    assert_eq!((&*finished.expect(3), &*finished.stderr), ("uploaded\ntyped", "errors\n"));
    let with_terminal = program("ssh")
        .with_env("TERM", "vt100")
        .run(&["-F", &config, "-tt", &format!("node-0.{id}.tolvo"), "tty"])
        .await;
    assert!(with_terminal.expect(0).starts_with("/dev/pts/"), "{with_terminal:?}");

    site.create_directory("tree", &[("a/b", &"x".repeat(5_000_000))]);
    let remote_shell = format!("ssh -F {config}");
    program("rsync").run(&["-a", "-e", &remote_shell, "tree", "box.tolvo:"]).await.expect(0);
    program("rsync").run(&["-a", "-e", &remote_shell, "box.tolvo:tree/", "back"]).await.expect(0);
    assert_eq!(fs::metadata(site.directory().join("back/a/b")).unwrap().len(), 5_000_000);

    let (local, remote) = (free_port(), free_port());
    let forward = format!("{local}:localhost:{remote}");
    let _server = program("ssh").spawn(&[
        "-F",
        &config,
        "-L",
        &forward,
        "box.tolvo",
        &format!("exec busybox httpd -f -p 127.0.0.1:{remote}"),
    ]);
    let fetch = async || reqwest::get(format!("http://127.0.0.1:{local}/tree/a/b")).await?.text().await;
    eventually(async || {
        ok_if(fetch().await.map(|page| page.len()), |size| matches!(size, Ok(5_000_000))).map(drop)
    })
    .await;

    let refused =
        Program::new("ssh", &site).logged_in(&site, "mel").run(&["-F", &config, "box.tolvo", "true"]).await;
    assert!(refused.code == Some(255) && refused.stderr.contains("only its owner"), "{refused:?}");
    site.api("ada").stop(&id).await;
}
