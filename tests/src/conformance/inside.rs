//! Conformance cases for looking into a running job.

use std::fs;

use serde_json::json;
use tolvo_api::ExecQuery;
use tolvo_model::exec::{ExecInput, ExecOutput, ExecRequest, Terminal, TerminalSize};

use super::{Target, download_files};
use crate::{InsideJob, eventually, merged, ok_if};

pub async fn commands_and_a_terminal_reach_a_running_job(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");
    let fields =
        json!({"bundle": api.upload(&[("code", "uploaded\n")]).await, "env": {"COLOUR": "it's $red"}});
    let id = api.submit(&merged(&target.shell("echo half > result; echo up; exec sleep 600"), &fields)).await;
    api.wait_for_log_text(&id, "up").await;

    let finished = InsideJob::run(
        &api,
        &id,
        r#"cat code; echo "$COLOUR $TOLVO_JOB_ID"; [ -t 1 ] || echo errors >&2; exit 7"#,
    )
    .await;
    assert_eq!((finished.expect(7), &*finished.stderr), (format!("uploaded\nit's $red {id}\n"), "errors\n"));

    // There are more bytes than all the buffers on the way can hold.
    let bytes: Vec<u8> = (0..12_000_000_u32).map(|position| (position % 257) as u8).collect();
    let cat = InsideJob::start(&api, &id, &ExecQuery::default(), &ExecRequest::of_command(["cat"])).await;
    assert!(cat.finish(&bytes).await.stdout == bytes);

    let terminal = Terminal { name: "vt220".to_owned(), size: TerminalSize { columns: 91, rows: 33 } };
    let request = ExecRequest { terminal: Some(terminal), ..ExecRequest::of_command(["sh"]) };
    let mut shell = InsideJob::start(&api, &id, &ExecQuery::default(), &request).await;
    let await_size =
        |size| format!("until [ \"$(stty size)\" = '{size}' ]; do sleep 0.1; done; echo $TERM$((6 * 7))\r");
    shell.type_and_expect(&await_size("33 91"), "vt22042").await;
    shell.send(ExecInput::Resize(TerminalSize { columns: 120, rows: 40 })).await;
    shell.type_and_expect(&await_size("40 120"), "vt22042").await;
    shell.type_and_expect("sh -c 'echo $((6 * 8)); exec sleep 500'\r", "48").await;
    shell.type_and_expect("\x03", "\n").await;
    shell.type_and_expect("echo $((6 * 9))\r", "54").await;
    drop(shell);

    let directory = tempfile::tempdir().unwrap();
    assert_eq!(download_files(&api, &id, &["result"], directory.path()).await, [""; 0]);
    assert_eq!(fs::read_to_string(directory.path().join("result")).unwrap(), "half\n");
    let has_memory =
        |samples: &serde_json::Value| samples["nodes"][0]["usage"]["peak_memory_bytes"].as_u64() > Some(0);
    eventually(async || ok_if(api.get(&format!("jobs/{id}/samples")).await.expect(200), has_memory)).await;

    let mut waiting =
        InsideJob::start(&api, &id, &ExecQuery::default(), &ExecRequest::of_command(["sleep", "500"])).await;
    assert_eq!(api.job(&id).await["state"], "running");
    api.stop(&id).await;
    while let Some(message) = waiting.next().await {
        assert_ne!(message, ExecOutput::Exit(0));
    }
    assert!(api.job(&id).await["attempts"][0]["nodes"].is_string());
}

pub async fn an_interactive_job_ends_with_its_command_or_its_connection(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");
    let spec = merged(&target.shell("cat; exit 3"), &json!({"interactive": true}));
    let attach = async |id: &str| {
        InsideJob::start(
            &api,
            id,
            &ExecQuery { attach: true, ..ExecQuery::default() },
            &ExecRequest::default(),
        )
        .await
    };

    let id = api.submit(&spec).await;
    assert_eq!(attach(&id).await.finish(b"hello\n").await.expect(3), "hello\n");
    assert_eq!(api.wait_for_failure(&id, "exit_code").await["exit_code"], 3);

    let id = api.submit(&spec).await;
    attach(&id).await.type_and_expect("hello\n", "hello").await;
    api.wait_until(&id, |job| job["finished_at"].is_string()).await;
}
