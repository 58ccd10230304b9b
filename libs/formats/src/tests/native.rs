//! Validation of the `native` section, and the entries that it needs in an allow list.

use tolvo_model::{ClusterKind, OptionValue};

use super::*;
use crate::{
    native,
    pbs::{Destination, destination},
};

#[test]
fn a_cluster_cannot_allow_options_that_tolvo_sets() {
    let objection = |name| native::setting_name_error(ClusterKind::Slurm, name);
    assert!(
        ["partition", "part", "uid", "--qos", "ntasks", "cluster", "workdir"]
            .map(objection)
            .iter()
            .all(Option::is_some)
    );
    assert_eq!(["time-min", "mem-bind", "auks"].map(objection), [None, None, None]);
    assert!(native::allowed_by_default(ClusterKind::Slurm).into_iter().all(|name| objection(name).is_none()));
    let text = "command: [a]\nnative:\n  slurm: {gres: 'gpu:8', gpus: 8, mem: 1T, qos: true, hold: false}\n  pbs: {file: '1gb,nodes=9', chunk-x: '1+9', chunk-ngpus: 8}";
    assert_eq!(read(text).unwrap_err().len(), 8);
}

#[test]
fn allow_list_entries_must_be_valid_for_the_scheduler() {
    use ClusterKind::{Kubernetes, Local, Pbs, Peer, Slurm};
    for (kind, setting, objection) in [
        (Pbs, "Walltime", "would override"),
        (Slurm, "partition", "would override"),
        (Pbs, "-h", "without dashes"),
        (Slurm, "a b", "without dashes"),
        (Slurm, &"a".repeat(129), "without dashes"),
        (Kubernetes, "host_ipcs", "did you mean `host_ipc`"),
        (Kubernetes, "host_path", "unknown setting"),
        (Local, "hold", "no native settings"),
        (Peer, "hold", "the lender decides"),
    ] {
        assert!(native::setting_name_error(kind, setting).unwrap().contains(objection), "{setting}");
    }
    for (kind, setting) in
        [(Pbs, "hold"), (Slurm, "gpus"), (Kubernetes, "host_ipc"), (Kubernetes, "host_path:/data/*")]
    {
        assert_eq!(native::setting_name_error(kind, setting), None, "{setting}");
    }
}

#[test]
fn only_settings_that_affect_the_job_alone_are_allowed_by_default() {
    for (kind, allowed, restricted) in [
        (ClusterKind::Slurm, ["qos", "output"], ["exclusive", "account"]),
        (ClusterKind::Pbs, ["priority", "join"], ["hold", "depend"]),
        (ClusterKind::Kubernetes, ["node_selector", "init_containers"], ["privileged", "pod_labels"]),
    ] {
        let is_allowed = |setting| native::allowed_by_default(kind).contains(&setting);
        assert_eq!((allowed.map(is_allowed), restricted.map(is_allowed)), ([true; 2], [false; 2]), "{kind}");
    }
}

#[test]
fn each_setting_needs_an_entry_and_some_are_droppable() {
    let needs = |content: String, kind| {
        let needs = native::required_settings(&read(&content).unwrap().spec, kind).into_iter();
        needs.map(|need| need.setting + if need.is_droppable { "?" } else { "" }).collect::<Vec<_>>()
    };
    assert_eq!(needs(sbatch("-A a -G1 --mem-per-cpu=1G --qos=a"), ClusterKind::Slurm), ["account?", "qos"]);
    assert_eq!(
        needs(sbatch("--exclusive --mem-per-cpu=1G"), ClusterKind::Slurm),
        ["exclusive", "mem-per-cpu"]
    );
    assert_eq!(
        needs(qsub("-A a -l place=scatter:excl,own=excl"), ClusterKind::Pbs),
        ["account?", "own", "exclusive"]
    );
    assert_eq!(needs(qsub("-l place=scatter"), ClusterKind::Pbs), ["place"]);
    assert_eq!(needs(qsub("-A a"), ClusterKind::Slurm), [""; 0]);
}

#[test]
fn an_own_account_permits_only_what_tolvo_can_count() {
    let entry = |content: String, kind| {
        native::required_settings(&read(&content).unwrap().spec, kind).remove(0).own_account_entry
    };
    for (directive, expected) in [
        ("--exclusive", Some("exclusive")),
        ("--exclusive=user", Some("exclusive")),
        ("--reservation=a", Some("reservation")),
        ("-L a:1", Some("licenses")),
        ("--gres=nvme:20", Some("gres")),
        ("--exclusive=topo", None),
        ("--gres=nvme:1,shard:2", None),
        ("--gres=amdGPU:1", None),
        ("--hold", None),
        ("--uenv=a", None),
    ] {
        assert_eq!(entry(sbatch(directive), ClusterKind::Slurm).as_deref(), expected, "{directive}");
    }
    for (directive, expected) in [
        ("-n", Some("exclusive")),
        ("-l place=EXCL", Some("exclusive")),
        ("-l filesystems=home", Some("site-resources")),
        ("-l select=1:scratch=1gb", Some("site-resources")),
        ("-l Place=excl", None),
        ("-l naccesspolicy=singlejob", None),
        ("-l nodes=1:mics=1", None),
        ("-h", None),
    ] {
        assert_eq!(entry(qsub(directive), ClusterKind::Pbs).as_deref(), expected, "{directive}");
    }
}

#[test]
fn values_that_the_scheduler_would_reject_are_errors() {
    for (kind, name, valid, invalid, message) in [
        ("slurm", "mem", json!(0), json!("1G"), "may only be 0"),
        ("slurm", "mem-per-cpu", json!("1G"), json!("much"), "may only be `true`"),
        ("slurm", "gpus", json!(true), json!(2), "may only be `true`"),
        ("slurm", "gres", json!("tmp:1"), json!("tmp:1,gpu:1"), "must not name accelerators"),
        ("slurm", "open-mode", json!("Append"), json!("over"), "`append` or `truncate`"),
        ("slurm", "open-mode", json!("truncate"), json!(true), "`append` or `truncate`"),
        ("slurm", "mincpus", json!(2), json!(0), "a whole number from 1"),
        ("slurm", "time-min", json!("1:00"), json!("1h"), "is not a time"),
        ("slurm", "tmp", json!("1G"), json!("1.5G"), "a whole amount"),
        ("slurm", "qos", json!("a"), json!(true), "needs a value"),
        ("slurm", "qos", json!("a".repeat(1024)), json!("a".repeat(1025)), "1 to 1024 bytes"),
        ("slurm", "qos", json!("a b"), json!("a\nb"), "one line"),
        ("slurm", "hold", json!(true), json!("a"), "takes no value"),
        ("slurm", "exclusive", json!("user"), json!("True"), "without quotes"),
        ("pbs", "own", json!("a:b"), json!("a,b"), "a comma"),
        ("pbs", "stagein", json!("a=b,c"), json!("a,b=c"), "a second attribute"),
        ("pbs", "chunk-own", json!("a"), json!("a:b"), "must not hold"),
        ("pbs", "host", json!("n1"), json!(2), "a host's name"),
        ("pbs", "host", json!("n1"), json!(true), "a host's name"),
        ("pbs", "hold", json!(true), json!("u"), "takes no value"),
        ("pbs", "begin", json!("1200"), json!(true), "needs a value"),
        ("pbs", "rerunnable", json!("n"), json!("no"), "`y` or `n`"),
        ("pbs", "priority", json!(-1024), json!(1024), "from -1024 to 1023"),
        ("pbs", "checkpoint", json!("n"), json!("wd"), "Grid Engine"),
        ("pbs", "join", json!("eo"), json!("x"), "`oe`, `eo` or `n`"),
    ] {
        assert_eq!(errors(&spec_with_native(json!({kind: {name: valid}}))), [""; 0], "{name}");
        assert_messages(&errors(&spec_with_native(json!({kind: {name: invalid}}))), &[message]);
    }
    let options = |count| {
        spec_with_native(json!({"pbs": (0..count).map(|index| (format!("r{index}"), 1)).collect::<Value>()}))
    };
    assert_messages(&[errors(&options(100)), errors(&options(101))].concat(), &["has 101 entries"]);
    let on_nodes =
        |nodes| errors(&format!("command: [a]\nresources: {{nodes: {nodes}}}\nnative: {{pbs: {{host: a}}}}"));
    assert_eq!([1, 2].map(|nodes| on_nodes(nodes).len()), [0, 1]);
}

#[test]
fn a_setting_becomes_arguments_unless_tolvo_applies_it() {
    let on = OptionValue::ON;
    let text = OptionValue::from("a");
    for (name, value, expected) in [
        ("qos", &text, "--qos=a"),
        ("hold", &on, "--hold"),
        ("auks", &on, "--auks --parsable"),
        ("mem-per-cpu", &text, "--mem-per-cpu=a"),
        ("mem-per-cpu", &on, ""),
        ("output", &text, ""),
        ("account", &text, ""),
    ] {
        assert_eq!(crate::slurm::arguments(name, value).join(" "), expected);
    }
    let per_cpu = |directives| crate::slurm::memory_per_cpu(&read(&sbatch(directives)).unwrap().spec);
    assert_eq!(["--exclusive --mem-per-cpu=2G", "--mem-per-cpu=2G"].map(per_cpu), ["2Gi".parse().ok(), None]);
    assert_eq!(
        ["output", "hold", "umask", "host", "chunk-a", "own"].map(destination),
        [
            Destination::Wrapper,
            Destination::Flag('h'),
            Destination::Attribute,
            Destination::Host,
            Destination::Chunk("a"),
            Destination::Resource
        ]
    );
}
