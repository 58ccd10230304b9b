//! Conformance cases for the files that follow a job: inputs, checkpoints and built environments.

use serde_json::{Value, json};

use super::Target;
use crate::merged;

fn job(target: &impl Target, script: &str, fields: Value) -> Value {
    merged(&target.shell(script), &fields)
}

pub async fn inputs_are_in_place(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");
    let large = "0123456789abcdef".repeat(300_000);
    api.put_data_set("corpus", &[("a b/$(x).txt", "first\n"), ("large", &large), ("old", "")]).await;

    // The reader is submitted before its source has ended, and before the data set changes.
    let source = json!({"matrix": {"RATE": ["slow", "fast"]}, "outputs": ["out"]});
    let source = api
        .submit(&job(
            target,
            "mkdir out; echo $RATE > out/rate",
            merged(&source, &json!({"bundle": api.upload(&[("a", "")]).await})),
        ))
        .await;
    let inputs = json!({"inputs": ["data:corpus=in/data", format!("job:{source}=sweep")], "outputs": ["*"]});
    let script = "cat in/data/a*/*; wc -c < in/data/large; cat sweep/*/out/rate; grep -c '\"RATE\"' sweep/tasks.json; echo new >> sweep/0/out/rate";
    let reader = api.submit(&job(target, script, inputs)).await;
    api.put_data_set("corpus", &[("a b/$(x).txt", "second\n"), ("large", &large)]).await;
    assert_eq!(
        api.full_log_text(&reader).await,
        "first\n4800000\nslow\nfast\n2\n",
        "{:#}",
        api.job(&reader).await
    );
    assert_eq!(api.outputs(&reader).await.1, [""; 0]);

    let inputs = json!({"inputs": ["data:corpus=in", format!("job:{source}=.")]});
    let (_, log) = api.run(&job(target, "ls in/; cat in/a*/* 0/out/rate; wc -c < in/large", inputs)).await;
    assert_eq!(log, "a b\nlarge\nsecond\nslow\n4800000\n");
}

pub async fn a_checkpoint_reaches_retries_and_reruns(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");
    let script = "mkdir -p ckpt; echo $TOLVO_ATTEMPT >> ckpt/attempts; ls; touch scratch; cat ckpt/attempts; [ $(wc -l < ckpt/attempts) -ge 2 ]";
    let fields = json!({"checkpoint": ["ckpt/"], "retry": {"max": 1, "when": ["exit_code"]}});
    let (id, log) = api.run(&job(target, script, fields)).await;
    assert_eq!(log, "ckpt\n1\n2\n");

    let copy = api.post(&format!("jobs/{id}/rerun"), &json!({"resume": true})).await.expect(201);
    assert_eq!(api.full_log_text(copy["id"].as_str().unwrap()).await, "ckpt\n1\n2\n1\n");
}

pub async fn setup_runs_before_the_command(target: &impl Target) {
    let _gateway = target.site().start().await;
    let api = target.site().api("ada");
    let bundle = api.upload(&[("greet.in", "#!/bin/sh\necho \"hello $1\"")]).await;
    let setup = json!({"bundle": bundle, "setup": "cp greet.in \"$TOLVO_ENV/bin/greet\""});
    let (_, log) = api.run(&job(target, "greet '$HOME'", setup)).await;
    assert!(log.ends_with("hello $HOME\n"), "{log}");

    let id = api
        .submit(&job(target, "echo it ran", json!({"setup": "echo no compiler; false; echo went on"})))
        .await;
    api.wait_for_failure(&id, "environment").await;
    let log = api.full_log_text(&id).await;
    assert!(log.contains("no compiler") && !log.contains("went on") && !log.contains("it ran"), "{log}");
}
