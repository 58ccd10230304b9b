//! Jobs that read the outputs of other jobs.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};
use tolvo_tests::{Reply, merged};

use crate::{logged_in_cli, shell, site, wait_for_file};

const WORKFLOW: &str = "upload: code
jobs:
- name: sweep
  command: [sh, step.sh]
  matrix: {RATE: [1, 2, 3]}
  outputs: [score]
- name: report
  command: [sh, -c, 'cat runs/*/score runs/tasks.json > report; ls runs >> report']
  inputs: [{from: 'job:sweep', path: runs}]
  after: ['sweep:finished']
  outputs: [report]
";

#[tokio::test]
async fn a_workflow_file_names_its_upload_and_a_step_reads_every_task_of_an_array() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada");
    let step = "[ $RATE != 2 ] || exit 3; echo $((RATE * 10)) > score";
    let project = site.create_directory("project", &[("flow.yaml", WORKFLOW), ("code/step.sh", step)]);

    let file = format!("{project}/flow.yaml");
    tolvo.run(&["plan", &file]).await.expect(0);
    let ids = tolvo.run(&["submit", &file]).await.expect(0);
    let (sweep, report) = ids.trim().split_once('\n').unwrap();
    assert_eq!(
        api.wait_for_state(report, "succeeded").await["spec"]["inputs"][0]["from"],
        format!("job:{sweep}")
    );

    let text = fs::read_to_string(api.outputs(report).await.0.path().join("report")).unwrap();
    let tasks_file = text
        .strip_prefix("10\n30\n")
        .and_then(|rest| rest.strip_suffix("0\n1\n2\ntasks.json\n"))
        .expect(&text);
    let tasks: Value = serde_json::from_str(tasks_file).unwrap();
    assert_eq!(tasks[1], json!({"index": 1, "state": "failed", "exit_code": 3, "parameters": {"RATE": "2"}}));

    tolvo.run(&["download", sweep, "--to", &project]).await.expect(0);
    assert_eq!(fs::read_to_string(format!("{project}/tasks.json")).unwrap(), tasks_file);

    let refusal = api.post_file("workflows", WORKFLOW).await.problem(422, "invalid_spec");
    assert_eq!(
        (&refusal["errors"][0]["field"], &refusal["errors"][0]["line"]),
        (&json!("upload"), &json!(1))
    );
}

#[tokio::test]
async fn a_job_never_starts_without_its_input_and_that_input_cannot_be_removed_under_it() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let reading = |source: &str| merged(&shell("cat in/a"), &json!({"inputs": [format!("job:{source}=in")]}));
    let with_output = |script| merged(&shell(script), &json!({"outputs": ["a"]}));

    let (without_outputs, _) = api.run(&shell("true")).await;
    let refusal = api.post_job(&reading(&without_outputs)).await.problem(422, "invalid_spec");
    assert_eq!(refusal["errors"][0]["field"], "inputs[0].from");

    let (wrote_nothing, _) = api.run(&with_output("true")).await;
    let failed = api.wait_for_failure(&api.submit(&reading(&wrote_nothing)).await, "rejected").await;
    assert!(
        failed["failure"]["message"].as_str().unwrap().contains("no file of that job matches"),
        "{failed:#}"
    );

    let (source, _) = api.run(&with_output("echo kept > a")).await;
    let gate = site.directory().join("gate");
    let blocker = api.submit(&shell(&wait_for_file(&gate))).await;
    let reader = api.submit(&merged(&reading(&source), &json!({"after": [blocker]}))).await;
    let remove = async || Reply::to(api.request(Method::DELETE, &format!("jobs/{source}/outputs"))).await;
    remove().await.problem(409, "in_use");
    fs::write(gate, "").unwrap();
    api.wait_for_state(&reader, "succeeded").await;
    assert_eq!(api.full_log_text(&reader).await, "kept\n");

    remove().await.expect(200);
    let failed = api.wait_for_failure(&api.submit(&reading(&source)).await, "rejected").await;
    assert!(
        failed["failure"]["message"].as_str().unwrap().contains("expired, or were removed"),
        "{failed:#}"
    );
}
