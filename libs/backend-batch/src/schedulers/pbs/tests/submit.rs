//! Tests the options that go to `qsub`, and the interpretation of its replies.

use serde_json::json;
use tolvo_model::observation::{SubmitError, SubmitOutcome};

use super::*;
use crate::testing::import_script;

/// Returns the options for a job, without the usual first ones: the name, the mail setting and the default queue.
fn options(dialect: &str, declared_pools: Value, spec: Value) -> String {
    let options = Pbs::default().submit_options(&launch(pools(dialect, declared_pools), spec)).join(" ");
    options.strip_prefix("-N tolvo-a -m n -q batch ").unwrap_or(&options).to_owned()
}

fn two_node_pool() -> Value {
    json!({"any": {"properties": [], "nodes": 2}})
}

#[test]
fn a_script_gets_the_queue_and_the_gpu_type_that_qsub_would_use() {
    let pools = openpbs_pools(&[
        "ngpus = 4;gpu_type = v100",
        "ngpus = 4;gpu_type = v100_16gb",
        "ngpus = 4;gpu_type = RTX6000",
        "ngpus = 4;gpu_type = p100;queue = other",
    ]);
    for gpus in ["ngpus=1:gpu_type=v100", "ngpus=1:gpu_type=v100_16gb", "ngpus=1:gpu_type=RTX6000", "ngpus=1"]
    {
        let spec = import_script(&format!("#PBS -l select=1:ncpus=4:{gpus}"));
        let launch = route(ClusterKind::Pbs, pools.clone(), spec);
        assert_eq!(
            Pbs::default().submit_options(&launch).join(" "),
            format!("-N tolvo-a -m n -q batch -l select=1:ncpus=4:mpiprocs=1:{gpus}")
        );
    }
}

#[test]
fn each_dialect_gets_resources_in_its_own_syntax() {
    let fpga = json!({"resources": {"accelerator": {"kind": "fpga", "model": "arria10"}}});
    let gpu = json!({"resources": {"accelerator": {"kind": "gpu"}, "cpus_per_task": 1.5, "memory": "1G", "time": "90s"}});
    let compile = json!({"placement": {"labels": {"fpga_compile": "true"}}, "native": {"pbs": {"hold": true, "file": "1gb"}}});

    for (dialect, spec, expected) in [
        ("torque", &fpga, "-l nodes=1:fpga_runtime:arria10:ppn=2 -l walltime=6:00:00"),
        (
            "openpbs",
            &fpga,
            "-l select=1:ncpus=2:fpga_runtime=true:features=arria10 -l place=exclhost -l walltime=6:00:00",
        ),
        ("torque", &gpu, "-l nodes=1:gpu:ppn=2:gpus=1 -l mem=954mb -l walltime=0:01:30"),
        ("openpbs", &gpu, "-l select=1:ncpus=2:mem=954mb:ngpus=1:gpu=true -l walltime=0:01:30"),
        (
            "torque",
            &compile,
            "-l nodes=1:fpga_compile:ppn=1 -l mem=2048mb -l walltime=6:00:00 -l file=1gb -h",
        ),
    ] {
        assert_eq!(options(dialect, json!({}), spec.clone()), expected);
    }
    assert!(options("torque", json!({}), json!({"placement": {"queue": "paused"}})).contains("-q paused"));
}

#[test]
fn a_site_can_declare_that_jobs_take_whole_nodes() {
    let declared =
        json!({"fpga_compile": {"ppn": 2, "cpus_per_node": 24}, "missing": {"properties": ["nosuch"]}});
    let spec = json!({"resources": {"cpus_per_task": 8}});

    assert_eq!(
        options("torque", declared.clone(), spec.clone()),
        "-l nodes=1:fpga_compile:ppn=2 -l walltime=6:00:00"
    );
    assert_eq!(launch(pools("torque", declared), spec).assignment.granted.cpus.unwrap().to_string(), "24");
}

#[test]
fn a_site_can_declare_a_pool_by_its_own_properties() {
    let declared = json!({"cards": {"properties": ["cfl"], "resource": "ngpus", "accelerator": {"kind": "gpu", "model": "a100"}}});
    let spec =
        json!({"resources": {"accelerator": {"model": "a100", "count": 2}, "memory": "1Gi", "time": "1h"}});

    assert_eq!(
        options("openpbs", declared, spec),
        "-l select=1:ncpus=8:mem=1024mb:ngpus=2:features=cfl -l walltime=1:00:00"
    );
}

#[test]
fn neither_the_jobs_own_name_nor_a_variable_reaches_qsub() {
    let spec = json!({"name": "a/b c", "env": {"SEED": "005"}, "command": ["true"]});
    for dialect in DIALECTS {
        let options =
            Pbs::default().submit_options(&launch(pools(dialect, json!({})), spec.clone())).join(" ");
        assert!(["a/b", "005", "-v", "-V"].iter().all(|text| !options.contains(text)), "{options}");
    }
}

#[test]
fn several_nodes_and_a_retry_are_sent_in_each_dialects_syntax() {
    let spec = json!({
        "resources": {"nodes": 2, "memory": "1Gi", "time": "1h"},
        "retry": {"max": 1},
        "native": {"pbs": {"rerunnable": "y"}},
    });
    for (dialect, resources) in [
        ("torque", "-l nodes=2:ppn=1 -l mem=2048mb"),
        ("openpbs", "-l select=2:ncpus=1:mem=1024mb -l place=scatter"),
    ] {
        assert_eq!(
            options(dialect, two_node_pool(), spec.clone()),
            format!("-N tolvo-a -m n -r n -q batch {resources} -l walltime=1:00:00")
        );
    }
}

#[test]
fn a_jobs_own_placement_is_merged_with_tolvos() {
    for (requested, expected) in [("shared", "place=scatter:shared"), ("free", "place=free")] {
        let spec = json!({"resources": {"nodes": 2}, "native": {"pbs": {"place": requested}}});
        let options = options("openpbs", two_node_pool(), spec);

        let placements: Vec<&str> =
            options.split(' ').filter(|option| option.starts_with("place=")).collect();
        assert_eq!(placements, [expected]);
    }
}

#[test]
fn a_captured_reply_of_qsub_is_an_id_a_refusal_or_unknown() {
    for (dialect, id) in [("torque", "445961.head.cluster.test"), ("openpbs", "21.head.cluster.test")] {
        let delivery = |name| Pbs::default().parse_submit_reply(&replay(dialect, name));

        assert_eq!(delivery("qsub-ok"), SubmitOutcome::Accepted { native_id: id.into() });
        for name in [
            "qsub-unknown-queue",
            "qsub-over-walltime",
            "qsub-unknown-property",
            "qsub-unknown-option",
            "qsub-unknown-resource",
            "qsub-resource-without-value",
        ] {
            assert!(
                matches!(delivery(name), SubmitOutcome::NotTaken(SubmitError::Refused(_))),
                "{dialect} {name}"
            );
        }
        assert!(matches!(delivery("qsub-disabled-queue"), SubmitOutcome::NotTaken(SubmitError::Later(_))));
        assert!(matches!(delivery("server-down-qsub"), SubmitOutcome::Unknown(_)));
    }
}

#[test]
fn a_captured_limit_on_queued_jobs_delays_the_job_and_says_whose_limit_it_is() {
    for dialect in ["torque", "openpbs"] {
        for (name, is_for_one_user) in [("qsub-user-limit", true), ("qsub-queue-full", false)] {
            let reply = replay(dialect, name);
            let outcome = Pbs::default().parse_submit_reply(&reply);
            assert!(matches!(outcome, SubmitOutcome::NotTaken(SubmitError::Later(_))), "{dialect} {name}");
            assert_eq!(
                Pbs::default().user_limit(&reply.stderr).is_some(),
                is_for_one_user,
                "{dialect} {name}"
            );
        }
    }
}

#[test]
fn a_busy_server_refuses_for_now_and_a_broken_reply_is_unknown() {
    let delivery =
        |exit_code, stdout, stderr| Pbs::default().parse_submit_reply(&reply(exit_code, stdout, stderr));
    for busy in [
        "qsub: submit error (Pbs Server is currently too busy to service this request.)",
        "qsub: Request not allowed: Server shutting down",
    ] {
        assert!(matches!(delivery(1, "", busy), SubmitOutcome::NotTaken(SubmitError::Later(_))), "{busy}");
    }
    assert!(matches!(
        delivery(1, "", "qsub: submit error (Error reading data from socket)"),
        SubmitOutcome::Unknown(_)
    ));
    assert!(matches!(delivery(0, "21.head.cluste*\n", ""), SubmitOutcome::Unknown(_)));
}

#[test]
fn only_a_limit_on_one_user_can_be_checked_against_that_users_jobs() {
    for (refusal, is_for_one_user) in [
        ("qsub: would exceed complex's per-user limit of jobs in 'Q' state", true),
        ("qsub: submit error (Maximum number of jobs already in queue for user)", true),
        ("qsub: would exceed group lab's limit on resource ncpus", false),
        ("qsub: Maximum number of jobs already in queue", false),
    ] {
        let outcome = Pbs::default().parse_submit_reply(&reply(38, "", refusal));
        assert!(matches!(outcome, SubmitOutcome::NotTaken(SubmitError::Later(_))), "{refusal}");
        assert_eq!(Pbs::default().user_limit(refusal).is_some(), is_for_one_user, "{refusal}");
    }
}
