//! Tests that the directives sent to a scheduler, when they are imported again, ask for the same resources.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};
use tolvo_backend::PoolSettings;
use tolvo_model::{
    ByteSize, Cpus, JobSpec, Timespan,
    pool::{PbsAddress, PbsDialect, Pool},
    record::Assignment,
};

use super::{pbs::Pbs, slurm::Slurm};
use crate::{
    scheduler::Scheduler,
    testing::{import_script, route},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Target {
    Slurm,
    Pbs(PbsDialect),
}

const TORQUE: Target = Target::Pbs(PbsDialect::Torque);
const OPENPBS: Target = Target::Pbs(PbsDialect::OpenPbs);

fn gpu_pool(target: Target) -> Pool {
    let resource = match target {
        Target::Slurm => "gpu:nvidia_a100",
        TORQUE => "gpus",
        OPENPBS => "ngpus",
    };
    let settings =
        json!({"accelerator": {"kind": "gpu", "model": "a100", "count_per_node": 8}, "resource": resource});
    let settings: PoolSettings = serde_json::from_value(settings).unwrap();

    let mut pool = settings.applied_to(Pool { nodes: 2, nodes_up: 2, ..Pool::new("gpu".parse().unwrap()) });
    if let Target::Pbs(dialect) = target {
        pool.address.pbs = Some(PbsAddress {
            dialect,
            terms: Vec::new(),
            type_term: None,
            further_terms: vec!["bigmem".to_owned()],
            ppn: None,
        });
    }
    pool
}

fn directives(target: Target, spec: JobSpec) -> String {
    adjusted_directives(target, spec, |_| {})
}

/// Routes the job, lets `adjust` change its assignment, and returns its directives.
fn adjusted_directives(target: Target, spec: JobSpec, adjust: impl FnOnce(&mut Assignment)) -> String {
    let scheduler: Box<dyn Scheduler> = match target {
        Target::Slurm => Box::new(Slurm::default()),
        Target::Pbs(_) => Box::new(Pbs::default()),
    };
    let mut launch = route(scheduler.kind(), vec![gpu_pool(target)], spec);
    adjust(&mut launch.assignment);
    scheduler.directives(&scheduler.submit_options(&launch)).join("\n")
}

/// Imports `script`, and returns on one line the options with which it is submitted.
fn submitted_options(target: Target, script: &str) -> String {
    on_one_line(&directives(target, import_script(script)))
}

fn on_one_line(directives: &str) -> String {
    directives.replace("#SBATCH ", "").replace("#PBS ", "").replace('\n', " ")
}

/// Returns the options with which `script` is submitted at a site that has these `options` and `omit` keys.
fn options_at_site(target: Target, script: &str, keys: Value) -> String {
    let set_keys =
        |assignment: &mut Assignment| assignment.site_options = serde_json::from_value(keys).unwrap();
    on_one_line(&adjusted_directives(target, import_script(script), set_keys))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn rendered_directives_import_to_the_same_resources(
        target in prop::sample::select(vec![Target::Slurm, TORQUE, OPENPBS]),
        tasks in 1..9_u32,
        millicpus in 1..64_000_u64,
        devices in 0..9_u32,
        bytes in 1..1_u64 << 40,
        seconds in 1..30_000_000_u64,
        text in "[ -+.-~é][ -+.-~é]{0,12}",
    ) {
        let native = match target {
            Target::Slurm => json!({"slurm": {"constraint": format!("a{text}")}}),
            Target::Pbs(_) => json!({"pbs": {"software": text.replace(['\'', '"'], "q")}}),
        };
        let mut spec: JobSpec = serde_json::from_value(json!({"command": ["true"], "native": native})).unwrap();
        spec.resources.tasks_per_node = Some(tasks);
        spec.resources.cpus_per_task = Some(Cpus::from_millis(millicpus));
        spec.resources.memory = Some(ByteSize::from_bytes(bytes));
        spec.resources.time = Some(Timespan::from_secs(seconds));
        spec.resources.accelerator = format!("gpu:{devices}").parse().ok();

        let imported = import_script(&directives(target, spec));

        let resources = &imported.resources;
        let cpus = resources.cpus_per_task.unwrap_or(Cpus::ONE).times(resources.tasks_per_node()).rounded_up();
        prop_assert_eq!(cpus, millicpus.div_ceil(1000) * u64::from(tasks));
        prop_assert_eq!(resources.memory, Some(ByteSize::from_mib(bytes.div_ceil(1 << 20))));
        prop_assert_eq!(resources.accelerator.as_ref().map_or(0, |accelerator| accelerator.count()), devices);

        // Slurm rounds a time limit up to whole minutes.
        let expected_seconds = if target == Target::Slurm { seconds.next_multiple_of(60) } else { seconds };
        prop_assert_eq!(resources.time.unwrap().whole_secs(), expected_seconds);

        let imported_native = json!(imported.native);
        prop_assert_eq!(&imported_native["slurm"]["constraint"], &native["slurm"]["constraint"]);
        prop_assert_eq!(&imported_native["pbs"]["software"], &native["pbs"]["software"]);
    }
}

#[test]
fn a_slurm_script_keeps_its_own_options_and_gets_no_defaults() {
    let script = "#SBATCH --ntasks-per-node=2 --gpus-per-task=2 --mem-per-cpu=1G --gres=tmp:9 -o x -A lab --no-requeue";
    let options = submitted_options(Target::Slurm, script);
    let resources = " --account=lab --nodes=1 --ntasks=2 --ntasks-per-node=2 --gpus-per-task=2 --gres=tmp:9 --mem-per-cpu=1024M";
    assert!(options.starts_with("--no-requeue --parsable ") && options.ends_with(resources), "{options}");

    assert!(submitted_options(Target::Slurm, "#SBATCH -J a").ends_with("--open-mode=append --nodes=1"));
}

#[test]
fn a_pbs_script_keeps_its_own_options_and_gets_no_defaults() {
    let script = "#PBS -l nodes=n7:bigmem:ppn=2:gpus=1:shared,vmem=1gb -W umask=022 -P lab -r n -j oe";
    assert_eq!(
        submitted_options(TORQUE, script),
        "-N tolvo-a -m n -l nodes=n7:bigmem:ppn=2:gpus=1:shared -r n -W umask=022 -l vmem=1gb"
    );

    let script = "#PBS -l select=1:ncpus=8:mpiprocs=3";
    assert!(submitted_options(OPENPBS, script).ends_with("select=1:ncpus=8:mpiprocs=3"));

    let script = "#PBS -l select=1:ncpus=4:ompthreads=4:host=n7 -P lab";
    assert_eq!(
        submitted_options(OPENPBS, script),
        "-N tolvo-a -m n -l select=1:ncpus=4:mpiprocs=1:ompthreads=4:host=n7 -P lab"
    );
}

#[test]
fn a_slurm_sites_options_replace_the_jobs_and_omitted_ones_are_not_sent() {
    let script = "#SBATCH -q high --nice=5 --mem=4G -c4 --gres=gpu:2,nvme:9 -t5";
    let keys = json!({"options": {"qos": "normal", "constraint": "gpu"}, "omit": ["mem", "gres", "nice", "comment"]});
    assert_eq!(
        options_at_site(Target::Slurm, script, keys),
        "--constraint=gpu --qos=normal --parsable --job-name=tolvo-a --open-mode=append --nodes=1 --cpus-per-task=4 --time=0:05:00"
    );

    let forms = json!({"options": {"mem-per-cpu": true, "gpus-per-node": true}});
    let options = options_at_site(Target::Slurm, script, forms);
    assert!(options.contains(" --gpus-per-node=2 --gres=nvme:9 --mem-per-cpu=1024M "), "{options}");

    let options = options_at_site(
        Target::Slurm,
        "#SBATCH -G2 --mem-per-gpu=1G",
        json!({"omit": ["gpus", "mem-per-gpu"]}),
    );
    assert!(options.ends_with("--nodes=1 --gres=gpu:2 --mem=2048M"), "{options}");
}

#[test]
fn a_pbs_sites_options_replace_the_jobs_and_omitted_ones_are_not_sent() {
    let script = "#PBS -l select=2:ncpus=4:mem=1gb:ngpus=1,walltime=60,filesystems=home -p 9";
    let keys = json!({"options": {"filesystems": "work", "chunk-fast": true}, "omit": ["mem", "walltime", "priority"]});
    for (target, nodes) in
        [(OPENPBS, "select=2:ncpus=4:mpiprocs=1:ngpus=1:fast=true"), (TORQUE, "nodes=2:ppn=4:gpus=1:fast")]
    {
        assert_eq!(
            options_at_site(target, script, keys.clone()),
            format!("-N tolvo-a -m n -l {nodes} -l filesystems=work")
        );
    }

    let options = options_at_site(OPENPBS, script, json!({"omit": ["select"]}));
    assert!(
        options.starts_with("-N tolvo-a -m n -l ncpus=8 -l mem=2048mb -l ngpus=2 -l walltime="),
        "{options}"
    );
}

#[test]
fn a_total_is_sent_as_it_is_with_the_number_of_nodes_that_was_granted() {
    for (target, script, expected_end) in [
        (Target::Slurm, "#SBATCH -n95 --mem-per-cpu=100M", "--nodes=2 --ntasks=95 --mem-per-cpu=100M"),
        (Target::Slurm, "#SBATCH -N1-4 -n6 --gpus-per-task=1", "--nodes=2 --ntasks=6 --gpus-per-task=1"),
        (Target::Slurm, "#SBATCH -G7 --cpus-per-gpu=2", "--cpus-per-gpu=2 --nodes=2 --gpus=7"),
        (TORQUE, "#PBS -l procs=65,mem=2gb", "-l nodes=1:ppn=33+1:ppn=32 -l mem=2048mb"),
        (OPENPBS, "#PBS -l procs=64", "-l select=2:ncpus=32:mpiprocs=32"),
    ] {
        let spec = import_script(script);
        let cpus_per_task = spec.layout_on(2).cpus_per_task.unwrap_or(Cpus::ONE);
        let options = on_one_line(&adjusted_directives(target, spec.clone(), |assignment| {
            assignment.granted.nodes = 2;
            assignment.granted.memory = spec.layout_on(2).memory;
            assignment.cpus_per_task = cpus_per_task;
        }));
        assert!(options.ends_with(expected_end), "{options}");
    }
}

#[test]
fn an_exclusive_job_asks_only_for_the_devices_that_it_named() {
    assert!(submitted_options(Target::Slurm, "#SBATCH --exclusive --gres=gpu:1").ends_with("--gres=gpu:1"));
    assert!(submitted_options(Target::Slurm, "#SBATCH --exclusive").ends_with("--nodes=1"));
    assert!(
        submitted_options(OPENPBS, "#PBS -l select=1:ngpus=1,place=excl").ends_with(":ngpus=1 -l place=excl")
    );
}
