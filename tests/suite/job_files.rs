//! Job files, plans and imports, through the `tolvo` program and the REST API.

use std::fs;

use reqwest::Method;
use serde_json::{Value, json};
use tolvo_model::{ByteSize, Timespan};
use tolvo_tests::{Reply, sample_job_path};

use crate::{logged_in_cli, site, tolvo_cli};

/// For each sample that must be refused, a part of the error message, with its line number.
const EXPECTED_ERRORS: [(&str, &str); 6] = [
    (
        "k8s-accelerator-request-differs.yaml",
        "line 15: spec.template.spec.containers[0].resources.requests.habana.ai/gaudi: the request is 2 and the limit 4",
    ),
    (
        "k8s-memory-in-millibytes.yaml",
        "line 16: spec.template.spec.containers[0].resources.limits.memory: `512m` is 0.512 bytes",
    ),
    ("pbs-select-and-nodes.pbs", "line 4: -l select: cannot be given together with `-l nodes`"),
    ("pbs-torque-unequal-nodes.pbs", "line 3: -l nodes: the parts of `1:ppn=2:bigmem+3:ppn=16` differ"),
    (
        "slurm-shell-variable.sbatch",
        "line 4: --cpus-per-task: `${CORES}` is not a whole number from 1; shell variables",
    ),
    (
        "slurm-underscore-option.sbatch",
        "line 4: --cpus_per_task: sbatch has no such option; did you mean `--cpus-per-task`?",
    ),
];

/// Expands one item of an index list, such as `3`, `1-9` or `1-9:2`.
fn expand_indices(item: &str) -> Vec<usize> {
    let numbers: Vec<usize> = item.split(['-', ':']).map(|number| number.parse().unwrap()).collect();
    let first = numbers[0];
    let last = numbers.get(1).copied().unwrap_or(first);
    let step = numbers.get(2).copied().unwrap_or(1);
    (first..=last).step_by(step).collect()
}

/// Converts a spec to the fields that `tests/jobs/expected.json` uses.
fn summarize_spec(spec: &Value) -> Value {
    let resources = &spec["resources"];
    let accelerator = &spec["resources"]["accelerator"];

    let memory = resources["memory"].as_str().map(|size| size.parse::<ByteSize>().unwrap().bytes());
    let walltime = resources["time"].as_str().map(|time| time.parse::<Timespan>().unwrap().whole_secs());
    let indices: Option<Vec<usize>> =
        spec["array"]["indices"].as_str().map(|list| list.split(',').flat_map(expand_indices).collect());

    json!({
        "name": spec["name"],
        "image": spec["image"],
        "queue": spec["placement"]["queue"],
        "nodes": resources["nodes"],
        "tasks_per_node": resources["tasks_per_node"],
        "cpus_per_task": resources["cpus_per_task"],
        "memory_bytes_per_node": memory,
        "walltime_seconds": walltime,
        "accelerator_kind": accelerator["kind"],
        "accelerator_model": accelerator["model"],
        "accelerator_count_per_node": accelerator["count"],
        "mig_profile": accelerator["mig"],
        "array_indices": indices,
        "array_max_parallel": spec["array"]["max_parallel"],
    })
}

#[tokio::test]
async fn every_sample_converts_to_the_expected_spec_or_error_without_a_gateway() {
    let site = site();
    let tolvo = tolvo_cli(&site);
    let copy = site.directory().join("copy.txt").display().to_string();
    let spec_of = async |file: &str| {
        let output = tolvo.run(&["convert", file, "--json"]).await.expect(0);
        serde_json::from_str::<Value>(&output).unwrap()["spec"].take()
    };
    let samples: Value =
        serde_json::from_slice(&fs::read(sample_job_path("expected.json")).unwrap()).unwrap();
    for (name, expected) in samples.as_object().unwrap() {
        let converted = tolvo.run(&["convert", &sample_job_path(name)]).await;
        if expected["refuse"].is_string() {
            let (_, message) = EXPECTED_ERRORS.iter().find(|(refused, _)| refused == name).unwrap();
            assert!(converted.expect(1).is_empty(), "{name}: {}", converted.stderr);
            assert!(converted.stderr.contains(message), "{name}: {}", converted.stderr);
            continue;
        }

        let spec = spec_of(&sample_job_path(name)).await;
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(summarize_spec(&spec).get(key), Some(value), "{name}: {key}");
        }

        let from_windows =
            format!("\u{feff}{}", fs::read_to_string(sample_job_path(name)).unwrap().replace('\n', "\r\n"));
        for equivalent in [converted.expect(0), from_windows] {
            fs::write(&copy, &equivalent).unwrap();
            assert_eq!(spec_of(&copy).await, spec, "{equivalent}");
        }
    }
}

#[tokio::test]
async fn flags_override_a_file_and_let_it_run_under_another_scheduler() {
    let site = site();
    let _gateway = site.start().await;
    let tolvo = logged_in_cli(&site, "ada");

    let file = site.directory().join("job").display().to_string();
    fs::write(&file, "#SBATCH -p gpu -t 5 --export=A=1,B=1\r\necho $A $B $1 $SLURM_JOB_ID").unwrap();
    let refusal = tolvo.run(&["run", &file]).await.stderr;
    assert!(refusal.contains("has no slurm cluster"), "{refusal}");
    assert!(refusal.contains("--any-cluster"), "{refusal}");
    for placement_flags in [&["--any-cluster"][..], &["--cluster", "here"], &["--scheduler", "local"]] {
        let run = tolvo.run(&[&["run", &file, "-e", "B=2"], placement_flags, &["--", "c"]].concat()).await;
        assert_eq!(run.expect(0), "1 2 c\n");
        assert!(run.stderr.contains("line 1: the partition `gpu`"), "{}", run.stderr);
        assert!(run.stderr.contains("line 2: the script uses `$SLURM_JOB_ID`"), "{}", run.stderr);
    }

    let job = &site.api("ada").get("jobs").await.expect(200)["items"][0];
    assert_eq!(job["name"], "job");
    assert_eq!(job["warnings"][1]["line"], 2);
    assert_eq!(job["allocated"]["time"], "5m");
    assert_eq!(site.api("vic").job(job["id"].as_str().unwrap()).await["warnings"], json!([]));
    assert!(tolvo.run(&["run", "hostname"]).await.stderr.contains("put `--` before it"));
}

#[tokio::test]
async fn a_plan_shows_every_pool_and_submits_nothing() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");
    let tolvo = logged_in_cli(&site, "ada");

    let plan = api
        .post_file("plans", "command: [board-test]\nresources: {accelerator: fpga, cpus_per_task: 0.5}")
        .await
        .expect(200);
    let [best, other] = &plan["candidates"].as_array().unwrap()[..] else { panic!("{plan:#}") };
    assert_eq!(best["pool"], "board");
    assert_eq!(best["verdict"], "now");
    assert_eq!(best["granted"]["cpus"], 1);
    assert_eq!(other["verdict"], "never");
    assert_eq!(other["reasons"][0]["code"], "kind");
    assert_eq!(other["granted"], Value::Null);
    assert!(best["native_job"].as_str().unwrap().contains("board-test"));
    assert!(plan["spec"]["resources"]["memory"].is_null());
    assert_eq!(plan["warnings"][0]["code"], "rounded_up");
    assert_eq!(plan["warnings"][0]["line"], 2);

    let table = tolvo.run(&["plan", "--cpus", "2", "--", "true"]).await.expect(0);
    assert!(table.contains("here/cpu"), "{table}");
    assert!(table.contains("2Gi (default)"), "{table}");

    let refused = tolvo.run(&["plan", "--accelerator", "gaudi", "--", "true"]).await;
    assert!(refused.expect(1).contains("never"));
    assert!(refused.stderr.contains("no pool can run"));
    assert_eq!(api.get("jobs").await.expect(200)["items"], json!([]));
}

#[tokio::test]
async fn a_job_file_can_be_a_request_body_and_its_errors_have_line_numbers() {
    let site = site();
    let _gateway = site.start().await;
    let api = site.api("ada");

    assert_eq!(api.full_log_text(&api.submit_file("command: [echo, 007]").await).await, "007\n");
    for (content, status, code, line) in [
        (Vec::from("#!/bin/sh\n\n#SBATCH --array=9-1\ntrue"), 422, "invalid_spec", json!(3)),
        ("command: [a]\nresources:\n  cpus_per_task: 999".into(), 422, "cannot_run", json!(3)),
        (b"#!/bin/sh\n\xff".into(), 422, "invalid_spec", json!(2)),
        (vec![b'#'; (1 << 20) + 1], 413, "too_large", Value::Null),
    ] {
        assert_eq!(api.post_file("jobs", content).await.problem(status, code)["errors"][0]["line"], line);
    }

    let import = async |body: Value| Reply::to(api.request(Method::POST, "imports").json(&body)).await;
    let request = json!({
        "content": "#PBS -l nodes=2 -z\ntrue",
        "filename": "a.pbs",
        "overrides": {"resources": {"accelerator": "gpu"}},
    });
    let imported = import(request).await.expect(200);
    assert_eq!(imported["spec"]["name"], "a.pbs");
    assert_eq!(imported["spec"]["resources"]["nodes"], 2);
    assert_eq!(imported["warnings"][0]["line"], 1);

    let misspelled = json!({"contnet": "", "overrides": {"nmae": ""}});
    let errors = import(misspelled).await.problem(400, "invalid_request")["errors"].to_string();
    assert!(errors.contains("overrides.nmae"), "{errors}");
    assert!(errors.contains("did you mean `content`"), "{errors}");
}
