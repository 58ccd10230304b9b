//! Reading `#SBATCH` scripts.

use super::*;

#[test]
fn resources_are_converted_to_amounts_per_node() {
    let gpus = |count: u32| json!({"kind": "gpu", "count": count});
    for (directives, expected) in [
        ("-N2 -n8 -G4", json!({"nodes": 2, "tasks_per_node": 4, "accelerator": gpus(2)})),
        ("-n8 --tasks-per-node 4", json!({"nodes": 2, "tasks_per_node": 4})),
        ("--gpus=8 --gpus-per-node=4", json!({"nodes": 2, "accelerator": gpus(4)})),
        ("-N2-4 -n64 --ntasks-per-node=16 --mail-user= -A ''", json!({"nodes": 4, "tasks_per_node": 16})),
        ("-N4 -n2", json!({"nodes": 2, "tasks_per_node": 1})),
        (
            "-n2 -c3 --mem-per-cpu=1G",
            json!({"nodes": 1, "tasks_per_node": 2, "cpus_per_task": 3, "memory": "6Gi"}),
        ),
        (
            "--gres=gpu --mem-per-gpu=8G --cpus-per-gpu=6",
            json!({"nodes": 1, "accelerator": gpus(1), "cpus_per_task": 6, "memory": "8Gi"}),
        ),
        ("-N1 -n3 --gpus-per-task=2", json!({"nodes": 1, "tasks_per_node": 3, "accelerator": gpus(6)})),
        ("-G4 --gpus-per-task=1", json!({"nodes": 1, "tasks_per_node": 4, "accelerator": gpus(4)})),
        ("-G2 --ntasks-per-gpu=2", json!({"nodes": 1, "tasks_per_node": 4, "accelerator": gpus(2)})),
        ("--tres-per-task=cpu=2,gres/gpu=1", json!({"nodes": 1, "cpus_per_task": 2, "accelerator": gpus(1)})),
        ("--gres=gpu:0 --time=0", json!({"nodes": 1})),
        ("-c4 --hint=nomultithread", json!({"nodes": 1, "cpus_per_task": 4, "whole_cores": true})),
        ("--hint=nomultithread --threads-per-core=2", json!({"nodes": 1})),
    ] {
        assert_eq!(spec(&sbatch(directives))["resources"], expected, "{directives}");
    }
}

#[test]
fn a_gres_type_gives_a_short_model() {
    for (gres, expected) in [
        ("gpu:A100:2", json!({"kind": "gpu", "model": "a100", "site_name": "A100", "count": 2})),
        (
            "gpu:nvidia_a100-sxm4-80gb:1",
            json!({"kind": "gpu", "model": "a100", "site_name": "nvidia_a100-sxm4-80gb", "min_memory": "80Gi", "count": 1}),
        ),
        (
            "gpu:nvidia_h100_80gb_hbm3_1g.10gb",
            json!({"kind": "gpu", "model": "h100", "mig": "1g.10gb", "site_name": "nvidia_h100_80gb_hbm3_1g.10gb", "count": 1}),
        ),
        ("gpu:gaudi2:8", json!({"kind": "gaudi", "model": "gaudi2", "site_name": "gaudi2", "count": 8})),
        ("tmp:9,fpga:2", json!({"kind": "fpga", "count": 2})),
    ] {
        assert_eq!(spec(&sbatch(&format!("--gres={gres}")))["resources"]["accelerator"], expected, "{gres}");
    }
}

#[test]
fn words_are_split_as_sbatch_splits_them() {
    let spec_json = spec(&sbatch(
        "--job 'größe #1'#note\n-Hp\ta,b --part=c,d -Dx\\ y\n\u{a0}--nice --export=A=1,B=\"x y\"\n--no-requeue --requeue",
    ));
    assert_eq!(
        (&spec_json["name"], &spec_json["placement"]["queue"], &spec_json["workdir"]),
        (&json!("größe #1"), &json!("c,d"), &json!("x y"))
    );
    assert_eq!(spec_json["native"], json!({"slurm": {"hold": true, "nice": true, "requeue": true}}));
    assert_eq!(spec_json["env"], json!({"A": "1", "B": "x y"}));
}

#[test]
fn every_error_comes_with_its_line() {
    let directives = "--time=1h\n--mem=1.5G\n--gpu=1\n--qoss\n\u{2013}p a\n-J a b\n-J 'a\n-N3-2\n--gres=gpu:a100:1,gpu:v100:1\nhetjob\n--hold=1\n-q\n-mem=1\n--array=3-1";
    assert_messages(
        &read(&sbatch(directives)).unwrap_err(),
        &[
            "line 2: --time: `1h` is not a time",
            "line 3: --mem: `1.5G` is not a whole amount",
            "line 4: --gpu: could be any of --gpu-bind",
            "line 5: --qoss: sbatch has no such option",
            "line 6: `\u{2013}p` begins with a typographic dash",
            "line 7: `b` is not an option",
            "line 8: a ' is opened and never closed",
            "line 9: --nodes: `3-2` is not a number of nodes",
            "line 10: --gres: asks for several types",
            "line 11: hetjob: a heterogeneous job",
            "line 12: --hold: takes no value",
            "line 13: --qos: needs a value",
            "line 14: -mem=1: a long option has two dashes",
            "line 15: --array: the range `3-1` is reversed",
        ],
    );
    assert_messages(
        &read(&sbatch("--mem=1G\n--mem-per-cpu=1G")).unwrap_err(),
        &["line 3: --mem-per-cpu: cannot be given together with --mem, on line 2"],
    );
}

#[test]
fn directives_without_effect_give_warnings() {
    let text = "#!/bin/sh\n# SBATCH -c2\n  #SBATCH -c3\n#BATCH -c4\n#PBS -N a\n#SBATCH --mail-type=END,requeue --export=TOKEN,P=$P -N1-4\n#BSUB -n 8\ntrue\n#SBATCH -c5\n";
    assert_messages(
        &warnings(text),
        &[
            "line 2: `# SBATCH -c2` is ignored",
            "line 3: `#SBATCH -c3` is ignored: sbatch treats an indented",
            "line 4: `#BATCH -c4` is ignored",
            "line 5: `#PBS -N a` is ignored",
            "`--env TOKEN`",
            "`--export P` keeps its `$`",
            "line 6: `--mail-type=requeue` is ignored",
            "`--nodes=1-4` gives the job the fewest nodes",
            "line 7: `#BSUB` is ignored",
            "line 9: `#SBATCH -c5` is ignored: directives end at the first command, on line 8",
        ],
    );
    assert_eq!(spec(text)["resources"], json!({"nodes": 1}));
}

#[test]
fn mail_options_become_notify() {
    for (directive, when) in [
        ("#SBATCH --mail-type=begin,FAIL", json!(["started", "failed"])),
        ("#SBATCH --mail-type=ALL,END", json!(["started", "finished"])),
        ("#SBATCH --mail-type=NONE", json!(null)),
        ("#PBS -m abe", json!(["failed", "started", "finished"])),
        ("#PBS -m n", json!(null)),
    ] {
        assert_eq!(spec(&format!("{directive}\ntrue\n"))["notify"]["when"], when, "{directive}");
    }
}

#[test]
fn no_option_is_silently_dropped() {
    let settable_fields = |spec: tolvo_model::JobSpec| {
        (spec.resources, spec.native, spec.name, spec.workdir, spec.placement, spec.array)
    };
    let baseline = settable_fields(read(&sbatch("-G2 --sockets-per-node=1")).unwrap().spec);
    for (option, takes_a_value) in crate::slurm::all_options() {
        let directive = if takes_a_value { format!("--{option}=3") } else { format!("--{option}") };
        let Ok(imported) = read(&sbatch(&format!("-G2 --sockets-per-node=1\n{directive}"))) else { continue };
        let has_warning = imported.warnings.iter().any(|warning| warning.message.contains(option));
        assert!(has_warning || settable_fields(imported.spec) != baseline, "{directive}");
    }
}

#[test]
fn devices_are_counted_in_each_of_their_forms() {
    for (directives, nodes, tasks, devices) in [
        ("-G8 --gres=gpu:2", 4, None, 2),
        ("-G8 --gpus-per-node=0 --gres=gpu:4", 2, None, 4),
        ("--gpus-per-socket=2 --sockets-per-node=3", 1, None, 6),
        ("-n5 --ntasks-per-gpu=2", 1, Some(5), 3),
        ("-G6 --gpus-per-task=2", 1, Some(3), 6),
        ("-G2 --gpus-per-task=0", 1, None, 2),
        ("--gres=hpu:2", 1, None, 2),
        ("-n1 -G4 --gpus-per-task=a100:1", 1, Some(1), 4),
    ] {
        let resources = read(&sbatch(directives)).unwrap().spec.resources;
        let counted = (resources.nodes(), resources.tasks_per_node, resources.accelerator.unwrap().count());
        assert_eq!(counted, (nodes, tasks, devices), "{directives}");
    }
    let typed_elsewhere = spec(&sbatch("-n2 -G2 --gpus-per-task=a100:1"));
    assert_eq!(
        typed_elsewhere["resources"]["accelerator"],
        json!({"kind": "gpu", "model": "a100", "site_name": "a100", "count": 2})
    );
    assert_eq!(spec(&sbatch("-n2 -G2 --cpus-per-gpu=3"))["resources"]["cpus_per_task"], 3);
    assert_eq!(spec(&sbatch("-G2 --mem-per-gpu=3G"))["resources"]["memory"], "6Gi");
    assert_eq!(
        spec(&sbatch("--mem=3G -t5"))["resources"],
        json!({"nodes": 1, "memory": "3Gi", "time": "5m"})
    );
}

#[test]
fn options_without_a_spec_field_go_under_native() {
    for (directives, expected) in [
        ("-n4 --ntasks-per-node=4", json!({"ntasks-per-node": true})),
        ("-G4 --gpus-per-task=3 -n1 --cpus-per-gpu=1", json!({"gpus": true, "cpus-per-gpu": true})),
        ("--gres=gpu:1,tmp:9,bw:1", json!({"gres": "tmp:9,bw:1"})),
        ("--gres=none --mem=1G --threads-per-core=1", Value::Null),
        ("--threads-per-core=2", json!({"threads-per-core": "2"})),
        ("--mem=0", json!({"mem": "0"})),
        ("--mem-per-cpu=0", json!({"mem-per-cpu": "0"})),
        ("--mem-per-cpu=1G", json!({"mem-per-cpu": true})),
        ("--requeue --no-requeue -d afterok:1", json!({"no-requeue": true, "dependency": "afterok:1"})),
        ("-Hkoff", json!({"hold": true, "no-kill": "off"})),
    ] {
        assert_eq!(spec(&sbatch(directives))["native"]["slurm"], expected, "{directives}");
    }
}

#[test]
fn differences_from_sbatch_give_warnings() {
    for (directives, expected_messages) in [
        ("-n2", &[][..]),
        ("-n1 -N1 --hint=multithread --export=NONE --mail-type=none -D .", &[]),
        ("--export=ALL", &["a login environment"]),
        ("-d singleton", &["a name of its own"]),
        ("--hint=memory_bound", &["no limit for each socket"]),
        ("--cpus-per-gpu=1 --mem-per-gpu=1G", &["no GPU", "no GPU"]),
        ("--tres-per-task=license=1", &["only CPUs and accelerators"]),
        (
            "--qos=$Q -J $J --time=0",
            &["`--job-name` keeps its `$`", "`--qos` keeps its `$`", "asks for no limit"],
        ),
    ] {
        assert_messages(&warnings(&sbatch(directives)), expected_messages);
    }
    assert_eq!(spec(&sbatch("-D ./ --export=NONE"))["workdir"], Value::Null);
}

#[test]
fn conflicting_or_malformed_options_are_rejected() {
    for (directives, message) in [
        ("-N1 -n4 --ntasks-per-node=2", "is 2, but --ntasks puts 4"),
        ("-N3 -G2", "fewer GPUs than the job's 3 nodes"),
        ("-c1 -G1 --cpus-per-gpu=1", "together with --cpus-per-task"),
        ("--gpus-per-socket=1", "needs --sockets-per-node"),
        ("--gres=gpu:1,fpga:1", "several types"),
        ("-G a100:1,v100:1", "several types"),
        ("-G a100:1 --gres=gpu:a100-40gb:1", "several types"),
        ("--gres=gpu=1", "a form such as"),
        ("-G 1.5", "a number of devices"),
        ("-G a/b:1", "a number of devices"),
        ("--hint=fast", "is not a hint"),
        ("-c0", "from 1"),
        ("-c ''", "needs a value"),
        ("-J = a", "a stray `=`"),
        ("-", "is not an option"),
        ("-Y", "-Y: sbatch has no such option"),
        ("--cpus_per_task=1", "did you mean `--cpus-per-task`?"),
        ("--partiton=a", "no such option; did you mean `--partition`?"),
    ] {
        assert_messages(&errors(&sbatch(directives)), &[message]);
    }
}

#[test]
fn an_unknown_long_option_is_carried_as_a_plugins() {
    let script = sbatch("--uenv=chem/2:v3 --view tools\n--beeond -t5 --x11\n--image=");
    let carried = json!({"uenv": "chem/2:v3", "view": "tools", "beeond": true, "x11": true});
    assert_eq!(spec(&script)["native"]["slurm"], carried);
    assert_eq!(spec(&script)["resources"]["time"], "5m");
    assert_messages(
        &warnings(&script),
        &["`--uenv` is read as", "`--view`", "`--beeond`", "`--x11`", "is empty"],
    );

    assert_messages(&warnings(&sbatch("--parttn=a")), &["did you mean `--partition`?"]);
    assert_messages(&errors(&sbatch("--JOB_NAME=a")), &["did you mean `--job-name`?"]);
    assert_messages(&errors(&sbatch("--a/b=1")), &["line 2: native.slurm.a/b: write the option's long name"]);
}

#[test]
fn a_script_that_reads_its_paths_from_the_schedulers_record_is_warned() {
    let warnings_of = |directive: &str, body: &str| warnings(&format!("#!/bin/sh\n{directive}\n{body}\n"));
    let reads_output =
        "record=$(scontrol show job $SLURM_JOB_ID)\necho \"$record\" | grep -E 'StdOut=|Command='";
    assert_messages(
        &warnings_of("#SBATCH -o run-%j.txt", reads_output),
        &["line 4: `StdOut` from `scontrol` is that of Tolvo's wrapper", "use `$0` for the script"],
    );
    assert_messages(
        &warnings_of("#PBS -N a", "qstat -f $PBS_JOBID | grep Output_Path"),
        &["`Output_Path` from `qstat`"],
    );

    for body in ["scontrol show hostnames", "echo Command failed", "# scontrol gives StdOut\ntrue"] {
        assert_messages(&warnings_of("#SBATCH -t5", body), &[]);
    }
}
