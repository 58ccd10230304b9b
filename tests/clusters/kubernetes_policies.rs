//! Tests of pods in namespaces with Pod Security, site defaults or injected sidecars.

use std::fs;

use serde_json::{Value, json};
use tolvo_tests::{Api, Program, conformance::Target, eventually, merged, ok_if};

use crate::kubernetes_bed::{IMAGE, Kubernetes};

async fn set_pod_security(bed: &Kubernetes, enforce: &str, warn: &str) {
    let prefix = "pod-security.kubernetes.io";
    let labels = format!("{prefix}/enforce={enforce} {prefix}/warn={warn}");
    bed.kubectl(&format!("label --overwrite namespace {} {labels}", bed.namespace)).await;
}

/// Runs a job that must succeed, and returns its log.
async fn log_of(api: &Api, spec: &Value) -> String {
    let id = api.submit(spec).await;
    api.wait_for_state(&id, "succeeded").await;
    api.full_log_text(&id).await
}

#[tokio::test]
async fn a_plain_job_with_files_runs_in_a_restricted_namespace() {
    let bed = Kubernetes::new().await;
    set_pod_security(&bed, "restricted", "restricted").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = "id -u; touch ~/cache && echo $USER; cat ../in > out";
    let files = json!({"bundle": api.upload(&[("in", "text")]).await, "workdir": "new", "outputs": ["out"]});
    let id = api.submit(&merged(&bed.shell(script), &files)).await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(api.full_log_text(&id).await, "1000\ntolvo\n");
    let (outputs, _) = api.outputs(&id).await;
    assert_eq!(fs::read_to_string(outputs.path().join("out")).unwrap(), "text");

    assert_eq!(bed.kubectl("get jobs -l tolvo/probe -o name").await, "");
}

#[tokio::test]
async fn jobs_stay_root_in_a_namespace_that_only_warns_about_restricted() {
    let bed = Kubernetes::new().await;
    set_pod_security(&bed, "baseline", "restricted").await;
    let _gateway = bed.site().start().await;
    assert_eq!(log_of(&bed.site().api("ada"), &bed.shell("id -u; chown 5 /home")).await, "0\n");
}

#[tokio::test]
async fn a_grant_names_the_level_of_a_namespace_that_gives_no_warning() {
    let bed = Kubernetes::with_grant(", pod_defaults.security_level = 'restricted'").await;
    set_pod_security(&bed, "restricted", "privileged").await;
    let _gateway = bed.site().start().await;
    assert_eq!(log_of(&bed.site().api("ada"), &bed.shell("id -u")).await, "1000\n");
}

#[tokio::test]
async fn a_job_that_needs_root_is_told_so() {
    let bed = Kubernetes::new().await;
    set_pod_security(&bed, "restricted", "restricted").await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");
    let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), bed.site()).logged_in(bed.site(), "ada");

    let with_context = |context: Value| {
        merged(&bed.shell("true"), &json!({"native": {"kubernetes": {"pod": {"securityContext": context}}}}))
    };
    let cases = [
        (api.submit(&bed.shell("mkdir /opt")).await, "exit_code", "needs_root"),
        (api.submit(&with_context(json!({"runAsUser": 0}))).await, "rejected", "needs_root"),
        (api.submit(&with_context(json!({"runAsNonRoot": true}))).await, "rejected", "needs_root"),
        (api.submit(&bed.shell("echo diverged; exit 3")).await, "exit_code", "exit_code"),
    ];
    for (id, cause, finding) in cases {
        api.wait_for_failure(&id, cause).await;
        api.wait_for_finding(&id, finding).await;
        let why = tolvo.run(&["why", &id]).await.expect(0);
        println!("{why}");
        assert_eq!(why.contains("root"), finding == "needs_root", "{why}");
    }
}

#[tokio::test]
async fn the_defaults_of_the_cluster_and_of_the_grant_reach_the_pod() {
    let bed = Kubernetes::with_grant(
        ", pod_defaults = { labels.team = 'vision', service_account = 'trainer', security_context.runAsUser = 2001 }",
    )
    .await;
    let class = &bed.namespace;
    let of_cluster = format!(
        "[clusters.eks.pod_defaults]
         labels = {{ team = 'nobody', site = 'east' }}
         annotations = {{ 'example.org/owner' = 'Research IT' }}
         priority_class = '{class}'
         security_context = {{ runAsUser = 2000, runAsGroup = 3000 }}
         [clusters.eks.pools]"
    );
    bed.site().edit("[clusters.eks.pools]", &of_cluster);
    bed.kubectl("create serviceaccount trainer").await;
    bed.kubectl(&format!("create priorityclass {class} --value=0")).await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let script = "id -u; id -g; ls /var/run/secrets 2>/dev/null; echo a > out";
    let id = api.submit(&merged(&bed.shell(script), &json!({"outputs": ["out"]}))).await;
    api.wait_for_state(&id, "succeeded").await;
    assert_eq!(api.full_log_text(&id).await, "2001\n3000\n");

    let pod = bed.object("pods", &id).await;
    for object in [&pod, &bed.object("jobs", &id).await] {
        let labels = &object["metadata"]["labels"];
        assert_eq!([&labels["team"], &labels["site"]], ["vision", "east"]);
    }
    assert_eq!(pod["metadata"]["annotations"]["example.org/owner"], "Research IT");
    assert_eq!([&pod["spec"]["serviceAccountName"], &pod["spec"]["priorityClassName"]], ["trainer", class]);
    bed.kubectl(&format!("delete priorityclass {class}")).await;
}

/// The test bed has no vendor's container runtime, so this checks the variables that those read.
#[tokio::test]
async fn a_job_cannot_select_devices_with_a_variable() {
    let bed = Kubernetes::new().await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let print_variables = bed.shell("echo ${NVIDIA_VISIBLE_DEVICES-unset} ${HABANA_VISIBLE_DEVICES-unset}");
    let env = json!({"NVIDIA_VISIBLE_DEVICES": "all", "HABANA_VISIBLE_DEVICES": "all"});
    let with = |accelerator: Option<&str>| {
        merged(&print_variables, &json!({"env": env, "resources": {"accelerator": accelerator}}))
    };
    let specs = [None, Some("1g.10gb"), Some("gaudi")].map(with);
    let logs = futures::future::join_all(specs.iter().map(|spec| log_of(&api, spec))).await;
    assert_eq!(logs, ["void none\n", "unset none\n", "void unset\n"]);
    assert!(api.plan(&specs[0]).await.to_string().contains("`NVIDIA_VISIBLE_DEVICES` is left out"));
}

/// Makes the cluster add a container to each pod of the namespace, as a service mesh does. It never exits by itself,
/// and it runs as a user that the job's containers cannot signal.
async fn inject_sidecars(bed: &Kubernetes) {
    let name = &bed.namespace;
    let sidecar = format!(
        "Object.spec.containers{{name: 'proxy', image: '{IMAGE}', command: ['sleep', '600'], \
         securityContext: Object.spec.containers.securityContext{{runAsUser: 1337}}}}"
    );
    let patch = format!("[JSONPatch{{op: 'add', path: '/spec/containers/0', value: {sidecar}}}]");
    let policy = json!({
        "reinvocationPolicy": "Never",
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        },
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    for (kind, spec) in
        [("MutatingAdmissionPolicy", policy), ("MutatingAdmissionPolicyBinding", json!({"policyName": name}))]
    {
        let version = "admissionregistration.k8s.io/v1beta1";
        bed.apply(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
            .await;
    }
    let dry_run = "run trial --image a --dry-run=server -o jsonpath={.spec.containers[0].name}";
    eventually(async || ok_if(bed.kubectl(dry_run).await, |first| first == "proxy")).await;
}

#[tokio::test]
async fn a_job_with_an_injected_sidecar_ends_with_its_command_and_frees_its_pod() {
    let bed = Kubernetes::with_grant(", pod_defaults.security_context.runAsUser = 2000").await;
    inject_sidecars(&bed).await;
    let _gateway = bed.site().start().await;
    let api = bed.site().api("ada");

    let succeeds = api.submit(&bed.shell("echo done")).await;
    let fails = api.submit(&bed.shell("exit 3")).await;
    let with_files = api.submit(&merged(&bed.shell("echo a > out"), &json!({"outputs": ["out"]}))).await;
    let times_out =
        api.submit(&merged(&bed.shell("exec sleep 600"), &json!({"resources": {"time": "10s"}}))).await;

    api.wait_for_state(&succeeds, "succeeded").await;
    assert_eq!(api.wait_for_failure(&fails, "exit_code").await["exit_code"], 3);
    api.wait_for_state(&with_files, "succeeded").await;
    api.wait_for_failure(&times_out, "time_limit").await;

    // Other pods stay for `keep_finished`, which is longer than this wait may take.
    for id in [&succeeds, &fails, &with_files] {
        eventually(async || ok_if(bed.objects("pods", id).await, Vec::is_empty)).await;
    }
    assert_eq!(api.full_log_text(&succeeds).await, "done\n");
    let (outputs, _) = api.outputs(&with_files).await;
    assert_eq!(fs::read_to_string(outputs.path().join("out")).unwrap(), "a\n");
    bed.kubectl(&format!("delete mutatingadmissionpolicy,mutatingadmissionpolicybinding {}", bed.namespace))
        .await;
}
