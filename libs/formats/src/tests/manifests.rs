//! Reading Kubernetes manifests.

use tolvo_model::ClusterKind;

use super::*;
use crate::native;

#[test]
fn an_exported_job_gives_the_same_spec_as_its_original() {
    let labels = json!({"batch.kubernetes.io/controller-uid": "1", "controller-uid": "1", "job-name": "a"});
    let container = json!({"name": "main", "image": "busybox", "resources": {}, "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"});
    let export = json!({"apiVersion": "v1", "kind": "List", "items": [{
        "apiVersion": "batch/v1", "kind": "Job", "status": {"anything": 1},
        "metadata": {"name": "a", "uid": "1", "labels": labels, "creationTimestamp": "2026-01-01T00:00:00Z", "managedFields": [{"new": 1}]},
        "spec": {
            "backoffLimit": 0, "completionMode": "NonIndexed", "completions": 1, "parallelism": 1, "manualSelector": false,
            "podReplacementPolicy": "TerminatingOrFailed", "selector": {"matchLabels": {"batch.kubernetes.io/controller-uid": "1"}},
            "template": {"metadata": {"creationTimestamp": null, "labels": labels}, "spec": {
                "containers": [container], "dnsPolicy": "ClusterFirst", "restartPolicy": "Never", "schedulerName": "default-scheduler",
                "securityContext": {}, "terminationGracePeriodSeconds": 30,
            }},
        },
    }]});
    let text = format!("{export:#}").replace("  ", "\t");
    assert_eq!((spec(&text), warnings(&text)), (spec(&job_manifest("", "")), Vec::new()));
}

#[test]
fn an_exported_pod_loses_its_node_and_token() {
    let text = "{apiVersion: v1, kind: Pod, metadata: {name: a, uid: '1'}, spec: {nodeName: n, volumes: [{name: kube-api-access-x, projected: {}}],\n\
                containers: [{image: a, volumeMounts: [{name: kube-api-access-x, mountPath: /t}]}]}}".replace("nodeName: n", "nodeName: node");
    assert_eq!(native::required_settings(&read(&text).unwrap().spec, ClusterKind::Kubernetes), []);
    let beside = spec(&text.replace("volumes: [", "volumes: [{name: own, emptyDir: {}}, "));
    assert_eq!(beside["native"]["kubernetes"]["pod"]["volumes"], json!([{"name": "own", "emptyDir": {}}]));
    assert_messages(&warnings(&text), &["`nodeName` is ignored"]);
}

#[test]
fn a_secrets_base64_may_be_wrapped_and_is_never_quoted() {
    let with = |value: &str| {
        read(&format!(
            "{}---\napiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\ndata:\n  k: {value}",
            job_manifest("", "")
        ))
    };
    assert_eq!(
        json!(with("|\n    YWJj\n    ZA==\n").unwrap().spec)["native"]["kubernetes"]["secrets"]["s"]["base64"]
            ["k"],
        "YWJjZA=="
    );
    assert_eq!(
        with("hunter2!").unwrap_err(),
        ["line 14: data.k: is not base64; a Secret takes plain text under `stringData`"]
    );
}

#[test]
fn a_request_below_its_limit_is_kept_under_native() {
    let spec_json = spec(&job_manifest(
        "resources:\n  requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 1Gi}\n  limits: {cpu: 2}",
        "",
    ));
    assert_eq!(spec_json["resources"], json!({"nodes": 1, "cpus_per_task": 2, "memory": "1Gi"}));
    assert_eq!(
        spec_json["native"]["kubernetes"],
        json!({"requests": {"cpu": "500m", "ephemeral-storage": "1Gi"}, "unlimited": ["memory"]})
    );
}

#[test]
fn a_node_label_gives_the_model_or_the_slice() {
    let affinity = "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: In, values: [Tesla-T4]}]}]}}}";
    for (pod, model, mig) in [
        ("nodeSelector: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}", "a100", None),
        ("nodeSelector: {nvidia.com/gpu.product: A100-SXM4-40GB-MIG-1g.5gb}", "a100", Some("1g.5gb")),
        ("nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}", "l4", None),
        (affinity, "t4", None),
    ] {
        let spec_json =
            &spec(&job_manifest("resources: {limits: {nvidia.com/gpu: 1}}", pod))["resources"]["accelerator"];
        assert_eq!((spec_json["model"].as_str(), spec_json["mig"].as_str()), (Some(model), mig));
    }
}

#[test]
fn variables_mean_what_they_do_in_kubernetes() {
    let container = "command: [sh, -c]\nargs: ['$(B) $$(A) $(date) $HOME $(NODE)']\nenv:\n- {name: A, value: p$$w}\n- {name: B, value: $(A)!}\n\
                     - {name: NODE, valueFrom: {resourceFieldRef: {containerName: main, resource: limits.cpu}}}\nname: main";
    let spec_json = spec(&job_manifest(container, ""));
    assert_eq!(
        (&spec_json["command"][2], &spec_json["env"]),
        (&json!("p$w! $(A) $(date) $HOME $(NODE)"), &json!({"A": "p$w", "B": "p$w!"}))
    );
    let options = &spec_json["native"]["kubernetes"];
    assert_eq!(
        (
            &options["expand"],
            &options["container"]["env"][0]["valueFrom"]["resourceFieldRef"]["containerName"]
        ),
        (&json!(["NODE"]), &json!("job"))
    );

    let doubling: String =
        (1..64).map(|index| format!("- {{name: V{index}, value: '$(V{0})$(V{0})'}}\n", index - 1)).collect();
    assert!(
        read(&job_manifest(&format!("env:\n- {{name: V0, value: a}}\n{doubling}"), "")).unwrap_err()[0]
            .contains("over the limit of 2 MiB")
    );
}

#[test]
fn fields_that_tolvo_manages_give_warnings() {
    let text = job_manifest("", "restartPolicy: OnFailure")
        + "  backoffLimit: 3\n  suspend: true\n  ttlSecondsAfterFinished: 9\n---\napiVersion: v1\nkind: Service\n";
    assert_messages(
        &warnings(&text),
        &[
            "line 9: `restartPolicy: OnFailure`",
            "line 10: `backoffLimit`",
            "line 11: `suspend`",
            "line 12: `ttlSecondsAfterFinished`",
            "line 15: `Service`",
        ],
    );
}

#[test]
fn every_error_comes_with_its_line() {
    let container = "comand: [a]\nresources:\n  requests: {cpu: 4, nvidia.com/gpu: 1}\n  limits: {cpu: 2, memory: 16GB, gpu: 1}";
    assert_messages(
        &read(&job_manifest(
            container,
            "- image: second\nhostNetwerk: true\nephemeralContainers: [{name: a}]",
        ))
        .unwrap_err(),
        &[
            "line 9: spec.template.spec.containers[0].comand: unknown key; did you mean `command`?",
            "line 11: spec.template.spec.containers[0].resources.requests.cpu: the request is 4 and the limit 2",
            "line 11: spec.template.spec.containers[0].resources.requests.nvidia.com/gpu: has no limit",
            "line 12: spec.template.spec.containers[0].resources.limits.gpu: is not a resource",
            "line 12: spec.template.spec.containers[0].resources.limits.memory: `16GB` is not a quantity",
            "line 13: spec.template.spec.containers[1]: a job has one command",
            "line 14: spec.template.spec.hostNetwerk: unknown key; did you mean `hostNetwork`?",
            "line 15: native.kubernetes.pod.ephemeralContainers: cannot be given",
        ],
    );
    assert_messages(
        &read(&job_manifest("", "").replace("batch/v1", "v1")).unwrap_err(),
        &["line 1: apiVersion: must be `batch/v1`"],
    );
    assert_messages(
        &read(&job_manifest("volumeMounts: [{name: a, mountPath: /a}]", "")).unwrap_err(),
        &["line 9: native.kubernetes.container.volumeMounts[0]: needs"],
    );
    assert_messages(
        &read("apiVersion: apps/v1\nkind: Deployment").unwrap_err(),
        &["line 2: kind: Tolvo runs a `Job`"],
    );
    assert_messages(&read(&format!("{0}---\n{0}", job_manifest("", ""))).unwrap_err(), &["workflow"]);
}

#[test]
fn a_resource_name_selects_the_accelerator() {
    let asked = |name: &str| spec(&job_manifest(&format!("resources: {{limits: {{{name}: 2}}}}"), ""));
    for (name, expected) in [
        ("amd.com/gpu", json!({"kind": "gpu", "vendor": "amd", "count": 2})),
        ("habana.ai/gaudi", json!({"kind": "gaudi", "count": 2})),
        ("nvidia.com/mig-1g.10gb", json!({"kind": "gpu", "mig": "1g.10gb", "count": 2})),
        ("nvidia.com/a100", json!({"kind": "gpu", "model": "a100", "count": 2})),
        ("xilinx.com/fpga-own", json!({"kind": "fpga", "count": 2})),
        ("example.org/a100", Value::Null),
        ("nvidia.com/mig-own", Value::Null),
    ] {
        assert_eq!(asked(name)["resources"]["accelerator"], expected, "{name}");
    }
    assert_eq!(asked("example.org/nic")["native"]["kubernetes"]["extra"], json!({"example.org/nic": "2"}));
}

#[test]
fn a_node_label_sets_the_model_only_if_it_allows_one_value() {
    let model = |pod: &str| {
        spec(&job_manifest("resources: {limits: {nvidia.com/gpu: 1}}", pod))["resources"]["accelerator"]["model"]
            .clone()
    };
    let affinity = |operator, values| {
        format!(
            "affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{{matchExpressions: [{{key: gpu, operator: {operator}, values: {values}}}]}}]}}}}}}"
        )
    };
    for pod in [affinity("NotIn", "[t4]"), affinity("In", "[t4, l4]"), "nodeSelector: {rack: t4}".to_owned()]
    {
        assert_eq!(model(&pod), Value::Null, "{pod}");
    }
    assert_eq!(model("nodeSelector: {nvidia.com/gpu.product: Own-Z9}"), "own-z9");
}

#[test]
fn amounts_are_read_as_kubernetes_reads_them() {
    let with_resources = |amounts: &str| spec(&job_manifest(&format!("resources: {{{amounts}}}"), ""));
    let equal = with_resources(
        "requests: {cpu: 500m, hugepages-2Mi: 4Mi}, limits: {cpu: 0.5, hugepages-2Mi: 4Mi, ephemeral-storage: 1Ki}",
    );
    assert_eq!(equal["resources"]["cpus_per_task"], 0.5);
    assert_eq!(
        equal["native"]["kubernetes"],
        json!({"extra": {"hugepages-2Mi": "4Mi", "ephemeral-storage": "1Ki"}})
    );
    let none = with_resources("requests: {cpu: 0}, limits: {nvidia.com/gpu: 0}");
    assert_eq!((&none["resources"], &none["native"]), (&json!({"nodes": 1}), &Value::Null));
    for (amounts, message) in [
        (
            "limits: {memory: 512m}",
            "`512m` is 0.512 bytes, since a small `m` means a thousandth; write `512Mi`",
        ),
        ("limits: {memory: 1048575}", "`1048575` is 1048575 bytes"),
        ("limits: {nvidia.com/gpu: 500m}", "not a whole number"),
        ("requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 2}", "requires them to be equal"),
        ("requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: a}", "not a quantity"),
        ("limits: {amd.com/gpu: 1, nvidia.com/gpu: 1}", "a second type"),
        ("claims: [{name: a}]", "one of the pod's `resourceClaims`"),
    ] {
        assert_messages(&errors(&job_manifest(&format!("resources: {{{amounts}}}"), "")), &[message]);
    }
}

#[test]
fn completions_become_an_array_and_the_shorter_deadline_the_time() {
    let with = |fields: &str| {
        format!("{}  {}\n", job_manifest("", "activeDeadlineSeconds: 60"), fields.replace('\n', "\n  "))
    };
    let array = spec(&with("completions: 5\nparallelism: 2\nactiveDeadlineSeconds: 90"));
    assert_eq!(
        (&array["array"], &array["resources"]["time"]),
        (&json!({"indices": "0-4", "max_parallel": 2}), &json!("1m"))
    );
    assert_eq!(spec(&with("completionMode: Indexed"))["env"], json!({"JOB_COMPLETION_INDEX": "0"}));
    assert_messages(&errors(&with("completions: 0")), &["completions: must be 1 or more"]);
    assert_messages(&errors(&with("completions: 2\nparallelism: 0")), &["parallelism: must be 1 or more"]);
    assert_messages(
        &warnings(&with("selector: {}\nsuspend: true\nttlSecondsAfterFinished: 1")),
        &["a Job of its own", "only Kueue suspends a job", "once it has copied the log"],
    );
}

#[test]
fn metadata_gives_the_name_the_queue_and_labels() {
    let text = job_manifest("workingDir: /w\nsecurityContext: {runAsUser: 5, capabilities: {add: [A]}}", "initContainers: [{name: i}]")
        .replace("{name: a}", "{generateName: a-, namespace: team, annotations: {note: b}, labels: {k: v, kueue.x-k8s.io/priority-class: c}}")
        .replace("  template:\n", "  template:\n    metadata: {labels: {p: q, kueue.x-k8s.io/queue-name: long}}\n");
    let spec_json = spec(&text);
    assert_eq!(
        [&spec_json["name"], &spec_json["workdir"], &spec_json["placement"]["queue"]],
        ["a", "/w", "long"]
    );
    let options = &spec_json["native"]["kubernetes"];
    assert_eq!(
        (&spec_json["labels"], &options["labels"], &options["namespace"]),
        (&json!({"k": "v"}), &json!({"p": "q"}), &json!("team"))
    );
    assert_eq!(options["container"], json!({"securityContext": {"runAsUser": 5}}));
    assert_messages(
        &warnings(&text),
        &["only Kueue label", "`note` is ignored", "`initContainers` is not part"],
    );
    assert_eq!(
        spec(&job_manifest("", "").replace("{name: a}", "{labels: {kueue.x-k8s.io/queue-name: q}}"))["placement"]
            ["queue"],
        "q"
    );
}

#[test]
fn a_pod_that_was_written_by_hand_keeps_its_node() {
    let spec_json = spec(
        "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {nodeName: node, containers: [{image: a}]}}",
    );
    assert_eq!(spec_json["native"]["kubernetes"], json!({"pod": {"nodeName": "node"}}));
}

#[test]
fn variables_known_only_in_the_pod_are_expanded_there() {
    let options = |container| spec(&job_manifest(container, ""))["native"]["kubernetes"].clone();
    assert_eq!(options("args: [$(A)]\nenvFrom: [{configMapRef: {name: a}}]")["expand"], json!(["A"]));
    assert_eq!(options("args: [$(A), $(JOB_COMPLETION_INDEX)]")["expand"], json!(["JOB_COMPLETION_INDEX"]));
    assert_eq!(
        options("env: [{name: A_1, value: $$}, {name: a.b, value: $(A_1)}]")["container"]["env"],
        json!([{"name": "a.b", "value": "$$"}])
    );
}

#[test]
fn a_file_needs_one_job_and_unique_object_names() {
    let map = "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
    for (content, message) in [
        (map.to_owned(), "line 1: the file holds no Job"),
        (format!("{}{map}{map}", job_manifest("", "")), "line 16: metadata.name: `a` is defined twice"),
        (format!("{}---\n\nspec: {{}}\nmetadata: {{}}", job_manifest("", "")), "line 11: kind: is required"),
        ("kind: Job\nmetadata: {}".to_owned(), "line 1: apiVersion: must be"),
    ] {
        assert_messages(&errors(&content), &[message]);
    }
    assert_messages(&errors("command: [a]\nkind: Job"), &["line 2: kind: unknown key"]);
}

#[test]
fn device_claims_are_carried_and_need_the_clusters_permission() {
    let text = job_manifest(
        "resources: {claims: [{name: board, request: half}]}",
        "resourceClaims: [{name: board, resourceClaimTemplateName: any-board}]",
    );
    assert_eq!(spec(&text)["native"]["kubernetes"]["claims"], json!([{"name": "board", "request": "half"}]));
    let required = native::required_settings(&read(&text).unwrap().spec, ClusterKind::Kubernetes);
    assert_eq!(required.iter().map(|need| need.setting.as_str()).collect::<Vec<_>>(), ["resource_claims"]);
}

#[test]
fn a_file_with_several_jobs_is_a_workflow_and_each_job_gets_only_the_data_that_it_uses() {
    let generated = |container| job_manifest(container, "").replace("name: a", "generateName: step-");
    let data = |kind, name| format!("apiVersion: v1\nkind: {kind}\nmetadata: {{name: {name}}}\n");
    let documents = [
        data("Secret", "key"),
        generated(""),
        generated("envFrom: [{secretRef: {name: key}}]"),
        data("ConfigMap", "spare"),
    ];
    let content = documents.join("---\n");
    let import = Import { content: &content, ..Import::default() };
    assert!(import.is_workflow());

    let jobs = import.read_workflow().unwrap();
    let names_and_secrets = jobs.iter().map(|job| {
        let spec = json!(job.spec);
        json!([spec["name"], spec["native"]["kubernetes"]["secrets"], job.spec.after.len()])
    });
    assert_eq!(names_and_secrets.collect::<Value>(), json!([["step", null, 0], ["step-2", {"key": {}}, 0]]));
    let warnings: Vec<String> = jobs.iter().flat_map(|job| &job.warnings).map(ToString::to_string).collect();
    assert_messages(&warnings, &["`spare` is ignored: no job of the file uses this ConfigMap"]);

    let content = [job_manifest("", ""), job_manifest("imagge: b", "")].join("---\n");
    let errors = Import { content: &content, ..Import::default() }.read_workflow().unwrap_err();
    assert!(errors[0].to_string().starts_with("line 18: jobs[1].spec.template"), "{errors:?}");
}
