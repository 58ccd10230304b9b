//! Reading Tolvo's own job format.

use tolvo_model::Cause;

use super::*;

#[test]
fn text_stays_as_it_was_typed_and_numbers_may_be_quoted() {
    let spec_json = spec(
        "name: 2024\ncommand: [sleep, 1.10, no]\nenv: {SEED: 007, ON: yes, BIG: 1e3, X: .inf}\nresources: {cpus_per_task: '0.5', nodes: 010, accelerator: 'a100:2', whole_cores: yes}\n\
         native: {slurm: {nice: 5, hold: true, switches: 007}, kubernetes: {pod: {securityContext: {runAsUser: 5}}}}",
    );
    assert_eq!(
        (&spec_json["name"], &spec_json["command"]),
        (&json!("2024"), &json!(["sleep", "1.10", "no"]))
    );
    assert_eq!(spec_json["env"], json!({"SEED": "007", "ON": "yes", "BIG": "1e3", "X": ".inf"}));
    assert_eq!(
        spec_json["resources"],
        json!({"accelerator": {"kind": "gpu", "model": "a100", "count": 2}, "nodes": 10, "cpus_per_task": 0.5, "whole_cores": true})
    );
    assert_eq!(spec_json["native"]["slurm"], json!({"nice": 5, "hold": true, "switches": "007"}));
}

#[test]
fn the_content_decides_the_format() {
    let origin = |content| spec(content)["imported_from"].as_str().map(String::from);
    assert_eq!(origin("# note\nscript: |\n  #!/bin/sh\n  #SBATCH -c4\n  true"), None);
    assert_eq!(origin("{\"command\": [\"\\ud83d\\ude00\\/\"]}"), None);
    assert_eq!(origin("#!/bin/sh\nlabel: a"), None);
    assert_eq!(origin("\n#SBATCH -c4\n[ -d a ] || echo a: b").as_deref(), Some("slurm"));
    assert_eq!(origin("#PBS -N a\n#SBATCH -J a\ntrue").as_deref(), Some("slurm"));
    assert_eq!(spec("\n\n#!/bin/awk -f\n{}")["script"], "#!/bin/awk -f\n{}");
    assert_eq!(
        read_with(Import { content: "true", filename: Some("a/job.sh"), ..Import::default() })
            .unwrap()
            .spec
            .name
            .unwrap(),
        "job.sh"
    );
    for content in ["", "#!/bin/sh\n#SBATCH -c4\n", "Dear reader, this is no job."] {
        assert!(read(content).unwrap_err()[0].starts_with("line 1: "), "{content}");
    }
}

#[test]
fn every_error_comes_with_its_line() {
    assert_messages(
        &read("command: [a]\nresources:\n  memory: 16\n  tiem: 1h\nenv:\n  A-B: x\n").unwrap_err(),
        &[
            "line 3: resources.memory: `16` has no unit",
            "line 4: resources.tiem: unknown key; did you mean `time`?",
            "line 6: env.A-B: a variable's name",
        ],
    );
    assert_messages(&errors("command: [a"), &["not valid YAML"]);
    for (content, line) in [
        ("command: [a]\nenv:\n\tA: hunter2\n", 3),
        ("command: [a]\nname: a\nname: b", 3),
        ("command:\n- sh\n- ! grep hunter2", 3),
        ("command: [a]\nname: !include a", 2),
        ("command: [a]\n---\ncommand: [b]", 3),
    ] {
        let errors = read(content).unwrap_err();
        assert!(
            errors[0].starts_with(&format!("line {line}: ")) && !errors[0].contains("hunter2"),
            "{errors:?}"
        );
    }
}

#[test]
fn scalars_become_text_in_fields_that_hold_text() {
    let from_json = |tree| json!(crate::read_spec(tree, |_| Vec::new()).unwrap());
    assert_eq!(
        from_json(json!({"command": ["a"], "matrix": {"A": [1, true, "x"]}}))["matrix"],
        json!({"A": ["1", "true", "x"]})
    );
    let mut errors = Vec::new();
    let profile = crate::read_partial(
        json!({"env": {"A": 1, "B": true, "C": 0.1}, "resources": {"nodes": "2"}}),
        "p",
        &mut errors,
    );
    let flags = crate::read_overrides(json!({"name": "a", "resources": {"nodes": "2"}}), "f", &mut errors);
    assert_eq!(
        (json!(profile), json!(flags)),
        (json!({"env": {"A": "1", "B": "true"}, "resources": {"nodes": 2}}), json!({"name": "a"}))
    );
    assert_eq!(errors.iter().map(|error| &error.field).collect::<Vec<_>>(), ["p.env.C", "f.resources.nodes"]);
    let spec_json = spec("command: [a]\nresources: {whole_cores: 'off'}\nnative: {pbs: {own: 0.5}}");
    assert_eq!((&spec_json["resources"], &spec_json["native"]["pbs"]["own"]), (&Value::Null, &json!("0.5")));
}

#[test]
fn a_wrong_type_is_described_in_plain_words() {
    let message_for = |field: &str| {
        let tree = serde_json::from_str(&format!(r#"{{"command": ["a"], {field}}}"#)).unwrap();
        crate::read_spec(tree, |_| Vec::new()).unwrap_err().remove(0).message
    };
    for (field, expected) in [
        (r#""name": true"#, "a string, found true or false"),
        (r#""args": [null]"#, "a string, found null"),
        (r#""name": {}"#, "a string, found a map"),
        (r#""priority": 0.5"#, "a whole number, found a fraction"),
        (r#""placement": 1"#, "a map, found a number"),
        (r#""placement": {"on_site": 1}"#, "true or false, found a number"),
        (r#""resources": {"nodes": -1}"#, "a whole number that is not negative or huge, found integer `-1`"),
        (r#""native": {"kubernetes": {"pod": {"affinity": 1}}}"#, "a map, found a number"),
    ] {
        assert_eq!(message_for(field), format!("expected {expected}"), "{field}");
    }
}

#[test]
fn an_invalid_script_is_not_also_reported_as_missing() {
    assert_messages(&errors("script: [a]"), &["line 1: script: expected a string"]);
    assert_messages(&errors("name: [a]"), &["line 1: name: expected a string", "command: "]);
    assert_messages(&errors("# note\n- a"), &["line 2: expected a map"]);
    assert_messages(&errors("jobs: [{command: [a]}]"), &["line 1: this is a workflow"]);
}

#[test]
fn characters_pasted_from_a_web_page_are_pointed_out() {
    assert_messages(&errors("command: [a]\nname: \u{201c}a: b\u{201d}"), &["typographic quotes"]);
    assert!(crate::pasted_character_hint("a\nb:\u{a0}c", Some(2)).contains("no-break"));
    assert_eq!(crate::pasted_character_hint("a\nb:\u{a0}c", Some(1)), "");
}

#[test]
fn retry_accepts_every_cause_that_another_attempt_could_fix() {
    let is_refused =
        |cause: &&Cause| read(&format!("command: [a]\nretry: {{max: 1, when: [{cause}]}}")).is_err();
    let refused: Vec<_> = Cause::ALL.iter().filter(is_refused).map(|cause| cause.as_str()).collect();
    assert_eq!(refused, ["rejected", "dependency", "outputs", "other"]);
}

#[test]
fn a_field_written_like_its_flag_gets_a_hint() {
    for (field, advice) in [
        ("collect: [a]", "collect: in a spec, this field is called `outputs`"),
        ("memory: 1Gi", "memory: in a spec, this field is called `resources.memory`"),
        ("resources: {cpus: 1}", "resources.cpus: in a spec, this field is called `resources.cpus_per_task`"),
        ("placement: {pool_labels: {}}", "in a spec, this field is called `placement.labels`"),
        ("resources: {memory: 1}", "has no unit"),
        ("upload: .", "upload: names a directory on your machine"),
        ("retry: 2", "retry: expected a map such as `{max: 2}`"),
        ("retry: {max: a}", "retry.max: expected a whole number"),
        ("notify: [finished]", "such as `{when: [finished]}`"),
    ] {
        assert!(errors(&format!("command: [a]\n{field}"))[0].contains(advice), "{field}");
    }
}

#[test]
fn a_malformed_workflow_is_rejected_with_the_field_path() {
    let refusal =
        |content| Import { content, ..Import::default() }.read_workflow().unwrap_err()[0].to_string();
    assert!(refusal("jobs: [{command: [a]}]\nname: b").starts_with("jobs: a workflow is a list"));
    assert!(refusal("command: [a]\n---\nname: b").starts_with("line 3: jobs[1].command: "));
    assert_eq!(crate::workflow::read(json!({"jobs": {}})).unwrap_err()[0].field, "jobs");
}
