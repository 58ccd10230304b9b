//! Tests of the Job that an attempt becomes.

use serde_json::{Value, json};
use tolvo_backend::Launch;
use tolvo_formats::kubernetes::QUEUE_LABEL;
use tolvo_model::{identity::RunAs, record::WorkClaim};

use super::{SiteRules, StagingConfig, job};
use crate::names::{COLLECT_CONTAINER, JOB_CONTAINER, Owner, STAGE_CONTAINER};

/// Returns a launch of `spec` on one Gaudi node, under a Kueue queue.
pub(crate) fn launch(spec: Value) -> Launch {
    let job = json!({
        "id": "0000000000000001", "project": "vision", "user": "ada@example.org", "spec": spec,
        "warnings": [], "created_at": "2026-01-01T00:00:00Z",
    });
    let assignment = json!({
        "cluster": "eks", "pool": "gaudi", "image": "torch", "may_move": false, "ranks": 1, "user": "ada", "cpus_per_task": 0.5,
        "address": {"resource": "habana.ai/gaudi", "selector": {}},
        "access": {"namespace": {"namespace": "ns", "queue": "q"}},
        "granted": {
            "nodes": 1, "cpus": 0.5, "memory": "1000001B", "time": "1500ms",
            "accelerator": {"kind": "gaudi", "count": 8}, "extra": {"hugepages-2Mi": "42000Mi"},
        },
    });
    let job = serde_json::from_value(job).unwrap();
    let assignment = serde_json::from_value(assignment).unwrap();
    Launch::outline("tolvo-a".parse().unwrap(), job, 0, 1, assignment)
}

fn rendered(spec: Value) -> Value {
    render(&launch(spec))
}

fn render(launch: &Launch) -> Value {
    let staging = StagingConfig {
        cache_size: tolvo_backend::DEFAULT_CACHE_SIZE,
        checkpoint_interval: tolvo_model::Timespan::from_secs(600),
        image: "busybox".to_owned(),
        timeout: tolvo_model::Timespan::from_secs(60),
        collection_timeout: None,
        eviction_timeout: tolvo_model::Timespan::from_secs(120),
        cpus: None,
        memory: None,
    };
    job(launch, &Owner::new("store", &"eks".parse().unwrap()), &staging)
}

#[test]
fn a_job_runs_once_under_kueue_with_its_limit_on_the_pod() {
    let job = rendered(json!({"name": "secret plans", "command": ["true"]}));
    assert_eq!(job["metadata"]["labels"][QUEUE_LABEL], "q");
    assert_eq!(
        job["spec"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["backoffLimit", "template", "podReplacementPolicy"]
    );
    let pod = &job["spec"]["template"]["spec"];
    assert_eq!((&job["spec"]["backoffLimit"], &pod["activeDeadlineSeconds"]), (&json!(0), &json!(2)));
    let limits =
        json!({"cpu": "0.5", "memory": "1000001", "habana.ai/gaudi": "8", "hugepages-2Mi": "42000Mi"});
    assert_eq!(pod["containers"][0]["resources"], json!({"requests": limits, "limits": limits}));
    assert!(!job.to_string().contains("secret plans"));
}

#[test]
fn autoscalers_are_asked_to_leave_the_pod_alone() {
    let annotation = |spec| {
        rendered(spec)["spec"]["template"]["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"].take()
    };
    assert_eq!(annotation(json!({})), "true");
    let own = json!({"annotations": {"karpenter.sh/do-not-disrupt": "false"}});
    assert_eq!(annotation(json!({"native": {"kubernetes": own}})), "false");
}

#[test]
fn only_a_named_service_account_mounts_its_token() {
    for (account, has_token) in [("trainer", true), ("", false)] {
        let job = rendered(
            json!({"command": ["true"], "native": {"kubernetes": {"pod": {"serviceAccountName": account}}}}),
        );
        assert_eq!(job["spec"]["template"]["spec"]["automountServiceAccountToken"], has_token);
    }
}

#[test]
fn only_a_job_with_files_gets_helper_containers() {
    let names = |spec: Value| {
        let pod = rendered(spec)["spec"]["template"]["spec"].take();
        let all = ["initContainers", "containers"].into_iter().flat_map(|key| pod[key].as_array()).flatten();
        all.map(|container| container["name"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(names(json!({"command": ["a"]})), [JOB_CONTAINER]);
    assert_eq!(
        names(json!({"command": ["a"], "bundle": "0".repeat(64)})),
        [STAGE_CONTAINER, JOB_CONTAINER, COLLECT_CONTAINER]
    );
    let own = json!({"kubernetes": {"pod": {"initContainers": [{"name": "own"}]}}});
    assert_eq!(
        names(json!({"command": ["a"], "outputs": ["b"], "native": own})),
        [STAGE_CONTAINER, "own", JOB_CONTAINER, COLLECT_CONTAINER]
    );
}

#[test]
fn a_script_without_a_shebang_gets_a_shell() {
    let command = |script| {
        rendered(json!({"script": script, "args": ["$(X)"]}))["spec"]["template"]["spec"]["containers"][0]
            ["command"]
            .clone()
    };
    assert_eq!(command("#!/bin/awk -f\n"), json!(["/tolvo/script", "$$(X)"]));
    assert_eq!(command("echo\n"), json!(["/bin/sh", "/tolvo/script", "$$(X)"]));
}

#[test]
fn every_container_but_the_jobs_own_is_kept_from_all_devices() {
    let variable = json!({"name": "HABANA_VISIBLE_DEVICES", "value": "all"});
    let own = json!({"container": {"env": [variable]}, "pod": {"initContainers": [{"name": "own", "env": [variable]}]}});
    let job = rendered(json!({"command": ["a"], "outputs": ["b"], "native": {"kubernetes": own}}));

    let pod = &job["spec"]["template"]["spec"];
    for container in ["initContainers", "containers"].into_iter().flat_map(|key| pod[key].as_array().unwrap())
    {
        let variables = container["env"].as_array().unwrap().iter();
        let about_devices =
            variables.filter(|variable| variable["name"].as_str().unwrap().ends_with("_DEVICES"));
        let values: Vec<&Value> = about_devices.map(|variable| &variable["value"]).collect();
        let expected: &[&str] =
            if container["name"] == JOB_CONTAINER { &["void"] } else { &["void", "none"] };
        assert_eq!(values, expected, "{container}");
    }
}

fn with_defaults(defaults: Value, options: Value) -> Value {
    let rules = SiteRules { defaults: serde_json::from_value(defaults).unwrap(), ..SiteRules::default() };
    let job = rendered(json!({"command": ["a"], "outputs": ["b"], "native": {"kubernetes": options}}));
    rules.apply(job)["spec"]["template"].take()
}

#[test]
fn a_job_keeps_its_own_account_and_user_but_not_the_sites_labels() {
    let defaults =
        json!({"labels": {"team": "a"}, "service_account": "site", "security_context": {"runAsUser": 7}});
    let pod = json!({"serviceAccountName": "own", "securityContext": {"runAsUser": 8}});
    let template = with_defaults(defaults, json!({"labels": {"team": "b"}, "pod": pod}));
    assert_eq!(
        [&template["metadata"]["labels"]["team"], &template["spec"]["serviceAccountName"]],
        ["a", "own"]
    );
    assert_eq!(template["spec"]["securityContext"], json!({"runAsUser": 8}));
}

#[test]
fn an_image_that_is_declared_non_root_keeps_its_user_under_restricted() {
    let pod = json!({"securityContext": {"runAsNonRoot": true}});
    let template = with_defaults(json!({"security_level": "restricted"}), json!({"pod": pod}));
    let user_of = |index: usize| &template["spec"]["containers"][index]["securityContext"]["runAsUser"];
    assert_eq!([user_of(0), user_of(1)], [&Value::Null, &json!(1000)]);
    assert!(template["spec"]["securityContext"].get("fsGroup").is_none());
}

#[test]
fn a_pod_holds_its_only_copy_for_a_day_unless_kueue_would_run_it_again() {
    let mut launch = launch(json!({"command": ["a"], "outputs": ["b"]}));
    let hold_and_grace = |launch: &Launch| {
        let pod = render(launch)["spec"]["template"]["spec"].take();
        json!([pod["containers"][1]["command"][7], pod["terminationGracePeriodSeconds"]])
    };
    assert_eq!(hold_and_grace(&launch), json!(["60", 150]));
    launch.assignment.access = RunAs::Namespace { namespace: "ns".into(), queue: None };
    assert_eq!(hold_and_grace(&launch), json!(["86400", 150]));
    launch.assignment.work_claim = Some(WorkClaim { name: "work".into(), run_as_user: None });
    assert_eq!(hold_and_grace(&launch), json!(["30", null]));
}

#[test]
fn the_container_gets_its_device_claims() {
    let claims = json!([{"name": "board"}]);
    let job = rendered(json!({"command": ["a"], "native": {"kubernetes": {"claims": claims}}}));
    assert_eq!(job["spec"]["template"]["spec"]["containers"][0]["resources"]["claims"], claims);
}
