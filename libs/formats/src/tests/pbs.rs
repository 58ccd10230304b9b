//! Reading `#PBS` scripts.

use super::*;

#[test]
fn resources_are_converted_to_amounts_per_node() {
    for (directives, expected) in [
        ("-l nodes=2:ppn=4,mem=8gb", json!({"nodes": 2, "tasks_per_node": 4, "memory": "4Gi"})),
        ("-l pmem=1gb\n-lnodes=1:ppn=4+2:ppn=4", json!({"nodes": 3, "tasks_per_node": 4, "memory": "4Gi"})),
        (
            "-l select=4:ncpus=2:mem=1gb -l place=pack",
            json!({"nodes": 1, "tasks_per_node": 4, "cpus_per_task": 2, "memory": "4Gi"}),
        ),
        (
            "-l walltime=1:00\n-l procs=1,\\\n  walltime=2:00 # longer",
            json!({"nodes": 1, "tasks_per_node": 1, "time": "2m"}),
        ),
        ("-l pmem=2gb,procs=8", json!({"nodes": 1, "tasks_per_node": 8, "memory": "16Gi"})),
        ("-l nodes=n1:ppn=4+n2:ppn=4", json!({"nodes": 2, "tasks_per_node": 4})),
        (
            "-L tasks=2:lprocs=4:memory=1gb",
            json!({"nodes": 1, "tasks_per_node": 2, "cpus_per_task": 4, "memory": "2Gi"}),
        ),
    ] {
        assert_eq!(spec(&qsub(directives))["resources"], expected, "{directives}");
    }
}

#[test]
fn node_properties_become_an_accelerator_or_labels() {
    for (request, accelerator, labels) in [
        ("nodes=1:gpu:gen9:ppn=2", json!({"kind": "gpu", "count": 1}), json!({"gen9": "true"})),
        (
            "nodes=1:V100:gpus=2",
            json!({"kind": "gpu", "model": "v100", "site_name": "V100", "count": 2}),
            Value::Null,
        ),
        (
            "select=1:ngpus=1:gpu=a100",
            json!({"kind": "gpu", "model": "a100", "site_name": "a100", "count": 1}),
            Value::Null,
        ),
        ("nodes=1:fpga_compile:arria10", Value::Null, json!({"fpga_compile": "true", "arria10": "true"})),
        (
            "select=1:ngpus=4:gpu_type=A100:model=rome",
            json!({"kind": "gpu", "model": "a100", "site_name": "A100", "count": 4}),
            json!({"model": "rome"}),
        ),
    ] {
        let spec_json = spec(&qsub(&format!("-l {request}")));
        assert_eq!(
            (&spec_json["resources"]["accelerator"], &spec_json["placement"]["labels"]),
            (&accelerator, &labels),
            "{request}"
        );
    }
}

#[test]
fn options_become_fields_or_native_options() {
    let spec_json = spec(&qsub(
        "-S /bin/csh -d . -F \"a 'b c'\" -q main@head\n-v \"A='1,2',B=005\" -W max_run_subjobs=2,depend=afterok:1,afterany:2 -J 0-8:2 -h",
    ));
    assert_eq!(
        (&spec_json["args"], &spec_json["env"], &spec_json["workdir"]),
        (&json!(["a", "b c"]), &json!({"A": "1,2", "B": "005"}), &Value::Null)
    );
    assert_eq!(
        (&spec_json["array"], &spec_json["placement"]["queue"]),
        (&json!({"indices": "0-8:2", "max_parallel": 2}), &json!("main"))
    );
    assert_eq!(spec_json["native"], json!({"pbs": {"depend": "afterok:1,afterany:2", "hold": true}}));
    assert!(spec_json["script"].as_str().unwrap().starts_with("#!/bin/csh\n"));
    assert_messages(
        &warnings("  #PBS -m abej -z\n# PBS -N a\ntrue\n#PBS -N b"),
        &["`-m j` is ignored", "`-z` is ignored", "line 2: ", "line 4: "],
    );
}

#[test]
fn likely_mistakes_give_warnings() {
    assert_messages(
        &warnings(":\n#PBS -l waltime=1:00\n#PBS -o $SCRATCH/$PBS_JOBID\n#PSB -N a\ntrue"),
        &["did you mean `walltime`", "`-o` keeps its `$`", "`#PSB -N a` is ignored"],
    );
}

#[test]
fn every_error_comes_with_its_line() {
    assert_messages(
        &read(&qsub("-l walltime=1h\n-l select=1:ncpus=$N\n-l mem=4gb\n-I\n-Y\n-N\n-l walltime\n-j x"))
            .unwrap_err(),
        &[
            "line 1: -l walltime: `1h` is not a time",
            "line 2: -l select: `$N` is not a whole number from 1; shell variables",
            "line 3: -l mem: cannot be given beside `select`",
            "line 4: -I: a job has no terminal",
            "line 5: qsub has no option `-Y`",
            "line 6: `-N` needs a value",
            "line 7: -l: `walltime` is not a resource with its value",
            "line 8: native.pbs.join: must be `oe`",
        ],
    );
}

#[test]
fn amounts_for_the_whole_job_are_divided_among_its_nodes() {
    let gpus = |count: u32| json!({"kind": "gpu", "count": count});
    for (directives, expected) in [
        (
            "-l nodes=2,ncpus=6,ngpus=4",
            json!({"nodes": 2, "tasks_per_node": 1, "cpus_per_task": 3, "accelerator": gpus(2)}),
        ),
        ("-l nodes=2,gpus=3,mpiprocs=6", json!({"nodes": 2, "tasks_per_node": 3, "accelerator": gpus(3)})),
        (
            "-l ncpus=4,pmem=1gb,max_walltime=60",
            json!({"nodes": 1, "tasks_per_node": 1, "cpus_per_task": 4, "memory": "4Gi", "time": "1m"}),
        ),
        ("-l select=2:ncpus=4:mpiprocs=3", json!({"nodes": 2, "tasks_per_node": 3, "cpus_per_task": 1.333})),
        ("-l select=2:ngpus=1,place=free", json!({"nodes": 2, "tasks_per_node": 1, "accelerator": gpus(1)})),
        ("-l select=2:ngpus=1,place=pack", json!({"nodes": 1, "tasks_per_node": 2, "accelerator": gpus(2)})),
        ("-l nodes=2,place=pack", json!({"nodes": 2})),
        ("-L tasks=2:gpus=1", json!({"nodes": 1, "tasks_per_node": 2, "accelerator": gpus(2)})),
    ] {
        assert_eq!(spec(&qsub(directives))["resources"], expected, "{directives}");
    }
}

#[test]
fn other_node_resources_become_labels_or_native_options() {
    for (request, labels, native) in [
        ("-l nodes=n1:big", json!({"big": "true"}), json!({"host": "n1"})),
        ("-l nodes=fpga_compile", json!({"fpga_compile": "true"}), Value::Null),
        ("-l nodes=gpu:shared:mics=1", Value::Null, json!({"chunk-shared": true, "chunk-mics": "1"})),
        (
            "-l select=1:vnode=n1:big=True:gpu=other",
            json!({"big": "true", "gpu": "other"}),
            json!({"host": "n1"}),
        ),
        (
            "-l select=1:scratch=1gb:big=false:arch=linux",
            Value::Null,
            json!({"chunk-scratch": "1gb", "chunk-big": "false", "chunk-arch": "linux"}),
        ),
        ("-l mem=2gb,pmem=1gb,host=n1", Value::Null, json!({"pmem": "1gb", "host": "n1"})),
        ("-l select=1:mem=2gb,pmem=1gb", Value::Null, json!({"pmem": "1gb"})),
        ("-L tasks=1:feature=big", json!({"big": "true"}), Value::Null),
    ] {
        let spec_json = spec(&qsub(request));
        assert_eq!(
            (&spec_json["placement"]["labels"], &spec_json["native"]["pbs"]),
            (&labels, &native),
            "{request}"
        );
    }
    assert_eq!(spec(&qsub("-l nodes=1:fpga_runtime"))["resources"]["accelerator"]["kind"], "fpga");
    let board = spec(&qsub("-l nodes=1:fpga_runtime:a100:arria10"));
    assert_eq!(board["resources"]["accelerator"], json!({"kind": "fpga", "model": "arria10", "count": 1}));
}

#[test]
fn differences_from_qsub_give_warnings() {
    for (directives, expected_messages) in [
        ("-l procs=2", &[][..]),
        (
            "-l procs=1 -m n -S /bin/bash -o $HOME/a -d $PWD -W interactive=false",
            &["`-W interactive` is ignored"],
        ),
        ("-l nodes=2,procs=4", &[]),
        ("-l mpiprocs=2 -q a", &[]),
        ("-l min_walltime=1", &["its maximum time"]),
        ("-l hold=1,own=$A", &["`-l hold` is ignored", "`-l own` keeps its `$`"]),
        ("-l nodes=a+b", &["`a+b` is ignored"]),
        ("-l select=1:ncpu=2", &["did you mean `ncpus`"]),
        ("-q a@b -N $A", &["`@b` is ignored", "`-N` keeps its `$`"]),
    ] {
        assert_messages(&warnings(&qsub(directives)), expected_messages);
    }
    assert_messages(&warnings("#!/bin/sh\n#PBS -S /bin/csh\ntrue"), &["the `#!` line says"]);
    let spec_json = spec(&qsub("-d a -w . -N b -S /bin/bash -W max_run_subjobs=2"));
    assert_eq!(
        (&spec_json["workdir"], &spec_json["name"], &spec_json["array"]),
        (&json!("a"), &json!("b"), &Value::Null)
    );
    assert!(spec_json["script"].as_str().unwrap().starts_with("#PBS"));
}

#[test]
fn conflicting_or_malformed_requests_are_rejected() {
    for (directives, message) in [
        ("-l nodes=1\n-L tasks=1", "line 2: -l nodes: cannot be given together with `-L`"),
        ("-l nodes=2,ncpus=3", "3 cannot be divided evenly among 2 nodes"),
        ("-l nodes=1:ppn=2+1:ppn=4", "differ"),
        ("-l nodes=1:ppn=", "a form such as"),
        ("-l nodes=1::a", "a form such as"),
        ("-l nodes=$N", "`$N` is not a form"),
        ("-l nodes=1.5", "from 1"),
        ("-l nodes=1:mem=1gb", "put `,` before it"),
        ("-l select=1:walltime=1", "a `-l` of its own"),
        ("-l select=1:big", "a resource with its value"),
        ("-L tasks=1:usecores", "no counterpart"),
        ("-W interactive=TRUE", "no terminal"),
        ("-W umask", "an attribute with its value"),
        ("--help", "no option `--help`"),
        ("-", "is not an option"),
    ] {
        assert_messages(&errors(&qsub(directives)), &[message]);
    }
}

#[test]
fn a_resource_may_be_written_without_a_value() {
    let in_submit_directory = read(&qsub("-l ncpus=2,mem=1gb\n-l wd")).unwrap();
    assert_eq!(
        (json!(in_submit_directory.spec.native), in_submit_directory.warnings),
        (json!({}), Vec::new())
    );
    assert_eq!(
        spec(&qsub("-l hyperthread,jobfs=1gb"))["native"]["pbs"],
        json!({"hyperthread": "true", "jobfs": "1gb"})
    );
}
