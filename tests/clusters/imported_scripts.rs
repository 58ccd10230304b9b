//! Tests that run users' existing batch scripts. On real Slurm, the result is compared with that of
//! `sbatch`. PBS scripts run on a stand-in.

use std::fs;

use futures::future::join_all;
use serde_json::{Value, json};
use tolvo_tests::{Program, conformance::Target, eventually, merged, ok_if, sample_job_path, shell};

use crate::{
    bed,
    pbs_bed::Pbs,
    slurm_bed::{Slurm, admin, until_native_id},
};

/// Waits until the job has started, and returns what Slurm allocated to it.
async fn slurm_allocation(native_id: &str) -> String {
    let squeue = format!(
        "squeue -h -t running,completing,completed -j {native_id} -O 'tres-alloc:|,TimeLimit:|,Partition:|,tres-per-node:|,tres-per-job:|,tres-per-task:|'"
    );
    eventually(async || ok_if(admin(&squeue).await, |row| !row.is_empty())).await
}

/// Runs `script` through `sbatch` and through Tolvo. Asserts that both get the allocation that the plan
/// predicts, and returns the plan.
async fn compare_with_sbatch(slurm: &Slurm, script: &str) -> Value {
    let api = slurm.site().api("ada");
    let plan = api.post_file("plans", script.to_owned()).await.expect(200);
    let file = slurm.site().directory().join(rand::random::<u64>().to_string());

    fs::write(&file, script.replace('\r', "")).unwrap();
    let sbatch_id =
        admin(&format!("runuser -u bob0 -- sbatch --parsable -D /tmp -o /dev/null <{}", file.display()))
            .await;
    let sbatch_allocation = slurm_allocation(&sbatch_id).await;

    let id = api.submit_file(script).await;
    let native_id = until_native_id(&api, &id).await;
    assert_eq!(slurm_allocation(&native_id).await, sbatch_allocation, "{script}");

    let granted = &plan["candidates"][0]["granted"];
    assert!(
        sbatch_allocation.starts_with(&format!("cpu={},", granted["cpus"])),
        "{script}: {granted} against {sbatch_allocation}"
    );
    assert_eq!(api.wait_for_state(&id, "succeeded").await["allocated"], *granted, "{script}");
    plan
}

#[tokio::test]
async fn each_sample_gets_what_sbatch_gives_it() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let names = [
        "bare-numbers",
        "crlf",
        "directives-after-command",
        "disabled-and-repeated",
        "mig-minutes-seconds",
        "typed-gres-trailing-comments",
    ];
    // The test bed names two partitions differently, has only one whole GPU, and limits jobs to one day.
    let adapt_to_test_bed = |text: String| {
        text.replace("=slices", "=prod10")
            .replace("-p gpu", "-p prod80")
            .replace("a100:2", "a100:1")
            .replace("-t 1-12", "-t 0-12")
    };
    let scripts = names.map(|name| {
        let script = fs::read_to_string(sample_job_path(&format!("slurm-{name}.sbatch"))).unwrap();
        adapt_to_test_bed(script)
    });
    join_all(scripts.iter().map(|script| compare_with_sbatch(&slurm, script))).await;
}

#[tokio::test]
async fn a_script_gets_the_partition_and_gpu_type_that_sbatch_gives_it() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    for options in ["--gres=gpu:1", "--gpus=2", "--gres=gpu:2g.20gb:1", "-p prod20 --gres=gpu:1"] {
        compare_with_sbatch(&slurm, &format!("#!/bin/sh\n#SBATCH -t 5 {options}\ntrue\n")).await;
    }
}

#[tokio::test]
async fn the_plan_predicts_the_billed_cpus() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;

    // Each case has the `sbatch` options, the CPUs that they request, and the CPUs that Slurm bills.
    let cases = [
        ("-n1 -c4", 4, 4),
        ("-n1 -c4 --hint=multithread", 4, 4),
        ("-n1 -c4 --threads-per-core=2", 4, 4),
        ("-n1 -c4 --ntasks-per-core=1", 4, 4),
        ("-n1 -c4 --hint=nomultithread", 4, 8),
        ("-n1 -c4 --hint=compute_bound", 4, 8),
        ("-n1 -c4 --threads-per-core=1", 4, 8),
        ("-n1 -c2 --hint=nomultithread", 2, 4),
        ("-n1 -c1", 1, 2),
        ("-n1 -c3", 3, 4),
        ("-n4", 4, 4),
        ("-n4 --hint=nomultithread", 4, 8),
        ("-n4 --ntasks-per-core=1", 4, 8),
        ("-c3 --mem-per-cpu=100", 3, 4),
        ("-c2 --mem-per-cpu=100 --hint=nomultithread", 2, 4),
        ("-p prod20 --ntasks-per-node=2 --gpus-per-task=2g.20gb:1 --mem-per-gpu=100", 2, 2),
    ];

    let check = async |(options, requested, billed): (&str, u32, u32)| {
        let plan = compare_with_sbatch(&slurm, &format!("#!/bin/sh\n#SBATCH -t 5 {options}\ntrue\n")).await;
        assert_eq!(plan["candidates"][0]["granted"]["cpus"], billed, "{options}");
        let warns = plan["warnings"].to_string().contains(&format!("bills {billed}"));
        assert_eq!(warns, billed > requested, "{options}");
    };
    for batch in cases.chunks(4) {
        join_all(batch.iter().copied().map(&check)).await;
    }
}

#[tokio::test]
async fn the_override_that_the_hint_warning_suggests_works() {
    let slurm = Slurm::new().await;
    let site = slurm.site();
    let _gateway = slurm.site().start().await;
    let tolvo = Program::new(env!("CARGO_BIN_EXE_tolvo-under-test"), site).logged_in(site, "ada");
    let file = site.directory().join("hinted.sbatch").display().to_string();
    fs::write(&file, "#!/bin/sh\n#SBATCH -c4 -t5\n#SBATCH --hint=nomultithread\nsrun -c4 true\n").unwrap();

    for (flags, billed) in [(&[][..], 8), (&["--cpus", "4"], 4)] {
        let run = tolvo.run(&[&["run", "--json", &file], flags].concat()).await;
        let job = serde_json::from_str::<Value>(&run.expect(0)).unwrap();
        assert_eq!(job["allocated"]["cpus"], billed);
        let warns = run.stderr.contains("line 3: the job asks for 4 CPUs, and dgx allocates and bills 8")
            && run.stderr.contains("override --cpus with 4");
        assert!(warns == (billed == 8), "{}", run.stderr);
        assert!(run.stderr.contains("--workdir"), "{}", run.stderr);
    }
}

#[tokio::test]
async fn the_allocation_is_what_slurm_reports_and_not_the_prediction() {
    let slurm = Slurm::new().await;
    let gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let held =
        merged(&shell("true"), &json!({"resources": {"time": "9m"}, "native": {"slurm": {"hold": true}}}));
    let id = api.submit(&held).await;
    let native_id = until_native_id(&api, &id).await;

    gateway.stop().await;
    admin(&format!(
        "scontrol update JobId={native_id} MinCPUsNode=6 NumCPUs=6 TimeLimit=7; scontrol release {native_id}"
    ))
    .await;
    eventually(async || {
        let state = admin(&format!("squeue -h -t all -j {native_id} -o %T")).await;
        ok_if(state, |state| state == "COMPLETED")
    })
    .await;

    let _gateway = slurm.site().start().await;
    assert_eq!(
        api.wait_for_state(&id, "succeeded").await["allocated"],
        json!({"nodes": 1, "cpus": 6, "memory": "2Gi", "time": "7m"})
    );
}

#[tokio::test]
async fn a_script_behaves_as_under_sbatch() {
    let slurm = Slurm::new().await;
    let _gateway = slurm.site().start().await;
    let api = slurm.site().api("ada");

    let directory = bed("slurm").join(format!("home/alice0/work {}", rand::random::<u32>()));
    admin(&format!(
        "runuser -u alice0 -- sh -c \"mkdir '{0}' && echo fed >'{0}/in' && echo old >'{0}/err'\"",
        directory.display()
    ))
    .await;
    let script = format!(
        "#!/bin/bash\n#SBATCH -J '../my run' -n2 -t5 -D '{}' -o logs/%x-%j-%u.out -e err -i in\n\
         trap 'kill $!; echo saved; exit 0' USR1\nread -r word\necho $word $SLURM_JOB_NAME ${{SLURM_CPUS_PER_TASK:-unset}} \"$SLURM_SUBMIT_DIR\"\n\
         srun echo rank\necho oops >&2\nsleep 300 &\nwait\n",
        directory.display()
    );
    let id = api.submit_file(&script).await;
    api.wait_for_log_text(&id, "oops").await;

    let native_id = until_native_id(&api, &id).await;
    admin(&format!("scancel --batch --signal=USR1 {native_id}")).await;
    api.wait_for_state(&id, "succeeded").await;

    let output = format!("fed _._my_run unset {}\nrank\nrank\nsaved\n", directory.display());
    assert_eq!(api.full_log_text(&id).await.replace("oops\n", ""), output);
    let files = [format!("logs/_._my_run-{native_id}-alice0.out"), "err".to_owned()]
        .map(|name| fs::read_to_string(directory.join(name)).unwrap());
    assert_eq!(files, [output, "oops\n".to_owned()]);

    let unwritable = api.submit_file("#SBATCH -t5 -o /proc/no/file\necho ran").await;
    assert_eq!(
        api.full_log_text(&unwritable).await,
        "tolvo: cannot write /proc/no/file; the output is in this log only\nran\n"
    );

    let refusal =
        api.post_file("jobs", "#SBATCH -t5\n#SBATCH --reboot\ntrue").await.problem(422, "cannot_run");
    assert_eq!(
        refusal["errors"],
        json!([{"field": "native.slurm.reboot", "message": "dgx does not allow `reboot`", "line": 2}])
    );
}

#[tokio::test]
async fn a_script_behaves_as_under_qsub() {
    let pbs = Pbs::new("torque", "");
    let _gateway = pbs.site().start().await;
    let api = pbs.site().api("ada");

    let name = format!("run{}", rand::random::<u32>());
    let script = |options: &str| {
        format!(
            "#PBS -N {name} -l nodes=1:ppn=1 -v N=005 {options}\necho $PBS_JOBNAME $N ${{PBS_O_WORKDIR#$HOME}}; echo oops >&2"
        )
    };
    pbs.login.run(&format!("mkdir -p {name}/logs")).await;

    let mut job_numbers = Vec::new();
    for options in [format!("-d {name}"), format!("-d {name} -j oe -o logs")] {
        let id = api.submit_file(&script(&options)).await;
        assert_eq!(api.full_log_text(&id).await.replace("oops\n", ""), format!("{name} 005 /{name}\n"));
        let job = api.job(&id).await;
        let native_id = job["native_id"].as_str().unwrap();
        job_numbers.push(native_id.split('.').next().unwrap().to_owned());
    }

    let print_files =
        format!("cd {name}; cat {name}.e{0} {name}.o{0} logs/{name}.o{1}", job_numbers[0], job_numbers[1]);
    let (_, files, _) = pbs.login.run(&print_files).await;
    assert_eq!(files, format!("oops\n{name} 005 /{name}\n{name} 005 /{name}\noops\n"));
}
